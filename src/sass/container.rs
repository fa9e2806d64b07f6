//! This file finds the device code in objects, libraries, executables, archives and wheels.

use std::io::{Cursor, Read};

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use super::fatbin::{self, Image};
use super::part::Part;
use super::{damaged, number};
use crate::Error;

/// A wheel may hold an archive of objects, and nothing goes deeper than that.
const DEEPEST_NESTING: u32 = 4;
const LARGEST_MEMBER: u64 = 4 << 30;
/// This many bytes tell what a file is.
pub(crate) const MAGIC_LENGTH: u64 = 20;

#[derive(Clone, Copy)]
enum Kind {
    Cubin,
    HostElf,
    Fatbin,
    Archive,
    Zip,
}

impl Kind {
    fn of(bytes: &[u8]) -> Option<Self> {
        const MACHINE_OFFSET: usize = 18;
        const CUDA_MACHINE: u64 = 190;

        if bytes.starts_with(b"\x7fELF") {
            let is_cubin = number::<2>(bytes, MACHINE_OFFSET) == Some(CUDA_MACHINE);
            Some(if is_cubin { Self::Cubin } else { Self::HostElf })
        } else if bytes.starts_with(&fatbin::MAGIC) {
            Some(Self::Fatbin)
        } else if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") {
            Some(Self::Archive)
        } else if bytes.starts_with(b"PK\x03\x04") {
            Some(Self::Zip)
        } else {
            None
        }
    }
}

/// Returns whether a file that starts with these bytes is of a kind that can carry machine code.
pub(crate) fn is_container(start: &[u8]) -> bool {
    Kind::of(start).is_some()
}

/// Returns the cubins and the PTX in the file called `name`. They stay compressed until they are asked for.
pub(crate) fn unpack(name: &str, bytes: Vec<u8>) -> Result<Vec<Image>, Error> {
    let mut images = Vec::new();
    Part::whole(name, bytes).search(&mut images)?;
    Ok(images)
}

impl Part {
    fn search(&self, images: &mut Vec<Image>) -> Result<(), Error> {
        if self.depth > DEEPEST_NESTING {
            return Err(Error::input(format!("{}: archives nest more than {DEEPEST_NESTING} deep", self.name)));
        }
        let members = match Kind::of(self.bytes()) {
            None => Ok(Vec::new()),
            Some(Kind::Cubin) => {
                images.push(Image::of_cubin(self.clone()));
                Ok(Vec::new())
            }
            Some(Kind::Fatbin) => fatbin::read_all(self, images).map(|()| Vec::new()),
            Some(Kind::HostElf) => self.read_host_code(images).map(|()| Vec::new()),
            Some(Kind::Archive) => self.archive_members(),
            Some(Kind::Zip) => self.zip_members(),
        };
        for member in members.map_err(|error| error.within(&self.name))? {
            member.search(images)?;
        }
        Ok(())
    }

    fn read_host_code(&self, images: &mut Vec<Image>) -> Result<(), Error> {
        let file = object::File::parse(self.bytes()).map_err(damaged)?;
        // A program that was linked from relocatable device code keeps that too, but only the linked code runs.
        for wanted in [".nv_fatbin", "__nv_relfatbin"] {
            let found_before = images.len();
            for section in file.sections() {
                if section.name() == Ok(wanted)
                    && let Some((offset, size)) = section.file_range()
                {
                    let part =
                        self.slice(offset, size).ok_or_else(|| damaged(format!("{wanted} lies past its end")))?;
                    fatbin::read_all(&part, images)?;
                }
            }
            if images.len() > found_before {
                break;
            }
        }
        Ok(())
    }

    fn archive_members(&self) -> Result<Vec<Self>, Error> {
        let archive = ArchiveFile::parse(self.bytes()).map_err(damaged)?;
        if archive.is_thin() {
            return Err(Error::input("a thin archive only names its objects; give the objects themselves"));
        }
        let mut members = Vec::new();
        for member in archive.members() {
            let member = member.map_err(damaged)?;
            let name = String::from_utf8_lossy(member.name());
            let (offset, size) = member.file_range();
            let part = self.slice(offset, size).ok_or_else(|| damaged(format!("{name} lies past its end")))?;
            members.push(Self { name: format!("{}({name})", self.name), depth: self.depth + 1, ..part });
        }
        Ok(members)
    }

    fn zip_members(&self) -> Result<Vec<Self>, Error> {
        let mut archive = zip::ZipArchive::new(Cursor::new(self.bytes())).map_err(damaged)?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).map_err(damaged)?;
            let name = format!("{}({})", self.name, String::from_utf8_lossy(member.name_raw()));

            let mut bytes = Vec::new();
            member.by_ref().take(MAGIC_LENGTH).read_to_end(&mut bytes).map_err(damaged)?;
            if !is_container(&bytes) {
                continue;
            }
            member.take(LARGEST_MEMBER).read_to_end(&mut bytes).map_err(damaged)?;
            if bytes.len() as u64 > LARGEST_MEMBER {
                return Err(Error::input(format!("{name} unpacks to more than {} GiB", LARGEST_MEMBER >> 30)));
            }
            members.push(Self { depth: self.depth + 1, ..Self::whole(&name, bytes) });
        }
        Ok(members)
    }
}
