"""Process groups. PyTorch's own `init_process_group` and `new_group` run, down to where a backend is made."""

import os
from collections import Counter
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
import torch.distributed as dist

from ..events import Created, Group
from . import backends, devices, link, placement, site
from .channel import Channel
from .patch import Function, constant, replace, wrap
from .store import Store, meet_at

c10d: Any = dist.distributed_c10d

_stores: list[Store] = []
_epoch = -1
_splits: Counter[object] = Counter()


def has_been_used() -> bool:
    return _epoch >= 0 or backends.are_any_built()


def _flavour(backend: str) -> str:
    """Which of PyTorch's NCCL backends the name means, as `_register_builtin_nccl_backend` decides."""
    if backend != "nccl":
        return backend
    choice = os.environ.get("TORCH_DIST_USE_NCCL2")
    is_default = hasattr(c10d, "_use_nccl2_override") and choice != "0"
    is_chosen = hasattr(c10d, "_create_nccl2_process_group") and choice == "1"
    return "nccl2" if is_default or is_chosen else "nccl-legacy"


def _kinds(backend: str) -> dict[str, str]:
    """By device type."""
    kinds = {device: str(name) for device, name in c10d.BackendConfig(backend).device_backend_map.items()}
    return {device: name for device, name in kinds.items() if device in ("cpu", "cuda")} or kinds


def _is_known(kind: str) -> bool:
    return kind in ("gloo", "fake") or kind.startswith("nccl")


def _is_in_python(kind: str) -> bool:
    """Whether a library has registered it from Python, most likely as a wrapper of a known one."""
    creator = getattr(c10d.Backend._plugins.get(kind.upper()), "creator_fn", None)
    return isinstance(creator, FunctionType) and not site.is_pytorch(creator.__code__.co_filename)


def _make(
    members: tuple[int, ...],
    backend: str,
    store: Any,
    name: str,
    *,
    desc: str | None,
    device_id: torch.device | None,
    parent: Any,
    request: tuple[tuple[int, ...], ...],
    is_default: bool = False,
    tag: str | None = None,
    options: object = None,
) -> Any:
    """Reports the call, and returns the group, or None outside it. NCCL's part is a split of `parent`."""
    made: dict[str, backends.Backend] = {}
    kinds, is_guessed = _kinds(backend), False
    for kind in dict.fromkeys(kinds.values()):
        if not _is_known(kind):
            link.unsupported(f"the backend `{kind}`")
        group = Group("fake" if kind == "fake" else "gloo", _epoch, name, members)
        flavour, source = _flavour(kind), None
        if kind.startswith("nccl"):
            group = group._replace(backend="nccl")
            if flavour != "nccl-legacy" and device_id is None:
                device_id, is_guessed = torch.device("cuda", devices.own()), parent is None
            if parent is not None and backends.channel(parent, True).is_nccl:
                backends.channel(parent, True).bind(devices.own() if device_id is None else device_id.index)
                source = backends.channel(parent, True).group
                _splits[source, members] += 1
                group = group._replace(name=f"{source.name}{source.members}/{_splits[source, members]}")
        eager = kind == "gloo" or (kind != "fake" and device_id is not None)
        label = None if desc in ("undefined", "default_pg") else desc
        is_counted = name.isdigit() and not is_default and source is None
        bound = None if device_id is None else placement.index_of(device_id)
        gpu = 0 if bound is None else devices.number_of(bound)
        created = Created(site.here(), group, label, eager, source, request, is_default, is_counted, gpu)
        # The default group's members have just met at its store, and PyTorch waits for a split at once.
        is_apart = group.backend == "nccl" and not is_default and source is None
        link.log(created._replace(is_nonblocking=eager and is_apart and backends.is_nonblocking(options)))
        if link.rank in members:
            shares = (
                kind == "gloo"
                or flavour == "nccl2"
                or (flavour != "nccl-lazy" and eager and backends.EAGER_GROUPS_SHARE)
            )
            own = backends.on(Channel(group, has_pairs=not shares, bound=None if is_guessed else bound))
            made.update({device: own for device, other in kinds.items() if other == kind})
    link.send()
    if link.rank not in members:
        return None

    store = c10d.PrefixStore(f"{name}/", store)
    pg: Any = dist.ProcessGroup(store, members.index(link.rank), len(members))
    for device, own in made.items():
        backends.register(pg, device, own)
    if device_id is not None:
        pg.bound_device_id = device_id
    pg._set_group_name(name)
    pg._set_group_desc(desc or "undefined")

    world = c10d._world
    world.pg_map[pg], world.pg_names[pg] = (backend, store), name
    world.pg_backend_config[pg] = str(c10d.BackendConfig(backend))
    world.pg_group_ranks[pg] = {member: k for k, member in enumerate(members)}
    world.pg_to_tag[pg] = f"user:{tag}" if tag else f"ptd:{name}"
    for key in [world.pg_to_tag[pg]] + [""] * (not tag):
        world.tags_to_pg.setdefault(key, []).append(pg)
    c10d._register_process_group(name, pg)
    return pg


def _new_process_group_helper(
    size: int, rank: int | None, members: list[int], backend: str, store: Any, name: str, **given: Any
) -> tuple[Any, Any]:
    global _epoch
    tag = given.get("pg_tag")
    if tag and (existing := c10d._find_pg_by_ranks_and_tag(tag, members)):
        return existing, c10d._world.pg_map[existing][1]
    if given.get("enable_reconfigure"):
        backends.refuse("reconfigure")()
    is_default = not c10d.is_initialized()
    if is_default:
        _check_place(rank, size)
        _epoch += 1
    default = None if is_default else c10d._get_default_group()
    if default is not None:
        _check_numbering(default)
    ranks = tuple(range(size) if is_default else map(int, members))
    pg = _make(
        ranks,
        backend,
        store,
        name,
        desc=given.get("group_desc"),
        device_id=given.get("device_id"),
        parent=default if default is not None and default.bound_device_id else None,
        request=(ranks,),
        is_default=is_default,
        tag=tag,
        options=given.get("backend_options"),
    )
    if is_default and backend != "fake":
        # The first rank serves the store, and waits for the others to connect.
        meet_at(f"arrivals{_epoch}", ranks if link.rank == 0 else [0])
    return (c10d.GroupMember.NON_GROUP_MEMBER, None) if pg is None else (pg, c10d._world.pg_map[pg][1])


def _check_numbering(default: Any) -> None:
    members = backends.channel(default, True).group.members
    if members != tuple(range(len(members))):
        link.unsupported("a new group after `shrink_group` has given the ranks other numbers")


def _check_place(rank: int | None, size: int) -> None:
    if (rank, size) != (link.rank, link.ranks):
        raise ValueError(
            f"`collcheck record` runs this process as rank {link.rank} of {link.ranks}, but the script "
            f"asks to be rank {rank} of {size}; set `--ranks` to its world size"
        )


def _split_group(
    parent_pg: Any = None,
    split_ranks: list[list[int]] | None = None,
    timeout: object = None,
    pg_options: object = None,
    group_desc: str | None = None,
    backend: str | None = None,
) -> Any:
    if not split_ranks or not all(split_ranks):
        raise ValueError("split_ranks cannot be None or empty")
    default = c10d._get_default_group()
    if not default.bound_device_id:
        raise RuntimeError("No device associated with the default pg, not safe to split any process groups")
    _check_numbering(default)
    parent = parent_pg or default
    parent_members = dist.get_process_group_ranks(parent)
    # Later versions keep the given order, and answer a rank outside as `new_group` does.
    is_late = hasattr(c10d, "_create_nccl2_process_group")
    request = tuple(
        tuple(parent_members[k] for k in (each if is_late else sorted(each))) for each in split_ranks
    )
    members = next((each for each in request if link.rank in each), request[0])
    _splits[parent, "names"] += 1
    pg = _make(
        members,
        backend or c10d._world.pg_map[parent][0],
        c10d._get_default_store(),
        f"{parent.group_name}:split:{_splits[parent, 'names']}:{members[0]}",
        desc=group_desc,
        device_id=default.bound_device_id,
        parent=parent,
        request=request,
    )
    return c10d.GroupMember.NON_GROUP_MEMBER if pg is None and is_late else pg


def _rendezvous(
    url: str, rank: int = -1, world_size: int = -1, **_: object
) -> Iterator[tuple[Store, int, int]]:
    """Whatever address the script names, nothing connects to it."""
    _stores.append(Store(f"{len(_stores)}/"))
    yield _stores[-1], link.rank if rank < 0 else rank, link.ranks if world_size < 0 else world_size


def install() -> None:
    backends.install()

    @wrap(c10d, "_new_process_group_helper")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        kinds = set(_kinds(args[3]).values())
        if any(map(_is_known, kinds)) or not all(map(_is_in_python, kinds)):
            return _new_process_group_helper(*args, **kwargs)
        # Whatever it does other than through a known backend cannot be told from doing nothing.
        link.note(f"of the backend `{args[3]}`, only the calls that it hands to NCCL or Gloo are recorded")
        return old(*args, **kwargs)

    replace(c10d, "split_group", _split_group)
    replace(c10d, "is_nccl_available", constant(True))
    c10d.rendezvous = _rendezvous
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
