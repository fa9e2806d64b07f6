//! A [`Type`] is a handle to one of LLVM's types, which knows its size and its fields under a data layout.

use std::marker::PhantomData;

use inkwell::context::ContextRef;
use inkwell::targets::TargetData;
use inkwell::types::AsTypeRef;
use llvm_sys::LLVMTypeKind as TypeKind;
use llvm_sys::core::*;
use llvm_sys::prelude::LLVMTypeRef;
use llvm_sys::target::{LLVMABISizeOfType, LLVMOffsetOfElement, LLVMSizeOfTypeInBits};

use super::ffi::take_message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ir::llvm) struct Type<'c>(LLVMTypeRef, PhantomData<&'c ()>);

/// A member of a structure, or an element of an array or a vector.
#[derive(Clone, Copy)]
pub(in crate::ir::llvm) struct Field<'c> {
    pub ty: Type<'c>,
    /// The field starts this many bytes into the aggregate.
    pub offset: i64,
}

impl<'c> Type<'c> {
    pub(super) fn new(raw: LLVMTypeRef) -> Self {
        Self(raw, PhantomData)
    }

    pub fn of(ty: impl AsTypeRef) -> Self {
        Self::new(ty.as_type_ref())
    }

    pub(super) fn raw(self) -> LLVMTypeRef {
        self.0
    }

    pub fn context(self) -> ContextRef<'c> {
        // SAFETY: every type belongs to a context.
        unsafe { ContextRef::new(LLVMGetTypeContext(self.0)) }
    }

    pub fn kind(self) -> TypeKind {
        // SAFETY: every live type has a kind.
        unsafe { LLVMGetTypeKind(self.0) }
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == TypeKind::LLVMPointerTypeKind
    }

    pub fn is_float_or_double(self) -> bool {
        matches!(self.kind(), TypeKind::LLVMFloatTypeKind | TypeKind::LLVMDoubleTypeKind)
    }

    /// Returns the width of an integer type.
    pub fn integer_bits(self) -> Option<u32> {
        match self.kind() {
            // SAFETY: the type is an integer.
            TypeKind::LLVMIntegerTypeKind => Some(unsafe { LLVMGetIntTypeWidth(self.0) }),
            _ => None,
        }
    }

    /// Returns the address space of a pointer type.
    pub fn address_space(self) -> Option<u32> {
        // SAFETY: the type is a pointer.
        if self.is_pointer() { Some(unsafe { LLVMGetPointerAddressSpace(self.0) }) } else { None }
    }

    fn is_sized(self) -> bool {
        // SAFETY: any type may be asked whether it has a size.
        let has_size = unsafe { LLVMTypeIsSized(self.0) } != 0;
        has_size && self.kind() != TypeKind::LLVMScalableVectorTypeKind
    }

    /// Returns the width in bits, or 0 for a type without a size.
    pub fn bits(self, layout: &TargetData) -> u64 {
        // SAFETY: the type has a fixed size.
        if self.is_sized() { unsafe { LLVMSizeOfTypeInBits(layout.as_mut_ptr(), self.0) } } else { 0 }
    }

    /// Returns the bytes that it takes as an element of an array, or 0 for a type without a size.
    pub fn bytes(self, layout: &TargetData) -> u64 {
        // SAFETY: the type has a fixed size.
        if self.is_sized() { unsafe { LLVMABISizeOfType(layout.as_mut_ptr(), self.0) } } else { 0 }
    }

    /// Returns the number of members or elements, which is 0 for a scalar.
    pub fn field_count(self) -> u64 {
        match self.kind() {
            // SAFETY: the type is a structure.
            TypeKind::LLVMStructTypeKind => unsafe { LLVMCountStructElementTypes(self.0) }.into(),
            // SAFETY: the type is an array.
            TypeKind::LLVMArrayTypeKind => unsafe { LLVMGetArrayLength2(self.0) },
            // SAFETY: the type is a vector.
            TypeKind::LLVMVectorTypeKind => unsafe { LLVMGetVectorSize(self.0) }.into(),
            _ => 0,
        }
    }

    /// Returns a member or an element. As in `getelementptr`, an element may be out of bounds.
    pub fn field(self, index: i64, layout: &TargetData) -> Option<Field<'c>> {
        match self.kind() {
            TypeKind::LLVMStructTypeKind if self.is_sized() && (0..self.field_count() as i64).contains(&index) => {
                // SAFETY: the type is a structure, and the index is that of a member.
                let ty = Self::new(unsafe { LLVMStructGetTypeAtIndex(self.0, index as u32) });
                // SAFETY: the structure has a size, so each of its members has an offset.
                let offset = unsafe { LLVMOffsetOfElement(layout.as_mut_ptr(), self.0, index as u32) };
                Some(Field { ty, offset: offset as i64 })
            }
            TypeKind::LLVMArrayTypeKind | TypeKind::LLVMVectorTypeKind => {
                // SAFETY: arrays and vectors have a type of element.
                let ty = Self::new(unsafe { LLVMGetElementType(self.0) });
                // A vector packs its elements bit by bit, so those of `<8 x i1>` have no offset in bytes.
                if self.kind() == TypeKind::LLVMVectorTypeKind && ty.bits(layout) != 8 * ty.bytes(layout) {
                    return None;
                }
                Some(Field { ty, offset: index.checked_mul(ty.bytes(layout) as i64)? })
            }
            _ => None,
        }
    }

    /// Returns the type as LLVM writes it. A named structure goes by its name alone.
    pub fn printed(self) -> String {
        // SAFETY: any type can be printed, and the text is ours to free.
        let text = unsafe { take_message(LLVMPrintTypeToString(self.0)) };
        match text.split_once(" = type") {
            Some((name, _)) => name.to_owned(),
            None => text,
        }
    }
}
