"""What a Python file says around one of its lines: the branches that lead to it, and what it assigns to."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..events import MOST_CODE_CHARACTERS

# A schedule takes no more.
_MOST_CONDITIONS = 16
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LEAVING = (ast.Return, ast.Continue, ast.Break)
_Kind = Literal["if", "unless", "loop"]


class Condition(NamedTuple):
    line: int
    code: str
    kind: _Kind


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


def _condition(
    node: ast.stmt | ast.expr | ast.pattern | ast.ExceptHandler, code: str, kind: _Kind
) -> Condition:
    return Condition(node.lineno, code[:MOST_CODE_CHARACTERS], kind)


def _entering(statement: ast.stmt, block: list[ast.stmt]) -> Iterator[Condition]:
    """What it takes for a statement to run this block of its own."""
    match statement:
        case ast.If(test=test) if "__name__" not in (code := ast.unparse(test)):
            yield _condition(statement, f"if {code}", "if" if block is statement.body else "unless")
        case ast.For(target=target, iter=items) if block is statement.body:
            yield _condition(
                statement, f"for {ast.unparse(target).strip('()')} in {ast.unparse(items)}", "loop"
            )
        case ast.While(test=test) if block is statement.body:
            yield _condition(statement, f"while {ast.unparse(test)}", "loop")
        case ast.Match(cases=cases):
            patterns = (each.pattern for each in cases if each.body is block)
            yield from (_condition(each, f"case {ast.unparse(each)}", "if") for each in patterns)
        case ast.Try(handlers=handlers):
            for each in (each for each in handlers if each.body is block):
                yield _condition(each, f"except {ast.unparse(each.type)}" if each.type else "except", "if")


def _passing(statement: ast.stmt) -> Iterator[Condition]:
    """What it takes to get past a statement."""
    if isinstance(statement, ast.If):
        if any(isinstance(each, _LEAVING) for each in statement.body):
            yield _condition(statement, f"if {ast.unparse(statement.test)}", "unless")
        for each in statement.orelse[:1]:
            yield from _passing(each)


def conditions(path: str, line: int) -> list[Condition]:
    """The tests and loops of its function on the way to the line, outermost first."""
    found: list[Condition] = []
    outer: ast.stmt | None = None
    for block, statement in _path_to(path, line):
        if isinstance(outer, _SCOPES):
            found = []
        elif outer:
            found += _entering(outer, block)
        found += (each for earlier in block[: block.index(statement)] for each in _passing(earlier))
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
