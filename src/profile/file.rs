//! Opens a profile, which may be a pipe, may be gzipped, and may have any encoding.

use std::fs::File;
use std::io::{self, BufRead, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::Error;
use crate::toolchain::temporary_folder;

/// A file or a pipe whose start can be looked at before it is read.
pub(crate) struct Opened {
    /// Messages call it this.
    pub name: String,
    /// This is enough of it to tell its kind.
    pub start: Vec<u8>,
    /// A regular file with the same bytes, if there is one.
    pub path: Option<PathBuf>,
    rest: Box<dyn Read>,
}

impl Opened {
    /// Opens the file at `path`, or standard input if the path is `-`.
    pub fn at(path: &Path) -> Result<Self, Error> {
        let name = if path == "-" { "<stdin>".to_owned() } else { path.display().to_string() };
        let open = || {
            if path == "-" {
                return Self::new(name.clone(), None, Box::new(io::stdin().lock()));
            }
            Self::new(name.clone(), path.is_file().then(|| path.to_owned()), Box::new(File::open(path)?))
        };
        open().map_err(|error| Error::input(format!("cannot read {name}: {error}")))
    }

    fn new(name: String, path: Option<PathBuf>, mut rest: Box<dyn Read>) -> io::Result<Self> {
        let mut start = Vec::new();
        rest.by_ref().take(1 << 16).read_to_end(&mut start)?;
        Ok(Self { name, start, path, rest })
    }

    /// Returns all of it, from its first byte.
    pub fn into_reader(self) -> impl Read {
        Cursor::new(self.start).chain(self.rest)
    }

    pub(super) fn unpacked(self) -> Result<Self, Error> {
        if !self.start.starts_with(b"\x1f\x8b") {
            return Ok(self);
        }
        Self::new(self.name.clone(), None, Box::new(MultiGzDecoder::new(self.into_reader()))).map_err(unreadable)
    }

    /// Returns its text as UTF-8. A byte that is not valid costs one character, and not the profile.
    pub(super) fn decoded(self) -> Result<Self, Error> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
        Self::new(self.name.clone(), None, Box::new(decoder.build(self.into_reader()))).map_err(unreadable)
    }

    /// Calls `read` with the path of a regular file, which is a copy if this is a pipe or was gzipped.
    pub(super) fn with_path<T>(self, read: impl FnOnce(&Path) -> Result<T, Error>) -> Result<T, Error> {
        if let Some(path) = &self.path {
            return read(path);
        }
        let folder = temporary_folder()?;
        let copy = folder.inner.path().join("profile");
        File::create(&copy).and_then(|mut file| io::copy(&mut self.into_reader(), &mut file)).map_err(unreadable)?;
        read(&copy)
    }
}

/// Reads a line with its end, which is a line feed or a carriage return. Returns false at the end of the text.
///
/// A very long line comes in pieces, so that a file of another kind cannot fill the memory.
pub(super) fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool, Error> {
    line.clear();
    while line.len() < 1 << 22 {
        let buffer = text.fill_buf().map_err(unreadable)?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let length = end.map_or(buffer.len(), |end| end + 1);
        line.extend_from_slice(&buffer[..length]);
        text.consume(length);
        if end.is_some() || length == 0 {
            break;
        }
    }
    if line.ends_with(b"\r") && text.fill_buf().map_err(unreadable)?.starts_with(b"\n") {
        line.push(b'\n');
        text.consume(1);
    }
    Ok(!line.is_empty())
}

pub(super) fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::input("the gzipped file is cut short"),
        _ => Error::input(format!("cannot read the file: {error}")),
    }
}
