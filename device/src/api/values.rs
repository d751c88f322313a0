//! Stream memory operations: a stream writes a word, or waits for one. NCCL's signals are made of these.

use super::streams::Stream;
use super::{Error, List, Result, calls, lacks, machine};
use crate::gpu::{MemoryWork, Until, Work};

/// `CUstreamBatchMemOpParams`, for a wait or a write.
#[repr(C)]
struct Operation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    unused: [u64; 2],
}

const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;

fn submit(stream: Stream, operation: &Operation) -> Result {
    const EQUAL: u32 = 1;
    let &Operation { kind, address, value, flags, .. } = operation;
    let size_bytes = if matches!(kind, WAIT_32 | WRITE_32) { 4 } else { 8 };
    // With no flags, a wait is for at least the value, and a write comes after all earlier ones.
    let work = match (kind, flags) {
        (WAIT_32, EQUAL) => Work::Await { address, until: Until::Equal(value as u32) },
        (WAIT_64, 0) => Work::Await { address, until: Until::AtLeast(value) },
        (WRITE_32 | WRITE_64, 0) => Work::Memory(MemoryWork::Write {
            to: address,
            bytes: value.to_le_bytes()[..size_bytes as usize].to_vec(),
        }),
        _ => lacks(format!("the stream memory operation {kind} with the flags {flags}")),
    };
    if !address.is_multiple_of(size_bytes) || machine().memory().covering(address, size_bytes).is_none() {
        return Err(Error::INVALID_VALUE);
    }
    stream.take_turn().and_then(|()| stream.submit(work))
}

calls! {
    fn cuStreamWriteValue32 | cuStreamWriteValue32_v2(stream: Stream, address: u64, value: u32, flags: u32) {
        submit(stream, &Operation { kind: WRITE_32, address, value: value.into(), flags, unused: [0; 2] })
    }
    fn cuStreamBatchMemOp | cuStreamBatchMemOp_v2(stream: Stream, count: u32, operations: List<Operation>) {
        operations.get(count as usize)?.iter().try_for_each(|operation| submit(stream, operation))
    }
}
