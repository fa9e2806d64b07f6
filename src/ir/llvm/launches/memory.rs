//! [`Memory`] is what the stack holds at one point of an execution.
//!
//! Only stack slots are modelled. A slot whose address has gone where it cannot be followed has *escaped*. Any write
//! through an unknown pointer, and any unknown call, may change a slot that has escaped, but no other.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::term::{Object, POINTER_BITS, Shape, Term};

/// Larger offsets and lengths are not modelled, so that counting their bits cannot overflow.
const LARGEST_SLOT: u64 = 1 << 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Memory<'c> {
    /// Paths share a slot until one of them changes it.
    slots: FxHashMap<Object<'c>, Rc<StackSlot<'c>>>,
}

impl<'c> Memory<'c> {
    /// Begins the life of a slot, with nothing written to it.
    pub fn create(&mut self, object: Object<'c>) {
        self.slots.insert(object, Rc::default());
    }

    /// Drops the slots of the call at `depth`, and of all calls beneath it.
    pub fn leave_frame(&mut self, depth: u32) {
        self.slots.retain(|object, _| object.depth < depth);
    }

    pub fn read(&self, address: &Term<'c>, bytes: u64) -> Term<'c> {
        if bytes < LARGEST_SLOT
            && let Some((object, offset)) = modelled_address(address)
            && let Some(slot) = self.slots.get(&object)
        {
            return slot.read(object, offset, offset + bytes as i64);
        }
        Term::new(Shape::Contents(address.clone()), bytes.saturating_mul(8))
    }

    /// Writes `value`, which is a whole number of bytes.
    pub fn write(&mut self, address: &Term<'c>, value: &Term<'c>) {
        if !value.is_too_large()
            && let Some((object, offset)) = modelled_address(address)
            && let Some(slot) = self.slots.get_mut(&object)
        {
            Rc::make_mut(slot).write(offset, value);
            if slot.has_escaped {
                self.escape(value);
            }
        } else {
            self.escape(value);
            self.escape(address);
            self.forget_escaped();
        }
    }

    /// Marks as escaped every slot that `term` may point to, and those that they point to.
    pub fn escape(&mut self, term: &Term<'c>) {
        let mut worklist = vec![term.clone()];
        while let Some(term) = worklist.pop() {
            // Reading a slot does not give its address away, and any pointer in it escaped when it was forgotten.
            if term.read_from().is_some() {
                continue;
            }
            worklist.extend(term.shape().parts().into_iter().cloned());

            if let Some((object, _)) = term.address()
                && let Some(slot) = self.slots.get_mut(&object)
                && !slot.has_escaped
            {
                Rc::make_mut(slot).has_escaped = true;
                worklist.extend(slot.pieces.values().cloned());
            }
        }
    }

    /// Forgets the contents of every slot that has escaped, since something may have written to it.
    pub fn forget_escaped(&mut self) {
        for slot in self.slots.values_mut() {
            let is_forgotten = slot.is_dirty && slot.pieces.is_empty();
            if slot.has_escaped && !is_forgotten {
                *slot = Rc::new(StackSlot { pieces: BTreeMap::new(), is_dirty: true, has_escaped: true });
            }
        }
    }

    /// Keeps only what this memory and that of another path agree on.
    pub fn join(&mut self, other: &Self) {
        let mut escaping = Vec::new();
        for (&object, theirs) in &other.slots {
            let ours = self.slots.entry(object).or_insert_with(|| theirs.clone());
            if Rc::ptr_eq(ours, theirs) || ours == theirs {
                continue;
            }

            let common = ours.common(theirs, object);
            // A pointer can no longer be followed once it is forgotten, or is in a slot that has escaped.
            for (start, piece) in ours.pieces.iter().chain(&theirs.pieces) {
                if common.has_escaped || common.pieces.get(start) != Some(piece) {
                    escaping.push(piece.clone());
                }
            }
            *ours = Rc::new(common);
        }

        for piece in &escaping {
            self.escape(piece);
        }
    }
}

/// The contents of one stack slot. All offsets are in bytes.
#[derive(Clone, Debug, Default, PartialEq)]
struct StackSlot<'c> {
    /// Maps an offset to the term that starts there. The pieces do not overlap.
    pieces: BTreeMap<i64, Term<'c>>,
    /// The bytes between the pieces may have been written.
    is_dirty: bool,
    has_escaped: bool,
}

impl<'c> StackSlot<'c> {
    fn read(&self, object: Object<'c>, from: i64, end: i64) -> Term<'c> {
        let mut parts = Vec::new();
        let mut position = from;
        for (&start, piece) in self.pieces.range(..end) {
            let piece_end = end_of(start, piece);
            if piece_end <= from {
                continue;
            }
            let low = start.max(from);
            let high = piece_end.min(end);
            parts.push(self.gap(object, position, low));
            parts.push(byte_slice(piece, low - start, high - start));
            position = high;
        }
        parts.push(self.gap(object, position, end));
        Term::joined(parts)
    }

    /// Returns the term for bytes that no piece covers.
    fn gap(&self, object: Object<'c>, from: i64, end: i64) -> Term<'c> {
        if self.is_dirty { unknown_contents(object, from, end) } else { Term::undefined((end - from) as u64 * 8) }
    }

    fn write(&mut self, from: i64, value: &Term<'c>) {
        let end = end_of(from, value);
        let overlapping: Vec<_> = self.pieces.extract_if(..end, |&start, piece| end_of(start, piece) > from).collect();

        // What sticks out on either side of the new value stays.
        for (start, piece) in overlapping {
            let piece_end = end_of(start, &piece);
            if start < from {
                self.pieces.insert(start, byte_slice(&piece, 0, from - start));
            }
            if end < piece_end {
                self.pieces.insert(end, byte_slice(&piece, end - start, piece_end - start));
            }
        }

        if from < end {
            self.pieces.insert(from, value.clone());
        }
    }

    /// Returns what two versions of the slot of `object` agree on.
    fn common(&self, other: &Self, object: Object<'c>) -> Self {
        let mut pieces = BTreeMap::new();
        for (&start, piece) in &self.pieces {
            let end = end_of(start, piece);
            let unknown = unknown_contents(object, start, end);
            let common = piece.common(&other.read(object, start, end), &unknown);
            if common != unknown {
                pieces.insert(start, common);
            }
        }
        Self { pieces, is_dirty: true, has_escaped: self.has_escaped || other.has_escaped }
    }
}

fn modelled_address<'c>(address: &Term<'c>) -> Option<(Object<'c>, i64)> {
    address.address().filter(|(_, offset)| (0..LARGEST_SLOT as i64).contains(offset))
}

fn end_of(start: i64, piece: &Term<'_>) -> i64 {
    start.saturating_add(piece.bits as i64 / 8)
}

fn byte_slice<'c>(term: &Term<'c>, from: i64, end: i64) -> Term<'c> {
    term.slice(from as u64 * 8, (end - from) as u64 * 8)
}

/// Returns a term that stands for whatever these bytes of `object` hold now.
fn unknown_contents<'c>(object: Object<'c>, from: i64, end: i64) -> Term<'c> {
    let address = Term::new(Shape::Address(object, from), POINTER_BITS);
    Term::new(Shape::Contents(address), (end - from) as u64 * 8)
}
