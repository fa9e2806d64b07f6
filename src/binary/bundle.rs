//! This file reads clang's offload bundles, each of which holds one module's code objects for several of AMD's GPUs.
//!
//! A bundle is a table of entries, followed by their code. A compressed one has a header, and then a whole bundle as one
//! stream. Only the tables are read. clang documents both in `ClangOffloadBundler.rst`.

use std::io::{self, Read, Seek};
use std::ops::Range;

use super::image::{Content, Image, ImageKind, LONGEST_STREAM, Packing, check_count};
use super::part::{Part, for_each_piece, unreadable};
use super::{damaged, number};
use crate::Error;

pub(super) const MAGIC: &str = "__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

const MOST_ENTRIES: u64 = 4096;
const LONGEST_ID: u64 = 1024;

struct Entry {
    /// It names the language, the triple and the target, as in `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
    id: String,
    range: Range<u64>,
}

pub(super) fn starts_as_one(bytes: &[u8]) -> bool {
    // A text may start with the same four letters, but not with a small version after them.
    bytes.starts_with(MAGIC.as_bytes())
        || (bytes.starts_with(COMPRESSED_MAGIC) && bytes.get(5).is_none_or(|&high| high == 0))
}

/// Returns the target in an entry's ID, if that is for an AMD GPU. SPIR-V has the target `amdgcnspirv`.
pub(super) fn amd_target(id: &str) -> Option<String> {
    // Older releases leave out the dash for the triple's empty fourth part.
    let (_, rest) = id.split_once("-amd-amdhsa")?;
    let start = rest.find("gfx").or(rest.find("amdgcnspirv"))?;
    Some(rest[start..].to_owned())
}

/// Reads the bundles that follow each other in `part`. A library has one for each of its source files.
pub(super) fn read_all(part: &Part, images: &mut Vec<Image>) -> Result<(), Error> {
    for_each_piece(part, |rest| {
        let is_compressed = rest.peek(0, 4)? == COMPRESSED_MAGIC;
        let (stored, packing, most) =
            if is_compressed { compressed_stream(rest)? } else { (rest.clone(), Packing::Plain, rest.size()) };
        let table = read_table(&mut packing.stream(stored.open()?)?).filter(|&(_, end)| end <= most);
        let (entries, end) = table.ok_or_else(not_whole)?;

        // The hash ends the header. A writer that has none leaves it 0.
        let hash = if is_compressed {
            number::<8>(&rest.peek(stored.range.start - rest.range.start - 8, 8)?, 0)
        } else {
            None
        };
        let hash = hash.filter(|&hash| hash != 0);

        let fatbin = Some(images.len());
        for Entry { id, range } in entries {
            if id.starts_with("host-") || range.is_empty() {
                continue;
            }
            let content = if is_compressed {
                Content::Stored { part: stored.clone(), packing, range }
            } else {
                let part = rest.slice(range.start, range.end - range.start).ok_or_else(not_whole)?;
                Content::Stored { range: 0..part.size(), part, packing }
            };
            let gpu = amd_target(&id);
            let kind = if gpu.is_some() { ImageKind::CodeObject } else { ImageKind::Unknown };
            images.push(Image { kind, fatbin, gpu, hash, ..Image::alone(content) });
        }
        check_count(images)?;
        Ok(if is_compressed { stored.range.end - rest.range.start } else { end })
    })
}

/// Returns the packed bytes of the compressed bundle that `rest` starts with, and the size that they unpack to.
fn compressed_stream(rest: &Part) -> Result<(Part, Packing, u64), Error> {
    let unknown = |what| Error::input(format!("a compressed offload bundle has {what}, which regroom does not know"));

    let header = rest.peek(0, 32)?;
    let (version, method) = number::<2>(&header, 4).zip(number::<2>(&header, 6)).ok_or_else(not_whole)?;
    // The whole size, which includes the header, came with version 2.
    let (header_size, whole_size, unpacked_size) = match version {
        1 => (20, Some(rest.size()), number::<4>(&header, 8)),
        2 => (24, number::<4>(&header, 8), number::<4>(&header, 12)),
        3 => (32, number::<8>(&header, 8), number::<8>(&header, 16)),
        _ => return Err(unknown(format!("version {version}"))),
    };
    let packing = match method {
        0 => Packing::Zlib,
        1 => Packing::Zstd,
        _ => return Err(unknown(format!("the method of compression {method}"))),
    };
    let stored = whole_size.and_then(|size| rest.slice(header_size, size.checked_sub(header_size)?));
    let (mut stored, unpacked_size) = stored.zip(unpacked_size).ok_or_else(not_whole)?;

    if version == 1 {
        // Only the stream itself tells where it ends.
        let mut reader = stored.open()?;
        let mut stream = packing.stream(&mut reader)?.take(unpacked_size.min(LONGEST_STREAM) + 1);
        if io::copy(&mut stream, &mut io::sink()).map_err(damaged)? != unpacked_size {
            return Err(not_whole());
        }
        drop(stream);
        stored.range.end = stored.range.start + reader.stream_position().map_err(unreadable)?;
    }
    Ok((stored, packing, unpacked_size))
}

/// Returns a bundle's entries in the order of their code, and where the bundle ends.
fn read_table(reader: &mut impl Read) -> Option<(Vec<Entry>, u64)> {
    let mut end = 0;
    let mut read = |size: u64| {
        let mut bytes = vec![0; size as usize];
        end += size;
        reader.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    if read(MAGIC.len() as u64)? != MAGIC.as_bytes() {
        return None;
    }

    let mut entries = Vec::new();
    for _ in 0..number::<8>(&read(8)?, 0).filter(|&count| count <= MOST_ENTRIES)? {
        let fields = read(24)?;
        let (offset, size) = (number::<8>(&fields, 0)?, number::<8>(&fields, 8)?);
        let id = read(number::<8>(&fields, 16).filter(|&length| length <= LONGEST_ID)?)?;
        let id = String::from_utf8(id).ok().filter(|id| id.bytes().all(|byte| byte.is_ascii_graphic()))?;
        entries.push(Entry { id, range: offset..offset.checked_add(size)? });
    }
    entries.sort_by_key(|entry| entry.range.start);
    let end = entries.iter().map(|entry| entry.range.end).fold(end, u64::max);
    Some((entries, end))
}

fn not_whole() -> Error {
    damaged("an offload bundle is not whole")
}
