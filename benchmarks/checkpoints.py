"""Checkpoints of a tree of real files, in process, beside a shadow git repository (`git add -A`, then a commit).

The files are 10,000 of the Python sources and bytecode files in this environment. The larger tree is ten copies, each
with a line of its own, so that no content is shared.
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path

import perdure

import harness

FILES = 10_000
numbers = itertools.count()


def copy_sources(target, mark=b""):
    roots = [Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")]
    found = ((root, path) for root in roots for path in sorted(root.rglob("*.py*")) if path.is_file())
    chosen = sorted(found, key=lambda pair: pair[1].suffix == ".pyc")[:FILES]
    assert len(chosen) == FILES, "this environment has too few files"
    for root, path in chosen:
        copy = target / root.name / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes() + mark)


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def ours(folder, tree):
    return perdure.open("bench", store=folder / f"store-{next(numbers)}", workspace=tree, embedder=None).checkpoint


def shadow_git(folder, tree):
    settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    git = ["git", *settings, f"--git-dir={folder / f'git-{next(numbers)}'}", f"--work-tree={tree}"]
    subprocess.run([*git, "init", "-q"], check=True)

    def commit():
        subprocess.run([*git, "add", "-A"], check=True, cwd=tree)
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "checkpoint"], check=True, cwd=tree)

    return commit


def report(label, rounds, **measures):
    times = harness.interleaved(rounds, **measures)
    print("   " + ";  ".join(f"{name} {value * 1000:,.0f} ms" for name, value in times.items()))
    first, second = times.values()
    harness.figure(label, first / second)


ONE_GIGABYTE = """
import sys, perdure
agent = perdure.open("bench", store=sys.argv[1] + "/.perdure", embedder=None)
checkpoint = agent.checkpoint(max_file="2GB")
open(sys.argv[1] + "/large", "w").close()
assert checkpoint.bytes == 2**30 and not agent.restore(checkpoint).restored.left
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def main():
    harness.heading("Checkpoints: medians of interleaved rounds")
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        copy_sources(tree := folder / "tree")
        files = [path for path in tree.rglob("*") if path.is_file()]
        print(f"{len(files):,} files, {sum(path.stat().st_size for path in files) / 1e6:.0f} MB")
        os.sync()
        time.sleep(1)
        report(
            "the first: perdure / git",
            3,
            perdure=lambda: seconds(ours(folder, tree)),
            git=lambda: seconds(shadow_git(folder, tree)),
        )

        both = {"perdure": ours(folder, tree), "git": shadow_git(folder, tree)}
        chance = random.Random(1)

        def after_changing(count, own):
            time.sleep(0.1)
            both[own]()  # so that it starts from the tree as the other left it
            for path in chance.sample(files, count):
                path.write_bytes(path.read_bytes() + b"#\n")
            return seconds(both[own])

        for label, count in (("no change", 0), ("ten changes", 10)):
            measures = {own: lambda count=count, own=own: after_changing(count, own) for own in both}
            report(f"{label}: perdure / git", 15, **measures)

        for copy in range(10):
            copy_sources(folder / "larger" / str(copy), b"# %d\n" % copy)
        os.sync()
        trees = {"100,000": folder / "larger", "10,000": folder / "larger" / "0"}
        firsts = {size: lambda tree=tree: seconds(ours(folder, tree)) for size, tree in trees.items()}
        report("the first: 100,000 / 10,000 files", 3, **firsts)
        again = {size: ours(folder, tree) for size, tree in trees.items()}
        report("no change: 100,000 / 10,000 files", 7, **{size: partial(seconds, call) for size, call in again.items()})
        shutil.rmtree(folder / "larger")

        (folder / "one").mkdir()
        with (folder / "one" / "large").open("wb") as file:
            file.writelines(os.urandom(2**20) for _ in range(1024))
        peak = int(subprocess.check_output([sys.executable, "-c", ONE_GIGABYTE, folder / "one"]))
        harness.figure("peak memory to save and restore a 1 GB file", peak / 1024, unit=" MB")


if __name__ == "__main__":
    main()
