//! Whether a valid schedule can hang, and without which favours.

use std::sync::Arc;

use collcheck_sim::machine::{Conditions, Machine, Phase};
use collcheck_sim::plan::{Job, Plan, Slots};
use collcheck_sim::{CommId, Favour, Favours, WorldRank};

use crate::phrase::count;
use crate::search::{Answer, Goal, LostData, Search, plain_order, receipts_before_stops, stuck_in_any_order};
use crate::{Settings, Verdict};

pub(crate) struct Decision<'j> {
    search: Search<'j>,
    wanted: Wanted,
    pub verdict: Verdict,
    /// A stuck run for each minimal set of withheld favours, sorted by the sets.
    pub hangs: Vec<Machine<'j>>,
    /// For `hangs` with choices, a stuck run that rests on none of them, if there is one.
    pub in_any_order: Option<Machine<'j>>,
    /// The sets for which the budget ran out, each with the whole runs that were tried.
    open: Vec<(Favours, u64)>,
    /// A receiver of which it is neither shown nor ruled out that a stop drops its data.
    may_lose_data: Option<WorldRank>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Verdict,
    MinimalHangs,
}

/// The most that a step of the budget was seen to add to a formula.
const BYTES_PER_STEP: u64 = 16;

pub(crate) fn budget(job: &Job<'_>, settings: &Settings) -> u64 {
    let usual = || 20_000_000 + 400 * job.step_count().min(1_000_000) + 40 * job.step_count();
    settings.budget.unwrap_or_else(usual).min(settings.spare_bytes.unwrap_or(u64::MAX) / BYTES_PER_STEP)
}

pub(crate) fn past_budget(question: &str, budget: u64) -> String {
    let more = budget.max(100_000).saturating_mul(10);
    format!(
        "{question} was not settled within the budget of {budget} steps; raise it, as with `--budget {more}`"
    )
}

pub(crate) fn decide<'j>(job: &'j Job<'j>, settings: &Settings) -> Decision<'j> {
    find_hangs(job, settings, Wanted::MinimalHangs)
}

/// That of [`decide`], for which one hang is enough.
pub(crate) fn verdict(job: &Job<'_>, settings: &Settings) -> Verdict {
    find_hangs(job, settings, Wanted::Verdict).verdict
}

fn find_hangs<'j>(job: &'j Job<'j>, settings: &Settings, wanted: Wanted) -> Decision<'j> {
    let slots = settings.slots.filter(|_| !settings.assumed.contains(Favour::Concurrency));
    let search = Search {
        job,
        buffer_limit: settings.buffer_limit,
        is_tight: false,
        plain_order: plain_order(job),
        slots: slots.map(|count| Arc::new(Slots::new(job, count))),
        all_lost: None,
        budget: budget(job, settings),
    };
    let mut decision = Decision {
        search,
        wanted,
        verdict: Verdict::MayHang,
        hangs: Vec::new(),
        in_any_order: None,
        open: Vec::new(),
        may_lose_data: None,
    };
    let (generous, withholdable) = (decision.search.clone(), settings.assumed.complement());
    let tight = Search { is_tight: true, ..generous.clone() };
    // Without turns, tightness only adds waits, so one search settles most schedules.
    let worst = (!tight.has_turns(withholdable)).then(|| tight.find(Goal::Stuck, withholdable));
    let is_settled = matches!(worst, Some(Answer::Impossible));
    if let (Wanted::Verdict, Some(Answer::Found(stuck))) = (wanted, worst) {
        // All that the verdict asks of a hang is whether it has all favours.
        decision.hangs.push(match generous.find(Goal::Stuck, Favours::NONE) {
            Answer::Found(with_all_favours) => *with_all_favours,
            _ => *stuck,
        });
    } else if !is_settled {
        let find = |withheld| generous.find(Goal::Stuck, withheld);
        decision.find_minimal_hangs(withholdable, generous.has_turns(withholdable), find);
    }
    // A hang that needs no tight channel is the plainer one to tell.
    if decision.hangs.is_empty() {
        let find = |withheld| find_tight_hang(&tight, withheld, !is_settled && can_be_tighter(job, withheld));
        decision.find_minimal_hangs(withholdable, tight.has_turns(withholdable), find);
    }
    if decision.hangs.is_empty() {
        decision.note_loss(Favours::NONE, generous.find_lost_data());
    }
    if decision.hangs.is_empty() {
        decision.find_stranded(withholdable, [&generous, &tight]);
    }
    decision.verdict = match decision.hangs.first().map(Machine::conditions) {
        None if decision.open.is_empty() && decision.may_lose_data.is_none() => Verdict::Safe,
        None => Verdict::Inconclusive,
        Some(Conditions { withheld: Favours::NONE, is_tight: false, lost: None, .. }) => {
            decision.verdict_with_all_favours()
        }
        Some(_) => Verdict::MayHang,
    };
    decision
}

/// Whether some favour that is granted could be of use to some kernel, or the device could be crowded.
fn can_be_tighter(job: &Job<'_>, withheld: Favours) -> bool {
    let (buffers, overlaps) =
        (!withheld.contains(Favour::Buffering), !withheld.contains(Favour::Concurrency));
    let has_use = |plan: &Plan| {
        plan.crowded_without.iter().any(|favour| withheld.contains(favour))
            || (buffers && plan.ops.iter().any(|op| op.verb.is_message() || op.verb.has_root()))
            || (!plan.graphs.is_empty() && plan.ops.iter().any(|op| op.verb.is_one_sided()))
            || (overlaps
                && plan
                    .ops
                    .windows(2)
                    .any(|ops| ops[0].kernel == ops[1].kernel && ops[0].stage != ops[1].stage))
    };
    job.plans.iter().any(has_use)
}

/// In the job itself if that is open, and then in each placement on hosts.
fn find_tight_hang<'j>(tight: &Search<'j>, withheld: Favours, is_open: bool) -> Answer<'j> {
    let own = is_open.then_some(tight.job);
    let mut answer = Answer::Impossible;
    for job in own.into_iter().chain(&tight.job.placements) {
        let slots = tight.slots.as_ref().map(|slots| Arc::new(Slots::new(job, slots.count)));
        match (Search { job, slots, ..tight.clone() }).find(Goal::Stuck, withheld) {
            Answer::Impossible => {}
            open @ Answer::OutOfBudget(_) => answer = open,
            found => return found,
        }
    }
    answer
}

impl<'j> Decision<'j> {
    /// Given that some run is stuck with all favours: whether every one is.
    fn verdict_with_all_favours(&mut self) -> Verdict {
        if self.search.job.has_doubtful_waits() {
            return Verdict::MayHang;
        }
        if !self.search.has_choices(Favours::NONE) {
            return Verdict::Hangs;
        }
        self.in_any_order = stuck_in_any_order(self.search.job, self.search.conditions(Favours::NONE));
        if self.in_any_order.is_some() {
            return Verdict::Hangs;
        }
        match self.search.find(Goal::Finished, Favours::NONE) {
            Answer::Found(_) => Verdict::MayHang,
            Answer::Impossible => Verdict::Hangs,
            Answer::OutOfBudget(runs) => {
                self.open.push((Favours::NONE, runs));
                Verdict::Inconclusive
            }
        }
    }

    fn note_loss(&mut self, withheld: Favours, loss: LostData<'j>) {
        match loss {
            LostData::Found(machine) => self.hangs.push(*machine),
            LostData::Suspected(rank) => self.may_lose_data = Some(rank),
            LostData::OutOfBudget => self.open.push((withheld, 1)),
            LostData::Impossible => {}
        }
    }

    fn find_stranded(&mut self, withholdable: Favours, searches: [&Search<'j>; 2]) {
        let job = self.search.job;
        let receipts = receipts_before_stops(job);
        for search in searches {
            if receipts.is_empty() || !self.hangs.is_empty() {
                break;
            }
            for withheld in withholdable.subsets().filter(|&set| !search.is_tight || can_be_tighter(job, set))
            {
                if !self.hangs.iter().any(|hang| hang.conditions().withheld.is_subset(withheld)) {
                    self.note_loss(withheld, search.find_stranded(&receipts, withheld));
                }
            }
        }
        self.sort_hangs();
        self.may_lose_data.take_if(|_| !self.hangs.is_empty());
    }

    fn sort_hangs(&mut self) {
        self.hangs.sort_by_key(|hang| hang.conditions().withheld.iter().collect::<Vec<_>>());
    }

    fn find_minimal_hangs(
        &mut self,
        withholdable: Favours,
        has_turns: bool,
        find: impl Fn(Favours) -> Answer<'j>,
    ) {
        // Withholding only adds waits, unless holding a host rules out a bad order.
        let mut worst = (!has_turns).then(|| find(withholdable));
        if matches!(worst, Some(Answer::Impossible)) {
            return;
        }
        for withheld in withholdable.subsets() {
            if (self.wanted == Wanted::Verdict && !self.hangs.is_empty())
                || self.hangs.iter().any(|hang| hang.conditions().withheld.is_subset(withheld))
            {
                continue;
            }
            match worst.take_if(|_| withheld == withholdable).unwrap_or_else(|| find(withheld)) {
                Answer::Found(machine) => self.hangs.push(*machine),
                Answer::Impossible => {}
                Answer::OutOfBudget(_) if self.open.iter().any(|open| open.0 == withheld) => {}
                Answer::OutOfBudget(runs) => self.open.push((withheld, runs)),
            }
        }
        self.sort_hangs();
    }

    /// The communicators on which an empty part of a whole `all_to_all_v` could make the decision another.
    /// Only with `buffering`, on a channel that is not tight, does such a part wait for less than the whole.
    pub fn doubted_exchanges(&self) -> Vec<CommId> {
        let (search, job) = (&self.search, self.search.job);
        let with_empty_parts = &job.program.exchanges.with_empty_parts;
        if with_empty_parts.is_empty() {
            return Vec::new();
        }
        let has_tried_all_orders = self.verdict == Verdict::Hangs
            && search.has_choices(Favours::NONE)
            && self.in_any_order.is_none();
        if has_tried_all_orders || search.has_turns(Favours::NONE.complement()) {
            return with_empty_parts.iter().copied().collect();
        }
        let is_generous = |hang: &&Machine<'_>| {
            !hang.conditions().is_tight && !hang.conditions().withheld.contains(Favour::Buffering)
        };
        let mut doubted = Vec::new();
        for hang in self.hangs.iter().chain(&self.in_any_order).filter(is_generous) {
            for (actor, step) in hang.unfinished() {
                let name = job
                    .program
                    .call(actor.rank, job.plan(actor.rank).step(step).call)
                    .action
                    .whole_exchange();
                let comm = name.filter(|_| matches!(hang.phase(actor), Phase::Running { .. }));
                doubted.extend(comm.map(|name| job.comm(actor.rank, name)));
            }
        }
        doubted.retain(|comm| with_empty_parts.contains(comm));
        doubted
    }

    /// What was covered, what was not, and how to get further.
    pub fn undecided(&self) -> Option<String> {
        if let Some(rank) = self.may_lose_data {
            return Some(format!(
                "a peer may stop a communicator while its data is on the way to rank {rank}, though no run that was \
                 tried shows it; a `sync_device` and a `host_barrier` before the stop rule it out"
            ));
        }
        let runs = count(self.open.iter().map(|open| open.1).reduce(u64::saturating_add)?, "run");
        let name = |&(withheld, _): &(Favours, u64)| match withheld {
            Favours::NONE => "with all favours".to_owned(),
            _ => format!(
                "without {}",
                withheld.iter().map(|favour| format!("`{favour}`")).collect::<Vec<_>>().join(" and ")
            ),
        };
        let is_minimal = |open: &&(Favours, u64)| {
            self.open.iter().all(|other| other.0 == open.0 || !other.0.is_subset(open.0))
        };
        let sets = self.open.iter().filter(is_minimal).map(name).collect::<Vec<_>>().join(", or ");
        let question = match (self.verdict, self.hangs.is_empty()) {
            (Verdict::Inconclusive, false) => {
                format!("some order hangs, and so did the {runs} tried, but whether every one does")
            }
            (_, true) => format!("none of {runs} got stuck, but whether another order does {sets}"),
            _ => format!("whether it also hangs {sets}, where none of {runs} did,"),
        };
        Some(past_budget(&question, self.search.budget))
    }
}

pub(crate) struct FewestSlots<'j> {
    /// The fewest with which the schedule is known to be safe, or else the most that it can use.
    pub count: u32,
    pub decision: Decision<'j>,
    /// False if the budget ran out on one slot fewer.
    pub is_exact: bool,
}

pub(crate) fn fewest_slots<'j>(job: &'j Job<'j>, settings: &Settings) -> FewestSlots<'j> {
    let with = |count| decide(job, &Settings { slots: Some(count), ..settings.clone() });
    let (count, mut too_few) = (Slots::plenty(job), 0);
    let mut best = FewestSlots { count, decision: with(count), is_exact: true };
    while best.decision.verdict == Verdict::Safe && best.count - too_few > 1 {
        let count = too_few.midpoint(best.count);
        match with(count) {
            decision if decision.verdict == Verdict::Safe => best = FewestSlots { count, decision, ..best },
            other => (too_few, best.is_exact) = (count, other.verdict != Verdict::Inconclusive),
        }
    }
    best
}
