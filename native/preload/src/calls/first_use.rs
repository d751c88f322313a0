//! Holds the host at a communicator's first collective and at a link's first message, on the software device only.
//!
//! NCCL does that by default, and connecting beforehand takes it away. A program that waits for a peer in a way that is
//! not seen, such as by a lock or `MPI_Recv`, would then finish here and hang on a cluster. So the wait is put back, as
//! one that the command can end if the job hangs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;

use collcheck_notes::control::Meeting;
use collcheck_notes::{Origin, Transfer, What};

use super::Call;
use crate::process::process;
use crate::{lock, software};

/// What is known of a communicator before it is made.
#[derive(Clone)]
pub struct Identity {
    /// The same on all members. The old and the new members of a grow have nothing in common to make one of.
    name: Option<String>,
    is_blocking: bool,
}

struct Member {
    identity: Identity,
    rank: i32,
    size: i32,
    /// What it has told the command that it has come to.
    reached: HashSet<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Collective,
    SendTo(i32),
    ReceiveFrom(i32),
}

/// By handle.
static MEMBERS: Mutex<BTreeMap<u64, Member>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// Of the thread's present call or group.
    static MEETING: RefCell<Meeting> = RefCell::default();
}

impl Identity {
    /// `first_seat` is that of the call's first communicator.
    pub fn new(call: &Call, origin: &Origin, first_seat: u32, blocking: Option<bool>) -> Self {
        /// How many children of each sort a parent has had.
        static TURNS: Mutex<BTreeMap<(String, i32), u32>> = Mutex::new(BTreeMap::new());
        let members = lock(&MEMBERS);
        let child = |parent: &u64, sort: String| {
            let (parent, mut turns) = (members.get(parent)?, lock(&TURNS));
            let name = format!("{}/{sort}", parent.identity.name.as_ref()?);
            let turn = turns.entry((name.clone(), parent.rank)).and_modify(|turn| *turn += 1).or_default();
            Some(format!("{name}#{turn}"))
        };
        let (name, parent) = match origin {
            Origin::Id { id, .. } => (Some(id.to_string()).filter(|_| call.name != "ncclCommGrow"), None),
            Origin::All {} => (Some(format!("{}:{first_seat}", process().id)), None),
            Origin::Split { parent, colour, .. } => {
                (child(parent, "split".to_owned()).map(|name| format!("{name}:{colour}")), Some(parent))
            }
            Origin::Shrink { parent, without, .. } => {
                (child(parent, format!("{:?}", BTreeSet::from_iter(without))), Some(parent))
            }
            Origin::Grow { parent, .. } => (None, Some(parent)),
        };
        let inherited =
            parent.and_then(|parent| members.get(parent)).map(|parent| parent.identity.is_blocking);
        Self { name, is_blocking: blocking.or(inherited).unwrap_or(true) }
    }
}

/// Once the communicator is ready.
pub fn add(comm: u64, identity: Identity, rank: i32, size: i32) {
    lock(&MEMBERS).insert(comm, Member { identity, rank, size, reached: HashSet::new() });
}

/// False too if it is not known, as on a real driver.
pub fn is_blocking(comm: u64) -> bool {
    lock(&MEMBERS).get(&comm).is_some_and(|member| member.identity.is_blocking)
}

/// Adds the call to the thread's next launch.
pub fn note(Transfer { verb, comm, count, target, .. }: &Transfer) {
    let mut members = lock(&MEMBERS);
    let Some(Member { identity: Identity { name: Some(name), is_blocking }, rank, size, reached }) =
        members.get_mut(comm)
    else {
        return;
    };
    let others = (0..*size).filter(|other| other != rank);
    // NCCL makes the last three of messages, which those written by hand can meet. They hold nobody here.
    let (steps, holds) = match verb.as_str() {
        "send" => (vec![Step::SendTo(*target)], true),
        "recv" => (vec![Step::ReceiveFrom(*target)], true),
        "put" | "signal" | "wait_signal" => return,
        _ if *count == 0 => return,
        "gather" if target == rank => (others.clone().map(Step::ReceiveFrom).collect(), false),
        "gather" => (vec![Step::SendTo(*target)], false),
        "scatter" if target == rank => (others.clone().map(Step::SendTo).collect(), false),
        "scatter" => (vec![Step::ReceiveFrom(*target)], false),
        "all_to_all" => {
            (others.clone().flat_map(|it| [Step::SendTo(it), Step::ReceiveFrom(it)]).collect(), false)
        }
        _ => (vec![Step::Collective], true),
    };
    let text = |rank: i32, step: Step| format!("{name} {rank} {step:?}");
    for step in steps.into_iter().filter(|&step| reached.insert(step)) {
        let awaited = match step {
            Step::Collective => others.clone().map(|other| text(other, step)).collect(),
            Step::SendTo(peer) => vec![text(peer, Step::ReceiveFrom(*rank))],
            Step::ReceiveFrom(peer) => vec![text(peer, Step::SendTo(*rank))],
        };
        MEETING.with_borrow_mut(|meeting| {
            meeting.reached.push(text(*rank, step));
            meeting.awaited.extend(awaited.into_iter().filter(|_| holds && *is_blocking));
        });
    }
}

/// After a call outside any group, which has returned this status.
pub fn wait(call: &Call, status: u32) {
    let mut meeting = MEETING.take();
    meeting.awaited.retain(|_| status == 0);
    if !meeting.reached.is_empty() && !software::meet(meeting) {
        process().journal.write_call(call.note(What::LetGo {}));
    }
}
