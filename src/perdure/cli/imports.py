"""`perdure import`: a bundle of perdure's own, or the memories that another product kept."""

import shlex
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from perdure.agent import Agent
from perdure.authority.context import Context, open_context
from perdure.cli import output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import DEFAULT_AGENT, Invocation
from perdure.errors import BadInput
from perdure.integrations.importers import ImportReport, admission, formats, project_history
from perdure.records import Arrival, Imported
from perdure.store.location import Location
from perdure.system import ids
from perdure.system.text import count
from perdure.transfer.bundles import container, importer

_FORMATS = f"{', '.join(formats.FORMATS)}, bundle or a plugin's."
_SCOPES_SHOWN = 10


def import_(
    call: Invocation,
    path: Annotated[str, argument("PATH", "A file or a folder.")],
    format: Annotated[str | None, option("FORMAT", f"{_FORMATS} Default: detected.", "--from")] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only say what it would add.")] = False,
    date_order: Annotated[str | None, option("ORDER", "dmy, mdy or ymd: how to read a date like 03/04/2026.")] = None,
    encoding: Annotated[str | None, option("NAME", "Default: UTF-8, UTF-16 or Windows-1252, detected.")] = None,
    text_field: Annotated[str | None, option("NAME", "The CSV column or JSON field that holds the text.")] = None,
    ignore_scopes: Annotated[bool, flag("--ignore-scopes", "Put every record in --scope, or in no scope.")] = False,
) -> int:
    """Add another product's memories, transcripts or issues, or merge a bundle.

    It overwrites nothing, runs nothing in the files, and can be run again. If a row is rejected the rest still go in,
    and it exits with 1.
    """
    if format is None:
        format = formats.detect(formats.source_at(path, encoding, text_field))
    if formats.require_known(format, "--from") == formats.BUNDLE:
        if date_order or encoding or text_field or ignore_scopes:
            raise BadInput("a bundle takes none of --date-order, --encoding, --text-field and --ignore-scopes")
        _bundle(call, path, dry_run)
        return 0
    with formats.open_source(path, format, date_order=date_order, encoding=encoding, text_field=text_field) as reading:
        ctx = _rehearsing(call) if dry_run else call.context()
        with _bar() as progress:
            report = admission.run(Agent(ctx), reading, dry_run=dry_run, ignore_scopes=ignore_scopes, progress=progress)
    call.show(report, lambda: _show(call, ctx, report))
    return 1 if report.rejected else 0


def offer(call: Invocation, project: Path, *, agreed: bool) -> None:
    """Bring in what was kept about a project. It asks only at a terminal, and otherwise says how."""
    if not (found := project_history.find(project)):
        if agreed:
            output.note("No notes, past sessions or issues were found for this project.")
        return
    listed = ", ".join(one.what for one in found)
    if not agreed:
        if not call.can_ask():
            output.note(f"This project has {listed}. Add --import to this command to bring them in.")
            return
        output.line(f"This project has {listed}.")
        agreed = call.agrees("Bring them in?")
    ctx = call.context(workspace=project, start=project)
    for one in found if agreed else ():
        try:
            with _bar() as progress:
                report = admission.run(Agent(ctx), one.reading(), dry_run=False, ignore_scopes=False, progress=progress)
        except BadInput as error:
            output.note(f"Could not bring in {one.what}: {error}")
            continue
        if call.json:  # standard output is the install's own report
            output.note(f"From {one.what}: {report.added:,} added, {len(report.rejected):,} rejected.")
        else:
            _show(call, ctx, report)


def _rehearsing(call: Invocation) -> Context:
    """The agent, or a stand-in if it is new: a dry run must leave no store and no agent behind."""
    if ctx := call.existing():
        return ctx
    scratch = call.closing.enter_context(tempfile.TemporaryDirectory())
    ctx = open_context(call.agent_name or DEFAULT_AGENT, Path(scratch, "store"), None, call.role, None)
    call.closing.callback(ctx.store.close)
    return ctx.scoped(call.scope)


@contextmanager
def _bar() -> Iterator[Callable[[int, float], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=1)
        yield lambda rows, share: bar.update(task, completed=share, description=count(rows, "row"), refresh=True)


def _show(call: Invocation, ctx: Context, report: ImportReport) -> None:
    for row in report.rejected:
        output.line(("✗ rejected ".ljust(output.BADGE_WIDTH), "red"), f"{row.where}: {row.reason}")
    skipped = defaultdict(list)
    for row in report.skipped:
        skipped[row.reason].append(row)
    for reason, rows in skipped.items():
        places = [row.where for row in rows[:3]]
        more = f" and {others_too:,} more" if (others_too := sum(row.count for row in rows) - len(places)) else ""
        output.line(output.badge("skipped"), f"{'; '.join(places)}{more}: {reason}")
    for note in report.notes:
        output.line(output.badge("notice"), note)
    kinds = (
        (report.added - report.stated - report.goals, "unverified memory", "unverified memories"),
        (report.stated, "turn of yours", "turns of yours"),
        (report.goals, "goal", "goals"),
    )
    added = ", ".join(count(*kind) for kind in kinds if kind[0]) or "nothing new"
    others = {
        "already here": report.present,
        "forgotten, retracted or replaced here, and left so": report.withdrawn,
        "skipped": sum(row.count for row in report.skipped),
        "rejected": len(report.rejected),
    }
    rest = "; ".join(f"{number:,} {what}" for what, number in others.items() if number)
    verb = "Would add" if report.dry_run else "Added"
    output.line(f"{verb} to {report.agent}, from {report.format}: {added}{f' ({rest})' if rest else ''}.")
    if report.scopes:
        _show_scopes(call, ctx, report)


def _show_scopes(call: Invocation, ctx: Context, report: ImportReport) -> None:
    scopes = list(report.scopes)
    for scope in scopes[:_SCOPES_SHOWN]:
        output.line(f"{report.scopes[scope]:>9,} in the scope {shlex.quote(scope)}")
    if rest := scopes[_SCOPES_SHOWN:]:
        output.line(f"{sum(report.scopes[one] for one in rest):>9,} in {count(len(rest), 'other scope')} (see --json)")
    if report.unscoped:
        output.line(f"{report.unscoped:>9,} in no scope")
    if report.dry_run:
        output.line("A recall without --scope will not show what is in a scope; --ignore-scopes imports without them.")
    else:
        recall = call.spell(ctx.scoped(scopes[0]), "recall", "QUERY")
        output.line(f"A recall without --scope will not show what is in a scope. Try:  {recall}")


def counts(by_kind: dict[str, int]) -> str:
    return ", ".join(
        count(n, kind, {"memory": "memories", "entry": "entries"}.get(kind))
        for kind, n in by_kind.items()
        if kind != "space"
    )


def _bundle(call: Invocation, path: str, dry_run: bool) -> None:
    header = container.verified_header(Path(path))
    name = call.named_agent or header["name"]
    with tempfile.TemporaryDirectory() as scratch:
        # A dry run must not leave a new store behind.
        place = call.location()
        store = (Location(Path(scratch)) if dry_run and not place.exists() else place).open()
        with closing(store):
            report = importer.import_bundle(store, name, place.workspace(store), path, dry_run=dry_run)[1]
    call.show(report, lambda: _show_bundle(report))


def _show_bundle(report: Imported) -> None:
    output.line(
        f"{'Would add' if report.dry_run else 'Added'} to {report.agent}: {counts(report.added) or 'nothing new'}."
    )
    show_merge(report)


def show_merge(report: Imported | Arrival) -> None:
    if report.erased:
        output.line(f"Its tombstones withdraw {count(len(report.erased), 'record')} here.")
    for conflict in report.conflicts:
        output.line(output.badge("notice"), conflict)
    if report.unapproved:
        listed = " ".join(map(ids.short, report.unapproved[:10])) + " …" * (len(report.unapproved) > 10)
        output.line(
            f"These have checks that will not run until `perdure approve ID`; `perdure why ID` shows each: {listed}"
        )
