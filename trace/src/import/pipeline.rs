//! The CSV that PyTorch's `_PipelineScheduleRuntime._dump_csv` writes: one row a rank, with actions
//! such as `1RECV_F0` and `1F0`. They become the calls that its `_step_microbatches` makes for them.

use std::collections::{BTreeMap, BTreeSet};

use collcheck_sim::syntax::build::{self, verbatim};
use collcheck_sim::syntax::{CallStmt, Members, Stmt};
use collcheck_sim::{Attr, DType, Problem, Result, Verb};

use super::Import;
use crate::words::{clean, count};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Forward,
    /// Whole, or of the inputs alone.
    Backward,
    /// Of the weights, or a step of FSDP's.
    Local,
    SendForward,
    RecvForward,
    SendBackward,
    RecvBackward,
}

#[derive(Clone, Copy)]
struct Action {
    stage: u32,
    kind: Kind,
    microbatch: u32,
}

pub struct Pipeline {
    name: String,
    /// Each rank's line, and its actions with their text.
    rows: Vec<(usize, Vec<(Action, String)>)>,
    rank_of_stage: BTreeMap<u32, usize>,
}

fn action(text: &str) -> Option<Action> {
    let word = text.trim_matches(|c: char| c.is_ascii_digit());
    let (stage, microbatch) = text.split_once(word).filter(|_| !word.is_empty())?;
    let kind = match word {
        "F" => Kind::Forward,
        "B" | "I" => Kind::Backward,
        "W" | "UNSHARD" | "RESHARD" | "REDUCE_GRAD" => Kind::Local,
        "SEND_F" => Kind::SendForward,
        "RECV_F" => Kind::RecvForward,
        "SEND_B" => Kind::SendBackward,
        "RECV_B" => Kind::RecvBackward,
        _ => return None,
    };
    let microbatch =
        if kind == Kind::Local && microbatch.is_empty() { 0 } else { microbatch.parse().ok()? };
    Some(Action { stage: stage.parse().ok()?, kind, microbatch })
}

/// The actions of one cell: none, one, or those of `(0F1;3B0)OVERLAP_F_B` in turn.
fn pieces(cell: &str) -> impl Iterator<Item = &str> + Clone {
    let cell = cell.trim().trim_matches('"');
    let inner = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(")OVERLAP_F_B")).unwrap_or(cell);
    inner.split(';').map(str::trim).filter(|piece| !piece.is_empty())
}

const SEPARATORS: [char; 2] = [',', '\t'];

/// Whether a row's first cell only names its rank, as "2" or "Rank 2" does.
fn is_label(cell: &str, rank: usize) -> bool {
    cell.to_ascii_lowercase().trim_start_matches("rank").trim_matches([' ', '_', ':']).parse() == Ok(rank)
}

impl Pipeline {
    pub(crate) fn may_be_one(head: &[u8]) -> bool {
        let head = String::from_utf8_lossy(head);
        // A spreadsheet may have added a row of titles, or a column.
        let mut rows = head.trim_start_matches('\u{feff}').lines().filter(|row| !row.trim().is_empty());
        let starts_row =
            |row: &str| row.split(SEPARATORS).flat_map(pieces).take(2).any(|piece| action(piece).is_some());
        rows.by_ref().take(2).any(starts_row)
    }

    pub(crate) fn parse(name: &str, text: &str) -> Result<Self> {
        collcheck_sim::check_file_size(text.len())?;
        let mut pipeline = Self { name: clean(name), rows: Vec::new(), rank_of_stage: BTreeMap::new() };
        let mut may_have_titles = true;
        for (line, row) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let (rank, mut actions) = (pipeline.rows.len(), Vec::new());
            let cells = row.split(SEPARATORS).enumerate();
            let cells = cells.flat_map(|(column, cell)| pieces(cell).map(move |piece| (column, piece)));
            let is_titles = cells.clone().all(|(_, piece)| action(piece).is_none());
            if is_titles && !row.trim().is_empty() && std::mem::take(&mut may_have_titles) {
                continue;
            }
            may_have_titles &= is_titles;
            for (column, piece) in cells.filter(|&(column, piece)| column > 0 || !is_label(piece, rank)) {
                let fault = |cause: String| {
                    Problem::new(format!(
                        "{}, row {line}, column {}: `{}` {cause}",
                        pipeline.name,
                        column + 1,
                        clean(piece)
                    ))
                };
                let action = action(piece).ok_or_else(|| {
                    fault("is no action".to_owned())
                        .help("write a stage, a kind and a microbatch, as in 2F0 or 2SEND_F0")
                })?;
                let owner = *pipeline.rank_of_stage.entry(action.stage).or_insert(rank);
                if owner != rank {
                    return Err(fault(format!("is of a stage that rank {owner} has")));
                }
                actions.push((action, piece.to_owned()));
            }
            // Every rank has a stage, so an empty row is no rank.
            pipeline.rows.extend((!actions.is_empty()).then_some((line, actions)));
        }
        if pipeline.rows.len() > 1
            && pipeline.rows.iter().flat_map(|(_, row)| row).all(|(action, _)| action.kind <= Kind::Local)
        {
            return Err(Problem::new(format!("{} has no sends and recvs", pipeline.name))
                .help("save the schedule with `_dump_csv(path, format=\"compute_comms\")`"));
        }
        Ok(pipeline)
    }

    /// With `lazy_init`, each pair of ranks has a communicator and a stream, made on first use.
    pub fn import(&self, lazy_init: bool) -> Result<Import> {
        let (mut pairs, mut body) = (BTreeSet::new(), Vec::new());
        for (rank, (line, row)) in self.rows.iter().enumerate() {
            let (mut created, mut sends) = (BTreeSet::new(), Vec::new());
            let mut own = Vec::new();
            for (Action { stage, kind, microbatch }, text) in row {
                let placed =
                    |stmt: CallStmt| Stmt::Call(stmt.at(Some(format!("{}:{line}: {text}", self.name))));
                let (before, after) = (stage.checked_sub(1), stage.checked_add(1));
                // The other stage, and what passes between the two.
                let (other, payload) = match kind {
                    Kind::Local => continue,
                    Kind::Forward | Kind::RecvForward => (before, "activation"),
                    Kind::SendForward => (after, "activation"),
                    Kind::Backward | Kind::RecvBackward => (after, "gradient"),
                    Kind::SendBackward => (before, "gradient"),
                };
                let peer = other.and_then(|other| self.rank_of_stage.get(&other)).copied();
                let is_send = matches!(kind, Kind::SendForward | Kind::SendBackward);
                let item =
                    format!("{payload}[{}][{microbatch}]", if is_send { *stage } else { other.unwrap_or(0) });
                if *kind < Kind::Local {
                    if peer.is_some_and(|peer| peer != rank) {
                        own.push(placed(CallStmt::on(Verb::Wait, format!("got_{item}"))));
                    }
                    own.push(placed(CallStmt::new(Verb::Compute)));
                    continue;
                }
                let peer = peer.ok_or_else(|| {
                    Problem::new(format!("{}, row {line}: `{text}` has no stage at its other end", self.name))
                })?;
                let (low, high) = (rank.min(peer), rank.max(peer));
                let (comm, peer) = if lazy_init && low < high {
                    (format!("pair_{low}_{high}"), usize::from(peer == high))
                } else {
                    ("pp".to_owned(), peer)
                };
                if comm != "pp" && created.insert((low, high)) {
                    pairs.insert((low, high));
                    own.push(placed(CallStmt::on(Verb::Init, &comm)));
                }
                let (verb, event) = if is_send { (Verb::Send, "sent") } else { (Verb::Recv, "got") };
                let message = CallStmt::on(verb, &comm).with(Attr::Peer, peer).with(Attr::Count, "n");
                let body =
                    build::block([placed(message.with(Attr::Dtype, DType::Bf16).with(Attr::Tag, &item))]);
                own.push(Stmt::Async {
                    event: verbatim(format!("{event}_{item}")),
                    stream: verbatim(comm),
                    body,
                });
                sends.extend(is_send.then_some(item));
            }
            own.extend(
                sends.iter().rev().map(|item| Stmt::Call(CallStmt::on(Verb::Wait, format!("sent_{item}")))),
            );
            body.push(build::on(&[rank], usize::MAX, build::block(own)));
        }
        let whole = Members::Split { parent: None, colour: build::int(0) };
        let mut stmts = vec![
            Stmt::Let { name: build::name("n"), value: verbatim("1024 * 1024") },
            build::comm("pp", whole, Some("pipeline".to_owned())),
        ];
        for (low, high) in pairs {
            let members = Members::List(verbatim(format!("{:?}", [low, high])));
            stmts.push(build::comm(&format!("pair_{low}_{high}"), members, None));
        }
        stmts.extend(body);
        let assumptions = [
            match lazy_init {
                true => "each pair of ranks has its own communicator and stream, as without `device_id`",
                false => {
                    "all messages share one communicator and stream, as with `device_id`; `--lazy-init` is for a job without"
                }
            },
            "each send or recv is one tensor of `n` bf16 elements, which `--set n=...` changes",
            "FSDP's collectives, and the exchange of shapes before the first step, do no harm",
        ];
        let from =
            format!("{}, a pipeline of {}", self.name, count(self.rank_of_stage.len() as u64, "stage"));
        Import::new(&from, self.rows.len(), assumptions.map(str::to_owned).into(), &[], stmts)
    }
}
