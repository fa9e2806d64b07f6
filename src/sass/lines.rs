//! This file reads a cubin's line table, which tells each instruction's line of source and where that was inlined.
//!
//! The table is DWARF's, with one opcode of NVIDIA's own for inlining. Reading it here saves a second run of nvdisasm,
//! and gives spills their lines where there is no nvdisasm at all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DebugLine, DebugLineOffset, EndianSlice, LineInstruction, LineProgramHeader, LineRow, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{damaged, number, text_at};
use crate::Error;
use crate::ir::{Frame, Location};
use crate::text::unescaped;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The operands of this opcode are the row that the next rows are inlined at, and the inlined function's name.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
/// Each location holds its whole chain of calls, so a chain is cut at this length.
const LONGEST_CHAIN: usize = 64;

/// The rows of each section of code, in the order of their offsets.
#[derive(Default)]
pub(crate) struct LineTable(FxHashMap<usize, Vec<Row>>);

struct Row {
    offset: u32,
    location: Option<Arc<Location>>,
}

impl LineTable {
    /// The section of the second table that `-lineinfo` adds, whose lines are those of the PTX.
    pub(super) const OF_PTX: &str = ".nv_debug_line_sass";

    /// Reads the rows of the sections that are `wanted`. The table is empty if the cubin was built without lines.
    pub fn read(cubin: &[u8], wanted: &dyn Fn(usize) -> bool) -> Result<Self, Error> {
        Self::from_section(cubin, ".debug_line", wanted)
    }

    pub(super) fn of_ptx(cubin: &[u8]) -> Result<Self, Error> {
        Self::from_section(cubin, Self::OF_PTX, &|_| true)
    }

    pub(super) fn from_section(cubin: &[u8], name: &str, wanted: &dyn Fn(usize) -> bool) -> Result<Self, Error> {
        let file = object::File::parse(cubin).map_err(damaged)?;
        let Some(section) = file.section_by_name(name) else { return Ok(Self::default()) };
        let programs = relocated(&file, &section).map_err(damaged)?;
        let names = file.section_by_name(".debug_str").and_then(|section| section.data().ok()).unwrap_or_default();

        let mut table = Self::default();
        let mut offset = 0;
        while offset < programs.len() {
            let program = DebugLine::new(&programs, LittleEndian).program(DebugLineOffset(offset), 8, None, None);
            let program = program.map_err(damaged)?;
            offset += program.header().unit_length() + usize::from(program.header().format().initial_length_size());
            table.run(program, names, wanted).map_err(damaged)?;
        }
        for rows in table.0.values_mut() {
            rows.sort_by_key(|row| row.offset);
        }
        Ok(table)
    }

    /// Returns where the instruction at `offset` comes from. Of several rows with one offset, the last counts.
    pub fn location(&self, section: usize, offset: u32) -> Option<&Arc<Location>> {
        let rows = self.0.get(&section)?;
        let after = rows.partition_point(|row| row.offset <= offset);
        rows[..after].last()?.location.as_ref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, section: usize) -> bool {
        self.0.contains_key(&section)
    }

    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.0.values().flatten().flat_map(|row| &row.location).flat_map(|location| &location.frames)
    }

    pub(super) fn line_numbers(&self) -> BTreeSet<u32> {
        self.frames().map(|frame| frame.line).collect()
    }

    /// Gives each instruction the location that is `told` for its line in the table `of_ptx`, if that is another line.
    pub(super) fn replace(&mut self, of_ptx: &Self, told: &FxHashMap<u32, Option<Arc<Location>>>) {
        let files: BTreeMap<&Path, &Frame> = self.frames().map(|frame| (frame.path.as_path(), frame)).collect();
        let line = |location: Option<&Arc<Location>>| Some(location?.frames.first()?.line);
        let mut mended = FxHashMap::default();
        for (&section, rows) in &self.0 {
            let more = of_ptx.0.get(&section).into_iter().flatten();
            let offsets: BTreeSet<u32> = rows.iter().chain(more).map(|row| row.offset).collect();
            let mut new_rows: Vec<Row> = Vec::new();
            for offset in offsets {
                let own = self.location(section, offset);
                let location = match line(of_ptx.location(section, offset)).and_then(|number| told.get(&number)) {
                    Some(other) if line(other.as_ref()) != line(own) => {
                        other.as_ref().map(|other| Arc::new(with_files_of(other, &files)))
                    }
                    // Code that ptxas has added goes on with the line before it, as mended.
                    None if rows.binary_search_by_key(&offset, |row| row.offset).is_err() => continue,
                    _ => own.cloned(),
                };
                new_rows.push(Row { offset, location });
            }
            mended.insert(section, new_rows);
        }
        self.0 = mended;
    }

    fn run(
        &mut self,
        mut program: gimli::IncompleteLineProgram<Bytes<'_>>,
        names: &[u8],
        wanted: &dyn Fn(usize) -> bool,
    ) -> gimli::Result<()> {
        let header = program.header().clone();
        let mut instructions = header.instructions();
        let mut row = LineRow::new(&header);
        // An inlined call names a row of its own sequence, counting from 1.
        let mut sequence: Vec<Option<Arc<Location>>> = Vec::new();
        let (mut caller_row, mut function) = (0, String::new());

        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                caller_row = gimli::leb128::read::unsigned(&mut operands)? as usize;
                function = text_at(names, gimli::leb128::read::unsigned(&mut operands)?).unwrap_or_default();
                continue;
            }
            if !row.execute(instruction, &mut program)? {
                continue;
            }

            let section = (row.address() >> 32) as usize;
            if row.end_sequence() {
                sequence.clear();
                caller_row = 0;
            } else if wanted(section) {
                let caller = caller_row.checked_sub(1).and_then(|index| sequence.get(index)?.as_deref());
                let location = location_of(&row, &header, caller, &function).map(Arc::new);
                sequence.push(location.clone());
                self.0.entry(section).or_default().push(Row { offset: row.address() as u32, location });
            }
            row.reset(&header);
        }
        Ok(())
    }
}

/// Spells the paths of `location` as the table does, so that one line does not count as two.
fn with_files_of(location: &Location, files: &BTreeMap<&Path, &Frame>) -> Location {
    let mut location = location.clone();
    for frame in &mut location.frames {
        let path = frame.path.strip_prefix(".").unwrap_or(&frame.path);
        let alike = || files.values().find(|known| known.path.ends_with(path) || path.ends_with(&known.path));
        if let Some(known) = files.get(path).or_else(alike) {
            *frame = Frame { file: known.file.clone(), path: known.path.clone(), ..frame.clone() };
        }
    }
    location
}

fn location_of(
    row: &LineRow,
    header: &LineProgramHeader<Bytes<'_>>,
    caller: Option<&Location>,
    function: &str,
) -> Option<Location> {
    let text = |value| match value {
        gimli::AttributeValue::<Bytes<'_>>::String(text) => Some(text.slice()),
        _ => None,
    };
    // The table of PTX lines names no file.
    let mut path = PathBuf::new();
    if !header.file_names().is_empty() {
        let entry = row.file(header)?;
        path = joined(entry.directory(header).and_then(text).unwrap_or_default(), text(entry.path_name())?);
    }
    let path = path.strip_prefix(".").unwrap_or(&path).to_owned();

    let function = if caller.is_some() { function.to_owned() } else { String::new() };
    let line = row.line()?.get().try_into().ok()?;
    let mut frames = vec![Frame { file: path.display().to_string(), line, function, path }];
    if let Some(caller) = caller {
        let nearest = caller.frames.len().saturating_sub(LONGEST_CHAIN);
        frames.extend_from_slice(&caller.frames[nearest..]);
    }
    Some(Location { frames, column: 0 })
}

/// Puts a path together again. ptxas leaves PTX's escapes in it, and cuts it at its last slash or backslash.
///
/// That backslash may be part of an escape: `/a/k\303\251.cu` becomes the folder `/a/k\303` and the name `251.cu`.
fn joined(folder: &[u8], name: &[u8]) -> PathBuf {
    let path = |escaped: &[u8]| PathBuf::from(&*String::from_utf8_lossy(&unescaped(escaped)));
    let ends_in_character = str::from_utf8(&unescaped(folder)).is_err_and(|error| error.error_len().is_none());
    let ends_in_escape = folder.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    if ends_in_character || ends_in_escape {
        return path(&[folder, b"\\", name].concat());
    }
    path(folder).join(path(name))
}

/// Returns the section's bytes with each address as its section's index in the upper half and its offset in the lower.
fn relocated(file: &object::File<'_>, section: &object::Section<'_, '_>) -> object::Result<Vec<u8>> {
    let mut bytes = section.data()?.to_vec();
    for (place, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(symbol)?;
        let Some(target) = symbol.section_index() else { continue };
        // The names of inlined functions are relocated too, and are right as they stand.
        if !file.section_by_index(target)?.name()?.starts_with(".text.") {
            continue;
        }
        let place = place as usize;
        let Some(stored) = number::<8>(&bytes, place) else { continue };
        let addend = if relocation.has_implicit_addend() { stored } else { relocation.addend().cast_unsigned() };
        let offset = symbol.address().wrapping_add(addend) as u32;
        let address = (target.0 as u64) << 32 | u64::from(offset);
        bytes[place..place + 8].copy_from_slice(&address.to_le_bytes());
    }
    Ok(bytes)
}
