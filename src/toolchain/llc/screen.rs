//! Screening has llc read a module and stop, to learn whether LLVM's reader survives it.
//!
//! On corrupt input the reader can abort, overflow its stack, loop, or allocate without bound. llc has the same reader
//! as LLVM's library, but in a process of its own, where limits on time, memory and stack make each of these harmless.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::driver::Llc;
use crate::Error;
use crate::toolchain::{find, process};

/// With these flags llc reads and verifies the module, stops before its first pass, and prints nothing.
const READ_ONLY: [&str; 4] = ["-stop-before=pre-isel-intrinsic-lowering", "-filetype=null", "-o", "-"];

/// llc needs a target even to read. The module's own is tried first, and then those that llc must have for regroom.
const TRIPLE_FLAGS: [Option<&str>; 3] = [None, Some("-mtriple=nvptx64"), Some("-mtriple=amdgcn")];

/// The reader needs some 20 bytes for each of text and 100 for each of bitcode, and reads megabytes a second.
const MEMORY_PER_BYTE: u64 = 400;
const BYTES_PER_SECOND: u64 = 100_000;
/// A third of this is for llc's own code.
const LEAST_MEMORY: u64 = 1536 << 20;
const LEAST_SECONDS: u64 = 10;
/// This bounds how deeply a module can be nested. The library gets many times as much.
const STACK_BYTES: u64 = 8 << 20;

/// What became of LLVM's reader on a module.
pub(crate) enum Screened {
    /// The reader and the verifier both came to their end, though the verifier may have found fault.
    Survived,
    /// The reader reported an error. This is its message, from where the file's name ends.
    Rejected(String),
    /// The reader crashed or went over a limit. This is the first line that it printed, if there was one.
    GaveUp(Option<String>),
}

impl Llc {
    /// Finds the llc whose reader is most like that of LLVM `major`: that release's own, or else the usual one.
    pub fn for_screening(major: u32, given: Option<&Path>, timeout: Option<Duration>) -> Result<Self, Error> {
        let same_release = find::first_of([format!("/usr/lib/llvm-{major}/bin/llc"), format!("llc-{major}")]);
        Self::unchecked(same_release.as_deref().or(given), &[], timeout)
    }

    /// Has llc read `ir`, which is text or bitcode. An error is llc's fault, and says nothing about the module.
    pub fn screen(&self, ir: &[u8]) -> Result<Screened, Error> {
        let mut complaint = String::new();
        for triple_flag in TRIPLE_FLAGS {
            let mut command = self.command();
            command.args(READ_ONLY).args(triple_flag);
            limit_resources(&mut command, ir.len() as u64);
            let finished = process::run(&mut command, ir, self.timeout)?;
            if finished.succeeded() {
                return Ok(Screened::Survived);
            }

            let failure = self.failure(&finished);
            complaint = failure.summary(None);
            if finished.status.is_none() {
                break;
            }
            if failure.is_diagnosed()
                && let Some((_, message)) = finished.stderr.split_once(": <stdin>:")
            {
                return Ok(Screened::Rejected(format!(":{message}")));
            }
            if failure.is_fatal_error() || !failure.is_diagnosed() {
                return Ok(Screened::GaveUp(failure.message_lines().next().map(String::from)));
            }
            if finished.stderr.contains("input module cannot be verified") {
                return Ok(Screened::Survived);
            }
            // llc has stopped for a reason other than the module's contents, which is most likely its target.
        }
        Err(Error::tool(complaint))
    }
}

/// Limits `command` to what reading a sound module of `size` bytes can take.
fn limit_resources(command: &mut Command, size: u64) {
    let limits = [
        (libc::RLIMIT_AS, LEAST_MEMORY + MEMORY_PER_BYTE * size),
        (libc::RLIMIT_CPU, LEAST_SECONDS + size / BYTES_PER_SECOND),
        (libc::RLIMIT_STACK, STACK_BYTES),
        (libc::RLIMIT_CORE, 0),
    ];
    // SAFETY: the closure makes only `setrlimit` calls, which are plain system calls and so are safe just before exec.
    unsafe {
        command.pre_exec(move || {
            for (resource, limit) in limits {
                // This fails only where a lower limit is already in force.
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit });
            }
            Ok(())
        });
    }
}
