"""Imports point down, and what depends on another library's insides stays in one place."""

import ast
import re
from pathlib import Path

import pytest

import boms

# From the top. A module may import from its own row and from those below.
LAYERS = [
    {"__main__", "cli"},
    {"__init__", "tl", "pp", "pl", "io", "datasets", "metrics", "_arrays"},
    {"_training"},
    {"_priors"},
    {"_elements"},
    {"_engine"},
    {"_method"},
    {"_kernels"},
    {"_checks", "_codes", "_files", "_keys", "_log", "_optional", "_types", "_vendors", "_version"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
LOWEST_USER = {"spatialdata": "_elements", "anndata": "_elements", "dask": "_engine", "distributed": "_engine"}
UPSTREAM = "_elements/_upstream.py"
UNDOCUMENTED = {"expr"}  # attributes that are private without an underscore


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imports(path, text):
    """The dotted name of everything that a file imports, also inside functions."""
    if not path.endswith((".py", ".pyi")):
        yield from re.findall(r"^\s*(?:from|c?import) ([\w.]+)", text, re.MULTILINE)
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ["boms", *path.split("/")][: -node.level] if node.level else []
            yield from (".".join([*package, *filter(None, [node.module]), alias.name]) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("require", "import_module")):
            yield from (argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant))


def foreign_attributes(text):
    """Private attributes of other objects than `self`, unless the file itself defines them."""
    nodes = list(ast.walk(ast.parse(text)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {node.attr for node in attributes if is_private(node.attr) or node.attr in UNDOCUMENTED} - own


def faults(path, text):
    layer = re.split(r"[/.]", path)[0]
    if layer not in DEPTH:
        yield f"{path} is in no layer"
        return
    for name in imports(path, text):
        library, *inner = name.split(".")
        if library == "boms":
            # Any other name comes from the package itself, which is public.
            if DEPTH.get(inner[0] if inner else "", DEPTH["__init__"]) < DEPTH[layer]:
                yield f"{path} imports {name}, which lies above it"
        elif library == "torch" and layer != "_training":
            yield f"{path} imports torch"
        elif library in LOWEST_USER and DEPTH[layer] > DEPTH[LOWEST_USER[library]]:
            yield f"{path} lies too low to import {library}"
        elif any(map(is_private, inner)) and path != UPSTREAM:
            yield f"{path} imports the private {name}"
    if path.endswith(".py") and path != UPSTREAM:
        yield from (f"{path} uses the private attribute {name}" for name in foreign_attributes(text))


def test_the_source_keeps_to_its_layers():
    root = Path(boms.__file__).parent
    files = [file for file in root.rglob("*") if file.suffix in (".py", ".pyi", ".pyx", ".pxd")]
    sources = {file.relative_to(root).as_posix(): file.read_text(encoding="utf-8") for file in files}
    assert UPSTREAM in sources
    assert [fault for path, text in sources.items() for fault in faults(path, text)] == []


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("_elements/a.py", "from boms._priors.base import Prior", "lies above"),
        ("_engine/a.py", "def f():\n    from boms import _elements", "lies above"),
        ("_method/scale/a.py", "from ..._engine import run", "lies above"),
        ("_priors/a.py", "import boms", "lies above"),
        ("_checks.py", "import boms._kernels", "lies above"),
        ("_kernels/a.pyx", "from boms._method.model import Model", "lies above"),
        ("_method/a.py", "import dask.array as da", "too low"),
        ("tl/a.py", "import torch.nn", "imports torch"),
        ("tl/a.py", "torch = require('torch', extra='train')", "imports torch"),
        ("io/a.py", "from spatialdata._io.format import Format", "imports the private"),
        ("io/a.py", "empty = points._meta", "private attribute"),
        ("io/a.py", "points.expr.dependencies()", "private attribute"),
        ("_new/a.py", "", "in no layer"),
    ],
)
def test_each_kind_of_fault_is_found(path, text, fault):
    [found] = faults(path, text)
    assert fault in found
