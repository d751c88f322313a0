//! What a source can show. Each reader says so, and the diagnosis asks this and never which source it is.

/// What the record of a whole job's calls shows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visibility {
    /// What one rank's record is called: "dump" or "log".
    pub medium: &'static str,
    /// Each rank's collectives and messages.
    pub calls: bool,
    /// Whether a call has finished. Without that, it is worked out which calls can finish.
    pub completion: bool,
    /// That a rank has started to create a communicator.
    pub creations: bool,
    /// The stream of each call. Such calls are NCCL's own, and their groups are its communicators.
    pub streams: bool,
    /// Which calls are launched together.
    pub group_ends: bool,
    /// All that it never shows, in words.
    pub not_recorded: &'static str,
    /// What a verdict of `healthy` does and does not claim.
    pub healthy: &'static str,
}

/// What one rank's record may leave out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hidden {
    /// Its sends and recvs, as on Gloo.
    pub messages: bool,
    /// That a call failed: it looks finished. Such a rank's groups also run apart from one another.
    pub failures: bool,
    /// The calls that it has finished, so that the state of a batch's messages has to be inferred.
    pub finished: bool,
    /// Its first calls, and how many those are.
    pub start: bool,
    /// Any line, and above all the last ones, as on a standard output that nothing flushes.
    pub lines: bool,
    /// Its last lines, since nothing at its end shows that the file was not cut there.
    pub end: bool,
    /// A wait that its calls do not show, with the reason to expect one.
    pub wait: Option<&'static str>,
}
