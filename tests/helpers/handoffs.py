"""Carrying an agent from one store to another."""

import hashlib
import json
import os

import perdure


def opened(folder, store=None):
    folder.mkdir(exist_ok=True)
    return perdure.open("default", store=store or folder / ".perdure", workspace=folder, embedder=None)


def confirmed(call, *words, **options):
    return call(*words, confirm=call(*words, **options).confirmation, **options)


def send(source, target, path, **options):
    invitation = path.with_suffix(f".{os.urandom(4).hex()}")
    target.handoff.invite(invitation)
    return confirmed(source.handoff.send, path, to=invitation, **options)


def carry(source, target, path, **options):
    send(source, target, path, **options)
    return target.handoff.receive(path)


def resealed(data, change):
    """An envelope with its lines changed and a hash to match, under the signature that it had."""
    *lines, last = map(json.loads, data.splitlines())
    body = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in change(lines)).encode()
    return (
        body + json.dumps(last | {"sha256": hashlib.sha256(body).hexdigest()}, separators=(",", ":")).encode() + b"\n"
    )
