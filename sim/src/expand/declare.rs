//! The top level of a file: the world, communicators, buffers and procedures.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::compile::Compiler;
use super::overrides;
use super::scope::{Meaning, noun};
use crate::code::{Binding, BufferCode, Contents, Int, List, RANK, Slot, Stmt, Value, Varies};
use crate::program::{BufferDecl, CommDecl, Comms, Origins, Seat, Seats, Shrink};
use crate::syntax::{self, Ast, Expr, Members, Name, Param, Spanned, Term};
use crate::text::printable;
use crate::{
    CommId, CommName, CommRank, DType, IndexMap, Namespace, Problem, Result, Span, WorldRank, limits,
};

/// The value of `ranks`. It is found first, so that statements may come in any order.
pub(super) fn world_size(ast: &Ast) -> Result<i64> {
    let mut compiler = Compiler::new();
    let mut lets = Vec::new();
    let mut found = None;
    for stmt in &ast.body {
        match (&stmt.node, found) {
            (syntax::Stmt::Ranks(_), Some(_)) => {
                return Err(Problem::at(stmt.span, "`ranks` is given twice"));
            }
            (syntax::Stmt::Ranks(size), None) => found = Some(size),
            (syntax::Stmt::Let { name, value }, None) => lets.push((name, value)),
            _ => {}
        }
    }
    let size = found.ok_or_else(|| {
        Problem::new("the schedule does not say how many ranks there are")
            .help("start it with a line such as `ranks 8`")
    })?;
    // A variable that needs the world cannot be used for its size, but may be defined before it.
    let mut first_fault = None;
    for (name, value) in lets {
        match compiler.variable(name, value) {
            Ok(None) => {}
            Ok(Some(binding)) => {
                first_fault = first_fault.or(compiler.env.bind(&compiler.comms, &binding).err())
            }
            Err(problem) => {
                compiler.scope.define_int(Namespace::Int, name.as_str(), Int::Slot(RANK), Varies::RANK);
                first_fault = first_fault.or(Some(problem));
            }
        }
    }
    let value = compiler.constant(size, "ranks").map_err(|problem| first_fault.unwrap_or(problem))?;
    if (1..=limits::RANKS).contains(&value) {
        return overrides::check_ranks(ast, value).map(|()| value);
    }
    Err(Problem::at(
        size.span,
        format!("`ranks` is {value}, and must be from 1 to the limit of {}", limits::RANKS),
    ))
}

impl<'a> Compiler<'a> {
    pub fn file(&mut self, ast: &'a Ast, world_size: i64) -> Result<()> {
        self.world_size = world_size;
        self.origins = Origins::declared_in(ast)?;
        self.scope.define_int(Namespace::Int, "ranks", Int::Const(world_size), Varies::NEVER);
        let world = self.comms.add_instance(self.ranks().collect());
        let seats = Seats::PerRank(self.ranks().map(|rank| Some((world, Some(CommRank(rank.0))))).collect());
        self.add_comm("world", None, None, false, seats);

        let mut main = crate::code::Block::default();
        for stmt in &ast.body {
            match &stmt.node {
                syntax::Stmt::Ranks(_)
                | syntax::Stmt::MadeFrom { .. }
                | syntax::Stmt::Incomplete(_)
                | syntax::Stmt::Origins(_) => {}
                syntax::Stmt::Assume(favours) => {
                    self.assumed = self.assumed.iter().chain(favours.iter().copied()).collect()
                }
                syntax::Stmt::BufferLimit(bytes) => {
                    let value = u64::try_from(self.constant(bytes, "buffer_limit")?);
                    let value = value.map_err(|_| Problem::at(bytes.span, "`buffer_limit` is negative"))?;
                    if self.buffer_limit.0.replace(value).is_some() {
                        return Err(Problem::at(stmt.span, "`buffer_limit` is given twice"));
                    }
                }
                syntax::Stmt::SharedThread(colour) => {
                    let shared_threads = self.shared_threads(colour)?;
                    if self.shared_threads.replace(shared_threads).is_some() {
                        return Err(Problem::at(stmt.span, "`shared_thread` is given twice"));
                    }
                }
                syntax::Stmt::Let { name, value } => {
                    if let Some(binding) = self.variable(name, value)? {
                        self.add_to_prelude(binding, stmt.span)?;
                    }
                }
                syntax::Stmt::Comm { name, members, nonblocking, desc } => {
                    self.comm(name, members, *nonblocking, stmt.span)?;
                    let declared = self.comms.decls.last_mut().expect("just declared");
                    declared.desc = desc.as_deref().map(printable).filter(|desc| !desc.is_empty());
                }
                syntax::Stmt::Buffer { name, dtype, len, contents } => {
                    self.buffer(name, *dtype, len, contents.as_ref())?
                }
                syntax::Stmt::Proc { name, params, body } => self.procedure(name, params, body)?,
                _ => self.statement(stmt, &mut main)?,
            }
        }
        self.code.main = main;
        Ok(())
    }

    fn ranks(&self) -> impl Iterator<Item = WorldRank> + use<> {
        (0..self.world_size as u32).map(WorldRank)
    }

    fn constant(&mut self, expr: &'a Expr, what: &str) -> Result<i64> {
        match self.int(expr)? {
            Int::Const(value) => Ok(value),
            other => {
                // If it failed to fold, this says why.
                self.env.int(&self.comms, &other)?;
                Err(Problem::at(expr.span, format!("`{what}` cannot depend on the rank")))
            }
        }
    }

    fn add_to_prelude(&mut self, binding: Binding, span: Span) -> Result<()> {
        // Rank 0's value reports a fault at its own line, not where the variable is first used.
        self.env.ints[RANK] = 0;
        self.env.bind(&self.comms, &binding)?;
        let mut prelude = std::mem::take(&mut self.code.prelude);
        self.push(&mut prelude, Stmt::Bind(binding), span)?;
        self.code.prelude = prelude;
        Ok(())
    }

    fn fresh(&self, space: Namespace, name: &'a Name) -> Result<()> {
        match self.scope.get(space, name.as_str()) {
            Some(_) => Err(Problem::at(name.span, format!("there is already a {} `{name}`", noun(space).0))),
            None => Ok(()),
        }
    }

    fn buffer(
        &mut self,
        name: &'a Name,
        dtype: DType,
        len: &'a Expr,
        contents: Option<&'a Expr>,
    ) -> Result<()> {
        self.fresh(Namespace::Buffer, name)?;
        let (id, value) = (self.buffers.len(), self.int(len)?);
        let slot =
            self.add_buffer(BufferDecl { name: name.to_string(), dtype, span: name.span }, value, len.span)?;
        let span = len.span.to(contents.map_or(len.span, |contents| contents.span));
        let contents = contents.map(|contents| self.with_variable("i", |compiler| compiler.value(contents)));
        let contents = contents.transpose()?.map(|(index, value)| match value {
            Value::Int(value) => Contents::Formula { index, value },
            Value::List(list) => Contents::Listed(list),
        });
        let window = [Int::Const(id as i64), Int::Const(0), Int::Slot(slot)];
        self.scope.define(Namespace::Buffer, name.as_str(), Meaning::Window(Box::new(window)), Varies::RANK);
        self.code.buffers[id] = BufferCode { len: slot, contents, span };
        Ok(())
    }

    /// One without contents, whose length is written at `span`. Returns the slot of that.
    pub fn add_buffer(&mut self, decl: BufferDecl, len: Int, span: Span) -> Result<Slot> {
        let slot = self.slots(1);
        self.add_to_prelude(Binding::Value(slot, Value::Int(len), span), span)?;
        self.code.buffers.push(BufferCode { len: slot, contents: None, span });
        self.buffers.push(decl);
        Ok(slot)
    }

    fn procedure(&mut self, name: &'a Name, params: &'a [Param], body: &'a syntax::Block) -> Result<()> {
        if self.procs.contains_key(name.as_str()) {
            return Err(Problem::at(name.span, format!("there is already a procedure `{name}`")));
        }
        let mark = self.scope.mark();
        let mut slots = IndexMap::default();
        for param in params {
            let slot = self.slots(if param.kind == Namespace::Buffer { 3 } else { 1 });
            if slots.insert((noun(param.kind), param.name.as_str()), (param, slot)).is_some() {
                return Err(Problem::at(
                    param.name.span,
                    format!("there is already a parameter `{}`", param.name),
                ));
            }
            let meaning = match param.kind {
                Namespace::Buffer => Meaning::Window(Box::new([slot, slot + 1, slot + 2].map(Int::Slot))),
                Namespace::List => Meaning::Value(Value::List(List::Slot(slot))),
                _ => Meaning::Value(Value::Int(Int::Slot(slot))),
            };
            self.scope.define(param.kind, param.name.as_str(), meaning, Varies::level(1));
        }
        self.depth = 1;
        let body = self.block(body)?;
        self.depth = 0;
        self.scope.leave(mark);
        self.code.procs.push(body);
        self.procs.insert(name.as_str(), slots.into_values().collect());
        Ok(())
    }

    fn comm(&mut self, name: &'a Name, members: &'a Members, nonblocking: bool, span: Span) -> Result<()> {
        self.fresh(Namespace::Comm, name)?;
        let (mut shrink, mut grown_from) = (None, None);
        let (parent, seats) = match members {
            Members::List(list) => (None, self.listed(list)?),
            Members::Split { parent, colour } => {
                let parent = parent.as_ref().map_or(Ok(Comms::WORLD), |parent| self.comm_named(parent))?;
                let code = self.int(colour)?;
                let colour =
                    self.split(parent, colour.span, |compiler, _| compiler.env.int(&compiler.comms, &code));
                (Some(parent), colour?)
            }
            Members::Shrink { parent, without, aborting } => {
                let parent = self.comm_named(parent)?;
                shrink = Some(Shrink { parent, aborting: *aborting });
                (None, self.shrunk(parent, without)?)
            }
            Members::Grow { parent, with } => {
                grown_from = Some(self.comm_named(parent)?);
                (None, self.grown(parent, with)?)
            }
        };
        let made_from = parent.or(shrink.map(|shrink| shrink.parent)).or(grown_from);
        let older = |&name: &CommName| self.comms.made_from(name).or(self.comms.decl(name).grown_from);
        if std::iter::successors(made_from, older).count() > limits::GENERATIONS {
            let message = format!(
                "more communicators are each made from the one before than the limit of {}",
                limits::GENERATIONS
            );
            return Err(Problem::at(name.span, message));
        }
        self.add_comm(name.as_str(), Some(span), parent, nonblocking, seats);
        let declared = self.comms.decls.last_mut().expect("just declared");
        (declared.shrink, declared.grown_from) = (shrink, grown_from);
        Ok(())
    }

    fn comm_named(&self, name: &'a Name) -> Result<CommName> {
        match self.scope.find(Namespace::Comm, name.as_str(), name.span)? {
            (Meaning::Value(Value::Int(Int::Const(id))), _) => Ok(CommName(*id as u32)),
            _ => unreachable!("no parameter is in scope at the top level"),
        }
    }

    fn add_comm(
        &mut self,
        name: &'a str,
        span: Option<Span>,
        parent: Option<CommName>,
        nonblocking: bool,
        seats: Seats,
    ) {
        self.scope.define_int(
            Namespace::Comm,
            name,
            Int::Const(self.comms.decls.len() as i64),
            Varies::NEVER,
        );
        self.comms.decls.push(CommDecl {
            name: name.to_owned(),
            span,
            parent,
            nonblocking,
            shrink: None,
            grown_from: None,
            needs_init: false,
            is_aborted: false,
            desc: None,
            seats,
        });
    }

    /// Runs `visit` on each rank in turn, with that rank's top-level variables.
    fn each_rank(
        &mut self,
        span: Span,
        mut visit: impl FnMut(&mut Self, WorldRank) -> Result<()>,
    ) -> Result<()> {
        // A seat and its entry in a member list take about three elements' room.
        self.env.hold(3 * self.world_size as usize, span)?;
        self.env.spend(self.code.prelude.shape.least.times(self.world_size as u64), span)?;
        self.ranks().try_for_each(|rank| {
            let entered = self.code.enter(&mut self.env, &self.comms, rank);
            entered.and_then(|()| visit(self, rank)).map_err(|mut problem| {
                problem.context = Some(format!("on rank {rank}"));
                problem
            })
        })
    }

    fn shared_threads(&mut self, colour: &'a Expr) -> Result<Vec<Vec<WorldRank>>> {
        let code = self.int(colour)?;
        let mut shared_threads: IndexMap<i64, Vec<WorldRank>> = IndexMap::default();
        self.each_rank(colour.span, |compiler, rank| {
            shared_threads.entry(compiler.env.int(&compiler.comms, &code)?).or_default().push(rank);
            Ok(())
        })?;
        Ok(shared_threads
            .into_iter()
            .filter(|(colour, ranks)| *colour >= 0 && ranks.len() > 1)
            .map(|shared_thread| shared_thread.1)
            .collect())
    }

    fn shrunk(&mut self, parent: CommName, without: &'a Expr) -> Result<Seats> {
        let code = self.list(without)?;
        let mut lists: FxHashMap<CommId, (WorldRank, Arc<[i64]>)> = FxHashMap::default();
        self.split(parent, without.span, |compiler, seat| {
            let list = compiler.env.scan(&compiler.comms, &code, without.span)?;
            let members = compiler.comms.members(seat.comm);
            if let Some(stranger) = list.iter().find(|&&gone| !(0..members.len() as i64).contains(&gone)) {
                let message = format!("there is no rank {stranger} in a parent of {} members", members.len());
                return Err(Problem::at(without.span, message).help("these are ranks within the parent"));
            }
            let (first, theirs) =
                lists.entry(seat.comm).or_insert((members[seat.rank.index()], list.clone()));
            if *theirs != list {
                return Err(Problem::at(without.span, format!("rank {first} leaves out other members")));
            }
            Ok(-i64::from(list.contains(&seat.rank.0.into())))
        })
    }

    fn grown(&mut self, parent: &'a Name, with: &'a Expr) -> Result<Seats> {
        let name = self.comm_named(parent)?;
        let mut instances = self.comms.ids().filter(|&comm| self.comms.name_of(comm) == name);
        let (Some(old), None) = (instances.next(), instances.next()) else {
            return Err(Problem::at(parent.span, format!("`{parent}` does not stand for one communicator"))
                .help("declare the one that grows by the list of its members"));
        };
        let code = self.list(with)?;
        let List::Const(new) = &code else {
            return Err(Problem::at(with.span, "the new members cannot depend on the rank"));
        };
        if new.is_empty() {
            return Err(Problem::at(with.span, "a communicator must grow by at least one member"));
        }
        let old = self.comms.members(old).iter().map(|member| i64::from(member.0));
        let (comm, places) = self.instance(&Vec::from_iter(old.chain(new.iter().copied())), with)?;
        Ok(Seats::Listed(comm, places))
    }

    fn split(
        &mut self,
        parent: CommName,
        span: Span,
        mut colour: impl FnMut(&mut Self, Seat) -> Result<i64>,
    ) -> Result<Seats> {
        let mut colours: IndexMap<(CommId, i64), Vec<(CommRank, WorldRank)>> = IndexMap::default();
        self.each_rank(span, |compiler, rank| {
            if let Some(seat) = compiler.comms.seat(parent, rank)
                && let colour @ 0.. = colour(compiler, seat)?
            {
                colours.entry((seat.comm, colour)).or_default().push((seat.rank, rank));
            }
            Ok(())
        })?;
        let mut seats = vec![None; self.world_size as usize];
        for mut members in colours.into_values() {
            members.sort_unstable();
            let comm = self.comms.add_instance(members.iter().map(|member| member.1).collect());
            for (place, member) in members.iter().enumerate() {
                seats[member.1.index()] = Some((comm, Some(CommRank::new(place))));
            }
        }
        Ok(Seats::PerRank(seats))
    }

    fn listed(&mut self, expr: &'a Expr) -> Result<Seats> {
        let code = self.list(expr)?;
        if let List::Const(list) = &code {
            let (comm, places) = self.instance(list, expr)?;
            return Ok(Seats::Listed(comm, places));
        }
        let mut known: FxHashMap<Arc<[i64]>, _> = FxHashMap::default();
        let mut seats = Vec::new();
        self.each_rank(expr.span, |compiler, rank| {
            let list = compiler.env.scan(&compiler.comms, &code, expr.span)?;
            let (comm, places) = match known.entry(list) {
                std::collections::hash_map::Entry::Occupied(entry) => &*entry.into_mut(),
                std::collections::hash_map::Entry::Vacant(entry) => {
                    let instance = compiler.instance(entry.key(), expr)?;
                    entry.insert(instance)
                }
            };
            seats.push(Some((*comm, places.get(&rank).copied())));
            Ok(())
        })?;
        Ok(Seats::PerRank(seats))
    }

    fn instance(
        &mut self,
        list: &[i64],
        expr: &Spanned<Term>,
    ) -> Result<(CommId, FxHashMap<WorldRank, CommRank>)> {
        self.env.hold(3 * list.len(), expr.span)?;
        let mut places = FxHashMap::default();
        for (place, &member) in list.iter().enumerate() {
            if !(0..self.world_size).contains(&member) {
                let message = format!("there is no rank {member} in a world of {}", self.world_size);
                return Err(Problem::at(expr.span, message));
            }
            if places.insert(WorldRank(member as u32), CommRank::new(place)).is_some() {
                return Err(Problem::at(expr.span, format!("rank {member} is listed twice")));
            }
        }
        Ok((self.comms.add_instance(list.iter().map(|&member| WorldRank(member as u32)).collect()), places))
    }
}
