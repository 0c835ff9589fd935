"""Does doubt fall on the right notes when real code moves on? `anchors.py [NAME==OLD==NEW...]`.

For each package, an old release from PyPI is committed to a repository, and a note is anchored to each of its functions
and methods. The new release is then committed. The oracle is Python's own `ast`, which shares nothing with perdure's
parser: a note is stale if no definition of that name has the same tree, docstrings aside, in its own file or in one
that did not have it before.
"""

import ast
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import perdure

import harness

PACKAGES = ["click==8.0.0==8.1.7", "rich==12.0.0==13.7.1", "werkzeug==2.0.0==3.0.0"]
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


def commit_release(name, version, repo, cache):
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "download",
            "-qq",
            "--no-deps",
            "--only-binary=:all:",
            "-d",
            cache,
            f"{name}=={version}",
        ],
        check=True,
    )
    shutil.rmtree(repo / "src", ignore_errors=True)
    with zipfile.ZipFile(next(cache.iterdir())) as wheel:
        wheel.extractall(repo / "src", [one for one in wheel.namelist() if one.endswith(".py")])
    shutil.rmtree(cache)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["init", "-q"], ["add", "src"], ["commit", "-qm", f"Release {version}"]):
        subprocess.run([*git, *words], cwd=repo, check=True)


def is_a_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def functions(repo):
    """The trees of the functions with each path and name."""

    def visit(node, inside):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, FUNCTIONS):
                yield inside + child.name, ast.dump(child).replace(", kind='u'", "")
            else:
                yield from visit(child, f"{inside}{child.name}." if isinstance(child, ast.ClassDef) else inside)

    found = {}
    for path in sorted(repo.glob("src/**/*.py")):
        for node in ast.walk(tree := ast.parse(path.read_bytes())):
            if isinstance(getattr(node, "body", None), list):
                node.body = [one for one in node.body if not is_a_docstring(one)]
        for name, dump in visit(tree, ""):
            found.setdefault((str(path.relative_to(repo)), name), []).append(dump)
    return found


def measure(name, old, new):
    with tempfile.TemporaryDirectory() as folder:
        (repo := Path(folder) / "repo").mkdir()
        commit_release(name, old, repo, Path(folder) / "wheel")
        before = functions(repo)
        with perdure.open("default", store=repo / ".perdure", embedder=None) as agent:
            notes = agent.remember_many(
                {"text": f"`{symbol}()` in {path} does as its name says", "anchor": True} for path, symbol in before
            )
            commit_release(name, new, repo, Path(folder) / "wheel")
            after, began = functions(repo), time.perf_counter()
            agent.recheck()
            seconds, doubts = time.perf_counter() - began, {one.id: one.doubt for one in agent.memories()}

    def is_stale(place):
        same = (one for one in after if one[1] == place[1] and after[one] == before[place])
        return (
            after[place] != before[place] if place in after else all(before.get(one) == before[place] for one in same)
        )

    pairs = [(is_stale(place), bool(doubts[note.id])) for place, note in zip(before, notes, strict=True)]
    stale, doubted, both = (sum(map(count, pairs)) for count in (lambda one: one[0], lambda one: one[1], all))
    dated = sum("commit" in (doubt or "") for doubt in doubts.values())
    print(
        f"{name} {old} to {new}: {len(pairs):,} notes, {stale:,} stale, {doubted:,} in doubt, {dated:,} with a commit; "
        f"precision {both / doubted:.3f}, recall {both / stale:.3f}; {seconds:.1f} s"
    )
    for place, (was_stale, was_doubted) in zip(before, pairs, strict=True):
        if was_stale != was_doubted:
            print(f"  {'missed' if was_stale else 'doubted wrongly'}: {' '.join(place)}")


if __name__ == "__main__":
    harness.heading("Doubt on notes about code", "ast-grep-py")
    for package in sys.argv[1:] or PACKAGES:
        measure(*package.split("=="))
