//! Executes calls of LLVM's intrinsics.

use super::frame::StackFrame;
use super::memory::Memory;
use super::term::{Shape, Term};
use crate::ir::llvm::value::Value;

/// A longer `memset` is followed only if it writes zeros.
const MOST_FILLED_BYTES: u64 = 64;

/// Returns the result of a call to `callee`. Returns `None`, with nothing changed, if the callee is no intrinsic or
/// may write anywhere.
pub(super) fn execute<'c>(
    callee: Value<'c>,
    frame: &StackFrame<'_, 'c>,
    memory: &mut Memory<'c>,
    call: Value<'c>,
    inputs: &[Term<'c>],
) -> Option<Term<'c>> {
    let name = callee.name();
    let stem = name.strip_prefix("llvm.")?.split('.').next()?;
    let bits = frame.bits(call);

    match (stem, inputs) {
        // Both the start and the end of a slot's lifetime leave it undefined.
        ("lifetime", [.., address]) => {
            if let Some(object) = address.start_of_object() {
                memory.create(object);
            }
        }
        ("memcpy" | "memmove", [destination, source, length, ..]) => {
            let contents = frame.load(source, length.constant()?, memory);
            memory.write(destination, &contents);
        }
        ("memset", [destination, byte, length, ..])
            if name.starts_with("llvm.memset.p") && !name.contains("pattern") =>
        {
            memory.write(destination, &repeated(byte, length.constant()?)?);
        }
        ("expect", [value, ..]) => return Some(value.clone()),
        // These only tell the optimiser or the debugger something.
        ("invariant", _) => {}
        ("dbg" | "assume" | "experimental", _) if bits == 0 => {}
        _ => return pure_result(stem, call, inputs, bits),
    }
    Some(Term::unknown(bits))
}

/// Returns the result of an intrinsic that is given no pointer, and so cannot touch the stack.
fn pure_result<'c>(stem: &str, call: Value<'c>, inputs: &[Term<'c>], bits: u64) -> Option<Term<'c>> {
    if call.arguments().iter().any(|argument| argument.type_of().is_pointer()) {
        return None;
    }
    let name_in_source = match stem {
        "smin" | "umin" => "min",
        "smax" | "umax" => "max",
        other => other,
    };
    Some(Term::new(Shape::Call(name_in_source.to_owned(), inputs.to_vec()), bits))
}

fn repeated<'c>(byte: &Term<'c>, count: u64) -> Option<Term<'c>> {
    if byte.is_zero() {
        Some(Term::zero(count.checked_mul(8)?))
    } else if count <= MOST_FILLED_BYTES {
        Some(Term::joined(vec![byte.clone(); count as usize]))
    } else {
        None
    }
}
