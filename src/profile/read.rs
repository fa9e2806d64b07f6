//! Tells a profile's kind from its content, and hands it to the reader for that kind.

use std::path::Path;

use super::kernels::Profile;
use super::{file, kineto, sqlite};
use crate::Error;

/// Reads the profile at `path`. It is an error if no kernel ran.
pub(crate) fn read(path: &Path) -> Result<Profile, Error> {
    read_file(path).map_err(|error| error.within(path.display()))
}

fn read_file(path: &Path) -> Result<Profile, Error> {
    let start = file::bytes(path).and_then(file::start).map_err(|error| file::unreadable(&error))?;
    if start.starts_with(b"SQLite format 3") {
        return sqlite::read(path);
    }
    kineto::read(file::text(path).map_err(|error| file::unreadable(&error))?)
}
