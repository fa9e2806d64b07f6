//! Reading the modules and binaries that arguments name.

use std::path::{Path, PathBuf};

use crate::front::Subject;
use crate::{Error, Input};

/// Reads the file at `path`, or standard input if the path is `-`.
pub(super) fn read(path: &Path) -> Result<Input, Error> {
    if path == "-" { Input::from_reader("<stdin>", std::io::stdin().lock()) } else { Input::read(path) }
}

/// Does the same for the commands that also take binaries and folders.
pub(super) fn read_subjects(paths: &[PathBuf]) -> Result<Vec<Subject>, Error> {
    let mut subjects = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        if paths[..index].contains(path) {
            continue;
        }
        let is_piped = path.as_os_str() == "-";
        subjects.push(if is_piped {
            Subject::from_reader("<stdin>", std::io::stdin().lock())?
        } else {
            Subject::read(path)?
        });
    }
    Ok(subjects)
}
