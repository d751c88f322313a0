//! An `all_to_all_v` that is taken whole gives the verdict of its sends and recvs.

use collcheck_generate::{Feature, Mix, generate};
use collcheck_sim::expand::{Outline, expand};
use collcheck_sim::program::Program;
use collcheck_sim::syntax::{Ast, parse};
use collcheck_sim::{Favour, Source, Verb};
use collcheck_verify::{Judgement, Settings, Verdict, check};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

fn judge(ast: &Ast, source: &Source, program: &Program) -> Judgement {
    check(ast, source, program, &Settings::new(program.assumed, program.buffer_limit))
}

/// The verdict, if it rests on a whole call.
fn compare(text: &str) -> Option<Verdict> {
    let (ast, source) = (parse(text).unwrap(), Source::new(text));
    let expected = judge(&ast, &source, &expand(&ast).unwrap());
    let mut outline = Outline { least_parts: 0, ..Outline::default() };
    loop {
        let program = outline.expand(&ast, |_| Ok(())).unwrap();
        let found = judge(&ast, &source, &program);
        if !found.doubted_exchanges.is_empty() {
            outline.apart.extend(found.doubted_exchanges);
            continue;
        }
        let answer = |judgement: &Judgement| -> (Verdict, Vec<Vec<Favour>>, bool) {
            let sets = judgement.witnesses.iter().map(|witness| witness.without.clone());
            (judgement.verdict, sets.collect(), judgement.findings.is_empty())
        };
        assert_eq!(answer(&found), answer(&expected), "\n{text}");
        return program.any_call(|action| action.whole_exchange().is_some()).then_some(found.verdict);
    }
}

/// Calls on two communicators and two streams, some of which one rank makes in another order.
fn crossing(seed: u64) -> String {
    let mut dice = Xoshiro256PlusPlus::seed_from_u64(seed);
    let ranks = dice.random_range(2..5);
    let call = |dice: &mut Xoshiro256PlusPlus, comm: &str| {
        let (least, salt) = (dice.random_range(0..2), dice.random_range(0..9));
        let part = |from, to| format!("{least} + ({from} * 5 + {to} * 3 + {salt}) % 2");
        let wrong = if dice.random_ratio(1, 25) { " + (rank == 1 && p == 0)" } else { "" };
        let (sent, expected) = (part("rank", "p"), part("p", "rank"));
        let exchange = format!(
            "all_to_all_v {comm} send_counts=[{sent}{wrong} for p in 0..ranks] recv_counts=[{expected} for p in 0..ranks]"
        );
        let call = match dice.random_range(0..9) {
            0 => format!("all_reduce {comm} count=4"),
            1 => format!("all_to_all {comm} count=4"),
            2 => format!("broadcast {comm} count=4 root=0"),
            _ => exchange,
        };
        format!("{call} stream={}", ["main", "side"].choose(dice).unwrap())
    };
    let mut text = format!("ranks {ranks}\ncomm a = split 0\ncomm b = split 0\n");
    for favour in Favour::ALL.iter().filter(|_| dice.random_bool(0.5)) {
        text += &format!("assume {favour}\n");
    }
    for _ in 0..dice.random_range(1..4) {
        let first = call(&mut dice, "a");
        let second = match dice.random_range(0..6) {
            0 => "host_barrier b".to_owned(),
            1 => call(&mut dice, "a"),
            _ => call(&mut dice, "b"),
        };
        let wait = ["", "", "sync", "sync_device"].choose(&mut dice).unwrap();
        let odd = dice.random_range(0..2 * ranks);
        text += &format!(
            "if rank == {odd} {{\n{second}\n{wait}\n{first}\n}} else {{\n{first}\n{wait}\n{second}\n}}\n"
        );
    }
    text
}

fn assert_all_verdicts_are_met(text: impl Fn(u64) -> String) {
    let cases = std::env::var("PROPTEST_CASES").map_or(1500, |cases| cases.parse().unwrap());
    let verdicts = Vec::from_iter((0..cases).filter_map(|seed| compare(&text(seed))));
    for verdict in [Verdict::Safe, Verdict::MayHang, Verdict::Hangs, Verdict::Invalid] {
        let met = verdicts.iter().filter(|&&met| met == verdict).count();
        assert!(met >= 5, "only {met} `{verdict}` schedules had a whole call");
    }
}

#[test]
fn in_crossed_orders_with_empty_parts() {
    assert_all_verdicts_are_met(crossing);
}

#[test]
fn in_generated_schedules() {
    let mut mix = Mix { fault_percent: 60, ..Mix::default() };
    mix.calls
        .retain(|verb| matches!(verb, Verb::AllToAllV | Verb::AllToAll | Verb::AllReduce | Verb::Broadcast));
    mix.features.retain(|feature| !matches!(feature, Feature::Graphs | Feature::Windows | Feature::NoMixing));
    assert_all_verdicts_are_met(|seed| generate(seed, &mix).text());
}
