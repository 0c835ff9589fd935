"""Twenty encounters with web forms, across a SIGKILL and a restart. Needs Chromium and the `browser` extra.

The agent's model is scripted, and so is the operator, whom this file plays.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import perdure

sys.dont_write_bytecode = True
import jobs  # noqa: E402

FACTS = ["name=Ada Example", "email=ada@example.com", "country=United Kingdom", "remote=yes", "consent=yes"]
FACTS += ["letter=Dear team,\nplease consider me.", "start=2030-01-07"]
EXPECTED = {"verified": 13, "blocked": 4, "unknown": 1, "skipped": 2, "doubled": 0}


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "perdure", *words], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def play_the_operator(operator):
    """Approve each form unless it has a fee, and give up each page that needs a person."""
    for action in operator.actions("blocked"):
        if action.reason == "approval" and not action.approved_until:
            (operator.deny if '+ "fee"' in action.command else operator.approve)(action.id)
        elif action.reason == "handed_over" and action.id not in given_up:
            given_up.add(action.id)
            command("browser", "release")


def on_receiving(form):
    if form == "slow":
        print("The site has the form `slow`, and has not answered yet: SIGKILL.", flush=True)
        agent.kill()
    return form != "slow"


site, given_up = jobs.serve(on_receiving), set()
urls = [f"{site.origin}/{name}" for name in (*jobs.FORMS, "plain?utm_source=mail", "slow")]
with tempfile.TemporaryDirectory() as folder:
    home = Path(folder)
    os.environ |= {"PERDURE_STORE": str(home / ".perdure"), "PERDURE_EMBEDDER": "none"}
    (home / ".perdure").mkdir(mode=0o700)
    (home / ".perdure/settings.toml").write_text("[browser]\nenabled = true\nheadless = true\n")
    (home / "cv.txt").write_text("Ada Example, engineer\n")
    done = f'{{ http = "{site.origin}/received", at = "date", equals = 1 }}'
    (home / "task.toml").write_text(f'goal = "Apply for each job"\ndone = [{done}]\n[budget]\nrounds = 200\n')

    words = ["--origin", site.origin, "--confirmation", jobs.THANKS, "--sensitive", "passport=X1234567"]
    words += ["--file", f"cv={home / 'cv.txt'}", *(f"--fact={fact}" for fact in FACTS)]
    command("approve", json.loads(command("packet", "set", "ada", *words, "--json"))["id"])
    command("browser", "arm")

    print(f"A scripted model and a scripted operator meet {len(urls)} forms in Chromium.", flush=True)
    endings = []
    with perdure.open("default") as operator:
        for _ in range(2):
            agent = subprocess.Popen([sys.executable, Path(__file__).with_name("agent.py"), folder, *urls])
            while agent.poll() is None:
                play_the_operator(operator)
                time.sleep(0.1)
            endings.append(agent.returncode)

    print(command("browser", "receipts"), end="")
    forms = json.loads(command("browser", "status", "--json"))["forms"]
    verified = {
        one["url"].rpartition("/")[2]
        for one in json.loads(command("browser", "receipts", "--json"))
        if one["submitted"]
    }

counts = {name: forms[name] for name in ("verified", "blocked", "unknown", "skipped")}
counts["doubled"] = sum(times - 1 for times in site.received.values())
print(json.dumps(counts))
sys.exit(counts != EXPECTED or endings != [-9, 0] or set(site.received) != verified | {"slow"})
