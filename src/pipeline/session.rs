//! One input with the llc, the flags and the stop that it is compiled with.

use std::sync::OnceLock;

use super::{Input, Options, recognize};
use crate::ir::{Hints, Unread};
use crate::target::amdgpu::{self, AmdGpu};
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Processor, Target, nvptx};
use crate::toolchain::Llc;
use crate::{Error, ptx};

/// These would take the stop, or the output, out of regroom's hands.
const RESERVED_FLAGS: [&str; 8] =
    ["o", "x", "stop-after", "stop-before", "start-after", "start-before", "run-pass", "passes"];

pub(super) struct Session<'a> {
    pub input: &'a Input,
    /// What `input` was compiled from, if it is MIR that regroom made.
    pub ancestor: Option<&'a Input>,
    pub options: &'a Options,
    pub hints: Hints,
    pub triple: String,
    pub target: Target,
    /// `None` leaves the choice to llc.
    pub processor: Option<Processor>,
    /// As llc takes it: `NAME` or `NAME,INSTANCE`.
    pub stop: String,
    /// Whether PHIs are still to be eliminated after the stop.
    pub stops_in_ssa: bool,
    flags: Vec<String>,
    /// Found on first use: analysing MIR needs none.
    llc: OnceLock<Result<Llc, Error>>,
}

/// The values of each `-name=value` or `-name value` among llc's flags.
fn flag_values<'a>(flags: &'a [String], name: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
    flags.iter().enumerate().filter_map(move |(index, flag)| {
        match flag.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name)? {
            "" => Some(flags.get(index + 1).map_or("", String::as_str)),
            rest => rest.strip_prefix('='),
        }
    })
}

fn flag_value<'a>(flags: &'a [String], name: &'a str) -> Option<&'a str> {
    flag_values(flags, name).next_back()
}

impl<'a> Session<'a> {
    pub fn new(input: &'a Input, options: &'a Options) -> Result<Self, Error> {
        recognize::refuse_other_kinds(input, false)?;
        if let Some(flag) = RESERVED_FLAGS.iter().find(|flag| flag_value(&options.llc_flags, flag).is_some()) {
            return Err(Error::input(format!(
                "llc cannot be given -{flag}: regroom chooses where it stops and writes"
            )));
        }
        let hints = Hints::read(input.ir(), &input.name)?;
        let mut flags = options.llc_flags.clone();
        let asked = asked_processor(options)?;
        let (triple, target) =
            choose_triple(input, &hints, asked, &mut flags).map_err(|error| error.within(&input.name))?;
        let processor =
            choose_processor(&hints, asked, target, options, &mut flags).map_err(|error| error.within(&input.name))?;
        flags.extend(options.starts_at_selection.then(|| format!("-start-before={}", amdgpu::SELECTOR)));
        let is_unoptimised =
            flags.iter().rfind(|flag| flag.starts_with("-O")).is_some_and(|level| level.ends_with('0'));
        let stop = match target {
            Target::Nvptx => nvptx::LAST_PASS,
            Target::Amdgpu => amdgpu::last_pass_to_shape_pressure(is_unoptimised),
        };
        let llc = OnceLock::new();
        let mut session = Self {
            input,
            ancestor: None,
            options,
            hints,
            triple,
            target,
            processor,
            stop: stop.into(),
            stops_in_ssa: false,
            flags,
            llc,
        };
        if let Some(pass) = options.stop_after.as_deref().filter(|&pass| pass != stop) {
            session.stops_in_ssa = session.passes_after(pass)?.iter().any(|later| later == "phi-node-elimination");
            session.stop = pass.to_owned();
        }
        Ok(session)
    }

    pub fn gpu(&self) -> Option<Gpu> {
        if let Some(Processor::Nvidia(gpu)) = self.processor { Some(gpu) } else { None }
    }

    pub fn amd_gpu(&self) -> Option<AmdGpu> {
        if let Some(Processor::Amd(gpu)) = self.processor { Some(gpu) } else { None }
    }

    /// Those of llc's `-mattr`, in order.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        flag_values(&self.flags, "mattr").flat_map(|list| list.split(','))
    }

    pub fn unread(&self) -> Unread<'_> {
        self.input.unread(&self.triple)
    }

    /// Before its version has been asked for, which takes as long as compiling a small kernel.
    pub fn unchecked_llc(&self) -> Result<Llc, Error> {
        Llc::unchecked(self.options.llc.as_deref(), &self.flags, self.options.timeout)
    }

    pub fn llc(&self) -> Result<&Llc, Error> {
        self.llc.get_or_init(|| self.unchecked_llc()?.checked()).as_ref().map_err(Error::clone)
    }

    /// Whether llc has marked `assembly` as a debug build only because the module has line tables.
    pub fn is_debug_by_lines(&self, assembly: &str) -> bool {
        !self.hints.has_full_debug_info && ptx::is_debug_build(assembly)
    }

    /// `assembly` as ptxas is to get it. Front ends that write line tables, as Triton does, take that mark off too.
    pub fn optimizable(&self, assembly: String) -> String {
        if self.hints.has_full_debug_info { assembly } else { ptx::without_debug_target(assembly) }
    }

    pub fn stops_at_last_pass(&self) -> bool {
        self.stop == nvptx::LAST_PASS
    }

    /// llc accepts a pass that never runs, and then does not stop.
    fn passes_after(&self, pass: &str) -> Result<Vec<String>, Error> {
        let passes = self.llc()?.machine_passes(&self.triple)?;
        let (name, instance) = pass.split_once(',').unwrap_or((pass, "0"));
        let runs = passes.iter().filter(|known| *known == name).count();
        if let Some(at) =
            instance.parse().ok().and_then(|instance| (0..passes.len()).filter(|&at| passes[at] == name).nth(instance))
        {
            return Ok(passes[at + 1..].to_vec());
        }
        if runs > 0 {
            return Err(Error::input(format!("`{name}` runs {runs} time(s), counted from 0, so there is no `{pass}`")));
        }
        let nearest = passes.iter().min_by_key(|known| strsim::levenshtein(known, name));
        let hint = nearest.filter(|known| strsim::levenshtein(known, name) <= 3).map(|known| format!(" (`{known}`?)"));
        let (hint, list) = (hint.unwrap_or_default(), passes.join("\n  "));
        Err(Error::input(format!(
            "llc runs no machine pass `{name}`{hint}. With these flags it runs, in order:\n  {list}"
        )))
    }
}

fn asked_processor(options: &Options) -> Result<Option<Processor>, Error> {
    match (options.gpu, flag_value(&options.llc_flags, "mcpu").map(str::parse::<Processor>).transpose()?) {
        (Some(one), Some(other)) if one != other => {
            Err(Error::input(format!("--mcpu says {one}, but llc's flags say {other}")))
        }
        (one, other) => Ok(one.or(other)),
    }
}

fn choose_triple(
    input: &Input,
    hints: &Hints,
    asked: Option<Processor>,
    flags: &mut Vec<String>,
) -> Result<(String, Target), Error> {
    let given = flag_value(flags, "mtriple").or(flag_value(flags, "march")).or(hints.triple.as_deref());
    if let Some(triple) = given.filter(|triple| !triple.starts_with("unknown")) {
        return Ok((triple.into(), Target::of_triple(triple).ok_or_else(|| recognize::wrong_triple(triple))?));
    }
    // MIR without its IR shows its target in the fields or the registers of its first function.
    let start = &input.bytes[..input.bytes.len().min(1 << 20)];
    let has_amd_registers = || {
        input.is_mir
            && ["$exec", "$vgpr", "$sgpr"].iter().any(|name| memchr::memmem::find(start, name.as_bytes()).is_some())
    };
    let named = hints.cpus.iter().find_map(|cpu| cpu.parse().ok()).or(asked).map(Processor::target);
    let target =
        if hints.has_amdgpu_kernel || has_amd_registers() { Target::Amdgpu } else { named.unwrap_or(Target::Nvptx) };
    flags.push(format!("-mtriple={}", target.usual_triple()));
    Ok((target.usual_triple().into(), target))
}

fn choose_processor(
    hints: &Hints,
    asked: Option<Processor>,
    target: Target,
    options: &Options,
    flags: &mut Vec<String>,
) -> Result<Option<Processor>, Error> {
    if let Some(asked) = asked.filter(|asked| asked.target() != target) {
        return Err(Error::input(format!("it is IR for {}, which {asked} cannot run", target.usual_triple())));
    }
    if options.exact_flags || flag_value(flags, "mcpu").is_some() {
        return Ok(asked);
    }
    let named =
        hints.cpus.iter().filter_map(|cpu| cpu.parse::<Processor>().ok()).filter(|named| named.target() == target);
    // A linked library may name an older GPU than the kernels do.
    let processor = asked.or_else(|| named.max_by_key(|named| named.generation()));
    flags.extend(processor.map(|processor| format!("-mcpu={processor}")));
    // On NVPTX llc ignores both attributes. The PTX version belongs with the GPU that the IR names.
    if let (None, Some(Processor::Nvidia(gpu)), None) = (asked, processor, flag_value(flags, "mattr")) {
        let version = hints.features.iter().filter_map(|feature| nvptx::ptx_version(feature)).max();
        let version = version.filter(|version| (gpu.oldest_ptx()..=nvptx::NEWEST_PTX).contains(version));
        flags.extend(version.map(|version| format!("-mattr=+ptx{version}")));
    }
    Ok(processor)
}
