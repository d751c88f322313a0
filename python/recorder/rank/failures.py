"""How a rank ends whose script has raised."""

import re
import traceback

from ..events import Ending
from . import contents, site

# Frames that are in a traceback only because of how we run the script.
_PLUMBING = ("<frozen runpy>", "/runpy.py", "/torch/overrides.py", "/torch/_ops.py")
# What PyTorch raises where it has no CUDA, and the recorder no stand-in.
_NEEDS_A_GPU = re.compile(
    r"dummy base class|not compiled with CUDA|not linked with support for cuda|NVIDIA driver|No CUDA GPUs"
    r"|requires CUDA|0 active drivers|No module named 'triton'"
    r"|no attribute '_(cuda|nccl|accelerator)_|arguments from the '(CPU|CUDA)' backend|cuda[.-]bindings"
    r"|libcuda\.so|CUDA_HOME|CUDAGuardImpl initialized with non-CUDA"
)
_REMEDY = "give the function that makes it a stand-in, with `--stand-ins`"


def ending_of(error: BaseException) -> Ending:
    """The script is not blamed for what only a real GPU has."""
    text = str(error).partition("\n")[0]
    if isinstance(error, AttributeError):
        owners = (error.obj if isinstance(error.obj, type) else type(error.obj)).__mro__
        if ours := [owner for owner in owners if owner.__module__.startswith(f"{__package__}.")]:
            return Ending("unsupported", site.raised_at(error), f"`{ours[0].__name__}.{error.name}`")
    if re.search(r"\bMissing(Number|Float)\b", str(error)):
        return Ending(
            "unsupported", site.raised_at(error), contents.with_remedy("this use of missing contents")
        )
    if _NEEDS_A_GPU.search(text):
        return Ending(
            "unsupported", site.raised_at(error), f"this call, which needs a GPU: {text[:200]}; {_REMEDY}"
        )
    return Ending("failed", None, _traceback(error))


def _traceback(error: BaseException) -> str:
    """Without our own frames, unless the fault may be ours."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.endswith(_PLUMBING)]
    is_ours = [frame.filename.startswith(site.OURS) for frame in frames]
    is_deliberate = not frames or (frames[-1].line or "").startswith("raise ")
    kept = [
        frame
        for k, frame in enumerate(frames)
        if not is_ours[k]
        or (k == len(frames) - 1 and not is_deliberate and "func(" not in (frame.line or ""))
    ]
    report.stack = traceback.StackSummary.from_list(kept)
    return "".join(report.format()).rstrip()
