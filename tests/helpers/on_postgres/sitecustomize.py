"""For `pytest --store postgres`: a store named by a folder becomes a schema, whose home is that folder's parent."""

import hashlib
import os
import sys
from importlib.machinery import PathFinder
from urllib.parse import quote


def at_folder(folder):
    from perdure.store import location

    class Schema(location._Database):
        def open(self, **options):
            folder.mkdir(parents=True, exist_ok=True)  # for the search upward, and for settings
            return super().open(**options)

    if (folder / "store.db").exists() or "TEST_POSTGRES_URL" not in os.environ:  # a backup, or a fork not told of it
        return location.Location(folder)
    schema = "t" + hashlib.sha256(os.fsencode(folder)).hexdigest()[:20]
    return Schema(f"{os.environ['TEST_POSTGRES_URL']}?schema={schema}&home={quote(str(folder.parent))}", folder)


class Switch:
    """Waits for the import, so that a process that never opens a store pays nothing."""

    def find_spec(self, name, path, target=None):
        if name != "perdure.store.location":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_switch(module):
            load(module)
            module.at_folder = at_folder

        spec.loader.exec_module = load_and_switch
        return spec


if __name__ == "sitecustomize" and "TEST_POSTGRES_URL" in os.environ:
    sys.meta_path.insert(0, Switch())
