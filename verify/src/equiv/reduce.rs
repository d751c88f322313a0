//! Reductions in a normal form, so that regrouped ones are the same term.
//!
//! Sums and products are multisets of their operands, and `min` and `max` are sets. Integers wrap,
//! and so do their multiplicities. Floats are real numbers: `avg` is a sum times a fraction. Every
//! rule keeps the value; where a number would overflow, the reduction stays as it was written.

use collcheck_sim::float::is_float;
use collcheck_sim::{DType, ReduceOp};

use super::budget::Result;
use super::number::{limits, wrap, wrapping_pow};
use super::scale::gcd;
use super::slices::Slice;
use super::terms::{At, Node, Share, Terms};

impl Terms {
    /// The reduction of slices of one length, element by element.
    pub fn reduce_slices(&mut self, op: ReduceOp, slices: &[Slice]) -> Result<Slice> {
        let len = slices[0].len;
        let distinct = merged(slices.iter().map(|slice| Share { at: slice.at, times: 1 }).collect());
        let distinct = distinct.expect("there are few members");
        let pieces = |share: &Share| self.pieces(Slice { at: share.at, len });
        let count = distinct.iter().map(|share| pieces(share).len() as u64).sum::<u64>();
        self.budget.spend(count + slices.len() as u64)?;
        // Each operand's pieces, with the next one last.
        let pieces = |share: &Share| self.pieces(Slice { at: share.at, len }).collect::<Vec<_>>();
        let mut rests: Vec<Vec<_>> =
            distinct.iter().map(|share| pieces(share).into_iter().rev().collect()).collect();
        let mut results = Vec::new();
        while let Some(len) = rests.iter().filter_map(|rest| Some(rest.last()?.len)).min() {
            let mut take = |(rest, share): (&mut Vec<Slice>, &Share)| {
                let piece = rest.pop()?;
                rest.extend((piece.len > len).then(|| piece.part(len, piece.len - len)));
                Some(Share { at: piece.at, ..*share })
            };
            let shares = rests.iter_mut().zip(&distinct).filter_map(&mut take).collect();
            results.push(Slice { at: self.reduce(op, shares)?, len });
        }
        self.join(&results)
    }

    /// There must be a share, and none may be of a joined term.
    pub fn reduce(&mut self, op: ReduceOp, mut shares: Vec<Share>) -> Result<At> {
        if op == ReduceOp::Avg {
            let members = shares.iter().map(|share| share.times).sum();
            let sum = self.reduce(ReduceOp::Sum, shares)?;
            return self.divide(sum, members);
        }
        let dtype = self.dtype(shares[0].at);
        shares = merged(shares.clone()).unwrap_or(shares);
        let origin = rebase(&mut shares);
        let size: usize = shares.iter().map(|share| self.nested(op, self.unscaled(share.at).1).len()).sum();
        let key = (size > 4 * shares.len()).then(|| (op, Box::from(&shares[..])));
        if let Some(known) = key.as_ref().and_then(|key| self.reduced.get(key)) {
            return Ok(known.plus(origin));
        }
        self.budget.spend(2 * (size + shares.len()) as u64)?;
        let normal = match op {
            ReduceOp::Sum => self.sum(dtype, &shares)?,
            ReduceOp::Prod => self.product(dtype, &shares)?,
            _ => Some(self.extreme(dtype, op, &shares)?),
        };
        let result = normal.map_or_else(|| self.as_written(dtype, op, shares), Ok)?;
        if let Some(key) = key {
            self.budget.hold(2 + key.1.len() as u64)?;
            self.reduced.insert(key, result);
        }
        Ok(result.plus(origin))
    }

    /// The operands of `at`, if it is a reduction by `op` that is to be spelled out.
    fn nested(&self, op: ReduceOp, at: At) -> &[Share] {
        match self.node(at) {
            Node::Reduced { op: own, shares } if *own == op && shares.len() <= self.widest => shares,
            _ => &[],
        }
    }

    /// Adds `share`, or its operands under `op`. `None` on overflow.
    pub fn spell_out(&self, op: ReduceOp, share: Share, into: &mut Vec<Share>) -> Option<()> {
        let nested = self.nested(op, share.at);
        into.extend(nested.is_empty().then_some(share));
        for inner in nested {
            let times = match op {
                ReduceOp::Sum if !is_float(self.dtype(share.at)) => {
                    (inner.times as u64).wrapping_mul(share.times as u64).into()
                }
                ReduceOp::Sum | ReduceOp::Prod => inner.times.checked_mul(share.times)?,
                _ => 1,
            };
            into.push(Share { at: inner.at.plus(share.at.offset), times });
        }
        Some(())
    }

    pub fn as_written(&mut self, dtype: DType, op: ReduceOp, mut shares: Vec<Share>) -> Result<At> {
        if let [Share { at, times: 1 }] = shares[..] {
            return Ok(at);
        }
        shares.sort_unstable_by_key(|share| share.at);
        let origin = rebase(&mut shares);
        Ok(self.add(dtype, Node::Reduced { op, shares: shares.into() })?.plus(origin))
    }

    pub fn fraction(&self, at: At) -> Option<(i128, i128)> {
        let &Node::Const { numerator, denominator } = self.node(at) else { return None };
        Some((numerator, denominator))
    }

    pub fn add_fraction(&mut self, dtype: DType, (above, below): (i128, i128)) -> Result<At> {
        let common = gcd(above, below);
        self.add(dtype, Node::Const { numerator: above / common, denominator: below / common })
    }

    fn product(&mut self, dtype: DType, operands: &[Share]) -> Result<Option<At>> {
        let mut shares = Vec::new();
        let spelled =
            operands.iter().try_for_each(|&share| self.spell_out(ReduceOp::Prod, share, &mut shares));
        let Some(mut shares) = spelled.and_then(|()| merged(shares)) else { return Ok(None) };
        let mut factor = (1i128, 1i128);
        shares.retain_mut(|share| {
            // Even powers past the 64th are 0, and odd ones repeat with a period that divides 2^62.
            if !is_float(dtype) && share.times > 64 {
                share.times = 64 + (share.times - 64) % (1 << 62);
            }
            let next = self.fraction(share.at).and_then(|(above, below)| {
                if !is_float(dtype) {
                    return Some((wrap(dtype, factor.0.wrapping_mul(wrapping_pow(above, share.times))), 1));
                }
                let power = |base: i128| base.checked_pow(share.times.try_into().ok()?);
                Some((factor.0.checked_mul(power(above)?)?, factor.1.checked_mul(power(below)?)?))
            });
            factor = next.unwrap_or(factor);
            next.is_none()
        });
        // A float may be infinite, and then 0 times it is not 0.
        if factor.0 == 0 && !is_float(dtype) {
            shares.clear();
        }
        if factor.0 != factor.1 || shares.is_empty() {
            shares.push(Share { at: self.add_fraction(dtype, factor)?, times: 1 });
        }
        self.as_written(dtype, ReduceOp::Prod, shares).map(Some)
    }

    fn extreme(&mut self, dtype: DType, op: ReduceOp, operands: &[Share]) -> Result<At> {
        let mut shares = Vec::new();
        operands.iter().for_each(|&share| _ = self.spell_out(op, Share { times: 1, ..share }, &mut shares));
        shares.sort_unstable_by_key(|share| share.at);
        shares.dedup();
        let beats = |(a, b): (i128, i128), (c, d): (i128, i128)| {
            let (own, other) = (a.checked_mul(d)?, c.checked_mul(b)?);
            Some(if op == ReduceOp::Max { own > other } else { own < other })
        };
        let mut best: Option<(Share, (i128, i128))> = None;
        shares.retain(|&share| {
            let Some(value) = self.fraction(share.at) else { return true };
            let wins = best.map_or(Some(true), |(_, other)| beats(value, other));
            best = if wins == Some(true) { Some((share, value)) } else { best };
            wins.is_none()
        });
        if let Some((share, (value, _))) = best {
            let (least, most) = limits(dtype);
            let (loses, wins) = if op == ReduceOp::Max { (least, most) } else { (most, least) };
            if !is_float(dtype) && value == wins {
                shares.clear();
            }
            shares.extend((is_float(dtype) || value != loses || shares.is_empty()).then_some(share));
        }
        self.as_written(dtype, op, shares)
    }
}

/// In order, with one share for each operand. `None` on overflow.
pub(super) fn merged(mut shares: Vec<Share>) -> Option<Vec<Share>> {
    shares.sort_by_key(|share| share.at);
    let alike = shares.chunk_by(|a, b| a.at == b.at);
    let total = |all: &[Share]| all.iter().try_fold(0i128, |sum, share| sum.checked_add(share.times));
    alike.map(|all| Some(Share { at: all[0].at, times: total(all)? })).collect()
}

/// Makes offsets count from that of the first share that has one, and returns that.
fn rebase(shares: &mut [Share]) -> i64 {
    let origin = shares.iter().find(|share| !share.at.is_uniform()).map_or(0, |share| share.at.offset);
    shares.iter_mut().for_each(|share| share.at = share.at.plus(-origin));
    origin
}
