//! Which frame of a call's stack stands for the call in a finding's sentences.
//!
//! That is the user's own line, unless it would not lead to the fault.

use collcheck_sim::program::{Frame, without_wrappers};

use crate::fork::Fork;
use crate::phrase::{At, CallDescriber};

#[derive(Clone, Copy)]
pub(crate) enum Focus<'a> {
    User,
    /// Where these calls have one line, the frames at which their stacks part.
    Apart(&'a [At]),
    /// The innermost frame that is the user's, or has a file that starts like this.
    Library(&'a str),
}

impl<'a> CallDescriber<'a> {
    pub fn among<'b>(self, calls: &'b [At]) -> CallDescriber<'b>
    where
        'a: 'b,
    {
        CallDescriber { focus: Focus::Apart(calls), ..self }
    }

    /// For two calls that race. If a library has made their streams, ordering them is that library's job.
    pub fn in_owner_of_streams(self, calls: [At; 2]) -> Self {
        if self.program.origins.table().stacks.is_empty() {
            return self;
        }
        let owner = |at: At| {
            let stream = self.program.names.show(self.action(at).stream()?);
            let mut stack = self.program.origins.maker(&stream);
            // A call that runs on a stream of its own is for whoever asked for that to wait for.
            let is_asked_for = self.origin(at)?.code.as_ref().is_some_and(|code| code.contains("async_op"));
            if stack.is_empty() && stream != "main" && self.action(at).whole().is_some() && !is_asked_for {
                stack = self.stack(at);
            }
            without_wrappers(stack).pop()
        };
        let owners: Vec<_> = calls.into_iter().filter_map(owner).collect();
        match owners.first().and_then(|frame| frame.file.as_deref()) {
            Some(file) if owners.iter().all(|frame| frame.is_library) => {
                Self { focus: Focus::Library(package(file)), ..self }
            }
            _ => self,
        }
    }

    /// `None` where the user's line will do.
    pub fn focused(self, at: At) -> Option<&'a Frame> {
        match self.focus {
            Focus::User => None,
            Focus::Apart(calls) => {
                // A call that the finding does not name is told from its main one, if that needs it.
                if calls.iter().all(|named| (named.rank, named.call) != (at.rank, at.call)) {
                    let main = *calls.first().filter(|&&main| self.focused(main).is_some())?;
                    return Fork::new(self, [at, main]).map(|fork| fork.frame(0));
                }
                let alike = calls.iter().filter(|&&other| self.origin(other) == self.origin(at));
                let forks = alike.filter_map(|&other| Fork::new(self, [at, other]));
                forks.max_by_key(|fork| fork.depth).map(|fork| fork.frame(0))
            }
            Focus::Library(package) => {
                let is_in_it =
                    |frame: &Frame| frame.file.as_ref().is_some_and(|file| file.starts_with(package));
                let mut frames = without_wrappers(self.stack(at)).into_iter().rev();
                frames.find(|frame| !frame.is_library || is_in_it(frame)).filter(|frame| frame.is_library)
            }
        }
    }
}

/// The start of the paths of a library's files. PyTorch is many libraries, such as `torch/distributed/fsdp/`.
fn package(file: &str) -> &str {
    let depth = if file.starts_with("torch/") { 3 } else { 1 };
    file.match_indices('/').take(depth).last().map_or(file, |(slash, _)| &file[..=slash])
}
