"""The MCP project's own servers behind the proxy, and real Claude Code in front of it."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from office import Office
from proxies import HELLO, office_server, proxy

import real_hosts
from support import PERDURE, run

pytestmark = pytest.mark.slow


def program(path):
    if not (found := Path(os.environ.get("MCP_SERVERS", "")) / path).exists():
        pytest.skip("the MCP project's servers are not installed; `source .ci/services` installs them")
    return str(found)


def node(name):
    return program(f"node/node_modules/.bin/mcp-server-{name}")


def files(home):
    root = home / "files"
    root.mkdir(exist_ok=True)

    def calls(n):
        yield "create_directory", {"path": f"{root}/d{n}"}
        yield "write_file", {"path": f"{root}/d{n}/a.json", "content": f'{{\n  "port": 80{n}\n}}\n'}
        yield "edit_file", {"path": f"{root}/d{n}/a.json", "edits": [{"oldText": f"80{n}", "newText": f"90{n}"}]}
        yield "move_file", {"source": f"{root}/d{n}/a.json", "destination": f"{root}/b{n}.json"}

    return [node("filesystem"), str(root)], calls


def memory(home):
    def calls(n):
        ana, bo = f"Ana {n}", f"Bo {n}"
        people = [{"name": name, "entityType": "person", "observations": ["Likes tea"]} for name in (ana, bo)]
        knows = [{"from": ana, "to": bo, "relationType": "knows"}]
        yield "create_entities", {"entities": people}
        yield "create_relations", {"relations": knows}
        yield "add_observations", {"observations": [{"entityName": ana, "contents": ["Lives in Porto"]}]}
        yield "delete_observations", {"deletions": [{"entityName": ana, "observations": ["Likes tea"]}]}
        yield "delete_relations", {"relations": knows}
        yield "delete_entities", {"entityNames": [bo]}

    return ["env", f"MEMORY_FILE_PATH={home}/graph.jsonl", node("memory")], calls


def git(home):
    repo = {"repo_path": str(home / "repo")}
    for words in (["init", "-q", "-b", "main", "repo"], ["-C", "repo", "commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run(
            ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words], cwd=home, check=True
        )

    def calls(n):
        (home / "repo" / f"f{n}.txt").write_text(f"text {n}")
        yield "git_create_branch", repo | {"branch_name": f"topic-{n}"}
        yield "git_checkout", repo | {"branch_name": f"topic-{n}"}
        yield "git_add", repo | {"files": [f"f{n}.txt"]}
        yield "git_reset", repo
        yield "git_add", repo | {"files": [f"f{n}.txt"]}
        yield "git_commit", repo | {"message": f"Add file {n}"}

    return [program("git/bin/mcp-server-git")], calls


def sqlite(home):
    def calls(n):
        yield "create_table", {"query": f"CREATE TABLE pets{n or ''} (id INTEGER PRIMARY KEY, name TEXT, age INTEGER)"}
        yield "write_query", {"query": f"INSERT INTO pets (name, age) VALUES ('Rex {n}', 3), ('Tom', 4)"}
        yield "write_query", {"query": f"UPDATE pets SET age = 12 WHERE name = 'Rex {n}'"}
        yield "write_query", {"query": "DELETE FROM pets WHERE name = 'Tom'"}
        yield "append_insight", {"insight": f"Insight {n}"}

    return [program("sqlite/bin/mcp-server-sqlite"), "--db-path", str(home / "pets.db")], calls


ROUNDS = 6
UNSEEN = {files: set(), memory: set(), git: set(), sqlite: {"append_insight"}}


@pytest.mark.parametrize("server", UNSEEN)
def test_its_writes_are_verified_and_proven_and_survive_a_kill_on_either_side_of_the_effect(home, cli, server):
    command, calls = server(home)
    with proxy(home, command) as client:
        for number in range(ROUNDS):
            for tool, arguments in calls(number):
                done = client(tool, **arguments)
                assert (done.is_error, done.verdict["differs"]) == (False, []), done.text
                if number >= 3:
                    assert done.status == ("unchecked" if tool in UNSEEN[server] else "verified"), tool
    (covered,) = cli("status", "--json").json["toolsets"]
    assert covered["tools"] - covered["proven"] == len(UNSEEN[server])
    tomllib.loads(run([*PERDURE, "proxy", "--explain", "--", *command], home).out)

    for number, point in enumerate(["intent.committed", "attempt.returned"], ROUNDS):
        for tool, arguments in calls(number):
            if tool not in UNSEEN[server]:
                with proxy(home, command, "--in-flight", "0", env={"PERDURE_CRASH_AT": point}) as dying:
                    assert dying(tool, **arguments) is None
                with proxy(home, command, "--in-flight", "0") as client:
                    again = client(tool, **arguments)
                assert again.status == "verified", again.text
                assert ("not repeated" in again.text) == (point == "attempt.returned"), again.text
                assert not again.is_error or again.text.startswith("It is done."), again.text


def test_notifications_and_the_servers_own_requests_reach_the_client(home):
    with proxy(home, [node("everything")], greet=False) as client:
        client.ask("initialize", HELLO | {"capabilities": {"sampling": {}}})
        client.tell({"method": "notifications/initialized"})
        assert client.ask("prompts/list", {})["result"]["prompts"]
        assert client.ask("resources/list", {})["result"]["resources"]
        long = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.2, "steps": 2}}
        client.ask("tools/call", long | {"_meta": {"progressToken": 7}})
        assert [one["params"]["progressToken"] for one in client.heard if "progress" in one["method"]] == [7, 7]
        number = client.send("tools/call", {"name": "trigger-sampling-request", "arguments": {"prompt": "Hello"}})
        asked = next(one for one in map(json.loads, client.process.stdout) if "id" in one)
        assert asked["method"] == "sampling/createMessage"
        said = {"role": "assistant", "model": "scripted", "content": {"type": "text", "text": "(scripted) Hi"}}
        client.tell({"id": asked["id"], "result": said})
        assert "(scripted) Hi" in client.answer_to(number)["result"]["content"][0]["text"]


@pytest.mark.skipif(
    not real_hosts.program("claude-code"), reason="needs Claude Code; `source .ci/services` installs it"
)
def test_claude_code_calls_through_it_and_its_scripted_model_is_told_of_a_silent_failure(home, agent, tmp_path):
    office = Office(home)
    with proxy(home, office_server(home)) as client:
        for number in range(3):
            client("ship", order_id=f"o{number}")
    office.fault("noop")
    program, *words = [*PERDURE, "proxy", "--", *office_server(home)]
    (home / "servers.json").write_text(json.dumps({"mcpServers": {"office": {"command": program, "args": words}}}))
    calls = [("mcp__office__ship", {"order_id": "o9"})] * 2 + [("mcp__office__get_order", {"order_id": "o9"})]
    options = ["--mcp-config", "servers.json", "--allowedTools", "mcp__office"]
    requests, _ = real_hosts.converse("claude-code", tmp_path / "user", home, "Ship o9", calls, *options)
    told = json.dumps(requests[-1])
    assert "It did not take effect" in told
    assert "on the road" in told
    assert ([one.status for one in agent.actions()], office.effects) == (["verified"] * 4, ["ship"] * 4)
