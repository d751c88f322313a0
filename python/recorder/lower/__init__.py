"""From what the ranks did in PyTorch to the NCCL calls that its process group would make.

They are written as the events of `docs/internals/events.md`, which the command turns into a schedule.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from ..events import Created, Ending, Event, Log, Note, place
from . import pieces, stacks, threads
from .comms import Comms
from .flight import ON_ONE_NODE, unmet, without_unmet
from .stacks import Line
from .steps import Stepper
from .traffic import Traffic

FORMAT = 1


def write(reported: list[Log], endings: list[Ending], folder: Path) -> None:
    declarations = [stacks.take(log) for log in reported]
    logs = [pieces.without_pieces(threads.in_order(log)) for log in reported]
    finished = {rank for rank, ending in enumerate(endings) if ending.state == "finished"}
    comms, traffic = Comms(logs, finished), Traffic(logs)
    notes = _first_notes(logs) + [{"text": text} for text in comms.notes + traffic.notes]
    is_cut_short = any(ending.is_cut_short for ending in endings)
    if not is_cut_short and not any(isinstance(event, Created) for log in logs for event in log):
        notes.append({"text": "the script never called `init_process_group`, so there was nothing to check"})
    # A script that has ended in its first step may have taken others unseen, as with an optimizer on the CPU.
    steps = (getattr(getattr(event, "at", ""), "step", None) or 0 for log in logs for event in log)
    has_steps = len(finished) < len(logs) or any(step > 1 for step in steps)
    steppers = [Stepper(rank, comms, traffic, has_steps=has_steps) for rank in range(len(logs))]
    bodies = [steppers[rank].lines(log, is_finished=rank in finished) for rank, log in enumerate(logs)]
    aborts = [each for stepper in steppers for each in stepper.quiet_aborts]
    bodies = without_unmet(bodies, aborts)
    notes += [{"text": ON_ONE_NODE}] * (len(unmet(aborts)) < len(aborts))
    awaited = set().union(*(stepper.flight.awaited_calls() for stepper in steppers))
    for rank, ending in enumerate(endings):
        lines: list[Line] = [{"format": FORMAT, "rank": rank, "ranks": len(logs)}]
        lines += declarations[rank] + bodies[rank]
        lines += steppers[rank].exit(awaited) if rank in finished else []
        lines += [{"note": note} for note in notes if rank == 0]
        _save(folder / f"rank-{rank}.jsonl", [*lines, {"end": ending._asdict()}])


def _save(path: Path, lines: Iterable[Line]) -> None:
    # A file's name need not be Unicode.
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def _first_notes(logs: list[list[Event]]) -> list[Line]:
    """Each text once, with the first place that it was said of."""
    firsts: dict[str, Line] = {}
    for note in (event for log in logs for event in log if isinstance(event, Note)):
        text = f"{place(note.at)}: {note.text}" if place(note.at) else note.text
        firsts.setdefault(note.text, {"text": text, "is_gap": note.is_gap})
    return list(firsts.values())
