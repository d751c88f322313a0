//! The builder's calls: required attributes are parameters, and the rest are methods of [`Call`].

use collcheck_sim::syntax::{CallStmt, Stmt};
use collcheck_sim::{Attr, Verb};

use super::{Arg, Builder};
use crate::{DType, ReduceOp};

/// The call that was just added, to which optional attributes can be given.
#[derive(Debug)]
pub struct Call<'a>(&'a mut Builder);

macro_rules! calls {
    ($($method:ident: $verb:ident($($subject:ident)? $(; $($param:ident: $attr:ident),+)?);)+) => {$(
        #[doc = concat!("The call `", stringify!($method), "`.")]
        pub fn $method(&mut self $(, $subject: impl Into<Arg>)? $($(, $param: impl Into<Arg>)+)?) -> Call<'_> {
            self.call(Verb::$verb, None$(.or(Some($subject.into())))?)$($(.attr(Attr::$attr, $param))+)?
        }
    )+};
}

impl Builder {
    fn call(&mut self, verb: Verb, subject: Option<Arg>) -> Call<'_> {
        let subject = subject.map(super::expr).transpose();
        Call(self.push(subject.map(|subject| Stmt::Call(CallStmt { subject, ..CallStmt::new(verb) }))))
    }

    calls! {
        all_reduce: AllReduce(comm; count: Count);
        reduce_scatter: ReduceScatter(comm; count: Count);
        all_gather: AllGather(comm; count: Count);
        all_to_all: AllToAll(comm; count: Count);
        broadcast: Broadcast(comm; count: Count, root: Root);
        gather: Gather(comm; count: Count, root: Root);
        scatter: Scatter(comm; count: Count, root: Root);
        reduce: Reduce(comm; count: Count, root: Root);
        send: Send(comm; count: Count, peer: Peer);
        recv: Recv(comm; count: Count, peer: Peer);
        all_gather_v: AllGatherV(comm; counts: Counts);
        reduce_scatter_v: ReduceScatterV(comm; counts: Counts);
        all_to_all_v: AllToAllV(comm; send_counts: SendCounts, recv_counts: RecvCounts);
        compute: Compute();
        copy: Copy(; from: From, to: To);
        record: Record(event);
        wait: Wait(event);
        sync: Sync();
        sync_event: SyncEvent(event);
        sync_device: SyncDevice();
        host_barrier: HostBarrier(comm);
        init: Init(comm);
        destroy: Destroy(comm);
        poll: Poll(comm);
        finalize: Finalize(comm);
        abort: Abort(comm);
        crash: Crash();
        alloc: Alloc(buffer);
        free: Free(buffer);
        record_stream: RecordStream(buffer);
        host_access: HostAccess();
        begin_capture: BeginCapture(graph);
        end_capture: EndCapture(graph);
        replay: Replay(graph);
        destroy_graph: DestroyGraph(graph);
        register: Register(comm; window: Window);
        deregister: Deregister(comm; window: Window);
        put: Put(comm; count: Count, peer: Peer);
        signal: Signal(comm; peer: Peer);
        wait_signal: WaitSignal(comm; count: Count, peer: Peer);
        revoke: Revoke(comm);
    }
}

macro_rules! attributes {
    ($($method:ident: $attr:ident = $word:literal;)+) => {$(
        #[doc = concat!("The attribute `", $word, "`.")]
        pub fn $method(self, value: impl Into<Arg>) -> Self {
            self.attr(Attr::$attr, value)
        }
    )+};
}

impl Call<'_> {
    fn attr(self, attr: Attr, value: impl Into<Arg>) -> Self {
        // If the call itself was faulty it is not there, but then `build` fails anyway.
        match (super::expr(value), self.0.block.last_mut().map(|stmt| &mut stmt.node)) {
            (Ok(value), Some(Stmt::Call(call))) => _ = call.attrs.insert(attr, value),
            (Ok(_), _) => {}
            (Err(fault), _) => _ = self.0.push(Err(fault)),
        }
        self
    }

    attributes! {
        stream: Stream = "stream";
        input: In = "in";
        output: Out = "out";
        tag: Tag = "tag";
        read: Read = "read";
        write: Write = "write";
        timeout: Timeout = "timeout";
        gpu: Gpu = "gpu";
        mixing: Mixing = "mixing";
        ordering: Ordering = "ordering";
    }

    /// The attribute `at`: where the call stands in another program, such as `"train.py:42"`.
    pub fn at(self, origin: &str) -> Self {
        if let Some(Stmt::Call(call)) = self.0.block.last_mut().map(|stmt| &mut stmt.node) {
            call.at = Some(origin.to_owned());
        }
        self
    }

    /// The attribute `op`.
    pub fn op(self, op: ReduceOp) -> Self {
        self.attr(Attr::Op, op.name())
    }

    /// The attribute `dtype`.
    pub fn dtype(self, dtype: DType) -> Self {
        self.attr(Attr::Dtype, dtype.name())
    }
}
