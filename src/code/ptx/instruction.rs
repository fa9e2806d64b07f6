//! Fills in the model of one instruction from its opcode and its operands.

use index_vec::IndexVec;
use smallvec::SmallVec;

use super::names::Symbol;
use super::opcodes::{Family, Opcode, Results};
use super::operands::{Form, Name, Operand, Operands};
use super::purity::steady_register;
use crate::code::address_role::AddressRole;
use crate::code::instr::{Instr, Op, Parameter, Purity};
use crate::code::memory::Term;
use crate::mir::VReg;
use crate::ptx::SharedArray;
use crate::target::RegClass;
use crate::target::nvptx::occupancy::Claims;

/// One instruction as it was read.
pub(super) struct ParsedInstr<'s, 'a> {
    pub opcode: &'s Opcode,
    pub operands: &'s Operands<'a>,
    pub guard: Option<VReg>,
    pub classes: &'s IndexVec<VReg, Option<RegClass>>,
    /// The shared arrays that its function declares.
    pub arrays: &'s [SharedArray],
}

impl<'a> ParsedInstr<'_, 'a> {
    /// Fills in all but the memory accesses.
    pub fn decode(&self, instr: &mut Instr) {
        let Self { opcode, operands, .. } = *self;
        self.add_registers(instr);
        let has_number = operands.list.iter().any(|operand| operand.literals > 0);
        instr.has_literal = has_number || !operands.names.is_empty();
        instr.roundings = opcode.roundings[usize::from(has_number)];
        instr.index_role = opcode.index_role;
        let only_aligns = operands.list.last().and_then(Operand::integer).is_some_and(AddressRole::only_aligns);
        instr.address_role = opcode.address_roles[usize::from(only_aligns)];
        instr.is_asynchronous = opcode.is_asynchronous;
        instr.purity = opcode.purity;
        instr.op = self.op().unwrap_or(Op::Other);
        match instr.op {
            // The halves of a word are no registers of their own, so it takes an instruction to get at them.
            Op::Repack if opcode.bytes == 4 && instr.purity.is_movable => instr.purity.remat_cost = Some(1),
            // The model has the values first.
            Op::StoreShared { .. } => instr.uses.rotate_left(1),
            _ => {}
        }
        self.add_names(instr);

        if instr.defs.is_empty() || self.results().iter().any(|result| result.has_selector) {
            instr.purity = Purity::default();
        }
        if let Some(predicate) = self.guard {
            instr.guarded_by(predicate);
            instr.purity = Purity::default();
            if !matches!(instr.op, Op::Branch | Op::Call { .. } | Op::SetUpFrame) {
                instr.op = Op::Other;
            }
        }

        if let Some(operand) = opcode.barrier.and_then(|position| operands.list.get(position)) {
            instr.details_mut().barriers.push(self.term(operand));
        }
        if opcode.claims[0] != Claims::NONE {
            let has_vector_input = operands.list.get(1).is_some_and(|operand| operand.form == Form::Vector);
            instr.details_mut().claims = opcode.claims[usize::from(has_vector_input)];
        }
    }

    /// Returns the operands that the instruction writes, which always come first.
    pub fn results(&self) -> &[Operand] {
        let list = &self.operands.list;
        let count = match self.opcode.results {
            Results::None => 0,
            Results::Leading => list.iter().position(|operand| operand.form == Form::Address).unwrap_or(1),
            Results::Accumulated => 1,
            Results::Returned => usize::from(list.first().is_some_and(|first| first.form == Form::List)),
            Results::Unknown => list.len(),
        };
        &list[..count.min(list.len())]
    }

    fn add_registers(&self, instr: &mut Instr) {
        let registers = &self.operands.registers;
        let results = self.results();
        let written = results.last().map_or(0, |last| last.registers.end);
        for &register in &registers[..written] {
            if !instr.defs.contains(&register) {
                instr.defs.push(register);
            }
        }

        // Writing a part of a register may leave the rest as it was.
        let reads_results = matches!(self.opcode.results, Results::Accumulated | Results::Unknown)
            || results.iter().any(|result| result.has_selector);
        instr.uses = SmallVec::from_slice(if reads_results { registers } else { &registers[written..] });
    }

    /// Returns the value of a plain operand.
    pub fn term(&self, operand: &Operand) -> Term {
        if let Some(register) = self.operands.register(operand) {
            return Term::Register(register);
        }
        if let Some(number) = operand.integer() {
            return Term::Number(number);
        }
        if let [name] = self.operands.names_of(operand)
            && let Some(global) = self.global(name)
            && operand.form == Form::Plain
            && operand.is_simple
            && operand.registers.is_empty()
        {
            return Term::Global(global.into(), operand.number);
        }
        Term::Unknown
    }

    /// Returns the name by which the module knows a variable or a function.
    pub fn global<'n>(&'n self, name: &'n Name<'a>) -> Option<&'n str> {
        match name.symbol {
            Some(Symbol::Shared(index)) => Some(&self.arrays.get(index)?.name),
            None if !name.is_special() => Some(name.stem()),
            _ => None,
        }
    }

    fn bits(&self, register: VReg) -> Option<u64> {
        Some(match self.classes[register]? {
            RegClass::Pred => 1,
            RegClass::B16 => 16,
            class => 32 * u64::from(class.units()),
        })
    }

    fn op(&self) -> Option<Op> {
        let register = |operand: &Operand| self.operands.register(operand);
        Some(match (self.opcode.family, &self.operands.list[..]) {
            (Family::Branch | Family::IndexedBranch | Family::Stop, _) => Op::Branch,
            (Family::Call, _) => self.call(),
            (Family::Move { bits }, [to, from]) => self.movement(bits, to, from)?,
            (Family::CastGlobal, [_, from]) => Op::Copy(self.term(from)),
            (Family::Cast, [_, from]) => Op::Cast(self.term(from)),
            (Family::Resize, [_, from]) => Op::Offset(self.term(from), 0),
            (Family::Add, [_, base, bytes]) => Op::Offset(self.term(base), bytes.integer()?),
            (Family::MultiplyAdd, [_, a, b, c]) => Op::MultiplyAdd(Box::new([a, b, c].map(|input| self.term(input)))),
            (Family::SelectWord, [_, yes, no, predicate]) if (yes.integer()?, no.integer()?) == (1, 0) => {
                register(predicate)?;
                Op::PredicateToWord
            }
            (Family::NotEqual, [predicate, word, zero]) if zero.integer()? == 0 => {
                register(predicate).and(register(word))?;
                Op::WordToPredicate
            }
            (Family::Reload, [value, address]) => {
                Op::LoadShared { offset: address.number, bits: self.bits_of_whole_access(value, address)? }
            }
            (Family::Spill, [address, value]) => {
                Op::StoreShared { offset: address.number, bits: self.bits_of_whole_access(value, address)? }
            }
            _ => return None,
        })
    }

    fn movement(&self, bits: u64, to: &Operand, from: &Operand) -> Option<Op> {
        let is_pair = |operand: &Operand| bits >= 64 && operand.has_only_registers() && operand.registers.len() == 2;
        let is_register = |operand: &Operand| self.operands.register(operand).is_some();
        Some(match (to.form, from.form, self.operands.names_of(from)) {
            (Form::Plain, Form::Plain, [name]) if name.is_special() => match steady_register(name.token.text) {
                Some((_, Some(special))) if from.is_simple && from.literals == 0 => Op::ReadSpecial(special),
                _ => return None,
            },
            (Form::Plain, Form::Plain, _) if is_register(to) => Op::Copy(self.term(from)),
            (Form::Vector, Form::Plain, _) if is_pair(to) && is_register(from) => Op::Split,
            (Form::Plain, Form::Vector, _) if is_pair(from) && is_register(to) => Op::Join,
            (Form::Vector, _, []) | (_, Form::Vector, []) => Op::Repack,
            _ => return None,
        })
    }

    /// Returns the bits of each value, if an access moves different whole registers at a 32-bit register plus a number.
    fn bits_of_whole_access(&self, values: &Operand, address: &Operand) -> Option<u32> {
        let values = match values.form {
            Form::Plain | Form::Vector if values.has_only_registers() => self.operands.registers_of(values),
            _ => return None,
        };
        let bits = self.bits(*values.first()?)?;
        let is_lane =
            |(lane, &value): (usize, &VReg)| self.bits(value) == Some(bits) && !values[..lane].contains(&value);
        let is_whole = values.iter().enumerate().all(is_lane) && values.len() as u64 * bits == 8 * self.opcode.bytes;

        let &[base] = self.operands.registers_of(address) else { return None };
        let is_plain_address = address.form == Form::Address && address.is_simple && address.names.is_empty();
        if is_plain_address && is_whole && self.bits(base)? == 32 { Some(bits as u32) } else { None }
    }

    /// Returns the operand of a call that names the function, or that has the pointer to it.
    fn callee(&self) -> Option<&Operand> {
        self.operands.list.get(self.results().len())
    }

    fn call(&self) -> Op {
        // No special register can be called, so a name with `%` is a function's, even if it is of a copy made just now.
        let callee: Option<Box<str>> = match self.callee().map(|operand| self.operands.names_of(operand)) {
            Some([name]) if name.symbol.is_none() => Some(name.stem().into()),
            _ => None,
        };
        let is_system = matches!(callee.as_deref(), Some("vprintf" | "malloc" | "free" | "__assertfail"));
        Op::Call { callee, is_system }
    }

    /// Records what the names among the operands say about the instruction.
    fn add_names(&self, instr: &mut Instr) {
        let is_load = self.opcode.family == Family::LoadParameter;
        if is_load {
            // Only a kernel's parameters can be reached through a register, and nothing writes those.
            instr.purity = Purity { is_movable: true, remat_cost: Some(0), needs_kernel: true };
        }
        match self.opcode.family {
            // The names of a branch are labels. Those of a call are its callee, its variables and its prototype.
            Family::Branch | Family::IndexedBranch => return,
            Family::Call if instr.defs.is_empty() => return,
            Family::Call => {
                instr.parameter = Some(Parameter::Other);
                return;
            }
            _ => {}
        }

        for name in &self.operands.names {
            if let Some(global) = self.global(name) {
                instr.details_mut().globals.push(global.into());
            }
            match name.symbol {
                Some(Symbol::Parameter(number)) => {
                    instr.parameter =
                        Some(if is_load { Parameter::Loaded(number) } else { Parameter::Addressed(number) });
                    instr.purity.needs_kernel = true;
                }
                Some(Symbol::ReturnValue | Symbol::Passed(_)) => {
                    instr.parameter = Some(Parameter::Other);
                    instr.purity = Purity::default();
                }
                Some(Symbol::Local) => {
                    instr.op = Op::SetUpFrame;
                    instr.purity = Purity::default();
                }
                None if name.is_special() => match (self.opcode.family, steady_register(name.token.text)) {
                    (Family::Move { .. }, Some((cost, _))) if instr.purity.is_movable => {
                        instr.purity.remat_cost = Some(cost);
                    }
                    _ => instr.purity = Purity::default(),
                },
                _ if is_load => instr.purity = Purity::default(),
                _ => {}
            }
        }
    }
}
