//! A function as a flat list of instructions and of the values that are live along it.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use index_vec::{IndexVec, index_vec};

use crate::analysis::{Analysis, live_ranges};
use crate::code::{BlockId, Code, InstrId, Op, Parameter, Printed, Term, VReg};
use crate::ir::Location;
use crate::target::RegClass;

/// What is known of where an instruction came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub location: Option<Arc<Location>>,
    /// The IR instruction, in a module without debug information.
    pub ir: Option<String>,
}

/// What a reader is shown for the parts of a function. The model itself has no words for them.
pub(crate) struct Labels<'a> {
    /// This and `origins` have an entry for each instruction but those for debugging.
    pub printed: Vec<Printed>,
    pub origins: Vec<Origin>,
    /// The registers' names, if `printed` is assembly. Otherwise they keep the names that they have in the function.
    pub assembly_names: Option<IndexVec<VReg, String>>,
    /// Returns the variable that a debug instruction describes, and how deeply its function is inlined.
    pub variable: &'a dyn Fn(InstrId) -> Option<(String, usize)>,
}

/// One instruction. Steps are numbered in layout order.
#[derive(Clone, Debug)]
pub(crate) struct ListedInstr {
    pub at: InstrId,
    pub printed: Printed,
    pub origin: Origin,
    pub units: u32,
    /// The number of live predicates or SGPRs, which take no units.
    pub apart: u32,
    /// The side of it at which `units` are live: `2i` before step `i`, or `2i + 1` after it.
    pub point: u32,
    pub loop_depth: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub register: VReg,
    pub name: String,
    pub class: RegClass,
    pub variable: Option<String>,
    /// The steps that write it, in order.
    pub defs: Vec<u32>,
    /// The steps that read it, in order.
    pub uses: Vec<u32>,
    /// The points at which it is live, in order.
    pub ranges: Vec<Range<u32>>,
}

impl Value {
    pub fn is_live_at(&self, point: u32) -> bool {
        let first_to_end_later = self.ranges.partition_point(|range| range.end <= point);
        self.ranges.get(first_to_end_later).is_some_and(|range| range.start <= point)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub steps: Vec<ListedInstr>,
    /// The values are in the order of their registers.
    pub values: Vec<Value>,
    /// Whether the steps are in assembly, and not in MIR.
    pub is_assembly: bool,
}

impl Listing {
    pub fn new(analysis: &Analysis, labels: Labels<'_>) -> Self {
        let values = values(analysis, &labels);
        let is_assembly = labels.assembly_names.is_some();
        let steps = steps(analysis, labels.printed, labels.origins);

        let mut listing = Self { steps, values, is_assembly };
        listing.choose_sides();
        listing.name_copies(&analysis.code);
        listing
    }

    /// Moves each step's point in front of it, if more units are live there than after it.
    fn choose_sides(&mut self) {
        let mut changes = vec![0_i64; 2 * self.steps.len() + 1];
        for value in &self.values {
            for range in &value.ranges {
                changes[range.start as usize] += i64::from(value.class.units());
                changes[range.end as usize] -= i64::from(value.class.units());
            }
        }
        for step in &mut self.steps {
            if changes[step.point as usize] < 0 {
                step.point -= 1;
            }
        }
    }

    /// A value without a variable takes that of the value which it copies, or is called after its parameter.
    fn name_copies(&mut self, code: &Code) {
        let mut unnamed = Vec::new();
        for (index, value) in self.values.iter().enumerate() {
            if let (None, &[definition]) = (&value.variable, &value.defs[..]) {
                unnamed.push((definition, index));
            }
        }
        // In the order of the definitions, a name travels down a whole chain of copies.
        unnamed.sort_unstable();

        for (definition, index) in unnamed {
            let instr = code.instr(self.step(definition).at);
            if let Op::Copy(Term::Register(source)) | Op::Cast(Term::Register(source)) = instr.op {
                self.values[index].variable = self.value_of(source).and_then(|source| source.variable.clone());
            } else if let Some(Parameter::Loaded(number)) = instr.parameter {
                self.values[index].variable = Some(format!("parameter {number}"));
            }
        }
    }

    pub fn value_of(&self, register: VReg) -> Option<&Value> {
        let index = self.values.binary_search_by_key(&register, |value| value.register).ok()?;
        Some(&self.values[index])
    }

    /// Returns the first step at which the most units are live.
    pub fn peak(&self) -> Option<u32> {
        (0..self.steps.len() as u32).min_by_key(|&step| Reverse(self.step(step).units))
    }

    pub fn step(&self, step: u32) -> &ListedInstr {
        &self.steps[step as usize]
    }

    pub fn steps_of(&self, block: BlockId) -> Range<u32> {
        let start = self.steps.partition_point(|step| step.at.block < block);
        let end = self.steps.partition_point(|step| step.at.block <= block);
        start as u32..end as u32
    }

    /// Returns the definition of `value` to show a reader at `step`: the nearest one above that has a source line.
    pub fn definition(&self, value: &Value, step: u32) -> Option<u32> {
        let (above, below) = value.defs.split_at(value.defs.partition_point(|&def| def <= step));
        let nearest = || above.iter().rev().chain(below).copied();
        let has_origin = |origin: &Origin| origin.location.is_some() || origin.ir.is_some();
        nearest().find(|&def| has_origin(&self.step(def).origin)).or(nearest().next())
    }
}

fn steps(analysis: &Analysis, printed: Vec<Printed>, origins: Vec<Origin>) -> Vec<ListedInstr> {
    let mut steps = Vec::new();
    for (((at, _), printed), origin) in analysis.code.placed_instrs().zip(printed).zip(origins) {
        let pressure = analysis.pressure(at);
        steps.push(ListedInstr {
            at,
            printed,
            origin,
            units: pressure.units(),
            apart: pressure.count(RegClass::Pred) + pressure.count(RegClass::Sgpr),
            point: 2 * steps.len() as u32 + 1,
            loop_depth: analysis.loop_depth(at.block),
        });
    }
    steps
}

fn values(analysis: &Analysis, labels: &Labels<'_>) -> Vec<Value> {
    let code = &analysis.code;
    let mut defs: IndexVec<VReg, Vec<u32>> = index_vec![Vec::new(); code.register_bound()];
    let mut uses = defs.clone();
    for (instr, step) in code.instrs().zip(0..) {
        for &register in &instr.defs {
            defs[code.word_of(register)].push(step);
        }
        for &register in &instr.uses {
            uses[code.word_of(register)].push(step);
        }
    }

    let mut variables = variables(code, labels);
    let mut values = Vec::new();
    for (register, ranges) in live_ranges(analysis).into_iter_enumerated() {
        let Some(class) = analysis.class(register) else { continue };
        if ranges.is_empty() {
            continue;
        }
        let name = match &labels.assembly_names {
            Some(names) => names[register].clone(),
            None => code.register_name(register),
        };
        let mut value = Value {
            register,
            name,
            class,
            variable: variables[register].take().map(|(name, _)| name),
            defs: std::mem::take(&mut defs[register]),
            uses: std::mem::take(&mut uses[register]),
            ranges,
        };
        value.defs.dedup();
        value.uses.dedup();
        values.push(value);
    }
    values
}

/// Returns the variable that each register holds, with the depth at which it is inlined.
fn variables(code: &Code, labels: &Labels<'_>) -> IndexVec<VReg, Option<(String, usize)>> {
    let mut variables: IndexVec<VReg, Option<(String, usize)>> = index_vec![None; code.register_bound()];
    for instr in code.blocks.iter().flat_map(|block| &block.instrs) {
        let Op::Debug(registers) = &instr.op else { continue };
        let Some((name, depth)) = (labels.variable)(instr.id) else { continue };
        for &register in registers {
            // A value that is passed to an inlined function is also its parameter; the caller's name for it says more.
            let known = &mut variables[code.word_of(register)];
            if known.as_ref().is_none_or(|(_, known_depth)| depth < *known_depth) {
                *known = Some((name.clone(), depth));
            }
        }
    }
    variables
}
