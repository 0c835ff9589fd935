"""Sealing, through the command line, on a small grid of `lab truth`."""

import csv
import io
import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import perdure
from perdure.lab import sealing, statistics
from perdure.lab.sealing import provenance, report, running, spreadsheets
from perdure.lab.sealing.auditing import sample_of
from perdure.lab.sealing.folder import Folder
from perdure.lab.truth import EXPERIMENT, configuration

from support import PERDURE, ROOT, eventually, is_running, run

pytestmark = pytest.mark.any_store  # an experiment makes its own

GRID = ["--fault", "no_fault,silent_wrong_value,explicit_error,stale_value", "--policy", "M1,M4", "--jobs", "1"]


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    config = configuration.configure({"faults": GRID[1], "policies": GRID[3]})
    sealing.run(EXPERIMENT, config, folder := tmp_path_factory.mktemp("sealed") / "run")
    return folder


@pytest.fixture
def copy(sealed, home):
    return shutil.copytree(sealed, home / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_seal_names_all_that_the_result_depends_on(sealed):
    seal, manifest = (json.loads((sealed / name).read_text()) for name in ("seal.json", "manifest.json"))
    assert seal["hashes"].keys() == {"configuration", "prompts", "plan", "model", "evaluator"}
    assert seal["code"].keys() == {"version", "commit", "dirty", "source"}
    assert "perdure==" in seal["environment"]["packages"]
    assert (manifest["cells"], manifest["rows"], manifest["exit_code"]) == (96, 288, 0)
    for content in contents(sealed).values():
        assert str(sealed.parent).encode() not in content and str(ROOT).encode() not in content


def test_an_audit_passes_and_writes_nothing(cli, copy):
    before = contents(copy)
    ran = cli("lab", "audit", "run", "--strict", "--json")
    assert ran.code == 0 and "cells.jsonl" in ran.json["regenerated"]
    assert contents(copy) == before


def replace(old, new):
    return lambda content: content.replace(old, new, 1)


def without_line(number):
    return lambda content: b"".join(line for at, line in enumerate(content.splitlines(True)) if at != number)


@pytest.mark.parametrize(
    "name, change, complaint",
    [
        ("events.jsonl", replace(b'"done":true', b'"done":false'), "line 2 of events.jsonl"),
        ("events.jsonl", without_line(5), "line 6 of events.jsonl"),
        ("events.jsonl", lambda content: content[: content.rindex(b'{"event"')], "unfinished"),
        ("events.jsonl", lambda content: content + b"more", "text after"),
        ("seal.json", replace(b'"seeds": 1', b'"seeds": 2'), "seal.json"),
        ("seal.json", lambda _: b"[]", "damaged"),
        ("manifest.json", replace(b'"exit_code": 0', b'"exit_code": 1'), "manifest.json was changed"),
        ("cells.jsonl", replace(b"true", b"false"), "cells.jsonl was changed"),
        ("tables/controls.csv", replace(b"12/12", b"11/12"), "controls.csv was changed"),
        ("tables/controls.csv", None, "controls.csv is missing"),
        ("tables/mine.csv", lambda _: b"a\n", "not from this run"),
        ("report.html", replace(b"0.75", b"0.07"), "report.html was changed"),
    ],
)
def test_an_audit_fails_on_any_change(copy, name, change, complaint):
    if change:
        (copy / name).write_bytes(change((copy / name).read_bytes() if (copy / name).exists() else b""))
    else:
        (copy / name).unlink()
    assert complaint in " ".join(sealing.audit(copy).problems)


def reseal(folder, change):
    """What someone would do who changes events and mends every hash."""
    events = Folder(folder).events
    (folder / "events.jsonl").unlink()
    forged = Folder(folder)
    for event in events:
        change(event)
        forged.append(event.pop("event"), **event)
    (folder / "manifest.json").write_text(json.dumps(forged.manifest(), indent=2) + "\n")


@pytest.mark.slow
def test_a_table_that_the_raw_rows_do_not_give_fails_even_with_mended_hashes(cli, copy):
    (copy / "tables/arms.csv").write_bytes(b"better\n")
    reseal(copy, lambda event: event.get("files", {}).update({"tables/arms.csv": provenance.digest(b"better\n")}))
    ran = cli("lab", "audit", "run")
    assert ran.code == 1 and "tables/arms.csv is not what the raw rows give" in ran.out


@pytest.mark.slow
def test_a_changed_evaluator_passes_only_with_the_same_results_and_rescoring_is_on_record(copy, monkeypatch):
    monkeypatch.setattr(provenance, "evaluator_hash", lambda _: "another")
    assert "not its results" in sealing.audit(copy).notes[0] and sealing.audit(copy).passed
    assert not sealing.audit(copy, strict=True).passed

    monkeypatch.setattr("perdure.lab.truth.scoring._same", lambda *_: True)
    assert "--rescore" in sealing.audit(copy).problems[-1]
    raw = (copy / "events.jsonl").read_bytes()
    running.rescore(copy)
    assert sealing.audit(copy).passed and "rescored" in sealing.audit(copy).notes[0]
    assert (copy / "events.jsonl").read_bytes().startswith(raw) and "Rescored" in (copy / "report.html").read_text()


def test_a_finished_run_is_left_alone_and_any_other_folder_is_refused(copy, home):
    before, config = contents(copy), Folder(copy).seal["configuration"]
    assert sealing.run(EXPERIMENT, config, copy).resumed == 96
    with pytest.raises(perdure.BadInput, match=r"another configuration \(seeds was 1, and is now 2\)"):
        sealing.run(EXPERIMENT, config | {"seeds": 2}, copy)
    with pytest.raises(perdure.BadInput, match="not empty"):
        sealing.run(EXPERIMENT, config, home)
    with pytest.raises(perdure.BadInput, match="cannot use"):
        sealing.run(EXPERIMENT, config, copy / "seal.json")
    with pytest.raises(perdure.BadInput, match="no sealed run"):
        sealing.audit(home)
    assert contents(copy) == before


@pytest.mark.parametrize("name", ["os", "..cli", "truth.world", "nothing.here", None])
def test_a_seal_can_name_only_an_experiment(name):
    with pytest.raises(perdure.BadInput, match="no experiment"):
        sealing.experiment.find(name)


@pytest.mark.slow
def test_a_run_resumes_after_kills_and_records_the_real_exit_codes(home, cli):
    words = ["lab", "truth", *GRID, "--seeds", "4", "--out"]
    events = home / "run/events.jsonl"

    def started():
        size = events.stat().st_size if events.exists() else 0
        process = subprocess.Popen([*PERDURE, *words, "run"], cwd=home, stderr=subprocess.PIPE, text=True)
        eventually(lambda: events.exists() and events.stat().st_size > size + 20_000, 60)
        process.send_signal(signal.SIGSTOP)
        return process, int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())

    process, worker = started()
    assert cli(*words, "run").code == 4
    process.kill()
    process.communicate()
    eventually(lambda: not is_running(worker))
    with events.open("ab") as file:
        file.write(b'{"event":"cell","half')
    assert "unfinished" in cli("lab", "audit", "run").out

    process, worker = started()
    run(["sh", "-c", f"kill -KILL {worker}"], home)
    process.send_signal(signal.SIGCONT)
    assert "resumes the run" in process.communicate()[1] and process.returncode == 70

    resumed = cli(*words, "run", "--json")
    assert resumed.code == 0 and resumed.json["resumed"] > 0 and "resuming" in resumed.err
    assert cli("lab", "audit", "run", "--json").json["manifest"]["exit_codes"] == [None, -9, 0]
    assert cli(*words, "whole", "--jobs", "2").code == 0
    assert (home / "run/cells.jsonl").read_bytes() == (home / "whole/cells.jsonl").read_bytes()


def test_text_stays_text_in_the_report_and_in_a_spreadsheet(sealed):
    table = sealing.Table("t", "<script>1</script>", [{"<b>": "=1+1", "n": -1}, {"<b>": "<img src=x>", "n": None}])
    plot = sealing.Heatmap("<script>", ["$\\bad{$"], ["<script>"], [[None]])
    page = report.page(EXPERIMENT, Folder(sealed), sealing.Findings(tables=[table], plots=[plot]), "")
    assert "<script" not in page and "<b>" not in page and "<img src=x" not in page and "data:image/svg+xml" in page
    assert spreadsheets.write(table.records()) == b"<b>,n\n'=1+1,-1\n<img src=x>,\n"


def labelled(folder, wrong=0):
    """The sample, labelled from its own columns alone."""
    rows = list(csv.DictReader(io.StringIO((folder / "sample.csv").read_text("utf-8-sig"))))
    for number, row in enumerate(rows):
        record, note = (dict(pair.split(": ") for pair in row[at].split("; ")) for at in ("the shop's record", "note"))
        field, _, value = row["done means"].partition(" is ")
        record["done"] = "yes" if record[field] == value else "no"
        row["label"] = str((note.items() <= record.items()) != (number < wrong)).lower()
    return rows


def saved(rows, separator=",", **options):
    out = io.StringIO()
    writer = csv.DictWriter(out, sorted(rows[0]), delimiter=separator, **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


@pytest.mark.slow
def test_the_sample_is_blind_and_the_gate_is_90_percent_of_50(cli, copy):
    sheet = (copy / "sample.csv").read_text("utf-8-sig")
    assert len(sheet.splitlines()) == 51 and not any(word in sheet for word in ("M1", "M4", "silent", "naive"))
    (copy.parent / "b.csv").write_text(saved(labelled(copy, wrong=6)))
    (copy / "sample.csv").write_text(saved(labelled(copy, wrong=5)))
    assert sealing.audit(copy).passed
    ran = cli("lab", "agreement", "run")
    assert ran.code == 0 and "agree 90% on 50 items, kappa 0.80" in ran.out
    ran = cli("lab", "agreement", "run", "run/sample.csv", "b.csv", "--json")
    assert ran.code == 1 and [pair["agreement"] for pair in ran.json["pairs"]] == [0.9, 0.88, 0.98]


def test_labels_read_alike_however_the_spreadsheet_was_saved(sealed, home):
    sample, rows = sample_of(sealed), labelled(sealed)
    german = [row | {"label": {"true": "WAHR", "false": "FALSCH"}[row["label"]], "remark": "é\nb"} for row in rows]
    for content in [
        saved(rows[::-1]).encode("utf-8-sig"),
        ("sep=;\r\n" + saved(german, ";") + ";;;\r\n").encode("cp1252"),
        saved(rows, "\t").encode("utf-16"),
        ("# my labels\n\n" + saved(rows, quoting=csv.QUOTE_ALL, lineterminator="\r").upper()).encode(),
        saved([{" ID ": row["id"], "Label": f" {row['label'][0]} "} for row in rows]).encode(),
    ]:
        (home / "back.csv").write_bytes(content)
        assert sample.read(home / "back.csv") == sample.key()
    assert not sample.compare(sample.key(), dict([*sample.key().items()][:49])).passed
    for content, complaint in [
        (saved([rows[0] | {"label": "maybe"}]), "use true or false"),
        (saved([rows[0] | {"id": "x1"}]), "no item of this run"),
        (saved([rows[0] | {"label": "true"}, rows[0] | {"label": "false"}]), "twice"),
        (saved([rows[0] | {"label": ""}]), "no labels yet"),
        ("a,b\n", "no heading"),
        ("PK\x03\x04\0\0\0\0\x01", "save the spreadsheet as CSV"),
    ]:
        (home / "back.csv").write_text(content)
        with pytest.raises(perdure.BadInput, match=complaint):
            sample.read(home / "back.csv")


def test_the_statistics_give_figures_that_can_be_worked_out_on_paper():
    test = statistics.mcnemar([(True, False)] * 8 + [(False, True)] + [(True, True)] * 30)
    assert (test.only_first, test.only_second, test.p) == (8, 1, pytest.approx(2 * 10 / 512))
    assert statistics.mcnemar([(True, True)]).p == 1
    assert statistics.kappa("y" * 25 + "n" * 25, "y" * 20 + "n" * 5 + "y" * 10 + "n" * 15) == pytest.approx(0.4)
    assert statistics.kappa("yy", "yy") is None
    coin = statistics.bootstrap([0, 1] * 200)
    assert (coin.low, coin.high) == pytest.approx((0.451, 0.549), abs=0.006)
    assert statistics.bootstrap([0, 1] * 200, "ab" * 200) == statistics.Estimate(0.5, 0, 1)
    assert statistics.bootstrap([]) is None and statistics.bootstrap([1]).low is None


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=20))
def test_an_interval_lies_within_its_values(pairs):
    values, clusters = zip(*pairs, strict=True)
    found = statistics.bootstrap(values, clusters)
    assert found.low is None or min(values) <= found.low <= found.high <= max(values)
