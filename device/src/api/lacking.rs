//! Functions that stand for the calls that the device lacks. Each reports its own name.

use std::sync::Mutex;

use super::lacks;
use crate::host::Code;
use crate::lock;

/// By the number of the function that stands for it. The CUDA runtime has about 450.
static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());

extern "C" fn report<const ROW: usize, const COLUMN: usize>() -> ! {
    report_number(ROW * 32 + COLUMN)
}

#[inline(never)]
fn report_number(number: usize) -> ! {
    let name = lock(&NAMES)[number].clone();
    lacks(format!("the call `{name}`"))
}

extern "C" fn report_unnamed() -> ! {
    lacks("a call of CUDA's, whose name it had no room to keep".to_owned())
}

macro_rules! table {
    ($($row:literal)*) => { [$(table!(@ $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)),*] };
    (@ $row:literal: $($column:literal)*) => { [$(report::<$row, $column>),*] };
}

static REPORTS: [[extern "C" fn() -> !; 32]; 24] =
    table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);

/// It may be called with any arguments, since it reads none and never returns.
pub(super) fn function(name: &str) -> Code {
    let mut names = lock(&NAMES);
    let number = names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    });
    REPORTS.as_flattened().get(number).map_or(report_unnamed as Code, |&report| report as Code)
}
