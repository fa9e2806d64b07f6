//! This file finds where each machine instruction came from: a source line, or else an IR instruction.
//!
//! A module without lines is compiled a second time with made-up ones. And since llc drops the line of an instruction
//! that it sinks, hoists or merges, lost lines are looked up in the code as it was just after instruction selection.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::Format;
use super::llvm::IrModule;
use super::machine::Machine;
use super::session::{Session, side_by_side};
use crate::explain::Origin;
use crate::ir::{DebugInfo, Location};
use crate::mir::{Function, Instr, Module};
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::toolchain::{LlcInput, SELECTION_PASS};
use crate::{Error, code};

/// The further runs of llc that origins are read from.
#[derive(Default)]
pub(super) struct Recompiled {
    /// The module at the stop with made-up lines, if it has none of its own.
    numbered: Option<Module>,
    /// The IR instruction that got each of those lines.
    instructions: Option<Vec<String>>,
    /// The module just after instruction selection.
    selected: Option<Module>,
}

impl Recompiled {
    /// Compiles the functions whose names are `needed` again, if their IR is at hand.
    pub fn new(session: &Session, needed: &FxHashSet<&str>, has_lines: bool) -> Result<Self, Error> {
        let input = match &session.ancestor {
            Some(ancestor) if has_lines => ancestor,
            _ => &session.input,
        };
        if Format::of(input) == Format::Mir || session.llc()?.major < BUILDER_LLVM {
            return Ok(Self::default());
        }

        // On AMDGPU, each kernel's LDS is laid out with a view to all the others.
        let is_needed = |name: &str| session.target == Target::Amdgpu || needed.contains(name);
        let extracted = IrModule { input, ..session.llvm() }.extract_functions(&is_needed, !has_lines)?;
        let compile_until = |stop: &str| {
            let text = session.llc()?.run(LlcInput::own_ir(&extracted.ir), None, Some(stop))?.text;
            Module::parse(&text).map_err(|error| Error::tool(format!("llc's MIR after {stop}:{error}")))
        };
        if has_lines {
            return Ok(Self { selected: Some(compile_until(SELECTION_PASS)?), ..Self::default() });
        }

        let (numbered, selected) = side_by_side(|| compile_until(&session.stop), || compile_until(SELECTION_PASS));
        Ok(Self { numbered: Some(numbered?), instructions: extracted.instructions, selected: Some(selected?) })
    }
}

/// A module whose instructions have lines.
struct WithLines<'a> {
    functions: FxHashMap<&'a str, &'a Function>,
    debug: DebugInfo<'a>,
}

impl<'a> WithLines<'a> {
    fn new(module: &'a Module) -> Self {
        let functions = module.functions.iter().map(|function| (function.name(), function)).collect();
        Self { functions, debug: DebugInfo::new(module.ir()) }
    }

    fn function(&self, name: &str) -> Option<&'a Function> {
        self.functions.get(name).copied()
    }
}

pub(super) struct Origins<'a> {
    machine: &'a Machine,
    at_stop: WithLines<'a>,
    after_selection: Option<WithLines<'a>>,
    /// This is there if the lines are made up, and has the IR instruction that got each.
    instructions: Option<&'a [String]>,
}

impl<'a> Origins<'a> {
    pub fn new(machine: &'a Machine, recompiled: &'a Recompiled) -> Self {
        Self {
            machine,
            at_stop: WithLines::new(recompiled.numbered.as_ref().unwrap_or(&machine.module)),
            after_selection: recompiled.selected.as_ref().map(WithLines::new),
            instructions: recompiled.instructions.as_deref(),
        }
    }

    /// Returns the origin of each instruction of the function at `index`, except those for debugging.
    pub fn of(&self, index: usize) -> Vec<Origin> {
        let original = &self.machine.module.functions[index];
        let Some(with_lines) = self.at_stop.function(original.name()).filter(|found| is_same_code(found, original))
        else {
            return vec![Origin::default(); original.code().count()];
        };
        let selected = self.after_selection.as_ref().and_then(|module| Selected::new(module, original.name()));

        // Many instructions share a location, which is then read once.
        let mut locations = FxHashMap::default();
        let mut origins = Vec::new();
        for (_, instr) in with_lines.code() {
            let read = || self.at_stop.debug.location(instr).map(Arc::new);
            let mut location = locations.entry(instr.debug_location()).or_insert_with(read).clone();
            if location.is_none()
                && let Some(selected) = &selected
            {
                location = selected.location_of(instr).map(Arc::new);
            }
            origins.push(self.origin(instr, location));
        }
        origins
    }

    fn origin(&self, instr: &Instr, location: Option<Arc<Location>>) -> Origin {
        let Some(instructions) = self.instructions else { return Origin { location, ir: None } };
        let ir = location.and_then(|location| instructions.get(location.frames[0].line as usize - 1));
        Origin { location: None, ir: ir.filter(|ir| can_become(ir, instr)).cloned() }
    }
}

/// Lines can change what llc generates, and then they say nothing about the original.
fn is_same_code(one: &Function, other: &Function) -> bool {
    let mut pairs = one.code().zip(other.code());
    one.code().count() == other.code().count()
        && pairs.all(|((_, one), (_, other))| one.opcode() == other.opcode() && one.defs().eq(other.defs()))
}

/// llc's own loop counters take the line of the branch or the comparison that they were put next to.
fn can_become(ir: &str, instr: &Instr) -> bool {
    if instr.defs().next().is_none() {
        return true;
    }
    let Some((_, operation)) = ir.split_once(" = ") else { return false };
    code::mir::is_comparison(instr) || !operation.starts_with("icmp ")
}

/// A function just after instruction selection, indexed by what later passes leave alone.
struct Selected<'a> {
    /// A key that several instructions have leads to `None`.
    by_key: FxHashMap<Key<'a>, Option<&'a Instr>>,
    debug: &'a DebugInfo<'a>,
}

/// An opcode, with either the result or the inputs.
type Key<'a> = (&'a str, String);

impl<'a> Selected<'a> {
    fn new(module: &'a WithLines<'a>, name: &str) -> Option<Self> {
        let mut by_key = FxHashMap::default();
        for (_, instr) in module.function(name)?.code() {
            for key in keys(instr) {
                match by_key.entry(key) {
                    Entry::Vacant(entry) => {
                        entry.insert(Some(instr));
                    }
                    Entry::Occupied(mut entry) => *entry.get_mut() = None,
                }
            }
        }
        Some(Self { by_key, debug: &module.debug })
    }

    fn location_of(&self, instr: &'a Instr) -> Option<Location> {
        let earlier = keys(instr).iter().find_map(|key| *self.by_key.get(key)?)?;
        self.debug.location(earlier)
    }
}

/// Returns an instruction's keys, with the better one first. It has none if it has no result.
fn keys(instr: &Instr) -> Vec<Key<'_>> {
    let Some(result) = instr.defs().next() else { return Vec::new() };
    let inputs = instr.operands().filter(|operand| !operand.is_def() && Some(operand.text()) != instr.debug_location());
    let inputs: Vec<&str> = inputs.map(|operand| operand.text()).collect();
    vec![(instr.opcode(), format!("{result} =")), (instr.opcode(), inputs.join(","))]
}
