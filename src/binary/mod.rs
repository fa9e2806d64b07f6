//! This module finds the device code in the files that carry it, be it NVIDIA's or AMD's.
//!
//! `sass` and `hsaco` read that code. Tests hold each reader here against cuobjdump or LLVM's tools.

mod bundle;
mod fatbin;
mod finder;
mod image;
mod jit_files;
mod offload;
mod part;

pub(crate) use finder::{Finder, MAGIC_LENGTH, is_container, is_jit_file, read_start};
pub(crate) use image::{Image, ImageKind, Seekable, open_in_turn, read_each};

use crate::Error;

pub(crate) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("the file is cut short or damaged: {reason}"))
}

/// Returns the little-endian number of `N` bytes at `offset`, or `None` if the bytes end before it does.
pub(crate) fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut whole = [0; 8];
    whole[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(whole))
}

/// Returns the text that starts at `offset` and ends with a zero byte or with the bytes.
pub(crate) fn text_at(bytes: &[u8], offset: u64) -> Option<String> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;
    let length = memchr::memchr(0, rest).unwrap_or(rest.len());
    Some(String::from_utf8_lossy(&rest[..length]).into_owned())
}
