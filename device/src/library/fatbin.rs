//! The PTX inside a section of "fat binaries". Each holds one module, compiled for several GPUs.
//!
//! NVIDIA does not document the headers. The fields here are those that CUDA 11 to 13 write.

use std::io::Read;

use object::{LittleEndian, Pod, ReadRef, U16Bytes, U32Bytes, U64Bytes};

use super::Result;

const MAGIC: u32 = 0xBA55_ED50;
const KIND_PTX: u16 = 1;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// NCCL's largest module has 5 MB.
pub(super) const MOST_MODULE_BYTES: u64 = 256 << 20;

/// One module's PTX, as it is stored.
pub(super) struct Packed<'a> {
    bytes: &'a [u8],
    flags: u64,
    target: u32,
    pub size_bytes: u64,
}

/// Little-endian fields, at offsets from the start of a header.
struct Header<R> {
    data: R,
    start: u64,
}

impl<'a, R: ReadRef<'a>> Header<R> {
    fn field<T: Pod>(&self, offset: u64) -> Result<&'a T> {
        let field = self.data.read_at(self.start.saturating_add(offset));
        field.map_err(|()| format!("a fat binary is cut short at byte {}", self.start))
    }

    fn u16(&self, offset: u64) -> Result<u16> {
        Ok(self.field::<U16Bytes<_>>(offset)?.get(LittleEndian))
    }

    fn u32(&self, offset: u64) -> Result<u32> {
        Ok(self.field::<U32Bytes<_>>(offset)?.get(LittleEndian))
    }

    fn u64(&self, offset: u64) -> Result<u64> {
        Ok(self.field::<U64Bytes<_>>(offset)?.get(LittleEndian))
    }

    /// Where the contents start and end. Both kinds of header give their size at offset 8.
    fn contents(&self, header_bytes: u32, limit: u64) -> Result<(u64, u64)> {
        let start = self.start.saturating_add(header_bytes.into());
        let end = start.saturating_add(self.u64(8)?);
        if header_bytes < 16 || end > limit {
            return Err(format!("the fat binary at byte {} has a size that does not fit", self.start));
        }
        Ok((start, end))
    }
}

/// For each fat binary in this range of the file that has PTX, that for the newest GPU.
pub(super) fn modules<'a>(data: impl ReadRef<'a>, mut at: u64, end: u64) -> Result<Vec<Packed<'a>>> {
    let mut modules = Vec::new();
    while end.saturating_sub(at) >= 16 {
        let header = Header { data, start: at };
        match header.u32(0)? {
            MAGIC => {
                let (first, last) = header.contents(header.u16(6)?.into(), end)?;
                modules.extend(entries(data, first, last)?.into_iter().max_by_key(|packed| packed.target));
                at = last;
            }
            // The linker's padding.
            0 => at += 8,
            _ => return Err(format!("there is no fat binary at byte {at}")),
        }
    }
    Ok(modules)
}

fn entries<'a>(data: impl ReadRef<'a>, mut at: u64, end: u64) -> Result<Vec<Packed<'a>>> {
    let mut found = Vec::new();
    while at < end {
        let header = Header { data, start: at };
        let (first, last) = header.contents(header.u32(4)?, end)?;
        if header.u16(0)? == KIND_PTX {
            let (target, flags) = (header.u32(28)?, header.u64(40)?);
            let (stored_bytes, size_bytes) = match flags & (FLAG_LZ4 | FLAG_ZSTD) {
                0 => (last - first, last - first),
                _ => (header.u32(16)?.into(), header.u64(56)?),
            };
            if stored_bytes > last - first || size_bytes > MOST_MODULE_BYTES {
                return Err(format!("the PTX at byte {at} is cut short, or past {MOST_MODULE_BYTES} bytes"));
            }
            let bytes = data.read_bytes_at(first, stored_bytes);
            let bytes = bytes.map_err(|()| format!("the PTX at byte {at} is cut short"))?;
            found.push(Packed { bytes, flags, target, size_bytes });
        }
        at = last;
    }
    Ok(found)
}

impl Packed<'_> {
    /// At most `size_bytes` of text.
    pub fn unpack(&self) -> Result<String> {
        let damaged = |cause: &dyn std::fmt::Display| format!("its PTX cannot be unpacked: {cause}");
        let mut bytes = Vec::with_capacity(self.size_bytes as usize);
        if self.flags & FLAG_ZSTD != 0 {
            let decoder =
                ruzstd::decoding::StreamingDecoder::new(self.bytes).map_err(|cause| damaged(&cause))?;
            decoder.take(self.size_bytes).read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
        } else if self.flags & FLAG_LZ4 != 0 {
            bytes = lz4_flex::decompress(self.bytes, self.size_bytes as usize)
                .map_err(|cause| damaged(&cause))?;
        } else {
            bytes.extend(self.bytes);
        }
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
        String::from_utf8(bytes).map_err(|cause| damaged(&cause))
    }
}
