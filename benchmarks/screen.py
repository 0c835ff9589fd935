"""The secret screen beside the released one and detect-secrets. `screen.py [--show] [PATH...]`.

A PATH is a chat file of LoCoMo or LongMemEval, whose records are its distinct turns; or a package's archive (.tar.gz,
.tgz or .whl), whose records are the distinct paragraphs of its source and docs. Test folders and translations are left
out. Every record that a screen would refuse counts as a false refusal, even an example key that is shaped like a real
one. A made-up credential counts as caught if its text would be refused, and as removed if no 8 characters of its last
24 are left after masking. detect-secrets runs its default plugins and filters on each record as a file, and verifies
nothing over the network; it is slow, so it sees a seeded sample of the records.
"""

import argparse
import lzma
import random
import re
import subprocess
import tarfile
import tempfile
import time
import types
import zipfile
from collections import Counter
from pathlib import Path, PurePosixPath

from detect_secrets.core.scan import scan_file
from detect_secrets.settings import default_settings

from perdure.lab.recall import datasets
from perdure.system import secrets

import harness
import made_up

RELEASE, SAMPLE, TIMED = "f7987fd", 300, 1_500
ENDINGS = {".py", ".js", ".ts", ".md", ".rst", ".txt", ".html"}
LEFT_OUT = {"test", "tests", "js_tests", "locale"}


def released():
    module = types.ModuleType("released")
    show = ["git", "show", f"{RELEASE}:src/perdure/system/secrets.py"]
    exec(subprocess.run(show, cwd=Path(__file__).parent, check=True, capture_output=True).stdout, vars(module))
    return module


def files(path):
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            yield from ((name, wheel.read(name)) for name in wheel.namelist())
    else:
        with tarfile.open(path) as archive:
            yield from ((one.name, archive.extractfile(one).read()) for one in archive if one.isfile())


def records(path):
    if path.suffix == ".xz":
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, path.stem).write_bytes(lzma.decompress(path.read_bytes()))
            return records(Path(folder, path.stem))
    if path.suffix == ".json":
        return list(dict.fromkeys(turn["text"] for one in datasets.haystacks(path) for turn in one.turns))
    found = []
    for name, data in files(path):
        if PurePosixPath(name).suffix in ENDINGS and LEFT_OUT.isdisjoint(PurePosixPath(name).parts):
            found += re.split(r"\n\s*\n", data.decode(errors="replace"))
    return [one for one in dict.fromkeys(found) if one.strip()]


def detects(text, file):
    file.write_text(text, errors="replace")
    return any(scan_file(str(file)))


def seconds(screen, texts):
    began = time.process_time()
    for text in texts:
        screen.mask(text)
    return time.process_time() - began


def false_refusals(paths, old, file, show):
    print(f"{'':<34}{'records':>9}{'refused':>9}{'released':>10}{'detect-secrets':>16}{'µs':>7}{'time':>8}")
    for path in paths:
        texts = records(path)
        refused = [text for text in texts if secrets.mask(text) != text]
        before = sum(old.mask(text) != text for text in texts)
        timed = random.Random(0).sample(texts, min(TIMED, len(texts)))
        peer = f"{sum(detects(text, file) for text in timed[:SAMPLE])} of {len(timed[:SAMPLE])}"
        took = harness.interleaved(5, new=lambda t=timed: seconds(secrets, t), old=lambda t=timed: seconds(old, t))
        cost = f"{took['new'] / len(timed) * 1e6:>7.0f}{took['new'] / took['old']:>7.2f}x"
        print(f"{path.name:<34.33}{len(texts):>9,}{len(refused):>9}{before:>10}{peer:>16}{cost}", flush=True)
        for text in refused if show else ():
            kept = set(secrets.mask(text).splitlines())
            print("   ", next((line for line in text.splitlines() if line not in kept), text).strip()[:160])


def catches(old, file, show):
    counts = {"with a provider's format": Counter(), "known only by a label": Counter()}
    for name, credential, text in made_up.written(random.Random(0), each=3):
        masked, end = secrets.mask(text), credential[-24:]
        is_removed = not any(end[at : at + 8] in masked for at in range(len(end) - 7))
        found = {"caught": masked != text, "removed": is_removed, "released": old.mask(text) != text}
        list(counts.values())[name in made_up.PLAIN].update(found | {"detect-secrets": detects(text, file), "all": 1})
        if show and not is_removed:
            print(f"    {text!r:.160}")
    ways = len(made_up.LABELLED + made_up.UNLABELLED)
    print(f"\n{len(made_up.KEYS | made_up.PLAIN)} formats, {ways} ways of writing")
    for label, count in (counts | {"all": sum(counts.values(), Counter())}).items():
        names = ("caught", "removed", "released", "detect-secrets")
        shares = (f"{name} {count[name] / count['all']:.1%}" for name in names)
        print(f"{label:<26}{count['all']:>6,}  {', '.join(shares)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print each false refusal and each miss")
    given, old = parser.parse_args(), released()
    harness.heading("The secret screen", "detect-secrets")
    with tempfile.TemporaryDirectory() as folder, default_settings() as settings:
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        file = Path(folder, "record.txt")
        if given.paths:
            false_refusals(given.paths, old, file, given.show)
        catches(old, file, given.show)


if __name__ == "__main__":
    main()
