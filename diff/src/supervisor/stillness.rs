//! Knowing that a run on the software device hangs, with no deadline.
//!
//! The workers are probed in rounds. If each has been still, and a later round finds that none has
//! moved, nothing has reached any of them since (the counting method of Mattern, "Algorithms for
//! distributed termination detection", 1987). NCCL's threads also tell one another things by plain
//! stores, which no count shows. So all must come to be still again after each of several stirs, and
//! each stir takes such news at least one thread further.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use collcheck_backend_nccl::protocol::Probe;

/// What the workers must stay still after, in this order. NCCL's longest chain of threads that wait
/// by memory alone is four: the caller, its group's thread, a job's thread and a proxy.
/// The last is the round that finds no move.
const TRIALS: [Probe; 7] =
    [Probe::Stir, Probe::Stir, Probe::Stir, Probe::Stir, Probe::Hurry, Probe::Stir, Probe::Look];
/// Between rounds while the workers move, and while they settle after a stir.
const PAUSE: Duration = Duration::from_millis(10);
const SHORT_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(250);

pub(super) struct Stillness {
    /// The round that is under way, if nothing else has been heard since it began.
    round: Option<Round>,
    /// Of all workers, in the last whole round.
    moves: Option<u64>,
    /// How many of [`TRIALS`] have been sent since the last move.
    trials: usize,
    /// The ranks that have been still since the last of those.
    still: BTreeSet<usize>,
    next: (Probe, Instant),
    last_tick: Instant,
    without_a_move: Duration,
    without_a_message: Duration,
}

struct Round {
    number: u64,
    awaited: usize,
    workers: usize,
    moves: u64,
}

impl Stillness {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            round: None,
            moves: None,
            trials: 0,
            still: BTreeSet::new(),
            next: (Probe::Look, now + PAUSE),
            last_tick: now,
            without_a_move: Duration::ZERO,
            without_a_message: Duration::ZERO,
        }
    }

    /// For any other message of a worker's, since it may have been answered.
    pub fn start_over(&mut self) {
        *self = Self::new();
    }

    /// Returns the times since the last move and the last message. Time in which the supervisor
    /// itself stood still, as after Ctrl-Z, hardly counts.
    pub fn tick(&mut self) -> (Duration, Duration) {
        let passed = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().min(LONGEST_TICK);
        self.without_a_move += passed;
        self.without_a_message += passed;
        (self.without_a_move, self.without_a_message)
    }

    /// `None` while a round is under way.
    pub fn time_to_next_round(&self) -> Option<Duration> {
        self.round.is_none().then(|| self.next.1.saturating_duration_since(Instant::now()))
    }

    /// Returns what to send to each of those workers.
    pub fn begin_round(&mut self, number: u64, workers: usize) -> Probe {
        self.round = Some(Round { number, awaited: workers, workers, moves: 0 });
        self.next.0
    }

    /// Takes one worker's answer. Returns whether the run hangs.
    pub fn hear(&mut self, rank: usize, number: u64, moves: u64, is_still: bool) -> bool {
        let Some(round) = self.round.as_mut().filter(|round| round.number == number) else { return false };
        (round.awaited, round.moves) = (round.awaited - 1, round.moves + moves);
        self.still.extend(is_still.then_some(rank));
        let Some(round) = self.round.take_if(|round| round.awaited == 0) else { return false };

        let now = Instant::now();
        if self.moves.replace(round.moves) != Some(round.moves) {
            (self.trials, self.next, self.without_a_move) = (0, (Probe::Look, now + PAUSE), Duration::ZERO);
        } else if self.still.len() == round.workers || self.trials == 0 {
            // The first stir does not wait for stillness: it is what has dozing kernels proved stuck.
            let Some(&probe) = TRIALS.get(self.trials) else { return true };
            (self.trials, self.next) = (self.trials + 1, (probe, now));
            self.still.clear();
        } else {
            self.next = (Probe::Look, now + SHORT_PAUSE.max(self.without_a_move / 32).min(LONGEST_TICK));
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has two workers answer a round. Returns what was sent, and whether the run then hangs.
    fn round(stillness: &mut Stillness, moves: u64, are_still: [bool; 2]) -> (Probe, bool) {
        let probe = stillness.begin_round(7, 2);
        assert!(!stillness.hear(0, 6, 0, true), "an old answer counts for nothing");
        assert!(!stillness.hear(0, 7, moves, are_still[0]));
        (probe, stillness.hear(1, 7, 1, are_still[1]))
    }

    fn probes_until_hang(stillness: &mut Stillness, moves: u64) -> Vec<Probe> {
        let rounds: Vec<_> = (0..20).map(|_| round(stillness, moves, [true; 2])).collect();
        let last = rounds.iter().position(|round| round.1).expect("it hangs");
        rounds[..=last].iter().map(|round| round.0).collect()
    }

    #[test]
    fn a_hang_takes_every_trial() {
        assert_eq!(probes_until_hang(&mut Stillness::new(), 5), [&[Probe::Look; 2][..], &TRIALS].concat());
    }

    #[test]
    fn one_worker_that_is_slow_is_never_a_hang() {
        let mut stillness = Stillness::new();
        assert!((0..1000).all(|turn| !round(&mut stillness, 5, [turn % 2 == 0, false]).1));
    }

    #[test]
    fn workers_need_not_be_seen_still_in_one_round() {
        let mut stillness = Stillness::new();
        assert!((0..20).any(|turn| round(&mut stillness, 5, [turn % 2 == 0, turn % 2 == 1]).1));
    }

    #[test]
    fn a_move_or_a_message_starts_the_trials_over() {
        for interrupt in [|stillness: &mut _| _ = round(stillness, 4, [true; 2]), Stillness::start_over] {
            let mut stillness = Stillness::new();
            assert!((0..=TRIALS.len()).all(|_| !round(&mut stillness, 5, [true; 2]).1));
            interrupt(&mut stillness);
            assert_eq!(probes_until_hang(&mut stillness, 5).len(), 2 + TRIALS.len());
        }
    }
}
