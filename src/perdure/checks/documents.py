"""Values inside JSON, TOML, YAML, INI and .env text, by dotted path."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable
from typing import Any

from perdure.checks.reading import Reading, Unreadable, missing, too_large
from perdure.errors import TooLarge
from perdure.structs import replace
from perdure.system import limits, threads, values

ABSENT = object()
_ALWAYS_QUICK = 4096  # characters that no parser takes long over


def pick(value: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT. A name that has dots of its own, like `db.port`, is found too."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        for cut in (place for place, char in enumerate(path) if char == "."):
            if path[:cut] in value and (found := pick(value[path[:cut]], path[cut + 1 :])) is not ABSENT:
                return found
    elif isinstance(value, list):
        head, _, rest = path.partition(".")
        if head.removeprefix("-").isdecimal() and -len(value) <= int(head) < len(value):
            return pick(value[int(head)], rest) if rest else value[int(head)]
    return ABSENT


def narrow(reading: Reading, path: str, name: str, timeout: float) -> Reading:
    """The reading of what is at `path` inside another reading. `name` is a file name that may tell the format."""
    if reading.absent or reading.flawed:
        return reading
    if reading.oversize:
        raise Unreadable(too_large("the file"))
    if reading.binary:
        return replace(reading, flawed=True, shown=f"binary data ({reading.value})")
    value = reading.value
    try:
        if isinstance(value, str):
            text = value
            value = (
                _parse(text, name) if len(text) < _ALWAYS_QUICK else threads.within(timeout, lambda: _parse(text, name))
            )
    except RecursionError:
        raise Unreadable(f"it is nested more than {limits.NESTING} deep") from None
    except _Malformed as error:
        return Reading(flawed=True, shown=str(error), state=["malformed", reading.digest()])
    found = pick(value, path)
    return missing(f"nothing at {path}") if found is ABSENT else Reading(value=found, state=reading.state)


class _Malformed(Exception):
    pass


def _toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)


def _yaml(text: str) -> Any:
    import warnings

    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor

    class IgnoringTags(SafeConstructor):
        """Reads `!Ref x` and other tags of particular tools as the plain data under them."""

        def untagged(self, node: Any) -> Any:
            build: Any = getattr(self, f"construct_{node.id}")
            return build(node) if node.id == "scalar" else build(node, deep=True)

    if len(text) > limits.YAML_BYTES:
        raise Unreadable(too_large("the YAML", limits.YAML_BYTES))
    IgnoringTags.add_constructor(None, IgnoringTags.untagged)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = IgnoringTags
    with warnings.catch_warnings(action="ignore"):
        documents = [document for document in yaml.load_all(text + "\n") if document is not None]
    return documents[0] if len(documents) == 1 else documents


def _ini(text: str) -> Any:
    import configparser

    class KeepingCase(configparser.ConfigParser):
        # The library's own pattern takes quadratic time on a long run of spaces.
        OPTCRE_NV = re.compile(r"(?P<option>[^=:]*)(?:(?P<vi>[=:])(?P<value>.*))?$")

        def optionxform(self, optionstr: str) -> str:
            return optionstr

    parser = KeepingCase(interpolation=None, strict=False, allow_no_value=True, inline_comment_prefixes=(";",))
    parser.read_string("[\0]\n" + text)  # gives a section to settings that come before any
    sections = {name: {key: _bare(value) for key, value in parser[name].items()} for name in parser}
    return sections.pop("\0") | sections


def _bare(value: str | None) -> str | None:
    """An INI value without its quotes, or else without a trailing `# comment`. `#fff` is a colour."""
    if value and (quoted := re.match(r"""(["'])(.*?)\1[ \t]{0,80}(?:#.*)?$""", value)):
        return quoted[2]
    return value and value.partition(" # ")[0].rstrip()


def _dotenv(text: str) -> Any:
    from dotenv.parser import parse_stream

    found = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error:  # kept as it is written, so that it does not pass for absent
            key, _, written = binding.original.string.strip().removeprefix("export ").partition("=")
            found[key.strip()] = written
        elif binding.key:
            found[binding.key] = binding.value or ""
    return found


_PARSERS: dict[str, Callable[[str], Any]] = {
    "JSON": json.loads,
    "TOML": _toml,
    "YAML": _yaml,
    "INI": _ini,
    ".env": _dotenv,
}
_SUFFIXES = {
    ".json": "JSON",
    ".toml": "TOML",
    ".yaml": "YAML",
    ".yml": "YAML",
    ".ini": "INI",
    ".cfg": "INI",
    ".env": ".env",
}


def _format_of(text: str, name: str) -> str:
    name = os.path.basename(name).lower()
    if known := _SUFFIXES.get("." + name.rpartition(".")[2]) or (name.startswith(".env.") and ".env"):
        return known
    first = next((line for line in map(str.strip, text[:4096].splitlines()) if line and line[0] not in "#;"), "")
    if first.startswith("[") and first.endswith("]") and "=" in text and not set('{",') & set(first):
        return "INI"
    if first[:1] in ("{", "["):
        return "JSON"
    return ".env" if "=" in first.partition(":")[0] else "YAML" if ":" in first or first[:1] == "-" else "JSON"


def _parse(text: str, name: str) -> Any:
    language = _format_of(text, name)
    try:
        return values.plain(_PARSERS[language](text), "it")
    except TooLarge as error:
        raise Unreadable(str(error)) from None
    except (RecursionError, Unreadable):
        raise
    except Exception as error:  # each parser has errors of its own
        mark = getattr(error, "problem_mark", None)
        why = f"line {mark.line + 1}" if mark else str(error).partition("\n")[0]
        raise _Malformed(f"text that is not valid {language} ({why})") from None
