//! The misuses of docs/reference/model.md, "Misuse and races".

use crate::small::{Call, Name, Place, Rank, Shape, Small};
use crate::transfer::{Kind, Transfer};

use super::steps::{Act, Sort, Step};
use super::{captures, race};

/// The error names the broken rule.
pub type Checked = Result<(), &'static str>;

pub fn find(small: &Small, all_steps: &[Vec<Step>]) -> Option<&'static str> {
    all_steps.iter().enumerate().find_map(|(rank, steps)| {
        let host = Host { small, rank, steps, all_steps };
        let mut names = 0..small.comms.len();
        let checked = names.try_for_each(|name| host.life(name).and_then(|()| host.birth(name)));
        let checked =
            checked.and_then(|()| (0..small.buffers.len()).try_for_each(|buffer| host.frees(buffer)));
        let checked = checked.and_then(|()| steps.iter().try_for_each(|step| host.arguments(&step.act)));
        let checked = checked.and_then(|()| (0..steps.len()).try_for_each(|at| host.windows(at)));
        checked.and_then(|()| captures::check(small, steps)).err()
    })
}

struct Host<'a> {
    small: &'a Small,
    rank: Rank,
    steps: &'a [Step],
    all_steps: &'a [Vec<Step>],
}

/// Which of the `register` calls on a communicator has made the buffer a window, after these steps.
pub fn window(steps: &[Step], name: Name, buffer: usize) -> Option<usize> {
    let latest = steps.iter().rposition(|step| step.act.is(&Call::Register(name, buffer)))?;
    let is_gone = steps[latest..].iter().any(|step| step.act.is(&Call::Deregister(name, buffer)));
    (!is_gone).then(|| registered(&steps[..latest], name).len())
}

pub fn registered(steps: &[Step], name: Name) -> Vec<usize> {
    let buffer = |step: &Step| match step.act {
        Act::Plain(Call::Register(own, buffer)) if own == name => Some(buffer),
        _ => None,
    };
    steps.iter().filter_map(buffer).collect()
}

impl Host<'_> {
    fn windows(&self, at: usize) -> Checked {
        let (earlier, act) = (&self.steps[..at], &self.steps[at].act);
        if let Act::Plain(Call::Deregister(name, buffer)) = *act {
            forbid(window(earlier, name, buffer).is_none(), "deregister of no window")?;
        }
        for call in act.launched().into_iter().filter(|call| call.kind.is_one_sided()) {
            forbid(registered(earlier, call.comm).is_empty(), "one-sided call before register")?;
            let mut places = call.input.iter().chain(&call.output).filter(|_| call.count > 0);
            forbid(
                places.any(|place| window(earlier, call.comm, place.buffer).is_none()),
                "put outside a window",
            )?;
        }
        Ok(())
    }

    fn frees(&self, buffer: usize) -> Checked {
        let touches = |call: &Transfer| {
            let own = race::footprint(self.small, self.rank, call, 0, 0);
            own.read.iter().chain(&own.write).any(|place| place.overlaps(Place::at(buffer, 0)))
        };
        let is_used = |&at: &usize| match &self.steps[at].act {
            _ if self.steps[at].sort == Sort::Captured => false,
            Act::Plain(Call::Alloc(own, _) | Call::Free(own, _) | Call::RecordStream(own, _)) => {
                *own == buffer
            }
            Act::Plain(Call::Compute { read, write, .. } | Call::HostAccess { read, write }) => {
                read.iter().chain(write).any(|place| place.buffer == buffer)
            }
            Act::Launch(kernels) => kernels.iter().flatten().any(touches),
            Act::Alone(call) => touches(call),
            _ => false,
        };
        let uses: Vec<usize> = (0..self.steps.len()).filter(is_used).collect();
        uses.windows(2).try_for_each(|pair| {
            let (first, second) = (&self.steps[pair[0]], &self.steps[pair[1]]);
            let is_renewed =
                matches!(second.act, Act::Plain(Call::Alloc(..))) && second.before.contains(&pair[0]);
            forbid(matches!(first.act, Act::Plain(Call::Free(..))) && !is_renewed, "use after free")
        })
    }

    /// Checks all the rank's calls on one communicator.
    fn life(&self, name: Name) -> Checked {
        let is_on_it = |&at: &usize| self.steps[at].act.comms(self.small, self.rank).contains(&name);
        let calls: Vec<usize> = (0..self.steps.len()).filter(is_on_it).collect();
        let needs_init = self.all_steps.iter().flatten().any(|step| step.act.is(&Call::Init(name)));
        for (index, &at) in calls.iter().enumerate() {
            let (step, earlier) = (&self.steps[at], &calls[..index]);
            forbid(self.small.members(name, self.rank).is_none(), "call by a non-member")?;
            forbid(earlier.iter().any(|at| !step.before.contains(at)), "two threads on a communicator")?;
            forbid(needs_init && !self.steps[calls[0]].act.is(&Call::Init(name)), "call before init")?;
            earlier.iter().try_for_each(|&at| self.may_follow(&self.steps[at].act, &step.act, name))?;
            if !step.is_replayed() && self.is_left_pending(&step.act, name) {
                self.until_polled(at, &calls[index + 1..], name)?;
            }
        }
        Ok(())
    }

    /// What the `init` of a split or a shrink asks of the parent.
    fn birth(&self, name: Name) -> Checked {
        let init = self.steps.iter().position(|step| step.act.is(&Call::Init(name)));
        let (Some(init), Some(members)) = (init, self.small.members(name, self.rank)) else { return Ok(()) };
        if let Shape::Shrink { parent, .. } = self.small.comms[name].shape {
            forbid(self.small.members(parent, self.rank) == Some(members), "shrink of nobody")?;
        }
        let Some(parent) = self.small.busy_parent(name) else { return Ok(()) };
        let (mut is_timed, mut is_aborted) = (false, false);
        for act in self.steps[init + 1..].iter().map(|step| &step.act) {
            let aborts = |name| matches!(act, Act::Abort(names) if names.contains(&name));
            if aborts(parent) || act.is(&Call::Crash) {
                return Ok(());
            }
            if act.comms(self.small, self.rank).contains(&parent) {
                forbid(is_aborted, "parent of an abandoned split")?;
                let communicates = matches!(act, Act::Launch(_) | Act::Dropped(_) | Act::Alone(_));
                let polls = act.is(&Call::Poll(parent)) || act.is(&timed_poll(parent));
                forbid(!(polls || (is_timed && communicates)), "parent before poll")?;
            }
            if !is_aborted && (act.is(&Call::Poll(name)) || act.is(&Call::Poll(parent))) {
                return Ok(());
            }
            let ends_in_poll = self.steps[init..].iter().any(|step| step.act.is(&Call::Poll(name)));
            is_timed |= act.is(&timed_poll(name)) && !ends_in_poll;
            is_aborted |= aborts(name);
        }
        forbid(is_aborted, "parent of an abandoned split")
    }

    fn may_follow(&self, earlier: &Act, later: &Act, name: Name) -> Checked {
        forbid(earlier.is(&Call::Destroy(name)), "call after destroy")?;
        forbid(matches!(earlier, Act::Abort(_)), "call after abort")?;
        let communicates = matches!(later, Act::Launch(_) | Act::Dropped(_) | Act::Alone(_));
        forbid(
            earlier.is(&Call::Revoke(name)) && (communicates || later.needs_poll(name)),
            "call after revoke",
        )?;
        let ends_it = matches!(later, Act::Abort(_) | Act::Plain(Call::Destroy(_) | Call::Deregister(..)));
        let polls = later.is(&Call::Poll(name)) || later.is(&timed_poll(name));
        forbid(earlier.is(&Call::Finalize(name)) && !ends_it && !polls, "call after finalize")?;
        let has_stopped = matches!(earlier, Act::Plain(Call::Init(child))
            if self.small.stopped_by_init(*child, self.rank) == Some(name));
        let shrinks = matches!(later, Act::Plain(Call::Init(child))
            if matches!(self.small.comms[*child].shape, Shape::Shrink { .. }));
        forbid(has_stopped && !ends_it && !shrinks, "call after an aborting shrink")
    }

    fn is_left_pending(&self, act: &Act, name: Name) -> bool {
        let starts =
            (act.is(&Call::Init(name)) && self.small.inits_in_background(name)) || act.needs_poll(name);
        self.small.comms[name].nonblocking && (starts || matches!(act, Act::Launch(_)))
    }

    /// `later` are the calls on the communicator that follow the step at `start`.
    fn until_polled(&self, start: usize, later: &[usize], name: Name) -> Checked {
        let act = |at: usize| &self.steps[at].act;
        let settles = |at: usize| {
            act(at).is(&Call::Poll(name)) || matches!(act(at), Act::Abort(_) | Act::Plain(Call::Revoke(_)))
        };
        // A timeout counts only where it leads to an abort.
        let plain = later.iter().copied().find(|&at| settles(at)).filter(|&at| act(at).is(&Call::Poll(name)));
        let first = later.iter().copied().find(|&at| plain.is_none() || !act(at).is(&timed_poll(name)));
        forbid(first.is_some_and(|at| !settles(at) && !act(at).is(&timed_poll(name))), "call before poll")?;
        for &at in later.iter().take_while(|&&at| !settles(at)) {
            let is_other = matches!(act(at), Act::Plain(call) if *call != timed_poll(name));
            forbid(is_other, "call after a timed poll")?;
        }
        let ends = self.steps.iter().all(|step| !step.act.is(&Call::Crash));
        forbid(ends && !later.iter().any(|&at| settles(at)), "end before poll")?;

        let streams = act(start).streams();
        for (at, step) in self.steps.iter().enumerate() {
            let is_earlier = at == start || self.steps[start].before.contains(&at);
            if !is_earlier && !first.is_some_and(|poll| step.before.contains(&poll)) {
                forbid(step.act.is(&Call::SyncDevice), "sync_device before poll")?;
                forbid(step.act.streams().iter().any(|s| streams.contains(s)), "stream named before poll")?;
            }
        }
        Ok(())
    }

    fn arguments(&self, act: &Act) -> Checked {
        match act {
            Act::Dropped(call) | Act::Alone(call) => self.transfer(call),
            Act::Launch(kernels) => self.launch(kernels),
            Act::Abort(names) => {
                forbid((0..names.len()).any(|at| names[..at].contains(&names[at])), "call after abort")
            }
            Act::Plain(Call::Copy { from, to, .. }) => {
                let is_shifted = from.start != to.start;
                forbid(is_shifted && from.overlaps(to.first(from.range().len())), "copy overlaps itself")
            }
            Act::Misuse(rule) => Err(rule),
            _ => Ok(()),
        }
    }

    fn launch(&self, kernels: &[Vec<Transfer>]) -> Checked {
        let is_nonblocking = |kernel: &[Transfer]| self.small.comms[kernel[0].comm].nonblocking;
        for kernel in kernels {
            kernel.iter().try_for_each(|call| self.transfer(call))?;
            let me = self.small.seat(kernel[0].comm, self.rank).map(|(me, _)| me);
            let with_self = |kind| {
                let calls = kernel.iter();
                calls.filter(|call| call.kind == kind && Some(call.target) == me).count()
            };
            forbid(with_self(Kind::Send) != with_self(Kind::Recv), "unpaired message to self")?;
            forbid(is_nonblocking(kernel) != is_nonblocking(&kernels[0]), "blocking mixed with nonblocking")?;
        }
        Ok(())
    }

    fn transfer(&self, call: &Transfer) -> Checked {
        let (me, size) = self.small.seat(call.comm, self.rank).expect("a member");
        let has_target = call.kind.has_root() || call.kind.has_peer();
        forbid(has_target && call.target >= size, "root or peer out of range")?;

        let (Some(input), Some(output)) = (call.input, call.output) else {
            return Ok(());
        };
        let (read, written) = call.lengths(me, size);
        let in_place =
            call.in_place_offsets(me).is_some_and(|(from, to)| input.start + to == output.start + from);
        forbid(input.first(read).overlaps(output.first(written)) && !in_place, "in overlaps out")
    }
}

fn timed_poll(name: Name) -> Call {
    Call::Timed(Box::new(Call::Poll(name)))
}

pub fn forbid(broken: bool, rule: &'static str) -> Checked {
    if broken { Err(rule) } else { Ok(()) }
}
