"""Each decision, made in Chromium, and then read back through the library."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import chromium
from looping import ONE_FILE, pursue, write
from serving import ScriptedDaemon, furnish, opened, served

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)
BOT = "/agents/release-bot"


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as launched:
        yield launched


@pytest.fixture
def console(browser, home):
    made, daemon, faults = furnish(home), ScriptedDaemon(), []
    with (
        served(home, daemon) as server,
        opened(home, "release-bot") as bot,
        browser.new_context(base_url=server.address) as context,
    ):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda one: "Content Security Policy" in one.text and faults.append(one.text))
        page.on("request", lambda one: one.url.startswith(server.address) or faults.append(one.url))
        page.goto(server.sign_in)
        expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
        yield SimpleNamespace(page=page, made=made, server=server, bot=bot, daemon=daemon)
    assert faults == []


def press(within, label, *, confirm=False):
    within.get_by_role("button", name=label, exact=True).click()
    if confirm:
        within.page.get_by_role("dialog").get_by_role("button", name=label).click()


def decide(page, record, label, *, confirm=False):
    press(card := page.locator(f"#needs #{record.id}"), label, confirm=confirm)
    expect(card).to_have_count(0)


def test_saying_yes_to_each_kind(console, home):
    page, made, bot = console.page, console.made, console.bot
    expect(page.locator(f"#{made.approval.id}")).to_contain_text(made.approval.command)
    expect(page.locator(f"#{made.approval.id}")).to_contain_text("file site/VERSION equals 42")
    decide(page, made.approval, "Approve once")
    decide(page, made.unknown, "It happened", confirm=True)
    decide(page, made.proposed, "Accept")
    decide(page, made.identity, "Accept")
    decide(page, made.pending, "Admit")
    decide(page, made.doubt, "It is still true")
    expect(page.get_by_role("heading", name="All clear")).to_be_visible()

    assert made.publish(bot) and made.publish(bot).replayed
    assert (home / "deploy.log").read_text() == "published\n"
    assert {goal.id: goal.status for goal in bot.goals()}[made.proposed.id] == "active"
    assert bot.identity().value == made.identity.value
    assert (bot.memory(made.doubt.id).status, bot.memory(made.doubt.id).doubt) == ("stated", None)
    with opened(home, "billing") as billing, opened(home, "support") as support:
        assert [one.id for one in billing.actions("verified")] == [made.unknown.id]
        assert [one.id for one in support.scoped("acme").recall("refunds")] == [made.pending.id]


def test_saying_no_to_each_kind_on_a_phone(console, home):
    page, made, bot = console.page, console.made, console.bot
    page.set_viewport_size({"width": 360, "height": 740})
    decide(page, made.approval, "Deny")
    decide(page, made.unknown, "It did not happen", confirm=True)
    decide(page, made.proposed, "Decline")
    decide(page, made.identity, "Decline")
    decide(page, made.pending, "Reject")
    decide(page, made.doubt, "Retract", confirm=True)

    assert made.publish(bot).reason == "denied" and not (home / "deploy.log").exists()
    assert {goal.id: goal.status for goal in bot.goals()}[made.proposed.id] == "abandoned"
    assert bot.identity().version == 1
    assert bot.memory(made.doubt.id).status == "refuted"
    with opened(home, "billing") as billing, opened(home, "support") as support:
        assert billing.act("Email it", bool, key=made.unknown.key, expect=[]).attempts == 2
        assert support.scoped("acme").memory(made.pending.id).status == "refuted"


def test_a_request_that_changed_under_the_page_is_not_approved(console):
    page, made, bot = console.page, console.made, console.bot
    bot.act(made.approval.intent, "echo something else", key="publish-42", expect=made.approval.checks, approve=True)
    expect(page.get_by_role("button", name="This list has changed")).to_be_visible()
    expect(card := page.locator(f"#{made.approval.id}")).to_contain_text(made.approval.command)
    press(card, "Approve once")
    expect(page.get_by_role("status")).to_contain_text("has changed since it was shown")
    expect(card).to_contain_text("echo something else")
    assert bot.actions("blocked")[0].approved_until is None


def test_deciding_by_keyboard_alone(console):
    page, made, bot = console.page, console.made, console.bot

    def tab_to(label):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == label:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {label}")

    tab_to("Skip to the content")
    tab_to("Approve once")
    expect(page.locator(f"#{made.approval.id}")).to_have_count(0)
    tab_to("Retract")
    expect(page.get_by_role("dialog").get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    page.goto(f"{BOT}/memory")
    page.keyboard.press("/")
    page.keyboard.type("migration\n")
    expect(page.locator(".row")).to_have_count(1)
    assert bot.actions("blocked")[0].approved_until and bot.memory(made.doubt.id).status == "unverified"


def test_the_timeline_follows_an_action_as_it_happens(console, home):
    page, bot = console.page, console.bot
    page.goto(f"{BOT}/timeline")
    action = bot.intend("Warm the cache", expect=["file warm equals=yes"])
    expect(row := page.locator(f"#{action.id}")).to_contain_text("running")
    (home / "warm").write_text("not quite")
    bot.settle(action)
    for words in ("refuted", "Expectedyes", "Sawnot quite"):
        expect(row).to_contain_text(words)


def test_restoring_one_path_then_all_then_taking_it_back(console, home):
    page, dialog, undo = console.page, console.page.get_by_role("dialog"), []

    def restore(within, label, path):
        press(within, label)
        expect(dialog).to_contain_text(path)
        press(dialog, label)
        expect(dialog).to_contain_text("To take this back")
        expect(dialog).to_contain_text(path)
        told = dialog.inner_text()
        undo.append(dialog.get_by_role("link").evaluate("link => link.href"))
        press(dialog, "Close")
        return told

    page.goto(f"{BOT}/checkpoints")
    page.get_by_role("link", name="Compare").click()
    expect(config := page.locator(".patch", has_text="config.json")).to_contain_text('+  "cache": "off"')
    restore(config, "Restore this", "config.json")
    assert '"on"' in (home / "config.json").read_text() and not (home / "NOTES.md").exists()
    assert "Publish release 41" in restore(page.locator("main"), "Restore all", "site/VERSION")
    expect(page.get_by_role("heading", name="The files match")).to_be_visible()
    assert (home / "site/VERSION").read_text() == "40\n"
    page.goto(undo[-1])
    restore(page.locator("main"), "Restore all", "site/VERSION")
    assert (home / "site/VERSION").read_text() == "41\n"


def test_the_decisions_on_a_records_own_page(console, home, site):
    page, made, bot = console.page, console.made, console.bot
    main, told = page.locator("main"), page.get_by_role("status")
    page.goto(f"/records/{made.decision.id}")
    expect(page.locator(".relation")).to_have_text(["rests on", "earned by"])
    page.get_by_role("link", name="site.version is 41").click()
    (home / "site/VERSION").write_text("39")
    press(main, "Recheck")
    expect(told).to_contain_text("changed")
    assert bot.get("site.version").value == "39" and bot.memory(made.decision.id).doubt

    page.goto(f"/records/{made.decision.id}")
    press(main, "Forget", confirm=True)
    expect(page.get_by_role("dialog")).to_contain_text("Out of perdure's reach")
    assert bot.memory(made.decision.id).status == "forgotten"

    page.goto(f"/records/{made.interrupted}")
    (home / "ledger.csv").write_text("1")
    press(main, "Settle it now")
    expect(told).to_contain_text("Verified: Export the ledger")

    site.pages["/queue"] = 200, "empty"
    unread = bot.act(
        "Fill the queue",
        lambda: site.pages.update({"/queue": (503, "busy")}),
        expect=[{"http": f"{site.url}/queue", "equals": "full"}],
    )
    page.goto(f"/records/{unread.id}")
    site.pages["/queue"] = 200, "full"
    press(main, "Check again")
    expect(told).to_contain_text("Verified: Fill the queue")

    page.goto(f"/records/{made.goal.id}")
    press(main, "Abandon")
    page.get_by_label("Why?").fill("Not this week")
    page.keyboard.press("Enter")
    expect(told).to_contain_text("Abandoned")
    assert {goal.id: goal.reason for goal in bot.goals()}[made.goal.id] == "Not this week"


def test_a_message_and_the_workers_controls(console):
    page = console.page
    page.goto(BOT)
    page.get_by_label("A message to the agent").fill("Hold the release")
    press(page.locator("main"), "Send")
    expect(page.locator("#mail")).to_contain_text("Hold the release")
    assert [(one.text, one.source) for one in console.bot.inbox()] == [("Hold the release", "user")]
    for label, state in (("Run now", "running"), ("Stop", "stopping"), ("Kill", "stopped"), ("Start", "running")):
        press(page.locator("main"), label)
        expect(page.locator(".row .lead").first).to_have_text(state)
        assert console.daemon.known["release"].state == state


def test_the_link_works_once_and_signing_out_ends_its_token(console, browser):
    page, server = console.page, console.server
    page.goto(server.sign_in)
    expect(page.get_by_role("heading", name="Needs you")).to_be_visible()
    with browser.new_context() as another:
        (stranger := another.new_page()).goto(server.sign_in)
        expect(stranger.get_by_role("alert")).to_contain_text("works only once")
        stranger.goto(server.address + "/agents")
        stranger.get_by_label("The operator's token").fill(server.token(read_only=True))
        stranger.keyboard.press("Enter")
        stranger.get_by_role("link", name="4 for you").click()
        expect(stranger.get_by_text(console.made.approval.command)).to_be_visible()
        expect(stranger.get_by_role("button", name="Approve once")).to_be_hidden()
    token = page.evaluate("localStorage.token")
    press(page.locator("body"), "Sign out")
    expect(page.get_by_role("heading", name="Sign in to perdure")).to_be_visible()
    assert server.ask("GET", "/health", token=token).status_code == 401


def test_every_page_fits_a_phone_and_follows_the_theme(console):
    page, made = console.page, console.made
    console.bot.act("x" * 500, ["echo", "y" * 500], expect=[{"file": "z" * 200}], approve=True)
    page.set_viewport_size({"width": 320, "height": 640})
    tabs = ("", "/timeline", "/memory", "/goals", "/checkpoints", f"/checkpoints/{made.checkpoint.id}", "/briefing")
    for path in (
        "/",
        "/agents",
        "/tasks",
        "/tasks/release",
        f"/records/{made.decision.id}",
        *(BOT + tab for tab in tabs),
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    press(page.locator("body"), "Switch between light and dark")
    page.reload()
    assert background() == light


def test_a_run_that_fell_short_is_dismissed(console, home):
    report = pursue(home, ONE_FILE, max_rounds=1)
    console.page.reload()
    decide(console.page, report, "Dismiss")
    assert console.server.get("/needs")["run"] == 0


def test_a_models_question_is_answered_in_a_box_that_keeps_its_draft(console, home):
    page, question = (
        console.page,
        pursue(home, ONE_FILE, {"tool": "ask", "question": "Which region?"}).latest[-1].action,
    )
    page.reload()
    page.get_by_label("Your answer").fill("eu-west")
    decide(page, console.made.identity, "Decline")
    expect(page.get_by_label("Your answer")).to_have_value("eu-west")
    decide(page, question, "Answer")
    told = "".join(pursue(home, ONE_FILE, write("a.txt", "1")).told)
    assert "eu-west" in told and "says yes" not in told


def test_a_records_page_follows_it_after_the_decision(console):
    page, made = console.page, console.made
    page.goto(f"/records/{made.approval.id}")
    press(page.locator("main"), "Approve once")
    expect(page.locator("#record")).to_contain_text("repeat the command or the call")
    made.publish(console.bot)
    expect(page.locator("#record .badge")).to_have_text("verified")
    expect(page.locator("#record button")).to_have_count(0)


def test_a_log_opens_at_its_end_and_stays_where_it_is_scrolled_to(console):
    page, lines = console.page, [f"line {number}" for number in range(200)]
    console.daemon.logs = lambda name, **_: lines
    page.goto("/tasks/release")
    log = page.locator("#log-lines")
    edge = "(box, side) => Math.abs(box.firstChild.getBoundingClientRect()[side] - box.getBoundingClientRect()[side])"
    assert log.evaluate(edge, "bottom") < 30
    expect(log).to_be_in_viewport(ratio=1)
    log.evaluate("box => box.scrollTop = -box.scrollHeight")
    lines.append("one more")
    expect(log).to_contain_text("one more")
    assert log.evaluate(edge, "top") < 30


def test_a_task_with_a_spent_budget_is_not_said_to_have_started(console):
    page, asked, start = console.page, [], console.daemon.start
    console.daemon._set("release", budget_spent=True)
    page.goto("/tasks/release")
    press(page.locator("main"), "Check its goal")
    expect(page.get_by_role("status")).to_contain_text("budget is spent")
    console.daemon._set("release", state="idle")
    console.daemon.start = lambda name, fresh: asked.append(fresh) or start(name)
    page.reload()
    press(page.locator("main"), "Start afresh", confirm=True)
    expect(page.locator(".row .lead")).to_have_text("running")
    assert asked == [True]


def test_signing_out_says_so_if_the_server_does_not_answer(console):
    page = console.page
    token = page.evaluate("localStorage.token")
    page.context.set_offline(True)
    press(page.locator("body"), "Sign out")
    expect(page.get_by_role("status")).to_contain_text("You are still signed in")
    page.context.set_offline(False)
    press(page.locator("body"), "Sign out")
    expect(page.get_by_role("heading", name="Sign in to perdure")).to_be_visible()
    assert console.server.ask("GET", "/health", token=token).status_code == 401
