"""From the ranks' events to a schedule, as PyTorch's NCCL process group would make the calls."""

import itertools
from typing import NamedTuple

from ..events import Created, Ending, Event, Joined, Launch, Note, place
from .comms import Comms
from .memory import Buffers, with_earlier_accesses
from .prefix import Step, judged_part
from .steps import Stepper
from .traffic import Traffic


class Lowered(NamedTuple):
    schedule: str
    # If ranks were cut short: all that they did. `schedule` then has only calls that got their
    # counterparts, but a mismatch or a race in this one is real too.
    whole: str | None
    endings: list[Ending]
    notes: list[str]
    # Those of the notes that say why calls are missing.
    gaps: list[str]


def lower(logs: list[list[Event]], endings: list[Ending], max_bytes: int) -> Lowered:
    logs = [with_earlier_accesses(_with_blocking_calls(log)) for log in logs]
    while True:
        lowered = _lower(logs, endings)
        size = len((lowered.whole or lowered.schedule).encode())
        if size <= max_bytes:
            return lowered
        logs = [log[: int(0.9 * len(log) * max_bytes / size)] for log in logs]
        too_long = Ending("limit", detail="its calls fill the largest schedule that can be read")
        endings = [ending if ending.state in ("failed", "unsupported") else too_long for ending in endings]


def _with_blocking_calls(log: list[Event]) -> list[Event]:
    """A Gloo call that is waited for at once is a blocking one."""
    return [
        event._replace(work=None) if isinstance(event, Launch) and isinstance(after, Joined) else event
        for event, after in itertools.zip_longest(log, log[1:])
    ]


def _lower(logs: list[list[Event]], endings: list[Ending]) -> Lowered:
    cut = {rank for rank, ending in enumerate(endings) if ending.is_cut_short}
    stuck = {rank for rank, ending in enumerate(endings) if ending.state == "stuck"}
    finished = {rank for rank, ending in enumerate(endings) if ending.state == "finished"}
    comms, buffers, traffic = Comms(logs, finished), Buffers(logs), Traffic(logs)
    programs = [Stepper(rank, comms, buffers, traffic).steps(log) for rank, log in enumerate(logs)]
    header = [*comms.declarations(), *buffers.declarations()]
    whole = _text(header, programs)
    schedule = _text(header, judged_part(programs, cut, stuck))

    firsts: dict[str, Note] = {}
    for event in (event for log in logs for event in log if isinstance(event, Note)):
        firsts.setdefault(event.text, event)
    notes = [_placed(note) for note in firsts.values()]
    gaps = [_placed(note) for note in firsts.values() if note.is_gap]
    notes += comms.notes + traffic.notes
    if not cut and not any(isinstance(event, Created) for log in logs for event in log):
        notes.append("the script never called `init_process_group`, so there was nothing to check")
    return Lowered(schedule, None if whole == schedule else whole, endings, notes, gaps)


def _placed(note: Note) -> str:
    return f"{place(note.at)}: {note.text}" if place(note.at) else note.text


def _text(header: list[str], programs: list[list[Step]]) -> str:
    ranks_by_body: dict[str, list[int]] = {}
    for rank, steps in enumerate(programs):
        ranks_by_body.setdefault("".join(f"  {step.text}\n" for step in steps), []).append(rank)
    blocks = [f"\non {', '.join(map(str, ranks))} {{\n{body}}}\n" for body, ranks in ranks_by_body.items()]
    return "".join(line + "\n" for line in header) + "".join(blocks)
