//! The editor of a pass that is written for MIR alone.

use std::ops::{Deref, DerefMut};

use super::editor::Editor;
use crate::mir::Function;

/// A pass's hold on one machine function. It is an [`Editor`] that also shows the MIR itself.
pub struct FunctionEditor<'a> {
    pub(super) function: &'a Function,
    pub(super) editor: Editor<'a>,
}

impl<'a> FunctionEditor<'a> {
    /// Returns the function, without this pass's edits.
    pub fn function(&self) -> &'a Function {
        self.function
    }
}

impl<'a> Deref for FunctionEditor<'a> {
    type Target = Editor<'a>;

    fn deref(&self) -> &Editor<'a> {
        &self.editor
    }
}

impl<'a> DerefMut for FunctionEditor<'a> {
    fn deref_mut(&mut self) -> &mut Editor<'a> {
        &mut self.editor
    }
}
