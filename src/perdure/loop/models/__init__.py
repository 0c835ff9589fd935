"""Chat models behind one small interface."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from perdure.loop.models.base import Model
from perdure.loop.models.scripted import Scripted

_SCRIPT = "scripted:"


def open_model(given: Any, settings: dict[str, Any], folder: Path) -> Model:
    """`given` is a name, a `Scripted`, or a pydantic-ai model. A script's path starts from `folder`."""
    if isinstance(given, Model):
        return given
    if isinstance(given, str) and given.startswith(_SCRIPT):
        size = {"context": settings["context"]} if "context" in settings else {}
        return Scripted.from_file(folder / given.removeprefix(_SCRIPT), **size)
    from perdure.loop.models.provider import Provider  # it takes a second to load

    return Provider(given, settings)
