import itertools

import pytest

import perdure
from perdure.browser import control, packets
from perdure.browser.tools import Browser

import chromium
from forms import Visitor, approve_packet, serving, turn_on

_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared():
    """One Chromium for the tests of one store, each of which has a site and so a set of keys of its own."""
    chromium.path()
    held = {}
    yield held
    if held:
        held["browser"].close()
        held["agent"].close()


@pytest.fixture
def site():
    with serving() as started:
        yield started


@pytest.fixture
def visit(shared, site, tmp_path_factory):
    if not shared:
        shared["agent"] = perdure.open("default", store=tmp_path_factory.mktemp("forms") / ".perdure", embedder=None)
        shared["browser"] = Browser()
    agent = shared["agent"]
    turn_on(agent)
    visitor = Visitor(agent, site, shared["browser"])
    visitor.packet = approve_packet(agent, site.origin, f"ada{next(_numbers)}", sensitive={}).name
    yield visitor
    control.disarm(agent._ctx)
    if control.handover(agent._ctx):
        control.resume(agent._ctx)
    if packets.approved(agent._ctx, visitor.packet):
        packets.revoke(agent._ctx, visitor.packet)
