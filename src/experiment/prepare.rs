//! This module turns a manifest into job folders and a plan.
//!
//! Every kernel is checked before the first is built, so a mistake in the manifest shows at once and leaves no files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::builder::{Builder, Code, NotBuilt};
use super::check::{CheckedKernel, check};
use super::job::{CUBIN_FILE, JOB_FILE, JOBS_FOLDER, Job, PTX_FILE, Runner, SCHEMA};
use super::job_folder::{self, Files};
use super::launches::Launch;
use super::manifest::{Kernel, Manifest, Simulator, Slab};
use super::plan::{Output, Plan, Run, RunnerKind};
use super::variants::{self, Build};
use super::{candidates, simulator_config};
use crate::Error;
use crate::pipeline::Options;
use crate::ptx::{self, Program};
use crate::target::nvptx::occupancy::{Multiprocessor, REGISTER_STEP};
use crate::toolchain::{Llc, Ptxas};

/// What is compared with each untouched kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The variants that the manifest's sweep names.
    Sweep,
    /// The search's best few candidates.
    Tuning,
}

/// Builds every variant that the manifest at `path` asks for, and writes their jobs into the folder `out`.
///
/// `progress` is called each time that a kernel has been built at one block size, with how many such steps there are.
pub(crate) fn prepare(
    path: &Path,
    purpose: Purpose,
    runner: Option<RunnerKind>,
    tools: &Options,
    out: &Path,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Plan> {
    let manifest = Manifest::read(path)?;
    let runner = runner.unwrap_or_else(|| default_runner(&manifest));
    let preparer = Preparer::new(&manifest, purpose, runner, tools, out)?;
    if purpose == Purpose::Tuning {
        candidates::check_tunable(&manifest, runner, preparer.ptxas.is_some())?;
    }

    let kernels = check_kernels(&manifest, tools)?;
    std::fs::create_dir_all(out.join(JOBS_FOLDER)).with_context(|| format!("cannot create {}", out.display()))?;
    let runs = preparer.all_runs(&kernels, progress)?;

    let settings = preparer.settings(tools)?;
    Ok(Plan { schema: SCHEMA, runner, settings, manifest: manifest.text.clone(), runs })
}

fn default_runner(manifest: &Manifest) -> RunnerKind {
    if simulator_config::simulator_root().is_some() && !manifest.contents.simulators.is_empty() {
        RunnerKind::GpgpuSim
    } else if Path::new("/dev/nvidiactl").exists() {
        RunnerKind::Cuda
    } else {
        RunnerKind::Static
    }
}

fn check_kernels<'a>(manifest: &'a Manifest, tools: &Options) -> Result<Vec<CheckedKernel<'a>>, Error> {
    // All results are gathered first, so that the error is the manifest's first and not that of the fastest thread.
    let results: Vec<_> = manifest.contents.kernels.par_iter().map(|kernel| check(manifest, kernel, tools)).collect();
    results.into_iter().collect()
}

/// Every build is run once on each config. Only the simulator has a choice of them; the other runners have the default.
#[derive(Default)]
struct Config<'a> {
    simulator: Option<&'a Simulator>,
    files: Files,
}

fn configs(manifest: &Manifest, runner: RunnerKind) -> Result<Vec<Config<'_>>, Error> {
    if runner != RunnerKind::GpgpuSim {
        return Ok(vec![Config::default()]);
    }
    if manifest.contents.simulators.is_empty() {
        return Err(Error::input(format!("{} has no [[simulator]] to name a config", manifest.path.display())));
    }

    let mut configs = Vec::new();
    for listed in &manifest.contents.simulators {
        let simulator = listed.get_ref();
        let files = simulator_config::files(simulator, manifest).map_err(|reason| manifest.mistake(listed, reason))?;
        configs.push(Config { simulator: Some(simulator), files });
    }
    Ok(configs)
}

/// What all the kernels of an experiment are prepared with.
struct Preparer<'a> {
    manifest: &'a Manifest,
    purpose: Purpose,
    runner: RunnerKind,
    ptxas: Option<Ptxas>,
    /// The version of ptxas and its flags, which together decide what binary it makes.
    ptxas_description: Option<String>,
    configs: Vec<Config<'a>>,
    out: &'a Path,
}

impl<'a> Preparer<'a> {
    fn new(
        manifest: &'a Manifest,
        purpose: Purpose,
        runner: RunnerKind,
        tools: &Options,
        out: &'a Path,
    ) -> Result<Self, Error> {
        let ptxas = tools.find_ptxas()?;
        let ptxas_description = match &ptxas {
            Some(ptxas) => Some(describe(ptxas)?),
            None => None,
        };
        let configs = configs(manifest, runner)?;
        Ok(Self { manifest, purpose, runner, ptxas, ptxas_description, configs, out })
    }

    fn all_runs(&self, kernels: &[CheckedKernel<'_>], progress: &(dyn Fn(usize) + Sync)) -> Result<Vec<Run>> {
        let mut steps = Vec::new();
        for checked in kernels {
            for &launch in &checked.launches {
                steps.push((checked, launch));
            }
        }

        let results: Vec<Result<Vec<Run>>> = steps
            .par_iter()
            .map(|&(checked, launch)| {
                let runs = self.runs(checked, launch).with_context(|| format!("kernel `{}`", checked.kernel.name))?;
                progress(steps.len());
                Ok(runs)
            })
            .collect();

        let mut runs = Vec::new();
        for result in results {
            runs.extend(result?);
        }
        Ok(runs)
    }

    /// Builds the variants of one kernel at one block size, and returns a run for each on each config.
    fn runs(&self, checked: &CheckedKernel<'_>, launch: Launch) -> Result<Vec<Run>> {
        let builder = self.builder(checked, launch)?;
        let rivals = match self.purpose {
            Purpose::Sweep => variants::build_sweep,
            Purpose::Tuning => candidates::build_best,
        };
        let builds = variants::build_all(&builder, self.manifest.sweep_of(checked.kernel), rivals)?;

        let mut runs = Vec::new();
        for config in &self.configs {
            for build in &builds {
                runs.push(self.run(checked, launch, config, build)?);
            }
        }
        Ok(runs)
    }

    fn builder<'b>(&'b self, checked: &'b CheckedKernel<'_>, launch: Launch) -> Result<Builder<'b>, Error> {
        let gpu = self.manifest.gpu;
        let Some(multiprocessor) = Multiprocessor::of(gpu) else {
            return Err(Error::input(format!("experiments need a GPU from sm_70 to sm_121, not {gpu}")));
        };
        let options = Options {
            block: Some(launch.block),
            dynamic_shared: Some(launch.dynamic_shared),
            ..checked.options.clone()
        };
        Ok(Builder {
            input: &checked.input,
            options,
            entry: &checked.entry,
            launch,
            gpu,
            multiprocessor,
            ptxas: self.ptxas.as_ref(),
            is_simulated: self.runner == RunnerKind::GpgpuSim,
            dynamic_slab: checked.kernel.slab == Slab::Dynamic,
        })
    }

    /// Returns the run of one build on one config, and writes its job if it has one.
    fn run(&self, checked: &CheckedKernel<'_>, launch: Launch, config: &Config<'_>, build: &Build) -> Result<Run> {
        let kernel = checked.kernel;
        let mut run = Run {
            kernel: kernel.name.clone(),
            variant: build.variant,
            goal: build.goal.clone(),
            block: launch.block.to_string(),
            config: config.simulator.map_or("", Simulator::label).to_owned(),
            figures: None,
            job: None,
            refusal: None,
            build_failed: matches!(build.code, Err(NotBuilt::Failed(_))),
            notes: build.notes.clone(),
            entry: checked.entry.clone(),
            dynamic_shared: launch.dynamic_shared,
            exactly: build.exactly.clone(),
            outputs: outputs(kernel),
            tolerance: kernel.tolerance,
        };

        let code = match &build.code {
            Ok(code) => code,
            Err(not_built) => {
                run.refusal = Some(not_built.to_string());
                return Ok(run);
            }
        };
        run.figures = Some(code.figures);
        if self.runner == RunnerKind::Static {
            return Ok(run);
        }

        let launch = Launch { dynamic_shared: code.needs.dynamic_shared, ..launch };
        let executable = match config.simulator {
            Some(simulator) => Executable::for_simulator(code, &checked.entry, launch, simulator),
            None => Ok(Executable::for_gpu(code, self.manifest)),
        };
        match executable {
            Ok(executable) => run.job = Some(self.write_job(checked, launch, config, executable)?),
            Err(reason) => run.refusal = Some(reason),
        }
        Ok(run)
    }

    /// Returns the job's name.
    fn write_job(
        &self,
        checked: &CheckedKernel<'_>,
        launch: Launch,
        config: &Config<'_>,
        executable: Executable,
    ) -> Result<String> {
        let job = Job {
            schema: SCHEMA,
            runner: executable.runner,
            kernel: checked.entry.clone(),
            grid: launch.grid,
            block: launch.block.dimensions(),
            dynamic_shared: launch.dynamic_shared,
            arguments: checked.arguments.clone(),
            buffers: checked.buffers.clone(),
        };
        let mut files = executable.files;
        files.insert(JOB_FILE.into(), serde_json::to_vec(&job)?);

        // Only a GPU runs the binary.
        let assembled_by = if self.runner == RunnerKind::Cuda { self.ptxas_description.as_deref() } else { None };
        job_folder::write(self.out, &[&files, &config.files, &checked.input_files], assembled_by)
    }

    fn settings(&self, tools: &Options) -> Result<BTreeMap<String, String>, Error> {
        // A manifest whose sources are all PTX has been built without llc.
        let llc = Llc::unchecked(tools.llc.as_deref(), &[], tools.timeout).and_then(Llc::checked);
        let register_counts = match &self.ptxas_description {
            Some(description) => format!("ptxas {description}"),
            None => "estimates, and for rewritten kernels the cap; there was no ptxas".into(),
        };
        Ok(BTreeMap::from([
            ("regroom".into(), env!("CARGO_PKG_VERSION").into()),
            ("llc".into(), llc.map_or("none".into(), |llc| llc.version)),
            ("gpu".into(), self.manifest.gpu.to_string()),
            ("register counts".into(), register_counts),
        ]))
    }
}

/// A build in the form that a runner loads, with that runner's settings.
struct Executable {
    runner: Runner,
    files: Files,
}

impl Executable {
    fn for_gpu(code: &Code, manifest: &Manifest) -> Self {
        let mut files = Files::from([(PTX_FILE.into(), code.ptx.clone().into_bytes())]);
        if let Some(cubin) = &code.cubin {
            files.insert(CUBIN_FILE.into(), cubin.clone());
        }
        let timing = manifest.contents.timing;
        Self { runner: Runner::Cuda { warm_up: timing.warm_up, repeats: timing.repeats.get() }, files }
    }

    /// The error says why the simulator cannot run the code.
    fn for_simulator(code: &Code, entry: &str, launch: Launch, simulator: &Simulator) -> Result<Self, String> {
        let functional = simulator.functional;
        let simulated = ptx::simulator::Launch { kernel: entry, dynamic_shared: launch.dynamic_shared, functional };
        let adapted = ptx::simulator::adapt(Program::parse(&code.ptx), simulated)?;
        let files = Files::from([(PTX_FILE.into(), adapted.into_bytes())]);

        // The simulator rounds registers more finely than hardware does, and ignores dynamic shared memory.
        let registers = code.figures.registers.next_multiple_of(REGISTER_STEP);
        let shared_bytes = code.figures.static_shared + u64::from(launch.dynamic_shared);
        Ok(Self { runner: Runner::GpgpuSim { functional, registers, shared_bytes }, files })
    }
}

fn describe(ptxas: &Ptxas) -> Result<String, Error> {
    let mut words = vec![ptxas.version()?];
    words.extend_from_slice(&ptxas.flags);
    Ok(words.join(" "))
}

fn outputs(kernel: &Kernel) -> Vec<Output> {
    let mut outputs = Vec::new();
    for (index, (name, buffer)) in kernel.buffers.iter().enumerate() {
        let buffer = buffer.get_ref();
        if buffer.output {
            outputs.push(Output { name: name.clone(), index, element: buffer.element });
        }
    }
    outputs
}
