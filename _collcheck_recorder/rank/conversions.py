"""Lets `float(loss.item())` and `int(count)` pass a missing number on.

Python insists that these return plain numbers, and the names cannot be replaced, since they are types too.
So their calls are rewritten as the script and its libraries are compiled. One that is not stops the rank.
"""

import ast
import builtins
import functools
import re
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import torch

from . import missing_reads, site
from .patch import Function, wrap

_CALL = re.compile(rb"(?<![\w.])(float|int)\((?!['\"])")
# Dynamo is shown the plain call.
_CALLEE = "{0} if __collcheck_is_traced__() else __collcheck_conversion__({0})"


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.Call:
        self.generic_visit(call)
        is_conversion = isinstance(call.func, ast.Name) and call.func.id in ("float", "int")
        if is_conversion and len(call.args) == 1 and not call.keywords and _may_be_missing(call.args[0]):
            callee = ast.parse(_CALLEE.format(ast.unparse(call.func)), mode="eval").body
            for node in ast.walk(callee):
                ast.copy_location(node, call.func)
            call.func = callee
        return call


def _may_be_missing(argument: ast.expr) -> bool:
    return not isinstance(argument, ast.Constant | ast.Starred)


def _conversion(kind: Function) -> Function:
    return functools.partial(missing_reads.converted, kind) if kind is int or kind is float else kind


def _compile(source: bytes, path: str, *_: object) -> CodeType:
    return compile(_Rewriter().visit(ast.parse(source, path)), path, "exec", dont_inherit=True)


def _is_worth_it(source: bytes, path: str) -> bool:
    """Compiling a library takes long, so only those of its files that read tensors are."""
    is_installed = "site-packages" in path or "dist-packages" in path
    return (not is_installed or b".item()" in source) and _CALL.search(source) is not None


def install() -> None:
    vars(builtins).update(
        __collcheck_is_traced__=torch.compiler.is_dynamo_compiling, __collcheck_conversion__=_conversion
    )
    vars(runpy)["compile"] = _compile

    @wrap(SourceFileLoader, "get_code")
    def _(old: Function, loader: SourceFileLoader, name: str) -> Any:
        if not (site.is_pytorch(loader.path) or _is_standard(name)):
            source = loader.get_data(loader.path)
            if _is_worth_it(source, loader.path):
                return _compile(source, loader.path)
        return old(loader, name)


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
