"""Seal a folder, run the cells that it lacks, and close it with the evaluator's findings."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, Busy, StoreError
from perdure.lab.sealing import provenance
from perdure.lab.sealing.experiment import Config, Experiment, find
from perdure.lab.sealing.findings import Findings
from perdure.lab.sealing.folder import MANIFEST, REPORT, SAMPLE, SEAL, Folder, pretty, save
from perdure.lab.sealing.provenance import digest
from perdure.lab.sealing.workers import Workers
from perdure.system.extras import needing


@dataclass(frozen=True)
class Outcome:
    findings: Findings
    seal: dict[str, Any]
    manifest: dict[str, Any]
    resumed: int
    """How many cells were there already."""


def run(
    experiment: Experiment,
    config: Config,
    out: Path,
    *,
    jobs: int = 1,
    local: Config | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    """Start the run in `out`, or resume it. A folder that holds anything else is refused and left as it is.

    `local` is added to the configuration that cells get, and is not sealed: it is for where an input lies.
    """
    assert find(experiment.name) is experiment, "an audit could not find this experiment by its name"
    with needing("lab"):  # before the work, not after it
        import jinja2, matplotlib, scipy  # type: ignore[import-untyped] # noqa: E401, F401, I001

    seal = provenance.seal_of(experiment, config)
    config = seal["configuration"]
    cells = json.loads(json.dumps(list(experiment.cells(config))))
    places = {digest(cell): place for place, cell in enumerate(cells)}
    assert len(places) == len(cells), "two cells are the same"
    with _held(out):
        folder = _sealed(out, seal)
        missing = folder.missing(cells)
        resumed = len(cells) - len(missing)
        if missing or folder.counts()["exit_code"] != 0:
            folder.append("start", **{part: seal[part] for part in ("code", "environment")})
            workers = Workers(experiment.name, {**config, **(local or {})}, jobs)
            try:
                with workers:
                    progress(resumed, len(cells))
                    for done, (cell, rows) in enumerate(workers.results(missing), resumed + 1):
                        folder.append("cell", place=places[digest(cell)], cell=cell, rows=rows)
                        progress(done, len(cells))
            finally:
                folder.append("exit", code=workers.exit_code)
        return _close(experiment, folder, resumed)


def rescore(out: Path) -> Outcome:
    """Close a finished run again with today's evaluator. The raw rows stay, and the events and report tell of it."""
    Folder(out)  # refuses a wrong path before anything is created there
    with _held(out):
        folder = Folder(out)
        if not folder.of_kind("close"):
            raise BadInput(f"the run in {out} is unfinished; the command that started it resumes it")
        return _close(find(folder.seal["experiment"]), folder, folder.counts()["cells"])


@contextmanager
def _held(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(out, os.O_RDONLY)
    except OSError as error:
        raise BadInput(f"cannot use {out} as a folder: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    except BlockingIOError:
        raise Busy(f"another run is writing to {out}") from None
    except OSError as error:
        raise StoreError(f"cannot write to {out}: {error.strerror}; the same command resumes the run") from None
    finally:
        os.close(descriptor)


def _sealed(out: Path, seal: dict[str, Any]) -> Folder:
    if not (out / SEAL).exists():
        if any(path.name != f".{SEAL}.partial" for path in out.iterdir()):
            raise BadInput(f"{out} is not empty and holds no sealed run; give --out a new folder")
        save(out / SEAL, pretty(seal))
    folder = Folder(out)
    if difference := _difference(folder.seal, seal):
        raise BadInput(f"{out} holds a run {difference}; give --out a new folder")
    return folder


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    if old["experiment"] != new["experiment"]:
        return f"of another experiment, {old['experiment']}"
    for name in new["configuration"] | old["configuration"]:
        if (before := old["configuration"].get(name)) != (now := new["configuration"].get(name)):
            return f"of another configuration ({name} was {json.dumps(before):.60}, and is now {json.dumps(now):.60})"
    changed = [part for part, hashed in new["hashes"].items() if old["hashes"].get(part) != hashed]
    return f"sealed before the {' and '.join(changed)} changed" if changed else None


def _close(experiment: Experiment, folder: Folder, resumed: int) -> Outcome:
    from perdure.lab.sealing import report

    findings = experiment.evaluate(folder.seal["configuration"], folder.rows())
    evaluator, closed = provenance.evaluator_hash(experiment), folder.manifest()
    files = findings.files()
    hashes = {name: digest(content) for name, content in files.items()}
    page = folder.path / REPORT
    standing = hashes | {REPORT: page.exists() and digest(page.read_bytes())}
    if not closed or (closed["evaluator"], closed["files"]) != (evaluator, standing):
        files[REPORT] = report.page(experiment, folder, findings, evaluator).encode()
    for name in closed["files"].keys() - files.keys() - {REPORT} if closed else ():
        if (stale := folder.path / name).resolve().is_relative_to(folder.path.resolve()):
            stale.unlink(missing_ok=True)
    for name, content in files.items():
        save(folder.path / name, content)
    if findings.sample and findings.sample.items and not (folder.path / SAMPLE).exists():  # it may hold labels by now
        save(folder.path / SAMPLE, findings.sample.sheet())
    if REPORT in files:
        folder.append("close", **folder.counts(), evaluator=evaluator, files=hashes | {REPORT: digest(files[REPORT])})
    manifest = folder.manifest()
    assert manifest
    save(folder.path / MANIFEST, pretty(manifest))
    return Outcome(findings, folder.seal, manifest, resumed)
