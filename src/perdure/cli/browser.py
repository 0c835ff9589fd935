"""`perdure browser`."""

import getpass
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from perdure.authority.context import Context
from perdure.browser import addresses, attachments, control, rows, sign_ins, submission
from perdure.browser import receipts as forms
from perdure.browser.receipts import FormReceipt, Status
from perdure.cli import output
from perdure.cli.arguments import Id, argument, holder_of, option, parse_json, read_text
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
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
    for part in now.rows:
        output.line(f"Rows of {part.packet} at {part.origin}: {rows.summary(part.states)}")
    for saved in now.sessions:
        output.line(f"Session saved {clock.stamp(saved.created_at.timestamp())}: {', '.join(saved.origins)}")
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
        if (origin := addresses.origin_of(one.url or "")) and not one.taken and one.challenge != "a CAPTCHA":
            output.line(output.UNDER, f"To sign in:  {call.spell(ctx, 'browser', 'login', origin)}")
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
def approve_rows(
    call: Invocation,
    batch: Annotated[str, argument("BATCH", "The id that a row's request for approval names.")],
    expires_in: Annotated[str, option("TIME", "How long the approval lasts.")] = "24h",
) -> None:
    """Approve each row of a packet for a form that is filled in as the one that you were shown."""
    approved = rows.approve(call.existing(or_only=True) or call.context(), batch, expires_in)
    until = clock.stamp(approved.approved_until.timestamp())
    call.say(
        approved, f"Approved {approved.rows:,} rows of {approved.packet}, version {approved.version}, until {until}."
    )


@commands
def login(
    call: Invocation,
    origin: Annotated[str, argument("ORIGIN", "The site, or the address of its login page.")],
    also: Annotated[list[str] | None, option("ORIGIN", "Another origin that the session is for.")] = None,
    user: Annotated[str | None, option("NAME", "Sign in with no window. It asks for the password.")] = None,
    state: Annotated[str | None, option("FILE", "Playwright's storage_state, or - for standard input.")] = None,
) -> None:
    """Sign in to a site, and save the session for the agent's browser."""
    (ctx := call.existing(or_only=True) or call.context()).require_operator("browser login")
    origins = [addresses.origin_of(origin) or addresses.valid_origin(origin), *map(addresses.valid_origin, also or ())]
    if user and state:
        raise BadInput("give --user or --state, not both")
    if state:
        found = parse_json(read_text(state), state)
    else:
        from perdure.browser import login  # it needs an extra

        options = control.Options.of_store(ctx.store.folder)
        if user:
            password = getpass.getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
            found = login.by_password(options, origin, user, password)
        else:
            found = login.in_a_window(options, origin, lambda text: print(text, file=sys.stderr, flush=True))
    saved = sign_ins.save(ctx, origins, found)
    control.end_challenges(ctx, saved.origins)
    submission.wake(ctx, saved.origins)
    call.say(saved, f"Saved a session for {', '.join(saved.origins)}.")


@commands
def logout(call: Invocation, origin: Annotated[str, argument("ORIGIN", "The site.")]) -> None:
    """Erase a saved session. The site itself is not told."""
    ended = sign_ins.revoke(call.existing(or_only=True) or call.context(), origin)
    call.say(ended, f"Erased the session for {', '.join(ended.origins)}.")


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
        outcome = "sent back by the site" if one.errors else _OUTCOMES.get(one.status, "not sent")
        notes = [f"row {one.row}"] if one.row else []
        notes += ["a step"] * one.step + [outcome] * (not one.step or one.status != "verified")
        notes += ["by the operator's word"] * (one.reason == "resolved")
        notes += [f"duplicates skipped: {one.skipped}"] * bool(one.skipped)
        notes += [f"screenshot {ids.short(shot.id)}" for shot in one.screenshots[-1:]]
        output.line(output.badge(one.status), one.url, (f"  {'; '.join(notes)}  {ids.short(one.id)}", "dim"))
        if one.status != "verified":
            output.line(output.UNDER, one.message)
        for error in one.errors:
            output.line(output.UNDER, f'The site: "{error}"')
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
