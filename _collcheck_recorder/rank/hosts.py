"""The node's name and address, by which scripts find the ranks that share it."""

import os
import platform
import re
import socket
from typing import Any

from ..job import Job
from . import link
from .patch import Function, wrap


def install(job: Job) -> None:
    if job.nodes == 1:
        return

    def name() -> str:
        return f"node{link.rank // job.ranks_per_node}"

    system, _host, *versions = os.uname()
    socket.gethostname = platform.node = name
    os.uname = lambda: os.uname_result((system, name(), *versions))

    for lookup in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):

        @wrap(socket, lookup)
        def _(old: Function, host: Any, *args: Any, **kwargs: Any) -> Any:
            node = re.fullmatch(r"node(\d+)", str(host))
            is_ours = node and int(node[1]) < job.nodes
            return old(f"127.0.{node[1]}.1" if node and is_ours else host, *args, **kwargs)

    @wrap(socket, "getfqdn")
    def _full_name(old: Function, host: str = "") -> Any:
        return name() if host in ("", name()) else old(host)
