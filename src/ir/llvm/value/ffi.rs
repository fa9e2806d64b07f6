//! The few things that every call of LLVM's C API needs.

use std::ffi::{CStr, c_char};

use llvm_sys::core::LLVMDisposeMessage;

pub(super) fn non_null<T>(pointer: *mut T) -> Option<*mut T> {
    if pointer.is_null() { None } else { Some(pointer) }
}

/// Borrows a string that LLVM owns.
///
/// # Safety
/// `start` is null, or points to `length` bytes that stay as they are for `'a`.
pub(super) unsafe fn bytes<'a>(start: *const c_char, length: usize) -> &'a [u8] {
    // SAFETY: the caller vouches for `length` bytes at `start`.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), length) } }
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Copies and frees a string that LLVM has handed over.
///
/// # Safety
/// `message` comes straight from a function whose result is to be given to `LLVMDisposeMessage`.
pub(super) unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: LLVM's messages end in a zero.
    let text = lossy(unsafe { CStr::from_ptr(message) }.to_bytes());
    // SAFETY: the caller has handed the message over, and its text has been copied.
    unsafe { LLVMDisposeMessage(message) };
    text
}
