//! Machine passes of your own.
//!
//! A pass edits one function at a time and records the shared memory that it needs in the side table. It may read
//! the module, as this one does:
//!
//! ```
//! # use regroom::pass::{FunctionEditor, MachinePass, ModuleInfo, SharedTable};
//! # struct Replace(ModuleInfo);
//! # impl MachinePass for Replace {
//! #     fn name(&self) -> &str { "replace" }
//! fn run(&mut self, _: &mut FunctionEditor<'_>, _: &mut SharedTable, module: &ModuleInfo) -> Result<(), regroom::Error> {
//!     self.0 = module.clone();
//!     Ok(())
//! }
//! # }
//! ```
//!
//! It cannot change the module. The same pass does not compile once it asks for the module as `&mut`:
//!
//! ```compile_fail,E0053
//! # use regroom::pass::{FunctionEditor, MachinePass, ModuleInfo, SharedTable};
//! # struct Replace(ModuleInfo);
//! # impl MachinePass for Replace {
//! #     fn name(&self) -> &str { "replace" }
//! fn run(&mut self, _: &mut FunctionEditor<'_>, _: &mut SharedTable, module: &mut ModuleInfo) -> Result<(), regroom::Error> {
//!     self.0 = module.clone();
//!     Ok(())
//! }
//! # }
//! ```

mod builder;
mod declarations;
mod editor;

pub use builder::Builder;
pub use declarations::Declarations;
pub use editor::FunctionEditor;

use crate::Error;
pub use crate::shared::{SharedId, SharedTable};
pub use crate::symbols::{FunctionInfo, ModuleInfo};

/// A transformation of machine functions. Hand it to [`Compiler::compile`](crate::Compiler::compile).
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
}
