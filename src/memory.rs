//! Refusing work that the memory cannot hold, before it is begun.
//!
//! The command also ends cleanly when memory does run out (`cli::shortage`), so it refuses only what
//! surely does not fit. In another program a failed allocation is an abort, so the library refuses all
//! that may not.

use collcheck_os::{Allocator, Cap, Room};
use collcheck_sim::program::Program;
use collcheck_sim::{Problem, Result, plan};

/// Less is not worth asking the system about.
const SMALL_BYTES: u64 = 4 << 20;

pub(crate) const REMEDY: &str = "use fewer ranks, steps or inputs, or give it more memory";

/// How far the true need can be from an estimate, in percent of it. A list that grows reserves up to
/// twice what it fills.
const LEAST_PERCENT: u64 = 70;
const MOST_PERCENT: u64 = 250;

/// What reading a schedule takes for each byte of its text.
const BYTES_PER_TEXT_BYTE: u64 = 64;

/// For checking or running `program`, with `more_bytes` beside. Returns the bytes that a search or a
/// proof must then keep within, if it must.
pub(crate) fn afford_job(program: &Program, more_bytes: u64) -> Result<Option<u64>> {
    let is_guarded = Allocator::is_guarded();
    let percent = if is_guarded { LEAST_PERCENT } else { MOST_PERCENT };
    let feared = |job_bytes: u64| (job_bytes / 100 * percent).saturating_add(more_bytes);
    let mut job_bytes = plan::rough_size_bytes(program);
    let Some(room) = room_if_large(feared(job_bytes)) else { return Ok(None) };
    if feared(job_bytes) > room.free_bytes / 2 {
        job_bytes = plan::size_bytes(program);
    }
    match (room.free_bytes.checked_sub(feared(job_bytes)), is_guarded) {
        (Some(_), true) => Ok(None),
        (Some(spare_bytes), false) => Ok(Some(spare_bytes)),
        (None, true) => {
            Err(shortage("this schedule needs about", job_bytes.saturating_add(more_bytes), room))
        }
        (None, false) => Err(shortage("this schedule may need", feared(job_bytes), room)),
    }
}

pub(crate) fn afford_text(text: &str) -> Result<()> {
    afford_at_most(text.len() as u64 * BYTES_PER_TEXT_BYTE)
}

/// For a step that takes at most so much.
pub(crate) fn afford_at_most(bytes: u64) -> Result<()> {
    if Allocator::is_guarded() {
        return Ok(());
    }
    match room_if_large(bytes) {
        Some(room) if room.free_bytes < bytes => Err(shortage("going on may need", bytes, room)),
        _ => Ok(()),
    }
}

fn room_if_large(wanted_bytes: u64) -> Option<Room> {
    if wanted_bytes < SMALL_BYTES { None } else { Room::least() }
}

fn shortage(needs: &str, bytes: u64, room: Room) -> Box<Problem> {
    let (free, total, cap) = (rounded(room.free_bytes), rounded(room.total_bytes), cap_name(room.cap));
    let message = format!(
        "not enough memory: {needs} {} more, and {free} is left of the {total} of {cap}",
        rounded(bytes)
    );
    Box::new(Problem { is_shortage: true, ..*Problem::new(message).help(REMEDY) })
}

pub(crate) fn cap_name(cap: Cap) -> &'static str {
    match cap {
        Cap::Process => "this process's `ulimit`",
        Cap::Group => "this container or job",
        Cap::Machine => "this machine",
    }
}

/// Such as "340 MiB" or "6.5 GiB". It does not allocate.
pub(crate) fn rounded(bytes: u64) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| match bytes.div_ceil(1 << 20) {
        mebibytes @ ..1024 => write!(f, "{mebibytes} MiB"),
        mebibytes => write!(f, "{:.1} GiB", mebibytes as f64 / 1024.0),
    })
}
