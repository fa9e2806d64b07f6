//! A session is one module together with the llc, the flags and the stop that it is compiled with.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::input::Input;
use super::launched::Launched;
use super::llc_flags::LlcFlags;
use super::llvm;
use super::options::Options;
use super::recognize::{self, EMIT_DEVICE_IR};
use crate::ir::{Hints, Lowered};
use crate::target::amdgpu::{self, AmdGpu};
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Processor, Target, nvptx};
use crate::toolchain::{Llc, Output};
use crate::{Error, ptx};

#[derive(Clone)]
pub(super) struct Session<'a> {
    pub input: Input,
    /// The IR that `input` was compiled from, if `input` is MIR that regroom made.
    pub ancestor: Option<Input>,
    pub options: &'a Options,
    pub hints: Hints,
    pub triple: String,
    pub target: Target,
    /// `None` leaves the choice to llc.
    pub processor: Option<Processor>,
    /// The pass that llc stops after, as llc takes it: `NAME` or `NAME,INSTANCE`.
    pub stop: String,
    /// PHIs are still to be eliminated after the stop.
    pub stops_in_ssa: bool,
    /// The IR has been through the passes before instruction selection, so llc skips them.
    pub starts_at_selection: bool,
    /// What the host module says about each kernel, by the kernel's name in the assembly.
    pub launched: BTreeMap<String, Launched>,
    flags: LlcFlags,
    /// llc is found on first use, because analysing MIR compiles nothing.
    llc: OnceLock<Result<Llc, Error>>,
}

impl<'a> Session<'a> {
    pub fn new(input: &Input, options: &'a Options) -> Result<Self, Error> {
        Self::configure(input.clone(), options, false)
    }

    /// Returns the session of a changed module or of other options, either of which may call for other flags.
    pub fn derive<'b>(&self, input: Input, options: &'b Options) -> Result<Session<'b>, Error> {
        let session = Session::configure(input, options, self.starts_at_selection)?;
        Ok(Session { launched: self.launched.clone(), ..session })
    }

    /// Returns the session of the module as LLVM's library has rewritten it.
    pub fn rewritten_as(&self, bytes: Vec<u8>) -> Result<Self, Error> {
        self.derive(self.input.rewritten_as(bytes), self.options)
    }

    fn configure(input: Input, options: &'a Options, starts_at_selection: bool) -> Result<Self, Error> {
        if input.is_ptx && !options.exact_flags {
            return Self::for_ptx(input, options);
        }
        recognize::refuse_other_kinds(&input, EMIT_DEVICE_IR)?;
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

        let mut session = Self {
            input,
            ancestor: None,
            options,
            hints,
            triple,
            target,
            processor,
            stop: usual_stop.to_owned(),
            stops_in_ssa: false,
            starts_at_selection,
            launched: BTreeMap::new(),
            flags,
            llc: OnceLock::new(),
        };
        if let Some(pass) = &options.stop_after
            && pass != usual_stop
        {
            session.stop_after(pass)?;
        }
        Ok(session)
    }

    /// PTX meets no llc. Its GPU is the one that it names, unless the user asks for a later one.
    fn for_ptx(input: Input, options: &'a Options) -> Result<Self, Error> {
        let name = &input.name;
        if options.mends() || options.stop_after.is_some() {
            return Err(Error::input(format!(
                "--fix, --link, --specialize and --stop-after need IR, and {name} is PTX"
            )));
        }
        let named = ptx::target(input.text()).and_then(|target| target.parse::<Gpu>().ok());
        let flags = LlcFlags::new(&options.llc_flags)?;
        let processor = flags.asked_processor(options)?.or(named.map(Processor::Nvidia));
        if let Some((named, asked)) = named.zip(processor)
            && !matches!(asked, Processor::Nvidia(gpu) if gpu.capability() >= named.capability())
        {
            return Err(Error::input(format!("{name} is PTX for {named}, which {asked} cannot run")));
        }

        Ok(Self {
            input,
            ancestor: None,
            options,
            hints: Hints::default(),
            triple: Target::Nvptx.usual_triple().to_owned(),
            target: Target::Nvptx,
            processor,
            stop: nvptx::LAST_PASS.to_owned(),
            stops_in_ssa: false,
            starts_at_selection: false,
            launched: BTreeMap::new(),
            flags,
            llc: OnceLock::new(),
        })
    }

    /// Returns the session of IR that AMDGPU's code generator has already lowered.
    pub fn starting_at_selection(&self, upgraded: Option<Vec<u8>>) -> Result<Self, Error> {
        let input = match upgraded {
            Some(bytes) => self.input.rewritten_as(bytes),
            None => self.input.clone(),
        };
        Self::configure(input, self.options, true)
    }

    /// Moves the stop to `pass`. That must be checked, because llc accepts a pass that never runs and does not stop.
    fn stop_after(&mut self, pass: &str) -> Result<(), Error> {
        let passes = self.llc()?.machine_passes(&self.triple)?;
        let later = &passes[position_of(pass, &passes)? + 1..];
        self.stops_in_ssa = later.iter().any(|later| later == "phi-node-elimination");
        self.stop = pass.to_owned();
        Ok(())
    }

    pub fn stops_at_last_pass(&self) -> bool {
        self.stop == nvptx::LAST_PASS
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
    pub fn llvm(&self) -> llvm::Module<'_> {
        llvm::Module {
            input: &self.input,
            options: self.options,
            triple: &self.triple,
            target: self.target,
            processor: self.processor,
        }
    }

    /// Returns what AMDGPU's code generator has done to the IR, if it has run on it already.
    pub fn lowering(&self) -> Result<Option<Lowered>, Error> {
        if !self.hints.may_be_lowered {
            return Ok(None);
        }
        self.llvm().lowered()
    }

    /// Returns llc without asking for its version, which takes as long as compiling a small kernel.
    pub fn unchecked_llc(&self) -> Result<Llc, Error> {
        Llc::unchecked(self.options.llc.as_deref(), self.flags.as_slice(), self.options.timeout)
    }

    pub fn llc(&self) -> Result<&Llc, Error> {
        self.llc.get_or_init(|| self.unchecked_llc()?.checked()).as_ref().map_err(Error::clone)
    }

    /// Compiles the input to assembly in one run, as plain llc would.
    pub fn straight_run(&self) -> Result<Output, Error> {
        self.llc()?.run(self.input.source(), None, None)
    }

    /// Returns whether llc has marked `assembly` as a debug build only because the module has line tables.
    pub fn is_debug_by_lines(&self, assembly: &str) -> bool {
        !self.hints.has_full_debug_info && ptx::is_debug_build(assembly)
    }

    /// Returns `assembly` without that mark. Front ends that write line tables, as Triton does, take it off too.
    pub fn optimizable(&self, assembly: String) -> String {
        if self.hints.has_full_debug_info { assembly } else { ptx::without_debug_target(assembly) }
    }
}

/// Finds `pass`, which is `NAME` or `NAME,INSTANCE`, among llc's machine `passes`.
fn position_of(pass: &str, passes: &[String]) -> Result<usize, Error> {
    /// A name that is further than this from every pass is not taken for a typing error.
    const MOST_EDITS: usize = 3;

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

    let hint = match passes.iter().min_by_key(|known| strsim::levenshtein(known, name)) {
        Some(nearest) if strsim::levenshtein(nearest, name) <= MOST_EDITS => format!(" (`{nearest}`?)"),
        _ => String::new(),
    };
    let list = passes.join("\n  ");
    Err(Error::input(format!("llc runs no machine pass `{name}`{hint}. With these flags it runs, in order:\n  {list}")))
}
