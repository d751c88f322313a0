//! One rank's buffers as its worker sees them: end to end, each between two guards.

use std::ops::Range;

use collcheck_backend_nccl::protocol::Pointer;
use collcheck_sim::DType;
use collcheck_sim::float::is_float;

use super::shadow::Radii;

/// Also CUDA's alignment, so a buffer starts as aligned as an allocation would.
pub(super) const GUARD_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Layout {
    pub areas: Vec<Area>,
    /// What all buffers must hold at the end.
    pub expected: Vec<u8>,
}

pub(super) struct Area {
    /// Such as "`grads`".
    pub label: String,
    pub dtype: DType,
    /// Where its elements are among all the rank's bytes.
    pub bytes: Range<usize>,
    /// Elements past the end of these are exact.
    pub radii: Vec<f64>,
    /// If so, only its guards are compared.
    pub is_scratch: bool,
}

/// Every byte of an output before it is written. It makes a NaN of each float type, and for
/// integers avoids -1, which is a common result.
pub(super) fn poison(dtype: DType) -> u8 {
    if is_float(dtype) { 0xff } else { 0xa5 }
}

#[derive(Default)]
pub(super) struct LayoutBuilder {
    pub layout: Layout,
    pub first: Vec<u8>,
}

impl LayoutBuilder {
    /// Adds a buffer with its first and last contents, and points to its first element.
    pub fn add(&mut self, label: String, dtype: DType, first: &[u8], last: &[u8], radii: Radii) -> Pointer {
        // A guard that is copied over another still shows, since each buffer's are its own.
        let buffer = self.layout.areas.len();
        let guard =
            |side: usize| (0..GUARD_BYTES).map(move |at| (0xc3 + 29 * at + 14 * buffer + 7 * side) as u8);
        let start = self.first.len() + GUARD_BYTES;
        for (all, contents) in [(&mut self.first, first), (&mut self.layout.expected, last)] {
            all.extend(guard(0));
            all.extend_from_slice(contents);
            all.extend(guard(1));
        }
        let (bytes, radii) = (start..start + first.len(), radii.unwrap_or_default());
        self.layout.areas.push(Area { label, dtype, bytes, radii, is_scratch: false });
        Pointer { buffer: buffer as u32, offset_bytes: GUARD_BYTES as u64 }
    }

    pub fn add_input(&mut self, label: String, dtype: DType, contents: &[u8]) -> Pointer {
        self.add(label, dtype, contents, contents, None)
    }

    pub fn add_output(&mut self, label: String, dtype: DType, last: &[u8], radii: Radii) -> Pointer {
        self.add(label, dtype, &vec![poison(dtype); last.len()], last, radii)
    }

    pub fn add_scratch(&mut self, label: String, dtype: DType, size_bytes: u64) -> Pointer {
        let pointer = self.add_input(label, dtype, &vec![0; size_bytes as usize]);
        self.layout.areas[pointer.buffer as usize].is_scratch = true;
        pointer
    }
}

impl Area {
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size_bytes()
    }

    pub fn element(&self, index: usize) -> Range<usize> {
        let start = self.bytes.start + index * self.dtype.size_bytes();
        start..start + self.dtype.size_bytes()
    }

    pub fn radius(&self, index: usize) -> f64 {
        self.radii.get(index).copied().unwrap_or(0.0)
    }

    /// The elements that need not have the simulator's bits.
    pub fn inexact(&self) -> impl Iterator<Item = usize> {
        (0..self.radii.len()).filter(|&index| self.radii[index] != 0.0)
    }
}
