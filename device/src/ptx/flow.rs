//! A function's basic blocks, and the order in which to lay them out.
//!
//! When a warp's lanes have parted, those at the lowest position run first. They then meet again as
//! early as they can, provided that every branch but a loop's goes forward and that a loop's body
//! lies before its exits. The compiler's own layout has neither property. Meeting early is more than
//! speed: NCCL's LL128 protocol needs a warp's lanes to make a store together.

use std::ops::Range;

use super::isa::{Instruction, Op};

/// Loops that lie deeper are not kept together, which bounds the work on strange input.
const MOST_LOOP_DEPTH: usize = 32;

pub(super) struct Block {
    pub code: Range<usize>,
    /// The block that a branch at its end goes to, and the one that it may fall into.
    target: Option<usize>,
    next: Option<usize>,
    pub predecessors: Vec<usize>,
}

impl Block {
    fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.target.into_iter().chain(self.next)
    }
}

/// `code` must end in an instruction that never falls through.
pub(super) fn blocks(code: &[Instruction]) -> Vec<Block> {
    let leaves = |instruction: &Instruction| {
        matches!(instruction.op, Op::Branch(_) | Op::Return | Op::Exit | Op::Trap)
    };
    let mut starts = vec![0, code.len()];
    for (position, instruction) in code.iter().enumerate().filter(|(_, instruction)| leaves(instruction)) {
        starts.push(position + 1);
        if let Op::Branch(target) = instruction.op {
            starts.push(target as usize);
        }
    }
    starts.sort_unstable();
    starts.dedup();

    let block = |(index, bounds): (usize, &[usize])| {
        let last = &code[bounds[1] - 1];
        let target = match last.op {
            Op::Branch(target) => starts.binary_search(&(target as usize)).ok(),
            _ => None,
        };
        let next = if leaves(last) && last.guard.is_none() { None } else { Some(index + 1) };
        Block { code: bounds[0]..bounds[1], target, next, predecessors: Vec::new() }
    };
    let mut blocks: Vec<Block> = starts.windows(2).enumerate().map(block).collect();
    for index in 0..blocks.len() {
        blocks[index].successors().for_each(|successor| blocks[successor].predecessors.push(index));
    }
    blocks
}

/// The same function in the order that the module's comment describes, without unreachable code.
pub(super) fn reorder(code: &[Instruction]) -> Vec<Instruction> {
    let blocks = blocks(code);
    let order = loops_together(&blocks, reverse_postorder(&blocks));
    let (mut laid_out, mut starts) = (Vec::with_capacity(code.len()), vec![0; blocks.len()]);
    // Until all are placed, a branch holds the number of its block.
    for (place, &index) in order.iter().enumerate() {
        let (block, following) = (&blocks[index], order.get(place + 1).copied());
        starts[index] = laid_out.len() as u32;
        laid_out.extend_from_slice(&code[block.code.clone()]);
        let mut next = block.next;
        if let Some(target) = block.target {
            let mut branch = laid_out.pop().expect("the block ends in a branch");
            match (&mut branch.guard, next) {
                (Some(guard), Some(fallen_into)) if following == Some(target) => {
                    guard.is_negated = !guard.is_negated;
                    laid_out.push(Instruction { op: Op::Branch(fallen_into as u32), ..branch });
                    next = Some(target);
                }
                (Some(_), _) => laid_out.push(Instruction { op: Op::Branch(target as u32), ..branch }),
                (None, _) => next = Some(target),
            }
        }
        if let Some(next) = next.filter(|&next| following != Some(next)) {
            laid_out.push(Instruction::new(Op::Branch(next as u32)));
        }
    }
    for instruction in &mut laid_out {
        if let Op::Branch(block) = &mut instruction.op {
            *block = starts[*block as usize];
        }
    }
    laid_out
}

fn reverse_postorder(blocks: &[Block]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; blocks.len()]);
    let mut stack = vec![(0, blocks[0].successors())];
    is_seen[0] = true;
    while let Some((block, successors)) = stack.last_mut() {
        match successors.find(|&successor| !is_seen[successor]) {
            Some(successor) => {
                is_seen[successor] = true;
                stack.push((successor, blocks[successor].successors()));
            }
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}

/// Sorts by the places of the heads of the loops around each block, outermost first, and then by
/// its own place.
fn loops_together(blocks: &[Block], mut order: Vec<usize>) -> Vec<usize> {
    let mut places = vec![None; blocks.len()];
    order.iter().enumerate().for_each(|(place, &block)| places[block] = Some(place));
    let mut keys: Vec<Vec<usize>> = vec![Vec::new(); blocks.len()];
    for (place, &head) in order.iter().enumerate() {
        // The body is whatever reaches a branch back to the head without passing the head.
        let mut pending =
            if keys[head].len() < MOST_LOOP_DEPTH { blocks[head].predecessors.clone() } else { Vec::new() };
        while let Some(block) = pending.pop() {
            if places[block] > Some(place) && keys[block].last() != Some(&place) {
                keys[block].push(place);
                pending.extend(&blocks[block].predecessors);
            }
        }
        keys[head].push(place);
    }
    order.sort_by(|&one, &other| keys[one].cmp(&keys[other]));
    order
}
