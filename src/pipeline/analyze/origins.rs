//! Where each machine instruction came from: a source line, or else an IR instruction.
//!
//! A module without lines is compiled a second time with made-up ones. And since llc drops the line of an instruction
//! that it sinks, hoists or merges, lost lines are looked up in the code as it was just after instruction selection.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::explain::Origin;
use crate::ir::{self, DebugInfo};
use crate::mir::{Function, Instr, Module};
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::pipeline::side_by_side;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::toolchain::{SELECTION_PASS, Source};

/// The further runs of llc that origins are read from.
#[derive(Default)]
pub(super) struct Witnesses {
    /// With the IR instruction that got each line.
    numbered: Option<(Module, Vec<String>)>,
    selected: Option<Module>,
}

impl Witnesses {
    pub fn gather(session: &Session<'_>, needed: &FxHashSet<&str>, has_lines: bool) -> Result<Self, Error> {
        let input = session.ancestor.filter(|_| has_lines).unwrap_or(session.input);
        if input.is_mir || session.llc()?.major < BUILDER_LLVM {
            return Ok(Self::default());
        }
        // On AMDGPU, each kernel's LDS is laid out with a view to all the others.
        let is_needed = |name: &str| session.target == Target::Amdgpu || needed.contains(name);
        let witness = ir::extract_functions(input.unread(&session.triple), &is_needed, !has_lines)?;
        let module = |stop: &str| {
            let source = Source { bytes: &witness.ir, is_mir: false, path: None, user_name: None };
            let text = session.llc()?.run(source, None, Some(stop))?.text;
            Module::parse(&text).map_err(|error| Error::tool(format!("llc's MIR after {stop}:{error}")))
        };
        let (late, early) =
            side_by_side(|| (!has_lines).then(|| module(&session.stop)).transpose(), || module(SELECTION_PASS));
        Ok(Self { numbered: late?.zip(witness.instructions), selected: Some(early?) })
    }
}

pub(super) struct Origins<'a> {
    machine: &'a Machine,
    late: (&'a Module, DebugInfo<'a>),
    early: Option<(&'a Module, DebugInfo<'a>)>,
    instructions: Option<&'a [String]>,
}

impl<'a> Origins<'a> {
    pub fn new(machine: &'a Machine, witnesses: &'a Witnesses) -> Self {
        let read = |module: &'a Module| (module, DebugInfo::new(module.ir()));
        let late = read(witnesses.numbered.as_ref().map_or(&machine.module, |(module, _)| module));
        let instructions = witnesses.numbered.as_ref().map(|(_, instructions)| &instructions[..]);
        Self { machine, late, early: witnesses.selected.as_ref().map(read), instructions }
    }

    /// One for each instruction but those for debugging.
    pub fn of(&self, index: usize) -> Vec<Origin> {
        let original = &self.machine.module.functions[index];
        let same_name =
            |module: &'a Module| module.functions.iter().find(|function| function.name() == original.name());
        let Some(twin) = same_name(self.late.0).filter(|twin| is_same_code(twin, original)) else {
            return vec![Origin::default(); original.code().count()];
        };
        let early = self.early.as_ref().and_then(|(module, debug)| Some((Selected::new(same_name(module)?), debug)));
        let mut known = FxHashMap::default();
        let mut origin = |instr: &'a Instr| {
            let location =
                known.entry(instr.debug_location()).or_insert_with(|| self.late.1.location(instr).map(Arc::new));
            let earlier =
                || early.as_ref().and_then(|(selected, debug)| debug.location(selected.find(instr)?)).map(Arc::new);
            match (location.clone().or_else(earlier), self.instructions) {
                (location, None) => Origin { location, ir: None },
                (location, Some(instructions)) => {
                    let ir = location.and_then(|location| instructions.get(location.frames[0].line as usize - 1));
                    Origin { location: None, ir: ir.filter(|ir| can_become(ir, instr)).cloned() }
                }
            }
        };
        twin.code().map(|(_, instr)| origin(instr)).collect()
    }
}

fn is_same_code(one: &Function, other: &Function) -> bool {
    let same = |((_, a), (_, b)): ((_, &Instr), (_, &Instr))| a.opcode() == b.opcode() && a.defs().eq(b.defs());
    one.code().count() == other.code().count() && one.code().zip(other.code()).all(same)
}

/// llc's own loop counters take the line of the branch or the comparison that they were put next to.
fn can_become(ir: &str, instr: &Instr) -> bool {
    let compares = ["SETP", "CMP"].iter().any(|kind| instr.opcode().contains(kind));
    instr.defs().next().is_none()
        || ir.split_once(" = ").is_some_and(|(_, rest)| compares || !rest.starts_with("icmp "))
}

/// A function's instructions by what later passes leave alone: the result, or else the inputs. `None` if ambiguous.
struct Selected<'a>(FxHashMap<(&'a str, String), Option<&'a Instr>>);

impl<'a> Selected<'a> {
    fn keys(instr: &Instr) -> impl Iterator<Item = (&str, String)> {
        let inputs =
            instr.operands().filter(|operand| !operand.is_def() && Some(operand.text()) != instr.debug_location());
        let inputs: Vec<&str> = inputs.map(|operand| operand.text()).collect();
        let keys = instr.defs().next().map(|result| [format!("{result} ="), inputs.join(",")]);
        keys.into_iter().flatten().map(|key| (instr.opcode(), key))
    }

    fn new(function: &'a Function) -> Self {
        let mut found = FxHashMap::default();
        for (_, instr) in function.code() {
            Self::keys(instr)
                .for_each(|key| _ = found.entry(key).and_modify(|known| *known = None).or_insert(Some(instr)));
        }
        Self(found)
    }

    fn find(&self, instr: &'a Instr) -> Option<&'a Instr> {
        Self::keys(instr).find_map(|key| *self.0.get(&key)?)
    }
}
