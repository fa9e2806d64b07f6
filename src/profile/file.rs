//! Opens a profile, whether it is gzipped or not, and whatever its encoding.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::Error;

pub(super) fn is_gzipped(start: &[u8]) -> bool {
    start.starts_with(b"\x1f\x8b")
}

/// Returns the bytes of a regular file, unpacked if it is gzipped.
pub(super) fn bytes(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = File::open(path)?;
    let is_packed = is_gzipped(&start(&mut file)?);
    file.rewind()?;
    Ok(if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// Returns those bytes as UTF-8.
pub(super) fn text(path: &Path) -> io::Result<impl Read + use<>> {
    Ok(DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes(path)?))
}

/// Returns enough of a file to tell its kind.
pub(super) fn start(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(1 << 16).read_to_end(&mut start)?;
    Ok(start)
}

pub(super) fn unreadable(error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::input("the gzipped file is cut short"),
        _ => Error::input(format!("cannot read the file: {error}")),
    }
}
