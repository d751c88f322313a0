//! What each backend can run faithfully.

use collcheck_sim::program::{Action, Program, Transfer};
use collcheck_sim::{CommName, CommOp, DType, ReduceOp, Verb, WorldRank};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Mode, Skip};
use collcheck_generate::{Feature, Mix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Nccl,
    /// NCCL on the software device.
    NcclCpu,
    Gloo,
}

/// What a run was made on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hardware {
    Gpu,
    SoftwareDevice,
    #[default]
    Cpu,
    TestDouble,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::Nccl, Self::NcclCpu, Self::Gloo];

    /// `library` is the name that its workers gave.
    pub fn hardware(self, library: &str) -> Hardware {
        match self {
            _ if library.ends_with("test-double") => Hardware::TestDouble,
            Self::Nccl => Hardware::Gpu,
            Self::NcclCpu => Hardware::SoftwareDevice,
            Self::Gloo => Hardware::Cpu,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nccl => "nccl",
            Self::NcclCpu => "nccl-cpu",
            Self::Gloo => "gloo",
        }
    }

    /// Gloo holds a send until its recv is posted, so large messages would show nothing new.
    pub fn default_modes(self) -> &'static [Mode] {
        match self {
            Self::NcclCpu => &Mode::ALL,
            Self::Nccl => &[Mode::Cold, Mode::Warm, Mode::OneStream, Mode::Large],
            Self::Gloo => &[Mode::Cold, Mode::Warm, Mode::OneStream],
        }
    }

    /// The part of `mix` that this seed generates from. Gloo lacks only combinations, so the seeds
    /// take turns at giving up one side of each. Where `mix` has just the one side, it stays.
    pub fn narrow(self, mix: &Mix, seed: u64) -> Mix {
        let mut mix = mix.clone();
        if self == Self::Nccl {
            mix.features.remove(&Feature::SharedThread);
            mix.features.remove(&Feature::NoMixing);
        }
        if self != Self::Gloo {
            return mix;
        }
        let mut mix = mix.plain();
        if mix.features.contains(&Feature::Nonblocking) && mix.features.contains(&Feature::Init) {
            mix.features.remove(if seed.is_multiple_of(2) { &Feature::Nonblocking } else { &Feature::Init });
        }
        let preferred = match seed % 7 {
            0 => 2,
            1 => 1,
            _ => 0,
        };
        let narrowed = |turn: u64| {
            let mut mix = mix.clone();
            match turn % 3 {
                2 => mix.calls.retain(|verb| !verb.reduces()),
                1 => mix.ops.retain(|&op| gloo_reduces(DType::U32, op)),
                _ => {}
            }
            if mix.calls.iter().any(|verb| verb.reduces()) {
                mix.dtypes.retain(|&dtype| mix.ops.iter().all(|&op| gloo_reduces(dtype, op)));
            }
            mix.validate().is_ok().then_some(mix)
        };
        (preferred..preferred + 3).find_map(narrowed).unwrap_or(mix)
    }

    /// `mix` with the dtypes that this backend can reduce in every way, if it has any.
    pub fn narrow_dtypes(self, mix: &Mix) -> Mix {
        let mut narrowed = mix.clone();
        narrowed.dtypes.retain(|&dtype| self != Self::Gloo || gloo_reduces(dtype, ReduceOp::Avg));
        if narrowed.dtypes.is_empty() { mix.clone() } else { narrowed }
    }

    pub(super) fn admit(self, program: &Program) -> Result<(), Skip> {
        if self != Self::NcclCpu && !program.shared_threads.is_empty() {
            return Err(Skip::because("only on the software device can a worker be a `shared_thread`"));
        }
        if self == Self::Gloo && has_recovery(program) {
            return Err(Skip::because(
                "the Gloo worker has no `crash`, `abort`, `finalize`, shrink or timeout",
            ));
        }
        let is_grown = |name| program.comms.decl(name).grown_from.is_some();
        let has_grow = program.comms.names().any(is_grown);
        if self == Self::Gloo && (program.has_graphs() || has_windows(program) || has_grow) {
            return Err(Skip::because("Gloo has no graphs, windows, one-sided calls or grow"));
        }
        if self == Self::Nccl && graph_settings(program)? != [true; 2] {
            return Err(Skip::because(
                "only on the software device is a worker given `mixing=0` or `ordering=0`",
            ));
        }
        if has_grow && !program.shared_threads.is_empty() {
            return Err(Skip::because("a worker that is a `shared_thread` cannot pass a grow's id on"));
        }
        if program.any_call(|action| matches!(action.written(), Action::Put(put) if put.into.is_some() && put.whole.input.is_none())) {
            return Err(Skip::because("a `put` with `out` has no `in`, and NCCL needs a window to read"));
        }
        check_setup(program)?;
        for call_list in &program.call_lists {
            for (_, call) in program.calls(call_list.ranks[0]) {
                check_handle(program, call.action.written())?;
                if self == Self::Gloo {
                    check_gloo(program, &call.action)?;
                }
            }
            check_timeouts(program, call_list.ranks[0])?;
        }
        Ok(())
    }
}

/// Whether it registers a window or makes a one-sided call.
pub(super) fn has_windows(program: &Program) -> bool {
    program.any_call(|action| action.verb().is_some_and(|verb| verb == Verb::Register || verb.is_one_sided()))
}

/// The `mixing` and `ordering` of all its captures. NCCL reads each from a variable, once a process.
pub(super) fn graph_settings(program: &Program) -> Result<[bool; 2], Skip> {
    let is_used = |settings: &[bool; 2]| {
        program.any_call(|action| matches!(*action, Action::BeginCapture { mixing, ordering, .. } if [mixing, ordering] == *settings))
    };
    match Vec::from_iter(
        [[true, true], [true, false], [false, true], [false, false]].into_iter().filter(is_used),
    )[..]
    {
        [] => Ok([true; 2]),
        [settings] => Ok(settings),
        _ => Err(Skip::because(
            "its captures differ in `mixing` or `ordering`, which a worker has one setting for",
        )),
    }
}

/// The model keeps later work behind a launch whose `poll` has timed out, and NCCL does not. A
/// worker can only leave that work out, which is the same if it is never waited for.
fn check_timeouts(program: &Program, rank: WorldRank) -> Result<(), Skip> {
    // The communicators whose `poll` may have timed out.
    let mut given_up: FxHashSet<CommName> = FxHashSet::default();
    for (_, call) in program.calls(rank) {
        let relies_on_order = match call.action {
            Action::Timed { ref wait, .. } => {
                if let Some(comm) = wait.comm().filter(|&comm| program.comms.decl(comm).nonblocking) {
                    given_up.insert(comm);
                }
                false
            }
            Action::Manage { op: CommOp::Poll | CommOp::Abort, comm, .. } => {
                given_up.remove(&comm);
                false
            }
            Action::Sync { .. } | Action::SyncEvent(_) | Action::SyncDevice => !given_up.is_empty(),
            _ => false,
        };
        if relies_on_order {
            return Err(Skip::because("it waits for work that stays behind a `poll` with a timeout"));
        }
    }
    Ok(())
}

/// A communicator without an `init` is made before the first call, which takes all its members.
fn check_setup(program: &Program) -> Result<(), Skip> {
    let comms = &program.comms;
    for comm in comms.ids().filter(|&comm| !comms.decl(comms.name_of(comm)).needs_init) {
        let attends = |&member: &_| comms.meaning(comms.name_of(comm), member) == Some(comm);
        if comms.members(comm).iter().any(attends) && !comms.members(comm).iter().all(attends) {
            return Err(Skip::because("the members of a communicator disagree on who is in it"));
        }
    }
    Ok(())
}

fn check_handle(program: &Program, action: &Action) -> Result<(), Skip> {
    let has_handle = match *action {
        Action::Manage { op, comm, member, in_parent, .. } => {
            member || (op == CommOp::Init && (in_parent || program.comms.decl(comm).shrink.is_some()))
        }
        Action::Timed { ref wait, .. } => return check_handle(program, wait),
        _ => action.whole().is_none_or(|whole| whole.members > 0),
    };
    has_handle.then_some(()).ok_or_else(|| Skip::because("a rank calls on a communicator that it is not in"))
}

fn check_gloo(program: &Program, action: &Action) -> Result<(), Skip> {
    if let Action::Manage { op: CommOp::Init, comm, .. } = *action
        && program.comms.decl(comm).nonblocking
    {
        return Err(Skip::because("Gloo has no non-blocking `init`"));
    }
    if matches!(action, Action::SpawnStart(_)) {
        return Err(Skip::because("the Gloo worker has no host threads"));
    }
    match action.whole() {
        Some(&Transfer { verb, dtype, op, .. }) if verb.reduces() && !gloo_reduces(dtype, op) => {
            Err(Skip::because(match dtype {
                DType::U32 | DType::U64 => "Gloo has no `min`, `max` or `avg` of u32 and u64",
                _ => "Gloo does not reduce fp8",
            }))
        }
        _ => Ok(()),
    }
}

/// An unsigned sum or product has the same bits as the signed one, which Gloo has.
fn gloo_reduces(dtype: DType, op: ReduceOp) -> bool {
    match dtype {
        DType::F8E4M3 | DType::F8E5M2 => false,
        DType::U32 | DType::U64 => matches!(op, ReduceOp::Sum | ReduceOp::Prod),
        _ => true,
    }
}

/// Whether it has a `crash`, an `abort`, a `revoke`, a `finalize`, a shrink or a timeout.
fn has_recovery(program: &Program) -> bool {
    let is_recovery = |action: &Action| {
        matches!(
            action,
            Action::Timed { .. }
                | Action::Crash
                | Action::Manage { op: CommOp::Finalize | CommOp::Abort | CommOp::Revoke, .. }
        )
    };
    program.any_call(is_recovery)
        || program.comms.names().any(|name| program.comms.decl(name).shrink.is_some())
}
