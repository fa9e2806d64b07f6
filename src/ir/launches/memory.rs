//! What the stack holds at one point.
//!
//! A slot whose address has got out of sight has *escaped*, and any unknown write may change it.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::term::{Object, Shape, Term};

#[derive(Clone, Debug, Default, PartialEq)]
struct Slot<'c> {
    /// By byte offset. They do not overlap.
    pieces: BTreeMap<i64, Term<'c>>,
    /// The bytes between the pieces may have been written.
    is_dirty: bool,
    has_escaped: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Memory<'c>(FxHashMap<Object<'c>, Rc<Slot<'c>>>);

fn end_of(start: i64, piece: &Term<'_>) -> i64 {
    start.saturating_add(piece.bits as i64 / 8)
}

/// Stands for whatever is there now.
fn contents<'c>(object: Object<'c>, offset: i64, bytes: i64) -> Term<'c> {
    Term::new(Shape::Contents(Term::new(Shape::Address(object, offset), 64)), bytes as u64 * 8)
}

impl<'c> Slot<'c> {
    fn read(&self, object: Object<'c>, from: i64, end: i64) -> Term<'c> {
        let gap = |from: i64, end: i64| match self.is_dirty {
            true => contents(object, from, end - from),
            false => Term::new(Shape::Undefined, (end - from) as u64 * 8),
        };
        let (mut parts, mut at) = (Vec::new(), from);
        for (&start, piece) in self.pieces.range(..end).filter(|&(&start, piece)| end_of(start, piece) > from) {
            let (low, high) = (start.max(from), end_of(start, piece).min(end));
            parts.extend([gap(at, low), piece.slice((low - start) as u64 * 8, (high - low) as u64 * 8)]);
            at = high;
        }
        Term::joined(parts.into_iter().chain([gap(at, end)]))
    }
}

impl<'c> Memory<'c> {
    /// The slot begins its life.
    pub fn create(&mut self, object: Object<'c>) {
        self.0.insert(object, Rc::default());
    }

    pub fn leave_frame(&mut self, depth: u32) {
        self.0.retain(|object, _| object.depth < depth);
    }

    fn slot_at(&self, address: &Term<'c>) -> Option<(Object<'c>, i64)> {
        address.address().filter(|(object, offset)| self.0.contains_key(object) && (0..1 << 32).contains(offset))
    }

    pub fn read(&self, address: &Term<'c>, bytes: u64) -> Term<'c> {
        match self.slot_at(address).filter(|_| bytes < 1 << 32) {
            Some((object, offset)) => self.0[&object].read(object, offset, offset + bytes as i64),
            None => Term::new(Shape::Contents(address.clone()), bytes.saturating_mul(8)),
        }
    }

    /// `value` is a whole number of bytes.
    pub fn write(&mut self, address: &Term<'c>, value: Term<'c>) {
        let Some((object, from)) = self.slot_at(address).filter(|_| !value.is_too_large()) else {
            self.escape(&value);
            self.escape(address);
            return self.forget_escaped();
        };
        let Some(slot) = self.0.get_mut(&object).map(Rc::make_mut) else { return };
        let end = end_of(from, &value);
        let overlapping: Vec<_> = slot.pieces.extract_if(..end, |&start, piece| end_of(start, piece) > from).collect();
        for (start, piece) in overlapping {
            let kept = [(start, from), (end, end_of(start, &piece))].into_iter().filter(|(low, high)| low < high);
            slot.pieces
                .extend(kept.map(|(low, high)| (low, piece.slice((low - start) as u64 * 8, (high - low) as u64 * 8))));
        }
        slot.pieces.extend((from < end).then(|| (from, value.clone())));
        if slot.has_escaped {
            self.escape(&value);
        }
    }

    /// Every slot that `term` may point to, and those that they point to.
    pub fn escape(&mut self, term: &Term<'c>) {
        let mut pending = vec![term.clone()];
        while let Some(term) = pending.pop() {
            match &*term.shape {
                Shape::Address(object, _) => {
                    if let Some(slot) = self.0.get_mut(object).filter(|slot| !slot.has_escaped).map(Rc::make_mut) {
                        slot.has_escaped = true;
                        pending.extend(slot.pieces.values().cloned());
                    }
                }
                // The pointers in a slot escaped when they were lost from sight; the slot itself has not.
                Shape::Contents(at) if at.address().is_some() => {}
                shape => pending.extend(shape.parts().into_iter().cloned()),
            }
        }
    }

    pub fn forget_escaped(&mut self) {
        for slot in self.0.values_mut().filter(|slot| slot.has_escaped && !(slot.is_dirty && slot.pieces.is_empty())) {
            *slot = Rc::new(Slot { pieces: BTreeMap::new(), is_dirty: true, has_escaped: true });
        }
    }

    /// Keeps what both paths agree on.
    pub fn join(&mut self, other: &Self) {
        let mut lost = Vec::new();
        for (&object, theirs) in &other.0 {
            let ours = self.0.entry(object).or_insert_with(|| theirs.clone());
            if Rc::ptr_eq(ours, theirs) || ours == theirs {
                continue;
            }
            let mut pieces = BTreeMap::new();
            for (&start, piece) in &ours.pieces {
                let end = end_of(start, piece);
                let common = piece.common(&theirs.read(object, start, end), &contents(object, start, end - start));
                pieces.extend((common != contents(object, start, end - start)).then_some((start, common)));
            }
            let has_escaped = ours.has_escaped || theirs.has_escaped;
            let all = ours.pieces.iter().chain(&theirs.pieces);
            lost.extend(
                all.filter(|&(start, piece)| has_escaped || pieces.get(start) != Some(piece))
                    .map(|(_, piece)| piece.clone()),
            );
            *ours = Rc::new(Slot { pieces, is_dirty: true, has_escaped });
        }
        lost.iter().for_each(|piece| self.escape(piece));
    }
}
