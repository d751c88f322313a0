//! `--set micro=1..32` and `--ranks 2,4,8`: several values for one name.

use collcheck_sim::Problem;
use collcheck_sim::syntax::{Term, parse_expr};

use crate::error::plain;
use crate::{Error, Schedule};

/// Of all swept names together.
const MOST_POINTS: usize = 1 << 16;

/// One override.
#[derive(Clone)]
pub(super) struct Axis {
    pub name: String,
    values: Values,
    pub is_ranks: bool,
}

#[derive(Clone)]
enum Values {
    /// An expression.
    Fixed(String),
    Swept(Vec<i64>),
}

/// A value for each swept name.
pub(super) type Point = Vec<(String, i64)>;

fn number(text: &str) -> Option<i64> {
    let text = text.trim();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match parse_expr(digits).ok()?.node {
        Term::Int(int) => int.checked_mul(sign),
        _ => None,
    }
}

/// Numbers and ranges between commas. `None` for anything else, which may be an expression.
fn series(text: &str) -> Result<Option<Vec<i64>>, String> {
    if text.contains(['(', '[']) || !(text.contains(',') || text.contains("..")) {
        return Ok(None);
    }
    let mut values = Vec::new();
    for piece in text.split(',') {
        let range = match piece.split_once("..") {
            Some((start, end)) => number(start).zip(number(end)).map(|(start, end)| (start, end, true)),
            None => number(piece).map(|value| (value, value, false)),
        };
        let Some((start, end, is_range)) = range else {
            return Err(
                "write numbers and ranges, such as 1..33 or 2,4,8; a range leaves out its end".to_owned()
            );
        };
        if is_range && start >= end {
            return Err(format!("the range {start}..{end} is empty, since a range leaves out its end"));
        }
        values.extend((start..=end - i64::from(is_range)).take(MOST_POINTS + 1));
        if values.len() > MOST_POINTS {
            return Err(format!("a sweep may have up to {MOST_POINTS} values"));
        }
    }
    values.sort_unstable();
    values.dedup();
    Ok(Some(values))
}

impl Axis {
    pub fn assignment(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as n=4096")?;
        let values = series(value)?.map_or_else(|| Values::Fixed(value.to_owned()), Values::Swept);
        Ok(Self { name: name.trim().to_owned(), values, is_ranks: false })
    }

    pub fn ranks(text: &str) -> Result<Self, String> {
        let swept = series(text)?;
        let are_sizes = |all: &Vec<i64>| all.iter().all(|&value| u32::try_from(value).is_ok());
        if !swept.as_ref().map_or(text.parse::<u32>().is_ok(), are_sizes) {
            return Err("write a number of ranks, such as 8; `check` also takes 2..9 or 2,4,8".to_owned());
        }
        let values = swept.map_or_else(|| Values::Fixed(text.to_owned()), Values::Swept);
        Ok(Self { name: "ranks".to_owned(), values, is_ranks: true })
    }

    pub fn is_swept(&self) -> bool {
        matches!(self.values, Values::Swept(_))
    }
}

/// Every combination, with the last name changing fastest. Without a sweep, one that is empty.
pub(super) fn points(axes: &[&Axis]) -> Result<Vec<Point>, Error> {
    let mut points = vec![Point::new()];
    for axis in axes {
        let Values::Swept(values) = &axis.values else { continue };
        if points.len() * values.len() > MOST_POINTS {
            let message = format!("a sweep may have up to {MOST_POINTS} combinations of values");
            return Err(plain(Problem::new(message)));
        }
        let with = |point: &Point, value| [&point[..], &[(axis.name.clone(), value)]].concat();
        points = points.iter().flat_map(|point| values.iter().map(|&value| with(point, value))).collect();
    }
    Ok(points)
}

pub(super) fn apply(axes: &[&Axis], point: &Point, schedule: &mut Schedule) -> Result<(), Error> {
    let mut swept = point.iter().map(|(_, value)| value.to_string());
    for axis in axes {
        let value = match &axis.values {
            Values::Fixed(value) => value.clone(),
            Values::Swept(_) => swept.next().expect("a value for each swept name"),
        };
        match axis.is_ranks {
            true => schedule.try_set_ranks(value.parse().expect("checked when the flag was read"))?,
            false => schedule.set(&axis.name, value)?,
        }
    }
    Ok(())
}
