//! No innocent rank is blamed, whatever the rings and files have lost.

use std::collections::BTreeMap;

use crate::simulation::{Fault, Plan, simulate, simulate_logs};
use crate::writer::Backend;
use crate::{diagnosis, job, verdict};

const WHOLE: &str = "whole dumps of collectives";
const PARTIAL: &str = "short rings or messages";
const LOST: &str = "lost files";

pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("COLLCHECK_FIRST_SEED").unwrap_or(0);
    first..first + number("PROPTEST_CASES").unwrap_or(usual)
}

#[test]
fn planted_faults_are_found_and_nobody_else_is_blamed() {
    let (mut wrong, mut tally) = (Vec::new(), BTreeMap::<_, [u32; 3]>::new());
    for seed in seeds(1500) {
        let (case, files) = simulate(seed);
        let found = diagnosis(&files);
        let is_sound = match case.fault {
            Fault::None => {
                found.culprits.is_empty()
                    && found.healthy != Some(false)
                    && (found.healthy.is_some() || !case.is_whole)
            }
            _ => {
                // A job in which all ranks wait in Gloo's messages leaves the dumps of a healthy one.
                let is_hidden = case.backend == Backend::Gloo && case.has_messages;
                found.culprits.iter().all(|&rank| rank == case.culprit)
                    && (!case.is_stuck || is_hidden || found.healthy != Some(true))
            }
        };
        if !is_sound {
            if wrong.is_empty() {
                println!("the files of seed {seed} are in {:?}", crate::files::folder(&files).keep());
            }
            let finding = found.findings.first().map(|finding| &finding.message);
            wrong.push(format!(
                "seed {seed}: {case:?}\n  gave {:?} {:?}: {finding:?}",
                found.healthy, found.culprits
            ));
        }
        if case.is_stuck {
            let losses = if case.is_whole && !case.has_messages {
                WHOLE
            } else if case.lost.is_empty() {
                PARTIAL
            } else {
                LOST
            };
            let [named, suspected, all] = tally.entry((losses, format!("{:?}", case.fault))).or_default();
            *named += u32::from(found.culprits == [case.culprit]);
            *suspected += u32::from(found.suspects.contains(&case.culprit));
            *all += 1;
        }
    }
    for ((losses, fault), [named, suspected, all]) in &tally {
        println!("{losses}, {fault}: {named} named and {suspected} suspected of {all}");
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
    // Accusing nobody would be sound too.
    // These are the least percentages that are named, of whole dumps and of the others without a lost file.
    for (fault, whole, partial) in [
        ("Stall", 99, 80),
        ("Skip", 99, 78),
        ("Shape", 99, 82),
        ("Swap", 99, 82),
        ("GpuError", 97, 90),
        ("Death", 45, 20),
    ] {
        for (losses, least) in [(WHOLE, whole), (PARTIAL, partial)] {
            let [named, _, all] = tally[&(losses, fault.to_owned())];
            assert!(100 * named >= least * all, "{fault} with {losses}: {named} of {all}");
        }
    }
    let [named, suspected, all] = tally[&(WHOLE, "Death".to_owned())];
    assert!(100 * (named + suspected) >= 95 * all, "{named} and {suspected} of {all}");
}

#[test]
fn logs_name_no_other_rank_unless_the_premise_of_a_hang_is_false() {
    let (mut wrong, mut tally, mut by_premise) =
        (Vec::new(), BTreeMap::<_, [u32; 2]>::new(), BTreeMap::new());
    // Each of these once had an innocent rank named.
    for seed in seeds(1500).chain([9, 88, 1823, 7532, 16253, 33896, 41357, 48615]) {
        let (case, loss, files) = simulate_logs(seed);
        let found = diagnosis(&files);
        let is_on_premise = found.assumptions.iter().any(|it| it.starts_with("the job hung"));
        let is_fair = found.culprits.iter().all(|&rank| rank == case.culprit && case.fault != Fault::None);
        let is_sound = match case.fault {
            Fault::None if loss.cut.is_none() => found.healthy == Some(true),
            Fault::None if loss.has_sign => found.healthy != Some(false),
            _ if !case.is_stuck && loss.has_sign => is_fair,
            // These are, byte for byte, the logs of a stall.
            _ if !case.is_stuck => is_fair || (is_on_premise && found.culprits == loss.cut.as_slice()),
            // A log does not show what finished.
            Fault::GpuHang | Fault::GpuError => is_fair || (is_on_premise && found.culprits.len() == 1),
            _ => is_fair,
        };
        if !is_sound {
            if wrong.is_empty() {
                println!("the files of seed {seed} are in {:?}", crate::files::folder(&files).keep());
            }
            let finding = found.findings.first().map(|finding| &finding.message);
            let (healthy, culprits) = (found.healthy, &found.culprits);
            wrong.push(format!(
                "seed {seed}: {case:?} {loss:?}\n  gave {healthy:?} {culprits:?}: {finding:?}"
            ));
        }
        if !is_fair {
            let end = if case.is_stuck { "stopped on a GPU" } else { "finished" };
            *by_premise.entry((end, loss.cut.is_some())).or_insert(0u32) += 1;
        }
        if case.is_stuck {
            let [named, all] = tally.entry((loss.cut.is_some(), format!("{:?}", case.fault))).or_default();
            *named += u32::from(found.culprits == [case.culprit]);
            *all += 1;
        }
    }
    let logs = |is_cut: bool| if is_cut { "one log cut" } else { "whole logs" };
    for ((is_cut, fault), [named, all]) in &tally {
        println!("{}, {fault}: {named} named of {all}", logs(*is_cut));
    }
    for ((end, is_cut), jobs) in by_premise {
        println!("{}, {end}: another rank named in {jobs}, on the stated premise", logs(is_cut));
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
    for (fault, least) in [("Stall", 70), ("Skip", 80), ("Shape", 90), ("Swap", 80)] {
        let [named, all] = tally[&(false, fault.to_owned())];
        assert!(100 * named >= least * all, "{fault}: {named} of {all}");
    }
}

/// Where another rank's fault leaves the very same files, to name the planted one would be a guess.
#[test]
fn most_culprits_that_go_unnamed_have_a_twin() {
    let mut tally = BTreeMap::<_, [u32; 2]>::new();
    for seed in seeds(400) {
        let (case, files) = simulate(seed);
        if case.is_stuck && case.lost.is_empty() && diagnosis(&files).culprits.is_empty() {
            let [twins, all] = tally.entry(format!("{:?}", case.fault)).or_default();
            *twins += u32::from(Plan::new(seed).twin().is_some());
            *all += 1;
        }
    }
    for (fault, [twins, all]) in &tally {
        println!("{fault}: {twins} of {all} unnamed culprits have a twin");
    }
    for fault in ["Death", "GpuHang"] {
        let [twins, all] = tally[fault];
        assert!(3 * twins >= 2 * all, "{fault}: {twins} of {all}");
    }
}

/// Each once had an innocent rank named, through a short ring or a lost file.
#[test]
fn hard_cases_name_no_other_rank() {
    for seed in [
        6348, 10416, 11154, 34101, 30222, 42295, 20466, 21036, 32766, 44592, 6116, 6327, 18013, 752, 2267,
        2444, 2554, 2642, 3805, 15732, 15879, 26414, 27371, 39009, 39800, 3609, 4811, 5391, 5782, 6476, 6772,
        7124, 4213, 8276, 9319, 9491, 9984, 11881, 17829, 32515,
    ] {
        let (case, files) = simulate(seed);
        assert!(diagnosis(&files).culprits.iter().all(|&rank| rank == case.culprit), "{seed}: {case:?}");
    }
}

#[test]
fn every_import_loads_and_a_healthy_job_stays_sound() {
    for seed in seeds(300) {
        let (case, files) = simulate(seed);
        match collcheck_trace::import::import(&mut job(&files)) {
            Err(problem) => {
                assert!(problem.message.contains("has no call"), "seed {seed}: {}", problem.message)
            }
            Ok(_) if case.fault == Fault::None => {
                let verdict = verdict(&files);
                // The calls of a rank whose dump is lost are guessed.
                let sound = if case.lost.is_empty() {
                    collcheck::Verdict::Safe
                } else {
                    collcheck::Verdict::Inconclusive
                };
                assert!(
                    [sound, collcheck::Verdict::MayHang].contains(&verdict),
                    "seed {seed}: {verdict} for {case:?}"
                );
            }
            Ok(_)
                if case.is_whole
                    && matches!(case.fault, Fault::Stall | Fault::Shape)
                    && !case.has_messages
                    && case.smallest_group > 2 =>
            {
                assert_ne!(verdict(&files), collcheck::Verdict::Safe, "seed {seed}: {case:?}");
            }
            Ok(_) => {}
        }
    }
}
