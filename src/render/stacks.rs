//! The stacks of a finding's places, from where they part.

use collcheck_sim::IndexMap;
use collcheck_sim::program::{shared_frames, without_wrappers};

use super::{clipped, text};
use crate::{Finding, Frame, Place};

const MOST_STACKS: usize = 4;
/// In text, so many frames are shown at each end of a stack, and so many of the user's between them.
const OUTER_FRAMES: usize = 6;
const INNER_FRAMES: usize = 3;
const MOST_OWN_FRAMES: usize = 6;
const MOST_COLUMNS: usize = 100;

pub(super) struct Parting<'a> {
    /// Such as "the stacks part in `train`".
    pub heading: String,
    pub branches: Vec<Branch<'a>>,
}

/// One stack.
pub(super) struct Branch<'a> {
    /// Those that have it.
    pub places: Vec<&'a Place>,
    /// From where it leaves the others, without wrappers.
    pub frames: Vec<&'a Frame>,
}

impl<'a> Parting<'a> {
    /// `None` if no place has a stack.
    pub fn of(finding: &'a Finding) -> Option<Self> {
        let mut stacks: IndexMap<Vec<&Frame>, Vec<&Place>> = IndexMap::default();
        for place in finding.places.iter().filter(|place| !place.stack.is_empty()) {
            stacks.entry(without_wrappers(place.stack.iter().collect())).or_default().push(place);
        }
        let first = stacks.keys().next()?;
        let shared = stacks.keys().skip(1).map(|stack| shared_frames(first, stack)).min();
        let function = |stack: &[&'a Frame]| stack.get(shared?).map(|frame| (&frame.file, &frame.function));
        let is_one_function = stacks.keys().all(|stack| function(stack) == function(first));
        let (start, heading) = match (shared, function(first)) {
            (None, _) => (0, "the stack".to_owned()),
            (Some(shared), Some((_, Some(name)))) if is_one_function => {
                (shared, format!("the stacks part in `{name}`"))
            }
            (Some(0), _) => (0, "the stacks".to_owned()),
            (Some(shared), _) => (shared - 1, format!("the stacks part below {}", first[shared - 1].spot())),
        };
        let branches = stacks
            .iter()
            .map(|(stack, places)| Branch { places: places.clone(), frames: stack[start..].to_vec() });
        Some(Self { heading, branches: branches.collect() })
    }

    /// Whether it shows more than the places' own lines do.
    pub fn says_more(&self) -> bool {
        // The stack of a lone call starts at the top of the script.
        let known = if self.branches.len() == 1 { 2 } else { 1 };
        let mut stacks = self.branches.iter().map(|branch| &branch.frames);
        stacks.any(|frames| frames.len() > known || frames.iter().any(|frame| frame.is_library))
    }

    pub fn text(&self) -> String {
        let mut text = format!("{}:", self.heading);
        for Branch { places, frames } in self.branches.iter().take(MOST_STACKS) {
            if self.branches.len() > 1 {
                text.extend(places.iter().map(|place| format!("\n  {}:", text::label(place))));
            }
            let (mut own_frames, mut left_out) = (0, 0);
            for (k, frame) in frames.iter().enumerate() {
                let is_at_an_end = k < OUTER_FRAMES || k + INNER_FRAMES >= frames.len();
                own_frames += usize::from(!is_at_an_end && !frame.is_library);
                let is_shown = is_at_an_end || (!frame.is_library && own_frames <= MOST_OWN_FRAMES);
                if !is_shown && frames.len() > OUTER_FRAMES + INNER_FRAMES + 2 {
                    left_out += 1;
                    continue;
                }
                if left_out > 0 {
                    text += &format!("\n    ... {} more", std::mem::take(&mut left_out));
                }
                text += &format!("\n    {frame}");
                text.extend(frame.code.iter().map(|code| format!(": {}", clipped(code, MOST_COLUMNS))));
            }
        }
        text
    }
}
