"""One rank's events. The rules are those of `ProcessGroupNCCL::collective` and `pointToPoint`."""

from collections import Counter, defaultdict

from ..events import (
    Aborted,
    Access,
    Call,
    Created,
    Destroyed,
    Event,
    GraphStep,
    Group,
    Join,
    Launch,
    Lifetime,
    Order,
    Shared,
    Spawn,
    SpawnEnd,
    Window,
    gpu_prefix,
    place,
)
from .comms import Comm, Comms
from .flight import Flight, QuietAbort
from .stacks import Line, place_of
from .traffic import Traffic, channel_of


def _ranges(user: Access | Call) -> Line:
    return {"reads": [it[:3] for it in user.reads], "writes": [it[:3] for it in user.writes]}


class Stepper:
    def __init__(self, rank: int, comms: Comms, traffic: Traffic, *, has_steps: bool) -> None:
        self._has_steps = has_steps
        self._rank, self._comms, self._traffic = rank, comms, traffic
        self._lines: list[Line] = []
        self._declared: set[Comm] = set()
        self._inited: set[str] = set()
        # Nonblocking communicators whose init the host has not waited for, each with that init's place.
        self._connecting: dict[Comm, str] = {}
        self._is_in_thread = False
        # The groups whose work a shrink has aborted.
        self._stopped: set[Group] = set()
        self._live: dict[Group, dict[tuple[tuple[int, ...], int], Comm]] = {}
        self.flight, self._last_at = Flight(), ""
        self.quiet_aborts: list[QuietAbort] = []
        self._streams: dict[str, None] = {}
        # The stream of each launch that has an event.
        self._works: dict[str, str] = {}
        # By graph, each captured launch's communicator and the places of its calls.
        self._captured: dict[str, list[tuple[str, list[object]]]] = defaultdict(list)
        self._positions: Counter[object] = Counter()

    def lines(self, log: list[Event], *, is_finished: bool) -> list[Line]:
        for event in log:
            match event:
                case Shared():
                    self._add("block", id=event.block, name=event.name, dtype=event.dtype)
                case Access():
                    fields = {**event._asdict(), **_ranges(event)}
                    self._add("access", **fields, on_host=event.stream is None)
                case Lifetime():
                    stream = self._works.get(event.stream, event.stream)
                    self._add("lifetime", **event._replace(stream=stream)._asdict())
                case Order(verb="sync_device"):
                    self._sync_device(event)
                case Order():
                    self._order(event)
                case GraphStep():
                    self._graph(event)
                case Window():
                    comm = self._connect(event.group, event.at, event.gpu)
                    fields = {"block": event.block, "size_bytes": event.size_bytes}
                    self._add("window", at=event.at, verb=event.verb, comm=self._declare(comm), **fields)
                    self._poll(comm, event.at)
                case Spawn() | Join():
                    self._is_in_thread |= isinstance(event, Spawn)
                    self._add("spawn" if isinstance(event, Spawn) else "join", thread=event.thread)
                case SpawnEnd():
                    self._is_in_thread = False
                    self._add("spawn_end")
                case Created():
                    self._create(event)
                case Destroyed():
                    for _, comm in sorted(self._live.pop(event.group, {}).items(), reverse=True):
                        self.flight.destroy(comm.id)
                        self._finish_init(comm, event.at)
                        self._meet("destroy", comm, event.at)
                case Aborted():
                    self._abort(event)
                case Launch() if event.group.backend == "gloo":
                    self._gloo(event)
                case Launch():
                    self._launch(event)
        if self._connecting and is_finished:
            # `~ProcessGroupNCCL` does so.
            self._add(
                "abort", at=next(iter(self._connecting.values())), comms=[it.id for it in self._connecting]
            )
        for comm, at in self._connecting.items() if not is_finished else ():
            self._poll(comm, at)
        return self._lines

    def _add(self, kind: str, **fields: object) -> None:
        if isinstance(stream := fields.get("stream"), str):
            self._streams[stream] = None
        if isinstance(at := fields.get("at"), str):
            fields["at"] = place_of(at, with_step=self._has_steps)
        self._lines.append({kind: fields})

    def _order(self, order: Order) -> None:
        self.flight.order(order.verb, order.event, order.stream)
        self._add("control", **order._asdict())

    def _abort(self, event: Aborted) -> None:
        comms = {it: group for group in event.groups for it in self._live.pop(group, {}).values()}
        # In one order on all ranks, so that the barriers do not wait for each other.
        for comm, group in sorted(comms.items(), key=lambda item: item[0].id):
            is_connected = self._connecting.pop(comm, None) is None
            is_usable = is_connected and group not in self._stopped
            if is_usable and group in event.without_network and self.flight.is_idle(comm.id):
                self._meet("host_barrier", comm, event.at)
                self.quiet_aborts.append(QuietAbort(comm, len(comms), self._lines[-1]))
            self.flight.destroy(comm.id)
        self._add("abort", at=event.at, comms=[comm.id for comm in comms])

    def _graph(self, step: GraphStep) -> None:
        self._add("graph", **step._asdict())
        if step.verb == "replay" and step.stream:
            self._positions[step.graph] += 1
            for comm, places in self._captured[step.graph]:
                self._last_at = step.at
                self.flight.launch(comm, step.stream, [(it, self._positions[step.graph]) for it in places])

    def _sync_device(self, order: Order) -> None:
        """It waits for one GPU, which need not be the one that has the work."""
        prefix = gpu_prefix(order.stream or "")
        own = [stream for stream in self._streams if gpu_prefix(stream) == prefix]
        # The model takes a whole device's sync for a misuse while an init is in the background.
        if len(own) == len(self._streams) and not self._connecting:
            return self._order(order._replace(stream=None))
        for stream in own:
            self._order(Order(order.at, "sync", None, stream))

    def exit(self, awaited: set[object]) -> list[Line]:
        """A group that is not destroyed aborts its communicators, and does not wait (`~ProcessGroupNCCL`).

        `awaited` are the calls that some rank's host waits for.
        """
        at = f"{place(self._last_at)}: (after this, the script ends without destroy_process_group)"
        comms = self.flight.leaving_behind(awaited)
        return [{"exit": {"at": at, "comms": comms}}] if comms else []

    def _declare(self, comm: Comm) -> str:
        if comm not in self._declared:
            self._declared.add(comm)
            self._add("comm", **comm._asdict())
        return comm.id

    def _meet(self, verb: str, comm: Comm, at: str, **fields: object) -> None:
        self._add("control", at=at, verb=verb, comm=self._declare(comm), **fields)

    def _init(self, comm: Comm, at: str, gpu: int | None = None) -> None:
        if comm.id not in self._inited:
            self._inited.add(comm.id)
            self._meet("init", comm, at, gpu=None if self._comms.are_gpus_plain else gpu)

    def _poll(self, comm: Comm, at: str) -> None:
        """PyTorch polls after each call. When that times out it raises an error, which is a hang to us."""
        if comm.nonblocking:
            self._meet("poll", comm, at)

    def _finish_init(self, comm: Comm, at: str) -> None:
        """As `NCCLComm::getNcclComm` does before any use."""
        if self._connecting.pop(comm, None) is not None:
            self._poll(comm, at)

    def _connect(
        self, group: Group, at: str, gpu: int, ends: tuple[int, ...] = (), nth: int = 0, *, waits: bool = True
    ) -> Comm:
        """The group's communicator, or that of two of its members, which is made on first use."""
        live = self._live.setdefault(group, {})
        if (ends, nth) not in live:
            first = self._comms.pair(group, ends) if ends else self._comms.of(group)
            live[ends, nth] = self._comms.again(first, nth)
            if not ends and (same_name_group := self._comms.same_name_group(group)):
                self._init(same_name_group, at)
            self._init(live[ends, nth], at, gpu if group.backend == "nccl" else None)
            self._connecting[live[ends, nth]] = at
        if waits:
            self._finish_init(live[ends, nth], at)
        return live[ends, nth]

    def _hand_over_id(self, event: Created) -> None:
        for pair in self._comms.id_handovers(event.group):
            # The first member only leaves the id in the store, so a thread waits in its place.
            is_apart = self._rank == pair.members[0] and not self._is_in_thread
            if is_apart:
                self._add("spawn", thread=pair.id)
            if self._rank in pair.members:
                self._meet("host_barrier", pair, event.at)
            if is_apart:
                self._add("spawn_end")

    def _create(self, event: Created) -> None:
        if event.is_default and (rendezvous := self._comms.rendezvous(event)):
            self._meet("host_barrier", rendezvous, event.at)
        if skipped_group_barrier := self._comms.skipped_group_barrier(event):
            self._init(skipped_group_barrier, event.at)
        if event.parent is not None:
            parent = self._connect(event.parent, event.at, event.gpu)
            self._init(self._comms.split(self._rank, event.parent, self._positions[event.parent]), event.at)
            self._poll(parent, event.at)
            self._positions[event.parent] += 1
        if event.eager and self._rank in event.group.members and event.group not in self._comms.misplaced:
            if event.shrunk_from:
                self._finish_init(self._comms.of(event.shrunk_from), event.at)
                self._stopped |= {event.shrunk_from} if event.is_aborting else set()
            self._hand_over_id(event)
            self._connect(event.group, event.at, event.gpu, waits=not event.is_nonblocking)

    def _launch(self, launch: Launch) -> None:
        members, me = launch.group.members, launch.group.members.index(self._rank)
        ends = () if launch.pair is None else tuple(members[k] for k in sorted({me, launch.pair}))
        comm = self._connect(launch.group, launch.at, launch.gpu, ends, launch.nth)
        channels = [channel_of(self._rank, launch, call)[0] for call in launch.calls]
        places: list[object] = [(channel, self._positions[channel]) for channel in channels]
        calls = [self._call(comm, self._as_matched(launch, call, ends)) for call in launch.calls]
        stream, self._last_at = launch.stream, launch.at
        if launch.work:
            stream = self._works[launch.work] = f"{gpu_prefix(stream)}nccl_{comm.id}"
            if launch.after is None:
                self._order(Order("", "record", launch.work, launch.stream))
            for event in launch.after or [launch.work]:
                self._order(Order("", "wait", event, stream))
        if launch.graph:
            self._captured[launch.graph].append((comm.id, places))
        else:
            self.flight.launch(comm.id, stream, places)
        self._add("launch", at=launch.at, stream=stream, calls=calls)
        self._poll(comm, launch.at)
        if launch.work:
            self._order(Order("", "record", launch.work, stream))

    def _as_matched(self, launch: Launch, call: Call, ends: tuple[int, ...]) -> Call:
        """The call, with what its counterparts on other ranks make of it."""
        members, (channel, _) = launch.group.members, channel_of(self._rank, launch, call)
        others = self._counterparts(channel)
        if not call.tag and any(other.tag == "barrier" for _, other in others):
            # NCCL would let a barrier meet a real all_reduce of one float.
            call = call._replace(tag="data")
        if launch.compiled and launch.compiled[1] and any(it.compiled != launch.compiled for it, _ in others):
            text = "ranks compile this backward pass differently, so its collectives may not keep their order"
            self._add("note", text=f"{place(launch.at)}: {text}", is_gap=True)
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
        fields = {**call._asdict(), **_ranges(call), "comm": self._declare(comm)}
        fields |= {"input": call.input and call.input[:3], "output": call.output and call.output[:3]}
        del fields["user_tag"]
        fields["op"] = call.op if call.op in ("prod", "min", "max", "avg") else None
        return fields
