"""`--with` and the coding agents themselves, against a scripted model. See real_hosts.py."""

import json

import pytest
from playwright.sync_api import expect

import chromium
import real_hosts
import repositories
from looping import items
from serving import served
from support import PERDURE, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hosts_follow_home")]
SHELLS = {
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
}


def shell(host, command):
    tool, argument = SHELLS[host]
    return tool, {argument: command}


def night(host, home, url, *words):
    if not real_hosts.program(host):
        pytest.skip(f"needs {host}, and CODING_AGENTS=FOLDER")
    more = ["--", "--model", "gemini-2.5-flash"] if host == "gemini" else ["--", *words] if words else []
    environment = real_hosts.environment(host, home.parent / "user", home, url)
    return run([*PERDURE, "run", ".", "--with", host, "--json", *more], home, environment)


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_a_host_works_unattended_and_its_tokens_are_priced(home, host):
    (home / "task.toml").write_text(items(a=[]) + "[budget]\ncost = 5\nprices = { input = 1000, output = 2000 }")
    with real_hosts.scripted_model(host, [shell(host, "echo ok > a")], None) as model:
        ran = night(host, home, model.url)
    assert (ran.code, ran.json["usage"]["input_tokens"], ran.json["cost"]) == (0, 20, 0.06), ran.err
    assert real_hosts.DONE in ran.json["latest"][0]["output"] and "# Goal: a" in model.requests[0]


@pytest.mark.parametrize("host", SHELLS)
def test_a_hosts_own_words_for_a_usage_limit_are_known(home, host):
    (home / "task.toml").write_text(items(a=[]) + '[budget]\ntime = "1h"')
    with real_hosts.scripted_model(host, [real_hosts.LIMITED, shell(host, "echo ok > a")], None) as model:
        report = night(host, home, model.url).json
    assert report["usage"]["rate_limits"] == 1
    if host == "claude-code":  # with an API key it names no end, so the next round tries
        assert (report["status"], report["usage"]["rounds"]) == ("done", 1)
    else:
        assert "a usage limit lasts until" in report["reason"]


def test_a_night_of_claude_code_is_read_back_in_a_browser(home, cli):
    task = (
        'agent = "night"\ngoal = "The <b>night</b>"\n'
        + items(a=[], b=["a"], hard=[])
        + "[budget]\npatience = 2\ncost = 5"
    )
    repositories.start(home, {"task.toml": task, ".gitignore": ".claude\n.mcp.json\n"})
    assert run([*PERDURE, "install", "claude-code"], home).code == 0  # for the agent `default`
    commit = "git add -A && git -c user.name=T -c user.email=t@example.com commit -qm Work"
    proposal = {"text": "Write the notes", "name": "notes", "done": [{"file": "NOTES"}]}
    rounds = [
        [("Write", {"file_path": str(home / "a"), "content": "ok\n"}), shell("claude-code", commit)],
        [shell("claude-code", f"echo ok > b; echo spoiled > a; {commit}")],
        [shell("claude-code", f"echo ok > b; {commit}"), ("mcp__perdure__propose_item", proposal)],
        *[[]] * 2,
        [shell("claude-code", "touch NOTES")],
    ]
    with real_hosts.scripted_model("claude-code", [call for calls in rounds for call in (*calls, None)], None) as model:
        ran = night("claude-code", home, model.url)
    report = ran.json
    statuses = [(one["name"], one["status"], one["rounds"]) for one in report["items"]]
    assert statuses == [("a", "done", 1), ("b", "done", 2), ("hard", "set_aside", 2), ("notes", "done", 1)], ran.err
    assert report["cost"] == pytest.approx(sum(one["cost"] for one in report["items"])) and report["cost"] > 0
    assert "+spoiled" in model.requests[5] and cli("log", "--agent", "default", "--json").json[1:] == []
    assert "Write a" in json.dumps(cli("actions", "--agent", "night", "--json").json)  # its hooks served the task

    with served(home) as server, chromium.launched() as browser, browser.new_context(base_url=server.address) as tabs:
        page = tabs.new_page()
        page.goto(server.sign_in)
        page.locator(".need", has_text="The <b>night</b>").get_by_role("link", name="Why").click()
        expect(page.locator("#summary")).to_have_text(cli("why", "--agent", "night").out.splitlines()[1].strip())
        expect(page.locator("#items .badge")).to_have_text(["done", "done", "set aside", "done"])
        expect(page.locator("#needs-you")).to_contain_text("hard is set aside")
        expect(page.get_by_role("img", name="Items done: 3")).to_be_visible()
        expect(page.get_by_role("img", name="Cost: $0.00")).to_be_visible()
        page.locator("#taken-back").get_by_role("link", name="Round 2: b").click()
        expect(page.locator(".patch .plus")).to_have_text(["+spoiled", "+ok"])


@pytest.mark.parametrize(("host", "more"), [("claude-code", ["--continue"]), ("codex", ["resume", "--last", "-"])])
def test_a_session_that_each_round_continues_is_counted_once(home, host, more):
    (home / "task.toml").write_text(items(a=[], b=[]) + "[budget]\nprices = { input = 1000, output = 2000 }")
    calls = [shell(host, "echo ok > a"), None, shell(host, "echo ok > b"), None]
    with real_hosts.scripted_model(host, calls, None) as model:
        ran = night(host, home, model.url, *more)
    first, second = (one["cost"] for one in ran.json["items"])
    assert first == second > 0 and "echo ok > a" in model.requests[-1].replace("\\u003e", ">"), ran.err
