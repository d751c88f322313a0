//! How one run differs from the schedule as it is written.

use collcheck_backend_nccl::Controls;
use collcheck_sim::program::{Action, Program};
use collcheck_sim::progress::BufferLimit;
use collcheck_sim::{CommName, CommOp, Favour, Favours};
use collcheck_verify::Delay;

use super::Skip;

/// A link's buffer where `buffering` is withheld.
const SMALL_LINK_BYTES: u64 = 64 << 10;
const MOST_LINK_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Handling {
    /// Whether communicators are connected as soon as they exist.
    pub is_warm: bool,
    pub change: Change,
    /// The favours that the run grants, and so its verdict may rest on.
    pub assumed: Favours,
    pub controls: Controls,
    pub delays: Vec<Delay>,
    /// The two calls of a race. An `alloc` or a `free` among them overwrites its buffer, as the memory's other user would.
    pub racing: Option<[Delay; 2]>,
    /// Whether each process must be a host, since a teardown waits for the others on its host.
    pub needs_sockets: bool,
    /// Whether all calls without buffers share one range, which leaves their values unchecked.
    pub shares_private_memory: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Change {
    #[default]
    None,
    /// All work goes on one stream.
    OneStream,
    /// Each message that could be buffered has so many more bytes.
    Enlarged(u64),
}

impl Handling {
    /// Grants the favours that are assumed, and withholds the others, on the software device.
    pub fn hostile(program: &Program, assumed: Favours, limit: BufferLimit) -> Result<Self, Skip> {
        let lacks = |favour| !assumed.contains(favour);
        if !lacks(Favour::AsyncHost) && can_hold_a_warm_host(program) {
            return Err(Skip::because(
                "no setting grants `async-host` after a non-blocking or shared `init` or `register`",
            ));
        }
        // A warm-up is kernels of our own, which must not queue behind the schedule's.
        let is_serial =
            lacks(Favour::Concurrency) && (lacks(Favour::AsyncHost) || !inits_after_a_launch(program));
        let controls = Controls {
            slots: is_serial.then_some(1),
            in_launch_order: is_serial,
            free_waits: lacks(Favour::AsyncHost),
            abort_waits: lacks(Favour::AsyncHost) && program.has_abort(),
            one_channel: true,
            ..Controls::default()
        };
        let is_warm = !lacks(Favour::AsyncHost);
        let needs_sockets = is_warm
            && steps(program).any(|(op, _)| {
                matches!(op, CommOp::Destroy | CommOp::Finalize | CommOp::Abort | CommOp::Revoke)
            });
        let mut handling = Self { is_warm, assumed, controls, needs_sockets, ..Self::default() };
        if lacks(Favour::Buffering) {
            return Ok(handling.without_buffering(program.world_size()));
        }
        handling.controls.link_bytes = Self::link_bytes(limit)?;
        Ok(handling)
    }

    /// With small buffers, and messages that all those along a ring cannot hold.
    #[must_use]
    pub fn without_buffering(mut self, world_size: usize) -> Self {
        self.controls.link_bytes = Some(SMALL_LINK_BYTES);
        Self { change: Change::Enlarged(SMALL_LINK_BYTES * (world_size as u64 + 1)), ..self }
    }

    /// The buffer that holds what the limit says, unless NCCL's own does. A network fills only a
    /// quarter of each slot with a small message (`addP2pToPlan`).
    pub fn link_bytes(limit: BufferLimit) -> Result<Option<u64>, Skip> {
        match limit.sure_bytes() {
            size if size <= BufferLimit::default().sure_bytes() => Ok(None),
            size if size <= MOST_LINK_BYTES / 4 => Ok(Some(4 * size.next_power_of_two())),
            _ => Err(Skip::because("its buffer limit is past the 16 MiB that a run can grant")),
        }
    }
}

/// The steps in the lives of the communicators.
fn steps(program: &Program) -> impl Iterator<Item = (CommOp, CommName)> {
    let calls = program.call_lists.iter().flat_map(|list| program.calls(list.ranks[0]));
    calls.filter_map(|(_, call)| match call.action {
        Action::Manage { op, comm, .. } => Some((op, comm)),
        _ => None,
    })
}

fn can_hold_a_warm_host(program: &Program) -> bool {
    steps(program).any(|(op, comm)| {
        matches!(op, CommOp::Init | CommOp::Register)
            && (program.comms.decl(comm).nonblocking || !program.shared_threads.is_empty())
    })
}

fn inits_after_a_launch(program: &Program) -> bool {
    program.call_lists.iter().any(|list| {
        let mut later = program.calls(list.ranks[0]).skip_while(|(_, call)| call.action.whole().is_none());
        later.any(|(_, call)| matches!(call.action, Action::Manage { op: CommOp::Init, .. }))
    })
}
