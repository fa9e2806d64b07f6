//! What a user implements.

use super::declarations::Declarations;
use super::editor::Editor;
use super::function_editor::FunctionEditor;
use crate::Error;
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;

/// A transformation of functions, which runs on MIR and on PTX alike. Hand it to [`Compiler::compile`](crate::Compiler::compile).
pub trait Pass {
    /// Returns the name under which its errors are reported.
    fn name(&self) -> &str;

    /// Declares, before codegen, every shared array that it might need. One that never gets a size leaves no trace.
    fn declare(&mut self, module: &ModuleInfo, arrays: &mut Declarations<'_>) {
        let _ = (module, arrays);
    }

    /// Runs once on each function, in the order of the module.
    fn run(&mut self, function: &mut Editor<'_>, table: &mut SharedTable, module: &ModuleInfo) -> Result<(), Error>;

    /// Claims that every original operand still receives its value. Compiling then fails unless the checker proves it.
    fn preserves_values(&self) -> bool {
        false
    }
}

/// A transformation that reads MIR itself, and so cannot run on PTX. Every [`Pass`] is one too.
pub trait MachinePass {
    /// Returns the name under which its errors are reported.
    fn name(&self) -> &str;

    /// Declares, before codegen, every shared array that it might need. One that never gets a size leaves no trace.
    fn declare(&mut self, module: &ModuleInfo, arrays: &mut Declarations<'_>) {
        let _ = (module, arrays);
    }

    /// Runs once on each function, in the order of the module.
    fn run(
        &mut self,
        function: &mut FunctionEditor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error>;

    /// This is how regroom finds the passes that can run on PTX.
    #[doc(hidden)]
    fn as_portable_pass(&mut self) -> Option<&mut dyn Pass> {
        None
    }
}

impl<P: Pass> MachinePass for P {
    fn name(&self) -> &str {
        Pass::name(self)
    }

    fn declare(&mut self, module: &ModuleInfo, arrays: &mut Declarations<'_>) {
        Pass::declare(self, module, arrays);
    }

    fn run(
        &mut self,
        function: &mut FunctionEditor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error> {
        Pass::run(self, function, table, module)
    }

    fn as_portable_pass(&mut self) -> Option<&mut dyn Pass> {
        Some(self)
    }
}
