//! NVML, from which NCCL learns the topology: devices on PCI Express, with no NVLink and no fabric.

use std::ffi::c_char;

use super::devices::{PCI_DOMAIN, at_bus, bus_id, checked, compute_capability};
use super::{Error, Out, Result, Text, TextOut, calls, machine};
use crate::gpu::NAME;

const INVALID_ARGUMENT: Error = Error(2);
const NOT_SUPPORTED: Error = Error(3);
/// Device `d`'s handle is this plus `d`.
const FIRST_HANDLE: u64 = 0x2000;

fn device(handle: u64) -> Result<u32> {
    checked(handle.wrapping_sub(FIRST_HANDLE)).map_err(|_| INVALID_ARGUMENT)
}

fn handle(device: Result<u32>) -> Result<u64> {
    Ok(FIRST_HANDLE + u64::from(device.map_err(|_| INVALID_ARGUMENT)?))
}

/// `nvmlPciInfo_t`
#[repr(C)]
struct PciInfo {
    short_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    /// The slot, and the ids of the model and of the subsystem.
    device: [u32; 3],
    bus_id: [u8; 32],
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

extern "C" fn error_text(code: u32) -> *const c_char {
    if Error(code) == NOT_SUPPORTED { c"Not Supported".as_ptr() } else { c"Invalid Argument".as_ptr() }
}

calls! {
    fn nvmlInit | nvmlInit_v2 | nvmlShutdown() { Ok(()) }
    fn nvmlDeviceGetCount | nvmlDeviceGetCount_v2(count: Out<u32>) { count.set(machine().settings.devices) }
    fn nvmlDeviceGetHandleByIndex(index: u32, found: Out<u64>) { found.set(handle(checked(index))?) }
    fn nvmlDeviceGetHandleByPciBusId(id: Text, found: Out<u64>) { found.set(handle(at_bus(id.get()?))?) }
    fn nvmlDeviceGetIndex(handle: u64, index: Out<u32>) { index.set(device(handle)?) }
    fn nvmlDeviceGetName(handle: u64, name: TextOut, size: i32) { device(handle).and_then(|_| name.set(NAME, size)) }
    fn nvmlDeviceGetCudaComputeCapability(_: u64, major: Out<i32>, minor: Out<i32>) {
        major.set(compute_capability().0).and(minor.set(compute_capability().1))
    }
    fn nvmlDeviceGetP2PStatus(_: u64, _: u64, _: u32, status: Out<u32>) {
        // `NVML_P2P_STATUS_OK` and `NVML_P2P_STATUS_NOT_SUPPORTED`.
        status.set(if machine().settings.has_peer_access { 0 } else { 5 })
    }
    fn nvmlDeviceGetPciInfo_v3(handle: u64, info: Out<PciInfo>) {
        let (device, id) = (device(handle)?, bus_id(device(handle)?));
        let (short_bus_id, bus_id) = (padded(&id), padded(&format!("0000{id}")));
        info.set(PciInfo { short_bus_id, domain: PCI_DOMAIN, bus: device + 1, device: [0; 3], bus_id })
    }
    fn nvmlDeviceGetCurrPcieLinkGeneration(_: u64, generation: Out<u32>) { generation.set(4) }
    fn nvmlDeviceGetCurrPcieLinkWidth(_: u64, lanes: Out<u32>) { lanes.set(16) }

    fn nvmlDeviceGetNvLinkState | nvmlDeviceGetNvLinkCapability | nvmlDeviceGetNvLinkRemotePciInfo
        | nvmlDeviceGetNvLinkRemoteDeviceType | nvmlDeviceGetFieldValues | nvmlDeviceGetGpuFabricInfoV
        | nvmlDeviceGetPlatformInfo | nvmlDeviceGetPciInfoExt | nvmlDeviceGetPcieLinkMaxSpeed
        | nvmlDeviceGetMemoryErrorCounter | nvmlSystemGetDriverVersion
        | nvmlSystemGetConfComputeState | nvmlSystemGetConfComputeSettings() { Err(NOT_SUPPORTED) }

    else nvmlErrorString => error_text;
}
