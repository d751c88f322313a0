"""Tags the messages of `torch.distributed.pipelining` with what they carry.

All its messages between two stages have one size, so two that change places would otherwise pass.
"""

from collections import defaultdict, deque
from typing import Any

import torch

from . import memory
from .patch import Function, after_import, native, wrap

# By verb and address. A stage makes its operations some time before they are issued.
_tags: dict[tuple[str, int], deque[str]] = defaultdict(deque)


def _key(verb: str, tensor: torch.Tensor) -> tuple[str, int]:
    with native.DisableTorchFunction():
        return verb, memory.plain(tensor).data_ptr()


def take_tag(verb: str, tensor: torch.Tensor) -> str | None:
    key = _key(verb, tensor)
    if key not in _tags:
        return None
    tag = _tags[key].popleft()
    if not _tags[key]:
        del _tags[key]
    return tag


def _tag(stage_class: type, method: str, verb: str, payload: str, infos: str) -> None:
    @wrap(stage_class, method)
    def _(old: Function, stage: Any, *args: Any, **kwargs: Any) -> Any:
        operations = old(stage, *args, **kwargs)
        microbatch = (*args, *kwargs.values())[0]
        for operation in operations:
            # The tag names the sending stage, which need not be a neighbour.
            sender = stage.stage_index
            if verb == "recv":
                known = getattr(stage, infos)[microbatch]
                sender = next(
                    (i.source for i in known if getattr(i, "buffer", None) is operation.tensor), None
                )
            if sender is not None and operation.tensor.numel():
                _tags[_key(verb, operation.tensor)].append(f"{payload}_of_stage[{sender}][{microbatch}]")
        return operations


def _install_in(module: Any) -> None:
    for way, payload, infos in (
        ("fwd", "activation", "args_recv_info"),
        ("bwd", "gradient", "grad_recv_info"),
    ):
        for verb in ("send", "recv"):
            _tag(module._PipelineStageBase, f"get_{way}_{verb}_ops", verb, payload, infos)


def install() -> None:
    after_import("torch.distributed.pipelining.stage", _install_in)
