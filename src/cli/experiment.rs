//! `regroom experiment`, which builds variants of kernels, runs them and reports their speed.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};

use super::args::{ToolFlags, seconds};
use super::{exit, output, terminal};
use crate::experiment::{self, Execution, Executor, Plan, Purpose, Results, Row, RunnerKind};
use crate::report;
use crate::request::{Options, Settings};

#[derive(Subcommand)]
pub(super) enum ExperimentCommand {
    /// Prepare, launch and report
    Run {
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        how: How,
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

/// The flags that say how jobs are run.
#[derive(Args)]
pub(super) struct How {
    /// Where the jobs run
    #[arg(long, value_enum, default_value = "local")]
    executor: ExecutorName,
    /// One more argument for sbatch, such as --sbatch=--partition=gpu
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// How many jobs run at once [default: a core each, or one at a time on a GPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<std::num::NonZeroU16>,
    /// The limit for each job
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "3600")]
    job_timeout: Duration,
}

impl How {
    fn execution(self) -> Execution {
        let executor = match self.executor {
            ExecutorName::Local => Executor::Local,
            ExecutorName::Slurm => Executor::Slurm(self.sbatch),
        };
        Execution { executor, jobs: self.jobs.map(|jobs| jobs.get().into()), timeout: self.job_timeout }
    }
}

#[derive(Args)]
pub(super) struct Setup {
    /// The TOML file that describes the experiment
    manifest: PathBuf,
    #[command(flatten)]
    means: Means,
    /// The folder for jobs and results; jobs that have a result there are not run again
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// What a manifest is built and run with.
#[derive(Args)]
pub(super) struct Means {
    /// [default: gpgpu-sim if GPGPUSIM_ROOT is set and the manifest has a config, else cuda if there is a GPU, else static]
    #[arg(long, value_enum)]
    runner: Option<RunnerKind>,
    #[command(flatten)]
    tools: ToolFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum ExecutorName {
    Local,
    Slurm,
}

pub(super) fn run(step: ExperimentCommand) -> Result<ExitCode> {
    match step {
        ExperimentCommand::Run { setup, how } => {
            Ok(exit_code(&measure(&setup.manifest, &setup.means, None, how, &setup.out)?))
        }
        ExperimentCommand::Prepare { setup } => {
            let plan = prepare(&setup.manifest, &setup.means, None, &setup.out)?;
            let _lock = lock_folder(&setup.out);
            plan.write(&setup.out)?;

            let runs = plan.runs.len();
            let folder = setup.out.display();
            terminal::diagnose(format!(
                "prepared {runs} runs; next: regroom-launch {folder}, then regroom experiment report {folder}"
            ));
            Ok(ExitCode::SUCCESS)
        }
        ExperimentCommand::Report { folder, out } => {
            // clap requires exactly one of the two.
            let folder = folder.or(out).unwrap_or_default();
            let _lock = lock_folder(&folder);
            Ok(exit_code(&write_results(&folder)?))
        }
    }
}

/// Prepares the jobs in `folder`, runs them, and writes and prints the results.
///
/// With `tuned`, the jobs are the candidates for those settings, and otherwise the manifest's sweep.
pub(super) fn measure(
    manifest: &Path,
    means: &Means,
    tuned: Option<Settings>,
    how: How,
    folder: &Path,
) -> Result<Results> {
    let plan = prepare(manifest, means, tuned, folder)?;
    let _lock = lock_folder(folder);
    plan.write(folder)?;
    execute(&plan, folder, &how.execution())?;
    write_results(folder)
}

pub(super) fn exit_code(results: &Results) -> ExitCode {
    if results.rows.iter().any(Row::is_failure) { ExitCode::from(exit::FINDING) } else { ExitCode::SUCCESS }
}

/// Locks a folder until the result is dropped, or returns `None` if it cannot be locked.
///
/// Runs in one folder take turns, so that its plan and its results always belong together.
pub(super) fn lock_folder(folder: &Path) -> Option<File> {
    let lock = File::open(folder).ok()?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        terminal::diagnose(format!("waiting for another run in {}", folder.display()));
        lock.lock().ok()?;
    }
    Some(lock)
}

fn prepare(manifest: &Path, means: &Means, tuned: Option<Settings>, folder: &Path) -> Result<Plan> {
    let progress = terminal::Progress::new("kernels built")?;
    let built = AtomicUsize::new(0);
    let count_one = |total: usize| progress.advance(built.fetch_add(1, Ordering::Relaxed) + 1, total);
    let purpose = if tuned.is_some() { Purpose::Tuning } else { Purpose::Sweep };
    let mut options = Options { settings: tuned.unwrap_or_default(), ..means.tools.options() };
    options.settings.clear_goals();
    experiment::prepare(manifest, purpose, means.runner, &options, folder, &count_one)
}

fn execute(plan: &Plan, folder: &Path, execution: &Execution) -> Result<()> {
    let progress = terminal::Progress::new("jobs ended")?;
    let (ran, reused) = experiment::execute(plan, folder, execution, &|done, total| progress.advance(done, total))?;
    drop(progress);

    if plan.runner != RunnerKind::Static {
        terminal::diagnose(format!("ran {ran} jobs; {reused} already had a result"));
    }
    Ok(())
}

fn write_results(folder: &Path) -> Result<Results> {
    let results = experiment::collect(folder)?;
    output::write_all(&[
        (&folder.join("results.csv"), report::results_csv(&results)?.as_bytes()),
        (&folder.join("results.json"), report::results_json(&results).as_bytes()),
        (&folder.join("report.html"), report::results_page(&results).as_bytes()),
    ])?;
    for plot in report::results_plots(&results) {
        let path = folder.join(&plot.file);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .with_context(|| format!("cannot write {}", path.display()))?;
        output::write_all(&[(&path, plot.document().as_bytes())])?;
    }
    terminal::print(report::results_text(&results))?;
    Ok(results)
}
