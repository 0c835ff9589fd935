"""`symbol`: the source of one function, class or other definition in a file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from perdure.checks import base
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.file import File
from perdure.checks.reading import NotUnderstood, Place, Reading, Unreadable, missing
from perdure.errors import BadInput
from perdure.structs import replace
from perdure.system import extras

if TYPE_CHECKING:
    from perdure.code.symbols import Source


class Symbol(Check):
    """The source of the definition `name`, such as `Class.method`. Its comments and layout are no change."""

    kind = "symbol"
    own_options = {"name": base.text}
    reads_only_files = True

    def __init__(self, path: PathLike, /, *, name: str | None = None, **options: Unpack[Options]) -> None:
        super().__init__(path, name=name, **options)

    def validate(self) -> None:
        from perdure.code import symbols

        if "name" not in self.spec:
            raise BadInput("a symbol check needs `name`, such as parse or Parser.parse")
        if self.reads_a_document or "sha256" in self.spec:
            raise BadInput("a symbol check reads source text; it takes no `at`, `where`, `count` or `sha256`")
        if symbols.language_of(self.target) is None:
            raise BadInput(f"a symbol check reads files that end in {' '.join(symbols.LANGUAGES)}, not {self.target}")

    def why_unavailable(self) -> str | None:
        from perdure.code import symbols

        return None if symbols.has_grammars() else f"a symbol check needs the `code` extra. {extras.how_to_get('code')}"

    def describe_part(self) -> str:
        return f" {self.spec['name']}"

    def _may_be_namesakes(self, name: str, found: list[str], source: Source) -> bool:
        """A method must not stand in for a function that has gone. Nor may the name count as absent."""
        if "." in name or found == [name] or self.target.endswith((".java", ".cs")):  # these have only methods
            return False
        return not all(source.definitions[one].holds_others for one in found)

    def read(self, place: Place) -> Reading:
        from perdure.code import symbols

        if why := self.why_unavailable():
            raise Unreadable(why)
        if (whole := File.stored({"file": self.target}).read(place)).absent:
            return whole
        is_text = whole.opened is not None and not whole.binary and not symbols.has_a_conflict(whole.value)
        if not is_text or (source := symbols.parse(self.target, whole.value + "\n")) is None:
            raise Unreadable("it is not source code that can be parsed")
        names = source.named(name := self.spec["name"].replace("::", ".").replace("#", ".").removesuffix("()"))
        if names and self._may_be_namesakes(name, names, source):
            raise NotUnderstood(f"the file has no {name} at its top level, only {', '.join(names[:5])}")
        if len(names) > 1:
            raise NotUnderstood(f"the name could be any of {', '.join(names)}")
        definition = source.definitions[names[0]] if names else None
        if (fingerprint := definition.fingerprint() if definition else source.fingerprint) is None:
            raise Unreadable("the file does not parse")
        if definition is None:
            return missing("no such symbol")
        return replace(whole, value=definition.text, fingerprint=fingerprint)
