"""What import-linter cannot hold: no circle of single modules, and lazy modules only in the facade."""

from graphlib import TopologicalSorter

import grimp
import pytest

from support import ROOT

pytestmark = pytest.mark.any_store


def test_no_module_imports_itself_by_any_route():
    graph = grimp.build_graph("perdure", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_only_the_facade_has_lazy_modules():
    assert [path.name for path in (ROOT / "src").rglob("*.py") if "LazyModule" in path.read_text()] == ["facade.py"]
