"""A token is a hash of a space and a term. So a search reads nothing of other scopes, and an index holds no text."""

from functools import lru_cache
from hashlib import blake2b


@lru_cache(maxsize=1 << 15)
def token(space: int, term: str) -> str:
    return blake2b(f"{space} {term}".encode(), digest_size=6).hexdigest()


def tokens(space: int, terms: str | None) -> str:
    return " ".join([token(space, term) for term in {*(terms or "").split()}])
