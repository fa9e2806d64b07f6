//! An instruction's inputs as values.

use smallvec::SmallVec;

use crate::code::instr::Parameter;
use crate::code::memory::Term;
use crate::mir::{self, Operand, OperandKind};

/// Returns the operands that it does not write, in order. Its source location is not one of them.
pub(super) fn inputs(instr: &mir::Instr) -> SmallVec<[Term; 10]> {
    let mut operands = instr.operands();
    if instr.debug_location().is_some() {
        operands.next_back();
    }
    operands.filter(|operand| !operand.is_def()).map(term).collect()
}

pub(super) fn term(operand: Operand<'_>) -> Term {
    match operand.kind() {
        OperandKind::Virtual(_) if operand.is_undef() => Term::Undefined,
        OperandKind::Virtual(register) => Term::Register(register),
        OperandKind::Immediate => operand.immediate().map_or(Term::Unknown, Term::Number),
        OperandKind::Global => Term::Global(operand.name().unwrap_or_default().into(), operand.symbol_offset()),
        _ => Term::Unknown,
    }
}

pub(super) fn has_physical_register(instr: &mir::Instr) -> bool {
    instr.operands().any(|operand| operand.kind() == OperandKind::Physical)
}

/// llc calls a function's parameters `NAME_param_0` and so on, and the arguments of a call `param0` and so on.
pub(super) fn parameter(instr: &mir::Instr) -> Option<Parameter> {
    let name = instr.operands().find(|operand| operand.kind() == OperandKind::Symbol)?.name()?;
    if let Some((_, digits)) = name.rsplit_once("_param_")
        && let Ok(number) = digits.parse()
    {
        let loads = instr.opcode().starts_with("LD");
        return Some(if loads { Parameter::Loaded(number) } else { Parameter::Addressed(number) });
    }
    match name.strip_prefix("param").map(str::parse) {
        Some(Ok(number)) => Some(Parameter::Argument(number)),
        _ => Some(Parameter::Other),
    }
}
