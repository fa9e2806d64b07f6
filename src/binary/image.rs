//! This file defines one module of device code, which takes memory only while it is being read.

use std::borrow::Cow;
use std::io::{self, BufRead, Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use md5::{Digest, Md5};
use rayon::prelude::*;

use super::part::{Part, unreadable};
use super::{damaged, number, text_at};
use crate::{Error, ptx, text};

/// The sizes in a file are not to be trusted with memory beyond this, for one image or for all that are read at once.
const MOST_BYTES: u64 = 1 << 30;
/// Nor are they trusted with the time that it takes to unpack more than this.
pub(super) const LONGEST_STREAM: u64 = 16 << 30;
/// Each image takes memory for its description, however small it is.
const MOST_IMAGES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageKind {
    Cubin,
    Ptx,
    /// This is NVVM's IR for link-time optimisation.
    Ir,
    /// This is AMD's machine code. A bundle does not tell that from IR, so it may turn out to be either.
    CodeObject,
    AmdAssembly,
    /// This kind is newer than this reader.
    Unknown,
}

impl ImageKind {
    pub fn is_for_amd(self) -> bool {
        matches!(self, Self::CodeObject | Self::AmdAssembly)
    }
}

#[derive(Clone)]
pub(crate) struct Image {
    pub kind: ImageKind,
    /// The images of one fat binary or bundle have the same number, which is the index of the first among its file's images.
    pub fatbin: Option<usize>,
    /// A fat binary or PTX's own header names the GPU, as in `sm_90a`, and a bundle the target, as in
    /// `gfx90a:xnack-`. Machine code that stands alone must be read for it.
    pub gpu: Option<String>,
    /// PTX comes with the flags that ptxas is to be given.
    pub ptxas_flags: String,
    /// A compressed bundle has the first 8 bytes of the MD5 of all that it unpacks to.
    pub(super) hash: Option<u64>,
    pub(super) content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Assembled {
        name: Arc<str>,
        bytes: Arc<Vec<u8>>,
    },
    /// The image is the `range` of what `part` unpacks to. That is all of it, unless several were packed together.
    Stored {
        part: Part,
        packing: Packing,
        range: Range<u64>,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Plain,
    Lz4 { size: u64 },
    Zstd,
    Zlib,
}

impl Packing {
    /// Returns what `stored` unpacks to. It is not read beyond the end of the packed bytes.
    pub fn stream<'a>(self, stored: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>, Error> {
        Ok(match self {
            Self::Plain => Box::new(stored),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stored).map_err(damaged)?.single_frame()),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            Self::Lz4 { size } => Box::new(Cursor::new(unpack_lz4(stored, size)?)),
        })
    }
}

fn unpack_lz4(mut stored: impl Read, size: u64) -> Result<Vec<u8>, Error> {
    let mut packed = Vec::new();
    stored.read_to_end(&mut packed).map_err(unreadable)?;
    lz4_flex::block::decompress(&packed, size as usize).map_err(damaged)
}

pub(super) fn check_count(images: &[Image]) -> Result<(), Error> {
    if images.len() > MOST_IMAGES {
        return Err(Error::input(format!("this is beyond the limit of {MOST_IMAGES} modules in one file")));
    }
    Ok(())
}

impl Image {
    pub fn of_assembled(name: &str, cubin: Vec<u8>) -> Self {
        Self::alone(Content::Assembled { name: name.into(), bytes: Arc::new(cubin) })
    }

    pub(super) fn of_cubin(part: Part) -> Self {
        Self::alone(Content::Stored { range: 0..part.size(), part, packing: Packing::Plain })
    }

    pub(super) fn of_code_object(part: Part, target: Option<String>) -> Self {
        Self { kind: ImageKind::CodeObject, gpu: target, ..Self::of_cubin(part) }
    }

    pub fn of_amd_assembly(name: &str, bytes: Arc<Vec<u8>>) -> Self {
        Self { kind: ImageKind::AmdAssembly, ..Self::alone(Content::Assembled { name: name.into(), bytes }) }
    }

    /// Returns `None` if there is no such file.
    pub fn of_amd_assembly_file(path: &Path) -> Option<Self> {
        let size = path.metadata().ok().filter(|file| file.is_file())?.len();
        Some(Self { kind: ImageKind::AmdAssembly, ..Self::of_cubin(Part::of_file(path, size)) })
    }

    /// Returns `None` if `part` does not start as PTX does.
    pub(super) fn of_ptx(part: Part) -> Result<Option<Self>, Error> {
        const LONGEST_HEADER: u64 = 64 << 10;

        let start = read_range(part.open()?, &(0..LONGEST_HEADER.min(part.size()))).map_err(unreadable)?;
        let start = text::normalized(&start);
        if !ptx::starts_as_ptx(&start) {
            return Ok(None);
        }
        let gpu = ptx::target(&String::from_utf8_lossy(&start)).map(str::to_owned);
        Ok(Some(Self { kind: ImageKind::Ptx, gpu, ..Self::of_cubin(part) }))
    }

    /// Takes a file of PTX from a JIT's cache.
    pub fn of_ptx_file(path: &Path, size: u64) -> Result<Self, Error> {
        let image = Self::of_ptx(Part::of_file(path, size)).transpose();
        image
            .unwrap_or_else(|| Err(damaged("it does not start as PTX does")))
            .map_err(|error| error.within(path.display()))
    }

    /// Returns whether it is PTX that a JIT keeps for the driver, with no fat binary around it.
    pub fn is_cached_ptx(&self) -> bool {
        self.kind == ImageKind::Ptx && self.fatbin.is_none()
    }

    pub(super) fn alone(content: Content) -> Self {
        Self { kind: ImageKind::Cubin, fatbin: None, gpu: None, ptxas_flags: String::new(), hash: None, content }
    }

    /// Returns the name of the file or the member that the image is in.
    pub fn place(&self) -> &str {
        match &self.content {
            Content::Assembled { name, .. } => name,
            Content::Stored { part, .. } => &part.name,
        }
    }

    /// Returns the bytes of memory that it takes to read the image.
    pub fn footprint(&self) -> u64 {
        match &self.content {
            Content::Assembled { .. } => 0,
            Content::Stored { part, packing: Packing::Lz4 { size }, .. } => size.saturating_add(part.size()),
            Content::Stored { range, .. } => range.end - range.start,
        }
    }

    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, Error> {
        let (part, packing, range) = match &self.content {
            Content::Assembled { bytes, .. } => return Ok(Cow::Borrowed(bytes)),
            Content::Stored { part, packing, range } => (part, *packing, range),
        };
        self.check_size(range)?;
        let mut bytes = if let Packing::Lz4 { size } = packing {
            let mut all = unpack_lz4(part.open()?, size)?;
            all.truncate(range.end as usize);
            all.drain(..all.len().min(range.start as usize));
            all
        } else {
            read_range(packing.stream(part.open()?)?, range).map_err(damaged)?
        };
        // CuPy takes the last byte of NVRTC's cubin for the end of a string, and drops it. It is always 0.
        if self.kind == ImageKind::Cubin && end_of_headers(&bytes) == Some(bytes.len() as u64 + 1) {
            bytes.push(0);
        }
        Ok(bytes.into())
    }

    fn check_size(&self, range: &Range<u64>) -> Result<(), Error> {
        if self.footprint() > MOST_BYTES || range.end > LONGEST_STREAM {
            return Err(Error::input(format!("a module is over the limit of {} GiB when unpacked", MOST_BYTES >> 30)));
        }
        Ok(())
    }

    /// Returns whether the two are packed together, so that they are best read by one call of [`open_in_turn`].
    pub fn is_packed_with(&self, other: &Self) -> bool {
        let is_packed = matches!(self.content, Content::Stored { packing: Packing::Zstd | Packing::Zlib, .. });
        is_packed && self.fatbin.is_some() && self.fatbin == other.fatbin
    }

    /// Returns the text of PTX or assembly, without the zeros that pad it.
    pub fn text(&self) -> Result<String, Error> {
        Ok(text_at(&text::normalized(&self.bytes()?), 0).unwrap_or_default())
    }
}

pub(crate) trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

/// Lets `work` read the `images` of one file, one after another. It need not read all of one that is not packed.
///
/// Images that are packed together are unpacked in one pass, and held against their hash.
pub(crate) fn open_in_turn(
    images: &[&Image],
    mut work: impl FnMut(&Image, &mut dyn Seekable) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut open: Option<Unpacking<'_>> = None;
    for &image in images {
        match &image.content {
            Content::Assembled { bytes, .. } => work(image, &mut Cursor::new(bytes.as_slice()))?,
            Content::Stored { part, packing: Packing::Plain, range } => {
                let own = part.slice(range.start, range.end - range.start);
                work(image, &mut own.ok_or_else(|| damaged("a module lies past its end"))?.open()?)?;
            }
            Content::Stored { part, packing, range } => {
                image.check_size(range)?;
                if let Some(done) =
                    open.take_if(|open| !open.first.is_packed_with(image) || open.position > range.start)
                {
                    done.finish()?;
                }
                let unpacking = match &mut open {
                    Some(unpacking) => unpacking,
                    None => open.insert(Unpacking {
                        first: image,
                        stream: packing.stream(part.open()?)?,
                        position: 0,
                        hasher: Md5::new(),
                    }),
                };
                let ahead = range.start - unpacking.position..range.end - unpacking.position;
                let bytes = read_range(&mut *unpacking, &ahead).map_err(damaged)?;
                if unpacking.position != range.end {
                    return Err(damaged("a module does not unpack to the size that is given for it"));
                }
                work(image, &mut Cursor::new(bytes))?;
            }
        }
    }
    open.map_or(Ok(()), Unpacking::finish)
}

/// What the images that are packed with `first` unpack to, as far as that has been read.
struct Unpacking<'a> {
    first: &'a Image,
    stream: Box<dyn Read>,
    position: u64,
    hasher: Md5,
}

impl Read for Unpacking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        self.position += count as u64;
        Ok(count)
    }
}

impl Unpacking<'_> {
    /// clang's zstd streams have no checksum of their own.
    fn finish(mut self) -> Result<(), Error> {
        let Some(hash) = self.first.hash else { return Ok(()) };
        io::copy(&mut self.by_ref().take(LONGEST_STREAM), &mut io::sink()).map_err(damaged)?;
        if number::<8>(&self.hasher.finalize(), 0) != Some(hash) {
            return Err(damaged("a compressed offload bundle does not have the hash that it gives"));
        }
        Ok(())
    }
}

/// Returns where the later of an ELF file's two tables of headers ends.
fn end_of_headers(elf: &[u8]) -> Option<u64> {
    let end = |start, entry_size, count| {
        number::<8>(elf, start)?.checked_add(number::<2>(elf, entry_size)? * number::<2>(elf, count)?)
    };
    Some(end(32, 54, 56)?.max(end(40, 58, 60)?))
}

fn read_range(mut reader: impl Read, range: &Range<u64>) -> io::Result<Vec<u8>> {
    io::copy(&mut reader.by_ref().take(range.start), &mut io::sink())?;
    let size = range.end - range.start;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    reader.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Does the `work` of each job, which reads its `image`. Jobs run side by side as far as their images fit the limit.
///
/// The error is that of the first job that fails.
pub(crate) fn read_each<J: Sync, T: Send>(
    jobs: &[J],
    image: impl Fn(&J) -> &Image,
    work: impl Fn(&J) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    let mut results = Vec::with_capacity(jobs.len());
    let mut rest = jobs;
    while !rest.is_empty() {
        let mut total = 0_u64;
        let overflows = |job| {
            total = total.saturating_add(image(job).footprint());
            total > MOST_BYTES
        };
        let count = rest.iter().position(overflows).unwrap_or(rest.len());
        let (batch, later) = rest.split_at(count.max(1));
        for result in batch.par_iter().with_max_len(1).map(&work).collect::<Vec<_>>() {
            results.push(result?);
        }
        rest = later;
    }
    Ok(results)
}
