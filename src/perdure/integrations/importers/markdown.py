"""The formats that are made of Markdown: plain notes, Claude Code's memory folder and an OpenClaw workspace."""

from __future__ import annotations

import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure import BadInput
from perdure.integrations.importers import dates, own_markdown
from perdure.integrations.importers.source import DATE, MIB, Rejected, Row, Rows, Skipped, Source, as_meta, take

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

FILE_BYTES = 4 * MIB
SUFFIXES = (".md", ".markdown")
_FRONT = re.compile(r"\s*---[ \t]*\n(.{0,16000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_SETTING = re.compile(r"^[ \t]*([\w-]+):[ \t]+(.+)", re.MULTILINE)
_BULLET = re.compile(r"[ \t]*(?:[-+*]|\d+[.)])(?:[ \t]+|$)")
_DAY = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")
_DATE_AMONG_WORDS = re.compile(
    r"(?<![\w./-])(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?(?:st|nd|rd|th)? [A-Za-z]{3,9},? \d{4}"
    r"|[A-Za-z]{3,9}\.? \d\d?(?:st|nd|rd|th)?,? \d{4})(?![\w/-])"
)
_NOT_WHEN_WRITTEN = re.compile(r"\b(?:due|deadline|until|expires?|before|by)\W+(?:\w+ )?\d", re.I)
_SAYS_NOTHING = re.compile(r"(?:[\w-]+\.md\b.*|(?:long-term |project |auto )?memor(?:y|ies)(?: index)?|notes)", re.I)
INDEX_LINE = re.compile(r"\[[^\]\n]{1,200}\]\((?:\./)?([^)\n]{1,200}\.md)\)")
_KINDS = {"feedback": "lesson"}
_WHOLE_CHARS = 8_000  # a longer file is a page of notes, and would fill a briefing by itself
_MEMORY = re.compile(r"(?:memory|user)\.md|memory(?:/.+)?|users(?:/(?P<user>[^/]+)(?:/user\.md)?)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"observed: *YYYY-MM-DD")
_FIELD = re.compile(r"""(?:[\w.$@/-]+(?: [\w-]+){0,2}|"[^"]+"|'[^']+') ?:(?:[ \t]+(.*))?""")
# A heading, or a label or a box that is followed by nothing or by a hint of what to write there.
_STUB = re.compile(
    r"#+ .*|(?:[-*+] ?)?(?:\[ \] ?)?(?:[*_]{0,2}[\w'’/ -]{1,40}(?:[*_]{1,2}:|:[*_]{0,2}) ?)?"
    r"(?:[*_]\([^()]*\)[*_]|\{\{[^{}]*\}\}|[*_(\[]?(?:TBD|TODO|\.\.\.|…)[*_)\]]?)?"
)
_UNFILLED = "it is part of a template that was not filled in"
_MARKER = re.compile(r"(observed|status):\s*([^|]*[^|\s])")


@dataclass
class Page:
    name: str
    front: dict[str, Any]
    when: Any
    body: str  # with empty lines in place of the front matter, so that lines keep their numbers


@dataclass
class Block:
    line: int
    text: str
    headings: list[str]
    comment: str  # the HTML comment that came last before it, under the same heading
    is_code: bool


def read(source: Source) -> Rows:
    """Each paragraph and each item of a list is a memory, led by the headings that it stands under."""
    paths = files(source)
    is_exported = source.path / "memories.md" in paths or any(path.name.startswith("scope-") for path in paths)
    return pages(source, paths, lambda page: _notes(page, is_exported))


def _notes(page: Page, is_exported: bool) -> Rows:
    if own_markdown.is_export(page.body):
        yield from own_markdown.read(page.name, page.body)
    elif is_exported and page.name == "identity.md":
        yield Skipped(page.name, "it is an agent's identity, which `perdure identity` sets")
    elif found := list(blocks(page)):
        for block in found:
            row = _row(page, block)
            yield Skipped(row.where, _UNFILLED) if is_stub(block.text) else row
    elif page.front or page.body.strip():
        yield Skipped(page.name, "it has only headings or front matter")


def is_stub(text: str) -> bool:
    return all(_STUB.fullmatch(line.strip()) for line in text.split("\n"))


def files(source: Source) -> list[Path]:
    """The Markdown files in a folder, but for hidden ones, with its links and the folders that cannot be listed."""
    if not source.path.is_dir():
        return [source.path]
    found: list[Path] = []
    for folder, folders, names in os.walk(source.path, onerror=lambda error: found.append(Path(error.filename))):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        found.extend(Path(folder, name) for name in folders if os.path.islink(Path(folder, name)))
        found.extend(Path(folder, name) for name in names if name.lower().endswith(SUFFIXES) and name[0] != ".")
    if not found:
        raise BadInput(f"{source.path} has no Markdown files")
    return sorted(found)


def pages(source: Source, paths: Sequence[Path], read_page: Callable[[Page], Rows]) -> Rows:
    for path in source.counting(paths):
        name = source.name_of(path)
        if path != source.path and os.path.islink(path):
            yield Skipped(name, "links are not followed")
            continue
        try:
            if os.path.isdir(path):
                raise BadInput(f"cannot list the folder {path}")
            text = source.whole(FILE_BYTES, path)
        except BadInput as error:
            if path == source.path:
                raise
            yield Rejected(name, str(error))
            continue
        # An editor's stray spaces must not make another text, nor one that does not break hide a bullet.
        text = "\n".join(line.rstrip() for line in text.replace("\xa0", " ").split("\n"))
        front: dict[str, Any] = {}
        if (found := _FRONT.match(text)) and _has_only_fields(found[1]) and (front := _front_matter(found[1])):
            text = "\n" * found[0].count("\n") + text[found.end() :]
        elif found:  # prose between two rules, of which the second would make it a heading
            text = text[: found.end(1)] + "\n\n" + text[found.end() :]
        front, in_name = as_meta(front), _DAY.match(path.name)
        yield from read_page(Page(name, front, take(front, DATE) or (in_name and in_name[0]), text))


def _has_only_fields(text: str) -> bool:
    if re.match(r"\n+[A-Z]", text):  # a paragraph, even if it starts like "Warning: …"
        return False
    takes_a_list = False
    for line in text.split("\n"):
        if field := _FIELD.fullmatch(line):
            takes_a_list = not field[1]
        elif line[:1] not in ("", " ", "\t", "#", "]", "}") and not (takes_a_list and line.startswith("-")):
            return False
    return True


def _front_matter(text: str) -> dict[str, Any]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings(action="ignore"):
            front = YAML(typ="base", pure=True).load(text)  # builds only text, lists and tables
    except (YAMLError, RecursionError, TypeError):  # most often a colon in a description
        return {name: value.strip().strip("\"'") for name, value in _SETTING.findall(text)}
    return {str(name): value for name, value in front.items()} if isinstance(front, dict) else {}


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # Lines that are merely indented, or that start with a tag or look like a link's definition, are still notes.
    return MarkdownIt("commonmark").disable(["inline", "code", "reference", "html_block"])


def blocks(page: Page) -> Iterator[Block]:
    body, comments = _without_comments(page.body)
    lines, tokens = body.split("\n"), _parser().parse(body)
    headings: dict[str, str] = {}
    lead: Block | None = None  # a paragraph that ends in a colon, which says what follows it
    comment, lead_is_used = "", False
    for place, token in enumerate(tokens):
        is_item = token.type == "list_item_open" and token.level == 1
        if token.map is None or not (is_item or token.level == 0) or token.type.endswith("list_open"):
            continue
        start, end = token.map
        while comments and comments[-1][0] <= start:
            comment = comments.pop()[1]
        text = "\n".join(lines[start:end])
        if is_item and (bullet := _BULLET.match(text)):
            text = " " * bullet.end() + text[bullet.end() :]
        text = textwrap.dedent(text).strip()
        is_code = token.type == "fence"
        if lead and not is_item and not (is_code and not lead_is_used):
            yield from [] if lead_is_used else [lead]
            lead = None
        if token.type == "heading_open":
            headings = {tag: title for tag, title in headings.items() if tag < token.tag}
            headings[token.tag], comment = tokens[place + 1].content, ""
        elif token.type != "hr" and text:
            block = Block(start + 1, text, list(headings.values()), comment, is_code)
            if lead:
                block.text, lead_is_used = lead.text + ("\n" if is_code else " ") + text, True
                lead = None if is_code else lead
            if token.type == "paragraph_open" and text.rstrip("*_").endswith(":") and len(text) < 200:
                lead, lead_is_used = block, False
            else:
                yield block
    yield from [lead] if lead and not lead_is_used else []


def _without_comments(body: str) -> tuple[str, list[tuple[int, str]]]:
    """The text with the comments that start a line blanked, and each of them by its line, last first."""
    lines, comments = body.split("\n"), []
    opened: int | None = None
    in_fence = False
    for number, line in enumerate(lines):
        if opened is None:
            in_fence ^= line.lstrip().startswith(("```", "~~~"))
            opened = number if not in_fence and line.lstrip().startswith("<!--") else None
        if opened is not None and "-->" in line:
            comments.append((opened, " ".join(lines[opened : number + 1]).partition("-->")[0]))
            lines[opened : number + 1] = [""] * (number - opened) + [line.partition("-->")[2]]
            opened = None
    return "\n".join(lines), comments[::-1]


def _row(page: Page, block: Block) -> Row:
    when, subjects = page.when, []
    for heading in block.headings:
        if _is_date(heading):
            when = heading
        elif day := _DAY.match(heading):
            when = day[0]
            subjects.append(heading[day.end() :].strip(" -–—:"))
        elif not _SAYS_NOTHING.fullmatch(heading):
            when = _date_in(heading) or when
            subjects.append(heading.rstrip(":"))
    subject = " / ".join(filter(None, subjects))
    text = (subject and subject + (":\n" if block.is_code else ": ")) + block.text
    return Row(where=f"{page.name}, line {block.line}", text=text, when=when, meta=page.front | {"file": page.name})


def _date_in(heading: str) -> str | None:
    """The one date among a heading's words, as in "Decisions (session 2026-05-12)"."""
    found = {one for one in _DATE_AMONG_WORDS.findall(heading) if _is_date(one)}
    return found.pop() if len(found) == 1 and not _NOT_WHEN_WRITTEN.search(heading) else None


def _is_date(heading: str) -> bool:
    # A number alone, or a version like 1.2.10, is a title.
    if re.fullmatch(r"[\d,]*|\d+\.\d+|\d+\.\d+\.\d\d?", heading):
        return False
    try:
        return dates.parse(heading, None) is not None
    except BadInput as error:
        return isinstance(error, dates.Ambiguous)


def read_claude_code(source: Source) -> Rows:
    """A memory to a file, and an index in which some people keep facts as well."""
    paths = files(source)
    names = {source.name_of(path) for path in paths}
    return pages(source, paths, lambda page: _claude_code_page(page, names))


def _claude_code_page(page: Page, names: set[str]) -> Rows:
    if page.front and len(page.body) <= _WHOLE_CHARS:
        text, kind = page.body.strip() or page.front.get("description", ""), _KINDS.get(str(page.front.get("type")))
        if is_stub(str(text)):
            yield Skipped(page.name, _UNFILLED)
            return
        days = {_date_in(heading) for block in blocks(page) for heading in block.headings} - {None}
        when = page.when or (days.pop() if len(days) == 1 else None)
        yield Row(where=page.name, text=text, when=when, kind=kind or "fact", meta=page.front | {"file": page.name})
        return
    for block in blocks(page):
        row, link = _row(page, block), INDEX_LINE.match(block.text)
        if page.name.endswith("MEMORY.md") and link and page.name.removesuffix("MEMORY.md") + link[1] in names:
            yield Skipped(row.where, "it is a line of the index")
        elif is_stub(block.text):
            yield Skipped(row.where, _UNFILLED)
        else:
            yield row


def read_openclaw(source: Source) -> Rows:
    """Its curated memory, its daily notes and its profiles of users."""
    names = {source.name_of(path): path for path in files(source)}
    memory = {name: path for name, path in names.items() if path == source.path or _MEMORY.fullmatch(name)}
    if not memory:
        raise BadInput(f"{source.path} has no MEMORY.md, USER.md or memory folder; give OpenClaw's workspace folder")
    for name in names:
        if name not in memory and "/" not in name:
            yield Skipped(name, "it holds instructions or other notes, not memories")
    has_users = any(name.startswith("users/") for name in memory)
    yield from pages(source, list(memory.values()), lambda page: _openclaw_page(page, has_users))


def _openclaw_page(page: Page, has_users: bool) -> Rows:
    scope = found["user"] if (found := _MEMORY.fullmatch(page.name)) else None
    if has_users and page.name.lower() == "memory.md":
        scope = "main"  # it is private to the main session, and every scope reads what is unscoped
    is_profile = page.name.lower().endswith("user.md")
    # The template explains itself, with a fenced example, above the first entry.
    in_template = is_profile and _PLACEHOLDER.search(page.body) is not None
    for block in blocks(page):
        in_template = in_template and not block.comment and len(block.headings) < 2
        row, marker = _row(page, block), dict(_MARKER.findall(block.comment))
        row.scope, row.when = scope, marker.get("observed", row.when)
        row.kind = "preference" if is_profile and marker else "fact"
        if marker.get("status", "").lower() == "superseded":
            yield Skipped(row.where, "it is marked superseded")
        elif row.when == "YYYY-MM-DD" or in_template or (block.is_code and _PLACEHOLDER.search(block.text)):
            yield Skipped(row.where, "it is part of the template")
        elif is_stub(block.text):
            yield Skipped(row.where, _UNFILLED)
        else:
            yield row
