"""`perdure install` and `perdure hook`."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from perdure.cli import output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import DEFAULT_AGENT, Commands, Invocation
from perdure.errors import BadInput
from perdure.integrations import hosts
from perdure.integrations.hosts.install import plan
from perdure.integrations.hosts.project import HERE, around, repository_of, store_to_install
from perdure.system import extras, settings

commands = Commands()

HostName = Annotated[str, argument("HOST", f"One of {', '.join(hosts.NAMES)}, or a plugin's.")]
Workspace = Annotated[str | None, option("FOLDER", "The project. Default: the current folder.")]
Here = Annotated[bool, flag(HERE, "Work for the repository that this is started in, with that repository's store.")]


def project_here(call: Invocation, start: str | None) -> str:
    folder = settings.folder_path(start or ".", "the workspace")
    if (project := around(folder)) is None:
        raise BadInput(f"{folder} is in no git repository and has no store; run `perdure install` in a project")
    call.default_store(project / settings.STORE_FOLDER)
    return str(project)


@commands.for_operator
def install(
    call: Invocation,
    host: HostName,
    workspace: Workspace = None,
    dry_run: Annotated[bool, flag("--dry-run", "Show the changes, and make none.")] = False,
    uninstall: Annotated[bool, flag("--uninstall", "Take out what was added. The store stays.")] = False,
    no_mcp: Annotated[bool, flag("--no-mcp", "Add the hooks alone.")] = False,
    portable: Annotated[bool, flag("--portable", "Write entries with no paths, which a team can commit.")] = False,
    bring_in: Annotated[bool, flag("--import", "Bring in the project's notes, sessions and issues, unasked.")] = False,
    no_import: Annotated[bool, flag("--no-import", "Do not look for those.")] = False,
) -> None:
    """Add perdure's hooks and MCP server to a coding agent's settings for this project."""
    if bring_in and no_import:
        raise BadInput("give only one of --import and --no-import")
    chosen, project = hosts.named(host), settings.folder_path(workspace or ".", "the workspace")
    if not project.is_dir():
        raise BadInput(f"the workspace {project} does not exist")
    if project.resolve() == Path.home().resolve() and not uninstall:
        raise BadInput("settings in the home folder apply to every project; run this in a project's folder")
    if portable and not uninstall and (line := repository_of(project)) and line.root != project:
        raise BadInput(f"portable entries are for a whole repository; run this in {line.root}")
    above = call.location(project).address
    is_own = call.default_store(store_to_install(project))
    agent, store = call.agent_name or DEFAULT_AGENT, str(call.location(project))
    options = ["--agent", agent, "--workspace", str(project)]
    # A database's URL may hold a password, which has no place in a project's settings.
    is_folder = isinstance(call.location(project).address, Path)
    options = ["--store", store, *options] if is_folder else options
    options = [HERE, "--agent", agent] if portable else options
    options += ["--scope", call.scope] if call.scope else []
    files = plan(chosen, project, None if uninstall else options, server=not no_mcp, portable=portable)
    if not dry_run:
        if not uninstall:
            call.context(workspace=project, start=project)
        for file in files:
            file.save()

    def render() -> None:
        for file in files:
            output.line(f"{file.name}: {'would be ' * dry_run}{file.change}")
            output.paragraph(file.diff() if dry_run else "")
        if not (dry_run or uninstall):
            output.line(f"{chosen.title} now works as the agent {agent}, in the store {store}.")
            if chosen.next_step:
                output.line(chosen.next_step)

    report = [{"path": str(project / file.name), "change": file.change, "diff": file.diff()} for file in files]
    call.show({"host": host, "agent": agent, "store": store, "dry_run": dry_run, "files": report}, render)
    if not uninstall and is_own and str(above) != store and Path(above).is_dir():
        output.note(f"The store {above} is outside this project, and was left alone. --store {above} would use it.")
    if not uninstall and portable and not shutil.which("perdure"):
        output.note(f"The entries run `perdure` from the PATH, and this shell has none. {chosen.title} will need it.")
    if not uninstall and portable and is_folder and not is_own:
        output.note(f"The store's path was not written down. Set PERDURE_STORE where {chosen.title} starts.")
    if not (uninstall or is_folder):
        output.note(f"The store's URL was not written down. Set PERDURE_STORE where {chosen.title} starts.")
    if not (uninstall or no_mcp or find_spec("mcp")):
        output.note(f"The hooks work as they are. The MCP server needs an extra. {extras.how_to_get('mcp')}")
    if not (uninstall or dry_run or no_import):
        from perdure.cli.imports import offer  # the readers are slow to load

        offer(call, project, agreed=bring_in)


@commands
def hook(call: Invocation, host: HostName, workspace: Workspace = None, here: Here = False) -> None:
    """Answer one event of a coding agent, read from standard input. Always exits with 0."""
    # Here for the help text: `perdure.cli.main` answers the event before typer is loaded.
    raise BadInput("put `hook` first: perdure hook HOST")
