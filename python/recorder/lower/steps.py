"""One rank's statements. The rules are those of `ProcessGroupNCCL::collective` and `pointToPoint`."""

from collections import Counter
from collections.abc import Iterable

from ..events import MAIN_STREAM, Access, Call, Created, Destroyed, Event, Group, Launch, Order, Region
from .comms import Comm, Comms
from .memory import Buffers
from .prefix import Meeting, Step
from .traffic import Traffic, channel_of
from .words import listed, quoted


def _where(stream: str | None, at: str) -> str:
    return ("" if stream in (None, MAIN_STREAM) else f" stream={stream}") + (
        f" at={quoted(at)}" if at else ""
    )


class Stepper:
    def __init__(self, rank: int, comms: Comms, buffers: Buffers, traffic: Traffic) -> None:
        self._rank, self._comms, self._buffers, self._traffic = rank, comms, buffers, traffic
        self._steps: list[Step] = []
        self._inited: set[str] = set()
        self._live: dict[Group, dict[tuple[int, ...], Comm]] = {}
        self._positions: Counter[object] = Counter()

    def steps(self, log: list[Event]) -> list[Step]:
        awaited = {event.event for event in log if isinstance(event, Order) and event.verb != "record"}
        for event in log:
            match event:
                case Access():
                    self._add_once(self._compute(event.reads, event.writes, _where(event.stream, event.at)))
                case Order() if event.verb != "record" or event.event in awaited:
                    name = f" {event.event}" if event.event else ""
                    self._add_once(event.verb + name + _where(event.stream, event.at))
                case Created():
                    self._create(event)
                case Destroyed():
                    for _, comm in sorted(self._live.pop(event.group, {}).items(), reverse=True):
                        self._meet("destroy", comm, event.at)
                case Launch() if event.group.backend == "gloo":
                    self._gloo(event)
                case Launch():
                    self._launch(event)
        return self._steps

    def _add_once(self, text: str) -> None:
        if text and not (self._steps and self._steps[-1].text == text):
            self._steps.append(Step(text))

    def _meet(self, verb: str, comm: Comm, at: str) -> None:
        self._steps.append(
            Step(f"{verb} {comm.name}{_where(None, at)}", (Meeting((verb, comm), comm.founders),))
        )

    def _init(self, comm: Comm, at: str) -> None:
        if comm.name not in self._inited:
            self._inited.add(comm.name)
            self._meet("init", comm, at)

    def _connect(self, group: Group, at: str, ends: tuple[int, ...] = ()) -> Comm:
        """The group's communicator, or that of two of its members, which is made on first use."""
        live = self._live.setdefault(group, {})
        if ends not in live:
            live[ends] = self._comms.pair(group, ends) if ends else self._comms.of(group)
            if not ends and (same_name_group := self._comms.same_name_group(group)):
                self._init(same_name_group, at)
            self._init(live[ends], at)
        return live[ends]

    def _create(self, event: Created) -> None:
        if event.is_default and (rendezvous := self._comms.rendezvous(event)):
            self._meet("host_barrier", rendezvous, event.at)
        if skipped_group_barrier := self._comms.skipped_group_barrier(event):
            self._init(skipped_group_barrier, event.at)
        if event.parent is not None:
            self._connect(event.parent, event.at)
            self._init(self._comms.split(self._rank, event.parent, self._positions[event.parent]), event.at)
            self._positions[event.parent] += 1
        if event.eager and self._rank in event.group.members:
            self._connect(event.group, event.at)

    def _launch(self, launch: Launch) -> None:
        members, me = launch.group.members, launch.group.members.index(self._rank)
        ends = () if launch.pair is None else tuple(members[k] for k in sorted({me, launch.pair}))
        comm = self._connect(launch.group, launch.at, ends)
        stream = f"nccl_{comm.name}" if launch.work else launch.stream
        # Inside `async`, its stream is the default.
        is_plain_async = launch.work and launch.stream == MAIN_STREAM
        where = _where(None if is_plain_async else stream, launch.at)
        texts, meetings, reads, writes = [], [], list[Region](), list[Region]()
        for call in launch.calls:
            channel, ranks = channel_of(self._rank, launch, call)
            meetings.append(Meeting(channel, ranks))
            others = self._counterparts(channel)
            if not call.tag and any(other.tag == "barrier" for _, other in others):
                # NCCL would let a barrier meet a real all_reduce of one float.
                call = call._replace(tag="data")
            if channel in self._traffic.reordered:
                call = call._replace(tag=f"tag[{call.user_tag}]")
            if launch.pair is not None:
                call = call._replace(target=ends.index(members[launch.pair]))
            if call.verb == "all_to_all" and launch.group in self._traffic.uneven:
                counts = call.counts * len(members)
                call = call._replace(verb="all_to_all_v", counts=counts, recv_counts=counts)
            texts.append(self._call(comm, call, reads, writes) + where)
        text = texts[0] if len(texts) == 1 else f"group {{ {'; '.join(texts)} }}"
        # PyTorch copies through memory of its own. Those reads are held until the call ends.
        text = "; ".join(filter(None, [text, self._compute(reads, writes, where)]))
        if is_plain_async:
            text = f"async {launch.work} stream={stream} {{ {text} }}"
        elif launch.work:
            start = f"record {launch.work} stream={launch.stream}; wait {launch.work} stream={stream}"
            text = f"{start}; {text}; record {launch.work} stream={stream}"
        self._steps.append(Step(text, tuple(meetings)))

    def _counterparts(self, channel: object) -> list[tuple[Launch, Call]]:
        """Of the rank's next call on the channel, with that call itself."""
        self._positions[channel] += 1
        return self._traffic.counterparts(channel, self._positions[channel] - 1)

    def _gloo(self, launch: Launch) -> None:
        """Gloo runs on the host. A call that is sound orders the ranks, and is no kernel."""
        for call in launch.calls:
            channel, ranks = channel_of(self._rank, launch, call)
            others = self._counterparts(channel)
            comm, is_whole = self._comms.of(launch.group), len(others) == len(set(ranks))
            if len({other.signature for _, other in others}) > 1 or (call.is_message and not is_whole):
                text = self._call(comm, call, [], []) + _where("gloo", launch.at)
                self._steps.append(Step(text, (Meeting(channel, ranks),)))
            elif not is_whole or all(other.work is None for other, _ in others):
                if call.is_message and ranks[0] != ranks[1]:
                    comm = self._comms.pair(launch.group, ranks)
                self._meet("host_barrier", comm, launch.at)

    def _call(self, comm: Comm, call: Call, reads: list[Region], writes: list[Region]) -> str:
        """Adds the memory that the call's text cannot name to `reads` and `writes`."""
        text = f"{call.verb} {comm.name} "
        if call.verb == "all_to_all_v":
            text += f"send_counts={listed(call.counts)} recv_counts={listed(call.recv_counts)}"
        else:
            text += f"counts={listed(call.counts)}" if call.verb.endswith("_v") else f"count={call.counts[0]}"
        text += f" dtype={call.dtype}"
        if call.target is not None:
            text += f" {'peer' if call.is_message else 'root'}={call.target}"
        if call.op in ("prod", "min", "max", "avg"):
            text += f" op={call.op}"
        for word, region, others in (("in", call.input, reads), ("out", call.output, writes)):
            if region and self._buffers.fits(self._rank, region, call.dtype):
                text += f" {word}={self._buffers.range(self._rank, region)}"
            elif region:
                others.append(region)
        reads += call.reads
        writes += call.writes
        return text + (f" tag={call.tag}" if call.tag else "")

    def _compute(self, reads: Iterable[Region], writes: Iterable[Region], where: str) -> str:
        text = ""
        for word, regions in (("read", reads), ("write", writes)):
            if ranges := self._buffers.ranges(self._rank, regions):
                text += f" {word}={ranges[0]}" if len(ranges) == 1 else f" {word}=[{', '.join(ranges)}]"
        return text and f"compute{text}{where}"
