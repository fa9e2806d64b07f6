//! Which opcodes give all the threads of a block the same results, and which may synchronise them.
//!
//! Whatever is not listed here is taken to differ between threads.

use crate::code::sharing::Sameness;
use crate::ptx::WATCHING;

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
pub(super) const REGISTERS_OF_THE_BLOCK: &[&str] = &[
    "%ntid", "%ctaid", "%nctaid", "%gridid", "%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid",
    "%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster", "%dynamic_smem_size",
];

/// Through these a thread may learn that another has got to some point.
#[rustfmt::skip]
const SYNCHRONISING: &[&str] = &[
    "atom", "bar", "barrier", "clusterlaunchcontrol", "fence", "griddepcontrol", "mbarrier", "membar", "multimem", "suld",
];

/// `words` are the parts of an opcode.
pub(super) fn sameness(words: &[&str]) -> Sameness {
    let has = |word: &str| words.contains(&word);
    match words[0] {
        // The same local address means other bytes to each thread.
        _ if has("local") => Sameness::Unknown,
        "ld" if words.iter().any(|word| WATCHING.contains(word)) => Sameness::Unknown,
        // Nothing writes to these while the kernel runs.
        "ld" if has("param") || has("const") || has("nc") => Sameness::ByInputs,
        "ld" | "ldu" => Sameness::ByAddress,
        "st" if has("param") => Sameness::ByInputs,
        mnemonic if COMPUTING.contains(&mnemonic) || STEERING.contains(&mnemonic) => Sameness::ByInputs,
        _ => Sameness::Unknown,
    }
}

pub(super) fn may_synchronise(words: &[&str]) -> bool {
    SYNCHRONISING.contains(&words[0]) || (words[0] == "ld" && words.iter().any(|word| WATCHING.contains(word)))
}
