//! The generator, through its library and through `collcheck gen`.

use std::collections::BTreeMap;
use std::process::{Command, Output};

use collcheck::{DType, FindingKind, ReduceOp, Schedule, Value, Verdict};
use collcheck_generate::{Coverage, Fault, Feature, Mix, generate};
use collcheck_sim::Verb;

const FLOATS: [DType; 6] = [DType::F8E4M3, DType::F8E5M2, DType::Bf16, DType::F16, DType::F32, DType::F64];

/// Small counts, so that many seeds are quick.
fn quick() -> Mix {
    Mix { max_count: 40, ..Mix::default() }
}

fn text(seed: u64, mix: &Mix) -> String {
    generate(seed, mix).text()
}

fn verdict(text: &str) -> Verdict {
    Schedule::parse(text)
        .and_then(|schedule| schedule.check())
        .unwrap_or_else(|e| panic!("{e}\n{text}"))
        .verdict()
}

/// Every buffer on every rank, if the run finishes.
fn values(text: &str) -> Option<Vec<Vec<Value>>> {
    let run = Schedule::parse(text).unwrap().run().unwrap();
    let names = text.lines().filter_map(|line| line.strip_prefix("buffer ")?.split(' ').next());
    let buffers = names.flat_map(|name| (0..).map_while(|rank| run.values(name, rank)).collect::<Vec<_>>());
    run.finished().then(|| buffers.collect())
}

fn collcheck(args: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_collcheck")).args(args.split_whitespace()).output().unwrap()
}

fn stdout(args: &str) -> String {
    let output = collcheck(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_schedule_without_a_fault_is_safe() {
    use Feature::{Graphs, Grows, Memory, NoMixing, Revokes, Windows};
    let mixes = [
        (900, quick()),
        (250, Mix { wanted: [Graphs, NoMixing, Windows, Revokes, Grows, Memory].into(), ..quick() }),
        (150, Mix { ranks: 1..=1, ..quick() }),
        (100, Mix { ranks: 5..=9, size: 30, ..quick() }),
        (3, Mix { ranks: 64..=64, ..quick() }),
    ];
    for (seeds, mix) in mixes {
        for seed in 0..seeds {
            let text = text(seed, &Mix { fault_percent: 0, ..mix.clone() });
            let bare: String =
                text.split_inclusive('\n').filter(|line| !line.starts_with("assume ")).collect();
            assert_eq!(verdict(&bare), Verdict::Safe, "\n{text}");
        }
    }
}

#[test]
fn generated_text_is_canonical() {
    let mut mix = Mix { ranks: 1..=5, ..Mix::default() };
    mix.features.insert(Feature::FreeFloats);
    for generated in (0..1000).map(|seed| generate(seed, &mix)) {
        assert_eq!(generated.text(), generated.ast().to_string());
    }
}

#[test]
fn the_verdict_without_the_text_is_that_of_the_text() {
    let mut met = BTreeMap::new();
    let faulty = Mix { fault_percent: 90, ..Mix::default() };
    for (seeds, mix) in [(1500, faulty.clone()), (60, Mix { ranks: 9..=12, ..faulty })] {
        let batch = Vec::from_iter((0..seeds).map(|seed| generate(seed, &mix)));
        for (generated, direct) in batch.iter().zip(collcheck_generate::verdicts(&batch).unwrap()) {
            let text = generated.text();
            assert_eq!(direct, verdict(&text), "\n{text}");
            *met.entry(direct.to_string()).or_insert(0) += 1;
        }
    }
    assert!(["safe", "may-hang", "hangs", "invalid"].iter().all(|&verdict| met[verdict] > 50), "{met:?}");
}

#[test]
fn a_survey_counts_the_verdict_of_each_schedule_that_it_saves() {
    // Several batches with patterns and a last one that is short; and schedules too large for batches.
    for (count, flags) in [(230, ""), (6, "--ranks 16")] {
        let folder = tempfile::tempdir().unwrap();
        let out = folder.path().display();
        let output = collcheck(&format!("gen --seed 7 --count {count} {flags} --out {out} --format json"));
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut expected = BTreeMap::new();
        for seed in 7..7 + count {
            let text = std::fs::read_to_string(folder.path().join(format!("seed-{seed}.sched"))).unwrap();
            *expected.entry(verdict(&text).to_string()).or_insert(0) += 1;
        }
        assert_eq!(report["coverage"]["verdicts"], serde_json::json!(expected));
    }
}

#[test]
fn a_survey_refuses_a_schedule_whose_text_it_needs_and_cannot_read() {
    let output =
        collcheck("gen --ranks 64 --size 1000 --calls all_to_all_v --with shared-thread --seed 1 --count 1");
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("limit of 32 MiB"));
}

#[test]
fn the_default_mix_reaches_all_that_it_allows() {
    let mut mix = Mix { fault_percent: 70, ..Mix::default() };
    mix.features.insert(Feature::FreeFloats);
    let mut coverage = Coverage::new(&mix);
    (0..500).for_each(|seed| coverage.add(&generate(seed, &mix)));
    let sections: BTreeMap<String, BTreeMap<String, u64>> =
        serde_json::from_value(serde_json::to_value(&coverage).unwrap()).unwrap();
    assert_eq!((sections["dtypes"].len(), sections["calls"].len()), (12, 12));
    assert!(sections.values().flat_map(BTreeMap::values).all(|&count| count >= 5), "{coverage}");
    // Each seed switches some features off.
    assert!(sections["features"].values().all(|&count| count < 450), "{coverage}");
}

#[test]
fn what_is_switched_off_stays_out() {
    let words = [
        (Feature::Splits, "= split "),
        (Feature::Nonblocking, "poll "),
        (Feature::Init, "init "),
        (Feature::Destroy, "destroy "),
        (Feature::Streams, "stream="),
        (Feature::Events, "record "),
        (Feature::HostSyncs, "sync"),
        (Feature::HostBarriers, "host_barrier "),
        (Feature::Groups, "group {"),
        (Feature::Compute, "compute "),
        (Feature::Copy, "copy "),
        (Feature::PrivateMemory, "dtype="),
        (Feature::Tags, "tag="),
        (Feature::ZeroCounts, "count=0"),
        (Feature::Assumptions, "assume "),
        (Feature::Threads, "spawn "),
        (Feature::SharedThread, "shared_thread "),
        (Feature::Timeouts, "timeout="),
        (Feature::Finalize, "finalize "),
        (Feature::Aborts, "abort "),
        (Feature::Shrinks, "= shrink "),
        (Feature::Crashes, "crash"),
        (Feature::Graphs, "replay "),
        (Feature::NoMixing, "mixing=0"),
        (Feature::Windows, "register "),
        (Feature::Revokes, "revoke "),
        (Feature::Grows, "= grow "),
        (Feature::Memory, "free "),
    ];
    for &feature in Feature::ALL {
        let mut mix = quick();
        mix.features.remove(&feature);
        let word = words.iter().find(|(named, _)| *named == feature).map(|(_, word)| word);
        let with = Mix { wanted: [feature].into(), ..quick() };
        assert!(word.is_none_or(|word| (0..20).any(|seed| text(seed, &with).contains(word))), "{feature}");
        for generated in (0..40).map(|seed| generate(seed, &mix)) {
            let text = generated.text();
            assert!(!generated.features().contains(&feature), "{feature}\n{text}");
            assert!(
                word.is_none_or(|word| !text.replace("async-host", "").contains(word)),
                "{feature}\n{text}"
            );
            assert!(generated.fault.is_some() || verdict(&text) == Verdict::Safe, "{feature}\n{text}");
        }
    }
}

#[test]
fn each_schedule_has_a_feature_that_was_asked_for() {
    let mix = Mix { wanted: [Feature::Graphs, Feature::Windows].into(), ..quick() };
    for text in (0..60).map(|seed| text(seed, &mix)) {
        assert!(text.contains("begin_capture ") || text.contains("register "), "{text}");
    }
}

#[test]
fn the_narrowest_mixes_still_communicate() {
    for (verb, ranks) in Mix::calls().flat_map(|verb| [(verb, 2), (verb, 3)]) {
        let mix = Mix {
            ranks: ranks..=ranks,
            size: 1,
            max_count: 1,
            features: [Feature::Lists, Feature::OneMember].into(),
            calls: [verb].into(),
            dtypes: [DType::F8E5M2].into(),
            ops: [ReduceOp::Avg].into(),
            ..Mix::default()
        };
        for text in (0..12).map(|seed| text(seed, &mix)) {
            assert!(text.contains(verb.name()) || (verb == Verb::Send && text.contains("recv")), "{text}");
            assert_ne!(verdict(&text), Verdict::Inconclusive);
        }
    }
}

#[test]
fn each_fault_has_its_effect() {
    let least_of_100 = [
        (Fault::Swap, &[("hangs", 15), ("may-hang", 30)][..]),
        (Fault::Skip, &[("hangs", 40), ("may-hang", 10)]),
        (Fault::Regroup, &[("may-hang", 50)]),
        (Fault::Argument, &[(FindingKind::Mismatch.name(), 70)]),
        (Fault::DropWait, &[(FindingKind::Race.name(), 50)]),
        (Fault::DropPoll, &[(FindingKind::Misuse.name(), 70)]),
        (Fault::LateJoin, &[("may-hang", 25)]),
        (Fault::Edge, &[("safe", 50), ("may-hang", 6), ("hangs", 6)]),
        (Fault::LoneCapture, &[("may-hang", 25)]),
        (Fault::SkipReplay, &[("hangs", 35)]),
        (Fault::WrongGraph, &[("hangs", 20), (FindingKind::Mismatch.name(), 25)]),
        (Fault::PlainCalls, &[(FindingKind::Mismatch.name(), 60)]),
        (Fault::LiveGraph, &[("hangs", 70)]),
        (Fault::DropWaitSignal, &[(FindingKind::Race.name(), 60)]),
        (Fault::DropBackSignal, &[(FindingKind::Race.name(), 30)]),
        (Fault::WaitFirst, &[("hangs", 70)]),
        (Fault::SwapWindows, &[(FindingKind::Mismatch.name(), 70)]),
        (Fault::DropRecordStream, &[(FindingKind::Race.name(), 50)]),
        (Fault::EarlyRevoke, &[(FindingKind::Misuse.name(), 90)]),
        (Fault::EarlyGrow, &[(FindingKind::Misuse.name(), 50)]),
    ];
    for (fault, wanted) in least_of_100 {
        let mix = Mix { fault_percent: 100, faults: [fault].into(), ..quick() };
        let mut seen: BTreeMap<String, u32> = BTreeMap::new();
        let seeds: u32 =
            if fault == Fault::Edge || Mix::default().plain().faults.contains(&fault) { 50 } else { 25 };
        for generated in (0..u64::from(seeds)).map(|seed| generate(seed, &mix)) {
            assert_eq!(generated.fault, Some(fault));
            let report = Schedule::parse(&generated.text()).unwrap().check().unwrap();
            let effect = match report.verdict() {
                Verdict::Invalid => report.findings()[0].kind.name().to_owned(),
                verdict => verdict.to_string(),
            };
            *seen.entry(effect).or_default() += 100 / seeds;
        }
        assert!(wanted.iter().all(|(effect, least)| seen.get(*effect) >= Some(least)), "{fault}: {seen:?}");
    }
}

/// How many of the schedules leave other values once `change` has rewritten them.
fn differing(seeds: u64, mix: &Mix, change: impl Fn(&str) -> String) -> usize {
    let texts = (0..seeds).map(|seed| text(seed, mix)).filter(|text| verdict(text) != Verdict::Invalid);
    texts.filter(|text| values(text) != values(&change(text))).count()
}

fn float_mix() -> Mix {
    let mut mix = Mix { dtypes: FLOATS.into(), size: 16, max_count: 20, fault_percent: 50, ..Mix::default() };
    mix.features.remove(&Feature::Compute);
    mix
}

#[test]
fn no_float_result_rounds() {
    let widen = |text: &str| {
        FLOATS
            .iter()
            .fold(text.to_owned(), |text, dtype| text.replace(dtype.name(), "f64"))
            .replace("bf64", "f64")
    };
    // A third is rounded in every dtype, so averages are taken over one member or two.
    let mut mixes = [Mix { ranks: 2..=9, ..float_mix() }, Mix { ranks: 2..=2, ..float_mix() }];
    mixes[0].ops.remove(&ReduceOp::Avg);
    for mut mix in mixes {
        assert_eq!(differing(400, &mix, widen), 0);
        mix.features.insert(Feature::FreeFloats);
        assert!(differing(100, &mix, widen) >= 10);
    }
}

#[test]
fn the_order_of_members_does_not_show_in_float_results() {
    let mut mix =
        Mix { ranks: 3..=9, calls: [Verb::AllReduce].into(), fault_percent: 0, ..float_mix() }.plain();
    mix.features.retain(|feature| ![Feature::Splits, Feature::Lists].contains(feature));
    mix.features.insert(Feature::Compute);
    // The simulator folds in the order of the members, and an all-reduce has no other use for it.
    let reorder = |text: &str| {
        let odd_first = "\ncomm other = [(k < ranks / 2) * (2 * k + 1) + (k >= ranks / 2) * (ranks - 1 - k) * 2 for k in 0..ranks]\n";
        text.replace("world", "other").replacen('\n', odd_first, 1)
    };
    assert_eq!(differing(400, &mix, reorder), 0);
    mix.features.insert(Feature::FreeFloats);
    assert!(differing(100, &mix, reorder) >= 20);
}

#[test]
fn free_floats_stay_finite() {
    let mut mix = Mix { ranks: 2..=9, ..float_mix() };
    mix.features.insert(Feature::FreeFloats);
    for text in (0..200).map(|seed| text(seed, &mix)).filter(|text| verdict(text) == Verdict::Safe) {
        let all = values(&text).unwrap().concat();
        assert!(all.iter().all(|value| matches!(value, Value::Float(value) if value.is_finite())), "{text}");
    }
}

/// A seed in a bug report must mean the same everywhere. Change these only on purpose.
#[test]
fn seeds_keep_their_meaning() {
    insta::assert_snapshot!(stdout("gen --seed 12 --size 4 --ranks 3"));
    let all: String = (0..200).chain([u64::MAX]).map(|seed| text(seed, &Mix::default())).collect();
    let fnv1a = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    insta::assert_snapshot!("digest", format!("{:016x}", all.bytes().fold(0xcbf2_9ce4_8422_2325, fnv1a)));
}

#[test]
fn the_first_line_reproduces_the_schedule() {
    let flags =
        "--ops max,sum --dtypes i8,f16 --calls send,reduce --free-floats --with graphs --without tags,copy";
    for flags in
        ["", flags, "--ranks 3-5 --size 4 --max-count 7 --fault skip,swap", "--fault skip --fault-percent 30"]
    {
        let first = stdout(&format!("gen --seed 3 {flags}"));
        assert_eq!(stdout(first.lines().next().unwrap().strip_prefix("# collcheck ").unwrap()), first);
    }
}

#[test]
fn json_is_the_same_schedule() {
    let (text, json) = (stdout("gen --seed 4"), stdout("gen --seed 4 --format json"));
    assert_eq!(Schedule::from_json(&json).unwrap(), Schedule::parse(&text).unwrap());
}

#[test]
fn many_are_saved_and_counted() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("new");
    let report =
        stdout(&format!("gen --seed 10 --count 5 --max-count 9 --format json --out {}", out.display()));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let verdicts = report["coverage"]["verdicts"].as_object().unwrap();
    assert_eq!(verdicts.values().map(|count| count.as_u64().unwrap()).sum::<u64>(), 5);
    assert_eq!((&report["format"], &report["schedules"]), (&1.into(), &5.into()));
    assert_eq!(out.read_dir().unwrap().count(), 5);
    assert_eq!(
        std::fs::read_to_string(out.join("seed-14.sched")).unwrap(),
        stdout("gen --seed 14 --max-count 9")
    );
}

#[test]
fn bad_flags_are_refused_with_the_reason() {
    let cases = [
        ("--ranks 0", "from 1 to 64 ranks"),
        ("--ranks 5-2", "range of ranks is empty"),
        ("--ranks two", "such as 2-8"),
        ("--size 0", "must be from 1 to 1000"),
        ("--max-count 0", "at least 1"),
        ("--fault typo", "drop-wait"),
        ("--with graphs --without graphs", "switched off"),
        ("--with windows --ranks 1", "no place for a feature"),
        ("--fault swap --ranks 1", "no place for the fault"),
        ("--fault drop-poll --without nonblocking", "no place for the fault"),
    ];
    for (flags, reason) in cases {
        let output = collcheck(&format!("gen {flags}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(reason), "{flags}: {message}");
    }
}
