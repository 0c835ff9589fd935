"""A real git repository to edit and commit in."""

import subprocess


class Repository:
    def __init__(self, root, files=None):
        self.root = root
        self.git("init", "-q", "-b", "main")
        (root / ".gitignore").write_text(".perdure\n")
        self.commit("Start", files)

    def git(self, *words, check=True):
        who = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        done = subprocess.run(["git", *who, *words], cwd=self.root, capture_output=True, text=True, check=check)
        return done.stdout.strip()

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
