//! Packs a function's registers into few slots, by linear scan (Poletto and Sarkar, 1999) with no
//! limit on the slots.
//!
//! PTX gives nearly every result a new register. A warp's copy of one takes 256 bytes, so NCCL's
//! 50,000 would take 13 MB for each warp. A few hundred are in use at any one time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::flow::{Block, blocks};
use super::isa::{Instruction, Operand};

/// The positions between which a register is needed, and where it is kept.
#[derive(Clone, Copy, Debug)]
pub(super) struct Life {
    register: u32,
    pub first: u32,
    pub last: u32,
    pub slot: u32,
}

pub(super) struct Packing {
    pub slots: u32,
    pub lives: Vec<Life>,
}

impl Packing {
    pub fn slot_of(&self, register: u32) -> Option<u32> {
        self.lives.iter().find(|life| life.register == register).map(|life| life.slot)
    }
}

/// Rewrites `code` to name slots in place of registers.
pub(super) fn pack_registers(code: &mut [Instruction], registers: u32) -> Packing {
    let mut lives = find_lives(code, registers);
    lives.retain(|life| life.first <= life.last);
    lives.sort_unstable_by_key(|life| (life.first, life.register));

    let (mut slots, mut free, mut taken) = (0, Vec::new(), BinaryHeap::new());
    let mut slot_of = vec![0; registers as usize];
    for life in &mut lives {
        while let Some(&Reverse((last, slot))) = taken.peek()
            && last < life.first
        {
            taken.pop();
            free.push(slot);
        }
        life.slot = free.pop().unwrap_or(slots);
        slots = slots.max(life.slot + 1);
        taken.push(Reverse((life.last, life.slot)));
        slot_of[life.register as usize] = life.slot;
    }
    for instruction in code {
        let guard = instruction.guard.as_mut().map(|guard| &mut guard.predicate);
        for operand in instruction.operands.iter_mut().chain(guard) {
            if let Operand::Register(register) = operand {
                *register = slot_of[*register as usize];
            }
        }
    }
    Packing { slots, lives }
}

fn registers(operands: &[Operand]) -> impl Iterator<Item = usize> {
    operands.iter().filter_map(|operand| match *operand {
        Operand::Register(register) => Some(register as usize),
        Operand::Constant(_) => None,
    })
}

impl Life {
    fn include(&mut self, position: usize) {
        self.first = self.first.min(position as u32);
        self.last = self.last.max(position as u32);
    }
}

/// By register. One that the code never names has `first` past `last`.
fn find_lives(code: &[Instruction], count: u32) -> Vec<Life> {
    let blocks = blocks(code);
    let mut lives: Vec<_> =
        (0..count).map(|register| Life { register, first: u32::MAX, last: 0, slot: 0 }).collect();
    // As (register, block): where it is read before any write, and where all its lanes are written.
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    let mut last_written_in = vec![usize::MAX; count as usize];
    for (index, block) in blocks.iter().enumerate() {
        for position in block.code.clone() {
            let instruction = &code[position];
            let guard = instruction.guard.map(|guard| guard.predicate);
            for register in registers(instruction.sources()).chain(registers(guard.as_slice())) {
                lives[register].include(position);
                if last_written_in[register] != index {
                    reads.push((register, index));
                }
            }
            for register in registers(instruction.results()) {
                lives[register].include(position);
                if guard.is_none() {
                    last_written_in[register] = index;
                    writes.push((register, index));
                }
            }
        }
    }
    reads.sort_unstable();
    writes.sort_unstable();

    let mut marks = vec![Marks::default(); blocks.len()];
    for reads in reads.chunk_by(|one, other| one.0 == other.0) {
        let register = reads[0].0;
        let writes = writes[writes.partition_point(|write| write.0 < register)..].iter();
        writes
            .take_while(|write| write.0 == register)
            .for_each(|write| marks[write.1].writes = Some(register));
        extend_backward(&mut lives[register], reads.iter().map(|read| read.1).collect(), &blocks, &mut marks);
    }
    lives
}

/// The last register that the block was found to write, and to need on entry.
#[derive(Clone, Default)]
struct Marks {
    writes: Option<usize>,
    needs: Option<usize>,
}

/// Follows every path back from the blocks that need the register on entry, until it is written.
fn extend_backward(life: &mut Life, mut needing: Vec<usize>, blocks: &[Block], marks: &mut [Marks]) {
    let register = Some(life.register as usize);
    while let Some(block) = needing.pop() {
        if std::mem::replace(&mut marks[block].needs, register) == register {
            continue;
        }
        life.include(blocks[block].code.start);
        for &before in &blocks[block].predecessors {
            life.include(blocks[before].code.end - 1);
            if marks[before].writes != register {
                needing.push(before);
            }
        }
    }
}
