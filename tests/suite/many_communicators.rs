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
fn assert_spare_comms_change_nothing(text: &str) -> Verdict {
    let [plain, padded] = [text.to_owned(), format!("{text}\n{}", spare_comms())]
        .map(|text| Schedule::parse(&text).unwrap().check().unwrap());
    assert_eq!(padded.to_string(), plain.to_string(), "\n{text}");
    plain.verdict()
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
fn a_sketch_changes_no_report() {
    let mut sketched = Vec::new();
    for seed in 0..300 {
        let text = with_lone_ranks(&mut Seeded::new(seed));
        let verdict = assert_spare_comms_change_nothing(&text);
        let padded = expand::expand(&syntax::parse(&(text + &spare_comms())).unwrap()).unwrap();
        sketched.extend(Job::sketch(&padded).map(|_| verdict));
    }
    for verdict in [Verdict::Safe, Verdict::Hangs, Verdict::Invalid] {
        assert!(sketched.iter().filter(|&&it| it == verdict).count() >= 5, "{sketched:?}");
    }
}

#[test]
fn a_lone_ranks_destroy_waits_for_no_kernel() {
    let text = "ranks 3; comm a = split rank / 2; buffer x f32 1; assume async-host
        all_reduce world count=1 in=x out=x; all_reduce a count=1; destroy a; host_access read=x";
    assert_eq!(assert_spare_comms_change_nothing(text), Verdict::Invalid);
}

#[test]
fn ranks_keep_their_collectives_beside_a_lone_rank_that_has_messages() {
    let text = "ranks 4; comm a = split [0, 1, 2, 2][rank]; comm b = split rank / 2
        if rank % 2 == 0 { all_reduce a count=1; all_reduce b count=1 } else { all_reduce b count=1; all_reduce a count=1 }
        gather b root=0 count=1
        group { send b peer=(rank % 2) count=1; recv b peer=(rank % 2) count=1 }";
    assert_eq!(assert_spare_comms_change_nothing(text), Verdict::Hangs);
}
