//! This file keeps what cannot be read in place, which is a zip file's members and a pipe, in one temporary file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::damaged;
use super::part::{Part, Store};
use crate::Error;

/// This is about thirty times the size of cuBLASLt.
const MOST_BYTES: u64 = 16 << 30;

/// The file has no name, so it goes with its last [`Part`], however the process ends.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<Arc<File>>,
    end: u64,
}

impl Spool {
    pub fn add(&mut self, name: &str, mut bytes: impl Read) -> Result<Part, Error> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile().map_err(unwritable)?)),
        };
        let start = self.end;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = bytes.read(&mut buffer).map_err(damaged)?;
            if count == 0 {
                let file = Store::Temporary(Arc::clone(file));
                return Ok(Part { name: name.into(), file, range: start..self.end, depth: 0 });
            }
            if self.end + count as u64 > MOST_BYTES {
                return Err(Error::input(format!(
                    "one input may unpack to {} GiB, and this is beyond that limit; give fewer files at a time",
                    MOST_BYTES >> 30
                )));
            }
            file.write_all_at(&buffer[..count], self.end).map_err(unwritable)?;
            self.end += count as u64;
        }
    }

    /// Gives up `part` and all that was added after it, so that their room is used again.
    pub fn discard(&mut self, part: &Part) {
        self.end = part.range.start;
    }
}

fn unwritable(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::tool(format!("cannot unpack it in {}: {error}; TMPDIR names another folder", folder.display()))
}
