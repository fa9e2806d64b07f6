//! A file to work on.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::ir::{Unread, is_bitcode};
use crate::toolchain::Source;
use crate::{Error, text};

/// Thirty times libclc, which is the largest module that we know.
const MOST_BYTES: u64 = 1 << 30;

/// LLVM IR as text or bitcode, or MIR. Which it is follows from the content.
///
/// Text may be UTF-8, or UTF-16 with a byte-order mark, and may have any line ends.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) name: String,
    /// A file that holds exactly `bytes`.
    path: Option<PathBuf>,
    /// Where it was read from, and where its source files may be.
    pub(super) folder: Option<PathBuf>,
    pub(super) bytes: Arc<Vec<u8>>,
    pub(super) is_mir: bool,
}

impl Input {
    /// Reads a file of at most 1 GiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        let size = file.metadata().map_or(0, |found| found.len());
        let bytes = read_limited(file, size, &name)?;
        let (size, start) = (bytes.len(), bytes.as_ptr());
        // A pipe cannot be read a second time, and `/dev/stdin` is another file to llc.
        let path = Some(path).filter(|path| path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc"));
        let folder = path.and_then(Path::parent).map(Path::to_owned);
        let input = Self::from_bytes(name, bytes);
        let is_as_stored = (input.bytes.len(), input.bytes.as_ptr()) == (size, start);
        Ok(Self { folder, path: path.filter(|_| is_as_stored).map(Path::to_owned), ..input })
    }

    pub(crate) fn from_reader(name: &str, reader: impl Read) -> Result<Self, Error> {
        Ok(Self::from_bytes(name, read_limited(reader, 0, name)?))
    }

    /// Takes a module from memory. Messages call it `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let mut bytes = bytes.into();
        match if is_bitcode(&bytes) { Cow::Borrowed(&bytes[..]) } else { text::normalized(&bytes) } {
            Cow::Borrowed(all) if all.len() == bytes.len() => {}
            changed => bytes = changed.into_owned(),
        }
        let mut lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let is_mir =
            lines.find(|line| !line.is_empty() && !line.starts_with(b"#")).is_some_and(|line| line.starts_with(b"---"));
        Self { name: name.into(), path: None, folder: None, is_mir, bytes: Arc::new(bytes) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// What the same input has become.
    pub(super) fn with_bytes(&self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { folder: self.folder.clone(), ..Self::from_bytes(&self.name, bytes) }
    }

    /// Of MIR, only the first document.
    pub(super) fn ir(&self) -> &[u8] {
        let end = self.is_mir.then(|| memchr::memmem::find(&self.bytes, b"\n...")).flatten();
        &self.bytes[..end.unwrap_or(self.bytes.len())]
    }

    pub(super) fn unread<'a>(&'a self, triple: &'a str) -> Unread<'a> {
        Unread { bytes: &self.bytes, name: &self.name, triple }
    }

    pub(super) fn source(&self) -> Source<'_> {
        // llc takes a file named `.mir` for MIR, whatever is in it.
        let misnamed = |path: &Path| !self.is_mir && path.extension().is_some_and(|extension| extension == "mir");
        let path = self.path.as_deref().filter(|path| !misnamed(path));
        Source { bytes: &self.bytes, is_mir: self.is_mir, path, user_name: Some(&self.name) }
    }
}

fn read_limited(reader: impl Read, expected: u64, name: &str) -> Result<Vec<u8>, Error> {
    let too_large =
        || Error::input(format!("{name} is over the limit of 1 GiB; split the module with llvm-split or llvm-extract"));
    if expected > MOST_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(expected as usize);
    reader
        .take(MOST_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(too_large());
    }
    text::reject_unmarked_utf16(name, &bytes)?;
    Ok(bytes)
}
