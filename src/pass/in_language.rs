//! The function under edit in its own language. All that differs between MIR and PTX goes through here.

use super::builder::{Builder, Emitter};
use crate::code::{self, Facts, Instr, InstrId, Renaming, VReg};
use crate::target::RegClass;
use crate::{Error, mir};

pub(super) enum InLanguage<'a> {
    Mir(&'a mir::Function, code::mir::Registers<'a>),
    Ptx(code::ptx::Registers<'a>),
}

impl<'a> InLanguage<'a> {
    /// The new instructions go to `lines`, and take the source line of the one that they stand `beside`.
    pub fn builder<'e>(&'e mut self, lines: &'e mut Vec<String>, beside: Option<InstrId>) -> Builder<'e, 'a> {
        Builder(match self {
            Self::Mir(function, registers) => {
                let location = beside.and_then(|at| function.instr(at).debug_location());
                Emitter::Mir(code::mir::Emitter { registers, lines, location })
            }
            Self::Ptx(registers) => Emitter::Ptx(code::ptx::Emitter { registers, lines }),
        })
    }

    /// Fails for a register that new code cannot name.
    pub fn class(&self, register: VReg) -> Result<RegClass, Error> {
        match self {
            Self::Mir(_, registers) => registers.class(register),
            Self::Ptx(registers) => registers.class(register),
        }
    }

    pub fn name(&self, register: VReg) -> String {
        match self {
            Self::Mir(..) => register.to_string(),
            Self::Ptx(registers) => registers.name(register),
        }
    }

    pub fn added_registers(&self) -> &[RegClass] {
        match self {
            Self::Mir(_, registers) => &registers.added,
            Self::Ptx(registers) => &registers.added,
        }
    }

    pub fn facts(&self, instr: &Instr) -> Facts {
        match self {
            Self::Mir(function, _) => code::mir::facts(function.instr(instr.id), instr),
            Self::Ptx(registers) => registers.facts(instr),
        }
    }

    pub fn respelled(&self, instr: &Instr, renamings: &[Renaming]) -> Result<String, Error> {
        match self {
            Self::Mir(function, _) => code::mir::respelled(function.instr(instr.id), renamings)
                .ok_or_else(|| Error::refused(format!("`{instr}` ties an input to a result, so both must stay"))),
            Self::Ptx(registers) => Ok(registers.respelled(instr, renamings)),
        }
    }
}
