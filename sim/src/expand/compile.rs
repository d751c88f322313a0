//! Statements to [`super::code`]. The top level's declarations are in [`super::declare`].

use super::eval::Env;
use super::scope::{Meaning, Scope};
use crate::code::{
    Args, Binding, Block, Code, Condition, Cost, Int, List, Loop, RANK, Range, Shape, Site, Slot, Stmt,
    Value, Varies, What,
};
use crate::program::{BufferDecl, Comms, Origins};
use crate::progress::BufferLimit;
use crate::syntax::{self, CallStmt, Expr, Name, Param, RankRange, Spanned, Term, suggest};
use crate::{
    Attr, DType, Favours, IndexMap, Namespace, Problem, ReduceOp, Result, Span, Verb, VerbClass, WorldRank,
    limits,
};

#[derive(Default)]
pub(super) struct Compiler<'a> {
    pub code: Code,
    pub origins: Origins,
    pub env: Env,
    pub scope: Scope<'a>,
    pub comms: Comms,
    pub buffers: Vec<BufferDecl>,
    pub warnings: Vec<Problem>,
    /// The ranks of each shared thread, once `shared_thread` has been read.
    pub shared_threads: Option<Vec<Vec<WorldRank>>>,
    /// Each procedure's parameters with their slots, in the order of `code.procs`.
    pub procs: IndexMap<&'a str, Vec<(&'a Param, Slot)>>,
    /// How many loop variables and parameter lists are bound here.
    pub depth: usize,
    pub varies: Varies,
    pub world_size: i64,
    pub assumed: Favours,
    pub buffer_limit: BufferLimit,
}

impl<'a> Compiler<'a> {
    pub fn new() -> Self {
        let mut compiler = Self::default();
        compiler.slots(1);
        compiler.scope.define_int(Namespace::Int, "rank", Int::Slot(RANK), Varies::RANK);
        compiler
    }

    pub fn slots(&mut self, count: usize) -> Slot {
        self.code.slots += count;
        self.env.grow(self.code.slots);
        self.code.slots - count
    }

    /// Compiles with one more variable bound, such as a loop's.
    pub fn with_variable<T>(
        &mut self,
        name: &'a str,
        compile: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Slot, T)> {
        let (mark, slot) = (self.scope.mark(), self.slots(1));
        self.depth += 1;
        self.scope.define_int(Namespace::Int, name, Int::Slot(slot), Varies::level(self.depth));
        let result = compile(self);
        self.varies = self.varies.without(self.depth);
        self.depth -= 1;
        self.scope.leave(mark);
        Ok((slot, result?))
    }

    pub fn block(&mut self, stmts: &'a syntax::Block) -> Result<Block> {
        let (mark, mut block) = (self.scope.mark(), Block::default());
        for stmt in stmts {
            self.statement(stmt, &mut block)?;
        }
        self.scope.leave(mark);
        Ok(block)
    }

    pub fn statement(&mut self, stmt: &'a Spanned<syntax::Stmt>, block: &mut Block) -> Result<()> {
        use syntax::Stmt as S;
        let span = stmt.span;
        let mut control = Varies::NEVER;
        let compiled = match &stmt.node {
            S::Let { name, value } => match self.variable(name, value)? {
                Some(binding) => Stmt::Bind(binding),
                None => return Ok(()),
            },
            S::For { var, from, to, body } => {
                let bounds;
                (bounds, control) = self.tracked(|compiler| Ok((compiler.int(from)?, compiler.int(to)?)))?;
                let (slot, body) = self.with_variable(var.as_str(), |compiler| compiler.block(body))?;
                let (name, depth, span) = (var.to_string(), self.depth + 1, span.to(to.span));
                Stmt::For(Box::new(Loop { name, slot, depth, from: bounds.0, to: bounds.1, body, span }))
            }
            S::If { branches, otherwise } => {
                let mut arms = Vec::new();
                for branch in branches {
                    let (condition, varies) = self.tracked(|compiler| compiler.int(&branch.condition))?;
                    control |= varies;
                    arms.push((Condition::NonZero(condition), self.block(&branch.body)?));
                }
                if let Some(body) = otherwise {
                    arms.push((Condition::NonZero(Int::Const(1)), self.block(body)?));
                }
                Stmt::If(arms)
            }
            S::On { ranks, body } => {
                let condition;
                (condition, control) = self.tracked(|compiler| compiler.on(ranks))?;
                Stmt::If(vec![(condition, self.block(body)?)])
            }
            S::EachDevice(body) => Stmt::If(vec![(Condition::EachDevice(span), self.block(body)?)]),
            S::Group(body) => self.marked(What::GroupStart, body, What::GroupEnd, span)?,
            S::Spawn { name, body } => {
                let start = What::SpawnStart(self.env.names.plain(name.as_str()));
                self.marked(start, body, What::SpawnEnd, span)?
            }
            S::Join(name) => {
                let join = What::Join(self.env.names.plain(name.as_str()));
                Stmt::Call(Box::new(self.site(span, Varies::NEVER, join)))
            }
            S::Async { event, stream, body } => self.side_stream(event, stream, body, span)?,
            S::Invoke { name, args } => {
                let invoke;
                (invoke, control) = self.invoke(name, args, span)?;
                invoke
            }
            S::Call(call) => {
                self.code.crashes |= call.verb == Verb::Crash;
                self.code.has_graphs |= call.verb.class() == VerbClass::Graph;
                self.code.has_exchanges |= call.verb == Verb::AllToAllV;
                self.origins.add(span, call)?;
                let (args, varies) = self.tracked(|compiler| compiler.arguments(call))?;
                Stmt::Call(Box::new(self.site(span, varies, What::Call(call.verb, Box::new(args)))))
            }
            S::Ranks(_)
            | S::MadeFrom { .. }
            | S::Incomplete(_)
            | S::Origins(_)
            | S::Assume(_)
            | S::BufferLimit(_)
            | S::SharedThread(_)
            | S::Comm { .. }
            | S::Buffer { .. }
            | S::Proc { .. } => {
                let head = Span { end: span.start + 1, ..span };
                return Err(Problem::at(head, "this declaration must stand at the top level")
                    .help("move it out of the block; every rank declares the same names"));
            }
        };
        if matches!(compiled, Stmt::Scope { .. }) {
            self.origins.add_block(span);
        }
        block.shape.control |= control;
        self.push(block, compiled, span)
    }

    /// Appends `stmt` and keeps the block's shape true.
    pub fn push(&self, block: &mut Block, stmt: Stmt, span: Span) -> Result<()> {
        let shape = &mut block.shape;
        let mut nest = |inner: Shape, control: Varies| {
            shape.most_calls = shape.most_calls.saturating_add(inner.most_calls);
            shape.has_loop |= inner.has_loop;
            shape.control |= control;
            shape.depth = shape.depth.max(inner.depth + 1);
            inner.least
        };
        let least = match &stmt {
            Stmt::Bind(_) => Cost::STEP,
            Stmt::Call(_) => Cost::CALL,
            Stmt::For(lp) => {
                nest(Shape { has_loop: true, ..lp.body.shape }, lp.body.shape.control.without(lp.depth));
                Cost::STEP
            }
            Stmt::If(arms) => {
                arms.iter().for_each(|(_, body)| _ = nest(body.shape, body.shape.control));
                Cost::STEP
            }
            Stmt::Scope { open, body, .. } => {
                nest(body.shape, body.shape.control).plus(Cost::CALL.times(open.len() as u64 + 1))
            }
            Stmt::Invoke { proc, .. } => nest(self.code.procs[*proc].shape, Varies::NEVER).plus(Cost::STEP),
        };
        shape.least = shape.least.plus(least);
        shape.most_calls = match &stmt {
            Stmt::Bind(Binding::Value(_, Value::List(List::Comprehension(..)), _)) => u64::MAX,
            Stmt::Call(site) if site.parts_per_member() > 0 => u64::MAX,
            _ => shape.most_calls.saturating_add(least.calls),
        };
        if shape.depth > limits::NESTING {
            let message = format!("blocks and procedures nest deeper than the limit of {}", limits::NESTING);
            return Err(Problem::at(span, message));
        }
        block.stmts.push(stmt);
        Ok(())
    }

    /// Defines a variable. A constant needs no slot, and so no binding.
    pub fn variable(&mut self, name: &'a Name, expr: &'a Expr) -> Result<Option<Binding>> {
        let (value, varies) = self.tracked(|compiler| compiler.value(expr))?;
        let (meaning, binding) = match value {
            Value::Int(Int::Const(_)) | Value::List(List::Const(_)) => (value, None),
            _ => {
                let slot = self.slots(1);
                let read = match value {
                    Value::Int(_) => Value::Int(Int::Slot(slot)),
                    Value::List(_) => Value::List(List::Slot(slot)),
                };
                (read, Some(Binding::Value(slot, value, expr.span)))
            }
        };
        self.scope.define(Namespace::Int, name.as_str(), Meaning::Value(meaning), varies);
        Ok(binding)
    }

    fn on(&mut self, ranks: &'a [RankRange]) -> Result<Condition> {
        self.varies |= Varies::RANK;
        let mut items = Vec::new();
        for RankRange { from, to } in ranks {
            let item = match to {
                Some(to) => (Value::Int(self.int(from)?), Some(self.int(to)?)),
                None => (self.value(from)?, None),
            };
            if let (Term::Int(rank), None) = (&from.node, to)
                && !(0..self.world_size).contains(rank)
            {
                let message = format!("there is no rank {rank} in a world of {}", self.world_size);
                self.warnings.push(*Problem::at(from.span, message));
            }
            items.push(item);
        }
        Ok(Condition::On(items))
    }

    fn site(&mut self, span: Span, varies: Varies, what: What) -> Site {
        self.code.sites += 1;
        Site { id: self.code.sites - 1, span, depth: varies.deepest(), what }
    }

    fn marked(&mut self, open: What, body: &'a syntax::Block, close: What, span: Span) -> Result<Stmt> {
        // `group` and `spawn` have five letters each.
        let head = Span { end: span.start + 5, ..span };
        let open = vec![self.site(head, Varies::NEVER, open)];
        let close = Box::new(self.site(head, Varies::NEVER, close));
        Ok(Stmt::Scope { open, stream: None, body: self.block(body)?, close })
    }

    /// `async E stream=S { ... }` is `record E; wait E stream=S; ...; record E stream=S`.
    fn side_stream(
        &mut self,
        event: &'a Expr,
        side: &'a Expr,
        body: &'a syntax::Block,
        span: Span,
    ) -> Result<Stmt> {
        let ((event, stream), varies) = self.tracked(|compiler| {
            Ok((compiler.named(Namespace::Event, event)?, compiler.named(Namespace::Stream, side)?))
        })?;
        let mut site = |verb, stream: Option<&Int>| {
            let args = Args { subject: Some(event.clone()), stream: stream.cloned(), ..Args::default() };
            self.site(span.to(side.span), varies, What::Call(verb, Box::new(args)))
        };
        let open = vec![site(Verb::Record, None), site(Verb::Wait, Some(&stream))];
        let close = Box::new(site(Verb::Record, Some(&stream)));
        Ok(Stmt::Scope { open, stream: Some(stream), body: self.block(body)?, close })
    }

    /// Also returns what the procedure's branches and loops vary with, at this use.
    fn invoke(&mut self, name: &'a Name, args: &'a [Expr], span: Span) -> Result<(Stmt, Varies)> {
        let Some((proc, _, params)) = self.procs.get_full(name.as_str()) else {
            let help = match Verb::from_name(name.as_str()) {
                Some(verb) => {
                    format!("`{verb}` is written without parentheses, its attributes as `name=value`")
                }
                None => suggest::did_you_mean(
                    name.as_str(),
                    self.procs.keys().copied().chain(Verb::ALL.iter().map(|verb| verb.name())),
                )
                .unwrap_or_else(|| "define a procedure above its first use; it cannot use itself".to_owned()),
            };
            return Err(Problem::at(name.span, format!("unknown procedure `{name}`")).help(help));
        };
        let params = params.clone();
        if params.len() != args.len() {
            let message = format!("`{name}` takes {} argument(s), and is given {}", params.len(), args.len());
            return Err(Problem::at(span, message));
        }
        let (args, args_vary) = self.tracked(|compiler| {
            params
                .into_iter()
                .zip(args)
                .map(|((param, slot), arg)| compiler.argument(param.kind, slot, arg))
                .collect()
        })?;
        let inner = self.code.procs[proc].shape.control;
        let mut control = inner.without(1);
        if inner.has(1) {
            control |= args_vary;
        }
        Ok((Stmt::Invoke { proc, name: name.to_string(), args, span }, control))
    }

    fn argument(&mut self, kind: Namespace, slot: Slot, arg: &'a Expr) -> Result<Binding> {
        let value = match kind {
            Namespace::Buffer => return Ok(Binding::Window(slot, Box::new(self.range(arg)?))),
            Namespace::Int => Value::Int(self.int(arg).map_err(|problem| {
                let hint = "a parameter is a number unless a kind such as `list`, `comm` or `buffer` stands before it";
                let help = problem.help.as_ref().map_or(hint.to_owned(), |help| format!("{help} ({hint})"));
                problem.help(help)
            })?),
            Namespace::List => Value::List(self.list(arg)?),
            _ => Value::Int(self.named(kind, arg)?),
        };
        Ok(Binding::Value(slot, value, arg.span))
    }

    fn whole_buffer(&mut self, verb: Verb, name: &'a Expr) -> Result<Vec<Range>> {
        match name.node {
            Term::Name(_) => Ok(vec![self.range(name)?]),
            _ => Err(Problem::at(name.span, format!("`{verb}` takes the name of a whole buffer"))),
        }
    }

    fn arguments(&mut self, call: &'a CallStmt) -> Result<Args> {
        let mut args = Args::default();
        match (call.verb.spec().subject, &call.subject) {
            (Some(Namespace::Buffer), Some(subject)) => {
                args.writes = self.whole_buffer(call.verb, subject)?
            }
            (Some(space), Some(subject)) => args.subject = Some(self.named(space, subject)?),
            _ => {}
        }
        for (&attr, value) in &call.attrs {
            if matches!((call.verb, attr), (Verb::Send, Attr::Out) | (Verb::Recv, Attr::In)) {
                let message = format!("`{attr}` has no effect on `{}`", call.verb);
                self.warnings.push(
                    *Problem::at(value.span, message).help("`send` reads `in`, and `recv` writes `out`"),
                );
            }
            let items = match (&value.node, attr) {
                (Term::List(items), Attr::Read | Attr::Write) => items.as_slice(),
                _ => std::slice::from_ref(value),
            };
            let mut ranges = || items.iter().map(|item| self.range(item)).collect::<Result<_>>();
            match attr {
                Attr::In | Attr::Read | Attr::From => args.reads = ranges()?,
                Attr::Out | Attr::Write | Attr::To => args.writes = ranges()?,
                Attr::Stream => args.stream = Some(self.named(Namespace::Stream, value)?),
                Attr::Tag => args.tag = Some(self.named(Namespace::Tag, value)?),
                Attr::Count => args.count = Some((self.int(value)?, value.span)),
                Attr::Timeout => args.timeout = Some((self.int(value)?, value.span)),
                Attr::Gpu => args.gpu = Some((self.int(value)?, value.span)),
                Attr::Window => args.writes = self.whole_buffer(call.verb, value)?,
                Attr::Mixing => args.mixing = Some(self.int(value)?),
                Attr::Ordering => args.ordering = Some(self.int(value)?),
                Attr::Root | Attr::Peer => args.target = Some(self.int(value)?),
                Attr::Counts | Attr::SendCounts | Attr::RecvCounts => {
                    args.counts.push((self.list(value)?, value.span))
                }
                Attr::Op => args.op = ReduceOp::from_name(&value.to_string()),
                Attr::Dtype => {
                    args.dtype = DType::from_name(&value.to_string()).map(|dtype| (dtype, value.span))
                }
            }
        }
        Ok(args)
    }
}
