"""The package's layers, as docs/architecture.md lists them."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "lodestar_torch"
LAYERS = ["_jit", "text", "checkpoint", "models", "batch", "runtime", "tokenizer", "integrations"]
TREES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def statements_that_run(node):
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from statements_that_run(child)


def imports_of(module):
    """The package's modules that one imports, inside its functions too."""
    found = set()
    for node in statements_that_run(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            found |= {base, *((*base, alias.name) for alias in node.names)}
    return found & TREES.keys()


def test_no_import_goes_in_a_circle():
    graph = {module: imports_of(module) for module in TREES}
    assert ("runtime", "pipeline") in graph["tokenizer",]
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) == len(TREES)


def test_imports_point_up_the_layers():
    """Only `Tokenizer` reaches down, to the integrations that its methods hand a pipeline to."""
    wrong = [
        (module, target)
        for module in TREES
        for target in imports_of(module)
        if module[0] in LAYERS[:-2] and target[0] not in LAYERS[: LAYERS.index(module[0]) + 1]
    ]
    assert wrong == []


def test_only_the_kernel_dialect_imports_numba():
    importers = {
        module[0]
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom) and "numba" in ast.unparse(node)
    }
    assert importers == {"_jit"}


def test_integrations_use_no_private_member_of_the_package():
    private = {
        node.name if isinstance(node, ast.FunctionDef) else node.attr
        for module in [("tokenizer",), ("runtime", "pipeline"), ("batch", "batch")]
        for node in ast.walk(TREES[module])
        if isinstance(node, ast.FunctionDef | ast.Attribute)
    }
    used = [
        (module, ast.unparse(node))
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if module[0] == "integrations"
        and isinstance(node, ast.Attribute)
        and node.attr in private
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value) != "self"
    ]
    assert used == []
