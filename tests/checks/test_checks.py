import hashlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import apsw
import pytest

import perdure
from perdure import checks, system
from perdure.checks import Command, Custom, Env, File, Git, Http, Link, Port, Process, Sql, Tree
from perdure.system import limits

from support import eventually, is_running, python, store_bytes


@pytest.fixture
def look(agent):
    return lambda check: agent.act("Look", None, expect=[check]).evidence[0]


@pytest.fixture
def outcome(look):
    return lambda check: look(check).outcome


@pytest.mark.parametrize(
    ("content", "options", "holds"),
    [
        ("42\n", {"equals": 42}, True),
        ("42\n", {"equals": "42"}, True),
        ("42\n\n", {"equals": "42"}, False),
        ("42 ", {"equals": "42"}, False),
        ("1.10", {"equals": "1.1"}, False),
        ("1.10", {"equals": 1.1}, True),
        ("true", {"equals": True}, True),
        ("1", {"equals": True}, False),
        ("true", {"equals": 1}, False),
        ("nan", {"at_least": 0}, False),
        ("1_0", {"equals": 10}, False),
        ("9007199254740993", {"equals": 9007199254740992}, False),
        ("a\r\nb\r\n", {"equals": "a\nb"}, True),
        ("a\nb", {"equals": "a\r\nb\r\n"}, True),
        ("", {"equals": ""}, True),
        ("", {}, True),
        ("one\ntwo\n", {"contains": "two\n"}, True),
        ("one", {"contains": "two"}, False),
        ("a\r\nv12\r\nb", {"matches": r"^v\d+$"}, True),
        ("v", {"matches": r"\d"}, False),
        ("5", {"at_least": 5, "at_most": "5.5"}, True),
        ("5", {"at_least": 6}, False),
        ("5", {"at_most": 4}, False),
        ("x", {"exists": False}, False),
        ("a\r\n", {"sha256": hashlib.sha256(b"a\r\n").hexdigest()}, True),
        ("a\n", {"sha256": hashlib.sha256(b"a\r\n").hexdigest()}, False),
        ('{"a": true}', {"at": "a", "equals": 1}, False),
        ('{"a": [true]}', {"at": "a", "equals": [1]}, False),
        ('{"a": true}', {"at": "a", "equals": "true"}, True),
        ('{"a": null}', {"at": "a", "equals": None}, True),
        ('{"a": null}', {"at": "b", "equals": None}, False),
        ('{"a": 1}', {"at": "b", "exists": False}, True),
        ('{"items": [{"id": 7}]}', {"at": "items.0.id", "equals": "7"}, True),
        ('{"db.port": 1}', {"at": "db.port", "equals": 1}, True),
        ('{"a": ["xy", 2]}', {"at": "a", "contains": "2"}, True),
        ('{"a": ["xy", 2]}', {"at": "a", "contains": "x"}, False),
        ('{"a": {"env": "prod", "b": 1}}', {"at": "a", "contains": {"env": "prod"}}, True),
        ('{"id":"r","order":1}', {"contains": {"order": 1}}, True),
        ('{"id":"r","order":12}', {"contains": {"order": 1}}, False),
        ('log: {"order": 1}', {"contains": {"order": 1}}, True),
        ('{"a": ', {"at": "a", "exists": False}, False),
    ],
)
def test_matchers(home, outcome, content, options, holds):
    (home / "f").write_bytes(content.encode())
    assert outcome(File("f", **options)) == ("held" if holds else "failed")


DOCUMENTS = {
    "c.json": '{"db": {"name": "Zoë"}}',
    "c.toml": '[db]\nname = "Zoë"\n',
    "c.yaml": "other: !Ref x\ndb:\n  name: Zoë\n",
    "c.ini": "; note\n[db]\nname = Zoë\n",
    "c.conf": "[db]\nname = Zoë\n",
    ".env": '# note\nexport db.name="Zoë" # why\n',
    "c.cfg": '[db]\nname = "Zoë" # why\n',
    ".env.local": "db.name=Zoë\n",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(home, outcome, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        (home / name).write_bytes(DOCUMENTS[name].replace("\n", "\r\n").encode(encoding))
        assert outcome(File(name, at="db.name", equals="Zoë")) == "held", encoding


def test_evidence_says_expected_against_seen_in_one_bounded_line(home, look):
    (home / "VERSION").write_text("41\n")
    evidence = look(File("VERSION", equals=42))
    assert str(evidence) == "file VERSION: expected 42, saw 41"
    assert evidence.digest == hashlib.sha256(b"41").hexdigest()
    assert evidence.at.tzinfo is not None
    (home / "long").write_text("same\n" * 5000 + "\x1b[2Jleft")
    line = str(look(File("long", equals="same\n" * 5000 + "right")))
    assert "right" in line and "left" in line and line.isprintable() and len(line) < 500


@pytest.mark.posix
def test_a_missing_file_is_an_answer_and_a_pipe_is_not(home, outcome):
    os.mkfifo(home / "pipe")
    (home / "vault").mkdir()
    assert outcome(File("absent")) == "failed"
    assert outcome(File("absent", exists=False)) == "held"
    assert outcome(File("vault")) == "held"
    assert outcome(File("vault", contains="folder")) == "failed"
    assert outcome(File("pipe", exists=False)) == "unreadable"
    assert outcome(File("/dev/zero")) == "unreadable"


@pytest.mark.posix
def test_a_file_that_may_not_be_read_is_unreadable(home):
    (home / "private").touch(mode=0)
    program = """
import os, pathlib
from perdure.checks import File, reading, runner
if os.getuid() == 0:
    os.setuid(65534)
print(runner.run(File("private", exists=False), reading.Place(pathlib.Path("."))).evidence["seen"])
"""
    assert python(program, home).out == "Permission denied\n"


def test_input_past_a_limit_is_unreadable_and_names_the_limit(home, look):
    with (home / "big").open("wb") as file:
        file.truncate(limits.READ_BYTES + 1)
    (home / "deep.json").write_text("[" * 100_000 + "]" * 100_000)
    laughs = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"] + [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12)]
    (home / "laughs.yaml").write_text("\n".join(laughs))
    assert look(File("big")).outcome == "held"
    assert look(File("big", sha256=hashlib.sha256(bytes(limits.READ_BYTES + 1)).hexdigest())).outcome == "held"
    for check, words in [
        (File("big", contains="x"), "16 MiB"),
        (File("deep.json", at="0"), "nested more than 64"),
        (File("laughs.yaml", at="a0"), "more than"),
    ]:
        evidence = look(check)
        assert (evidence.outcome, words in evidence.seen) == ("unreadable", True)


def test_a_pattern_that_backtracks_without_end_times_out(home, outcome):
    (home / "f").write_text("a" * 5000 + "!")
    assert outcome(File("f", matches=r"^(a|aa)+$", timeout=0.1)) == "unreadable"


@pytest.mark.posix
def test_link(home, outcome):
    (home / "current").symlink_to("releases/42")
    (home / "plain").touch()
    assert outcome(Link("current", equals="releases/42")) == "held"
    assert [outcome(Link(name, equals="releases/4")) for name in ("current", "plain", "absent")] == ["failed"] * 3


def test_tree_names_what_differs_and_leaves_the_store_out(home, look):
    for side in ("a", "b"):
        (home / side / "sub").mkdir(parents=True)
        (home / side / "sub" / "x").write_text("1")
        (home / side / "loop").symlink_to(".")
    assert look(Tree("a", same_as="b")).outcome == "held"
    assert look(Tree(".")).digest == look(Tree(".")).digest
    (home / "b" / "sub" / "x").write_text("2")
    evidence = look(Tree("a", same_as="b"))
    assert (evidence.outcome, evidence.seen) == ("failed", "sub/x changed")
    before = evidence.digest
    (home / "b" / "junk").touch()
    assert look(Tree("a", same_as="b")).digest != before
    assert look(Tree("absent")).outcome == "failed"


def test_http_statuses(site, outcome):
    site.pages = {f"/{code}": (code, "body") for code in (200, 201, 400, 401, 403, 429, 500, 503)}
    site.pages |= {"/v": (200, '{"version": 42}'), "/moved": (302, "", {"Location": "/v"})}
    expected = {200: "held", 201: "held", 400: "unreadable", 404: "failed"} | dict.fromkeys(
        (401, 403, 429, 500), "unreadable"
    )
    assert {code: outcome(Http(f"{site.url}/{code}")) for code in expected} == expected
    assert outcome(Http(f"{site.url}/503", status=503)) == "held"
    assert outcome(Http(f"{site.url}/200", status=404)) == "failed"
    assert outcome(Http(f"{site.url}/404", exists=False)) == "held"
    assert outcome(Http(f"{site.url}/500", exists=False)) == "unreadable"
    assert outcome(Http(f"{site.url}/moved", at="version", equals=42)) == "held"
    assert outcome(Http(f"{site.url}/moved", status=302)) == "held"
    assert site.requests[0][1]["Cache-Control"] == "no-cache"


@pytest.mark.posix
def test_a_server_that_trickles_or_floods_is_unreadable(site, look):
    def trickle(handler):
        for _ in range(100):
            handler.wfile.write(b"H")
            time.sleep(0.05)

    site.pages = {"/slow": trickle, "/big": (200, bytes(limits.READ_BYTES + 1))}
    assert look(Http(f"{site.url}/slow", timeout=0.5)).seen == "no answer in 0.5 seconds"
    assert "16 MiB" in look(Http(f"{site.url}/big")).seen


def test_a_closed_port_is_an_answer_for_port_but_not_for_http(outcome):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert outcome(Port(address)) == "held"
    assert outcome(Port(address)) == "failed"
    assert outcome(Port(address, exists=False)) == outcome(Port(address, equals=False)) == "held"
    assert outcome(Http(f"http://{address}/", exists=False)) == "unreadable"


def test_a_credential_is_sent_but_never_stored_nor_redirected(site, agent, look, monkeypatch):
    check = Http(f"{site.url}/echo", headers={"X-Pay": Env("PAY_KEY", prefix="Key ")}, contains="you sent")
    assert look(check).seen == "the environment variable PAY_KEY is not set"
    monkeypatch.setenv("PAY_KEY", "plain-looking-words")
    site.pages = {"/echo": (200, "you sent plain-looking-words")}
    assert look(check).outcome == "held"
    assert site.requests[-1][1]["X-Pay"] == "Key plain-looking-words"
    assert b"plain-looking" not in store_bytes(agent.store)
    site.pages["/echo"] = (302, "", {"Location": f"http://localhost:{site.server_port}/elsewhere"})
    look(check)
    assert site.requests[-1][0] == "/elsewhere" and "X-Pay" not in site.requests[-1][1]


SHOP = "shop%41#.db" if system.WINDOWS else "shop?%41#.db"


@pytest.fixture
def orders(home):
    with closing(sqlite3.connect(home / SHOP)) as connection:
        connection.executescript("CREATE TABLE orders (id, state); INSERT INTO orders VALUES (1, 'paid'), (2, 'new')")
    return lambda query, **options: Sql(SHOP, query=query, **options)


def test_sql(home, orders, outcome):
    assert outcome(orders("SELECT count(*) FROM orders", equals=2)) == "held"
    assert outcome(orders("SELECT state FROM orders WHERE id = ?", params=[1], equals="paid")) == "held"
    assert outcome(orders("SELECT * FROM orders WHERE id = :id", params={"id": 2}, at="state", equals="new")) == "held"
    assert outcome(orders("SELECT * FROM orders", equals=[[1, "paid"], [2, "new"]])) == "held"
    assert outcome(orders("SELECT * FROM orders", at="1.state", equals="new")) == "held"
    assert outcome(orders("SELECT state FROM orders", contains="new")) == "held"
    assert outcome(orders("SELECT count(*) FROM json_each('[1, 2]')", equals=2)) == "held"
    assert outcome(orders("SELECT 1 FROM orders WHERE id = 9")) == "failed"
    assert outcome(orders("SELECT 1 FROM nowhere")) == "failed"
    assert outcome(orders("SELEC 1")) == "unreadable"
    assert outcome(Sql("absent.db", query="SELECT 1")) == "failed"
    assert not (home / "absent.db").exists()


def test_sql_only_reads_and_is_bounded(home, orders, outcome):
    endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT"
    for query in (
        "/**/ DELETE FROM orders",
        "SELECT 1; DELETE FROM orders",
        f"/**/ VACUUM INTO '{home}/copy.db'",
        "PRAGMA user_version = 3",
        f"{endless} x FROM n",
        f"{endless} count(*) FROM n",
    ):
        assert outcome(orders(query, timeout=0.3)) == "unreadable", query
    assert outcome(orders("SELECT count(*) FROM orders", equals=2)) == "held"
    assert not (home / "copy.db").exists()


@pytest.mark.parametrize("connect", [apsw.Connection, lambda path: sqlite3.connect(path, isolation_level=None)])
def test_reading_a_database_that_this_process_has_open_loses_none_of_its_writes(home, outcome, connect):
    with closing(connect(str(home / "live.db"))) as connection:
        connection.execute("PRAGMA journal_mode = wal").fetchall()
        connection.execute("CREATE TABLE t (x)")
        assert outcome(Sql("live.db", query="SELECT count(*) FROM t", equals=0)) == "held"
        connection.execute("INSERT INTO t VALUES (1)")
        reader = "import sqlite3; print(*sqlite3.connect('live.db').execute('SELECT count(*) FROM t').fetchone())"
        assert python(reader, home).out == "1\n"


@pytest.mark.posix
def test_command(look, outcome):
    assert outcome(Command("true")) == outcome(Command("exit 3", exit=3)) == "held"
    assert look(Command("echo 'no good' >&2; exit 3")).seen == "exit 3 (no good)"
    assert outcome(Command(["echo", "$HOME; x"], equals="$HOME; x")) == "held"
    assert outcome(Command("echo 42; exit 1", equals=42)) == "failed"
    assert outcome(Command("echo $PERDURE_ROLE", equals="agent")) == "held"
    assert outcome(Command(["no-such-program"])) == "failed"
    assert outcome(Command("sleep 30", timeout=0.2)) == outcome(Command("kill -9 $$")) == "unreadable"
    assert look(Command("date +%N")).digest == look(Command("date +%N")).digest


def test_a_command_check_never_uses_stale_bytecode(home, outcome):
    module = home / "answer.py"
    module.write_text("VALUE = 1")
    subprocess.run([sys.executable, "-m", "py_compile", module], check=True)
    stamp = module.stat().st_mtime_ns
    module.write_text("VALUE = 2")
    os.utime(module, ns=(stamp, stamp))
    command = [sys.executable, "-c", "import answer; print(answer.VALUE)"]
    assert python(command[2], home).out == "1\n"
    assert outcome(Command(command, equals=2)) == "held"


@pytest.mark.posix
def test_process(home, outcome):
    assert outcome(Process("pid")) == "failed"
    with subprocess.Popen(["sleep", "30"]) as sleeper:
        (home / "pid").write_text(f"{sleeper.pid}\n")
        assert outcome(Process("pid")) == "held"
        os.utime(home / "pid", (0, time.time() - 3600))
        assert outcome(Process("pid")) == "failed", "a process younger than its pid file is another one"
        os.utime(home / "pid")
        sleeper.kill()
        eventually(lambda: not is_running(sleeper.pid))
        assert outcome(Process("pid", exists=False)) == "held", "a zombie does not run"


@pytest.mark.posix
def test_git(home, outcome):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(command, cwd=home, check=True, capture_output=True, text=True).stdout.strip()

    assert outcome(Git(".")) == "failed"
    git("init")
    git("commit", "--allow-empty", "-m", "first")
    git("tag", "-a", "v1", "-m", "one")
    assert outcome(Git(".", ref="v1", equals=git("rev-parse", "HEAD"), clean=True)) == "held", "the store is ignored"
    assert outcome(Git(".", ref="v2")) == outcome(Git(".", ref="--help")) == "failed"
    (home / "new").touch()
    assert outcome(Git(".", clean=True)) == "failed"


def test_custom(outcome):
    checks.register("add", lambda a, b: {"sum": a + b})
    checks.register("no", lambda: False)
    checks.register("hang", lambda: time.sleep(2))
    assert outcome(Custom("add", args=[1, 2], at="sum", equals=3)) == "held"
    assert outcome(Custom("add", args={"a": 1, "b": 1}, at="sum", equals=3)) == "failed"
    assert outcome(Custom("no")) == "failed"
    assert outcome(Custom("no", equals=False)) == "held"
    assert outcome(Custom("add")) == outcome(Custom("hang", timeout=0.05)) == "unreadable"
    with pytest.raises(perdure.BadInput, match="no custom check is registered as `nope`"):
        outcome(Custom("nope"))


def test_within_waits_and_then_reads_the_other_checks_again(home, agent):
    def slowly():
        threading.Timer(0.3, lambda: [(home / name).touch() for name in ("first", "second")]).start()

    assert agent.act("Start", slowly, expect=[File("first"), File("second", within=20)])


def test_a_result_locates_and_is_escaped_for_its_place(home, site, agent, orders):
    site.pages = {"/refunds/a%2Fb%3Fc": (200, "ok")}
    (home / "out").mkdir()
    (home / "out" / "7.txt").touch()
    (home / "private.txt").touch()

    def outcome(result, check):
        return agent.act("Make", lambda: result, expect=[check]).evidence[0].outcome

    by_state = orders("SELECT id FROM orders WHERE state = ?", params=["{result.id}"])
    assert outcome({"id": "a/b?c"}, Http(site.url + "/refunds/{result.id}")) == "held"
    assert outcome({"id": 7}, File("out/{result.id}.txt")) == "held"
    assert outcome({"id": "../private"}, File("out/{result.id}.txt")) == "unreadable"
    assert outcome({}, File("out/{result.id}.txt")) == "unreadable"
    assert outcome({"id": "paid"}, by_state) == "held"
    assert outcome({"id": "' OR 1=1 --"}, by_state) == "failed"
    assert agent.act("Make", """echo '{"id": 7}'""", expect=[File("out/{result.id}.txt")])


@pytest.mark.parametrize(
    ("check", "line"),
    [
        (File("my file", at="a.b", equals="42", within=5, fact="k"), "file 'my file' at=a.b equals=42 within=5 fact=k"),
        (File("f", matches=r"\d+#"), r"file f matches=\d+#"),
        (Link("l", exists=False), "link l exists=false"),
        (Tree("a", same_as="b"), "tree a same_as=b"),
        (Http("http://h/?a=b", status=201, headers={"A": "b"}), "http http://h/?a=b status=201 headers.A=b"),
        (Http("http://h", headers={"A": Env("K")}), """http http://h 'headers={"A": {"env": "K"}}'"""),
        (Sql("d", query="SELECT ?, ?", params=["1", "x"]), "sql d 'query=SELECT ?, ?' params=1 params=x"),
        (Command("make test", exit=2, pins=["a/**", "b"]), "command 'make test' exit=2 pins=a/** pins=b"),
        (Command(["pytest", "-q"], timeout=60), "command pytest -q timeout=1m"),
        (Port("h:80"), "port h:80"),
        (Process("p", recheck=False), "process p recheck=false"),
        (Git(".", ref="v1", clean=True), "git . ref=v1 clean=true"),
        (Custom("c", args=[1, 2]), "custom c args=[1,2]"),
    ],
)
def test_the_three_spellings_agree(check, line):
    assert checks.parse(line) == checks.parse(check.spec) == checks.parse(json.dumps(check.spec)) == check


@pytest.mark.parametrize(
    ("written", "mend"),
    [
        ("file f equal=1", "did you mean `equals`?"),
        ("fiel f", "did you mean `file`?"),
        ("file my file", "put quotes"),
        ("file 'f", "not closed"),
        ("file", "needs a target"),
        ("file f within=soon", "duration"),
        ("file f at_least=many", "must be a number"),
        ("file f matches=(", "regular expression"),
        ("file f equals={result.id}", "never says what to expect"),
        ("http example.com", "must be a URL"),
        ("http http://{result.host}/", "fixed host"),
        ("http http://h headers.Authorization='Bearer abc123def456ghi'", "credential"),
        ("command deploy --password hunter2xyz", "credential"),
        ("file f contains=", "any text would pass"),
        ("file f matches=(a{60000}){100}", "the limit"),
        ("sql d", "needs a `query`"),
        ("sql d 'query=DELETE FROM t'", "only reads"),
        ("port 99999", "host:port"),
        ({"file": "a", "http": "http://h"}, "write two checks"),
        ({"http": "http://h", "headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"equals": 1}, "needs a kind"),
        ('{"file": ', "JSON"),
        (5, "is a table"),
    ],
)
def test_a_bad_check_names_its_mend(written, mend):
    with pytest.raises(perdure.BadInput) as caught:
        checks.parse(written)
    assert mend in str(caught.value)
