//! The comparison, on outcomes that are made up here. Real ones are in the command's own tests.

use collcheck_backend_nccl::protocol::Call;
use collcheck_sim::float::is_float;
use collcheck_sim::{DType, ReduceOp};

use super::*;
use collcheck_verify::Verdict;

const SETTINGS: TrialSettings = TrialSettings {
    backend: Backend::Nccl,
    data_seed: 0,
    large_bytes: 4096,
    memory_limit_bytes: 1 << 24,
    run_invalid: false,
};

fn attempt(text: &str, mode: Mode) -> std::result::Result<Trial, Skip> {
    Trial::new(&Subject::parse(text).unwrap(), mode, &SETTINGS, predict)
}

fn trial(text: &str) -> Trial {
    attempt(text, Mode::Cold).unwrap()
}

fn expected(trial: &Trial) -> Vec<Vec<u8>> {
    trial.layouts.iter().map(|layout| layout.expected.clone()).collect()
}

/// Both the comparison and the replay of its record must find something. Returns the first's.
fn differences(trial: &Trial, real: Vec<Vec<u8>>) -> Vec<String> {
    let outcome = Outcome::Finished(real);
    assert!(trial.replay(&trial.record(Mode::Cold, None, &outcome, Vec::new())).is_err());
    trial.judge(&outcome).unwrap_err().details
}

const GATHER: &str =
    "ranks 2; buffer x i32 3 = rank * 10 + i; buffer y i32 7 = 5; all_gather world count=3 in=x out=y";

#[test]
fn every_byte_is_compared() {
    let trial = trial(GATHER);
    let right = expected(&trial);
    assert_eq!(trial.judge(&Outcome::Finished(right.clone())).unwrap().exact, 20);
    for at in 0..right[1].len() {
        let mut real = right.clone();
        real[1][at] ^= 1;
        assert_eq!(differences(&trial, real).len(), 1, "byte {at}");
    }
}

#[test]
fn an_output_that_is_never_written_is_still_poison() {
    let trial = trial(GATHER);
    let mut real = expected(&trial);
    real[0] = trial.assignments[0].contents.to_vec();
    assert_eq!(
        differences(&trial, real),
        ["rank 0: element 0 of `y` is still poison, not 0 (6 of 7 differ)"]
    );
}

#[test]
fn a_write_past_the_end_hits_a_guard() {
    let trial = trial(GATHER);
    let mut real = expected(&trial);
    real[1][trial.layouts[1].areas[1].bytes.end] ^= 0xff;
    assert_eq!(differences(&trial, real), ["rank 1: 1 guard byte changed after `y`"]);
}

#[test]
fn private_memory_is_compared_too() {
    let trial = trial("ranks 2; all_reduce world count=5");
    let untouched = trial.assignments.iter().map(|assignment| assignment.contents.to_vec()).collect();
    assert!(differences(&trial, untouched)[0].contains("the private output of line 1 is still poison"));
}

#[test]
fn a_compute_is_copies_that_leave_what_the_simulator_did() {
    let trial = trial(
        "ranks 1; buffer x f16 9; buffer y u8 4
         compute read=[x[2..5], y] write=[x, y[1..]]; copy from=x[0..4] to=x[4..]; copy from=y to=y; compute read=x",
    );
    let (task, mut memory) = (&trial.assignments[0].task, trial.assignments[0].contents.to_vec());
    let place = |pointer: collcheck_backend_nccl::protocol::Pointer| {
        (task.buffer_bytes[..pointer.buffer as usize].iter().sum::<u64>() + pointer.offset_bytes) as usize
    };
    for call in &task.calls {
        let &Call::Copy { from, to, size_bytes, .. } = call else { panic!("{call:?}") };
        assert!(place(from).abs_diff(place(to)) >= size_bytes as usize, "a copy overlaps itself");
        memory.copy_within(place(from)..place(from) + size_bytes as usize, place(to));
    }
    assert!(trial.judge(&Outcome::Finished(vec![memory])).is_ok());
    let idle = differences(&trial, vec![trial.assignments[0].contents.to_vec()]);
    assert!(
        idle.iter().any(|text| text.contains("`x[2..5]` as the `compute` on line 2 reads it")),
        "{idle:?}"
    );
}

#[test]
fn each_verdict_allows_its_own_endings() {
    let allowed = |text: &str| {
        let trial = trial(text);
        let endings = [Ending::Finished, Ending::Hung, Ending::Failed];
        (trial.verdict, endings.map(|ending| trial.judge_ending(ending, false).is_ok()))
    };
    assert_eq!(allowed(GATHER), (Verdict::Safe, [true, false, false]));
    assert_eq!(allowed("ranks 2; on 0 { all_reduce world count=1 }"), (Verdict::Hangs, [false, true, false]));
    let both_send_first = "ranks 2; assume buffering, async-host
        send world peer=(1 - rank) count=1; recv world peer=(1 - rank) count=1";
    assert_eq!(allowed(both_send_first), (Verdict::MayHang, [true, true, true]));
    let connected = both_send_first.replacen("send", "all_to_all world count=1; send", 1);
    assert_eq!(allowed(&connected), (Verdict::MayHang, [true, true, false]));
}

#[test]
fn modes_really_withhold_their_favour() {
    let verdict = |text: &str, mode| attempt(text, mode).unwrap().verdict;
    let sends =
        "ranks 2; buffer_limit 4096; send world peer=(1 - rank) count=1; recv world peer=(1 - rank) count=1";
    assert_eq!(
        [Mode::Warm, Mode::Large].map(|mode| verdict(sends, mode)),
        [Verdict::MayHang, Verdict::Hangs]
    );
    let crossed = "ranks 2; comm a = [0, 1]; comm b = [0, 1]
        on 0 { all_reduce a count=1 stream=s; all_reduce b count=1 }
        on 1 { all_reduce b count=1; all_reduce a count=1 stream=s }";
    assert_eq!(
        [Mode::Warm, Mode::OneStream].map(|mode| verdict(crossed, mode)),
        [Verdict::MayHang, Verdict::Hangs]
    );
}

#[test]
fn what_is_too_large_is_skipped_before_it_is_allocated() {
    let skip = attempt("ranks 2; all_reduce world count=1000000000000", Mode::Cold).err().unwrap();
    assert!(skip.0.contains("--memory-limit"), "{skip:?}");
}

/// The simulator folds in communicator order, so another order of members is another real library.
/// The result is reduced again, sent and copied, so that the bound has to follow it.
fn reduced_in_order(members: [u32; 4], dtype: DType, op: ReduceOp, contents: &str) -> Trial {
    trial(&format!(
        "ranks 4; comm c = {members:?}
         buffer x {dtype} 400 {contents}; buffer y {dtype} 400; buffer z {dtype} 400
         all_reduce c count=400 op={op} in=x out=y
         copy from=y[0..200] to=x[100..]
         all_to_all world count=100 in=x out=z
         all_reduce c count=400 op={op} in=z out=z
         group {{ send world peer=((rank + 1) % 4) count=50 in=z[90..]; recv world peer=((rank + 3) % 4) count=50 out=y }}
         compute read=y"
    ))
}

#[test]
fn every_order_of_a_reduction_is_within_its_bound() {
    let (mut reordered, mut compared) = (0, Comparison::default());
    for &dtype in DType::ALL.iter().filter(|&&dtype| is_float(dtype)) {
        for &op in ReduceOp::ALL {
            for modulus in [3i64, 23, 3001, 100_000_007, 1 << 55] {
                let contents =
                    format!("= (i + 7) * (rank * rank + 3) * 1001004004004023 % {modulus} - {}", modulus / 3);
                let ours = reduced_in_order([0, 1, 2, 3], dtype, op, &contents);
                for members in [[3, 2, 1, 0], [1, 3, 0, 2], [2, 0, 3, 1], [3, 0, 1, 2]] {
                    let real = expected(&reduced_in_order(members, dtype, op, &contents));
                    reordered += usize::from(real != expected(&ours));
                    let outcome = Outcome::Finished(real);
                    compared += ours
                        .judge(&outcome)
                        .unwrap_or_else(|found| panic!("{dtype} {op} {modulus}: {found:?}"));
                    assert!(ours.replay(&ours.record(Mode::Cold, None, &outcome, Vec::new())).is_ok());
                }
            }
        }
    }
    assert!(reordered > 50, "only {reordered} orders gave other bits");
    assert!(compared.bounded > 0 && compared.unchecked > 0, "{compared:?}");
}

#[test]
fn the_bound_is_a_few_roundings_wide() {
    let trial = trial("ranks 3; buffer x f32 1 = 16777215 - rank * 2; all_reduce world count=1 in=x out=x");
    let element = trial.layouts[0].areas[0].element(0);
    let off_by = |places: u32| {
        let mut real = expected(&trial);
        let bits = u32::from_le_bytes(real[0][element.clone()].try_into().unwrap());
        real[0][element.clone()].copy_from_slice(&(bits + places).to_le_bytes());
        real
    };
    assert_eq!(trial.judge(&Outcome::Finished(off_by(2))).unwrap().bounded, 3);
    assert!(differences(&trial, off_by(4))[0].contains(" ± 1.20e1"));
}

#[test]
fn small_whole_numbers_are_compared_bit_for_bit() {
    for op in ["sum", "min", "max", "avg", "prod"] {
        let trial =
            trial(&format!("ranks 4; buffer x f16 999; all_reduce world count=999 op={op} in=x out=x"));
        let compared = trial.judge(&Outcome::Finished(expected(&trial))).unwrap();
        // 7 * 7 * 7 * 7 has twelve bits, and f16 eleven.
        assert!(compared.exact >= if op == "prod" { 3980 } else { 3996 }, "{op}: {compared:?}");
    }
}
