"""The streams of a backward pass (autograd's `engine.cpp` and `input_buffer.cpp`).

Each node runs, with its hooks, on the stream of its forward operator, and a leaf's accumulator on the
stream that it was made on. A node waits for those that feed it, and the caller for the leaves.
"""

import bisect
import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import captures, devices, memory, streams
from .memory import Span
from .patch import native, unobserved

_STREAM, _PROBE = "collcheck stream", "collcheck probe"


def tag_accumulators(tensors: Iterable[torch.Tensor]) -> list[Any]:
    """Makes those that are not there yet, on the current stream. They live for as long as the result does."""
    if devices.current.switches[-1][1] is None or not torch.is_grad_enabled():
        return []
    made = []
    with native.DisableTorchFunction():
        for leaf in (it for it in tensors if it.is_leaf and it.requires_grad and not it.is_sparse):
            # A tag outlives our reference only if the accumulator has another.
            _accumulator(leaf).metadata[_PROBE] = True
            if _PROBE not in (node := _accumulator(leaf)).metadata:
                node.metadata[_STREAM] = devices.current.switches[-1][1]
                made.append(node)
    return made


def _accumulator(leaf: torch.Tensor) -> Any:
    # The script's modes, such as selective checkpointing's, must not see our operator.
    with _disable_current_modes() if native._len_torch_dispatch_stack() > 1 else contextlib.nullcontext():
        return leaf.view_as(leaf).grad_fn.next_functions[0][0]  # type: ignore[union-attr]


def _stream_of(node: Any) -> str | None:
    if type(node).__name__ == "AccumulateGrad":
        return node.metadata.get(_STREAM)  # type: ignore[no-any-return]
    switches = devices.forward_switches()
    index = bisect.bisect_right(switches, node._sequence_nr(), key=lambda switch: switch[0])
    return switches[max(index - 1, 0)][1]


class _Pass:
    def __init__(self, stream_of: dict[Any, str], caller: str, is_whole: bool) -> None:
        self._stream_of, self._caller, self._is_whole = stream_of, caller, is_whole
        self._outer = self._node = native._current_autograd_node()
        # The events that each node has yet to wait for, and how many gradients each of its inputs has had.
        self._pending: dict[Any, list[str]] = defaultdict(list)
        self._fed: Counter[tuple[Any, int]] = Counter()
        # The gradients that the engine adds to earlier ones next, with the stream that it does so on.
        self._sums: dict[int, str] = {}
        self._leaves: dict[str, None] = {}

    def follow(self) -> None:
        """The engine does not announce its next node, so this is called before all that a node does."""
        node = native._current_autograd_node()
        if node is self._node:
            return
        self._node, self._sums = node, {}
        if node in self._stream_of:
            devices.use(self._stream_of[node])
            self._catch_up(node)
        elif node is None or node is self._outer:
            self.finish()

    def stream_of_sum(self, spans: list[Span]) -> str | None:
        self.follow()
        return next(
            (self._sums[span.block.number] for span in spans if span.block.number in self._sums), None
        )

    def feed(self, consumer: Any, number: int, gradient: torch.Tensor | None, stream: str) -> None:
        theirs = self._stream_of[consumer]
        with unobserved():
            block = None if gradient is None else memory.block_of(gradient)
        if theirs != stream:
            self._pending[consumer].append(streams.record("gradient", stream))
            if block:
                block.record_stream(theirs)
        self._fed[consumer, number] += 1
        if self._fed[consumer, number] > 1:
            self._catch_up(consumer)
            self._sums.update({block.number: theirs} if block else {})

    def after(self, node: Any, gradients: Any, _: object) -> None:
        if devices.current.backward is not self:
            return
        self.follow()
        edges = [(edge, gradient) for edge, gradient in zip(node.next_functions, gradients, strict=False)]
        for (consumer, number), gradient in edges:
            if consumer is not None and gradient is not None:
                self.feed(consumer, number, gradient, self._stream_of[node])
        if not (edges and self._is_whole):
            self._leaves[self._stream_of[node]] = None

    def _catch_up(self, node: Any) -> None:
        for event in self._pending.pop(node, ()):
            streams.wait(event, self._stream_of[node])

    def finish(self) -> None:
        """Before the engine's last callbacks, which run on the caller's stream."""
        devices.use(self._caller)
        for node in list(self._pending):
            self._catch_up(node)
            self._leaves[self._stream_of[node]] = None
        for stream in self._leaves:
            if stream != self._caller:
                streams.wait(streams.record("backward", stream), self._caller)
        self._leaves = {}


@contextlib.contextmanager
def following(roots: Any, gradients: Any, is_whole: bool) -> Iterator[None]:
    """`is_whole` says that the pass goes on to the leaves, and returns no gradients."""
    outer, device = devices.current.backward, memory.first_device(list(memory.tensors_in(roots)))
    caller, default = (
        devices.stream(device),
        devices.named(devices.current.device if device is None else device),
    )
    has_side_streams = any(stream for _, stream in devices.forward_switches())
    edges = [_edge(root) for root in roots] if has_side_streams else []
    stream_of: dict[Any, str] = {}
    unseen = [node for node, _ in edges]
    while unseen:
        if (node := unseen.pop()) is not None and node not in stream_of:
            stream_of[node] = _stream_of(node) or default
            unseen += [consumer for consumer, _ in node.next_functions]
    if captures.overrides_stale_streams and caller in captures.streams:
        stream_of = {node: it if it in captures.streams else caller for node, it in stream_of.items()}
    own = None if set(stream_of.values()) <= {caller} else _Pass(stream_of, caller, is_whole)
    devices.current.backward = own
    hooks = [node.register_hook(functools.partial(own.after, node)) for node in stream_of] if own else []
    try:
        for (node, number), gradient in zip(edges, gradients, strict=True) if own else ():
            own.feed(node, number, gradient, caller)  # type: ignore[union-attr]
        yield
    finally:
        for hook in hooks:
            hook.remove()
        devices.current.backward = None
        if own:
            own.finish()
        devices.current.backward = outer


def _edge(root: Any) -> tuple[Any, int]:
    if not isinstance(root, torch.Tensor):
        return root.node, root.output_nr
    with torch.enable_grad():
        return root.grad_fn or _accumulator(root), root.output_nr
