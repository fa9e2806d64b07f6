//! Reading the module that an argument names.

use std::path::Path;

use crate::{Error, Input};

/// Reads the file at `path`, or standard input if the path is `-`.
pub(super) fn read(path: &Path) -> Result<Input, Error> {
    if path == "-" { Input::from_reader("<stdin>", std::io::stdin().lock()) } else { Input::read(path) }
}
