"""Records behave as frozen dataclasses, although no `@dataclass` made them."""

import copy
import dataclasses
import pickle

import pytest

import perdure
from perdure.structs import Struct, replace


def test_a_record_is_a_frozen_dataclass():
    assert len({perdure.Trail(label="a") for _ in range(100)}) == 1
    trail = perdure.Trail(label="a", children=(perdure.Trail(label="b"),))
    assert dataclasses.is_dataclass(trail) and dataclasses.asdict(trail)["children"][0]["label"] == "b"
    assert dataclasses.replace(trail, id="x") == replace(trail, id="x") != trail
    assert {trail, copy.deepcopy(trail), pickle.loads(pickle.dumps(trail))} == {trail}
    assert repr(trail.children[0]) == "Trail(label='b', id=None, children=())"
    with pytest.raises(dataclasses.FrozenInstanceError):
        trail.label = "c"


def test_fields_are_checked_and_a_default_is_not_shared():
    class Pair(Struct, kw_only=False):
        first: int
        rest: list[int] = []

    assert [Pair(number).first for number in range(3)] == [*range(3)]

    class Triple(Pair):
        last: int = 3

    assert Triple(first=1, last=4).last == 4
    Pair(1).rest.append(2)
    assert Pair(1) == Pair(first=1, rest=[])
    for wrong in (lambda: Pair(), lambda: Pair(1, first=1), lambda: Pair(1, other=2), lambda: Pair(1, [], 3)):
        with pytest.raises(TypeError):
            wrong()
