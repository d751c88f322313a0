"""Which tensors have no contents, with `--shapes-only`.

Such a tensor is a plain one whose memory is never touched, and so takes only addresses. Its storage is
marked as *missing*. So is that of a small tensor that was computed from missing contents.

It all needs torch functions disabled, and operators unobserved.
"""

import ctypes
import itertools
import mmap
import sys
import threading
import traceback
from typing import Any, NoReturn

import torch

from ..events import place
from . import link, memory, site
from .patch import Function, constant

# Weights and activations are floats. Tokens, masks and counts are not, and scripts branch on them.
MOST_FLOAT_BYTES = 64 << 10
MOST_OTHER_BYTES = 4 << 20

# From Linux's and glibc's headers.
_MAP_NORESERVE, _PR_SET_THP_DISABLE, _M_MMAP_THRESHOLD = 0x4000, 41, -3

is_on = False
# Gives the free pages within the heap back to the system, which is done after so many new storages.
_trim = constant()
_trim_turns = itertools.cycle(range(200))


class _Call(threading.local):
    # Whether the running Python call was given a missing number, so that all it writes is missing.
    has_missing_number = False
    # Whether it may read missing contents as zero, and whether it has.
    may_read = has_read = False


call = _Call()


def turn_on() -> None:
    global is_on, _trim
    is_on = True
    link.note("large tensors had no contents, as `--shapes-only` asks")
    if sys.platform == "linux":
        # malloc writes a header before each tensor. That must cost one small page, which a free gives back.
        library = ctypes.CDLL(None)
        library.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        if hasattr(library, "mallopt"):
            library.mallopt(_M_MMAP_THRESHOLD, MOST_FLOAT_BYTES)
            _trim = getattr(library, "malloc_trim", _trim)


def stop(what: str) -> NoReturn:
    """Ends the rank, since any way of going on would be a guess."""
    # The script's own line is named in any case.
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if site.is_users(code.co_filename):
            break
        if not site.only_passes_on(code.co_filename):
            what = with_remedy(f"{what}, at {place(site.describe(code.co_filename, line))}")
            name = f"{frame.f_globals.get('__name__')}.{getattr(code, 'co_qualname', code.co_name)}"
            stand_in = f', or replace that function under `@stand_in("{name}")` in a file for `--stand-ins`'
            link.unsupported(what if "<" in name else what + stand_in)
    link.unsupported(with_remedy(what))


def with_remedy(what: str) -> str:
    return f"{what}; record this part with a small model and without `--shapes-only`"


def is_missing(tensor: torch.Tensor) -> bool:
    return is_on and (tensor.is_meta or getattr(memory.storage_of(tensor), "_collcheck_missing", False))


def drop(tensor: torch.Tensor) -> None:
    """Marks its whole storage."""
    if is_missing(tensor) or not tensor.numel() or (storage := memory.storage_of(tensor)) is None:
        return
    if is_numpys(tensor):
        stop("writing missing contents to memory that NumPy or a file holds")
    storage._collcheck_missing = True


def is_numpys(tensor: torch.Tensor) -> bool:
    """Whether other code may read its memory, which it would do out of our sight."""
    storage = memory.storage_of(tensor)
    return not (storage is None or storage.resizable() or storage.is_shared() or tensor.is_cuda)


def is_whole(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided and tensor.nbytes == memory.storage_of(tensor).nbytes())


def note_overwritten(tensor: torch.Tensor) -> None:
    """Real values have been written to all its elements."""
    if is_missing(tensor) and is_whole(tensor):
        memory.storage_of(tensor)._collcheck_missing = False


def new_storage(size_bytes: int) -> Any:
    if next(_trim_turns) == 0:
        _trim(0)
    storage: Any
    try:
        storage = torch.UntypedStorage(size_bytes)
    except RuntimeError:
        # Linux refuses to promise more than the machine has.
        pages = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    storage._collcheck_missing = True
    return storage


def resize(storage: Any, size_bytes: int, plain_resize: Function) -> Any:
    """Without a copy of what is missing, and also to more than the machine has."""
    is_marked = getattr(storage, "_collcheck_missing", False)
    if not (is_marked and hasattr(storage, "_swap_data_ptr_")):
        return plain_resize(storage, size_bytes)
    # One of the two must be empty.
    storage._swap_data_ptr_(torch.UntypedStorage(0))
    storage._swap_data_ptr_(new_storage(size_bytes))
    return storage


def copy(target: torch.Tensor, source: torch.Tensor) -> None:
    if is_missing(source):
        drop(target)
    else:
        target.copy_(source)
        note_overwritten(target)


def clone(tensor: torch.Tensor) -> torch.Tensor:
    if not is_missing(tensor):
        return tensor.clone()
    storage = new_storage(memory.storage_of(tensor).nbytes())
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
