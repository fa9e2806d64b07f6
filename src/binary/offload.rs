//! This file reads LLVM's offload binaries, in which clang's newer driver keeps device code, one module in each.
//!
//! LLVM describes them in `llvm/Object/OffloadBinary.h`.

use super::image::{Image, ImageKind, check_count};
use super::part::{Part, for_each_piece};
use super::{damaged, fatbin, number, text_at};
use crate::Error;

pub(super) const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

const HEADER_SIZE: u64 = 32;
const ENTRY_SIZE: u64 = 40;
const MOST_STRINGS: u64 = 256;
const LONGEST_STRING: u64 = 256;

/// These are kinds of image.
const OBJECT: u64 = 1;
const BITCODE: u64 = 2;
const CUBIN: u64 = 3;
const FAT_BINARY: u64 = 4;

/// Reads the offload binaries that follow each other in `part`.
pub(super) fn read_all(part: &Part, images: &mut Vec<Image>) -> Result<(), Error> {
    for_each_piece(part, |rest| {
        let header = rest.peek(0, HEADER_SIZE)?;
        let size = number::<8>(&header, 8).filter(|&size| header.starts_with(&MAGIC) && size >= HEADER_SIZE);
        let whole = size.and_then(|size| rest.slice(0, size)).ok_or_else(not_whole)?;
        match (number::<4>(&header, 4), number::<8>(&header, 16)) {
            (Some(1), Some(entry)) => read_entry(&whole, entry, images)?,
            _ => images.push(Image { kind: ImageKind::Unknown, ..Image::of_cubin(whole.clone()) }),
        }
        check_count(images)?;
        Ok(whole.size())
    })
}

fn read_entry(whole: &Part, offset: u64, images: &mut Vec<Image>) -> Result<(), Error> {
    let entry = whole.peek(offset, ENTRY_SIZE)?;
    let field = |offset| number::<8>(&entry, offset).ok_or_else(not_whole);
    let code = whole.slice(field(24)?, field(32)?).ok_or_else(not_whole)?;

    let (mut triple, mut target) = (String::new(), None);
    for pair in whole.peek(field(8)?, 16 * field(16)?.min(MOST_STRINGS))?.chunks(16) {
        let text = |place| {
            let offset = number::<8>(pair, place).ok_or_else(not_whole)?;
            text_at(&whole.peek(offset, LONGEST_STRING)?, 0).ok_or_else(not_whole)
        };
        match text(0)?.as_str() {
            "triple" => triple = text(8)?,
            "arch" => target = Some(text(8)?).filter(|arch| arch.starts_with("gfx")),
            _ => {}
        }
    }

    let is_for_nvidia = triple.starts_with("nvptx");
    match number::<2>(&entry, 0) {
        _ if triple.contains("-amd-") => images.push(Image::of_code_object(code, target)),
        Some(FAT_BINARY) if is_for_nvidia => fatbin::read_all(&code, images)?,
        Some(OBJECT | CUBIN) if is_for_nvidia => images.push(Image::of_cubin(code)),
        Some(BITCODE) if is_for_nvidia => images.push(Image { kind: ImageKind::Ir, ..Image::of_cubin(code) }),
        _ => images.push(Image { kind: ImageKind::Unknown, ..Image::of_cubin(code) }),
    }
    Ok(())
}

fn not_whole() -> Error {
    damaged("an offload binary is not whole")
}
