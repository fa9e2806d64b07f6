//! Writes instructions at one point of a function, in the opcodes of LLVM 22.

use super::FunctionEditor;
use super::editor::Side;
use crate::Error;
use crate::mir::quoting::{quote, spell};
use crate::mir::{Instr, InstrId, VReg};
use crate::shared::{SharedId, SharedTable};
use crate::target::{RegClass, nvptx};

/// Ordering, scope and address space. Unless they are volatile, ptxas turns shared accesses back into registers.
const VOLATILE_SHARED: &str = "8, 0, 3";

/// Inserts instructions, each after the one before. They take the source line of the instruction that they stand beside.
///
/// Shared addresses are 32-bit registers. Shared accesses are volatile, so ptxas keeps them.
pub struct Builder<'e, 'a> {
    pub(super) editor: &'e mut FunctionEditor<'a>,
    pub(super) at: (InstrId, Side),
    pub(super) location: Option<&'a str>,
}

impl Builder<'_, '_> {
    /// A 32-bit constant.
    pub fn constant(&mut self, value: i32) -> VReg {
        self.define(RegClass::B32, &format!("MOV_B32_i {value}"))
    }

    /// The wrapping sum of two 32-bit or two 64-bit integers.
    pub fn add(&mut self, left: VReg, right: VReg) -> Result<VReg, Error> {
        let class = if self.editor.class(left)? == RegClass::B64 { RegClass::B64 } else { RegClass::B32 };
        self.expect(left, class)?;
        self.expect(right, class)?;
        Ok(self.define(class, &format!("ADD{}rr {left}, {right}", 32 * class.units())))
    }

    /// The thread's number within its block, from 0, whatever the block's shape.
    pub fn thread_index(&mut self) -> VReg {
        let mut index = self.special_register("TID_z");
        for axis in ["y", "x"] {
            let size = self.special_register(&format!("NTID_{axis}"));
            let position = self.special_register(&format!("TID_{axis}"));
            index = self.define(RegClass::B32, &format!("MAD_LO_S32rrr {index}, {size}, {position}"));
        }
        index
    }

    /// The address of element `index` of a shared array whose elements are `stride` bytes apart.
    pub fn shared_address(
        &mut self,
        table: &SharedTable,
        array: SharedId,
        index: VReg,
        stride: u16,
    ) -> Result<VReg, Error> {
        self.expect(index, RegClass::B32)?;
        let start = self.define(RegClass::B32, &format!("MOV_B32_sym @{}", spell(table.name(array))));
        Ok(self.define(RegClass::B32, &format!("MAD_LO_S32rir {index}, {stride}, {start}")))
    }

    /// Loads a new register of `class` from `address + offset`. A predicate takes 4 bytes.
    pub fn load_shared(&mut self, class: RegClass, address: VReg, offset: u32) -> Result<VReg, Error> {
        let value = self.editor.new_register(class);
        self.load_shared_into(value, address, offset).map(|()| value)
    }

    /// Loads a register that exists. That breaks SSA form, so it needs a stop after `phi-node-elimination`.
    pub fn load_shared_into(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        match self.editor.class(value)? {
            RegClass::Pred => {
                let word = self.load_shared(RegClass::B32, address, offset)?;
                self.assign(value, &format!("SETP_i32ri {word}, 0, {}", nvptx::COMPARE_NOT_EQUAL))
            }
            RegClass::B128 => {
                let halves = [RegClass::B64; 2].map(|class| self.editor.new_register(class));
                self.load_vector(&halves, address, offset)?;
                self.join_into(value, halves)
            }
            _ => self.load_vector(&[value], address, offset),
        }
    }

    /// Stores a register at `address + offset`. A predicate takes 4 bytes.
    pub fn store_shared(&mut self, value: VReg, address: VReg, offset: u32) -> Result<(), Error> {
        match self.editor.class(value)? {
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

    /// Any PTX, as inline assembly with side effects. `$0`, `$1`, … name the new outputs and then the inputs.
    pub fn inline_ptx(&mut self, text: &str, outputs: &[RegClass], inputs: &[VReg]) -> Result<Vec<VReg>, Error> {
        // The numbers say: side effects, may load, may store; one register written; one register read.
        let mut code = format!("INLINEASM &{}, 25", quote(text));
        let outputs: Vec<VReg> = outputs.iter().map(|&class| self.editor.new_register(class)).collect();
        for &output in &outputs {
            code += &format!(", 10, def early-clobber {}", self.typed(output)?);
        }
        for &input in inputs {
            code += &format!(", 9, {}", self.typed(input)?);
        }
        self.emit(&code);
        Ok(outputs)
    }

    pub(crate) fn special_register(&mut self, name: &str) -> VReg {
        self.define(RegClass::B32, &format!("INT_PTX_SREG_{name}"))
    }

    /// The low and the high half of a 64-bit or 128-bit register.
    pub(crate) fn split(&mut self, value: VReg) -> Result<[VReg; 2], Error> {
        let (half, opcode) = match self.editor.class(value)? {
            RegClass::B128 => (RegClass::B64, "I128toV2I64"),
            _ => (RegClass::B32, "I64toV2I32"),
        };
        let halves = [half; 2].map(|class| self.editor.new_register(class));
        self.emit(&format!("{} = {opcode} {value}", self.typed_list(&halves)?));
        Ok(halves)
    }

    pub(crate) fn join_into(&mut self, value: VReg, [low, high]: [VReg; 2]) -> Result<(), Error> {
        let opcode = if self.editor.class(value)? == RegClass::B128 { "V2I64toI128" } else { "V2I32toI64" };
        self.assign(value, &format!("{opcode} {low}, {high}"))
    }

    /// One, two or four registers of one class, in a single access.
    pub(crate) fn load_vector(&mut self, values: &[VReg], address: VReg, offset: u32) -> Result<(), Error> {
        let (opcode, bits) = self.access("LD", values, address)?;
        self.emit(&format!(
            "{} = {opcode} {VOLATILE_SHARED}, 3, {bits}, -1, {address}, {offset}",
            self.typed_list(values)?
        ));
        Ok(())
    }

    pub(crate) fn store_vector(&mut self, values: &[VReg], address: VReg, offset: u32) -> Result<(), Error> {
        let (opcode, bits) = self.access("ST", values, address)?;
        let values: Vec<String> = values.iter().map(VReg::to_string).collect();
        self.emit(&format!("{opcode} {}, {VOLATILE_SHARED}, {bits}, {address}, {offset}", values.join(", ")));
        Ok(())
    }

    fn access(&self, kind: &str, values: &[VReg], address: VReg) -> Result<(String, u32), Error> {
        self.expect(address, RegClass::B32)?;
        let class = self.editor.class(values[0])?;
        let bits = if class == RegClass::B16 { 16 } else { 32 * class.units() };
        Ok(match values.len() {
            1 => (format!("{kind}_i{bits}"), bits),
            lanes => (format!("{kind}V_i{bits}_v{lanes}"), bits),
        })
    }

    /// Inserts an instruction as it is, with its own source line.
    pub(crate) fn insert(&mut self, instr: Instr) {
        self.editor.insertions.entry(self.at).or_default().push(instr);
    }

    fn emit(&mut self, code: &str) {
        let has_operands = code.rsplit(" = ").next().is_some_and(|operation| operation.contains(' '));
        self.insert(match self.location {
            Some(location) => Instr::build(&format!("{code}{} {location}", if has_operands { "," } else { "" })),
            None => Instr::build(code),
        });
    }

    fn define(&mut self, class: RegClass, operation: &str) -> VReg {
        let register = self.editor.new_register(class);
        self.emit(&format!("{register}:{} = {operation}", nvptx::class_name(class)));
        register
    }

    fn assign(&mut self, register: VReg, operation: &str) -> Result<(), Error> {
        self.emit(&format!("{} = {operation}", self.typed(register)?));
        Ok(())
    }

    fn typed(&self, register: VReg) -> Result<String, Error> {
        Ok(format!("{register}:{}", nvptx::class_name(self.editor.class(register)?)))
    }

    fn typed_list(&self, registers: &[VReg]) -> Result<String, Error> {
        Ok(registers.iter().map(|&register| self.typed(register)).collect::<Result<Vec<_>, _>>()?.join(", "))
    }

    fn expect(&self, register: VReg, wanted: RegClass) -> Result<(), Error> {
        match self.editor.class(register)? {
            class if class == wanted => Ok(()),
            class => Err(Error::refused(format!("{register} is {} where {} is needed", class.name(), wanted.name()))),
        }
    }
}
