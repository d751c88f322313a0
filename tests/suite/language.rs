//! What schedules mean, and the ways of writing them that change nothing.

use collcheck::{FindingKind, Schedule, Verdict};

use collcheck_test_harness::{check, collcheck, read, x_after};

#[test]
fn expressions_have_their_values() {
    let cases = [
        ("-7 % 3", 2),
        ("7 % -3", -2),
        ("-7 / 2", -4),
        ("7 / -2", -4),
        ("1 + 2 * 3 - 4", 3),
        ("10 - 3 - 2", 5),
        ("!0 + 1", 2),
        ("1 || 0 && 0", 1),
        ("2 && 3", 1),
        ("0 && 1 / 0", 0),
        ("1 + 1 == 2", 1),
        ("- -3", 3),
        ("min(3, [1, 2], 5)", 1),
        ("max([4])", 4),
        ("sum([])", 0),
        ("sum([p * p for p in 1..4])", 14),
        ("[5, 6, 7][1..][1]", 7),
        ("0x10 + 1_000", 1016),
        ("-9223372036854775808 % -1", 0),
        ("ranks * 10 + rank", 32),
        ("pair.rank", 0),
        ("pair.size", 2),
        ("first.rank", -1),
        ("first.size", 0),
    ];
    for (expr, value) in cases {
        let text = format!("ranks 3; comm pair = [2, 0]; comm first = split -rank; buffer x i64 1 = {expr}");
        assert_eq!(x_after(&text, 2), [f64::from(value)], "{expr}");
    }
}

#[test]
fn layout_changes_nothing() {
    let plain = read("tests/cases/double-buffer-refilled.sched");
    let expected = collcheck(&["check", "-", "--format=json"], &plain).json();
    let variants = [
        plain.replace('\n', "\r\n").into_bytes(),
        plain.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{plain}").into_bytes(),
        plain.replace(' ', "\t").into_bytes(),
        plain.replace('=', " = ").into_bytes(),
        plain.trim_end().into(),
        plain.replace('\n', " # größe 大小 🙂\n").into_bytes(),
        [b"# gr\xf6\xdfe".as_slice(), plain.as_bytes()].concat(),
    ];
    for variant in variants {
        assert_eq!(collcheck(&["check", "-", "--format=json"], &variant).json(), expected);
    }
}

#[test]
fn lists_and_else_may_go_on_on_the_next_line() {
    let long =
        Schedule::parse("let a = [\n1, # one\n2,\n]\nif (a[0]\n+ 1)\n{ sync }\nelse\n{ sync }").unwrap();
    assert_eq!(long, Schedule::parse("let a = [1, 2]; if a[0] + 1 { sync } else { sync }").unwrap());
}

#[test]
fn no_word_is_reserved() {
    let text = "let split = [0, 1]; let ranks = 2; let for = 1; let in = 2; let min = 3; let by = 0
                ranks ranks
                comm comm = split
                comm by = split comm by by
                comm split = split for nonblocking
                buffer buffer i32 in = min(min, for)
                buffer x i32 in
                for for in for..in { all_reduce comm count=for in=buffer out=x stream=stream tag=tag }
                record record stream=stream; wait record";
    assert_eq!(x_after(text, 1)[0], 2.0);
    let schedule = Schedule::parse(text).unwrap();
    assert_eq!(Schedule::parse(&schedule.to_string()).unwrap(), schedule);
}

#[test]
fn procedures_and_async_expand_to_plain_calls() {
    let text = "ranks 4
                comm tp = split rank / 2
                buffer x f32 64
                proc gather_part(comm c, buffer part, list sizes, tag t) {
                  all_gather_v c counts=sizes in=part[sum(sizes[..c.rank])..] out=part tag=t[c.size]
                }
                proc prefetch(layer, stream s, event e) {
                  async e stream=s { gather_part(tp, x[8 * layer..], [3, 5], w[layer]); compute stream=main }
                }
                for layer in 0..2 { prefetch(layer, side[layer], ready[layer]) }
                group { send world peer=(3 - rank) count=1; recv world peer=(3 - rank) count=1 }
                wait ready[1]
                spawn saver { copy from=x[..4] to=x[60..] }";
    insta::assert_snapshot!(collcheck(&["expand", "-", "--rank", "3"], text).stdout);
}

#[test]
fn a_split_keeps_its_parents_order() {
    let text = "ranks 3; comm back = [2, 1, 0]; comm part = split back by 0
                buffer x i32 3 = rank; all_gather part count=1 in=x[part.rank..] out=x";
    assert_eq!(x_after(text, 0), [2.0, 1.0, 0.0]);
}

#[test]
fn a_split_is_a_call_on_its_parent() {
    let start = "ranks 2; comm parent = split 0; comm child = split parent by 0\n";
    check(&format!("{start}init parent; init child")).assert_verdict(Verdict::Safe);
    assert_eq!(check(&format!("{start}init child; init parent")).findings()[0].kind, FindingKind::Misuse);
}

#[test]
fn a_range_is_checked_only_where_it_is_touched() {
    let text =
        "ranks 2; buffer x f32 8 - 8 * rank; buffer y f32 4; scatter world count=4 root=0 in=x[0..8] out=y";
    check(text).assert_verdict(Verdict::Safe);
}

#[test]
fn a_negative_root_or_peer_is_a_misuse() {
    for call in ["broadcast world count=0 root=-1", "send world count=1 peer=-9223372036854775808"] {
        assert_eq!(check(&format!("ranks 2; {call}")).findings()[0].kind, FindingKind::Misuse);
    }
}

#[test]
fn a_wait_gets_a_warning_only_if_no_rank_records_its_event() {
    let warnings = |text| collcheck(&["check", "-", "--format=json"], text).json()["warnings"].clone();
    assert_eq!(warnings("ranks 2; on 0 { record done }; wait done"), serde_json::json!([]));
    assert_eq!(warnings("ranks 2; record done; wait dnoe")[0]["help"], "did you mean `done`?");
}

#[test]
fn a_file_can_state_what_it_assumes() {
    let text = format!("assume buffering\n{}", read("examples/send-first.sched"));
    let status = |flags: &[&str]| collcheck(&[&["check", "-"], flags].concat(), &text).status;
    assert_eq!(
        [status(&[]), status(&["--ignore-assumptions"]), status(&["--buffer-limit", "1KiB"])],
        [0, 1, 1]
    );
}
