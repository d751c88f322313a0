"""What the model's modules and parameters are called, which one is running, and in which training step.

It learns all this from the stacks that `site` walks, and so changes nothing in PyTorch. It refers to no
tensor, even weakly, since `torch.utils.swap_tensors` refuses those.
"""

import bisect
import os
import threading
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

_native: Any = torch._C
# What wrappers add to a name, and leave out of a state dict.
_WRAPPERS = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod")
_MOST_STRETCHES = 1 << 16

# By id: the module, and its path in the outermost module that it was seen in.
_modules: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
# By a parameter's id: the id of the module that last had it, and its attribute.
_owners: dict[int, tuple[int, str]] = {}


@dataclass
class _Stretch:
    """Autograd's sequence numbers of the nodes that one module made."""

    first: int
    last: int
    module: str


class _Own(threading.local):
    def __init__(self) -> None:
        self.stretches: list[_Stretch] = []


_own = _Own()
_step, _has_stepped = 0, False


def step(calls: list[FrameType], *, in_backward: bool, in_optimizer: bool) -> int | None:
    """A step begins with the first pass, in training mode, after a step of an optimizer."""
    global _step, _has_stepped
    if in_optimizer:
        _step, _has_stepped = max(_step, 1), True
    elif _has_stepped or not _step:
        is_training = in_backward or (calls and vars(_module_of(calls[0])).get("training"))
        if is_training and (_step or _has_instance(torch.optim.Optimizer)):
            _step, _has_stepped = _step + 1, False
    return _step or None


def _has_instance(kind: Any) -> bool:
    """An optimizer's constructor marks the `step` of its class."""
    return hasattr(kind.step, "hooked") or any(map(_has_instance, kind.__subclasses__()))


def _module_of(call: FrameType) -> Any:
    # That frame has only its arguments, so the copy of its variables keeps nothing alive.
    return call.f_locals["self"]


def running(calls: list[FrameType], *, in_backward: bool) -> str | None:
    """`calls` are the frames of `Module.__call__`, outermost first."""
    if not calls:
        _leave()
        return _in_backward() if in_backward else None
    innermost = _module_of(calls[-1])
    for call in calls:
        if (path := _path_of(innermost)) is not None:
            break
        _learn(_module_of(call))
    name = path or _path_of(innermost) or type(innermost).__name__
    number, stretches = _native._autograd._get_sequence_nr() - 1, _own.stretches
    if stretches and stretches[-1].module == name:
        stretches[-1].last = number
    elif not stretches or number > stretches[-1].last:
        del stretches[:-_MOST_STRETCHES]
        stretches.append(_Stretch(number, number, name))
    return name


def _leave() -> None:
    """An operator runs outside any module, so later nodes are not the last one's."""
    if _own.stretches and (last := _own.stretches[-1]).module:
        _own.stretches.append(_Stretch(last.last + 1, last.last, ""))


def _in_backward() -> str | None:
    """The parameter whose gradient is ready, or the module that made the running node."""
    if (node := _native._current_autograd_node()) is None:
        return None
    if type(node).__name__ == "AccumulateGrad":
        return parameter_name(node.variable)
    number, stretches = node._sequence_nr(), _own.stretches
    index = bisect.bisect_right(stretches, number, key=lambda stretch: stretch.first)
    if index and number <= stretches[index - 1].last:
        return stretches[index - 1].module or None
    # It was made between two modules' operators, by one that holds both.
    around = [stretch.module.split(".") for stretch in stretches[max(index - 1, 0) : index + 1]]
    return ".".join(os.path.commonprefix(around)) or None if len(around) == 2 else None


def accumulated() -> Any:
    """The leaf whose gradient the backward pass is adding to, if any."""
    node = _native._current_autograd_node()
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def _path_of(module: torch.nn.Module) -> str | None:
    known = _modules.get(id(module))
    return known[1] if known and known[0]() is module else None


def meet(module: torch.nn.Module) -> None:
    """For a model that may not have run yet."""
    if _path_of(module) is None:
        _learn(module)


def _learn(root: torch.nn.Module) -> None:
    for path, module in torch.nn.Module.named_modules(root):
        parts = [part for part in path.split(".") if part not in _WRAPPERS]
        # A number alone would not be taken for a name.
        prefix = [type(root).__name__] if parts and parts[0].isdecimal() else []
        _modules[id(module)] = weakref.ref(module), ".".join(prefix + parts)


def parameter_name(tensor: torch.Tensor) -> str | None:
    """As `named_parameters` has it, if its module has been seen."""
    if name := _held_as(tensor):
        return name
    for number, (ref, _) in list(_modules.items()):
        if (module := ref()) is None:
            _modules.pop(number, None)
        else:
            _owners.update({id(each): (number, name) for name, each in module._parameters.items()})
    return _held_as(tensor)


def _held_as(tensor: torch.Tensor) -> str | None:
    number, attribute = _owners.get(id(tensor), (0, ""))
    ref, path = _modules.get(number, (None, ""))
    module = ref() if ref else None
    # TorchScript's `_parameters` is no dict, and DeepSpeed's gathers the parameter that is looked up.
    if module is None or dict(module._parameters.items()).get(attribute) is not tensor:
        return None
    return f"{path}.{attribute}" if path else attribute


def own_tensors(call: FrameType) -> list[tuple[str, Any]]:
    """The parameters and buffers of the module that the frame calls."""
    module = _module_of(call)
    path = _path_of(module)
    held = (*module._parameters.items(), *module._buffers.items())
    return [(f"{path}.{name}" if path else name, each) for name, each in held if each is not None]
