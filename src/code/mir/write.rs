//! Applies a planner's edits to an NVPTX machine function.

use fixedbitset::FixedBitSet;

use super::decode::decode;
use super::emit::{Emitter, Registers};
use crate::Error;
use crate::code::edits::{Edit, Edits, Language, Transfer, Width};
use crate::code::function::Code;
use crate::mir::{self, VReg};
use crate::target::{RegClass, Target};

impl Language for mir::Function {
    fn write(&self, edits: &Edits) -> Result<Self, Error> {
        let mut written = self.clone();
        let mut registers = Registers::new(self);
        registers.added.clone_from(&edits.added);
        let mut prologue = Vec::new();
        let columns =
            Columns::emit(&mut Emitter { registers: &mut registers, lines: &mut prologue, location: None }, edits)?;

        for (block, list) in edits.blocks.iter_enumerated() {
            // The entry comes first, and takes the prologue.
            let mut instrs: Vec<mir::Instr> = prologue.drain(..).map(|line| mir::Instr::build(&line)).collect();
            for (position, edit) in list.iter().enumerate() {
                match edit {
                    Edit::Keep(at) => instrs.push(without_stale_variables(self.instr(*at), &edits.optimised_out)),
                    Edit::Rematerialize(at) => instrs.push(self.instr(*at).duplicate()),
                    Edit::Spill(transfer) | Edit::Reload(transfer) => {
                        let location = next_location(self, &list[position..]);
                        let mut lines = Vec::new();
                        let mut emitter = Emitter { registers: &mut registers, lines: &mut lines, location };
                        if matches!(edit, Edit::Spill(_)) {
                            spill(&mut emitter, transfer, columns.of(transfer.width))?;
                        } else {
                            reload(&mut emitter, transfer, columns.of(transfer.width))?;
                        }
                        instrs.extend(lines.iter().map(|line| mir::Instr::build(line)));
                    }
                    Edit::Respell(_, line) | Edit::Insert(line) => instrs.push(mir::Instr::build(line)),
                }
            }
            written.blocks[block].instrs = instrs;
        }
        registers.declare_in(&mut written);
        Ok(written)
    }

    fn read_back(&self) -> Result<Code, Error> {
        let unreadable = |reason: String| Error::refused(format!("cannot read `{}` back: {reason}", self.name()));
        let module = mir::Module::parse(&self.to_string()).map_err(|error| unreadable(error.to_string()))?;
        let [parsed] = module.functions() else { return Err(unreadable("it is not one function".into())) };

        let mut code = decode(parsed, Target::Nvptx)?;
        let instrs = code.blocks.iter_mut().flat_map(|block| &mut block.instrs);
        for (instr, (_, written)) in instrs.zip(self.instrs()) {
            instr.is_inserted = written.origin().is_none();
        }
        Ok(code)
    }
}

/// The registers that point at the thread's own element of the slab's first row, for each width of row.
struct Columns([VReg; Width::ALL.len()]);

impl Columns {
    /// Emits the addresses that the edits need, which is nothing if they spill nothing.
    fn emit(emitter: &mut Emitter<'_, '_>, edits: &Edits) -> Result<Self, Error> {
        let unused = VReg::new(0);
        let mut columns = Self([unused; _]);
        let widths = edits.widths();
        if widths.is_empty() {
            return Ok(columns);
        }

        let thread = if edits.one_dimensional { emitter.special_register("TID_x") } else { emitter.thread_index() };
        for width in widths {
            columns.0[width as usize] = emitter.shared_address(&edits.slab, thread, width.bytes())?;
        }
        Ok(columns)
    }

    fn of(&self, width: Width) -> VReg {
        self.0[width as usize]
    }
}

/// A spill or a reload takes the source line of the instruction that it stands before.
fn next_location<'a>(function: &'a mir::Function, rest: &[Edit]) -> Option<&'a str> {
    function.instr(rest.iter().find_map(Edit::original)?).debug_location()
}

fn spill(emitter: &mut Emitter<'_, '_>, transfer: &Transfer, column: VReg) -> Result<(), Error> {
    let [value] = transfer.values[..] else {
        return emitter.store_vector(&transfer.values, column, transfer.offsets[0]);
    };
    let [low_offset, high_offset] = transfer.offsets[..] else {
        return emitter.store_shared(value, column, transfer.offsets[0]);
    };
    let [low, high] = emitter.split(value)?;
    emitter.store_shared(low, column, low_offset)?;
    emitter.store_shared(high, column, high_offset)
}

fn reload(emitter: &mut Emitter<'_, '_>, transfer: &Transfer, column: VReg) -> Result<(), Error> {
    let [value] = transfer.values[..] else {
        return emitter.load_vector(&transfer.values, column, transfer.offsets[0]);
    };
    let [low_offset, high_offset] = transfer.offsets[..] else {
        return emitter.load_shared_into(value, column, transfer.offsets[0]);
    };
    let half = if transfer.width == Width::Wide { RegClass::B64 } else { RegClass::B32 };
    let low = emitter.load_shared(half, column, low_offset)?;
    let high = emitter.load_shared(half, column, high_offset)?;
    emitter.join_into(value, [low, high])
}

/// A debugger must say "optimised out" rather than show a register that has not been written yet.
fn without_stale_variables(instr: &mir::Instr, optimised_out: &FixedBitSet) -> mir::Instr {
    let is_stale = |operand: mir::Operand<'_>| operand.register().is_some_and(|r| optimised_out.contains(r.index()));
    if !instr.is_debug() || !instr.operands().any(is_stale) {
        return instr.clone();
    }
    instr.with_operands(|operand| if is_stale(operand) { Some("$noreg".into()) } else { None })
}
