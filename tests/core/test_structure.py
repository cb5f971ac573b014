import ast
import graphlib
import re
from pathlib import Path

from helpers import (
    run_python,
)

import frequent_failure


def test_importing_the_package_loads_no_third_party_package_nor_asyncio():
    result = run_python("""
        import sys
        before = set(sys.modules)
        import frequent_failure
        frequent_failure.retry_on()(frequent_failure.transient()(print))
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        loaded.discard("_missing_stdlib_info")  # Python's own, though it is not listed
        print(*loaded - (sys.stdlib_module_names - {"asyncio"}))
    """)
    assert result.stdout.split() == ["frequent_failure"]


PACKAGE = Path(frequent_failure.__file__).parent
#: A module may import from its own layer and those after it.
LAYERS = [
    *("_decorators", "_filter", "_upstreams", "_safety_net", "_core", "_sentry", "_settings"),
    *("_classify", "_ledger", "_base"),
]


def imports(path, with_types=True):
    """The modules of this package that a file imports from, as tuples of their parts."""
    tree = ast.parse(path.read_text())
    if not with_types:
        tree.body = [each for each in tree.body if "if TYPE_CHECKING" not in ast.unparse(each)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.relative_to(PACKAGE).parts[: -node.level]
            base += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                is_module = PACKAGE.joinpath(*base, f"{alias.name}.py").exists()
                yield (*base, alias.name) if is_module else base


def module_of(path):
    return (
        path.relative_to(PACKAGE).with_suffix("").parts[: -1 if path.stem == "__init__" else None]
    )


def test_imports_go_one_way():
    graph = {module_of(path): set(imports(path)) for path in PACKAGE.rglob("*.py")}
    for number, layer in enumerate(LAYERS):
        used = {name[0] for module in graph if module[:1] == (layer,) for name in graph[module]}
        assert used <= set(LAYERS[number:]), layer
    graph = {module_of(path): set(imports(path, False)) for path in PACKAGE.rglob("*.py")}
    core = {name: used for name, used in graph.items() if name and name[0] in LAYERS}
    assert len(list(graphlib.TopologicalSorter(core).static_order())) == len(core)


def test_client_rules_use_only_public_names():
    for path in PACKAGE.glob("clients/_[a-z]*.py"):
        assert set(imports(path)) == {("clients",)}, path


def test_adapters_reach_the_core_only_through_public_names():
    for path in (*PACKAGE.glob("runners/[a-z]*.py"), *PACKAGE.glob("runners/*/*.py")):
        allowed = module_of(path)[:2], ("runners", "_plumbing"), ("_base",)
        others = {name for name in imports(path) if not {name[:2], name[:1]} & {*allowed}}
        assert others <= {(), ("runners",)}, path


def test_a_runners_methods_are_replaced_in_one_module():
    patchers = [
        p for p in PACKAGE.rglob("*.py") if ("runners", "_plumbing", "patching") in imports(p)
    ]
    assert [path.name for path in patchers] == ["_patches.py"] * 6


def test_an_adapter_offers_only_install():
    for path in (*PACKAGE.glob("runners/[a-z]*.py"), *PACKAGE.glob("runners/[a-z]*/__init__.py")):
        assert '__all__ = ["install"]' in path.read_text(), path


def test_only_one_module_changes_a_failures_state():
    changes = re.compile(r"(failure|each|helper)\.(state|was_captured|is_owed_an_event) \|?= ")
    modules = [path.name for path in PACKAGE.rglob("*.py") if changes.search(path.read_text())]
    assert modules == ["outcomes.py"]
