"""Imports run one way, as docs/architecture.md lays out."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports():
    """From each module to all that it imports, wherever in the file."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "evalkit").rglob("*.py")}
    modules = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = defaultdict(set)
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                found[module] |= {name if name in modules else node.module for name in inner}
    return found


def part_imports():
    parts = defaultdict(set)
    for module, imported in imports().items():
        if module not in ("evalkit", "evalkit.__main__"):
            part = module.split(".")[1]
            parts[part] |= {name.split(".")[1] for name in imported if name.startswith("evalkit.")} - {part}
    return parts


def test_no_modules_or_packages_import_in_a_circle():
    for graph in (imports(), part_imports()):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 20  # raises on a circle


def test_no_module_imports_from_a_layer_above_it():
    table = re.findall(r"^\| [\w ]+ \| (`.*`) \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.M)
    depth = {part: at for at, line in enumerate(table) for part in re.findall(r"`(\w+)", line)}
    assert [
        (part, other) for part, others in part_imports().items() for other in others if depth[other] < depth[part]
    ] == []


def test_widgets_and_the_foundry_sdk_stay_in_their_packages():
    for library, home in {"ipywidgets": "evalkit.forms", "azure.ai": "evalkit.backends.foundry"}.items():
        users = [module for module, imported in imports().items() if any(name.startswith(library) for name in imported)]
        assert users and all(module.startswith(home) for module in users)
