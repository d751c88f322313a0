"""One call's data, on its way through the coordinator."""

import ctypes
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch

from ..events import Call
from . import contents, link, memory, tasks
from .patch import unobserved


class Route(NamedTuple):
    """Which piece of which channel's next call."""

    # None for the group's collectives, or a sender and a receiver within the group.
    ends: tuple[int, int] | None
    piece: int = 0


class Put(NamedTuple):
    route: Route
    tensor: torch.Tensor
    readers: int
    # Which of the tensor's elements.
    part: slice = slice(None)
    # That of `PREMUL_SUM`. NCCL's kernel reads a tensor's when it runs.
    factor: float | torch.Tensor | None = None


@dataclass
class Transfer:
    call: Call
    puts: list[Put] = field(default_factory=list)
    # Each tensor is filled with its pieces, end to end.
    gets: list[tuple[torch.Tensor, list[Route]]] = field(default_factory=list)
    # For messages: the count on each route, which with the dtype is all that its ends must agree on.
    sent_counts: dict[Route, int] = field(default_factory=dict)
    recv_counts: dict[Route, int] = field(default_factory=dict)
    # Whether the inputs, or the outputs, are tensors apart, and not the one range that NCCL is given.
    has_input_list: bool = False
    has_output_list: bool = False

    @property
    def is_messages(self) -> bool:
        return bool(self.sent_counts or self.recv_counts)

    @property
    def sources(self) -> list[torch.Tensor]:
        return list({id(put.tensor): put.tensor for put in self.puts}.values())

    @property
    def factors(self) -> list[torch.Tensor]:
        return list(memory.tensors_in([put.factor for put in self.puts[:1]]))

    @property
    def targets(self) -> list[torch.Tensor]:
        return [tensor for tensor, _ in self.gets]

    def post(self, put_keys: dict[Route, object], get_keys: dict[Route, object], members: int) -> tasks.Task:
        # The script may point a tensor at other memory before the task starts.
        puts = [put._replace(tensor=put.tensor.detach()) for put in self.puts]
        gets = [(tensor.detach(), routes) for tensor, routes in self.gets]
        wanted = [route for _, routes in gets for route in routes]
        arrived: dict[Route, bytes] = {}

        def deliver(task: tasks.Task, route: Route, data: bytes) -> None:
            arrived[route] = data
            if len(arrived) == len(wanted):
                with unobserved():
                    for tensor, routes in gets:
                        _fill(tensor, b"".join(arrived[each] for each in routes))
                task.finish()

        def start(task: tasks.Task) -> None:
            messages: list[tuple[object, ...]] = []
            for route, tensor, readers, part, factor in puts:
                fold = self.call.op and (members, self.call.op, tensor.dtype)
                # Missing contents go as no bytes at all.
                data = b""
                if not any(map(contents.is_missing, memory.tensors_in([tensor, factor]))):
                    values = tensor.reshape(-1)[part]
                    data = _bytes_of(
                        values if factor is None else torch.mul(values, factor, out=values.clone())
                    )
                messages.append(("put", put_keys[route], data, readers, fold))
            empty = [route for route in wanted if self.recv_counts.get(route) == 0]
            for route in wanted:
                messages.append(("get", get_keys[route]))
                # A recv of nothing waits for nobody.
                link.expect(
                    get_keys[route], (lambda _: None) if route in empty else partial(deliver, task, route)
                )
            link.send(*messages)
            for route in empty:
                deliver(task, route, b"")
            if not wanted:
                task.finish()

        return tasks.Task(memory.spans_of(self.sources + self.factors), memory.spans_of(self.targets), start)


def _bytes_of(tensor: torch.Tensor) -> bytes:
    tensor = tensor.resolve_conj().contiguous()
    size = tensor.numel() * tensor.element_size()
    return bytes((ctypes.c_char * size).from_address(tensor.data_ptr())) if size else b""


def _fill(tensor: torch.Tensor, data: bytes) -> None:
    if contents.is_on and (len(data) < tensor.nbytes or tensor.is_meta):
        contents.drop(tensor)
    elif data:
        contents.copy(tensor, torch.frombuffer(bytearray(data), dtype=tensor.dtype).view(tensor.shape))
