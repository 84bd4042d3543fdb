"""Rules for the source that neither mypy nor import-linter checks."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from typing import get_args

import pytest

from glasshound.core import events
from support import ROOT

PACKAGE = ROOT / "src/glasshound"
TREES = {str(file.relative_to(PACKAGE)): ast.parse(file.read_text("utf-8")) for file in PACKAGE.rglob("*.py")}
# What user programs import. A name may be added, and none may go.
PUBLIC = {
    "glasshound": "GlasshoundError arun run",
    "glasshound.callbacks": "CustomCommandResult register_callback unregister_callback",
    "glasshound.messaging": "emit_error emit_info emit_success emit_warning",
    "glasshound.plugins": """AgentInfo BaseAgent current_agent get_agent get_setting home_folder is_trusted language
        list_agents project_folder session_id set_setting switch_agent tool""",
    "glasshound.testing": "assert_replays",
}


def type_names(tree):
    """Classes and type aliases."""
    for node in tree.body:
        match node:
            case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]) if re.match("[A-Z]+[a-z]", name):
                yield name


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for path, tree in TREES.items():
        if not path.startswith("extensions/code_puppy/api"):  # these must have Code Puppy's names
            for name in type_names(tree):
                homes[name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def imported_files(tree):
    """Imports inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("glasshound."):
            parts = node.module.split(".")[1:]
            for path in ("/".join(parts), *("/".join([*parts, alias.name]) for alias in node.names)):
                yield from {f"{path}.py", f"{path}/__init__.py"} & TREES.keys()


def test_there_is_no_import_cycle():
    graph = {path: set(imported_files(tree)) for path, tree in TREES.items()}
    assert "engine/turn.py" in graph["engine/loop.py"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the cycle


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names_stay(module):
    imported = import_module(module)
    for name in PUBLIC[module].split():
        assert name in imported.__all__
        assert callable(getattr(imported, name))


def test_the_union_of_events_has_every_event():
    classes = [value for value in vars(events).values() if isinstance(value, type) and issubclass(value, events.Event)]
    assert set(get_args(events.AnyEvent)) == {kind for kind in classes if not kind.__subclasses__()}


@pytest.mark.torch
@pytest.mark.llama_cpp
def test_every_lazy_import_resolves():
    """An import inside a function fails only when that function runs, and mypy cannot see a circular one."""
    lazy = {
        ast.unparse(node)
        for tree in TREES.values()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("glasshound")
    }
    assert len(lazy) > 50
    for statement in sorted(lazy):
        exec(statement, {})
