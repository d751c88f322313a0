"""From what the ranks did in PyTorch to the NCCL calls that its process group would make.

They are written as the events of `docs/events.md`, which the command turns into a schedule.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..events import Access, Created, Ending, Event, Joined, Launch, Note, Shared, place
from .comms import Comms
from .steps import Line, Stepper
from .traffic import Traffic

FORMAT = 1


def write(logs: list[list[Event]], endings: list[Ending], folder: Path) -> None:
    logs = [_with_earlier_accesses(_with_blocking_calls(log)) for log in logs]
    finished = {rank for rank, ending in enumerate(endings) if ending.state == "finished"}
    comms, traffic = Comms(logs, finished), Traffic(logs)
    notes = _first_notes(logs) + [{"text": text} for text in comms.notes + traffic.notes]
    is_cut_short = any(ending.is_cut_short for ending in endings)
    if not is_cut_short and not any(isinstance(event, Created) for log in logs for event in log):
        notes.append({"text": "the script never called `init_process_group`, so there was nothing to check"})
    for rank, (log, ending) in enumerate(zip(logs, endings, strict=True)):
        lines: list[Line] = [{"format": FORMAT, "rank": rank, "ranks": len(logs)}]
        lines += Stepper(rank, comms, traffic).lines(log)
        lines += [{"note": note} for note in notes if rank == 0]
        _save(folder / f"rank-{rank}.jsonl", [*lines, {"end": ending._asdict()}])


def _save(path: Path, lines: Iterable[Line]) -> None:
    # A file's name need not be Unicode.
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def _with_blocking_calls(log: list[Event]) -> list[Event]:
    """A Gloo call that is waited for at once is a blocking one."""
    return [
        event._replace(work=None) if isinstance(event, Launch) and isinstance(after, Joined) else event
        for event, after in itertools.zip_longest(log, log[1:])
    ]


def _with_earlier_accesses(log: list[Event]) -> list[Event]:
    """Puts the accesses that a rank reported late where they happened."""
    late: dict[int, list[Access]] = defaultdict(list)
    for event in log:
        if isinstance(event, Shared):
            for position, access in event.earlier:
                late[position].append(access)
    return [each for position, event in enumerate(log) for each in (*late.get(position, ()), event)]


def _first_notes(logs: list[list[Event]]) -> list[Line]:
    """Each text once, with the first place that it was said of."""
    firsts: dict[str, Line] = {}
    for note in (event for log in logs for event in log if isinstance(event, Note)):
        text = f"{place(note.at)}: {note.text}" if place(note.at) else note.text
        firsts.setdefault(note.text, {"text": text, "is_gap": note.is_gap})
    return list(firsts.values())
