//! A session is one module together with the llc, the flags and the stop that it is compiled with.

use std::sync::{Arc, OnceLock};

use super::format::{self, EMIT_DEVICE_IR, Format};
use super::llc_flags::LlcFlags;
use super::llvm::{self, IrModule};
use crate::ir::{Hints, Lowered};
use crate::request::{Input, Options, Request};
use crate::symbols::nearest;
use crate::target::amdgpu::{self, AmdGpu};
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Processor, Target, nvptx};
use crate::toolchain::{Llc, Output, Ptxas};
use crate::{Error, ptx};

#[derive(Clone)]
pub(crate) struct Session {
    pub input: Input,
    pub(super) format: Format,
    /// The IR that `input` was compiled from, if `input` is MIR that regroom made.
    pub(super) ancestor: Option<Input>,
    pub request: Arc<Request>,
    pub(super) hints: Hints,
    pub(super) triple: String,
    pub target: Target,
    /// `None` leaves the choice to llc.
    pub processor: Option<Processor>,
    /// The pass that llc stops after, as llc takes it: `NAME` or `NAME,INSTANCE`.
    pub(super) stop: String,
    /// PHIs are still to be eliminated after the stop.
    pub(super) stops_in_ssa: bool,
    /// The IR has been through the passes before instruction selection, so llc skips them.
    pub starts_at_selection: bool,
    flags: LlcFlags,
    /// llc is found on first use, because analysing MIR compiles nothing.
    llc: OnceLock<Result<Llc, Error>>,
    /// The input's assembly. Several stages may want it, and llc is run for the first.
    pub(super) straight: Arc<OnceLock<Result<Output, Error>>>,
}

impl Session {
    pub fn new(input: &Input, request: Request) -> Result<Self, Error> {
        let (input, request) = (input.clone(), Arc::new(request));
        // Standing in for llc, regroom takes only what llc takes.
        if Format::of(&input) != Format::Ptx || request.options.exact_flags {
            return Self::for_llc(input, request, false);
        }
        let options = &request.options;
        if options.mends() || options.stop_after.is_some() {
            let name = &input.name;
            return Err(Error::input(format!(
                "--fix, --link, --specialize and --stop-after need IR, and {name} is PTX"
            )));
        }
        let asked = LlcFlags::new(&options.llc_flags)?.asked_processor(options)?;
        Self::for_ptx(input, request, asked)
    }

    /// Returns the session of the module as LLVM's library or llc has rewritten it, which may call for other flags.
    pub(super) fn rewritten_as(&self, bytes: Vec<u8>) -> Result<Self, Error> {
        Self::for_llc(self.input.rewritten_as(bytes), Arc::clone(&self.request), self.starts_at_selection)
    }

    /// Returns the session of this module's `assembly`, in which the options for IR have done their work.
    pub(super) fn of_assembly(&self, assembly: String) -> Result<Self, Error> {
        let input = self.input.rewritten_as(assembly.into());
        Self::for_ptx(input, Arc::clone(&self.request), self.request.options.gpu)
    }

    /// Returns the session of IR that AMDGPU's code generator has already lowered.
    pub(super) fn starting_at_selection(&self, upgraded: Option<Vec<u8>>) -> Result<Self, Error> {
        let input = match upgraded {
            Some(bytes) => self.input.rewritten_as(bytes),
            None => self.input.clone(),
        };
        Self::for_llc(input, Arc::clone(&self.request), true)
    }

    pub fn with_request(self, request: Request) -> Self {
        Self { request: Arc::new(request), ..self }
    }

    fn for_llc(input: Input, request: Arc<Request>, starts_at_selection: bool) -> Result<Self, Error> {
        let options = &request.options;
        format::refuse_other_kinds(&input, EMIT_DEVICE_IR)?;
        let mut flags = LlcFlags::new(&options.llc_flags)?;
        let hints = llvm::hints(&input, options)?;

        let within_input = |error: Error| error.within(&input.name);
        let asked = flags.asked_processor(options)?;
        let (triple, target) = flags.choose_triple(&input, &hints, asked).map_err(within_input)?;
        let processor = flags.choose_processor(&hints, asked, target, options).map_err(within_input)?;
        if starts_at_selection {
            flags.start_at_selection();
        }
        let usual_stop = match target {
            Target::Nvptx => nvptx::LAST_PASS,
            Target::Amdgpu => amdgpu::last_pass_to_shape_pressure(flags.is_unoptimised()),
        };

        let stop = usual_stop.to_owned();
        let plain = Self::plain(input, Arc::clone(&request), processor);
        let mut session = Self { hints, triple, target, stop, starts_at_selection, flags, ..plain };
        if let Some(pass) = &options.stop_after
            && pass != usual_stop
        {
            session.stop_after(pass)?;
        }
        Ok(session)
    }

    /// PTX meets no llc. Its GPU is the one that it names, unless the user has `asked` for a later one.
    fn for_ptx(input: Input, request: Arc<Request>, asked: Option<Processor>) -> Result<Self, Error> {
        let named = ptx::target(input.text()).and_then(|target| target.parse::<Gpu>().ok());
        if let Some((named, asked)) = named.zip(asked)
            && !matches!(asked, Processor::Nvidia(gpu) if gpu.capability() >= named.capability())
        {
            return Err(Error::input(format!("{} is PTX for {named}, which {asked} cannot run", input.name)));
        }
        Ok(Self::plain(input, request, asked.or(named.map(Processor::Nvidia))))
    }

    /// Returns a session for NVPTX in which llc would get no flags.
    fn plain(input: Input, request: Arc<Request>, processor: Option<Processor>) -> Self {
        Self {
            format: Format::of(&input),
            input,
            ancestor: None,
            request,
            hints: Hints::default(),
            triple: Target::Nvptx.usual_triple().to_owned(),
            target: Target::Nvptx,
            processor,
            stop: nvptx::LAST_PASS.to_owned(),
            stops_in_ssa: false,
            starts_at_selection: false,
            flags: LlcFlags::default(),
            llc: OnceLock::new(),
            straight: Arc::default(),
        }
    }

    pub fn options(&self) -> &Options {
        &self.request.options
    }

    /// Moves the stop to `pass`. That must be checked, because llc accepts a pass that never runs and does not stop.
    fn stop_after(&mut self, pass: &str) -> Result<(), Error> {
        let passes = self.llc()?.machine_passes(&self.triple)?;
        let later = &passes[position_of(pass, &passes)? + 1..];
        self.stops_in_ssa = later.iter().any(|later| later == "phi-node-elimination");
        self.stop = pass.to_owned();
        Ok(())
    }

    pub(super) fn stops_at_last_pass(&self) -> bool {
        self.stop == nvptx::LAST_PASS
    }

    /// The module's own GPU decides among the releases of ptxas, even if the user has named none.
    pub fn find_ptxas(&self) -> Result<Option<Ptxas>, Error> {
        self.options().find_ptxas_for(self.gpu())
    }

    pub fn gpu(&self) -> Option<Gpu> {
        match self.processor {
            Some(Processor::Nvidia(gpu)) => Some(gpu),
            _ => None,
        }
    }

    pub fn amd_gpu(&self) -> Option<AmdGpu> {
        match self.processor {
            Some(Processor::Amd(gpu)) => Some(gpu),
            _ => None,
        }
    }

    /// Returns the features in llc's `-mattr`, in order.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.flags.features()
    }

    /// Returns the input as LLVM's library sees it.
    pub(super) fn llvm(&self) -> IrModule<'_> {
        IrModule {
            input: &self.input,
            options: self.options(),
            triple: &self.triple,
            target: self.target,
            processor: self.processor,
        }
    }

    /// Returns what AMDGPU's code generator has done to the IR, if it has run on it already.
    pub(super) fn lowering(&self) -> Result<Option<Lowered>, Error> {
        if !self.hints.may_be_lowered {
            return Ok(None);
        }
        self.llvm().lowered()
    }

    /// Returns llc without asking for its version, which takes as long as compiling a small kernel.
    pub(super) fn unchecked_llc(&self) -> Result<Llc, Error> {
        Llc::unchecked(self.options().llc.as_deref(), self.flags.as_slice(), self.options().timeout)
    }

    pub(super) fn llc(&self) -> Result<&Llc, Error> {
        self.llc.get_or_init(|| self.unchecked_llc()?.checked()).as_ref().map_err(Error::clone)
    }

    /// Compiles the input to assembly in one run, as plain llc would.
    pub(super) fn straight_run(&self) -> Result<&Output, Error> {
        let run = || self.llc()?.run(format::for_llc(&self.input), None, None);
        self.straight.get_or_init(run).as_ref().map_err(Error::clone)
    }

    /// Returns whether llc has marked `assembly` as a debug build only because the module has line tables.
    pub(super) fn is_debug_by_lines(&self, assembly: &str) -> bool {
        !self.hints.has_full_debug_info && ptx::is_debug_build(assembly)
    }

    /// Returns llc's own `assembly`. Only that of a mended module loses the mark, since plain llc never saw it.
    pub(super) fn as_plain_llc_would(&self, assembly: String) -> String {
        if self.options().mends() { self.optimizable(assembly) } else { assembly }
    }

    /// Returns `assembly` without that mark. Front ends that write line tables, as Triton does, take it off too.
    pub(super) fn optimizable(&self, assembly: String) -> String {
        if self.hints.has_full_debug_info { assembly } else { ptx::without_debug_target(assembly) }
    }
}

/// Finds `pass`, which is `NAME` or `NAME,INSTANCE`, among llc's machine `passes`.
fn position_of(pass: &str, passes: &[String]) -> Result<usize, Error> {
    let (name, instance) = pass.split_once(',').unwrap_or((pass, "0"));
    let positions: Vec<usize> = (0..passes.len()).filter(|&position| passes[position] == name).collect();
    if let Ok(instance) = instance.parse::<usize>()
        && let Some(&position) = positions.get(instance)
    {
        return Ok(position);
    }
    if !positions.is_empty() {
        let runs = positions.len();
        return Err(Error::input(format!("`{name}` runs {runs} time(s), counted from 0, so there is no `{pass}`")));
    }

    let nearest = nearest(name, passes.iter().map(String::as_str));
    let hint = nearest.map(|nearest| format!(" (`{nearest}`?)")).unwrap_or_default();
    let list = passes.join("\n  ");
    Err(Error::input(format!("llc runs no machine pass `{name}`{hint}. With these flags it runs, in order:\n  {list}")))
}

/// Runs both jobs at once, without taking a thread from the pool that computes.
pub(super) fn side_by_side<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    // If every thread of the pool slept on a job that needs the pool, none would ever wake.
    if rayon::current_thread_index().is_some() {
        return (one(), other());
    }
    std::thread::scope(|scope| {
        let thread = scope.spawn(one);
        let second = other();
        let first = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (first, second)
    })
}
