//! What must not outlive an interrupted run: child processes and temporary files.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Leftover {
    /// A child and all that it has started.
    ProcessGroup(u32),
    /// A file or a folder.
    Path(PathBuf),
}

static LEFTOVERS: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());

/// An interrupt waits while this is held, so keep it for short steps.
pub(crate) fn hold() -> MutexGuard<'static, Vec<Leftover>> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something that an interrupt would remove, for as long as this lives.
pub(crate) struct Tracked<T> {
    pub inner: T,
    /// Dropped after `inner`, which has cleaned up after itself by then.
    _entry: Entry,
}

struct Entry(Leftover);

impl Drop for Entry {
    fn drop(&mut self) {
        hold().retain(|other| *other != self.0);
    }
}

/// No interrupt comes between making it and noting it down.
pub(crate) fn track<T>(
    make: impl FnOnce() -> std::io::Result<T>,
    name: impl FnOnce(&T) -> Leftover,
) -> std::io::Result<Tracked<T>> {
    let mut leftovers = hold();
    let inner = make()?;
    leftovers.push(name(&inner));
    Ok(Tracked { _entry: Entry(leftovers[leftovers.len() - 1].clone()), inner })
}

pub(super) fn kill_group(leader: u32) {
    // SAFETY: it takes no pointer. The leader is our child and has not been waited for, so the number is still its own.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// Before the process ends. No more can be made while the guard is held.
pub(crate) fn clean_up() -> MutexGuard<'static, Vec<Leftover>> {
    let leftovers = hold();
    for leftover in leftovers.iter().rev() {
        match leftover {
            Leftover::ProcessGroup(leader) => kill_group(*leader),
            Leftover::Path(path) => _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path)),
        }
    }
    leftovers
}

/// For the command alone: a library must leave its host's signals as they are.
pub(crate) fn clean_up_on_signals() -> std::io::Result<()> {
    let is_heeded = |&signal: &i32| {
        // SAFETY: with no new action, it only fills in `old`, for which all zeros are a valid start.
        unsafe {
            let mut old: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut old) == 0 && old.sa_sigaction != libc::SIG_IGN
        }
    };
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ].into_iter().filter(is_heeded))?;
    std::thread::Builder::new().spawn(move || {
        // With a handler for it, a file that grows too large is a failed write, as on a full disk.
        let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) else { return };
        let _nothing_new = clean_up();
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    })?;
    Ok(())
}
