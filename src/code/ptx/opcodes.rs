//! What follows from an opcode alone. A function has few distinct opcodes, so each is looked at once.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::purity::purity;
use super::sameness::{may_synchronise, sameness};
use crate::code::address_role::AddressRole;
use crate::code::assembly::{ASYNCHRONOUS, Size, barrier_operand, claims_of, size_of_access};
use crate::code::instr::{IndexRole, Purity};
use crate::code::rounding::Roundings;
use crate::code::sharing::{Effect, Hiding, Sharing};
use crate::ptx::{self, Span};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;
use crate::target::nvptx::occupancy::Claims;

/// These write the operands that come before their first address, or their first operand if they have no address.
#[rustfmt::skip]
const WITH_RESULTS: &[&str] = &[
    "abs", "activemask", "add", "addc", "alloca", "and", "atom", "bfe", "bfi", "bfind", "bmsk", "brev",
    "clusterlaunchcontrol", "clz", "cnot", "copysign", "cos", "createpolicy", "cvt", "cvta", "div", "dp2a", "dp4a",
    "elect", "ex2", "fma", "fns", "getctarank", "isspacep", "istypep", "ld", "ldmatrix", "ldu", "lg2", "lop3", "mad",
    "mad24", "madc", "mapa", "match", "max", "mbarrier", "min", "mma", "mov", "movmatrix", "mul", "mul24", "multimem",
    "neg", "not", "or", "popc", "prmt", "rcp", "redux", "rem", "rsqrt", "sad", "selp", "set", "setp", "shf", "shfl",
    "shl", "shr", "sin", "slct", "sqrt", "stacksave", "sub", "subc", "suld", "suq", "szext", "tanh", "testp", "tex",
    "tld4", "txq", "vabsdiff", "vabsdiff2", "vabsdiff4", "vadd", "vadd2", "vadd4", "vavrg2", "vavrg4", "vmad", "vmax",
    "vmax2", "vmax4", "vmin", "vmin2", "vmin4", "vote", "vset", "vset2", "vset4", "vshl", "vshr", "vsub", "vsub2",
    "vsub4", "wmma", "xor",
];

/// These only read their operands.
#[rustfmt::skip]
const WITHOUT_RESULTS: &[&str] = &[
    "applypriority", "bar", "barrier", "bra", "brkpt", "brx", "cp", "discard", "exit", "fence", "griddepcontrol",
    "membar", "nanosleep", "pmevent", "prefetch", "prefetchu", "red", "ret", "setmaxnreg", "st", "stackrestore",
    "stmatrix", "sured", "sust", "tensormap", "trap",
];

/// Which operands an instruction writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Results {
    None,
    /// See [`WITH_RESULTS`].
    Leading,
    /// It both reads and writes its first operand.
    Accumulated,
    /// It is a call, which writes the list that comes before its callee.
    Returned,
    /// regroom does not know the instruction, so it may read and write every operand, now or later.
    Unknown,
}

/// The operations that the model or the control flow tells from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Move {
        bits: u64,
    },
    /// It converts between global and generic addresses, which have the same bits.
    CastGlobal,
    Cast,
    /// It widens or narrows an unsigned integer between 32 and 64 bits.
    Resize,
    Add,
    MultiplyAdd,
    SelectWord,
    NotEqual,
    /// These two are spelled exactly as a reload and a spill are.
    Reload,
    Spill,
    LoadParameter,
    Call,
    Branch,
    IndexedBranch,
    /// It is `ret` or `exit`.
    Stop,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Generic,
    Global,
    /// A copy between shared and global memory counts as shared.
    Shared,
    Local,
    /// Parameters and constants become operands of the instructions that read them.
    Constant,
}

#[derive(Clone, Debug)]
pub(super) struct Opcode {
    /// The spelling without any white space.
    pub text: String,
    pub results: Results,
    pub family: Family,
    pub purity: Purity,
    /// The first is for an instruction without a number among its operands, and the second for one with.
    pub roundings: [Roundings; 2],
    pub index_role: IndexRole,
    /// The second is for an instruction whose last operand is a mask that can only align an address.
    pub address_roles: [AddressRole; 2],
    /// The operands and the guard may still change this.
    pub sharing: Sharing,
    /// Whether it relies on an address being aligned to the size of the access.
    pub is_aligned_to_size: bool,
    pub space: Space,
    /// The size of its type, times the length of its vector.
    pub bytes: u64,
    /// What gives the size of an access through each of the first three operands. Later ones are like the third.
    pub sizes: [Size; 3],
    /// Whether it may put a register's value into memory.
    pub stores: bool,
    pub is_asynchronous: bool,
    /// The second is for an instruction whose second operand is a vector.
    pub claims: [Claims; 2],
    /// The position of the operand that has the number of a barrier.
    pub barrier: Option<usize>,
}

/// The opcodes that have been met so far.
#[derive(Default)]
pub(super) struct Opcodes(FxHashMap<Box<str>, Rc<Opcode>>);

impl Opcodes {
    pub fn get(&mut self, spelling: Span<'_>) -> Rc<Opcode> {
        if let Some(known) = self.0.get(spelling.text()) {
            return Rc::clone(known);
        }
        let opcode = Rc::new(Opcode::new(spelling.compact()));
        self.0.insert(spelling.text().into(), Rc::clone(&opcode));
        opcode
    }
}

impl Opcode {
    fn new(text: String) -> Self {
        let parts: Vec<&str> = text.split('.').collect();
        let results = results(&parts);
        let is_unknown = results == Results::Unknown;
        let has_late_results = results == Results::Leading && parts.contains(&"async");
        let is_asynchronous = is_unknown || has_late_results || ASYNCHRONOUS.iter().any(|name| text.starts_with(name));
        let words: Vec<&str> = text.split(['.', ':']).collect();
        let alignment = relied_alignment(parts[0], &text);
        Self {
            results,
            family: family(&parts),
            purity: purity(&parts),
            roundings: [false, true].map(|has_number| Roundings::of_instruction(&text, has_number)),
            index_role: index_role(&parts),
            address_roles: [None, Some(-1)].map(|mask| AddressRole::of(&text, mask)),
            sharing: Sharing {
                effect: effect(&words, is_asynchronous),
                sameness: sameness(&words),
                may_synchronise: is_asynchronous || may_synchronise(&parts),
                relied_alignment: alignment.unwrap_or(1),
            },
            is_aligned_to_size: alignment.is_none(),
            space: space(&parts),
            bytes: ptx::element_bytes(parts.iter().copied()),
            sizes: [0, 1, 2].map(|position| size_of_access(&text, position)),
            stores: is_unknown || matches!(parts[0], "st" | "atom" | "red" | "stmatrix" | "multimem" | "sust"),
            is_asynchronous,
            claims: [false, true].map(|has_vector_input| claims_of(&text, has_vector_input)),
            barrier: barrier_operand(&text),
            text,
        }
    }
}

fn results(parts: &[&str]) -> Results {
    match parts {
        ["call", ..] => Results::Returned,
        ["bar" | "barrier", rest @ ..] if rest.contains(&"red") => Results::Leading,
        ["wgmma", "mma_async", ..] => Results::Accumulated,
        ["wgmma", "fence" | "commit_group" | "wait_group", ..] => Results::None,
        ["tcgen05", "ld", ..] => Results::Leading,
        ["tcgen05", operation, ..] => match operation.split("::").next() {
            Some("alloc" | "dealloc" | "relinquish_alloc_permit" | "st" | "wait" | "cp" | "shift" | "mma") => {
                Results::None
            }
            Some("commit" | "fence") => Results::None,
            _ => Results::Unknown,
        },
        [mnemonic, ..] if WITH_RESULTS.contains(mnemonic) => Results::Leading,
        [mnemonic, ..] if WITHOUT_RESULTS.contains(mnemonic) => Results::None,
        _ => Results::Unknown,
    }
}

fn family(parts: &[&str]) -> Family {
    match parts {
        ["mov", kind] => Family::Move { bits: 8 * ptx::element_bytes([*kind].into_iter()) },
        ["cvta", "to", "global", _] | ["cvta", "global", _] => Family::CastGlobal,
        ["cvta", ..] => Family::Cast,
        ["cvt", "u64", "u32"] | ["cvt", "u32", "u64"] => Family::Resize,
        ["add", "s32" | "u32" | "s64" | "u64"] => Family::Add,
        ["mad", "lo", "s32" | "u32"] => Family::MultiplyAdd,
        ["selp", "b32" | "u32" | "s32"] => Family::SelectWord,
        ["setp", "ne", "b32" | "u32" | "s32"] => Family::NotEqual,
        ["ld", "volatile", "shared", "b16" | "b32" | "b64"] => Family::Reload,
        ["st", "volatile", "shared", "b16" | "b32" | "b64"] => Family::Spill,
        ["ld", "volatile", "shared", "v2" | "v4", "b32" | "b64"] => Family::Reload,
        ["st", "volatile", "shared", "v2" | "v4", "b32" | "b64"] => Family::Spill,
        ["ld", "param" | "param::entry" | "param::func", ..] => Family::LoadParameter,
        ["call", ..] => Family::Call,
        ["bra", ..] => Family::Branch,
        ["brx", ..] => Family::IndexedBranch,
        ["ret" | "exit", ..] => Family::Stop,
        _ => Family::Other,
    }
}

fn effect(words: &[&str], is_asynchronous: bool) -> Effect {
    let has = |word: &str| words.contains(&word);
    match words {
        ["call", ..] => Effect::Calls,
        ["ret", ..] => Effect::Returns,
        ["exit", ..] => Effect::EndsThread,
        _ if has("cluster") || has("mapa") || has("getctarank") => Effect::Hides(Hiding::Cluster),
        _ if has("mbarrier") => Effect::Hides(Hiding::Mbarrier),
        ["cp", "async", "ca" | "cg", ..] => Effect::StartsCopy,
        ["cp", "async", "commit_group"] => Effect::CommitsCopies,
        ["cp", "async", "wait_all"] => Effect::AwaitsCopies(None),
        ["cp", "async", "wait_group"] => Effect::AwaitsCopies(Some(u8::MAX)),
        _ if is_asynchronous || has("async") || has("bulk") || has("tcgen05") => Effect::Hides(Hiding::Asynchronous),
        ["ld" | "ldu" | "ldmatrix", ..] | ["wmma", "load", ..] => Effect::LOADS,
        ["st" | "stmatrix", ..] | ["wmma", "store", ..] => Effect::STORES,
        ["atom" | "red", ..] => Effect::UPDATES,
        ["setp" | "set", ..] => Effect::Compares,
        _ => Effect::Computes,
    }
}

/// Returns `None` if the size of the access decides.
fn relied_alignment(mnemonic: &str, text: &str) -> Option<u16> {
    match mnemonic {
        "mov" | "add" | "sub" | "mad" | "cvt" | "cvta" | "selp" | "setp" => Some(1),
        "ldmatrix" | "stmatrix" => Some(16),
        "wmma" => Some(32),
        "ld" | "ldu" | "st" | "atom" | "red" | "cp" if !text.contains("bulk") => text.contains(".param").then_some(1),
        // Masks and shifts look at an address's low bits.
        _ => Some(MOST_ALIGNMENT as u16),
    }
}

fn index_role(parts: &[&str]) -> IndexRole {
    match parts {
        ["cvt", "s64", "s32"] | ["cvt", "u64", "u32" | "u16"] | ["mul", "wide", "s32" | "u32"] => IndexRole::Widens,
        ["add" | "sub" | "shl" | "or" | "mov", "s64" | "u64" | "b64"]
        | ["mul" | "mad", "lo", "s64" | "u64"]
        | ["mad", "wide", "s32" | "u32"] => IndexRole::Carries,
        _ => IndexRole::Other,
    }
}

fn space(parts: &[&str]) -> Space {
    let has = |name: &str| parts.iter().any(|part| part.split("::").next() == Some(name));
    if has("shared") {
        Space::Shared
    } else if has("local") {
        Space::Local
    } else if has("param") || has("const") {
        Space::Constant
    } else if has("global")
        || matches!(parts[0], "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" | "tcgen05")
    {
        Space::Global
    } else {
        Space::Generic
    }
}
