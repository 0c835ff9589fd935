"""The environment that keeps a test away from the stores and the words of whoever runs it."""

from pathlib import Path

from perdure.system import settings


def variables(workspace: Path, user_folder: Path) -> dict[str, str | None]:
    """None stands for one that must be unset, as when the tests are themselves an agent's command."""
    return {
        **dict.fromkeys(f"PERDURE_{name}" for name in ("AGENT", "SCOPE", "ROLE", "WORKSPACE", "CRASH_AT")),
        "PERDURE_STORE": str(workspace / settings.STORE_FOLDER),
        "PERDURE_USER_DIR": str(user_folder),
        "PERDURE_EMBEDDER": "none",
    }
