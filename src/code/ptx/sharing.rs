//! What an instruction of PTX means for who may use shared memory when, and how a shared array gets another name.

use crate::code::instr::{Instr, Op, Parameter};
use crate::code::memory::{Extent, Term};
use crate::ptx::{self, Parts, Span, Token};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

/// What an instruction does with the addresses among its inputs, or to the order of a block's accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Its results are made from its inputs.
    Computes,
    /// Its results are predicates, which say how its inputs compare.
    Compares,
    /// It has accessed its addresses by the time that it ends.
    Accesses {
        reads: bool,
        writes: bool,
    },
    /// It starts to write to its address, and is done when its thread has waited for it.
    StartsCopy,
    /// It closes a group of the thread's copies.
    CommitsCopies,
    /// It waits until at most so many of the latest groups are pending, or without a number until no copy is.
    AwaitsCopies(Option<u64>),
    /// Every thread of the block waits, here or at another instruction with the same number.
    Barrier,
    /// It uses one of the block's barriers, but may do so with only some of the threads.
    PartialBarrier,
    /// It passes its input as this argument of the next call.
    Passes(u32),
    /// Its results are this parameter of its function.
    Receives(u32),
    Calls,
    Returns,
    EndsThread,
    /// An address among its inputs can be used in ways that are not followed. The text says how.
    Hides(&'static str),
}

pub(crate) fn effect(instr: &Instr) -> Effect {
    let Some(parts) = parts_of(instr) else { return Effect::Computes };
    let opcode = parts.opcode.compact();
    let words: Vec<&str> = opcode.split(['.', ':']).collect();
    let has = |word: &str| words.contains(&word);
    let is_sure = instr.guard.is_none();

    match (&words[..], instr.parameter) {
        (["call", ..], _) => Effect::Calls,
        (["ret", ..], _) => Effect::Returns,
        (["exit", ..], _) => Effect::EndsThread,
        _ if !instr.details().barriers.is_empty() => {
            // A reduction has its result and its predicate beside the number. One more operand is a count of threads.
            let without_count = if has("red") { 3 } else { 1 };
            let has_one_number = matches!(instr.details().barriers[..], [Term::Number(_)]);
            if is_sure && has_one_number && !has("arrive") && parts.operands.count() == without_count {
                Effect::Barrier
            } else {
                Effect::PartialBarrier
            }
        }
        _ if has("cluster") || has("mapa") || has("getctarank") => Effect::Hides("the cluster can reach it"),
        _ if has("mbarrier") => Effect::Hides("an mbarrier instruction uses it"),
        _ if is_indexed(instr) => Effect::Hides("an operand indexes it by element"),

        (["cp", "async", "ca" | "cg", ..], _) => Effect::StartsCopy,
        (["cp", "async", "commit_group"], _) if is_sure => Effect::CommitsCopies,
        (["cp", "async", "wait_all"], _) if is_sure => Effect::AwaitsCopies(None),
        (["cp", "async", "wait_group"], _) if is_sure => Effect::AwaitsCopies(Some(
            parts.operands.clone().next().and_then(|count| ptx::integer(count.text())).unwrap_or(u64::MAX),
        )),
        _ if instr.is_asynchronous || has("async") || has("bulk") || has("tcgen05") => {
            Effect::Hides("an asynchronous or unknown instruction uses it")
        }

        (["st", "param", ..], Some(Parameter::Argument(number))) => Effect::Passes(number),
        (["ld", "param", ..], Some(Parameter::Loaded(number))) => Effect::Receives(number),
        (["ld" | "ldu" | "ldmatrix", ..] | ["wmma", "load", ..], _) => Effect::Accesses { reads: true, writes: false },
        (["st" | "stmatrix", ..] | ["wmma", "store", ..], _) => Effect::Accesses { reads: false, writes: true },
        (["atom" | "red", ..], _) => Effect::Accesses { reads: true, writes: true },
        (["setp" | "set", ..], _) => Effect::Compares,
        _ if instr.memory().is_accessed || (instr.defs.is_empty() && instr.op != Op::Branch) => {
            Effect::Hides("its address escapes")
        }
        _ => Effect::Computes,
    }
}

/// Returns the alignment that an instruction may rely on in an address among its inputs.
///
/// That can be more than the array declares, as where a `float` array is read through a pointer to `float4`.
pub(crate) fn relied_alignment(instr: &Instr) -> u64 {
    let Some(parts) = parts_of(instr) else { return 1 };
    let opcode = parts.opcode.compact();
    match opcode.split('.').next().unwrap_or_default() {
        "mov" | "add" | "sub" | "mad" | "cvt" | "cvta" | "selp" | "setp" => 1,
        "ldmatrix" | "stmatrix" => 16,
        "wmma" => 32,
        "ld" | "ldu" | "st" | "atom" | "red" | "cp" if !opcode.contains("bulk") => {
            let bytes = instr.memory().addresses.iter().map(|address| match address.extent {
                Extent::Bytes(bytes) => bytes.clamp(1, MOST_ALIGNMENT).next_power_of_two(),
                Extent::In(_) => MOST_ALIGNMENT,
            });
            if opcode.contains(".param") { 1 } else { bytes.max().unwrap_or(1) }
        }
        // Masks and shifts look at an address's low bits.
        _ => MOST_ALIGNMENT,
    }
}

pub(super) fn parts_of(instr: &Instr) -> Option<Parts<'_>> {
    ptx::statements(Span::whole(&instr.text)).find_map(Parts::of)
}

/// In `table[2]` the number counts elements, so it would mean something else in an array of another type.
fn is_indexed(instr: &Instr) -> bool {
    if instr.details().globals.is_empty() {
        return false;
    }
    let Some(parts) = parts_of(instr) else { return false };
    parts.operands.into_iter().any(|operand| operand.words().skip(1).any(|word| word == "["))
}

/// Returns how the text of a function spells an array that the module knows as `FUNCTION::NAME#2`.
pub(crate) fn spelling(array: &str) -> &str {
    let name = array.rsplit("::").next().unwrap_or(array);
    name.split('#').next().unwrap_or(name)
}

/// Returns the instruction's text with each array for which `home` has a pool and an offset named as that.
pub(crate) fn with_homes<'a>(instr: &Instr, home: impl Fn(&str) -> Option<(&'a str, u64)>) -> Option<String> {
    let tokens: Vec<Token<'_>> = ptx::tokens(&instr.text).collect();
    let word = |index: usize| tokens.get(index).map_or("", |token| token.text);

    let mut text = None;
    for (index, token) in tokens.iter().enumerate().rev() {
        let mut named = instr.details().globals.iter().filter(|array| spelling(array) == token.text);
        let Some((pool, mut offset)) = named.find_map(|array| home(array)) else { continue };

        // Not every reader of PTX takes a sum of three terms.
        let mut range = token.range();
        if let ("+", Some(more), "]" | "," | ";") = (word(index + 1), ptx::integer(word(index + 2)), word(index + 3)) {
            offset = offset.wrapping_add(more);
            range.end = tokens[index + 2].end();
        }
        let new = if offset == 0 { pool.to_owned() } else { format!("{pool}+{offset}") };
        text.get_or_insert_with(|| instr.text.to_string()).replace_range(range, &new);
    }
    text
}
