//! What one instruction does with memory.

use std::sync::{Arc, LazyLock};

use super::instruction::ParsedInstr;
use super::opcodes::{Family, Results, Space};
use super::operands::{Form, Operand};
use crate::code::assembly::Size;
use crate::code::instr::{Details, Instr, Purity, Work};
use crate::code::memory::{Address, Extent, Memory, Term};

/// Most accesses are loads from global memory or of parameters, of which there is nothing more to say.
static PLAIN_ACCESS: LazyLock<Arc<Details>> =
    LazyLock::new(|| Arc::new(Details { memory: Memory { is_accessed: true, ..Memory::NONE }, ..Details::NONE }));

pub(super) fn add_accesses(source: &ParsedInstr<'_, '_>, instr: &mut Instr) {
    let ParsedInstr { opcode, operands, .. } = *source;
    let has_address = operands.list.iter().any(|operand| operand.form == Form::Address);
    match (opcode.family, &operands.list[..]) {
        (Family::Call, _) if !instr.uses.is_empty() => instr.details_mut().memory.stored = values(source),
        // A generic address is made in order to be accessed.
        (Family::Cast, [_, address]) if opcode.text.starts_with("cvta.shared") => {
            instr.details_mut().memory.shared_bases = vec![[source.term(address)].into()];
        }
        // A move only works the address out, as in `mov.u32 %r1, table[2]`.
        (Family::Move { .. }, _) => {}
        _ if has_address || opcode.results == Results::Unknown => add_access(source, instr),
        _ => {}
    }
}

fn add_access(source: &ParsedInstr<'_, '_>, instr: &mut Instr) {
    let ParsedInstr { opcode, operands, .. } = *source;
    let loads = !instr.defs.is_empty();
    let words = (opcode.bytes.div_ceil(4) as u32).max(instr.defs.len() as u32);
    instr.work = match opcode.space {
        Space::Constant => Work::Arithmetic,
        Space::Shared => Work::Shared { loads },
        _ => Work::Memory { words, loads },
    };
    if opcode.family != Family::LoadParameter {
        instr.purity = Purity::default();
    }
    if matches!(opcode.space, Space::Global | Space::Constant) && !opcode.stores && instr.details.is_none() {
        instr.details = Some(Arc::clone(&PLAIN_ACCESS));
        return;
    }

    let may_reach_frame = matches!(opcode.space, Space::Local | Space::Generic);
    let mut memory = Memory { is_accessed: true, may_reach_frame, ..Memory::NONE };
    if opcode.stores {
        memory.stored = values(source);
    }
    if matches!(opcode.space, Space::Shared | Space::Generic) {
        memory.addresses.reserve_exact(1);
        for (position, operand) in operands.list.iter().enumerate() {
            if operand.form == Form::Address {
                memory.addresses.push(address(source, operand, position));
            }
        }
    }
    if opcode.space == Space::Shared && !memory.addresses.is_empty() {
        memory.shared_bases = vec![memory.addresses.iter().map(|address| address.base.clone()).collect()];
    }
    instr.details_mut().memory = memory;
}

/// Returns the registers and the globals that the instruction reads outside its addresses.
fn values(source: &ParsedInstr<'_, '_>) -> Vec<Term> {
    let ParsedInstr { opcode, operands, .. } = *source;
    let first = if opcode.results == Results::Unknown { 0 } else { source.results().len() };
    let mut values = Vec::new();
    for operand in operands.list[first..].iter().filter(|operand| operand.form != Form::Address) {
        values.reserve_exact(operand.registers.len());
        values.extend(operands.registers_of(operand).iter().copied().map(Term::Register));
        let globals = operands.names_of(operand).iter().filter_map(|name| source.global(name));
        values.extend(globals.map(|name| Term::Global(name.into(), 0)));
    }
    values
}

fn address(source: &ParsedInstr<'_, '_>, operand: &Operand, position: usize) -> Address {
    let ParsedInstr { opcode, operands, .. } = *source;
    let base = match (operands.registers_of(operand), operands.names_of(operand)) {
        ([], []) => Term::Number(0),
        (&[register], []) => Term::Register(register),
        ([], [name]) => source.global(name).map_or(Term::Unknown, |name| Term::Global(name.into(), 0)),
        _ => Term::Unknown,
    };

    let extent = match opcode.sizes[position.min(2)] {
        Size::Bytes(bytes) => Extent::Bytes(bytes),
        Size::InOperand(position) => match operands.list.get(position).map(|size| source.term(size)) {
            Some(Term::Register(register)) => Extent::In(register),
            Some(Term::Number(bytes)) => Extent::Bytes(bytes.unsigned_abs()),
            _ => Extent::Bytes(1),
        },
    };
    Address { base, offset: if operand.is_simple { operand.number } else { 0 }, extent }
}
