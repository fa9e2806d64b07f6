//! What the user does to the stopped module: sizes from the command line, and passes from the library.

use std::cell::LazyCell;

use crate::Error;
use crate::analysis::Analysis;
use crate::pass::{FunctionEditor, MachinePass};
use crate::pipeline::compile::apply_sizes;
use crate::pipeline::machine::Machine;
use crate::shared::{SharedTable, SizeRequest};
use crate::target::Target;

pub(super) fn size_arrays(sizes: &[SizeRequest], machine: &Machine, table: &mut SharedTable) -> Result<(), Error> {
    let calls = LazyCell::new(|| machine.calls());
    let users = |array: &str| {
        let uses_it =
            |kernel| calls.reachable(kernel).iter().any(|&callee| calls.nodes[callee].globals.contains(array));
        machine.kernels().filter(|(index, _)| uses_it(*index)).map(|(_, kernel)| kernel).collect()
    };
    apply_sizes(sizes, &machine.info, table, users)
}

/// Returns whether any function changed.
pub(super) fn run_passes(
    passes: &mut [&mut dyn MachinePass],
    machine: &mut Machine,
    table: &mut SharedTable,
) -> Result<bool, Error> {
    let mut changed = false;
    for pass in passes {
        for function in &mut machine.module.functions {
            let analysis = Analysis::new(function, Target::Nvptx)?;
            let mut editor = FunctionEditor::new(function, &analysis);
            let outcome = pass.run(&mut editor, table, &machine.info);
            outcome.map_err(|error| error.within(format!("pass `{}` on `{}`", pass.name(), function.name())))?;
            if let Some(edited) = editor.finish() {
                *function = edited;
                function.clear_last_use_marks();
                changed = true;
            }
        }
    }
    Ok(changed)
}
