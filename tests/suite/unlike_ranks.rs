//! Large jobs whose ranks differ.

use collcheck::{Favour, FindingKind, Report, Schedule, Verdict};
use collcheck_test_harness::{check, collcheck};

/// 128 ranks, whose `all_to_all_v` calls stand for more sends and recvs than are checked one by one.
fn experts(edit: impl FnOnce(&str) -> String, set: &[(&str, i64)]) -> Report {
    let mut schedule = Schedule::parse(&edit(include_str!("../../benches/experts.sched"))).unwrap();
    schedule.set_ranks(128);
    set.iter().chain(&[("layers", 17)]).for_each(|(name, value)| schedule.set(name, value).unwrap());
    schedule.check().unwrap()
}

#[test]
fn a_fault_in_one_ranks_exchange_is_named() {
    experts(str::to_owned, &[]).assert_verdict(Verdict::Safe);
    for (fault, words) in [("skipper", "rank 70 skips all_to_all_v"), ("miscounter", "rank 70 sends count=")]
    {
        let report = experts(str::to_owned, &[(fault, 70)]);
        let finding = &report.findings()[0];
        assert_eq!((finding.kind, &finding.ranks[..]), (FindingKind::Mismatch, &[70][..]), "{report}");
        assert!(finding.message.starts_with(words) && finding.places[0].context[1] == "l = 1", "{report}");
    }
}

#[test]
fn a_hang_inside_an_exchange_has_a_witness() {
    let first = "all_to_all_v e send_counts=s recv_counts=r";
    let barrier = "if l == 3 && (rank == 70) ==";
    let crossed =
        format!("{barrier} 1 {{ host_barrier e }}\n{first}\nsync\n{barrier} 0 {{ host_barrier e }}");
    let report = experts(|text| text.replace(first, &crossed), &[]);
    report.assert_verdict(Verdict::Hangs);
    let witness = &report.witnesses()[0];
    assert!(!witness.schedule().unwrap().replay(witness).unwrap().finished());
}

#[test]
fn ranks_that_share_a_plan_must_still_agree_on_counts() {
    let job = |odd: &str| {
        check(&format!("ranks 64; comm tp = split rank / 4; all_reduce tp count=(1 + rank / 4{odd})"))
    };
    job("").assert_verdict(Verdict::Safe);
    assert_eq!(job(" + (rank == 41)").findings()[0].ranks, [41]);
}

#[test]
fn a_hundred_communicators_hang_and_recover_as_two_do() {
    let each = |line: &dyn Fn(usize) -> String| (0..100).map(line).collect::<Vec<_>>().join("\n");
    let comms = each(&|k| format!("comm c{k} = [0, 1]"));
    let calls = each(&|k| format!("all_reduce c{k} count=1 stream=s{k}"));
    let crossed = "on 0 { all_reduce c0 count=1 stream=a; all_reduce c1 count=1 stream=b }
                   on 1 { all_reduce c1 count=1 stream=b; all_reduce c0 count=1 stream=a }";
    check(&format!("ranks 2\n{comms}\n{calls}")).assert_verdict(Verdict::Safe);
    let report = check(&format!("ranks 2\n{comms}\n{calls}\n{crossed}"));
    assert_eq!(report.hangs_without(), [[Favour::AsyncHost], [Favour::Concurrency]]);
    let aborts = each(&|k| format!("abort c{k}"));
    let lonely = format!("ranks 2\nassume async-host\n{comms}\non 0 {{\n{calls}\n}}");
    check(&lonely).assert_verdict(Verdict::Hangs);
    check(&format!("{lonely}\ngroup {{\n{aborts}\n}}")).assert_verdict(Verdict::Safe);
}

#[test]
fn a_long_run_shrinks_in_few_tries() {
    let flags = ["shrink", "-", "--set=steps=2000", "--set=bad=1500", "--tries=2"];
    let shrunk = collcheck(&flags, include_str!("../../benches/long-run.sched")).stdout;
    let steps = shrunk.lines().find_map(|line| line.strip_prefix("let steps = ")?.parse::<u32>().ok());
    assert!(steps.is_some_and(|steps| steps < 30), "{shrunk}");
}

#[test]
fn an_exchange_that_is_too_wide_to_compare_is_refused() {
    let text = "ranks 100_000; let c = [1 for p in 0..ranks]; all_to_all_v world send_counts=c recv_counts=c";
    let error = Schedule::parse(text).unwrap().check().unwrap_err();
    assert!(error.message().contains("limit of 536870912"), "{error}");
}

#[test]
fn a_chain_of_communicators_has_a_limit() {
    let chain = |length: usize| {
        let comms = String::from_iter((1..length).map(|k| format!("comm c{k} = split c{} by 0\n", k - 1)));
        let call = format!("on 0 {{ all_reduce c{} count=1 in=x out=x }}", length - 1);
        collcheck(&["check", "-"], format!("ranks 2; buffer x f32 1; comm c0 = split 0\n{comms}{call}"))
    };
    assert_eq!(chain(4096).status, 1);
    assert!(chain(4097).stderr.contains("limit of 4096"));
}

#[test]
fn a_count_near_the_limit_overflows_nothing() {
    let count = "0x400000000000000";
    check(&format!("ranks 64; buffer x u8 {count}; all_reduce world count={count} in=x out=x"))
        .assert_verdict(Verdict::Safe);
}
