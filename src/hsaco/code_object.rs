//! This file reads a code object, which is an ELF file. It reads the notes, the symbols and the descriptors, and no code.

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, ReadCache, ReadRef, StringTable};
use rustc_hash::FxHashMap;

use super::kernel::{Descriptor, Kernel, Program, target_in};
use super::metadata::{Entry, Metadata};
use crate::Error;
use crate::binary::{Seekable, damaged, number};
use crate::target::amdgpu::TargetId;

type Header = FileHeader64<LittleEndian>;
type Symbol = elf::Sym64<LittleEndian>;

const HSA_ABI: u8 = 64;
const METADATA_NOTE: u32 = 32;
const DESCRIPTOR_SIZE: u64 = 64;

/// The GPUs by their number in the ELF header's flags, from 0x20. Version 3 and hand-written code name theirs only there.
const FIRST_GPU: u32 = 0x20;
const GPUS: &str = "600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 908 909 90c 1010 1011 1012 1030 1031 \
                    1032 1033 602 705 805 1035 1034 90a 940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - \
                    1201 950 - 9-generic 10-1-generic 10-3-generic 11-generic 1152 - - 1153 12-generic 1251 - - - - \
                    9-4-generic";

/// What a file has in the place of a code object.
pub(crate) enum Contents {
    Program(Program),
    /// It is whole, and has no figures that can be read. The text says what it is.
    Refused(&'static str),
}

pub(crate) fn read_code_object(reader: &mut dyn Seekable) -> Result<Contents, Error> {
    let data = &ReadCache::new(reader);
    let start = data.read_bytes_at(0, 16).map_err(|()| damaged("a code object ends within its header"))?;
    let version = match *start {
        [0x7f, b'E', b'L', b'F', _, _, _, HSA_ABI, abi_version @ 1..=255, ..] => u32::from(abi_version) + 2,
        [0x7f, b'E', b'L', b'F', _, _, _, HSA_ABI, ..] => {
            return Ok(Contents::Refused(
                "a code object of version 2, and regroom reads version 3 and later; build it with a newer compiler",
            ));
        }
        [0x7f, b'E', b'L', b'F', ..] => {
            return Ok(Contents::Refused(
                "machine code for another runtime than HSA, such as PAL or Mesa; build it for amdgcn-amd-amdhsa",
            ));
        }
        [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => {
            return Ok(Contents::Refused(
                "IR that is yet to be linked, as -fgpu-rdc makes it; give the linked program",
            ));
        }
        [0x03, 0x02, 0x23, 0x07, ..] => {
            return Ok(Contents::Refused("SPIR-V, which the driver compiles; build it with --offload-arch for a GPU"));
        }
        _ => return Err(damaged("a code object does not start as an ELF file does")),
    };

    let header = Header::parse(data).map_err(damaged)?;
    let sections = header.sections(LittleEndian, data).map_err(damaged)?;
    let notes = metadata(&sections, data)?;
    let target = match &notes.first().ok_or_else(|| damaged("a code object has no metadata"))?.target {
        Some(target) => target_in(target)?,
        None => target_of_flags(flags(data)?, version)?,
    };

    let symbols = symbols(&sections, data).map_err(damaged)?;
    let mut kernels = Vec::new();
    for entry in notes.iter().flat_map(|note| &note.kernels) {
        let bytes = symbols.get(entry.symbol.as_bytes()).and_then(|symbol| descriptor_bytes(symbol, &sections, data));
        let counted = symbols.get(format!("{}.num_vgpr", entry.name()).as_bytes());
        let vgprs = counted.and_then(|symbol| symbol.st_value(LittleEndian).try_into().ok());
        let descriptor = bytes.and_then(|bytes| descriptor(bytes, entry, &target, vgprs));
        let descriptor =
            descriptor.ok_or_else(|| damaged(format!("`{}` has no descriptor", entry.name().escape_debug())))?;
        kernels.push(Kernel::new(entry, &descriptor, &target, version)?);
    }
    Ok(Contents::Program(Program { target, kernels }))
}

/// A code object that was linked from several has a note from each.
fn metadata<'a, R: ReadRef<'a>>(sections: &SectionTable<'a, Header, R>, data: R) -> Result<Vec<Metadata>, Error> {
    let mut all = Vec::new();
    for section in sections.iter() {
        for note in section.notes(LittleEndian, data).map_err(damaged)?.into_iter().flatten() {
            let note = note.map_err(damaged)?;
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == METADATA_NOTE {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(16);
                let metadata = serde::Deserialize::deserialize(&mut reader);
                all.push(
                    metadata
                        .map_err(|error| damaged(format!("in the metadata, {}", error.to_string().escape_debug())))?,
                );
            }
        }
    }
    Ok(all)
}

fn flags<'a>(data: impl ReadRef<'a>) -> Result<u32, Error> {
    let flags = data.read_bytes_at(48, 4).ok().and_then(|bytes| number::<4>(bytes, 0));
    Ok(flags.ok_or_else(|| damaged("a code object ends within its header"))? as u32)
}

fn target_of_flags(flags: u32, version: u32) -> Result<TargetId, Error> {
    let unknown =
        || Error::input(format!("a code object is for the GPU {:#x}, which regroom does not know", flags & 0xff));
    let name = (flags & 0xff).checked_sub(FIRST_GPU).and_then(|index| GPUS.split(' ').nth(index as usize));
    let mut id = format!("gfx{}", name.ok_or_else(unknown)?);
    // Version 3 cannot tell a mode that is on from one that does not matter.
    for (mode, shift) in [("xnack", 8), ("sramecc", 10)] {
        match (version, flags >> shift & 3) {
            (4.., 2) => id += &format!(":{mode}-"),
            (4.., 3) => id += &format!(":{mode}+"),
            _ => {}
        }
    }
    id.parse().map_err(|_| unknown())
}

fn symbols<'a, R: ReadRef<'a>>(
    sections: &SectionTable<'a, Header, R>,
    data: R,
) -> object::Result<FxHashMap<&'a [u8], &'a Symbol>> {
    let mut table = sections.symbols(LittleEndian, data, elf::SHT_SYMTAB)?;
    if table.is_empty() {
        table = sections.symbols(LittleEndian, data, elf::SHT_DYNSYM)?;
    }
    let mut symbols = FxHashMap::default();
    if !table.is_empty() {
        // The table's own strings would be read from the file one by one.
        let names = sections.section(table.string_section())?.data(LittleEndian, data)?;
        let names = StringTable::<&[u8]>::new(names);
        for symbol in table.iter() {
            symbols.insert(symbol.name(LittleEndian, names)?, symbol);
        }
    }
    Ok(symbols)
}

fn descriptor_bytes<'a, R: ReadRef<'a>>(
    symbol: &Symbol,
    sections: &SectionTable<'a, Header, R>,
    data: R,
) -> Option<&'a [u8]> {
    let section = sections.iter().nth(symbol.st_shndx(LittleEndian).0.into())?;
    let offset = symbol.st_value(LittleEndian).checked_sub(section.sh_addr(LittleEndian))?;
    data.read_bytes_at(section.sh_offset(LittleEndian).checked_add(offset)?, DESCRIPTOR_SIZE).ok()
}

fn descriptor(bytes: &[u8], entry: &Entry, target: &TargetId, vgprs: Option<u32>) -> Option<Descriptor> {
    const WGP_MODE: u32 = 1 << 29;

    // This is COMPUTE_PGM_RSRC1, which counts the vector registers in blocks, less one.
    let resources = number::<4>(bytes, 48)? as u32;
    let block = target.gpu().map(|gpu| match (gpu.number(), entry.wave_size) {
        (0x1250.., 32) => 16,
        (0x90a | 0x940..=0x950, _) | (_, 32) => 8,
        _ => 4,
    });
    let reserved_registers = block.map(|block| ((resources & 0x3f) + 1) * block);
    Some(Descriptor { reserved_registers, is_cu_mode: resources & WGP_MODE == 0, vgprs })
}
