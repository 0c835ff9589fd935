"""Copilot CLI and OpenCode themselves, against the scripted model of real_hosts.py, in a home of their own."""

import json
import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

from real_hosts import scripted_model

PACKAGES = {"copilot": "@github/copilot@1.0.102", "opencode": "opencode-ai@1.19.5"}


def program(host):
    folder = os.environ.get("MORE_CODING_AGENTS")
    return folder and shutil.which(host, path=os.path.join(folder, "node_modules", ".bin"))


def _copilot_variables(url):
    provider = {"BASE_URL": url, "TYPE": "anthropic", "API_KEY": "dummy"}
    variables = {"OFFLINE": "true", "AUTO_UPDATE": "false", "ALLOW_ALL": "true", "MODEL": "claude-sonnet-4.5"}
    variables |= {f"PROVIDER_{name}": value for name, value in provider.items()}
    return {f"COPILOT_{name}": value for name, value in variables.items()}


def _opencode_variables(url):
    provider = {"npm": "@ai-sdk/anthropic", "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"}, "models": {"m": {}}}
    settings = {"provider": {"scripted": provider}, "model": "scripted/m", "permission": "allow", "share": "disabled"}
    quiet = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    # It would fetch a package of types for plugins.
    variables = {"npm_config_offline": "true", "npm_config_registry": url}
    return (
        variables
        | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}
        | {f"OPENCODE_DISABLE_{one}": "1" for one in quiet}
    )


def _environment(host, user, url):
    user.mkdir(exist_ok=True)
    path = f"{os.path.dirname(shutil.which('node'))}:/usr/bin:/bin"
    usual = {"HOME": str(user), "PATH": path, "LANG": "C.UTF-8", "PERDURE_EMBEDDER": "none"}
    # The scripted model refuses whatever else a host would reach for.
    usual |= {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1,localhost"}
    return usual | (_copilot_variables if host == "copilot" else _opencode_variables)(url)


def converse(host, user, project, prompt, calls):
    """One headless run. Returns what the host sent to the model, request by request."""
    with scripted_model("claude-code", calls, None) as model:
        done = subprocess.run(
            [program(host), "-p" if host == "copilot" else "run", prompt],
            cwd=project,
            env=_environment(host, user, model.url),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return model.requests


@contextmanager
def opencode_session(user, project, calls):
    """OpenCode as the server that its screen talks to. Yields a function that posts to a session, and the requests."""
    with scripted_model("claude-code", calls, None) as model:
        words, env = [program("opencode"), "serve", "--port", "0"], _environment("opencode", user, model.url)
        with subprocess.Popen(words, cwd=project, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(line for line in server.stdout if "http://127.0.0.1" in line).split()[-1]

                def post(path, body):
                    request = urllib.request.Request(
                        url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
                    )
                    with urllib.request.urlopen(request, timeout=90) as answer:
                        return json.load(answer)

                session = post("/session", {})["id"]
                yield (lambda path, body: post(f"/session/{session}/{path}", body)), model.requests
            finally:
                server.kill()
