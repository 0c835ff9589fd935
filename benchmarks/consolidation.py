"""Consolidation of one short chat by a small local model: what it draws, what it replaces, and what that costs.

    python tests/helpers/llama.py 1.7B
    python benchmarks/consolidation.py

It needs `llama-server` on PATH, or any model as `--model`. Seven turns show how a model behaves, and give no rate.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import perdure
from perdure import loop
from perdure.loop import models

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))
import llama

# The day, what the assistant had just said, and the user's turn.
CHAT = [
    ("2026-01-10", None, "I live in Lisbon."),
    ("2026-01-24", None, "I work as a nurse at the city hospital."),
    ("2026-02-02", "Window or aisle?", "The first one, always."),
    ("2026-03-15", None, "Can you suggest a film for tonight?"),
    ("2026-04-20", None, "I'm allergic to peanuts, so keep them out of any recipe."),
    ("2026-06-05", None, "Big news: I moved to Berlin last week."),
    ("2026-07-01", None, "I quit nursing and now I teach biology at a school."),
]
# A question, and a word each of the turn that is out of date and of the one that is not.
CHANGES = [("Where do I live?", "Lisbon", "Berlin"), ("What do I work as?", "nurse", "biology")]


def ranks(agent):
    for question, old, new in CHANGES:
        found = agent.recall(question)
        places = [
            next((at for at, one in enumerate(found, 1) if word in (one.quote or one.text)), None)
            for word in (old, new)
        ]
        labelled = any(one.outdated for one in found if old in one.text)
        print(f"  {question}  {old}: {places[0]}{' (outdated)' * labelled}, {new}: {places[1]}")


def printing(model):
    ask = model.ask

    def asked(prompt):
        began, reply = time.monotonic(), ask(prompt)
        print(prompt.messages[-1]["content"].splitlines()[-1], "->", " ".join(reply.text.split()), reply.fault or "")
        tokens = f"{reply.input_tokens} in, {reply.cached_tokens} of them cached, {reply.output_tokens} out"
        print(f"  {tokens}, {time.monotonic() - began:.0f} s", flush=True)
        return reply

    model.ask = asked
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="default: SmolLM2-1.7B-Instruct behind llama.cpp")
    name = parser.parse_args().model
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        name = name or stack.enter_context(llama.serve(folder, size="1.7B")).url
        agent = stack.enter_context(perdure.open("assistant", store=folder / ".perdure", embedder=None))
        for day, asked, said in CHAT:
            turns = [("assistant", asked), ("user", said)]
            agent.add_messages(
                [{"role": role, "content": text, "occurred": day} for role, text in turns if text], thread=day
            )
        print("Ranks before")
        ranks(agent)
        model = printing(models.open_model(name, {"temperature": 0, "max_tokens": 120}, folder))
        began = time.monotonic()
        print(loop.consolidate(agent, model=model), f"It took {time.monotonic() - began:.0f} s.")
        print(agent.profile())
        print("Ranks after")
        ranks(agent)


if __name__ == "__main__":
    main()
