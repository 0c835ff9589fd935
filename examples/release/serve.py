"""A local HTTP server for out/site. It stops when its pid file is removed, or after a minute."""

import functools
import os
import socket
import sys
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

PID_FILE = Path("out/server.pid")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1])


def serve(port):
    handler = functools.partial(SimpleHTTPRequestHandler, directory="out/site")
    with HTTPServer(("127.0.0.1", int(port)), handler) as server:
        PID_FILE.write_text(f"{os.getpid()}\n")
        server.timeout = 0.05
        deadline = time.monotonic() + 60
        while PID_FILE.exists() and time.monotonic() < deadline:
            server.handle_request()


def stop():
    PID_FILE.unlink(missing_ok=True)


if __name__ == "__main__":
    {"free-port": free_port, "serve": serve, "stop": stop}[sys.argv[1]](*sys.argv[2:])
