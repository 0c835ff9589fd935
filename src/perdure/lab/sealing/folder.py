"""A run's folder. `events.jsonl` only grows, and each line hashes itself and all before it, back to the seal."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.lab.sealing.experiment import Cell, Row
from perdure.lab.sealing.provenance import FORMAT, digest
from perdure.system import clock

SEAL, EVENTS, MANIFEST, REPORT, SAMPLE = "seal.json", "events.jsonl", "manifest.json", "report.html", "sample.csv"


class Tampered(BadInput):
    """The folder is not as the run left it."""

    code = "seal_broken"


def pretty(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with (partial := path.with_name(f".{path.name}.partial")).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _line(event: dict[str, Any]) -> bytes:
    return json.dumps(event, separators=(",", ":"), allow_nan=False).encode() + b"\n"


class Folder:
    """Opening it verifies the chain."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / SEAL).is_file():
            raise BadInput(f"{path} holds no sealed run: it has no {SEAL}")
        sealed = (path / SEAL).read_bytes()
        try:
            self.seal: dict[str, Any] = json.loads(sealed)
            newer = self.seal["format"] > FORMAT
        except (ValueError, LookupError, TypeError):
            raise Tampered(f"{path / SEAL} is damaged") from None
        if newer:
            raise BadInput(f"a newer perdure sealed {path}")
        self.head = digest(sealed)
        self.events: list[dict[str, Any]] = []
        raw = (path / EVENTS).read_bytes() if (path / EVENTS).exists() else b""
        *lines, self.torn = raw.split(b"\n")
        self._length = len(raw) - len(self.torn)
        for number, line in enumerate(lines, 1):
            try:
                event = json.loads(line)
                intact = self._chained({name: event[name] for name in event if name != "hash"}) == line + b"\n"
            except (ValueError, TypeError, LookupError):
                intact = False
            if not intact:
                what = f"{SEAL} or line 1 of {EVENTS}" if number == 1 else f"line {number} of {EVENTS}"
                raise Tampered(f"{what} in {path} was changed after it was written")

    def _chained(self, event: dict[str, Any]) -> bytes:
        self.head = digest(self.head.encode() + _line(event))
        self.events.append(event)
        return _line(event | {"hash": self.head})

    def append(self, kind: str, **fields: Any) -> None:
        line = self._chained({"event": kind, "at": clock.moment(clock.now()).isoformat("T", "seconds"), **fields})
        with (self.path / EVENTS).open("ab") as file:
            file.truncate(self._length)  # drops only the half line that a kill can leave
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self.torn = b""

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] == kind]

    def missing(self, cells: Sequence[Cell]) -> list[Cell]:
        done = {digest(event["cell"]) for event in self.of_kind("cell")}
        return [cell for cell in cells if digest(cell) not in done]

    def rows(self) -> list[Row]:
        """In the order of the cells, however workers and kills ordered the events."""
        events = sorted(self.of_kind("cell"), key=lambda event: event["place"])
        return [event["cell"] | row for event in events for row in event["rows"]]

    def counts(self) -> dict[str, Any]:
        """`exit_codes` has one for each start: what the workers returned, or None where a kill left no word."""
        codes: list[int | None] = []
        for event in self.events:
            if event["event"] == "start":
                codes.append(None)
            elif event["event"] == "exit":
                codes[-1] = event["code"]
        cells = self.of_kind("cell")
        rows = sum(len(event["rows"]) for event in cells)
        return {"cells": len(cells), "rows": rows, "exit_code": codes[-1] if codes else None, "exit_codes": codes}

    def manifest(self) -> dict[str, Any] | None:
        """The closing event and the hash that stands for the whole run; None until the run is closed."""
        if not self.events or self.events[-1]["event"] != "close":
            return None
        return {name: value for name, value in self.events[-1].items() if name != "event"} | {"digest": self.head}
