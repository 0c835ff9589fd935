"""Record ids: one letter for the kind of record, then 80 bits in hex."""

import os
from hashlib import blake2b

SHORT = 9


def random(letter: str) -> str:
    return letter + os.urandom(10).hex()


def derived(letter: str, *parts: object) -> str:
    """The same id for the same parts, in any process."""
    return letter + blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def short(record_id: str) -> str:
    return record_id[:SHORT]
