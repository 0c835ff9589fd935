"""With this folder on PYTHONPATH, perdure takes macOS's branches on Linux, in the tests and in all their children."""

import sys
from importlib.machinery import PathFinder


class Switch:
    def find_spec(self, name, path, target=None):
        if name != "perdure.system":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_switch(module):
            load(module)
            module.LINUX = False

        spec.loader.exec_module = load_and_switch
        return spec


sys.meta_path.insert(0, Switch())
