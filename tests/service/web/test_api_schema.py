"""Schemathesis makes requests from the OpenAPI document, and holds the answers to it.

No generated check ever runs. An agent's are all denied by the policy, and the operator's run leaves out the routes that
take one. In case either fails, a check that the store did not start with is stopped before it reads anything.
"""

import json
import os
import subprocess
import sys

import pytest

from perdure.checks import runner
from perdure.service.web import tokens

from serving import ScriptedDaemon, furnish, opened, served

pytestmark = pytest.mark.slow

NO_CHECKS = '[policy]\ndeny = ["read", "write", "shell", "sql", "http", "port", "custom", { host = "*" }]'
TAKE_CHECKS = {"intend", "remember", "set_goal", "propose_goal", "tell", "remember_many", "verify"}
OWN_FILES = {"site", "site/VERSION", "config.json", "CHANGELOG.md", "ledger.csv"}


@pytest.mark.parametrize("role", ["operator", "agent"])
def test_every_answer_fits_the_document(home, tmp_path, monkeypatch, role):
    made, stopped, really_run = furnish(home), [], runner.run

    def only_own(check, *others, **options):
        if check.kind != "file" or check.target not in OWN_FILES:
            stopped.append(check)
            raise AssertionError("a generated check was about to run")
        return really_run(check, *others, **options)

    monkeypatch.setattr(runner, "run", only_own)
    monkeypatch.setenv("PERDURE_API_RATE", "100000")
    (home / ".perdure/settings.toml").write_text(NO_CHECKS)
    with served(home, ScriptedDaemon()) as server, opened(home, "release-bot") as bot:
        document = server.get("/openapi.json")
        operations = {
            one["operationId"]: (path, one) for path, each in document["paths"].items() for one in each.values()
        }
        assert {
            name for name, (_, one) in operations.items() if _takes_checks(document, one.get("requestBody"))
        } == TAKE_CHECKS
        known = {"/actions/": made.refuted, "/memories/": made.doubt, "/goals/": made.goal, "/records/": made.approval}
        known["/tokens/"] = tokens.create(server.store, None)  # or a short id could revoke the run's own
        config = ["[parameters]", 'agent = "release-bot"']
        for name, (path, _) in operations.items():
            for part, record in (known | {"/checkpoints/": made.checkpoint}).items():
                if part + "{id}" in path:  # a real id, so that the answers that succeed are checked too
                    config += [
                        "[[operations]]",
                        f'include-operation-id = "{name}"',
                        f'parameters = {{ id = "{record.id}" }}',
                    ]
        (tmp_path / "schemathesis.toml").write_text("\n".join(config))
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        token = server.operator if role == "operator" else server.token(bot)
        chosen = "--exclude-operation-id" if role == "operator" else "--include-operation-id"
        names = TAKE_CHECKS | {"made"}  # which makes a check of the path that it is given
        names |= set() if role == "operator" else {"settle", "take_checkpoint", "send_message"}
        ran = subprocess.run(
            [
                *(
                    sys.executable,
                    "-c",
                    "from schemathesis.cli import schemathesis; schemathesis()",
                    "run",
                    "openapi.json",
                ),
                *("--url", server.address, "--header", f"Authorization: Bearer {token}", "--no-color"),
                *(
                    "--seed",
                    "1",
                    "--max-examples",
                    "10",
                    "--phases",
                    "coverage,fuzzing",
                    "--generation-database",
                    "none",
                ),
                # A schema cannot say which ids exist or which checks pass, so a valid request may be refused.
                *("--checks", "all", "--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all"),
                *(word for name in sorted(names) for word in (chosen, name)),
            ],
            cwd=tmp_path,
            env=os.environ | {"NO_PROXY": "*", "no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert stopped == []
    assert ran.returncode == 0, ran.stdout + ran.stderr


def _takes_checks(document, part):
    text = json.dumps(part)
    inner = (one for name, one in document["components"]["schemas"].items() if f'/{name}"' in text)
    return "A check, such as" in text or any(_takes_checks(document, one) for one in inner)
