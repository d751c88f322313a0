//! A program on cudarc, which loads the driver and NCCL at run time. This test's own binary is that program.

use std::{env, thread};

use cudarc::driver::CudaContext;
use cudarc::nccl::{Comm, Id, ReduceOp, group_end, group_start};

use crate::{Bench, Checks, Ran};

const VARIANT: &str = "COLLCHECK_TEST_VARIANT";

fn expect(values: Vec<f32>) {
    assert_eq!(values, [3.0; 8]);
    println!("right value");
}

fn one_thread(is_grouped: bool) {
    let streams =
        Vec::from_iter((0..2).map(|device| CudaContext::new(device).unwrap().new_stream().unwrap()));
    let comms = Comm::from_devices(streams.clone()).unwrap();
    let mut data = Vec::from_iter(
        [1.0f32, 2.0].iter().zip(&streams).map(|(&own, on)| on.clone_htod(&[own; 8]).unwrap()),
    );
    is_grouped.then(|| group_start().unwrap());
    for (comm, data) in comms.iter().zip(&mut data) {
        comm.all_reduce_in_place(data, &ReduceOp::Sum).unwrap();
    }
    is_grouped.then(|| group_end().unwrap());
    streams.iter().zip(&data).for_each(|(stream, data)| expect(stream.clone_dtoh(data).unwrap()));
}

fn a_thread_each(is_alike: bool) {
    let id = Id::new().unwrap();
    let work = move |rank: usize| {
        let stream = CudaContext::new(rank).unwrap().default_stream();
        let comm = Comm::from_rank(stream.clone(), rank, 2, id).unwrap();
        let (input, mut output) =
            (stream.clone_htod(&[rank as f32 + 1.0; 8]).unwrap(), stream.alloc_zeros(8).unwrap());
        comm.all_reduce(
            &input,
            &mut output,
            if is_alike || rank == 0 { &ReduceOp::Sum } else { &ReduceOp::Max },
        )
        .unwrap();
        let result = stream.clone_dtoh(&output).unwrap();
        if is_alike {
            expect(result);
        }
    };
    [0, 1]
        .map(|rank| thread::spawn(move || work(rank)))
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_program_on_cudarc() {
    match env::var(VARIANT).as_deref() {
        Ok("grouped") => return one_thread(true),
        Ok("ungrouped") => return one_thread(false),
        Ok("threads") => return a_thread_each(true),
        Ok(_) => return a_thread_each(false),
        Err(_) => {}
    }
    let record = |variant: &str| {
        let bench = Bench::new();
        // The test harness has a timer, which is given a twentieth of this before a run counts as still.
        let mut command = bench.collcheck("record --ranks 2 --timeout 100 --");
        command.arg(env::current_exe().unwrap()).args([
            "--exact",
            "rust::a_program_on_cudarc",
            "--ignored",
            "--nocapture",
        ]);
        Ran::new(command.env(VARIANT, variant))
    };
    record("grouped").expect_safe_with(2);
    record("ungrouped").expect(1, "may-hang").says("one_thread");
    record("threads").expect_safe_with(2);
    record("mismatch").expect(1, "invalid").says("max");
}
