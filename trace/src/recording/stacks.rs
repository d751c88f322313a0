//! The frames and stacks of all ranks, each kept once.

use collcheck_sim::program::{Frame, own_frame};
use collcheck_sim::syntax::{Caller, OriginTable, within_limit};
use collcheck_sim::{IndexSet, limits};
use rustc_hash::FxHashMap;

use super::events::{At, FrameEvent};

#[derive(Default)]
pub(super) struct Stacks {
    frames: IndexSet<Frame>,
    stacks: IndexSet<Vec<u32>>,
    /// By the ids of the rank whose events are being read. A stack has its `at`.
    frame_of_id: FxHashMap<u32, u32>,
    stack_of_id: FxHashMap<u32, (u32, String)>,
}

type Result<T> = std::result::Result<T, String>;

impl Stacks {
    pub fn next_rank(&mut self) {
        self.frame_of_id.clear();
        self.stack_of_id.clear();
    }

    pub fn add_frame(&mut self, event: &FrameEvent) -> Result<()> {
        let mut frame = Frame::default();
        (frame.file, frame.line) = (event.file.clone(), event.line);
        (frame.function, frame.code) = (event.function.clone(), event.code.clone());
        (frame.is_library, frame.is_wrapper) = (event.is_library, event.is_wrapper);
        frame.conditions.clone_from(&event.conditions);
        if let Some(fault) = frame.fault() {
            return Err(fault);
        }
        let number = self.frames.insert_full(frame.map_texts(within_limit)).0 as u32;
        match self.frame_of_id.insert(event.id, number) {
            None => Ok(()),
            Some(_) => Err(format!("this rank has a frame {} already", event.id)),
        }
    }

    pub fn add_stack(&mut self, id: u32, frames: &[u32], at: Option<&str>) -> Result<()> {
        if !(1..=limits::FRAMES).contains(&frames.len()) {
            return Err(format!("a stack must have from 1 to {} frames", limits::FRAMES));
        }
        let number = |id| {
            self.frame_of_id
                .get(id)
                .copied()
                .ok_or_else(|| format!("this rank has no `frame` event for {id}"))
        };
        let numbers: Vec<u32> = frames.iter().map(number).collect::<Result<_>>()?;
        let at = at.map_or_else(|| self.default_at(&numbers), within_limit);
        let number = self.stacks.insert_full(numbers).0 as u32;
        match self.stack_of_id.insert(id, (number, at)) {
            None => Ok(()),
            Some(_) => Err(format!("this rank has a stack {id} already")),
        }
    }

    fn default_at(&self, numbers: &[u32]) -> String {
        let frames: Vec<_> = numbers.iter().map(|&number| &self.frames[number as usize]).collect();
        own_frame(&frames).map_or(String::new(), |frame| within_limit(&frame.at()))
    }

    /// By stack, the `at` that a call from it has without saying so.
    pub fn default_ats(&self) -> Vec<String> {
        self.stacks.iter().map(|numbers| self.default_at(numbers)).collect()
    }

    /// A call's `at`, and its other attributes.
    pub fn resolve(&self, at: Option<&At>) -> Result<(Option<String>, Option<Box<Caller>>)> {
        match at {
            None => Ok((None, None)),
            Some(At::Text(text)) => Ok(((!text.is_empty()).then(|| within_limit(text)), None)),
            Some(At::Stack { stack, step, module }) => {
                let known = self.stack_of_id.get(stack);
                let (number, at) =
                    known.ok_or_else(|| format!("this rank has no `stack` event for {stack}"))?;
                let module = module.as_deref().map(within_limit);
                Ok((Some(at.clone()), Some(Box::new(Caller { stack: Some(*number), step: *step, module }))))
            }
        }
    }

    pub fn table(&self) -> OriginTable {
        OriginTable {
            frames: (0..).zip(self.frames.iter().cloned()).collect(),
            stacks: (0..).zip(self.stacks.iter().cloned()).collect(),
            ..OriginTable::default()
        }
    }
}
