//! Copies to and from the program's `__device__` and `__constant__` variables.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Mutex;

use collcheck_device::SymbolCopy;
use collcheck_notes::{Cause, What};

use super::kernels::{WITH_PTX, module_of, new_number, text};
use super::{Call, Pointer, current_device, noted};
use crate::lookup::next;
use crate::process::{SOFTWARE, process};
use crate::{lock, objects, software};

/// No variable is larger.
const MOST_BYTES: u64 = 1 << 32;

/// By the address of the host's variable that stands for it.
static NAMES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());
/// By that address and the device: an address for the notes, which no pointer can have.
static PLACES: Mutex<BTreeMap<(u64, u32), u64>> = Mutex::new(BTreeMap::new());

fn copy(call: &Call, symbol: u64, copy: SymbolCopy) -> u32 {
    let SymbolCopy { other, size_bytes, stream, is_async, .. } = copy;
    let place = *lock(&PLACES).entry((symbol, current_device())).or_insert_with(|| {
        let start = (1 << 62) + new_number() * MOST_BYTES;
        let what = What::Alloc { start, size_bytes: MOST_BYTES, is_pinned: false, stream: None };
        process().journal.write_call(call.note(what));
        start
    });
    let place = place.saturating_add(copy.offset);
    let (to, from) = if copy.is_to_variable { (place, other) } else { (other, place) };
    let what = What::Copy { to, from, size_bytes, stream, is_async };
    if SOFTWARE.is_none() {
        return call.holding(what);
    }
    let name = lock(&NAMES).get(&symbol).cloned();
    let Some(name) = name else {
        software::stop(Cause::Unsupported, "a copy of a variable whose name is not known")
    };
    let Some(variable) = objects::at(symbol).and_then(|object| module_of(&object).ok()?.variable(&name))
    else {
        let detail =
            format!("the variable `{name}`, which has no PTX, or shares its name with another; {WITH_PTX}");
        software::stop(Cause::Unsupported, &detail)
    };
    // SAFETY: the caller's contract.
    call.entered.holding(call.note(what), || unsafe { copy.submit(variable) })
}

noted! {
    fn cudaMemcpyToSymbol(symbol: u64, other: u64, size_bytes: u64, offset: u64, kind: u32)
        => |call| copy(call, symbol, SymbolCopy { is_to_variable: true, other, size_bytes, offset, stream: 0, is_async: false });
    fn cudaMemcpyFromSymbol(other: u64, symbol: u64, size_bytes: u64, offset: u64, kind: u32)
        => |call| copy(call, symbol, SymbolCopy { is_to_variable: false, other, size_bytes, offset, stream: 0, is_async: false });
    fn cudaMemcpyToSymbolAsync(symbol: u64, other: u64, size_bytes: u64, offset: u64, kind: u32, stream: u64)
        => |call| copy(call, symbol, SymbolCopy { is_to_variable: true, other, size_bytes, offset, stream, is_async: true });
    fn cudaMemcpyFromSymbolAsync(other: u64, symbol: u64, size_bytes: u64, offset: u64, kind: u32, stream: u64)
        => |call| copy(call, symbol, SymbolCopy { is_to_variable: false, other, size_bytes, offset, stream, is_async: true });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterVar(
    module: u64,
    symbol: u64,
    a: u64,
    name: Pointer<c_char>,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
) {
    if SOFTWARE.is_some() {
        lock(&NAMES).insert(symbol, text(name));
    } else {
        next!(__cudaRegisterVar(u64, u64, u64, Pointer<c_char>, u64, u64, u64, u64) -> ())(
            module, symbol, a, name, b, c, d, e,
        );
    }
}
