//! Finds each call's sequence: the stores of its arguments, the call, and the loads of its results.
//!
//! PTX wants those right beside each other, so nothing may be put between them.

use std::ops::Range;

use super::instruction::ParsedInstr;
use super::names::Symbol;
use super::opcodes::Family;
use super::operands::Form;
use crate::code::instr::{Instr, Op, Parameter, Purity};
use crate::code::sharing::Effect;

#[derive(Default)]
pub(super) struct Sequences {
    /// The instructions that have stored to a call's variables since the last call, each with its variable, and with
    /// whether it is `st.param`.
    stores: Vec<(usize, Symbol, bool)>,
    /// The instructions of each sequence, in order.
    found: Vec<Range<usize>>,
}

impl Sequences {
    /// Takes note of the instruction that follows `earlier`.
    pub fn note(&mut self, source: &ParsedInstr<'_, '_>, earlier: &mut [Instr]) {
        let index = earlier.len();
        let mut symbols = source.operands.names.iter().filter_map(|name| name.symbol);
        let variable = symbols.find(|symbol| matches!(symbol, Symbol::Passed(_)));

        match (source.opcode.family, variable) {
            (Family::Call, _) => {
                self.number_arguments(source, earlier);
                let start = self.stores.first().map_or(index, |&(first, ..)| first);
                self.found.push(start..index + 1);
                self.stores.clear();
            }
            (Family::LoadParameter, Some(_)) if self.stores.is_empty() => {
                if let Some(sequence) = self.found.last_mut() {
                    sequence.end = index + 1;
                }
            }
            (_, Some(variable)) => self.stores.push((index, variable, source.opcode.text.starts_with("st.param"))),
            (_, None) => {}
        }
    }

    fn number_arguments(&self, call: &ParsedInstr<'_, '_>, earlier: &mut [Instr]) {
        let mut inputs = call.operands.list[call.results().len()..].iter();
        let Some(list) = inputs.find(|operand| operand.form == Form::List) else { return };
        let arguments = call.operands.names_of(list);
        for &(store, variable, is_plain) in &self.stores {
            if let Some(number) = arguments.iter().position(|name| name.symbol == Some(variable)) {
                earlier[store].parameter = Some(Parameter::Argument(number as u32));
                if is_plain && earlier[store].sharing.effect == Effect::STORES {
                    earlier[store].sharing.effect = Effect::Passes(number as u32);
                }
            }
        }
    }

    /// Ties the instructions of each sequence together, as far as no branch comes between them.
    pub fn tie(&self, instrs: &mut [Instr]) {
        for sequence in &self.found {
            for index in sequence.clone() {
                instrs[index].purity = Purity::default();
                let is_last = index + 1 == sequence.end;
                instrs[index].holds_next =
                    !is_last && instrs[index..=index + 1].iter().all(|instr| instr.op != Op::Branch);
            }
        }
    }
}
