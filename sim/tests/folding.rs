//! A run of folded ranks ends where the run of all ranks does.

use collcheck_sim::machine::{Actor, Conditions, Machine};
use collcheck_sim::plan::Job;
use collcheck_sim::run::Seeded;
use collcheck_sim::{Favours, expand, syntax};

/// Mostly regular, with a few ranks out of line. It need not be valid: any program has a plan.
fn schedule(dice: &mut Seeded) -> String {
    let mut pick = |choices: &[&'static str]| choices[dice.below(choices.len())];
    let mut text = format!("ranks {}\n", pick(&["12", "24", "36", "48"]));
    for name in ["a", "b"] {
        let members = pick(&[
            "split rank / 2",
            "split rank / 6",
            "split rank % 2",
            "split rank % 3",
            "split 0",
            "[rank, (rank + 6) % ranks]",
        ]);
        text += &format!("comm {name} = {members}\n");
    }
    text += "for k in 0..40 {\n";
    for _ in 0..5 {
        let (c, stream) = (pick(&["a", "b", "world"]), pick(&["main", "main", "side"]));
        let send = format!("send {c} peer=(({c}.rank + 1) % {c}.size) count=1 stream={stream}");
        let recv = format!("recv {c} peer=(({c}.rank - 1) % {c}.size) count=1 stream={stream}");
        let call = match pick(&[
            "all",
            "all",
            "all",
            "from",
            "to",
            "ring",
            "ring",
            "open ring",
            "two",
            "barrier",
            "sync",
        ]) {
            "all" => format!("all_reduce {c} count=1 stream={stream}"),
            "from" => format!("broadcast {c} count=1 root={} stream={stream}", pick(&["0", "1"])),
            "to" => format!("reduce {c} count=1 root=0 stream={stream}"),
            "ring" => format!("group {{ {send}; {recv} }}"),
            "open ring" => format!("{send}; {recv}"),
            "two" => "group { all_reduce a count=1; all_reduce b count=1 }".to_owned(),
            "barrier" => format!("host_barrier {c}"),
            _ => format!("sync stream={stream}"),
        };
        let guard =
            pick(&["1", "1", "1", "1", "1", "1", "1", "1", "rank != 5 || k != 7", "rank % 6 != 1 || k < 30"]);
        text += &format!("if {guard} {{ {call} }}\n");
    }
    text + "}\n"
}

#[test]
fn folding_changes_no_end() {
    let (mut finished, mut stuck) = (0, 0);
    for seed in 0..400 {
        let text = schedule(&mut Seeded::new(seed));
        let program = expand::expand(&syntax::parse(&text).unwrap()).unwrap();
        let job = Job::new(&program);
        for withheld in Favours::NONE.complement().subsets() {
            let mut whole = Machine::new(&job, Conditions::new(withheld, 1 << 20));
            whole.drain();
            let folded = Machine::at_end(&job, Conditions::new(withheld, 1 << 20));
            let end = |machine: &Machine<'_>| {
                let standing = |(actor, step): (Actor, _)| {
                    format!(
                        "{actor:?} {step:?} {:?} {:?}",
                        machine.phase(actor),
                        machine.unmet(actor.rank, step)
                    )
                };
                (machine.is_finished(), machine.unfinished().map(standing).collect::<Vec<_>>())
            };
            assert_eq!(end(&folded), end(&whole), "without {withheld:?}\n{text}");
            *(if whole.is_finished() { &mut finished } else { &mut stuck }) +=
                u32::from(2 * folded.moves < whole.moves);
        }
    }
    assert!(finished > 200 && stuck > 200, "only {finished} and {stuck} runs were folded");
}
