//! This file finds how often a loop of machine code runs, by running the instructions of its counter.
//!
//! It follows the code in the order of its addresses, and knows only the few instructions that ptxas counts with. A wrong
//! count can make the search choose a slower build, never a wrong one.

use std::cmp::Ordering;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::encoding::{self, LOAD_GENERIC, LOAD_SHARED, WIDTH_SHIFT};
use super::word::{self, Condition, Form, RZ, TRUE, UNIFORM, Word};

/// A loop that runs longer counts as running this often.
const MOST_TRIPS: u32 = 1024;

// The bits at which an instruction's fields start. A register takes 8 bits, a predicate 3 and a number 32.
const FIRST_INPUT: u32 = 24;
const SECOND_INPUT: u32 = 32;
const THIRD_INPUT: u32 = 64;
const PREDICATE_RESULT: u32 = 81;
const CS2R_SPECIAL_REGISTER: u32 = 72;
const PLOP3_THIRD_INPUT: u32 = 68;

// The flags of arithmetic.
const SECOND_IS_NEGATED: u32 = 63;
const FIRST_IS_NEGATED: u32 = 72;
const ADDS_CARRY: u32 = 74;
const THIRD_IS_NEGATED: u32 = 75;

// The flags and fields of `ISETP`, which combines its comparison with another predicate.
const IS_EXTENDED: u32 = 72;
const IS_SIGNED: u32 = 73;
const COMBINING_OPERATION: u32 = 74;
const TRUE_IF_LESS: u32 = 76;
const TRUE_IF_EQUAL: u32 = 77;
const TRUE_IF_GREATER: u32 = 78;
const COMBINED_PREDICATE: u32 = 87;
/// The value of [`COMBINING_OPERATION`] for `.AND`.
const AND: u32 = 0;

// The other registers that read as zero. From sm_100 on, `URZ` has the number of `RZ`.
const URZ: u32 = 63;
const SRZ: u32 = 255;

/// The part of a function's code that decides one loop's trips.
pub(super) struct Counted<'a> {
    pub code: &'a [Word],
    pub architecture: u32,
    /// The instructions that lead up to the loop, and those from its header to its end.
    pub before: Range<usize>,
    pub body: Range<usize>,
    /// The one branch that can leave the loop, and whether it does so by being taken.
    pub exit: usize,
    pub leaves_if_taken: bool,
    /// Returns whether an instruction is in some other loop, so that it runs an unknown number of times.
    pub is_in_other_loop: &'a dyn Fn(usize) -> bool,
}

impl Counted<'_> {
    /// Returns `None` unless the count is a constant.
    pub fn trips(&self) -> Option<u32> {
        let [condition] = self.code[self.exit].conditions()?[..] else { return None };
        let mut known = Constants { values: FxHashMap::default(), architecture: self.architecture };
        for index in self.before.clone() {
            known.run(self.code[index], (self.is_in_other_loop)(index));
        }

        for trip in 1..MOST_TRIPS {
            for index in self.body.clone() {
                if index == self.exit && known.holds(condition)? == self.leaves_if_taken {
                    return Some(trip);
                }
                known.run(self.code[index], (self.is_in_other_loop)(index));
            }
        }
        Some(MOST_TRIPS)
    }
}

/// The second field says whether it belongs to the uniform datapath.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RegisterOrPredicate {
    Register(u32, bool),
    Predicate(u32, bool),
}

struct Constants {
    values: FxHashMap<RegisterOrPredicate, u32>,
    architecture: u32,
}

impl Constants {
    fn holds(&self, condition: Condition) -> Option<bool> {
        let value = self.values.get(&RegisterOrPredicate::Predicate(condition.predicate, condition.is_uniform))?;
        Some((*value != 0) != condition.is_negated)
    }

    fn run(&mut self, word: Word, is_uncounted: bool) {
        let is_certain = !is_uncounted && word.guard().always_holds();
        let value = if is_certain { self.value_of(word) } else { None };
        let is_uniform = word.is_uniform();

        // Many instructions can write a predicate beside their result, and all name it in the same bits.
        let predicate = RegisterOrPredicate::Predicate(word.bits(PREDICATE_RESULT, 3), is_uniform);
        let (place, width) = match word.result() {
            Some((register, is_uniform)) => {
                (RegisterOrPredicate::Register(register, is_uniform), registers_written(word))
            }
            None => (predicate, 1),
        };
        if may_write_predicate(word) {
            self.values.remove(&predicate);
        }
        if let RegisterOrPredicate::Register(first, is_uniform) = place {
            for register in first..first + width {
                self.values.remove(&RegisterOrPredicate::Register(register, is_uniform));
            }
            if word.opcode() == word::CS2R {
                self.values.extend(value.map(|zero| (RegisterOrPredicate::Register(first + 1, false), zero)));
            }
        }
        self.values.extend(value.map(|value| (place, value)));
    }

    fn register(&self, number: u32, is_uniform: bool) -> Option<u32> {
        let zero = if is_uniform && self.architecture < 100 { URZ } else { RZ };
        if number == zero {
            Some(0)
        } else {
            self.values.get(&RegisterOrPredicate::Register(number, is_uniform)).copied()
        }
    }

    /// Returns what the instruction computes, if that follows from what is known.
    fn value_of(&self, word: Word) -> Option<u32> {
        let is_uniform = word.is_uniform();
        let register = |start: u32| self.register(word.bits(start, 8), is_uniform);
        let number = word.bits(SECOND_INPUT, 32);
        let first = || register(FIRST_INPUT);
        let second = || match word.form() {
            Form::Registers if !word.has(SECOND_IS_NEGATED) => register(SECOND_INPUT),
            Form::ThirdIsNumber => register(THIRD_INPUT),
            Form::SecondIsNumber => Some(number),
            Form::SecondIsUniform if !word.has(SECOND_IS_NEGATED) => self.register(word.bits(SECOND_INPUT, 8), true),
            _ => None,
        };
        let third = || match word.form() {
            Form::ThirdIsNumber => Some(number),
            Form::Other => None,
            _ if word.has(THIRD_IS_NEGATED) => None,
            _ => register(THIRD_INPUT),
        };
        let is_plain_sum = !word.has(FIRST_IS_NEGATED) && !word.has(ADDS_CARRY);

        match if is_uniform { word.opcode() - UNIFORM } else { word.opcode() } {
            word::MOV => second(),
            word::CS2R if word.bits(CS2R_SPECIAL_REGISTER, 8) == SRZ => Some(0),
            word::IADD3 if is_plain_sum => Some(first()?.wrapping_add(second()?).wrapping_add(third()?)),
            word::VIADD | word::HFMA2_MMA if word.form() == Form::SecondIsNumber && is_plain_sum => {
                Some(first()?.wrapping_add(number))
            }
            word::IMAD if is_plain_sum => Some(first()?.wrapping_mul(second()?).wrapping_add(third()?)),
            // ptxas sets a register to a number as 0 × 0 + that number, in halves.
            word::HFMA2 | word::HFMA2_MMA if word.form() == Form::ThirdIsNumber && (first()?, second()?) == (0, 0) => {
                Some(number)
            }
            word::ISETP => compare(word, first()?, second()?).map(u32::from),
            word::PLOP3 if is_copy_of_uniform_predicate(word) => {
                self.values.get(&RegisterOrPredicate::Predicate(word.bits(PLOP3_THIRD_INPUT, 3), true)).copied()
            }
            _ => None,
        }
    }
}

fn compare(word: Word, left: u32, right: u32) -> Option<bool> {
    // The fourth bit of the other predicate negates it.
    let is_alone = word.bits(COMBINING_OPERATION, 2) == AND && word.bits(COMBINED_PREDICATE, 4) == TRUE;
    if word.has(IS_EXTENDED) || !is_alone {
        return None;
    }
    let order = if word.has(IS_SIGNED) { left.cast_signed().cmp(&right.cast_signed()) } else { left.cmp(&right) };
    Some(word.has(match order {
        Ordering::Less => TRUE_IF_LESS,
        Ordering::Equal => TRUE_IF_EQUAL,
        Ordering::Greater => TRUE_IF_GREATER,
    }))
}

/// Recognises `PLOP3.LUT P0, PT, PT, PT, UP0, 0x80, 0x0`, with any predicates for `P0` and `UP0`.
fn is_copy_of_uniform_predicate(word: Word) -> bool {
    // These are the instruction's 27 bits from the third input on, with zeros for the two predicates.
    const COPY: u32 = 0x3f0_f008;
    const PREDICATES: u32 = 0b111 << (PREDICATE_RESULT - THIRD_INPUT) | 0b111 << (PLOP3_THIRD_INPUT - THIRD_INPUT);
    word.bits(THIRD_INPUT, 27) & !PREDICATES == COPY
}

pub(super) fn may_write_predicate(word: Word) -> bool {
    use word::{DSETP, FSETP, HSETP2, IADD3, IMAD_WIDE, ISETP, LEA, LOP3, PLOP3, VOTE};
    [VOTE, FSETP, ISETP, IADD3, LEA, LOP3, PLOP3, IMAD_WIDE, DSETP, HSETP2].contains(&(word.opcode() & !UNIFORM))
}

/// A load may write up to four registers, and `IMAD.WIDE` writes two.
pub(super) fn registers_written(word: Word) -> u32 {
    match word.opcode() {
        LOAD_GENERIC..=LOAD_SHARED | word::ULDC | word::LDCU => {
            encoding::width(word.bits(WIDTH_SHIFT, 3).into()).div_ceil(4)
        }
        opcode if opcode == word::CS2R || word::WRITE_TWO.contains(&opcode) => 2,
        _ => 1,
    }
}
