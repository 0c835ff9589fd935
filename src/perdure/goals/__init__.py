"""Goals: aims that only their checks can call done."""
