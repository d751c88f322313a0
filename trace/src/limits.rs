//! The largest input that is read. `docs/reference/diagnose.md` states the same figures.

/// Bytes of one dump.
pub(crate) const DUMP_BYTES: u64 = 512 << 20;
/// Numbers, strings and containers in one dump.
pub(crate) const VALUES: usize = 1 << 25;
/// Depth of a pickle's open containers.
pub(crate) const NESTING: usize = 100;
/// What one byte of a dump may stand for, through references to what it has already said.
pub(crate) const EXPANSION: usize = 64;
pub(crate) const FILES: usize = 1 << 20;
/// Compressed input may grow to this many bytes, and [`INFLATION`] times its own size on top.
pub(crate) const INFLATED_BYTES: u64 = 256 << 20;
pub(crate) const INFLATION: u64 = 400;
/// The rest of a longer line of a log is read as a line of its own.
pub(crate) const LINE_BYTES: u64 = 1 << 20;
pub(crate) const RANKS: u64 = if cfg!(fuzzing) { 64 } else { 1 << 20 };
/// Members of all groups together.
pub(crate) const SEATS: usize = 1 << 24;
/// Different messages of one kind that are kept of each process, and RAS reports of each file.
pub(crate) const CLUES_OF_A_KIND: usize = 16;
/// The innermost frames that are kept of a stack.
pub(crate) const FRAMES: usize = 64;
/// The ranks that are read of one list in a message.
pub(crate) const LISTED_RANKS: usize = 4096;
/// Bytes of a RAS report in JSON within other output.
pub(crate) const REPORT_BYTES: usize = 256 << 20;
