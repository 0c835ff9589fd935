"""The Claude Code plugin. Run this file to write it anew from what `install --portable` writes."""

import json
from pathlib import Path

import perdure
from perdure.integrations import hosts
from perdure.integrations.hosts import install

PLUGIN = Path(__file__).parents[3] / "plugins" / "claude-code"


def expected():
    groups = install.hook_groups(hosts.named("claude-code"), ["perdure", "hook", "claude-code", "--here"])
    about = "Checked memory, verified edits and goals for each git repository. Needs the perdure command on the PATH."
    return {
        ".claude-plugin/plugin.json": {
            "name": "perdure",
            "version": perdure.__version__,
            "description": about,
            "author": {"name": "perdure"},
        },
        "hooks/hooks.json": {"hooks": {event: [group] for event, group in groups.items()}},
        ".mcp.json": {"mcpServers": {"perdure": {"command": "perdure", "args": ["mcp", "--here"]}}},
    }


def test_the_plugin_has_the_hooks_that_install_writes():
    found = {name: json.loads((PLUGIN / name).read_text()) for name in expected()}
    assert found == expected(), f"run `python {__file__}`"


if __name__ == "__main__":
    for name, value in expected().items():
        (PLUGIN / name).write_text(json.dumps(value, indent=2) + "\n")
