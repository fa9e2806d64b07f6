//! This file reads what the user names, and tells a module from machine code by its content.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::format::{is_amd_assembly, is_pickle};
use super::triton;
use super::warp::WarpFile;
use crate::Error;
use crate::binary::{self, Finder, Image, ImageKind};
use crate::diagnostic::Diagnostic;
use crate::request::{Input, Launches};

/// One thing to analyse.
pub(crate) enum Subject {
    /// The launches are those that Warp has recorded beside the module.
    Module {
        input: Input,
        launches: Launches,
        files_beside: Vec<PathBuf>,
    },
    Binaries(Binaries),
}

/// A file with device code, or a folder of such files.
#[derive(Default)]
pub(crate) struct Binaries {
    pub name: String,
    pub files: Vec<BinaryFile>,
    /// Only a folder has it.
    pub passed_over: Option<PassedOver>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Default)]
pub(crate) struct BinaryFile {
    /// Standard input has none.
    pub path: Option<PathBuf>,
    pub images: Vec<Image>,
    /// What Warp has recorded beside the file.
    pub launches: Launches,
}

/// The files of a folder from which nothing was read, apart from those that belong to a file that was.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct PassedOver {
    pub files: u32,
    /// These two are counted among the files.
    pub pickles: u32,
    pub damaged: u32,
}

impl PassedOver {
    pub fn add(&mut self, other: Self) {
        self.files += other.files;
        self.pickles += other.pickles;
        self.damaged += other.damaged;
    }

    /// Returns `None` if there is nothing to say.
    pub fn phrase(self) -> Option<String> {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let mut text = format!("{} with no machine code to read", counted(self.files, "file"));
        if self.pickles > 0 {
            text += &format!(", including {}, which it never loads", counted(self.pickles, "pickle"));
        }
        (self.files > 0).then(|| format!("regroom passed over {text}"))
    }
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
            return Ok(Self::Binaries(Binaries::in_folder(path)?));
        }
        if !path.is_file() {
            // A pipe can be read only once.
            return Self::from_reader(&name, File::open(path).map_err(|error| unreadable(&name, error))?);
        }

        let (start, size) = start_of(path)?;
        let warp = WarpFile::at(path);
        let launches = warp.as_ref().map(WarpFile::launches).transpose()?.unwrap_or_default();
        if binary::is_container(&start) {
            let images = Finder::default().in_file(path, size)?;
            let file = BinaryFile { path: Some(path.to_owned()), images, launches };
            return Ok(Self::Binaries(Binaries { name, files: vec![file], ..Binaries::default() }));
        }
        if is_stub(path, &start) {
            return Err(cut_short(path, size));
        }
        let files_beside = warp.iter().flat_map(WarpFile::files_beside).collect();
        Ok(Self::of_text(Input::read(path)?, launches, files_beside))
    }

    /// AMD's assembly has its registers allocated, so it counts as machine code.
    fn of_text(input: Input, launches: Launches, files_beside: Vec<PathBuf>) -> Self {
        if !is_amd_assembly(&input) {
            return Self::Module { input, launches, files_beside };
        }
        let images = vec![Image::of_amd_assembly(&input.name, input.bytes)];
        let file = BinaryFile { path: input.path, images, launches };
        Self::Binaries(Binaries { name: input.name, files: vec![file], ..Binaries::default() })
    }

    pub fn from_reader(name: &str, mut reader: impl Read) -> Result<Self, Error> {
        let start = binary::read_start(&mut reader).map_err(|error| unreadable(name, error))?;
        if !binary::is_container(&start) {
            let input = Input::from_reader(name, start.chain(reader))?;
            return Ok(Self::of_text(input, Launches::new(), Vec::new()));
        }
        let file = BinaryFile { images: Finder::default().in_pipe(name, start.chain(reader))?, ..Default::default() };
        Ok(Self::Binaries(Binaries { name: name.to_owned(), files: vec![file], ..Binaries::default() }))
    }

    /// Returns the files that may be read for this subject, beyond the one that the user has named.
    pub fn implied_paths(&self) -> Vec<PathBuf> {
        let files = match self {
            Self::Module { files_beside, .. } => return files_beside.clone(),
            Self::Binaries(binaries) => &binaries.files,
        };
        let mut paths = Vec::new();
        for path in files.iter().filter_map(|file| file.path.as_deref()) {
            paths.push(path.to_owned());
            paths.extend(WarpFile::at(path).iter().flat_map(WarpFile::files_beside));
            if triton::is_tritons(path) {
                paths.extend(triton::files_beside(path));
            }
        }
        paths
    }
}

/// Why nothing was read from a file in a folder.
#[derive(PartialEq)]
enum Reason {
    NoCode,
    Pickle,
    Damaged,
}

impl Binaries {
    /// Links are not followed, so a library with several names is read once.
    fn in_folder(folder: &Path) -> Result<Self, Error> {
        let mut found = Self { name: folder.display().to_string(), ..Self::default() };
        let mut finder = Finder::default();
        let mut others = BTreeMap::new();
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let entry = entry.map_err(|error| Error::input(format!("cannot read {}: {error}", folder.display())))?;
            if entry.file_type().is_file() {
                if let Some(reason) = found.add(entry.path(), &mut finder)? {
                    others.insert(entry.into_path(), reason);
                }
            } else if !entry.file_type().is_dir() && entry.depth() > 0 {
                others.insert(entry.into_path(), Reason::NoCode);
            }
        }

        for path in found.files.iter().filter_map(|file| file.path.as_deref()) {
            for companion in companions(path) {
                others.remove(&companion);
            }
        }
        let count = |wanted| others.values().filter(|&reason| *reason == wanted).count() as u32;
        let (pickles, damaged) = (count(Reason::Pickle), count(Reason::Damaged));
        found.passed_over = Some(PassedOver { files: others.len() as u32, pickles, damaged });
        Ok(found)
    }

    /// Adds a file of a folder, or returns why it is passed over.
    fn add(&mut self, path: &Path, finder: &mut Finder) -> Result<Option<Reason>, Error> {
        let mut damaged = |message| {
            self.warnings.push(Diagnostic::warning(format!("{message}; it is passed over")));
            Ok(Some(Reason::Damaged))
        };
        let warp = WarpFile::at(path);
        if warp.as_ref().is_some_and(WarpFile::is_unfinished) {
            return damaged(format!("{}: Warp has not finished this build", path.display()));
        }

        let (start, size) = start_of(path)?;
        let images = if binary::is_container(&start) {
            match finder.in_file(path, size) {
                // The JIT would build such a file again, so it is no part of any program.
                Err(error) if binary::is_jit_file(&start) => return damaged(error.to_string()),
                images => images?,
            }
        } else if is_stub(path, &start) {
            return damaged(cut_short(path, size).to_string());
        } else if warp.is_some() {
            vec![Image::of_ptx_file(path, size)?]
        } else {
            Vec::new()
        };
        if images.is_empty() {
            return Ok(Some(if is_pickle(&start) { Reason::Pickle } else { Reason::NoCode }));
        }
        let launches = warp.as_ref().map(WarpFile::launches).transpose()?.unwrap_or_default();
        self.files.push(BinaryFile { path: Some(path.to_owned()), images, launches });
        Ok(None)
    }
}

/// Returns the files that a JIT may have written along with this one.
fn companions(path: &Path) -> Vec<PathBuf> {
    if let Some(warp) = WarpFile::at(path) {
        warp.files_beside().to_vec()
    } else if triton::is_tritons(path) {
        triton::files_of_entry(path)
    } else {
        // CuPy saves the source on request.
        vec![path.with_added_extension("cu")]
    }
}

/// Returns the bytes that tell what a file is, and its size.
fn start_of(path: &Path) -> Result<(Vec<u8>, u64), Error> {
    let read = |mut file: File| Ok((binary::read_start(&mut file)?, file.metadata()?.len()));
    File::open(path).and_then(read).map_err(|error| unreadable(&path.display().to_string(), error))
}

/// Returns whether a file is named as machine code, and ends before its content can tell what it is.
fn is_stub(path: &Path, start: &[u8]) -> bool {
    let is_named =
        path.extension().is_some_and(|extension| ["cubin", "hsaco", "hipfb"].iter().any(|&kind| extension == kind));
    is_named && (start.len() as u64) < binary::MAGIC_LENGTH
}

fn cut_short(path: &Path, size: u64) -> Error {
    Error::input(format!("{}: the file is cut short after {size} bytes", path.display()))
}

fn unreadable(name: &str, error: std::io::Error) -> Error {
    Error::input(format!("cannot read {name}: {error}"))
}
