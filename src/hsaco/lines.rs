//! This file finds the line of source that an instruction of a code object comes from, and where that was inlined.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::binary::damaged;
use crate::ir::{Frame, Location};

/// These are the types of relocation that debug information has.
const ABSOLUTE_64: u32 = 3;
const ABSOLUTE_32: u32 = 6;
const LONGEST_CHAIN: usize = 64;

pub(crate) struct SourceLines<'a> {
    context: addr2line::Context<EndianSlice<'a, LittleEndian>>,
    /// The address of each function.
    starts: FxHashMap<&'a str, u64>,
}

/// Gives `work` the lines of a code object. One that was built without them has none for any instruction.
pub(crate) fn with_source_lines<T>(code_object: &[u8], work: impl FnOnce(&SourceLines<'_>) -> T) -> Result<T, Error> {
    let file = object::File::parse(code_object).map_err(damaged)?;
    let sections = DwarfSections::load(|id| relocated(&file, id.name())).map_err(damaged)?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).map_err(damaged)?;

    let functions =
        file.symbols().chain(file.dynamic_symbols()).filter(|symbol| symbol.kind() == object::SymbolKind::Text);
    let starts = functions.filter_map(|symbol| Some((symbol.name().ok()?, address(&file, &symbol)))).collect();
    Ok(work(&SourceLines { context, starts }))
}

impl SourceLines<'_> {
    /// Returns the line at which a function starts. That takes only the line table, and so is quick.
    pub fn entry(&self, function: &str) -> Option<Location> {
        let address = *self.starts.get(function)?;
        let found = self.context.find_location(address).ok()??;
        Some(Location { frames: vec![self.frame(address, &found, String::new())?], column: found.column.unwrap_or(0) })
    }

    pub fn location(&self, function: &str, offset: u32) -> Option<Location> {
        let address = self.starts.get(function)?.checked_add(offset.into())?;
        let mut chain = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut frames = Vec::new();
        while let Ok(Some(found)) = chain.next()
            && frames.len() < LONGEST_CHAIN
        {
            let name = found.function.as_ref().and_then(|name| name.raw_name().ok()).map(Cow::into_owned);
            // Inlined code that has no line of its own still has that of its call.
            frames.extend(found.location.and_then(|location| self.frame(address, &location, name.unwrap_or_default())));
        }
        (!frames.is_empty()).then_some(Location { frames, column: 0 })
    }

    /// The file is named from the compiler's folder, so that two builds of it have the same lines.
    fn frame(&self, address: u64, location: &addr2line::Location<'_>, function: String) -> Option<Frame> {
        let path: PathBuf = Path::new(location.file?).components().collect();
        let line = location.line.filter(|&line| line > 0)?;
        let folder = self.context.find_dwarf_and_unit(address).skip_all_loads().and_then(|unit| unit.comp_dir);
        let file = folder.and_then(|folder| path.strip_prefix(folder.to_string().ok()?).ok()).unwrap_or(&path);
        Some(Frame { file: file.display().to_string(), line, function, path })
    }
}

/// Before linking, every section of code starts at 0. Its index in the upper half of an address keeps it apart.
fn address(file: &object::File<'_>, symbol: &object::Symbol<'_, '_>) -> u64 {
    let section = symbol.section_index().filter(|_| file.kind() == ObjectKind::Relocatable);
    let code = section.filter(|&index| file.section_by_index(index).is_ok_and(|own| own.kind() == SectionKind::Text));
    symbol.address().wrapping_add(code.map_or(0, |index| (index.0 as u64) << 32))
}

/// Returns a section's bytes, which are none if it is missing or compressed.
fn relocated<'a>(file: &object::File<'a>, name: &str) -> object::Result<Cow<'a, [u8]>> {
    let Some(section) = file.section_by_name(name) else { return Ok(Cow::default()) };
    let mut bytes = section.uncompressed_data().unwrap_or_default();
    for (place, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let size = match relocation.flags() {
            RelocationFlags::Elf { r_type } if r_type.0 == ABSOLUTE_64 => 8,
            RelocationFlags::Elf { r_type } if r_type.0 == ABSOLUTE_32 => 4,
            _ => continue,
        };
        let value = address(file, &file.symbol_by_index(symbol)?).wrapping_add_signed(relocation.addend());
        if let Some(field) = bytes.to_mut().get_mut(place as usize..).and_then(|rest| rest.get_mut(..size)) {
            field.copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }
    Ok(bytes)
}
