//! `regroom-launch` runs the jobs that `regroom experiment prepare` wrote. It needs neither LLVM nor regroom.
//!
//! Each job runs in a child process of its own, so a crash or a hang takes down that job alone. The child is this same
//! program, started with `--child`. `supervise` is the parent's side, and `worker` is the child's.

mod buffers;
mod cuda;
mod device;
mod gpu;
mod simulator;
mod simulator_log;
mod supervise;
mod worker;

// These files of the library are compiled a second time, because linking the library would link LLVM.
#[path = "../../toolchain/child.rs"]
mod child;
#[path = "../../experiment/job/mod.rs"]
mod job;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rayon::prelude::*;

use self::job::result::Ending;
use self::job::{JOB_FILE, JOBS_FOLDER, Job};

const JOB_FAILED: u8 = 1;
const CANNOT_RUN_HERE: u8 = 3;

/// Run the jobs of a regroom experiment on a GPU or in GPGPU-Sim
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 every job finished; 1 one did not, see its result.json; 3 jobs cannot run here."
)]
struct Cli {
    /// The folder that `regroom experiment prepare` filled, or single job folders
    #[arg(required = true)]
    folders: Vec<PathBuf>,
    /// How many to run at once; keep it at 1 on a GPU, or they disturb each other's times
    #[arg(short, long, default_value = "1")]
    jobs: NonZeroU16,
    /// The limit for each job
    #[arg(long, value_name = "SECONDS", default_value_t = 3600.0)]
    timeout: f64,
    /// Run nothing, but write each buffer as it is before the launch, as N.in
    #[arg(long)]
    inputs: bool,
    /// Run nothing, but print which GPU or build of the simulator the jobs would run on
    #[arg(long, conflicts_with = "inputs")]
    identify: bool,
    /// Be the child: launch in this process
    #[arg(long, hide = true)]
    child: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.child {
        worker::main();
    }
    match run(&cli) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("regroom-launch: {error:#}");
            ExitCode::from(CANNOT_RUN_HERE)
        }
    }
}

fn run(cli: &Cli) -> Result<ExitCode> {
    let mut folders = Vec::new();
    for given in &cli.folders {
        folders.extend(job_folders(given)?);
    }

    if cli.identify {
        let job: Job = job::read(&folders.first().context("there are no jobs")?.join(JOB_FILE))?;
        println!("{}{}", job::result::MACHINE, worker::identify(job.runner)?);
        return Ok(ExitCode::SUCCESS);
    }
    if cli.inputs {
        for folder in &folders {
            let job: Job = job::read(&folder.join(JOB_FILE))?;
            buffers::write_inputs(&job, folder)?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let pool = rayon::ThreadPoolBuilder::new().num_threads(cli.jobs.get().into()).build()?;
    // Jobs differ widely in length, so each thread takes one at a time.
    let endings = folders.par_iter().with_max_len(1).map(|folder| run_job(folder, cli.timeout));
    let endings: Vec<Ending> = pool.install(|| endings.collect::<Result<_>>())?;

    let all_finished = endings.iter().all(|&ending| ending == Ending::Finished);
    Ok(if all_finished { ExitCode::SUCCESS } else { ExitCode::from(JOB_FAILED) })
}

fn run_job(folder: &Path, timeout_seconds: f64) -> Result<Ending> {
    let result = supervise::run(folder, timeout_seconds)?;
    eprintln!("{}: {:?} {}", folder.display(), result.ending, result.message);
    Ok(result.ending)
}

/// Returns the folder itself if it is a job's, and otherwise the job folders of the experiment in it.
fn job_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(JOB_FILE).exists() {
        return Ok(vec![folder.to_owned()]);
    }
    let entries = folder.join(JOBS_FOLDER).read_dir().with_context(|| format!("{} holds no jobs", folder.display()))?;
    let mut folders: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.join(JOB_FILE).exists()).collect();
    folders.sort();
    Ok(folders)
}
