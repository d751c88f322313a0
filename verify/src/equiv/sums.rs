//! The normal form of sums and averages, and of reductions that were too wide to spell out.
//!
//! A sum's constant is a multiple of the term 1. A float sum has its common factor outside it.

use std::collections::BTreeMap;

use collcheck_sim::float::is_float;
use collcheck_sim::{DType, ReduceOp};

use super::budget::Result;
use super::number::wrap;
use super::reduce::merged;
use super::scale::{Scale, gcd};
use super::terms::{At, Marks, Node, Share, Terms};

impl Terms {
    /// A term's factor, and what it multiplies.
    pub fn unscaled(&self, at: At) -> (Option<&Scale>, At) {
        match self.node(at) {
            Node::Scaled { of, by } => (Some(by), at.of(*of)),
            _ => (None, at),
        }
    }

    /// `None` on overflow.
    pub fn sum(&mut self, dtype: DType, operands: &[Share]) -> Result<Option<At>> {
        let one = self.constant(dtype, 1)?;
        let Some((mut shares, scale)) = self.addends(one, operands) else { return Ok(None) };
        if !is_float(dtype) {
            shares.iter_mut().for_each(|share| share.times &= (1 << (8 * dtype.size_bytes())) - 1);
        }
        // Two vague terms that look the same may not be, and so do not cancel.
        shares.retain(|share| share.times != 0 || self.marks(share.at).any(Marks::VAGUE));
        let (sum, scale) = match shares[..] {
            [] => (self.constant(dtype, 0)?, Scale::default()),
            [Share { at, times }] if at == one => {
                (self.constant(dtype, if is_float(dtype) { times } else { wrap(dtype, times) })?, scale)
            }
            _ if !is_float(dtype) => (self.as_written(dtype, ReduceOp::Sum, shares)?, scale),
            _ => {
                let common = shares.iter().fold(0, |common, share| gcd(common, share.times)).max(1);
                shares.iter_mut().for_each(|share| share.times /= common);
                (self.as_written(dtype, ReduceOp::Sum, shares)?, scale.times(&Scale::of(common)))
            }
        };
        self.scale(sum, &scale).map(Some)
    }

    /// The operands as whole multiples of one fraction.
    fn addends(&self, one: At, operands: &[Share]) -> Option<(Vec<Share>, Scale)> {
        let split = |&share: &Share| match (self.fraction(share.at), self.unscaled(share.at)) {
            (Some((above, below)), _) => {
                let times = match is_float(self.dtype(one)) {
                    true => share.times.checked_mul(above)?,
                    false => (share.times as u64).wrapping_mul(above as u64).into(),
                };
                Some((Scale::default().over(&Scale::of(below)), Share { at: one, times }))
            }
            (None, (scale, at)) => Some((scale.cloned().unwrap_or_default(), Share { at, ..share })),
        };
        let not_zero = operands.iter().filter(|share| self.fraction(share.at) != Some((0, 1)));
        let parts: Vec<_> = not_zero.map(split).collect::<Option<_>>()?;
        let first = parts.first().map(|part| part.0.clone()).unwrap_or_default();
        let common =
            parts.iter().fold(first, |all, (scale, _)| if all == *scale { all } else { all.common(scale) });
        let mut shares = Vec::new();
        for (scale, share) in parts {
            let multiple = if scale == common { 1 } else { scale.over(&common).fraction()?.0 };
            self.spell_out(
                ReduceOp::Sum,
                Share { times: share.times.checked_mul(multiple)?, ..share },
                &mut shares,
            )?;
        }
        Some((merged(shares)?, common))
    }

    /// Of floats.
    pub fn scale(&mut self, at: At, by: &Scale) -> Result<At> {
        let (dtype, (own, inner)) = (self.dtype(at), self.unscaled(at));
        let by = own.map_or_else(|| by.clone(), |own| own.times(by));
        let Some((above, below)) = self.fraction(inner) else {
            return self.scaled_as_written(inner, by);
        };
        if above == 0 {
            return Ok(inner);
        }
        let Some(size) = above.checked_abs() else { return self.scaled_as_written(inner, by) };
        let by = by.times(&Scale::of(size)).over(&Scale::of(below));
        match by.fraction() {
            Some((size, below)) => self.add_fraction(dtype, (size * above.signum(), below)),
            None => {
                let sign = self.constant(dtype, above.signum())?;
                self.scaled_as_written(sign, by)
            }
        }
    }

    fn scaled_as_written(&mut self, at: At, by: Scale) -> Result<At> {
        if by.is_one() {
            return Ok(at);
        }
        Ok(self.add(self.dtype(at), Node::Scaled { of: at.term, by })?.plus(at.offset))
    }

    /// What `avg` does to a sum.
    pub fn divide(&mut self, sum: At, by: i128) -> Result<At> {
        let dtype = self.dtype(sum);
        if is_float(dtype) {
            return self.scale(sum, &Scale::default().over(&Scale::of(by)));
        }
        if let Some((value, _)) = self.fraction(sum) {
            return self.constant(dtype, value / by);
        }
        // Up to n copies of a quotient by n cannot wrap, so their average is that quotient.
        if let Node::Reduced { op: ReduceOp::Sum, shares } = self.node(sum)
            && let [Share { at, times }] = shares[..]
            && let Node::Divided { by: first, .. } = *self.node(at)
            && times == by
            && by <= first
        {
            return Ok(at.plus(sum.offset));
        }
        Ok(self.add(dtype, Node::Divided { of: sum.term, by })?.plus(sum.offset))
    }

    /// `at` with all reductions by its own operator spelled out, however wide. Each is opened
    /// once, after all that have it as an operand, so a long chain costs no more than its length.
    pub fn opened(&mut self, at: At) -> Result<At> {
        let (scale, inner) = self.unscaled(at);
        let (scale, &Node::Reduced { op, .. }) = (scale.cloned(), self.node(inner)) else { return Ok(at) };
        if self
            .operands(inner)
            .all(|operand| !matches!(self.node(operand), Node::Reduced { op: own, .. } if *own == op))
        {
            return Ok(at);
        }
        let is_set = matches!(op, ReduceOp::Min | ReduceOp::Max);
        let wraps = op == ReduceOp::Sum && !is_float(self.dtype(at));
        let (mut open, mut leaves) = (BTreeMap::from([(inner, 1i128)]), Vec::new());
        while let Some((next, times)) = open.pop_last() {
            self.budget.spend(8 * self.operands(next).count() as u64)?;
            let shares = match self.node(next) {
                Node::Reduced { op: own, shares } if *own == op => shares,
                _ => {
                    leaves.push(Share { at: next, times });
                    continue;
                }
            };
            for share in shares {
                let total = open.entry(share.at.plus(next.offset)).or_default();
                let sum = match () {
                    () if is_set => Some(1),
                    () if wraps => Some((times.wrapping_mul(share.times).wrapping_add(*total) as u64).into()),
                    () => times.checked_mul(share.times).and_then(|more| more.checked_add(*total)),
                };
                let Some(sum) = sum else { return Ok(at) };
                *total = sum;
            }
        }
        let flat = self.reduce(op, leaves)?;
        scale.map_or(Ok(flat), |scale| self.scale(flat, &scale))
    }
}
