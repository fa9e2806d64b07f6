//! LLVM's values and types, where inkwell has no way to them or panics on what it does not expect.
//!
//! A handle lives no longer than its context, and nothing in this crate deletes what a handle still names. Where the
//! C API requires a kind of value or type, the method checks for it first.

use std::marker::PhantomData;

use inkwell::module::Module;
use inkwell::targets::TargetData;
use inkwell::types::AsTypeRef;
use inkwell::values::{AnyValueEnum, AsValueRef};
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::target::{LLVMABISizeOfType, LLVMOffsetOfElement, LLVMSizeOfTypeInBits};
pub(super) use llvm_sys::{
    LLVMIntPredicate as Predicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTypeKind as TypeKind,
    LLVMValueKind as Kind,
};

/// Calls the C API under the terms at the top of this file.
macro_rules! ffi {
    ($call:expr) => {
        // SAFETY: the handles are alive, and the caller has checked that they are of the kind that the call needs.
        unsafe { $call }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value<'c>(LLVMValueRef, PhantomData<&'c ()>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type<'c>(LLVMTypeRef, PhantomData<&'c ()>);

/// # Safety
/// `start` is null, or points to `length` bytes that stay as they are for `'a`.
unsafe fn bytes<'a>(start: *const std::ffi::c_char, length: usize) -> &'a [u8] {
    if start.is_null() { &[] } else { ffi!(std::slice::from_raw_parts(start.cast(), length)) }
}

/// Variables, then functions, then aliases.
pub(super) fn symbols<'c>(module: &Module<'c>) -> Vec<Value<'c>> {
    let first_alias = Value::new(ffi!(LLVMGetFirstGlobalAlias(module.as_mut_ptr())));
    let aliases = std::iter::successors(first_alias, |alias| Value::new(ffi!(LLVMGetNextGlobalAlias(alias.0))));
    module.get_globals().map(Value::of).chain(module.get_functions().map(Value::of)).chain(aliases).collect()
}

pub(super) fn definitions<'c>(module: &Module<'c>) -> impl Iterator<Item = Value<'c>> {
    module.get_functions().map(Value::of).filter(|function| !function.is_declaration())
}

impl<'c> Value<'c> {
    fn new(raw: LLVMValueRef) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw, PhantomData))
    }

    pub fn of(value: impl AsValueRef) -> Self {
        Self(value.as_value_ref(), PhantomData)
    }

    pub fn raw(self) -> LLVMValueRef {
        self.0
    }

    /// `None` for the few types that inkwell cannot hold.
    pub fn to_inkwell(self) -> Option<AnyValueEnum<'c>> {
        use TypeKind::*;
        let is_known = matches!(
            self.type_of().kind(),
            LLVMIntegerTypeKind
                | LLVMPointerTypeKind
                | LLVMFloatTypeKind
                | LLVMDoubleTypeKind
                | LLVMHalfTypeKind
                | LLVMStructTypeKind
                | LLVMArrayTypeKind
                | LLVMVectorTypeKind
        );
        is_known.then(|| ffi!(AnyValueEnum::new(self.0)))
    }

    pub fn as_function(self) -> Option<inkwell::values::FunctionValue<'c>> {
        self.is_function().then(|| ffi!(inkwell::values::FunctionValue::new(self.0)))?
    }

    pub fn as_instruction(self) -> Option<inkwell::values::InstructionValue<'c>> {
        self.is_instruction().then(|| ffi!(inkwell::values::InstructionValue::new(self.0)))
    }

    pub fn kind(self) -> Kind {
        ffi!(LLVMGetValueKind(self.0))
    }

    pub fn type_of(self) -> Type<'c> {
        Type(ffi!(LLVMTypeOf(self.0)), PhantomData)
    }

    pub fn name_bytes(self) -> Vec<u8> {
        let mut length = 0;
        let start = ffi!(LLVMGetValueName2(self.0, &mut length));
        ffi!(bytes(start, length)).to_vec()
    }

    pub fn name(self) -> String {
        String::from_utf8_lossy(&self.name_bytes()).into_owned()
    }

    /// LLVM adds a suffix if the name is taken.
    pub fn set_name(self, name: &str) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn is_function(self) -> bool {
        self.kind() == Kind::LLVMFunctionValueKind
    }

    pub fn is_instruction(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind
    }

    pub fn is_symbol(self) -> bool {
        !ffi!(LLVMIsAGlobalValue(self.0)).is_null()
    }

    pub fn is_declaration(self) -> bool {
        self.is_symbol() && ffi!(LLVMIsDeclaration(self.0)) != 0
    }

    pub fn linkage(self) -> Option<Linkage> {
        self.is_symbol().then(|| ffi!(LLVMGetLinkage(self.0)))
    }

    pub fn set_linkage(self, linkage: Linkage) {
        if self.is_symbol() {
            ffi!(LLVMSetLinkage(self.0, linkage));
        }
    }

    pub fn leave_comdat(self) {
        if self.is_function() {
            ffi!(llvm_sys::comdat::LLVMSetComdat(self.0, std::ptr::null_mut()));
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage))
    }

    /// The linker may put another definition in its place.
    pub fn is_replaceable(self) -> bool {
        matches!(self.linkage(), Some(Linkage::LLVMWeakAnyLinkage | Linkage::LLVMLinkOnceAnyLinkage))
    }

    /// What a constant global variable holds.
    pub fn constant_contents(self) -> Option<Self> {
        let is_constant = self.kind() == Kind::LLVMGlobalVariableValueKind && ffi!(LLVMIsGlobalConstant(self.0)) != 0;
        is_constant.then(|| Self::new(ffi!(LLVMGetInitializer(self.0))))?
    }

    /// Of a constant array of bytes, up to its first zero.
    pub fn c_string(self) -> Option<String> {
        let is_string = self.kind() == Kind::LLVMConstantDataArrayValueKind && ffi!(LLVMIsConstantString(self.0)) != 0;
        is_string.then(|| {
            let mut length = 0;
            let start = ffi!(LLVMGetAsString(self.0, &mut length));
            String::from_utf8_lossy(ffi!(bytes(start, length)).split(|&byte| byte == 0).next().unwrap_or(&[]))
                .into_owned()
        })
    }

    /// Of a constant structure, array or vector.
    pub fn element(self, index: u32) -> Option<Self> {
        let is_aggregate = ffi!(LLVMIsConstant(self.0)) != 0 && self.type_of().field_count() > 0;
        is_aggregate.then(|| Self::new(ffi!(LLVMGetAggregateElement(self.0, index))))?
    }

    /// The bits of a constant integer, float or double, zero-extended.
    pub fn constant_bits(self) -> Option<u64> {
        let double = || ffi!(LLVMConstRealGetDouble(self.0, &mut 0));
        match (self.kind(), self.type_of().kind()) {
            (Kind::LLVMConstantIntValueKind, _) if self.type_of().integer_bits()? <= 64 => {
                Some(ffi!(LLVMConstIntGetZExtValue(self.0)))
            }
            (Kind::LLVMConstantFPValueKind, TypeKind::LLVMDoubleTypeKind) => Some(double().to_bits()),
            (Kind::LLVMConstantFPValueKind, TypeKind::LLVMFloatTypeKind) => Some((double() as f32).to_bits().into()),
            _ => None,
        }
    }

    /// Of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        match self.kind() {
            Kind::LLVMInstructionValueKind => Some(ffi!(LLVMGetInstructionOpcode(self.0))),
            Kind::LLVMConstantExprValueKind => Some(ffi!(LLVMGetConstOpcode(self.0))),
            _ => None,
        }
    }

    /// Also of a metadata node, whose missing operands are left out.
    pub fn operands(self) -> Vec<Self> {
        let count =
            if self.is_node() || !ffi!(LLVMIsAUser(self.0)).is_null() { ffi!(LLVMGetNumOperands(self.0)) } else { 0 };
        (0..count as u32).filter_map(|index| Self::new(ffi!(LLVMGetOperand(self.0, index)))).collect()
    }

    fn is_node(self) -> bool {
        !ffi!(LLVMIsAMDNode(self.0)).is_null()
    }

    pub fn users(self) -> Vec<Self> {
        let next =
            |&found: &llvm_sys::prelude::LLVMUseRef| Some(ffi!(LLVMGetNextUse(found))).filter(|next| !next.is_null());
        let first = Some(ffi!(LLVMGetFirstUse(self.0))).filter(|first| !first.is_null());
        std::iter::successors(first, next).filter_map(|found| Self::new(ffi!(LLVMGetUser(found)))).collect()
    }

    /// The instructions that name it, directly or inside constant expressions.
    pub fn instruction_users(self) -> Vec<Self> {
        let (mut found, mut pending, mut seen) = (Vec::new(), self.users(), rustc_hash::FxHashSet::default());
        while let Some(user) = pending.pop() {
            if user.is_instruction() {
                found.push(user);
            } else if !user.is_symbol() && seen.insert(user) {
                pending.extend(user.users());
            }
        }
        found
    }

    /// The function of an instruction.
    pub fn function(self) -> Option<Self> {
        let block = self.is_instruction().then(|| ffi!(LLVMGetInstructionParent(self.0)))?;
        Self::new(ffi!(LLVMGetBasicBlockParent(block)))
    }

    pub fn parameters(self) -> Vec<Self> {
        let count = if self.is_function() { ffi!(LLVMCountParams(self.0)) } else { 0 };
        (0..count).filter_map(|index| Self::new(ffi!(LLVMGetParam(self.0, index)))).collect()
    }

    pub fn blocks(self) -> Vec<Self> {
        let blocks = self.as_function().into_iter().flat_map(|function| function.get_basic_blocks());
        blocks.filter_map(|block| Self::new(ffi!(LLVMBasicBlockAsValue(block.as_mut_ptr())))).collect()
    }

    /// Of a block, or of a whole function.
    pub fn instructions(self) -> Vec<Self> {
        if self.kind() != Kind::LLVMBasicBlockValueKind {
            return self.blocks().into_iter().flat_map(Self::instructions).collect();
        }
        let first = Self::new(ffi!(LLVMGetFirstInstruction(LLVMValueAsBasicBlock(self.0))));
        std::iter::successors(first, |instruction| Self::new(ffi!(LLVMGetNextInstruction(instruction.0)))).collect()
    }

    /// Of a terminator.
    pub fn successors(self) -> Vec<Self> {
        let count = if ffi!(LLVMIsATerminatorInst(self.0)).is_null() { 0 } else { ffi!(LLVMGetNumSuccessors(self.0)) };
        (0..count).filter_map(|index| Self::new(ffi!(LLVMBasicBlockAsValue(LLVMGetSuccessor(self.0, index))))).collect()
    }

    /// Of a conditional branch.
    pub fn condition(self) -> Option<Self> {
        let is_conditional = self.opcode() == Some(Opcode::LLVMBr) && ffi!(LLVMIsConditional(self.0)) != 0;
        is_conditional.then(|| Self::new(ffi!(LLVMGetCondition(self.0))))?
    }

    /// What a phi takes from `block`.
    pub fn incoming(self, block: Self) -> Option<Self> {
        let count = if self.opcode() == Some(Opcode::LLVMPHI) { ffi!(LLVMCountIncoming(self.0)) } else { 0 };
        let index =
            (0..count).find(|&index| ffi!(LLVMBasicBlockAsValue(LLVMGetIncomingBlock(self.0, index))) == block.0)?;
        Self::new(ffi!(LLVMGetIncomingValue(self.0, index)))
    }

    pub fn is_call(self) -> bool {
        matches!(self.opcode(), Some(Opcode::LLVMCall | Opcode::LLVMInvoke))
    }

    pub fn callee(self) -> Option<Self> {
        self.is_call().then(|| Self::new(ffi!(LLVMGetCalledValue(self.0))))?
    }

    pub fn arguments(self) -> Vec<Self> {
        let count = if self.is_call() { ffi!(LLVMGetNumArgOperands(self.0)) } else { 0 };
        self.operands().into_iter().take(count as usize).collect()
    }

    fn argument_attribute(self, argument: usize, name: &str) -> Option<llvm_sys::prelude::LLVMAttributeRef> {
        let (index, kind) = (argument as u32 + 1, inkwell::attributes::Attribute::get_named_enum_kind_id(name));
        self.is_call().then(|| ffi!(LLVMGetCallSiteEnumAttribute(self.0, index, kind))).filter(|found| !found.is_null())
    }

    pub fn argument_has(self, argument: usize, attribute: &str) -> bool {
        self.argument_attribute(argument, attribute).is_some()
    }

    /// The type of an argument that is passed as a pointer to a copy.
    pub fn by_value_type(self, argument: usize) -> Option<Type<'c>> {
        Some(Type(ffi!(LLVMGetTypeAttributeValue(self.argument_attribute(argument, "byval")?)), PhantomData))
    }

    /// What an `alloca` or a global variable holds, or what a `getelementptr` steps through.
    pub fn inner_type(self) -> Option<Type<'c>> {
        let raw = match self.opcode() {
            Some(Opcode::LLVMAlloca) => ffi!(LLVMGetAllocatedType(self.0)),
            Some(Opcode::LLVMGetElementPtr) => ffi!(LLVMGetGEPSourceElementType(self.0)),
            _ if self.kind() == Kind::LLVMGlobalVariableValueKind => ffi!(LLVMGlobalGetValueType(self.0)),
            _ => return None,
        };
        Some(Type(raw, PhantomData))
    }

    /// The bytes that a `getelementptr` with constant indices adds; 0 for a cast.
    pub fn constant_offset(self, layout: &TargetData) -> Option<i64> {
        let Some(outer) = self.inner_type() else { return Some(0) };
        let index = |index: &Self| {
            (index.kind() == Kind::LLVMConstantIntValueKind && index.type_of().integer_bits()? <= 64)
                .then(|| ffi!(LLVMConstIntGetSExtValue(index.0)))
        };
        let indices = self.operands()[1..].iter().map(index).collect::<Option<Vec<i64>>>()?;
        let first = indices.first().map_or(Some(0), |first| first.checked_mul(outer.bytes(layout) as i64))?;
        let descend = |(kind, offset): (Type<'c>, i64), &index| {
            let (inner, further) = kind.field(index, layout)?;
            Some((inner, offset.checked_add(further)?))
        };
        Some(indices.iter().skip(1).try_fold((outer, first), descend)?.1)
    }

    /// Of `extractvalue` or `insertvalue`.
    pub fn indices(self) -> Vec<u32> {
        match self.opcode() {
            Some(Opcode::LLVMExtractValue | Opcode::LLVMInsertValue) => {
                ffi!(std::slice::from_raw_parts(LLVMGetIndices(self.0), LLVMGetNumIndices(self.0) as usize)).to_vec()
            }
            _ => Vec::new(),
        }
    }

    pub fn predicate(self) -> Option<Predicate> {
        (self.opcode() == Some(Opcode::LLVMICmp)).then(|| ffi!(LLVMGetICmpPredicate(self.0)))
    }

    pub fn is_volatile(self) -> bool {
        self.opcode() == Some(Opcode::LLVMLoad) && ffi!(LLVMGetVolatile(self.0)) != 0
    }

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

    /// Of an instruction that yields an integer. The instruction itself stays.
    pub fn replace_with_constant(self, constant: u64) {
        if self.is_instruction() && self.type_of().integer_bits().is_some() {
            ffi!(LLVMReplaceAllUsesWith(self.0, LLVMConstInt(self.type_of().0, constant, 0)));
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

    /// The file and the line of an instruction.
    pub fn source_line(self) -> Option<(String, u32)> {
        let line = self.is_instruction().then(|| ffi!(LLVMGetDebugLocLine(self.0))).filter(|&line| line > 0)?;
        let mut length = 0;
        let start = ffi!(LLVMGetDebugLocFilename(self.0, &mut length));
        Some((String::from_utf8_lossy(ffi!(bytes(start, length as usize))).into_owned(), line))
    }

    pub fn printed(self) -> String {
        take_message(ffi!(LLVMPrintValueToString(self.0)))
    }
}

/// `message` is a string that LLVM has just handed over.
fn take_message(message: *mut std::ffi::c_char) -> String {
    let text = ffi!(std::ffi::CStr::from_ptr(message)).to_string_lossy().into_owned();
    ffi!(LLVMDisposeMessage(message));
    text
}

impl<'c> Type<'c> {
    pub fn of(kind: impl AsTypeRef) -> Self {
        Self(kind.as_type_ref(), PhantomData)
    }

    pub fn kind(self) -> TypeKind {
        ffi!(LLVMGetTypeKind(self.0))
    }

    pub fn integer_bits(self) -> Option<u32> {
        (self.kind() == TypeKind::LLVMIntegerTypeKind).then(|| ffi!(LLVMGetIntTypeWidth(self.0)))
    }

    fn is_sized(self) -> bool {
        ffi!(LLVMTypeIsSized(self.0)) != 0 && self.kind() != TypeKind::LLVMScalableVectorTypeKind
    }

    /// 0 for a type without a size.
    pub fn bits(self, layout: &TargetData) -> u64 {
        if self.is_sized() { ffi!(LLVMSizeOfTypeInBits(layout.as_mut_ptr(), self.0)) } else { 0 }
    }

    /// As an element of an array.
    pub fn bytes(self, layout: &TargetData) -> u64 {
        if self.is_sized() { ffi!(LLVMABISizeOfType(layout.as_mut_ptr(), self.0)) } else { 0 }
    }

    pub fn field_count(self) -> u64 {
        match self.kind() {
            TypeKind::LLVMStructTypeKind => ffi!(LLVMCountStructElementTypes(self.0)).into(),
            TypeKind::LLVMArrayTypeKind => ffi!(LLVMGetArrayLength2(self.0)),
            TypeKind::LLVMVectorTypeKind => ffi!(LLVMGetVectorSize(self.0)).into(),
            _ => 0,
        }
    }

    /// The type and the byte offset of a member or an element. An element may be out of bounds.
    pub fn field(self, index: i64, layout: &TargetData) -> Option<(Self, i64)> {
        match self.kind() {
            TypeKind::LLVMStructTypeKind if self.is_sized() && (0..self.field_count() as i64).contains(&index) => {
                let offset = ffi!(LLVMOffsetOfElement(layout.as_mut_ptr(), self.0, index as u32));
                Some((Self(ffi!(LLVMStructGetTypeAtIndex(self.0, index as u32)), PhantomData), offset as i64))
            }
            TypeKind::LLVMArrayTypeKind | TypeKind::LLVMVectorTypeKind => {
                let element = Self(ffi!(LLVMGetElementType(self.0)), PhantomData);
                let is_packed =
                    self.kind() == TypeKind::LLVMVectorTypeKind && element.bits(layout) != 8 * element.bytes(layout);
                Some((element, index.checked_mul(element.bytes(layout) as i64).filter(|_| !is_packed)?))
            }
            _ => None,
        }
    }

    /// A named structure goes by its name alone.
    pub fn printed(self) -> String {
        let text = take_message(ffi!(LLVMPrintTypeToString(self.0)));
        text.split(" = type").next().unwrap_or(&text).to_owned()
    }
}
