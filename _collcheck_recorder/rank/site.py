"""Which line of the user's own code is running, and the stack that leads there."""

import functools
import itertools
import os
import re
import sys
import sysconfig
import threading
import traceback
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from ..events import Frame, Stack, code_at, site_at
from . import model

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_START = os.getcwd()
# Frames that are there only because of how we run the script and its operators.
_LEFT_OUT = (os.path.dirname(OURS[:-1]), "<frozen runpy>", _STANDARD + "runpy.py", _TORCH + "_ops.py")
_STAND_IN = os.path.join(OURS, "rank", "gpu_only", "stand_ins.py"), "kernel"
# A schedule takes no more.
_MOST_FRAMES = 256
MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
# PyTorch's files that stand between a program and the operator or the call that it asks for.
_API_FILES = """_compile.py _dynamo/decorators.py _dynamo/eval_frame.py _dynamo/external_utils.py
    _jit_internal.py _library/ _subclasses/ _tensor _utils.py
    accelerator/ amp/ autograd/ cuda/ distributed/_functional_collectives distributed/c10d_logger.py
    distributed/distributed_c10d.py functional.py futures/ fx/ library.py nn/functional.py nn/modules/
    overrides.py storage.py utils/_"""
_API = tuple(_TORCH + name.replace("/", os.sep) for name in _API_FILES.split())

_USER, _LIBRARY, _PLUMBING = range(3)


class _Line(str):
    """An `at`, with the frames of the printed stack that it was found in."""

    frames: tuple[Frame, ...]


class _Traced(threading.local):
    # The line from which the running node of a compiled graph was traced.
    at: str | None = None


class _Walk(NamedTuple):
    """What is known of the frames at some instructions."""

    stack: Stack
    # The places of the frames that call modules, outermost first.
    module_calls: list[int]
    in_backward: bool
    in_optimizer: bool


traced = _Traced()
# By the hash of their instructions, which would themselves take most of the recorder's memory.
_walks: dict[int, _Walk] = {}
# They are known by their ids, which others must not get.
_codes: dict[int, CodeType] = {}
_stacks: dict[tuple[tuple[Frame, ...], str], Stack] = {}
_numbers = itertools.count()
unreported: dict[int, Stack] = {}


@functools.cache
def _kind(file: str) -> int:
    is_installed = "site-packages" in file or "dist-packages" in file
    if file.startswith((os.path.dirname(OURS[:-1]), _TORCH, "<")):
        return _PLUMBING
    return _LIBRARY if is_installed else _PLUMBING if file.startswith(_STANDARD) else _USER


def is_users(file: str) -> bool:
    return _kind(file) == _USER


@functools.cache
def only_passes_on(file: str) -> bool:
    return file.startswith(_API) or (_kind(file) == _PLUMBING and not is_pytorch(file))


def user_frame() -> FrameType | None:
    """The innermost frame that is not installed code."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((frame for frame in frames if is_users(frame.f_code.co_filename)), None)


def _caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(OURS):
        frame = frame.f_back
    return frame.f_code.co_filename


def is_pytorch(file: str) -> bool:
    return file.startswith(_TORCH)


def is_caller_pytorch() -> bool:
    return is_pytorch(_caller())


def is_caller_the_user() -> bool:
    return _kind(_caller()) == _USER


def here() -> str:
    """As the schedule's `at` has it: `train.py:42: loss.backward()`. It is a `Site`, if it has any frame."""
    # This runs for every operator, so a frame's line is looked up only the first time.
    frames: list[FrameType] = []
    key: list[object] = [getattr(traced.at, "frames", None)]
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        frames.append(frame)
        key += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    if (walk := _walks.get(whole := hash(tuple(key)))) is None:
        walk = _walks[whole] = _walk(frames)
    if not walk.stack.frames:
        return ""
    calls = [frames[index] for index in walk.module_calls]
    step = model.step(calls, in_backward=walk.in_backward, in_optimizer=walk.in_optimizer)
    try:
        module = model.running(calls, in_backward=walk.in_backward)
    except Exception:
        # A module can be anything, and the script must not fail for want of its name.
        module = None
    return site_at(walk.stack.at, walk.stack.number, step, module)


def _walk(frames: list[FrameType]) -> _Walk:
    """`frames` are innermost first."""
    codes = [frame.f_code for frame in frames]
    _codes.update((id(code), code) for code in codes)
    kept = []
    for frame, code in zip(reversed(frames), reversed(codes), strict=True):
        # A stand-in's work is that of the kernel which its caller asks for.
        if (code.co_filename, code.co_name) == _STAND_IN:
            break
        if not code.co_filename.startswith(_LEFT_OUT):
            # Dynamo's bytecode has instructions without a line.
            line = frame.f_lineno or code.co_firstlineno
            kept.append(_frame(code.co_filename, line, getattr(code, "co_qualname", code.co_name)))
    if isinstance(traced.at, _Line):
        first = traced.at.frames[0]
        while kept and kept[-1].is_wrapper:
            kept.pop()
        # The compiled function's own frame stands at no line of the graph.
        kept[len(kept) - bool(kept and kept[-1].path == first.path) :] = traced.at.frames
    own = [it for it in kept if is_users(it.path)] or [it for it in kept if _kind(it.path) == _LIBRARY]
    at = describe(own[-1].path, own[-1].line) if own else ""
    del kept[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2]
    if (stack := _stacks.get((tuple(kept), at))) is None:
        stack = Stack(next(_numbers), tuple(kept), at)
        unreported[stack.number] = _stacks[stack.frames, at] = stack
    pytorchs = {(os.path.basename(it.co_filename), it.co_name) for it in codes if is_pytorch(it.co_filename)}
    calls = [index for index, code in enumerate(codes) if code is MODULE_CALL][::-1]
    in_backward, in_optimizer = ("graph.py", "_engine_run_backward"), ("optimizer.py", "wrapper")
    return _Walk(stack, calls, in_backward in pytorchs, in_optimizer in pytorchs)


@functools.cache
def _frame(file: str, line: int, function: str) -> Frame:
    path, shown = file if file.startswith("<") else os.path.join(_START, file), _shown(file)
    # An installed package that is run with `-m` is the user's program.
    package = getattr(sys.modules["__main__"], "__package__", None) or ""
    is_library = not is_users(file) and shown.partition(os.sep)[0] != package.partition(".")[0]
    return Frame(path, shown, line, function.rpartition("<locals>.")[2], is_library, only_passes_on(file))


def in_stack(text: str) -> str | None:
    """The user's innermost line in a printed stack."""
    found = re.findall(r'File "(.*)", line (\d+), in (.*)', text)
    frames = tuple(_frame(file, int(line), function) for file, line, function in found)
    if not (own := [frame for frame in frames if is_users(frame.path)]):
        return None
    at = _Line(describe(own[-1].path, own[-1].line))
    at.frames = frames
    return at


def raised_at(error: BaseException) -> str | None:
    at = in_stack("".join(traceback.format_tb(error.__traceback__)))
    return at and str(at)


def outermost_globals(error: BaseException) -> object:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((frame.f_globals for frame in frames if _kind(frame.f_code.co_filename) != _PLUMBING), None)


@functools.cache
def _shown(file: str) -> str:
    """Installed code goes by its place in its package, which is the same on every machine."""
    if not is_users(file):
        root = re.match(r".*(site|dist)-packages.", file)
        start = os.path.dirname(_TORCH[:-1]) + os.sep if is_pytorch(file) else root[0] if root else _STANDARD
        return file.removeprefix(start)
    path = os.path.join(_START, file)
    relative = os.path.relpath(path, _START)
    return os.path.normpath(path) if relative.startswith(os.pardir + os.sep) else relative


@functools.cache
def describe(file: str, line: int) -> str:
    code = code_at(os.path.join(_START, file), line)
    return f"{_shown(file)}:{line}: {code}" if code else f"{_shown(file)}:{line}"
