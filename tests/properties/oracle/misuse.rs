//! The misuses of docs/model.md, section 5.

use crate::small::{Call, Name, Rank, Small, Stream};
use crate::transfer::{Kind, Transfer};

use super::steps::Step;

/// The error names the broken rule.
type Checked = Result<(), &'static str>;

pub fn find(small: &Small, steps: &[Vec<Step>]) -> Option<&'static str> {
    steps.iter().enumerate().find_map(|(rank, steps)| {
        let mut host = Host { small, rank, created: Vec::new(), destroyed: Vec::new(), unpolled: Vec::new() };
        steps
            .iter()
            .try_for_each(|step| host.take(step))
            .and_then(|()| forbid(!host.unpolled.is_empty(), "end before poll"))
            .err()
    })
}

struct Host<'a> {
    small: &'a Small,
    rank: Rank,
    created: Vec<Name>,
    destroyed: Vec<Name>,
    /// Each with all the streams of its launch.
    unpolled: Vec<(Name, Vec<Stream>)>,
}

impl Host<'_> {
    fn take(&mut self, step: &Step) -> Checked {
        match step {
            Step::Dropped(call) | Step::Alone(call) => self.transfer(call),
            Step::Launch(kernels) => self.launch(kernels),
            Step::Plain(Call::Init(name)) => self.init(*name),
            Step::Plain(Call::Poll(name)) => {
                self.unpolled.retain(|(comm, _)| comm != name);
                self.call_on(*name)
            }
            Step::Plain(Call::HostBarrier(name)) => self.call_on(*name),
            Step::Plain(Call::Destroy(name)) => {
                self.call_on(*name)?;
                self.destroyed.push(*name);
                Ok(())
            }
            Step::Plain(Call::SyncDevice) => forbid(!self.unpolled.is_empty(), "sync_device before poll"),
            Step::Plain(call) => call.stream().map_or(Ok(()), |stream| self.name_stream(stream)),
        }
    }

    fn init(&mut self, name: Name) -> Checked {
        let is_member = self.small.members(name, self.rank).is_some();
        match self.small.parent(name) {
            Some(parent) if self.small.members(parent, self.rank).is_none() => return Ok(()),
            Some(parent) => self.call_on(parent)?,
            None => forbid(!is_member, "call by a non-member")?,
        }
        self.created.push(name);
        if is_member && self.small.comms[name].nonblocking {
            self.unpolled.push((name, Vec::new()));
        }
        Ok(())
    }

    fn launch(&mut self, kernels: &[Vec<Transfer>]) -> Checked {
        for kernel in kernels {
            kernel.iter().try_for_each(|call| self.transfer(call))?;
            let me = self.small.seat(kernel[0].comm, self.rank).map(|(me, _)| me);
            let with_self = |kind| {
                let calls = kernel.iter();
                calls.filter(|call| call.kind == kind && Some(call.target) == me).count()
            };
            forbid(with_self(Kind::Send) != with_self(Kind::Recv), "unpaired message to self")?;
        }
        let streams: Vec<Stream> = kernels.iter().flatten().map(|call| call.stream).collect();
        let nonblocking = self.small.comms[kernels[0][0].comm].nonblocking;
        for kernel in kernels {
            let name = kernel[0].comm;
            forbid(self.small.comms[name].nonblocking != nonblocking, "blocking mixed with nonblocking")?;
            if nonblocking {
                self.unpolled.push((name, streams.clone()));
            }
        }
        Ok(())
    }

    fn transfer(&self, call: &Transfer) -> Checked {
        self.call_on(call.comm)?;
        self.name_stream(call.stream)?;
        let (me, size) = self.small.seat(call.comm, self.rank).expect("a member");
        let has_target = call.kind.has_root() || call.kind.is_message();
        forbid(has_target && call.target >= size, "root or peer out of range")?;

        let (Some(input), Some(output)) = (call.input, call.output) else {
            return Ok(());
        };
        let (read, written) = call.lengths(me, size);
        let in_place =
            call.in_place_offsets(me).is_some_and(|(from, to)| input.start + to == output.start + from);
        forbid(input.first(read).overlaps(output.first(written)) && !in_place, "in overlaps out")
    }

    fn call_on(&self, name: Name) -> Checked {
        forbid(self.small.members(name, self.rank).is_none(), "call by a non-member")?;
        let needs_init = self.small.programs.iter().flatten().any(|call| *call == Call::Init(name));
        forbid(needs_init && !self.created.contains(&name), "call before init")?;
        forbid(self.destroyed.contains(&name), "call after destroy")?;
        forbid(self.unpolled.iter().any(|(comm, _)| *comm == name), "call before poll")
    }

    fn name_stream(&self, stream: Stream) -> Checked {
        let barred = self.unpolled.iter().any(|(_, streams)| streams.contains(&stream));
        forbid(barred, "stream named before poll")
    }
}

fn forbid(broken: bool, rule: &'static str) -> Checked {
    if broken { Err(rule) } else { Ok(()) }
}
