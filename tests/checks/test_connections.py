"""An `http` check with a private authority, a client certificate and a SOCKS proxy, against real servers."""

import gc
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import perdure
from perdure.authority.policy import Policy
from perdure.checks import Env, Http, permissions, reading, runner

from looping import ONE_FILE, pursue, shell
from postgres import free_port
from support import eventually

pytestmark = pytest.mark.any_store


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")

    def issue(name, *more):
        new = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={name} -keyout {name}.key"
        subprocess.run(
            ["openssl", *new.split(), "-out", f"{name}.pem", *more], cwd=folder, check=True, capture_output=True
        )

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("ca", "-nodes", "-addext", "keyUsage=keyCertSign")
    issue("shop", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("ada", "-nodes", *signed)
    issue("locked", "-passout", "pass:sesame", *signed)
    return folder


@contextmanager
def serving(keys=None, asks=ssl.CERT_NONE):
    """It answers with the client's name. /to?URL redirects."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            peer = keys and self.connection.getpeercert()
            self.send_response(302 if "?" in self.path else 200)
            self.send_header("Location", self.path.partition("?")[2])
            self.send_header("Content-Length", len(name := peer["subject"][0][0][1] if peer else "nobody"))
            self.end_headers()
            self.wfile.write(name.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if keys:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.pem")
            context.load_cert_chain(keys / "shop.pem", keys / "shop.key")
            context.verify_mode = asks
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' * bool(keys)}://127.0.0.1:{server.server_port}/who"
        finally:
            server.shutdown()


def seen(folder, url, **options):
    evidence = runner.run(Http(url, matches=".", **options), reading.Place(folder)).evidence
    return f"{evidence['outcome']}: {evidence['seen']}"


ADA = {"ca_file": "ca.pem", "client_cert": "ada.pem", "client_key": "ada.key"}


def test_a_private_authority_is_trusted_only_by_the_check_that_names_it(keys):
    with serving(keys) as url:
        assert seen(keys, url, ca_file="ca.pem") == "held: nobody"
        assert seen(keys, url).startswith("unreadable") and "`ca_file`" in seen(keys, url)
        assert seen(keys, url.replace("127.0.0.1", "localhost"), ca_file="ca.pem").startswith("unreadable")


def test_a_client_certificate_is_shown_to_its_own_origin_and_no_other(keys):
    with serving(keys, ssl.CERT_REQUIRED) as url, serving(keys, ssl.CERT_OPTIONAL) as other:
        assert seen(keys, url, **ADA) == seen(keys, f"{url}/to?/who", **ADA) == "held: ada"
        assert seen(keys, url, ca_file="ca.pem").startswith("unreadable")
        assert seen(keys, f"{url}/to?{other}/else", **ADA) == "held: nobody"


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ({"ca_file": "absent.pem"}, "there is no file"),
        ({"ca_file": "ada.key"}, "holds no certificate"),
        ({"client_key": "shop.key"}, "no certificate with its own key"),
        ({"client_cert": "locked.pem", "client_key": "locked.key"}, "is encrypted"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(keys, wrong, why):
    with serving(keys) as url:
        assert (told := seen(keys, url, **ADA | wrong)).startswith("unreadable") and why in told


def test_options_that_could_never_work_are_refused():
    for options in ({"client_key": "ada.key"}, {"proxy": "socks4://127.0.0.1:1"}, {"proxy": "127.0.0.1:1"}):
        with pytest.raises(perdure.BadInput, match=next(iter(options))):
            Http("https://127.0.0.1/", **options)
    with pytest.raises(perdure.SecretRefused):
        Http("https://127.0.0.1/", proxy="socks5://ada:tq8Zk2Lm9x@127.0.0.1:1")


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"ca_file": "ca.pem"}, {"client_cert": "ada.pem"}, {"proxy": "http://127.0.0.1:1"}])
def test_a_models_check_gets_no_proxy_and_no_certificate(home, option):
    with serving() as url:
        with perdure.open("bot", role="agent") as agent, pytest.raises(perdure.Forbidden, match=next(iter(option))):
            agent.remember("It is up", check=Http(url, **option))
        task = ONE_FILE + '[policy]\nallow = [{ host = "127.0.0.1:*" }]'
        (tick,) = pursue(home, task, shell("true", {"http": url, **option}), max_rounds=1).latest
        assert tick.status == "blocked" and "only the operator's checks" in tick.action.message
        permissions.confine(stored := Http(url, **option), Policy(), approved=True)
        assert "only the operator's checks" in runner.run(stored, reading.Place(home)).evidence["seen"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("microsocks"), reason="needs microsocks")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_check_goes_through_a_socks_proxy(keys, monkeypatch):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    port = free_port()
    words = f"microsocks -i 127.0.0.1 -p {port} -u ada -P tq8Zk2Lm9x".split()
    with (
        subprocess.Popen(words, stderr=subprocess.DEVNULL) as proxy,
        serving(keys, ssl.CERT_REQUIRED) as url,
        serving() as plain,
    ):
        try:
            eventually(listens)
            monkeypatch.setenv("TUNNEL", address := f"socks5://ada:tq8Zk2Lm9x@127.0.0.1:{port}")
            assert seen(keys, url, proxy=Env("TUNNEL"), **ADA) == "held: ada"
            assert seen(keys, url, proxy=f"socks5://127.0.0.1:{port}", **ADA).startswith("unreadable: the proxy")
            gc.collect()  # the client leaves the refused socket to the collector

            far = plain.replace(
                "127.0.0.1", "[::ffff:7f00:1]"
            )  # the same server, by a name that is not taken for local
            for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
                monkeypatch.delenv(name, raising=False)
                monkeypatch.delenv(name.upper(), raising=False)
            monkeypatch.setenv("ALL_PROXY", address)
            assert seen(keys, far) == "held: nobody"
        finally:
            proxy.kill()
        proxy.wait()
        assert seen(keys, far).startswith("unreadable: no connection")
        monkeypatch.setenv("ALL_PROXY", address.replace("socks5", "socks4"))
        assert "ALL_PROXY" in (told := seen(keys, far)) and "tq8Zk2Lm9x" not in told
