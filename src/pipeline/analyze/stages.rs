//! This file analyses one module: it runs the tools, measures each function, and adds the detail that is wanted.

use std::collections::BTreeSet;

use super::figures::Analyzed;
use super::measure::measure;
use super::sources::Sources;
use super::wanted::Wanted;
use super::{amd, by_pass, detail, nvidia, of_ptx};
use crate::pipeline::decoded::Decoded;
use crate::pipeline::machine::Machine;
use crate::pipeline::session::Session;
use crate::pipeline::threads::side_by_side;
use crate::pipeline::{check, messages};
use crate::target::{Target, nvptx};
use crate::{Error, ir};

/// `assembly` is the module's PTX, where that is not simply what llc makes of the input.
pub(in crate::pipeline) fn module(
    session: &Session<'_>,
    wanted: Wanted,
    assembly: Option<&str>,
) -> Result<Analyzed, Error> {
    let input = &session.input;
    if wanted.by_pass && (input.is_mir || input.is_ptx) {
        let language = if input.is_mir { "MIR" } else { "PTX" };
        return Err(Error::input(format!("--by-pass runs the passes, so it needs IR; {} is {language}", input.name)));
    }
    if input.is_ptx {
        return of_ptx::module(session, wanted);
    }
    let (stopped, mut analyzed) = match session.target {
        Target::Nvptx => figures_on_nvidia(session, wanted, assembly)?,
        Target::Amdgpu => figures_on_amd(session, wanted)?,
    };

    let chosen = wanted.chosen(&analyzed);
    if wanted.detail {
        detail::add(session, &stopped.machine, &stopped.decoded, stopped.llvm, &chosen, &mut analyzed)?;
    }
    if wanted.by_pass {
        by_pass::add(session, &chosen, &mut analyzed)?;
    }

    // Freeing the module takes a tenth of the whole time, and the command is about to end anyway.
    rayon::spawn(move || drop(stopped));
    Ok(analyzed)
}

fn figures_on_nvidia(
    session: &Session<'_>,
    wanted: Wanted,
    assembly: Option<&str>,
) -> Result<(Stopped, Analyzed), Error> {
    let (stopped, verdict) = if session.input.is_mir {
        // MIR is resumed to get its PTX, and must be parsed for that.
        let stopped = Stopped::new(session, session.machine()?, wanted)?;
        let verdict = nvidia::assemble(session, Some(&stopped.machine), assembly)?;
        (stopped, verdict)
    } else {
        // The straight run, and ptxas after it, take the second core.
        let (verdict, machine) = side_by_side(|| nvidia::assemble(session, None, assembly), || session.machine());
        let machine = machine?;
        let verdict = verdict?;
        (Stopped::new(session, machine, wanted)?, verdict)
    };

    let Stopped { machine, decoded, selection, .. } = &stopped;
    let (estimates, analyzed) = rayon::join(
        || nvidia::estimates(session, &machine.info, decoded, selection, &verdict),
        || stopped.measure(session),
    );
    let mut analyzed = analyzed?;
    nvidia::add_figures(session, &machine.info, &decoded.calls, verdict, &estimates?, &mut analyzed);
    Ok((stopped, analyzed))
}

fn figures_on_amd(session: &Session<'_>, wanted: Wanted) -> Result<(Stopped, Analyzed), Error> {
    let (allocations, machine) = side_by_side(|| amd::allocate(session), || session.machine());
    let machine = machine?;
    let allocations = allocations?;

    let stopped = Stopped::new(session, machine, wanted)?;
    let mut analyzed = stopped.measure(session)?;
    amd::add_figures(session, &stopped.machine, &allocations, &mut analyzed);
    Ok((stopped, analyzed))
}

/// The module at the stop, decoded.
struct Stopped {
    machine: Machine,
    decoded: Decoded,
    /// The indices of the functions that are reported on.
    selection: Vec<usize>,
    /// The major version of the llc that would print the functions, which decides how registers are counted.
    llvm: u32,
}

impl Stopped {
    fn new(session: &Session<'_>, machine: Machine, wanted: Wanted) -> Result<Self, Error> {
        let selection = wanted.selection(session, machine.names())?;
        let llvm = if !session.input.is_mir || session.options.llc.is_some() {
            session.llc()?.major
        } else if machine.has_old_classes() {
            nvptx::OLD_CLASSES_LLVM
        } else {
            nvptx::BUILDER_LLVM
        };
        Ok(Self { decoded: machine.decode()?, machine, selection, llvm })
    }

    /// Starts the result with what follows from the machine IR alone.
    fn measure(&self, session: &Session<'_>) -> Result<Analyzed, Error> {
        let functions = measure(&self.machine.info, session.target, &self.decoded, &self.selection, self.llvm);
        let functions = functions.map_err(|error| error.within(&session.input.name))?;
        let mut warnings: Vec<String> = self.machine.warnings.lines().map(String::from).collect();
        warnings.extend(warnings_about_symbols(session, &self.machine));

        Ok(Analyzed {
            input: session.input.name.clone(),
            target: session.target,
            gpu: session.processor.map(|gpu| gpu.to_string()),
            stop: Some(session.stop.clone()),
            is_final: session.stops_at_last_pass() && self.machine.too_early_for(session).is_none(),
            is_debug_build: false,
            is_selection: session.options.function.is_some(),
            functions,
            sources: Sources::default(),
            savings: Vec::new(),
            warnings,
        })
    }
}

/// The counts stand even if a name is illegal or undefined, but what `check` would say of it is worth knowing.
fn warnings_about_symbols(session: &Session<'_>, machine: &Machine) -> Vec<String> {
    let input = &session.input;
    if session.target == Target::Nvptx && !input.is_mir && machine.info.names.iter().any(|name| ir::is_suspect(name)) {
        let mut findings = check::findings(session).unwrap_or_default();
        findings.retain(|finding| matches!(finding.code, "name" | "unresolved"));
        return messages::warnings(&input.name, &findings);
    }
    let undefined: BTreeSet<&str> = machine.info.undefined.iter().map(String::as_str).collect();
    messages::warnings(&input.name, &ir::unlinked_library(undefined.into_iter()))
}
