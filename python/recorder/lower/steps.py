"""One rank's events. The rules are those of `ProcessGroupNCCL::collective` and `pointToPoint`."""

from collections import Counter

from ..events import Access, Call, Created, Destroyed, Event, Group, Launch, Order, Shared
from .comms import Comm, Comms
from .traffic import Traffic, channel_of

# One line of a rank's file.
Line = dict[str, object]


class Stepper:
    def __init__(self, rank: int, comms: Comms, traffic: Traffic) -> None:
        self._rank, self._comms, self._traffic = rank, comms, traffic
        self._lines: list[Line] = []
        self._declared: set[Comm] = set()
        self._inited: set[str] = set()
        self._live: dict[Group, dict[tuple[int, ...], Comm]] = {}
        self._positions: Counter[object] = Counter()

    def lines(self, log: list[Event]) -> list[Line]:
        for event in log:
            match event:
                case Shared():
                    self._add("block", id=event.block, name=event.name)
                case Access():
                    self._add("access", **event._asdict())
                case Order():
                    self._add("control", **event._asdict())
                case Created():
                    self._create(event)
                case Destroyed():
                    for _, comm in sorted(self._live.pop(event.group, {}).items(), reverse=True):
                        self._meet("destroy", comm, event.at)
                case Launch() if event.group.backend == "gloo":
                    self._gloo(event)
                case Launch():
                    self._launch(event)
        return self._lines

    def _add(self, kind: str, **fields: object) -> None:
        self._lines.append({kind: fields})

    def _declare(self, comm: Comm) -> str:
        if comm not in self._declared:
            self._declared.add(comm)
            self._add("comm", **comm._asdict())
        return comm.id

    def _meet(self, verb: str, comm: Comm, at: str) -> None:
        self._add("control", at=at, verb=verb, comm=self._declare(comm))

    def _init(self, comm: Comm, at: str) -> None:
        if comm.id not in self._inited:
            self._inited.add(comm.id)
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
        calls = [self._call(comm, self._as_matched(launch, call, ends)) for call in launch.calls]
        if not launch.work:
            return self._add("launch", at=launch.at, stream=launch.stream, calls=calls)
        stream = f"nccl_{comm.id}"
        self._add("control", verb="record", event=launch.work, stream=launch.stream)
        self._add("control", verb="wait", event=launch.work, stream=stream)
        self._add("launch", at=launch.at, stream=stream, calls=calls)
        self._add("control", verb="record", event=launch.work, stream=stream)

    def _as_matched(self, launch: Launch, call: Call, ends: tuple[int, ...]) -> Call:
        """The call, with what its counterparts on other ranks make of it."""
        members, (channel, _) = launch.group.members, channel_of(self._rank, launch, call)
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
        return call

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
                calls = [self._call(comm, call._replace(reads=(), writes=()))]
                self._add("launch", at=launch.at, stream="gloo", calls=calls)
            elif not is_whole or all(other.work is None for other, _ in others):
                if call.is_message and ranks[0] != ranks[1]:
                    comm = self._comms.pair(launch.group, ranks)
                self._meet("host_barrier", comm, launch.at)

    def _call(self, comm: Comm, call: Call) -> Line:
        fields = {**call._asdict(), "comm": self._declare(comm)}
        del fields["user_tag"]
        # The rest are sums, such as the one that multiplies first.
        fields["op"] = call.op if call.op in ("prod", "min", "max", "avg") else None
        return fields
