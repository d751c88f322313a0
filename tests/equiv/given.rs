//! Buffers with given contents.

use crate::{differ, equiv, same, undecided};

fn billion(dtype: &str, contents: &str) -> String {
    format!("buffer x {dtype} 1_000_000_000 = {contents}\n")
}

#[test]
fn contents_are_compared_by_value() {
    let pairs = [
        ("rank * 10 + i", "i + 5 * rank + rank * 5"),
        ("(i + 1) * (i + 1)", "i * i + 2 * i + 1"),
        ("i % 7", "i - i / 7 * 7"),
        ("i % 1_000_003", "(i + 1_000_003) % 1_000_003"),
        ("min(i, 123_456_789)", "[i, 123_456_789][i > 123_456_789]"),
        ("[3, 5][i % 2]", "3 + 2 * (i % 2)"),
        ("i / 1000 / 1000", "i / 1_000_000"),
        ("0", "i * 0 + (i < 0)"),
    ];
    for (one, other) in pairs {
        for dtype in ["i64", "u8", "f32"] {
            let sum = "all_reduce world count=1_000_000_000 in=x out=x";
            same("ranks 3", &(billion(dtype, one) + sum), &(billion(dtype, other) + sum));
        }
    }
    same("ranks 2", "buffer x i32 4 = [0, 1, 2, 3]", "buffer x i32 4 = i");
    same("ranks 2", "buffer x i32 9 = sum([k for k in 0..i + 1])", "buffer x i32 9 = i * (i + 1) / 2");
}

#[test]
fn contents_wrap_and_round() {
    same("ranks 1", &billion("u8", "i"), &billion("u8", "i % 256"));
    same("ranks 1", "buffer x f16 4 = 2048", "buffer x f16 4 = 2049");
    same("ranks 1", "buffer x f16 4 = 70000 + i", "buffer x f16 4 = 80000");
    differ(
        "ranks 1",
        "buffer x f16 4 = 60000",
        "buffer x f16 4 = 80000",
        "rank 0, x[0..4]: holds inf, not 60000",
    );
}

#[test]
fn one_element_in_a_billion_is_found() {
    let other = billion("i64", "i + (i == 765_432_100)");
    differ(
        "ranks 2",
        &billion("i64", "i"),
        &other,
        "ranks 0 and 1, x[765432100..765432101]: holds 765432101, not 765432100",
    );
    let read = |name, contents| {
        format!("buffer {name} i64 1_000_000_000 = {contents}; compute tag=f read={name} write=y")
    };
    let (first, second) = (read("a", "i"), read("b", "i + (i == 765_432_100)"));
    assert_eq!(equiv("ranks 1; buffer y f32 1", &first, &second).equivalent(), Some(false));
}

#[test]
fn reductions_of_given_contents_are_worked_out() {
    let reduce = |op| format!("all_reduce world count=1_000_000_000 op={op} in=x out=x");
    same("ranks 4", &(billion("i32", "rank + 3 * i") + &reduce("sum")), &billion("i32", "12 * i + 6"));
    same("ranks 4", &(billion("f32", "rank + i % 5") + &reduce("max")), &billion("f32", "i % 5 + 3"));
    same("ranks 3", &(billion("f32", "rank") + &reduce("avg")), &billion("f32", "1"));
    same("ranks 4", &(billion("i32", "rank + 1") + &reduce("prod")), &billion("i32", "24"));
    same("ranks 4", &(billion("i32", "-rank") + &reduce("avg")), &billion("i32", "-1"));
    let message = "ranks 0-3, x[0..1000000000]: is never written, and so holds 1, not 1.5";
    differ("ranks 4", &(billion("f32", "rank") + &reduce("avg")), &billion("f32", "1"), message);
}

#[test]
fn known_floats_that_may_round_alike_are_no_difference() {
    let sum = "buffer x f16 1 = 2048 + rank * 2; all_reduce world count=1 in=x out=x";
    undecided("ranks 2", sum, "buffer x f16 1 = 4098", "no input was found");
}

#[test]
fn neutral_padding_drops_out() {
    for (dtype, op, neutral) in [("f32", "sum", 0), ("i32", "prod", 1), ("u32", "max", 0), ("i8", "min", 127)]
    {
        let head = format!("ranks 3; buffer x {dtype} 2; buffer y {dtype} 6");
        let padded = |fill| {
            format!(
                "buffer t {dtype} 6 = {fill}; copy from=x to=t[2 * rank..]; all_reduce world count=6 op={op} in=t out=y"
            )
        };
        let gather = "all_gather world count=2 in=x out=y";
        same(&head, gather, &padded(neutral.to_string()));
        same(&head, gather, &padded(format!("[{neutral}, 9][i / 2 == rank]")));
        assert_eq!(equiv(&head, gather, &padded("2".to_owned())).equivalent(), Some(false));
    }
    differ(
        "ranks 2; buffer x f32 4; buffer y f32 4",
        "copy from=x to=y",
        "buffer pad f32 4 = -1; copy from=x[..3] to=pad; copy from=pad to=y",
        "rank 0, y[3..4]: holds padding (-1), not rank 0's `x[3]`",
    );
}

#[test]
fn a_compute_sees_values_and_not_how_they_were_written() {
    let head = "ranks 2; buffer y f32 4";
    let first = "buffer a i32 20 = i; compute tag=f read=a[4..12] write=y; compute tag=f read=y write=y";
    let second = |contents| {
        format!(
            "buffer b i32 8 = {contents}; all_reduce world count=8 in=b out=b
             compute tag=f read=b write=y; compute tag=f read=y write=y"
        )
    };
    same(head, first, &second("[i, 4][rank]"));
    assert_eq!(equiv(head, first, &second("[i, 4 + (i == 5)][rank]")).equivalent(), Some(false));
}

#[test]
fn contents_that_follow_no_trend_get_no_answer() {
    let [first, second] = ["i * i % (i + 7)", "(i * i + 0) % (7 + i)"].map(|contents| {
        collcheck::Schedule::parse(&format!("ranks 1; {}", billion("i64", contents))).unwrap()
    });
    let found = first.equiv_with(&second, &collcheck::EquivOptions::new().budget(100_000)).unwrap();
    assert!(found.equivalent().is_none() && found.to_string().contains("`--budget`"), "{found}");
}
