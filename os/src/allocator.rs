//! The command's allocator. It ends the process cleanly when memory runs out, and can ask for large pages.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use crate::{Cap, Room};

const LARGE_PAGES_FROM_BYTES: usize = 4 << 20;
/// How often the room is looked at. A core can fill about 40 MiB in that time.
const WATCH_PERIOD: Duration = Duration::from_millis(20);
const MOST_MARGIN_BYTES: u64 = 256 << 20;

static USES_LARGE_PAGES: AtomicBool = AtomicBool::new(false);
static REPORT: OnceLock<fn(Shortage) -> u8> = OnceLock::new();

/// The system's allocator, with what its functions have turned on.
pub struct Allocator;

/// How memory ran out.
#[derive(Clone, Copy)]
pub struct Shortage {
    /// What the process had taken, and was asking for.
    pub needed_bytes: u64,
    /// `None` if an allocation was refused, which does not say by what.
    pub cap: Option<Cap>,
}

impl Allocator {
    /// `diff` and its workers each hold several copies of a schedule's buffers, and touch them once.
    /// With messages of 64 MiB, faulting those in page by page takes half of the time.
    pub fn use_large_pages() {
        USES_LARGE_PAGES.store(true, Ordering::Relaxed);
    }

    /// From now on, an allocation that fails calls `report`, and the process exits with the status
    /// that it returns. `report` must not allocate.
    pub fn on_shortage(report: fn(Shortage) -> u8) {
        _ = REPORT.set(report);
    }

    /// Whether [`Self::on_shortage`] has been called.
    pub fn is_guarded() -> bool {
        REPORT.get().is_some()
    }

    /// Under some caps no allocation fails, and the kernel kills the process. This starts a thread
    /// that reports a shortage just before.
    pub fn watch() -> io::Result<()> {
        let watch = || {
            loop {
                thread::sleep(WATCH_PERIOD);
                let resident_bytes = Room::resident_bytes().unwrap_or(0);
                for room in Room::all().into_iter().filter(|room| room.cap != Cap::Process) {
                    let margin_bytes = (room.total_bytes / 8).min(MOST_MARGIN_BYTES);
                    // A process that has taken little is not what fills the memory.
                    if room.free_bytes < margin_bytes && resident_bytes > margin_bytes {
                        run_out(Shortage { needed_bytes: resident_bytes, cap: Some(room.cap) });
                    }
                }
            }
        };
        thread::Builder::new().stack_size(64 << 10).spawn(watch).map(drop)
    }
}

/// Returns only if there is nobody to report to.
#[cold]
fn run_out(shortage: Shortage) {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    let Some(report) = REPORT.get() else { return };
    while IS_ENDING.swap(true, Ordering::SeqCst) {
        thread::sleep(Duration::from_secs(1));
    }
    // SAFETY: `_exit` runs no code of ours, which might allocate.
    unsafe { libc::_exit(report(shortage).into()) }
}

#[cold]
fn refused(size_bytes: usize) {
    // SAFETY: all zeros is a valid `rusage`, which the call fills in.
    let peak = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64
    };
    let peak_bytes = if cfg!(target_os = "macos") { peak } else { peak << 10 };
    run_out(Shortage { needed_bytes: peak_bytes.saturating_add(size_bytes as u64), cap: None });
}

#[inline]
fn inspected(block: *mut u8, size_bytes: usize) -> *mut u8 {
    if block.is_null() {
        refused(size_bytes);
    } else if size_bytes >= LARGE_PAGES_FROM_BYTES && USES_LARGE_PAGES.load(Ordering::Relaxed) {
        // From the start of its first page: a mapping that is advised in part can no longer be resized.
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents.
        unsafe {
            let offset = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(offset).cast(), offset + size_bytes, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: every call goes to `System` unchanged, and its result is returned unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        inspected(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        inspected(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size_bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        inspected(unsafe { System.realloc(block, layout, size_bytes) }, size_bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}
