"""The `perdure` command."""


def main() -> None:
    from perdure.cli.app import main as run

    run()
