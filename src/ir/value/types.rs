//! Types, and their layout.

use super::*;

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

    /// Another type of the same context.
    pub fn scalar_beside(self, bits: u32, is_float: bool) -> Self {
        let context = ffi!(LLVMGetTypeContext(self.0));
        let raw = match (is_float, bits) {
            (true, 32) => ffi!(LLVMFloatTypeInContext(context)),
            (true, _) => ffi!(LLVMDoubleTypeInContext(context)),
            (false, _) => ffi!(LLVMIntTypeInContext(context, bits)),
        };
        Self(raw, PhantomData)
    }

    pub fn address_space(self) -> Option<u32> {
        (self.kind() == TypeKind::LLVMPointerTypeKind).then(|| ffi!(LLVMGetPointerAddressSpace(self.0)))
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
