//! What a user implements.

use super::declarations::Declarations;
use super::editor::{Editor, FunctionEditor};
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

    /// Runs in place of [`run`](Self::run) where the input is PTX, which has no MIR to show. The default is to fail.
    fn run_on_ptx(
        &mut self,
        function: &mut Editor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error> {
        let _ = (function, table, module);
        Err(Error::input("the input is PTX, so it has no MIR to run a `MachinePass` on"))
    }

    /// Claims that every original operand still receives its value. Compiling then fails unless the checker proves it.
    fn is_to_be_proved(&self) -> bool {
        false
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

    fn run_on_ptx(
        &mut self,
        function: &mut Editor<'_>,
        table: &mut SharedTable,
        module: &ModuleInfo,
    ) -> Result<(), Error> {
        Pass::run(self, function, table, module)
    }

    fn is_to_be_proved(&self) -> bool {
        self.preserves_values()
    }
}
