"""What the tests of the loop share: short spellings for a scripted model's calls, and a scripted model server."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure import loop
from perdure.system import sandbox

needs_sandbox = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason=str(sandbox.why_unavailable()))

ONE_FILE = 'goal = "a.txt says 1"\ndone = [{ file = "a.txt", equals = "1" }]\n'
TESTED = 'goal = "The tests pass"\ndone = [{ command = "sh tests/check.sh", pins = ["tests/**"] }]\n'
DONE = {"tool": "done"}


def write(path, content):
    return {"tool": "write", "path": path, "content": content}


def shell(command, *expect, **more):
    return {"tool": "shell", "command": command, "expect": [*expect], **more}


def with_tests(home):
    (home / "tests").mkdir()
    (home / "tests/check.sh").write_text('test "$(cat answer)" = 42\n')


def pursue(home, task, *replies, context=32_000, **options):
    """Run a task with a scripted model. The report gains `told`: all that the model had been told at its last turn."""
    (home / "task.toml").write_text(task)
    script, told = iter(replies), []

    def reply(messages):
        told[:] = [one["content"] for one in messages if one["role"] != "assistant"]
        line = next(script, DONE)
        return line(told) if callable(line) else line

    report = loop.run(home, model=loop.Scripted(reply, context=context), **options)
    object.__setattr__(report, "told", told)
    return report


def statuses(report):
    return [tick.status for tick in report.latest]


def says(content=None, *calls, finish=None, cached=0, **more):
    """A chat completion's message, with a tool call for each dict."""
    tool_calls = [
        {
            "id": f"call_{place}",
            "type": "function",
            "function": {
                "name": call["tool"],
                "arguments": call.get("raw") or json.dumps({k: v for k, v in call.items() if k != "tool"}),
            },
        }
        for place, call in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content, **more} | ({"tool_calls": tool_calls} if calls else {})
    return {"message": message, "finish_reason": finish or ("tool_calls" if calls else "stop"), "cached": cached}


def calls(*given):
    return says(None, *given)


def refuses(status, message, headers=None, **error):
    return status, {"error": {"message": message, **error}}, headers or {}


@contextmanager
def model_server(*replies, card=None):
    """A real OpenAI-compatible server whose model is named `scripted`. A reply may be a function of the request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/v1/models":
                self.answer(200, {"data": [{"id": "scripted", **(card or {})}]})
            else:
                self.answer(404, {})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            server.keys.append(self.headers.get("Authorization"))
            reply = server.replies.pop(0) if server.replies else calls(DONE)
            reply = reply(request) if callable(reply) else reply
            if isinstance(reply, tuple):
                self.answer(*reply)
                return
            usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
            usage["prompt_tokens_details"] = {"cached_tokens": reply["cached"]}
            whole = {"id": "1", "created": 1, "model": "scripted", "usage": usage}
            choice = {"index": 0, "finish_reason": reply["finish_reason"]}
            if not request.get("stream"):
                choices = [choice | {"message": reply["message"]}]
                self.answer(200, whole | {"object": "chat.completion", "choices": choices})
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            pieces = (reply["message"]["content"] or "").split("|")
            listed = [one | {"index": place} for place, one in enumerate(reply["message"].get("tool_calls", ()))]
            for place, piece in enumerate(pieces, 1):
                is_last = place == len(pieces)
                delta = {"role": "assistant", "content": piece} | ({"tool_calls": listed} if is_last and listed else {})
                part = (choice if is_last else {"index": 0}) | {"delta": delta}
                chunk = whole | {"object": "chat.completion.chunk", "choices": [part]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
                if not is_last:
                    server.next_piece.wait(30)
            self.wfile.write(b"data: [DONE]\n\n")

        def answer(self, status, body, headers=None):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # clients hang up on purpose
    server.replies, server.requests, server.keys = [*replies], [], []
    server.next_piece = threading.Event()  # a streamed reply pauses at each | until this is set
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.next_piece.set()
        server.shutdown()
        server.server_close()


def items(**after):
    """A task whose every item is that a file of its name says ok."""
    item = '[[item]]\nname = "{0}"\nafter = {1}\ndone = [{{ file = "{0}", equals = "ok" }}]\n'
    return "".join(item.format(name, json.dumps(earlier)) for name, earlier in after.items())


def night(home, task, script, **options):
    """Run a shell script in rounds. With no `task`, the one that is there."""
    if task is not None:
        (home / "task.toml").write_text(task)
    return loop.run(home, command=["sh", "-c", script], **options)


def outcomes(report):
    return {item.name: (item.status, item.rounds) for item in report.items}
