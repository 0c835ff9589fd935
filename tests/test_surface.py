"""What was public stays as it was, and nothing becomes public by accident."""

import inspect
import re

import pytest

import postgres
import surface
import temporal
from support import ROOT
from surface import documents, reference


def compare(part, now):
    assert sorted(surface.recorded(part) - now) == [], "released programs may rely on these"
    assert sorted(now - surface.recorded(part)) == [], "if these are meant to be public, run `make surface`"


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_surface_is_as_recorded(part):
    compare(part, set(surface.PARTS[part]()))


@pytest.mark.sqlite
@pytest.mark.slow
def test_the_commands_print_the_recorded_json_fields():
    compare("json", set(documents.documents()))


@pytest.mark.slow
def test_the_fleets_commands_print_the_recorded_json_fields():
    if why := postgres.why_unavailable() or temporal.why_unavailable():
        pytest.skip(why)
    compare("fleet", documents.fleet_documents())


def test_the_reference_is_up_to_date():
    stale = [name for name, text in reference.pages().items() if (ROOT / "docs" / name).read_text() != text]
    assert stale == [], "run `make surface`"


def test_every_class_that_a_public_name_hands_back_is_public():
    public = {name: item for module in surface.PUBLIC_MODULES for name, item in surface.public_names(module).items()}
    classes = [item for item in public.values() if inspect.isclass(item)]
    calls = [*public.values(), *(getattr(one, "fget", one) for cls in classes for one in surface.members(cls).values())]
    handed = [call.__annotations__.get("return") for call in calls if inspect.isfunction(call)]
    handed += [cls.__annotations__.get(field) for cls in classes for field in surface.fields(cls)]
    source = "\n".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    own = set(re.findall(r"(?m)^class (\w+)", source))
    own -= {"Outcome", "Result", "Server"}  # here they name a Literal and other libraries' classes
    assert sorted(own & set(re.findall(r"\w+", " ".join(map(str, handed)))) - public.keys()) == []


def test_the_manual_and_the_examples_import_only_public_names():
    texts = [path.read_text() for path in (*ROOT.glob("docs/*.md"), ROOT / "README.md", *ROOT.glob("examples/*/*.py"))]
    imported = {
        (module, name)
        for module, names in re.findall(r"from (perdure[\w.]*) import ([\w, ]+)", "\n".join(texts))
        for name in names.split(", ")
    }
    assert imported
    for module, name in imported:
        assert f"{module}.{name}" in surface.PUBLIC_MODULES or (
            module in surface.PUBLIC_MODULES and name in surface.public_names(module)
        ), (module, name)
