"""Real git repositories."""

import subprocess


def git(folder, *words, check=True):
    who = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com", "-c", "commit.gpgsign=false"]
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


class Repository:
    """The same, for a test that tells a longer story."""

    def __init__(self, root, files=None):
        self.root = root
        start(root, {".gitignore": ".perdure\n", **(files or {})})

    def git(self, *words, check=True):
        return git(self.root, *words, check=check)

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def commit(self, message, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "--short", "HEAD")
