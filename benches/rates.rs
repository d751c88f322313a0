//! The measurements that need a clock inside the process. `benches/run` runs this and reads the JSON
//! object that it prints.

use std::hint::black_box;
use std::time::Instant;

use collcheck::{Schedule, Verdict};
use collcheck_generate::{BATCH, Mix, generate, verdicts};
use serde_json::{Value, json};

const RANKS: usize = 8;
const RANK_BYTES: usize = 64 << 20;

fn timed<T>(seconds: &mut f64, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *seconds += start.elapsed().as_secs_f64();
    result
}

fn least(repeats: usize, mut work: impl FnMut()) -> f64 {
    let mut seconds = vec![0.0; repeats];
    seconds.iter_mut().for_each(|seconds| timed(seconds, &mut work));
    seconds.into_iter().fold(f64::INFINITY, f64::min)
}

/// One all-reduce is a run with many less a run with none, since both fill the buffers first.
fn all_reduce(dtype: &str, element_bytes: usize, output: &str) -> Value {
    const CALLS: usize = 16;
    let count = RANK_BYTES / element_bytes;
    let run = |calls: usize| {
        let other = if output == "y" { count } else { 0 };
        let text = format!(
            "ranks {RANKS}; buffer x {dtype} {count}; buffer y {dtype} {other}\n\
             for k in 0..{calls} {{ all_reduce world count={count} in=x out={output} }}"
        );
        let schedule = Schedule::parse(&text).unwrap();
        least(3, || assert!(schedule.run().unwrap().finished()))
    };
    let reduce = (run(CALLS) - run(0)) / CALLS as f64;
    let (from, mut to) = (vec![1u8; RANKS * RANK_BYTES], vec![2u8; RANKS * RANK_BYTES]);
    let copy = least(8, || black_box(&mut to).copy_from_slice(black_box(&from)));
    json!({ "all_reduce_s": reduce, "copy_s": copy })
}

/// Seeds 0 and up of `mix`, on one thread: for the verdict alone, and again through the text for a whole report.
fn small_schedules(mix: &Mix) -> Value {
    const SCHEDULES: u64 = 20_000;
    let (mut lines, mut found, mut alone, mut reported) = (0, Vec::new(), 0.0, 0.0);
    for seeds in Vec::from_iter(0..SCHEDULES).chunks(BATCH) {
        let batch = || Vec::from_iter(seeds.iter().map(|&seed| generate(seed, mix)));
        found.extend(timed(&mut alone, || verdicts(&batch()).unwrap()));
    }
    for (seed, expected) in (0..SCHEDULES).zip(found) {
        let (text, fault, verdict) = timed(&mut reported, || {
            let generated = generate(seed, mix);
            let text = generated.text();
            let verdict = Schedule::parse(&text).unwrap().check().unwrap().verdict();
            (text, generated.fault, verdict)
        });
        assert!(fault.is_some() || verdict == Verdict::Safe, "seed {seed}");
        assert_eq!(verdict, expected, "seed {seed}");
        lines += text.lines().count();
    }
    json!({
        "schedules": SCHEDULES, "lines": lines, "verdicts_s": alone, "reports_s": reported,
        "plain_flags": plain_flags(),
    })
}

/// Those with which `gen` has the plain default mix.
fn plain_flags() -> Vec<String> {
    let (all, plain) = (Mix::default(), Mix::default().plain());
    let without = all.features.difference(&plain.features).map(|feature| format!("--without={feature}"));
    let faults = plain.faults.iter().map(|fault| format!("--fault={fault}"));
    without.chain(faults).chain([format!("--fault-percent={}", plain.fault_percent)]).collect()
}

fn main() {
    let output = std::env::args().nth(2).unwrap_or_default();
    let figures = match std::env::args().nth(1).as_deref() {
        Some("f32") => all_reduce("f32", 4, &output),
        Some(dtype @ ("bf16" | "f16")) => all_reduce(dtype, 2, &output),
        Some("default") => small_schedules(&Mix::default().plain()),
        Some("least") => small_schedules(&Mix { ranks: 2..=2, size: 2, ..Mix::default().plain() }),
        _ => return eprintln!("run this through `benches/run`"),
    };
    println!("{figures}");
}
