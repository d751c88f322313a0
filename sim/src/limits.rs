//! The largest input that is accepted. `docs/reference/language.md` states the same figures.

/// Bytes in one schedule or witness file.
pub const FILE_BYTES: usize = 32 << 20;
/// Depth of blocks (through procedure calls too) and, separately, of expressions.
pub(crate) const NESTING: usize = 100;
/// Bytes in one `at` or `desc`.
pub(crate) const TEXT_BYTES: usize = 4096;
/// Frames of one stack.
pub const FRAMES: usize = 256;
/// Conditions of one frame.
pub(crate) const CONDITIONS: usize = 16;
pub(crate) const RANKS: i64 = 1 << bits(20, 6);
pub(crate) const LIST_ELEMENTS: usize = 1 << bits(20, 8);
/// Elements of lists and communicator tables that are held at one time.
pub(crate) const HELD_ELEMENTS: u64 = 1 << bits(26, 14);
/// Calls of all ranks together; an uneven form counts as the calls it stands for.
pub(crate) const CALLS: u64 = 1 << bits(28, 12);
/// Loop iterations, statements other than calls, and computed list elements, of all ranks.
pub(crate) const STEPS: u64 = 1 << bits(29, 15);
/// Calls that differ in place or arguments.
pub(crate) const DISTINCT_CALLS: usize = 1 << bits(22, 10);
/// Names of streams, events and tags, with their indices.
pub(crate) const NAMES: usize = 1 << bits(21, 10);
/// Threads that one rank has started and not joined.
pub(crate) const THREADS: usize = 64;
/// Signals that one `wait_signal` waits for.
pub(crate) const SIGNALS: u64 = 1 << bits(16, 4);
/// Communicators that are each made from the one before.
pub(crate) const GENERATIONS: usize = 4096;
/// Streams and communicators that one rank uses.
pub(crate) const LANES: usize = 4096;

/// The exponent of a limit. Under a fuzzer the limits are small, so that inputs can reach them and
/// a slow input is a fault.
pub(crate) const fn bits(usual: u32, fuzzing: u32) -> u32 {
    if cfg!(fuzzing) { fuzzing } else { usual }
}
