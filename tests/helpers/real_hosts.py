"""The coding agents themselves, run against a scripted model on loopback, in a home of their own."""

import json
import os
import runpy
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PACKAGES = {
    "claude-code": ("claude", "@anthropic-ai/claude-code@2.1.358"),
    "codex": ("codex", "@openai/codex@0.177.3"),
    "gemini": ("gemini", "@google/gemini-cli@0.72.0"),
}
DONE = "Scripted model: done."
_EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/coding/scripted.py"))
LIMITED = "a usage limit, for two hours"
SUMMARY = "<state_snapshot>Scripted summary.</state_snapshot>"


def program(host):
    """Only from the folder that CODING_AGENTS names, never a copy that somebody works with."""
    folder = os.environ.get("CODING_AGENTS")
    return folder and shutil.which(PACKAGES[host][0], path=os.path.join(folder, "node_modules", ".bin"))


def _anthropic(call, number, _tokens):
    return _EXAMPLE["events"](call or DONE, number)


def _responses(call, number, tokens):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
    if call and isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": call[0], "input": call[1]}
    elif call:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": call[0], "arguments": json.dumps(call[1])}
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
    ]


def _gemini(call, _number, tokens):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": DONE}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens, "totalTokenCount": tokens + 10}}]


def _limit(host):
    daily = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]}
    return {
        "claude-code": {"type": "rate_limit_error", "message": "Scripted."},
        "codex": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": int(time.time()) + 7200},
        "gemini": {"code": 429, "message": "Your quota will reset after 2h0m0s.", "details": [daily]},
    }[host]


@contextmanager
def scripted_model(host, calls, full_at):
    """Makes each of `calls` (a tool and its input, or None to end the turn), then ends every turn.

    In its reply number `full_at`, it says that the context is full.
    """
    script, spell = list(calls), {"claude-code": _anthropic, "codex": _responses, "gemini": _gemini}[host]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_the_agent = bool(body.get("tools")) and bool(body.get("stream") or "stream" in self.path)
            server.requests += [json.dumps(body, ensure_ascii=False)] * is_the_agent
            if is_the_agent and script[:1] == [LIMITED]:
                del script[0]
                self.send_response(429)
                self.send_header("Content-Type", "application/json")
                self.send_header("X-Should-Retry", "false")
                self.end_headers()
                self.wfile.write(json.dumps({"error": _limit(host)}).encode())
                return
            number = len(server.requests)
            tokens = 900_000 if is_the_agent and number == full_at else 10
            events = spell(script.pop(0) if script and is_the_agent else None, number, tokens)
            self.send_response(200)
            if self.path.endswith((":generateContent", ":countTokens")):  # Gemini, compacting
                summary = json.dumps(events[0] | {"totalTokens": 10}).replace(DONE, SUMMARY)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(summary.encode())
                return
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def _claude_setup(_user, _project, url):
    quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", **dict.fromkeys(quiet, "1")}
    return ["--permission-mode", "acceptEdits", "--allowedTools", "Bash,mcp__perdure", "-p"], variables


def _codex_setup(user, project, url):
    (user / ".codex").mkdir(exist_ok=True)
    (user / ".codex/config.toml").write_text(
        f"""model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", env_key = "SCRIPTED_KEY" }}
projects.{json.dumps(str(project), ensure_ascii=False)}.trust_level = "trusted"
"""
    )
    return ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write"], {"SCRIPTED_KEY": "dummy"}


def _trust_hooks(user, project, environment):
    """What a user does in Codex's /hooks: the hash of each hook, as Codex lists it, goes into their configuration."""
    asks = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "tests", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project)]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([program("codex"), "app-server"], cwd=project, env=environment, **pipes) as server:
        print(*map(json.dumps, asks), sep="\n", file=server.stdin, flush=True)
        listed = next(answer for answer in map(json.loads, server.stdout) if answer.get("id") == 2)
        server.communicate(timeout=30)
    with (user / ".codex/config.toml").open("a") as config:
        for hook in listed["result"]["data"][0]["hooks"]:
            key = json.dumps(hook["key"], ensure_ascii=False)
            config.write(f'hooks.state.{key}.trusted_hash = "{hook["currentHash"]}"\n')


def _gemini_setup(user, project, url):
    (user / ".gemini").mkdir(exist_ok=True)
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "tools": {"useRipgrep": False},
    }
    (user / ".gemini/settings.json").write_text(json.dumps(settings))
    (user / ".gemini/trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_NO_RELAUNCH": "true"}
    return ["--model", "gemini-2.5-flash", "--approval-mode", "yolo", "-p"], variables


def _set_up(host, user, project, url):
    user.mkdir(exist_ok=True)
    words, variables = {"claude-code": _claude_setup, "codex": _codex_setup, "gemini": _gemini_setup}[host](
        user, project, url
    )
    path = f"{os.path.dirname(program(host))}:{os.path.dirname(shutil.which('node'))}:/usr/bin:/bin"
    return words, {"HOME": str(user), "PATH": path, "LANG": "C.UTF-8", "PERDURE_EMBEDDER": "none"} | variables


def environment(host, user, project, url):
    """In which the host's own name starts it, against the model at `url`."""
    return _set_up(host, user, project, url)[1]


def converse(host, user, project, prompt, calls, *options, full_at=None):
    """One headless run. Returns what the host sent to the model, request by request, and what it printed."""
    with scripted_model(host, calls, full_at) as model:
        words, environment = _set_up(host, user, project, model.url)
        if host == "codex":
            _trust_hooks(user, project, environment)
        done = subprocess.run(
            [program(host), *words, prompt, *options],
            cwd=project,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return model.requests, done.stdout + done.stderr
