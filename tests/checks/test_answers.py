"""What looks like an answer and is not one: a cache's copy, one page, a sign-in, an error, another repository."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

import perdure
from perdure import checks
from perdure.checks import Command, Custom, File, Git, Http, Process, Sql, reading, runner

import postgres
from support import fail

HTML = {"Content-Type": "text/html"}


@pytest.fixture
def outcome(home):
    return lambda check: runner.run(check, reading.Place(home)).evidence["outcome"]


def page(body, **headers):
    return 200, json.dumps(body), {name.replace("_", "-"): value for name, value in headers.items()}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Age": "900"}, "unreadable"),
        ({"Age": "0", "X-Cache": "MISS, HIT"}, "unreadable"),
        ({"CF-Cache-Status": "STALE"}, "unreadable"),
        ({"Cache-Status": "edge; hit"}, "unreadable"),
        ({"X-FastCGI-Cache": "HIT"}, "unreadable"),
        ({"X-Cached": "HIT"}, "unreadable"),
        ({"Age": "0", "Cache-Control": "max-age=60"}, "unreadable"),
        ({"Age": "0", "Cache-Control": "max-age=60", "Via": "1.1 edge"}, "failed"),
        ({"Age": "0", "X-Varnish": "32770 3"}, "unreadable"),
        ({"Age": "0", "X-Varnish": "32770, 3", "Cache-Control": "stale-if-error=60"}, "failed"),
        ({"Age": "0", "X-Cache": "Miss from cloudfront"}, "failed"),
        ({"X-Cache": "RefreshHit from cloudfront"}, "failed"),
    ],
)
@pytest.mark.parametrize("status", [200, 404])
def test_a_caches_copy_is_no_answer(site, outcome, status, headers, expected):
    site.pages["/v"] = (status, "41", headers)
    assert outcome(Http(site.url + "/v", equals=42)) == expected


def test_a_key_behind_a_cache_has_one_effect(site, agent):
    site.pages["/v"], made = (200, "41", {"Age": "900"}), []
    for _ in range(2):
        assert (
            agent.act("Deploy", lambda: made.append(1), expect=Http(site.url + "/v", equals=42), key="k").status
            == "unknown"
        )
    assert made == [1]


@pytest.mark.parametrize(
    ("first", "second", "at"),
    [
        (page([{"id": 1}], Link='</p2>; rel="next", </p2>; rel="last"'), page([{"id": 2}]), None),
        (page({"results": [{"id": 1}], "next": "/p2"}), page({"results": [{"id": 2}], "next": None}), "results"),
        (page({"data": [{"id": 1}], "links": {"next": "/p2"}}), page({"data": [{"id": 2}], "links": {}}), "data"),
    ],
    ids=["a header", "next", "links.next"],
)
def test_pages_are_followed(site, outcome, first, second, at):
    site.pages |= {"/p1": first, "/p2": second}
    url = site.url + "/p1"
    held = [{"where": {"id": 2}}, {"count": 2}, {"contains": {"id": 2}}, {"where": {"id": 3}, "exists": False}]
    assert [outcome(Http(url, at=at, **options)) for options in held] == ["held"] * 4
    assert [outcome(Http(url, contains=text)) for text in ('"id": 2', '"id": 3')] == ["held", "failed"]
    site.pages["/p2"] = (404, "")
    assert outcome(Http(url, at=at, where={"id": 2})) == "unreadable"


def test_an_effect_on_page_two_is_verified_once(site, agent):
    site.pages |= {"/p1": page(["a"], Link='</p2>; rel="next"'), "/p2": page([])}

    def call():
        return agent.act(
            "Add", lambda: site.pages.update({"/p2": page(["b"])}), expect=Http(site.url + "/p1", contains="b"), key="k"
        )

    assert (call().status, call().attempts) == ("verified", 1)


def test_a_value_on_the_first_page_needs_no_other_and_endless_pages_end(site, outcome):
    site.pages["/p"] = page({"total": 5, "items": [1]}, Link='</p>; rel="next"')
    assert outcome(Http(site.url + "/p", at="total", equals=5)) == "held" and len(site.requests) == 1
    assert outcome(Http(site.url + "/p", at="items", contains=2)) == "unreadable"


@pytest.mark.parametrize(
    "first",
    [
        page({"items": [1], "has_more": True}),
        page({"items": [1], "nextPageToken": "abc"}),
        page({"items": [1], "pageInfo": {"hasNextPage": True}}),
        page({"items": [1], "total_count": 31}),
        page({"items": [1], "total": 31, "startAt": 0}),
        page({"items": [1]}, Content_Range="0-0/31"),
    ],
)
def test_a_page_that_cannot_be_followed_proves_only_what_is_on_it(site, outcome, first):
    site.pages["/p"] = first
    tried = [{"contains": 1}, {"contains": 2}, {"count": 1}]
    assert [outcome(Http(site.url + "/p", at="items", **one)) for one in tried] == ["held", "unreadable", "unreadable"]


@pytest.mark.parametrize(("totals", "expected"), [((4, 3), "unreadable"), ((3, 3), "failed"), ((2, 1), "failed")])
def test_a_list_that_shifted_between_its_pages_may_have_hidden_a_row(site, outcome, totals, expected):
    site.pages["/p1"] = page({"count": totals[0], "results": [1, 2], "next": "/p2"})
    site.pages["/p2"] = page({"count": totals[1], "results": [4], "next": None})
    assert outcome(Http(site.url + "/p1", at="results", contains=3)) == expected


@pytest.mark.parametrize(
    ("link", "expected"),
    [("?page=2", "unreadable"), ("/orders?q=a&amp;offset=20", "unreadable"), ("/blog?page=2", "failed")],
)
def test_a_web_page_of_several_proves_only_what_is_on_it(site, outcome, link, expected):
    site.pages["/orders"] = (200, f'<!DOCTYPE html>order 6 <a href="{link}">more</a>', HTML)
    assert [outcome(Http(site.url + "/orders", contains=f"order {n}")) for n in (6, 7)] == ["held", expected]


def test_a_front_page_in_place_of_a_file_is_no_answer(site, outcome):
    site.pages["/"] = site.pages["/app-1.2.tar.gz"] = site.pages["/about"] = (200, "<!doctype html>app", HTML)
    site.pages["/blob/setup.py"] = (200, "<!doctype html>source", HTML)
    paths = ["/app-1.2.tar.gz", "/about", "/blob/setup.py"]
    assert [outcome(Http(site.url + path)) for path in paths] == ["unreadable", "held", "held"]


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ('{"detail": "Authentication credentials were not provided."}', "unreadable"),
        ('<!DOCTYPE html><input type="password">', "unreadable"),
        ('{"message": "order 6"}', "failed"),
    ],
)
def test_a_refusal_that_a_command_prints_is_no_answer(outcome, printed, expected):
    assert outcome(Command(["echo", printed], contains="order 7")) == expected


def test_an_orders_total_is_not_taken_for_a_number_of_rows(site, outcome):
    site.pages["/order"] = page({"items": [1], "total": 250, "has_more": False})
    assert outcome(Http(site.url + "/order", at="items", count=1)) == "held"


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        *(
            (to, "unreadable")
            for to in ("/login?next=/orders/7", "/users/sign_in", "/x?u=/orders/7", "/", "/maintenance")
        ),
        *((to, "held") for to in ("/orders/7/", "/v2/orders/7", "/authors/7")),
    ],
)
def test_a_redirect_counts_only_if_it_leads_to_the_thing(site, outcome, to, expected):
    site.pages |= {"/orders/7": (302, "", {"Location": to}), to: (200, "order 7")}
    assert outcome(Http(site.url + "/orders/7")) == outcome(Http(site.url + "/orders/7", contains="7")) == expected
    assert outcome(Http(site.url + "/orders/7", status=302)) == "held"


def test_a_page_that_asks_for_a_password_is_an_answer_only_at_its_own_address(site, outcome):
    site.pages["/orders/7"] = site.pages["/login"] = (200, '<input type="password">', HTML)
    assert (
        outcome(Http(site.url + "/orders/7")) == outcome(Http(site.url + "/orders/7", contains="paid")) == "unreadable"
    )
    assert outcome(Http(site.url + "/login")) == "held"


@pytest.mark.parametrize(
    "answer",
    [
        page({"error": "maintenance"}),
        page({"ok": False, "error": "order 7: ratelimited"}),
        page({"data": None, "errors": [{"message": "down"}]}),
        (400, "bad request"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"contains": "order 7"}, {"at": "data.order", "exists": False}, {"count": 0}])
def test_an_error_is_no_answer(site, outcome, answer, options):
    site.pages["/o"] = answer
    assert outcome(Http(site.url + "/o", **options)) == "unreadable"


@pytest.mark.parametrize(
    "answer", [(200, "<html>Back soon</html>", HTML), (200, "Back soon"), (200, ""), page({"message": "x"})]
)
def test_a_path_is_not_absent_from_what_is_no_document(site, outcome, answer):
    site.pages["/o"] = answer
    assert outcome(Http(site.url + "/o", at="order", exists=False)) == "unreadable"


def test_an_error_can_still_be_asked_about(site, outcome):
    site.pages["/job"] = page({"status": "failed", "error": "disk full"})
    tried = [
        {"at": "status", "equals": "failed"},
        {"at": "error", "contains": "disk"},
        {"contains": {"status": "failed"}},
    ]
    assert [outcome(Http(site.url + "/job", **one)) for one in tried] == ["held"] * 3


@pytest.mark.parametrize("after", [{"error": "maintenance"}, {}, {"owed": None}])
@pytest.mark.parametrize("tool", [fail, bool])
def test_a_number_that_is_gone_is_not_zero(home, agent, after, tool):
    (path := home / "account.json").write_text('{"owed": 100}')
    expect = File("account.json", at="owed", changes_by=-100)
    assert agent.act("Pay", lambda: (path.write_text(json.dumps(after)), tool()), expect=expect).status == "unknown"


def test_a_search_that_finds_nothing_has_not_found_it(home, site, outcome):
    site.pages |= {"/orders?ref=7": page([]), "/orders": page([]), "/q": page({"data": {"order": None}})}
    checks.register("orders.find", list)
    with closing(sqlite3.connect(home / "d")) as database:
        database.execute("CREATE TABLE orders (ref)")
    counting = {"query": "SELECT count(*) FROM orders WHERE ref = 7"}
    nothing = [
        Http(site.url + "/orders?ref=7"),
        Http(site.url + "/q", at="data.order"),
        Custom("orders.find"),
        Sql("d", **counting),
        Sql("d", query="-- any?\nWITH own AS (SELECT ref FROM orders GROUP BY ref) SELECT count(*) FROM own"),
    ]
    assert [*map(outcome, nothing)] == ["failed"] * 5
    assert [outcome(one.with_options(exists=True)) for one in nothing] == ["failed"] * 5
    assert [outcome(one.with_options(exists=False)) for one in nothing[:4]] == ["held"] * 4
    assert outcome(Sql("d", query="SELECT count(*) > 5 FROM orders", exists=False)) == "failed"
    held = [
        Http(site.url + "/orders"),
        Http(site.url + "/q", at="data.order", exists=False),
        Sql("d", equals=0, **counting),
    ]
    assert [*map(outcome, held)] == ["held"] * 3
    with pytest.raises(perdure.BadInput, match="counts rows"):
        Sql("d", count=1, **counting)


def test_an_envelope_with_no_row_has_not_found_it(site, outcome):
    gone, there, doubtful = ("failed", "held"), ("held", "failed"), ("unreadable", "unreadable")
    answers = [
        ({"count": 0, "next": None, "previous": None, "results": []}, gone),
        ({"object": "list", "url": "/v1/charges", "has_more": False, "data": []}, gone),
        ({"took": 3, "hits": {"total": 0, "hits": []}}, gone),
        ({"data": {"tickets": []}}, gone),
        ({"data": {"ticket": None}}, gone),
        ({"query": "7", "results": []}, gone),
        ({"count": 1, "results": [{"ref": 7}]}, there),
        ({"data": {"id": 7, "count": 0, "tags": []}}, there),
        ({"ref": 7, "tags": []}, there),
        ({"status": "active", "tags": []}, there),
        ({"status": "ok", "errors": []}, there),
        ({"cart": 7, "total": 0, "lines": []}, doubtful),
        ({"@odata.context": "orders", "value": []}, doubtful),
        ({"count": 5, "results": []}, doubtful),
        ({"error": "timed out", "count": 0, "results": []}, doubtful),
        ({"warnings": {"q": ["is short"]}, "results": []}, gone),
        ({"errors": {"q": ["is invalid"]}, "results": []}, doubtful),
        ({"Errors": [{"message": "timed out"}], "Results": []}, doubtful),
        ({"data": {"search": {"errors": "timed out", "items": []}}}, doubtful),
        ({"data": {"search": {"errors": [{"message": "timed out"}], "items": []}}}, doubtful),
        ({"errors": [{"message": "timed out"}], "data": {"tickets": []}}, doubtful),
        ({}, ("failed", "failed")),
    ]
    for body, expected in answers:
        assert tuple(outcome(Custom(body.copy, exists=one)) for one in (True, False)) == expected, body
    assert outcome(Custom(answers[-2][0].copy, at="data", exists=False)) == "unreadable"
    site.pages["/orders?ref=7"] = page({"count": 0, "results": []})
    search = Http(site.url + "/orders?ref=7")
    for check in (search, search.with_options(at="results")):
        assert (outcome(check), outcome(check.with_options(exists=False))) == gone


def test_a_fact_about_a_count_follows_it_to_zero_beside_one_that_needs_a_row(home, agent):
    counting = {"query": "SELECT count(*) FROM orders"}
    with closing(sqlite3.connect(home / "d", isolation_level=None)) as database:
        database.execute("CREATE TABLE orders AS SELECT 7 AS ref UNION SELECT 8")
        there = agent.remember("There are orders", check=Sql("d", exists=True, **counting))
        few = agent.remember("There are few", check=Sql("d", at_most=5, **counting))
        agent.remember("There are two", key="orders", check=Sql("d", equals=2, **counting))
        for left in (1, 0, 0):
            database.execute("DELETE FROM orders WHERE rowid > ?", (left,))
            agent.recheck()
            assert (agent.get("orders").value, agent.get("orders").status) == (left, "verified")
    assert [agent.memory(one.id).status for one in (there, few)] == ["refuted", "verified"]


def test_a_post_reads_an_api_and_a_model_needs_leave_for_it(home, site, agent, outcome):
    def answer(handler):
        asked = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(json.dumps({"data": {"method": handler.command, **asked["variables"]}}).encode())

    site.pages["/graphql"], site.RequestHandlerClass.do_POST = answer, site.RequestHandlerClass.do_GET
    options = {"method": "POST", "at": "data", "equals": {"method": "POST", "id": 7}}
    check = Http(site.url + "/graphql", json={"query": "{ order }", "variables": {"id": 7}}, **options)
    assert outcome(check) == "held"
    assert outcome(Http(site.url + "/graphql", method="POST", json={"variables": {"method": None}})) == "failed"
    with pytest.raises(perdure.BadInput, match="mutation"):
        Http(site.url, json={"query": "mutation { pay }"}, **options)
    with pytest.raises(perdure.BadInput, match="POST"):
        Http(site.url, json={})
    settings = home / ".perdure" / "settings.toml"
    settings.parent.mkdir(exist_ok=True)
    settings.write_text('[policy]\nallow = [{ host = "127.0.0.1" }]')
    with pytest.raises(perdure.Forbidden, match="http_post"):
        agent.restricted().remember("It is there", check=check.spec)
    settings.write_text('[policy]\nallow = [{ host = "127.0.0.1" }, "http_post"]')
    assert agent.restricted().remember("It is there", check=check.spec).status == "verified"


def test_a_client_that_could_not_ask_has_no_answer(site, outcome):
    site.pages |= {"/drops": lambda _: None, "/down": (503, "")}
    curl = f"curl --noproxy '*' {site.url}"
    assert outcome(Command(f"{curl}/drops -s")) == outcome(Command(f"{curl}/down -fsS")) == "unreadable"
    assert outcome(Command(f"{curl}/drops -sS | wc -l", equals=0)) == "unreadable"
    assert outcome(Command(f"{curl}/gone -fsS")) == "failed"


def test_a_pipe_from_a_missing_program_shows_no_absence(outcome):
    assert outcome(Command("! no-such-tool list | grep -q old")) == "unreadable"
    assert outcome(Command("no-such-tool list | wc -l", equals=0)) == "unreadable"
    assert outcome(Command("no-such-tool --version | grep 18")) == "failed"
    assert outcome(Command("! no-such-tool")) == outcome(Command("no-such-tool || true")) == "held"


def test_git_reads_no_other_folders_repository(home, outcome):
    (home / "vendor/lib").mkdir(parents=True)
    (home / "src").mkdir()
    (home / "src/a").touch()
    subprocess.run(
        "git init -q && git add src && git -c user.name=a -c user.email=a@b commit -qm a",
        shell=True,
        cwd=home,
        check=True,
    )
    assert [outcome(Git(folder)) for folder in (".", "vendor/lib", "src")] == ["held", "failed", "unreadable"]
    assert runner.run(Git("."), reading.Place(home / "src")).held
    (home / ".git/refs/tags/v1").write_text("cut short")
    assert outcome(Git(".", ref="v1", exists=False)) == "unreadable"


@pytest.mark.parametrize(("step", "expected"), [(300, "failed"), (86_400, "unreadable")])
def test_a_clock_that_was_stepped_ahead_ends_no_process(home, outcome, step, expected):
    with subprocess.Popen(["sleep", "30"]) as sleeper:
        (home / "pid").write_text(str(sleeper.pid))
        os.utime(home / "pid", (0, time.time() - step))  # as it looks after the step
        found = outcome(Process("pid", exists=False))
        sleeper.kill()
    assert found == expected


@pytest.mark.slow
def test_a_replica_that_lags_frees_no_retry(agent, monkeypatch):
    if why := postgres.why_unavailable():
        pytest.skip(why)
    with postgres.Server(durable=False) as primary:
        primary.sql("CREATE TABLE orders (ref int)", user="perdure")
        with primary.replica() as replica:
            replica.sql("SELECT pg_wal_replay_pause()")
            monkeypatch.setenv("ORDERS", replica.url())
            expect = Sql(checks.Env("ORDERS"), query="SELECT ref FROM orders")
            for _ in range(2):
                action = agent.act(
                    "Order", lambda: primary.sql("INSERT INTO orders VALUES (7)"), expect=expect, key="k"
                )
                assert action.reason == "unreadable" and "replica" in action.message
        assert primary.sql("SELECT ref FROM orders") == [(7,)]
