//! A program that uses what the second release added to the Rust API. It must go on compiling and passing as it is.

use std::fmt::{Debug, Display};

use collcheck::{
    Builder, CheckOptions, Comparison, Condition, ConditionKind, DType, Edit, EditAction, Error, Fix, Frame,
    Nccl, Place, Repair, Reproduction, Schedule, Verdict,
};

#[test]
fn traits() {
    fn value<T: Clone + Debug + Send + Sync + 'static>() {}
    fn shown<T: Clone + Debug + Display + Send + Sync + 'static>() {}
    fn data<T: Clone + Debug + PartialEq + Send + Sync + serde::Serialize>() {}
    _ = [value::<Nccl>, shown::<Fix>, shown::<Comparison>, shown::<Reproduction>];
    _ = [
        data::<Repair>,
        data::<Edit>,
        data::<EditAction>,
        data::<Frame>,
        data::<Condition>,
        data::<ConditionKind>,
    ];
}

#[test]
fn repairing() -> Result<(), Error> {
    let schedule =
        Schedule::parse("ranks 2\nsend world peer=(1 - rank) count=1\nrecv world peer=(1 - rank) count=1\n")?;
    let fix: Fix = schedule.fix_with(&CheckOptions::new())?;
    assert_eq!(fix.text(), schedule.fix()?.text());
    assert!(!schedule.check()?.findings()[0].repairs.is_empty());
    let Repair { summary, edits, verdict, .. } = fix.repairs()[0].clone();
    let Edit { action, ranks, line, at, call, to_line, to_at, .. } = edits[0].clone();
    let _: (String, [Option<usize>; 2], [Option<String>; 3]) = (summary, [line, to_line], [at, call, to_at]);
    assert_eq!((verdict, action, ranks), (Verdict::Safe, EditAction::Group, vec![0_u32, 1]));
    use EditAction::{Change, Insert, Move, Remove, Ungroup};
    assert!(![Move, Ungroup, Insert, Remove, Change].contains(&action));
    Ok(())
}

#[test]
fn stacks() -> Result<(), Error> {
    let text = r#"ranks 2
        on 0 { host_barrier world at="train.py:12" stack=0 step=2 module="head" }
        origins {
          frame 0 file="train.py" line=12 function="main" code="step()" loop 9 "for batch in loader"
          stack 0 = 0
        }"#;
    let Place { stack, step, module, .. } = Schedule::parse(text)?.check()?.findings()[0].places[0].clone();
    assert_eq!((step, module), (Some(2_u32), Some("head".to_owned())));
    let Frame { file, line, function, code, is_library, is_wrapper, conditions, .. } = stack[0].clone();
    let _: [Option<String>; 3] = [file, function, code];
    assert_eq!((line, is_library, is_wrapper), (Some(12_u32), false, false));
    let Condition { line, code, kind, .. } = conditions[0].clone();
    assert_eq!((line, code, kind), (9_u32, "for batch in loader".to_owned(), ConditionKind::Loop));
    assert!(![ConditionKind::If, ConditionKind::Unless].contains(&kind));
    Ok(())
}

#[test]
fn building() -> Result<(), Error> {
    let mut job = Builder::new(3);
    job.comm("pair", [0, 1]).grow("more", "pair", [2]).init("more");
    job.build()?.check()?.assert_verdict(Verdict::Safe);

    let mut job = Builder::new(2);
    job.comm("c", [0, 1]).buffer("x", DType::F32, 4).buffer("y", DType::F32, 4);
    job.init("c").gpu("rank");
    job.alloc("y");
    job.record_stream("y").stream("side");
    job.free("y");
    job.host_access().read("x");
    job.begin_capture("g").mixing(1).ordering(1);
    job.compute();
    job.end_capture("g");
    job.replay("g");
    job.destroy_graph("g");
    job.register("c", "x");
    job.put("c", 2, "1 - rank").input("x").output("x[2..]");
    job.signal("c", "1 - rank");
    job.wait_signal("c", 2, "1 - rank");
    job.sync();
    job.host_barrier("c");
    job.deregister("c", "x");
    job.revoke("c");
    job.build()?.check()?.assert_verdict(Verdict::Safe);
    Ok(())
}

#[test]
fn real_nccl() -> Result<(), Error> {
    let schedule = Schedule::parse("ranks 2; all_reduce world count=8")?;
    for nccl in [Nccl::version("2.32.7"), Nccl::library("libnccl.so.2")] {
        let nccl = nccl.command("no-such-collcheck").modes("cold");
        assert!(nccl.diff(&schedule).is_err() && nccl.reproduce(&schedule).is_err());
    }
    let _: fn(&Comparison) -> bool = Comparison::agrees;
    let _: fn(&Comparison) = Comparison::assert_agrees;
    let _: fn(&Reproduction) -> bool = Reproduction::reproduced;
    Ok(())
}
