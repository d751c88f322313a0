"""`ProcessGroupNCCL` and its kin: what a group hands its calls to, and a script can build itself."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist

from ..events import Aborted, Created, Group, Late, Place
from . import devices, link, placement, pools, site, store
from .channel import Channel
from .patch import Function, constant, native, replace, wrap

c10d: Any = dist.distributed_c10d

# Before 2.9, unbatched messages have their own communicators even with `device_id` (pull request 156748).
EAGER_GROUPS_SHARE = torch.__version__ >= "2.9.0.dev0"

# Members of groups and of their backends, which reach NCCL without an operator.
_UNSEEN = {
    **dict.fromkeys(["new_window", "supports_window"], "one-sided calls"),
    **dict.fromkeys(["reconfigure", "get_reconfigure_handle", "supports_reconfigure"], "changing a group"),
    **dict.fromkeys(["split_group", "merge_remote_group"], "making a group of another"),
    **dict.fromkeys(["revoke", "suspend", "resume"], "stopping a communicator"),
}
# A backend's members that start so are the calls of a group.
_CALLS = ("all", "_all", "barrier", "broadcast", "gather", "reduce", "_reduce", "scatter", "send", "recv")
_SHRINK_ABORT = 1
# With any of these, NCCL's proxy thread can carry the data between the GPUs of one node.
_THROUGH_THE_PROXY = "NCCL_SHM_DISABLE NCCL_SHM_USE_CUDA_MEMCPY NCCL_P2P_USE_CUDA_MEMCPY NCCL_HOSTID"

_register_backend = dist.ProcessGroup._register_backend
# For each process group, by device type.
_registered: dict[Any, dict[str, "Backend"]] = {}
# Between `_group_start` and `_group_end`.
_grouped_aborts: list[Channel] | None = None
_shrinks: Counter[Group] = Counter()
_used_stores: set[str] = set()

_Self = TypeVar("_Self", bound="Backend")


class Options:
    """Stands for `ProcessGroupNCCL.Options` and its `config`, which a build without CUDA lacks."""

    _timeout = None
    group_name = group_desc = ""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = type("NCCLConfig", (), {})()
        self.global_ranks_in_group: list[int] = []


def is_nonblocking(options: object) -> bool:
    """As `ProcessGroupNCCL::useNonblocking` decides."""
    blocking = getattr(getattr(options, "config", None), "blocking", None)
    return not blocking if blocking in (0, 1) else os.environ.get("TORCH_NCCL_USE_COMM_NONBLOCKING") == "1"


class Backend:
    """PyTorch's Python asks it what it can do."""

    kind: Literal["nccl", "gloo", "fake"] = "fake"
    supports_tensor_alloc = constant(False)
    supports_time_estimate = supports_shrinking = supports_coalescing = supports_splitting = False
    set_timeout = _set_default_timeout = _add_ephemeral_timeout = constant()
    _set_sequence_number_for_group = _wait_for_pending_works = constant()
    _get_sequence_number_for_group = constant(0)

    def __init__(self, store: Any, rank: int, size: int, options: object = None, **named: object) -> None:
        """As the script builds one. Its members are those that are given the same store."""
        if not 0 <= rank < size:
            raise ValueError(f"rank {rank} is not in a group of {size}")
        options = named.get("options", options)
        self._describe(rank, size, options if isinstance(options, Options) else Options())
        self._at, self._name = site.here(), _name_of(store)
        _join(self._name, rank, size)

    def _describe(self, rank: int, size: int, options: Options) -> None:
        self.rank, self.size, self.options = constant(rank), constant(size), options
        self.name = self._get_backend_name = constant(self.kind)
        self._channel: Channel | None = None
        # Where, and on which GPU, the script has begun a nonblocking init that nothing has waited for yet.
        self._begun: tuple[Place, str, int] | None = None

    @classmethod
    def on(cls: type[_Self], channel: Channel) -> _Self:
        backend = object.__new__(cls)
        backend._describe(channel.rank, channel.size, Options())
        backend._channel = channel
        return backend

    @property
    def channel(self) -> Channel:
        if self._channel:
            return self._channel
        place, at, device = self._begun or (None, self._at, None)
        return self._connect(at, device, place)

    def _connect(self, at: str, device: int | None, begun: Place | None = None) -> Channel:
        """With a device, the communicator is made now and not on first use."""
        members = store.meet(self._name, f"the other members of a {type(self).__name__}")
        group, eager = Group(self.kind, 0, self._name, members), device is not None or self.kind == "gloo"
        desc = self.options.group_desc or self.options.group_name or None
        made = Created(at, group, desc, eager, gpu=0 if device is None else devices.number_of(device))
        link.log(made if begun is None else Late(((begun, made._replace(is_nonblocking=True)),)))
        has_pairs = self.kind == "nccl" and not (eager and EAGER_GROUPS_SHARE)
        self._channel = Channel(group, has_pairs=has_pairs, bound=None, connected=device)
        return self._channel

    def eager_connect_single_device(self, device: torch.device) -> None:
        index = placement.index_of(placement.as_device(device))
        if self._channel or self._begun:
            return
        if index is not None and is_nonblocking(self.options):
            # The script goes on, so the other members are looked for only at the first use.
            self._begun = link.place(), site.here(), index
        else:
            self._connect(site.here(), index)

    def shutdown(self) -> None:
        if self._channel or self._begun:
            self.channel.destroy()

    def abort(self) -> None:
        with _aborting() as channels:
            channels += [self.channel] if self._channel or self._begun else []

    @functools.cached_property
    def _own_group(self) -> Any:
        """One that takes the calls which are made on the backend itself."""
        pg: Any = dist.ProcessGroup(c10d.PrefixStore("", store.Store("unused/")), self.rank(), self.size())
        for device in ("cpu", "cuda"):
            register(pg, device, self)
        return pg

    def __getattr__(self, name: str) -> Any:
        if name in _UNSEEN:
            refuse(name)()
        if name.startswith(_CALLS) and hasattr(dist.ProcessGroup, name):
            return getattr(self._own_group, name)
        text = f"`collcheck record` has no stand-in for the backend's `{name}`"
        raise AttributeError(text, name=name, obj=self)


class ProcessGroupNCCL(Backend):
    kind = "nccl"
    Options = Options
    supports_shrinking = supports_coalescing = supports_splitting = True
    mem_allocator = object()

    def _is_initialized(self) -> bool:
        return self._channel is not None and self._channel.connected_gpu() is not None

    def register_mem_pool(self, pool: pools.Pool, symm: bool = False) -> None:
        if (gpu := self.channel.connected_gpu()) is None:
            raise RuntimeError("a pool can be registered only once its group has a communicator")
        if symm:
            pool.register(self.channel.group, gpu)

    def deregister_mem_pool(self, pool: pools.Pool) -> None:
        pool.deregister(self.channel.group)

    def shrink(self, ranks_to_exclude: list[int], shrink_flags: int = 0, opts_override: object = None) -> Any:
        parent = self.channel
        if (gpu := parent.connected_gpu()) is None:
            raise RuntimeError("a group can shrink only once it has a communicator")
        if parent.rank in ranks_to_exclude:
            raise ValueError("a rank that is left out must not call `shrink`")
        members = tuple(it for k, it in enumerate(parent.group.members) if k not in ranks_to_exclude)
        _shrinks[parent.group] += 1
        group = parent.group._replace(name=f"{parent.group.name}-{_shrinks[parent.group]}", members=members)
        is_aborting = shrink_flags == _SHRINK_ABORT
        made = Created(site.here(), group, "shrunk", True, gpu=gpu)
        link.log(made._replace(shrunk_from=parent.group, is_aborting=is_aborting))
        if is_aborting:
            parent.stop()
        device = parent.device_for_barrier([])
        return self.on(Channel(group, has_pairs=not EAGER_GROUPS_SHARE, bound=None, connected=device))

    @staticmethod
    def _group_start() -> None:
        global _grouped_aborts
        _grouped_aborts = []

    @staticmethod
    def _group_end() -> None:
        global _grouped_aborts
        channels, _grouped_aborts = _grouped_aborts or [], None
        if groups := tuple(each.group for each in channels if each.is_nccl):
            link.log(Aborted(site.here(), groups, tuple(filter(_needs_no_network, groups))))
        for each in channels:
            each.stop()


class ProcessGroupGloo(Backend):
    kind = "gloo"
    Options = _Options = Options
    create_device = create_default_device = constant()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._connect(self._at, None)


def on(channel: Channel) -> Backend:
    classes: dict[str, type[Backend]] = {"nccl": ProcessGroupNCCL, "gloo": ProcessGroupGloo, "fake": Backend}
    return classes[channel.group.backend].on(channel)


@contextlib.contextmanager
def _aborting() -> Iterator[list[Channel]]:
    """The channels that are added to the list are aborted together."""
    if _grouped_aborts is not None:
        yield _grouped_aborts
        return
    ProcessGroupNCCL._group_start()
    with _aborting() as channels:
        yield channels
    ProcessGroupNCCL._group_end()


def _needs_no_network(group: Group) -> bool:
    if any(os.environ.get(name, "0") != "0" for name in _THROUGH_THE_PROXY.split()):
        return False
    return len({member // devices.per_node for member in group.members}) == 1


def _name_of(given: Any) -> str:
    """The same for all who have this store and prefix, as NCCL's id would be."""
    own = f"store{link.rank}.{len(_used_stores)}.{os.getpid()}"
    name: str = given.compare_set("collcheck/group", "", own).decode()
    if name in _used_stores:
        link.unsupported(
            "a second backend on the same store and prefix, whose members may read the first one's id"
        )
    _used_stores.add(name)
    return name


def _join(name: str, rank: int, size: int) -> None:
    if size > link.ranks:
        raise ValueError(f"a group of {size} needs at least `collcheck record --ranks {size}`")
    if (other := store.enter(name, rank, size)) is not None:
        raise ValueError(f"this backend is rank {rank} of {size}, but on the same store {other}")


def are_any_built() -> bool:
    return bool(_used_stores)


def refuse(name: str) -> Function:
    return lambda *_, **__: link.unsupported(f"{_UNSEEN[name]} (`{name}`)")


def register(pg: Any, device_type: str, backend: Backend) -> None:
    # C++ wants some backend to be there, though only the calls of a fake group reach it.
    fake, types = native._distributed_c10d.FakeProcessGroup, dist.ProcessGroup.BackendType
    inert = getattr(fake, "_create_internal", fake)(backend.rank(), backend.size())
    # DDP's logger would cast a backend of Gloo's type to Gloo's class (`logger.cpp`).
    kind = types.NCCL if backend.kind == "nccl" else types.CUSTOM
    _register_backend(pg, torch.device(device_type), kind, inert)
    known = _registered.setdefault(pg, {})
    known[device_type] = backend
    pg._set_default_backend(types.NCCL if any(it.kind == "nccl" for it in known.values()) else types.CUSTOM)


def _all_of(pg: Any) -> dict[str, Backend]:
    if pg not in _registered:
        link.unsupported("a process group whose backend is not `nccl`, `gloo` or `fake`")
    return _registered[pg]


def backend_for(pg: Any, device_type: str) -> Backend:
    if (backend := _all_of(pg).get(device_type)) is None:
        raise RuntimeError(f"No backend type associated with device type {device_type}")
    return backend


def channel(pg: Any, is_on_gpu: bool) -> Channel:
    """That of the other device, if the group has no backend for this one."""
    known = _all_of(pg)
    return (known.get("cuda" if is_on_gpu else "cpu") or next(iter(known.values()))).channel


def _on_device(action: Callable[[Backend], object]) -> Function:
    return lambda pg, device: action(backend_for(pg, placement.as_device(device).type))


def _shutdown(pg: Any) -> None:
    for backend in _registered.get(pg, {}).values():
        backend.shutdown()


def _abort(pg: Any) -> None:
    for backend in _registered.get(pg, {}).values():
        backend.abort()


def install() -> None:
    for module in (c10d, dist, native._distributed_c10d):
        vars(module)["ProcessGroupNCCL"] = ProcessGroupNCCL
    if hasattr(c10d, "ProcessGroupGloo"):
        replace(c10d, "ProcessGroupGloo", ProcessGroupGloo)
    members: dict[str, Function] = {
        **dict.fromkeys(["_get_backend", "get_backend"], _on_device(lambda backend: backend)),
        "_start_coalescing": _on_device(lambda backend: backend.channel.start_batch()),
        "_end_coalescing": _on_device(lambda backend: backend.channel.end_batch()),
        "_has_hooks": constant(False),
        "_get_sequence_number_for_group": constant(0),
        "set_timeout": constant(),
        "shutdown": _shutdown,
        "abort": _abort,
    }
    for name, member in members.items():
        setattr(dist.ProcessGroup, name, member)
    for name in ("name", "_get_backend_name"):

        @wrap(dist.ProcessGroup, name)
        def _(old: Function, pg: Any) -> Any:
            known = _registered.get(pg)
            return (known.get("cuda") or next(iter(known.values()))).kind if known else old(pg)

    @wrap(dist.ProcessGroup, "_register_backend")
    def _(old: Function, pg: Any, device: Any, backend_type: object, backend: object = None) -> None:
        if isinstance(backend, Backend):
            register(pg, placement.as_device(device).type, backend)
        else:
            old(pg, device, backend_type, backend)

    for name in _UNSEEN.keys() & vars(dist.ProcessGroup):
        is_property = name.startswith("supports_")
        setattr(dist.ProcessGroup, name, property(refuse(name)) if is_property else refuse(name))
