//! The calls of MPI that can wait. Those that no member leaves before all have entered are barriers.
//!
//! A handle is a pointer in Open MPI and an `int` in MPICH. Both are passed in a register, and so as a word here.

use collcheck_notes::What;

use super::Pointer;
use crate::lookup::{self, next};
use crate::process::process;
use crate::software;
use crate::threads::{Doing, InCall, Inside};

const MPICH_WORLD: u64 = 0x4400_0000;
/// A call with more may be at work for as long as a hang takes to show.
const MOST_QUICK_ELEMENTS: i32 = 1 << 16;

fn world() -> u64 {
    // A program that names it has the copy that counts.
    let name = "ompi_mpi_comm_world";
    let open_mpi = lookup::find(libc::RTLD_DEFAULT, name).or_else(|| lookup::find_real(name));
    open_mpi.map_or(MPICH_WORLD, |comm| comm.addr() as u64)
}

/// As ranks of the world. `None` if it joins two groups or two jobs.
fn members(comm: u64) -> Option<Vec<u32>> {
    let (mut is_between, mut size, mut groups) = (0, 0, [0u64; 2]);
    next!(PMPI_Comm_test_inter(u64, *mut i32) -> i32)(comm, &raw mut is_between);
    next!(PMPI_Comm_size(u64, *mut i32) -> i32)(comm, &raw mut size);
    for (comm, group) in [comm, world()].into_iter().zip(&mut groups) {
        next!(PMPI_Comm_group(u64, *mut u64) -> i32)(comm, group);
    }
    let (own, mut ranks) = (Vec::from_iter(0..size), vec![-1; size as usize]);
    let translate = next!(PMPI_Group_translate_ranks(u64, i32, *const i32, u64, *mut i32) -> i32);
    translate(groups[0], size, own.as_ptr(), groups[1], ranks.as_mut_ptr());
    for group in &mut groups {
        next!(PMPI_Group_free(*mut u64) -> i32)(group);
    }
    ranks.into_iter().map(|rank| rank.try_into().ok().filter(|_| is_between == 0)).collect()
}

/// `count` is of its elements.
fn barrier(name: &str, comm: impl FnOnce() -> u64, count: i32, real: impl FnOnce() -> u32) -> u32 {
    if Inside::now() != Inside::Program {
        return real();
    }
    let call =
        InCall::start(Inside::Mpi, if count > MOST_QUICK_ELEMENTS { Doing::MpiCall } else { Doing::MpiWait });
    match members(comm()).filter(|_| count > 0) {
        Some(members) => call.holding(call.note(name, What::MpiBarrier { members }), real),
        None => real(),
    }
}

fn init(real: impl FnOnce() -> u32) -> u32 {
    if Inside::now() != Inside::Program {
        return real();
    }
    let call = InCall::start(Inside::Mpi, Doing::OwnWork);
    let (status, mut rank) = (real(), 0);
    if status == 0 {
        next!(PMPI_Comm_rank(u64, *mut u32) -> i32)(world(), &raw mut rank);
        let job = ["PMIX_NAMESPACE", "PMI_KVSNAME", "SLURM_STEP_ID"]
            .iter()
            .find_map(|name| std::env::var(name).ok());
        process().journal.write(&call.note("", What::MpiRank { job: job.unwrap_or_default(), rank }));
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Init(count: u64, arguments: u64) -> u32 {
    init(|| next!(MPI_Init(u64, u64) -> u32)(count, arguments))
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Init_thread(count: u64, arguments: u64, wanted: i32, given: u64) -> u32 {
    init(|| next!(MPI_Init_thread(u64, u64, i32, u64) -> u32)(count, arguments, wanted, given))
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Finalize() -> u32 {
    barrier("MPI_Finalize", world, 1, || next!(MPI_Finalize() -> u32)())
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Barrier(comm: u64) -> u32 {
    barrier("MPI_Barrier", || comm, 1, || next!(MPI_Barrier(u64) -> u32)(comm))
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Allreduce(input: u64, output: u64, count: i32, kind: u64, op: u64, comm: u64) -> u32 {
    let real =
        || next!(MPI_Allreduce(u64, u64, i32, u64, u64, u64) -> u32)(input, output, count, kind, op, comm);
    barrier("MPI_Allreduce", || comm, count, real)
}

macro_rules! exchanges {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(input: u64, sent: i32, sent_kind: u64, output: u64, count: i32, kind: u64, comm: u64) -> u32 {
            let real = next!($name(u64, i32, u64, u64, i32, u64, u64) -> u32);
            barrier(stringify!($name), || comm, count, || real(input, sent, sent_kind, output, count, kind, comm))
        }
    )*};
}
exchanges!(MPI_Allgather MPI_Alltoall);

/// These order nothing in a schedule. They are noted so that a run which stops in one can say so.
macro_rules! waiting {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64, l: u64) -> u32 {
            let real = next!($name(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32);
            if Inside::now() != Inside::Program {
                return real(a, b, c, d, e, f, g, h, i, j, k, l);
            }
            let call = InCall::start(Inside::Mpi, Doing::MpiCall);
            call.holding(call.note(stringify!($name), What::MpiCall {}), || real(a, b, c, d, e, f, g, h, i, j, k, l))
        }
    )*};
}
// Each has at most twelve arguments, all of them words.
waiting! {
    MPI_Send MPI_Ssend MPI_Recv MPI_Sendrecv MPI_Probe MPI_Wait MPI_Waitall MPI_Waitany MPI_Bcast MPI_Reduce MPI_Gather
    MPI_Gatherv MPI_Scatter MPI_Scatterv MPI_Allgatherv MPI_Alltoallv MPI_Comm_split MPI_Comm_dup
}

/// With `--nodes`, the processes that share memory are those that pose as one node.
#[unsafe(no_mangle)]
extern "C" fn MPI_Comm_split_type(comm: u64, kind: i32, key: i32, info: u64, part: Pointer<u64>) -> u32 {
    match software::node().filter(|_| kind >= 0 && Inside::now() == Inside::Program) {
        Some(node) => next!(PMPI_Comm_split(u64, u32, i32, Pointer<u64>) -> u32)(comm, node, key, part),
        None => {
            next!(MPI_Comm_split_type(u64, i32, i32, u64, Pointer<u64>) -> u32)(comm, kind, key, info, part)
        }
    }
}
