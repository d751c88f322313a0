//! A timeline of ranks and their lanes. A stuck machine, a schedule's text and a real job's dumps
//! can each fill one; where things stand on the page is the renderer's business.

use collcheck_sim::program::Origin;

#[derive(Clone, Debug, Default)]
pub struct Scene {
    pub rows: Vec<Row>,
    pub arrows: Vec<Arrow>,
    /// For each world rank, whether it has a row or not.
    pub fates: Vec<Fate>,
    /// Ranks that no row stands for.
    pub omitted_ranks: usize,
}

impl Scene {
    /// Further sorts of rank are only counted, unless a finding names them.
    pub const MOST_ROWS: usize = 24;
    /// Findings beyond this many get no scene.
    pub const MOST: usize = 12;
}

/// One rank's calls, which stand for those of like ranks.
#[derive(Clone, Debug)]
pub struct Row {
    pub rank: u32,
    /// The like ranks, in order.
    pub also: Vec<u32>,
    pub fate: Fate,
    /// What is over, then what is not; each in the order of issue.
    pub pieces: Vec<Piece>,
}

/// From least to most worth a look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fate {
    /// No run is shown, or nothing is known of the rank.
    Unknown,
    Finished,
    Stuck,
    /// It has crashed, or left no record.
    Dead,
    Suspected,
    Blamed,
}

#[derive(Clone, Debug)]
pub enum Piece {
    Mark(Box<Mark>),
    /// Calls that are left out.
    Gap {
        calls: usize,
        done: bool,
    },
}

/// One call.
#[derive(Clone, Debug)]
pub struct Mark {
    /// A stream or a host thread, in words.
    pub lane: String,
    /// A few words, such as "all_reduce tp".
    pub label: String,
    /// A few more, such as the loop variables.
    pub caption: String,
    /// All that is known of the call.
    pub detail: String,
    pub state: State,
    /// Its part in the finding, if it has one.
    pub role: Option<String>,
    /// In the schedule.
    pub line: Option<usize>,
    pub origin: Option<Origin>,
    /// Equal for calls of different ranks that match, which are then drawn one above the other.
    pub meeting: Option<u64>,
    /// Equal for a row's calls in one group.
    pub group: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// No run is shown.
    Written,
    Done,
    /// Under way, and unable to finish.
    Waiting,
    /// Issued, and behind something else.
    Queued,
    Unreached,
    /// Others wait for this call, and the rank never makes it.
    Missing,
    /// A real job's records do not show whether the rank has made this call.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkId {
    pub row: usize,
    pub piece: usize,
}

#[derive(Clone, Debug)]
pub struct Arrow {
    pub from: MarkId,
    pub to: MarkId,
    pub tie: Tie,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// With its place among the finding's waits, from 1.
    Waits(Option<usize>),
    Conflicts,
}
