//! Rewrites one function's body for the simulator.
//!
//! Each instruction goes through two steps. Its operands are respelled here, by rules that hold for any opcode. Then
//! `workarounds` replaces the instruction itself, if the simulator gets it wrong.

use std::collections::BTreeMap;

use super::emitter::{BodyWriter, type_bits};
use super::literals::{fits_32_bits, integer, is_literal, wide_literal};
use super::{bits, scopes, workarounds};
use crate::Error;
use crate::ptx::instruction::Instruction;
use crate::ptx::program::Statement;

/// A map from each name that the simulator will not know to what stands for it.
pub(super) type Aliases = BTreeMap<String, String>;

pub(super) fn rewrite(body: Vec<Statement>, aliases: &Aliases) -> Result<Vec<Statement>, Error> {
    let mut out = BodyWriter::default();
    for statement in body {
        match statement {
            Statement::Declaration(words) => out.declare(words),
            // This triggers no event, and the simulator cannot parse it.
            Statement::Instruction(instruction) if instruction.to_string() == "pmevent.mask 0" => {}
            Statement::Instruction(mut instruction) => {
                out.set_guard(std::mem::take(&mut instruction.guard));
                instruction.opcode = without_hints(&instruction.opcode);
                respell_operands(&mut out, &mut instruction, aliases);
                workarounds::apply(&mut out, &instruction)?;
            }
            other => out.keep(other),
        }
    }
    Ok(scopes::dissolve_around_branches(out.finish()))
}

/// Drops the qualifiers that only advise the caches, and the scope that `shared` has anyway.
pub(super) fn without_hints(opcode: &str) -> String {
    // A cache policy comes with an operand of its own.
    let is_hint = |part: &&str| (part.starts_with("L1::") || part.starts_with("L2::")) && *part != "L2::cache_hint";
    let kept: Vec<&str> = opcode.split('.').filter(|part| !is_hint(part)).collect();
    kept.join(".").replace("shared::cta", "shared")
}

fn respell_operands(out: &mut BodyWriter, instruction: &mut Instruction, aliases: &Aliases) {
    let opcode = instruction.opcode.as_str();
    for (index, operand) in instruction.operands.iter_mut().enumerate() {
        *operand = if let Some(lanes) = between(operand, '{', '}') {
            vector(out, opcode, lanes)
        } else if let Some(terms) = between(operand, '[', ']') {
            address(out, opcode, terms, aliases)
        } else if is_literal(operand) {
            literal(out, operand, is_wide_operand(opcode, index))
        } else {
            bits::lane_mask(out, operand).unwrap_or_else(|| resolve(operand, aliases))
        };
    }
}

fn between(operand: &str, open: char, close: char) -> Option<&str> {
    operand.strip_prefix(open)?.strip_suffix(close)
}

fn resolve(name: &str, aliases: &Aliases) -> String {
    aliases.get(name).map_or(name, String::as_str).to_owned()
}

fn is_wide_operand(opcode: &str, index: usize) -> bool {
    const ADDEND: usize = 3;
    match type_bits(opcode) {
        64 => true,
        32 => opcode.starts_with("mad.wide") && index == ADDEND,
        _ => false,
    }
}

/// Respells a vector so that each of its lanes is a register.
fn vector(out: &mut BodyWriter, opcode: &str, lanes: &str) -> String {
    let lanes: Vec<&str> = lanes.split(',').collect();

    // A `mov` packs or unpacks, so its type is that of all the lanes together.
    let mut lane_bits = type_bits(opcode);
    if opcode.starts_with("mov") {
        lane_bits /= lanes.len() as u32;
    }
    let kind = format!("b{}", lane_bits.max(16));

    let mut registers = Vec::new();
    for lane in lanes {
        if lane == "_" {
            registers.push(out.temporary(&kind));
        } else if is_literal(lane) {
            let value = literal(out, lane, lane_bits == 64);
            registers.push(out.compute(&kind, &format!("mov.{kind}"), &[&value]));
        } else {
            registers.push(lane.to_owned());
        }
    }
    match &registers[..] {
        // Triton puts even a lone value in braces, which the simulator takes for no register at all.
        [alone] if opcode.starts_with("ld.") || opcode.starts_with("st.") => alone.clone(),
        _ => format!("{{{}}}", registers.join(", ")),
    }
}

/// Respells an address so that a global variable is reached through a register.
fn address(out: &mut BodyWriter, opcode: &str, terms: &str, aliases: &Aliases) -> String {
    let (base, offset) = terms.split_once('+').unwrap_or((terms, "0"));
    let is_global_variable = opcode.contains(".global") && out.width(base).is_none();
    let base = if is_global_variable { out.compute("b64", "mov.u64", &[base]) } else { resolve(base, aliases) };
    if offset == "0" { format!("[{base}]") } else { format!("[{base}+{offset}]") }
}

/// Respells an integer as a signed 32-bit one, or puts it in a register if it needs more bits than that.
fn literal(out: &mut BodyWriter, text: &str, is_wide: bool) -> String {
    match integer(text) {
        Some(value) if is_wide && !fits_32_bits(value) => out.compute("b64", "mov.b64", &[&wide_literal(value)]),
        Some(value) => (value as i32).to_string(),
        None => text.to_owned(),
    }
}
