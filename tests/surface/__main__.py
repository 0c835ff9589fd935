"""`python -m surface` adds to the snapshot and writes the reference."""

import sys

import postgres
import surface
import temporal
from support import ROOT
from surface import reference
from surface.documents import documents, fleet_documents

parts = {name: set(part()) for name, part in (surface.PARTS | {"json": documents}).items()}
lacking = postgres.why_unavailable() or temporal.why_unavailable()
parts["fleet"] = surface.recorded("fleet") if lacking else fleet_documents()
gone = [f"{name}: {line}" for name, now in parts.items() for line in sorted(surface.recorded(name) - now)]
if gone:
    sys.exit("\n".join(["Programs may rely on these, and they are gone or changed:", *gone]))
surface.SNAPSHOT.write_text("".join(f"{name}: {line}\n" for name, now in parts.items() for line in sorted(now)))
for name, text in reference.pages().items():
    (ROOT / "docs" / name).write_text(text)
