//! These methods of [`Value`] read and write its metadata and its debug records.

use std::ops::Range;

use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::{LLVMDbgRecordRef, LLVMMetadataRef};
use llvm_sys::{LLVMDbgRecordKind as RecordKind, LLVMOpcode as Opcode};

use super::ffi::{bytes, ffi, lossy, non_null};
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
    fn metadata_kind(self, name: &str) -> u32 {
        ffi!(LLVMGetMDKindIDInContext(self.type_of().context(), name.as_ptr().cast(), name.len() as u32))
    }

    /// Wraps a node of this value's context as a value.
    fn wrap(self, node: LLVMMetadataRef) -> Option<Self> {
        Self::new(ffi!(LLVMMetadataAsValue(self.type_of().context(), node)))
    }

    fn symbol_attachments(self) -> Vec<Attachment> {
        if !self.is_global_object() {
            return Vec::new();
        }

        let mut count = 0;
        let entries = ffi!(LLVMGlobalCopyAllMetadata(self.raw(), &mut count));
        let attachments = (0..count as u32)
            .map(|index| Attachment {
                kind: ffi!(LLVMValueMetadataEntriesGetKind(entries, index)),
                node: ffi!(LLVMValueMetadataEntriesGetMetadata(entries, index)),
            })
            .collect();
        ffi!(LLVMDisposeValueMetadataEntries(entries));
        attachments
    }

    /// Returns the node that is attached under `name` to an instruction, a function or a variable.
    pub fn metadata(self, name: &str) -> Option<Self> {
        let kind = self.metadata_kind(name);
        if self.is_instruction() {
            return Self::new(ffi!(LLVMGetMetadata(self.raw(), kind)));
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
            ffi!(LLVMGlobalSetMetadata(self.raw(), kind, node));
        }
    }

    /// Attaches a range of integers of `bits` bits, as in `!range` and `!absolute_symbol`, to an instruction or a
    /// variable.
    pub fn set_range(self, name: &str, bits: u32, range: Range<u64>) {
        let context = self.type_of().context();
        let integer = ffi!(LLVMIntTypeInContext(context, bits));
        let mut ends = [
            ffi!(LLVMValueAsMetadata(LLVMConstInt(integer, range.start, 0))),
            ffi!(LLVMValueAsMetadata(LLVMConstInt(integer, range.end, 0))),
        ];
        let node = ffi!(LLVMMDNodeInContext2(context, ends.as_mut_ptr(), ends.len()));

        if self.is_instruction() {
            ffi!(LLVMSetMetadata(self.raw(), self.metadata_kind(name), LLVMMetadataAsValue(context, node)));
        } else if self.is_variable() {
            ffi!(LLVMGlobalSetMetadata(self.raw(), self.metadata_kind(name), node));
        }
    }

    fn metadata_string(self) -> Option<String> {
        let mut length = 0;
        let start = ffi!(LLVMGetMDString(self.raw(), &mut length));
        if start.is_null() { None } else { Some(lossy(ffi!(bytes(start, length as usize)))) }
    }
}

/// These methods read debug information.
impl Value<'_> {
    /// Returns the values that the debug records in front of an instruction call whole variables, with their names.
    pub fn variables_before(self) -> Vec<(Self, String)> {
        if !self.is_instruction() {
            return Vec::new();
        }
        let first = non_null(ffi!(LLVMGetFirstDbgRecord(self.raw())));
        let records = std::iter::successors(first, |&record| non_null(ffi!(LLVMGetNextDbgRecord(record))));
        records.filter_map(|record| self.variable_of(record)).collect()
    }

    /// Reads one of the records in front of this instruction.
    fn variable_of(self, record: LLVMDbgRecordRef) -> Option<(Self, String)> {
        let kind = ffi!(LLVMDbgRecordGetKind(record));
        if matches!(kind, RecordKind::LLVMDbgRecordLabel) {
            return None;
        }
        let expression = self.wrap(ffi!(LLVMDbgVariableRecordGetExpression(record)))?.printed();
        let mut value = Self::new(ffi!(LLVMDbgVariableRecordGetValue(record, 0)))?;

        // The first assignment of a variable that lives in memory has no value, and follows its slot.
        if matches!(kind, RecordKind::LLVMDbgRecordAssign) && !value.is_runtime_value() {
            value = Self::new(ffi!(LLVMGetPreviousInstruction(self.raw())))?;
            if !value.has_opcode(Opcode::LLVMAlloca) || value.metadata("DIAssignID").is_none() {
                return None;
            }
        }

        let is_slot = value.has_opcode(Opcode::LLVMAlloca) && expression.ends_with("(DW_OP_deref)");
        let is_whole_variable = is_slot || expression.ends_with("!DIExpression()");
        if !is_whole_variable {
            return None;
        }

        let variable = self.wrap(ffi!(LLVMDbgVariableRecordGetVariable(record)))?;
        let name = variable.operands().into_iter().find_map(Self::metadata_string)?;
        Some((value, name))
    }

    /// Returns the file and the line of an instruction in its own function, and not in one that was inlined there.
    pub fn source_line(self) -> Option<(String, u32)> {
        if !self.is_instruction() {
            return None;
        }
        let innermost = non_null(ffi!(LLVMInstructionGetDebugLoc(self.raw())));
        let chain = std::iter::successors(innermost, |&location| non_null(ffi!(LLVMDILocationGetInlinedAt(location))));
        let outermost = chain.take(DEEPEST_INLINING).last()?;

        let line = ffi!(LLVMDILocationGetLine(outermost));
        if line == 0 {
            return None;
        }

        let file = non_null(ffi!(LLVMDIScopeGetFile(LLVMDILocationGetScope(outermost))))?;
        let mut length = 0;
        let start = ffi!(LLVMDIFileGetFilename(file, &mut length));
        Some((lossy(ffi!(bytes(start, length as usize))), line))
    }
}
