//! An input is a module's bytes, with its name and the file that it came from.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ir::is_bitcode;
use crate::{Error, ptx, text};

/// This is thirty times libclc, which is the largest module that we know.
const MOST_BYTES: u64 = 1 << 30;

/// LLVM IR as text or bitcode, MIR, or PTX. Which it is follows from the content.
///
/// Text may be UTF-8, or UTF-16 with a byte-order mark, and may have any line ends.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) name: String,
    /// A file that holds exactly `bytes`, if there is one.
    pub(crate) path: Option<PathBuf>,
    /// The folder that the input was read from, where its source files may be.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) bytes: Arc<Vec<u8>>,
    /// LLVM's reader is known to survive `bytes`. Clones share this, so an input is screened only once.
    is_screened: Arc<AtomicBool>,
}

impl Input {
    /// Reads a file of at most 1 GiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let stored = read_limited(file, size, &name)?;

        let normalized = normalized(&stored);
        let is_as_stored = normalized.is_none();
        let mut input = Self::new(name, normalized.unwrap_or(stored));

        // A pipe cannot be read a second time, and `/dev/stdin` is another file to llc.
        if path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc") {
            input.folder = path.parent().map(Path::to_owned);
            if is_as_stored {
                input.path = Some(path.to_owned());
            }
        }
        Ok(input)
    }

    pub(crate) fn from_reader(name: &str, reader: impl Read) -> Result<Self, Error> {
        Ok(Self::from_bytes(name, read_limited(reader, 0, name)?))
    }

    /// Takes a module from memory. Messages call it `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self::new(name.into(), normalized(&bytes).unwrap_or(bytes))
    }

    fn new(name: String, bytes: Vec<u8>) -> Self {
        Self { name, path: None, folder: None, bytes: Arc::new(bytes), is_screened: Arc::default() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Returns the input as it is after a change. LLVM wrote the new `bytes`, so they need no screening.
    pub(crate) fn rewritten_as(&self, bytes: Vec<u8>) -> Self {
        let rewritten = Self { folder: self.folder.clone(), ..Self::from_bytes(&self.name, bytes) };
        rewritten.mark_screened();
        rewritten
    }

    pub(crate) fn is_screened(&self) -> bool {
        self.is_screened.load(Ordering::Relaxed)
    }

    /// Records that LLVM's reader has come to the end of this input in some llc.
    pub(crate) fn mark_screened(&self) {
        self.is_screened.store(true, Ordering::Relaxed);
    }

    /// Returns the input up to its first byte that is not UTF-8, which a parser will complain of.
    pub(crate) fn text(&self) -> &str {
        match str::from_utf8(&self.bytes) {
            Ok(text) => text,
            Err(error) => str::from_utf8(&self.bytes[..error.valid_up_to()]).unwrap_or_default(),
        }
    }
}

/// Returns the bytes as llc or ptxas reads them, or `None` if they are so already.
fn normalized(bytes: &[u8]) -> Option<Vec<u8>> {
    if is_bitcode(bytes) {
        return None;
    }
    let text = text::normalized(bytes);
    // PTX that was saved from a C string, as NVRTC returns it, still has its final zero, which ptxas refuses.
    let padding = text.iter().rev().take_while(|&&byte| byte == 0 || byte.is_ascii_whitespace()).count();
    let start = text.len() - padding;
    if let Some(zero) = memchr::memchr(0, &text[start..])
        && ptx::starts_as_ptx(&text)
    {
        return Some(text[..start + zero].to_vec());
    }
    match text {
        Cow::Borrowed(all) if all.len() == bytes.len() => None,
        changed => Some(changed.into_owned()),
    }
}

/// `expected` is the size of the file, or 0 if that is not known.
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
