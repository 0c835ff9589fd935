"""`at`, `where` and `count`: a document is understood, or the check says that it is not."""

import json

import pytest

import perdure
from perdure.checks import File, Sql, parse, reading, runner

from support import Appender, fail

MAIL = [{"id": 1, "subject": "Hello", "to": {"name": "Ann"}}, {"id": 2, "subject": "Invoice", "to": {"name": "Bob"}}]
POM = """<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- built nightly -->
  <version>1.10</version>
  <dependencies><dependency scope="test"><artifactId>junit</artifactId></dependency></dependencies>
  <plugins><plugin id="a"/><plugin id="b">on</plugin></plugins>
</project>"""


@pytest.fixture
def look(home):
    def read(name, text, **options):
        (home / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return runner.run(File(name, **options), reading.Place(home))

    return read


@pytest.mark.parametrize(
    ("name", "text", "at", "value"),
    [
        *(
            ("mail.json", json.dumps(MAIL), at, value)
            for value, spellings in [
                ("Hello", ["0.subject", "[0].subject", "$[0].subject", '[0]["subject"]', "[-2].subject"]),
                (["Hello", "Invoice"], ["*.subject", "[*].subject", "[].subject", "$[*].subject", "$..subject"]),
                (["Bob"], ["$[?@.id == 2].to.name"]),
            ]
            for at in spellings
        ),
        ("a.json", '{"items": [{"id": 7}]}', "items[0].id", 7),
        ("a.json", '{"$schema": "x", "a[0]": 1, "a": [2], "paths": {"*": 3}}', "$schema", "x"),
        ("a.json", '{"a[0]": 1, "a": [2]}', "a[0]", 1),
        ("a.json", '{"paths": {"*": 3, "/v1": 4}}', "paths.*", 3),
        ("tsconfig.json", '{\n  // why\n  "target": "es2022", /* and */ "lib": ["dom",],\n}', "target", "es2022"),
        (".eslintrc", '// top\n{"root": true}', "root", True),
        ("log.jsonl", '{"n": 1}\n\n{"n": 2}\n', "-1.n", 2),
        ("log", '{"n": 1}\n{"n": 2}\n', "*.n", [1, 2]),
        ("pom.xml", POM, "project.version", "1.10"),
        ("pom.xml", POM, "project.dependencies.dependency[0].artifactId", "junit"),
        ("pom.xml", POM, "project.dependencies.dependency.@scope", "test"),
        ("pom.xml", POM, "project.plugins.plugin[*].id", ["a", "b"]),
        ("pom.xml", POM, "$.project.plugins.plugin[?@.id == 'b']['#text']", ["on"]),
        ("app.properties", "! why\nurl=jdbc\\:h2\\:mem\nname : caf\\u00e9 \\\n  noir", "url", "jdbc:h2:mem"),
        ("app.properties", "db.name : caf\\u00e9 \\\n  noir", "db.name", "café noir"),
        ("stock.csv", 'sku,qty\n"a,1",3\n', "0.qty", "3"),
        ("stock.csv", "\ufeffStock;\r\n\r\nsku; qty\r\na;3\r\n;\r\n", "[*].qty", ["3"]),
        ("stock.tsv", "sku\tqty\na\t3", "0", {"sku": "a", "qty": "3"}),
        ("stock.csv", "sku,tags\na,x;y;z\nb,x", "*.tags", ["x;y;z", "x"]),
        ("stock.csv", "sku;price\na;12,50", "0.price", "12,50"),
        ("stock.tsv", "sku\tname\na\tnail, long, thin", "0.sku", "a"),
        ("frame.csv", ",sku\n0,a\n1,b", "*.sku", ["a", "b"]),
        ("pom.xml", POM, "$..dependency[?@.artifactId == 'junit'].scope", ["test"]),
        ("pom.xml", POM, "project.plugins.plugin[1].#text", "on"),
        ("a.xml", '<m xmlns:x="u"><x:sdk x:min="21"/></m>', "m.x:sdk.@x:min", "21"),
        ("a.xml", "<m><p>Paid <b>in</b> full</p></m>", "m.p.#text", "Paid full"),
        ("ci.yml", "python: 3.10", "python", "3.10"),
        ("ci.yml", "zip: 01234", "zip", "01234"),
        ("ci.yml", "a: [5432, 1.5, true, ~, 2026-01-02]", "a", [5432, 1.5, True, None, "2026-01-02"]),
        ("ci.yml", "base: &b {x: 1, y: 1}\nown: {<<: *b, y: 2}", "own", {"x": 1, "y": 2}),
        ("ci.yml", "jobs: [{n: 1, os: linux}]", "$.jobs[?@.n == 1].os", ["linux"]),
    ],
)
def test_a_path_reads_what_is_written(look, name, text, at, value):
    found = look(name, text, at=at, equals=value)
    assert (found.held, found.value) == (True, value), found.evidence
    assert look(name, text, at=at, exists=False).evidence["outcome"] == "failed"


@pytest.mark.parametrize(
    ("text", "equals", "held"),
    [
        ("v: 1.1", "1.10", False),
        ("v: 1.10", "1.1", False),
        ("v: 1234", "01234", False),
        ("v: 1.10", 1.1, True),
        ("v: 0x1F", 31, True),
    ],
)
def test_a_yaml_numeral_is_text_against_text_and_a_number_against_a_number(look, text, equals, held):
    assert look("a.yaml", text, at="v", equals=equals).held is held


@pytest.mark.parametrize(
    ("name", "text", "at"),
    [
        ("nginx.conf", "server {\n  listen 80;\n}", "server.listen"),
        ("main.py", "x = 1\nif x == 2:\n    version = 3", "build"),
        ("notes", "Dear Ann: the version is 3", "version"),
        ("page", "<!DOCTYPE html><html><body>v</body></html>", "html.body"),
        ("a.bin", b"\x00\x01\x02", "a"),
        ("a.json", json.dumps(MAIL), "subject"),
        ("a.json", json.dumps(MAIL), "*.subjcet"),
        ("a.json", '{"items": [{"id": 7}]}', "/items/0/id"),
        ("a.json", '{"items": [{"id": 7}]}', ".items"),
        ("a.json", '{"items": [{"id": 7}]}', "items.length"),
        ("a.json", '{"items": [{"id": 7}]}', "items[id=7]"),
        ("pom.xml", POM, "version"),
        ("stock.csv", "sku,qty\na,3", "$[?@.qty == 3]"),
        ("stock.csv", "1042,paid", "0.order"),
        ("pom.xml", POM, "$.version"),
        ("a.json", '[{"id": "7"}]', "$[?@.id == 7]"),
        ("a.yml", "- python: 3.9", "$[?@.python == '3.9']"),
        ("a.json", '{"Logging": {"Level": 1}}', "Logging:Level"),
        ("a.json", '{"labels": {"app.io/name": 1}}', 'labels."app.io/name"'),
        ("a.json", '{"labels": {"app.io/name": 1}}', "{.labels.app\\.io/name}"),
        ("a.json", json.dumps({"body": '{"id": 7}'}), "body.id"),
        ("config", '[remote "origin"]\n\turl = x', "remote.origin.url"),
        ("a.properties", "db.port=1", "$.db.port"),
        ("a.cfg", "port 5", "port"),
    ],
)
def test_what_is_not_understood_is_never_absent(look, name, text, at):
    assert look(name, text, at=at, exists=False).evidence["outcome"] == "unreadable"


@pytest.mark.parametrize("at", ["scripts.build:prod", "scripts.test:build", "needs.babel-core", "$id", '["a.b"]'])
def test_a_name_that_is_only_like_another_is_absent(look, at):
    text = '{"scripts": {"build": "x"}, "needs": {"@babel/core": "1"}, "id": 1, "a": {"b": 1}}'
    assert look("package.json", text, at=at, exists=False).held


@pytest.mark.parametrize(
    ("entry", "wanted", "outcome"),
    [
        (["bug", "ui"], "bug", "held"),
        (["ui"], "bug", "failed"),
        ({"login": "ann", "id": 1}, {"login": "ann"}, "held"),
        ({"login": "ann", "id": 1}, "ann", "unreadable"),
        ({"login": "bob", "id": 1}, "ann", "failed"),
        ([{"name": "bug"}], "bug", "unreadable"),
        (1, True, "unreadable"),
        (0, True, "failed"),
        ("$1,200.50", 1200.5, "unreadable"),
        ("$1,300.50", 1200.5, "failed"),
    ],
)
def test_a_row_that_has_an_entry_in_another_form_is_never_absent(look, entry, wanted, outcome):
    rows = json.dumps([{"ref": 1, "it": entry}])
    assert look("a.json", rows, where={"ref": 1, "it": wanted}).evidence["outcome"] == outcome
    assert look("a.json", rows, where={"it": wanted, "ref": 2}).evidence["outcome"] == "failed"


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", "ann,paid", {"where": {"name": "ann"}}),
        ("a.xml", "<p><rows/></p>", {"at": "p.rows", "count": 1}),
        ("pom.xml", POM, {"at": "project.plugins", "count": 1}),
        ("a.json", '{"results": [{"id": 7}]}', {"contains": {"id": 7}}),
    ],
)
def test_rows_are_not_looked_for_in_the_wrong_place(look, name, text, options):
    assert look(name, text, **options).evidence["outcome"] == "unreadable"


def test_documents_that_expand_without_end_are_refused(look):
    merges = ["a0: &a0 {x: 1}", *(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 4}]}}" for n in range(1, 16))]
    assert "more than" in look("a.yaml", "\n".join(merges), at="a15.x", timeout=1).evidence["seen"]
    assert "nested" in look("a.yaml", "a: &a [*a]", at="a").evidence["seen"]
    assert not look("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "a.yaml">]><a>&e;</a>', at="a").held


@pytest.mark.parametrize("at", ["$[", "$.a[?", "items[0", "items[?(@.id==1)]", "items[0:2]"])
def test_a_path_that_no_document_could_fit_is_refused_at_once(at):
    with pytest.raises(perdure.BadInput, match="`at`"):
        File("a.json", at=at)


@pytest.mark.parametrize(
    "options", [{"at": "subject"}, {"at": "$", "contains": "Hello"}, {"at": "0", "where": {"id": 1}}]
)
def test_a_check_that_could_never_hold_is_refused_before_the_attempt(home, agent, options):
    (home / "mail.json").write_text(json.dumps(MAIL))
    with pytest.raises(perdure.BadInput, match="nothing was attempted"):
        agent.act("Send", fail, expect=[File("mail.json", **options)], key="k")
    assert agent.actions() == []


@pytest.mark.parametrize("at", ["*.subject", "[*].subject", "$[0].subject", "subject"])
def test_a_key_that_is_called_three_times_has_one_effect(home, agent, at):
    (path := home / "mail.json").write_text("[]")

    def send():
        path.write_text(json.dumps([*json.loads(path.read_text()), {"subject": "Hi"}]))

    statuses = {agent.act("Send", send, expect=File("mail.json", at=at, contains="Hi"), key="k").status for _ in "123"}
    assert (statuses, len(json.loads(path.read_text()))) == ({"unknown" if at == "subject" else "verified"}, 1)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"where": {"subject": "Invoice"}}, "held"),
        ({"where": {"subject": "Invoice", "id": "2", "to.name": "Bob"}, "count": 1}, "held"),
        ({"where": {"subject": "Invoice"}, "contains": {"id": 2}}, "held"),
        ({"where": {"subject": "Invoice"}, "contains": {"id": 1}}, "failed"),
        ({"where": {"subject": "Invoice"}, "at_least": 2}, "failed"),
        ({"where": {"subject": "Invoice"}, "exists": False}, "failed"),
        ({"where": {"subject": "Refund"}}, "failed"),
        ({"where": {"subject": "Refund"}, "count": 0}, "held"),
        ({"where": {"subject": "Refund"}, "exists": False}, "held"),
        ({"where": {"subjcet": "Invoice"}, "count": 0}, "unreadable"),
        ({"count": 2}, "held"),
        ({"count": 3}, "failed"),
        ({"at": "$[?@.id == 2].subject", "equals": "Invoice"}, "held"),
    ],
)
def test_where_keeps_rows_and_count_counts_them(look, options, outcome):
    assert look("mail.json", json.dumps(MAIL), **options).evidence["outcome"] == outcome


def test_where_has_the_same_meaning_in_each_spelling_format_and_kind(home, look):
    import sqlite3

    assert parse("file m.csv where.ref=7 count=1") == File("m.csv", where={"ref": "7"}, count=1)
    assert look("m.csv", "ref,to\n7,Ann\n8,Bob", where={"ref": 7}, count=1).held
    assert look("pom.xml", POM, at="project.dependencies.dependency", where={"artifactId": "junit"}).held
    (database := sqlite3.connect(home / "m.db")).executescript(
        "CREATE TABLE m (ref, who); INSERT INTO m VALUES (7, 'Ann')"
    )
    database.close()
    assert runner.run(Sql("m.db", query="SELECT * FROM m", where={"ref": 7}, count=1), reading.Place(home)).held


def test_where_leaves_other_writers_rows_out_of_the_baseline(home, agent):
    def call(tool):
        return agent.act("Charge", tool, expect=File("l.jsonl", where={"ref": 1}, count=1), key="k", undo=fail)

    assert call(Appender(home / "l.jsonl", '{"ref": 2}')).reason == "unchanged"
    Appender(home / "l.jsonl", '{"ref": 3}')()
    assert (call(Appender(home / "l.jsonl", '{"ref": 1}')).attempts, len(agent.actions())) == (2, 1)


def test_a_comment_changes_no_fact_and_broken_text_is_never_its_value(home, agent):
    (path := home / "tsconfig.json").write_text('{"target": "es2022"}')
    agent.remember("The target", key="target", check=File("tsconfig.json", at="target"))
    path.write_text('{\n// newest\n"target": "es2022"}')
    assert agent.recheck() == []
    path.write_text('{"target": ')
    agent.recheck()
    assert agent.get("target").value == "es2022" and "not valid JSON" in agent.get("target").doubt
    path.write_text('{"target": "es2022"}')
    agent.recheck()
    assert agent.get("target").doubt is None


def test_a_file_that_an_attempt_broke_refutes_it_and_one_that_never_parsed_does_not(home, agent):
    (path := home / "c.json").write_text("{}")
    expect = File("c.json", at="a", equals=1)
    assert agent.act("Set", lambda: path.write_text("{{ a }}"), expect=expect).reason == "diverged"
    assert agent.act("Set", lambda: path.write_text("{{ b }}"), expect=expect).status == "unknown"
