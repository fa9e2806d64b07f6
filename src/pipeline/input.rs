//! A file to work on.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::toolchain::Source;

/// LLVM IR as text or bitcode, or MIR. Which it is follows from the content.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) name: String,
    /// A file that holds exactly `bytes`.
    path: Option<PathBuf>,
    /// Where it was read from, and where its source files may be.
    pub(super) folder: Option<PathBuf>,
    pub(super) bytes: Vec<u8>,
    pub(super) is_mir: bool,
}

impl Input {
    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        // A pipe cannot be read a second time, and `/dev/stdin` is another file to llc.
        let path = Some(path.to_owned())
            .filter(|path| path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc"));
        Ok(Self {
            folder: path.as_deref().and_then(Path::parent).map(Path::to_owned),
            path,
            ..Self::from_bytes(name, bytes)
        })
    }

    /// Takes a module from memory. Messages call it `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        let mut lines = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"));
        Self {
            name: name.into(),
            path: None,
            folder: None,
            is_mir: first.is_some_and(|line| line.starts_with(b"---")),
            bytes,
        }
    }

    /// What the same input has become.
    pub(super) fn with_bytes(&self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { folder: self.folder.clone(), ..Self::from_bytes(&self.name, bytes) }
    }

    pub(super) fn source(&self) -> Source<'_> {
        // llc takes a file named `.mir` for MIR, whatever is in it.
        let misnamed = |path: &Path| !self.is_mir && path.extension().is_some_and(|extension| extension == "mir");
        let path = self.path.as_deref().filter(|path| !misnamed(path));
        Source { bytes: &self.bytes, is_mir: self.is_mir, path, user_name: Some(&self.name) }
    }
}
