"""How long nothing must happen before a rank with several threads counts as waiting.

Another thread may yet communicate, and nothing can show that it will not. One that looks as if it might is
waited for until the recording's time runs out. Others, such as heartbeats, get a few seconds.
"""

import math
import re
import sys
import threading
import traceback
import weakref
from collections.abc import Container
from types import FrameType, FunctionType

from . import site

# For a thread that another must wake, and for one that goes on by itself but need not end.
_PARKED_SECONDS, _BACKGROUND_SECONDS = 1.0, 5.0
_HELPERS = ("tqdm", "multiprocessing", "torch.utils.data", "concurrent.futures.process")
# The functions in which a thread sleeps until another wakes it, and their modules.
_PARKING = {"wait", "get", "join", "_wait_for_tstate_lock", "_shutdown", "__enter__", "_acquire_restore"}
_PARKING_MODULES = ("threading", f"{__package__}.threads")
_CALL = re.compile(
    r"(all_(reduce|gather|to_all)|reduce_scatter|broadcast|batch_isend)\w*|i?(send|recv)|barrier"
)

_callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def note_call() -> None:
    _callers.add(threading.current_thread())


def seconds(waiters: Container[int]) -> float:
    """`waiters` are the threads that wait for another rank."""
    frames = sys._current_frames()
    # Our own frame would make a cycle that holds the script's tensors, and PyTorch 2.8 empties a tensor
    # that it finds in one.
    del frames[threading.get_ident()]
    longest = 0.0
    for thread in threading.enumerate():
        origin = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
        if thread.ident in frames and not origin.startswith(_HELPERS):
            own = _PARKED_SECONDS if thread.ident in waiters else _seconds_for(thread, frames[thread.ident])
            longest = max(longest, own)
    return longest


def _seconds_for(thread: threading.Thread, frame: FrameType) -> float:
    name = frame.f_code.co_name
    if name in _PARKING and frame.f_globals.get("__name__") in _PARKING_MODULES:
        is_timed = name in ("wait", "get") and frame.f_locals.get("timeout") is not None
        # The main thread's timeout is its own way of noticing a hang.
        if thread is threading.main_thread() or not is_timed:
            return _PARKED_SECONDS
    elif not thread.daemon:
        return math.inf
    return math.inf if thread in _callers or _names_a_call(thread, frame) else _BACKGROUND_SECONDS


def _names_a_call(thread: threading.Thread, frame: FrameType) -> bool:
    """Whether the user's functions that it runs do, or those that they name."""
    functions = [(each.f_code, each.f_globals) for each, _ in traceback.walk_stack(frame)]
    # A `Timer` has yet to call its function.
    if isinstance(later := getattr(thread, "function", None), FunctionType):
        if _CALL.fullmatch(later.__name__):
            return True
        functions.append((later.__code__, later.__globals__))
    seen = set()
    for code, variables in functions:
        if code not in seen and site.is_users(code.co_filename):
            seen.add(code)
            if any(map(_CALL.fullmatch, code.co_names)):
                return True
            named = map(variables.get, code.co_names)
            functions += [(it.__code__, it.__globals__) for it in named if type(it) is FunctionType]
    return False
