"""The policy for a model that works outside any task. Its checks follow the store's rules as they change."""

from __future__ import annotations

from pathlib import Path

from perdure.authority.policy import Policy
from perdure.checks.base import Check
from perdure.checks.reading import Place, Unreadable
from perdure.structs import replace


class _Following(Policy):
    follows_store: bool = True


def policy_of(store: Path) -> Policy:
    return _Following(**Policy.of_store(store).as_data())


def refreshed(check: Check, place: Place) -> Check:
    """A confined check with the rules that hold now, if it follows its store's."""
    terms = check.spec["confined"]
    if not (kept := terms["policy"]).get("follows_store"):
        return check
    if place.store is None:
        raise Unreadable("it follows a store's policy, and is being run without a store")
    rules = replace(Policy.of_store(place.store), **{name: kept.get(name, []) for name in ("protected", "allow_new")})
    return check.with_options(confined=terms | {"policy": rules.as_data()})
