"""Duplicates, checks, rows and steps, on a real Chromium and a site that counts what it receives."""

import itertools
import json
import re
import shutil
import time
from urllib.parse import parse_qs

import pytest

import perdure
from perdure.actions import lifecycle
from perdure.actions.functions import Function
from perdure.actions.request import Request, id_for_key
from perdure.browser import control, receipts, rows, sign_ins
from perdure.browser.chromium import Chromium
from perdure.checks import custom
from perdure.store import behind

from forms import NAME, THANKS, change, form, receipt_of, refused, turn_on
from support import store_bytes

pytestmark = pytest.mark.slow
ERROR = '<p class="error">That name is taken</p>'


def names(site):
    return [parse_qs(body.decode())["name"][0] for _, body in site.received]


def keeping(site, refuses=lambda name: None):
    """Makes the site keep what it does not refuse, and list that. Returns a check that finds a name there."""
    kept = []

    def answer(handler):
        if (refusal := refuses(name := names(site)[-1])) is None:
            kept.append({"name": name})
        handler.reply(refusal or "Saved")

    site.answers["/form"] = answer
    site.pages["/kept"] = lambda handler: handler.reply(json.dumps(kept), Content_Type="application/json")
    return kept, [f"http {site.origin}/kept where.name={{fact.name}} count=1"]


# Duplicates


def test_other_values_are_sent_and_the_same_are_not_whatever_the_page_rotates(visit, site):
    nonces = itertools.count()

    def page(handler):
        handler.reply(form(f'{NAME}<input type="hidden" name="nonce" value="{next(nonces)}">'))

    sent = {}
    for name in ("Acme", "Globex"):
        change(visit, facts={"name": name})
        visit.fill(page)
        sent[name] = visit.submit()
    change(visit, facts={"name": "Acme"})
    visit.fill(page)
    again = visit("submit", "Send")
    assert (names(site), [one.status for one in sent.values()]) == (["Acme", "Globex"], ["verified"] * 2)
    assert (again.action, again.duplicate_of) == (None, sent["Acme"].id)
    assert f"before, with other values: {sent['Acme'].id[:9]}" in sent["Globex"].command
    shots = [[shot.what.split()[0] for shot in one.screenshots] for one in receipts.listed(visit.ctx)[-2:]]
    assert shots == [["opened", "typed", "before", "before", "after"]] * 2


def test_a_script_that_draws_its_form_anew_does_not_make_the_same_values_new(visit, site):
    again = f"document.body.append('{THANKS}'); this.innerHTML += '<input type=hidden name=next value=2>'"
    post = f"fetch('/form', {{method: 'POST'}}).then(() => {{{again}}})"
    visit.fill(form(attributes=f'onsubmit="event.preventDefault(); {post}"'))
    first = visit.submit()
    visit.call("observe")
    visit("type", "Name", fact="name")
    assert (visit("submit", "Send").duplicate_of, len(site.received)) == (first.id, 1)


def test_addresses_that_differ_only_in_a_masked_value_are_two_forms(visit, site):
    for token in ("Zq7x9Lm2" * 3, "Hb4k8Wn5" * 3):
        visit.fill(form() + f"<script>history.replaceState(null, '', '/form?auth={token}')</script>")
        action = visit.submit()
        assert (action.status, token in action.key) == ("verified", False)
    assert len(site.received) == 2


def test_a_key_of_the_first_release_stops_what_it_sent_and_nothing_else(visit, site):
    class Released(Function):
        def describe(self, **_):
            return '"Send": POST "…"\n= "Name": "Adá Example" (name)\nform state 0'

    key = f"browser:{visit.packet}:{site.origin}/form"
    check = custom.Custom("perdure.confirmation", args=[id_for_key(visit.ctx, key)])
    old = Request(intent="Submit", tool=Released(bool), checks=[check], key=key, at_most_once=True, in_flight=0)
    old = lifecycle.act(visit.ctx, old)
    visit.agent.resolve(old.id, happened=True)
    control.arm(visit.ctx, "1h")
    visit.fill()
    assert visit("submit", "Send").duplicate_of == old.id
    change(visit, facts={"name": "Globex"})
    visit.fill()
    assert (visit.submit().status, names(site)) == ("verified", ["Globex"])


def test_a_value_by_reference_reaches_the_site_and_no_file_of_the_store(visit, site, monkeypatch, tmp_path):
    change(visit, env={"name": "CLIENT_NAME"})
    with refused("missing_fact") as caught:
        visit.fill()
    assert "CLIENT_NAME" in str(caught.value)
    for value in ("Quentin Zeb", "Xavier Yul"):
        monkeypatch.setenv("CLIENT_NAME", value)
        assert "holds name = [masked]" in visit.fill()
        assert visit.submit().status == "verified"
    visit.fill()
    assert visit("submit", "Send").duplicate_of and names(site) == ["Quentin Zeb", "Xavier Yul"]
    held = store_bytes(visit.ctx.store.folder) + str(visit.told).encode()
    assert b"Quentin" not in held and b"Xavier" not in held

    (visit.ctx.store.folder / "private/key").unlink()  # as in a restored store, which cannot tell the values apart
    visit.fill()
    assert "Nothing was sent" in visit("submit", "Send").text and len(site.received) == 2


@pytest.mark.parametrize(
    "page",
    [
        f'<form method="post">{NAME}<input type="image" name="go" alt="Send" width="60" height="30"></form>',
        form(NAME + '<textarea name="a=b">c=d\ne</textarea>', 'method="post" enctype="text/plain"'),
    ],
    ids=["an image button", "text/plain"],
)
def test_other_ways_to_send_a_form_are_compared_too(visit, site, page):
    visit.fill(page.replace("<form", "<form onsubmit=\"this.name.value = 'Eve'\""))
    assert (visit.submit().status, site.received) == ("refuted", [])
    visit.fill(page)
    assert (visit.submit().status, len(site.received)) == ("verified", 1)


# Checks and errors


def test_errors_with_no_check_are_shown_and_only_the_operator_allows_mended_values(visit, site):
    site.answers["/form"] = ERROR + form()
    visit.fill()
    first = visit.submit()
    assert (first.status, receipt_of(visit).errors) == ("unknown", ["That name is taken"])
    assert 'error: "That name is taken"' in visit.told[-1] and "taken" not in first.message
    del site.answers["/form"]
    change(visit, facts={"name": "Bo"})
    visit("type", "Name", fact="name")
    assert (visit("submit", "Send").action.id, len(site.received)) == (first.id, 1)
    visit.agent.resolve(first.id, happened=False)
    assert visit.submit().status == "verified"


def test_a_value_by_reference_that_a_check_reads_back_is_masked(visit, site, monkeypatch):
    keeping(site)
    monkeypatch.setenv("CLIENT_NAME", "Winifred Vane")
    change(visit, env={"name": "CLIENT_NAME"}, expect=[f"http {site.origin}/kept contains=name fact=clients"])
    visit.fill()
    action = visit.submit()
    assert (action.status, "[masked]" in action.evidence[0].seen) == ("verified", True)
    assert b"Winifred" not in store_bytes(visit.ctx.store.folder)


def test_a_check_that_misses_what_the_site_took_never_allows_a_repeat(visit, site):
    keeping(site)
    change(visit, expect=[f"http {site.origin}/kept where.name=Misspelt count=1"])
    visit.fill()
    assert visit.submit().status == "unknown"
    visit.fill()
    assert (visit("submit", "Send").action.status, len(site.received)) == ("unknown", 1)


def test_an_answer_that_is_lost_is_settled_by_the_check(visit, site):
    kept, expect = keeping(site)
    change(visit, expect=expect)
    site.answers["/form"] = lambda handler: setattr(handler, "close_connection", True)
    visit.fill()
    lost = visit.submit()
    assert (lost.status, lost.reason) == ("unknown", "in_flight")
    kept.append({"name": "Adá Example"})
    visit.fill()
    assert visit("submit", "Send").duplicate_of == lost.id
    assert (receipt_of(visit).status, len(site.received)) == ("verified", 1)


def test_a_check_that_cannot_be_read_sends_nothing_and_a_counter_verifies(visit, site):
    keeping(site)
    site.pages["/count"] = lambda handler: handler.reply("Down", 503)
    change(visit, expect=[f"http {site.origin}/count changes_by=1"])
    control.arm(visit.ctx, "1h")
    visit.fill()
    with refused("check_unreadable"):
        visit("submit", "Send")
    site.pages["/count"] = lambda handler: handler.reply(str(len(site.received)))
    assert (visit.submit().status, len(site.received)) == ("verified", 1)


def test_errors_count_after_a_redirect_back_and_from_a_script_but_a_standing_warning_does_not(visit, site):
    _, expect = keeping(site)
    change(visit, expect=expect)
    site.answers["/form"] = lambda handler: handler.reply("", 303, Location="/form")
    visit.fill()
    site.pages["/form"] = ERROR + form()
    assert visit.submit().status == "refuted"

    site.answers["/api"] = lambda handler: handler.reply(ERROR, 422)
    post = "fetch('/api', {method: 'POST'}).then(a => a.text()).then(t => this.insertAdjacentHTML('afterend', t))"
    visit.fill(form(attributes=f'onsubmit="event.preventDefault(); {post}"'), "/script")
    assert (visit.submit().status, receipts.listed(visit.ctx)[-1].errors) == ("refuted", ["That name is taken"])

    site.answers["/warned"] = warned = '<p class="text-danger">This is the live system</p>' + form()
    visit.fill(warned, "/warned")
    assert visit.submit().status == "unknown"


def test_an_answer_is_judged_only_once_all_of_it_has_come(visit, site):
    def in_two_parts(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Shop</p>".ljust(2000))
        time.sleep(2)  # a slow site; the verdict does not depend on how slow
        handler.wfile.write((ERROR + form()).encode())
        handler.close_connection = True

    change(visit, expect=keeping(site, lambda _: in_two_parts)[1])
    visit.fill()
    assert (visit.submit().status, receipt_of(visit).errors) == ("refuted", ["That name is taken"])


# Rows


def with_rows(visit, tmp_path, text, **more):
    (tmp_path / "rows.csv").write_text(text)
    change(visit, rows=tmp_path / "rows.csv", without=[] if more.pop("again", False) else ["name"], **more)
    control.arm(visit.ctx, "1h")


def states(visit):
    return next(one.states for one in receipts.progress(visit.ctx) if one.packet == visit.packet)


def test_one_approval_covers_the_rows_and_the_layout_that_were_shown_and_no_others(visit, site, tmp_path):
    kept, expect = keeping(site, lambda name: ERROR + form() if name == "Cy" else None)
    kept.append({"name": "Bo"})
    with_rows(visit, tmp_path, "name,note\nAl,a\nBo,b\nCy,c\nDi,\nEd,e\nFay,f\n", expect=expect)
    page = form(NAME + '<label>Note <input name="note"></label><input type="hidden" name="fee" value="0">')

    def send(page=page, note="note"):
        visit.fill(page)
        if note:
            visit("type", "Note", fact=note)
        return visit("submit", "Send").action

    assert send().reason == "approval"
    with pytest.raises(perdure.Forbidden):
        rows.approve(visit.agent.restricted()._ctx, batch := receipt_of(visit).batch, "1h")
    rows.approve(visit.ctx, batch, "1h")
    assert [visit("submit", "Send").action.status, send().status, send(note=None).status] == [
        *("verified", "refuted", "verified")
    ]
    strays = [send(note=None), send(note="name"), send(page.replace('value="0"', 'value="9"'))]
    assert [one.reason for one in strays] == ["approval"] * 3
    assert send().status == "verified"
    assert [*states(visit).values()] == ["submitted", "already there", "rejected", "submitted", "submitted", "to send"]

    with_rows(visit, tmp_path, "name,note\nAl,a\nMallory,f\n", again=True)
    assert send().reason == "approval"
    with pytest.raises(perdure.WrongState, match="has changed"):
        rows.approve(visit.ctx, batch, "1h")
    assert names(site) == ["Al", "Cy", "Di", "Ed"]


def test_a_row_that_was_denied_or_does_not_fit_is_passed_over(visit, site, tmp_path):
    with_rows(visit, tmp_path, "name,day\nAl,2030-01-02\nBo,3/4/2030\nCy,2030-01-05\n")
    page = form(NAME + '<label>Day <input type="date" name="day"></label>')
    visit.fill(page)
    visit("type", "Day", fact="day")
    visit.agent.deny(visit("submit", "Send").action.id)
    rows.approve(visit.ctx, receipt_of(visit).batch, "1h")
    assert visit("submit", "Send").action.reason == "denied"
    visit.fill(page)
    with refused("value_rejected"):
        visit("type", "Day", fact="day")
    visit.fill(page)
    visit("type", "Day", fact="day")
    assert visit("submit", "Send").action.status == "verified"
    assert "No row is left to send. Rows denied: 1; bad: 2; submitted: 3." in visit.open(page)
    assert names(site) == ["Cy"]


def test_a_sensitive_cell_reaches_only_the_site_and_no_change_to_the_file_sends_a_row_again(visit, site, tmp_path):
    def send(text=""):
        if text:
            with_rows(visit, tmp_path, text, again=True)
        fields = f'{NAME}<label>IBAN <input name="iban"></label><input type="hidden" name="n" value="{len(text)}">'
        visit.fill(f"Others have DE22 0202 {form(fields)}")
        visit("type", "IBAN", fact="iban")
        return visit("submit", "Send")

    with_rows(visit, tmp_path, "name,iban\nAl,DE11-0101\nAl,DE22-0202\n", sensitive_columns=["iban"])
    assert '= "IBAN": [masked] (iban)' in send().action.command
    rows.approve(visit.ctx, receipt_of(visit).batch, "1h")
    sent = [visit("submit", "Send").action, send().action]
    assert [parse_qs(body.decode())["iban"] for _, body in site.received] == [["DE11-0101"], ["DE22-0202"]]
    visit.agent.backup(tmp_path / "backup")
    held = store_bytes(tmp_path / "backup") + str(visit.told).encode()
    assert not re.search(rb"DE11.0101|DE22.0202", held)

    shots = set()
    for other in ("DE11 0101", "DE22 0202"):
        visit.open(f"<p>{other}</p>")
        shots.add(receipts.status(visit.ctx).last_screenshot.sha256)
    assert len(shots) == 1  # no pixel depends on the value

    assert send("done,name,iban\nyes,Al,DE22-0202\n").duplicate_of == sent[1].id
    shutil.rmtree(visit.ctx.store.folder / "private")  # as in a restored store
    assert "Nothing was sent. This packet went" in send("name,iban\nAl,DE11-0101\n").text
    assert len(site.received) == 2


def searching(visit, site, tmp_path, text, finds):
    """Rows under an approved batch, whose check searches by `finds`. The site loses Al, and the first is sent."""

    def drop(handler):
        handler.close_connection = True

    def find(handler):
        handler.reply(str(sum(finds(handler.path.partition("=")[2], one["name"]) for one in kept)))

    kept, _ = keeping(site, {"Al": drop}.get)
    site.pages["/find"] = find
    turn_on(visit.agent, in_flight=0)
    with_rows(visit, tmp_path, text, expect=[f"http {site.origin}/find?q={{fact.name}} equals=1"])
    visit.fill()
    visit("submit", "Send")
    rows.approve(visit.ctx, receipt_of(visit).batch, "1h")
    return visit("submit", "Send").action


def test_a_row_that_was_lost_is_not_verified_by_the_record_of_another(visit, site, tmp_path):
    assert searching(visit, site, tmp_path, "name\nAl\nAlan\n", lambda asked, name: asked in name).status == "refuted"
    for row in (2, 1):
        visit.call("open", url=f"{site.origin}/form", row=row)
        visit("type", "Name", fact="name")
        if row == 2:
            assert visit("submit", "Send").action.status == "verified"
    with refused("already_there") as caught:
        visit("submit", "Send")
    assert "may be finding row 2" in str(caught.value) and states(visit) == {1: "bad", 2: "submitted"}


def test_a_lost_row_asks_again_once_the_check_has_missed_one_that_the_site_took(visit, site, tmp_path):
    first = searching(visit, site, tmp_path, "name\nBo\ncy\nAl\n", lambda asked, name: asked == name.title())
    outcomes = [first]
    for _ in range(3):
        visit.fill()
        outcomes.append(visit("submit", "Send").action)
    assert [one.status for one in outcomes] == ["verified", "unknown", "refuted", "blocked"]
    assert names(site) == ["Bo", "cy", "Al"]


def test_an_approval_from_before_a_restore_sends_nothing(visit, site):
    control.arm(visit.ctx, "1h")
    visit.fill()
    visit.agent.approve(visit("submit", "Send").action.id)
    behind.declare(visit.ctx.store)
    try:
        asked = visit("submit", "Send").action
    finally:
        behind.catch_up(visit.ctx.store)
    assert (asked.reason, site.received) == ("approval", []) and "This store is a copy" in asked.command


# Steps


def test_each_step_is_approved_and_the_last_is_known_by_the_values_of_all(visit, site):
    first = f'<form method="post">{NAME}<button>Next</button></form>'
    site.answers["/form"] = form('<input type="hidden" name="name" value="-">', 'method="post" action="/last"')
    change(visit, steps=["next"])
    visit.fill(first)
    assert visit.submit("Next").status == "verified"
    assert not receipt_of(visit).submitted
    visit.fill(first)  # as after a restart
    assert visit("submit", "Next").action.status == "verified"
    done = visit.submit()
    assert done.status == "verified" and '"Adá Example" (name, in an earlier step)' in done.command

    visit.fill(first)
    assert visit("submit", "Next").duplicate_of == done.id
    change(visit, facts={"name": "Bo"})
    visit.fill(first)
    assert (visit.submit("Next").status, visit.submit().status) == ("verified", "verified")
    assert [path for path, _ in site.received].count("/last") == 2


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ('<div class="captcha">Prove it</div>' + form('<input name="user"><input type="password">'), "unknown"),
        (form('<input name="user"><input type="password"><input autocomplete="one-time-code">'), "unknown"),
        ('<p class="error">It went wrong</p>' + form('<input name="q">', ""), "unknown"),
        (form('<input name="city"><span class="text-danger">* Required</span>'), "verified"),
    ],
    ids=["login with a CAPTCHA", "login with a code", "error with a search box", "required field"],
)
def test_not_every_new_form_is_the_next_step(visit, site, answer, status):
    site.answers["/form"] = answer
    change(visit, steps=["Send"])
    visit.fill()
    turn_on(visit.agent, timeout=3 if status == "unknown" else 20)  # there it waits for the step
    assert visit.submit().status == status


def test_a_captcha_that_is_new_beside_the_forms_own_code_confirms_nothing(visit, site):
    asking = form(NAME + '<input autocomplete="one-time-code">')
    site.answers["/form"] = 'It is saved once you solve this<div class="captcha">Prove it</div>' + asking
    change(visit, confirmation="saved")
    with refused("handed_over"):
        visit.open(asking)
    control.resume(visit.ctx)
    visit.call("observe")
    visit("type", "Name", fact="name")
    turn_on(visit.agent, timeout=3)
    assert visit.submit().status == "unknown"


def test_an_error_that_comes_just_after_a_look_at_the_page_confirms_nothing(visit, site, monkeypatch):
    def then_the_error(browser, observe=Chromium.observe):
        page = observe(browser)
        if site.received:
            browser.call(
                lambda: browser.page.evaluate("document.body.innerHTML = '<p class=error>It was not saved</p>'")
            )
        return page

    change(visit, confirmation="saved")
    site.answers["/form"] = "One moment"
    visit.fill()
    monkeypatch.setattr(Chromium, "observe", then_the_error)
    turn_on(visit.agent, timeout=3)
    assert visit.submit().status == "unknown"


def test_a_step_that_was_the_end_of_its_form_is_not_sent_again(visit, site):
    change(visit, steps=["Send"])
    visit.fill()
    first = visit.submit()
    assert receipt_of(visit).submitted and THANKS in first.evidence[0].seen
    visit.fill()
    assert (visit("submit", "Send").duplicate_of, len(site.received)) == (first.id, 1)


# Sessions


def test_a_session_in_local_storage_is_loaded_masked_and_kept_up(visit, site):
    def state(token):
        return {"cookies": [], "origins": [{"origin": site.origin, "localStorage": [{"name": "t", "value": token}]}]}

    sign_ins.save(visit.ctx, [site.origin], state("first-of-two-values"))
    script = "<script>document.write('Has ' + localStorage.t); localStorage.t = 'second'</script>"
    assert "Has [masked]" in visit.fill(form() + script)
    assert visit.submit().status == "verified"
    assert sign_ins.state_of(visit.ctx, sign_ins.of_origin(visit.ctx, site.origin)) == state("second")
    assert site.asked == ["/form"]
