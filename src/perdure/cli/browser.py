"""`perdure browser`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from perdure.authority.context import Context
from perdure.browser import attachments, control
from perdure.browser import receipts as forms
from perdure.browser.receipts import FormReceipt, Status
from perdure.cli import output
from perdure.cli.arguments import Id, argument, holder_of, option
from perdure.cli.invocation import Commands, Invocation
from perdure.system import clock, ids, settings

commands = Commands("browser", "Watch and govern an agent's browser.", for_operator=True)
_OUTCOMES = {
    "verified": "submitted",
    "unknown": "may or may not have reached the site",
    "running": "under way",
}


def _status(call: Invocation, ctx: Context, now: Status) -> None:
    if not now.enabled:
        output.line(
            f"Off. To turn it on, put enabled = true under [browser] in {ctx.store.folder / settings.FILE_NAME}"
        )
    armed = f"armed until {clock.stamp(now.armed_until.timestamp())}" if now.armed_until else "disarmed"
    output.line(f"The browser of {ctx.agent.name} is {'open' if now.leased else 'closed'}. Submitting is {armed}.")
    output.line("Forms: ", ", ".join(f"{count:,} {name}" for name, count in now.forms.items() if count) or "none")
    if last := now.last_screenshot:
        output.line(f"Last act: {last.what} at {last.url}", (f"  screenshot {ids.short(last.id)}", "dim"))
    for one in now.questions:
        if one.fact:
            output.line(output.badge("blocked"), f'{one.packet} needs `{one.fact}`, for "{one.label}" at {one.url}')
            output.line(
                output.UNDER, call.spell(ctx, "packet", "answer", ids.short(one.id), "PATH" if one.is_file else "VALUE")
            )
            continue
        output.line(output.badge("blocked"), f"{one.url or 'The page'} is with a person, for {one.challenge}")
        if not one.taken:
            output.line(output.UNDER, f"To use its window:  {call.spell(ctx, 'browser', 'handoff')}")
        output.line(output.UNDER, f"To give it back:  {call.spell(ctx, 'browser', 'resume')}")
    for file in now.downloads:
        output.line(
            output.badge("external"),
            file.what,
            (f"  in quarantine, sha256 {file.sha256[:16]}  {ids.short(file.id)}", "dim"),
        )


def _switch(call: Invocation, change: Callable[[Context], None]) -> None:
    """Make a change, and show how the browser then stands."""
    change(ctx := call.existing(or_only=True) or call.context())
    now = forms.status(ctx)
    call.show(now, lambda: _status(call, ctx, now))


@commands
def status(call: Invocation) -> None:
    """Show whether it is on, armed and open, and what it needs from you."""
    _switch(call, lambda _: None)


@commands
def arm(call: Invocation, expires_in: Annotated[str, option("TIME", "How long it stays armed.")] = "24h") -> None:
    """Let the agent ask to submit forms. Each still needs your approval."""
    _switch(call, lambda ctx: control.arm(ctx, expires_in))


@commands
def disarm(call: Invocation) -> None:
    """Refuse every submit, approved or not."""
    _switch(call, control.disarm)


@commands
def handoff(call: Invocation) -> None:
    """Take the page from the agent, to use its window yourself."""
    _switch(call, control.hand_off)


@commands
def resume(call: Invocation) -> None:
    """Give the page back to the agent."""
    _switch(call, control.resume)


@commands
def release(call: Invocation) -> None:
    """Close the browser, and end its lease."""
    _switch(call, control.release)


@commands
def receipts(call: Invocation) -> None:
    """List each form with its outcome. Only a verified one is called submitted."""
    ctx = call.existing(or_only=True) or call.context()

    def show(one: FormReceipt) -> None:
        notes = [_OUTCOMES.get(one.status, "not sent")]
        notes += ["by the operator's word"] * (one.reason == "resolved")
        notes += [f"duplicates skipped: {one.skipped}"] * bool(one.skipped)
        notes += [f"screenshot {ids.short(shot.id)}" for shot in one.screenshots[-1:]]
        output.line(output.badge(one.status), one.url, (f"  {'; '.join(notes)}  {ids.short(one.id)}", "dim"))
        if one.status != "verified":
            output.line(output.UNDER, one.message)
        if one.reason in ("approval", "expired"):
            for line in (one.difference or "").splitlines():
                output.line(output.UNDER, line)
            output.line(output.UNDER, f"To allow it once:  {call.about(ctx, 'approve', one.id)}")
        elif one.status == "unknown":
            output.line(
                output.UNDER,
                f"Look, then say which:  {call.about(ctx, 'resolve', one.id)} --happened | --did-not-happen",
            )

    call.show_each(forms.listed(ctx), show, "No forms.")


@commands
def save(call: Invocation, id: Id, file: Annotated[Path, argument("FILE", "A new file.")]) -> None:
    """Write a screenshot, or a download that is in quarantine, to a file."""
    saved = attachments.save(holder_of(call, id, read_only=True), id, file)
    call.say(saved, f"Wrote {file}, sha256 {saved.sha256}")
