//! Where each machine instruction came from: a source line, or else an IR instruction.
//!
//! A module without lines is compiled a second time with made-up ones. And since llc drops the line of an instruction
//! that it sinks, hoists or merges, lost lines are looked up in the code as it was just after instruction selection.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Error;
use crate::explain::Origin;
use crate::ir::{self, DebugInfo};
use crate::mir::{Function, Instr, Module};
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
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
    pub fn gather(session: &Session<'_>, has_lines: bool) -> Result<Self, Error> {
        let input = session.ancestor.filter(|_| has_lines).unwrap_or(session.input);
        if input.is_mir || (!has_lines && session.llc()?.major < BUILDER_LLVM) {
            return Ok(Self::default());
        }
        let module = |source: Source<'_>, stop: &str| {
            let text = session.llc()?.run(source, None, Some(stop))?.text;
            Module::parse(&text).map_err(|error| Error::tool(format!("llc's MIR after {stop}:{error}")))
        };
        if has_lines {
            return Ok(Self { numbered: None, selected: Some(module(input.source(), SELECTION_PASS)?) });
        }
        let numbered = ir::number_lines(&input.bytes, &input.name, &session.triple)?;
        let source = Source { bytes: numbered.ir.as_bytes(), is_mir: false, path: None, user_name: None };
        let (late, early) = rayon::join(|| module(source, &session.stop), || module(source, SELECTION_PASS));
        Ok(Self { numbered: Some((late?, numbered.instructions)), selected: Some(early?) })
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
        let Some(twin) = self.late.0.functions.get(index).filter(|twin| is_same_code(twin, original)) else {
            return vec![Origin::default(); original.code().count()];
        };
        let early = self.early.as_ref().and_then(|(module, debug)| {
            Some((Selected::new(module.functions.get(index).filter(|early| early.name() == twin.name())?), debug))
        });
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
