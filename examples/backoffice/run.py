"""Enter the rows of a CSV into Django's admin, behind its login, across two SIGKILLs. One row is invalid.

It needs Chromium, the `browser` extra and Django. The agent's model is scripted, and so is the operator, whom this
file plays.
"""

import argparse
import csv
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import perdure

sys.dont_write_bytecode = True
import shop  # noqa: E402

ADD = "/admin/shop/product/add/"
FINDS_THE_ROW = 'sql shop.db query="SELECT count(*) FROM shop_product WHERE sku = ?" params={fact.sku} equals=1'
KILLS = {"P-02": "saves it a second later", "P-04": "loses it"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20, choices=range(4, 21), metavar="4..20")
parser.add_argument("--certificate", help="a PEM file with a key, which Chromium trusts, to serve over HTTPS")
options = parser.parse_args()


def command(*words, stdin=None):
    line = [sys.executable, "-m", "perdure", *words]
    return subprocess.run(line, cwd=home, input=stdin, check=True, stdout=subprocess.PIPE, text=True).stdout


def with_kills(environ, start_response):
    """Django, but the agent dies at the worst moment: its form has arrived, and nothing is saved yet."""
    if (environ["REQUEST_METHOD"], environ["PATH_INFO"]) == ("POST", ADD):
        environ["wsgi.input"] = io.BytesIO(body := environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
        sku = re.search(rb"P-\d\d", body)[0].decode()
        if fate := KILLS.pop(sku, None):
            print(f"{sku} has reached the server, which {fate}: SIGKILL.", flush=True)
            agent.kill()
            if fate == "loses it":
                start_response("503 Service Unavailable", [])
                return []
            time.sleep(1)
    return django(environ, start_response)


def play_the_operator(operator):
    """Look at the first form, and approve all rows."""
    for action in operator.actions("blocked"):
        if action.reason == "approval" and not action.approved_until:
            approvals.append(json.loads(command("browser", "receipts", "--json"))[-1]["batch"])
            print(action.command, command("browser", "approve-rows", approvals[-1]), sep="\n", end="", flush=True)


lines = Path(__file__).with_name("products.csv").read_text(encoding="utf-8").splitlines()[: options.rows + 1]
valid = [row for row in csv.DictReader(lines) if float(row["price"]) >= 0]
approvals, endings = [], []
with tempfile.TemporaryDirectory() as folder:
    home = Path(folder)
    os.environ |= {"PERDURE_STORE": str(home / ".perdure"), "PERDURE_EMBEDDER": "none"}
    django = shop.set_up(home / "shop.db")
    site = shop.serve(with_kills, options.certificate)
    (home / ".perdure").mkdir(mode=0o700)
    (home / ".perdure/settings.toml").write_text('[browser]\nenabled = true\nheadless = true\nin_flight = "4s"\n')
    (home / "products.csv").write_text("\n".join(lines), encoding="utf-8")
    done = f'{{ sql = "shop.db", query = "SELECT count(*) FROM shop_product", equals = {len(valid)} }}'
    (home / "task.toml").write_text(f'goal = "Enter the products"\ndone = [{done}]\n[budget]\nrounds = 300\n')

    print(command("browser", "login", f"{site.origin}/admin/", "--user", shop.USER, stdin=shop.PASSWORD), end="")
    words = ["--origin", site.origin, "--look", site.origin, "--rows", "products.csv", "--expect", FINDS_THE_ROW]
    command("approve", json.loads(command("packet", "set", "stock", *words, "--json"))["id"])
    command("browser", "arm")
    with perdure.open("default") as operator:
        while len(endings) < 3:
            agent = subprocess.Popen([sys.executable, Path(__file__).with_name("agent.py"), folder, site.origin + ADD])
            while agent.poll() is None:
                play_the_operator(operator)
                time.sleep(0.25)
            endings.append(agent.returncode)
    print(command("browser", "receipts"), end="")

    from shop.models import Product

    held = [
        {"sku": one.sku, "name": one.name, "price": str(one.price), "supplier": one.supplier.name}
        | {"available": str(one.available or ""), "tags": ";".join(tag.name for tag in one.tags.all())}
        for one in Product.objects.order_by("sku")
    ]

counts = {"rows": options.rows, "valid": len(valid), "in Django": len(held), "approvals": len(approvals)}
print(json.dumps(counts | {"kills": endings.count(-9), "each valid row once": held == valid}))
sys.exit(held != valid or endings != [-9, -9, 0] or len(approvals) != 1)
