//! This process's file of notes. Each is written at once and whole, so all survive a hang or a kill.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use collcheck_notes::{EXTENSION, FORMAT, Header, Note, What};

use crate::objects::{self, Object};
use crate::process::{FOLDER, SOFTWARE};
use crate::{lock, signs};

const MOST_FRAMES: usize = 64;

#[derive(Default)]
pub struct Journal {
    /// `None` inside if it could not be made.
    file: OnceLock<Option<File>>,
    /// The notes of a process that has only started and joined threads so far, and may never need a file.
    early: Mutex<Vec<u8>>,
    stacks: Mutex<Stacks>,
    /// How many calls have been noted, bar queries.
    pub calls: AtomicU64,
}

#[derive(Default)]
struct Stacks {
    ids: HashMap<Vec<usize>, u32>,
    objects: Vec<(u64, std::path::PathBuf)>,
}

fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a note is plain data");
    line.push(b'\n');
    line
}

/// A recording with a hole could accuse anybody, and one without an end accuses nobody.
fn give_up(cause: &std::io::Error) {
    eprintln!("collcheck: cannot write notes in {}: {cause}", FOLDER.display());
}

fn create() -> Option<File> {
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().replace('/', "-");
    let process = std::process::id();
    // An `exec` keeps the id, and containers share ids.
    let path = |attempt| FOLDER.join(format!("{host}-{process}-{attempt}.{EXTENSION}"));
    let opened = (0u32..)
        .map(|attempt| File::options().append(true).create_new(true).open(path(attempt)))
        .find(|file| !matches!(file, Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists))?;
    let header = Header { notes: FORMAT, host, process, on_software_device: SOFTWARE.is_some() };
    opened.and_then(|mut file| file.write_all(&line(&header)).map(|()| file)).inspect_err(give_up).ok()
}

impl Journal {
    pub fn write(&self, note: &Note) {
        let mut pending = lock(&self.early);
        if pending.first() == Some(&0) {
            return;
        }
        pending.extend(line(note));
        let can_wait = matches!(
            note.what,
            What::Spawn { .. } | What::Ended {} | What::Join { .. } | What::Returned { .. }
        );
        if can_wait && self.file.get().is_none() {
            return;
        }
        let written = self.file.get_or_init(create).as_ref().map(|mut file| file.write_all(&pending));
        pending.clear();
        if let Some(Err(cause)) = written {
            give_up(&cause);
            // No note starts with this, and none is written after it.
            pending.push(0);
        }
    }

    /// The same with the caller's stack.
    pub fn write_call(&self, note: Note) {
        if !matches!(note.what, What::Query { .. }) {
            self.calls.fetch_add(1, SeqCst);
        }
        let is_wanted = !matches!(note.what, What::Join { .. }) || self.file.get().is_some();
        self.write(&Note { stack: is_wanted.then(|| self.stack()), ..note });
    }

    pub fn exit(&self, status: i32) {
        let is_whole = self.early.try_lock().map_or(true, |pending| pending.first() != Some(&0));
        if let Some(mut file) = self.file.get().and_then(Option::as_ref).filter(|_| is_whole) {
            let mut text = std::io::Cursor::new([0; 64]);
            _ = writeln!(text, r#"{{"what":{{"exit":{{"status":{status}}}}}}}"#);
            _ = file.write_all(&text.get_ref()[..text.position() as usize]);
        }
    }

    fn stack(&self) -> u32 {
        let mut frames = [std::ptr::null_mut(); MOST_FRAMES];
        // SAFETY: there is room for that many.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as i32) };
        let addresses = Vec::from_iter(frames[..count as usize].iter().map(|frame| frame.addr()));
        if let Some(&id) = lock(&self.stacks).ids.get(&addresses) {
            return id;
        }
        let (loaded, own) = (objects::loaded(), objects::own());
        let mut stacks = lock(&self.stacks);
        let frame = |&address: &usize| {
            let object =
                loaded.iter().find(|object| object.holds(address as u64) && object.base != own.base)?;
            Some((self.object(&mut stacks, object), address as u64 - object.base))
        };
        let frames = addresses.iter().filter_map(frame).collect();
        let id = stacks.ids.len() as u32;
        let id = *stacks.ids.entry(addresses).or_insert(id);
        self.write(&Note::new(What::Stack { id, frames }));
        id
    }

    fn object(&self, stacks: &mut Stacks, object: &Object) -> u32 {
        let key = (object.base, object.path.clone());
        let id = stacks.objects.iter().position(|known| *known == key).unwrap_or_else(|| {
            let (id, path) = (stacks.objects.len(), object.path.canonicalize().unwrap_or(key.1.clone()));
            let (size_bytes, modified) = path.metadata().map_or((0, 0), |file| (file.len(), file.mtime()));
            let (path, syncs) = (path.to_string_lossy().into_owned(), signs::unseen_sync(object));
            self.write(&Note::new(What::Object { id: id as u32, path, size_bytes, modified, syncs }));
            stacks.objects.push(key);
            id
        });
        id as u32
    }
}
