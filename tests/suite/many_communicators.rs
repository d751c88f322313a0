//! Past 64 communicators, ranks are laid out and share plans in other ways. That must change no result.

use collcheck::{Schedule, Verdict};
use collcheck_generate::{Feature, Mix, generate};
use collcheck_sim::plan::Job;
use collcheck_sim::run::Seeded;
use collcheck_sim::{expand, syntax};

fn each_spare(line: impl Fn(usize) -> String) -> String {
    (0..70).map(line).collect()
}

fn spare_comms() -> String {
    each_spare(|k| format!("comm spare{k} = split 0; "))
}

/// Returns the verdict.
fn assert_alike(plain: &str, padded: &str) -> Verdict {
    let outcome = |text: &str| {
        let schedule = Schedule::parse(text).unwrap();
        let (report, run) = (schedule.check().unwrap(), schedule.run().unwrap());
        let is_safe = report.verdict() == Verdict::Safe;
        let values = Vec::from_iter((0..8).filter(|_| is_safe).map(|rank| run.values("x", rank)));
        let blamed = Vec::from_iter(report.findings().iter().map(|it| (it.kind, it.ranks.clone())));
        (report.verdict(), report.hangs_without(), blamed, values)
    };
    let expected = outcome(plain);
    assert_eq!(outcome(padded), expected, "\n{plain}");
    expected.0
}

#[test]
fn calls_on_spare_communicators_change_no_verdict() {
    let mut mix = Mix { fault_percent: 70, max_count: 9, ..Mix::default() };
    mix.features.remove(&Feature::SharedThread);
    let first = spare_comms() + &each_spare(|k| format!("all_reduce spare{k} count=1; ")) + "sync_device; ";
    let outcome = |text: &str| {
        let report = Schedule::parse(text).unwrap().check().unwrap();
        (report.verdict(), report.hangs_without())
    };
    for text in (0..200).map(|seed| generate(seed, &mix).text()) {
        assert_eq!(outcome(&format!("{first}{text}")), outcome(&text), "\n{text}");
    }
}

/// The last rank is alone on `a`, and the first on `b`.
fn with_lone_ranks(dice: &mut Seeded) -> String {
    let mut pick = |choices: &[&'static str]| choices[dice.below(choices.len())];
    let mut text = "ranks 7; comm a = split rank / 2; comm b = split (rank + 2) / 3\n".to_owned();
    text += "buffer x i32 8 = rank + i; buffer y i32 8 = 3 * rank\n";
    text += pick(&["", "", "assume async-host\n", "assume async-host, concurrency\n"]);
    for _ in 0..6 {
        let call = pick(&[
            "all_reduce a count=2 in=x out=x",
            "all_reduce a count=2 in=y out=x op=max",
            "all_gather b count=2 in=x out=y",
            "reduce_scatter b count=2 in=y out=x",
            "all_reduce world count=1 in=x out=x",
            "broadcast world count=1 root=1 in=x out=y",
            "host_barrier world",
            "sync",
        ]);
        let call =
            match pick(&[["plain"; 30].as_slice(), &["aside", "skip", "swap", "swap", "group"]].concat()) {
                "aside" => "all_reduce a count=1 in=y out=y stream=side".to_owned(),
                "skip" => format!("if rank != {} {{ {call} }}", pick(&["1", "3"])),
                "swap" => format!("on 3 {{ {call} }}; all_gather world count=1; if rank != 3 {{ {call} }}"),
                "group" => "group { all_reduce world count=1; all_reduce a count=1 }".to_owned(),
                _ => call.to_owned(),
            };
        text += &format!("{call}\n");
    }
    text + pick(&["", "", "", "", "destroy a; host_access read=x\n", "on 6 { all_reduce world count=1 }\n"])
}

#[test]
fn a_rank_that_is_alone_on_a_communicator_may_share_a_plan() {
    let plans = |text: &str| Job::new(&expand::expand(&syntax::parse(text).unwrap()).unwrap()).plans.len();
    let mut shared = Vec::new();
    for seed in 0..300 {
        let plain = with_lone_ranks(&mut Seeded::new(seed));
        let padded = format!("{plain}{}", spare_comms());
        let verdict = assert_alike(&plain, &padded);
        shared.extend((plans(&padded) < plans(&plain)).then_some(verdict));
    }
    for verdict in [Verdict::Safe, Verdict::Hangs, Verdict::Invalid] {
        assert!(shared.iter().filter(|&&it| it == verdict).count() >= 5, "{shared:?}");
    }
}

#[test]
fn a_lone_ranks_destroy_waits_for_no_kernel() {
    let text = "ranks 3; comm a = split rank / 2; assume async-host
        all_reduce a count=1; all_reduce world count=1 in=x out=x; all_reduce a count=1
        destroy a; host_access read=x\n";
    let text = format!("buffer x f32 1; {text}{}", spare_comms());
    let report = Schedule::parse(&text).unwrap().check().unwrap();
    assert_eq!((report.verdict(), &report.findings()[0].ranks[..]), (Verdict::Invalid, &[2][..]));
}
