//! This module turns a buffer of the manifest into a buffer of a job, which starts from either a recipe or a file.

use std::io;
use std::path::Path;

use super::job::recipe::{Element, Fill, Recipe};
use super::job::{self, sha256};
use super::manifest::{Buffer, Manifest};
use crate::Error;

const NUMPY_MAGIC: &[u8] = b"\x93NUMPY";

pub(super) struct Prepared {
    pub description: job::Buffer,
    pub bytes: usize,
    /// The contents of a buffer that comes from a file. They have to travel with the job.
    pub contents: Option<Vec<u8>>,
}

/// Reads or generates the buffer called `name`. The error says what is wrong with its entry in the manifest.
///
/// A variable has `room` for so many bytes, and fills them unless it has a `count` or a `file`.
pub(super) fn prepare(
    name: &str,
    buffer: &Buffer,
    room: Option<usize>,
    manifest: &Manifest,
) -> Result<Prepared, Error> {
    if let Some(file) = &buffer.file {
        let contents = file_contents(buffer, file, manifest)?;
        let description = job::Buffer { output: buffer.output, recipe: None, sha256: sha256(&contents), symbol: None };
        return Ok(Prepared { description, bytes: contents.len(), contents: Some(contents) });
    }

    if buffer.fill.is_none() && !buffer.output {
        return Err(Error::input("an input needs a `fill` or a `file`"));
    }
    let recipe = Recipe {
        element: buffer.element,
        count: buffer.count.unwrap_or(room.unwrap_or(0) / buffer.element.bytes()),
        fill: buffer.fill,
        min: buffer.min.unwrap_or(0.0),
        max: buffer.max,
        seed: buffer.seed.unwrap_or_else(|| default_seed(name)),
    };
    from_recipe(recipe, buffer.output)
}

/// Returns an output that starts as zeros, as a variable does.
pub(super) fn zeroed_output(bytes: usize) -> Result<Prepared, Error> {
    from_recipe(
        Recipe { element: Element::U8, count: bytes, fill: Some(Fill::Zeros), min: 0.0, max: None, seed: 0 },
        true,
    )
}

fn from_recipe(recipe: Recipe, output: bool) -> Result<Prepared, Error> {
    let contents = recipe.generate().map_err(|error| Error::input(error.to_string()))?;
    let description = job::Buffer { output, recipe: Some(recipe), sha256: sha256(&contents), symbol: None };
    Ok(Prepared { description, bytes: contents.len(), contents: None })
}

/// Derives a seed from the buffer's name, so that two random buffers without a seed still differ.
fn default_seed(name: &str) -> u64 {
    let mut seed: u64 = 0;
    for byte in name.bytes() {
        seed = seed.wrapping_mul(257).wrapping_add(byte.into());
    }
    seed
}

fn file_contents(buffer: &Buffer, file: &Path, manifest: &Manifest) -> Result<Vec<u8>, Error> {
    let name = file.display();
    let data = read_data(&manifest.resolve(file), buffer.element)
        .map_err(|error| Error::input(format!("cannot use {name}: {error}")))?;
    if buffer.fill.is_some() {
        return Err(Error::input("give `file` or `fill`, not both"));
    }

    let size = buffer.element.bytes();
    let count = buffer.count.unwrap_or(data.len() / size);
    if count == 0 || count.checked_mul(size) != Some(data.len()) {
        return Err(Error::input(format!(
            "{name} has {} bytes of data, which is not {count} elements of {size}",
            data.len()
        )));
    }
    Ok(data)
}

/// Returns the array in a NumPy file, or all the bytes of any other file.
fn read_data(path: &Path, element: Element) -> io::Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    if !bytes.starts_with(NUMPY_MAGIC) {
        return Ok(bytes);
    }

    // Reading the header moves `data` past it.
    let mut data = bytes.as_slice();
    let header = npyz::NpyHeader::from_reader(&mut data)?;

    // Two opaque bytes have no order, whatever the header says.
    let found = header.dtype().descr().replace("<V2", "|V2");
    let wanted = format!("'{}'", numpy_dtype(element));
    if found != wanted {
        return Err(io::Error::other(format!("its dtype is {found}, and the buffer's type needs {wanted}")));
    }
    if header.order() == npyz::Order::Fortran && header.shape().len() > 1 {
        return Err(io::Error::other("it is in Fortran order; save it in C order"));
    }
    if header.len().checked_mul(element.bytes() as u64) != Some(data.len() as u64) {
        return Err(io::Error::other("its data does not have the length of its shape"));
    }
    Ok(data.to_vec())
}

/// Returns NumPy's name for the little-endian type: a byte order, a kind and a size.
fn numpy_dtype(element: Element) -> &'static str {
    match element {
        Element::I8 => "|i1",
        Element::U8 => "|u1",
        Element::I16 => "<i2",
        Element::U16 => "<u2",
        Element::I32 => "<i4",
        Element::U32 => "<u4",
        Element::I64 => "<i8",
        Element::U64 => "<u8",
        Element::F16 => "<f2",
        // NumPy has no bfloat16, and saves that of ml_dtypes as opaque bytes.
        Element::Bf16 => "|V2",
        Element::F32 => "<f4",
        Element::F64 => "<f8",
    }
}
