"""File contents, each stored once by SHA-256, compressed, in parts that keep memory flat whatever a file's size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from hashlib import sha256

import zstandard

from perdure.errors import BadInput, StoreDamaged, TooLarge
from perdure.store.base import Store
from perdure.store.tables import documents, incarnations
from perdure.system import limits

PART_BYTES = 4 * limits.MIB
# Of one commit. Each rewrites much of the index of digests, and other writers wait for it.
_BATCH_BYTES = 32 * limits.MIB
_ADD = "INSERT INTO blobs (digest, parts, data) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


def has(store: Store, digest: str) -> bool:
    return store.scalar("SELECT 1 FROM blobs WHERE digest = ?", (digest,)) is not None


def _parts_of(store: Store, digest: str) -> list[str]:
    """A large content is a row that only lists the digests of its parts."""
    listed = store.scalar("SELECT parts FROM blobs WHERE digest = ?", (digest,))
    return listed.split() if listed else [digest]


def read(store: Store, digest: str) -> Iterator[bytes]:
    """The content, part by part. Raises StoreDamaged, at the latest after the last part, if it is not whole."""
    found, unpack = sha256(), zstandard.ZstdDecompressor()
    damaged = StoreDamaged(f"the stored content {digest[:12]} is missing or damaged")
    for part in _parts_of(store, digest):
        if (data := store.scalar("SELECT data FROM blobs WHERE digest = ?", (part,))) is None:
            raise damaged
        try:
            found.update(plain := unpack.decompress(data))
        except (zstandard.ZstdError, MemoryError):
            raise damaged from None
        yield plain
    if found.hexdigest() != digest:
        raise damaged


def whole(store: Store, digest: str) -> bytes:
    return b"".join(read(store, digest))


def verify(store: Store, digest: str) -> None:
    for _ in read(store, digest):
        pass


def packed(store: Store, digests: Iterable[str]) -> Iterator[tuple[str, str | None, bytes | None]]:
    """The rows that hold these contents, as they are stored, each after those that it lists."""
    for digest in dict.fromkeys(one for whole in sorted(digests) for one in (*_parts_of(store, whole), whole)):
        if not (rows := store.query("SELECT parts, data FROM blobs WHERE digest = ?", (digest,))):
            verify(store, digest)  # raises, and names it
        yield digest, rows[0][0], rows[0][1]


def add_packed(store: Store, digest: str, parts: str | None, data: bytes | None) -> bool:
    """Store a row from elsewhere, if it is new and holds what its digest says."""
    if has(store, digest):
        return False
    try:
        if data is not None and not 0 <= zstandard.frame_content_size(data) <= limits.BUNDLE_LINE_BYTES:
            raise TooLarge(f"the content {digest[:12]} unpacks to more than a part may hold")
    except zstandard.ZstdError:
        raise BadInput(f"the content {digest[:12]} is not compressed data") from None
    store.query("INSERT INTO blobs (digest, parts, data) VALUES (?, ?, ?)", (digest, parts, data))
    verify(store, digest)
    return True


def with_parts(store: Store, digests: set[str]) -> set[str]:
    rows = store.query("SELECT digest, parts FROM blobs WHERE parts IS NOT NULL")
    return digests.union(*(parts.split() for digest, parts in rows if digest in digests))


def delete(store: Store, digests: set[str]) -> int:
    for digest in digests:
        store.query("DELETE FROM blobs WHERE digest = ?", (digest,))
    return len(digests)


def delete_all_but(store: Store, needed: set[str]) -> int:
    """What a document or an entry holds is kept too."""
    # Listed first: an entry is added without the lease, so one may commit between the two reads.
    stored = {digest for (digest,) in store.query("SELECT digest FROM blobs")}
    return delete(store, stored - with_parts(store, needed | documents.contents(store) | incarnations.contents(store)))


class Writer:
    """Adds contents, a batch to a commit. With `keep=False` it only hashes them. Hold the store's `blobs` lease."""

    def __init__(self, store: Store, *, keep: bool = True) -> None:
        self._store, self.keep = store, keep
        self._pack = zstandard.ZstdCompressor(level=1)
        self._waiting: dict[str, tuple[str | None, bytes | None]] = {}
        self._waiting_bytes = 0

    def _lacks(self, digest: str) -> bool:
        return self.keep and digest not in self._waiting and not has(self._store, digest)

    def add(self, data: bytes) -> str:
        if self._lacks(digest := sha256(data).hexdigest()):
            # Copied, because the compressor's result keeps the room that it set aside for the worst case.
            packed = bytes(memoryview(self._pack.compress(data)))
            self._waiting[digest] = None, packed
            self._waiting_bytes += len(packed) + 200
            if self._waiting_bytes > _BATCH_BYTES:
                self.flush()
        return digest

    def add_parts(self, parts: Iterable[bytes]) -> str:
        """For what is too large to hold. Its own row comes last, so it is never there without its parts."""
        found, listed = sha256(), []
        for part in parts:
            found.update(part)
            listed.append(self.add(part))
        if len(listed) < 2:
            return listed[0] if listed else self.add(b"")
        if self._lacks(digest := found.hexdigest()):
            self._waiting[digest] = " ".join(listed), None
        return digest

    def flush(self) -> None:
        if self._waiting:
            with self._store.transaction():
                for digest, (parts, data) in sorted(self._waiting.items()):  # one order, so no two wait on each other
                    self._store.query(_ADD, (digest, parts, data))
        self._waiting, self._waiting_bytes = {}, 0
