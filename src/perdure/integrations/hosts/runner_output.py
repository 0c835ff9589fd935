"""What a test runner printed. A pipe hides its exit status and often its first lines, so the last ones must do."""

from __future__ import annotations

import re

_TAIL = 200_000
_LINE_CHARS = 400
# For each runner: words without which it printed nothing, a line that sums up, and a line that names a failed test.
_FORMATS = {
    "pytest": (
        (" passed", " failed", " error", "FAILED ", "ERROR "),
        r"^=* ?(\d+ (?:passed|failed|errors?|skipped|deselected|warnings?)(?:, \d+ [a-z ]+)*) in [\d.]+s",
        r"^(?:FAILED|ERROR) ([^\s:]+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - .*)?$",
    ),
    "unittest": (
        ("Ran ", "FAILED ("),
        r"^(FAILED \(\w+=.*\)|(?<=s\n\n)OK(?: \(.*\))?)$",
        r"^(?:FAIL|ERROR): \w+ \(([\w.]+)\)",
    ),
    "vitest": (
        (" Tests  ", " FAIL  "),
        r"^ +(?:Tests|Test Files) {2}(\d+ (?:passed|failed).*)$",
        r"^ FAIL {2}(?:\|\S+\| )?(\S+(?: > .*)?)",
    ),
    "jest": (
        ("Tests: ", "  ● "),
        r"^(?:Tests|Test Suites): +(\d+ .*total)$",
        r"^ {2}● (?!Console$|Validation |Deprecation )(.+)$",
    ),
    "cargo": (
        ("test result: ", "... FAILED"),
        r"^test result: \w+\. (\d+ passed; \d+ failed)",
        r"^test (.+) \.\.\. FAILED$|^---- (.+) stdout ----$|^ {4}(\S+)$(?=(?:\n {4}\S+){0,50}\n\ntest result: FAILED)",
    ),
    "go": (
        ("ok  \t", "FAIL\t", "--- FAIL: "),
        r"^(ok {2}|FAIL)\t\S+(?:\t| \[)",
        r"^ *--- FAIL: (\S+)",
    ),
}


class Report:
    def __init__(self, runner: str, failed: int, names: list[str]) -> None:
        self.runner, self.failed = runner, failed
        self.names = names  # of those that failed, which may be only some


def read(output: str) -> Report | None:
    """None if no runner reported. Of several, the first that had failures."""
    text = output[-_TAIL:].replace("\r\n", "\n")
    if "\x1b" in text:
        text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", text)
    text = "\n".join(line[:_LINE_CHARS].rstrip() for line in text.split("\n"))
    reports = []
    for runner, (signs, summary, failure) in _FORMATS.items():
        if not any(sign in text for sign in signs):
            continue
        sums = re.findall(summary, text, re.MULTILINE)
        names = [*dict.fromkeys("".join(one.groups("")) for one in re.finditer(failure, text, re.MULTILINE))]
        if runner == "go":  # a test fails with its subtest
            parents = {name.rpartition("/")[0] for name in names}
            names = [name for name in names if name not in parents]
        if sums or (names and runner != "jest"):  # other programs print its bullet too
            counts = [*map(_failed, sums)]
            failed = max(counts, default=0) if runner in ("jest", "vitest") else sum(counts)
            if runner == "pytest" and counts:  # earlier lines may be the output of a test, or of an earlier run
                failed, names = counts[-1], names if counts[-1] else []
            reports.append(Report(runner, max(failed, len(names)), names))
    return next((one for one in reports if one.failed), reports[0] if reports else None)


def _failed(summary: str) -> int:
    counted = re.findall(r"(\d+) (?:failed|errors?)\b|(?<!expected )(?:failures|errors)=(\d+)", summary)
    return max(sum(int(one or other) for one, other in counted), summary.startswith("FAIL"))
