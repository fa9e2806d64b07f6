//! These methods of [`Value`] read and write its metadata and its debug records.

use std::ops::Range;

use inkwell::types::IntType;
use inkwell::values::GlobalValue;
use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::{LLVMDbgRecordRef, LLVMMetadataRef};
use llvm_sys::{LLVMDbgRecordKind as RecordKind, LLVMOpcode as Opcode};

use super::ffi::{bytes, lossy, non_null};
use super::handle::Value;

/// Metadata can be cyclic, and no real chain of inlined calls is this long.
const DEEPEST_INLINING: usize = 1024;

/// A metadata node that is attached to a symbol.
struct Attachment {
    kind: u32,
    node: LLVMMetadataRef,
}

/// These methods deal with attached nodes.
impl Value<'_> {
    /// Wraps a node of this value's context as a value.
    fn wrap(self, node: LLVMMetadataRef) -> Option<Self> {
        // SAFETY: every caller passes a node of this value's context.
        Self::new(unsafe { LLVMMetadataAsValue(self.type_of().context().raw(), node) })
    }

    fn symbol_attachments(self) -> Vec<Attachment> {
        if !self.is_global_object() {
            return Vec::new();
        }

        let mut count = 0;
        // SAFETY: the value is a global object.
        let entries = unsafe { LLVMGlobalCopyAllMetadata(self.raw(), &mut count) };
        let attachments = (0..count as u32)
            .map(|index| Attachment {
                // SAFETY: `entries` has `count` elements.
                kind: unsafe { LLVMValueMetadataEntriesGetKind(entries, index) },
                // SAFETY: `entries` has not been freed yet, and the node belongs to the context.
                node: unsafe { LLVMValueMetadataEntriesGetMetadata(entries, index) },
            })
            .collect();
        // SAFETY: the list is ours to free, and nothing points into it.
        unsafe { LLVMDisposeValueMetadataEntries(entries) };
        attachments
    }

    /// Returns the node that is attached under `name` to an instruction, a function or a variable.
    pub fn metadata(self, name: &str) -> Option<Self> {
        let kind = self.type_of().context().get_kind_id(name);
        if self.is_instruction() {
            // SAFETY: the value is an instruction.
            return Self::new(unsafe { LLVMGetMetadata(self.raw(), kind) });
        }
        let attachment = self.symbol_attachments().into_iter().find(|attachment| attachment.kind == kind)?;
        self.wrap(attachment.node)
    }

    /// Gives a variable the attachments of another.
    pub fn copy_metadata_from(self, other: Self) {
        if !self.is_variable() {
            return;
        }
        for Attachment { kind, node } in other.symbol_attachments() {
            // SAFETY: the value is a variable, and the node is attached to a live symbol.
            unsafe { LLVMGlobalSetMetadata(self.raw(), kind, node) };
        }
    }

    /// Attaches a range of such integers, as in `!range` and `!absolute_symbol`, to an instruction or a variable.
    pub fn set_range(self, name: &str, integer: IntType<'_>, range: Range<u64>) {
        let context = integer.get_context();
        let ends = [range.start, range.end].map(|end| integer.const_int(end, false).into());
        let node = context.metadata_node(&ends);

        if let Some(instruction) = self.as_instruction() {
            instruction.set_metadata(node, context.get_kind_id(name)).expect("a pair of integers is a node");
        } else if self.is_variable() {
            // SAFETY: the value is a variable.
            unsafe { GlobalValue::new(self.raw()) }.set_metadata(node, context.get_kind_id(name));
        }
    }

    fn metadata_string(self) -> Option<String> {
        let mut length = 0;
        // SAFETY: a value that is not a string of metadata gives null.
        let start = unsafe { LLVMGetMDString(self.raw(), &mut length) };
        // SAFETY: the context owns the string, which has that length.
        if start.is_null() { None } else { Some(lossy(unsafe { bytes(start, length as usize) })) }
    }
}

/// These methods read debug information.
impl Value<'_> {
    /// Returns the values that the debug records in front of an instruction call whole variables, with their names.
    pub fn variables_before(self) -> Vec<(Self, String)> {
        if !self.is_instruction() {
            return Vec::new();
        }
        // SAFETY: the value is an instruction.
        let first = non_null(unsafe { LLVMGetFirstDbgRecord(self.raw()) });
        // SAFETY: `record` is not null, and the records do not change during the walk.
        let records = std::iter::successors(first, |&record| non_null(unsafe { LLVMGetNextDbgRecord(record) }));
        records.filter_map(|record| self.variable_of(record)).collect()
    }

    /// Reads one of the records in front of this instruction.
    fn variable_of(self, record: LLVMDbgRecordRef) -> Option<(Self, String)> {
        // SAFETY: every record has a kind.
        let kind = unsafe { LLVMDbgRecordGetKind(record) };
        if matches!(kind, RecordKind::LLVMDbgRecordLabel) {
            return None;
        }
        // SAFETY: a record that is not a label describes a variable, and has an expression.
        let expression = self.wrap(unsafe { LLVMDbgVariableRecordGetExpression(record) })?.printed();
        // SAFETY: the record describes a variable, so it may be asked for its first location.
        let mut value = Self::new(unsafe { LLVMDbgVariableRecordGetValue(record, 0) })?;

        // The first assignment of a variable that lives in memory has no value, and follows its slot.
        if matches!(kind, RecordKind::LLVMDbgRecordAssign) && !value.is_runtime_value() {
            // SAFETY: only an instruction has records in front of it.
            value = Self::new(unsafe { LLVMGetPreviousInstruction(self.raw()) })?;
            if !value.has_opcode(Opcode::LLVMAlloca) || value.metadata("DIAssignID").is_none() {
                return None;
            }
        }

        let is_slot = value.has_opcode(Opcode::LLVMAlloca) && expression.ends_with("(DW_OP_deref)");
        let is_whole_variable = is_slot || expression.ends_with("!DIExpression()");
        if !is_whole_variable {
            return None;
        }

        // SAFETY: the record describes a variable.
        let variable = self.wrap(unsafe { LLVMDbgVariableRecordGetVariable(record) })?;
        let name = variable.operands().into_iter().find_map(Self::metadata_string)?;
        Some((value, name))
    }

    /// Returns the file and the line of an instruction in its own function, and not in one that was inlined there.
    pub fn source_line(self) -> Option<(String, u32)> {
        if !self.is_instruction() {
            return None;
        }
        // SAFETY: the value is an instruction.
        let innermost = non_null(unsafe { LLVMInstructionGetDebugLoc(self.raw()) });
        // SAFETY: the walk starts at a location, and ends at the first null.
        let chain =
            std::iter::successors(innermost, |&location| non_null(unsafe { LLVMDILocationGetInlinedAt(location) }));
        let outermost = chain.take(DEEPEST_INLINING).last()?;

        // SAFETY: `outermost` is a location.
        let line = unsafe { LLVMDILocationGetLine(outermost) };
        if line == 0 {
            return None;
        }

        // SAFETY: every location has a scope.
        let file = non_null(unsafe { LLVMDIScopeGetFile(LLVMDILocationGetScope(outermost)) })?;
        let mut length = 0;
        // SAFETY: `file` is the file of a scope, and is not null.
        let start = unsafe { LLVMDIFileGetFilename(file, &mut length) };
        // SAFETY: the context owns the name, which has that length.
        Some((lossy(unsafe { bytes(start, length as usize) }), line))
    }
}
