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

/// For checking or running `program`, with `more_bytes` beside.
pub(crate) fn afford_job(program: &Program, more_bytes: u64) -> Result<()> {
    let percent = if Allocator::is_guarded() { LEAST_PERCENT } else { MOST_PERCENT };
    let feared = |job_bytes: u64| (job_bytes / 100 * percent).saturating_add(more_bytes);
    let Some(room) = lacking(feared(plan::rough_size_bytes(program))) else { return Ok(()) };
    let job_bytes = plan::size_bytes(program);
    if feared(job_bytes) <= room.free_bytes {
        return Ok(());
    }
    let need = match Allocator::is_guarded() {
        true => {
            format!("needs about {}", rounded(feared(job_bytes).max(job_bytes.saturating_add(more_bytes))))
        }
        false => format!("may need {}", rounded(feared(job_bytes))),
    };
    Err(shortage(&format!("this schedule {need} more"), room))
}

/// For the next stretch of an expansion, which takes at most so much.
pub(crate) fn afford_calls(most_bytes: u64) -> Result<()> {
    match lacking(most_bytes).filter(|_| !Allocator::is_guarded()) {
        Some(room) => {
            Err(shortage(&format!("this schedule's calls may need {} more", rounded(most_bytes)), room))
        }
        None => Ok(()),
    }
}

fn lacking(wanted_bytes: u64) -> Option<Room> {
    if wanted_bytes < SMALL_BYTES {
        return None;
    }
    Room::least().filter(|room| room.free_bytes < wanted_bytes)
}

fn shortage(need: &str, room: Room) -> Box<Problem> {
    let (free, total, cap) = (rounded(room.free_bytes), rounded(room.total_bytes), cap_name(room.cap));
    let message = format!("not enough memory: {need}, and {free} is left of the {total} of {cap}");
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
