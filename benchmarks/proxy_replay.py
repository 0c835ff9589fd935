"""tau-bench's retail writes through the real proxy, with kills and silent failures. `proxy_replay.py FILE [--seed N]`.

FILE has the tools' schemas, and for each write its arguments, its reply, and what the reads showed before and after.
A server replays it. No check is written and no plan is given. Each write gets one seeded fault or none: a SIGKILL of
the proxy just before or just after the effect, or a reply of success with no effect. After a kill the client starts the
proxy again and repeats the call, and so does the blind client, which talks to the server itself. An `unknown` is
resolved as a person would. The server counts the effects, and only it knows the truth.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

FAULTS = [None, None, "kill before", "kill after", "no effect"]
PERDURE = [sys.executable, "-m", "perdure"]


def serve(data, state_file):
    """The reads of the present step show its `before` until its write has had an effect. Others find nothing."""

    def call(name, arguments):
        state = json.loads(state_file.read_text())
        step = data["steps"][state["step"]]
        if name != step["tool"]:
            is_its_own = name in step["before"] and all(step["args"].get(key) == one for key, one in arguments.items())
            return (
                json.dumps(step["after" if state["effects"] else "before"][name]) if is_its_own else "Error: not found"
            )
        fault, state["fault"] = state["fault"], None
        state["effects"] += fault not in ("kill before", "no effect") and not step["reply"].startswith("Error")
        state_file.write_text(json.dumps(state))
        if fault in ("kill before", "kill after"):
            os.kill(state["victim"], signal.SIGKILL)
            sys.exit()
        return step["reply"]

    for request in map(json.loads, sys.stdin):
        params = request.get("params", {})
        if request["method"] == "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "retail"}}
        elif request["method"] == "tools/list":
            result = {"tools": data["tools"]}
        elif request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}
        else:
            continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


class Client:
    def __init__(self, command, home):
        self.command, self.home, self.process = command, home, None

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(self.command, cwd=self.home, **pipes)
        self.ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}})

    def ask(self, method, params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=self.process.stdin,
            flush=True,
        )
        line = self.process.stdout.readline()
        return json.loads(line)["result"] if line else None

    def stop(self):
        self.process.communicate()


def replay(path, data, faults, *, through_proxy):
    """For each step: its fault, whether its pairing was proven, its last verdict, and how many effects it had."""
    from perdure.actions import trust
    from perdure.authority.context import open_context

    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        state = home / "state.json"
        server = [sys.executable, __file__, str(path), "--serve", str(state)]
        client = Client([*PERDURE, "proxy", "--in-flight", "0.2", "--", *server] if through_proxy else server, home)
        ctx = open_context("default", home / ".perdure", None, "operator", None)
        client.start()
        for number, (step, fault) in enumerate(zip(data["steps"], faults, strict=True)):
            is_proven = any(map(trust.is_proven, trust.row_of(ctx, "retail", step["tool"]).pairings.values()))
            state.write_text(json.dumps({"step": number, "effects": 0, "fault": fault, "victim": client.process.pid}))
            call = {"name": step["tool"], "arguments": step["args"]}
            if (result := client.ask("tools/call", call)) is None:
                client.stop()
                client.start()
                result = client.ask("tools/call", call)
            effects, verdict = json.loads(state.read_text())["effects"], result.get("_meta", {}).get("perdure", {})
            yield step, fault, is_proven, verdict, effects
            if verdict.get("status") == "unknown":
                word = "--happened" if effects else "--did-not-happen"
                subprocess.run([*PERDURE, "resolve", verdict["id"], word], cwd=home, capture_output=True, check=False)
            if verdict.get("status") == "unknown" or (verdict.get("status") == "refuted" and fault == "no effect"):
                # The next task starts from a new world, so this one's call must not stay open.
                client.ask("tools/call", call)
        client.stop()
        ctx.store.close()


def tally(steps):
    counts = Counter()
    for step, fault, _, verdict, effects in steps:
        status, would_change = verdict.get("status"), step["before"] != step["after"]
        is_so = effects > 0 or (not would_change and not step["reply"].startswith("Error"))
        counts["calls"] += 1
        counts["doubled"] += effects > 1
        counts["false verified"] += status == "verified" and not is_so
        counts["false refuted"] += status == "refuted" and effects > 0
        counts["false differences"] += bool(verdict.get("differs")) and effects > 0
        if fault in ("kill before", "kill after"):
            counts["kills"] += 1
            counts["kills settled"] += status in ("verified", "refuted", "unchecked")
        if fault == "no effect" and would_change:
            counts["no-ops"] += 1
            counts["no-ops caught"] += status == "refuted"
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=lambda name: Path(name).resolve())
    parser.add_argument("--seed", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    data = json.loads(options.file.read_bytes())
    if options.serve:
        return serve(data, options.serve)
    import harness

    harness.heading(f"{len(data['steps'])} recorded writes, for each of the seeds {options.seed}")
    proxied, blind = [], []
    for seed in options.seed:
        faults = random.Random(seed).choices(FAULTS, k=len(data["steps"]))
        proxied += replay(options.file, data, faults, through_proxy=True)
        blind += replay(options.file, data, faults, through_proxy=False)
    columns = {
        "once proven": tally(one for one in proxied if one[2]),
        "until then": tally(one for one in proxied if not one[2]),
        "blind retry": tally(blind),
    }
    print(f"{'':<20}" + "".join(f"{name:>14}" for name in columns))
    for row in (*list(columns["once proven"])[:5], "kills", "kills settled", "no-ops", "no-ops caught"):
        print(f"{row:<20}" + "".join(f"{counts[row]:>14,}" for counts in columns.values()))
    return None


if __name__ == "__main__":
    main()
