//! The Rust builder.

use collcheck::{Builder, DType, Favour, ReduceOp, Schedule, Verdict};

#[test]
fn every_method_writes_its_statement() {
    let mut b = Builder::new(2);
    b.assume(Favour::Buffering)
        .comm("c", [1, 0])
        .split("s", "c", "rank % 2")
        .nonblocking()
        .split("w", "world", 0);
    b.buffer("x", DType::Bf16, 64).buffer_with("y", DType::I32, 2, [1, 2]);
    b.init("c");
    b.side_stream("e", "side", |b| {
        b.all_reduce("c", 4).op(ReduceOp::Avg).input("x").output("x[4..]").tag("t[1]");
    });
    b.on([0, 1], |b| {
        b.group(|b| {
            b.send("c", 1, "1 - c.rank").dtype(DType::U8);
            b.recv("c", 2, 0).stream("p");
        });
    });
    b.reduce_scatter("c", 1);
    b.all_gather("c", 2);
    b.all_to_all("c", 3);
    b.broadcast("c", 4, 1);
    b.gather("c", 5, 0);
    b.scatter("c", 6, 1);
    b.reduce("c", 7, 0);
    b.all_gather_v("c", vec![1usize, 2]);
    b.reduce_scatter_v("c", &[3u64, 4][..]);
    b.all_to_all_v("c", [1, 2], [3, 4]);
    b.compute().read(["x", "y"]).write("y");
    b.copy("x[..4]", "x[8..]");
    b.record("e");
    b.wait("e");
    b.sync();
    b.sync_event("e");
    b.sync_device();
    b.host_barrier("c");
    b.poll("s");
    b.destroy("c");
    let text = "ranks 2; assume buffering; comm c = [1, 0]; comm s = split c by rank % 2 nonblocking; comm w = split 0
        buffer x bf16 64; buffer y i32 2 = [1, 2]; init c
        async e stream=side { all_reduce c count=4 op=avg in=x out=x[4..] tag=t[1] }
        on [0, 1] { group { send c count=1 peer=(1 - c.rank) dtype=u8; recv c count=2 peer=0 stream=p } }
        reduce_scatter c count=1; all_gather c count=2; all_to_all c count=3; broadcast c count=4 root=1
        gather c count=5 root=0; scatter c count=6 root=1; reduce c count=7 root=0
        all_gather_v c counts=[1, 2]; reduce_scatter_v c counts=[3, 4]
        all_to_all_v c send_counts=[1, 2] recv_counts=[3, 4]; compute read=[x, y] write=y; copy from=x[..4] to=x[8..]
        record e; wait e; sync; sync_event e; sync_device; host_barrier c; poll s; destroy c";
    assert_eq!(b.build().unwrap(), Schedule::parse(text).unwrap());
}

#[test]
fn a_mistake_is_an_error_and_text_stays_text() {
    let message = |write: fn(&mut Builder)| {
        let mut builder = Builder::new(2);
        write(&mut builder);
        builder.build().unwrap_err().message().to_owned()
    };
    assert!(message(|b| _ = b.all_reduce("world count=1\nsync", 1)).contains("the end of the expression"));
    assert!(message(|b| _ = b.comm("a b", [0])).contains("is not a name"));
    assert!(message(|b| _ = b.all_reduce("world", u64::MAX)).contains("overflows"));
    assert!(message(|b| _ = b.sync_device().stream("s")).contains("no attribute `stream`"));
    assert!(message(|b| _ = b.nonblocking()).contains("must follow"));
}

#[test]
#[should_panic(expected = "each receive before they send")]
fn a_failed_assertion_shows_the_explanation() {
    let mut ring = Builder::new(4);
    ring.recv("world", 8, "(rank - 1) % ranks");
    ring.send("world", 8, "(rank + 1) % ranks");
    ring.build().unwrap().check().unwrap().assert_verdict(Verdict::Safe);
}
