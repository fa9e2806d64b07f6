//! The few things that every call of LLVM's C API needs.

use std::ffi::{CStr, c_char};

use llvm_sys::core::LLVMDisposeMessage;

/// Calls the C API under the terms that the header of this folder's `mod.rs` sets out.
macro_rules! ffi {
    ($call:expr) => {
        // SAFETY: the handles are alive, and the caller has checked that they are of the kind that the call needs.
        unsafe { $call }
    };
}
pub(super) use ffi;

pub(super) fn non_null<T>(pointer: *mut T) -> Option<*mut T> {
    if pointer.is_null() { None } else { Some(pointer) }
}

/// Borrows a string that LLVM owns.
///
/// # Safety
/// `start` is null, or points to `length` bytes that stay as they are for `'a`.
pub(super) unsafe fn bytes<'a>(start: *const c_char, length: usize) -> &'a [u8] {
    if start.is_null() { &[] } else { ffi!(std::slice::from_raw_parts(start.cast(), length)) }
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Copies and frees a string that LLVM has handed over.
///
/// # Safety
/// `message` comes straight from a function whose result is to be given to `LLVMDisposeMessage`.
pub(super) unsafe fn take_message(message: *mut c_char) -> String {
    let text = lossy(ffi!(CStr::from_ptr(message)).to_bytes());
    ffi!(LLVMDisposeMessage(message));
    text
}
