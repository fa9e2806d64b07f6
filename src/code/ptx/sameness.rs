//! Which instructions give all the threads of a block the same results. Overlay's planner and its checker both rely on this.
//!
//! Whatever is not listed here is taken to differ between threads.

use super::sharing::parts_of;
use crate::code::function::Code;
use crate::code::instr::{Instr, Op};
use crate::code::memory::Term;
use crate::ptx;

/// These depend on their operands alone. `addc` and its like also read the carry flag, so they are not among them.
#[rustfmt::skip]
const COMPUTING: &[&str] = &[
    "abs", "add", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos", "cvt", "cvta", "div",
    "dp2a", "dp4a", "ex2", "fma", "fns", "lg2", "lop3", "mad", "mad24", "max", "min", "mov", "mul", "mul24", "neg",
    "not", "or", "popc", "prmt", "rcp", "rem", "rsqrt", "sad", "selp", "set", "setp", "shf", "shl", "shr", "sin",
    "slct", "sqrt", "sub", "szext", "tanh", "testp", "xor",
];

/// Where these go, and what they wait for, depends on their operands alone. Their results are another matter.
const STEERING: &[&str] = &["bra", "brx", "ret", "exit", "call", "bar", "barrier"];

#[rustfmt::skip]
const REGISTERS_OF_THE_BLOCK: &[&str] = &[
    "%ntid", "%ctaid", "%nctaid", "%gridid", "%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid",
    "%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster", "%dynamic_smem_size",
];

/// A load with one of these may be watching for another thread's store. Old code does that with `cv` and `cg`.
const WATCHING: &[&str] = &["volatile", "relaxed", "acquire", "mmio", "cv", "cg"];

/// Through these a thread may learn that another has got to some point.
#[rustfmt::skip]
const SYNCHRONISING: &[&str] = &[
    "atom", "bar", "barrier", "clusterlaunchcontrol", "fence", "griddepcontrol", "mbarrier", "membar", "multimem", "suld",
];

/// When two threads of a block get the same from an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sameness {
    /// They do if they give it the same inputs.
    ByInputs,
    /// It is a plain load. They do if they have the same address, unless a store comes between their two loads. That is a
    /// data race, except where the later thread has [synchronised](may_synchronise) since they last passed a barrier together.
    ByAddress,
    Unknown,
}

pub(crate) fn sameness(instr: &Instr, code: &Code) -> Sameness {
    let Some(parts) = parts_of(instr) else { return Sameness::Unknown };
    let opcode = parts.opcode.compact();
    let words: Vec<&str> = opcode.split(['.', ':']).collect();
    let has = |word: &str| words.contains(&word);

    // The same local address means other bytes to each thread.
    if instr.op == Op::SetUpFrame || has("local") || reads_own_special_register(instr, code) {
        return Sameness::Unknown;
    }
    match words[0] {
        "ld" if words.iter().any(|word| WATCHING.contains(word)) => Sameness::Unknown,
        // Nothing writes to these while the kernel runs.
        "ld" if has("param") || has("const") || has("nc") => Sameness::ByInputs,
        "ld" | "ldu" => Sameness::ByAddress,
        "st" if has("param") => Sameness::ByInputs,
        mnemonic if COMPUTING.contains(&mnemonic) || STEERING.contains(&mnemonic) => Sameness::ByInputs,
        _ => Sameness::Unknown,
    }
}

/// Returns whether it names a special register that is not known to be the same throughout a block.
fn reads_own_special_register(instr: &Instr, code: &Code) -> bool {
    fn stem(name: &str) -> &str {
        name.split('.').next().unwrap_or(name)
    }
    let is_known = |name: &str| {
        REGISTERS_OF_THE_BLOCK.contains(&name)
            || instr.names().any(|global| global == name)
            || instr.registers().any(|register| stem(&code.register_name(register)) == name)
    };
    instr.has_literal
        && ptx::tokens(&instr.text).any(|token| token.text.starts_with('%') && !is_known(stem(token.text)))
}

/// Returns whether the instruction may order its thread's later loads after what another thread has done.
pub(crate) fn may_synchronise(instr: &Instr) -> bool {
    let Some(parts) = parts_of(instr) else { return false };
    let opcode = parts.opcode.compact();
    let words: Vec<&str> = opcode.split('.').collect();
    let watches = words[0] == "ld" && words.iter().any(|word| WATCHING.contains(word));
    // An instruction that regroom does not know counts as asynchronous.
    watches || SYNCHRONISING.contains(&words[0]) || instr.is_asynchronous
}

/// Returns the number of the barrier at which the instruction may meet other warps, as a number or as a register.
pub(crate) fn barrier_between_warps(instr: &Instr) -> Option<&Term> {
    let number = instr.details().barriers.first()?;
    let parts = parts_of(instr)?;
    // The count of threads follows the number, and a reduction has its result before both.
    let count = parts.operands.clone().nth(1 + usize::from(parts.opcode.compact().contains(".red")));
    if count.and_then(|count| ptx::integer(count.text())) == Some(32) { None } else { Some(number) }
}

/// Returns whether `load` reads the variable in which `call` returns its result.
pub(crate) fn loads_result_of(load: &Instr, call: &Instr) -> bool {
    let (Some(load), Some(call)) = (parts_of(load), parts_of(call)) else { return false };
    let (Some(address), Some(results)) = (load.operands.last(), call.operands.clone().next()) else {
        return false;
    };
    matches!(results.words().collect::<Vec<_>>()[..], ["(", variable, ")"] if address.words().nth(1) == Some(variable))
}
