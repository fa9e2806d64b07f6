//! Finds which parts a function's registers have, and which parts each operand stands for.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use crate::Error;
use crate::code::function::Code;
use crate::code::parts::{Part, Whole};
use crate::mir::{self, Operand, OperandKind, VReg};
use crate::target::RegClass;
use crate::target::amdgpu::{self, Lanes};

/// How a virtual register or a register file is used. A lane is half a word.
#[derive(Clone, Default)]
struct Shape {
    lanes: u32,
    /// Whether an operand names half a word, so that each lane needs a part of its own.
    has_halves: bool,
    /// Whether some of its parts can be written without the others.
    is_written_piecemeal: bool,
    first_part: u32,
}

impl Shape {
    fn parts(&self, lanes: Lanes) -> Range<u32> {
        let lanes_per_part = if self.has_halves { 1 } else { 2 };
        self.first_part + lanes.start / lanes_per_part..self.first_part + lanes.end.div_ceil(lanes_per_part)
    }
}

pub(super) struct Split<'a> {
    function: &'a mir::Function,
    /// The register files whose physical registers count.
    allocated: Vec<RegClass>,
    shapes: BTreeMap<Whole, Shape>,
    pub parts: IndexVec<VReg, Part>,
    /// How many parts belong to wholes that are written piecemeal. They are numbered first.
    pub piecemeal: usize,
}

impl<'a> Split<'a> {
    pub fn new(function: &'a mir::Function) -> Result<Self, Error> {
        let allocated = allocated_files(function);
        let mut split = Self { function, allocated, shapes: BTreeMap::new(), parts: IndexVec::new(), piecemeal: 0 };
        split.find_shapes()?;
        split.number_parts();
        Ok(split)
    }

    /// Returns the lanes that an operand names, if it is a register that counts.
    pub fn lanes(&self, operand: Operand<'_>) -> Option<(Whole, Lanes)> {
        match operand.kind() {
            OperandKind::Virtual(register) => {
                let lanes = amdgpu::lanes(operand.text(), self.function.class_name(register)?)?;
                Some((Whole::Virtual(register), lanes))
            }
            OperandKind::Physical => self.physical_lanes(operand.text()),
            _ => None,
        }
    }

    /// Returns the parts that cover lanes which some operand of the function names.
    pub fn parts_of(&self, whole: Whole, lanes: Lanes) -> impl Iterator<Item = VReg> + Clone + use<> {
        self.shapes[&whole].parts(lanes).map(|part| VReg::new(part as usize))
    }

    /// Returns the physical parts that hold a value when the function starts.
    pub fn written_on_entry(&self) -> FixedBitSet {
        let mut written = FixedBitSet::with_capacity(self.piecemeal);
        for name in self.function.block(Code::ENTRY).live_ins() {
            if let Some((whole, lanes)) = self.physical_lanes(name)
                && let Some(shape) = self.shapes.get(&whole)
            {
                written.extend(shape.parts(lanes.start..lanes.end.min(shape.lanes)).map(|part| part as usize));
            }
        }
        written
    }

    fn physical_lanes(&self, name: &str) -> Option<(Whole, Lanes)> {
        let (class, lanes) = amdgpu::physical_lanes(name)?;
        if self.allocated.contains(&class) { Some((Whole::File(class), lanes)) } else { None }
    }

    fn find_shapes(&mut self) -> Result<(), Error> {
        let function = self.function;
        for operand in function.instrs().flat_map(|(_, instr)| instr.operands()) {
            let Some((whole, lanes)) = self.lanes(operand) else {
                if operand.register().is_some() {
                    return Err(Error::input(format!("`{}` has no lanes `{}`", function.name(), operand.text())));
                }
                continue;
            };
            let declared = operand.register().and_then(|register| amdgpu::lanes("", function.class_name(register)?));
            let end = declared.map_or(lanes.end, |declared| declared.end);

            let shape = self.shapes.entry(whole).or_default();
            shape.lanes = shape.lanes.max(end.next_multiple_of(2));
            shape.has_halves |= lanes.len() == 1;
            shape.is_written_piecemeal |=
                operand.register().is_none() || (operand.is_def() && operand.is_subregister());
        }
        Ok(())
    }

    fn number_parts(&mut self) {
        let mut shapes: Vec<(&Whole, &mut Shape)> = self.shapes.iter_mut().collect();
        shapes.sort_by_key(|(_, shape)| !shape.is_written_piecemeal);
        for (&whole, shape) in shapes {
            shape.first_part = self.parts.len() as u32;
            let siblings = self.parts.len()..shape.parts(0..shape.lanes).end as usize;
            for offset in 0..siblings.len() {
                let mut part = Part { whole, word: offset as u32, siblings: siblings.clone(), other_half: None };
                if shape.has_halves {
                    part.word /= 2;
                    part.other_half = Some(VReg::new(siblings.start + (offset ^ 1)));
                }
                self.parts.push(part);
            }
            if shape.is_written_piecemeal {
                self.piecemeal = self.parts.len();
            }
        }
    }
}

/// Before its turn in allocation, a file's physical registers only carry arguments, and LLVM does not count them.
fn allocated_files(function: &mir::Function) -> Vec<RegClass> {
    let mut has_virtual = false;
    let mut files = Vec::new();
    for operand in function.instrs().flat_map(|(_, instr)| instr.operands()) {
        has_virtual |= operand.register().is_some();
        if operand.is_renamable()
            && let Some((class, _)) = amdgpu::physical_lanes(operand.text())
            && !files.contains(&class)
        {
            files.push(class);
        }
    }
    if has_virtual { files } else { RegClass::FILES.into() }
}
