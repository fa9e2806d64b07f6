//! What is known of the arrays of a kernel and its callees.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::frame::{Access, Frame, Line, Step};
use super::set::ArraySet;
use crate::code::{Code, InstrId, Op, Parameter, VReg};
use crate::ptx::Function;

/// A function that may be rewritten, with what it has been decoded as.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub function: &'a Function,
    pub code: &'a Arc<Code>,
}

/// What is reported of an array, and what the search chooses by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Array {
    /// The function whose frame it lies in, and where it starts in its variable.
    pub function: String,
    pub offset: u64,
    /// The bytes that it takes for each thread.
    pub bytes: u64,
    pub index: Index,
    /// How often a thread accesses it, if each loop makes eight trips and no slow path runs.
    pub accesses: f64,
    /// Roughly what moving it saves, less the instructions that this adds, as a share of all instructions.
    pub gain: f64,
    /// Why it has to stay in local memory, if it has to.
    pub obstacle: Option<String>,
    /// The place in the source of the access that `index` is about, if the module has lines.
    pub source: Option<(String, u64)>,
}

/// An array has the last of these that any of its accesses has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Index {
    Constant,
    /// It is known only at run time, but the threads of a warp all have the same.
    Alike,
    Differs,
    /// It differs in a loop, or in as many accesses as an unrolled loop would have.
    DiffersOften,
}

/// A part of a variable, which no pointer to another part reaches.
pub(super) struct Object {
    pub member: usize,
    pub variable: usize,
    pub range: Range<i64>,
    /// The position of its array, unless nothing accesses it.
    pub array: Option<usize>,
}

/// An access to an object, by its function and its line.
pub(super) struct Site {
    pub member: usize,
    pub line: usize,
    pub object: usize,
    /// The offset in the variable, if that is always the same.
    pub offset: Option<i64>,
    /// Whether it is sure to lie within its object.
    pub is_in_range: bool,
}

/// What may hold an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Register(usize, VReg),
    Parameter(usize, u32),
}

pub(crate) struct Arrays<'a> {
    pub(super) frames: Vec<Frame<'a>>,
    pub(super) objects: Vec<Object>,
    /// For each pointer, one of the objects that it points into.
    pub(super) pointers: FxHashMap<Holder, usize>,
    /// The offset in its variable of each pointer that always has the same.
    pub(super) constants: FxHashMap<Holder, i64>,
    pub(super) sites: Vec<Site>,
    pub all: Vec<Array>,
    /// For each array, the function and the instruction that its `source` is to be taken from.
    pub examples: Vec<(usize, InstrId)>,
}

pub(super) struct Call<'a> {
    pub line: &'a Line<'a>,
    /// It is `None` for a function that is no member.
    pub callee: Option<usize>,
    /// The stores to its arguments, each with the argument's number.
    pub arguments: Vec<(u32, &'a Line<'a>)>,
}

impl<'a> Arrays<'a> {
    pub(super) fn members(&self) -> Vec<Member<'a>> {
        self.frames.iter().map(|frame| Member { function: frame.function, code: frame.code }).collect()
    }

    /// Returns the arrays that have an access among the instructions for which `is_wanted` holds.
    ///
    /// It is given the name of a function, and the instruction's position in its text.
    pub fn accessed_at(&self, is_wanted: impl Fn(&str, usize) -> bool) -> ArraySet {
        let sites = self.sites.iter().filter(|site| is_wanted(&self.frames[site.member].code.name, site.line));
        let arrays = sites.filter_map(|site| self.objects[site.object].array);
        arrays.filter(|&array| array < ArraySet::CAPACITY).fold(ArraySet::NONE, ArraySet::with)
    }

    pub(super) fn access(&self, site: &Site) -> &Access {
        let Step::Access(access) = &self.frames[site.member].lines[site.line].step else {
            unreachable!("only an access becomes a site")
        };
        access
    }

    pub(super) fn pointee(&self, member: usize, register: VReg) -> Option<usize> {
        self.pointers.get(&Holder::Register(member, register)).copied()
    }

    pub(super) fn object_at(&self, member: usize, variable: usize, offset: i64) -> usize {
        let after = self.objects.partition_point(|object| {
            (object.member, object.variable, object.range.start) <= (member, variable, offset.max(0))
        });
        after - 1
    }

    pub(super) fn calls(&self, member: usize) -> Vec<Call<'_>> {
        let (mut calls, mut arguments) = (Vec::new(), Vec::new());
        for line in &self.frames[member].lines {
            if let Op::Call { callee, .. } = &line.instr.op {
                let callee = self.frames.iter().position(|frame| Some(frame.code.name.as_str()) == callee.as_deref());
                calls.push(Call { line, callee, arguments: std::mem::take(&mut arguments) });
            } else if let Some(Parameter::Argument(number)) = line.instr.parameter {
                arguments.push((number, line));
            }
        }
        calls
    }
}
