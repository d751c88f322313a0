"""What to try when NCCL will not start on a shared or virtual GPU."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

# A GPU straight under one CPU. NCCL fills in the attributes that are left out (its graph/xml.cc).
TOPOLOGY = """<system version="1">
  <cpu numaid="0" affinity="ffffffff">
{devices}  </cpu>
</system>
"""
DEVICE = '    <pci busid="{bus}" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16"/>\n'


def fallbacks(scratch: Path) -> Iterator[dict[str, str]]:
    """Variables to add, each on top of those before it."""
    yield {"NCCL_CUMEM_HOST_ENABLE": "0"}
    yield {"NCCL_CUMEM_ENABLE": "0"}
    yield {"NCCL_MAX_CTAS": "2"}
    if buses := _buses():
        path = scratch / "topology.xml"
        path.write_text(TOPOLOGY.format(devices="".join(DEVICE.format(bus=bus) for bus in buses)))
        yield {"NCCL_TOPO_FILE": str(path)}


def _buses() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    # It writes the domain with eight digits, and NCCL with four.
    return [bus.lower()[-len("0000:00:00.0") :] for bus in listing.split()]
