//! A [`Term`] is what is known of a value: a small expression over the caller's own values.
//!
//! The *caller* is the function whose launches are being searched for. A term is only a string of bits, without a
//! type, so a structure and the integers that it is passed in can be the same term.

use std::rc::Rc;

use crate::ir::llvm::value::{Opcode, Predicate, Value};

/// A larger expression would tell a reader nothing, and could grow without end.
const MOST_NODES: u32 = 120;

/// The width of a pointer on every host that CUDA and HIP support.
pub(super) const POINTER_BITS: u64 = 64;

/// A stack slot or a global.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Object<'c> {
    pub value: Value<'c>,
    /// The call depth at which a slot was made tells apart the slots of nested calls. It is 0 for a global.
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape<'c> {
    Constant(u64),
    /// Padding, or anything else that nothing has written.
    Undefined,
    Unknown,
    /// A parameter of the caller, or one of its instructions that is not seen through.
    Named(Value<'c>),
    /// An address at a constant number of bytes into an object.
    Address(Object<'c>, i64),
    /// What was at this address when it was read.
    Contents(Term<'c>),
    /// The address `base + index * stride`, where the stride is in bytes.
    Offset {
        base: Term<'c>,
        index: Term<'c>,
        stride: u64,
    },
    Operation(Opcode, Vec<Term<'c>>),
    Comparison(Predicate, Term<'c>, Term<'c>),
    /// The result of a call that is not seen through, with the callee's name and the arguments.
    Call(String, Vec<Term<'c>>),
    /// The bits of a wider term, from this bit on.
    Slice(Term<'c>, u64),
    /// A concatenation, with the lowest bits first.
    Joined(Vec<Term<'c>>),
}

impl<'c> Shape<'c> {
    /// Returns the terms that it is directly made of.
    pub fn parts(&self) -> Vec<&Term<'c>> {
        match self {
            Self::Constant(_) | Self::Undefined | Self::Unknown | Self::Named(_) | Self::Address(..) => Vec::new(),
            Self::Contents(part) | Self::Slice(part, _) => vec![part],
            Self::Offset { base, index, .. } => vec![base, index],
            Self::Comparison(_, left, right) => vec![left, right],
            Self::Operation(_, parts) | Self::Call(_, parts) | Self::Joined(parts) => parts.iter().collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Term<'c> {
    shape: Rc<Shape<'c>>,
    pub bits: u64,
    /// The first value of the caller that is equal to the term. It has no part in comparisons.
    pub origin: Option<Value<'c>>,
    nodes: u32,
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bits == other.bits && (Rc::ptr_eq(&self.shape, &other.shape) || self.shape == other.shape)
    }
}

impl<'c> Term<'c> {
    pub fn new(shape: Shape<'c>, bits: u64) -> Self {
        let nodes = shape.parts().iter().map(|part| part.nodes).fold(1, u32::saturating_add);
        Self { shape: Rc::new(shape), bits, origin: None, nodes }
    }

    pub fn number(value: u64, bits: u64) -> Self {
        Self::new(Shape::Constant(value & mask(bits)), bits)
    }

    pub fn zero(bits: u64) -> Self {
        Self::number(0, bits)
    }

    pub fn unknown(bits: u64) -> Self {
        Self::new(Shape::Unknown, bits)
    }

    pub fn undefined(bits: u64) -> Self {
        Self::new(Shape::Undefined, bits)
    }

    pub fn shape(&self) -> &Shape<'c> {
        &self.shape
    }

    pub fn is_too_large(&self) -> bool {
        self.nodes > MOST_NODES
    }

    pub fn constant(&self) -> Option<u64> {
        if let Shape::Constant(value) = *self.shape { Some(value) } else { None }
    }

    pub fn is_zero(&self) -> bool {
        self.constant() == Some(0)
    }

    /// Returns the object that it points into, with the offset in bytes.
    pub fn address(&self) -> Option<(Object<'c>, i64)> {
        if let Shape::Address(object, offset) = *self.shape { Some((object, offset)) } else { None }
    }

    /// Returns the object whose first byte it points to.
    pub fn start_of_object(&self) -> Option<Object<'c>> {
        if let Shape::Address(object, 0) = *self.shape { Some(object) } else { None }
    }

    /// Returns the object that the term was read from, if nothing more is known of it.
    pub fn read_from(&self) -> Option<Object<'c>> {
        let Shape::Contents(address) = self.shape() else { return None };
        address.address().map(|(object, _)| object)
    }

    /// Returns the term and all terms within it, each before its parts, from left to right.
    pub fn subterms(&self) -> Vec<&Self> {
        let mut subterms = vec![self];
        for part in self.shape.parts() {
            subterms.extend(part.subterms());
        }
        subterms
    }

    /// Returns the most that it can be, as an unsigned number.
    pub fn most(&self) -> Option<u64> {
        match self.shape() {
            Shape::Constant(value) => Some(*value),
            Shape::Operation(Opcode::LLVMSelect, parts) => Some(parts[1].most()?.max(parts[2].most()?)),
            Shape::Operation(Opcode::LLVMZExt, parts) => parts[0].most(),
            _ => None,
        }
    }

    /// Returns the address that is `bytes` further on.
    pub fn plus(&self, bytes: i64) -> Self {
        if bytes == 0 {
            return self.clone();
        }
        match self.shape() {
            Shape::Address(object, offset) => Self::new(Shape::Address(*object, offset.wrapping_add(bytes)), self.bits),
            Shape::Offset { base, index, stride: 1 } if let Some(offset) = index.constant() => {
                base.plus((offset as i64).wrapping_add(bytes))
            }
            _ => {
                let index = Self::number(bytes as u64, 64);
                Self::new(Shape::Offset { base: self.clone(), index, stride: 1 }, self.bits)
            }
        }
    }
}

/// Returns the number whose lowest `bits` bits are set.
pub(super) fn mask(bits: u64) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

/// Reads the lowest `bits` bits of `value` as a signed number.
pub(super) fn signed(value: u64, bits: u64) -> i64 {
    if !(1..64).contains(&bits) {
        return value as i64;
    }
    let unused = 64 - bits;
    ((value << unused) as i64) >> unused
}
