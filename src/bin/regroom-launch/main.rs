//! Runs the jobs that `regroom experiment prepare` wrote. It needs neither LLVM nor regroom.
//!
//! Each job runs in a child process of its own, so a crash or a hang takes down that job alone.

mod buffers;
mod cuda;
mod device;
#[path = "../../experiment/job/mod.rs"]
mod job;
mod simulator;
mod simulator_log;
mod supervise;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rayon::prelude::*;

use self::job::{Ending, JOB_FILE};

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
    jobs: std::num::NonZeroU16,
    /// The limit for each job
    #[arg(long, value_name = "SECONDS", default_value_t = 3600.0)]
    timeout: f64,
    /// Run nothing, but write each buffer as it is before the launch, as N.in
    #[arg(long)]
    inputs: bool,
    /// Be the child: launch in this process
    #[arg(long, hide = true)]
    child: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.child {
        supervise::be_child();
    }
    run(&cli).unwrap_or_else(|error| {
        eprintln!("regroom-launch: {error:#}");
        ExitCode::from(3)
    })
}

fn run(cli: &Cli) -> Result<ExitCode> {
    let folders = cli.folders.iter().map(|folder| job_folders(folder)).collect::<Result<Vec<_>>>()?.concat();
    if cli.inputs {
        folders.iter().try_for_each(|folder| buffers::write_inputs(&job::read(&folder.join(JOB_FILE))?, folder))?;
        return Ok(ExitCode::SUCCESS);
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(cli.jobs.get().into()).build()?;
    let run_one = |folder: &PathBuf| {
        let result = supervise::run(folder, cli.timeout)?;
        eprintln!("{}: {:?} {}", folder.display(), result.ending, result.message);
        Ok(result.ending)
    };
    let endings = pool.install(|| folders.par_iter().with_max_len(1).map(run_one).collect::<Result<Vec<_>>>())?;
    Ok(ExitCode::from(u8::from(endings.iter().any(|&ending| ending != Ending::Finished))))
}

fn job_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(JOB_FILE).exists() {
        return Ok(vec![folder.to_owned()]);
    }
    let entries = folder.join("jobs").read_dir().with_context(|| format!("{} holds no jobs", folder.display()))?;
    let mut folders: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.join(JOB_FILE).exists()).collect();
    folders.sort();
    Ok(folders)
}
