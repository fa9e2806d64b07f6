//! Every child process is started, timed and killed here.
//!
//! A child asks the kernel for a SIGKILL when its parent dies, so it cannot outlive this process however that ends. The
//! caller chooses the child's standard streams, and whether it leads a process group of its own.
//!
//! `regroom-launch` compiles this file too, so it uses nothing else of the library.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, set_parent_process_death_signal, waitid,
};

/// A running child. To the kernel its parent is the thread that started it, so that thread must also wait for it.
pub(crate) struct Child {
    pub process: process::Child,
    deadline: Option<Instant>,
    has_ended: Receiver<()>,
}

impl Child {
    pub fn spawn(command: &mut Command, timeout: Option<Duration>) -> io::Result<Self> {
        // SAFETY: the closure makes one system call. It takes no lock and allocates nothing, so it may run after a fork.
        unsafe {
            command.pre_exec(|| {
                let _ = set_parent_process_death_signal(Some(Signal::KILL));
                Ok(())
            });
        }

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let process = command.spawn()?;
        let has_ended = notice_of_end(Pid::from_child(&process));
        Ok(Self { process, deadline, has_ended })
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Returns how much longer the child may run.
    pub fn time_left(&self) -> Duration {
        match self.deadline {
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    /// Returns the child's exit status, or `None` if it still runs after `limit`.
    pub fn wait_for(&mut self, limit: Duration) -> io::Result<Option<ExitStatus>> {
        let _ = self.has_ended.recv_timeout(limit);
        self.process.try_wait()
    }

    /// Kills a child that has not been waited for. If it leads a process group, all that it has started dies with it.
    pub fn kill(&mut self) -> io::Result<()> {
        kill_group(self.id());
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }
}

/// Returns a channel that wakes its reader once `child` has ended.
///
/// A thread waits, because a handler for SIGCHLD would interfere with a program that uses us as a library. It leaves the
/// child unreaped, so no other process can get the child's number while we may still kill its group.
fn notice_of_end(child: Pid) -> Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = retry_on_intr(|| waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        sender.send(())
    });
    receiver
}

/// Kills the process group that our child `leader` leads. If it leads none, nothing happens.
pub(crate) fn kill_group(leader: Pid) {
    let _ = kill_process_group(leader, Signal::KILL);
}
