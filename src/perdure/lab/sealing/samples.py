"""A blind sample for raters, and how far the labels that come back agree with the evaluator's."""

import codecs
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from perdure.errors import BadInput
from perdure.lab import statistics
from perdure.lab.sealing import spreadsheets

# A spreadsheet turns "true" into its own word for it, and people abbreviate.
_SPELLINGS = (
    {"true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"},
    {"false", "f", "no", "n", "0", "falsch", "faux", "falso", "onwaar"},
)


@dataclass(frozen=True)
class Item:
    shown: Mapping[str, str]
    """The columns that a rater sees. They must not give away the condition."""
    label: str
    """The evaluator's label, which stays out of the file."""

    @property
    def id(self) -> str:
        """It starts with a letter, so that no spreadsheet reads it as a number or a date."""
        return "x" + hashlib.sha256(json.dumps(dict(self.shown)).encode()).hexdigest()[:10]


@dataclass(frozen=True, kw_only=True)
class Agreement:
    labelled: int
    agreement: float
    kappa: float | None
    passed: bool
    disagreements: list[str]


@dataclass(frozen=True, kw_only=True)
class Sample:
    question: str
    labels: Sequence[str]
    items: Sequence[Item]
    """All candidates. Up to `size` distinct ones are drawn, as evenly over the labels as they allow."""
    size: int = 50
    gate: float = 0.9
    """The agreement that passes, once `size` items are labelled."""

    def drawn(self) -> list[Item]:
        # Ordering by hash shuffles, and the same way at every audit.
        distinct = [item for _, item in sorted({item.id: item for item in self.items}.items())]
        strata = [[item for item in distinct if item.label == label] for label in self.labels]
        drawn = islice(filter(None, chain.from_iterable(zip_longest(*strata))), self.size)
        return sorted(drawn, key=lambda item: item.id[::-1])

    def sheet(self) -> bytes:
        ask = f"{self.question} Label: {' or '.join(self.labels)}."
        rows = [{"id": item.id, "question": ask, **item.shown, "label": ""} for item in self.drawn()]
        return codecs.BOM_UTF8 + spreadsheets.write(rows)  # Excel reads UTF-8 only after the mark

    def key(self) -> dict[str, str]:
        return {item.id: item.label for item in self.drawn()}

    def read(self, path: Path) -> dict[str, str]:
        """A rater's labels by id. Rows may be sorted, left blank or removed, and columns added or moved."""
        key, given = self.key(), dict[str, str]()
        for name, written in spreadsheets.read(path, ("id", "label")):
            name = name.casefold()
            if not name or not written or name == "id" or name.startswith("#"):
                continue
            if name not in key:
                raise BadInput(f"{path}: {name!r:.40} is no item of this run's sample")
            label = self._meant(written, f"{path}: item {name}")
            if given.setdefault(name, label) != label:
                raise BadInput(f"{path}: item {name} is there twice, with different labels")
        if not given:
            raise BadInput(f"{path} has no labels yet; fill its `label` column with {' or '.join(self.labels)}")
        return given

    def _meant(self, written: str, where: str) -> str:
        word = written.casefold().strip("'\". ")
        same: Iterable[str] = next((group for group in _SPELLINGS if word in group), ())
        for spelling in (word, *same):
            for label in self.labels:
                if label.casefold() == spelling:
                    return label
        raise BadInput(f"{where} is labelled {written!r:.40}; use {' or '.join(self.labels)}")

    def compare(self, first: Mapping[str, str], second: Mapping[str, str]) -> Agreement | None:
        """Over the items that both labelled; None if there are none."""
        if not (shared := [name for name in first if name in second]):
            return None
        ours, theirs = [first[name] for name in shared], [second[name] for name in shared]
        share = statistics.agreement(ours, theirs)
        return Agreement(
            labelled=len(shared),
            agreement=share,
            kappa=statistics.kappa(ours, theirs),
            passed=len(shared) >= self.size and share >= self.gate,
            disagreements=[name for name in shared if first[name] != second[name]],
        )
