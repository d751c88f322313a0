"""What a Python file says around one of its lines: the branches that lead to it, and what it assigns to."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from ..events import MOST_CODE_CHARACTERS

_MOST_CONDITIONS = 8
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LEAVING = (ast.Return, ast.Continue, ast.Break)


class Condition(NamedTuple):
    line: int
    code: str
    holds: bool


@functools.cache
def _statements(path: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(linecache.getlines(path))).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # It has changed since it was run, or was never Python.
        return []


def _has(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from (getattr(holder, name, []) for name in ("body", "orelse", "finalbody"))


def _path_to(path: str, line: int) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """The statements that have the line, outermost first, each with its block."""
    blocks = [_statements(path)]
    while found := [(block, each) for block in blocks for each in block if _has(each, line)]:
        yield found[0]
        blocks = list(_blocks(found[0][1]))


def _condition(branch: ast.If, *, holds: bool) -> Condition:
    return Condition(branch.lineno, ast.unparse(branch.test)[:MOST_CODE_CHARACTERS], holds)


def conditions(path: str, line: int) -> list[Condition]:
    """The tests that its function has made on the way to the line, outermost first."""
    found: list[Condition] = []
    outer: ast.stmt | None = None
    for block, statement in _path_to(path, line):
        if isinstance(outer, _SCOPES):
            found = []
        elif isinstance(outer, ast.If) and "__name__" not in ast.dump(outer.test):
            found.append(_condition(outer, holds=block is outer.body))
        for earlier in block[: block.index(statement)]:
            while isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _LEAVING):
                found.append(_condition(earlier, holds=False))
                earlier = earlier.orelse[0] if earlier.orelse else earlier.body[-1]
        outer = statement
    return found[-_MOST_CONDITIONS:]


def is_passed_on(path: str, line: int) -> bool:
    """Whether the line returns what it makes."""
    statements = [statement for _, statement in _path_to(path, line)]
    return bool(statements) and isinstance(statements[-1], ast.Return) and not _key(statements[-1], line)


def stream_name(path: str, line: int, nth: int) -> str | None:
    """What holds the stream that the line makes, after making `nth` others."""
    statements = [statement for _, statement in _path_to(path, line)]
    if key := statements and _key(statements[-1], line, nth):
        return key
    match statements[-1:]:
        case [ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values))]:
            pairs = zip(targets, values, strict=False)
            made = [target for target, value in pairs if _has(value, line) and _makes_stream(value)]
            return _name(made[nth % len(made)]) if made else None
        case [ast.Assign(targets=[ast.Tuple(elts=[_, *_] as targets)])]:
            return _name(targets[nth % len(targets)])
        case [ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value)]:
            name = _name(target)
            return f"{name}[{nth}]" if name and isinstance(value, ast.List | ast.ListComp) else name
        case [ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr="append")))]:
            return (name := _name(target)) and f"{name}[{nth}]"
        case [ast.With(items=[ast.withitem(optional_vars=ast.Name(id=name))])]:
            return name
    return None


def _key(statement: ast.stmt, line: int, nth: int = 0) -> str | None:
    """The keyword or the dict's key that the stream is given to at once."""
    keys: list[object] = []
    for node in ast.walk(statement):
        pairs: list[tuple[object, ast.expr]] = []
        if isinstance(node, ast.keyword):
            pairs = [(node.arg, node.value)]
        elif isinstance(node, ast.Dict):
            pairs = [
                (getattr(key, "value", None), it) for key, it in zip(node.keys, node.values, strict=True)
            ]
        keys += [key for key, value in pairs if _has(value, line) and _makes_stream(value)]
    return key if keys and isinstance(key := keys[nth % len(keys)], str) else None


def _makes_stream(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _makes_stream(value.body) or _makes_stream(value.orelse)
    return isinstance(value, ast.Call) and _name(value.func) == "Stream"


def _name(target: ast.expr) -> str | None:
    match target:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
        case ast.Subscript(value=holder):
            return _name(holder)
    return None
