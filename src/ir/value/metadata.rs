//! What metadata and debug records say of a value.

use super::*;

impl<'c> Value<'c> {
    fn context(self) -> llvm_sys::prelude::LLVMContextRef {
        ffi!(LLVMGetTypeContext(self.type_of().0))
    }

    fn metadata_kind(self, name: &str) -> u32 {
        ffi!(LLVMGetMDKindIDInContext(self.context(), name.as_ptr().cast(), name.len() as u32))
    }

    /// The node of that kind on an instruction, a function or a variable.
    pub fn metadata(self, name: &str) -> Option<Self> {
        let kind = self.metadata_kind(name);
        if self.is_instruction() {
            return Self::new(ffi!(LLVMGetMetadata(self.0, kind)));
        }
        let mut count = 0;
        let entries = (!ffi!(LLVMIsAGlobalObject(self.0)).is_null())
            .then(|| ffi!(LLVMGlobalCopyAllMetadata(self.0, &mut count)))?;
        let index = (0..count as u32).find(|&index| ffi!(LLVMValueMetadataEntriesGetKind(entries, index)) == kind);
        let node = index.map(|index| {
            ffi!(LLVMMetadataAsValue(self.context(), LLVMValueMetadataEntriesGetMetadata(entries, index)))
        });
        ffi!(LLVMDisposeValueMetadataEntries(entries));
        Self::new(node?)
    }

    /// Sets a node of two integers of its own type, as `!range` and `!absolute_symbol` are, on an instruction or a variable.
    pub fn set_bounds(self, name: &str, bits: u32, bounds: [u64; 2]) {
        let integer = ffi!(LLVMIntTypeInContext(self.context(), bits));
        let mut ends = bounds.map(|end| ffi!(LLVMValueAsMetadata(LLVMConstInt(integer, end, 0))));
        let node = ffi!(LLVMMDNodeInContext2(self.context(), ends.as_mut_ptr(), 2));
        if self.is_instruction() {
            ffi!(LLVMSetMetadata(self.0, self.metadata_kind(name), LLVMMetadataAsValue(self.context(), node)));
        } else if self.kind() == Kind::LLVMGlobalVariableValueKind {
            ffi!(LLVMGlobalSetMetadata(self.0, self.metadata_kind(name), node));
        }
    }

    /// The values that the debug records in front of an instruction call whole variables, with their names.
    pub fn variables_before(self) -> Vec<(Self, String)> {
        use llvm_sys::LLVMDbgRecordKind::*;
        let present = |record: llvm_sys::prelude::LLVMDbgRecordRef| Some(record).filter(|record| !record.is_null());
        let first = self.is_instruction().then(|| present(ffi!(LLVMGetFirstDbgRecord(self.0)))).flatten();
        let as_value = |node| Self::new(ffi!(LLVMMetadataAsValue(self.context(), node)));
        let variable = |record| {
            let kind = Some(ffi!(LLVMDbgRecordGetKind(record))).filter(|kind| !matches!(kind, LLVMDbgRecordLabel))?;
            let expression = as_value(ffi!(LLVMDbgVariableRecordGetExpression(record)))?.printed();
            let mut value = Self::new(ffi!(LLVMDbgVariableRecordGetValue(record, 0)))?;
            // The first assignment of a variable that lives in memory has no value, and follows its slot.
            let before = Self::new(ffi!(LLVMGetPreviousInstruction(self.0)));
            if matches!(kind, LLVMDbgRecordAssign)
                && !value.is_instruction()
                && value.kind() != Kind::LLVMArgumentValueKind
            {
                value = before.filter(|slot| {
                    slot.opcode() == Some(Opcode::LLVMAlloca) && slot.metadata("DIAssignID").is_some()
                })?;
            }
            let is_slot = value.opcode() == Some(Opcode::LLVMAlloca) && expression.ends_with("(DW_OP_deref)");
            (is_slot || expression.ends_with("!DIExpression()")).then_some(())?;
            let variable = as_value(ffi!(LLVMDbgVariableRecordGetVariable(record)))?;
            Some((value, variable.operands().into_iter().find_map(Self::string)?))
        };
        std::iter::successors(first, |&record| present(ffi!(LLVMGetNextDbgRecord(record))))
            .filter_map(variable)
            .collect()
    }

    fn string(self) -> Option<String> {
        let mut length = 0;
        let start = ffi!(LLVMGetMDString(self.0, &mut length));
        (!start.is_null()).then(|| String::from_utf8_lossy(ffi!(bytes(start, length as usize))).into_owned())
    }

    /// The file and the line of an instruction in its own function, and not in one that was inlined there.
    pub fn source_line(self) -> Option<(String, u32)> {
        use llvm_sys::debuginfo::*;
        let present = |node: llvm_sys::prelude::LLVMMetadataRef| Some(node).filter(|node| !node.is_null());
        let first = self.is_instruction().then(|| present(ffi!(LLVMInstructionGetDebugLoc(self.0))))?;
        let place = std::iter::successors(first, |&place| present(ffi!(LLVMDILocationGetInlinedAt(place))))
            .take(1024)
            .last()?;
        let (file, mut length) = (present(ffi!(LLVMDIScopeGetFile(LLVMDILocationGetScope(place))))?, 0);
        let start = ffi!(LLVMDIFileGetFilename(file, &mut length));
        let line = Some(ffi!(LLVMDILocationGetLine(place))).filter(|&line| line > 0)?;
        Some((String::from_utf8_lossy(ffi!(bytes(start, length as usize))).into_owned(), line))
    }
}
