//! Loads, stores and atomics, each checked against the allocation that it falls in.
//!
//! The order of a warp's accesses matters. NCCL's LL protocol puts a flag after its data in one
//! vector, and LL128 puts one at the end of the 128 bytes that eight lanes store. So stores go up
//! through lanes and elements, and a vector is loaded from its last element down. Loads need no
//! order among lanes: once LL128 has seen its flag, it loads the data again.

use std::cell::RefCell;

use super::address::*;
use super::integer::order;
use super::real::flushed;
use super::registers::{lane_bits, lanes, per_lane};
use super::{Result, Stop, Touched};
use crate::memory::{AddressSpace, Window, Words};
use crate::ptx::{Access, AtomicOp, Integer, LANES, Lanes, Mask, Space};

/// A vector's elements, each in every lane.
pub(super) type Elements = [Lanes; 4];

/// All that one warp can reach.
pub(super) struct Reach<'a> {
    pub global: &'a AddressSpace,
    pub variables: &'a [Words],
    /// By number, from [`DYNAMIC_SHARED`] on.
    pub shared: &'a [Words],
    pub parameters: &'a Words,
    pub local: &'a Local,
    /// For a kernel whose use of memory is wanted.
    pub touched: Option<&'a RefCell<Touched>>,
}

/// The local memory of a warp's lanes, one after the other.
#[derive(Default)]
pub(super) struct Local {
    words: Words,
    /// A multiple of 16.
    lane_bytes: u64,
}

impl Local {
    pub fn grow_to(&mut self, lane_bytes: u64) {
        if lane_bytes > self.lane_bytes {
            let grown = Self { words: Words::zeroed(lane_bytes * LANES as u64), lane_bytes };
            for lane in 0..LANES {
                let (old, new) = (self.window(0, lane), grown.window(0, lane));
                (0..self.lane_bytes).step_by(8).for_each(|at| new.store(at, 8, old.load(at, 8)));
            }
            *self = grown;
        }
    }

    #[inline(always)]
    pub fn window(&self, start: u64, lane: usize) -> Window<'_> {
        self.words.part(start, lane as u64 * self.lane_bytes, self.lane_bytes)
    }
}

/// Each lane's address. Outside global memory it has 32 bits, and may come from a register of 32.
#[inline(always)]
pub(super) fn addresses(space: Space, base: &Lanes, offset: i32) -> Lanes {
    let kept = if matches!(space, Space::Generic | Space::Global) { u64::MAX } else { u32::MAX.into() };
    per_lane(|lane| base[lane].wrapping_add_signed(offset.into()) & kept)
}

/// Whether each address is this much past the one before.
#[inline(always)]
fn is_stepped(addresses: &Lanes, step: u64) -> bool {
    let mut difference = 0;
    for lane in 0..LANES {
        difference |= addresses[lane] ^ addresses[0].wrapping_add(lane as u64 * step);
    }
    difference == 0
}

impl<'a> Reach<'a> {
    /// The memory around an address, and whether all lanes have the same memory there.
    fn window(&self, space: Space, address: u64, lane: usize) -> Option<(Window<'a>, bool)> {
        let numbered = |all: &'a [Words], base: u64, shift: u32, first: u64| {
            let number = (address - base) >> shift;
            Some((all.get(number.checked_sub(first)? as usize)?.window(base + (number << shift)), true))
        };
        match (space, address & AREA) {
            (Space::Parameter, _) => Some((self.parameters.window(0), true)),
            (Space::Local, _) | (Space::Generic, LOCAL) => {
                Some((self.local.window(address & AREA, lane), false))
            }
            (Space::Shared, _) | (Space::Generic, SHARED) => {
                numbered(self.shared, address & AREA, SHARED_SHIFT, DYNAMIC_SHARED)
            }
            (Space::Global | Space::Generic, VARIABLES) => {
                numbered(self.variables, VARIABLES, VARIABLE_SHIFT, 0)
            }
            (Space::Global | Space::Generic, _) => Some((self.global.window(address)?, true)),
        }
    }

    /// Calls `touch` for each lane in turn, with a window and the place in it of the lane's `size_bytes`.
    #[inline(always)]
    fn each(
        &self,
        (verb, space, size_bytes): (&str, Space, u64),
        addresses: &Lanes,
        mask: Mask,
        mut touch: impl FnMut(usize, &Window, u64),
    ) -> Result<()> {
        // Data moves as a whole warp's lanes side by side, and for those one check is enough.
        let (first, run_bytes) = (addresses[0], LANES as u64 * size_bytes);
        if mask == Mask::MAX
            && is_stepped(addresses, size_bytes)
            && let Some((window, true)) = self.window(space, first, 0)
            && window.holds(first, run_bytes)
            && first & (size_bytes - 1) == 0
        {
            let run = window.run(first, run_bytes);
            for lane in 0..LANES {
                touch(lane, &run, lane as u64 * size_bytes);
            }
            return Ok(());
        }
        let (mut window, mut is_common) = (Window::EMPTY, false);
        for lane in lanes(mask) {
            let address = addresses[lane];
            if !(is_common && window.holds(address, size_bytes)) {
                (window, is_common) = self.window(space, address, lane).unwrap_or((Window::EMPTY, false));
            }
            if !window.holds(address, size_bytes) || address & (size_bytes - 1) != 0 {
                return Err(illegal(verb, space, size_bytes, address, lane));
            }
            touch(lane, &window, address);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn load(&self, access: Access, addresses: &Lanes, mask: Mask, into: &mut Elements) -> Result<()> {
        // All lanes read the same word whenever they read an argument, and one read is then enough.
        let is_uniform = mask == Mask::MAX
            && is_stepped(addresses, 0)
            && matches!(self.window(access.space, addresses[0], 0), Some((_, true)));
        let mask = if is_uniform { 1 } else { mask };
        macro_rules! load {
            ($size:literal, $count:literal) => {
                self.each(
                    ("reads", access.space, $size * $count),
                    addresses,
                    mask,
                    #[inline(always)]
                    |lane, window, address| {
                        for element in (0..$count).rev() {
                            into[element as usize][lane] = window.load(address + element * $size, $size);
                        }
                    },
                )?
            };
        }
        by_shape!(access, load);
        if is_uniform {
            into[..access.elements.into()].iter_mut().for_each(|values| *values = [values[0]; LANES]);
        }
        if access.element.is_signed() {
            into[..access.elements.into()]
                .as_flattened_mut()
                .iter_mut()
                .for_each(|value| *value = access.element.extend(*value));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn store(&self, access: Access, addresses: &Lanes, mask: Mask, values: [&Lanes; 4]) -> Result<()> {
        if access.space == Space::Parameter {
            return Err(Stop::illegal(mask.trailing_zeros() as usize, "writes to its parameters"));
        }
        macro_rules! store {
            ($size:literal, $count:literal) => {
                self.each(
                    ("writes", access.space, $size * $count),
                    addresses,
                    mask,
                    #[inline(always)]
                    |lane, window, address| {
                        for element in 0..$count {
                            window.store(address + element * $size, $size, values[element as usize][lane]);
                        }
                    },
                )
            };
        }
        by_shape!(access, store)
    }

    /// Whether memory has other values than these. It has if it cannot be read.
    #[inline(always)]
    pub fn differs(&self, access: Access, addresses: &Lanes, mask: Mask, values: [&Lanes; 4]) -> bool {
        let mut found = [[0; LANES]; 4];
        if self.load(access, addresses, mask, &mut found).is_err() {
            return true;
        }
        let mut difference = 0;
        for (found, values) in found.iter().zip(values).take(access.elements.into()) {
            for lane in 0..LANES {
                difference |= (found[lane] ^ values[lane]) & lane_bits(mask, lane);
            }
        }
        access.element.extend(difference) != 0
    }

    /// Returns what each lane found.
    pub fn update(
        &self,
        op: AtomicOp,
        space: Space,
        kind: Integer,
        addresses: &Lanes,
        mask: Mask,
        values: [&Lanes; 2],
    ) -> Result<Lanes> {
        let mut found = [0; LANES];
        self.each(("updates", space, kind.size_bytes()), addresses, mask, |lane, window, address| {
            let values = values.map(|values| values[lane]);
            found[lane] = window.update(address, kind.size_bytes(), |old| combined(op, kind, old, values));
        })?;
        Ok(found)
    }
}

/// What an atomic leaves in memory. Only `cas` has a second value.
pub(super) fn combined(op: AtomicOp, kind: Integer, old: u64, [value, second]: [u64; 2]) -> u64 {
    match op {
        AtomicOp::Add => old.wrapping_add(value),
        AtomicOp::AddFloat if kind.bits() == 64 => (f64::from_bits(old) + f64::from_bits(value)).to_bits(),
        AtomicOp::AddFloat => {
            let read = |bits: u64| flushed(f32::from_bits(bits as u32));
            flushed(read(old) + read(value)).to_bits().into()
        }
        AtomicOp::Exchange => value,
        AtomicOp::CompareAndSwap if old == kind.extend(value) => second,
        AtomicOp::CompareAndSwap => old,
        AtomicOp::Increment if old >= kind.extend(value) => 0,
        AtomicOp::Increment => old + 1,
        AtomicOp::Decrement if old == 0 || old > kind.extend(value) => value,
        AtomicOp::Decrement => old - 1,
        AtomicOp::And => old & value,
        AtomicOp::Or => old | value,
        AtomicOp::Xor => old ^ value,
        AtomicOp::Min => std::cmp::min_by_key(old, value, |&each| order(kind, each)),
        AtomicOp::Max => std::cmp::max_by_key(old, value, |&each| order(kind, each)),
    }
}

/// Expands `$body!(size, count)` for the access's element size and count, so that each has its own loop.
macro_rules! by_shape {
    ($access:expr, $body:ident) => {
        match ($access.element.size_bytes(), $access.elements) {
            (1, 1) => $body!(1, 1),
            (1, 2) => $body!(1, 2),
            (1, _) => $body!(1, 4),
            (2, 1) => $body!(2, 1),
            (2, 2) => $body!(2, 2),
            (2, _) => $body!(2, 4),
            (4, 1) => $body!(4, 1),
            (4, 2) => $body!(4, 2),
            (4, _) => $body!(4, 4),
            (_, 1) => $body!(8, 1),
            (_, 2) => $body!(8, 2),
            (_, _) => $body!(8, 4),
        }
    };
}
use by_shape;

#[cold]
fn illegal(verb: &str, space: Space, size_bytes: u64, address: u64, lane: usize) -> Box<Stop> {
    let fault = match (space, address & AREA) {
        _ if !address.is_multiple_of(size_bytes) => "which is misaligned",
        (Space::Parameter, _) => "outside its parameters",
        (Space::Local, _) | (Space::Generic, LOCAL) => "outside its local memory",
        (Space::Shared, _) | (Space::Generic, SHARED) => "outside its shared memory",
        (Space::Global | Space::Generic, _) => "outside all allocations",
    };
    Stop::illegal(lane, format!("{verb} {size_bytes} bytes at {address:#x}, {fault}"))
}
