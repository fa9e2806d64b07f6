//! The editor of a pass that is written for MIR alone.

use std::ops::{Deref, DerefMut};

use super::builder::Builder;
use super::editor::Editor;
use crate::Error;
use crate::analysis::Analysis;
use crate::mir::{BlockId, Function, InstrId};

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

    /// See [`Editor::analysis`].
    pub fn analysis(&self) -> &'a Analysis {
        self.editor.analysis()
    }

    /// See [`Editor::at_start`].
    pub fn at_start(&mut self, block: BlockId) -> Builder<'_, 'a> {
        self.editor.at_start(block)
    }

    /// See [`Editor::at_end`].
    pub fn at_end(&mut self, block: BlockId) -> Builder<'_, 'a> {
        self.editor.at_end(block)
    }

    /// See [`Editor::before`].
    pub fn before(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        self.editor.before(at)
    }

    /// See [`Editor::after`].
    pub fn after(&mut self, at: InstrId) -> Result<Builder<'_, 'a>, Error> {
        self.editor.after(at)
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
