"""Runs a function on several ranks, as if each had a GPU, for pytest or any other test runner."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence

from . import Error, Favour, Report, _shipping, record
from ._command import StrPath

__all__ = ["assert_safe", "run"]

_SCRIPT = """\
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file)
    from collcheck._shipping import run_rank
    run_rank(file)
"""


def run(
    function: Callable[..., object],
    *,
    ranks: int = 2,
    args: Sequence[object] = (),
    eager: bool = False,
    init: bool = True,
    assume: Iterable[Favour] = (),
    timeout: float | None = None,
    nodes: int | None = None,
    shapes_only: bool = False,
    stand_ins: Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    write_baseline: StrPath | None = None,
) -> Report:
    """Calls `function(rank, *args)` on each rank, and reports on its communication.

    With `init`, each rank has first chosen its GPU and joined an NCCL process group, with `device_id`
    if `eager`. If the function raises and no fault is found, `Error` has the traceback.
    """
    if _shipping.is_in_rank:
        raise Error(
            "each rank imports the function's file, and would start ranks of its own there; "
            "make this call in a test, or under `if __name__ == '__main__':`"
        )
    with tempfile.TemporaryDirectory(prefix="collcheck-") as folder:
        script, call = os.path.join(folder, "rank.py"), os.path.join(folder, "call.pickle")
        with open(script, "w") as text:
            text.write(_SCRIPT)
        with open(call, "wb") as file:
            search_path = [*map(os.path.abspath, sys.path), os.path.dirname(os.path.dirname(__file__))]
            _shipping.dump(file, search_path, (function, tuple(args), init, eager))
        return record(
            script,
            ranks=ranks,
            args=[call],
            assume=assume,
            timeout=timeout,
            nodes=nodes,
            shapes_only=shapes_only,
            stand_ins=stand_ins,
            baseline=baseline,
            write_baseline=write_baseline,
        )


def assert_safe(
    function: Callable[..., object],
    *,
    ranks: int = 2,
    args: Sequence[object] = (),
    eager: bool = False,
    init: bool = True,
    assume: Iterable[Favour] = (),
    timeout: float | None = None,
    nodes: int | None = None,
    shapes_only: bool = False,
    stand_ins: Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    write_baseline: StrPath | None = None,
) -> Report:
    """As `run`, but fails with the explanation unless the verdict is `safe`."""
    __tracebackhide__ = True
    try:
        report = run(
            function,
            ranks=ranks,
            args=args,
            eager=eager,
            init=init,
            assume=assume,
            timeout=timeout,
            nodes=nodes,
            shapes_only=shapes_only,
            stand_ins=stand_ins,
            baseline=baseline,
            write_baseline=write_baseline,
        )
    except Error as error:
        raise AssertionError(str(error)) from None
    if report.verdict != "safe":
        raise AssertionError(f"collcheck's verdict is `{report.verdict}`:\n\n{report}")
    return report
