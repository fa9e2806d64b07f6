//! From a manifest to job folders. Every kernel is checked before the first is built.

use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use toml::Spanned;

use super::check::{Checked, Files, Launch, check};
use super::job::{self, CUBIN_FILE, JOB_FILE, Job, PTX_FILE, Runner, SCHEMA};
use super::manifest::{Manifest, Simulator};
use super::plan::{Output, Plan, Run};
use super::variants::{Builder, Code};
use super::{RunnerKind, simulator_config};
use crate::Error;
use crate::pipeline::Options;
use crate::ptx::{self, Program};
use crate::target::nvptx::occupancy::{Multiprocessor, REGISTER_STEP};
use crate::toolchain::{Llc, Ptxas};

struct Preparer<'a> {
    manifest: &'a Manifest,
    runner: RunnerKind,
    ptxas: Option<Ptxas>,
    ptxas_version: Option<String>,
    /// One entry without a simulator for the other runners.
    configs: Vec<(Option<&'a Simulator>, Files)>,
    out: &'a Path,
}

/// `progress` is called after each kernel is built, with how many there are.
pub(crate) fn prepare(
    path: &Path,
    runner: Option<RunnerKind>,
    tools: &Options,
    out: &Path,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Plan> {
    let manifest = &Manifest::read(path)?;
    let runner = runner.unwrap_or_else(|| default_runner(manifest));
    let ptxas = tools.find_ptxas()?;
    // The flags are part of what made a binary, so they go wherever the version goes.
    let describe = |ptxas: &Ptxas| Ok::<_, Error>([vec![ptxas.version()?], ptxas.flags.clone()].concat().join(" "));
    let ptxas_version = ptxas.as_ref().map(describe).transpose()?;
    let preparer = Preparer { ptxas_version, manifest, runner, configs: configs(manifest, runner)?, ptxas, out };
    let checked: Vec<Result<_, Error>> =
        manifest.contents.kernels.par_iter().map(|kernel| check(manifest, kernel, tools)).collect();
    let checked = checked.into_iter().collect::<Result<Vec<_>, _>>()?;

    std::fs::create_dir_all(out.join("jobs")).with_context(|| format!("cannot create {}", out.display()))?;
    let launches: Vec<_> =
        checked.iter().flat_map(|kernel| kernel.launches.iter().map(move |&launch| (kernel, launch))).collect();
    let build = |&(kernel, launch): &(&Checked<'_>, Launch)| {
        preparer
            .runs(kernel, launch)
            .with_context(|| format!("kernel `{}`", kernel.kernel.name))
            .inspect(|_| progress(launches.len()))
    };
    let runs = launches.par_iter().map(build).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?.concat();

    let registers = match &preparer.ptxas_version {
        Some(version) => format!("ptxas {version}"),
        None => "estimates, and for rewritten kernels the cap; there was no ptxas".into(),
    };
    let llc = Llc::unchecked(tools.llc.as_deref(), &[], tools.timeout)?.checked()?.version;
    let settings = [
        ("regroom", env!("CARGO_PKG_VERSION").into()),
        ("llc", llc),
        ("gpu", manifest.gpu.to_string()),
        ("register counts", registers),
    ];
    Ok(Plan {
        schema: SCHEMA,
        runner,
        settings: settings.map(|(key, value)| (key.to_owned(), value)).into(),
        manifest: manifest.text.clone(),
        runs,
    })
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

fn configs(manifest: &Manifest, runner: RunnerKind) -> Result<Vec<(Option<&Simulator>, Files)>, Error> {
    match &manifest.contents.simulators[..] {
        _ if runner != RunnerKind::GpgpuSim => Ok(vec![(None, Files::new())]),
        [] => Err(Error::input(format!("{} has no [[simulator]] to name a config", manifest.path.display()))),
        simulators => {
            let files = |simulator: &Spanned<Simulator>| {
                simulator_config::files(simulator.get_ref(), manifest).map_err(|why| manifest.mistake(simulator, why))
            };
            simulators.iter().map(|simulator| Ok((Some(simulator.get_ref()), files(simulator)?))).collect()
        }
    }
}

impl Preparer<'_> {
    fn runs(&self, checked: &Checked<'_>, launch: Launch) -> Result<Vec<Run>> {
        let (kernel, gpu) = (checked.kernel, self.manifest.gpu);
        let builder = Builder {
            input: &checked.input,
            options: Options {
                block: Some(launch.block),
                dynamic_shared: Some(launch.dynamic_shared),
                ..checked.options.clone()
            },
            entry: &checked.entry,
            threads: launch.block.threads(),
            gpu,
            sm: Multiprocessor::of(gpu)
                .ok_or_else(|| Error::input(format!("experiments need a GPU from sm_70 to sm_121, not {gpu}")))?,
            ptxas: self.ptxas.as_ref(),
            runner: self.runner,
        };
        let builds = builder.build(kernel.sweep.as_ref().unwrap_or(&self.manifest.contents.sweep))?;
        let outputs = kernel.buffers.iter().enumerate().filter(|(_, (_, buffer))| buffer.get_ref().output);
        let outputs: Vec<_> = outputs
            .map(|(index, (name, buffer))| Output { name: name.clone(), index, element: buffer.get_ref().element })
            .collect();
        let mut runs = Vec::new();
        for ((simulator, config), build) in
            self.configs.iter().flat_map(|config| builds.iter().map(move |build| (config, build)))
        {
            let files = build
                .code
                .as_ref()
                .map_err(String::clone)
                .and_then(|code| self.job_files(checked, launch, code, *simulator));
            let job = files.as_ref().ok().filter(|_| self.runner != RunnerKind::Static);
            runs.push(Run {
                kernel: kernel.name.clone(),
                variant: build.variant,
                goal: build.goal.clone(),
                block: launch.block.to_string(),
                config: simulator.map_or("", Simulator::label).to_owned(),
                figures: build.code.as_ref().ok().map(|code| code.figures),
                job: job.map(|own| self.write_job([own, config, &checked.files])).transpose()?,
                refusal: files.err(),
                build_failed: build.has_failed,
                notes: build.notes.clone(),
                outputs: outputs.clone(),
                tolerance: kernel.tolerance,
            });
        }
        Ok(runs)
    }

    /// The error says why the runner cannot run it.
    fn job_files(
        &self,
        checked: &Checked<'_>,
        launch: Launch,
        code: &Code,
        simulator: Option<&Simulator>,
    ) -> Result<Files, String> {
        let Launch { grid, block, dynamic_shared } = launch;
        let (mut files, timing) = (Files::new(), self.manifest.contents.timing);
        let runner = if let Some(&Simulator { functional, .. }) = simulator {
            let adapted = ptx::simulator::adapt(
                Program::parse(&code.ptx),
                ptx::simulator::Launch { kernel: &checked.entry, dynamic_shared, functional },
            )?;
            files.insert(PTX_FILE.into(), adapted.into());
            // It rounds registers more finely than hardware does, and ignores dynamic shared memory.
            let (registers, shared_bytes) = (
                code.figures.registers.next_multiple_of(REGISTER_STEP),
                code.figures.static_shared + u64::from(dynamic_shared),
            );
            Runner::GpgpuSim { functional, registers, shared_bytes }
        } else {
            files.insert(PTX_FILE.into(), code.ptx.clone().into());
            files.extend(code.cubin.clone().map(|cubin| (CUBIN_FILE.into(), cubin)));
            Runner::Cuda { warm_up: timing.warm_up, repeats: timing.repeats.get() }
        };
        let (kernel, arguments, buffers) = (checked.entry.clone(), checked.arguments.clone(), checked.buffers.clone());
        let job =
            Job { schema: SCHEMA, runner, kernel, grid, block: block.dimensions(), dynamic_shared, arguments, buffers };
        files.insert(JOB_FILE.into(), serde_json::to_vec(&job).map_err(|error| error.to_string())?);
        Ok(files)
    }

    /// The folder is named after its contents, so an unchanged job finds its old result.
    fn write_job(&self, groups: [&Files; 3]) -> Result<String> {
        let mut files: Vec<_> = groups.into_iter().flatten().collect();
        // It marks the folder as complete, so it is written last.
        files.sort_by_key(|(name, _)| (*name == JOB_FILE, *name));
        let mut digest = Sha256::new();
        // A binary holds the path that ptxas was given. The PTX and the registers in it are what can differ.
        for (name, contents) in files.iter().filter(|(name, _)| *name != CUBIN_FILE) {
            digest.update(format!("{name} {}\n", contents.len()));
            digest.update(contents);
        }
        if let Some(version) = self.ptxas_version.as_ref().filter(|_| self.runner == RunnerKind::Cuda) {
            digest.update(version);
        }
        let key = hex::encode(&digest.finalize()[..12]);
        let folder = self.out.join("jobs").join(&key);
        if !folder.join(JOB_FILE).exists() {
            std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
            let _whole = crate::toolchain::interrupt::hold();
            files.into_iter().try_for_each(|(name, contents)| job::write(&folder.join(name), contents))?;
        }
        Ok(key)
    }
}
