"""`python -m released` keeps what this version stores, in SQLite and in PostgreSQL, under the version's name."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import perdure

import postgres
import released
from released import history, history_2


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def keep(folder, store=None):
    folder.mkdir(parents=True)  # never over one that is there
    with tempfile.TemporaryDirectory() as scratch:
        (project := Path(scratch, "project")).mkdir()
        history.write(project, store := store or project / ".perdure")
        history_2.write(project, store)
        for name, file in released.RECORDS.items():
            with perdure.open(name, store=store, workspace=project, embedder=None) as agent:
                (folder / file).write_text(json.dumps(released.records(agent), separators=(",", ":")) + "\n")
            shutil.copy(Path(scratch, f"{name}.bundle"), folder)
        with tarfile.open(folder / "project.tar.xz", "w:xz") as archive:
            archive.add(project, ".", filter=anonymous)


os.environ["PERDURE_EMBEDDER"] = "none"
home = released.FOLDER / perdure.__version__
keep(home)
with postgres.Server(durable=False) as server:
    keep(home / "postgres", server.url(schema=released.SCHEMA))
    for bundle in home.glob("postgres/*.bundle"):
        bundle.unlink()
    dump = [postgres.PREFIX / "bin" / "pg_dump", "--no-owner", "--schema", released.SCHEMA, server.url()]
    (home / "postgres" / "store.sql.gz").write_bytes(gzip.compress(subprocess.check_output(dump)))
