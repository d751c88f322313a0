"""The communicators behind process groups.

Without `device_id`, members find each other by the group's name, which is a count of `new_group` calls.
With it, a group is an `ncclCommSplit` of its parent, and splits match by position
(`_new_process_group_helper` and `ProcessGroupNCCL::initNCCLComm`).
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from ..events import Aborted, Created, Destroyed, Event, Group, Join, Launch, Order, place


class Comm(NamedTuple):
    id: str
    members: tuple[int, ...]
    desc: str | None = None
    # The id of the one that it is split from.
    parent: str | None = None
    shrunk_from: str | None = None
    aborting: bool = False
    nonblocking: bool = False


def _left_connecting(log: list[Event]) -> set[Group]:
    """The groups between whose nonblocking init and first use the rank does something that can wait."""
    groups: set[Group] = set()
    last: Group | None = None
    for event in log:
        if isinstance(event, Created | Launch | Aborted | Destroyed | Join | Order):
            if isinstance(event, Order) and event.verb in ("record", "wait"):
                continue
            if last and not (isinstance(event, Launch) and event.group == last):
                groups.add(last)
            last = event.group if isinstance(event, Created) and event.is_nonblocking else None
    return groups


class Comms:
    def __init__(self, logs: list[list[Event]], finished: set[int]) -> None:
        self.notes: list[str] = []
        self.world = tuple(range(len(logs)))
        self._ids = Counter(["world"])
        self._comms: dict[object, Comm] = {}
        self._created = [[event for event in log if isinstance(event, Created)] for log in logs]
        self._first = {event.group: event for events in reversed(self._created) for event in events}
        self._makers: dict[Group, set[int]] = defaultdict(set)
        for rank, events in enumerate(self._created):
            for event in events:
                self._makers[event.group].add(rank)
        self._nonblocking = {e.group for events in self._created for e in events if e.is_nonblocking}
        self._going_on = {(group, rank) for rank, log in enumerate(logs) for group in _left_connecting(log)}
        self._used = {event.group for log in logs for event in log if isinstance(event, Launch)}
        # If each rank is on the GPU of its own number, the schedule need not say so.
        self.are_gpus_plain = all(
            event.gpu == rank
            for rank, log in enumerate(logs)
            for event in log
            if isinstance(event, Launch) or (isinstance(event, Created) and event.eager)
            if event.group.backend == "nccl"
        )
        # The `nccl2` backend picks its own GPU. Tensors on another are shown as a communicator there.
        picked = {
            (rank, e.group): e.gpu for rank, events in enumerate(self._created) for e in events if e.eager
        }
        self.misplaced = {
            event.group
            for rank, log in enumerate(logs)
            for event in log
            if isinstance(event, Launch) and event.group.backend == "nccl" and event.nth == 0
            if picked.get((rank, event.group), event.gpu) != event.gpu
        }
        self._skipped: Created | None = None
        self._skip = self._find_skip(finished)
        self._splits: dict[tuple[int, Group, int], Comm] = {}
        for parent in dict.fromkeys(event.parent for events in self._created for event in events):
            if parent is not None:
                self._split(parent)

    def of(self, group: Group) -> Comm:
        if group not in self._comms:
            created = self._first[group]
            if created.is_default and group[:2] == ("nccl", 0) and group.members == self.world:
                self._comms[group] = Comm("world", self.world)
            else:
                self._comms[group] = self._listed(self._wish(created), group.members, self._describe(created))
            if group in self._nonblocking:
                self._comms[group] = self._comms[group]._replace(nonblocking=True)
            if created.shrunk_from:
                parent = self.of(created.shrunk_from)
                self._comms[group] = self._comms[group]._replace(
                    shrunk_from=parent.id, aborting=created.is_aborting, nonblocking=parent.nonblocking
                )
        return self._comms[group]

    def pair(self, group: Group, ends: tuple[int, ...]) -> Comm:
        """`ends` are in the group's order, or on Gloo the sender and the receiver."""
        if (group, ends) not in self._comms:
            created = self._first[group]
            preferred_name = "_".join([self._wish(created), *map(str, ends)])
            desc = f"PyTorch's communicator for their unbatched sends and recvs in {self._describe(created)}"
            if group.backend == "gloo":
                desc = f"a blocking send from rank {ends[0]} to rank {ends[1]} in {self._describe(created)}"
            self._comms[group, ends] = self._listed(preferred_name, ends, desc)
        return self._comms[group, ends]

    def id_handovers(self, group: Group) -> list[Comm]:
        """Even in a nonblocking init, members wait for the first one's NCCL id (`broadcastUniqueNCCLID`).

        Each pair here stands for that wait. A member that goes straight on to use the group needs none.
        """
        pairs = [(group.members[0], it) for it in group.members[1:] if (group, it) in self._going_on]
        for ends in pairs:
            if ("id", group, ends) not in self._comms:
                desc = f"the wait for rank {ends[0]}'s NCCL id of {self._describe(self._first[group])}"
                self._comms["id", group, ends] = self._listed("nccl_id", ends, desc)
        return [self._comms["id", group, ends] for ends in pairs]

    def again(self, comm: Comm, nth: int) -> Comm:
        """What PyTorch makes when a rank uses the group on one more GPU (`initNCCLComm`)."""
        if nth and (comm.id, comm.members, nth) not in self._comms:
            desc = f"PyTorch's communicator for `{comm.id}` on another GPU, since each GPU has one of its own"
            self._comms[comm.id, comm.members, nth] = self._listed(f"{comm.id}_again", comm.members, desc)
        return self._comms[comm.id, comm.members, nth] if nth else comm

    def split(self, rank: int, parent: Group, position: int) -> Comm:
        return self._splits[rank, parent, position]

    def rendezvous(self, created: Created) -> Comm | None:
        """Where a rank waits in `init_process_group`, if another never gets there."""
        epoch = created.group.epoch
        if all(any(e.is_default and e.group.epoch == epoch for e in events) for events in self._created):
            return None
        if epoch not in self._comms:
            self._comms[epoch] = self._listed("rendezvous", self.world, "the store of `init_process_group`")
        return self._comms[epoch]

    def skipped_group_barrier(self, created: Created) -> Comm | None:
        """Stands at a `new_group` that some ranks skip, if a later group can therefore never form.

        PyTorch does not wait here but at that group's first use. The fault is here, though.
        """
        if self._skipped is None or (created.group, created.desc) != (
            self._skipped.group,
            self._skipped.desc,
        ):
            return None
        if all(self._is_whole(group) for group in self._used if self._first[group].is_counted):
            return None
        if "skipped group" not in self._comms:
            desc = "every rank must call `new_group`, member or not, since groups are found by their number"
            self._comms["skipped group"] = self._listed("new_group", self.world, desc)
        return self._comms["skipped group"]

    def same_name_group(self, group: Group) -> Comm | None:
        """Another group of the same name. Both publish their NCCL id under one key of the store."""
        if group.backend != "nccl" or self._first[group].parent or not self._is_whole(group):
            return None
        if self._first[group].shrunk_from:
            return None
        first = min(
            other for other in self._used | {group} if other[:3] == group[:3] and self._is_whole(other)
        )
        return None if first == group or set(first.members) >= set(group.members) else self.of(first)

    def _is_whole(self, group: Group) -> bool:
        return self._makers[group] >= set(group.members)

    def _listed(self, preferred_name: str, members: tuple[int, ...], desc: str) -> Comm:
        return Comm(self._new_id(preferred_name), members, desc)

    def _new_id(self, preferred_name: str) -> str:
        """`x`, then `x 2`."""
        name = preferred_name.replace(" ", "_")
        self._ids[name] += 1
        return name if self._ids[name] == 1 else f"{name} {self._ids[name]}"

    def _wish(self, created: Created) -> str:
        name = created.group.name
        unnamed = f"group{name}" if name.isdigit() else "group"
        preferred_name = "world" if created.is_default else created.desc or unnamed
        return preferred_name if created.group.backend == "nccl" else f"gloo_{preferred_name}"

    def _describe(self, created: Created) -> str:
        kind = "group" if created.group.backend == "nccl" else "Gloo group"
        if created.is_default:
            return f"the default {kind}"
        label = f" `{created.desc}`" if created.desc else ""
        text = f"the {kind}{label} made at {place(created.at)}"
        if created.is_counted and self._skip:
            text += f", which PyTorch finds by its number, {created.group.name}; but {self._skip}"
        return text

    def _find_skip(self, finished: set[int]) -> str | None:
        """The first `new_group` that ranks do not make alike."""
        counted = [[event for event in events if event.is_counted] for events in self._created]
        for position in range(max(map(len, counted))):
            here = {rank: events[position] for rank, events in enumerate(counted) if position < len(events)}
            # A rank that was held up may have been about to make it.
            known = finished | set(here)
            if len(here) == len(known) and len({event.group.members for event in here.values()}) == 1:
                continue

            def lackers(event: Created, known: set[int] = known) -> list[int]:
                made = [sum(e.group.members == event.group.members for e in each) for each in counted]
                return [rank for rank, times in enumerate(made) if times < max(made) and rank in known]

            odd = max(here.values(), key=lambda event: len(lackers(event)))
            self._skipped = odd if lackers(odd) else None
            call = f"the `new_group` of {list(odd.group.members)} at {place(odd.at)}"
            if lackers(odd):
                who = ", ".join(map(str, lackers(odd)))
                skip = f"{call} is not made by rank{'s' * (len(lackers(odd)) > 1)} {who}"
            else:
                skip = f"{call} is not made at the same point by every rank"
            self.notes.append(
                f"{skip}; PyTorch asks all ranks to make each one in the same order, members or not"
            )
            return skip
        return None

    def _split(self, parent: Group) -> None:
        sequences = {rank: [e for e in self._created[rank] if e.parent == parent] for rank in parent.members}
        rounds: dict[object, dict[int, tuple[int, Created]]] = defaultdict(dict)
        seen: Counter[object] = Counter()
        is_in_step = True
        for position in range(max(map(len, sequences.values()))):
            here = {rank: events[position] for rank, events in sequences.items() if position < len(events)}
            is_in_step = is_in_step and all(
                here[member].group == event.group
                for rank, event in here.items()
                for member in event.group.members
                if rank in event.group.members and member in here
            )
            # Splits that are out of step make wrong groups. Matching them by what they ask for
            # instead shows which one was left out.
            for rank, event in here.items():
                seen[rank, event.request] += not is_in_step
                key = position if is_in_step else (event.request, seen[rank, event.request])
                rounds[key][rank] = position, event
        for visits in rounds.values():
            self._declare_split(parent, visits)

    def _declare_split(self, parent: Group, visits: dict[int, tuple[int, Created]]) -> None:
        groups = list(dict.fromkeys(e.group for rank, (_, e) in visits.items() if rank in e.group.members))
        created = next(iter(visits.values()))[1]
        split = Comm(self._new_id(self._wish(created)), (), self._describe(created), self.of(parent).id)
        for rank, (position, _) in visits.items():
            members = next((group.members for group in groups if rank in group.members), ())
            self._splits[rank, parent, position] = split._replace(members=members)
        for group in groups:
            # A split keeps its parent's order. A group in another order gets a communicator of its own.
            if group.members == tuple(rank for rank in parent.members if rank in group.members):
                self._comms.setdefault(group, split._replace(members=group.members))
