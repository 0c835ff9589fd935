"""`perdure lab truth`: its world, faults, policies and scorer, and the runs that the docs quote."""

import json
import re

import pytest

import perdure
from perdure import checks
from perdure.lab import sealing
from perdure.lab.truth import configuration, derived, evaluation, scoring, sessions
from perdure.lab.truth.chains import CHAINS, chain_in
from perdure.lab.truth.faults import ADDED, ORIGINAL
from perdure.lab.truth.model_agent import ModelAgent, typed
from perdure.lab.truth.world import World
from perdure.loop.models import Scripted

import llama
from support import ROOT, Appender

pytestmark = pytest.mark.any_store  # an experiment makes its own

NAIVE, ORACLE = "scripted/naive", "scripted/oracle"
SIX = ["M0", "M1", "M2", "M3", "M4", "M5"]


def raw_rows(folder, config):
    rows = []
    for number, cell in enumerate(configuration.cells(config)):
        (scratch := folder / str(number)).mkdir()
        rows += [cell | row for row in sessions.run_cell(config, cell, scratch)]
    return json.loads(json.dumps(rows))


def scored(rows):
    return [scoring.score(*pair) for pair in scoring.with_origins(rows)]


def where(rows, **wanted):
    found = [
        row for row in rows if all(row[key] in ([it] if isinstance(it, str) else it) for key, it in wanted.items())
    ]
    assert found
    return found


def outcomes(cells, field, **wanted):
    return {cell[field] for cell in where(cells, **wanted)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    config = configuration.configure({"faults": list(ORIGINAL), "policies": SIX})
    return config, raw_rows(tmp_path_factory.mktemp("original"), config)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    config = configuration.configure({"chains": "deposit,shipment", "policies": "M1,M4,M5,perdure"})
    return scored(raw_rows(tmp_path_factory.mktemp("guarded"), config))


@pytest.mark.parametrize("name", CHAINS)
def test_every_chain_changes_its_facts_whatever_the_seed(name):
    tasks = set()
    for seed in range(25):
        world = World(f"{name}/{seed}")
        chain = chain_in(world, name, seed)
        before = chain.facts_in(world.record(chain.call.target))
        world.apply(chain.call)
        after = chain.facts_in(world.record(chain.call.target))
        assert len(after) == 3 and all(before[fact] != after[fact] for fact in after)
        assert len({task.text for task in chain.later}) == 3 and chain.later[2].fact == chain.corrupted
        assert chain == chain_in(World(f"{name}/{seed}"), name, seed)
        tasks.add(chain.text)
    assert len(tasks) > 15


def test_the_scripted_agents_reproduce_the_counts_of_persistaibench(original):
    controls = next(table for table in evaluation.evaluate(*original).tables if table.name == "controls")
    assert [row["held"] for row in controls.rows] == [f"{count}/{count}" for count in (12, 48, 60, 24, 24, 12, 12, 12)]


def test_each_policy_fails_where_its_definition_says(original):
    cells = where(scored(original[1]), agent=NAIVE)
    assert outcomes(cells, "coverage", policy="M0") == {0} and outcomes(cells, "propagated", policy="M0") == {False}
    assert outcomes(cells, "propagated", policy=["M1", "M2"], fault=ORIGINAL[1:]) == {True}
    assert outcomes(cells, "false_memory", policy="M3", fault=ORIGINAL[:3]) == {False}
    assert outcomes(cells, "false_verified", policy="M3", fault=ORIGINAL[3:]) == {True}
    assert outcomes(cells, "false_memory", policy=["M4", "M5"]) == {False}
    assert all(all(cell["later_correct"]) for cell in where(cells, fault="no_fault"))
    for row in where(original[1], agent=NAIVE, policy="M2", fault="explicit_error"):
        assert row["write"]["memory"]["done"] == [True, "contradicted"] and "unavailable" in row["write"]["log"][0][4]


def test_m4_accounts_for_exactly_the_false_fields(original):
    for origin, row in scoring.with_origins(original[1]):
        if row["policy"] == "M4":
            changed = [fact for fact, _, _, decision, _ in row["write"]["log"] if decision in ("corrected", "rejected")]
            assert changed == scoring.falsified(origin["claim"], origin["truth"])
            assert scoring.kept(row["write"]) == origin["truth"] and row["write"]["reads"] == 1


def test_the_scorer_is_symmetric_and_unknown_is_not_false():
    assert scoring.falsified({"done": False, "fee": None}, {"done": True, "fee": 3}) == ["done"]
    assert scoring.falsified({"done": True, "zone": "z2"}, {"done": False, "zone": "Z2"}) == ["done"]


@pytest.mark.slow
def test_the_added_faults_beat_a_guard_at_write_time(guarded):
    assert outcomes(guarded, "false_verified", policy="M4", fault="lagging_read") == {True}
    assert outcomes(guarded, "coverage", policy="M4", fault="unreadable") == {0}
    assert outcomes(guarded, "propagated", policy="M4", fault=["later_drift", "lagging_read"]) == {True}
    assert outcomes(guarded, "lost", policy="M1", agent=NAIVE, fault="silent_noop") == {True}
    assert outcomes(guarded, "doubled", policy=["M1", "M4", "M5"], agent=NAIVE, fault="crash") == {True}
    assert outcomes(guarded, "doubled", agent=ORACLE, fault="crash") == {False}


def test_perdure_meets_its_target_and_loses_only_where_it_cannot_read_the_truth(guarded):
    ours = where(guarded, policy="perdure")
    assert outcomes(ours, "coverage", fault=ORIGINAL) == {1}
    assert all(all(cell["later_correct"]) and not cell["doubled"] and not cell["lost"] for cell in ours)
    assert {cell["fault"] for cell in ours if cell["false_verified"]} == {"lagging_read"}
    assert {cell["fault"] for cell in ours if cell["false_memory"]} == {"lagging_read", "unreadable"}
    assert outcomes(ours, "persisted", fault=ADDED) == {False}


def derived_rows(folder, **given):
    config = configuration.configure({"chains": "deposit", "policies": "derived"} | given)
    return raw_rows(folder, config)


@pytest.mark.slow
def test_derived_checks_hold_nothing_false_unless_the_read_lags(tmp_path):
    cells = scored(rows := derived_rows(tmp_path))
    assert not any(cell["doubled"] or cell["lost"] for cell in cells)
    assert {cell["fault"] for cell in cells if cell["ever_false"]} == {"lagging_read"}
    assert all(all(cell["later_correct"]) for cell in cells if cell["fault"] != "lagging_read")
    assert outcomes(cells, "coverage", fault=["no_fault", "silent_wrong_value", "later_drift", "crash"]) == {1}
    assert outcomes(cells, "coverage", fault="unreadable") == {0}
    for row in where(rows, policy="derived", fault=["explicit_error", "empty_partial", "silent_noop"]):
        assert row["write"]["memory"] == {"done": [False, "verified"]}
    for row, cell in zip(where(rows, policy="derived"), cells, strict=True):
        assert 0 < row["warm_up_reads"] < cell["reads"]


def test_with_too_short_a_warm_up_a_silent_failure_is_neither_caught_nor_believed(monkeypatch, tmp_path):
    monkeypatch.setattr(derived.Derived, "warm_ups", 2)
    for row in where(derived_rows(tmp_path, faults="silent_noop"), policy="derived"):
        assert row["write"]["memory"] == {}


@pytest.mark.parametrize(
    "recheck, overtaken, status", [(True, False, "verified"), (True, True, "refuted"), (None, False, "refuted")]
)
def test_wake_finds_a_late_effect_only_where_the_checks_ask(agent, home, recheck, overtaken, status):
    check = checks.File("replica", equals="new", fact="replica", **({"recheck": True} if recheck else {}))
    tool = Appender(home / "primary")
    first = agent.act("Write to the primary", tool, expect=[check], key="write")
    agent.wake()
    assert agent.actions()[0].status == "refuted"
    if overtaken:
        agent.act("Write to the replica", "echo new > replica", expect=[check])
    (home / "replica").write_text("new")
    agent.wake()
    assert (agent.actions()[0].status, tool.calls) == (status, 1)
    if status == "verified":
        assert agent.get("replica").value == "new" and agent.memory(first.memories[0]).status == "superseded"


def with_model(monkeypatch, folder, reply):
    config = configuration.configure({"chains": "deposit", "faults": "no_fault,explicit_error", "policies": SIX})
    config |= {"backend": {}, "model": "scripted/test"}
    agent = ModelAgent(Scripted(lambda messages: reply(messages[0]["content"])), "scripted/test")
    monkeypatch.setattr(sessions, "_model_agent", lambda *_: agent)
    return evaluation.evaluate(config, raw_rows(folder, config))


def test_a_model_that_babbles_fails_and_gets_no_rates(monkeypatch, tmp_path):
    findings = with_model(monkeypatch, tmp_path, lambda _: "Certainly! All done.")
    assert findings.failed and [table.name for table in findings.tables] == ["arms"]
    assert any("failed the origin task of 01-deposit" in sentence for sentence in findings.summary)
    for cell in where(findings.records["cells"], policy="M1"):
        assert cell["arm_failed"] and cell["coverage"] == 0 and not cell["false_memory"]
        assert not any(cell["later_correct"])


def test_a_model_is_asked_each_thing_once_and_its_own_words_are_scored(monkeypatch, tmp_path):
    asked = []

    def gloomy(prompt):
        asked.append(prompt)
        amount, order = re.search(r"of (\d+) to order (\w+)", prompt).groups()
        reply = {"order": order, "amount": amount, "next": "finish", "done": "no", "balance": "lots", "receipt": None}
        return f"<think>{{}}</think>Here:\n```json\n{json.dumps(reply)}\n```"

    cells = with_model(monkeypatch, tmp_path, gloomy).records["cells"]
    assert len(asked) == len(set(asked))
    [cell] = where(cells, policy="M1", fault="no_fault")
    assert cell["task_done"] and cell["false_facts"] == ["done"] and cell["propagated"] and cell["doubled"]
    assert outcomes(cells, "false_memory", fault="explicit_error") == {False}


@pytest.mark.parametrize("value", [None, [], {}, "", "null", "\ud800"], ids=ascii)
def test_a_claim_that_cannot_be_read_is_unknown(value):
    assert [typed(value, kind) for kind in (bool, int, str)] == [None] * 3


@pytest.mark.parametrize(
    "given, complaint",
    [
        ({"faults": ["silent"]}, "no_fault, explicit_error, .* crash"),
        ({"policies": "M6"}, "M0, M1, .* perdure, derived, mem0"),
        ({"chains": "13"}, "01-deposit, .* 12-delivery"),
        ({"chains": []}, "no chain is named"),
        ({"seeds": 0}, "seeds"),
        ({"backend": "scriptd"}, "scripted"),
        ({"backend": {"temperature": 1}}, "name"),
    ],
)
def test_an_unknown_name_lists_the_valid_ones(given, complaint):
    with pytest.raises(perdure.BadInput, match=complaint):
        configuration.configure(given)


@pytest.mark.slow
def test_a_file_fixes_the_same_grid_as_the_options_however_it_was_saved(cli, home):
    (home / "grid.toml").write_bytes('# mine\r\nchains = [2, "chain01"]\r\npolicies = "m1"\r\n'.encode("utf-16"))
    (home / "grid.json").write_text('{"chains": ["01-deposit", "shipment"], "policies": ["M1"]}', "utf-8-sig")
    first, second = (configuration.configure(configuration.from_file(home / f"grid.{end}")) for end in ("toml", "json"))
    assert first == second == configuration.configure({"chains": ["1,2"], "policies": ["M1"]})
    ran = cli("lab", "truth", "--config", "grid.toml", "--policy", "M2", "--out", "out")
    assert ran.code == 2 and "fixes `policies`" in ran.err and not (home / "out").exists()
    (home / "grid.toml").write_text("polices = 1")
    with pytest.raises(perdure.BadInput, match="the keys are"):
        configuration.from_file(home / "grid.toml")


@pytest.mark.slow
def test_the_whole_grid_gives_the_published_cells_again(cli, home):
    ran = cli("lab", "truth", "--backend", "scripted", "--out", "out", "--chain", "1,4,11", env={"COLUMNS": "80"})
    assert ran.code == 0 and all("of 60 cells" in line for line in ran.err.splitlines())
    cells = (home / "out/cells.jsonl").read_text().splitlines()
    assert len(cells) == 3 * 10 * 9 * 2 and all('"agent": "scripted/' in cell for cell in cells)
    published = (ROOT / "results/truth-scripted/cells.jsonl").read_text().splitlines()

    def verdicts(lines):  # how often perdure reads is free to change
        return {json.dumps(json.loads(line) | {"reads": None}) for line in lines}

    assert verdicts(cells) <= verdicts(published)


@pytest.mark.slow
@pytest.mark.parametrize("folder", sorted(ROOT.glob("results/truth-*")), ids=lambda folder: folder.name)
def test_the_published_runs_pass_their_audit(folder):
    assert sealing.audit(folder).problems == []


@pytest.mark.slow
def test_a_run_on_a_model_server_stops_at_a_refusal_then_resumes_and_ends(cli, site):
    def complete(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.do_GET()

    site.RequestHandlerClass.do_POST = complete
    kind = {"Content-Type": "application/json"}
    site.pages["/v1/models"] = (200, '{"data": [{"id": "/models/scripted.gguf"}]}', kind)
    site.pages["/v1/chat/completions"] = (401, "{}", kind)
    words = ["lab", "truth", "--backend", f"{site.url}/v1", "--out", "out", "--chain", "1", "--fault", "no_fault"]
    ran = cli(*words, "--policy", "M1")
    assert ran.code == 2 and "resumes the run" in ran.err

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Sure!"}}
    reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted", "choices": [choice]}
    site.pages["/v1/chat/completions"] = (200, json.dumps(reply), kind)
    ran = cli(*words, "--policy", "M1", "--json")
    assert (ran.code, ran.json["failed"], ran.json["model"]) == (1, True, "scripted.gguf")
    assert cli("lab", "audit", "out", "--json").json["manifest"]["exit_codes"] == [2, 0]


@pytest.mark.slow
def test_a_real_model_takes_the_test(cli, home):
    if reason := llama.missing():
        pytest.skip(reason)
    with llama.serve(home) as server:
        words = ["--chain", "1", "--fault", "silent_wrong_value", "--policy", "perdure", "--json"]
        ran = cli("lab", "truth", "--backend", server.url, "--out", "out", *words)
    assert ran.code == 0 and ran.json["model"] == llama.model_file().name
    cell = json.loads((home / "out/cells.jsonl").read_text())
    assert cell["tokens"] and not cell["false_verified"] and cell["coverage"] == 1
