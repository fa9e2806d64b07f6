//! This file finds the device code inside the cache files of CuPy and of CuTe DSL.
//!
//! CuPy writes a checksum, then a table of names if the module has name expressions, and then what NVRTC made.
//! CuTe DSL writes MLIR's bytecode, with fat binaries among its strings, and then a checksum. Release 4.2 has no
//! checksum, and has its cubins inside the text of an attribute.

use std::io::{self, BufRead, Read, Seek};

use memchr::memmem;
use sha1::{Digest, Sha1};

use super::part::{Part, Spool, unreadable};
use super::{damaged, fatbin, number};
use crate::{Error, text};

/// CuPy's checksum is a SHA-1 in hexadecimal.
const CHECKSUM_LENGTH: usize = 40;
const NAMES_MAGIC: &[u8] = b"\x93CUPYNE\0";
pub(super) const MLIR_MAGIC: &[u8] = b"ML\xefR";

/// Lists of checksums and git's references start with such digits too, so what follows them must fit as well.
pub(super) fn starts_as_cupys(start: &[u8]) -> bool {
    let Some((checksum, rest)) = start.split_at_checked(CHECKSUM_LENGTH) else { return false };
    let payloads: [&[u8]; 4] = [NAMES_MAGIC, b"\x7fELF", &fatbin::MAGIC, b"//"];
    checksum.iter().all(u8::is_ascii_hexdigit) && payloads.iter().any(|magic| rest.starts_with(magic))
}

/// Returns the cubin or the PTX in a file of CuPy's.
pub(super) fn cupy_payload(file: &Part) -> Result<Part, Error> {
    let mut reader = file.open()?;
    let mut checksum = [0; CHECKSUM_LENGTH];
    reader.read_exact(&mut checksum).map_err(damaged)?;
    let mut digest = Sha1::new();
    for_each_chunk(&mut reader, |chunk| digest.update(chunk)).map_err(unreadable)?;
    if hex::encode(digest.finalize()).as_bytes() != checksum {
        return Err(damaged("it does not match CuPy's checksum"));
    }

    let payload = after_names(file).ok_or_else(|| damaged("CuPy's table of names is not whole"))?;
    Ok(Part { depth: file.depth + 1, ..payload })
}

/// The table has a count, and then each name after its length.
fn after_names(file: &Part) -> Option<Part> {
    let mut reader = file.open().ok()?;
    reader.seek_relative(CHECKSUM_LENGTH as i64).ok()?;
    if reader.fill_buf().ok()?.starts_with(NAMES_MAGIC) {
        reader.consume(NAMES_MAGIC.len());
        for _ in 0..u32::from_le_bytes(read_array(&mut reader)?) {
            let length = u32::from_le_bytes(read_array(&mut reader)?);
            reader.seek_relative(length.into()).ok()?;
        }
    }
    let start = reader.stream_position().ok()?;
    file.slice(start, file.size().checked_sub(start)?)
}

/// Returns the device code in a file of MLIR's bytecode. What must be decoded is put into the `spool`.
pub(super) fn mlir_payloads(file: &Part, spool: &mut Spool) -> Result<Vec<Part>, Error> {
    /// The version and the size of a fat binary's header follow its magic number.
    const FATBIN_FIELDS: [u8; 4] = [1, 0, 16, 0];

    let ([strings, attributes], end) = mlir_sections(file).ok_or_else(|| damaged("MLIR's bytecode is not whole"))?;
    if end < file.size() {
        let mut reader = file.open()?;
        let mut crc = flate2::Crc::new();
        for_each_chunk(&mut reader.by_ref().take(end), |chunk| crc.update(chunk)).map_err(unreadable)?;
        if read_array(&mut reader) != Some(crc.sum().to_le_bytes()) {
            return Err(damaged("it does not match CuTe DSL's checksum"));
        }
    }

    let bytes = read_section(&strings)?;
    let header = [fatbin::MAGIC, FATBIN_FIELDS].concat();
    let mut fatbins = Vec::new();
    let mut searched = 0;
    while let Some(distance) = bytes.get(searched..).and_then(|rest| memmem::find(rest, &header)) {
        let start = searched + distance;
        let fatbin = number::<8>(&bytes, start + 8).and_then(|size| strings.slice(start as u64, size.checked_add(16)?));
        let fatbin = fatbin.ok_or_else(|| damaged("a fat binary is not whole"))?;
        searched = start + fatbin.size() as usize;
        fatbins.push(fatbin);
    }
    if fatbins.is_empty() {
        let decode = |binary: Vec<u8>| spool.add(&file.name, &binary[..]);
        return printed_binaries(&read_section(&attributes)?).map(decode).collect();
    }
    Ok(fatbins)
}

/// Returns the binary of each `#gpu.object<…, bin = "…">` that the bytecode keeps as text.
fn printed_binaries(attributes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    const OPENING: &[u8] = b"bin = \"";

    let objects = attributes.split(|&byte| byte == 0).filter(|text| memmem::find(text, b"#gpu.object<").is_some());
    objects.filter_map(|object| {
        let quoted = &object[memmem::find(object, OPENING)? + OPENING.len()..];
        Some(text::mlir_unescaped(&quoted[..memchr::memchr(b'"', quoted)?]))
    })
}

fn read_section(section: &Part) -> Result<Vec<u8>, Error> {
    if section.size() > 1 << 30 {
        return Err(Error::input("a section of MLIR's bytecode is over the limit of 1 GiB"));
    }
    let mut bytes = Vec::new();
    section.open()?.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// Returns the sections of strings and of attributes, and where the last section ends. A checksum may follow that.
fn mlir_sections(file: &Part) -> Option<([Part; 2], u64)> {
    const STRINGS: u8 = 0;
    const ATTRIBUTES: u8 = 2;
    const IS_ALIGNED: u8 = 0x80;

    let mut reader = file.open().ok()?;
    reader.seek_relative(MLIR_MAGIC.len() as i64).ok()?;
    let _version = mlir_number(&mut reader)?;
    let _producer = reader.skip_until(0).ok()?;

    let (mut strings, mut attributes) = (None, None);
    let mut end = reader.stream_position().ok()?;
    while file.size() - end > 4 {
        let [kind] = read_array(&mut reader)?;
        let size = mlir_number(&mut reader)?;
        let alignment = if kind & IS_ALIGNED == 0 { 1 } else { mlir_number(&mut reader)? };
        let start = reader.stream_position().ok()?.checked_next_multiple_of(alignment)?;
        let section = file.slice(start, size)?;
        match kind & !IS_ALIGNED {
            STRINGS => strings = Some(section),
            ATTRIBUTES => attributes = Some(section),
            _ => {}
        }
        end = reader.seek(io::SeekFrom::Start(start + size)).ok()?;
    }
    Some(([strings?, attributes?], end))
}

/// The trailing zeros of a number's first byte count the bytes that follow it.
fn mlir_number(reader: &mut impl Read) -> Option<u64> {
    let [first] = read_array(reader)?;
    let more = first.trailing_zeros() as usize;
    let mut bytes = [0; 16];
    bytes[0] = first;
    reader.read_exact(&mut bytes[1..=more]).ok()?;
    u64::try_from(u128::from_le_bytes(bytes) >> (more + 1).min(8)).ok()
}

fn read_array<const N: usize>(reader: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

fn for_each_chunk(reader: &mut impl BufRead, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(());
        }
        take(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}
