"""The GPU's own random generator.

It must be apart from the CPU's: scripts count on the CPU's staying in step on all ranks, however much
each draws on its GPU. Its state is a seed and an offset, like Philox's, since DTensor edits those.
"""

import contextlib
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

_STATE = struct.Struct("<QQ")


@dataclass(eq=False)
class State:
    seed: int = 0
    offset: int = 0

    def draw(self) -> int:
        """The offset for one operator."""
        self.offset += 4
        return self.offset


class DeviceGenerator(torch.Generator):
    """PyTorch takes nothing but its own class, whose state is used only where `placement` misses it."""

    def __init__(self) -> None:
        self.state = State()

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cuda", torch.cuda.current_device())

    def manual_seed(self, seed: int) -> "DeviceGenerator":
        self.state.seed, self.state.offset = int(seed) % 2**64, 0
        super().manual_seed(self.state.seed)
        return self

    def initial_seed(self) -> int:
        return self.state.seed

    seed = initial_seed

    def get_offset(self) -> int:
        return self.state.offset

    def set_offset(self, offset: int) -> "DeviceGenerator":
        self.state.offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self.state.seed, self.state.offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> "DeviceGenerator":
        self.state.seed, self.state.offset = _STATE.unpack(bytes(state.tolist()[: _STATE.size]))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), self.state

    def __setstate__(self, state: Any) -> None:
        self.state = replace(state)

    def graphsafe_get_state(self) -> "DeviceGenerator":
        """Another generator that shares this one's state."""
        return DeviceGenerator().graphsafe_set_state(self)

    def graphsafe_set_state(self, other: Any) -> "DeviceGenerator":
        self.state = other.state
        return self

    def clone_state(self) -> "DeviceGenerator":
        return DeviceGenerator().set_state(self.get_state())


generator = DeviceGenerator()


class _Asked(threading.local):
    # The one that the running Python call names.
    generator = generator


asked = _Asked()


@contextlib.contextmanager
def drawing_from(given: DeviceGenerator, *, as_default: bool) -> Iterator[None]:
    """DTensor gives each shard an offset in the default generator, which then needs the given state."""
    before, state = asked.generator, generator.state
    asked.generator = given
    if as_default:
        generator.state = given.state
    try:
        yield
    finally:
        asked.generator = before
        if as_default:
            generator.state = state


def seeded(func: Callable[..., Any], seed: int, offset: int) -> Callable[..., Any]:
    """The operator, with the CPU's generator lent to it."""

    def run(*args: Any, **kwargs: Any) -> Any:
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(hash((seed, offset)) % 2**63)
        try:
            return func(*args, **kwargs)
        finally:
            torch.default_generator.set_state(state)

    return run
