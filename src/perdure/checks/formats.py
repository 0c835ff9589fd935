"""Text as a document: JSON and its kin, TOML, YAML, INI, .env, .properties, XML and CSV."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from perdure.checks.matchers import Numeral
from perdure.checks.reading import Unreadable, too_large
from perdure.errors import TooLarge
from perdure.system import limits, values


class Malformed(Exception):
    """Text is not in the format that it should have."""


class Document(NamedTuple):
    root: Any
    is_certain: bool = True  # false if the format was guessed and fits badly, so that what is not found may be there
    is_all_text: bool = False


class Element(dict[str, Any]):
    """An XML element with children. Several of one name make a list, so one alone also serves as a list of one."""


class Leaf(str):
    """The text of an XML element without children."""

    attributes: dict[str, str]


class Sheet(list[Any]):
    """The rows of a CSV, which has names even when it has no rows."""

    names: list[str]


def _json(text: str) -> Any:
    try:
        return values.plain(json.loads(text), "it")
    except TooLarge:
        raise
    except ValueError as strict:
        if len(text) > limits.YAML_BYTES:
            raise
        import json5

        try:
            return values.plain(json5.loads(text), "it")
        except ValueError:
            raise strict from None


def _json_lines(text: str) -> Any:
    return values.plain([json.loads(line) for line in text.split("\n") if line.strip()], "it")


def _toml(text: str) -> Any:
    import tomllib

    return values.plain(tomllib.loads(text), "it")


def _yaml(text: str) -> Any:
    import warnings

    from ruamel.yaml import YAML

    if len(text) > limits.YAML_BYTES:
        raise Unreadable(too_large("the YAML", limits.YAML_BYTES))
    yaml = YAML(typ="safe", pure=True)
    made: dict[int, tuple[Any, int, int]] = {}  # an alias is the same node again, so each is converted once

    def scalar(node: Any) -> Any:
        """Tags of particular tools, such as `!Ref x`, leave the plain data under them."""
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if kind not in ("int", "float", "bool", "null"):
            return values.plain(node.value, "it")
        value = values.plain(yaml.constructor.construct_object(node), "it")
        return Numeral.of(node.value, value) if kind in ("int", "float") else value

    def convert(node: Any) -> tuple[Any, int, int]:
        """Its value, and its size and depth with every alias spelled out."""
        if id(node) in made:
            return made[id(node)]
        if node.id == "scalar":
            return scalar(node), 1, 0
        inner = [convert(item if node.id == "sequence" else item[1]) for item in node.value]
        size, depth = 1 + sum(one[1] for one in inner), 1 + max((one[2] for one in inner), default=0)
        if size > limits.NODES:
            raise TooLarge(f"it holds more than {limits.NODES:,} values")
        if depth > limits.NESTING:
            raise RecursionError
        value: Any = [one[0] for one in inner]
        if node.id == "mapping":
            pairs, value = [*zip((key for key, _ in node.value), value, strict=True)], {}
            for merged in (item for key, item in pairs if str(key.tag).endswith(":merge")):
                for table in reversed(merged) if isinstance(merged, list) else [merged]:
                    value |= table
            value |= {
                values.as_text(key.value if key.id == "scalar" else convert(key)[0]): item
                for key, item in pairs
                if not str(key.tag).endswith(":merge")
            }
        made[id(node)] = value, size, depth
        return made[id(node)]

    with warnings.catch_warnings(action="ignore"):
        nodes = [*yaml.compose_all(text + "\n")]
        documents = [value for value, _, _ in map(convert, nodes) if value is not None]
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


def _properties(text: str) -> Any:
    import javaproperties

    return values.plain(javaproperties.loads(text), "it")


def _xml(text: str) -> Any:
    """Names lose their namespaces. An attribute is `@name`, and also `name` unless a child has that name."""
    from defusedxml import ElementTree

    def convert(element: Any, depth: int) -> Any:
        if depth > limits.NESTING:
            raise RecursionError
        own = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        attributes = own | {f"@{name}": value for name, value in own.items()}
        if not len(element):
            leaf = Leaf((element.text or "").strip())
            leaf.attributes = attributes
            return leaf
        children: dict[str, list[Any]] = {}
        for child in element:
            children.setdefault(child.tag.rpartition("}")[2], []).append(convert(child, depth + 1))
        if prose := " ".join("".join([element.text or "", *(child.tail or "" for child in element)]).split()):
            attributes["#text"] = prose
        return Element(attributes | {name: same[0] if len(same) == 1 else same for name, same in children.items()})

    root = ElementTree.fromstring(text.lstrip())
    return {root.tag.rpartition("}")[2]: convert(root, 0)}


def csv_cells(text: str) -> tuple[list[str], list[list[str]]]:
    """The names in the header, and the rows under it. A row may have more or fewer cells than there are names."""
    import csv

    text = re.sub(r"\Asep=.\n", "", text)

    def split(text: str, separator: str, *, strict: bool = False) -> list[list[str]]:
        """The header and the rows under it. A line above it that fills only its first cell is a title."""
        rows = csv.reader(io.StringIO(text), delimiter=separator, strict=strict)
        filled = [row for row in rows if any(map(str.strip, row))]
        return filled[next((place for place, row in enumerate(filled[:5]) if any(row[1:])), 0) :]

    def fit(separator: str) -> tuple[int, int]:
        """The true separator splits more rows as it splits the header than one that only occurs inside cells."""
        widths = [len(row) for row in split(text[:16_384], separator)] or [0]
        return (sum(1 < width <= widths[0] for width in widths), widths[0])

    header, *rows = split(text, max(",;\t|", key=fit), strict=True) or [[]]
    names = [name.strip() for name in header]
    named = [*filter(None, names)]
    if named and re.fullmatch(r"\d[\d.:/T -]*", names[0]):
        raise Unreadable("its first row holds data, so its columns have no names")
    if len(set(named)) < len(named):
        raise ValueError("two columns have one name")
    return names, rows


def _csv(text: str) -> Any:
    """A table for each row, by the names in the header."""
    names, rows = csv_cells(text)
    if any(any(row[len(names) :]) for row in rows):
        raise ValueError("a row has more cells than there are names")
    padded = (zip(names, [*row, *[""] * len(names)], strict=False) for row in rows)
    sheet = Sheet(values.plain([{name: cell.strip() for name, cell in row if name} for row in padded], "it"))
    sheet.names = [*filter(None, names)]
    return sheet


_FORMATS: dict[str, tuple[Callable[[str], Any], str]] = {
    "JSON": (_json, "json jsonc json5"),
    "JSON Lines": (_json_lines, "jsonl ndjson"),
    "TOML": (_toml, "toml"),
    "YAML": (_yaml, "yaml yml"),
    "INI": (_ini, "ini cfg"),
    ".env": (_dotenv, "env"),
    ".properties": (_properties, "properties"),
    "XML": (_xml, "xml pom csproj svg rss atom"),
    "CSV": (_csv, "csv tsv"),
}
_ALL_TEXT = ("INI", ".env", ".properties", "XML", "CSV")
_SUFFIXES = {suffix: language for language, (_, suffixes) in _FORMATS.items() for suffix in suffixes.split()}


def named_by(name: str) -> str | None:
    """The format that a file's name gives."""
    name = os.path.basename(name).lower()
    return _SUFFIXES.get(name.rpartition(".")[2]) or (".env" if name.startswith(".env.") else None)


def _guesses(text: str) -> Iterator[str]:
    first = next((line for line in map(str.strip, text[:4096].splitlines()) if line and line[0] not in "#;"), "")
    if first.startswith("[") and first.endswith("]") and "=" in text and not set('{",') & set(first):
        yield "INI"
    elif first.startswith(("{", "[", "//", "/*")):
        yield from ("JSON", "JSON Lines")
    elif first.startswith("<"):
        yield from ["XML"] * (not re.search(r"(?i)<(?:!doctype )?html\b", text[:4096]))
    elif not first or "=" in first.partition(":")[0]:
        yield ".env"
    elif ":" in first or first[0] == "-":
        yield "YAML"


def parse(text: str, language: str | None) -> Document:
    """Raises Malformed if it is not in the `language` given, and Unreadable if none is given and none fits."""
    if language:
        root = _parse(text, language)
        # Many a .cfg has lines of `name value`, which INI takes for names without values.
        is_other = language == "INI" and any(value is None and len(name.split()) > 1 for name, value in root.items())
        return Document(root, not is_other, language in _ALL_TEXT)
    for guess in _guesses(text):
        with suppress(Malformed):
            if isinstance(root := _parse(text, guess), dict | list):
                # Most lines of prose or code pass for settings, but then their names have spaces or signs in them.
                is_loose = guess in (".env", "YAML") and isinstance(root, dict)
                return Document(
                    root, not is_loose or all(re.fullmatch(r"[\w.@/$-]+", name) for name in root), guess in _ALL_TEXT
                )
    if re.match(r'\s*\[?\s*\{\s*"', text):  # nothing but JSON starts so
        _parse(text, "JSON")
    raise Unreadable(f"its format is none that perdure can tell: {text[:80]}")


def _parse(text: str, language: str) -> Any:
    try:
        return _FORMATS[language][0](text)
    except TooLarge as error:
        raise Unreadable(str(error)) from None
    except RecursionError:
        raise Unreadable(f"it is nested more than {limits.NESTING} deep") from None
    except Unreadable:
        raise
    except Exception as error:  # each parser has errors of its own
        mark = getattr(error, "problem_mark", None)
        why = f"line {mark.line + 1}" if mark else str(error).partition("\n")[0]
        raise Malformed(f"text that is not valid {language} ({why})") from None
