//! The files under the given paths, in a fixed order.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use collcheck_sim::{Problem, Result};

use super::file::{Content, File, Scratch};
use crate::job::Tables;
use crate::limits;
use crate::words::clean;

pub(super) struct Found {
    pub path: PathBuf,
    /// The user named it, and not only its folder.
    pub is_named: bool,
}

pub(super) fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Box<Problem> {
    Problem::new(format!("cannot read {}: {cause}", clean(&path.to_string_lossy())))
}

pub(super) fn too_many_files() -> Box<Problem> {
    Problem::new(format!("there are more files than the limit of {}", limits::FILES))
}

impl Found {
    pub fn read(&self, scratch: &mut Scratch, tables: &Tables) -> Result<File> {
        if self.is_named && self.path == Path::new("-") {
            let file = File::read("<stdin>".to_owned(), &mut io::stdin().lock(), scratch, tables);
            return match file.content {
                Content::Archive => {
                    Err(Problem::new("an archive cannot come on standard input").help("name its file"))
                }
                _ => Ok(file),
            };
        }
        let name = self.path.to_string_lossy().into_owned();
        match std::fs::File::open(&self.path) {
            Ok(mut file) => Ok(File::read(name, &mut file, scratch, tables)),
            Err(cause) if self.is_named => Err(unreadable(&self.path, &cause)),
            Err(cause) => Ok(File { name, content: Content::stray(cause.to_string()) }),
        }
    }
}

pub(super) fn files(paths: &[PathBuf]) -> Result<Vec<Found>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut to_do: Vec<_> =
        paths.iter().rev().map(|path| Found { path: path.clone(), is_named: true }).collect();
    while let Some(next) = to_do.pop() {
        let metadata = match next.path.metadata() {
            _ if next.is_named && next.path == Path::new("-") => None,
            Ok(metadata) => Some(metadata),
            Err(cause) if next.is_named => return Err(unreadable(&next.path, &cause)),
            Err(_) => continue,
        };
        if metadata.as_ref().is_some_and(|metadata| metadata.is_dir()) {
            // A link may lead back to a folder above.
            if !seen.insert(next.path.canonicalize().unwrap_or_else(|_| next.path.clone())) {
                continue;
            }
            let children =
                next.path.read_dir().and_then(|list| list.map(|child| Ok(child?.path())).collect());
            let mut children: Vec<PathBuf> = match children {
                Err(cause) if next.is_named => return Err(unreadable(&next.path, &cause)),
                children => children.unwrap_or_default(),
            };
            children.sort_unstable_by(|a, b| b.cmp(a));
            to_do.extend(children.into_iter().map(|path| Found { path, is_named: false }));
        // PyTorch keeps the pipes that ask for a dump beside the dumps, and reading one would block.
        } else if (next.is_named || metadata.is_some_and(|metadata| metadata.is_file()))
            && seen.insert(next.path.clone())
        {
            found.push(next);
        }
        if found.len() + to_do.len() > limits::FILES {
            return Err(too_many_files());
        }
    }
    Ok(found)
}
