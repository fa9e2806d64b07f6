//! This file reads fat binaries, each of which holds one module's cubins and PTX for several GPUs.
//!
//! A fat binary is a short header and a run of entries, and an entry is a header and an image. Only headers are read.

use std::io::{BufReader, Read, Seek};

use super::image::{Content, Image, ImageKind, Packing, check_count};
use super::part::{Part, Reader, skip_zeros, unreadable};
use super::{damaged, number, text_at};
use crate::Error;

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

const LARGEST_HEADER: u64 = 1 << 20;

/// `nvcc --concat` packs several images together into an entry of this kind.
const CONCATENATION: u64 = 0x100;

const COMPRESSED_WITH_LZ4: u64 = 0x2000;
const COMPRESSED_WITH_ZSTD: u64 = 0x8000;
const FOR_ONE_ARCHITECTURE: u64 = 0x10_0000;
const FOR_ONE_FAMILY: u64 = 0x20_0000;

/// Reads the fat binaries that follow each other in `part`. The linker may have put zeros between them.
pub(super) fn read_all(part: &Part, images: &mut Vec<Image>) -> Result<(), Error> {
    let mut reader = part.open()?;
    while skip_zeros(&mut reader).map_err(unreadable)? {
        let end = read_header(&mut reader).filter(|&end| end <= part.size());
        let end = end.ok_or_else(|| damaged("a fat binary is not whole"))?;

        let fatbin = images.len();
        while reader.stream_position().map_err(unreadable)? < end {
            let found =
                read_entry(&mut reader, part, end).ok_or_else(|| damaged("a fat binary's entry is not whole"))?;
            images.extend(found.into_iter().map(|image| Image { fatbin: Some(fatbin), ..image }));
            check_count(images)?;
        }
    }
    Ok(())
}

/// Reads the header of a fat binary, and returns where its entries end.
fn read_header(reader: &mut BufReader<Reader>) -> Option<u64> {
    let mut header = [0; 16];
    reader.read_exact(&mut header).ok()?;
    if !header.starts_with(&MAGIC) {
        return None;
    }
    reader.seek_relative(number::<2>(&header, 6)?.checked_sub(header.len() as u64)?.cast_signed()).ok()?;
    reader.stream_position().ok()?.checked_add(number::<8>(&header, 8)?)
}

/// Returns the images of the next entry, which must not reach past `end`.
fn read_entry(reader: &mut BufReader<Reader>, fatbins: &Part, end: u64) -> Option<Vec<Image>> {
    const SMALLEST_HEADER: usize = 48;

    let mut header = vec![0; SMALLEST_HEADER];
    reader.read_exact(&mut header).ok()?;
    header.resize(number::<4>(&header, 4).filter(|&size| size <= LARGEST_HEADER)? as usize, 0);
    reader.read_exact(header.get_mut(SMALLEST_HEADER..)?).ok()?;

    let start = reader.stream_position().ok()?;
    let padded_size = number::<8>(&header, 8).filter(|&size| start.saturating_add(size) <= end)?;
    reader.seek_relative(padded_size.cast_signed()).ok()?;

    let flags = number::<8>(&header, 40)?;
    let (packing, stored_size, size) = if flags & (COMPRESSED_WITH_ZSTD | COMPRESSED_WITH_LZ4) == 0 {
        (Packing::Plain, padded_size, padded_size)
    } else {
        let size = number::<8>(&header, 56)?;
        let packing = if flags & COMPRESSED_WITH_ZSTD != 0 { Packing::Zstd } else { Packing::Lz4 { size } };
        (packing, number::<4>(&header, 16)?, size)
    };
    let part = fatbins.slice(start, stored_size)?;
    let content = |range| Content::Stored { part: part.clone(), packing, range };
    if number::<2>(&header, 0)? != CONCATENATION {
        return Some(vec![image(&header, content(0..size))?]);
    }

    // A member's header is like an entry's, but has the member's offset in place of its own size.
    let mut images = Vec::new();
    for member in members(&header)? {
        let offset = number::<4>(member, 4)?;
        let end = offset.checked_add(number::<8>(member, 8)?).filter(|&end| end <= size)?;
        images.push(image(member, content(offset..end))?);
    }
    Some(images)
}

/// Returns the headers in a concatenation's table, which starts with their count and its own size.
fn members(header: &[u8]) -> Option<Vec<&[u8]>> {
    let table = header.get(number::<4>(header, 20)? as usize..)?;
    let mut rest = table.get(8..number::<4>(table, 4)? as usize)?;
    let mut members = Vec::new();
    for _ in 0..number::<4>(table, 0)? {
        let (member, later) = rest.split_at_checked(member_size(rest)?)?;
        members.push(member);
        rest = later;
    }
    // The sizes were worked out and not read, so they must come out even.
    rest.is_empty().then_some(members)
}

/// A member's header ends after its name and its options, each of which has a final zero and is padded to 8 bytes.
fn member_size(member: &[u8]) -> Option<usize> {
    const FIXED_PART: usize = 64;

    let mut size = FIXED_PART;
    for field in [32, number::<4>(member, 20)? as usize] {
        if field != 0
            && let text = text_range(member, field)?
            && text.start != 0
        {
            size = size.max((text.end + 1).next_multiple_of(8));
        }
    }
    Some(size)
}

/// At `field` stand the place and the length of a text.
fn text_range(header: &[u8], field: usize) -> Option<std::ops::Range<usize>> {
    let start = number::<4>(header, field)? as usize;
    Some(start..start + number::<4>(header, field + 4)? as usize)
}

fn image(header: &[u8], content: Content) -> Option<Image> {
    let kind = match number::<2>(header, 0)? {
        1 => ImageKind::Ptx,
        2 => ImageKind::Cubin,
        8 => ImageKind::Ir,
        _ => ImageKind::Unknown,
    };
    let suffix = match number::<8>(header, 40)? {
        flags if flags & FOR_ONE_ARCHITECTURE != 0 => "a",
        flags if flags & FOR_ONE_FAMILY != 0 => "f",
        _ => "",
    };
    let gpu = format!("sm_{}{suffix}", number::<4>(header, 28)?);

    let options = number::<4>(header, 20)? as usize;
    let mut ptxas_flags = None;
    if kind == ImageKind::Ptx && options != 0 {
        ptxas_flags = text_range(header, options).and_then(|range| text_at(header.get(range)?, 0));
    }
    Some(Image {
        kind,
        fatbin: None,
        gpu: Some(gpu),
        ptxas_flags: ptxas_flags.unwrap_or_default(),
        hash: None,
        content,
    })
}
