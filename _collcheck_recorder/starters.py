"""Starts the ranks' processes.

Under torchrun each rank is a new Python with a hash seed of its own, so a `set` of strings has another
order on each. A seed is fixed when Python starts, so each seed needs a *starter*: a new Python that imports
PyTorch, forks any other ranks that have its seed, and becomes a rank itself. The coordinator has the first
seed, and forks the ranks of that one.
"""

import os
import socket
import struct
import subprocess
import sys

from . import reaper
from .job import Job

# Each costs an import of PyTorch. It is a prime, so that ranks a usual stride apart have different seeds.
MOST_SEEDS = 17
# With `--shapes-only`, where each also imports a whole framework.
MOST_SEEDS_AT_SIZE = 3

_PID = struct.Struct("<Q")


def start(job: Job) -> tuple[list[socket.socket], dict[int, socket.socket]]:
    """Returns our end of each rank's socket, and the other ends of those that are ours to fork."""
    # Forked ranks lose their parents at once, and become our children.
    reaper.adopt_orphans()
    seeds = 1 if job.has_seed else MOST_SEEDS_AT_SIZE if job.shapes_only else MOST_SEEDS
    count = min(job.ranks, seeds) if job.fork else job.ranks
    links: dict[int, socket.socket] = {}
    unforked: dict[int, socket.socket] = {}
    for first in range(count):
        theirs: dict[int, socket.socket] = {}
        for rank in range(first, job.ranks, count):
            links[rank], theirs[rank] = socket.socketpair()
        if first == 0 and job.fork:
            unforked = theirs
            continue
        environment = {
            **os.environ,
            "COLLCHECK_SOCKET": ",".join(f"{rank}:{link.fileno()}" for rank, link in theirs.items()),
        }
        if not job.has_seed:
            # Fixed, so that runs repeat. A seed of 0 would turn the mixing off.
            environment["PYTHONHASHSEED"] = str(first + 1)
        command = [sys.executable, "-u", str(job.folder / "start.py"), *job.command]
        process = subprocess.Popen(
            command, env=environment, pass_fds=[link.fileno() for link in theirs.values()]
        )
        # The coordinator collects its status.
        process.returncode = 0
        for link in theirs.values():
            link.close()
    return [links[rank] for rank in range(job.ranks)], unforked


def await_pid(link: socket.socket) -> int | None:
    """None if the rank's process has ended before it was ready."""
    greeting = link.recv(_PID.size, socket.MSG_WAITALL)
    return _PID.unpack(greeting)[0] if len(greeting) == _PID.size else None


def handed_links() -> dict[int, socket.socket]:
    """In a starter."""
    pairs = [pair.split(":") for pair in os.environ.pop("COLLCHECK_SOCKET").split(",")]
    return {int(rank): socket.socket(fileno=int(descriptor)) for rank, descriptor in pairs}


def become_ranks(job: Job, links: dict[int, socket.socket]) -> int:
    """Returns once in each of these ranks' processes, of which this is one, with that rank."""
    first, *others = links
    own = next((rank for rank in others if fork_orphan()), first)
    for other in links.keys() - {own}:
        links[other].close()
    os.environ.update(own_variables(job, own))
    links[own].sendall(_PID.pack(os.getpid()))
    return own


def own_variables(job: Job, rank: int) -> dict[str, str]:
    node, local_rank = divmod(rank, job.ranks_per_node)
    variables = {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local_rank, "GROUP_RANK": node}
    host = {"HOSTNAME": f"node{node}"} if job.nodes > 1 else {}
    return {**{name: str(value) for name, value in variables.items()}, **host}


def fork_orphan() -> bool:
    """True in the new process."""
    if parent := os.fork():
        os.waitpid(parent, 0)
        return False
    if os.fork():
        os._exit(0)
    return True
