//! `regroom ptxas`, which takes ptxas's own command line, plus regroom's options spelled `--regroom-OPTION`.
//!
//! Each module that has a kernel with a goal is rewritten into a temporary file, and the real ptxas assembles that with
//! the caller's arguments. So the binary, the messages and the exit code are always ptxas's own. If nothing is rewritten,
//! or if anything goes wrong, ptxas gets the arguments as they were given.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result, bail};
use clap::Parser;

use super::args::seconds;
use super::compile::print_outcomes;
use super::drop_in::{self, DropIn, Task};
use super::ptxas_args::{Invocation, PtxInput, read_regular_file};
use super::{exit, output, own_flags, settings_file, terminal};
use crate::diagnostic::StandIn;
use crate::pipeline::{self, Compilation};
use crate::request::{Options, Request, Rewriting};
use crate::rewrite::{Asked, Record};
use crate::target::Processor;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{self, Cache, Pending, Ptxas, interrupt};
use crate::tuning::{ModuleNote, Trial};
use crate::{Error, Input, ptx, report, text};

const UNTOUCHED: &str = "ptxas gets the PTX untouched";

/// Stand in for ptxas. Every other argument is ptxas's; without a goal or an overlay, ptxas itself is run
#[derive(Parser)]
#[command(name = "regroom ptxas")]
struct OwnFlags {
    /// The real ptxas [default: $REGROOM_PTXAS, then PATH, then the CUDA toolkit's]
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    /// Give up on rewriting if a run of ptxas takes this long [default: only if it hangs]
    #[arg(long, value_name = "SECONDS", env = "REGROOM_TIMEOUT", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Write the PTX that would be assembled, and no binary; `-` is standard output
    #[arg(long, value_name = "FILE")]
    emit_ptx: Option<PathBuf>,
    /// Beside that PTX, write what the host needs to know, as JSON
    #[arg(long, value_name = "FILE", requires = "emit_ptx")]
    table: Option<PathBuf>,
    /// Also write the binary of that PTX, if regroom has had to make it; Triton's hook passes this
    #[arg(long, value_name = "FILE", requires = "emit_ptx", hide = true)]
    emit_cubin: Option<PathBuf>,
    #[command(flatten)]
    drop_in: DropIn,
}

/// One input of ptxas.
struct Module<'a> {
    source: &'a PtxInput,
    original: Vec<u8>,
    /// What is asked of each kernel that has a goal or an overlay.
    asked: BTreeMap<String, Asked>,
    rewritten: Option<String>,
    /// If the module is not rewritten, this says why.
    record: Record,
    /// What `regroom tune` is told of the module, if this build is one of its trials.
    note: Option<ModuleNote>,
    /// What ptxas makes of the original, if the caller wants that binary in case nothing is rewritten.
    untouched: Option<Pending>,
}

impl<'a> Module<'a> {
    fn new(source: &'a PtxInput, original: Vec<u8>) -> Self {
        let (asked, record) = Default::default();
        Self { source, original, asked, rewritten: None, record, note: None, untouched: None }
    }

    fn leave_alone(&mut self, error: &anyhow::Error) {
        // The input's name is that of a compiler's temporary file.
        let reason = error.downcast_ref::<Error>().map_or_else(|| error.to_string(), |error| error.reason.clone());
        (self.rewritten, self.record) = (None, Record::of_failure(&self.asked, &reason));
        if let Some(note) = &mut self.note {
            note.built.clear();
        }
    }
}

/// What ptxas printed when it assembled the rewritten modules.
struct Printed {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

pub(super) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    StandIn::Ptxas.announce();
    let own_flags::Split { flags, others: arguments, .. } = own_flags::split::<OwnFlags>(arguments);
    if flags.table.is_none() {
        flags.drop_in.refuse_dynamic_slab()?;
    }
    drop_in::silence_panics();
    if let Some(destination) = &flags.emit_ptx {
        return flags.emit_ptx(&arguments, destination);
    }

    let mut ptxas = flags.ptxas()?.bare_command();
    // Standard input can be read only once, so it is kept for the real ptxas.
    let mut stdin = None;
    // If another regroom has taken this one for the real ptxas, it must get the figures of the very PTX that it gave.
    if !toolchain::is_run_as_tool()
        && let Some(printed) = flags.drop_in.fail_open(UNTOUCHED, || flags.stand_in(&arguments, &mut stdin))?
    {
        let _ = io::stderr().write_all(&printed.stderr);
        terminal::print(&printed.stdout)?;
        return Ok(ExitCode::SUCCESS);
    }

    exit::exec(ptxas.args(&arguments), stdin.as_deref())
}

impl OwnFlags {
    fn ptxas(&self) -> Result<Ptxas, Error> {
        Ptxas::require(self.ptxas.as_deref(), self.timeout)
    }

    /// Rewrites and assembles the inputs. It returns `None` if ptxas is yet to be run, on the inputs as they are.
    fn stand_in(&self, arguments: &[OsString], stdin: &mut Option<Vec<u8>>) -> Result<Option<Printed>> {
        let Some(task) = self.drop_in.task()? else { return Ok(None) };
        let invocation = Invocation::parse(arguments)?;
        // ptxas has its own words for an input that is missing.
        let is_missing = |source: &PtxInput| matches!(source, PtxInput::File(path) if !path.exists());
        if !invocation.makes_code() || invocation.inputs.iter().any(is_missing) {
            return Ok(None);
        }

        interrupt::clean_up_on_signals()?;
        let trial = Trial::from_environment();
        let mut modules = Vec::new();
        for source in &invocation.inputs {
            let mut module = Module::new(source, read(source, stdin)?);
            let mut task = task.clone();
            if let Some(trial) = &trial
                && self.is_on_trial(&mut module, &invocation, &task, trial)?
            {
                task.options.settings = settings_file::load(Some(&trial.settings()))?;
            }
            let compilation = self.drop_in.fail_open(UNTOUCHED, || {
                self.rewrite(&mut module, &invocation, &task).inspect_err(|error| module.leave_alone(error))
            })?;
            if let Some((note, compilation)) =
                module.note.as_mut().zip(compilation).filter(|_| module.rewritten.is_some())
            {
                note.add_builds(&compilation.compiled);
            }
            modules.push(module);
        }

        let mut printed = None;
        if modules.iter().any(|module| module.rewritten.is_some()) {
            printed = self.drop_in.fail_open(UNTOUCHED, || {
                let assembled = self.assemble(&modules, &invocation.options, &invocation.output);
                assembled.map(Some).inspect_err(|error| modules.iter_mut().for_each(|module| module.leave_alone(error)))
            })?;
        }

        if let Some(trial) = &trial {
            modules.iter().flat_map(|module| &module.note).try_for_each(|note| trial.record(note))?;
        }

        // A module that is left alone cannot say why, so the cache does. It knows a kernel by its machine code.
        let has_reasons = modules.iter().any(|module| !module.record.0.is_empty());
        if has_reasons && let Some(cache) = Cache::from_environment(|_| {}) {
            if printed.is_none() && stdin.is_none() {
                printed = self.assemble_untouched(arguments, &modules);
            }
            if printed.is_some()
                && let Ok(cubin) = read_regular_file(invocation.output_file())
            {
                for module in &modules {
                    module.record.keep(&cache, &cubin);
                }
            }
        }
        Ok(printed)
    }

    /// Starts the module's note for `regroom tune`, and returns whether the module has a kernel that is being tuned.
    fn is_on_trial(
        &self,
        module: &mut Module<'_>,
        invocation: &Invocation,
        task: &Task,
        trial: &Trial,
    ) -> Result<bool> {
        const GOAL_IN_FLAGS: &str =
            "the build gives regroom a goal as an option, which overrules every entry; move it into regroom.toml";

        let ptx = String::from_utf8_lossy(&module.original);
        let (gpu, mut options) = (self.gpu(invocation)?, Options::default());
        self.measure_as(invocation, gpu, &mut options)?;
        let is_assembled =
            |kernel: &&str| invocation.entries.is_empty() || invocation.entries.iter().any(|it| it == kernel);
        let note = module.note.insert(ModuleNote {
            gpu: gpu.to_string(),
            ptxas: std::path::absolute(options.ptxas.unwrap_or_default())?,
            ptxas_flags: options.ptxas_flags,
            settings: self.drop_in.config.path().map(std::path::absolute).transpose()?,
            kernels: ptx::kernels(&ptx).into_iter().filter(is_assembled).map(String::from).collect(),
            obstacle: obstacle(invocation, &ptx).or(task.rewriting.goal.map(|_| GOAL_IN_FLAGS)).map(String::from),
            ..ModuleNote::default()
        });
        trial.admit(note, &ptx)
    }

    fn emit_ptx(&self, arguments: &[OsString], destination: &Path) -> Result<ExitCode> {
        let invocation = Invocation::parse(arguments)?;
        let [source] = invocation.inputs.as_slice() else {
            bail!("--regroom-emit-ptx needs exactly one input, and a file must exist to count as one");
        };
        let read_from = if let PtxInput::File(path) = source { path } else { Path::new("-") };
        let outputs: Vec<&Path> = [destination].into_iter().chain(self.table.as_deref()).collect();
        let cubin = self.emit_cubin.as_deref();
        let settings = self.drop_in.config.path();
        let also_read = invocation.files.iter().chain(&settings).chain(&self.ptxas);
        output::check_distinct(read_from, also_read.map(PathBuf::as_path), &[&outputs, cubin.as_slice()].concat())?;
        let mut module = Module::new(source, read(source, &mut None)?);

        interrupt::clean_up_on_signals()?;
        let compilation = self.drop_in.fail_open(UNTOUCHED, || {
            let Some(task) = self.drop_in.task()?.filter(|_| invocation.makes_code()) else { return Ok(None) };
            let compilation = self.rewrite(&mut module, &invocation, &task).and_then(|compilation| {
                // The caller's own run of ptxas cannot fall back on the original, so it is tried here first.
                if module.rewritten.is_some() {
                    let output = ["-o".into(), cubin.unwrap_or(Path::new("/dev/null")).into()];
                    self.assemble(std::slice::from_ref(&module), &invocation.options, &output)?;
                }
                Ok(compilation)
            });
            compilation.inspect_err(|error| module.leave_alone(error))
        })?;

        let compilation = compilation.unwrap_or_else(|| Compilation { record: module.record, ..Default::default() });
        if let Some(cubin) = cubin.filter(|_| module.rewritten.is_none()) {
            // The caller's flags may make an error of a warning, and the caller then has to find that out itself.
            match module.untouched.as_ref().and_then(Pending::wait).filter(|assembled| !assembled.has_warnings()) {
                Some(assembled) => output::write_all(&[(cubin, &assembled.binary)])?,
                None => drop(std::fs::remove_file(cubin)),
            }
        }
        let table = report::drop_ins_table_json(&compilation, module.rewritten.is_some());
        let ptx = module.rewritten.as_ref().map_or(&module.original[..], String::as_bytes);
        output::write_all(&outputs.into_iter().zip([ptx, table.as_bytes()]).collect::<Vec<_>>())?;
        Ok(ExitCode::SUCCESS)
    }

    /// Brings the module's kernels to their goals. Returns `None` if none has one.
    fn rewrite(&self, module: &mut Module<'_>, invocation: &Invocation, task: &Task) -> Result<Option<Compilation>> {
        let bytes = &module.original[..];
        let name = module.source.name().to_string_lossy();
        let normalized = text::normalized(bytes);
        let ptx = String::from_utf8_lossy(&normalized);
        // ptxas rejects a byte-order mark. Whether a build works must not depend on whether a kernel was rewritten.
        let has_mark = bytes.first().is_some_and(|first| !first.is_ascii());
        if has_mark {
            return Ok(None);
        }

        // A build gives every file the same options, so it is no mistake if they name none of this one's kernels.
        let mut options = Options { entries: invocation.entries.clone(), ..task.options.clone() };
        let request = Request::new(&options, &task.rewriting, &[]);
        let gpu = self.gpu(invocation).with_context(|| name.to_string())?;
        for kernel in ptx::kernels(&ptx) {
            if let Some(asked) = Asked::of(&request.kernel(kernel, Some(Processor::Nvidia(gpu)))) {
                module.asked.insert(kernel.to_owned(), asked);
            }
        }
        if module.asked.is_empty() {
            return Ok(None);
        }

        if let Some(reason) = obstacle(invocation, &ptx) {
            return Err(Error::refused(reason).within(name).into());
        }

        self.measure_as(invocation, gpu, &mut options).with_context(|| name.to_string())?;
        let warn = |warning: &str| terminal::diagnose(format!("regroom: warning: {warning}"));
        // A file of controls can change under the same name, and the cache knows only the name.
        let cache = if invocation.has_controls_file { None } else { Cache::from_environment(warn) };
        // A JIT waits for all of this, so the untouched kernel is assembled once, and while regroom reads it.
        if self.emit_cubin.is_some() && ptx::kernels(&ptx).len() == 1 && !request.has_overlays() {
            module.untouched = Some(Pending::default());
        }
        let rewriting = Rewriting { cache, untouched: module.untouched.clone(), ..task.rewriting.clone() };
        let compilation = std::thread::scope(|scope| {
            if let Some(pending) = &rewriting.untouched {
                scope.spawn(|| pending.finish(|| options.find_ptxas().ok()??.assemble(&ptx, gpu, None).ok()?.ok()));
            }
            pipeline::compile(&Input::from_bytes(&*name, bytes), &options, &rewriting, &mut [], &|_, _, _| {})
        })?;
        let compiled = &compilation.compiled;

        // One run of a compiler may assemble the same kernels for several GPUs.
        if self.drop_in.verbose {
            let names = report::ShortNames::of(compiled.kernels.iter().map(|kernel| kernel.name.as_str()));
            print_outcomes(&format!("[{gpu}] "), compiled, &names);
        }
        for warning in &compiled.warnings {
            terminal::diagnose(format!("regroom: {warning} [{gpu}]"));
        }
        if compiled.text == ptx {
            module.record = compilation.record.clone();
        } else {
            module.rewritten = Some(compiled.text.clone());
        }
        Ok(Some(compilation))
    }

    /// Returns the GPU that the caller's command assembles for.
    fn gpu(&self, invocation: &Invocation) -> Result<Gpu, Error> {
        match &invocation.gpu {
            Some(name) => name.parse(),
            None => self.ptxas()?.default_gpu(),
        }
    }

    /// Has candidates measured as the caller's own command would assemble them.
    fn measure_as(&self, invocation: &Invocation, gpu: Gpu, options: &mut Options) -> Result<()> {
        options.gpu = Some(Processor::Nvidia(gpu));
        options.ptxas = Some(self.ptxas()?.path);
        options.timeout = self.timeout;

        for flag in &invocation.measuring_flags {
            let Some(flag) = flag.to_str() else { bail!("the flag `{}` is not UTF-8", flag.display()) };
            options.ptxas_flags.push(flag.to_owned());
        }
        Ok(())
    }

    /// Runs the real ptxas on the caller's own `arguments`. If it fails, it is left to say so itself in a second run.
    fn assemble_untouched(&self, arguments: &[OsString], modules: &[Module<'_>]) -> Option<Printed> {
        let ptxas = self.ptxas().ok()?;
        let bytes = modules.iter().map(|module| module.original.len()).sum();
        let (status, finished) = ptxas.run(ptxas.bare_command().args(arguments), bytes).ok()?;
        status.success().then(|| Printed { stdout: finished.stdout, stderr: finished.stderr.into_bytes() })
    }

    /// Runs the real ptxas with temporary files in place of the caller's inputs. It is an error if ptxas fails.
    fn assemble(&self, modules: &[Module<'_>], options: &[OsString], output: &[OsString]) -> Result<Printed> {
        let folder = toolchain::temporary_folder()?;
        let mut files = Vec::new();
        let mut bytes = 0;
        for (index, module) in modules.iter().enumerate() {
            let file = folder.inner.path().join(format!("{index}.ptx"));
            let contents = module.rewritten.as_ref().map_or(&module.original[..], String::as_bytes);
            std::fs::write(&file, contents).with_context(|| format!("cannot write {}", file.display()))?;
            files.push(file);
            bytes += contents.len();
        }

        let ptxas = self.ptxas()?;
        let (status, finished) = ptxas.run(ptxas.bare_command().args(options).args(&files).args(output), bytes)?;

        // ptxas names the temporary files, and the caller knows only its own inputs.
        let temporary_names = AhoCorasick::new(files.iter().map(|file| file.to_string_lossy().into_owned()))?;
        let names: Vec<&[u8]> = modules.iter().map(|module| module.source.name().as_bytes()).collect();
        let stderr = temporary_names.replace_all_bytes(finished.stderr.as_bytes(), &names);
        if !status.success() {
            let log = String::from_utf8_lossy(&stderr);
            let complaint = log.lines().find(|line| line.contains("error") || line.contains("fatal"));
            let complaint = complaint.map_or_else(|| format!("it ended with {status}"), str::to_owned);
            return Err(Error::tool(format!("ptxas failed on the rewritten PTX ({complaint})")).into());
        }
        Ok(Printed { stdout: finished.stdout, stderr })
    }
}

/// Returns why no kernel of the module may be rewritten, if none may.
fn obstacle(invocation: &Invocation, ptx: &str) -> Option<&'static str> {
    if invocation.is_debug || ptx::is_debug_build(ptx) {
        Some("this is a debug build, in which a debugger would lose the variables that are moved")
    } else if invocation.overrides_directives {
        Some("--override-directive-values would lift the bounds that a rewritten kernel relies on")
    } else {
        None
    }
}

fn read(source: &PtxInput, stdin: &mut Option<Vec<u8>>) -> Result<Vec<u8>> {
    match source {
        PtxInput::File(path) => read_regular_file(path),
        PtxInput::String(text) => Ok(text.as_bytes().to_vec()),
        PtxInput::Stdin => {
            let saved = stdin.get_or_insert_default();
            let start = saved.len();
            io::stdin().lock().read_to_end(saved).context("cannot read standard input")?;
            Ok(saved[start..].to_vec())
        }
    }
}
