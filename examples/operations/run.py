"""A year of task.toml: one real run for every hour, on a simulated clock that ends at the present.

The world around it is scripted: a team that tags a release every ten days, an operator who approves on weekday
mornings, and a 90-day certificate whose renewal is two days late each time.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import perdure
from perdure import loop

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PERDURE_", "GIT_"))}
ENV |= {"COLUMNS": "80", "GIT_CONFIG_GLOBAL": os.devnull}


def typed(*words: str) -> str:
    """Run a perdure command as a user would, and show what it prints."""
    printed = subprocess.run([sys.executable, "-m", "perdure", *words], stdout=subprocess.PIPE, text=True).stdout
    print(f"\n$ perdure {' '.join(words)}\n{printed}", end="", flush=True)
    return printed


def release(tag: str) -> None:
    Path("app/VERSION").write_text(tag)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", tag], ["tag", tag]):
        subprocess.run(["git", "-C", "app", "-c", "user.name=team", "-c", "user.email=", *words], check=True)


def renew(now: datetime) -> datetime:
    Path("certificate.json").write_text(json.dumps({"not_after": int((now + 90 * DAY).timestamp())}))
    return now + 90 * DAY


def dates(now: datetime) -> dict[str, str]:
    """The `date` program reads the real clock, so the variables that use it are given, as --var would."""
    in_two_weeks = datetime(now.year, now.month, now.day, tzinfo=UTC) + 14 * DAY
    return {
        "today": f"{now:%F}",
        "a_week_ago": f"{now - 7 * DAY:%F}",
        "in_two_weeks": f"{in_two_weeks.timestamp():.0f}",
    }


def deployed() -> list[str]:
    return Path("deploys.log").read_text().split()


def live(agent: perdure.Agent, hours: int) -> Counter[str]:
    """Returns how often the world was found right, hour by hour, and what the scripted people did."""
    seen: Counter[str] = Counter()
    real_time, start = time.time, datetime.now(UTC) - (hours - 0.99) * HOUR
    expires = renew(start - 75 * DAY)
    for hour in range(hours):
        now = start + hour * HOUR
        if hour % 240 == 0 or hour == hours - 1:
            seen["tags"] += 1
            release(f"v{seen['tags']}")
        if expires - now < 12 * DAY:
            expires = renew(now)
            seen["renewals"] += 1
        variables, behind = dates(now), real_time() - now.timestamp()
        # perdure reads the time of day from time.time alone, so the usual ways to fake a clock move it.
        with mock.patch("time.time", lambda behind=behind: real_time() - behind):
            backup, watch, deploy = loop.run(".", fresh=True, variables=variables).steps
            at_work = now.weekday() < 5 and 9 <= now.hour < 12 and hour < hours - 1
            if deploy.status == "blocked" and at_work:
                agent.approve(deploy.action.id)
                seen["approvals"] += 1
                loop.run(".")
        backups = sorted(path.stem for path in Path("backups").iterdir())
        is_short = expires.timestamp() < int(variables["in_two_weeks"])
        seen["backed_up"] += backup.status == "verified" and backups[-1] == variables["today"] and len(backups) <= 7
        seen["watched_rightly"] += (watch.status == "refuted") == is_short
        seen["warned"] += watch.status == "refuted"
        seen["waited"] += deploy.status == "blocked"
        seen["only_as_approved"] += len(deployed()) == seen["approvals"]
        if (hour + 1) % 730 == 0:
            print(f"{now:%F}  {hour + 1:>5,} runs  {len(deployed()):>2} deploys  {megabytes():4.1f} MB", flush=True)
    return seen


def megabytes() -> float:
    return sum(path.stat().st_size for path in Path(".perdure").rglob("*") if path.is_file()) / 1e6


def main(days: int) -> bool:
    shutil.copy(Path(__file__).with_name("task.toml"), "task.toml")
    for folder in ("app", "backups", "site"):
        Path(folder).mkdir()
    Path("data.db").write_text("the orders")
    Path("deploys.log").touch()
    hours, began = days * 24, time.monotonic()
    print(f"{hours:,} hourly runs on a simulated clock. The team, the operator and the certificate are scripted.")
    with perdure.open("ops-bot") as agent:
        seen = live(agent, hours)
        seconds = time.monotonic() - began
        print("\nBack on the real clock, a new tag waits for you.")
        screen = typed("status").splitlines()
        (waiting,) = [one for one in agent.actions("blocked") if one.reason == "approval"]
        typed("approve", waiting.id[:9])
        typed("run", ".")
        runs = sum(event.kind == "run.started" for event in agent.log(limit=10**9))
        deploys = [one.intent.split()[1] for one in agent.actions("verified") if one.key.startswith("deploy-")]
        version = agent.get("site.version").value

    result = {
        "runs": runs,
        "hours_backed_up": seen["backed_up"],
        "hours_of_certificate_warning": seen["warned"],
        "hours_waiting_for_approval": seen["waited"],
        "tags": seen["tags"],
        "approvals": seen["approvals"] + 1,
        "deploys": len(deployed()),
        "store_mb": round(megabytes(), 1),
        "status_lines": len(screen),
        "status_columns": max(map(len, screen)),
        "seconds": round(seconds),
    }
    claims = {
        "every hour had its run": runs == hours,
        "every hour had that day's backup, and at most seven": seen["backed_up"] == hours,
        "the watch warned exactly when the certificate was short": seen["watched_rightly"] == hours,
        "nothing was deployed before its approval": seen["only_as_approved"] == hours,
        "each approved tag was deployed once": deployed() == deploys and len(set(deploys)) == result["approvals"],
        "the newest tag is live, and known": Path("site/VERSION").read_text() == version == f"v{seen['tags']}",
        "the store is under 50 MB": megabytes() < 50,
        "status fits 24 lines of 80 columns": len(screen) <= 24 and result["status_columns"] <= 80,
    }
    for claim in (claim for claim, holds in claims.items() if not holds):
        print(f"Does not hold: {claim}", file=sys.stderr)
    print(f"\n{json.dumps(result)}")
    return all(claims.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365, help="how many days to simulate")
    if (days := parser.parse_args().days) < 1:
        parser.error("--days must be at least 1")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, ENV, clear=True),
    ):
        os.environ["PERDURE_STORE"] = str(Path(".perdure").resolve())
        sys.exit(not main(days))
