"""Real git repositories."""

import subprocess


def git(folder, *words, check=True):
    who = ["-c", "user.name=Ines", "-c", "user.email=ines@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *who, *map(str, words)], cwd=folder, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def commit(folder, files=None):
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "A change")
    return git(folder, "rev-parse", "HEAD")


def start(folder, files):
    git(folder, "init", "-q", "-b", "main")
    return commit(folder, files)


def worktree(folder, path, branch="side"):
    git(folder, "worktree", "add", "-q", "-b", branch, path)
    return path
