"""A real PostgreSQL server with pgvector, for tests and benchmarks; PgBouncer; and a proxy that loses what it passes.

`python tests/helpers/postgres.py` installs the server from conda-forge, unless PERDURE_TEST_POSTGRES
names the folder of one.
"""

import contextlib
import copy
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

# The server refuses to run as root. Then it runs as `nobody`, who cannot enter root's home, and it cannot be moved.
AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
CACHE = Path("/var/cache" if AS_ROOT else os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure-tests"
PREFIX = Path(os.environ.get("PERDURE_TEST_POSTGRES") or CACHE / "postgresql-18" / "env")
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
PASSWORD = "quince-and-medlar"


def why_unavailable():
    return (
        None
        if (PREFIX / "bin" / "initdb").exists()
        else "PostgreSQL is not installed: run python tests/helpers/postgres.py"
    )


def install():
    if why_unavailable():
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", "-yq", "-p", PREFIX, *channel, "postgresql=18", "pgvector"], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """On 127.0.0.1, with the superuser `postgres`, and the database `perdure` that the plain role `perdure` owns."""

    def __init__(self, *, durable=True, parent=None):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent)), free_port()
        self._user, self._names = {}, itertools.count()
        if AS_ROOT:
            import pwd  # Windows has none

            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "-NU", "postgres", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale")
        with open(self.folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            settings.write(f"max_connections = 300\nscram_iterations = 1\nfsync = {durable}\n")
            settings.write("" if durable else "autovacuum = off\nfull_page_writes = off\n")
        self.start()
        self.sql(f"CREATE ROLE perdure LOGIN PASSWORD '{PASSWORD}'", database="postgres")
        self.sql("CREATE DATABASE perdure OWNER perdure", database="postgres")
        self.sql("CREATE EXTENSION vector")

    def _run(self, program, *words):
        command = [PREFIX / "bin" / program, "-D", "data", *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, env={}, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextlib.contextmanager
    def replica(self):
        """A standby that streams from this server."""
        standby = copy.copy(self)
        standby.folder, standby.port = Path(tempfile.mkdtemp(prefix="postgres-")), free_port()
        shutil.chown(standby.folder, self.folder.stat().st_uid)
        with standby:
            standby._run("pg_basebackup", "-RN", "-c", "fast", "-d", self.url(user="postgres"))
            standby._run("pg_ctl", "-l", "log", "-o", f"-p {standby.port}", "start")
            yield standby

    @contextlib.contextmanager
    def pooler(self, size):
        """This server as it is seen through PgBouncer, which shares `size` connections by the transaction."""
        assert PGBOUNCER, "PgBouncer is not installed: source .ci/services"
        front = copy.copy(self)
        front.port = free_port()
        (self.folder / "users").write_text("".join(f'"{role}" "{PASSWORD}"\n' for role in ("perdure", "postgres")))
        settings = self.folder / f"pgbouncer-{front.port}.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {front.port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {size}\nlogfile = {settings.stem}.log\n"
        )
        with subprocess.Popen([PGBOUNCER, "-q", settings], cwd=self.folder, env={}, **self._user) as process:
            try:
                while not _is_listening(front.port):
                    assert process.poll() is None, settings.with_suffix(".log").read_text()
                    time.sleep(0.01)
                yield front
            finally:
                process.kill()

    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def children(self):
        return [*map(int, Path(f"/proc/{self.pid()}/task/{self.pid()}/children").read_text().split())]

    @contextlib.contextmanager
    def frozen(self, *pids):
        """Stop these processes of the server, or all of them. The kernel keeps their connections open."""
        if not pids:
            with self.frozen(self.pid()), self.frozen(*self.children()):
                yield
            return
        try:
            _signal(pids, signal.SIGSTOP)
            yield
        finally:
            _signal(pids, signal.SIGCONT)

    def start(self):
        self._run("pg_ctl", "-l", "log", "start")

    def stop(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def restart(self):
        """As after a crash: nothing is flushed, and the server recovers from its log."""
        self._run("pg_ctl", "-l", "log", "-m", "immediate", "restart")

    def url(self, *, user="perdure", database="perdure", port=None, **options):
        query = "&".join(f"{name}={value}" for name, value in options.items())
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}{'?' * bool(query)}{query}"

    def new_store(self, **options):
        """The URL of a store that nothing else uses."""
        return self.url(schema=f"store_{next(self._names)}", **options)

    def sql(self, statement, *, database="perdure", user="postgres"):
        import psycopg

        with psycopg.connect(self.url(user=user, database=database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description is not None else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)


class Proxy:
    """Passes connections on to a server, and breaks one when told to."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._to = self._listener.getsockname()[1], port
        self.requests, self.broken = 0, 0
        self._plan, self._sockets = None, []
        threading.Thread(target=self._accept, daemon=True).start()

    def break_at(self, number, how):
        """Lose the `request` that has this number from now, or its `reply`. With `unnoticed`, the reply is lost and
        the server is not told, so it goes on holding the connection."""
        self._plan = self.requests + number, how

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket()
                self._sockets += [client, server]
                server.connect(("127.0.0.1", self._to))
                for one in (client, server):
                    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                fate = []
                threading.Thread(target=self._requests, args=(client, server, fate), daemon=True).start()
                threading.Thread(target=self._replies, args=(client, server, fate), daemon=True).start()

    def _requests(self, client, server, fate):
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 20):
                if data.endswith(b"S\0\0\0\4"):  # Sync, which ends a batch of statements
                    self.requests += 1
                    if self._plan and self._plan[0] == self.requests:
                        fate.append(self._plan[1])
                        self.broken += 1
                if fate == ["request"]:
                    break
                server.sendall(data)
        _hang_up(client, *[server] * (fate != ["unnoticed"]))

    def _replies(self, client, server, fate):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 20):
                if not fate:
                    client.sendall(data)
                elif data[-6:-1] == b"Z\0\0\0\5":  # the server has done all that it was asked
                    break
        _hang_up(client)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._sockets)
        for one in (self._listener, *self._sockets):
            one.close()


def _hang_up(*sockets):
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    install()
