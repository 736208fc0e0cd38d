"""The package's imports run one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import rankfold

ROOT = Path(rankfold.__file__).parent
#: A part imports only from those before it, and from those beside it: the saved format knows the
#: estimators' states, and the estimators enter themselves in it.
LAYERS = [
    {"_rankfold"},
    {"_core"},
    {"_sources"},
    {"_input"},
    {"_estimators", "_io", "_storage"},
    {"plot", "tl"},
]


def name_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in ROOT.rglob("*.py")}


def imports_of(path):
    """Those inside functions and those for type checking too."""
    known = {*MODULES, "rankfold._rankfold"}
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            base = resolve_name("." * node.level + (node.module or ""), name_of(path.parent))
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in known else base


IMPORTS = {name: set(imports_of(path)) for name, path in MODULES.items()}


def test_no_module_imports_itself_by_way_of_others():
    assert list(TopologicalSorter(IMPORTS).static_order())[-1] == "rankfold"


def test_no_part_imports_from_a_later_one():
    levels = {part: level for level, parts in enumerate(LAYERS) for part in parts}
    upward = [
        (name, imported)
        for name in IMPORTS.keys() - {"rankfold"}
        for imported in IMPORTS[name]
        if levels[imported.split(".")[1]] > levels[name.split(".")[1]]
    ]
    assert not upward
