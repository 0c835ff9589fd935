"""Imports 3,000 generated memories from Mem0 and Markdown, finds some by meaning, and puts some to a check.

Needs the `semantic` extra, whose model (90 MB) is fetched on first use.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import perdure
from perdure import checks
from perdure.integrations.importers import import_memories

import old_memories

FIRST = 5  # how many results a question may look at


# The part to copy.


def bring_in(agent: perdure.Agent, *paths: Path) -> int:
    """Each Mem0 `user_id` becomes a scope. Returns how many memories were new."""
    added = 0
    for path in paths:
        report = import_memories(agent, path)
        told = f"{report.added:,} added, {report.present:,} already here, {report.withdrawn} withdrawn"
        print(f"  {path.name}, read as {report.format}: {told}")
        for row in report.rejected:
            print(f"  rejected {row.where}: {row.reason}")
        added += report.added
    return added


def check_ports(agent: perdure.Agent) -> None:
    """A note about a port can be put to the service's configuration. The other notes stay unverified."""
    for note in agent.memories(status="unverified"):
        if found := re.fullmatch(r"(service-\d+): Listens on port (\d+)", note.text):
            agent.verify(note, checks.File(f"etc/{found[1]}.toml", at="port", equals=int(found[2])))


# The simulation, and the count.


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def answered(agent: perdure.Agent) -> dict[str, int]:
    """For each question that finds its answer, at which place."""
    places = {}
    for question, answer in old_memories.QUESTIONS.items():
        assert not words(question) & words(answer)
        found = [memory.text for memory in agent.scoped("user-0").recall(question, limit=FIRST)]
        if answer in found:
            places[question] = found.index(answer) + 1
    return places


def main(folder: Path) -> bool:
    export, notes, store = folder / "mem0.json", folder / "notes", folder / ".perdure"
    old_memories.write_mem0(export)
    old_memories.write_notes(notes)
    old_memories.write_configs(folder / "etc")

    with perdure.open("assistant", store=store) as agent:
        agent.reindex()  # without the extra, this says how to install it
        print("Importing generated memories:")
        imported = bring_in(agent, export, notes)

        print(f"Asking about user-0, in words that the answers do not have, for the first {FIRST} results:")
        by_meaning = answered(agent)
        for question, answer in old_memories.QUESTIONS.items():
            place = f"result {by_meaning[question]}" if question in by_meaning else "missed"
            print(f"  {question:<20}{place:<10}{answer}")

        print("Checking the notes about ports against today's configuration:")
        check_ports(agent)
        verified, refuted = [*agent.memories(status="verified")], [*agent.memories(status="refuted")]
        for memory in (*verified[:1], *refuted[:1]):
            print(f"  {memory.status:<10}{memory.text}\n{'':<12}{memory.proof or memory.evidence[0]}")

    with perdure.open("assistant", store=store, embedder=None) as agent:
        by_keyword = answered(agent)
        print("Importing again, which must not bring back what was refuted:")
        again = bring_in(agent, export, notes)
        in_scopes = [one for n in range(11) for one in agent.scoped(f"user-{n}").memories() if one.scope]
        live = Counter(memory.status for memory in (*agent.memories(), *in_scopes))

    counts = {
        "imported": imported,
        "imported_again": again,
        "questions": len(old_memories.QUESTIONS),
        "found_by_meaning": len(by_meaning),
        "found_first": sum(place == 1 for place in by_meaning.values()),
        "found_by_keyword": len(by_keyword),
        "verified": live["verified"],
        "refuted": len(refuted),
        "unverified": live["unverified"],
    }
    print(json.dumps(counts))
    return (
        (imported, again, live.total() + len(refuted)) == (3000, 0, 3000)
        and len(by_meaning) > len(old_memories.QUESTIONS) / 2  # most: the model is small, and misses some
        and not by_keyword
        and [memory.text.partition(":")[0] for memory in refuted] == old_memories.MOVED
        and live["verified"] == len(old_memories.SERVICES) - len(old_memories.MOVED)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        try:
            sys.exit(not main(Path(temporary)))
        except perdure.Error as error:
            sys.exit(str(error))
