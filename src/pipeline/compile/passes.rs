//! This stage runs the passes of a user of the library, on MIR or on PTX.

use std::cell::LazyCell;

use crate::ir::DebugInfo;
use crate::pass::{Context, MachinePass, SourceLine};
use crate::pipeline::machine::Machine;
use crate::pipeline::ptx_input::Parsed;
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;
use crate::target::nvptx::occupancy::{FEWEST_REGISTERS, MOST_REGISTERS};
use crate::{Error, code, ptx};

type Passes<'a, 'b> = &'a mut [&'b mut dyn MachinePass];

/// Returns whether any function changed.
pub(super) fn run_on_mir(
    passes: Passes<'_, '_>,
    machine: &mut Machine,
    table: &mut SharedTable,
) -> Result<bool, Error> {
    let mut changed = false;
    for pass in passes {
        let debug = LazyCell::new(|| DebugInfo::new(machine.module.ir()));
        let mut edited = Vec::new();
        for function in &machine.module.functions {
            let line_of = |instr| {
                let frame = debug.location(instr)?.frames.swap_remove(0);
                Some(SourceLine { file: frame.path.display().to_string(), line: frame.line })
            };
            let lines = || function.code().map(|(_, instr)| line_of(instr)).collect();
            let outcome = Context { table, module: &machine.info, lines: &lines }.run_on_mir(*pass, function);
            edited.push(outcome.map_err(|error| error.within(place(pass.name(), function.name())))?);
        }
        drop(debug);
        changed |= adopt(edited, &mut machine.module.functions);
    }
    Ok(changed)
}

/// Returns whether any function changed.
pub(super) fn run_on_ptx(passes: Passes<'_, '_>, parsed: &mut Parsed, table: &mut SharedTable) -> Result<bool, Error> {
    let mut changed = false;
    for pass in passes.iter_mut().filter_map(|pass| pass.as_portable_pass()) {
        let names = LazyCell::new(|| ptx::SourceNames::of(&parsed.module));
        let mut edited = Vec::new();
        for function in &parsed.module.functions {
            let lines = || {
                let Ok(listed) = code::ptx::listed(function) else { return Vec::new() };
                let line_of = |loc: &Option<usize>| {
                    let [file, line, _] = listed.locs.all[(*loc)?].position;
                    let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
                    Some(SourceLine { file: names.files.get(&file)?.clone(), line })
                };
                listed.loc_indices.iter().map(line_of).collect()
            };
            let outcome = Context { table, module: &parsed.info, lines: &lines }.run_on_ptx(pass, function);
            edited.push(outcome.map_err(|error| error.within(place(pass.name(), &function.name)))?);
        }
        drop(names);
        changed |= adopt(edited, &mut parsed.module.functions);
    }
    Ok(changed)
}

fn place(pass: &str, function: &str) -> String {
    format!("pass `{pass}` on `{function}`")
}

fn adopt<F>(edited: Vec<Option<F>>, functions: &mut [F]) -> bool {
    let mut changed = false;
    for (function, edited) in functions.iter_mut().zip(edited) {
        if let Some(edited) = edited {
            *function = edited;
            changed = true;
        }
    }
    changed
}

/// Checks the register caps that passes have set, and declares their global buffers in the final `assembly`.
pub(super) fn finish(assembly: String, table: &SharedTable, module: &ModuleInfo) -> Result<String, Error> {
    for (kernel, limits) in &table.limits {
        let Some(cap) = limits.registers else { continue };
        let refuse = |reason: &str| Err(Error::refused(format!("cannot cap `{kernel}` at {cap} registers: {reason}")));
        if !module.function(kernel).is_some_and(|function| function.kernel) {
            return refuse("it is not a kernel of the module");
        }
        if !(FEWEST_REGISTERS..=MOST_REGISTERS).contains(&cap) {
            return refuse(&format!("ptxas takes {FEWEST_REGISTERS} to {MOST_REGISTERS}"));
        }
        if ptx::with_instruction(&assembly, "setmaxnreg").contains(kernel.as_str()) {
            return refuse("it uses `setmaxnreg`, so a lower cap could hang it");
        }
    }

    let mut declarations = String::new();
    for (symbol, &bytes) in &table.global_buffers {
        let is_identifier = symbol.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier || bytes == 0 || module.names.contains(symbol) || table.find(symbol).is_some() {
            let rule = "it needs a size, and a name of letters, digits and `_` that the module does not have";
            return Err(Error::refused(format!("cannot add the global buffer `{symbol}`: {rule}")));
        }
        declarations += &format!("\n.visible .global .align 16 .b8 {symbol}[{bytes}];");
    }
    Ok(ptx::with_declarations(assembly, &declarations))
}
