//! `regroom experiment`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};

use super::args::{Tools, seconds};
use super::{FINDING, output};
use crate::experiment::{self, Execution, Executor, Plan, Row, RunnerKind};
use crate::pipeline::Options;
use crate::report;

#[derive(Subcommand)]
pub(super) enum Step {
    /// Prepare, launch and report
    Run {
        #[command(flatten)]
        setup: Setup,
        /// Where the jobs run
        #[arg(long, value_enum, default_value = "local")]
        executor: ExecutorName,
        /// One more argument for sbatch, such as --sbatch=--gpus=1
        #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
        sbatch: Vec<String>,
        /// How many jobs run at once [default: a core each, or one at a time on a GPU]
        #[arg(short, long, value_name = "N")]
        jobs: Option<std::num::NonZeroU16>,
        /// The limit for each job
        #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "3600")]
        job_timeout: Duration,
    },
    /// Build every variant and write the job folders, for regroom-launch to run elsewhere
    Prepare {
        #[command(flatten)]
        setup: Setup,
    },
    /// Compare the outputs of finished jobs and write the results
    Report {
        /// The folder that `prepare` filled
        #[arg(value_name = "DIR", required_unless_present = "out", conflicts_with = "out")]
        folder: Option<PathBuf>,
        /// The same, spelled as for `prepare`
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(super) struct Setup {
    /// The TOML file that describes the experiment
    manifest: PathBuf,
    /// The folder for jobs and results; jobs that have a result there are not run again
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// [default: gpgpu-sim if GPGPUSIM_ROOT is set and the manifest has a config, else cuda if there is a GPU, else static]
    #[arg(long, value_enum)]
    runner: Option<RunnerName>,
    #[command(flatten)]
    tools: Tools,
}

#[derive(Clone, Copy, ValueEnum)]
enum RunnerName {
    /// ptxas's figures and occupancy; nothing is run
    Static,
    /// The simulator under $GPGPUSIM_ROOT
    GpgpuSim,
    /// A GPU, through the driver
    Cuda,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum ExecutorName {
    Local,
    Slurm,
}

/// Runs in one folder take turns, so that its plan and its results always belong together.
fn take_turn(folder: &Path) -> Option<std::fs::File> {
    let lock = std::fs::File::open(folder).ok()?;
    if matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        output::diagnose(&format!("waiting for another run in {}", folder.display()));
        lock.lock().ok()?;
    }
    Some(lock)
}

pub(super) fn run(step: Step) -> Result<ExitCode> {
    match step {
        Step::Run { setup, executor, sbatch, jobs, job_timeout } => {
            let (plan, _turn) = prepare(&setup)?;
            let executor = match executor {
                ExecutorName::Local => Executor::Local,
                ExecutorName::Slurm => Executor::Slurm(sbatch),
            };
            let how = Execution { executor, jobs: jobs.map(|jobs| jobs.get().into()), timeout: job_timeout };
            let bar = output::progress_bar("jobs")?;
            let (ran, reused) =
                experiment::execute(&plan, &setup.out, &how, &|done, all| output::advance(&bar, done, all))?;
            drop(bar);
            if plan.runner != RunnerKind::Static {
                output::diagnose(&format!("ran {ran} jobs; {reused} already had a result"));
            }
            write_results(&setup.out)
        }
        Step::Prepare { setup } => {
            let runs = prepare(&setup)?.0.runs.len();
            output::diagnose(&format!(
                "prepared {runs} runs; next: regroom-launch {0}, then regroom experiment report {0}",
                setup.out.display()
            ));
            Ok(ExitCode::SUCCESS)
        }
        Step::Report { folder, out } => {
            let folder = folder.or(out).unwrap_or_default();
            let _turn = take_turn(&folder);
            write_results(&folder)
        }
    }
}

fn prepare(setup: &Setup) -> Result<(Plan, Option<std::fs::File>)> {
    let runner = setup.runner.map(|name| match name {
        RunnerName::Static => RunnerKind::Static,
        RunnerName::GpgpuSim => RunnerKind::GpgpuSim,
        RunnerName::Cuda => RunnerKind::Cuda,
    });
    let bar = output::progress_bar("kernels built")?;
    let plan = experiment::prepare(&setup.manifest, runner, &Options::from(&setup.tools), &setup.out, &|all| {
        bar.set_length(all as u64);
        bar.inc(1);
    })?;
    drop(bar);
    let turn = take_turn(&setup.out);
    plan.write(&setup.out)?;
    Ok((plan, turn))
}

fn write_results(out: &Path) -> Result<ExitCode> {
    let results = experiment::collect(out)?;
    let paths = ["results.csv", "results.json", "report.html"].map(|name| out.join(name));
    let texts = [report::results_csv(&results)?, report::results_json(&results), report::results_page(&results)];
    output::write_all(paths.iter().map(PathBuf::as_path).zip(texts.iter().map(String::as_bytes)))?;
    output::print(report::results_text(&results))?;
    Ok(if results.rows.iter().any(Row::is_failure) { ExitCode::from(FINDING) } else { ExitCode::SUCCESS })
}
