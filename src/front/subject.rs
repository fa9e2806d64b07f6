//! This file reads what the user names, and tells a module from machine code by its content.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::request::Input;
use crate::sass::{self, Finder, Image, ImageKind};

/// One thing to analyse.
pub(crate) enum Subject {
    Module(Input),
    /// A file with machine code, or a folder of such files.
    Binaries {
        name: String,
        files: Vec<BinaryFile>,
    },
}

pub(crate) struct BinaryFile {
    /// Standard input has none.
    pub path: Option<PathBuf>,
    pub images: Vec<Image>,
}

impl BinaryFile {
    /// Counts the images of this `kind` in all the `files`.
    pub fn count(kind: ImageKind, files: &[Self]) -> usize {
        files.iter().flat_map(|file| &file.images).filter(|image| image.kind == kind).count()
    }
}

impl Subject {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        if path.is_dir() {
            return Ok(Self::Binaries { name, files: binaries_in(path)? });
        }
        if !path.is_file() {
            // A pipe can be read only once.
            return Self::from_reader(&name, File::open(path).map_err(|error| unreadable(&name, error))?);
        }
        match read_binary(path, &mut Finder::default())? {
            Some(file) => Ok(Self::Binaries { name, files: vec![file] }),
            None => Ok(Self::Module(Input::read(path)?)),
        }
    }

    pub fn from_reader(name: &str, mut reader: impl Read) -> Result<Self, Error> {
        let start = sass::read_start(&mut reader).map_err(|error| unreadable(name, error))?;
        if !sass::is_container(&start) {
            return Ok(Self::Module(Input::from_reader(name, start.chain(reader))?));
        }
        let images = Finder::default().in_pipe(name, start.chain(reader))?;
        Ok(Self::Binaries { name: name.to_owned(), files: vec![BinaryFile { path: None, images }] })
    }

    /// Returns the files with device code that were found for this subject.
    pub fn binary_paths(&self) -> Vec<&Path> {
        match self {
            Self::Module(_) => Vec::new(),
            Self::Binaries { files, .. } => files.iter().filter_map(|file| file.path.as_deref()).collect(),
        }
    }

    /// Returns the files that may be read beside those of Triton's cache.
    pub fn tritons_paths(&self) -> Vec<PathBuf> {
        let is_tritons = |path: &&Path| !matches!(super::triton::Metadata::beside(path), Ok(None));
        let cubins = self.binary_paths().into_iter().filter(is_tritons);
        cubins.flat_map(super::triton::files_beside).collect()
    }
}

/// Links are not followed, so a library with several names is read once.
fn binaries_in(folder: &Path) -> Result<Vec<BinaryFile>, Error> {
    let mut finder = Finder::default();
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.map_err(|error| Error::input(format!("cannot read {}: {error}", folder.display())))?;
        if entry.file_type().is_file()
            && let Some(file) = read_binary(entry.path(), &mut finder)?
            && !file.images.is_empty()
        {
            files.push(file);
        }
    }
    Ok(files)
}

/// Returns `None` if the file is not of a kind that can carry machine code.
fn read_binary(path: &Path, finder: &mut Finder) -> Result<Option<BinaryFile>, Error> {
    let unreadable = |error| unreadable(&path.display().to_string(), error);
    let mut file = File::open(path).map_err(unreadable)?;
    if !sass::is_container(&sass::read_start(&mut file).map_err(unreadable)?) {
        return Ok(None);
    }
    let images = finder.in_file(path, file.metadata().map_err(unreadable)?.len())?;
    Ok(Some(BinaryFile { path: Some(path.to_owned()), images }))
}

fn unreadable(name: &str, error: std::io::Error) -> Error {
    Error::input(format!("cannot read {name}: {error}"))
}
