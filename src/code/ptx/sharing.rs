//! What an instruction of PTX means for who may use shared memory when, and how a shared array gets another name.

use super::instruction::ParsedInstr;
use super::operands::{Name, Operand};
use super::sameness::REGISTERS_OF_THE_BLOCK;
use crate::code::instr::{Instr, Op, Parameter};
use crate::code::memory::{Extent, Term};
use crate::code::sharing::{Effect, Hiding, Sameness};
use crate::ptx::{self, Parts, Span, Token};
use crate::target::nvptx::gpu::MOST_ALIGNMENT;

/// Takes what the opcode says, and corrects it by the guard and the operands. All else must have been decoded.
pub(super) fn add_sharing(source: &ParsedInstr<'_, '_>, instr: &mut Instr) {
    let ParsedInstr { opcode, operands, .. } = *source;
    instr.sharing = opcode.sharing;
    instr.sharing.effect = effect(source, instr);

    // Any special register that is not known to be the same throughout a block may differ.
    let may_differ = |name: &Name<'_>| {
        name.token.text.starts_with('%')
            && !REGISTERS_OF_THE_BLOCK.contains(&name.stem())
            && !instr.names().any(|global| global == name.stem())
    };
    if instr.op == Op::SetUpFrame || operands.names.iter().any(may_differ) {
        instr.sharing.sameness = Sameness::Unknown;
    }

    if opcode.is_aligned_to_size {
        let alignments = instr.memory().addresses.iter().map(|address| match address.extent {
            Extent::Bytes(bytes) => bytes.clamp(1, MOST_ALIGNMENT).next_power_of_two(),
            Extent::In(_) => MOST_ALIGNMENT,
        });
        instr.sharing.relied_alignment = alignments.max().unwrap_or(1) as u16;
    }
}

fn effect(source: &ParsedInstr<'_, '_>, instr: &Instr) -> Effect {
    let ParsedInstr { opcode, operands, guard, .. } = *source;
    let details = instr.details();
    match (opcode.sharing.effect, instr.parameter) {
        (effect @ (Effect::Calls | Effect::Returns | Effect::EndsThread), _) => effect,
        _ if !details.barriers.is_empty() => {
            let has = |word: &str| opcode.text.split(['.', ':']).any(|part| part == word);
            // A reduction has its result and its predicate beside the number. One more operand is a count of threads.
            let without_count = if has("red") { 3 } else { 1 };
            let has_one_number = matches!(details.barriers[..], [Term::Number(_)]);
            if guard.is_none() && has_one_number && !has("arrive") && operands.list.len() == without_count {
                Effect::Barrier
            } else {
                Effect::PartialBarrier
            }
        }
        (effect @ Effect::Hides(Hiding::Cluster | Hiding::Mbarrier), _) => effect,
        _ if !details.globals.is_empty() && operands.list.iter().any(|operand| operand.is_indexed) => {
            Effect::Hides(Hiding::Indexed)
        }
        (Effect::CommitsCopies | Effect::AwaitsCopies(_), _) if guard.is_some() => Effect::Hides(Hiding::Asynchronous),
        (Effect::AwaitsCopies(Some(most)), _) => {
            let count = operands.list.first().filter(|count| count.literals == 1).and_then(Operand::integer);
            Effect::AwaitsCopies(Some(count.and_then(|count| count.try_into().ok()).unwrap_or(most)))
        }
        (Effect::LOADS, Some(Parameter::Loaded(number))) => Effect::Receives(number),
        (Effect::Computes, _) if details.memory.is_accessed || (instr.defs.is_empty() && instr.op != Op::Branch) => {
            Effect::Hides(Hiding::Escapes)
        }
        (effect, _) => effect,
    }
}

pub(super) fn parts_of(instr: &Instr) -> Option<Parts<'_>> {
    ptx::statements(Span::whole(&instr.text)).find_map(Parts::of)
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
