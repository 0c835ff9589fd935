"""Packets, and the operator's hand on the browser. Nothing here starts Chromium."""

import hashlib
import json
import shutil
import stat

import pytest

import perdure
from perdure import browser, loop
from perdure.browser import addresses, attachments, control, packets, receipts, rows, sensitive, sign_ins, templates
from perdure.browser.pages import Mask
from perdure.documents import versions
from perdure.integrations.mcp import server
from perdure.store import behind
from perdure.store.tables import blobs, documents

from forms import PASSPORT, approve_packet, turn_on
from handoffs import carry, opened, resealed
from looping import ONE_FILE, calls, model_server, pursue
from mcp_clients import TOOLS, Model
from serving import served
from support import store_bytes

ORIGIN = "https://jobs.example"
AS_AGENT = {"PERDURE_ROLE": "agent"}


def of_the_browser(names):
    return [name.removeprefix("browser_") for name in names if name.startswith("browser_")]


def values_of(agent, name="ada", row=None):
    return sensitive.values(agent._ctx, packets.approved(agent._ctx, name), row)


def holders(folder, text):
    return [one for one in folder.rglob("*") if one.is_file() and text.encode() in one.read_bytes()]


def furnish(agent, home):
    (home / "cv").write_text("my life")
    approve_packet(agent, ORIGIN, files={"cv": home / "cv"})
    (home / "cv").unlink()
    attachments.keep(agent._ctx, documents.SCREENSHOT, "page", b"pixels", packet="ada", url=ORIGIN, what="typed")
    control.ask(agent._ctx, "ada", ORIGIN, fact="salary", label="Pay", is_file=False)
    control.arm(agent._ctx, "1h")
    return documents.contents(agent._ctx.store)


def test_a_packet_is_a_draft_until_approved_and_never_shows_a_sensitive_value(cli, agent):
    words = ["--origin", "HTTPS://Jobs.Example:443/", "--fact", "name=Ada", "--sensitive", "passport=-", "--json"]
    draft = cli("packet", "set", "ada", *words, stdin=PASSPORT).json
    assert (draft["status"], draft["origins"], draft["facts"]["passport"]) == ("draft", [ORIGIN], "[masked]")
    assert packets.every_approved(agent._ctx) == []
    shown = [cli("approve", draft["id"], "--json").out, cli("packet", "show", "ada").out, str(agent.why(draft["id"]))]
    assert values_of(agent) == {"passport": PASSPORT}
    assert not any(PASSPORT in text or hashlib.sha256(PASSPORT.encode()).hexdigest() in text for text in shown)


def test_a_sensitive_value_is_only_in_a_private_file_which_goes_with_its_draft(agent, home):
    approve_packet(agent, ORIGIN)
    (file,) = holders(home, PASSPORT)
    assert (file.parent.name, stat.S_IMODE(file.stat().st_mode)) == ("private", 0o600)
    for visa in ("first-visa", "second-visa"):
        draft = packets.draft(agent._ctx, "ada", packets.Changes(sensitive={"visa": visa}))
    assert holders(home, "first-visa") == []
    agent.approve(draft.id)
    assert values_of(agent) == {"passport": PASSPORT, "visa": "second-visa"}
    packets.draft(agent._ctx, "ada", packets.Changes(sensitive={"visa": "third-visa"}))
    packets.revoke(agent._ctx, "ada")
    assert holders(home, "third-visa") == []


@pytest.mark.sqlite
def test_a_restored_store_says_which_values_it_lacks_and_takes_them_again(agent, home, cli, tmp_path):
    approve_packet(agent, ORIGIN)
    copy = agent.backup(tmp_path / "copy")
    assert holders(copy, PASSPORT) == []
    assert "give them again: passport" in cli("packet", "show", "ada", "--store", str(copy)).out
    with perdure.open("default", store=copy) as restored:
        assert approve_packet(restored, ORIGIN, sensitive={}).absent == ["passport"]
        assert (approve_packet(restored, ORIGIN).absent, values_of(restored)) == ([], {"passport": PASSPORT})


def test_a_value_that_the_first_release_stored_is_still_used(agent):
    ctx = agent._ctx
    with attachments.adding(ctx):
        digest = attachments.add(ctx, bytes(16) + PASSPORT.encode())
        value = {"origins": [ORIGIN], "facts": {}, "sensitive": {"passport": digest}, "files": {}, "confirmation": None}
        versions.publish(ctx, versions.draft(ctx, documents.PACKET, "ada", value | {"contents": [digest]}))
    assert values_of(agent) == {"passport": PASSPORT}
    changed = approve_packet(agent, ORIGIN, sensitive={"visa": "V-77"})
    assert (changed.in_database, values_of(agent)) == (["passport"], {"passport": PASSPORT, "visa": "V-77"})
    assert approve_packet(agent, ORIGIN).in_database == []


def test_only_the_last_draft_can_be_approved_and_none_after_a_revocation(agent):
    approve_packet(agent, ORIGIN)
    first, second = (packets.draft(agent._ctx, "ada", packets.Changes(facts={name: "1"})) for name in "ab")
    assert {"name", "a", "b"} <= second.facts.keys()
    packets.revoke(agent._ctx, "ada")
    for draft in (first, second):
        with pytest.raises(perdure.NotFound):
            agent.approve(draft.id)
    assert [one.status for one in packets.listed(agent._ctx)] == ["revoked"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"origins": []}, "named origins"),
        ({"origins": ["https://jobs.example/apply"]}, "an origin is"),
        ({"origins": ["https://*.example"]}, "an origin is"),
        ({"origins": ["file:///etc"]}, "an origin is"),
        ({"facts": {"a b": "1"}}, "the name of a fact"),
        ({"facts": {"a": "1"}, "sensitive": {"a": "2"}}, "twice"),
        ({"sensitive": {"password": "hunter22"}}, "credential"),
        ({"files": {"cv": "no such file"}}, "cannot read"),
        ({"without": ["nothing"]}, "has no fact"),
    ],
)
def test_a_bad_packet_is_refused_whole(agent, changes, said):
    with pytest.raises(perdure.BadInput, match=said):
        packets.draft(agent._ctx, "ada", packets.Changes(**{"origins": [ORIGIN]} | changes))
    assert packets.listed(agent._ctx) == []


def test_an_agent_cannot_use_the_operators_commands(cli, agent):
    for words in ("packet set a", "packet answer d1 v", "packet list", "browser arm", "browser resume"):
        assert cli(*words.split(), env=AS_AGENT).code == 4
    ctx = agent.restricted()._ctx
    for call in (control.disarm, control.hand_off, control.release, lambda ctx: packets.revoke(ctx, "a")):
        with pytest.raises(perdure.Forbidden):
            call(ctx)


def test_while_off_a_call_gets_a_typed_refusal(agent, home):
    approve_packet(agent, ORIGIN)
    model = Model(server(agent))
    assert [tool.name for tool in model.tools()] == TOOLS
    assert model.refused("browser_open", url=ORIGIN).startswith("browser_off: ")
    report = pursue(home, ONE_FILE, {"tool": "browser_open", "url": ORIGIN}, functions=[browser.Tools], max_rounds=1)
    assert report.latest[0].notes[0].startswith("browser_off: ")
    assert not [event for event in agent.log() if event.kind.startswith(("screenshot", "browser", "action"))]


def test_the_tools_follow_the_permissions_at_each_turn(agent, home):
    (home / "task.toml").write_text(ONE_FILE)
    (home / "cv").write_text("my life")
    settings, model, over_mcp = home / ".perdure/settings.toml", Model(server(agent)), []
    changes = [
        lambda: turn_on(agent),
        lambda: approve_packet(agent, ORIGIN),
        lambda: control.arm(agent._ctx, "1h"),
        lambda: approve_packet(agent, ORIGIN, files={"cv": home / "cv"}),
        lambda: control.hand_off(agent._ctx),
        lambda: control.resume(agent._ctx),
        lambda: packets.revoke(agent._ctx, "ada"),
        lambda: None,
    ]

    def reply(_request):
        over_mcp.append(of_the_browser(tool.name for tool in model.tools()))
        changes.pop(0)()
        return calls({"tool": "recall", "query": str(len(changes))})

    with model_server(*[reply] * len(changes)) as scripted:
        loop.run(home, model=scripted.url, functions=[browser.Tools], max_rounds=len(changes))
    offered = [of_the_browser(tool["function"]["name"] for tool in one["tools"]) for one in scripted.requests]
    usual = ["open", "observe", "click", "type", "select", "scroll", "wait"]
    every = [*usual, "upload", "submit"]
    assert offered == over_mcp == [[], [], usual, [*usual, "submit"], every, ["wait"], every, []]

    approve_packet(agent, ORIGIN)
    settings.write_text(settings.read_text() + '[policy]\ndeny = ["browser_type", { host = "jobs.example" }]')
    assert "type" not in of_the_browser(tool.name for tool in model.tools())
    assert model.refused("browser_open", url=ORIGIN).startswith("origin_denied: ")


def test_packets_never_cross_in_a_handoff_or_an_export(agent, home, tmp_path):
    furnish(agent, home)
    agent.export(bundle := tmp_path / "bundle.jsonl")
    with opened(tmp_path / "far") as far:
        carry(agent, far, envelope := tmp_path / "envelope")
    with opened(tmp_path / "far") as far:
        assert (packets.listed(far._ctx), control.switches(far._ctx), control.questions(far._ctx)) == ([], {}, [])
    for sent in (bundle, envelope):
        assert not any(word in sent.read_text() for word in ("jobs.example", "Example", "passport", "armed_until"))


def test_a_bundle_cannot_bring_a_packet(agent, tmp_path):
    agent.state["ada"] = {"origins": [ORIGIN]}
    agent.export(bundle := tmp_path / "bundle.jsonl")
    as_packet = lambda lines: [line | {"kind": "packet"} if line.get("type") == "document" else line for line in lines]  # noqa: E731
    bundle.write_bytes(resealed(bundle.read_bytes(), as_packet))
    with opened(tmp_path / "far") as far, pytest.raises(perdure.BadInput, match="cannot bring"):
        far.import_bundle(bundle)


@pytest.mark.parametrize("way", ["packet", "scope", "agent"])
def test_erasure_reaches_packets_and_screenshots_and_pruning_does_not(agent, home, way):
    store = agent._ctx.store
    held = furnish(agent.scoped("ada") if way == "scope" else agent, home)
    agent.prune_checkpoints(keep=0, older_than=0)
    assert len(held) == 2 and all(blobs.has(store, digest) for digest in held)
    if way == "packet":
        packets.forget(agent._ctx, "ada")
    elif way == "scope":
        agent.forget(scope="ada")
    else:
        agent.delete(confirm=agent.delete().confirmation)
    assert not any(blobs.has(store, digest) for digest in held)
    assert not any(word.encode() in store_bytes(home / ".perdure") for word in (PASSPORT, "Example", "my life", "Pay"))
    assert holders(home, PASSPORT) == []


@pytest.mark.slow(both_stores=True)
def test_the_console_asks_takes_the_answer_and_approves_the_draft(agent, home):
    approve_packet(agent, ORIGIN)
    question = control.ask(agent._ctx, "ada", ORIGIN, fact="salary", label="<b>Pay</b>", is_file=False)
    with served(home) as console:
        assert "&lt;b&gt;Pay" in console.page("/").text
        assert console.ask("POST", f"/agents/default/records/{question.id}/approve").status_code == 409
        draft = console.post(f"/agents/default/records/{question.id}/answer", {"value": "54321", "sensitive": True})
        shown = (
            console.page("/").text
            + console.page(f"/records/{draft['id']}").text
            + json.dumps(console.get("/needs/packet"))
        )
        assert "A change to the packet ada" in shown and "54321" not in shown and PASSPORT not in shown
        console.post(f"/agents/default/records/{draft['id']}/approve")
        assert not any(console.get("/needs").values())
    assert values_of(agent)["salary"] == "54321"


def test_a_model_cannot_make_a_receipt_with_checks_of_its_own(agent, home):
    (home / "there").touch()
    model = Model(server(agent))
    begun = model("intend", intent="Submit", key=f"browser:ada:{ORIGIN}/", expect=[{"file": "there"}])
    assert model("settle", id=begun["id"])["status"] == "verified"
    assert receipts.listed(agent._ctx) == []


def test_links_to_one_page_have_one_address():
    same = ["https://a.example/é?b=2&a=1", "https://A.example:443/%C3%A9/?a=1&utm_source=x&b=2#top"]
    others = ["https://a.example/é?a=2&b=2", "https://a.example/é?a=1&b=2#/step", "http://a.example/é?a=1&b=2"]
    assert [len({*map(addresses.canonical, urls)}) for urls in (same, [*same, *others])] == [1, 4]


@pytest.mark.parametrize("kind", ["values", "cells"])
def test_a_sensitive_value_is_masked_in_its_usual_spellings(kind):
    mask = Mask(**{kind: ["Zoé 12-34", "no"]})
    assert mask.finds("Zoé1234") and mask.is_carried_by("q=Zo%C3%A9+12-34") and not mask.is_carried_by("no")
    assert mask("ZOÉ 1234, Zo%C3%A9+12-34, no, note") == "[masked], [masked], [masked], note"
    assert mask.address("https://no.example/no?id=zoé1234") == "https://no.example/no?id=[masked]"


# Rows, checks and sessions


def with_csv(agent, home, data, **changes):
    (home / "rows.csv").write_bytes(data)
    return packets.draft(agent._ctx, "stock", packets.Changes(origins=[ORIGIN], rows=home / "rows.csv", **changes))


def test_a_bad_row_is_reported_and_keeps_its_number(agent, home):
    text = "Stock list\r\nSKU;Unit price\r\n007;1,50\r\n8;2;3\r\n007;1,50\r\n;\r\nCrème\r\nTotal;\r\n"
    packet = with_csv(agent, home, text.encode("cp1252"))
    assert packet.columns == ["SKU", "Unit_price"]
    assert [(row.number, row.fault or [*row.cells.values()]) for row in packet.rows] == [
        (1, ["007", "1,50"]),
        (2, "it has 3 cells, and the header has 2"),
        (3, "it repeats row 1"),
        (4, ["Crème", ""]),
        (5, "it looks like the sum of the others"),
    ]


@pytest.mark.parametrize(
    ("data", "changes", "said"),
    [
        (b"sku\n", {}, "no row that can be used"),
        (b'sku,name\n1,"open\n2,b\n', {}, "cannot be read as CSV"),
        (b"Item,,Cost\nsku,name,price\n1,a,2\n", {}, "values and no name"),
        (b"a b,a-c,a_b\n1,2,3\n", {}, "both be named"),
        (b"sku\n1\n", {"facts": {"sku": "2"}}, "is a column"),
        (b"sku\n1\n", {"expect": ["file out"]}, "tell one row from another"),
        (b"sku\n1\n", {"expect": ["sql db query='SELECT {fact.sku}'"]}, "cannot be used in `query`"),
        (b"sku\n1\n", {"expect": ["http https://{fact.sku}.example/"]}, "host"),
        (b"sku\n1\n", {"expect": ["file out contains={fact.pin}"], "env": {"pin": "PIN"}}, "not sensitive"),
        (b"sku,pin\n1,2\n", {"expect": ["file a equals={fact.pin}"], "sensitive_columns": ["pin"]}, "not sensitive"),
        (b"sku,pin\n1,2\n", {"expect": ["file a contains={fact.sku}"], "sensitive_columns": ["pin"]}, "whole records"),
        (b"sku\n1\n", {"expect": ["file a contains={fact.sku}"], "sensitive": {"pin": "2"}}, "whole records"),
        (b"sku,a_b\n1,2\n", {"expect": ["file a at=0.aB equals={fact.sku}"], "sensitive_columns": ["a_b"]}, "`a_b`"),
        (b"sku\n1\n", {"expect": ["sql db query='SELECT id FROM t' changes_by=1"], "sensitive": {"id": "2"}}, "`id`"),
        (
            b"sku\n1\n",
            {
                "expect": ["sql d query='WITH l AS (SELECT * FROM t) SELECT id FROM l' changes_by=1"],
                "sensitive": {"id": "2"},
            },
            "`id`",
        ),
        (
            b"sku,Tax ID\n1,2\n",
            {"expect": ["file a at='0.Tax ID' changes_by=1"], "sensitive_columns": ["Tax ID"]},
            "`Tax_ID`",
        ),
        (b"sku\n1\n", {"expect": ["file a at=0._pin_ changes_by=1"], "sensitive": {"pin": "2"}}, "`pin`"),
        (b"sku\n1\n", {"sensitive_columns": ["pin"]}, "lacks a column"),
        (b"sku\n1\n", {"env": {"pin": "12-34"}}, "name of an environment variable"),
        (b"sku\n1\n", {"looks": ["https://other.example"]}, "none of the packet's origins"),
        (b"sku\n1\n", {"looks": [f"DELETE {ORIGIN}"]}, "a look is"),
    ],
)
def test_rows_checks_and_looks_that_cannot_work_are_refused(agent, home, data, changes, said):
    with pytest.raises(perdure.BadInput, match=said):
        with_csv(agent, home, data, **changes)
    assert packets.listed(agent._ctx) == []


def test_a_sensitive_column_stays_so_when_its_file_is_set_again(agent, home, cli):
    assert "has no =" in cli("packet", "set", "stock", "--origin", ORIGIN, "--sensitive", "Card no").err
    with_csv(agent, home, b"name,Card no\nAl,4111-22\n", sensitive_columns=["Card no"])
    with pytest.raises(perdure.BadInput, match="lacks a column"):
        with_csv(agent, home, b"name,card\nAl,4111-22\n")
    with_csv(agent, home, b"name,Card no\nBo,\nAl,4111-22\n")
    draft = packets.draft(agent._ctx, "stock", packets.Changes(confirmation="Saved"))
    agent.approve(draft.id)
    assert [row.cells["Card_no"] for row in draft.rows] == ["", "[masked]"]
    assert values_of(agent, "stock", 2) == {"Card_no": "4111-22"}
    assert {one.parent.name for one in holders(home / ".perdure", "4111-22")} == {"private"}


def test_a_row_is_known_by_no_plain_hash_of_a_sensitive_cell_and_stays_itself_when_one_is_marked(agent, home):
    agent.approve((plain := with_csv(agent, home, b"name,pin\nAl,1\n")).id)
    assert with_csv(agent, home, b"name,pin\nAl,1\n", sensitive_columns=["pin"]).rows[0].digest == plain.rows[0].digest
    packets.forget(agent._ctx, "stock")
    assert with_csv(agent, home, b"name,pin\nAl,1\n", sensitive_columns=["pin"]).rows[0].digest != plain.rows[0].digest


@pytest.mark.sqlite
def test_a_batch_holds_in_no_copy_of_the_store_that_it_was_approved_in(agent, home, tmp_path):
    agent.approve((draft := with_csv(agent, home, b"sku\n1\n")).id)
    packet, layout = packets.approved(agent._ctx, "stock"), {"where": "", "fields": {}, "earlier": []}
    batch = rows.offer(agent._ctx, packet, layout).split()[-1]

    def is_covered(one):
        return rows.covering(one._ctx, packet, draft.rows[0], layout) == batch

    rows.approve(agent._ctx, batch, "1h")
    with perdure.open("default", store=agent.backup(tmp_path / "first")) as first:
        assert is_covered(agent) and not is_covered(first)
        rows.approve(first._ctx, batch, "1h")
        assert is_covered(first)
        second = first.backup(tmp_path / "second")
    shutil.copytree(home / ".perdure/private", second / "private")  # as when it is restored in place
    with perdure.open("default", store=second) as again:
        assert not is_covered(again)
    with perdure.open("default", store=agent.backup(tmp_path / "third")) as third:
        behind.catch_up(third._ctx.store)
        assert not is_covered(third)


def test_a_cell_stays_data_in_a_check():
    (check,) = templates.filled([{"http": ORIGIN + "/p?sku={fact.sku}", "contains": "{fact.sku}"}], {"sku": "a&b/#"})
    assert check.spec == {"http": f"{ORIGIN}/p?sku=a%26b%2F%23", "contains": "a&b/#"}


@pytest.mark.slow
def test_the_console_shows_the_rows_and_all_else_that_a_draft_allows(agent, home):
    approve_packet(agent, ORIGIN, "stock", steps=["Back"], sensitive={})
    changes = {"looks": [ORIGIN], "steps": ["Next"], "env": {"pin": "PIN"}, "without": ["Back"]}
    with_csv(agent, home, b"sku\n<b>7\n", expect=["file out contains={fact.sku}"], **changes)
    with served(home) as console:
        page = console.page("/").text
    assert all(part in page for part in ("&lt;b&gt;7", f"GET {ORIGIN}/", "Next", "Back", "$PIN", "{fact.sku}"))


def state_file(home, *domains):
    cookies = [{"name": "sid", "value": f"cookie-of-{one}", "domain": one, "path": "/"} for one in domains]
    (home / "state.json").write_text(json.dumps({"cookies": cookies, "origins": []}))
    return ["browser", "login", ORIGIN, "--state", "state.json"]


@pytest.mark.parametrize("way", ["logout", "scope", "agent"])
def test_a_session_keeps_only_its_own_cookies_and_goes_with_its_owner(cli, agent, home, way):
    scope = ["--scope", "ada"] * (way == "scope")
    agent.remember("The store is there")
    assert cli(*state_file(home, "jobs.example", "sso.example"), *scope).code == 0
    (file,) = (home / ".perdure/private").glob("d*")
    assert [one["domain"] for one in json.loads(file.read_text())["cookies"]] == ["jobs.example"]
    assert sign_ins.listed(agent.scoped("bo")._ctx) == []
    if way == "logout":
        cli("browser", "logout", ORIGIN)
    elif way == "scope":
        agent.forget(scope="ada")
    else:
        agent.delete(confirm=agent.delete().confirmation)
    assert not file.exists()


def test_a_state_that_is_of_no_use_is_refused_and_a_session_never_crosses(cli, agent, home, tmp_path):
    assert "no cookie" in cli(*(words := state_file(home, "sso.example"))).err
    (home / "state.json").write_text('{"cookies": [{"name": "sid"}]}')
    assert "no `storage_state`" in cli(*words).err
    assert cli(*state_file(home, "jobs.example"), env=AS_AGENT).code == 4
    assert cli(*words).code == 0
    with opened(tmp_path / "far") as far:
        carry(agent, far, envelope := tmp_path / "envelope")
    assert "jobs.example" not in envelope.read_text()
