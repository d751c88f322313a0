//! Random pairs against `run`. Each step of a pair is written in two ways that are the same by
//! NCCL's definitions, and then one step may be changed.

use collcheck::{Run, RunOptions, Schedule, Value};
use collcheck_sim::run::Seeded;

const BUFFERS: [&str; 3] = ["x", "y", "z"];
const LEN: usize = 24;
const OPS: [&str; 5] = ["sum", "prod", "min", "max", "avg"];
const COMMS: [&str; 5] = ["world", "row", "column", "backward", "solo"];

#[derive(Clone, Copy, Debug)]
struct Step {
    kind: usize,
    comm: &'static str,
    op: &'static str,
    count: usize,
    root: usize,
    buffers: (usize, usize),
    offsets: (usize, usize),
}

impl Step {
    fn new(dice: &mut Seeded, ops: &[&'static str]) -> Self {
        let from = dice.below(3);
        Self {
            kind: dice.below(9).saturating_sub(2),
            comm: COMMS[dice.below(8).saturating_sub(3)],
            op: ops[dice.below(ops.len())],
            count: 1 + dice.below(3),
            root: dice.below(6),
            buffers: (from, (from + 1 + dice.below(2)) % 3),
            offsets: (dice.below(3) * dice.below(3), dice.below(3) * dice.below(3)),
        }
    }

    fn changed(self, dice: &mut Seeded, ops: &[&'static str]) -> Self {
        let other = Self::new(dice, ops);
        match dice.below(6) {
            0 => Self { comm: other.comm, ..self },
            1 => Self { op: other.op, root: other.root, ..self },
            2 => Self { count: other.count, ..self },
            3 => Self { offsets: (other.offsets.0, self.offsets.1), ..self },
            4 => Self { offsets: (self.offsets.0, other.offsets.1), ..self },
            _ => other,
        }
    }

    /// `t` is scratch memory, and `zeros` is never written.
    fn text(self, style: usize, is_float: bool) -> String {
        let Self { comm: c, op, count: n, .. } = self;
        let from = |shift: &str| format!("{}[{} + {shift}..]", BUFFERS[self.buffers.0], self.offsets.0);
        let to = |shift: &str| format!("{}[{} + {shift}..]", BUFFERS[self.buffers.1], self.offsets.1);
        let taken =
            |a: &str, b: &str| format!("{}[{1} + {a}..{1} + {b}]", BUFFERS[self.buffers.0], self.offsets.0);
        let (i, o, root, all) =
            (from("0"), to("0"), format!("({} % {c}.size)", self.root), format!("({n} * {c}.size)"));
        let (part, even) = (format!("{n} * p"), format!("[{n} for p in 0..{c}.size]"));
        let each = |body: String| format!("for p in 0..{c}.size {{ {body} }}");
        match (self.kind, style % 4) {
            (0, 1) => format!(
                "reduce {c} count={all} op={op} root={root} in={i} out=t; broadcast {c} count={all} root={root} in=t out={o}"
            ),
            (0, 2) => format!(
                "reduce_scatter {c} count={n} op={op} in={i} out=t; all_gather {c} count={n} in=t out={o}"
            ),
            (0, 3) if c == "world" && (op != "avg" || is_float) => {
                format!(
                    "all_reduce row count={all} op={op} in={i} out=t; all_reduce column count={all} op={op} in=t out={o}"
                )
            }
            (0, _) => format!("all_reduce {c} count={all} op={op} in={i} out={o}"),
            (1, 1) => each(format!("broadcast {c} count={n} root=p in={i} out={}", to(&part))),
            (1, 2) => format!(
                "gather {c} count={n} root={root} in={i} out=t; broadcast {c} count={all} root={root} in=t out={o}"
            ),
            (1, 3) => format!(
                "copy from=zeros to=t; copy from={} to=t[{n} * {c}.rank..]; all_reduce {c} count={all} in=t out={o}",
                taken("0", &n.to_string())
            ),
            (1, _) => format!("all_gather {c} count={n} in={i} out={o}"),
            (2, 1) => each(format!("scatter {c} count={n} root=p in={i} out={}", to(&part))),
            (2, 2) => format!("all_to_all_v {c} send_counts={even} recv_counts={even} in={i} out={o}"),
            (2, _) => format!("all_to_all {c} count={n} in={i} out={o}"),
            (3, 1) => each(format!("reduce {c} count={n} op={op} root=p in={} out={o}", from(&part))),
            (3, 2) => format!("reduce_scatter_v {c} counts={even} op={op} in={i} out={o}"),
            (3, 3) => format!(
                "all_reduce {c} count={all} op={op} in={i} out=t; copy from=t[{n} * {c}.rank..{n} * {c}.rank + {n}] to={o}"
            ),
            (3, _) => format!("reduce_scatter {c} count={n} op={op} in={i} out={o}"),
            (4, 0 | 1) => format!("broadcast {c} count={all} root={root} in={i} out={o}"),
            (4, _) => format!(
                "group {{ if {c}.rank == {root} {{ {} }}; recv {c} count={all} peer={root} out={o} }}",
                each(format!("send {c} count={all} peer=p in={i}"))
            ),
            (5, 0 | 1) => format!("copy from={} to={o}", taken("0", &all)),
            (5, _) => {
                format!("copy from={} to={}; copy from={} to={o}", taken("1", &all), to("1"), taken("0", "1"))
            }
            (_, style) => {
                let (setup, read) = match style {
                    0 | 1 => (String::new(), taken("0", &all)),
                    2 => (String::new(), format!("{}, {}", taken("0", "1"), taken("1", &all))),
                    _ => (format!("copy from={} to=t[2..]; ", taken("0", &all)), format!("t[2..2 + {all}]")),
                };
                // The salt lets each run try another function.
                format!(
                    "{setup}compute tag=f[{}] read=[salt, {read}] write=t[..5]; copy from=t[..5] to={o}",
                    self.root % 2
                )
            }
        }
    }
}

struct Pair {
    ranks: u32,
    dtype: &'static str,
    contents: [&'static str; 3],
    bodies: [String; 2],
    is_changed: bool,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let dice = &mut Seeded::new(seed);
        let dtype = ["i64", "i32", "u8", "f64"][dice.below(4)];
        let ops = Vec::from_iter((0..1 + dice.below(3)).map(|_| OPS[dice.below(5)]));
        let mut steps = Vec::from_iter((0..1 + dice.below(6)).map(|_| Step::new(dice, &ops)));
        let body = |steps: &[Step], dice: &mut Seeded| -> String {
            steps.iter().map(|step| step.text(dice.below(4), dtype == "f64") + "\n").collect()
        };
        let (first, is_changed) = (body(&steps, dice), dice.below(3) > 0);
        if is_changed {
            let which = dice.below(steps.len());
            steps[which] = steps[which].changed(dice, &ops);
        }
        let given = ["", "", "", "", "= 0", "= 1", "= rank + 1", "= (i * 3 + rank) % 4", "= i / 5"];
        let contents = [(); 3].map(|()| given[dice.below(given.len())]);
        Self {
            ranks: [4, 6][dice.below(2)],
            dtype,
            contents,
            bodies: [first, body(&steps, dice)],
            is_changed,
        }
    }

    /// With a seed, the inputs are spread over their whole dtype, so that sums wrap.
    fn schedule(&self, side: usize, wide: Option<u64>) -> Schedule {
        let Self { ranks, dtype, .. } = self;
        let mut text = format!(
            "ranks {ranks}; comm row = split rank / 2; comm column = split rank % 2; comm solo = split rank
             comm backward = [ranks - 1 - p for p in 0..ranks]
             buffer salt i64 8; buffer t{side} {dtype} {LEN}; buffer zeros {dtype} {LEN} = 0\n"
        );
        for (k, (name, contents)) in (0..).zip(BUFFERS.iter().zip(self.contents)) {
            let spread = wide.filter(|_| contents.is_empty()).map(|seed| {
                let dice = &mut Seeded::new(3 * seed + k);
                let mut value = || {
                    (dice.below(usize::MAX) as i64 / 2 * 2) >> if *dtype == "f64" { 61 } else { 0 }
                        | (dice.below(8) > 0) as i64
                };
                format!("= {:?}[rank * {LEN} + i]", Vec::from_iter((0..6 * LEN).map(|_| value())))
            });
            text += &format!("buffer {name} {dtype} {LEN} {}\n", spread.as_deref().unwrap_or(contents));
        }
        Schedule::parse(&(text + &rename_scratch(&self.bodies[side], side))).unwrap()
    }

    fn runs(&self, trial: u64) -> [Run; 2] {
        [0, 1].map(|side| {
            let run = self
                .schedule(side, (trial % 2 == 1).then_some(trial))
                .run_with(&RunOptions::new().data_seed(trial).seed(trial))
                .unwrap();
            assert!(run.finished(), "{run}");
            run
        })
    }
}

/// Each schedule has scratch memory of its own, which is then not compared.
fn rename_scratch(body: &str, side: usize) -> String {
    let words = body.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    words
        .map(|word| {
            if word.len() == 2 && word.starts_with('t') {
                word.replacen('t', &format!("t{side}"), 1)
            } else {
                word.to_owned()
            }
        })
        .collect()
}

/// Floats count as the same within their rounding, or where a run overflowed.
fn is_same(a: Value, b: Value) -> bool {
    match (a, b) {
        (Value::Float(a), Value::Float(b)) => {
            !(a - b).is_finite() || (a - b).abs() <= 1e-9 * a.abs().max(b.abs()).max(1.0)
        }
        _ => a == b,
    }
}

#[test]
fn answers_agree_with_runs() {
    let pairs = std::env::var("PROPTEST_CASES").map_or(600, |cases| cases.parse().unwrap());
    let (mut proved, mut refuted, mut confirmed, mut undecided) = (0, 0, 0, 0);
    for seed in 0..pairs {
        let pair = Pair::new(seed);
        let [first, second] = [0, 1].map(|side| pair.schedule(side, None));
        let found = first.equiv(&second).unwrap();
        let story = || format!("seed {seed}\n{first}\n{second}\n{found}");
        assert!(pair.is_changed || found.equivalent() == Some(true), "{}", story());
        // A `compute` in a run sees how a float was rounded.
        let is_comparable = pair.dtype != "f64"
            || !pair
                .bodies
                .iter()
                .any(|body| body.contains("compute") && (body.contains("avg") || body.contains("prod")));
        for runs in
            (0..4).filter(|_| is_comparable && found.equivalent().is_some()).map(|trial| pair.runs(trial))
        {
            for (name, rank) in BUFFERS.iter().flat_map(|&name| (0..pair.ranks).map(move |rank| (name, rank)))
            {
                let [a, b] = runs.each_ref().map(|run| run.values(name, rank).unwrap());
                for k in (0..LEN as u64).filter(|&k| !is_same(a[k as usize], b[k as usize])) {
                    let is_reported = found.differences().iter().any(|difference| {
                        difference.buffer == name
                            && difference.ranks.contains(&rank)
                            && (difference.start..difference.end).contains(&k)
                    });
                    let is_cut_short = found.to_string().contains("may differ too")
                        || found.to_string().contains("no input was found");
                    assert!(
                        is_reported || is_cut_short,
                        "rank {rank}, {name}[{k}] differs in a run: {}",
                        story()
                    );
                }
            }
        }
        match found.differences().first() {
            Some(difference) => {
                let shows = |runs: [Run; 2]| {
                    let [a, b] = runs.map(|run| {
                        run.values(&difference.buffer, difference.rank).unwrap()[difference.element as usize]
                    });
                    !is_same(a, b)
                };
                refuted += 1;
                let is_confirmed = (0..2000).any(|trial| shows(pair.runs(trial)));
                confirmed += u64::from(is_confirmed);
                // A run's `compute` writes only small numbers, and may show nothing.
                assert!(
                    is_confirmed || pair.bodies.iter().any(|body| body.contains("compute")),
                    "no run shows it: {}",
                    story()
                );
            }
            None if found.equivalent() == Some(true) => proved += 1,
            None => {
                assert!(found.equivalent().is_none(), "{}", story());
                undecided += 1;
            }
        }
    }
    println!(
        "{pairs} pairs: {proved} proved, {refuted} refuted ({confirmed} shown by a run), {undecided} undecided"
    );
    assert!(proved > pairs / 3 && confirmed > pairs / 4 && refuted - confirmed + undecided <= pairs / 100);
}
