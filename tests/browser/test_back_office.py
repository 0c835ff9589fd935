"""Real Django's admin, behind its login: the site of `examples/backoffice`."""

import base64
import hashlib
import json
import os
import re
import runpy
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from perdure.browser import control, receipts, sign_ins
from perdure.integrations.mcp import server

import chromium
from daemons import Daemons
from forms import Visitor, aim, approve_packet, form, refused, serving, turn_on
from looping import model_server, says
from mcp_clients import Model
from support import eventually

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/backoffice"
SERVE = "import shop, sys; print(shop.serve(shop.set_up(sys.argv[1])).origin, flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    chromium.path()
    database = tmp_path_factory.mktemp("django") / "shop.db"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-B", "-c", SERVE, database], cwd=EXAMPLE, **pipes) as process:
        origin = process.stdout.readline().strip()

        def sql(query):
            with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
                return connection.execute(query).fetchall()

        finds = f'sql {database} query="SELECT count(*) FROM shop_product WHERE sku = ?" params={{fact.sku}} equals=1'
        yield SimpleNamespace(
            origin=origin, add=f"{origin}/admin/shop/product/add/", sql=sql, finds=finds, database=database
        )


def sign_in(cli, django):
    ran = cli("browser", "login", f"{django.origin}/admin/", "--user", "clerk", stdin="only-for-this-example\n")
    assert ran.code == 0, ran.err


@pytest.mark.sqlite
def test_twenty_rows_go_in_once_each_over_https_across_two_kills(home):
    chromium.path()
    if not (shutil.which("openssl") and shutil.which("certutil")):
        pytest.skip("needs openssl and certutil; on Debian, apt-get install openssl libnss3-tools")
    (home / ".pki/nssdb").mkdir(parents=True)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -addext subjectAltName=IP:127.0.0.1 -days 2"
    for line in (f"{make} -keyout key -out cert", "certutil -d sql:.pki/nssdb -A -t C,, -n shop -i cert"):
        subprocess.run(line.split(), cwd=home, check=True, capture_output=True)
    (home / "both").write_text((home / "key").read_text() + (home / "cert").read_text())
    command = [sys.executable, EXAMPLE / "run.py", "--certificate", home / "both"]
    ran = subprocess.run(command, env=os.environ | {"HOME": str(home)}, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    counts = {"rows": 20, "valid": 19, "in Django": 19, "approvals": 1, "kills": 2, "each valid row once": True}
    assert json.loads(ran.stdout.splitlines()[-1]) == counts
    assert "https://127.0.0.1" in ran.stdout and "Price: Ensure this value is greater than or equal to 0" in ran.stdout


def test_under_the_daemon_a_session_that_expires_on_a_post_waits_for_a_sign_in(agent, home, cli, django):
    turn_on(agent)
    sign_in(cli, django)
    (home / "rows.csv").write_text("sku,name,price,supplier\nD-1,Mop,1,Acme\nD-2,Pail,2,Globex\n")
    words = ["--origin", django.origin, "--look", django.origin, "--rows", "rows.csv", "--expect", django.finds]
    cli("approve", cli("packet", "set", "stock", *words, "--json").json["id"])
    cli("browser", "arm")
    next_call, expired = runpy.run_path(EXAMPLE / "agent.py")["next_call"], []

    def reply(request):
        call = next_call(last := request["messages"][-1]["content"], django.add)
        if call["tool"] == "browser_submit" and "D-2" in last and not expired:
            expired.append(django.sql("DELETE FROM django_session"))
        return says(None, call)

    def waiting():
        daemons.until("enter", "waiting")
        return cli("browser", "receipts", "--json").json[-1]

    daemons, held = Daemons(home), "SELECT sku FROM shop_product WHERE sku LIKE 'D-%'"
    with model_server(*[reply] * 60) as served:
        done = f'{{ sql = "{django.database}", query = "{held}", count = 2 }}'
        (home / "enter.toml").write_text(f'goal = "Enter"\ndone = [{done}]\n[model]\nname = "{served.url}"\n')
        try:
            daemons.serve("enter.toml")
            cli("browser", "approve-rows", waiting()["batch"])
            eventually(lambda: control.challenges(agent._ctx), 120)
            assert f"perdure browser login {django.origin}" in waiting()["message"]
            assert django.sql(held) == [("D-1",)]
            sign_in(cli, django)
            eventually(lambda: daemons.task("enter")["state"] == "idle", 120)
            assert daemons.task("enter")["last"]["status"] == "done"
        finally:
            daemons.close()
    assert django.sql(held) == [("D-1",), ("D-2",)]


def test_over_mcp_a_search_is_a_look_and_a_form_with_errors_is_mended(agent, cli, django):
    turn_on(agent)
    sign_in(cli, django)
    facts = {"sku": "M-1", "name": "Broom", "price": "-1", "supplier": "Depot 37"}
    approve_packet(agent, django.origin, facts=facts, expect=[django.finds])
    control.arm(agent._ctx, "1h")
    model = Model(server(agent))

    def act(verb, label, **more):
        return model(f"browser_{verb}", **aim(seen, label), **more)

    def send():
        agent.approve(act("submit", "Save")["action"])
        return act("submit", "Save")

    try:
        seen = model("browser_open", url=django.add)["text"]
        assert model.refused("browser_select", **aim(seen, "Supplier:"), fact="supplier").startswith("needs_look")
        approve_packet(agent, django.origin, facts={}, looks=[django.origin])
        seen = model("browser_observe")["text"]
        seen = act("select", "Supplier:", fact="supplier")["text"]
        for fact in ("sku", "name", "price"):
            seen = act("type", f"{fact.title()}:", fact=fact)["text"]
        sent_back = send()
        assert sent_back["status"] == "refuted" and 'error: "Price: Ensure this value' in (seen := sent_back["text"])
        approve_packet(agent, django.origin, facts={"price": "1"})
        seen = act("type", "Price:", fact="price")["text"]
        assert send()["status"] == "verified"

        seen = model("browser_open", url=f"{django.origin}/admin/shop/product/")["text"]
        seen = act("type", "Search", fact="sku")["text"]
        found = model(
            "browser_submit", ref=re.search(r'(e\d+) submit "Search"', seen)[1], token=aim(seen, "Search")["token"]
        )
        assert "?q=M-1" in found["text"] and 'link "Broom"' in found["text"] and "action" not in found
    finally:
        control.release(agent._ctx)
    assert django.sql("SELECT name, price FROM shop_product WHERE sku = 'M-1'") == [("Broom", 1)]
    assert [one.status for one in receipts.listed(agent._ctx)] == ["refuted", "verified"]


def test_a_user_is_added_with_a_password_from_a_sensitive_column(agent, home, cli, django):
    turn_on(agent)
    sign_in(cli, django)
    (home / "users.csv").write_text("user,password\nada,vK8-qr2-Lm9x\n")
    finds = django.finds.replace("shop_product WHERE sku", "auth_user WHERE username").replace("sku", "user")
    words = ["--origin", django.origin, "--rows", "users.csv", "--sensitive", "password", "--expect", finds]
    cli("approve", cli("packet", "set", "users", *words, "--json").json["id"])
    visit = Visitor(agent, None)
    try:
        visit.call("open", url=f"{django.origin}/admin/auth/user/add/")
        for label, fact in {"Username:": "user", "Password:": "password", "Password confirmation:": "password"}.items():
            visit("type", label, fact=fact)
        action = visit.submit("Save")
    finally:
        visit.browser.close()
    assert action.status == "verified" and "Lm9x" not in f"{visit.told} {action.command}"
    ((stored,),) = django.sql("SELECT password FROM auth_user WHERE username = 'ada'")
    _, rounds, salt, digest = stored.split("$")
    assert hashlib.pbkdf2_hmac("sha256", b"vK8-qr2-Lm9x", salt.encode(), int(rounds)) == base64.b64decode(digest)


@pytest.mark.sqlite
def test_a_session_stays_in_its_file_and_at_its_origin_until_it_is_revoked(agent, home, cli, django, tmp_path):
    turn_on(agent)
    approve_packet(agent, django.origin, sensitive={})
    with serving() as other:  # on the same host, so a browser would send it the same cookies
        approve_packet(agent, other.origin, sensitive={})
        other.pages["/"] = lambda handler: handler.reply(f"Cookies: {handler.headers['Cookie']}")
        visit = Visitor(agent, other)
        try:
            with refused("handed_over"):
                visit.call("open", url=django.add)
            assert "token: " in visit.open(form())  # the login blocks no other origin
            sign_in(cli, django)
            assert "Add product" in visit.call("open", url=django.add).text
            (file,) = (home / ".perdure/private").glob("d*")
            cookie = next(one["value"] for one in json.loads(file.read_text())["cookies"] if one["name"] == "sessionid")
            visit.in_page(f"document.body.append('Debug: {cookie}')")
            assert "Debug: [masked]" in visit.call("observe").text
            assert not visit.in_page(f"fetch('{other.origin}', {{mode: 'no-cors'}}).then(() => true, () => false)")
            assert "sessionid" not in visit.call("open", url=other.origin).text

            agent.export(tmp_path / "bundle")
            agent.backup(tmp_path / "backup")
            agent.checkpoint("all")
            holders = [
                one
                for top in (home, tmp_path)
                for one in top.rglob("*")
                if one.is_file() and cookie.encode() in one.read_bytes()
            ]
            assert {*holders} == {file} and stat.S_IMODE(file.stat().st_mode) == 0o600

            visit.call("open", url=django.add)
            assert cli("browser", "logout", django.origin).code == 0
            with refused("browser_gone"):
                visit.call("observe")
            assert (file.exists(), sign_ins.listed(agent._ctx)) == (False, [])
        finally:
            visit.browser.close()
