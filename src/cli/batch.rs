//! Checking several files, or one file with several values, side by side.

use std::path::{Path, PathBuf};

use collcheck_sim::Problem;
use rayon::prelude::*;

use super::baseline::Gate;
use super::input::Overrides;
use super::progress::Progress;
use super::sweep::Point;
use crate::error::plain;
use crate::render::batch::Case;
use crate::{CheckOptions, Error, Schedule};

/// Each file as it was read, and a case for each file and point, in the order of the arguments.
pub(super) fn check(
    files: &[PathBuf],
    overrides: &Overrides,
    points: &[Point],
    options: &CheckOptions,
    gate: &Gate,
) -> Result<(Vec<Option<Schedule>>, Vec<Case>), Error> {
    if files.iter().filter(|file| *file == Path::new("-")).count() > 1 {
        return Err(plain(Problem::new("`-` is given twice, and standard input can be read only once")));
    }
    // Reading comes first, so that no progress line is drawn over someone who is typing.
    let schedules: Vec<_> = files.par_iter().map(Schedule::from_file).collect();
    let case = |file: usize, point: &Point, outcome| Case {
        file,
        path: files[file].clone(),
        point: point.clone(),
        outcome,
    };
    let progress = match files.len() * points.len() {
        1 => Progress::spinner("checking"),
        total => Progress::bar(total as u64),
    };
    let of_file = |(file, schedule): (usize, &Result<Schedule, Error>)| {
        // A name that the file lacks is one error, and not one for each of its values.
        let schedule = schedule.as_ref().map_err(Error::clone);
        let schedule = schedule.and_then(|it| overrides.apply(it.clone(), &points[0]).map(|_| it));
        let schedule = match schedule {
            Ok(schedule) => schedule,
            Err(error) => {
                progress.bar.inc(points.len() as u64);
                return vec![case(file, &Point::new(), Err(error))];
            }
        };
        let of_point = |point| {
            let outcome =
                overrides.apply(schedule.clone(), point).and_then(|it| gate.check(&it, options, false));
            progress.bar.inc(1);
            case(file, point, outcome)
        };
        points.par_iter().with_max_len(1).map(of_point).collect()
    };
    let cases = schedules.par_iter().enumerate().with_max_len(1).flat_map_iter(of_file).collect();
    Ok((schedules.into_iter().map(Result::ok).collect(), cases))
}
