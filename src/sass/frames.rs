//! This file tells why a kernel has a stack frame, from its accesses to local memory that are no spills.
//!
//! A cubin does not describe its frames. But each common cause leaves its own pattern in the code.

use std::collections::BTreeMap;
use std::ops::Range;

use super::attributes;
use super::cubin::Function;
use super::encoding::{self, LocalAccess, WIDTH_SHIFT};
use super::regions;
use super::trips::{may_write_predicate, registers_written};
use super::word::{self, Word};

const CALL_ABS: u32 = 0x143;
const LDC: u32 = 0x182;
/// `sinf` and its kin take their slow path from this argument on.
const LARGE_ANGLE: f32 = 105_615.0;
/// A parameter of at most this many bytes is a number or a pointer.
const WIDEST_SCALAR: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FrameCause {
    /// An array has an index that is known only at run time.
    IndexedArray,
    /// A structure among the kernel's parameters is copied. Those are counted from 1.
    CopiedParameter {
        number: u32,
        bytes: u32,
    },
    /// The kernel calls functions that are not inlined, and they need a frame or get the address of a variable.
    Call,
    /// A variable is volatile, or its address is taken.
    AddressTaken,
    Printf,
    /// A trigonometric function reduces large arguments there.
    SlowPath,
}

/// Returns the causes of a kernel's frame, each with the offsets of the instructions that show it.
pub(crate) fn frame_uses(kernel: &Function, cubin: &[u8], architecture: u32) -> BTreeMap<FrameCause, Vec<u32>> {
    let mut uses: BTreeMap<FrameCause, Vec<u32>> = BTreeMap::new();
    let accesses: Vec<&LocalAccess> = kernel.local_accesses.iter().filter(|access| !access.is_spill).collect();
    if architecture < 70 || accesses.is_empty() {
        return uses;
    }
    let code = Code { kernel, words: kernel.words(cubin), architecture };
    let slow_paths = code.slow_paths();
    let copies = code.copied_parameters(&structures(kernel, cubin));

    let mut unexplained = Vec::new();
    for access in accesses {
        let index = access.offset as usize / word::BYTES;
        let mut slow_paths = slow_paths.iter().filter(|(range, _)| range.contains(&index));
        let (cause, shown_by) = if let Some(&(_, entry)) = slow_paths.next_back() {
            (FrameCause::SlowPath, entry)
        } else if let Some(&cause) = copies.get(&index) {
            (cause, index)
        } else if let Some(call) = code.printf_after(index, access) {
            (FrameCause::Printf, call)
        } else if access.slot.is_none() && code.is_to_own_array(index) {
            (FrameCause::IndexedArray, index)
        } else {
            unexplained.push(access.offset);
            continue;
        };
        uses.entry(cause).or_default().push((shown_by * word::BYTES) as u32);
    }

    // Where copies fill the frame, it is they that are indexed.
    let copied =
        uses.keys().map(|cause| if let FrameCause::CopiedParameter { bytes, .. } = cause { *bytes } else { 0 });
    if copied.sum::<u32>().next_multiple_of(8) >= kernel.frame.max(1) {
        uses.remove(&FrameCause::IndexedArray);
    }
    // Arrays and copies have plain accesses too, such as those that fill them.
    let explains_plain_accesses = uses.keys().any(|cause| *cause < FrameCause::Call);
    if !unexplained.is_empty() && !explains_plain_accesses {
        let first = unexplained[0] as usize / word::BYTES;
        let mut from_there = (first..code.own_end()).chain(0..code.own_end());
        if let Some(call) = from_there.find(|&index| code.calls_users_function(index)) {
            uses.insert(FrameCause::Call, vec![(call * word::BYTES) as u32]);
        } else if uses.is_empty() {
            uses.insert(FrameCause::AddressTaken, unexplained);
        }
    }
    uses
}

/// A parameter that is larger than a scalar.
struct Structure {
    number: u32,
    /// Its bytes in the first bank of constants.
    place: Range<u32>,
}

impl Structure {
    fn bytes(&self) -> u32 {
        self.place.end - self.place.start
    }
}

fn structures(kernel: &Function, cubin: &[u8]) -> Vec<Structure> {
    let attributes = kernel.attributes(cubin);
    let bank = attributes.iter().find(|attribute| attribute.name == attributes::PARAM_CBANK);
    let Some(base) = bank.and_then(|bank| Some(bank.words().get(1)? & 0xffff)) else { return Vec::new() };

    let mut structures = Vec::new();
    for attribute in &attributes {
        let [_, position, size] = attribute.words()[..] else { continue };
        let bytes = match attribute.name {
            attributes::KPARAM_INFO => size >> 18,
            attributes::KPARAM_INFO_V2 => size & 0xffff,
            _ => continue,
        };
        if bytes > WIDEST_SCALAR {
            let start = base + (position >> 16);
            structures.push(Structure { number: (position & 0xffff) + 1, place: start..start + bytes });
        }
    }
    structures
}

struct Code<'a> {
    kernel: &'a Function,
    words: Vec<Word>,
    architecture: u32,
}

impl Code<'_> {
    fn own_end(&self) -> usize {
        self.kernel.subroutines.first().map_or(self.words.len(), |callee| callee.start)
    }

    /// Returns the code of the kernel or of the callee that has the instruction at `index`.
    fn function_at(&self, index: usize) -> Range<usize> {
        let starts = || self.kernel.subroutines.iter().map(|callee| callee.start);
        let start = starts().rfind(|&start| start <= index).unwrap_or(0);
        start..starts().find(|&start| start > index).unwrap_or(self.words.len())
    }

    fn callee_of(&self, index: usize) -> Option<usize> {
        let word = self.words[index];
        word.target(index, self.architecture).filter(|_| word.opcode() == word::CALL_REL)
    }

    fn calls_users_function(&self, index: usize) -> bool {
        let mut callees = self.kernel.subroutines.iter().filter(|callee| !callee.is_internal);
        let is_drivers = |name: &String| name.starts_with("__") || ["vprintf", "malloc", "free"].contains(&&**name);
        let has_callees_apart = !self.kernel.callees.is_empty() || !self.kernel.outside_callees.iter().all(is_drivers);
        (self.words[index].opcode() == CALL_ABS && has_callees_apart)
            || callees.any(|callee| self.callee_of(index) == Some(callee.start))
    }

    fn calls_printf(&self) -> bool {
        self.kernel.outside_callees.iter().any(|callee| callee == "vprintf")
    }

    /// Returns the code that reduces large angles, each piece with the instruction that leads to it.
    fn slow_paths(&self) -> Vec<(Range<usize>, usize)> {
        let mut paths = Vec::new();
        for callee in self.kernel.subroutines.iter().filter(|callee| callee.reduces_angles) {
            let call = (0..self.words.len()).find(|&index| self.callee_of(index) == Some(callee.start));
            paths.push((self.function_at(callee.start), call.unwrap_or(callee.start)));
        }

        // The slow path for floats is inlined, behind a comparison with one particular number.
        let is_test = |word: Word| word.opcode() == word::FSETP && word.bits(32, 32) == LARGE_ANGLE.to_bits();
        let tests: Vec<usize> = (0..self.words.len()).filter(|&index| is_test(self.words[index])).collect();
        for in_function in tests.chunk_by(|&one, &other| self.function_at(one) == self.function_at(other)) {
            let mut entries: Vec<usize> = in_function.iter().flat_map(|&test| self.entries_if_large(test)).collect();
            entries.sort_unstable();
            let is_entry = |index| entries.binary_search(&index).is_ok();
            let function = self.function_at(in_function[0]);
            for block in regions::reached_only_through(&self.words, function, self.architecture, is_entry) {
                let entry = entries.iter().rfind(|&&entry| entry <= block.start).unwrap_or(&block.start);
                paths.push((block.clone(), *entry));
            }
        }
        paths
    }

    /// Returns where each branch that depends on the comparison at `test` goes for a large angle.
    ///
    /// A sine and a cosine of one angle share their comparison.
    fn entries_if_large(&self, test: usize) -> Vec<usize> {
        let predicate = self.words[test].bits(81, 3);
        let is_true_if_large = self.words[test].has(78);
        let mut entries = Vec::new();
        for index in test + 1..self.function_at(test).end {
            let word = self.words[index];
            if word.opcode() == word::BRA && word.guard().predicate == predicate {
                let is_taken_if_large = is_true_if_large != word.guard().is_negated;
                entries.extend(if is_taken_if_large { word.target(index, self.architecture) } else { Some(index + 1) });
            } else if may_write_predicate(word) && word.bits(81, 3) == predicate {
                break;
            }
        }
        entries
    }

    /// Returns the call of printf whose argument the `access` at `index` stores.
    fn printf_after(&self, index: usize, access: &LocalAccess) -> Option<usize> {
        if !access.is_store || !self.calls_printf() {
            return None;
        }
        let is_transfer = |word: Word| matches!(word.opcode(), CALL_ABS | word::BRA | word::BRX | word::RET);
        let next = (index..self.words.len()).find(|&later| is_transfer(self.words[later]))?;
        (access.slot.is_some() && self.words[next].opcode() == CALL_ABS).then_some(next)
    }

    /// Returns whether the access at `index` is to an array of its own function, and not through a pointer from a caller.
    fn is_to_own_array(&self, index: usize) -> bool {
        let function = self.function_at(index);
        let accesses_in = |code: Range<usize>| {
            let is_within = move |access: &&LocalAccess| code.contains(&(access.offset as usize / word::BYTES));
            self.kernel.local_accesses.iter().filter(|access| !access.is_spill).filter(is_within)
        };
        // A function fills what it passes on, and mostly with plain accesses.
        function.start == 0
            || accesses_in(function).any(|access| access.slot.is_some())
            || accesses_in(0..self.own_end()).next().is_none()
    }

    /// Returns the stores that copy one of the `structures` into the frame, by their indices.
    fn copied_parameters(&self, structures: &[Structure]) -> BTreeMap<usize, FrameCause> {
        // A large structure is copied in a loop, whose index hides which one it is.
        let fitting = structures.iter().filter(|structure| structure.bytes() <= self.kernel.frame);
        let largest = fitting.max_by_key(|structure| structure.bytes());

        // The copy is made first thing, so the code is followed as if it had no branches.
        let mut constants: BTreeMap<Register, Constant> = BTreeMap::new();
        let mut stores = Vec::new();
        for (index, &word) in self.words[..self.own_end()].iter().enumerate() {
            if word.opcode() == encoding::STORE_LOCAL {
                match (constants.get(&(word.bits(32, 8), false)), largest) {
                    (Some(&Constant::At(offset)), _) => {
                        stores.push((index, offset, encoding::width(word.bits(WIDTH_SHIFT, 3).into())));
                    }
                    (Some(Constant::Indexed), Some(whole)) => stores.push((index, whole.place.start, whole.bytes())),
                    _ => {}
                }
            } else if let Some((register, is_uniform)) = word.result() {
                let constant = constant_in(word, &constants);
                for part in 0..registers_written(word) {
                    let place = (register + part, is_uniform);
                    match constant {
                        Some(Constant::At(offset)) => constants.insert(place, Constant::At(offset + 4 * part)),
                        Some(Constant::Indexed) => constants.insert(place, Constant::Indexed),
                        None => constants.remove(&place),
                    };
                }
            }
        }

        let mut copies = BTreeMap::new();
        for structure in structures {
            let (number, bytes) = (structure.number, structure.bytes());
            let own = || stores.iter().filter(|(_, offset, _)| structure.place.contains(offset));
            // A few fields may go into an array of the user's. The padding is not copied.
            if 2 * own().map(|&(.., stored)| u64::from(stored)).sum::<u64>() > bytes.into() {
                copies.extend(own().map(|&(index, ..)| (index, FrameCause::CopiedParameter { number, bytes })));
            }
        }
        copies
    }
}

/// A register's number, and whether it is a uniform one.
type Register = (u32, bool);

/// A word of the first bank of constants, which has the parameters.
#[derive(Clone, Copy)]
enum Constant {
    At(u32),
    Indexed,
}

/// Returns the constant that `word` loads or copies.
fn constant_in(word: Word, constants: &BTreeMap<Register, Constant>) -> Option<Constant> {
    let in_first_bank = |constant| (word.bits(54, 5) == 0).then_some(constant);
    let is_copy = word.opcode() == word::MOV || (word.opcode() == word::IMAD && word.bits(24, 8) == word::RZ);
    match (word.opcode(), word.bits(9, 3)) {
        (LDC | word::LDCU, _) if word.bits(24, 8) != word::RZ => in_first_bank(Constant::Indexed),
        (LDC | word::ULDC, _) => in_first_bank(Constant::At(word.bits(38, 16))),
        (word::LDCU, _) => in_first_bank(Constant::At(word.bits(37, 17))),
        _ if !is_copy => None,
        (_, 3 | 5) => in_first_bank(Constant::At(word.bits(38, 16))),
        (_, 6 | 7) => constants.get(&(word.bits(32, 8), true)).copied(),
        (word::MOV, 1) => constants.get(&(word.bits(32, 8), false)).copied(),
        (_, 1) => constants.get(&(word.bits(64, 8), false)).copied(),
        _ => None,
    }
}
