import gc
import os
import runpy
import shutil
import sys
import tempfile
import threading
import zlib
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import apsw
import pytest
from hypothesis import HealthCheck, settings

import perdure
from perdure import system

import forks
import in_process
import postgres
from support import ROOT

SWITCH = ROOT / "tests" / "helpers" / "on_postgres"
# Their code reaches a store only through packages whose own tests all run on both kinds.
ABOVE_THE_STORE = (
    *("browser/", "checks/", "cli/", "integrations/", "system/", "test_docs.py", "test_surface.py"),
    *(f"loop/test_{name}.py" for name in ("chat", "model_runs", "programs", "providers", "tools")),
)

SYSTEMS = {
    "linux": ("about what only Linux has", system.LINUX),
    "posix": ("uses forks, signals, modes, symbolic links or Unix's programs", not system.WINDOWS),
    "setsid": ("needs that program, which Linux has and macOS lacks", sys.platform == "linux"),
    "windows": ("about what only Windows has", system.WINDOWS),
}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgres"], default="sqlite", help="what every test's stores are")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite: about SQLite's own files; `--store postgres` leaves these out")
    config.addinivalue_line("markers", "any_store: opens no store, or names its own; `--store postgres` leaves it out")
    config.addinivalue_line("markers", "store_sensitive: given by conftest.py; `make test-postgres` runs these")
    config.addinivalue_line("markers", "real_judge: about how the process that judges a goal is started")
    for name, (about, _) in SYSTEMS.items():
        config.addinivalue_line("markers", f"{name}: {about}; other systems leave these out")
    _keep_files_in_memory()
    _skip_shims()
    # Or each worker and each child would compile the source and the tests anew.
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    on_postgres = config.getoption("store") == "postgres"
    if on_postgres and str(SWITCH) not in os.environ.get("PYTHONPATH", ""):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SWITCH), os.environ.get("PYTHONPATH")]))
    stack = ExitStack()
    config.add_cleanup(stack.close)
    # No test, wider fixture or child may read or write what the person who runs them has told their own agents.
    os.environ["PERDURE_USER_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
    stack.enter_context(forks.servers({"TEST_POSTGRES_URL": "each fork has its own"} if on_postgres else {}))


def _keep_files_in_memory():
    """On a disk every commit waits for its flush, which no kill of a process can tell. TMPDIR overrides this."""
    memory = Path("/dev/shm")
    if (
        "TMPDIR" in os.environ
        or system.WINDOWS
        or not os.access(memory, os.W_OK)
        or os.statvfs(memory).f_flag & os.ST_NOEXEC
    ):
        return
    if shutil.disk_usage(memory).free > 4 << 30:
        os.environ["TMPDIR"] = tempfile.tempdir = str(memory)


def _skip_shims():
    """A version manager's `python3` is a script, which takes longer than the Python that it starts."""
    if (folder := str(Path(sys.executable).resolve().parent)) not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([folder, *os.get_exec_path()])


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The test modules import millions of objects that are never freed, which the collector need not keep visiting."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def _is_store_sensitive(item):
    """Every test of code that has tables, leases or transactions, and one in five of the code above it."""
    path, _, name = item.nodeid.removeprefix("tests/").partition("::")
    return not path.startswith(ABOVE_THE_STORE) or zlib.crc32(name.encode()) % 5 == 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in filter(_is_store_sensitive, items):
        item.add_marker("store_sensitive")
    on_postgres = config.getoption("store") == "postgres"
    markers = [name for name, (_, is_here) in SYSTEMS.items() if not is_here] + ["sqlite", "any_store"] * on_postgres
    left_out = {item for item in items if any(map(item.get_closest_marker, markers))}
    config.hook.pytest_deselected(items=[*left_out])
    items[:] = [item for item in items if item not in left_out]
    for item in items if on_postgres else ():
        if isinstance(given := getattr(item.cls, "settings", None), settings):  # each example makes a schema
            item.cls.settings = settings(given, max_examples=given.max_examples // 4)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"in CI a skip fails: {report.longrepr}"
    return report


@pytest.fixture
def hosts_follow_home(_own_environment, monkeypatch):
    """For a real host, which is given a HOME of its own."""
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    monkeypatch.delenv("CODEX_HOME")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("PERDURE_")]:
        monkeypatch.delenv(name)
    # `perdure install` looks for past sessions, and must not read the developer's own.
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "no sessions"))
    monkeypatch.setenv("PERDURE_DEBUG", "1")
    monkeypatch.setenv("PERDURE_USER_DIR", str(tmp_path_factory.getbasetemp() / "told" / os.urandom(8).hex()))
    monkeypatch.setenv("PERDURE_EMBEDDER", "none")  # the tests of the real model turn it on
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="session")
def server():
    """A PostgreSQL server that tests share. `new_store()` gives the URL of a store in it."""
    if why := postgres.why_unavailable():
        pytest.skip(why)
    with postgres.Server(durable=False) as started:
        yield started


@pytest.fixture(autouse=True, scope="session")
def _kind_of_store(request):
    """With `--store postgres`, a store named by a folder is a schema instead, here and in every child process."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("store") == "postgres":
            from perdure.store import location

            patch.setenv("TEST_POSTGRES_URL", request.getfixturevalue("server").url())
            patch.setattr(location, "at_folder", runpy.run_path(SWITCH / "sitecustomize.py")["at_folder"])
            patch.setenv("PGPASSWORD", postgres.PASSWORD)
        yield


@pytest.fixture(autouse=True, scope="session")
def _migrate_once():
    """Most of a new store's cost is its migrations. A process runs them once, and later stores copy the result."""
    from perdure.store import migrations
    from perdure.store.sqlite import identity, store

    build, built = store._build, {}

    def copy(path):
        if migrations.STEPS not in built:
            build(path)
            built[migrations.STEPS] = path.read_bytes()
            return
        path.write_bytes(built[migrations.STEPS])
        with closing(apsw.Connection(str(path))) as connection:
            identity.give_serial(connection)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_build", copy)
        yield


@pytest.fixture
def home(tmp_path):
    """A workspace, with a name as people give them."""
    folder = tmp_path / "mon café"
    folder.mkdir()
    return folder


@pytest.fixture
def agent(home):
    with perdure.open("default", store=home / ".perdure", embedder=None) as opened:
        yield opened


@pytest.fixture
def cli(home):
    """Runs a command, in this process unless it needs one of its own."""
    return lambda *words, cwd=home, env=None, stdin=None: in_process.perdure(words, cwd, env, stdin)


@pytest.fixture(autouse=True)
def _forked_judge(request, monkeypatch):
    """A run starts a new Python each time it judges its goal. Outside the slow tests, that process is a fork."""
    if not any(map(request.node.get_closest_marker, ("real_judge", "slow"))):
        monkeypatch.setenv(forks.JUDGE, forks.python())
        monkeypatch.setattr("perdure.checks.isolation.sys", forks.SysWith(executable=forks.python()))


@pytest.fixture
def site():
    """A real HTTP server. `pages` maps a path to (status, body[, headers]), or to a function of the handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, dict(self.headers)))
            page = server.pages.get(self.path, (404, "not here"))
            if callable(page):
                page(self)
                return
            status, body, headers = (*page, {})[:3]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else body.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # clients hang up on purpose
    server.pages, server.requests = {}, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
