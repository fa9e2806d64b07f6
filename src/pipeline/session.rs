//! One input with the llc, the flags and the stop that it is compiled with.

use std::sync::OnceLock;

use super::{Input, Options};
use crate::Error;
use crate::ir::{self, Hints};
use crate::target::Target;
use crate::target::gpu::Gpu;
use crate::target::nvptx::LAST_PASS;
use crate::toolchain::Llc;

const DEFAULT_TRIPLE: &str = "nvptx64-nvidia-cuda";

/// These would take the stop, or the output, out of regroom's hands.
const RESERVED_FLAGS: [&str; 8] =
    ["o", "x", "stop-after", "stop-before", "start-after", "start-before", "run-pass", "passes"];

pub(super) struct Session<'a> {
    pub input: &'a Input,
    /// What `input` was compiled from, if it is MIR that regroom made.
    pub ancestor: Option<&'a Input>,
    pub options: &'a Options,
    pub triple: String,
    pub target: Target,
    /// `None` leaves the choice to llc.
    pub gpu: Option<Gpu>,
    /// As llc takes it: `NAME` or `NAME,INSTANCE`.
    pub stop: String,
    /// Whether PHIs are still to be eliminated after the stop.
    pub stops_in_ssa: bool,
    flags: Vec<String>,
    /// Found on first use: analysing MIR needs none.
    llc: OnceLock<Result<Llc, Error>>,
}

/// The value of the last `-name=value` or `-name value` among llc's flags.
fn flag_value<'a>(flags: &'a [String], name: &str) -> Option<&'a str> {
    flags.iter().enumerate().rev().find_map(|(index, flag)| {
        match flag.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name)? {
            "" => Some(flags.get(index + 1).map_or("", String::as_str)),
            rest => rest.strip_prefix('='),
        }
    })
}

impl<'a> Session<'a> {
    pub fn new(input: &'a Input, options: &'a Options) -> Result<Self, Error> {
        if input.bytes.trim_ascii().is_empty() {
            return Err(Error::input(format!("{} is empty", input.name)));
        }
        if let Some(flag) = RESERVED_FLAGS.iter().find(|flag| flag_value(&options.llc_flags, flag).is_some()) {
            return Err(Error::input(format!(
                "llc cannot be given -{flag}: regroom chooses where it stops and writes"
            )));
        }
        let hints = ir::hints(&input.bytes, &input.name)?;
        let mut flags = options.llc_flags.clone();
        let triple = choose_triple(&hints, &mut flags).map_err(|error| error.within(&input.name))?;
        let gpu = choose_gpu(&hints, options, &mut flags)?;
        let mut session = Self {
            input,
            ancestor: None,
            options,
            triple,
            target: Target::Nvptx,
            gpu,
            stop: LAST_PASS.into(),
            stops_in_ssa: false,
            flags,
            llc: OnceLock::new(),
        };
        if let Some(pass) = options.stop_after.as_deref().filter(|&pass| pass != LAST_PASS) {
            session.stops_in_ssa = session.passes_after(pass)?.iter().any(|later| later == "phi-node-elimination");
            session.stop = pass.to_owned();
        }
        Ok(session)
    }

    pub fn llc(&self) -> Result<&Llc, Error> {
        let find =
            || Llc::find(self.options.llc.as_deref(), self.options.timeout).map(|llc| llc.with_flags(&self.flags));
        self.llc.get_or_init(find).as_ref().map_err(Error::clone)
    }

    pub fn stops_at_last_pass(&self) -> bool {
        self.stop == LAST_PASS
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

fn choose_triple(hints: &Hints, flags: &mut Vec<String>) -> Result<String, Error> {
    let given = flag_value(flags, "mtriple").or(flag_value(flags, "march")).or(hints.triple.as_deref());
    match given.map(String::from) {
        Some(triple) if triple.starts_with("nvptx") => Ok(triple),
        Some(triple) => Err(Error::input(format!("the target is `{triple}`, but regroom works on NVPTX device code"))),
        None => {
            flags.push(format!("-mtriple={DEFAULT_TRIPLE}"));
            Ok(DEFAULT_TRIPLE.into())
        }
    }
}

fn choose_gpu(hints: &Hints, options: &Options, flags: &mut Vec<String>) -> Result<Option<Gpu>, Error> {
    let among_flags = flag_value(flags, "mcpu").map(str::parse::<Gpu>).transpose()?;
    if let (Some(one), Some(other)) = (options.gpu, among_flags)
        && one != other
    {
        return Err(Error::input(format!("--mcpu says {one}, but llc's flags say {other}")));
    }
    if among_flags.is_some() || options.exact_flags {
        return Ok(among_flags);
    }
    let gpu = options.gpu.or_else(|| hints.cpu.as_ref()?.parse().ok());
    flags.extend(gpu.map(|gpu| format!("-mcpu={gpu}")));
    // llc ignores both attributes on this target. The PTX version belongs with the GPU that the IR names.
    let version =
        hints.features.iter().flat_map(|features| features.split(',')).find(|feature| feature.starts_with("+ptx"));
    if options.gpu.is_none() && gpu.is_some() && flag_value(flags, "mattr").is_none() {
        flags.extend(version.map(|version| format!("-mattr={version}")));
    }
    Ok(gpu)
}
