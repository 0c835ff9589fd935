// Written by `perdure install opencode`, which also replaces and removes it. It passes OpenCode's events to perdure.
import { spawn } from "node:child_process";

const SETTINGS = __SETTINGS__;

export const Perdure = async ({ client, directory }) => {
  const briefings = new Map(); // by session
  const calls = new Map(); // those that have begun, by id
  const last = new Map(); // the agent and the model of each session's last prompt
  const subagents = new Set();
  const cutShort = new Set();
  const running = new Set();

  // Never rejects: with perdure missing or broken, the host goes on.
  const ask = (moment, session, fields = {}) => {
    const answer = new Promise((resolve) => {
      const [program, ...words] = SETTINGS.command;
      const options = { cwd: directory, stdio: ["pipe", "pipe", "ignore"], timeout: SETTINGS.seconds[moment] * 1000 };
      const child = spawn(program, words, options);
      let printed = "";
      child.stdout.setEncoding("utf8").on("data", (text) => (printed += text));
      child.on("error", () => resolve("{}")).on("close", () => resolve(printed));
      child.stdin.on("error", () => {});
      child.stdin.end(JSON.stringify({ hook_event_name: moment, session_id: session, cwd: directory, ...fields }));
    })
      .then(JSON.parse)
      .catch(() => ({}))
      .then((reply) => {
        running.delete(answer);
        const message = reply.notice ?? reply.systemMessage;
        if (message) client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {});
        return reply;
      });
    running.add(answer);
    return answer;
  };

  const brief = (session, source = "startup") => {
    if (source === "compact" || !briefings.has(session)) briefings.set(session, ask("start", session, { source }));
    return briefings.get(session);
  };

  const endCall = (id, fields) => {
    const call = calls.get(id);
    return calls.delete(id) ? ask("after", call.session, { ...call.fields, ...fields }) : {};
  };

  const stop = async (session) => {
    if (subagents.has(session) || cutShort.delete(session) || !briefings.has(session)) return;
    const { refusal } = await ask("stop", session, { permission_mode: last.get(session)?.agent });
    if (!refusal) return;
    const body = { ...last.get(session), parts: [{ type: "text", text: refusal }] };
    await client.session.promptAsync({ path: { id: session }, body }).catch(() => {});
  };

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      await brief(sessionID);
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      if (subagents.has(sessionID) || !typed.length) return;
      cutShort.delete(sessionID);
      last.set(sessionID, { agent: message.agent, model: message.model });
      const { context } = await ask("prompt", sessionID, { prompt: typed.map((part) => part.text).join("\n") });
      if (context) parts.push({ ...typed[0], id: `${parts.at(-1).id}p`, text: context, synthetic: true });
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const { context } = sessionID ? await brief(sessionID) : {};
      if (context) system.push(context);
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (!SETTINGS.tools.includes(tool)) return;
      const fields = { tool_name: tool, tool_input: args, tool_use_id: callID };
      const { refusal, context } = await ask("before", sessionID, fields);
      if (refusal) throw new Error(refusal);
      calls.set(callID, { session: sessionID, fields, context });
    },
    "tool.execute.after": async ({ callID }, result) => {
      const before = calls.get(callID)?.context;
      const { context } = await endCall(callID, { exit: result?.metadata?.exit, tool_response: result?.output });
      for (const text of [before, context]) if (text) result.output += `\n\n${text}`;
    },
    "experimental.session.compacting": async ({ sessionID }) => {
      await ask("compact", sessionID);
    },
    event: async ({ event: { type, properties } }) => {
      const { sessionID, info, part } = properties ?? {};
      if (type === "session.created" && info.parentID) subagents.add(info.id);
      if (type === "session.error") cutShort.add(sessionID);
      if (type === "session.compacted") await brief(sessionID, "compact");
      if (type === "session.idle") await stop(sessionID);
      // A tool that fails has no `tool.execute.after`.
      if (type === "message.part.updated" && part.state?.status === "error") {
        await endCall(part.callID, { error: part.state.error || "the host reported a failure" });
      }
    },
    dispose: async () => {
      await Promise.all(running);
      await Promise.all([...briefings.keys()].map((session) => ask("end", session)));
    },
  };
};
