//! Child processes and temporary files must not outlive an interrupted run.
//!
//! A signal runs no destructors, so each of them is also entered in a list for as long as it exists. A thread waits for
//! signals, removes all that is in the list, and then lets the signal end the process. It takes the list's lock first,
//! so any other thread can put off an interrupt by holding that lock.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use rustix::process::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::child::kill_group;
use super::watch;

/// A leftover is something that an interrupt has to remove.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Leftover {
    /// A child, by its process id, with all that it has started.
    ProcessGroup(Pid),
    /// A command of the user's, by its process id. It is asked to end, so that a build can remove what is half written.
    Task(Pid),
    /// A project that may have objects of a trial, with the line for the shell that builds it again.
    TrialBuild { line: String, log: PathBuf },
    /// Files that must become newer than those objects, for a build that would not make them again otherwise.
    Triggers(Vec<PathBuf>),
    /// A file or a folder.
    Path(PathBuf),
    /// A job of Slurm, with the arguments by which scancel finds it.
    SlurmJob(Vec<String>),
}

static LEFTOVERS: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());

/// An interrupt waits while the returned guard is held, so hold it only for short steps.
pub(crate) fn hold() -> MutexGuard<'static, Vec<Leftover>> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this value lives, an interrupt removes what `inner` stands for.
pub(crate) struct Tracked<T> {
    pub inner: T,
    /// The entry is dropped after `inner`, which has cleaned up after itself by then.
    _entry: Registration,
}

/// An entry takes its leftover off the list when it is dropped.
struct Registration(Leftover);

impl Drop for Registration {
    fn drop(&mut self) {
        hold().retain(|other| *other != self.0);
    }
}

/// Makes something and enters it in the list. No interrupt can come between the two steps.
pub(crate) fn track<T>(
    make: impl FnOnce() -> io::Result<T>,
    leftover_of: impl FnOnce(&T) -> Leftover,
) -> io::Result<Tracked<T>> {
    let mut leftovers = hold();
    let inner = make()?;
    let leftover = leftover_of(&inner);
    leftovers.push(leftover.clone());
    Ok(Tracked { inner, _entry: Registration(leftover) })
}

fn remove(leftovers: &[Leftover]) {
    // The newest goes first, so a tool is killed before the folder that it writes in is removed.
    for leftover in leftovers.iter().rev() {
        match leftover {
            Leftover::ProcessGroup(leader) => kill_group(*leader),
            Leftover::Task(leader) => watch::end_family(*leader),
            Leftover::TrialBuild { line, log } => build_again(line, log),
            Leftover::Triggers(paths) => _ = paths.iter().try_for_each(|path| touch(path)),
            Leftover::SlurmJob(arguments) => {
                let _ = Command::new("scancel").args(arguments).status();
            }
            Leftover::Path(path) => {
                if std::fs::remove_file(path).is_err() {
                    let _ = std::fs::remove_dir_all(path);
                }
            }
        }
    }
}

/// The build must not write to our own streams. They may be pipes whose readers the same Ctrl-C has ended.
fn build_again(line: &str, log: &Path) {
    let say = |message: &str| _ = writeln!(io::stderr(), "{message}");
    say("interrupted; building the program by your settings. The same command goes on tuning from here");
    let build = |log: File| {
        Command::new("sh").args(["-c", line]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).status()
    };
    if !File::create(log).and_then(build).is_ok_and(|status| status.success()) {
        say("that build did not finish, so the program may have a candidate until your next build");
    }
}

/// Sets the time of a file to now, if there is such a file.
pub(crate) fn touch(path: &Path) -> io::Result<()> {
    if path.exists() { File::open(path)?.set_modified(SystemTime::now()) } else { Ok(()) }
}

/// Starts the thread that waits for signals. Only a command may call this: a library leaves its host's signals alone.
pub(crate) fn clean_up_on_signals() -> io::Result<()> {
    // A signal that is ignored, as SIGHUP is under `nohup`, stays ignored.
    let heeded = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ].into_iter().filter(|&signal| is_heeded(signal));
    let signals = Signals::new(heeded)?;
    std::thread::Builder::new().spawn(move || end_on_signal(signals))?;
    Ok(())
}

fn end_on_signal(mut signals: Signals) {
    for signal in signals.forever() {
        // SIGXFSZ is caught only so that a file that grows too large is a failed write, as on a full disk.
        if signal == SIGXFSZ {
            continue;
        }
        // The lock is held until the process ends, so that no new leftover can be made.
        let leftovers = hold();
        remove(&leftovers);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

pub(crate) fn is_heeded(signal: i32) -> bool {
    // SAFETY: given no new action, `sigaction` only fills in `current`, for which all zeros are a valid start.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction != libc::SIG_IGN
    }
}
