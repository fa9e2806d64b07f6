//! This module turns one build into the files of a job, in the form that its runner loads.

use super::binding::{Binding, KernelCall};
use super::buffers;
use super::builder::{Builder, Code, NotBuilt};
use super::check::CheckedKernel;
use super::job::{
    self, CUBIN_FILE, Footprint, JOB_FILE, JOB_SCHEMA, Job, PTX_FILE, Runner, UNTOUCHED_CUBIN_FILE, UNTOUCHED_PTX_FILE,
};
use super::job_folder::Files;
use super::launches::{self, LaunchConfig};
use super::manifest::{Manifest, Simulator, Timed};
use super::plan::L2;
use super::spills::Placement;
use crate::Error;
use crate::ptx::{self, Program, Variable};
use crate::request::{Input, Options};
use crate::sass::Cubin;
use crate::target::nvptx::occupancy::REGISTER_STEP;

/// A build with all that its launches need.
pub(super) struct Launchable<'a> {
    pub manifest: &'a Manifest,
    pub checked: &'a CheckedKernel<'a>,
    /// Its ptxas is the one that has assembled `code`.
    pub builder: Builder<'a>,
    pub binding: &'a Binding,
    /// The variables that are saved after the run, beside the kernel's own data.
    pub collected: &'a [Variable],
    pub code: &'a Code,
}

impl Launchable<'_> {
    /// With an `untouched` build, the job times the two in turn.
    pub fn for_gpu(&self, untouched: Option<&Code>) -> Result<Files, NotBuilt> {
        let timing = self.manifest.contents.timing;
        let (warm_up, repeats) = (timing.warm_up, timing.repeats.get());
        let mut job = self.job(match untouched {
            Some(_) => Runner::CudaAlternating { warm_up, repeats },
            None => Runner::Cuda { warm_up, repeats },
        })?;
        job.cold_l2 = timing.l2 == L2::Cold;

        let mut files = files_of(&job, self.code.ptx.clone())?;
        files.extend(self.cubin(self.code)?.map(|cubin| (CUBIN_FILE.into(), cubin)));
        if let Some(untouched) = untouched {
            files.insert(UNTOUCHED_PTX_FILE.into(), untouched.ptx.clone().into_bytes());
            files.extend(self.cubin(untouched)?.map(|cubin| (UNTOUCHED_CUBIN_FILE.into(), cubin)));
        }
        Ok(files)
    }

    /// Returns a binary with every kernel that the job launches. The build's own has only the one that was measured.
    fn cubin(&self, code: &Code) -> Result<Option<Vec<u8>>, NotBuilt> {
        let entries = self.binding.entries();
        let Some(ptxas) = self.builder.ptxas.filter(|_| entries.len() > 1) else { return Ok(code.cubin.clone()) };
        let assembled = ptxas.assemble(&code.ptx, self.manifest.gpu, Some(&entries.join(",")))?;
        Ok(Some(assembled.map_err(|failure| NotBuilt::Refused(failure.to_string()))?.binary))
    }

    /// Finds places in the PTX for the spills of the kernels that are timed. Without ptxas there are none.
    pub fn place_spills(&self) -> Result<Placement, NotBuilt> {
        let Some(ptxas) = self.builder.ptxas else { return Ok(Placement::default()) };
        let mut kernels = vec![self.binding.call.entry.as_str()];
        if self.checked.kernel.timed == Timed::All {
            kernels.extend(self.binding.entries().into_iter().filter(|&entry| entry != self.binding.call.entry));
        }
        // The build's own binary can spare ptxas another run.
        if let ([_], Some(cubin)) = (&kernels[..], &self.code.cubin)
            && !Cubin::read(cubin)?.has_any_spill()
        {
            return Ok(Placement::default());
        }
        let text = ptx::with_own_lines(&self.code.ptx);
        let assembled = ptxas.with_line_table().assemble(&text, self.manifest.gpu, Some(&kernels.join(",")))?;
        let binary = assembled.map_err(|failure| NotBuilt::Refused(failure.to_string()))?.binary;
        Ok(Placement::new(&text, &binary, &kernels)?)
    }

    /// A refusal says why the simulator cannot run the code.
    pub fn for_simulator(&self, simulator: &Simulator, spills: &Placement) -> Result<Files, NotBuilt> {
        let functional = simulator.functional;
        let Footprint { registers, shared_bytes } = footprint(self.code);
        let mut job = self.job(Runner::GpgpuSim { functional, registers, shared_bytes })?;

        let kernels: Vec<(&str, u32)> = job.sequence().map(|launch| (&*launch.kernel, launch.dynamic_shared)).collect();
        let launches = ptx::simulator::Launches { kernels: &kernels, functional };
        let mut program = Program::parse(&self.code.ptx);
        program.add_spills(&spills.accesses);
        if let Some((slab, bytes)) = &self.code.local_slab {
            program.move_slab_to_local(slab, *bytes, self.builder.launch.block.threads(), false);
        }
        let adapted =
            ptx::simulator::adapt(program, launches).map_err(|refusal| NotBuilt::Refused(refusal.to_string()))?;

        let input = Input::from_bytes(self.builder.input.name(), self.code.ptx.as_bytes());
        let options = Options { llc_flags: Vec::new(), ..self.builder.options.clone() };
        for (step, launch) in job.before.iter_mut().chain(&mut job.after).zip(self.step_launches()?) {
            if step.kernel != self.binding.call.entry {
                step.footprint =
                    Some(footprint(&self.builder.of_other(&input, &options, &step.kernel, launch).untouched()?));
            }
        }

        for launch in job.before.iter_mut().chain([&mut job.launch]).chain(&mut job.after) {
            launch.kernel = ptx::simulator::symbol(&launch.kernel);
        }
        for symbol in job.buffers.iter_mut().filter_map(|buffer| buffer.symbol.as_mut()) {
            *symbol = ptx::simulator::symbol(symbol);
        }
        Ok(files_of(&job, adapted)?)
    }

    fn launch(&self) -> LaunchConfig {
        LaunchConfig { dynamic_shared: self.code.needs.dynamic_shared, ..self.builder.launch }
    }

    fn step_launches(&self) -> Result<Vec<LaunchConfig>, Error> {
        let kernel = self.checked.kernel;
        let mut all = Vec::new();
        for (step, call) in kernel.steps().zip(&self.binding.steps) {
            let same_as = (call.entry == self.binding.call.entry).then_some(self.launch());
            all.push(launches::of_step(self.manifest, kernel, step, same_as)?);
        }
        Ok(all)
    }

    fn job(&self, runner: Runner) -> Result<Job, Error> {
        let kernel = self.checked.kernel;
        let mut before: Vec<job::KernelLaunch> =
            self.binding.steps.iter().zip(self.step_launches()?).map(described).collect();
        let after = before.split_off(kernel.before.len());

        let mut buffers: Vec<job::Buffer> = self.checked.data.iter().map(|data| data.description.clone()).collect();
        for variable in self.collected {
            buffers.push(buffers::zeroed_output(variable.bytes)?.description);
        }
        let variables = self.binding.variables.iter().chain(self.collected);
        for (buffer, variable) in buffers[kernel.buffers.len()..].iter_mut().zip(variables) {
            buffer.symbol = Some(variable.name.clone());
        }

        let launch = described((&self.binding.call, self.launch()));
        let times_all = kernel.timed == Timed::All;
        Ok(Job { schema: JOB_SCHEMA, runner, launch, buffers, before, after, times_all, cold_l2: false })
    }
}

fn described((call, launch): (&KernelCall, LaunchConfig)) -> job::KernelLaunch {
    job::KernelLaunch {
        kernel: call.entry.clone(),
        grid: launch.grid,
        block: launch.block.dimensions(),
        dynamic_shared: launch.dynamic_shared,
        arguments: call.arguments.clone(),
        footprint: None,
    }
}

/// The simulator rounds registers more finely than hardware does, and ignores dynamic shared memory.
fn footprint(code: &Code) -> Footprint {
    Footprint {
        registers: code.figures.registers.next_multiple_of(REGISTER_STEP),
        shared_bytes: code.figures.static_shared + u64::from(code.needs.dynamic_shared),
    }
}

fn files_of(job: &Job, ptx: String) -> Result<Files, Error> {
    let description = serde_json::to_vec(job).map_err(|error| Error::input(format!("cannot write a job: {error}")))?;
    Ok(Files::from([(JOB_FILE.into(), description), (PTX_FILE.into(), ptx.into_bytes())]))
}
