//! A SAT solver with a budget, and with variables that must form an order.

use std::cell::Cell;
use std::hash::Hash;
use std::rc::Rc;

pub(super) use batsat::Lit;
use batsat::{Callbacks, ClauseKind, SolverInterface, Theory, TheoryArg, lbool};
use collcheck_sim::IndexMap;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use super::Budget;

/// What a conflict counts for.
const CONFLICT_COST: u64 = 100;

/// The work that the solver may still do.
#[derive(Clone, Default)]
struct Allowance(Rc<Cell<u64>>);

impl Allowance {
    fn spend(&self, work: u64) {
        self.0.set(self.0.get().saturating_sub(work));
    }
}

impl Callbacks for Allowance {
    fn on_new_clause(&mut self, _: &[Lit], _: ClauseKind) {
        self.spend(CONFLICT_COST);
    }

    fn stop(&self) -> bool {
        self.0.get() == 0
    }
}

/// A theory that only watches, since that is the one way to see assignments as they are made.
struct Meter {
    allowance: Allowance,
    /// How many variables were assigned when each decision was made, and at the last look.
    levels: Vec<usize>,
    assigned: usize,
}

impl Theory for Meter {
    fn partial_check(&mut self, solver: &mut TheoryArg<'_>) {
        let before = std::mem::replace(&mut self.assigned, solver.model().len());
        self.allowance.spend(self.assigned.saturating_sub(before) as u64);
    }

    fn final_check(&mut self, _: &mut TheoryArg<'_>) {}

    fn create_level(&mut self) {
        self.levels.push(self.assigned);
    }

    fn pop_levels(&mut self, count: usize) {
        self.assigned = self.levels.drain(self.levels.len() - count..).next().unwrap_or(self.assigned);
    }

    fn n_levels(&self) -> usize {
        self.levels.len()
    }

    fn explain_propagation(&mut self, _: Lit) -> &[Lit] {
        unreachable!("it propagates nothing")
    }
}

/// `Node` is what is ordered.
pub(super) struct Solver<Node> {
    sat: batsat::Solver<Allowance>,
    pub always: Lit,
    /// The literals of all clauses.
    pub size: u64,
    /// How much of that, and of the solver's steps, has been taken from a budget.
    paid: u64,
    nodes: IndexMap<Node, ()>,
    before: IndexMap<(usize, usize), Lit>,
}

impl<Node: Copy + Eq + Hash> Solver<Node> {
    pub fn new() -> Self {
        let mut sat = batsat::Solver::new(Default::default(), Allowance::default());
        let always = Lit::new(sat.new_var_default(), true);
        sat.add_clause_reuse(&mut vec![always]);
        Self { sat, always, size: 0, paid: 0, nodes: IndexMap::default(), before: IndexMap::default() }
    }

    /// A variable that takes the value `usually` wherever it is free to.
    pub fn variable(&mut self, usually: bool) -> Lit {
        Lit::new(self.sat.new_var(lbool::from(usually), true), true)
    }

    pub fn clause(&mut self, lits: impl IntoIterator<Item = Lit>) {
        let mut clause: Vec<_> = lits.into_iter().collect();
        self.size += clause.len() as u64;
        self.sat.add_clause_reuse(&mut clause);
    }

    /// A literal that can hold only if all of these do.
    pub fn all(&mut self, lits: &[Lit]) -> Lit {
        let all = self.variable(false);
        lits.iter().for_each(|&lit| self.clause([!all, lit]));
        all
    }

    /// A literal that can hold only if one of these does.
    pub fn any(&mut self, lits: &[Lit]) -> Lit {
        let any = self.variable(false);
        self.clause(lits.iter().copied().chain([!any]));
        any
    }

    /// A literal that can hold only if `count` of these do. It is Sinz's sequential counter (2005).
    pub fn at_least(&mut self, count: usize, lits: &[Lit]) -> Lit {
        if count == 1 {
            return self.any(lits);
        }
        let mut so_far = vec![!self.always; count + 1];
        so_far[0] = self.always;
        for (seen, &lit) in lits.iter().enumerate() {
            let fewest = (count + seen + 1).saturating_sub(lits.len()).max(1);
            for k in (fewest..=count.min(seen + 1)).rev() {
                let reached = self.variable(false);
                self.clause([!reached, so_far[k], lit]);
                self.clause([!reached, so_far[k], so_far[k - 1]]);
                so_far[k] = reached;
            }
        }
        so_far[count]
    }

    /// A literal for `first` coming before `second`. Those that hold never form a cycle.
    pub fn before(&mut self, first: Node, second: Node) -> Lit {
        let [first, second] = [first, second].map(|node| self.nodes.insert_full(node, ()).0);
        if let Some(&known) = self.before.get(&(first, second)) {
            return known;
        }
        let lit = self.variable(false);
        self.before.insert((first, second), lit);
        if let Some(&reverse) = self.before.get(&(second, first)) {
            self.clause([!lit, !reverse]);
        }
        lit
    }

    /// Whether `goal` can hold; `None` if the budget ran out.
    pub fn can_hold(&mut self, goal: Lit, budget: &mut Budget) -> Option<bool> {
        loop {
            let mut meter = Meter { allowance: self.sat.cb().clone(), levels: Vec::new(), assigned: 0 };
            meter.allowance.0.set(budget.0);
            let answer = self.sat.solve_limited_th(&mut meter, &[goal]);
            let done = self.size + self.sat.num_propagations() + self.sat.num_conflicts() * CONFLICT_COST;
            let is_paid =
                budget.spend(done - std::mem::replace(&mut self.paid, done) + self.before.len() as u64);
            if answer == lbool::FALSE {
                return Some(false);
            }
            if answer == lbool::UNDEF || !is_paid {
                return None;
            }
            // Most orders never come into play, so cycles are forbidden only as they turn up.
            let cycles = self.cycles();
            if cycles.is_empty() {
                return Some(true);
            }
            cycles.into_iter().for_each(|cycle| self.clause(cycle.into_iter().map(|lit| !lit)));
        }
    }

    /// In the last solution.
    pub fn holds(&self, lit: Lit) -> bool {
        self.sat.value_lit(lit) == lbool::TRUE
    }

    fn graph(&self) -> DiGraph<(), Lit> {
        let mut graph = DiGraph::new();
        self.nodes.iter().for_each(|_| _ = graph.add_node(()));
        for (&(first, second), &lit) in self.before.iter().filter(|(_, lit)| self.holds(**lit)) {
            graph.add_edge(NodeIndex::new(first), NodeIndex::new(second), lit);
        }
        graph
    }

    fn cycles(&self) -> Vec<Vec<Lit>> {
        let graph = self.graph();
        let cycle = |component: Vec<NodeIndex>| {
            let (_, path) =
                astar(&graph, component[0], |node| graph.contains_edge(node, component[0]), |_| 1, |_| 0)?;
            let pairs = path.iter().zip(path.iter().cycle().skip(1));
            pairs.map(|(&from, &to)| Some(graph[graph.find_edge(from, to)?])).collect()
        };
        kosaraju_scc(&graph).into_iter().filter(|component| component.len() > 1).filter_map(cycle).collect()
    }

    /// The nodes in an order that agrees with the last solution.
    pub fn sequence(&self) -> IndexMap<Node, ()> {
        let last_first = kosaraju_scc(&self.graph()).into_iter().flatten();
        last_first.rev().filter_map(|node| Some((*self.nodes.get_index(node.index())?.0, ()))).collect()
    }
}
