"""CUDA's streams and events, as names in the recording."""

import itertools
import time
from typing import Any

import torch

from ..events import Order, gpu_prefix
from . import allocator, captures, devices, link, polls, site, tasks

# PyTorch hands out streams from a pool of this many (`kStreamsPerPool` in CUDAStream.cpp).
_POOL_SIZE = 32

_event_numbers = itertools.count(1)
_stream_numbers = {False: itertools.count(), True: itertools.count()}


def new_event(prefix: str = "event") -> str:
    return f"{prefix}{next(_event_numbers)}"


def record(prefix: str = "event", stream: str | None = None) -> str:
    event, stream = new_event(prefix), stream or devices.stream()
    _log(Order(site.here(), "record", event, stream))
    captures.record(event, stream)
    return event


def wait(event: str, stream: str | None = None) -> None:
    stream = stream or devices.stream()
    captures.wait(event, stream)
    _log(Order(site.here(), "wait", event, stream))


def _log(order: Order) -> None:
    allocator.sweep()
    polls.note_order(order)
    link.log(order)


def _sync(order: Order) -> None:
    _log(order)
    if order.verb == "sync_device":
        if any(gpu_prefix(stream) == gpu_prefix(order.stream or "") for stream in captures.streams):
            captures.refuse()
    elif order.stream in captures.streams or order.event in captures.events:
        captures.refuse()


def sync(stream: str | None = None) -> None:
    if not captures.inside.kernel:
        _sync(Order(site.here(), "sync", None, stream or devices.stream()))


def sync_event(event: str) -> None:
    _sync(Order(site.here(), "sync_event", event))


def sync_device(device: object = None) -> None:
    _sync(Order(site.here(), "sync_device", None, devices.named(index_of(device))))
    tasks.try_to_complete(tasks.unfinished)


def index_of(device: Any) -> int:
    """Of the GPU that an argument of `torch.cuda`'s names."""
    index = device if device is None or isinstance(device, int) else getattr(device, "idx", None)
    if index is None and device is not None:
        index = torch.device(device).index
    return devices.current.device if index is None or index < 0 else index


class Stream:
    name: str

    def __init__(self, device: object = None, priority: int = 0, **_: object) -> None:
        self.priority = priority
        number = next(_stream_numbers[priority < 0]) % _POOL_SIZE + 1
        self.name = devices.named(index_of(device), f"{'priority_' * (priority < 0)}stream{number}")
        self._outer: list[tuple[int, str]] = []
        link.note_stream(self.name)
        if site.is_caller_the_user():
            allocator.scripts_streams.add(self.name)

    @classmethod
    def named(cls, name: str) -> "Stream":
        stream = object.__new__(cls)
        stream.priority, stream.name, stream._outer = 0, name, []
        return stream

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    @property
    def device_index(self) -> int:
        return devices.device_of(self.name)

    @property
    def stream_id(self) -> int:
        return 0 if self.name == devices.named(self.device_index) else hash(self.name) & 0x7FFFFFFF

    cuda_stream = stream_id
    device_type = 1

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        if stream.name != self.name:
            wait(record(stream=stream.name), self.name)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        sync(self.name)

    def query(self) -> bool:
        if not (self.is_capturing() or polls.may_say_yes(self.name)):
            return False
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return self.name in captures.streams

    def __enter__(self) -> "Stream":
        self._outer.append((devices.current.device, devices.stream(self.device_index)))
        self.make_current()
        return self

    def __exit__(self, *_: object) -> None:
        devices.current.device, before = self._outer.pop()
        devices.use(before)

    def make_current(self) -> None:
        """Its GPU becomes the current one too."""
        devices.current.device = self.device_index
        devices.use(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream {self.name}>"


class Event:
    cuda_event = event_id = 0

    def __init__(self, *_: object, external: bool = False, **__: object) -> None:
        self._is_external = external
        self._name: str | None = None
        self._time = 0.0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", devices.current.device)

    def record(self, stream: Stream | None = None) -> None:
        self._check_external(stream)
        self._name, self._time = record(stream=stream.name if stream else None), time.monotonic()

    def wait(self, stream: Stream | None = None) -> None:
        self._check_external(stream)
        if self._name:
            wait(self._name, stream.name if stream else None)

    def _check_external(self, stream: Stream | None) -> None:
        if self._is_external and (stream.name if stream else devices.stream()) in captures.streams:
            link.unsupported("an external event in a CUDA graph")

    def synchronize(self) -> None:
        if self._name:
            sync_event(self._name)

    def query(self) -> bool:
        if self._name and not (self._name in captures.events or polls.may_say_yes(self._name)):
            return False
        self.synchronize()
        return True

    def elapsed_time(self, end: "Event") -> float:
        return (end._time - self._time) * 1000


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self.stream.__enter__()

    def __exit__(self, *_: Any) -> None:
        if self.stream is not None:
            self.stream.__exit__()
