//! Loads LLVM's shared library on the first call into it, instead of when the command starts.
//!
//! Loading it takes as long as llc needs for a small kernel. `regroom llc` mostly does without, and other commands
//! load it while llc runs. The command defines each of LLVM's C functions as a stub, so that the linker sees no need
//! for the library. A stub jumps through a slot, which at first leads to [`bind`] and from then on to the function.
//!
//! This is part of the command alone: a program that uses regroom as a library links LLVM as usual.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

#[repr(C)]
struct Slot {
    target: AtomicPtr<c_void>,
    name: *const c_char,
}

// By the System V convention, r11 is free at a call, and arguments are in six integer and eight vector registers.
// Those on the stack stay where they are. The stack is 8 off its alignment on entry, and aligned for `bind`.
std::arch::global_asm!(
    r#"
    .pushsection .text.regroom_bind, "ax", @progbits
    .Lregroom_bind:
        .irp register, rdi, rsi, rdx, rcx, r8, r9
            push \register
        .endr
        sub rsp, 8 * 16 + 8
        .irp number, 0, 1, 2, 3, 4, 5, 6, 7
            movups [rsp + 16 * \number], xmm\number
        .endr
        mov rdi, r11
        call {bind}
        .irp number, 0, 1, 2, 3, 4, 5, 6, 7
            movups xmm\number, [rsp + 16 * \number]
        .endr
        add rsp, 8 * 16 + 8
        .irp register, r9, r8, rcx, rdx, rsi, rdi
            pop \register
        .endr
        jmp rax
    .popsection

    .macro deferred name
        .pushsection .text.\name, "ax", @progbits
        .globl \name
        .hidden \name
        .type \name, @function
        \name:
            lea r11, [rip + .Lslot_\name]
            jmp [r11]
        .popsection
        .pushsection .data.\name, "aw", @progbits
        .balign 8
        .Lslot_\name: .quad .Lregroom_bind, .Lname_\name
        .Lname_\name: .asciz "\name"
        .popsection
    .endm
    "#,
    include_str!(concat!(env!("OUT_DIR"), "/llvm_functions.s")),
    bind = sym bind,
);

/// Looks the slot's function up, and notes it for later calls.
extern "C" fn bind(slot: &Slot) -> *mut c_void {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        let built_with = Path::new(env!("LLVM_LIBRARY"));
        // SAFETY: loading runs LLVM's initialisers, as it would have when the command started.
        let open = |name: &std::ffi::OsStr| unsafe { Library::new(name) };
        // By its name first, which is how the system's loader would look for it.
        open(built_with.file_name().unwrap_or_default())
            .or_else(|_| open(built_with.as_os_str()))
            .unwrap_or_else(give_up)
    });
    // SAFETY: the assembly above gives every slot a name that ends in a zero. The symbol is taken as an address alone.
    let target = *unsafe { LIBRARY.get::<*mut c_void>(CStr::from_ptr(slot.name)) }.unwrap_or_else(give_up);
    slot.target.store(target, Ordering::Release);
    target
}

/// LLVM's functions have no way to say that they are missing.
fn give_up<T>(error: libloading::Error) -> T {
    regroom::cli::exit_for_missing_tool(&format!("cannot load LLVM 22's library: {:#}", anyhow::Error::from(error)))
}
