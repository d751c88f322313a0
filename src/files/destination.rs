//! The one way in which a command writes a file.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use collcheck_os::{duplicate, hold_interrupts};
use collcheck_sim::Problem;
use rustix::fs::{Access, access};

use super::{Kind, failure, is_stdin, shown};
use crate::Error;
use crate::error::plain;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// A path that a command may write one kind of file to.
///
/// It never replaces an input, a read-only file, or a file of another kind, and never leaves half a
/// file or a temporary one.
pub(crate) struct Destination {
    path: PathBuf,
    kind: Kind,
    /// Files and folders. `-` is standard input.
    inputs: Vec<PathBuf>,
}

/// What the path leads to.
enum Target {
    Descriptor(RawFd),
    /// A pipe, a device, or a file that another process has open.
    Stream,
    /// With all links followed.
    New(PathBuf),
    Earlier(PathBuf, Metadata),
}

impl Destination {
    /// Refuses now what would otherwise be refused after the work.
    pub fn new(path: &Path, kind: Kind, inputs: &[impl AsRef<Path>]) -> Result<Self, Error> {
        if is_stdin(path) {
            let problem = Problem::new("`-` is no name for a file to write");
            return Err(plain(problem.help("write /dev/stdout for standard output")));
        }
        let inputs = inputs.iter().map(|input| input.as_ref().to_owned()).collect();
        let destination = Self { path: path.to_owned(), kind, inputs };
        destination.target()?;
        Ok(destination)
    }

    pub fn if_given(
        path: &Option<PathBuf>,
        kind: Kind,
        inputs: &[impl AsRef<Path>],
    ) -> Result<Option<Self>, Error> {
        path.as_deref().map(|path| Self::new(path, kind, inputs)).transpose()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is written to, and not replaced.
    pub fn is_stream(&self) -> bool {
        matches!(self.target(), Ok(Target::Descriptor(_) | Target::Stream))
    }

    /// Whether one would replace the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        let file = |destination: &Self| match destination.target() {
            Ok(Target::New(path) | Target::Earlier(path, _)) => Some(path),
            _ => None,
        };
        file(self).is_some_and(|own| Some(own) == file(other))
    }

    /// Returns the open file, to which more can be [added](Self::add).
    pub fn write(&self, text: &str) -> Result<File, Error> {
        let written = |opened: io::Result<File>| {
            let mut file = opened?;
            write_to(&mut file, text).map(|()| file)
        };
        // The work may have been long, so what is there is looked at again.
        match self.target()? {
            Target::Descriptor(descriptor) => written(duplicate(descriptor)),
            Target::Stream => written(File::options().append(true).open(&self.path)),
            Target::New(path) => hold_interrupts(|| replace(&path, None, text)),
            Target::Earlier(path, old) => hold_interrupts(|| replace(&path, Some(&old), text)),
        }
        .map_err(|cause| self.failure(&cause))
    }

    /// Adds all of `text` or, if the disk is full, none.
    pub fn add(&self, file: &mut File, text: &str) -> Result<(), Error> {
        let added = file.metadata().and_then(|before| {
            let mut add = || write_to(file, text).inspect_err(|_| _ = file.set_len(before.len()));
            // A write to a pipe can take for ever.
            if before.is_file() { hold_interrupts(add) } else { add() }
        });
        added.map_err(|cause| self.failure(&cause))
    }

    fn target(&self) -> Result<Target, Error> {
        let target = locate(&self.path).map_err(|cause| self.failure(&cause))?;
        let (name, noun) = (shown(&self.path), self.kind.noun());
        if self.is_input() {
            return Err(plain(Problem::new(format!("the {noun} would overwrite the input {name}"))));
        }
        let Target::Earlier(path, old) = &target else { return Ok(target) };
        // Root may write to any file, and renaming over one needs no permission on it.
        if old.permissions().readonly() || access(path, Access::WRITE_OK).is_err() {
            return Err(plain(Problem::new(format!("cannot write {name}: it is read-only"))));
        }
        let is_replaceable = || Ok(old.len() == 0 || self.kind.matches(File::open(path)?)?);
        if !is_replaceable().map_err(|cause| self.failure(&cause))? {
            let problem = Problem::new(format!("{name} exists and is not a {noun}, so it is not replaced"));
            return Err(plain(
                problem.help(format!("give the {noun} a name of its own, or remove that file first")),
            ));
        }
        Ok(target)
    }

    fn is_input(&self) -> bool {
        let Some(file) = self.path.metadata().ok().filter(Metadata::is_file) else { return false };
        let is_within =
            |folder: &Path| Ok::<_, io::Error>(self.path.canonicalize()?.starts_with(folder.canonicalize()?));
        self.inputs.iter().any(|input| match if is_stdin(input) { open_as(0) } else { input.metadata() } {
            // In a folder of dumps, the kind protects all but an empty one, which is evidence too.
            Ok(folder) if folder.is_dir() => file.len() == 0 && is_within(input).unwrap_or(false),
            Ok(input) => is_same(&input, &file),
            Err(_) => false,
        })
    }

    fn failure(&self, cause: &io::Error) -> Error {
        failure("write", &self.path.to_string_lossy(), cause)
    }
}

/// Follows links one at a time, since that of a descriptor leads on to the file that it has open.
fn locate(path: &Path) -> io::Result<Target> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other("it is a folder"));
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("that is no name for a file"));
        };
        let folder = Path::new(".").join(folder).canonicalize().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => io::Error::other("its folder does not exist"),
            _ => cause,
        })?;
        let is_ours =
            folder == Path::new("/dev/fd") || folder.starts_with(format!("/proc/{}", std::process::id()));
        if folder.ends_with("fd") && (is_ours || folder.starts_with("/proc")) {
            let descriptor = name.to_str().and_then(|name| name.parse().ok()).filter(|_| is_ours);
            return path.metadata().map(|_| descriptor.map_or(Target::Stream, Target::Descriptor));
        }
        let file = folder.join(name);
        return match file.symlink_metadata() {
            Ok(link) if link.is_symlink() => {
                path = folder.join(fs::read_link(&file)?);
                continue;
            }
            Ok(old) => match output_descriptor(&old) {
                Some(descriptor) => Ok(Target::Descriptor(descriptor)),
                None if !old.is_file() => Ok(Target::Stream),
                None => Ok(Target::Earlier(file, old)),
            },
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                access(&folder, Access::WRITE_OK)?;
                Ok(Target::New(file))
            }
            Err(cause) => Err(cause),
        };
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Standard output or error, if it goes to `file`. Replacing that would lose what is printed later.
fn output_descriptor(file: &Metadata) -> Option<RawFd> {
    [1, 2].into_iter().find(|&descriptor| open_as(descriptor).is_ok_and(|open| is_same(&open, file)))
}

fn open_as(descriptor: RawFd) -> io::Result<Metadata> {
    duplicate(descriptor)?.metadata()
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// A reader that closes its pipe has seen all it wanted.
fn write_to(file: &mut File, text: &str) -> io::Result<()> {
    match file.write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn replace(path: &Path, old: Option<&Metadata>, text: &str) -> io::Result<File> {
    let folder = path.parent().expect("it was joined to its folder");
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file_mut().write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path).map_err(|failed| failed.error)
}
