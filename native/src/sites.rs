//! From return addresses to functions, files and lines, by the debug information of the program's own files.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use addr2line::Loader;
use collcheck_sim::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::notes::{Object, Process};

const MOST_SOURCE_BYTES: u64 = 16 << 20;
/// That a stack of the events may have.
const MOST_FRAMES: usize = 256;
const MOST_TEXT_CHARS: usize = 200;

/// What a program is built on. A finding points at the line that calls it.
const LIBRARY_FOLDERS: [&str; 7] = [
    "/rustc/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/.rustup/",
    "/usr/include/",
    "/include/c++/",
    "/include/crt/",
];
const LIBRARY_FILES: [&str; 3] = ["/cuda_runtime.h", ".cudafe1.stub.c", "/cuda_runtime_api.h"];
const LIBRARY_FUNCTIONS: [&str; 8] = [
    "std::",
    "core::",
    "alloc::",
    "cudarc::",
    "__device_stub_",
    "__cudaLaunch",
    "__wrapper__device_stub",
    "cudaError ",
];
/// The frames of these are left out.
const SYSTEM: [&str; 5] = ["libc.so", "libpthread", "ld-linux", "libstdc++", "libcollcheck"];

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Frame {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub is_library: bool,
}

/// Each file is read once, for all processes.
#[derive(Default)]
pub(crate) struct Sites {
    loaders: HashMap<(PathBuf, u64, i64), Option<Rc<Loader>>>,
    sources: HashMap<String, Vec<String>>,
    /// The innermost is first.
    frames: HashMap<(PathBuf, u64), Vec<Frame>>,
}

/// A process's stacks by their ids, each with the innermost frame first.
pub(crate) struct Stacks(pub BTreeMap<u32, Vec<Frame>>);

impl Sites {
    pub fn stacks(&mut self, process: &Process) -> Stacks {
        let stack = |(&id, addresses): (&u32, &Vec<(u32, u64)>)| {
            let known = addresses
                .iter()
                .filter_map(|(object, address)| Some((process.objects.get(object)?, *address)));
            let mut frames = Vec::from_iter(known.flat_map(|(object, address)| self.frames(object, address)));
            // nvcc gives a kernel's host function the kernel's line, and the launch is in its caller.
            let is_stub =
                |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.contains("__device_stub_"));
            if let Some(function) = frames.iter().rposition(is_stub).and_then(|stub| frames.get_mut(stub + 1))
            {
                function.is_library = true;
            }
            frames.retain(|frame| !frame.function.as_ref().is_some_and(|name| name.starts_with("_start (")));
            frames.truncate(MOST_FRAMES);
            (id, frames)
        };
        Stacks(process.stacks.iter().map(stack).collect())
    }

    fn frames(&mut self, object: &Object, address: u64) -> Vec<Frame> {
        let name = object.path.file_name().unwrap_or_default().to_string_lossy();
        if SYSTEM.iter().any(|prefix| name.starts_with(prefix)) {
            return Vec::new();
        }
        if let Some(frames) = self.frames.get(&(object.path.clone(), address)) {
            return frames.clone();
        }
        // A file that has been built again would give wrong lines.
        let is_same = |file: std::fs::Metadata| {
            file.is_file() && (file.len(), file.mtime()) == (object.size_bytes, object.modified)
        };
        let load = || {
            object.path.metadata().is_ok_and(is_same).then(|| Loader::new(&object.path).ok().map(Rc::new))?
        };
        let loader = self
            .loaders
            .entry((object.path.clone(), object.size_bytes, object.modified))
            .or_insert_with(load)
            .clone();
        // A return address can belong to the next line.
        let (call, mut frames) = (address.saturating_sub(1), Vec::new());
        let symbol = loader.as_ref().and_then(|loader| loader.find_symbol(call)).map(demangled);
        if let Some(mut inlined) = loader.as_ref().and_then(|loader| loader.find_frames(call).ok()) {
            while let Ok(Some(frame)) = inlined.next() {
                let function =
                    frame.function.and_then(|function| Some(function.demangle().ok()?.into_owned()));
                let place = frame.location.and_then(|place| Some((place.file?, place.line)));
                frames.push(self.frame(function.or(symbol.clone()), place));
            }
        }
        frames.retain(|frame| frame.function.is_some() || frame.file.is_some());
        if frames.is_empty() {
            let function = symbol
                .map_or(format!("{name}+{address:#x}"), |symbol| format!("{symbol} ({name}+{address:#x})"));
            frames.push(self.frame(Some(function), None));
        }
        self.frames.insert((object.path.clone(), address), frames.clone());
        frames
    }

    fn frame(&mut self, function: Option<String>, place: Option<(&str, Option<u32>)>) -> Frame {
        let is_library = match (place, &function) {
            (Some((file, _)), _) => {
                LIBRARY_FOLDERS.iter().any(|folder| file.contains(folder))
                    || LIBRARY_FILES.iter().any(|end| file.ends_with(end))
            }
            (None, Some(name)) => {
                LIBRARY_FUNCTIONS.iter().any(|start| name.trim_start_matches('<').starts_with(start))
            }
            (None, None) => false,
        };
        let line = place.and_then(|(_, line)| line);
        let code =
            place.zip(line).filter(|_| !is_library).and_then(|((file, _), line)| self.code(file, line));
        Frame {
            function: function.as_deref().map(short),
            file: place.map(|(file, _)| shown(file)),
            line,
            code,
            is_library,
        }
    }

    fn code(&mut self, file: &str, line: u32) -> Option<String> {
        let read = || {
            let is_source =
                std::fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MOST_SOURCE_BYTES);
            let bytes = is_source.then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
        };
        let lines: &Vec<String> = self.sources.entry(file.to_owned()).or_insert_with(read);
        Some(short(lines.get(line.checked_sub(1)? as usize)?.trim()))
    }
}

fn short(text: &str) -> String {
    text.chars().take(MOST_TEXT_CHARS).collect()
}

/// From the working directory, if it lies in that.
fn shown(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = PathBuf::from_iter(Path::new(file).components());
    path.strip_prefix(here).unwrap_or(&path).to_string_lossy().into_owned()
}

fn demangled(name: &str) -> String {
    addr2line::demangle_auto(Cow::Borrowed(name), None).into_owned()
}

/// The text with the names in its backticks as they were written.
pub(crate) fn with_plain_names(text: &str) -> String {
    Vec::from_iter(text.split('`').map(demangled)).join("`")
}

impl Stacks {
    /// The `frame` and `stack` events.
    pub fn declarations(&self) -> Vec<Value> {
        let frames = IndexSet::from_iter(self.0.values().flatten());
        let frame = |(id, frame): (usize, &&Frame)| {
            let mut fields = json!(frame);
            fields["id"] = json!(id);
            json!({ "frame": fields })
        };
        let stacks = self.0.iter().filter(|(_, own)| !own.is_empty()).map(|(id, own)| {
            let own = Vec::from_iter(own.iter().rev().map(|frame| frames.get_index_of(frame)));
            json!({ "stack": { "id": id, "frames": own } })
        });
        frames.iter().enumerate().map(frame).chain(stacks).collect()
    }

    /// The frame that a finding points at.
    fn site(&self, stack: Option<u32>) -> Option<&Frame> {
        let frames = self.0.get(&stack?)?;
        let own = || frames.iter().filter(|frame| !frame.is_library);
        own().find(|frame| frame.file.is_some()).or_else(|| own().next()).or(frames.first())
    }

    /// As a call's `at`.
    pub fn place(&self, stack: Option<u32>) -> Option<String> {
        Some(match self.site(stack)? {
            Frame { file: Some(file), line: Some(line), code: Some(code), .. } => {
                format!("{file}:{line}: {code}")
            }
            Frame { file: Some(file), line: Some(line), .. } => format!("{file}:{line}"),
            Frame { function, file, .. } => function.clone().or(file.clone())?,
        })
    }

    /// The variable that the line gives something to, as in `cudaMalloc(&x[i], n)` or `let x = alloc(n)`.
    pub fn variable(&self, stack: Option<u32>) -> Option<&str> {
        let code = self.site(stack)?.code.as_deref()?;
        // Which of several calls on the line it was is not known.
        if ["Malloc", "Alloc", "Create"].iter().map(|word| code.matches(word).count()).sum::<usize>() > 1 {
            return None;
        }
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let name = match (code.split_once('&'), code.split_once(" = ")) {
            (Some((before, after)), _) if before.contains("cu") || before.contains("nccl") => {
                let path = after.split([',', ')']).next()?;
                path.rsplit(['.', '>'])
                    .next()?
                    .trim_start_matches('(')
                    .split(|letter| !is_word(letter))
                    .next()?
            }
            (_, Some((before, _))) if !before.contains('(') => {
                before.split(['[', ':']).next()?.trim_end().rsplit(|letter| !is_word(letter)).next()?
            }
            _ => return None,
        };
        Some(name).filter(|name| !name.is_empty())
    }
}
