//! Which kind of operation each opcode is.

use crate::code::address_role::AddressRole;
use crate::code::assembly::claims_of;
use crate::code::instr::{IndexRole, Op, Special};
use crate::code::memory::Term::{self, Number, Register};
use crate::code::mir::generic::{self, is_one_of};
use crate::mir::{self, Operand, OperandKind, VReg};

use super::operands::has_physical_register;
use crate::target::nvptx::occupancy::Claims;

/// The mode operand of `SETP` that means `ne`.
pub(in crate::code::mir) const COMPARE_NOT_EQUAL: i64 = 1;

/// The ordering, scope and address space of a spill or a reload.
///
/// Unless they are volatile, ptxas turns shared accesses back into registers.
pub(in crate::code::mir) const VOLATILE_SHARED: [i64; 3] = [8, 0, 3];

/// The opcodes that start with `IMOV` or `MOV_ADDR` are llc 19's.
const COPIES: &[&str] = &["MOV_B", "MOV_F", "MOV_ADDR", "IMOV", "cvta_to_global", "cvta_global"];

const REPACKS: &[&str] =
    &["I64toV2I32", "I64toI32", "V2I32toI64", "I128toV2I64", "V2I64toI128", "V2I16toI32", "I32toV2I16"];

pub(super) fn op(instr: &mir::Instr, inputs: &[Term], function: &mir::Function) -> Op {
    if let Some(callee) = callee(instr) {
        return generic::call(callee, |name| matches!(name, "vprintf" | "malloc" | "free" | "__assertfail"));
    }
    if let Some(access) = volatile_shared_access(instr, inputs, function) {
        return access;
    }
    if let Some(special) = special_register(instr.opcode()) {
        return Op::ReadSpecial(special);
    }

    match (instr.opcode(), inputs) {
        ("PHI", _) => Op::Phi(instr.phi_inputs().map(|(input, from)| (input, function.block_numbered(from))).collect()),
        ("IMPLICIT_DEF", _) => Op::Undefine,
        ("Callseq_Start", _) => Op::CallStart,
        ("Callseq_End", _) => Op::CallEnd,
        ("CBranch" | "CBranchOther" | "BRX_START" | "BRX_ITEM", _) => Op::Branch,
        _ if stops_control(instr) => Op::Branch,
        _ if sets_up_frame(instr) => Op::SetUpFrame,

        (opcode, [source, ..]) if opcode == "COPY" || is_one_of(instr, COPIES) => Op::Copy(source.clone()),
        (opcode, [source, ..]) if opcode.starts_with("cvta_") => Op::Cast(source.clone()),
        ("CVT_u64_u32" | "CVT_u32_u64", [source, ..]) => Op::Offset(source.clone(), 0),
        ("ADD64ri" | "ADD32ri" | "ADDi64ri" | "ADDi32ri", [base, Number(bytes), ..]) => {
            Op::Offset(base.clone(), *bytes)
        }
        ("I64toV2I32" | "I128toV2I64", [Register(_)]) => Op::Split,
        ("V2I32toI64" | "V2I64toI128", [Register(_), Register(_)]) => Op::Join,
        _ if is_one_of(instr, REPACKS) => Op::Repack,

        ("MAD_LO_S32rrr" | "MAD_LO_S32rir", [a, b, c]) => Op::MultiplyAdd(Box::new([a.clone(), b.clone(), c.clone()])),
        ("SELP_b32ii", [Number(1), Number(0), Register(_)]) => Op::PredicateToWord,
        ("SETP_i32ri", [Register(_), Number(0), Number(COMPARE_NOT_EQUAL)]) => Op::WordToPredicate,
        _ => Op::Other,
    }
}

/// Recognises a load or a store with exactly the operands that a reload or a spill has.
fn volatile_shared_access(instr: &mir::Instr, inputs: &[Term], function: &mir::Function) -> Option<Op> {
    const UNTYPED: i64 = 3;
    const ALL_BYTES_USED: i64 = -1;

    let (kind, shape) = instr.opcode().split_once("_i")?;
    let (digits, lanes) = match shape.split_once("_v") {
        Some((digits, lanes)) => (digits, lanes.parse().ok()?),
        None => (shape, 1),
    };
    let bits: u32 = digits.parse().ok()?;
    let (op, values, address, flags, width): (_, Vec<_>, _, _, _) = match (kind, inputs) {
        (
            "LD" | "LDV",
            [flags @ .., Number(UNTYPED), Number(width), Number(ALL_BYTES_USED), Register(address), Number(offset)],
        ) => (Op::LoadShared { offset: *offset, bits }, instr.defs().collect(), *address, flags, *width),
        ("ST" | "STV", [rest @ .., Number(width), Register(address), Number(offset)]) => {
            let (values, flags) = rest.split_at_checked(lanes)?;
            let registers =
                values.iter().filter_map(|value| if let Register(value) = value { Some(*value) } else { None });
            (Op::StoreShared { offset: *offset, bits }, registers.collect(), *address, flags, *width)
        }
        _ => return None,
    };

    let is_lane = |(lane, value): (usize, &mir::VReg)| {
        function.class_name(*value).and_then(|name| name.strip_prefix('b')) == Some(digits)
            && !values[..lane].contains(value)
    };
    let moves_whole_registers =
        width == i64::from(bits) && values.len() == lanes && values.iter().enumerate().all(is_lane);
    if flags == VOLATILE_SHARED.map(Number) && moves_whole_registers && function.class_name(address)? == "b32" {
        Some(op)
    } else {
        None
    }
}

fn special_register(opcode: &str) -> Option<Special> {
    if opcode == "SREG_LANEID" {
        return Some(Special::Lane);
    }
    let (name, axis) = opcode.strip_prefix("INT_PTX_SREG_")?.split_once('_')?;
    let axis = match axis {
        "x" => 0,
        "y" => 1,
        "z" => 2,
        _ => 3,
    };
    match name {
        "TID" => Some(Special::ThreadIndex(axis)),
        "NTID" => Some(Special::BlockSize(axis)),
        "LANEMASK" => Some(Special::Lane),
        _ => None,
    }
}

/// Returns the predicate of a conditional branch. No other opcode of llc's has a guard.
pub(super) fn guard(instr: &mir::Instr, inputs: &[Term]) -> Option<VReg> {
    match (instr.opcode(), inputs) {
        ("CBranch" | "CBranchOther", [Register(predicate), ..]) => Some(*predicate),
        _ => None,
    }
}

/// Returns whether control never goes on to the next instruction.
pub(super) fn stops_control(instr: &mir::Instr) -> bool {
    matches!(instr.opcode(), "Return" | "GOTO" | "BRX_END")
}

/// The other instructions print a comment or nothing.
pub(super) fn prints_operands(instr: &mir::Instr) -> bool {
    !instr.is_debug() && !matches!(instr.opcode(), "IMPLICIT_DEF" | "KILL" | "FAKE_USE")
}

pub(in crate::code::mir) fn callee(instr: &mir::Instr) -> Option<Operand<'_>> {
    let is_call = matches!(instr.opcode(), "CALL" | "CALL_conv" | "CALL_UNI" | "CALL_UNI_conv");
    if is_call || instr.opcode().starts_with("CallVoidInst") { instr.operand(0) } else { None }
}

pub(crate) fn sets_up_frame(instr: &mir::Instr) -> bool {
    instr.opcode().starts_with("MOV_DEPOT_ADDR")
}

/// Returns the parameters that a texture or surface instruction names directly, instead of loading a handle.
pub(crate) fn image_parameters(instr: &mir::Instr) -> impl Iterator<Item = Operand<'_>> {
    let is_image = is_one_of(instr, &["TEX_", "TLD4_", "SULD_", "SUST_", "TXQ_", "SUQ_"]);
    instr.operands().filter(move |operand| is_image && operand.kind() == OperandKind::Symbol)
}

pub(super) fn is_asynchronous(instr: &mir::Instr) -> bool {
    is_one_of(instr, &["TCGEN05_LD", "TCGEN05_ST"])
}

pub(super) fn claims(instr: &mir::Instr) -> Option<Claims> {
    // llc has no name for this opcode. Its one operand is a count of registers, which must be among these.
    let count = instr.operand(0).and_then(Operand::immediate).filter(|_| instr.operands().count() == 1);
    if is_one_of(instr, &["anonymous_"]) && count.is_some_and(|count| (24..=256).contains(&count) && count % 8 == 0) {
        return Some(claims_of("setmaxnreg", false));
    }
    // These opcodes have the words of PTX's.
    let as_ptx = || instr.opcode().to_ascii_lowercase().replace('_', ".");
    is_one_of(instr, &["TCGEN05_", "tcgen05_"]).then(|| claims_of(&as_ptx(), false))
}

/// Returns the number of the block's barrier that the instruction uses.
pub(super) fn barrier(instr: &mir::Instr, inputs: &[Term]) -> Option<Term> {
    // The opcodes that start with `INT_` are llc 19's.
    if is_one_of(instr, &["INT_BARRIER0"]) {
        Some(Number(0))
    } else if is_one_of(instr, &["BARRIER_CTA_", "INT_BARRIER", "INT_BAR_SYNC"]) {
        inputs.first().cloned()
    } else {
        None
    }
}

pub(super) fn index_role(instr: &mir::Instr) -> IndexRole {
    const WIDENING: [&str; 5] = ["CVT_s64_s32", "CVT_u64_u32", "CVT_u64_u16", "MUL_WIDEs32", "MUL_WIDEu32"];
    #[rustfmt::skip]
    const CARRYING: [&str; 10] = [
        "ADD64", "SUB64", "MULT64", "MAD_LO_S64", "MAD_WIDE_S32", "MAD_WIDE_U32", "SHL64", "OR_b64", "MOV_B64_i",
        "MOV_B64_r",
    ];
    if has_physical_register(instr) {
        IndexRole::Other
    } else if is_one_of(instr, &WIDENING) {
        IndexRole::Widens
    } else if is_one_of(instr, &CARRYING) {
        IndexRole::Carries
    } else {
        IndexRole::Other
    }
}

pub(super) fn address_role(instr: &mir::Instr, op: &Op, inputs: &[Term]) -> AddressRole {
    /// This is PTX that has the role of each opcode. llc's shuffles have no names of their own.
    const MNEMONICS: [(&[&str], &str); 5] = [
        (&["cvta_to_shared"], "cvta.to.shared"),
        (&["ADD", "MAD", "OR", "XOR", "BFI", "CVT_", "cvta_", "LEA_", "mapa", "anonymous_"], "add"),
        (&["AND"], "and"),
        (&["SUB"], "sub"),
        (&["SELP", "SMIN", "SMAX", "UMIN", "UMAX"], "selp"),
    ];
    let number = if let Some(Number(number)) = inputs.last() { Some(*number) } else { None };
    match MNEMONICS.iter().find(|(prefixes, _)| is_one_of(instr, prefixes)) {
        Some((_, mnemonic)) => AddressRole::of(mnemonic, number),
        None if matches!(op, Op::Copy(_) | Op::Split | Op::Join | Op::Repack) => AddressRole::Carries,
        None => AddressRole::Loses,
    }
}
