//! Keeps LLVM's reader, which aborts or runs wild on some corrupt input, from taking the process with it.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

use inkwell::context::Context;

/// The reader needs some 20 bytes for each of text and 100 for each of bitcode, and reads megabytes a second.
const MEMORY_PER_BYTE: u64 = 400;
const LEAST_MEMORY: u64 = 1 << 30;
const BYTES_PER_SECOND: usize = 100_000;
const LEAST_SECONDS: usize = 10;

/// Runs a job in a context of its own. Jobs take turns, so that none holds a lock of LLVM's while another forks.
pub(super) fn with_context<T>(job: impl FnOnce(&Context) -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    job(&Context::create())
}

/// Runs `read` on `size` bytes in a copy of this process, and returns its answer or what became of it.
pub(super) fn in_child(size: usize, read: impl FnOnce() -> Result<String, String>) -> Result<String, String> {
    /// Between what LLVM printed and the answer.
    const MARKS: [&str; 2] = ["\0ok\0", "\0error\0"];
    let cannot = |error: std::io::Error| format!("cannot start a process to read it: {error}");
    let (mut reader, mut writer) = std::io::pipe().map_err(cannot)?;
    let memory = address_space().map_or(libc::RLIM_INFINITY, |now| now + LEAST_MEMORY + MEMORY_PER_BYTE * size as u64);
    let limits = [
        (libc::RLIMIT_AS, memory),
        (libc::RLIMIT_CPU, (LEAST_SECONDS + size / BYTES_PER_SECOND) as u64),
        (libc::RLIMIT_CORE, 0),
    ];
    // SAFETY: the child has this thread alone. It uses the allocator, which the C library keeps usable across a fork,
    // and LLVM, which `with_context` keeps our other threads out of. It never returns, and runs no destructor of ours.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
                libc::signal(signal, libc::SIG_DFL);
            }
            for (resource, limit) in limits {
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit });
            }
            let answer = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)) {
                Ok(Ok(answer)) => [MARKS[0], &answer].concat(),
                Ok(Err(message)) => [MARKS[1], &message].concat(),
                Err(_) => String::new(),
            };
            let _ = writer.write_all(answer.as_bytes());
            libc::_exit(0);
        }
        child
    };
    if child < 0 {
        return Err(cannot(std::io::Error::last_os_error()));
    }
    drop(writer);
    let mut said = Vec::new();
    let _ = reader.read_to_end(&mut said);
    // SAFETY: `child` is ours and has not been waited for; the status may be discarded.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };

    let said = String::from_utf8_lossy(&said);
    match MARKS.map(|mark| said.split_once(mark)) {
        [Some((_, answer)), _] => Ok(answer.to_owned()),
        [_, Some((_, message))] => Err(message.to_owned()),
        _ => {
            let words = said
                .lines()
                .find(|line| !line.is_empty() && !line.contains("overflowed") && !line.contains("panicked"));
            Err(format!(
                "it is corrupt or nested too deeply; LLVM's reader gave up{}",
                words.map(|line| format!(": {line}")).unwrap_or_default()
            ))
        }
    }
}

/// In bytes.
fn address_space() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmSize:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
