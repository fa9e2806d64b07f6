//! This file finds how often a loop of machine code runs, by running the instructions of its counter.
//!
//! It follows the code in the order of its addresses, and knows only the few instructions that ptxas counts with. A wrong
//! count can make the search choose a slower build, never a wrong one.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::word::{self, Condition, Form, TRUE, UNIFORM, Word};

/// A loop that runs longer counts as running this often.
const MOST_TRIPS: u32 = 1024;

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
        let mut known = Known { values: FxHashMap::default(), architecture: self.architecture };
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
enum Place {
    Register(u32, bool),
    Predicate(u32, bool),
}

struct Known {
    values: FxHashMap<Place, u32>,
    architecture: u32,
}

impl Known {
    fn holds(&self, condition: Condition) -> Option<bool> {
        let value = self.values.get(&Place::Predicate(condition.predicate, condition.is_uniform))?;
        Some((*value != 0) != condition.is_negated)
    }

    fn run(&mut self, word: Word, is_uncounted: bool) {
        let is_certain = !is_uncounted && word.guard().always_holds();
        let value = if is_certain { self.value_of(word) } else { None };
        let is_uniform = word.opcode() & 0x180 == UNIFORM;

        // Many instructions can write a predicate beside their result, and all name it in the same bits.
        let predicate = Place::Predicate(word.bits(81, 3), is_uniform);
        let (place, width) = match word.result() {
            Some((register, is_uniform)) => (Place::Register(register, is_uniform), registers_written(word)),
            None => (predicate, 1),
        };
        if may_write_predicate(word) {
            self.values.remove(&predicate);
        }
        if let Place::Register(first, is_uniform) = place {
            for register in first..first + width {
                self.values.remove(&Place::Register(register, is_uniform));
            }
            if word.opcode() == word::CS2R {
                self.values.extend(value.map(|zero| (Place::Register(first + 1, false), zero)));
            }
        }
        self.values.extend(value.map(|value| (place, value)));
    }

    fn register(&self, number: u32, is_uniform: bool) -> Option<u32> {
        let zero = if is_uniform && self.architecture < 100 { 63 } else { 255 };
        if number == zero { Some(0) } else { self.values.get(&Place::Register(number, is_uniform)).copied() }
    }

    /// Returns what the instruction computes, if that follows from what is known.
    fn value_of(&self, word: Word) -> Option<u32> {
        let is_uniform = word.opcode() & 0x180 == UNIFORM;
        let register = |start: u32| self.register(word.bits(start, 8), is_uniform);
        let number = word.bits(32, 32);
        let first = || register(24);
        let second = || match word.form() {
            Form::Registers if !word.has(63) => register(32),
            Form::ThirdIsNumber => register(64),
            Form::SecondIsNumber => Some(number),
            Form::SecondIsUniform if !word.has(63) => self.register(word.bits(32, 8), true),
            _ => None,
        };
        let third = || match word.form() {
            Form::ThirdIsNumber => Some(number),
            Form::Other => None,
            _ if word.has(75) => None,
            _ => register(64),
        };
        let is_plain_sum = !word.has(72) && !word.has(74);

        match if is_uniform { word.opcode() - UNIFORM } else { word.opcode() } {
            word::MOV => second(),
            word::CS2R if word.bits(72, 8) == 255 => Some(0),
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
                self.values.get(&Place::Predicate(word.bits(68, 3), true)).copied()
            }
            _ => None,
        }
    }
}

fn compare(word: Word, left: u32, right: u32) -> Option<bool> {
    let is_extended = word.has(72);
    let is_alone = word.bits(74, 2) == 0 && word.bits(87, 4) == TRUE;
    if is_extended || !is_alone {
        return None;
    }
    let order = if word.has(73) { left.cast_signed().cmp(&right.cast_signed()) } else { left.cmp(&right) };
    // One bit each asks for less, equal and greater.
    Some(word.has(77_u32.wrapping_add_signed(order as i32)))
}

/// Recognises `PLOP3.LUT P0, PT, PT, PT, UP0, 0x80, 0x0`, with any predicates for `P0` and `UP0`.
fn is_copy_of_uniform_predicate(word: Word) -> bool {
    const PREDICATES: u32 = 0b111 << 17 | 0b111 << 4;
    word.bits(64, 27) & !PREDICATES == 0x3f0_f008
}

fn may_write_predicate(word: Word) -> bool {
    const COMPARISONS_AND_LOGIC: [u32; 10] = [0x006, 0x00b, 0x00c, 0x010, 0x011, 0x012, 0x01c, 0x025, 0x02a, 0x034];
    COMPARISONS_AND_LOGIC.contains(&(word.opcode() & !UNIFORM))
}

/// A load may write up to four registers, and `IMAD.WIDE` writes two.
pub(super) fn registers_written(word: Word) -> u32 {
    match word.opcode() {
        0x180..=0x184 | 0x0b9 | 0x1ac => super::encoding::width(word.bits(73, 3).into()).div_ceil(4),
        word::CS2R | 0x025 | 0x028 | 0x029 | 0x02b => 2,
        _ => 1,
    }
}
