"""The definitions in a source file, and fingerprints of their syntax in which comments and layout do not count."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from perdure.system import limits

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_ENDINGS = {
    "python": "py pyi",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    "cpp": "h cc cpp cxx hpp",
    "csharp": "cs",
    "ruby": "rb",
    "php": "php",
    "bash": "sh bash",
}
LANGUAGES = {f".{ending}": language for language, endings in _ENDINGS.items() for ending in endings.split()}

# The grammars name their nodes alike, so one set of patterns serves them all.
_HOLDS_MORE = re.compile(
    r"(?:abstract_)?(?:class|interface|enum|record|struct|trait|namespace|annotation_type)_"
    r"(?:definition|declaration|item|specifier)|class|module|internal_module|mod_item|impl_item|type_spec"
)
_DEFINES = re.compile(
    r"(?:generator_)?function_(?:definition|declaration|item|signature|signature_item)|(?:singleton_)?method"
    r"|(?:abstract_)?method_(?:definition|declaration|signature|elem)|(?:constructor|property|type_alias)_declaration"
    r"|(?:const|static|type|union)_item|macro_definition|(?:const|var)_spec|type_alias|(?:public_)?field_definition"
    r"|preproc_(?:function_)?def|init_declarator|enum_(?:constant|variant)"
)
_BINDS = {"assignment": "left", "assignment_expression": "left", "variable_declarator": "name", "pair": "key"}
_WRAPS = {"decorated_definition", "export_statement"}
_DECLARES = {"field_declaration", "declaration", "lexical_declaration", "variable_declaration"}
_OPAQUE = re.compile(
    r"arguments|argument_list|(?:arrow_)?function(?:_expression)?|lambda|(?:template_)?string|dictionary"
)
_SAYS_NOTHING = {",", ";", "(", ")", '"', "'", "string_end", "line_continuation", "empty_statement"}
_ONLY_GROUPS = {"parenthesized_expression", "formal_parameters", "required_parameter", "concatenated_string"}
_SAME_AS = {"expression_list": "tuple", "pattern_list": "tuple_pattern"}
_VERBATIM = re.compile(r"string_(?:content|fragment)|\w*string_literal|char\w*_literal|format_specifier|heredoc_body")
_CONFLICT = re.compile(r"^<{7} .*^={7}$.*^>{7} ", re.MULTILINE | re.DOTALL)


class Definition(NamedTuple):
    nodes: tuple[SgNode, ...]  # several, where a name is overloaded or a type has many blocks

    @property
    def text(self) -> str:
        return "\n".join(node.text() for node in self.nodes)

    @property
    def holds_others(self) -> bool:
        """As a class does."""
        return any(_role(one.kind()) == "holds" for node in self.nodes for one in (node, *_wrapped(node)))

    def fingerprint(self) -> str | None:
        """None if it does not parse."""
        return _fingerprint(self.nodes)


@cache
def has_grammars() -> bool:
    return find_spec("ast_grep_py") is not None


def language_of(path: str) -> str | None:
    return LANGUAGES.get(os.path.splitext(path)[1].lower())


def has_a_conflict(text: str) -> bool:
    return "\n=======" in text and _CONFLICT.search(text) is not None


class Source:
    def __init__(self, text: str, language: str) -> None:
        from ast_grep_py import SgRoot

        self._root = SgRoot(text, language).root()

    @cached_property
    def is_sound(self) -> bool:
        return self._root.kind() != "ERROR" and self._root.find(kind="ERROR") is None

    @cached_property
    def fingerprint(self) -> str | None:
        return _fingerprint([self._root])

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        """By names such as `Class.method`. What is inside a function is part of that function."""
        found: dict[str, list[SgNode]] = {}
        for name, nodes in _definitions(self._root):
            found.setdefault(name, []).extend(nodes)
        return {name: Definition(tuple(nodes)) for name, nodes in found.items()}

    def named(self, name: str) -> list[str]:
        """The definition with just that name, or else those whose names end so."""
        return [name] if name in self.definitions else [one for one in self.definitions if one.endswith(f".{name}")]


@lru_cache(maxsize=128)
def _source(text: str, language: str) -> Source:
    return Source(text, language)


def parse(path: str, text: str) -> Source | None:
    """None without the `code` extra, for another language, and for a file that is too large to be handwritten."""
    language = language_of(path)
    return _source(text, language) if language and has_grammars() and len(text) <= limits.SOURCE_BYTES else None


def _definitions(root: SgNode) -> Iterator[tuple[str, list[SgNode]]]:
    pending = [(node, "") for node in reversed(root.named_children())]
    while pending:
        node, inside = pending.pop()
        kind = node.kind()
        role = _role(kind)
        name = _name(node, kind) if role in ("holds", "defines", "binds") else None
        if name:
            yield inside + name, _with_its_marks(node)
        value = node.field("value") or node.field("right") if name and role == "binds" else None
        if value and value.kind() in ("object", "class"):
            pending += [(child, f"{inside}{name}.") for child in reversed(value.named_children())]
        elif role in ("holds", "other") or (role == "binds" and not name):
            within = f"{inside}{name}." if name else inside
            pending += [(child, within) for child in reversed(node.named_children())]


@cache
def _role(kind: str) -> str:
    if _HOLDS_MORE.fullmatch(kind):
        return "holds"
    if _DEFINES.fullmatch(kind):
        return "defines"
    return "binds" if kind in _BINDS else "opaque" if _OPAQUE.fullmatch(kind) else "other"


def _name(node: SgNode, kind: str) -> str | None:
    named = node.field(_BINDS.get(kind, "type" if kind == "impl_item" else "name")) or node.field("property")
    while named is None or named.field("declarator"):  # C puts a function's name inside its declarator
        if (named := (named or node).field("declarator")) is None:
            return None
    text = re.sub(r"^(?:module\.)?exports\.?|\.prototype\b|<.*", "", named.text(), flags=re.DOTALL).replace("::", ".")
    if kind == "impl_item":
        text = text.rpartition(".")[2].lstrip("&")
    if (receiver := node.field("receiver")) and (owner := re.search(r"(\w+)(?:\[.*\])?\s*\)$", receiver.text())):
        text = f"{owner[1]}.{text}"
    return text if re.fullmatch(r"[#$\w][$\w.]*[?!]?", text) else None


def _wrapped(node: SgNode) -> list[SgNode]:
    return node.named_children() if node.kind() in _WRAPS else []


def _with_its_marks(node: SgNode) -> list[SgNode]:
    """Its decorators, attributes, type or keywords, which stand around it or before it."""
    if (parent := node.parent()) and parent.kind() in _WRAPS:
        return [parent]
    if parent and parent.kind() in _DECLARES and sum(one.kind() == node.kind() for one in parent.children()) == 1:
        return _with_its_marks(parent)
    if parent and node.kind() == "const_spec" and (node.field("value") is None or "iota" in node.text()):
        return [one for one in reversed(node.prev_all()) if one.kind() == "const_spec"] + [node]  # Go counts them
    nodes = [node]
    while (before := nodes[0].prev()) and before.kind() in ("attribute_item", "decorator"):
        nodes.insert(0, before)
    return nodes


def _fingerprint(roots: tuple[SgNode, ...] | list[SgNode]) -> str | None:
    parts: list[str] = []
    pending: list[SgNode | str] = [*reversed(roots)]
    while pending:
        if isinstance(node := pending.pop(), str):
            parts.append(node)
            continue
        kind = node.kind()
        children = [] if _is_verbatim(kind) else node.children()
        if kind == "ERROR" or (
            not children and not node.text() and kind not in ("module", "program", "block", "source_file")
        ):
            return None  # an empty token is one that the parser made up
        if kind in _SAYS_NOTHING or kind.endswith("comment") or _is_a_docstring(kind, children):
            continue
        if not children:
            parts.append(_token(kind, node.text()))
        elif kind in _ONLY_GROUPS:
            pending += reversed(children)
        else:
            pending += ["\2", *reversed(children), f"\1{_SAME_AS.get(kind, kind)}"]
    return sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]


@cache
def _is_verbatim(kind: str) -> bool:
    return _VERBATIM.fullmatch(kind) is not None


def _is_a_docstring(kind: str, children: list[SgNode]) -> bool:
    """Python's. JavaScript's `"use strict"` has no `string_start`."""
    if kind != "expression_statement" or len(children) != 1 or children[0].kind() != "string":
        return False
    return (start := children[0].child(0)) is not None and start.kind() == "string_start"


def _token(kind: str, text: str) -> str:
    if kind == "string_start":
        return text.lower().strip("u\"'")
    if kind == "jsx_text":
        return " ".join(text.split())
    return text.replace("\\'", "'").replace('\\"', '"') if _is_verbatim(kind) else text
