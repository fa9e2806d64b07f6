//! Reads what each instruction of one function does with addresses, as far as those could lie in a frame.
//!
//! LLVM and nvcc put all of a function's objects into one variable, the *depot*. They point `%SP` and `%SPL` at it, and
//! take the address of each object by adding its offset to one of the two. Those offsets tell where the objects start.

use std::sync::Arc;

use crate::code::{BlockId, Code, Instr, Op, Parameter, VReg};
use crate::ptx::{self, Function, Instruction, SharedArray};

const DEPOT: &str = "__local_depot";
const FRAME_POINTERS: [&str; 2] = ["%SP", "%SPL"];
/// No frame is as large as this, so larger numbers are not followed.
pub(super) const FARTHEST: i64 = 1 << 20;

/// One function, with a [`Step`] for each instruction of its text.
pub(super) struct Frame<'a> {
    pub function: &'a Function,
    pub code: &'a Arc<Code>,
    /// The `.local` variables that it declares.
    pub variables: Vec<SharedArray>,
    /// The variable that is taken apart into its objects, and the registers that stand for it.
    pub depot: Option<(usize, Vec<VReg>)>,
    pub lines: Vec<Line<'a>>,
}

pub(super) struct Line<'a> {
    pub block: BlockId,
    pub instr: &'a Instr,
    pub text: Instruction,
    pub step: Step,
    /// How often it runs, if each loop makes eight trips.
    pub frequency: f64,
}

pub(super) enum Step {
    /// It points one of the depot's registers at the depot.
    SetsUp,
    /// It takes the address of a place in a variable.
    Root {
        result: VReg,
        variable: usize,
        offset: i64,
    },
    /// It adds a number to a register, or only copies that, perhaps to another width or address space.
    Offset {
        result: VReg,
        from: VReg,
        bytes: i64,
    },
    /// It adds something to one of `terms`. An `or` does that too, where the compiler knows that the low bits are 0.
    Sum {
        result: VReg,
        terms: Vec<VReg>,
        is_or: bool,
    },
    Select {
        result: VReg,
        choices: [VReg; 2],
    },
    Access(Access),
    /// It stores the whole of an argument, or loads the whole of a parameter.
    Pass {
        value: VReg,
    },
    Receive {
        result: VReg,
    },
    Other,
}

/// A plain load or store, at a local or a generic address.
pub(super) struct Access {
    pub base: Base,
    pub offset: i64,
    pub is_store: bool,
    pub is_volatile: bool,
    /// The operands that it loads or stores, and their type, such as `f32`.
    pub lanes: Vec<String>,
    pub kind: String,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Base {
    Register(VReg),
    Variable(usize),
}

impl<'a> Frame<'a> {
    /// With `may_split`, the depot is taken apart if the function uses it just as those compilers do.
    pub fn read(function: &'a Function, code: &'a Arc<Code>, may_split: bool) -> Self {
        let variables: Vec<SharedArray> = ptx::statements(function.body()).flat_map(ptx::local_variables).collect();
        let mut lines = Vec::new();
        for (at, instr) in code.placed_instrs().filter(|(_, instr)| instr.op != Op::Undefine) {
            let text = ptx::instructions(&instr.text).pop().unwrap_or_default();
            lines.push(Line { block: at.block, instr, text, step: Step::Other, frequency: 1.0 });
        }

        let is_frame_pointer = |register: &VReg| FRAME_POINTERS.contains(&code.register_name(*register).as_str());
        let pointers = code.named.ones().map(VReg::new).filter(|&register| code.classes[register].is_none());
        let depot = variables.iter().position(|variable| may_split && variable.name.starts_with(DEPOT));
        let depot = depot.map(|depot| (depot, pointers.filter(is_frame_pointer).collect()));
        let mut frame = Self { function, code, variables, depot, lines };
        frame.read_steps();
        if !frame.lines.iter().all(|line| frame.is_as_compilers_write(line)) {
            frame.depot = None;
            frame.read_steps();
        }
        frame
    }

    fn read_steps(&mut self) {
        for index in 0..self.lines.len() {
            self.lines[index].step = self.step(&self.lines[index]).unwrap_or(Step::Other);
        }
    }

    fn is_as_compilers_write(&self, line: &Line<'_>) -> bool {
        let Some((depot, pointers)) = &self.depot else { return true };
        let is_pointer = |register: &VReg| pointers.contains(register);
        let reads = line.instr.uses.iter().filter(|input| is_pointer(input)).count();
        match line.step {
            Step::SetsUp => true,
            _ if line.instr.defs.iter().any(is_pointer) => false,
            Step::Root { variable, offset, .. } if variable == *depot => {
                reads == 1 && (0..self.variables[variable].bytes as i64).contains(&offset)
            }
            Step::Access(Access { base: Base::Variable(variable), .. }) if variable == *depot => reads <= 1,
            _ => reads == 0 && !self.variables_named(line).any(|variable| variable == *depot),
        }
    }

    /// Returns the variables that the line names.
    pub fn variables_named(&self, line: &Line<'_>) -> impl Iterator<Item = usize> {
        let is_named = |name: &str| ptx::tokens(&line.instr.text).any(|token| token.text == name);
        let count = if line.instr.op == Op::SetUpFrame { self.variables.len() } else { 0 };
        (0..count).filter(move |&variable| is_named(&self.variables[variable].name))
    }

    pub fn register(&self, line: &Line<'_>, operand: &str) -> Option<VReg> {
        line.instr.registers().find(|&register| self.code.register_name(register) == operand)
    }

    /// Reads `name`, `name+4` or `name+-4`.
    fn place(&self, line: &Line<'_>, operand: &str) -> Option<(Base, i64)> {
        let (name, offset) = match operand.find(['+', '-']) {
            Some(sign) => (&operand[..sign], number(operand[sign..].trim_start_matches('+'))?),
            None => (operand, 0),
        };
        let base = match (self.register(line, name), &self.depot) {
            (Some(register), Some((depot, pointers))) if pointers.contains(&register) => Base::Variable(*depot),
            (Some(register), _) => Base::Register(register),
            (None, _) => Base::Variable(self.variables_named(line).find(|&at| self.variables[at].name == name)?),
        };
        Some((base, offset))
    }

    fn step(&self, line: &Line<'_>) -> Option<Step> {
        let parts: Vec<&str> = line.text.opcode.split('.').collect();
        let operands: Vec<&str> = line.text.operands.iter().map(String::as_str).collect();
        let is_address_wide = matches!(parts.last(), Some(&("b32" | "u32" | "s32" | "b64" | "u64" | "s64")));
        match (&parts[..], &operands[..]) {
            (["st", "param" | "param::func", _], [to, value]) if is_address_wide && is_whole(line, to) => {
                Some(Step::Pass { value: self.register(line, value)? })
            }
            (["ld", "param" | "param::func", _], [result, from]) if is_address_wide && is_whole(line, from) => {
                Some(Step::Receive { result: self.register(line, result)? })
            }
            (["st", qualifiers @ ..], [address, value]) => self.access(line, qualifiers, address, value, true),
            (["ld", qualifiers @ ..], [value, address]) => self.access(line, qualifiers, address, value, false),
            (_, [result, inputs @ ..]) if is_address_wide => {
                self.arithmetic(line, &parts, self.register(line, result)?, inputs)
            }
            _ => None,
        }
    }

    fn arithmetic(&self, line: &Line<'_>, parts: &[&str], result: VReg, inputs: &[&str]) -> Option<Step> {
        let registers = |operands: &[&str]| operands.iter().filter_map(|name| self.register(line, name)).collect();
        let (from, bytes) = match (parts, inputs) {
            (["mov", _] | ["cvta", "local", _] | ["cvta", "to", "local", _], [from]) => (from, 0),
            (["cvt", "u32" | "u64", "u32" | "u64"], [from]) => (from, 0),
            (["add", _], [from, term]) if number(term).is_some() => (from, number(term)?),
            (["sub", _], [from, term]) if number(term).is_some() => (from, -number(term)?),
            (["add" | "or", _], [_, _]) => {
                return Some(Step::Sum { result, terms: registers(inputs), is_or: parts[0] == "or" });
            }
            (["sub", _], [from, _]) | (["mad", "lo" | "wide", _], [_, _, from]) => {
                return Some(Step::Sum { result, terms: registers(&[from]), is_or: false });
            }
            (["selp", _], [one, other, _]) => {
                return Some(Step::Select {
                    result,
                    choices: [self.register(line, one)?, self.register(line, other)?],
                });
            }
            _ => return None,
        };

        let (base, offset) = self.place(line, from)?;
        let offset = offset + bytes;
        match (base, &self.depot) {
            (Base::Register(from), _) => Some(Step::Offset { result, from, bytes: offset }),
            _ if line.instr.guard.is_some() => None,
            (Base::Variable(variable), Some((depot, pointers))) if pointers.contains(&result) => {
                (variable == *depot && offset == 0).then_some(Step::SetsUp)
            }
            (Base::Variable(variable), _) => Some(Step::Root { result, variable, offset }),
        }
    }

    fn access(&self, line: &Line<'_>, qualifiers: &[&str], address: &str, value: &str, is_store: bool) -> Option<Step> {
        let (&kind, others) = qualifiers.split_last()?;
        let lanes: Vec<String> = value.trim_matches(['{', '}']).split(',').map(String::from).collect();
        let bytes = ptx::element_bytes(qualifiers.iter().copied());
        let is_plain = others.iter().all(|other| matches!(*other, "volatile" | "local" | "v2" | "v4" | "v8"));
        let has_all_lanes = lanes.len() as u64 * ptx::element_bytes([kind].into_iter()) == bytes;
        if !is_plain || !has_all_lanes || lanes.iter().any(|lane| lane == "_") {
            return None;
        }
        let (base, offset) = self.place(line, address.strip_prefix('[')?.strip_suffix(']')?)?;
        let is_volatile = others.contains(&"volatile");
        Some(Step::Access(Access { base, offset, is_store, is_volatile, lanes, kind: kind.to_owned(), bytes }))
    }
}

/// Returns whether `address` is the start of an argument or of a parameter, and the access always runs.
fn is_whole(line: &Line<'_>, address: &str) -> bool {
    let is_passed = matches!(line.instr.parameter, Some(Parameter::Argument(_) | Parameter::Loaded(_)));
    is_passed && line.instr.guard.is_none() && (address.ends_with("+0]") || !address.contains(['+', '-']))
}

/// Reads a small integer, with its sign.
pub(super) fn number(text: &str) -> Option<i64> {
    let magnitude = i64::try_from(ptx::integer(text.strip_prefix('-').unwrap_or(text))?).ok()?;
    (magnitude < FARTHEST).then_some(if text.starts_with('-') { -magnitude } else { magnitude })
}
