//! From a function of PTX to the model.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use rayon::prelude::*;

use super::blocks::{self, Extent};
use super::body::{self, Body, Item, Site};
use super::names::Registers;
use super::opcodes::Opcodes;
use crate::Error;
use crate::code::function::{Block, Code};
use crate::code::instr::{Instr, Op, Purity};
use crate::code::undefined::mark_undefined;
use crate::mir::{BlockId, InstrId, VReg};
use crate::ptx::{self, Fault, Locs};

/// What the decoder has found out about a function that the model has no place for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remarks {
    pub unknown_opcodes: Vec<String>,
    /// Why the function cannot be rewritten safely.
    pub obstacle: Option<String>,
    /// Whether it asks how much shared memory its block has, which a slab would change.
    pub reads_shared_size: bool,
    /// Each instruction at which the source line changes, with the number of the file and the line. Inlined code has the
    /// line of its outermost call.
    pub lines: Vec<(InstrId, [u64; 2])>,
}

impl Remarks {
    /// Returns the file and the line of an instruction. Line 0 marks code that belongs to no one line.
    pub fn line_of(&self, at: InstrId) -> Option<[u64; 2]> {
        let &(_, line) = self.lines[..self.lines.partition_point(|&(start, _)| start <= at)].last()?;
        (line[1] > 0).then_some(line)
    }
}

/// A decoded function, with the places of its statements in its text.
pub(super) struct Decoded<'a> {
    pub code: Code,
    pub remarks: Remarks,
    pub extents: IndexVec<BlockId, Extent>,
    pub sites: Vec<Site>,
    pub items: Vec<Item<'a>>,
    pub locs: Locs<'a>,
    register_parameters: Vec<VReg>,
}

/// Decodes one function after another, and looks each opcode up only once for all of them.
#[derive(Default)]
pub(crate) struct Decoder(Opcodes);

impl Decoder {
    pub fn decode(&mut self, function: &ptx::Function) -> Result<(Code, Remarks), Error> {
        let decoded = Decoded::with(function, &mut self.0)?;
        let lines = decoded.lines();
        Ok((decoded.code, Remarks { lines, ..decoded.remarks }))
    }
}

/// Decodes all the functions of a module. An error has the line and the column of the first fault.
pub(crate) fn decode_module(module: &ptx::Module) -> Result<(Vec<Arc<Code>>, Vec<Remarks>), Error> {
    let decode =
        |decoder: &mut Decoder, function| decoder.decode(function).map(|(code, remarks)| (Arc::new(code), remarks));
    let results: Vec<Result<_, Error>> = module.functions.par_iter().map_init(Decoder::default, decode).collect();
    results.into_iter().collect()
}

impl<'a> Decoded<'a> {
    pub fn new(function: &'a ptx::Function) -> Result<Self, Error> {
        Self::with(function, &mut Opcodes::default())
    }

    fn with(function: &'a ptx::Function, opcodes: &mut Opcodes) -> Result<Self, Error> {
        let mut decoded = Self::as_written(function, opcodes)?;
        mark_undefined(&mut decoded.code, &decoded.register_parameters);
        Ok(decoded)
    }

    /// Decodes the instructions that the text has, and adds none.
    pub fn as_written(function: &'a ptx::Function, opcodes: &mut Opcodes) -> Result<Self, Error> {
        let located = |fault: Fault| function.error(fault.offset, fault.message);
        let mut body = body::read(function, opcodes).map_err(located)?;
        let (extents, cfg) = blocks::find(&mut body).map_err(located)?;
        body.sequences.tie(&mut body.instrs);
        let registers = std::mem::take(&mut body.names).finish();
        anchor(&mut body, &registers);

        let Registers { mut classes, declarations, confined, .. } = registers;
        let mut named = FixedBitSet::with_capacity(classes.len());
        let mut is_read = named.clone();
        for instr in &body.instrs {
            named.extend(instr.defs.iter().map(|result| result.index()));
            is_read.extend(instr.uses.iter().map(|input| input.index()));
        }
        named.union_with(&is_read);

        // Front ends declare a register in a nested scope for the half of a value that they do not want. It takes no room.
        let own = declarations.outside_nested_scopes(&named);
        for sink in named.difference(&own).filter(|&register| !is_read.contains(register)) {
            classes[VReg::new(sink)] = None;
        }
        let code = Code {
            name: function.name.clone(),
            blocks: into_blocks(body.instrs, &extents),
            cfg,
            classes,
            printed: own,
            named,
            parts: None,
            declared: Some(Arc::new(declarations)),
            confined,
        };

        let Body { sites, items, locs, register_parameters, unknown_opcodes, obstacle, special_registers, .. } = body;
        let reads_shared_size =
            special_registers.iter().any(|name| matches!(*name, "%total_smem_size" | "%aggr_smem_size"));
        let remarks = Remarks { unknown_opcodes, obstacle, reads_shared_size, lines: Vec::new() };
        Ok(Self { code, remarks, extents, sites, items, locs, register_parameters })
    }

    fn lines(&self) -> Vec<(InstrId, [u64; 2])> {
        let mut lines = Vec::new();
        for (instr, site) in self.code.instrs().filter(|instr| instr.op != Op::Undefine).zip(&self.sites) {
            let Some(loc) = site.loc else { continue };
            let [file, line, _] = self.locs.all[loc].outermost;
            if lines.last().is_none_or(|&(_, last)| last != [file, line]) {
                lines.push((instr.id, [file, line]));
            }
        }
        lines
    }

    /// Returns the index of each instruction's site. One that marks an undefined value has no text, and no site.
    pub fn site_indices(&self) -> IndexVec<BlockId, Vec<Option<usize>>> {
        let mut all = IndexVec::new();
        for (block, extent) in self.code.blocks.iter().zip(&self.extents) {
            let mut sites = extent.instrs.clone();
            all.push(
                block.instrs.iter().map(|instr| if instr.op == Op::Undefine { None } else { sites.next() }).collect(),
            );
        }
        all
    }
}

/// Holds each instruction in its place whose names would mean something else in another.
fn anchor(body: &mut Body<'_>, registers: &Registers) {
    for (index, name) in &body.movable_names {
        if registers.uneven_names.contains(name.stem()) {
            body.instrs[*index].purity = Purity::default();
        }
    }
    if registers.confined.is_clear() {
        return;
    }
    for instr in &mut body.instrs {
        if instr.registers().any(|register| registers.confined.contains(register.index())) {
            instr.purity = Purity::default();
        }
    }
}

fn into_blocks(instrs: Vec<Instr>, extents: &IndexVec<BlockId, Extent>) -> IndexVec<BlockId, Block> {
    let mut remaining = instrs.into_iter();
    let mut blocks = IndexVec::with_capacity(extents.len());
    for (block, extent) in extents.iter_enumerated() {
        let mut instrs: Vec<Instr> = remaining.by_ref().take(extent.instrs.len()).collect();
        for (index, instr) in instrs.iter_mut().enumerate() {
            instr.id = InstrId { block, index };
        }
        // A label may cut a call sequence in two.
        if let Some(last) = instrs.last_mut() {
            last.holds_next = false;
        }
        blocks.push(Block { number: block.index() as u32, instrs });
    }
    blocks
}
