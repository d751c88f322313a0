//! Where in its program a rank made a call.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub file: String,
    pub line: u64,
    pub function: String,
}

/// A stack without the frames of PyTorch and of Python itself, innermost first. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub frames: Vec<Frame>,
    /// Made from the backward pass, which issues calls without waiting for them.
    pub in_backward: bool,
}

impl Frame {
    /// Whether [`Site::new`] has any use for it.
    pub fn matters(&self) -> bool {
        self.runs_backward() || !self.is_machinery()
    }

    fn runs_backward(&self) -> bool {
        self.function == "_engine_run_backward"
    }

    fn folders(&self) -> impl Iterator<Item = &str> {
        self.file.split(['/', '\\'])
    }

    fn is_installed(&self) -> bool {
        self.folders().any(|folder| matches!(folder, "site-packages" | "dist-packages"))
    }

    /// PyTorch, Python, and what they generate.
    fn is_machinery(&self) -> bool {
        const PARTS_OF_TORCH: [&str; 12] = [
            "distributed",
            "nn",
            "autograd",
            "utils",
            "csrc",
            "cuda",
            "amp",
            "optim",
            "fx",
            "multiprocessing",
            "lib",
            "library.py",
        ];
        let path: Vec<_> = self.folders().collect();
        let last = path[path.len() - 1];
        let in_torch = path.windows(2).any(|pair| match pair {
            ["site-packages" | "dist-packages", "torch"] => true,
            ["torch", next] => PARTS_OF_TORCH.contains(next) || next.starts_with('_'),
            [folder, _] => folder.starts_with("torchinductor_"),
            _ => false,
        });
        let in_python =
            path.windows(2).any(|pair| pair[0].starts_with("lib") && pair[1].starts_with("python3"));
        let native =
            [".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".so", ".S"].iter().any(|end| last.ends_with(end));
        in_torch
            || (in_python && !self.is_installed())
            || native
            || last.contains(".so.")
            || last.starts_with("<frozen")
            || last.starts_with("<eval_with_key")
            || matches!(last, "" | "??" | "typing_extensions.py")
    }
}

impl Site {
    pub fn new(mut frames: Vec<Frame>) -> Option<Self> {
        let in_backward = frames.iter().any(Frame::runs_backward);
        frames.retain(|frame| !frame.is_machinery());
        (!frames.is_empty()).then_some(Self { frames, in_backward })
    }

    /// The innermost frame outside installed packages; in a program that is one, the innermost.
    pub fn own(&self) -> &Frame {
        let is_launcher =
            |frame: &Frame| frame.function == "<module>" && frame.folders().any(|name| name == "bin");
        let own = |frame: &&Frame| !frame.is_installed() && !is_launcher(frame) && frame.file != "<string>";
        self.frames.iter().find(own).unwrap_or(&self.frames[0])
    }

    /// The frame of an installed package that made the call for [`Self::own`].
    pub fn library(&self) -> Option<&Frame> {
        self.frames.first().filter(|&first| first != self.own())
    }

    /// The frame that tells this from `other`: a shared helper would look the same in both.
    pub fn apart_from(&self, other: &Self) -> &Frame {
        if self.own() != other.own() {
            return self.own();
        }
        let differing = self.frames.iter().zip(&other.frames).find(|(mine, theirs)| mine != theirs);
        differing.map_or(self.own(), |(mine, _)| mine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(files: &[&str]) -> Option<String> {
        let frame = |file: &&str| Frame { file: (*file).to_owned(), line: 1, function: "f".to_owned() };
        Site::new(files.iter().map(frame).collect()).map(|site| site.own().file.clone())
    }

    #[test]
    fn the_users_frame_is_the_innermost_outside_libraries() {
        let torch = "/v/lib/python3.12/site-packages/torch/distributed/c10d_logger.py";
        let vllm = "/v/lib/python3.12/site-packages/vllm/worker.py";
        let machinery = ["??", "/src/pytorch/torch/_ops.py", "/usr/lib/python3.12/contextlib.py", torch];
        assert_eq!(own(&machinery), None);
        assert_eq!(own(&[torch, vllm, "/home/me/torch/train.py"]).unwrap(), "/home/me/torch/train.py");
        assert_eq!(own(&[torch, vllm, "<string>"]).unwrap(), vllm);
    }
}
