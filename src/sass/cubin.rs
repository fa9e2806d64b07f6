//! This file reads each function's resources from a cubin, which is the ELF file that ptxas and nvlink write.

use std::collections::BTreeSet;
use std::ops::Range;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, Sym, SymbolTable};
use object::{LittleEndian, Object, ObjectKind, SymbolIndex};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::attributes::{self, Attribute};
use super::encoding::{self, LocalAccess, Traffic};
use super::header::Header;
use super::regions::{LoopNest, Subroutine};
use super::word::Word;
use super::{claims, damaged, word};
use crate::Error;
use crate::target::nvptx::occupancy::Claims;

type Elf = FileHeader64<LittleEndian>;

/// This flag marks the symbol of a kernel.
const ENTRY: u8 = 0x10;

pub(crate) struct Cubin {
    pub header: Header,
    /// The binary is yet to be linked, as `ptxas -c` leaves it.
    pub is_relocatable: bool,
    /// These functions have code of their own. ptxas puts the others into the code of each kernel that calls them.
    pub functions: Vec<Function>,
    by_name: FxHashMap<String, usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub name: String,
    /// The indices of its symbol and of the section with its code.
    pub symbol: usize,
    pub section: usize,
    pub code_bytes: usize,
    /// Where its code starts in the file.
    pub(super) code_start: usize,
    /// The callees that share its section, in order.
    pub(super) subroutines: Vec<Subroutine>,
    pub is_kernel: bool,
    pub registers: u32,
    pub frame: u32,
    pub stack: Stack,
    /// A kernel has no section for shared memory if nothing in its module is shared.
    pub shared: Option<u64>,
    pub claims: Claims,
    /// The most registers that its bounds or ptxas's flags allowed it.
    pub register_cap: Option<u32>,
    /// Where its attributes lie in the file.
    attributes: Range<usize>,
    pub largest_block: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
    pub local_accesses: Vec<LocalAccess>,
    pub traffic: Traffic,
    /// The two figures above leave it out.
    pub second_body: Option<SecondBody>,
    /// The indices of the instructions that ptxas marks as spills, in either body and in either kind of memory.
    marked_spills: Vec<usize>,
    /// These are indices into the cubin's functions.
    pub(super) callees: Vec<usize>,
    /// The functions that it calls in other objects, or in the driver.
    pub outside_callees: Vec<String>,
}

/// The code that only the blocks with more threads than the usual one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecondBody {
    /// The indices of its instructions.
    pub(super) ranges: Vec<Range<usize>>,
    pub traffic: Traffic,
    pub spills: Spills,
}

impl SecondBody {
    /// Returns whether the instruction at this byte of the kernel belongs to it.
    pub fn has_offset(&self, offset: u32) -> bool {
        self.has(offset as usize / word::BYTES)
    }

    pub(super) fn has(&self, index: usize) -> bool {
        let next = self.ranges.partition_point(|range| range.end <= index);
        self.ranges.get(next).is_some_and(|range| range.contains(&index))
    }
}

/// The stack that a kernel needs together with its callees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stack {
    /// It is no kernel, or the linker is yet to add it up.
    #[default]
    NotGiven,
    Bytes(u32),
    /// It recurses, or calls through a pointer.
    Unbounded,
}

/// The bytes that spills move, counting each instruction once, as `ptxas -v` does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Spills {
    pub stores: u32,
    pub loads: u32,
}

impl Spills {
    pub fn add(&mut self, is_store: bool, bytes: u32) {
        if is_store {
            self.stores += bytes;
        } else {
            self.loads += bytes;
        }
    }

    pub fn total(self) -> u32 {
        self.stores + self.loads
    }
}

impl Function {
    /// Returns its instructions. `cubin` is the file that it was read from, for sm_70 or later.
    pub(super) fn words(&self, cubin: &[u8]) -> Vec<Word> {
        Word::all(self.code(cubin))
    }

    /// Returns the indices of its spills and its callees' saves, with those that the pragma has put in shared memory.
    pub(super) fn all_spills(&self) -> BTreeSet<usize> {
        let mut spills = BTreeSet::from_iter(self.marked_spills.iter().copied());
        for access in &self.local_accesses {
            let index = access.offset as usize / word::BYTES;
            if access.is_spill {
                spills.insert(index);
            } else {
                spills.remove(&index);
            }
        }
        spills
    }

    pub(super) fn attributes<'a>(&self, cubin: &'a [u8]) -> Vec<Attribute<'a>> {
        attributes::read(cubin.get(self.attributes.clone()).unwrap_or_default())
    }

    pub(super) fn code<'a>(&self, cubin: &'a [u8]) -> &'a [u8] {
        cubin.get(self.code_start..).and_then(|rest| rest.get(..self.code_bytes)).unwrap_or_default()
    }
}

impl Cubin {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let file = object::File::parse(bytes).map_err(damaged)?;
        if !file.is_64() {
            return Err(Error::input("this is a 32-bit cubin, and regroom reads only 64-bit ones"));
        }
        let mut cubin = Self {
            header: Header::read(bytes, &file),
            is_relocatable: file.kind() == ObjectKind::Relocatable,
            functions: Vec::new(),
            by_name: FxHashMap::default(),
        };
        cubin.read_sections(bytes).map_err(damaged)?;
        Ok(cubin)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        Some(&self.functions[self.position(name)?])
    }

    /// Returns the function at `index` and then those that it may call, as far as they have code of their own.
    pub fn with_callees(&self, index: usize) -> Vec<&Function> {
        let mut seen = BTreeSet::from([index]);
        let mut reached = vec![&self.functions[index]];
        let mut next = 0;
        while let Some(&caller) = reached.get(next) {
            for &callee in &caller.callees {
                if seen.insert(callee) {
                    reached.push(&self.functions[callee]);
                }
            }
            next += 1;
        }
        reached
    }

    /// Returns whether the linker will add to the figures of the function at `index`.
    pub fn awaits_callees(&self, index: usize) -> bool {
        let calls = |function: &&Function| !function.outside_callees.is_empty() || !function.callees.is_empty();
        self.is_relocatable && self.with_callees(index).iter().any(calls)
    }

    /// Returns the spills of the function at `index` and of its callees, or `None` if they cannot be told from arrays.
    pub fn spills(&self, index: usize) -> Option<Spills> {
        let mut spills = Spills::default();
        for function in self.with_callees(index) {
            if !self.knows_spills(function) {
                return None;
            }
            for access in &function.local_accesses {
                if access.is_spill {
                    spills.add(access.is_store, access.bytes);
                }
            }
        }
        Some(spills)
    }

    /// Returns the loops of one of its functions. `bytes` is its file. Code from before sm_70 is not decoded.
    pub fn loop_nest(&self, function: &Function, bytes: &[u8]) -> Option<LoopNest> {
        let architecture = self.header.architecture;
        (architecture >= 70).then(|| LoopNest::new(&function.words(bytes), &function.subroutines, architecture))?
    }

    /// Tells whether any function spills, to local memory or under the pragma to shared memory.
    pub fn has_any_spill(&self) -> bool {
        self.functions.iter().any(|function| !function.all_spills().is_empty())
    }

    pub fn knows_spills(&self, function: &Function) -> bool {
        // Before sm_50 the instructions are not decoded, so only the lack of a frame tells.
        let is_decoded = self.header.architecture >= 50;
        self.header.marks_spills() || (function.local_accesses.is_empty() && (is_decoded || function.frame == 0))
    }

    fn read_sections(&mut self, bytes: &[u8]) -> object::Result<()> {
        let table = Elf::parse(bytes)?.sections(LittleEndian, bytes)?;
        let mut sections = Vec::new();
        for (index, section) in table.enumerate() {
            let name = String::from_utf8_lossy(table.section_name(LittleEndian, section)?);
            if let Some(name) = name.strip_prefix(".text.") {
                self.add_function(name, index.0, section, section.data(LittleEndian, bytes)?);
            } else {
                sections.push((name, section));
            }
        }
        let symbols = table.symbols(LittleEndian, bytes, object::elf::SHT_SYMTAB)?;
        let by_symbol = self.read_symbols(&symbols)?;

        for (name, section) in sections {
            if name == ".nv.info" {
                self.read_totals(section.data(LittleEndian, bytes)?, &by_symbol);
            } else if name == ".nv.callgraph" {
                self.read_calls(section.data(LittleEndian, bytes)?, &symbols, &by_symbol);
            } else if let Some(&index) = name.strip_prefix(".nv.shared.").and_then(|name| self.by_name.get(name)) {
                self.functions[index].shared = Some(section.sh_size(LittleEndian));
            } else if let Some(&index) = name.strip_prefix(".nv.info.").and_then(|name| self.by_name.get(name)) {
                let (start, entries) = (section.sh_offset(LittleEndian) as usize, section.data(LittleEndian, bytes)?);
                self.functions[index].attributes = start..start.saturating_add(entries.len());
                for attribute in attributes::read(entries) {
                    if attribute.name == attributes::CUDA_API_VERSION {
                        self.header.release = self.header.release.or(attribute.words().first().copied());
                    }
                    self.functions[index].apply(&attribute);
                }
            }
        }
        self.read_callees(&symbols);
        for function in &mut self.functions {
            function.set_second_body_apart(bytes, self.header.architecture);
        }
        Ok(())
    }

    fn add_function(&mut self, name: &str, index: usize, section: &<Elf as FileHeader>::SectionHeader, code: &[u8]) {
        let (local_accesses, traffic) = encoding::accesses(code, self.header.architecture);
        self.by_name.insert(name.to_owned(), self.functions.len());
        // Older releases keep the registers and the barriers in the section's header. An attribute overrides them.
        self.functions.push(Function {
            name: name.to_owned(),
            section: index,
            code_bytes: code.len(),
            code_start: section.sh_offset(LittleEndian) as usize,
            symbol: (section.sh_info(LittleEndian) & 0xff_ffff) as usize,
            registers: section.sh_info(LittleEndian) >> 24,
            claims: Claims {
                barriers: (section.sh_flags(LittleEndian).0 >> 20 & 0x1f) as u32,
                ..claims::of_code(code, self.header.architecture)
            },
            local_accesses,
            traffic,
            ..Function::default()
        });
    }

    /// Marks the kernels, and returns the index of each function by that of its symbol.
    fn read_symbols(&mut self, symbols: &SymbolTable<'_, Elf>) -> object::Result<BySymbol> {
        let mut by_symbol = BySymbol::default();
        for (index, function) in self.functions.iter_mut().enumerate() {
            function.is_kernel = symbols.symbol(SymbolIndex(function.symbol))?.st_other().0 & ENTRY != 0;
            by_symbol.insert(function.symbol as u32, index);
        }
        Ok(by_symbol)
    }

    /// Notes where each callee starts, and makes the marks agree with `ptxas -v`, which counts a callee's saves and
    /// leaves out ptxas's own subroutines.
    ///
    /// A callee has a section of its own, or a part of the section of each kernel that calls it.
    fn read_callees(&mut self, symbols: &SymbolTable<'_, Elf>) {
        let by_section: FxHashMap<usize, usize> =
            self.functions.iter().enumerate().map(|(index, function)| (function.section, index)).collect();
        for (index, symbol) in symbols.enumerate() {
            if symbol.st_type() == object::elf::STT_FUNC
                && symbol.st_other().0 & ENTRY == 0
                && let Ok(Some(section)) = symbols.symbol_section(LittleEndian, symbol, index)
                && let Some(&function) = by_section.get(&section.0)
            {
                let start = symbol.st_value(LittleEndian);
                let end = start.saturating_add(symbol.st_size(LittleEndian));
                let name = symbols.symbol_name(LittleEndian, symbol).unwrap_or_default();
                let is_internal = name.starts_with(b"$__internal_");
                let reduces_angles = name.ends_with(b"trig_reduction_slowpathd");
                let Function { local_accesses: accesses, subroutines, code_bytes, .. } = &mut self.functions[function];
                if (1..*code_bytes as u64).contains(&start) {
                    let start = start as usize / word::BYTES;
                    let position = subroutines.partition_point(|other| other.start < start);
                    subroutines.insert(position, Subroutine { start, is_internal, reduces_angles });
                }

                let position = |offset: u64| accesses.partition_point(|access| u64::from(access.offset) < offset);
                let range = position(start)..position(end);
                if is_internal {
                    for access in &mut accesses[range] {
                        access.is_spill = false;
                    }
                } else {
                    encoding::mark_saves(&mut accesses[range]);
                }
            }
        }
    }

    /// Each attribute of the whole module has a function's symbol and a value.
    fn read_totals(&mut self, section: &[u8], by_symbol: &BySymbol) {
        for attribute in attributes::read(section) {
            let [symbol, value] = attribute.words()[..] else { continue };
            let Some(&index) = by_symbol.get(&symbol) else { continue };
            let function = &mut self.functions[index];
            match attribute.name {
                attributes::REGCOUNT => function.registers = value,
                attributes::FRAME_SIZE => function.frame = value,
                attributes::MIN_STACK_SIZE if value == u32::MAX => function.stack = Stack::Unbounded,
                attributes::MIN_STACK_SIZE => function.stack = Stack::Bytes(value),
                _ => {}
            }
        }
    }

    /// The section has pairs of symbols. A pair with a negative number starts a list, and the first lists the calls.
    fn read_calls(&mut self, section: &[u8], symbols: &SymbolTable<'_, Elf>, by_symbol: &BySymbol) {
        const LIST_OF_CALLS: i32 = -1;

        let (words, _) = section.as_chunks();
        for &[caller, callee] in words.as_chunks().0 {
            let (caller, callee) = (u32::from_le_bytes(caller), i32::from_le_bytes(callee));
            if callee < LIST_OF_CALLS {
                break;
            }
            let Some(&caller) = by_symbol.get(&caller) else { continue };
            match by_symbol.get(&callee.cast_unsigned()) {
                Some(&callee) => self.functions[caller].callees.push(callee),
                None => {
                    let symbol = symbols.symbol(SymbolIndex(callee as usize));
                    let name = symbol.and_then(|symbol| symbols.symbol_name(LittleEndian, symbol)).unwrap_or_default();
                    self.functions[caller].outside_callees.push(String::from_utf8_lossy(name).into_owned());
                }
            }
        }
    }
}

type BySymbol = FxHashMap<u32, usize>;

impl Function {
    fn apply(&mut self, attribute: &Attribute<'_>) {
        match attribute.name {
            attributes::MAX_THREADS => self.largest_block = attribute.words().try_into().ok(),
            attributes::REQNTID => self.required_block = attribute.words().try_into().ok(),
            attributes::NUM_BARRIERS => self.claims.barriers = attribute.value.into(),
            attributes::TCGEN05_1CTA_USED | attributes::TCGEN05_2CTA_USED => self.claims.tensor_memory = true,
            attributes::MAXREG_COUNT => self.register_cap = Some(attribute.value.into()),
            attributes::ANNOTATIONS => self.mark_spills(&attribute.words()),
            _ => {}
        }
    }

    /// Each annotation is a kind and an instruction's offset.
    fn mark_spills(&mut self, annotations: &[u32]) {
        const SPILL_OR_REFILL: u32 = 1;

        for &[kind, offset] in annotations.as_chunks().0 {
            if kind != SPILL_OR_REFILL {
                continue;
            }
            self.marked_spills.push(offset as usize / word::BYTES);
            if let Ok(index) = self.local_accesses.binary_search_by_key(&offset, |access| access.offset) {
                self.local_accesses[index].is_spill = true;
            }
        }
    }
}
