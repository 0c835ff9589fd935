"""Check a sealed folder, and regenerate its tables from its raw rows. An audit writes nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.lab.sealing import provenance
from perdure.lab.sealing.experiment import find
from perdure.lab.sealing.folder import EVENTS, MANIFEST, REPORT, SEAL, Folder, Tampered, pretty
from perdure.lab.sealing.provenance import digest
from perdure.lab.sealing.samples import Sample


@dataclass
class Audit:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    regenerated: list[str] = field(default_factory=list)
    manifest: dict[str, Any] | None = None

    @property
    def passed(self) -> bool:
        return not self.problems


def audit(path: Path, *, strict: bool = False) -> Audit:
    """An evaluator whose source has changed passes only if it gives the very same tables, and never when `strict`."""
    try:
        folder = Folder(path)
    except Tampered as error:
        return Audit([str(error)])
    if (manifest := folder.manifest()) is None:
        return Audit([f"{EVENTS} does not end with the run's close: the run is unfinished, or lines were removed"])
    seal, result = folder.seal, Audit(manifest=manifest)
    experiment, problems = find(seal["experiment"]), result.problems
    if folder.torn:
        problems.append(f"{EVENTS} has text after the run's close")
    for part in provenance.SEALED:
        if digest(seal[part]) != seal["hashes"][part]:
            problems.append(f"the {part} in {SEAL} does not match its hash")
    if any(manifest[name] != count for name, count in folder.counts().items()):
        problems.append(f"the counts or exit codes at the close are not those of {EVENTS}")
    if manifest["exit_code"]:
        problems.append(f"the run ended with exit code {manifest['exit_code']}")
    expected = manifest["files"] | {MANIFEST: digest(pretty(manifest))}
    for name, hashed in expected.items():
        if not (path / name).is_file():
            problems.append(f"{name} is missing")
        elif digest((path / name).read_bytes()) != hashed:
            problems.append(f"{name} was changed after the run")
    added = {file.relative_to(path).as_posix() for file in path.glob("tables/[!.]*")} - expected.keys()
    problems += [f"{name} is not from this run" for name in sorted(added)]

    cells = list(experiment.cells(seal["configuration"]))
    if folder.missing(cells) or len(cells) != manifest["cells"]:
        problems.append(f"the run's {manifest['cells']} cells are not the {len(cells)} of its configuration")
    revised = provenance.evaluator_hash(experiment) != manifest["evaluator"]
    try:
        files = experiment.evaluate(seal["configuration"], folder.rows()).files()
    except (LookupError, TypeError, ValueError) as error:
        problems.append(f"the evaluator cannot read the raw rows: {error!r:.200}")
        files = {}
    for name in sorted((files.keys() | manifest["files"].keys()) - {REPORT}) if files else ():
        if name in files and digest(files[name]) == manifest["files"].get(name):
            result.regenerated.append(name)
        else:
            problems.append(f"{name} is not what the raw rows give")
    if revised:
        origin = seal["code"]["commit"] or seal["code"]["version"]
        (problems if problems or strict else result.notes).append(
            f"the evaluator's source has changed since this run of perdure {origin:.12}"
            + ("; audit it with that version, or pass --rescore" if problems or strict else ", but not its results")
        )
    if manifest["evaluator"] != seal["hashes"]["evaluator"]:
        result.notes.append("the run was rescored, by an evaluator other than the one sealed before it")
    return result


def sample_of(path: Path) -> Sample:
    """The run's blind sample, with the evaluator's labels, from the raw rows."""
    folder = Folder(path)
    if folder.manifest() is None:
        raise BadInput(f"the run in {path} is unfinished; the command that started it resumes it")
    sample = find(folder.seal["experiment"]).evaluate(folder.seal["configuration"], folder.rows()).sample
    if sample is None or not sample.items:
        raise BadInput(f"the run in {path} has no sample to label")
    return sample
