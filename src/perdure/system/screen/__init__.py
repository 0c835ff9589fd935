"""What the secret screen is made of. Everything else calls it through `perdure.system.secrets`."""

MASK = "[masked]"
Span = tuple[int, int]
