//! A request says what `regroom compile` is to change, and what it is to write.

use crate::Error;
use crate::search::{Goal, Strategy};
use crate::shared::{SharedTable, SizeRequest};
use crate::symbols::{FunctionInfo, ModuleInfo};

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    pub sizes: Vec<SizeRequest>,
    pub goal: Option<Goal>,
    pub strategy: Strategy,
    pub emit: Emit,
    /// The figures for the host are wanted.
    pub table: bool,
    /// The result is to be analysed beside the input.
    pub compare: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Emit {
    #[default]
    Assembly,
    Mir,
    Object,
    /// This is the module that llc would be given.
    Ir,
}

impl Request {
    /// Returns whether plain llc would do.
    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty() && self.goal.is_none() && self.emit == Emit::Assembly && !self.table && !self.compare
    }

    /// Writes the requested sizes into `table`. `users` returns the kernels that may use an array.
    pub(super) fn apply_sizes<'a>(
        &self,
        info: &'a ModuleInfo,
        table: &mut SharedTable,
        users: impl Fn(&str) -> Vec<&'a FunctionInfo>,
    ) -> Result<(), Error> {
        for size in &self.sizes {
            let array = size.resolve(info)?;
            let name = &array.name;
            if size.size.is_some() && array.external && array.bytes > 0 {
                return Err(Error::refused(format!("cannot resize `{name}`: another module defines it")));
            }
            let id = table.find(name).ok_or_else(|| Error::input(format!("no shared array is named `{name}`")))?;
            size.apply(id, table, || users(name))?;
        }
        Ok(())
    }
}
