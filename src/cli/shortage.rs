//! How a command ends when memory runs out: with status 3 and a message, not with an abort or a kill.

use std::fmt;
use std::io::{self, Write};
use std::num::NonZero;

use collcheck_os::{Allocator, Cap, Room, Shortage};
use collcheck_sim::Problem;

use super::{Format, Status};
use crate::Error;
use crate::error::plain;
use crate::memory::{REMEDY, cap_name, rounded};
use crate::render::json::FORMAT;

/// A thread's stack, and the addresses that the C library's allocator reserves for it.
const THREAD_BYTES: u64 = 128 << 20;

pub(super) fn guard(format: Format) {
    Allocator::on_shortage(match format {
        Format::Text => in_text,
        Format::Json => in_json,
    });
}

/// For a command whose memory is its own, and not its workers'.
pub(super) fn watch() -> Result<(), Error> {
    let no_thread = |cause: &dyn fmt::Display| {
        let problem = Problem::new(format!("not enough memory, or too many threads, to start one: {cause}"));
        plain(Box::new(Problem {
            is_shortage: true,
            ..*problem.help("raise the limit that `ulimit -a` shows")
        }))
    };
    Allocator::watch().map_err(|cause| no_thread(&cause))?;
    // Rayon would start its threads on first use, and panic if there is no room for them by then.
    let capped = Room::all().into_iter().filter(|room| room.cap == Cap::Process);
    let Some(free_bytes) = capped.map(|room| room.free_bytes).min() else { return Ok(()) };
    let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|threads| threads.parse().ok());
    let wanted = asked.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let pool = match wanted.min((free_bytes / THREAD_BYTES) as usize) {
        0 | 1 => rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread(),
        threads => rayon::ThreadPoolBuilder::new().num_threads(threads),
    };
    pool.build_global().map_err(|cause| no_thread(&cause))
}

fn message(shortage: Shortage) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(f, "out of memory: the work needs more than {}", rounded(shortage.needed_bytes))?;
        match shortage.cap {
            Some(cap) => write!(f, ", which is all that is left on {}", cap_name(cap)),
            None => f.write_str(", which the system refused"),
        }
    })
}

fn in_text(shortage: Shortage) -> u8 {
    print(rustix::stdio::stderr(), format_args!("error: {}\n  = help: {REMEDY}\n", message(shortage)));
    Status::NoAnswer as u8
}

/// The object of [`crate::render::json::error`].
fn in_json(shortage: Shortage) -> u8 {
    let error = format_args!(
        r#"{{"message":"{}","line":null,"column":null,"context":null,"help":"{REMEDY}"}}"#,
        message(shortage)
    );
    print(
        rustix::stdio::stdout(),
        format_args!("{{\"format\":{FORMAT},\"file\":null,\"errors\":[{error}]}}\n"),
    );
    in_text(shortage)
}

/// Without allocating, and without the locks of `std`, which another thread may hold.
fn print(descriptor: impl std::os::fd::AsFd, text: fmt::Arguments<'_>) {
    let mut line = io::Cursor::new([0; 512]);
    _ = line.write_fmt(text);
    _ = rustix::io::write(descriptor, &line.get_ref()[..line.position() as usize]);
}
