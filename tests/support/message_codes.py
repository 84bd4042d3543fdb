"""Works out the message codes that the source builds at run time, in f-strings and in templates.

It follows literals through loops, assignments and calls within one file. A value that comes from anywhere else is left
as a hole, as in `events.{}`.
"""

import ast
import re
from itertools import product

from jinja2 import Environment, nodes

from glasshound.core.i18n import LOCALES
from support import ROOT

AREAS = "|".join(file.stem for file in LOCALES.glob("*.toml"))
HOLE = "{}"


def built_codes():
    """Return a place in the source for each code."""
    found = {}
    for file in sorted((ROOT / "src").rglob("*")):
        if find := {".py": codes_in_python, ".html": codes_in_template}.get(file.suffix):
            found |= {code: f"{file.relative_to(ROOT)}:{line}" for line, code in find(file.read_text("utf-8"))}
    return found


def codes_in_python(source):
    if not re.search(rf"""["'](?:{AREAS})\.\w*(\{{|["'] \+)""", source):
        return
    module = _Python(ast.parse(source))
    for node in module.parents:
        parts = node.values if isinstance(node, ast.JoinedStr) else _operands(node)
        if len(parts) > 1 and isinstance(parts[0], ast.Constant) and _starts_a_code(parts[0].value):
            yield from ((node.lineno, code) for code in _joined(map(module.values, parts)))


def codes_in_template(source):
    template = _Template(Environment().parse(source))
    for node in template.tree.find_all((nodes.Concat, nodes.Mod)):
        if isinstance(node, nodes.Concat):
            parts = node.nodes
        elif isinstance(node.left, nodes.Const):
            fillers = iter(node.right.items if isinstance(node.right, nodes.Tuple) else [node.right])
            pieces = re.split("(%s)", str(node.left.value))
            parts = [next(fillers) if piece == "%s" else nodes.Const(piece) for piece in pieces]
        else:
            continue
        if isinstance(parts[0], nodes.Const) and _starts_a_code(parts[0].value):
            yield from ((node.lineno, code) for code in _joined(map(template.values, parts)))


def _starts_a_code(text):
    return re.fullmatch(rf"(?:{AREAS})\.\w*", str(text))


def _operands(node):
    return [node.left, node.right] if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) else []


def _joined(choices):
    return {"".join(parts) for parts in product(*choices)}


class _Python:
    def __init__(self, tree):
        self.parents = {child: parent for parent in ast.walk(tree) for child in ast.iter_child_nodes(parent)}

    def values(self, node):
        """Return the strings that an expression can give. A collection gives its members, and a dict its keys."""
        match node:
            case ast.Constant(value=value):
                return {str(value)} if value else set()  # None and "" stand for "no message"
            case ast.JoinedStr(values=parts):
                return _joined(map(self.values, parts))
            case ast.FormattedValue(value=inner) | ast.Starred(value=inner):
                return self.values(inner)
            case ast.Call(func=ast.Attribute(value=inner, attr="items")):
                return self.values(inner)
            case ast.IfExp(body=one, orelse=other) | ast.BinOp(left=one, op=ast.BitOr(), right=other):
                return self.values(one) | self.values(other)
            case ast.Tuple(elts=members) | ast.List(elts=members) | ast.Dict(keys=members) if all(members):
                return {value for member in members for value in self.values(member)}
            case ast.Name() if sources := self._sources(node):
                return {value for source in sources for value in self.values(source)}
        return {HOLE}

    def _sources(self, name):
        """Return the expressions that give a variable its value."""
        scope = name
        while scope := self.parents.get(scope):
            for loop in [scope] if isinstance(scope, ast.For) else getattr(scope, "generators", []):
                first, *others = map(ast.unparse, getattr(loop.target, "elts", [loop.target]))
                if name.id in (first, *others):
                    return [loop.iter] if name.id == first else []
            if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef):
                assignments = [node for node in ast.walk(scope) if isinstance(node, ast.Assign | ast.AugAssign)]
                assigned = [node.value for node in assignments if re.match(rf"{name.id} \|?= ", ast.unparse(node))]
                return assigned or self._arguments(scope, name.id)
        return []

    def _arguments(self, function, name):
        """Return what the calls in this file pass for one parameter."""
        names = [one.arg for one in (*function.args.posonlyargs, *function.args.args) if one.arg != "self"]
        if name in names:
            place = slice(names.index(name), names.index(name) + 1)
        elif function.args.vararg and function.args.vararg.arg == name:
            place = slice(len(names), None)
        else:
            return []
        calls = [node for node in self.parents if isinstance(node, ast.Call)]
        calls = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == function.name]
        by_keyword = [one.value for call in calls for one in call.keywords if one.arg == name]
        return [one for call in calls for one in call.args[place]] + by_keyword


class _Template:
    def __init__(self, tree):
        self.tree = tree
        every = [tree, *tree.find_all(nodes.Node)]
        self.parents = {id(child): parent for parent in every for child in parent.iter_child_nodes()}

    def values(self, node):
        match node:
            case nodes.Const(value=value):
                return {str(value)}
            case nodes.Tuple(items=members) | nodes.List(items=members):
                firsts = [one.items[0] if isinstance(one, nodes.Tuple) else one for one in members]
                return {value for first in firsts for value in self.values(first)}
            case nodes.Name() if sources := self._sources(node):
                return {value for source in sources for value in self.values(source)}
        return {HOLE}

    def _sources(self, name):
        scope = name
        while scope := self.parents.get(id(scope)):
            if isinstance(scope, nodes.For) and getattr(scope.target, "items", [scope.target])[0].name == name.name:
                return [scope.iter] if isinstance(scope.iter, nodes.Tuple | nodes.List) else []
            if isinstance(scope, nodes.Macro) and name.name in (names := [one.name for one in scope.args]):
                calls = [one for one in self.tree.find_all(nodes.Call) if getattr(one.node, "name", "") == scope.name]
                return [one for call in calls for one in call.args[names.index(name.name) :][:1]]
        return []
