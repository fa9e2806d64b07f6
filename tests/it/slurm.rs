//! These tests run `--executor slurm` against a real single-node Slurm on loopback, or a script that stands in for it.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::common::*;
use crate::experiment::MockExperiment;

/// A daemon is stopped when it is dropped.
struct Daemon(Child);

impl Daemon {
    fn start(program: &str, flags: &str, config: &str) -> Self {
        let mut daemon = command(format!("/usr/sbin/{program}"), flags);
        daemon.env("SLURM_CONF", config).stdout(Stdio::null()).stderr(Stdio::null());
        Self(daemon.spawn().expect("tools/test installs Slurm"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Writes the configuration of a cluster that keeps all its files in `scratch`, and returns its path.
fn write_config(scratch: &Scratch) -> String {
    // Both listeners are open at once, so the two free ports differ.
    let listeners = [TcpListener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap()];
    let [controller_port, node_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let host = run("hostname", "-s").ok().trim().to_owned();
    let user = run("id", "-un").ok().trim().to_owned();
    let folder = scratch.path("");

    let config = format!(
        "ClusterName=test\n\
         SlurmctldHost={host}(127.0.0.1)\n\
         SlurmctldPort={controller_port}\n\
         SlurmdPort={node_port}\n\
         CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
         AuthInfo=socket={folder}munge.socket\n\
         SlurmUser={user}\n\
         SlurmdUser={user}\n\
         ProctrackType=proctrack/linuxproc\n\
         TaskPlugin=task/none\n\
         MpiDefault=none\n\
         StateSaveLocation={folder}state\n\
         SlurmdSpoolDir={folder}spool\n\
         SlurmctldPidFile={folder}ctld.pid\n\
         SlurmdPidFile={folder}d.pid\n\
         SelectType=select/cons_tres\n\
         SlurmdParameters=config_overrides\n\
         MaxArraySize=3\n\
         GresTypes=gpu\n\
         NodeName={host} NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:1\n\
         PartitionName=all Nodes=ALL Default=YES State=UP\n"
    );
    scratch.write("gres.conf", "Name=gpu File=/dev/null\n");
    scratch.write("slurm.conf", config)
}

/// Starts the daemon through which Slurm authenticates, with a new key, and waits until it listens.
fn start_munge(scratch: &Scratch, config: &str) -> Daemon {
    let key: [u8; 64] = std::array::from_fn(|_| fastrand::u8(..));
    let key = scratch.write("munge.key", key);
    let socket = scratch.path("munge.socket");
    let folder = scratch.path("");
    let paths =
        format!("--key-file={key} --socket={socket} --pid-file={folder}munge.pid --seed-file={folder}munge.seed");

    let munge = Daemon::start("munged", &format!("--foreground --force {paths}"), config);
    eventually("munged listens", || Path::new(&socket).exists());
    munge
}

#[test]
fn jobs_run_as_an_array_needs_slurm() {
    let mock = MockExperiment::new();
    let config = write_config(&mock.scratch);
    let _munge = start_munge(&mock.scratch, &config);
    let _controller = Daemon::start("slurmctld", "-D", &config);
    let _node = Daemon::start("slurmd", "-D", &config);
    let node_state = || finish(command("sinfo", "-h -o %t").env("SLURM_CONF", &config), b"").stdout;
    eventually("the node is idle", || node_state().trim() == "idle");

    let submit = |flags: &str| {
        let mut regroom = mock.command("run", &format!("--runner cuda --executor slurm {flags}"));
        finish(regroom.env("SLURM_CONF", &config), b"")
    };
    submit("--sbatch=--partition=absent").fails(3, &["partition"]);
    submit("").ok();
    assert_eq!(mock.row("shared")["status"], "ok");
    assert_eq!(mock.row("shared")["median_us"], 5000);
    let slurm = |program: &str, flags: &str| finish(command(program, flags).env("SLURM_CONF", &config), b"").ok();
    assert_eq!(slurm("scontrol", "show job").matches("gres:gpu:1").count(), 5);

    // The site allows arrays of three, and a log is named `ARRAY_TASK.log`.
    let logs = files(format!("{}/slurm", mock.out), ".log");
    let mut tasks: Vec<&str> = logs.iter().map(|log| log.rsplit_once('_').unwrap().1).collect();
    tasks.sort_unstable();
    assert_eq!(tasks, ["0.log", "0.log", "1.log", "1.log", "2.log"]);
    assert!(submit("").stderr.contains("ran 0 jobs; 5 already"));

    // A node says that its GPU is another, so the jobs are submitted again. One of them hangs until it is cancelled.
    let mut regroom = mock.command("run", "--runner cuda --executor slurm");
    let mut regroom =
        Daemon(regroom.env("SLURM_CONF", &config).env("MOCK_NAME", "B").env("MOCK_FAULT", "hang").spawn().unwrap());
    let hung = || finish(command("grep", "-rlx 'regroom-launch runs on: B'").arg(format!("{}/jobs", mock.out)), b"");
    eventually("a job runs on the other GPU", || hung().code == Some(0));
    assert_ne!(slurm("squeue", "-h"), "");
    // SIGTERM is handled as Ctrl-C is, and a shell's background job, which this test may be, ignores only SIGINT.
    run("kill", &format!("-TERM {}", regroom.0.id())).ok();
    regroom.0.wait().unwrap();
    assert_eq!(slurm("squeue", "-h -t pending,running"), "");
}

/// The script notes what it is given, and returns before the jobs' results show, as it may on NFS.
#[test]
fn results_may_show_late_and_the_nodes_get_absolute_paths_needs_slurm() {
    let mock = MockExperiment::new();
    mock.edit("max_regs = [48]", "variants = []");
    let notes = mock.scratch.path("notes");
    mock.scratch.script("scontrol", "exit 1");
    let body = "echo 7; while [ \"$1\" != job.sh ]; do shift; done; (sleep 2; sh \"$@\") >/dev/null 2>&1 &";
    mock.scratch.script("sbatch", &format!("echo \"$GPGPUSIM_ROOT $*\" > {notes}; {body}"));

    let mut regroom = mock.command("run", "--runner cuda --ptxas none --executor slurm --sbatch=--gpus=a100:1");
    regroom.env("PATH", format!("{}:{}", mock.scratch.path(""), std::env::var("PATH").unwrap()));
    finish(regroom.env("GPGPUSIM_ROOT", "sim"), b"").ok();
    assert_eq!(mock.row("untouched")["status"], "ok");
    let notes = read(notes);
    assert!(notes.starts_with(&format!("{}/sim ", env!("CARGO_MANIFEST_DIR"))) && !notes.contains("--gres"), "{notes}");
}
