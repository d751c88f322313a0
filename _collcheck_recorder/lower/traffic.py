"""What can only be decided from the calls of all ranks together."""

from collections import Counter, defaultdict

from ..events import Call, Event, Group, Launch


def channel_of(rank: int, launch: Launch, call: Call) -> tuple[tuple[object, ...], tuple[int, ...]]:
    """Where calls match by position, and the ranks that make them. Captured calls are counted apart."""
    group = launch.group
    if not call.is_message:
        return (group, launch.nth, launch.graph is None), group.members
    peer = group.members[call.target or 0]
    ends = (rank, peer) if call.verb == "send" else (peer, rank)
    return (
        group,
        launch.nth,
        launch.graph is None,
        ends,
        launch.pair is None,
        call.user_tag if group.backend == "gloo" else 0,
    ), ends


class Traffic:
    def __init__(self, logs: list[list[Event]]) -> None:
        self._calls: dict[object, dict[int, list[tuple[Launch, Call]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        # An even exchange on one rank may meet one with explicit splits on another.
        self.uneven: set[Group] = set()
        backends = set()
        for rank, log in enumerate(logs):
            for launch in (event for event in log if isinstance(event, Launch)):
                backends.add(launch.group.backend)
                for call in launch.calls:
                    self._calls[channel_of(rank, launch, call)[0]][rank].append((launch, call))
                    if call.verb == "all_to_all_v":
                        self.uneven.add(launch.group)
        # Links whose two ends use the same tags in different orders, and so rely on them.
        self.reordered = {channel for channel, calls in self._calls.items() if _is_reordered(calls)}
        self.notes = []
        if "gloo" in backends:
            self.notes.append(
                "calls on Gloo groups are checked for a counterpart that agrees, "
                "but of their waits only those of blocking calls are modelled"
                + ("" if "nccl" in backends else "; the script made no NCCL call at all")
            )

    def counterparts(self, channel: object, position: int) -> list[tuple[Launch, Call]]:
        return [calls[position] for calls in self._calls[channel].values() if position < len(calls)]


def _is_reordered(calls: dict[int, list[tuple[Launch, Call]]]) -> bool:
    tags = [[call.user_tag for _, call in each] for each in calls.values()]
    return len(tags) == 2 and tags[0] != tags[1] and Counter(tags[0]) == Counter(tags[1])
