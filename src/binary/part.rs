//! This file defines a named range of a file's bytes, which stay on the disk until they are read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::damaged;
use crate::Error;

/// This is about thirty times the size of cuBLASLt.
const MOST_SPOOLED: u64 = 16 << 30;

/// A file, or a member of one.
#[derive(Clone)]
pub(super) struct Part {
    /// A member is named as linkers name it: `libfft.a(plan.o)`.
    pub name: Arc<str>,
    pub file: Store,
    pub range: Range<u64>,
    /// It lies inside so many archives.
    pub depth: u32,
}

#[derive(Clone)]
pub(super) enum Store {
    /// The user's file is opened anew for each use, since a folder can have more of them than may be open at once.
    Named(Arc<Path>),
    Temporary(Arc<File>),
}

impl Part {
    pub fn of_file(path: &Path, size: u64) -> Self {
        Self { name: path.display().to_string().into(), file: Store::Named(path.into()), range: 0..size, depth: 0 }
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Returns the `size` bytes from `offset`, or `None` if this part ends before they do.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset)?;
        let end = start.checked_add(size)?;
        (end <= self.range.end).then(|| Self { range: start..end, ..self.clone() })
    }

    /// Returns up to `most` bytes from `offset`.
    pub fn peek(&self, offset: u64, most: u64) -> Result<Vec<u8>, Error> {
        let mut reader = self.open()?.into_inner();
        reader.position = offset;
        let mut bytes = Vec::new();
        reader.take(most).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    pub fn open(&self) -> Result<BufReader<Reader>, Error> {
        let file = match &self.file {
            Store::Named(path) => Arc::new(File::open(path).map_err(unreadable)?),
            Store::Temporary(file) => Arc::clone(file),
        };
        Ok(BufReader::new(Reader { file, start: self.range.start, size: self.size(), position: 0 }))
    }
}

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::input(format!("cannot read it: {error}"))
}

/// Skips the zeros that a linker puts between the pieces of a section, and returns whether anything follows them.
pub(super) fn skip_zeros(reader: &mut BufReader<Reader>) -> io::Result<bool> {
    loop {
        let bytes = reader.fill_buf()?;
        let (zeros, all) = (bytes.iter().take_while(|&&byte| byte == 0).count(), bytes.len());
        reader.consume(zeros);
        if zeros < all || all == 0 {
            return Ok(all > 0);
        }
    }
}

/// Calls `read` on each piece of a section. It is given all that is left, and returns the size of its piece.
pub(super) fn for_each_piece(section: &Part, mut read: impl FnMut(&Part) -> Result<u64, Error>) -> Result<(), Error> {
    let mut reader = section.open()?;
    while skip_zeros(&mut reader).map_err(unreadable)? {
        let start = reader.stream_position().map_err(unreadable)?;
        let size = read(&Part { range: section.range.start + start..section.range.end, ..section.clone() })?;
        reader.seek(SeekFrom::Start(start + size)).map_err(unreadable)?;
    }
    Ok(())
}

/// Reads a part as if it were a file of its own. Any number of these can share one open file.
pub(super) struct Reader {
    file: Arc<File>,
    start: u64,
    size: u64,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        let wanted = (self.size - self.position).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start + self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.size.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Keeps what cannot be read in place, which is a zip file's members and a pipe, in one temporary file.
///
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
            if self.end + count as u64 > MOST_SPOOLED {
                return Err(Error::input(format!(
                    "one input may unpack to {} GiB, and this is beyond that limit; give fewer files at a time",
                    MOST_SPOOLED >> 30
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
