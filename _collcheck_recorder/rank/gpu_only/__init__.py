"""Kernels that exist only for GPUs. Each runs through a stand-in, or ends the recording with its name."""

from . import attention, common, extensions, interpreter, stand_ins


def install() -> None:
    for module in (stand_ins, extensions, common, attention, interpreter):
        module.install()
