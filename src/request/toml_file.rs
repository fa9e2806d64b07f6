//! Reads the TOML files that users write by hand, which are settings and manifests, and points at their mistakes.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::mir::ParseError;
use crate::{Error, text};

/// Returns the file's text, however it was saved. Messages call its contents `what`, such as "the settings".
pub(crate) fn read_text(path: &Path, what: &str) -> Result<String, Error> {
    const MOST_BYTES: u64 = 16 << 20;

    let name = path.display();
    let mut bytes = Vec::new();
    if let Err(error) = File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
        return Err(Error::input(format!("cannot read {what} in {name}: {error}")));
    }
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::input(format!("{name} is over the limit of 16 MiB for {what}")));
    }
    text::reject_unmarked_utf16(name, &bytes)?;

    // What is not UTF-8 is most likely in a comment, and anywhere else it will be reported with its place.
    Ok(String::from_utf8_lossy(&text::normalized(&bytes)).into_owned())
}

/// Returns the error for a mistake at this byte `offset` of the file's `text`.
pub(crate) fn mistake(path: &Path, text: &str, offset: usize, message: impl Display) -> Error {
    let located = ParseError::at(text, offset, message.to_string().trim_end());
    Error::input(format!("{}:{located}", path.display()))
}
