"""One backend of one process group: it reports calls, and gives each its place in the coordinator."""

import dataclasses
import functools
from collections import Counter
from typing import Any

import torch

from ..events import Call, Destroyed, Ending, Group, Launch, Region
from . import (
    addresses,
    allocator,
    captures,
    devices,
    futures,
    inductor,
    link,
    memory,
    patience,
    polls,
    site,
    streams,
    tasks,
    work,
)
from .patch import constant, unobserved
from .transfer import Route, Transfer

max_calls = 0
_calls = 0


class Channel:
    def __init__(
        self, group: Group, *, has_pairs: bool, bound: int | None, connected: int | None = None
    ) -> None:
        """It takes tensors on the GPU `bound` alone, and has a communicator there, or on `connected`."""
        self.group = group
        self.size = len(group.members)
        self.rank = group.members.index(link.rank)
        self.is_nccl, self.is_fake = group.backend == "nccl", group.backend == "fake"
        # Whether unbatched messages have a communicator for each pair of ranks.
        self._has_pairs = has_pairs
        self._positions: Counter[object] = Counter()
        self._batch: list[Transfer] | None = None
        # In a batch: its GPU, and for each stream an event at the last call there.
        self._batch_device = 0
        self._batch_events: dict[str, str] = {}
        self._is_destroyed = self._is_stopped = False
        # The calls whose data may not have come, each with the keys that it waits for.
        self._posted: list[tuple[tasks.Task, list[object]]] = []
        self._bound = bound
        # For the group and for each pair, the GPUs on which it has a communicator.
        self._devices: dict[int | None, list[int]] = {
            None: [it for it in (bound, connected) if it is not None]
        }

    def bind(self, device: int) -> None:
        """For a parent that is split, which needs its communicator."""
        if not self._devices[None]:
            self._bound, self._devices[None] = device, [device]

    def device_for_barrier(self, device_ids: list[int]) -> int:
        """As `ProcessGroupNCCL::guessDeviceId` has it."""
        used = sorted(device for each in self._devices.values() for device in each)
        return (*device_ids, *used, link.rank % len(devices.visible()))[0]

    def connected_gpu(self) -> int | None:
        """The machine's number for the GPU of the group's first communicator."""
        return devices.number_of(self._devices[None][0]) if self._devices[None] else None

    def start_batch(self) -> None:
        self._batch, self._batch_events = [], {}

    def end_batch(self) -> work.Work:
        transfers, self._batch = self._batch or [], None
        return self._launch(transfers, True, self._batch_device, after=tuple(self._batch_events.values()))

    def launch(
        self, transfers: list[Transfer], is_async: bool, device: int | None, *, is_barrier: bool = False
    ) -> work.Work:
        if self._is_destroyed:
            raise RuntimeError("this process group has been destroyed")
        if self._is_stopped:
            raise torch.distributed.DistBackendError(f"NCCL communicator was aborted on rank {self.rank}.")
        if self.is_fake:
            return work.Work(None, [], [])
        device = devices.current.device if device is None else device
        if self.is_nccl and self._bound not in (None, device):
            raise RuntimeError(
                f"Tensor found on device cuda:{device} but backend constrained to cuda:{self._bound}"
            )
        if self._batch is not None:
            # NCCL's stream waits at each call, and not again at the end (`pointToPoint`, `endCoalescing`).
            stream, self._batch_device = devices.stream(device), device
            self._batch += transfers
            self._batch_events[stream] = streams.record("batch", stream)
            return work.Work(None, [], [])
        has_pair = self._has_pairs and transfers and transfers[0].call.is_message
        pair = transfers[0].call.target if has_pair else None
        return self._launch(transfers, is_async, device, pair, is_barrier)

    def destroy(self) -> None:
        if self.is_nccl and not self._is_destroyed:
            link.log(Destroyed(site.here(), self.group))
        self._is_destroyed = True

    def stop(self) -> None:
        """For an abort. Calls whose data cannot come end without it, and leave their outputs undefined."""
        self._is_stopped = True
        tasks.try_to_complete(task for task, _ in self._posted)
        with link.lock:
            for task, _ in self._posted:
                task.start = task.start and tasks.Task.finish
            for task, keys in self._posted:
                if task.start is None and not task.is_done:
                    for key in keys:
                        link.expect(key, constant())
                    task.finish()
            self._posted = []

    def _launch(
        self,
        transfers: list[Transfer],
        is_async: bool,
        device: int,
        pair: int | None = None,
        is_barrier: bool = False,
        after: tuple[str, ...] | None = None,
    ) -> work.Work:
        if not transfers:
            return work.Work(None, [], [])
        _count_call()
        patience.note_call()
        event = streams.new_event("work") if is_async else None
        stream, nth = devices.stream(device), 0
        if self.is_nccl:
            allocator.before_work()
            used = self._devices.setdefault(pair, [])
            used += [device] * (device not in used)
            nth = used.index(device)
            polls.note_launch(devices.named(device, f"{id(self)} {pair}"), stream, event)
        else:
            copied = _copy_through_host(transfers, stream, is_async)
        capture = captures.streams.get(stream) if self.is_nccl else None
        with link.lock:
            calls = tuple(self._with_memory(transfer, is_barrier, stream) for transfer in transfers)
            gpu, graph = devices.number_of(device), capture.graph if capture else None
            launch = Launch(site.here(), self.group, calls, stream, event, pair, gpu, nth, after, graph)
            link.log(launch._replace(compiled=inductor.note_call(calls[0].is_message)))
            link.send()
            # NCCL drops a collective of nothing.
            live = [each for each in transfers if each.is_messages or any(each.call.counts)]
            pending = [] if capture else [self._post(each, pair, nth) for each in live]
        if capture:
            if event:
                captures.record(event, stream)
            for transfer in live:
                with unobserved():
                    data = addresses.freeze(capture, (transfer.puts, transfer.gets))
                bare = dataclasses.replace(transfer, puts=[], gets=[])
                capture.steps.append(functools.partial(self._replay, bare, data, pair, nth))
        outputs = [tensor for transfer in transfers for tensor in transfer.targets or transfer.sources]
        if self.is_nccl:
            made = work.Work(event, pending, outputs, device=device, is_barrier=is_barrier)
        else:
            event = copied
            made = work.Work(event, pending, outputs, device=device, on_host=True)
        for transfer in transfers if event else ():
            made.protect(transfer.sources + transfer.targets, is_message=transfer.call.is_message)
        return made

    def _replay(self, bare: Transfer, data: Any, pair: int | None, nth: int) -> tasks.Task:
        _count_call()
        puts, gets = addresses.thaw(data)
        transfer = dataclasses.replace(bare, puts=puts, gets=gets)
        memory.check_overwritten(memory.spans_of(transfer.sources), memory.spans_of(transfer.targets))
        with link.lock:
            return self._post(transfer, pair, nth)

    def _post(self, transfer: Transfer, pair: int | None, nth: int) -> tasks.Task:
        call, sides = transfer.call, []
        collective = self.group, nth, self._positions[nth]
        for side, routes, counts in (
            ("send", [put.route for put in transfer.puts], transfer.sent_counts),
            ("recv", [route for _, each in transfer.gets for route in each], transfer.recv_counts),
        ):
            keys: dict[Route, object] = {route: (collective, call.signature, route.piece) for route in routes}
            for route, count in counts.items():
                queue = route.ends, pair is None, nth if self.is_nccl else call.user_tag
                keys[route] = (self.group, queue, self._positions[queue, side]), (call.dtype, count), 0
                self._positions[queue, side] += 1
            sides.append(keys)
        self._positions[nth] += not transfer.is_messages
        task = transfer.post(sides[0], sides[1], self.size)
        self._posted = [it for it in self._posted if not it[0].is_done] + [(task, list(sides[1].values()))]
        return task

    def _with_memory(self, transfer: Transfer, is_barrier: bool, stream: str) -> Call:
        """The call, with the memory that it uses."""
        sources, targets = transfer.sources, transfer.targets
        if is_barrier or not self.is_nccl:
            for tensor in sources + targets:
                memory.settle_on(memory.storage_of(tensor), None)
            return transfer.call
        for tensor in sources + targets + transfer.factors:
            if block := memory.block_of(tensor):
                memory.use(block, stream)
                memory.share(block)
        is_taken = _is_dense if transfer.call.is_message else _is_contiguous
        is_one_range = not (transfer.has_input_list or transfer.has_output_list)
        if is_one_range and not all(map(is_taken, sources + targets)):
            link.gap(
                "this tensor is not contiguous, which PyTorch refuses unless a GPU gives it another layout; "
                "pass a tensor that is, such as the result of `.contiguous()`"
            )
        read, written = memory.spans_of(sources), memory.spans_of(targets)
        futures.await_unseen(read + written)
        memory.check_overwritten(read, written)
        own_input, reads = _regions(sources, transfer.has_input_list)
        own_output, writes = _regions(targets, transfer.has_output_list)
        reads += tuple(span.region for span in memory.spans_of(transfer.factors) if span.block.is_shared)
        return transfer.call._replace(input=own_input, output=own_output, reads=reads, writes=writes)


def _count_call() -> None:
    global _calls
    _calls += 1
    if _calls > max_calls:
        link.end(Ending("limit", site.here(), f"it has made {max_calls} calls, which is `--max-calls`"))


def _copy_through_host(transfers: list[Transfer], stream: str, is_async: bool) -> str | None:
    """Gloo copies a GPU's tensors after the current stream's work. Returns the event to wait for, if any."""
    reads = memory.spans_of(tensor for transfer in transfers for tensor in transfer.sources)
    writes = memory.spans_of(tensor for transfer in transfers for tensor in transfer.targets)
    if all(span.block.device is None for span in reads + writes):
        memory.log_host_access(reads, writes)
    elif is_async and stream not in captures.streams:
        own = devices.named(devices.device_of(stream), "gloo_copies")
        streams.wait(streams.record("copy", stream), own)
        memory.log_access(own, reads, writes)
        return streams.record("copy", own)
    else:
        memory.log_access(stream, reads, writes)
        streams.sync(stream)
    return None


def _is_contiguous(tensor: torch.Tensor) -> bool:
    formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    return any(tensor.is_contiguous(memory_format=each) for each in formats)


def _is_dense(tensor: torch.Tensor) -> bool:
    """A send or a recv also takes a transposed tensor (`check_gpu_single_tensor`)."""
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).is_contiguous()


def _regions(tensors: list[torch.Tensor], is_list: bool) -> tuple[Region | None, tuple[Region, ...]]:
    """The one range that NCCL is given, or else all that PyTorch copies for it."""
    regions = tuple(span.region for span in memory.spans_of(tensors))
    is_plain = len(regions) == 1 and not (is_list or regions[0].pieces)
    if is_plain and regions[0].end - regions[0].start == tensors[0].nbytes:
        return regions[0], ()
    return None, regions
