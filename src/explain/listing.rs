//! A function as a flat list of instructions and of the values that are live along it.

use std::ops::Range;
use std::sync::Arc;

use index_vec::{IndexVec, index_vec};

use crate::analysis::Analysis;
use crate::ir::Location;
use crate::mir::{Function, Instr, InstrId, VReg};
use crate::target::{RegClass, Target};

/// What is known of where an instruction came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub location: Option<Arc<Location>>,
    /// The IR instruction, in a module without debug information.
    pub ir: Option<String>,
}

/// What the assembly has for one instruction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Printed {
    pub label: Option<String>,
    /// Any number of lines.
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub at: InstrId,
    pub printed: Printed,
    pub origin: Origin,
    pub units: u32,
    /// Predicates or SGPRs, which take no units.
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
    /// Steps, in order.
    pub defs: Vec<u32>,
    pub uses: Vec<u32>,
    /// Points, in order.
    pub ranges: Vec<Range<u32>>,
}

impl Value {
    pub fn is_live_at(&self, point: u32) -> bool {
        self.ranges
            .get(self.ranges.partition_point(|range| range.end <= point))
            .is_some_and(|range| range.start <= point)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub steps: Vec<Step>,
    pub values: Vec<Value>,
    /// Whether the steps are in assembly, and not in MIR.
    pub is_assembly: bool,
}

impl Listing {
    /// `printed` and `origins` have an entry for each instruction but those for debugging. `name` names a register.
    pub fn new(
        function: &Function,
        analysis: &Analysis,
        printed: Option<Vec<Printed>>,
        origins: Vec<Origin>,
        name: impl Fn(VReg) -> String,
        variable: impl Fn(&Instr) -> Option<(String, usize)>,
    ) -> Self {
        let is_assembly = printed.is_some();
        let mut steps = Vec::new();
        let mut touches: IndexVec<VReg, [Vec<u32>; 2]> = index_vec![Default::default(); function.register_bound()];
        let printed = printed.unwrap_or_else(|| as_mir(function));
        for (((at, instr), printed), origin) in function.code().zip(printed).zip(origins) {
            let (step, pressure) = (steps.len() as u32, analysis.pressure(at));
            instr.defs().for_each(|register| touches[analysis.word_of(register)][0].push(step));
            instr.uses().for_each(|register| touches[analysis.word_of(register)][1].push(step));
            let (units, apart) = (pressure.units(), pressure.count(RegClass::Pred) + pressure.count(RegClass::Sgpr));
            let loop_depth = analysis.loop_depth(at.block);
            steps.push(Step { at, printed, origin, units, apart, point: 2 * step + 1, loop_depth });
        }

        // A value that is passed to an inlined function is also its parameter; the caller's name for it says more.
        let mut variables: IndexVec<VReg, Option<(String, usize)>> = index_vec![None; function.register_bound()];
        for (_, instr) in function.instrs().filter(|(_, instr)| instr.is_debug()) {
            let Some(found) = variable(instr) else { continue };
            for register in instr.operands().filter_map(|operand| operand.register()) {
                let known = &mut variables[analysis.word_of(register)];
                *known = known.take().filter(|known| known.1 <= found.1).or_else(|| Some(found.clone()));
            }
        }

        let mut values = Vec::new();
        for (register, ranges) in analysis.live_ranges(function).into_iter_enumerated() {
            let Some(class) = analysis.class(register).filter(|_| !ranges.is_empty()) else { continue };
            let [mut defs, mut uses] = std::mem::take(&mut touches[register]);
            defs.dedup();
            uses.dedup();
            let variable = variables[register].take().map(|(name, _)| name);
            values.push(Value { register, name: name(register), class, variable, defs, uses, ranges });
        }
        choose_sides(&mut steps, &values);
        Self { steps, values, is_assembly }
    }

    /// A value without a variable takes that of the value which it copies, or is called after its parameter.
    pub fn name_copies(&mut self, function: &Function, target: Target) {
        let mut order: Vec<usize> =
            (0..self.values.len()).filter(|&value| self.values[value].defs.len() == 1).collect();
        order.sort_by_key(|&value| self.values[value].defs[0]);
        for value in order {
            let instr = function.instr(self.step(self.values[value].defs[0]).at);
            let copied = || {
                let source = instr.uses().next().filter(|_| target.is_copy(instr))?;
                self.values[self.values.binary_search_by_key(&source, |value| value.register).ok()?].variable.clone()
            };
            let parameter = || target.parameter_read(instr).map(|number| format!("parameter {number}"));
            self.values[value].variable = self.values[value].variable.clone().or_else(copied).or_else(parameter);
        }
    }

    /// The first step at which the most units are live.
    pub fn peak(&self) -> Option<u32> {
        (0..self.steps.len() as u32).min_by_key(|&step| std::cmp::Reverse(self.step(step).units))
    }

    pub fn step(&self, step: u32) -> &Step {
        &self.steps[step as usize]
    }

    /// The definition of `value` to show for a reader at `step`: the nearest one above that has a source line.
    pub fn definition(&self, value: &Value, step: u32) -> Option<u32> {
        let (above, below) = value.defs.split_at(value.defs.partition_point(|&def| def <= step));
        let nearest = || above.iter().rev().chain(below).copied();
        let has_origin = |origin: &Origin| origin.location.is_some() || origin.ir.is_some();
        nearest().find(|&def| has_origin(&self.step(def).origin)).or(nearest().next())
    }
}

fn as_mir(function: &Function) -> Vec<Printed> {
    let mut last_block = None;
    let line = |(at, instr): (InstrId, &Instr)| Printed {
        label: (last_block.replace(at.block) != Some(at.block))
            .then(|| format!("bb.{}", function.block(at.block).number())),
        text: instr.brief(),
    };
    function.code().map(line).collect()
}

fn choose_sides(steps: &mut [Step], values: &[Value]) {
    let mut changes = vec![0_i64; 2 * steps.len() + 1];
    for value in values {
        for range in &value.ranges {
            changes[range.start as usize] += i64::from(value.class.units());
            changes[range.end as usize] -= i64::from(value.class.units());
        }
    }
    for step in steps {
        step.point -= u32::from(changes[step.point as usize] < 0);
    }
}
