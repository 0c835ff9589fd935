"""What a read tool shows of one call of a write tool. This is how a derived check judges its reading.

The *view* is the reply, or in a listing the rows that carry the write's own values. It is compared with the view at the
baseline, of which only hashes and counts were kept. `actions/verdict.py` decides what each `Sight` proves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, NotRequired, TypedDict

from perdure.checks import answers, asked, digests, fields, matchers, tool_names
from perdure.checks.fields import Leaf
from perdure.checks.habits import Asked, Habit, Shows
from perdure.checks.reading import Reading, Unreadable
from perdure.structs import Struct
from perdure.system import secrets, values

Sight = Literal[
    "own",  # a change that carries the write's own values, or its verb
    "usual",  # the change that this write has always made, where that never carried its values
    "some",  # a change in what the write is about, but not all as asked
    "other",  # a change that is not this write's
    "elsewhere",  # the same, and what the write would show is not there
    "none",  # no change, and what the write would show is not there
    "held",  # no change, and it shows all that was asked
    "again",  # no change; it has the values from before, and the write may be one that adds
    "mute",  # no change, but this read might not show one
]
SHOWN = ("own", "usual", "some")
_PAGE_SIZES = (10, 20, 25, 30, 50, 100, 200, 250, 500, 1000)
_TIME_CHARS = 64
_VERSIONS = {("version",), ("revision",), ("rev",), ("etag",), ("e", "tag"), ("resource", "version")}


class Kept(TypedDict):
    """What is added to the evidence."""

    fields: NotRequired[dict[str, str]]
    counts: NotRequired[list[int]]
    absent: NotRequired[bool]
    size: NotRequired[int]
    noise: NotRequired[list[str]]
    clocks: NotRequired[list[str]]
    sight: NotRequired[Sight]
    gained: NotRequired[list[int]]  # places in `asked`
    differs: NotRequired[list[str]]


class Effect(Struct):
    held: bool
    view: Any  # None if it is absent
    digest: str
    kept: Kept = {}
    said: str | None = None  # in place of the view, for the evidence
    lesson: Habit | None = None  # empty if the read missed the write, and None if that is not known
    fact: Shows | None = None


class _View:
    def __init__(self, shows: Shows, reading: Reading) -> None:
        self.whole = reading.value if shows.get("text") else fields.document(reading.value)
        self.is_listing, self.is_secret = "rows" in shows, shows.get("secret", False)
        self.root = asked.rows_with(self.whole, shows["rows"]) if self.is_listing and not reading.absent else self.whole
        self.is_absent = reading.absent or (self.is_listing and not self.root)
        self.leaves = [] if self.is_absent else fields.leaves(self.root)
        self.size = (size := answers.longest_list({"": self.whole})) or 0
        self.is_partial = bool(reading.partial or answers.sign_of_more(self.whole)) or self._is_a_full_page(shows)
        # A listing that has always had a list, and now has none, has not said that it is empty.
        self.is_partial |= self.is_listing and size is None and bool(shows.get("habit", {}).get("rows"))

    def _is_a_full_page(self, shows: Shows) -> bool:
        if not self.size or self.size < shows.get("habit", {}).get("rows", 0):
            return False
        if (page := shows.get("page")) is not None:
            return self.size >= page if page else self.size % 5 == 0
        return self.is_listing and self.size in _PAGE_SIZES

    def every_leaf(self) -> list[Leaf]:
        """In a listing, those of all its rows, which show its noise before any row is the write's."""
        if not self.is_listing or isinstance(self.whole, str):
            return self.leaves
        lists = self.whole.values() if isinstance(self.whole, dict) else [self.whole]
        return fields.leaves([row for some in lists if isinstance(some, list) for row in some[:20]]) + self.leaves

    def digest(self, noise: set[str], clocks: set[str]) -> str:
        return values.digest(None if self.is_absent else fields.hashes(self.leaves, noise, clocks))

    def shown(self, noise: set[str], first: list[str]) -> Any:
        if self.is_absent or self.is_secret:
            return None if self.is_absent else secrets.MASK
        root = fields.without(self.root, noise)
        root = root[0] if self.is_listing and isinstance(root, list) and len(root) == 1 else root
        return {name: root[name] for name in (*first, *root) if name in root} if isinstance(root, dict) else root


def of(shows: Shows, reading: Reading, before: dict[str, Any] | None, again: Callable[[], Reading] | None) -> Effect:
    """`again` reads once more, and is given at the baseline alone."""
    view = _View(shows, reading)
    noise = {*(before or shows).get("noise", ())} | fields.noise_by_name(view.leaves)
    clocks = {*(before or shows).get("clocks", ())}
    if "asked" not in shows:
        if view.is_absent and view.is_partial:
            raise Unreadable(f"only a part was read: {reading.partial or 'it may be one page of several'}")
        return Effect(held=True, view=view.shown(noise, shows.get("first", [])), digest=view.digest(noise, clocks))
    if again is None:
        return _Call(shows, view, noise, clocks).after(before)
    if shows.get("reread") and not reading.absent:
        first, view = view, _View(shows, again())
        noise |= fields.noise_between(first.every_leaf(), view.every_leaf())
    return _Call(shows, view, noise, fields.clocks_in(view.leaves)).baseline()


class _Call:
    """One view, beside what one call asked for."""

    def __init__(self, shows: Shows, view: _View, noise: set[str], clocks: set[str]) -> None:
        self.shows, self.view, self.noise, self.clocks = shows, view, noise, clocks
        self.asked, self.habit, self.verb = shows["asked"], shows.get("habit", {}), shows["verb"]
        self.removes = self.verb in tool_names.REMOVING
        self.hashes = fields.hashes(view.leaves, noise, clocks)
        index = asked.Index(view.leaves)
        self.showing = [self._showing(one, index) for one in self.asked]
        self.counts = [*map(len, self.showing), self._times_of_the_verb()]
        self.names = {one["name"] for one in self.asked}
        self.missing = {one["name"] for one, count in zip(self.asked, self.counts, strict=False) if not count}
        self.steps: set[str] = set()

    def _showing(self, one: Asked, index: asked.Index) -> list[Leaf]:
        if isinstance(text := self.view.root, str) and not self.view.is_absent:
            return [Leaf(fields.WHOLE, (), text, None, 0, False)] * asked.times_in(one, text)
        return [
            leaf
            for leaf in index.showing(one)
            if (leaf.field not in self.noise or isinstance(one["value"], str))
            and not (leaf.row and asked.contradicts(leaf.row, self.asked))
        ]

    def _times_of_the_verb(self) -> int:
        """`cancel` shows as `cancelled`, in a value or in the name of a field that is set."""
        if len(stem := self.verb.removesuffix("e")) < 4 or self.verb in tool_names.GENERAL | tool_names.CREATING:
            return 0
        said = (leaf.value.casefold() for leaf in self.view.leaves if isinstance(leaf.value, str))
        named = (word for leaf in self.view.leaves if leaf.value for word in leaf.name)
        return sum(text.startswith(stem) for text in (*said, *named))

    def _places(self, one: Asked) -> list[Leaf]:
        """The fields with the name and the shape of an argument, or in which it has always shown."""
        name, many, learned = asked.name_of(one), one.get("many", False), self.habit.get("places", {}).get(one["name"])
        learned = None if self.verb in tool_names.ADDING else learned
        if isinstance(text := self.view.root, str) and (learned == fields.WHOLE or asked.is_exactly(one, text)):
            return [Leaf(fields.WHOLE, (), text, None, 0, False)] * (not self.view.is_absent)
        depth = many + (self.view.is_listing and isinstance(self.view.root, list))
        return [
            leaf
            for leaf in self.view.leaves
            if (leaf.name == name or leaf.field == learned) and (leaf.lists, leaf.is_item) == (depth, many)
        ]

    def _wrong(self, gained: list[int]) -> Iterator[tuple[Asked, list[Leaf]]]:
        """Each value that the view should show and does not, with the fields that show something else."""
        partly = {self.asked[place]["name"] for place in gained}
        for place, one in enumerate(self.asked) if not self.removes else ():
            leaves = self._places(one)
            is_right = any(asked.is_equal(one, leaf.value) for leaf in leaves) or self._is_in_words(place, leaves)
            is_lacking = one["name"] in partly and not self.counts[place]
            if place not in gained and ((leaves and not is_right) or is_lacking):
                yield one, leaves

    def _is_in_words(self, place: int, leaves: list[Leaf]) -> bool:
        """Text says more than a value after its label, as in `Price: $5 each`; and values may stand under others."""
        one = self.asked[place]
        if not isinstance(self.view.root, str) or not self.counts[place]:
            return False
        is_spread = ":" in str(one["value"]) or sum(other["name"] == one["name"] for other in self.asked) > 1
        return is_spread or any(leaf.name and asked.times_in(one, leaf.value) for leaf in leaves)

    def _unchanged(self, is_wrong: bool) -> Sight:
        """What it would mean if nothing had changed."""
        habit, is_absent = self.habit, self.view.is_absent
        if self.view.is_partial or self._hides_its_change():
            return "mute"
        # The fields that have always changed with the write, though none of its values stood in them.
        marks = {field: new for field, new in habit.get("moved", {}).items() if field not in habit["explained"]}
        fixed = [self.hashes.get(field, "") == new for field, new in marks.items() if new is not None]
        if self.removes:
            return self._not_removed(bool(fixed) and all(fixed))
        if is_absent and self.view.is_listing and habit and not (habit["appears"] or self.verb in tool_names.ADDING):
            return "mute"
        if is_wrong or not self.missing.isdisjoint(habit.get("gained", ())):
            return "none"
        if not habit:  # the operator's word may stand in for one
            return "none" if self.missing or not self.asked else "held" if self._is_as_asked() else "again"
        if not self.names <= {*habit["names"]}:
            return "mute"
        if is_absent:
            return "none" if habit["appears"] else "mute"
        if habit["appears"] and not self.asked:
            return "held"
        sets = not self.names.isdisjoint(habit["gained"])
        if sets and self._is_as_asked():
            return "held" if all(fixed) else "again"
        # It stands where the write has always left it. A write that toggles or advances would still move it on.
        if fixed and all(fixed) and self.verb not in tool_names.ADDING:
            return "held" if self.counts[-1] and not sets else "again"
        own = [leaves for one, leaves in zip(self.asked, self.showing, strict=True) if one["name"] in habit["gained"]]
        if sets and all(leaf.is_item for leaves in own for leaf in leaves):
            return "again"  # a list of bare values may be a set
        return "none" if marks else "mute" if self.missing else "again"

    def _not_removed(self, is_as_usual: bool) -> Sight:
        """A value that is not there is gone only if the write is known to take it out. A `reason` never was there."""
        if self.view.is_absent:
            return "again" if self.view.is_listing else "held"  # a listing may only leave that row out
        taken = self.habit.get("taken", self.names)
        inside = [(one, count) for one, count in self._inside if one["name"] in taken]
        if not inside:
            return "held" if is_as_usual else "none"
        if any(count for _, count in inside):
            return "none"
        return "held" if "taken" in self.habit and all(asked.is_telling(one) for one, _ in inside) else "again"

    def _hides_its_change(self) -> bool:
        """A time that the write moves, such as an expiry, is left out as a clock while it stands at the present."""
        usual = self.habit.get("moved", {}).keys() & self.clocks
        return any(leaf.field in usual and fields.is_a_time(leaf.value) for leaf in self.view.leaves)

    def _is_as_asked(self) -> bool:
        """Whether the write only sets fields, and each has its value."""
        if self.shows.get("partly") or self.verb in tool_names.ADDING or any(one.get("many") for one in self.asked):
            return False
        if all(one in self._marks and tool_names.is_id(one["name"]) for one in self.asked):
            return False
        return all(any(asked.is_exactly(one, leaf.value) for leaf in self._places(one)) for one in self.asked)

    def _is_gone(self) -> bool:
        """For a write that removes. In a row that stays, what goes is the values other than those that mark it."""
        return self.view.is_absent or (bool(self._inside) and not any(count for _, count in self._inside))

    @property
    def _inside(self) -> list[tuple[Asked, int]]:
        return [(one, count) for one, count in zip(self.asked, self.counts, strict=False) if one not in self._marks]

    @property
    def _marks(self) -> list[Asked]:
        return self.shows.get("rows", [])

    def baseline(self) -> Effect:
        kept = Kept(fields=self.hashes, counts=self.counts, absent=self.view.is_absent, size=self.view.size)
        kept.update({"noise": sorted(self.noise), "clocks": sorted(self.clocks)})
        held = self._unchanged(any(self._wrong([]))) in ("held", "again")
        return Effect(held=held, view=self.view.shown(self.noise, []), digest=self._digest, kept=kept)

    @property
    def _digest(self) -> str:
        return values.digest(None if self.view.is_absent else self.hashes)

    def after(self, before: dict[str, Any] | None) -> Effect:
        """With no baseline, the view is of a record that the write's result named."""
        old = before or {"fields": {}, "counts": [0] * len(self.counts), "absent": True}
        if "fields" not in old:
            return self._effect("mute", [], [], [])
        if self.view.is_listing and old.get("size") and not self.view.size and not self.removes:
            self.view.is_partial = True  # some tools give an empty list when they cannot read
        changed = [
            field for field in self.hashes.keys() | old["fields"] if self.hashes.get(field) != old["fields"].get(field)
        ]
        # A new time or version alone, as in `updated_at`, shows that something was done, but not what.
        times = fields.clocks_in([leaf for leaf in self.view.leaves if len(str(leaf.value)) <= _TIME_CHARS])
        stamps = times | {leaf.field for leaf in self.view.leaves if leaf.name in _VERSIONS}
        moved = [field for field in changed if field not in stamps]
        gained = [place for place, one in enumerate(self.asked) if self.counts[place] > old["counts"][place]]
        gained += [place for place in self._amounts(moved, old["fields"]) if place not in gained]
        wrong = [*self._wrong(gained)]
        lacks = self._unchanged(bool(wrong))
        if not (changed or gained) and old["absent"] == self.view.is_absent:
            return self._effect(lacks, moved, gained, wrong, {} if lacks in ("none", "mute") else None)
        if (sight := self._change(old, moved, gained, wrong)) in SHOWN and (before or self._is_named()):
            return self._effect(sight, moved, gained, wrong, self._habit(sight, old, moved, gained))
        is_untouched = self.habit.get("moved", {}).keys().isdisjoint(changed) and not gained
        return self._effect(
            "elsewhere" if lacks == "none" and is_untouched and moved else "other", moved, [], wrong, {}
        )

    def _amounts(self, moved: list[str], old: dict[str, str]) -> Iterator[int]:
        """The places of the values by which a number has risen or fallen."""
        numbers = [leaf for leaf in self.view.leaves if leaf.field in moved and fields.number_in(leaf.value)]
        known = self.habit.get("steps")
        for place, one in enumerate(self.asked) if numbers else ():
            if (amount := matchers.number(one["value"])) and abs(amount) < 2**53:
                steps = {
                    f"{leaf.field}{sign:+}"
                    for leaf in numbers
                    for sign in (1, -1)
                    for start in fields.moved_by(leaf.value, -sign * float(amount))
                    if fields.hash_of([leaf.key + start]) == old.get(leaf.field)
                }
                self.steps |= steps
                if steps.intersection(known or steps):  # a fall is no deposit
                    yield place

    def _is_named(self) -> bool:
        """Whether it shows what names the write's own, so that it is not some other record of the same kind."""
        labels = {one["name"] for one in self.asked if tool_names.is_label(one["name"])}
        return not labels <= self.missing if labels else self.missing != self.names or not self.names

    def _change(
        self, old: dict[str, Any], moved: list[str], gained: list[int], wrong: list[tuple[Asked, list[Leaf]]]
    ) -> Sight:
        habit, usual = self.habit, self.habit.get("moved", {})
        says_it = self.counts[-1] > old["counts"][-1]
        if self.removes:
            fell = any(now < then for now, then in zip(self.counts, old["counts"], strict=True))
            has_gone = self._is_gone() and not old["absent"] and (fell or self.view.is_absent)
            if self.view.is_partial:
                return "other"
            if has_gone or says_it:
                return "own"
        appeared = old["absent"] and not self.view.is_absent
        expected = {*habit.get("shown", ())} & {*habit.get("gained", ())}
        is_whole = not wrong and self.missing.isdisjoint(expected) and (not self._marks or self._is_named())
        is_bare = not self.asked or (bool(habit) and not habit["gained"])
        # In a read that is not of one end of a transfer, what has moved may all be at the same end.
        has_two_ends = tool_names.has_two_ends(self.names)
        if is_whole and not self.removes and (gained or says_it or (appeared and is_bare)):
            return "some" if has_two_ends and self.steps else "own"
        is_usual = bool(usual) and all(
            field in moved and new in (None, self.hashes.get(field, "")) for field, new in usual.items()
        )
        if is_whole and is_usual and not habit["by_value"]:
            return "some" if has_two_ends else "usual"
        if gained or appeared or any(leaf.field in moved for _, leaves in wrong for leaf in leaves):
            return "some" if not self.removes and (not self._marks or self._is_named() or bool(wrong)) else "other"
        is_the_record = not self.hashes.keys().isdisjoint(old["fields"])
        is_its_field = not usual or (is_the_record and not usual.keys().isdisjoint(moved))
        return "some" if moved and is_its_field and not habit.get("by_value") else "other"

    def _habit(self, sight: Sight, old: dict[str, Any], moved: list[str], gained: list[int]) -> Habit:
        new = [(self.asked[place], leaf) for place in gained for leaf in self.showing[place]]
        new = [(one, leaf) for one, leaf in new if leaf.field in moved or isinstance(self.view.root, str)]
        counts = zip(self.asked, self.counts, old["counts"], strict=False)
        return Habit(
            moved={field: self.hashes.get(field, "") for field in moved},
            explained=moved if isinstance(self.view.root, str) and gained else [*{leaf.field for _, leaf in new}],
            places={one["name"]: leaf.field for one, leaf in new if not leaf.lists and asked.is_equal(one, leaf.value)},
            gained=[*{self.asked[place]["name"] for place in gained}],
            shown=[*self.names - self.missing],
            names=[*self.names],
            taken=[] if self.view.is_absent else [*{one["name"] for one, now, then in counts if now < then}],
            steps=[*self.steps],
            by_value=sight == "own",
            appears=old["absent"],
            rows=self.view.size,
        )

    def _effect(
        self,
        sight: Sight,
        moved: list[str],
        gained: list[int],
        wrong: list[tuple[Asked, list[Leaf]]],
        lesson: Habit | None = None,
    ) -> Effect:
        clocks = self.clocks | fields.clocks_in(self.view.leaves)
        first = self._changed_names(moved)
        fact = Shows(noise=sorted(self.noise), clocks=sorted(clocks), first=first)
        fact.update({name: self.shows[name] for name in ("rows", "text", "secret") if name in self.shows})  # type: ignore[typeddict-item]
        differs = [*dict.fromkeys(one["arg"] for one, _ in wrong)]
        return Effect(
            held=sight in (*SHOWN, "held"),
            view=self.view.shown(self.noise, first),
            digest=self._digest if clocks == self.clocks else self.view.digest(self.noise, clocks),
            kept=Kept(sight=sight, gained=gained, differs=differs),
            said="; ".join(_difference(one, [] if self.view.is_secret else leaves) for one, leaves in wrong[:5])
            or None,
            lesson=None if self.view.is_partial and not lesson else lesson,
            fact=fact,
        )

    def _changed_names(self, moved: list[str]) -> list[str]:
        """They come first in a fact, whose sentence has room only for the start of a record."""
        if not isinstance(root := self.view.root, dict) or not moved:
            return []
        tops = {leaf.top for leaf in self.view.leaves if leaf.field in moved}
        names = [name for name in [*root][:50] if name in tops]
        return [secrets.mask(name) for name in sorted(names, key=lambda name: len(str(root[name])))[:10]]


def _difference(one: Asked, leaves: list[Leaf]) -> str:
    wanted = "the text that was given" if digests.is_digest(one["value"]) else f"{values.as_text(one['value']):.60}"
    seen = ", ".join(values.as_text(secrets.mask_value(leaf.value, name=one["name"])) for leaf in leaves[:5])
    return f"{one['name']}: asked {wanted}, the record " + (f"shows {seen:.60}" if seen else "does not show it")
