"""What a release stored, kept so that every later one is made to open it. A kept folder is never written again."""

import dataclasses
import json
from pathlib import Path

FOLDER = Path(__file__).parent
SCHEMA = "released"
SCOPES = [None, "alice"]
ERASED = "quokka"
RECORDS = {"keeper": "records.json", "newer": "newer.json"}  # by agent; 0.1.0 has only the first


def versions():
    return sorted(path.parent.name for path in FOLDER.glob("*/records.json"))


def embed(texts):
    """A stand-in for a model: it tells texts about drinks from the rest."""
    return [[1.0, 0.0] if "tea" in text.lower() or "drink" in text.lower() else [0.0, 1.0] for text in texts]


def records(agent):
    """All that the public calls show without changing anything, as JSON."""
    statuses = ["verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten"]
    shown = {"log": agent.log(limit=1000), "info": agent.info(), "identity": agent.identity()}
    shown |= {"checkpoints": agent.checkpoints(), "inbox": agent.inbox(history=True)}
    shown |= {"transcript": agent.transcript.entries()}
    for scope in SCOPES:
        view = agent.scoped(scope) if scope else agent
        shown[f"in {scope or 'no scope'}"] = {
            "memories": list(view.memories(status=statuses)),
            "actions": [dataclasses.replace(one, message="") for one in view.actions()],  # its wording may change
            "state": {name: view.state.history(name) for name in view.state},
            "chat": view.conversation("chat").entries(),
        }
    return json.loads(json.dumps(shown, default=_plain))


def _plain(value):
    return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value.isoformat()
