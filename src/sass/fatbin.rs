//! This file reads fat binaries, each of which holds one module's cubins and PTX for several GPUs.

use std::borrow::Cow;
use std::io::Read;

use super::part::Part;
use super::{damaged, number, text_at};
use crate::Error;

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// The sizes in a file are not to be trusted with memory beyond this.
const LARGEST_IMAGE: u64 = 1 << 30;

const COMPRESSED_WITH_LZ4: u64 = 0x2000;
const COMPRESSED_WITH_ZSTD: u64 = 0x8000;
const FOR_ONE_ARCHITECTURE: u64 = 0x10_0000;
const FOR_ONE_FAMILY: u64 = 0x20_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageKind {
    Cubin,
    Ptx,
    /// This is NVVM's IR for link-time optimisation, or a kind that is newer than this reader.
    Other,
}

/// One cubin or one module of PTX.
#[derive(Clone)]
pub(crate) struct Image {
    pub kind: ImageKind,
    /// The images of one fat binary have the same number, which is the index of the first among its file's images.
    pub fatbin: Option<usize>,
    /// The fat binary names the GPU, as in `sm_90a`. A cubin that stands alone must be read for it.
    pub gpu: Option<String>,
    /// PTX comes with the flags that ptxas is to be given.
    pub ptxas_flags: String,
    part: Part,
    packing: Packing,
}

#[derive(Clone, Copy)]
enum Packing {
    Plain,
    Lz4 { size: u64 },
    Zstd { size: u64 },
}

impl Image {
    pub fn of_assembled(name: &str, cubin: Vec<u8>) -> Self {
        Self::of_cubin(Part::whole(name, cubin))
    }

    pub(super) fn of_cubin(part: Part) -> Self {
        Self {
            kind: ImageKind::Cubin,
            fatbin: None,
            gpu: None,
            ptxas_flags: String::new(),
            part,
            packing: Packing::Plain,
        }
    }

    /// Returns the name of the file or the member that the image is in.
    pub fn place(&self) -> &str {
        &self.part.name
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, Error> {
        let packed = self.part.bytes();
        match self.packing {
            Packing::Plain => Ok(Cow::Borrowed(packed)),
            Packing::Lz4 { size } | Packing::Zstd { size } if size > LARGEST_IMAGE => {
                Err(Error::input(format!("a module unpacks to more than {} GiB", LARGEST_IMAGE >> 30)))
            }
            Packing::Lz4 { size } => Ok(lz4_flex::block::decompress(packed, size as usize).map_err(damaged)?.into()),
            Packing::Zstd { size } => {
                let mut bytes = Vec::with_capacity(size as usize);
                let decoder = zstd::Decoder::with_buffer(packed).map_err(damaged)?;
                decoder.single_frame().take(size).read_to_end(&mut bytes).map_err(damaged)?;
                Ok(bytes.into())
            }
        }
    }

    /// Returns the text of an image that is PTX, without the zeros that pad it.
    pub fn text(&self) -> Result<String, Error> {
        Ok(text_at(&self.bytes()?, 0).unwrap_or_default())
    }
}

/// Reads the fat binaries that follow each other in `part`. The linker may have put zeros between them.
pub(super) fn read_all(part: &Part, images: &mut Vec<Image>) -> Result<(), Error> {
    let bytes = part.bytes();
    let mut offset = 0;
    while let Some(padding) = bytes[offset..].iter().position(|&byte| byte != 0) {
        offset += padding;
        let entries = entries_at(part, offset).ok_or_else(|| damaged("a fat binary is not whole"))?;
        offset = entries.range.end - part.range.start;

        let fatbin = images.len();
        let mut rest = entries;
        while !rest.bytes().is_empty() {
            let (image, later) = first_entry(&rest).ok_or_else(|| damaged("a fat binary's entry is not whole"))?;
            images.push(Image { fatbin: Some(fatbin), ..image });
            rest = later;
        }
    }
    Ok(())
}

/// Returns the entries of the fat binary whose header is at `offset`.
fn entries_at(part: &Part, offset: usize) -> Option<Part> {
    const SMALLEST_HEADER: u64 = 16;

    let header = &part.bytes()[offset..];
    let header_size = number::<2>(header, 6)?;
    if !header.starts_with(&MAGIC) || header_size < SMALLEST_HEADER {
        return None;
    }
    part.slice(offset as u64 + header_size, number::<8>(header, 8)?)
}

/// Returns the image in the first of the `entries`, and the entries after it.
fn first_entry(entries: &Part) -> Option<(Image, Part)> {
    const SMALLEST_HEADER: u64 = 48;

    let header = entries.bytes();
    let kind = match number::<2>(header, 0)? {
        1 => ImageKind::Ptx,
        2 => ImageKind::Cubin,
        _ => ImageKind::Other,
    };
    let header_size = number::<4>(header, 4)?;
    let padded_size = number::<8>(header, 8)?;
    let compressed_size = number::<4>(header, 16)?;
    let options_offset = number::<4>(header, 20)?;
    let architecture = number::<4>(header, 28)?;
    let flags = number::<8>(header, 40)?;
    if header_size < SMALLEST_HEADER {
        return None;
    }

    let (packing, stored_size) = if flags & COMPRESSED_WITH_ZSTD != 0 {
        (Packing::Zstd { size: number::<8>(header, 56)? }, compressed_size)
    } else if flags & COMPRESSED_WITH_LZ4 != 0 {
        (Packing::Lz4 { size: number::<8>(header, 56)? }, compressed_size)
    } else {
        (Packing::Plain, padded_size)
    };
    let suffix = match flags {
        _ if flags & FOR_ONE_ARCHITECTURE != 0 => "a",
        _ if flags & FOR_ONE_FAMILY != 0 => "f",
        _ => "",
    };
    let has_options = kind == ImageKind::Ptx && options_offset != 0;
    let ptxas_flags = if has_options { options_at(header, options_offset as usize) } else { None };
    let image = Image {
        kind,
        fatbin: None,
        gpu: Some(format!("sm_{architecture}{suffix}")),
        ptxas_flags: ptxas_flags.unwrap_or_default(),
        part: entries.slice(header_size, stored_size)?,
        packing,
    };

    let entry_size = header_size.checked_add(padded_size)?;
    let later = entries.slice(entry_size, (header.len() as u64).checked_sub(entry_size)?)?;
    Some((image, later))
}

/// At `offset` stand the place and the length of the options' text.
fn options_at(entry: &[u8], offset: usize) -> Option<String> {
    let start = number::<4>(entry, offset)? as usize;
    let length = number::<4>(entry, offset + 4)? as usize;
    text_at(entry.get(start..)?.get(..length)?, 0)
}
