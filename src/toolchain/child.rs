//! Every child process is started, timed and killed here.
//!
//! A child asks the kernel for a SIGKILL when its parent dies, so it cannot outlive this process however that ends. The
//! caller chooses the child's standard streams, and whether it leads a process group of its own.
//!
//! `regroom-launch` compiles this file too, so it uses nothing else of the library.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};

// The standard library cannot wait with a time limit, so `wait_for` polls. These bound the pause between two polls.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// A running child. To the kernel its parent is the thread that started it, so that thread must also wait for it.
pub(crate) struct Child {
    pub process: process::Child,
    deadline: Option<Instant>,
}

impl Child {
    pub fn spawn(command: &mut Command, timeout: Option<Duration>) -> io::Result<Self> {
        // SAFETY: `prctl` is safe to call between fork and exec, and this request takes no pointer.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(Self { process: command.spawn()?, deadline })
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
        let start = Instant::now();
        loop {
            let status = self.process.try_wait()?;
            if status.is_some() || start.elapsed() >= limit {
                return Ok(status);
            }
            // The pause grows with the wait, so a short run is not delayed and a long one costs little.
            std::thread::sleep((start.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// Kills a child that has not been waited for. If it leads a process group, all that it has started dies with it.
    pub fn kill(&mut self) -> io::Result<()> {
        kill_group(self.process.id());
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }
}

/// Kills the process group that our child `leader` leads. If it leads none, nothing happens.
pub(crate) fn kill_group(leader: u32) {
    // SAFETY: `killpg` takes no pointer. The child has not been waited for, so its number is still its own.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}
