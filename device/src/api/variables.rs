//! `cudaMemcpyToSymbol` and `cudaMemcpyFromSymbol`.

use super::memory::copy;
use super::streams::Stream;
use super::{Error, lacks, machine};
use crate::gpu::{MemoryWork, VariableCopy, Work};
use crate::library::DeviceVariable;
use crate::memory::Location;

/// The arguments of either call.
#[derive(Clone, Copy)]
pub struct SymbolCopy {
    pub is_to_variable: bool,
    /// The address of what is not the variable.
    pub other: u64,
    pub size_bytes: u64,
    pub offset: u64,
    pub stream: u64,
    pub is_async: bool,
}

impl SymbolCopy {
    /// Returns CUDA's status. The bytes pass through an allocation, so that the rules of a plain copy hold for `other`.
    ///
    /// # Safety
    /// `other` must be as `cudaMemcpy` requires.
    #[allow(unsafe_code)]
    pub unsafe fn submit(&self, variable: DeviceVariable) -> u32 {
        let (Self { is_to_variable, other, size_bytes, offset, .. }, stream) = (*self, Stream(self.stream));
        super::status(|| {
            if offset.saturating_add(size_bytes) > variable.size_bytes {
                return Err(Error::INVALID_VALUE);
            }
            if stream.is_capturing() {
                lacks("a captured copy to or from a variable".to_owned());
            }
            let location = Location::Device(stream.device()?);
            let allocation = machine().memory_mut().allocate(size_bytes.max(1), location)?;
            let work =
                Work::Variable(VariableCopy { variable, offset, size_bytes, allocation, is_to_variable });
            let copied = if is_to_variable {
                copy(allocation, other, size_bytes, stream).and_then(|()| stream.submit(work))
            } else {
                stream.submit(work).and_then(|()| copy(other, allocation, size_bytes, stream))
            };
            stream.submit(Work::Memory(MemoryWork::Free { start: allocation })).and(copied)?;
            if self.is_async { Ok(()) } else { stream.synchronize() }
        })
    }
}
