"""Seeded synthetic notes and questions, with vectors that cost nothing to look up.

Words follow Zipf's law over 20,000 made-up words, with stop words between them. A text's vector is the sum of its
words' random vectors, so texts that share words are near each other.
"""

import itertools
import random

import numpy as np

DIMENSIONS = 384
STOP_WORDS = ("the", "a", "of", "to", "and", "in", "is", "was", "for", "with")
_SYLLABLES = [first + second for first in "bdfgklmnprtvz" for second in "aiou"]
WORDS = ["".join(parts) + "k" for parts in itertools.islice(itertools.product(_SYLLABLES, repeat=3), 20_000)]
# The first ranks of a real language are its stop words.
_WEIGHTS = list(itertools.accumulate(1 / (rank + 20) for rank in range(len(WORDS))))
_PLACES = {word: place for place, word in enumerate(WORDS)}


def _text(chance, length):
    return " ".join(
        f"{chance.choice(STOP_WORDS)} {word}" for word in chance.choices(WORDS, cum_weights=_WEIGHTS, k=length)
    )


def notes(count, seed=1):
    chance = random.Random(seed)
    return (_text(chance, chance.randint(6, 18)) for _ in range(count))


def questions(count, seed=2):
    chance = random.Random(seed)
    return [_text(chance, 5) for _ in range(count)]


class Embedder:
    name = "benchmark"

    def __init__(self):
        self._words = np.random.default_rng(3).standard_normal((len(WORDS), DIMENSIONS), np.float32)
        self._known = {}

    def one(self, text):
        if (vector := self._known.get(text)) is None:
            vector = self._words[[_PLACES.get(word, 0) for word in text.split() if word not in STOP_WORDS]].sum(0)
            vector /= np.linalg.norm(vector)
        return vector

    def prepare(self, texts):
        """So that embedding these is left out of what is timed."""
        self._known |= {text: self.one(text) for text in texts}

    def __call__(self, texts):
        return [self.one(text) for text in texts]
