//! This module turns a manifest into job folders and a plan.
//!
//! Every kernel is checked before the first is built, so a mistake in the manifest shows at once and leaves no files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::binding::Binding;
use super::builder::{Builder, Code, NotBuilt, options_for};
use super::check::{Checked, CheckedKernel, check};
use super::job::{self, JOBS_FOLDER, SCHEMA};
use super::job_files::Launchable;
use super::job_folder::{self, Files};
use super::launches::LaunchConfig;
use super::manifest::{Kernel, Manifest, Simulator, SlabKind};
use super::plan::{L2, OutputBuffer, Plan, Run, RunnerKind, Variant};
use super::spills::Placement;
use super::variants::{self, Build};
use super::{own_variants, simulator_config, tuning};
use crate::request::Options;
use crate::search::Launcher;
use crate::target::nvptx::occupancy::Multiprocessor;
use crate::toolchain::{Llc, Ptxas};
use crate::{Error, ErrorKind};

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
        tuning::check_tunable(&manifest, runner, preparer.ptxas.is_some())?;
    }

    let kernels = check_kernels(&manifest, tools)?;
    if purpose == Purpose::Tuning {
        tuning::check_launches(&kernels, manifest.gpu, &tools.settings)?;
    }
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

fn check_kernels<'a>(manifest: &'a Manifest, tools: &Options) -> Result<Vec<Checked<'a>>, Error> {
    // All results are gathered first, so that the error is the manifest's first and not that of the fastest thread.
    let results: Vec<_> = manifest.contents.kernels.par_iter().map(|kernel| check(manifest, kernel, tools)).collect();
    let kernels: Vec<Checked<'_>> = results.into_iter().collect::<Result<_, _>>()?;

    // One kernel that does not compile is a row of the results, but with no other there would be no results.
    if let Some(Checked { compiled: Err(first), .. }) = kernels.first()
        && kernels.iter().all(|kernel| kernel.compiled.is_err())
    {
        return Err(first.clone());
    }
    Ok(kernels)
}

/// Every build is run once on each config. Only the simulator has a choice of them; the other runners have the default.
#[derive(Default)]
struct RunnerConfig {
    simulator: Option<Simulator>,
    files: Files,
    /// Only a config that times its runs has this.
    l2: Option<L2>,
}

fn configs(manifest: &Manifest, runner: RunnerKind) -> Result<Vec<RunnerConfig>, Error> {
    if runner != RunnerKind::GpgpuSim {
        let l2 = (runner == RunnerKind::Cuda).then_some(manifest.contents.timing.l2);
        return Ok(vec![RunnerConfig { l2, ..RunnerConfig::default() }]);
    }
    if manifest.contents.simulators.is_empty() {
        return Err(Error::input(format!("{} has no [[simulator]] to name a config", manifest.path.display())));
    }

    let mut configs = Vec::new();
    for listed in &manifest.contents.simulators {
        for simulator in listed.get_ref().combinations() {
            let files =
                simulator_config::files(&simulator, manifest).map_err(|reason| manifest.mistake(listed, reason))?;
            let l2 = (!simulator.functional).then(|| simulator_config::l2(&files));
            configs.push(RunnerConfig { simulator: Some(simulator), files, l2 });
        }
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
    configs: Vec<RunnerConfig>,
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

    fn all_runs(&self, kernels: &[Checked<'_>], progress: &(dyn Fn(usize) + Sync)) -> Result<Vec<Run>> {
        let mut steps = Vec::new();
        for checked in kernels {
            for &launch in &checked.launches {
                steps.push((checked, launch));
            }
        }

        let results: Vec<Result<KernelRuns>> = steps
            .par_iter()
            .map(|&(checked, launch)| {
                let prepared = self.prepare(checked, launch);
                progress(steps.len());
                prepared.with_context(|| format!("kernel `{}`", checked.kernel.name))
            })
            .collect();
        let all: Vec<KernelRuns> = results.into_iter().collect::<Result<_>>()?;

        // Where nothing was built and no tool is to blame, the request itself is wrong.
        if let Some(KernelRuns { failure: Some(first), runs }) = all.first()
            && first.kind() != ErrorKind::Tool
            && all.iter().all(|prepared| prepared.failure.is_some())
        {
            return Err(first.clone()).with_context(|| format!("kernel `{}`", runs[0].kernel));
        }
        Ok(all.into_iter().flat_map(|prepared| prepared.runs).collect())
    }

    /// Builds the variants of one kernel at one block size.
    fn prepare(&self, checked: &Checked<'_>, launch: LaunchConfig) -> Result<KernelRuns> {
        let failed = |error: Error| {
            let build = Build::without_code(Variant::Untouched, "", NotBuilt::Failed(error.clone()));
            let runs = self.configs.iter().map(|config| run_without_job(checked.kernel, launch, config, &build));
            Ok(KernelRuns { runs: runs.collect(), failure: Some(error) })
        };
        let checked = match &checked.compiled {
            Ok(compiled) => compiled,
            Err(error) => return failed(error.clone()),
        };
        let builder = self.builder(checked, launch)?;
        let untouched = match builder.untouched() {
            Ok(code) => code,
            Err(error) => return failed(error),
        };

        let sweep = self.manifest.sweep_of(checked.kernel);
        let mut builds = vec![Build::new(Variant::Untouched, "", Ok(untouched.clone()), untouched.notes.clone())];
        match self.purpose {
            Purpose::Tuning => builds.extend(tuning::build_best(&builder, sweep, &untouched)),
            Purpose::Sweep => {
                builds.extend(variants::build_sweep(&builder, sweep, &untouched));
                builds.extend(own_variants::build_all(self.manifest, checked, &builder, &untouched));
            }
        }

        let mut runs = Vec::new();
        for config in &self.configs {
            for build in &builds {
                runs.push(self.run(checked, &builder, config, build, &untouched)?);
            }
        }
        Ok(KernelRuns { runs, failure: None })
    }

    fn builder<'b>(&'b self, checked: &'b CheckedKernel<'_>, launch: LaunchConfig) -> Result<Builder<'b>, Error> {
        let gpu = self.manifest.gpu;
        let Some(multiprocessor) = Multiprocessor::of(gpu) else {
            return Err(Error::input(format!("experiments need a GPU from sm_70 to sm_121, not {gpu}")));
        };
        let entry = &checked.binding.call.entry;
        Ok(Builder {
            input: &checked.input,
            options: options_for(&checked.options, entry, gpu, launch),
            entry,
            launch,
            gpu,
            multiprocessor,
            ptxas: self.ptxas.as_ref(),
            is_simulated: self.runner == RunnerKind::GpgpuSim,
            dynamic_slab: checked.kernel.slab == SlabKind::Dynamic,
            launcher: if self.purpose == Purpose::Tuning { Launcher::Program } else { Launcher::Experiment },
        })
    }

    /// Returns the run of one build on one config, and writes its job if it has one.
    fn run(
        &self,
        checked: &CheckedKernel<'_>,
        builder: &Builder<'_>,
        config: &RunnerConfig,
        build: &Build,
        untouched: &Code,
    ) -> Result<Run> {
        let mut run = run_without_job(checked.kernel, builder.launch, config, build);
        run.entry = builder.entry.to_owned();
        let Ok(code) = &build.code else { return Ok(run) };
        if self.runner == RunnerKind::Static {
            return Ok(run);
        }

        let builder = builder.clone();
        let mut launchable =
            Launchable { manifest: self.manifest, checked, builder, binding: &checked.binding, collected: &[], code };
        let mut assembled_by = self.ptxas_description.clone();
        if let Some(own) = &build.own {
            launchable.builder.ptxas = own.ptxas.as_ref();
            launchable.binding = &own.binding;
            launchable.collected = &own.collected;
            assembled_by = own.ptxas.as_ref().map(describe).transpose()?;
        }
        let is_candidate = self.purpose == Purpose::Tuning && build.variant != Variant::Untouched;
        let files = match &config.simulator {
            Some(simulator) => simulator_files(&launchable, simulator, &mut run),
            None => launchable.for_gpu(is_candidate.then_some(untouched)),
        };
        let files = match files {
            Ok(files) => files,
            Err(reason) => return Ok(refused(run, &reason)),
        };

        let input_names: Vec<String> = (0..checked.data.len()).map(job::input_file).collect();
        let inputs =
            input_names.iter().zip(&checked.data).filter_map(|(name, data)| Some((name, data.contents.as_ref()?)));
        // Only a GPU runs the binary.
        let assembled_by = assembled_by.as_deref().filter(|_| self.runner == RunnerKind::Cuda);
        let name = job_folder::write(self.out, files.iter().chain(&config.files).chain(inputs), assembled_by)?;

        for (index, variable) in launchable.collected.iter().enumerate() {
            let file = job::output_file(checked.data.len() + index);
            run.notes.push(format!("`{}` is saved as {JOBS_FOLDER}/{name}/{file}", variable.name));
        }
        if build.variant == Variant::Untouched || build.own.is_some() {
            note_unfilled_variables(&mut run, launchable.binding);
        }
        Ok(Run { job: Some(name), l2: config.l2, ..run })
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

/// The runs of one kernel at one block size.
struct KernelRuns {
    runs: Vec<Run>,
    /// The reason why not even the untouched kernel could be built.
    failure: Option<Error>,
}

fn run_without_job(kernel: &Kernel, launch: LaunchConfig, config: &RunnerConfig, build: &Build) -> Run {
    let run = Run {
        kernel: kernel.name.clone(),
        variant: build.variant,
        own_name: build.own_name.clone(),
        goal: build.goal.clone(),
        block: launch.block.to_string(),
        config: config.simulator.as_ref().map_or("", Simulator::label).to_owned(),
        notes: build.notes.clone(),
        dynamic_shared: launch.dynamic_shared,
        exactly: build.exactly.clone(),
        outputs: outputs(kernel),
        tolerance: kernel.tolerance,
        ..Run::default()
    };
    match &build.code {
        Ok(code) => Run { figures: Some(code.figures), ..run },
        Err(reason) => refused(run, reason),
    }
}

/// Returns the files of a simulated job, and notes in its `run` how well they stand for ptxas's spills.
fn simulator_files(launchable: &Launchable<'_>, simulator: &Simulator, run: &mut Run) -> Result<Files, NotBuilt> {
    if simulator.functional {
        return launchable.for_simulator(simulator, &Placement::default());
    }
    let spills = launchable.place_spills()?;
    run.notes.extend(spills.note());
    run.unsure_spills = Some(spills.unsure_share());
    launchable.for_simulator(simulator, &spills)
}

fn refused(run: Run, reason: &NotBuilt) -> Run {
    Run { refusal: Some(reason.to_string()), build_failed: matches!(reason, NotBuilt::Failed(_)), ..run }
}

/// Only the host writes a constant, so one that it has not filled is a mistake. A global may be meant to start at 0.
fn note_unfilled_variables(run: &mut Run, binding: &Binding) {
    let constants = binding.unfilled(true);
    if !constants.is_empty() {
        run.doubt = Some(format!("nothing fills the constant {}; list it under `variables`", constants.join(" or ")));
    }
    let globals = binding.unfilled(false);
    if !globals.is_empty() {
        run.notes.push(format!("not under `variables`, and so zero at first: {}", globals.join(", ")));
    }
}

fn describe(ptxas: &Ptxas) -> Result<String, Error> {
    let mut words = vec![ptxas.version()?];
    words.extend_from_slice(&ptxas.flags);
    Ok(words.join(" "))
}

fn outputs(kernel: &Kernel) -> Vec<OutputBuffer> {
    let mut outputs = Vec::new();
    for (index, (name, buffer)) in kernel.data().enumerate() {
        let buffer = buffer.get_ref();
        if buffer.output {
            outputs.push(OutputBuffer { name: name.clone(), index, element: buffer.element });
        }
    }
    outputs
}
