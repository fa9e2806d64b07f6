//! Passes of your own. A [`Pass`] runs on MIR and on PTX, and a [`MachinePass`] reads the MIR itself.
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
mod changes;
mod declarations;
mod editor;
mod in_language;
mod instruction;
mod run;
mod traits;

pub use builder::Builder;
pub use declarations::Declarations;
pub use editor::{Editor, FunctionEditor};
pub use instruction::{Instruction, SourceLine};
pub(crate) use run::{Context, starting_with};
pub use traits::{MachinePass, Pass};

pub use crate::code::{Access, Kind, Space};
pub use crate::shared::{GlobalBuffer, SharedId, SharedTable};
pub use crate::symbols::{FunctionInfo, ModuleInfo};
