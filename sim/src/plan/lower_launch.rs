//! A launch: one kernel for each communicator, and each kernel's operations by stage.

use smallvec::SmallVec;

use super::lower::Lowering;
use super::sharing::Resource;
use super::{Kernel, Launch, Mode, Op, Plan, Port, PortKind, Role, StepKind, Why};
use crate::program::Transfer;
use crate::{CallPos, CommName, CommRank, IndexMap, OpId, PortId, StepId, Verb};

/// A call's position, which of its parts, and that part.
pub(super) type Part = (CallPos, u32, Transfer);

/// What the kernel that is being lowered has at one port.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    messages: u32,
    /// The port of the link, if the first of them must connect.
    new_link: Option<PortId>,
}

impl Lowering<'_> {
    pub fn launch(&mut self, parts: &[Part]) {
        let (first_call, _, first) = parts[0];
        let (launch, mode) = (self.plan.launches.len() as u32, self.mode(first_call));
        let is_background =
            self.program.comms.decl(first.comm).nonblocking && !matches!(mode, Mode::Replayed(..));
        self.set_up_one_sided(parts, is_background);
        let step = self.host_or_background(first_call, first.comm, is_background, StepKind::Launch(launch));
        // A launch that a `poll` gave up on may still be under way.
        for part in parts.iter().filter(|_| is_background) {
            if let Some(earlier) = self.unpolled.remove(&part.2.comm) {
                self.depend(self.plan.until(earlier, Why::Issued));
            }
        }
        let effect = self.effect(step, None);
        let first_kernel = self.plan.kernels.len();
        if parts.iter().all(|part| part.2.comm == first.comm) {
            self.kernels(launch, mode, step, effect, parts);
        } else {
            let mut by_comm: IndexMap<CommName, Vec<Part>> = IndexMap::default();
            for run in parts.chunk_by(|a, b| a.2.comm == b.2.comm) {
                by_comm.entry(run[0].2.comm).or_default().extend_from_slice(run);
            }
            by_comm.values().for_each(|parts| self.kernels(launch, mode, step, effect, parts));
            self.spanning.extend(by_comm.keys().filter(|_| is_background));
        }
        self.plan.launches.push(Launch {
            step,
            kernels: first_kernel as u32..self.plan.kernels.len() as u32,
            mode,
        });

        // Only now do the streams' tails change: the order among these kernels is the machine's.
        let mut tails = SmallVec::<[_; 4]>::new();
        for kernel in first_kernel..self.plan.kernels.len() {
            let Kernel { comm, step: kernel_step, ref streams, .. } = self.plan.kernels[kernel];
            let dep = self.all_of(self.plan.step(kernel_step).lane, Why::StreamOrder);
            for stream in streams.clone() {
                tails.push((self.lane(Role::Stream(self.plan.kernel_streams[stream as usize])), dep));
            }
            if is_background {
                self.unpolled.insert(comm, step);
            }
        }
        tails.iter().for_each(|(stream, _)| self.kernel_tails[stream.index()].clear());
        tails.iter().for_each(|&(stream, dep)| self.kernel_tails[stream.index()].push(dep));
    }

    /// NCCL sets up all of a launch's communicators side by side, so here all ranks take them in one order.
    fn set_up_one_sided(&mut self, parts: &[Part], is_background: bool) {
        let mut firsts = Vec::from_iter(parts.iter().filter(|part| part.2.verb.is_one_sided()));
        firsts.sort_by_key(|part| part.2.comm);
        for &(at, _, Transfer { comm, .. }) in firsts {
            if !self.plan.ports.contains_key(&Port::new(comm, PortKind::FirstOneSided)) {
                let kind = self.meeting(comm, PortKind::FirstOneSided);
                self.host_or_background(at, parts[0].2.comm, is_background, kind);
            }
        }
    }

    /// Of one communicator. Each is on the streams of all these calls.
    fn kernels(&mut self, launch: u32, mode: Mode, step: StepId, effect: Option<u32>, all: &[Part]) {
        if !all.iter().any(|part| part.2.verb.is_one_sided()) {
            return self.kernel(launch, mode, step, effect, [all, all]);
        }
        let (one_sided, others): (Vec<Part>, Vec<Part>) =
            all.iter().partition(|part| part.2.verb.is_one_sided());
        for parts in [one_sided, others].iter().filter(|parts| !parts.is_empty()) {
            self.kernel(launch, mode, step, effect, [parts, all]);
        }
    }

    fn kernel(
        &mut self,
        launch: u32,
        mode: Mode,
        launch_step: StepId,
        effect: Option<u32>,
        [parts, all]: [&[Part]; 2],
    ) {
        let (kernel, comm) = (self.plan.kernels.len() as u32, parts[0].2.comm);
        let (first_stream, first_op) = (self.plan.kernel_streams.len(), self.plan.ops.len());
        let (is_captured, queued_before) = (mode == Mode::Captured, self.queued_kernels);
        let step =
            if is_captured { launch_step } else { self.queue(kernel, parts[0].0, launch_step, effect, all) };
        let is_connected = parts[0].2.verb == Verb::AllToAllV && self.connected.contains(&comm);
        let links = self.ops(kernel, mode, parts);
        if mode != Mode::Plain {
            self.tie_to_graph(comm, first_op);
        }
        let is_one_sided = parts[0].2.verb.is_one_sided();
        let collectives = parts.iter().filter(|part| !part.2.verb.has_peer()).count() as u32;
        let connect =
            (collectives > 0).then(|| self.port_id(Port { comm, kind: PortKind::Connect, is_captured }));
        let linking = links.then_some(self.plan.linking.len() as u32);
        self.plan.linking.extend(links.then_some(kernel));
        let ops = first_op as u32..self.plan.ops.len() as u32;
        let streams = first_stream as u32..self.plan.kernel_streams.len() as u32;
        self.plan.kernels.push(Kernel {
            step,
            launch,
            comm,
            ops,
            is_one_sided,
            collectives,
            queued_before,
            connect,
            is_connected,
            linking,
            streams,
        });
    }

    /// Adds a kernel's step, behind all that is on its streams.
    fn queue(
        &mut self,
        kernel: u32,
        at: CallPos,
        launch_step: StepId,
        effect: Option<u32>,
        parts: &[Part],
    ) -> StepId {
        let lane = self.lane(Role::Comm(parts[0].2.comm));
        let step = self.step(at, lane, StepKind::Kernel(kernel));
        self.backlog.entries += 1;
        self.queued_kernels += 1;
        self.depend(self.plan.until(launch_step, Why::Issued));
        self.watch(effect, Resource::Device, Why::LaunchOrder);
        self.enqueue(effect, Resource::Device, true);

        let first_stream = self.plan.kernel_streams.len();
        for &(_, _, Transfer { stream, .. }) in parts {
            if !self.plan.kernel_streams[first_stream..].contains(&stream) {
                self.plan.kernel_streams.push(stream);
                self.depend_on_stream(effect, stream, Why::StreamOrder);
                let shared = effect.filter(|_| self.survey.is_shared(Resource::Stream(stream)));
                self.enqueue(shared, Resource::Stream(stream), true);
            }
        }
        step
    }

    /// Adds a kernel's operations, and says whether one is on a new link.
    fn ops(&mut self, kernel: u32, mode: Mode, parts: &[Part]) -> bool {
        let first_op = self.plan.ops.len();
        let (is_captured, is_replayed) = (mode == Mode::Captured, matches!(mode, Mode::Replayed(..)));
        let mut links = false;
        for &(call, part, transfer) in parts {
            let Transfer { verb, comm, target, .. } = transfer;
            let kind = match verb {
                Verb::Send => PortKind::Send(target as i32),
                Verb::Recv => PortKind::Recv(target as i32),
                Verb::Put | Verb::Signal => PortKind::Signal(target as i32, is_replayed),
                Verb::WaitSignal => PortKind::WaitSignal(target as i32, is_replayed),
                _ => PortKind::Collective,
            };
            let port = self.port_id(Port { comm, kind, is_captured });
            self.tallies.resize(self.tallies.len().max(port.index() + 1), Tally::default());
            let mut stage = 0;
            if verb.is_message() {
                let link = if is_captured { self.port(comm, kind) } else { port };
                let is_unlinked = self.plan.ports[link.index()].new_link.is_none();
                let tally = &mut self.tallies[port.index()];
                tally.messages += 1;
                stage = tally.messages;
                if stage == 1 && is_unlinked && target != 0 && !self.connected.contains(&comm) {
                    (tally.new_link, links) = (Some(link), true);
                }
            }
            let root = CommRank(if verb.has_root() { target as u32 } else { 0 });
            let size_bytes = transfer.size_bytes();
            let queue_sharers_ahead =
                self.queue_sharers.get(&comm).map_or(0, |it| it[usize::from(is_captured)]);
            let is_relayed = match verb {
                Verb::Broadcast | Verb::Reduce => transfer.members > 2,
                Verb::Scatter => parts.len() > 1,
                _ => false,
            };
            self.plan.ops.push(Op {
                call,
                part,
                kernel,
                port,
                index: 0,
                stage,
                queue_sharers_ahead,
                verb,
                is_relayed,
                root,
                size_bytes,
                captured_as: None,
            });
            if verb.is_made_of_messages() {
                self.queue_sharers.entry(comm).or_default()[usize::from(is_captured)] += 1;
            }
            if matches!(verb, Verb::AllToAll | Verb::AllToAllV) {
                self.connected.insert(comm);
            }
        }
        self.sort_by_stage(first_op);
        for (id, op) in self.plan.ops.iter_mut().enumerate().skip(first_op) {
            if let Some(link) = std::mem::take(&mut self.tallies[op.port.index()]).new_link {
                self.plan.ports[link.index()].new_link = Some(OpId::new(id));
            }
            let offers = &mut self.plan.ports[op.port.index()].ops;
            op.index = offers.len() as u32;
            offers.push(OpId::new(id));
        }
        links
    }

    fn sort_by_stage(&mut self, first_op: usize) {
        let (Plan { ops, ports, example, .. }, reading) = (&mut self.plan, self.reading);
        let ops = &mut ops[first_op..];
        if reading.rounds.is_none() {
            return ops.sort_by_key(|op| op.stage);
        }
        let port = |op: &Op| *ports.get_index(op.port.index()).expect("a port of this plan").0;
        let key = |op: &Op| (op.stage, reading.batch(self.program, *example, port(op)));
        ops.sort_by_cached_key(key);
        let (mut last, mut stage) = ((0, 0), 0);
        for op in ops {
            stage += u32::from(std::mem::replace(&mut last, key(op)) != last);
            op.stage = stage;
        }
    }
}
