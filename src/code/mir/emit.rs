//! Writes new NVPTX instructions, in the opcodes of LLVM 22.

use super::nvptx::{COMPARE_NOT_EQUAL, VOLATILE_SHARED};
use crate::Error;
use crate::mir::quoting::{quote, spell};
use crate::mir::{self, VReg};
use crate::target::{RegClass, nvptx};

/// A function's registers, with those that new instructions have added.
pub(crate) struct Registers<'a> {
    function: &'a mir::Function,
    pub added: Vec<RegClass>,
}

impl<'a> Registers<'a> {
    pub fn new(function: &'a mir::Function) -> Self {
        Self { function, added: Vec::new() }
    }

    /// Declares the added registers in `edited`, which is a copy of the function.
    pub fn declare_in(&self, edited: &mut mir::Function) {
        for &class in &self.added {
            edited.add_register(class_name(class));
        }
    }

    fn add(&mut self, class: RegClass) -> VReg {
        self.added.push(class);
        VReg::new(self.function.register_bound() + self.added.len() - 1)
    }

    pub fn class(&self, register: VReg) -> Result<RegClass, Error> {
        let class = match register.index().checked_sub(self.function.register_bound()) {
            Some(position) => self.added.get(position).copied(),
            None => self.function.class_name(register).and_then(nvptx::class_named),
        };
        class.ok_or_else(|| Error::refused(format!("the function has no register {register}")))
    }
}

/// Appends instructions to a list. [`Builder`](crate::pass::Builder) documents the methods that it makes public.
pub(crate) struct Emitter<'e, 'a> {
    pub registers: &'e mut Registers<'a>,
    pub lines: &'e mut Vec<String>,
    /// The operand that gives each new instruction its source line, such as `debug-location !7`.
    pub location: Option<&'a str>,
}

impl Emitter<'_, '_> {
    pub fn constant(&mut self, value: i32) -> VReg {
        self.define(RegClass::B32, &format!("MOV_B32_i {value}"))
    }

    pub fn add(&mut self, left: VReg, right: VReg) -> Result<VReg, Error> {
        let class = if self.registers.class(left)? == RegClass::B64 { RegClass::B64 } else { RegClass::B32 };
        self.expect(left, class)?;
        self.expect(right, class)?;
        Ok(self.define(class, &format!("ADD{}rr {left}, {right}", 32 * class.units())))
    }

    pub fn copy(&mut self, into: VReg, from: VReg) -> Result<(), Error> {
        let class = self.registers.class(into)?;
        self.expect(from, class)?;
        self.assign(&[into], &format!("MOV_{}_r {from}", class_name(class).to_uppercase()))
    }

    /// Reads a special register, by a name such as `TID_x`.
    pub fn special_register(&mut self, name: &str) -> VReg {
        self.define(RegClass::B32, &format!("INT_PTX_SREG_{name}"))
    }

    pub fn thread_index(&mut self) -> VReg {
        let mut index = self.special_register("TID_z");
        for axis in ["y", "x"] {
            let size = self.special_register(&format!("NTID_{axis}"));
            let position = self.special_register(&format!("TID_{axis}"));
            index = self.define(RegClass::B32, &format!("MAD_LO_S32rrr {index}, {size}, {position}"));
        }
        index
    }

    pub fn shared_address(&mut self, array: &str, index: VReg, stride: u32) -> Result<VReg, Error> {
        self.expect(index, RegClass::B32)?;
        let start = self.define(RegClass::B32, &format!("MOV_B32_sym @{}", spell(array)));
        Ok(self.define(RegClass::B32, &format!("MAD_LO_S32rir {index}, {stride}, {start}")))
    }

    pub fn load_shared(&mut self, class: RegClass, address: VReg, offset: u32) -> Result<VReg, Error> {
        let value = self.registers.add(class);
        self.load_shared_into(value, address, offset)?;
        Ok(value)
    }

    pub fn load_shared_into(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        match self.registers.class(value)? {
            RegClass::Pred => {
                let word = self.load_shared(RegClass::B32, address, offset)?;
                self.assign(&[value], &format!("SETP_i32ri {word}, 0, {COMPARE_NOT_EQUAL}"))
            }
            RegClass::B128 => {
                let halves = [self.registers.add(RegClass::B64), self.registers.add(RegClass::B64)];
                self.load_vector(&halves, address, offset)?;
                self.join_into(value, halves)
            }
            _ => self.load_vector(&[value], address, offset),
        }
    }

    pub fn store_shared(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        match self.registers.class(value)? {
            RegClass::Pred => {
                let word = self.define(RegClass::B32, &format!("SELP_b32ii 1, 0, {value}"));
                self.store_vector(&[word], address, offset)
            }
            RegClass::B128 => {
                let halves = self.split(value)?;
                self.store_vector(&halves, address, offset)
            }
            _ => self.store_vector(&[value], address, offset),
        }
    }

    pub fn inline_ptx(&mut self, text: &str, outputs: &[RegClass], inputs: &[VReg]) -> Result<Vec<VReg>, Error> {
        // The numbers say: side effects, may load, may store; one register written; one register read.
        let mut code = format!("INLINEASM &{}, 25", quote(text));
        let outputs: Vec<VReg> = outputs.iter().map(|&class| self.registers.add(class)).collect();
        for &output in &outputs {
            code += &format!(", 10, def early-clobber {}", self.typed(output)?);
        }
        for &input in inputs {
            code += &format!(", 9, {}", self.typed(input)?);
        }
        self.emit(&code);
        Ok(outputs)
    }

    /// Returns the low and the high half of a 64-bit or 128-bit register.
    pub fn split(&mut self, value: VReg) -> Result<[VReg; 2], Error> {
        let (half, opcode) = match self.registers.class(value)? {
            RegClass::B128 => (RegClass::B64, "I128toV2I64"),
            _ => (RegClass::B32, "I64toV2I32"),
        };
        let halves = [self.registers.add(half), self.registers.add(half)];
        self.assign(&halves, &format!("{opcode} {value}"))?;
        Ok(halves)
    }

    pub fn join_into(&mut self, value: VReg, [low, high]: [VReg; 2]) -> Result<(), Error> {
        let opcode = if self.registers.class(value)? == RegClass::B128 { "V2I64toI128" } else { "V2I32toI64" };
        self.assign(&[value], &format!("{opcode} {low}, {high}"))
    }

    /// Loads one, two or four registers of one class in a single access.
    pub(super) fn load_vector(&mut self, values: &[VReg], address: VReg, offset: u32) -> Result<(), Error> {
        let (opcode, bits) = self.access("LD", values, address)?;
        let [ordering, scope, space] = VOLATILE_SHARED;
        self.assign(values, &format!("{opcode} {ordering}, {scope}, {space}, 3, {bits}, -1, {address}, {offset}"))
    }

    pub(super) fn store_vector(&mut self, values: &[VReg], address: VReg, offset: u32) -> Result<(), Error> {
        let (opcode, bits) = self.access("ST", values, address)?;
        let [ordering, scope, space] = VOLATILE_SHARED;
        let values = values.iter().map(VReg::to_string).collect::<Vec<_>>().join(", ");
        self.emit(&format!("{opcode} {values}, {ordering}, {scope}, {space}, {bits}, {address}, {offset}"));
        Ok(())
    }

    /// Returns the opcode of a load or a store of `values`, and the bits of each.
    fn access(&self, kind: &str, values: &[VReg], address: VReg) -> Result<(String, u32), Error> {
        self.expect(address, RegClass::B32)?;
        let class = self.registers.class(values[0])?;
        let bits = if class == RegClass::B16 { 16 } else { 32 * class.units() };
        Ok(match values.len() {
            1 => (format!("{kind}_i{bits}"), bits),
            lanes => (format!("{kind}V_i{bits}_v{lanes}"), bits),
        })
    }

    fn define(&mut self, class: RegClass, operation: &str) -> VReg {
        let register = self.registers.add(class);
        self.emit(&format!("{register}:{} = {operation}", class_name(class)));
        register
    }

    fn assign(&mut self, results: &[VReg], operation: &str) -> Result<(), Error> {
        let results: Vec<String> = results.iter().map(|&result| self.typed(result)).collect::<Result<_, _>>()?;
        self.emit(&format!("{} = {operation}", results.join(", ")));
        Ok(())
    }

    fn emit(&mut self, code: &str) {
        let has_operands = code.rsplit(" = ").next().is_some_and(|operation| operation.contains(' '));
        let line = match self.location {
            Some(location) if has_operands => format!("{code}, {location}"),
            Some(location) => format!("{code} {location}"),
            None => code.to_owned(),
        };
        self.lines.push(line);
    }

    fn typed(&self, register: VReg) -> Result<String, Error> {
        Ok(format!("{register}:{}", class_name(self.registers.class(register)?)))
    }

    fn expect(&self, register: VReg, wanted: RegClass) -> Result<(), Error> {
        let class = self.registers.class(register)?;
        if class != wanted {
            return Err(Error::refused(format!("{register} is {} where {} is needed", class.name(), wanted.name())));
        }
        Ok(())
    }
}

/// Returns the name of a class in the MIR of LLVM 22.
fn class_name(class: RegClass) -> &'static str {
    match class {
        RegClass::Pred => "b1",
        RegClass::F32 => "b32",
        RegClass::F64 => "b64",
        other => other.name(),
    }
}
