//! This stage makes the user's own edits to the stopped module: sizes from the command line, passes from the library.

use crate::Error;
use crate::analysis::Analysis;
use crate::pass::{FunctionEditor, MachinePass};
use crate::pipeline::compile::request::Request;
use crate::pipeline::machine::Machine;
use crate::shared::SharedTable;
use crate::target::Target;

pub(super) fn size_arrays(request: &Request, machine: &Machine, table: &mut SharedTable) -> Result<(), Error> {
    if request.sizes.is_empty() {
        return Ok(());
    }
    request.size_arrays(&machine.info, &machine.decode()?, table)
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
