//! This file finds the device code in objects, libraries, executables, archives, wheels and the caches of JITs.
//!
//! It reads their headers alone, so the memory that it takes does not grow with the size of a file.

use std::io::Read;
use std::path::Path;

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ReadCache};

use super::image::Image;
use super::part::{Part, Spool, unreadable};
use super::{bundle, damaged, fatbin, jit_files, number, offload};
use crate::Error;

/// A wheel may hold an archive of objects, and nothing goes deeper than that.
const DEEPEST_NESTING: u32 = 4;
/// The zip files in a file may unpack to this many times its size. A wheel of cuRAND needs less than three.
const MOST_GROWTH: u64 = 100;
/// A small file may unpack to this much all the same, since a cubin can be nearly all zeros.
const LEAST_ALLOWANCE: u64 = 256 << 20;
/// This many bytes tell what a file is.
pub(crate) const MAGIC_LENGTH: u64 = 48;

#[derive(Clone, Copy)]
enum FileFormat {
    Cubin,
    CodeObject,
    HostElf,
    Fatbin,
    Bundle,
    Offload,
    Archive,
    Zip,
    Cupy,
    Mlir,
}

impl FileFormat {
    fn of(bytes: &[u8]) -> Option<Self> {
        const MACHINE_OFFSET: usize = 18;
        const CUDA_MACHINE: u64 = 190;
        const AMDGPU_MACHINE: u64 = 224;

        if bytes.starts_with(b"\x7fELF") {
            Some(match number::<2>(bytes, MACHINE_OFFSET) {
                Some(CUDA_MACHINE) => Self::Cubin,
                Some(AMDGPU_MACHINE) => Self::CodeObject,
                _ => Self::HostElf,
            })
        } else if bundle::starts_as_one(bytes) {
            Some(Self::Bundle)
        } else if bytes.starts_with(&offload::MAGIC) {
            Some(Self::Offload)
        } else if bytes.starts_with(&fatbin::MAGIC) {
            Some(Self::Fatbin)
        } else if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") {
            Some(Self::Archive)
        } else if bytes.starts_with(b"PK\x03\x04") {
            Some(Self::Zip)
        } else if jit_files::starts_as_cupys(bytes) {
            Some(Self::Cupy)
        } else if bytes.starts_with(jit_files::MLIR_MAGIC) {
            Some(Self::Mlir)
        } else {
            None
        }
    }
}

/// Reads as much of a file as [`is_container`] needs.
pub(crate) fn read_start(reader: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(MAGIC_LENGTH).read_to_end(&mut start)?;
    Ok(start)
}

/// Returns whether a file that starts with these bytes is of a kind that can carry machine code.
pub(crate) fn is_container(start: &[u8]) -> bool {
    FileFormat::of(start).is_some()
}

/// Returns whether a file that starts with these bytes is of a kind that CuPy or CuTe DSL keeps in its cache.
pub(crate) fn is_jit_file(start: &[u8]) -> bool {
    matches!(FileFormat::of(start), Some(FileFormat::Cupy | FileFormat::Mlir))
}

/// Finds the device code in one file after another. It stays on the disk until it is asked for.
#[derive(Default)]
pub(crate) struct Finder {
    spool: Spool,
    /// What the present file has been found to hold.
    images: Vec<Image>,
    /// The bytes that its zip files may still unpack to.
    allowance: u64,
}

impl Finder {
    pub fn in_file(&mut self, path: &Path, size: u64) -> Result<Vec<Image>, Error> {
        self.in_whole(&Part::of_file(path, size))
    }

    pub fn in_pipe(&mut self, name: &str, pipe: impl Read) -> Result<Vec<Image>, Error> {
        let whole = self.spool.add(name, pipe).map_err(|error| error.within(name))?;
        self.in_whole(&whole)
    }

    fn in_whole(&mut self, file: &Part) -> Result<Vec<Image>, Error> {
        self.allowance = file.size().saturating_mul(MOST_GROWTH).max(LEAST_ALLOWANCE);
        let searched = self.search(file);
        let images = std::mem::take(&mut self.images);
        searched.map(|()| images)
    }

    fn search(&mut self, part: &Part) -> Result<(), Error> {
        let within = |error: Error| error.within(&part.name);
        if part.depth > DEEPEST_NESTING {
            return Err(within(Error::input(format!("archives nest more than {DEEPEST_NESTING} deep"))));
        }
        let start = read_start(&mut part.open().map_err(within)?).map_err(unreadable).map_err(within)?;
        match FileFormat::of(&start) {
            None => {}
            Some(FileFormat::Cubin) => self.images.push(Image::of_cubin(part.clone())),
            Some(FileFormat::Fatbin) => fatbin::read_all(part, &mut self.images).map_err(within)?,
            Some(FileFormat::CodeObject) => self.images.push(Image::of_code_object(part.clone(), None)),
            Some(FileFormat::Bundle) => bundle::read_all(part, &mut self.images).map_err(within)?,
            Some(FileFormat::Offload) => offload::read_all(part, &mut self.images).map_err(within)?,
            Some(FileFormat::HostElf) => self.search_host_code(part).map_err(within)?,
            Some(FileFormat::Archive) => {
                for member in archive_members(part).map_err(within)? {
                    self.search(&member)?;
                }
            }
            Some(FileFormat::Zip) => self.search_zip(part)?,
            Some(FileFormat::Cupy) => {
                let payload = jit_files::cupy_payload(part).map_err(within)?;
                // CuPy has NVRTC make PTX for a GPU that is newer than NVRTC.
                match Image::of_ptx(payload.clone()).map_err(within)? {
                    Some(ptx) => self.images.push(ptx),
                    None => self.search(&payload)?,
                }
            }
            Some(FileFormat::Mlir) => {
                for payload in jit_files::mlir_payloads(part, &mut self.spool).map_err(within)? {
                    self.search(&Part { depth: part.depth + 1, ..payload })?;
                }
            }
        }
        Ok(())
    }

    fn search_host_code(&mut self, part: &Part) -> Result<(), Error> {
        let headers = ReadCache::new(part.open()?);
        let file = object::File::parse(&headers).map_err(damaged)?;
        let mut sections = Vec::new();
        for section in file.sections() {
            if let Some((name, range)) = section.name().ok().zip(section.file_range()) {
                sections.push((name, range));
            }
        }
        let contents = |name: &str, (offset, size)| {
            part.slice(offset, size).ok_or_else(|| damaged(format!("{} lies past its end", name.escape_debug())))
        };

        // A program that was linked from relocatable device code keeps that too, but only the linked code runs.
        let found_before = self.images.len();
        for wanted in [".nv_fatbin", "__nv_relfatbin"] {
            for &(name, range) in sections.iter().filter(|&&(name, _)| name == wanted) {
                fatbin::read_all(&contents(name, range)?, &mut self.images)?;
            }
            if self.images.len() > found_before {
                break;
            }
        }
        for &(name, range) in sections.iter().filter(|&&(name, _)| name == ".hip_fatbin") {
            bundle::read_all(&contents(name, range)?, &mut self.images)?;
        }
        if self.images.len() > found_before {
            return Ok(());
        }

        // clang keeps OpenMP's device code here, and any that is yet to be linked.
        for &(name, range) in &sections {
            if name == ".llvm.offloading" {
                offload::read_all(&contents(name, range)?, &mut self.images)?;
            } else if let Some(target) = name.strip_prefix(bundle::MAGIC).and_then(bundle::amd_target) {
                self.images.push(Image::of_code_object(contents(name, range)?, Some(target)));
            }
        }
        Ok(())
    }

    fn search_zip(&mut self, part: &Part) -> Result<(), Error> {
        let within = |error: Error| error.within(&part.name);
        let mut archive = zip::ZipArchive::new(part.open().map_err(within)?).map_err(damaged).map_err(within)?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).map_err(damaged).map_err(within)?;
            let name = format!("{}({})", part.name, String::from_utf8_lossy(member.name_raw()));
            let size = member.size();
            let Some(unpacked) = self.unpack(&name, &mut member, size).map_err(|error| error.within(&name))? else {
                continue;
            };

            let found_before = self.images.len();
            self.search(&Part { depth: part.depth + 1, ..unpacked.clone() })?;
            if self.images.len() == found_before {
                self.spool.discard(&unpacked);
            }
        }
        Ok(())
    }

    /// Unpacks a zip file's member, which claims to have `size` bytes, if it is of a kind that can carry machine code.
    fn unpack(&mut self, name: &str, member: &mut impl Read, size: u64) -> Result<Option<Part>, Error> {
        let start = read_start(member).map_err(damaged)?;
        if !is_container(&start) {
            return Ok(None);
        }
        self.allowance = self.allowance.checked_sub(size).ok_or_else(|| {
            Error::input(format!(
                "a zip file may unpack to {MOST_GROWTH} times its size or {} MiB, and this is beyond that limit; \
                 unpack it first if you trust it",
                LEAST_ALLOWANCE >> 20
            ))
        })?;

        let unpacked = self.spool.add(name, start.chain(member).take(size.saturating_add(1)))?;
        if unpacked.size() != size {
            return Err(damaged("it does not have the size that the zip file gives"));
        }
        Ok(Some(unpacked))
    }
}

fn archive_members(part: &Part) -> Result<Vec<Part>, Error> {
    let headers = ReadCache::new(part.open()?);
    let archive = ArchiveFile::parse(&headers).map_err(damaged)?;
    if archive.is_thin() {
        return Err(Error::input("a thin archive only names its objects; give the objects themselves"));
    }
    let mut members = Vec::new();
    for member in archive.members() {
        let member = member.map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name());
        let (offset, size) = member.file_range();
        let bytes = part.slice(offset, size).ok_or_else(|| damaged(format!("{name} lies past its end")))?;
        members.push(Part { name: format!("{}({name})", part.name).into(), depth: part.depth + 1, ..bytes });
    }
    Ok(members)
}
