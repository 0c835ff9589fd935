"""The console's pages as they are served. test_console_browser.py presses their buttons."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import perdure

from serving import ScriptedDaemon, for_a_module, furnish, opened, served

MARKUP = "\"'><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7 * 7 }}"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def addresses(self):
        return [found[name] for _, found in self.tags for name in ("href", "src", "action") if name in found]


def crawl(server):
    """Every page that links lead to from the first."""
    pages, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop()) not in pages:
            answer = server.page(path)
            assert answer.status_code == 200, path
            pages[path] = page = Parsed(answer.text if "html" in answer.headers["Content-Type"] else "")
            links = [link for link in page.addresses() if not link.startswith("#")]
            waiting += [path.partition("?")[0] + link if link.startswith("?") else link for link in links]
    return pages


@pytest.fixture(scope="module")
def shared(tmp_path_factory, request):
    home = tmp_path_factory.mktemp("shop")
    with for_a_module(request) as patch:
        patch.setenv("PERDURE_ALLOWED_HOSTS", "console.example")
        made = furnish(home)
        with opened(home, MARKUP) as agent:
            agent.set_identity(MARKUP)
            agent.set_identity(MARKUP + " and more", propose=True)
            agent.checkpoint(MARKUP)
            (home / MARKUP.replace("/", "")).write_text(MARKUP)
            agent.send(MARKUP)
            agent.sleep(MARKUP, next=[MARKUP])
            agent.tell(MARKUP, key=MARKUP, value=MARKUP)
            agent.goal(MARKUP, done=[{"file": MARKUP}])
            agent.act(MARKUP, ["echo", MARKUP], key=MARKUP, expect=[{"file": "NOTES.md", "equals": MARKUP}])
            agent.scoped(MARKUP).act(MARKUP, ["echo", MARKUP, "\u202egpj.exe"], expect=[{"file": MARKUP}], approve=True)
            agent.scoped(MARKUP).remember(MARKUP, source="external", speaker=MARKUP)
        with served(home, ScriptedDaemon()) as server:
            server.made, server.pages = made, crawl(server)
            yield server


@pytest.mark.slow(both_stores=True)
def test_stored_text_stays_text_and_nothing_is_loaded_from_elsewhere(shared):
    assert sum(MARKUP in page.text for page in shared.pages.values()) > 20
    for path, page in shared.pages.items():
        assert [found for tag, found in page.tags if tag == "script"] in ([], [{"src": "/static/console.js"}]), path
        assert not [name for _, found in page.tags for name in found if name.startswith("on") or name == "style"], path
        assert all(re.match(r"/(?!/)|[?#]", address) for address in page.addresses()), path
    for name in ("console.css", "console.js"):
        assert not re.search(r"https?:|@import|url\(|innerHTML", shared.http.get(f"/static/{name}").text)


def test_a_character_that_would_disguise_a_command_is_spelled_out(shared):
    assert "\\u202egpj.exe" in shared.pages["/"].text
    assert not any("\u202e" in page.text for page in shared.pages.values())


def test_no_page_is_shown_without_the_operators_pass(shared):
    with opened(shared.home, "release-bot") as bot:
        token = shared.token(bot)
    for path in shared.pages:
        if not path.startswith("/static/"):
            for answer in (shared.http.get(path), shared.page(path, token)):
                assert (answer.status_code, "release-bot" in answer.text) == (401, False), path
    assert shared.http.post("/sign-in", json={"key": token}).status_code == 403


def test_every_answer_carries_the_content_security_policy(shared):
    for answer in (shared.page("/"), shared.http.get("/"), shared.page("/none"), shared.ask("GET", "/health")):
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_the_cookie_alone_decides_nothing(shared):
    cookie = shared.http.post("/sign-in", json={"key": shared.operator}).headers["Set-Cookie"]
    shared.http.cookies.clear()
    assert "HttpOnly" in cookie and shared.operator not in cookie
    pair, path = cookie.partition(";")[0], f"/agents/release-bot/records/{shared.made.approval.id}/approve"
    its_pass = pair.partition("=")[2]
    for headers in ({"Cookie": pair}, {"Cookie": pair, "Authorization": f"Bearer {its_pass}"}):
        assert shared.http.post("/api" + path, headers=headers).status_code == 401
    assert shared.http.post("/sign-in", json={"key": its_pass}, headers={"Cookie": pair}).status_code == 401
    for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
        assert shared.ask("POST", path, headers={"Origin": origin}).status_code == 403
    assert shared.get(f"/agents/release-bot/actions/{shared.made.approval.id}")["approved_until"] is None


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("Console.example", 200),
        ("elsewhere.example", 400),
        ("localhost.example", 400),
    ],
)
def test_only_known_host_headers_are_answered(shared, host, status):
    assert shared.ask("GET", "/health", headers={"Host": host}).status_code == status
    assert shared.http.get("/sign-in", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/agents/nobody", 404, "no agent named nobody"),
        ("/agents/billing/timeline?status=fine", 400, "`status` cannot be"),
        ("/agents/billing/briefing?budget=x", 400, "`budget`"),
        ("/records/zzz", 404, "No record"),
        ("/records/m", 400, "several ids"),
        ("/needs/%3Cb%3E", 404, "named <b>"),
        ("/static/../rendering.py", 404, "Nothing"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(shared, path, status, says):
    answer = shared.page(path)
    assert answer.status_code == status
    assert says in Parsed(answer.text).text


def test_the_briefing_is_the_one_that_a_wake_gives(shared):
    with opened(shared.home, "sleeper") as agent:
        agent.tell("Be brief")
        agent.send("Good morning")
        shown = Parsed(shared.page("/agents/sleeper/briefing").text).text
        briefing = agent.wake().text
    assert "Good morning" in briefing and briefing in shown


def test_a_models_check_is_shown_as_the_fact_and_its_sentence_as_a_reading(shared):
    with opened(shared.home, "boaster") as agent:
        agent.restricted().remember("All tests pass", check="file CHANGELOG.md")
    shown = Parsed(shared.page("/agents/boaster/memory").text).text
    assert shown.index("file CHANGELOG.md showed") < shown.index("The agent's reading “All tests pass”")


def test_every_page_of_an_empty_store_says_how_to_begin(home):
    with served(home) as server:
        assert "perdure do" in crawl(server)["/"].text
        perdure.open("new", store=home / ".perdure").close()
        pages = crawl(server)
    for path, command in {"memory": "tell", "goals": "goal add", "checkpoints": "checkpoint"}.items():
        assert f"perdure {command}" in pages[f"/agents/new/{path}"].text
    assert "All clear" in pages["/"].text and "perdure serve" in pages["/tasks"].text


def test_an_action_that_was_taken_back_does_not_look_verified(home, agent):
    def badges():
        return re.findall(r'class="badge.*?(\w+)</span>', server.page(f"/records/{action.id}").text, re.DOTALL)

    checkpoint = agent.checkpoint("Before")
    action = agent.act("Write", (home / "out").touch, expect="file out")
    with served(home) as server:
        assert "verified" in badges() and "undone" not in badges()
        agent.restore(checkpoint)
        assert "undone" in badges() and "verified" not in badges()


def test_a_fact_whose_file_has_changed_is_shown_in_doubt(home, agent):
    (home / "port").write_text("5432")
    fact = agent.remember("The port", key="port", check={"file": "port"})
    unrun = agent.remember("It runs", check={"command": "true"})
    (home / "port").write_text("6000")
    with served(home) as server:
        for path in (f"/agents/{agent.name}/memory", f"/records/{fact.id}"):
            assert "its check now shows 6000" in server.page(path).text
        assert "not rechecked" in server.page(f"/records/{unrun.id}").text


@pytest.mark.slow(both_stores=True)
def test_the_operator_sees_and_searches_every_scope(home, agent, cli):
    for scope in ("alice", "bob"):
        view = agent.scoped(scope)
        view.tell(f"The parcel of {scope} goes north")
        view.act(f"Greet {scope}", "true", expect=[])
        view.goal(f"Serve {scope}", done=["file served"])
        view.checkpoint(f"Before {scope}")
    with opened(home, "other") as other:
        other.scoped("alice").tell("The parcel of carol goes north")
    shown = {"": "Greet", "/timeline": "Greet", "/goals": "Serve", "/checkpoints": "Before"}
    shown |= dict.fromkeys(("/memory", "/memory?q=parcel", "/memory?status=stated"), "The parcel of")
    with served(home) as server:
        for tab, words in shown.items():
            whole = Parsed(server.page(f"/agents/default{tab}").text).text
            assert all(f"{words} {name}" in whole and f"scope {name}" in whole for name in ("alice", "bob")), tab
            one = Parsed(server.page(f"/agents/default{tab}{'&' if '?' in tab else '?'}scope=alice").text).text
            assert f"{words} alice" in one and f"{words} bob" not in one and "carol" not in whole + one, tab
        assert "/goals/check?scope=bob" in server.page("/agents/default/goals").text
        assert server.get("/agents/default/memories")["items"] == []
        crawl(server)
    assert "Believes  nothing outside a scope" in cli("status").out


def test_every_count_of_what_needs_you_has_the_failing_tasks(home):
    furnish(home)
    daemon = ScriptedDaemon()
    daemon._set("release", state="broken", problem="task.toml:3: no such key")
    # The unknown outcome that this one waits out is counted already.
    daemon._set("billing", state="backoff", last=replace(daemon.known["release"].last, status="unknown"))
    with served(home, daemon) as server:
        pages = {
            path: server.page(path).text for path in ("/", "/agents", "/agents/release-bot", "/?agent=release-bot")
        }
    assert {re.search(r'count loud">(\d+)', page)[1] for page in pages.values()} == {"7"} and "7 things" in pages["/"]
    assert "5 for you" in pages["/agents"] and "5 for you" in pages["/agents/release-bot"]
    assert "5 things" in pages["/?agent=release-bot"]


def test_nonsense_finds_nothing_and_meaning_is_searched_when_asked_for(home, monkeypatch):
    def all_alike(texts):
        return [[1, len(text) / 100] for text in texts]

    monkeypatch.delenv("PERDURE_EMBEDDER")
    monkeypatch.setattr("perdure.memory.local_model.named", lambda _: all_alike)
    with perdure.open("default", store=home / ".perdure") as agent:
        agent.tell("Ada is allergic to peanuts")
    with served(home) as server:
        nothing, near, found = (
            server.page(f"/agents/default/memory?q={q}").text for q in ("zzxq", "zzxq&by=meaning", "peanut")
        )
    assert "No memory matches" in nothing and "?q=zzxq&amp;by=meaning" in nothing
    assert "allergic" in near and "nearest in meaning" in near and "allergic" in found


def test_restores_are_told_apart_and_linked(home, agent):
    for name in "ab":
        (home / name).write_text("1")
    first = agent.checkpoint("At the start")
    labels = [agent.restore(first, paths).label for paths in (["a"], ["a"], ["a", "b"], [])]
    whats = ["1: a", "2: a", "3: a and 1 more", "4: everything"]
    assert labels == [f"before restore {what} from {first.id[:9]}" for what in whats]
    with served(home) as server:
        page = server.page("/agents/default/checkpoints").text
    assert page.count(f'a restore of <a href="/agents/default/checkpoints/{first.id}">At the start</a>') == 4
