"""Imports run one way, as docs/architecture.md lays out."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
FACES = ["cli", "notebook"]
SCORING = ["pipeline", "backends", "planning", "answers", "evaluators", "chat"]
READING = ["report", "comparison", "results"]
SHARED = ["store", "dataset", "stats", "display", "privacy", "settings", "files", "errors"]
ORDER = [*FACES, *SCORING, *READING, *SHARED]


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


def test_no_modules_import_in_a_circle():
    assert "evalkit.errors" in graphlib.TopologicalSorter(imports()).static_order()  # raises on a circle


def test_a_package_imports_only_from_those_listed_after_it():
    upward = []
    for module, imported in imports().items():
        if module not in ("evalkit", "evalkit.__main__"):
            depth = ORDER.index(module.split(".")[1])
            parts = {name.split(".")[1] for name in imported if name.startswith("evalkit.")}
            upward += [(module, part) for part in parts if ORDER.index(part) < depth]
            if "evalkit" in imported and ORDER[depth] not in FACES:  # the public names reach every layer
                upward.append((module, "evalkit"))
    assert upward == []


def test_each_outside_library_has_one_home():
    homes = {
        "ipywidgets": "evalkit.notebook.forms",
        "papermill": "evalkit.notebook.headless",
        "azure.ai": "evalkit.backends.foundry",
        "dotenv": "evalkit.settings",
    }
    for library, home in homes.items():
        users = [module for module, imported in imports().items() if any(name.startswith(library) for name in imported)]
        assert users and all(module.startswith(home) for module in users)


def test_at_most_six_modules_lie_loose():
    assert len(list((ROOT / "evalkit").glob("*.py"))) <= 6
