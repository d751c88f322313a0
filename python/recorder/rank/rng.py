"""The GPU's own random generator.

It must be apart from the CPU's: scripts count on the CPU's staying in step on all ranks, however much
each draws on its GPU. Its state is a seed and an offset, like Philox's, since DTensor edits those.
"""

import contextlib
import struct
from collections.abc import Iterator

import torch

_STATE = struct.Struct("<QQ")


class DeviceGenerator:
    def __init__(self) -> None:
        self._seed = self._offset = 0

    def manual_seed(self, seed: int) -> "DeviceGenerator":
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def initial_seed(self) -> int:
        return self._seed

    seed = initial_seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self._seed, self._offset = _STATE.unpack(bytes(state.tolist()[: _STATE.size]))

    def draw(self) -> int:
        """A seed for one operator."""
        self._offset += 4
        return hash((self._seed, self._offset)) % 2**63


generator = DeviceGenerator()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lends the CPU's generator to one operator."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
