//! `--executor slurm` against a real single-node Slurm on loopback.

use std::process::{Child, Stdio};

use crate::common::*;
use crate::experiment::Lab;

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn wait_until(what: &str, ready: impl Fn() -> bool) {
    let became_ready =
        (0..600).any(|_| ready() || (std::thread::sleep(std::time::Duration::from_millis(100)), false).1);
    assert!(became_ready, "{what} did not start");
}

#[test]
fn jobs_run_as_an_array() {
    let lab = Lab::new();
    let folder = lab.scratch.path("");
    let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let [host, user] =
        [("hostname", "-s"), ("id", "-un")].map(|(program, flag)| run(program, flag).ok().trim().to_owned());
    let config = lab.scratch.write(
        "slurm.conf",
        format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}\nSlurmdPort={node}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={folder}munge.socket\n\
             SlurmUser={user}\nSlurmdUser={user}\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n\
             StateSaveLocation={folder}state\nSlurmdSpoolDir={folder}spool\nSlurmctldPidFile={folder}ctld.pid\n\
             SlurmdPidFile={folder}d.pid\nSelectType=select/cons_tres\nSlurmdParameters=config_overrides\n\
             NodeName={host} NodeAddr=127.0.0.1 CPUs=8\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
        ),
    );
    let start = |program: &str, flags: &str| {
        let mut daemon = command(format!("/usr/sbin/{program}"), flags);
        Daemon(
            daemon
                .env("SLURM_CONF", &config)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("tools/test installs Slurm"),
        )
    };
    let key = lab.scratch.write("munge.key", std::iter::repeat_with(|| fastrand::u8(..)).take(64).collect::<Vec<_>>());
    let paths = format!(
        "--key-file={key} --socket={folder}munge.socket --pid-file={folder}munge.pid --seed-file={folder}munge.seed"
    );
    let _munge = start("munged", &format!("--foreground --force {paths}"));
    wait_until("munged", || std::path::Path::new(&lab.scratch.path("munge.socket")).exists());
    let _daemons = [start("slurmctld", "-D"), start("slurmd", "-D")];
    wait_until("Slurm", || {
        finish(command("sinfo", "-h -o %t").env("SLURM_CONF", &config), b"").stdout.trim() == "idle"
    });

    let submit = |flags: &str| {
        finish(lab.command("run", &format!("--runner cuda --executor slurm {flags}")).env("SLURM_CONF", &config), b"")
    };
    submit("--sbatch=--partition=absent").fails(3, &["partition"]);
    submit("").ok();
    assert!(lab.row("shared")["status"] == "ok" && lab.row("shared")["median_us"] == 5000);
    assert_eq!(files(format!("{}/slurm", lab.out), ".log").len(), 5);
}
