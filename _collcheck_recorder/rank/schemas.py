"""What an operator's schema and tags say of it."""

import functools
from typing import Any, NamedTuple

import torch

from .gpu_only import stand_ins
from .memory import tensors_in
from .patch import native

_Keys = native.DispatchKey

# These look at their arguments' shapes alone.
_SHAPE_ONLY = {
    *(f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    *(f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")),
}
_NO_WORK = {
    "_unsafe_view",
    "set_",
    "resize_",
    "is_same_size",
    "is_set_to",
    "_has_same_storage_numel",
    "is_pinned",
}


class Kind(NamedTuple):
    name: str
    # The kernel to call with our mode still on, if it is made of other operators.
    composite: Any
    is_no_work: bool
    is_shape_only: bool
    arguments: tuple[str, ...]
    written: frozenset[str]
    returns_aliases: tuple[bool, ...]
    informs_host: bool
    is_random: bool

    def targets_and_sources(
        self, args: Any, kwargs: dict[str, Any]
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The tensors that a call writes, and its others."""
        targets: list[torch.Tensor] = []
        sources: list[torch.Tensor] = []
        for name, value in (*zip(self.arguments, args, strict=False), *kwargs.items()):
            (targets if name in self.written else sources).extend(tensors_in(value))
        return targets, sources


@functools.cache
def kind_of(func: Any) -> Kind:
    schema, tags = func._schema, func.tags
    space, _, name = schema.name.partition("::")
    keys = [_Keys.CompositeImplicitAutograd]
    if space not in ("aten", "c10d", "prims"):
        keys += [_Keys.CPU, _Keys.CompositeExplicitAutograd, _Keys.CompositeExplicitAutogradNonFunctional]
        keys += [_Keys.CUDA]
    is_known = native._dispatch_has_kernel(func.name())
    has = functools.partial(native._dispatch_has_kernel_for_dispatch_key, func.name())
    composite = next((key for key in keys if is_known and has(key)), None)
    if space == "aten" and composite is not None and has(_Keys.CPU):
        composite = None
    if composite == _Keys.CPU and "c10d" not in space and stand_ins.is_native(func.name(), "CPU"):
        # A library's compiled kernel, such as FBGEMM's, uses its arguments as its schema says.
        composite = None
    written = frozenset(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write)
    is_view = not written and any(result.alias_info for result in schema.returns) and name != "lift_fresh"
    return Kind(
        name,
        composite,
        space in ("c10d", "prim") or is_view or name in _NO_WORK or torch.Tag.inplace_view in tags,
        name in _SHAPE_ONLY,
        tuple(argument.name for argument in schema.arguments),
        written,
        tuple(result.alias_info is not None for result in schema.returns),
        torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags,
        torch.Tag.nondeterministic_seeded in tags,
    )
