"""A real model, SmolLM2 behind llama.cpp. What it does varies, so these assert only what must hold whatever it does."""

import hashlib
import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from perdure.loop.models import open_model
from perdure.loop.models.base import Prompt

import llama
from postgres import free_port
from support import PERDURE, Ran, eventually, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(llama.missing()), reason=str(llama.missing()))]

TASK = """
goal = "Write red to a.txt, then tall to b.txt, then seven to c.txt."
done = [{ file = "a.txt", equals = "red" }, { file = "b.txt", equals = "tall" }, { file = "c.txt", equals = "seven" }]
tools = ["write"]

[model]
max_tokens = 80
temperature = 0
save_cache = true
"""


def test_the_store_matches_the_world_and_a_saved_agent_resumes_exactly_with_its_cache(home, agent, tmp_path):
    (home / "task.toml").write_text(TASK)

    def rounds(server, count):
        words = ["run", ".", "--model", server.url, "--max-rounds", count, "--json"]
        done = subprocess.run([*PERDURE, *map(str, words)], cwd=home, capture_output=True, text=True, timeout=900)
        assert done.returncode in (0, 1), done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    with ExitStack() as stack:
        server = stack.enter_context(llama.serve(tmp_path))
        first = rounds(server, 2).json["usage"]
        assert first["rounds"] == 2 and 100 < first["cached_tokens"] < first["input_tokens"] / 2

        agent.save()
        saved = [*agent.transcript]
        stack.close()  # SIGKILL: only the saved slot outlives the server
        server = stack.enter_context(llama.serve(tmp_path))
        opened = run([*PERDURE, "agent", "open", "default", "--json"], home).json
        assert opened["mode"] == "exact" and opened["messages"] == saved

        second = rounds(server, 1).json["usage"]
        assert [*agent.transcript][: len(saved)] == saved
        sent, cached = (second[name] - first[name] for name in ("input_tokens", "cached_tokens"))
        assert second["rounds"] == 3 and cached > sent / 2
        last = rounds(server, 3)

    world = {path.name: path.read_text() for path in home.glob("*.txt")}
    is_done = all(
        world.get(f"{name}.txt", "").removesuffix("\n") == text
        for name, text in zip("abc", ["red", "tall", "seven"], strict=True)
    )
    assert (last.code == 0) == (last.json["goal"]["status"] == "done") == is_done
    last_writes = {
        one.checks[0]["file"]: one.checks[0]["sha256"]
        for one in sorted(agent.actions("verified"), key=lambda one: one.updated_at)
    }
    files = [
        path for path in home.rglob("*") if path.is_file() and ".perdure" not in path.parts and path.name != "task.toml"
    ]
    assert {home / name: digest for name, digest in last_writes.items()} == {
        path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    assert [one for one in agent.memories() if one.kind != "event"] == []


def stated(url):
    with closing(open_model(url, {"max_tokens": 3}, Path())) as model:
        reply = model.ask(Prompt(instructions="", messages=[{"role": "user", "content": "Count from 1 to 50."}]))
        return model.context, reply.output_tokens


def test_llama_cpp_gives_its_own_context_size(tmp_path):
    with llama.serve(tmp_path) as server:
        assert stated(server.url) == (4096, 3)


@pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama")
def test_ollama_gives_the_context_that_it_loads_and_keeps_to_the_limit_on_a_reply(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    env = {"HOME": str(tmp_path), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "3072"}
    (tmp_path / "Modelfile").write_text(f"FROM {llama.model_file()}")

    def ollama(*words):
        return (
            subprocess.run(["ollama", *words], cwd=tmp_path, env=os.environ | env, capture_output=True).returncode == 0
        )

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["ollama", "serve"], env=os.environ | env, **quiet) as server:
        try:
            eventually(lambda: ollama("list"), 120)
            assert ollama("create", "smol")
            assert stated(f"http://{address}/v1#smol") == (3072, 3)
        finally:
            server.terminate()
