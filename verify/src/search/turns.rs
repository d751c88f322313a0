//! Every order in which the launches that overlap an unpolled one can take effect.

use std::sync::Arc;

use collcheck_sim::WorldRank;
use collcheck_sim::machine::Turns;
use collcheck_sim::plan::{Job, Window};

/// One wheel for each window of each rank. All start at the order of the text.
pub(super) struct Odometer<'j> {
    wheels: Vec<Wheel<'j>>,
    /// The wheels from here on have never turned.
    turned: usize,
}

struct Wheel<'j> {
    rank: WorldRank,
    id: u32,
    window: &'j Window,
    /// Indices into the window's steps; empty until the wheel first turns.
    order: Vec<usize>,
}

impl<'j> Odometer<'j> {
    pub fn new(job: &'j Job<'j>) -> Self {
        // No budget reaches further: each wheel at least doubles the orders before it.
        const MOST_WHEELS: usize = 64;
        let wheels = |rank| {
            let windows = job.plan(rank).windows.iter().enumerate();
            windows.map(move |(id, window)| Wheel { rank, id: id as u32, window, order: Vec::new() })
        };
        Self { wheels: job.program.ranks().flat_map(wheels).take(MOST_WHEELS).collect(), turned: 0 }
    }

    pub fn advance(&mut self) -> Option<Turns> {
        self.turned = self.turned.max(1 + self.wheels.iter_mut().position(Wheel::turn)?);
        let orders = self.wheels[..self.turned].iter().map(|wheel| {
            ((wheel.rank, wheel.id), wheel.order.iter().map(|&step| wheel.window.steps[step].0).collect())
        });
        Some(Turns::Preferred(Arc::new(orders.collect())))
    }
}

impl Wheel<'_> {
    /// Goes to the next possible order, lexicographically. After the last it starts again, and
    /// says false.
    fn turn(&mut self) -> bool {
        let steps = &self.window.steps;
        if self.order.is_empty() {
            self.order = (0..steps.len()).collect();
        }
        for place in (0..steps.len()).rev() {
            let rest = &mut self.order[place..];
            // A step can go next unless another must be over before it is even called.
            let deadline = rest.iter().map(|&step| steps[step].1.end).min();
            let candidates =
                rest.iter().copied().filter(|&step| step > rest[0] && Some(steps[step].1.start) <= deadline);
            if let Some(next) = candidates.min() {
                rest.sort_unstable_by_key(|&step| (step != next, step));
                return true;
            }
        }
        self.order.sort_unstable();
        false
    }
}
