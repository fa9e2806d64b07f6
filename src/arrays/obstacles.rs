//! Finds the reasons why an array has to stay in local memory.
//!
//! An array can move only if its pointers never hold anything else, and are put to no other use than loads and stores.

use rustc_hash::FxHashSet;

use super::frame::{Base, Line, Step};
use super::model::{Arrays, Call, Holder, Site};
use crate::code::{Effect, Op, Parameter, Term, VReg};
use crate::diagnostic::Named;

const ESCAPES: &str = "its address escapes into memory";
const SHARES_POINTER: &str = "a pointer to it may also point elsewhere";
/// NVIDIA's library reduces a huge angle with this table of the digits of 2/π, and keeps the products in an array.
const TABLE_OF_PI: &str = "__cudart_i2opi";
/// Where that loop is unrolled, the digits are numbers in the code. These are the first, as a signed word.
const DIGITS_OF_PI: &str = "-1560706194";

impl Arrays<'_> {
    /// Returns each object that cannot move, with the reason.
    pub(super) fn obstacles(&self) -> Vec<(usize, String)> {
        let mut obstacles = Vec::new();
        for (member, frame) in self.frames.iter().enumerate() {
            for call in self.calls(member) {
                self.add_obstacles_of_call(member, &call, &mut obstacles);
            }
            for line in &frame.lines {
                let mut involved: Vec<usize> = line.instr.registers().filter_map(|r| self.pointee(member, r)).collect();
                involved.extend(frame.variables_named(line).map(|variable| self.object_at(member, variable, 0)));
                if let Some(Parameter::Loaded(number) | Parameter::Addressed(number)) = line.instr.parameter {
                    involved.extend(self.pointers.get(&Holder::Parameter(member, number)));
                }
                if let Some(reason) = self.misuse(member, line).filter(|_| !involved.is_empty()) {
                    obstacles.extend(involved.into_iter().map(|object| (object, reason.to_owned())));
                }
            }
            for (variable, declared) in frame.variables.iter().enumerate() {
                if frame.variables.iter().filter(|other| other.name == declared.name).count() > 1 {
                    obstacles.push((self.object_at(member, variable, 0), "another variable has its name".into()));
                }
            }
        }
        for site in self.sites.iter().filter(|site| matches!(self.access(site).base, Base::Variable(_))) {
            if !site.is_in_range {
                obstacles.push((site.object, "an access lies outside of it".into()));
            }
        }
        let reason = "it belongs to the slow path of a sine or a cosine, which rarely runs";
        obstacles.extend(slow_paths(self).map(|object| (object, reason.to_owned())));
        obstacles
    }

    /// Returns what is wrong with the line, given that it has to do with an array.
    fn misuse(&self, member: usize, line: &Line<'_>) -> Option<&'static str> {
        let frame = &self.frames[member];
        let is_pointer = |register: &VReg| self.pointee(member, *register).is_some();
        let holds = |operand: &&String| frame.register(line, operand).is_some_and(|register| is_pointer(&register));
        let pointers_read = || line.text.operands.iter().skip(1).filter(holds).count();
        // A register that is spelled in an unusual way would not be counted.
        let is_counted = |register: &VReg| line.text.operands.contains(&frame.code.register_name(*register));
        let is_plain =
            || line.instr.op != Op::SetUpFrame && line.instr.uses.iter().filter(|r| is_pointer(r)).all(is_counted);

        match &line.step {
            Step::SetsUp | Step::Root { .. } | Step::Pass { .. } => None,
            Step::Offset { from, .. } if is_pointer(from) => None,
            Step::Sum { terms, .. } if terms.iter().any(is_pointer) && pointers_read() == 1 && is_plain() => None,
            Step::Select { choices, .. } if choices.iter().all(is_pointer) => None,
            Step::Receive { .. } => match line.instr.parameter {
                Some(Parameter::Loaded(number)) if self.pointers.contains_key(&Holder::Parameter(member, number)) => {
                    None
                }
                _ => Some(SHARES_POINTER),
            },
            Step::Access(_) if line.instr.defs.iter().any(is_pointer) => Some(SHARES_POINTER),
            Step::Access(access) => {
                let is_address =
                    |lane: &String| holds(&lane) || frame.variables.iter().any(|own| lane.contains(&own.name));
                let is_base = |input: &VReg| matches!(access.base, Base::Register(base) if base == *input);
                let reads_other = line.instr.uses.iter().any(|input| is_pointer(input) && !is_base(input));
                (reads_other || access.lanes.iter().any(is_address)).then_some(ESCAPES)
            }
            Step::Offset { .. } | Step::Select { .. } => Some(SHARES_POINTER),
            _ if line.instr.sharing.effect == Effect::Compares => Some("its address is compared"),
            _ if line.instr.parameter.is_some() => Some("its address escapes as a result, or inside a structure"),
            _ if line
                .instr
                .memory()
                .stored
                .iter()
                .any(|term| matches!(term, Term::Register(own) if is_pointer(own))) =>
            {
                Some(ESCAPES)
            }
            _ if line.instr.memory().is_accessed => Some("it is accessed by more than plain loads and stores"),
            _ if line.instr.op != Op::SetUpFrame && !line.instr.uses.iter().any(is_pointer) => Some(SHARES_POINTER),
            _ => Some("its address is used as a number"),
        }
    }

    fn add_obstacles_of_call(&self, member: usize, call: &Call<'_>, obstacles: &mut Vec<(usize, String)>) {
        let passed = |store: &Line<'_>| match store.step {
            Step::Pass { value } => self.pointee(member, value),
            _ => None,
        };
        let Some(callee) = call.callee else {
            let reason = match call.line.instr.callee() {
                Some(name) => format!("its address escapes to {}", Named(name)),
                None => "its address escapes in a call through a pointer".to_owned(),
            };
            let objects = call.arguments.iter().filter_map(|(_, store)| passed(store));
            obstacles.extend(objects.map(|object| (object, reason.clone())));
            return;
        };
        for number in 0..self.frames[callee].function.signature().parameters.len() as u32 {
            let Some(&object) = self.pointers.get(&Holder::Parameter(callee, number)) else { continue };
            let mut stores = call.arguments.iter().filter(|&&(own, _)| own == number).peekable();
            if stores.peek().is_none() || !stores.all(|(_, store)| passed(store).is_some()) {
                let name = Named(&self.frames[callee].code.name);
                obstacles.push((object, format!("{name} is given both its address and other addresses")));
            }
        }
    }
}

/// Returns the objects that are filled from the table of 2/π.
pub(super) fn slow_paths(arrays: &Arrays<'_>) -> impl Iterator<Item = usize> {
    let mut blocks = FxHashSet::default();
    for (member, frame) in arrays.frames.iter().enumerate() {
        // The loop's pointer is set before the loop, so one pass in the order of the flow finds it.
        let mut in_table = frame.code.register_set();
        for &block in &frame.code.cfg.order {
            for instr in &frame.code.blocks[block].instrs {
                let has_address = instr.names().any(|name| name.contains(TABLE_OF_PI))
                    || instr.uses.iter().any(|input| in_table.contains(input.index()));
                if (has_address && instr.memory().is_accessed) || instr.text.contains(DIGITS_OF_PI) {
                    blocks.insert((member, block));
                } else if has_address {
                    in_table.extend(instr.defs.iter().map(|result| result.index()));
                }
            }
        }
    }
    let is_filled = move |site: &&Site| {
        arrays.access(site).is_store
            && blocks.contains(&(site.member, arrays.frames[site.member].lines[site.line].block))
    };
    arrays.sites.iter().filter(is_filled).map(|site| site.object)
}
