"""What happens after a rank's last line, however its process ends."""

import atexit
import threading
import weakref
from typing import NoReturn

from ..events import Ending
from . import allocator, compiler, graphs, link, tasks


def wind_down() -> None:
    """As Python does when it exits."""
    threading._shutdown()  # type: ignore[attr-defined]
    _keep_operators()
    atexit._run_exitfuncs()
    graphs.finish()


def report_the_rest() -> None:
    allocator.finish()
    compiler.report_gaps()


def send_all_data() -> None:
    link.wait(lambda: not any(task.start for task in tasks.unfinished), "data", soft=False)


def finish() -> NoReturn:
    report_the_rest()
    link.send(("end", Ending("finished")))
    send_all_data()
    link.end(Ending("finished"))


def _keep_operators() -> None:
    """Unregistering them at the exit would write to some 30 MB that the rank shares with others."""
    for finalizer, call in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
        if getattr(call.func, "__name__", "") == "_del_library":
            finalizer.atexit = False
