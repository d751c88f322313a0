//! A program that uses all of the first release's Rust API. It must go on compiling and passing as it is.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use collcheck::patterns::{Fault, Pattern};
use collcheck::{
    Arg, Builder, Call, CheckOptions, Contents, CrashPoints, DType, Diagnosis, Difference, DifferenceKind,
    EquivOptions, Equivalence, Error, Favour, Finding, FindingKind, Origin, Place, ReduceOp, Report, Run,
    RunOptions, Schedule, Standing, Value, Verdict, Wait, Witness,
};

const SEND_FIRST: &str = r#"ranks 2; assume async-host; let n = 1
send world peer=(1 - rank) count=n at="a.py:7: send()"
recv world peer=(1 - rank) count=n"#;

#[test]
fn traits() -> Result<(), Error> {
    fn value<T: Clone + Debug + Send + Sync + 'static>() {}
    fn shown<T: Clone + Debug + Display + Send + Sync + 'static>() {}
    fn word<T: Copy + Debug + Eq + Hash + Send + Sync>() {}
    fn data<T: Clone + Debug + PartialEq + Send + Sync + serde::Serialize>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    _ = [value::<Builder>, value::<Arg>, value::<Pattern>, value::<Witness>, value::<Value>];
    _ = [value::<CheckOptions>, value::<RunOptions>, value::<EquivOptions>, value::<Difference>];
    _ = [shown::<Schedule>, shown::<Report>, shown::<Run>, shown::<Equivalence>, shown::<Diagnosis>];
    _ = [shown::<Verdict>, shown::<Favour>, shown::<DType>, shown::<ReduceOp>, shown::<Fault>];
    _ = [word::<Verdict>, word::<Favour>, word::<DType>, word::<ReduceOp>, word::<Fault>];
    _ = [word::<FindingKind>, word::<DifferenceKind>, shown::<Origin>, shown::<Error>, error::<Error>];
    _ = [data::<Finding>, data::<Place>, data::<Wait>, data::<Standing>, data::<CrashPoints>];
    _ = (CheckOptions::default(), RunOptions::default(), EquivOptions::default());
    assert_eq!(SEND_FIRST.parse::<Schedule>()?, Schedule::parse(SEND_FIRST)?);
    Ok(())
}

#[test]
fn words() {
    use DType::{Bf16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64, U8, U32, U64};
    for dtype in [I8, U8, I32, U32, I64, U64, F16, Bf16, F32, F64, F8E4M3, F8E5M2] {
        assert!(DType::ALL.contains(&dtype) && DType::from_name(dtype.name()) == Some(dtype));
    }
    for op in [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max, ReduceOp::Avg] {
        assert!(ReduceOp::ALL.contains(&op) && ReduceOp::from_name(op.name()) == Some(op));
    }
    for favour in [Favour::AsyncHost, Favour::Buffering, Favour::Concurrency] {
        assert!(Favour::ALL.contains(&favour) && Favour::from_name(favour.name()) == Some(favour));
    }
    assert_eq!(Bf16.size_bytes(), 2_usize);
    let verdicts = [Verdict::Safe, Verdict::MayHang, Verdict::Hangs, Verdict::Invalid, Verdict::Inconclusive];
    assert_eq!(verdicts.map(|it| it.to_string()), ["safe", "may-hang", "hangs", "invalid", "inconclusive"]);
    use FindingKind::{Deadlock, Mismatch, MissingCall, Misuse, Race};
    let kinds = [Deadlock, MissingCall, Mismatch, Misuse, Race].map(FindingKind::name);
    assert_eq!(kinds, ["deadlock", "missing-call", "mismatch", "misuse", "race"]);
    let kinds = [DifferenceKind::Contents, DifferenceKind::Length, DifferenceKind::Dtype];
    assert_eq!(kinds.map(DifferenceKind::name), ["contents", "length", "dtype"]);
}

#[test]
fn building() -> Result<(), Error> {
    let mut job = Builder::new(2_u32);
    job.assume(Favour::Buffering);
    job.comm("a", [0, 1]).nonblocking().desc("text").split("b", "world", "rank / 2");
    job.shrink("c", "world", vec![1_u32], true);
    job.buffer("x", DType::F32, 8_usize).buffer_with("y", DType::F32, 8_u64, String::from("i"));
    let call: Call<'_> = job.all_reduce("world", 1_i64);
    call.stream("s").input("x").output("y").tag("t").op(ReduceOp::Max).dtype(DType::F32).at("a.py:1");
    job.reduce_scatter("b", 1);
    job.all_gather("b", 1);
    job.all_to_all("b", 1);
    job.broadcast("b", 1, 0);
    job.gather("b", 1, 0);
    job.scatter("b", 1, 0);
    job.reduce("b", 1, 0);
    job.all_gather_v("b", &[1, 2][..]);
    job.reduce_scatter_v("b", [1, 2]);
    job.all_to_all_v("b", [1, 1], [1, 1]);
    job.group(|job| {
        job.send("b", 3, "1 - rank");
        job.recv("b", 3, "1 - rank");
    });
    job.sync_device();
    job.compute().read("x").write("y");
    job.copy("x", "y");
    job.side_stream("e", "s", |job| _ = job.record("f"));
    job.wait("e");
    job.sync_event("f");
    job.sync().timeout(5);
    job.host_barrier("b");
    job.spawn("t", |job| _ = job.compute()).join("t");
    job.init("a");
    job.poll("a");
    job.abort("a");
    job.finalize("b");
    job.destroy("b");
    job.each_rank(|_: u32, job: &mut Builder| _ = job.sync()).on(1, |job| _ = job.crash());
    let schedule: Schedule = job.build()?;
    assert!(schedule.to_string().contains("send b peer=(1 - rank) count=3"));
    schedule.check()?.assert_verdict(Verdict::Safe);

    let mut shared = Builder::new(2);
    shared.shared_thread(0).each_device(|job| _ = job.all_reduce("world", 1));
    shared.build()?.check()?.assert_verdict(Verdict::MayHang);
    Ok(())
}

#[test]
fn checking() -> Result<(), Error> {
    let mut schedule = Schedule::from_json(&Schedule::parse(SEND_FIRST)?.to_json())?;
    schedule.set_ranks(2_u32);
    schedule.set("n", 2)?;
    let report: Report = schedule.check()?;
    let sets: Vec<Vec<Favour>> = report.hangs_without();
    assert_eq!((report.verdict(), sets), (Verdict::MayHang, vec![vec![Favour::Buffering]]));
    assert!(report.to_json().contains("may-hang"));

    let Finding { kind, ranks, message, places, cycle, story, without, buffered_bytes, notes, help, .. } =
        report.findings()[0].clone();
    let _: (String, Vec<String>, Vec<Favour>, Vec<String>, String) = (message, story, without, notes, help);
    assert_eq!((kind, ranks, buffered_bytes), (FindingKind::Deadlock, vec![0_u32, 1], Some(8_u64)));
    let Place { line, column, rank, context, label, origin, .. } = places[0].clone();
    let _: (usize, usize, u32, Vec<String>, String) = (line, column, rank, context, label);
    let Origin { file, line, code, .. } = origin.unwrap();
    assert_eq!((file, line, code), ("a.py".to_owned(), Some(7_u32), Some("send()".to_owned())));
    let Wait { rank, line, call, reason, .. } = cycle[0].clone();
    let _: (u32, usize, String, String) = (rank, line, call, reason);

    let witness = Witness::from_json(&report.witnesses()[0].to_json())?;
    assert_eq!((witness.without(), &witness), (&[Favour::Buffering][..], &report.witnesses()[0]));
    let Standing { ranks, host, kernels, .. } = witness.schedule()?.replay(&witness)?.standings()[0].clone();
    let _: (Vec<u32>, String, Vec<String>) = (ranks, host, kernels);

    let options =
        CheckOptions::new().ignore_assumptions().assume(Favour::Buffering).assume(Favour::AsyncHost);
    let options = options.buffer_limit(64_u64).budget(1_000_000_u64);
    assert_eq!(schedule.check_with(&options.clone().fewest_slots())?.slots_needed(), Some(1_u32));
    let crashed = schedule.check_with(&options.slots(2_u32).crash(1_u32))?;
    let CrashPoints { first, last, points, verdict, waiting, .. } = crashed.crashes()[0].clone();
    let _: (String, String, usize, Verdict, Vec<u32>) = (first, last, points, verdict, waiting);

    let error: Error = Schedule::parse("ranks 2\nsnyc").unwrap_err();
    assert!(error.line() == Some(2_usize) && error.message().contains("snyc"));
    Ok(())
}

#[test]
fn running() -> Result<(), Error> {
    let schedule = Schedule::parse("ranks 1; buffer x u8 1 = 7; buffer y f32 1 = 2")?;
    let options = RunOptions::new().seed(1_u64).data_seed(2_u64).withhold(Favour::Buffering).slots(1_u32);
    let run: Run = schedule.run_with(&options.buffer_limit(0_u64).memory_limit(64_u64))?;
    assert!(run.finished() && run.findings().is_empty());
    assert_eq!(run.values("x", 0_u32), Some(vec![Value::Int(7_i128)]));
    assert_eq!(schedule.run()?.values("y", 0), Some(vec![Value::Float(2_f64)]));
    assert_eq!(run.bytes("x", 0_u32), Some(&[7_u8][..]));
    assert_eq!(schedule.run_with(&RunOptions::new().without_values())?.bytes("x", 0), None);
    Schedule::from_file("tests/frozen/schedule-1.json")?.check()?.assert_verdict(Verdict::Safe);
    Ok(())
}

#[test]
fn comparing() -> Result<(), Error> {
    use Fault::*;
    let counts = [[1_u64, 2], [2, 1]];
    let patterns = [
        (
            Pattern::padded_all_to_all(&counts, 2_u64),
            &[MissingWait, LateWait, OwnCapacity, UntransposedSplits, Overflow, PaddingAsData][..],
        ),
        (Pattern::uneven_all_gather(&[1_u64, 2]), &[DifferentBranch, StaleSizes, WrongRoot]),
        (
            Pattern::bucketed_all_reduce(2_u32, &[3_u64, 3], 5_u64),
            &[UnpackBeforeWait, NeverUnpacked, LastBucket, OffsetByCap, PartlyBucketed],
        ),
        (
            Pattern::grid_groups(1_u32, 2_u32, 2_u32, 1_u64),
            &[SkippedCreation, ReorderedCreation, SwappedPhases],
        ),
        (
            Pattern::nonblocking_group_end(&[1_u64, 2], &counts),
            &[NoPollAfterGroup, NoPollAfterSend, EventBeforePoll, CallInProgress, TeardownInProgress],
        ),
    ];
    for (pattern, faults) in patterns {
        assert!(faults.iter().all(|fault| pattern.faults().contains(fault)));
        pattern.plain()?.equiv(&pattern.build()?)?.assert_equivalent();
    }

    let broken =
        Pattern::bucketed_all_reduce(2, &[3, 3], 5).dtype(DType::I32).fault(NeverUnpacked).culprit(1);
    let options = EquivOptions::new().buffers(["grads"]).budget(1_000_000_u64);
    let answer: Equivalence = broken.plain()?.equiv_with(&broken.build()?, &options)?;
    let [_, _]: &[Report; 2] = answer.reports();
    assert!(answer.equivalent() == Some(false) && answer.to_json().contains("differences"));
    let Difference { kind, buffer, rank, ranks, start, end, element, message, first, second, .. } =
        answer.differences()[0].clone();
    let _: (String, u32, Vec<u32>, [u64; 3], String) = (buffer, rank, ranks, [start, end, element], message);
    assert!(kind == DifferenceKind::Contents && first != second);
    let Contents { holds, written_by, .. } = first;
    let _: (String, Option<Place>) = (holds, written_by);
    Ok(())
}

#[test]
fn diagnosing() -> Result<(), Error> {
    let diagnosis: Diagnosis = collcheck::diagnose(["tests/dumps/stuck_rank_transitive"])?;
    let (culprits, suspects): (&[u32], &[u32]) = (diagnosis.culprits(), diagnosis.suspects());
    assert_eq!((diagnosis.healthy(), culprits, suspects), (Some(false), &[5][..], &[][..]));
    assert!(diagnosis.to_json().contains("culprits"));
    Ok(())
}

#[cfg(feature = "proptest")]
#[test]
fn generating() {
    use collcheck::strategy::{Schedules, faulty, safe};
    use proptest::strategy::{Strategy, ValueTree};
    let strategies: [Schedules; 2] = [safe(), faulty()];
    for strategy in strategies {
        let strategy = strategy.ranks(3_u32..=3).size(4_u32).max_count(9_u64);
        let tree = strategy.new_tree(&mut proptest::test_runner::TestRunner::deterministic()).unwrap();
        let schedule: Schedule = tree.current();
        assert!(schedule.to_string().starts_with("ranks 3\n"));
    }
}
