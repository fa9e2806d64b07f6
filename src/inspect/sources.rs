//! This file reads the source files that debug information names, where they are at hand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::ir::Frame;

const LARGEST_FILE: u64 = 16 << 20;

/// Each file, by its path in the debug information. A file that was not found has `None`.
#[derive(Debug, Default)]
pub(crate) struct Sources(BTreeMap<PathBuf, Option<SourceFile>>);

#[derive(Debug)]
struct SourceFile {
    /// Where it was found.
    path: PathBuf,
    lines: Vec<String>,
}

impl Sources {
    /// Reads the files of the `frames`, whose module was read from `folder`.
    pub(super) fn add<'a>(&mut self, frames: impl Iterator<Item = &'a Frame>, folder: Option<&Path>) {
        let files = &mut self.0;
        for frame in frames {
            if files.contains_key(&frame.path) {
                continue;
            }
            // The module may have been moved together with its source.
            let beside = |name: &Path| folder.map(|folder| folder.join(name));
            let file = Path::new(&frame.file);
            let places =
                [Some(frame.path.clone()), beside(file), file.file_name().and_then(|name| beside(name.as_ref()))];
            files.insert(frame.path.clone(), places.iter().flatten().find_map(|path| read(path)));
        }
    }

    pub(crate) fn extend(&mut self, other: Self) {
        for (path, file) in other.0 {
            let known = self.0.entry(path).or_default();
            if known.is_none() {
                *known = file;
            }
        }
    }

    pub fn lines(&self, frame: &Frame) -> Option<&[String]> {
        Some(&self.0.get(&frame.path)?.as_ref()?.lines)
    }

    /// Returns the files that were read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.values().flatten().map(|file| file.path.as_path())
    }

    pub fn quote(&self, frame: &Frame) -> Option<&str> {
        Some(self.lines(frame)?.get(frame.line.checked_sub(1)? as usize)?.trim())
    }
}

fn read(path: &Path) -> Option<SourceFile> {
    // Files under /proc say that they are empty, and some never end.
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || !(1..=LARGEST_FILE).contains(&metadata.len()) {
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    let lines = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(String::from).collect();
    Some(SourceFile { path: path.to_owned(), lines })
}
