//! The figures of `regroom analyze`.

use rayon::prelude::*;

use super::demotion::Family;
use super::machine::Machine;
use super::resume::Resumer;
use super::session::Session;
use super::{Input, Options};
use crate::Error;
use crate::analysis::{Analysis, Counts, Pressure};
use crate::shared::{Layout, SharedTable};
use crate::target::gpu::Gpu;
use crate::target::occupancy::{Footprint, Multiprocessor, Occupancy};
use crate::target::{BlockSize, RegClass, Target, nvptx};
use crate::toolchain::{Ptxas, Resources};

pub(crate) struct Analyzed {
    pub gpu: Option<Gpu>,
    pub stop: String,
    /// Whether no later pass can change the counts.
    pub is_final: bool,
    pub functions: Vec<FunctionFigures>,
    pub warnings: Vec<String>,
}

pub(crate) struct FunctionFigures {
    pub name: String,
    pub kernel: bool,
    pub counts: Counts,
    /// At the first point with the most units.
    pub peak: Pressure,
    pub peak_predicates: u32,
    pub block: Option<BlockSize>,
    /// For a kernel: its static shared memory, its callees' included.
    pub static_shared: Option<u64>,
    /// It uses dynamic shared memory, and the user did not say how much.
    pub omits_dynamic_shared: bool,
    pub ptxas: Option<Resources>,
    /// For a kernel whose block is known: with the physical registers that it is for, an estimate without `ptxas`.
    pub occupancy: Option<(u32, Occupancy)>,
}

pub(crate) fn analyze(input: &Input, options: &Options) -> Result<Analyzed, Error> {
    let session = Session::new(input, options)?;
    let machine = session.machine(input.source(), None)?;
    let llvm = match input.is_mir && options.llc.is_none() {
        true if machine.has_old_classes() => nvptx::OLD_CLASSES_LLVM,
        true => nvptx::BUILDER_LLVM,
        false => session.llc()?.major,
    };
    let (calls, table) = (machine.calls(), SharedTable::new(&[], &machine.info));

    let selection = session.selection(&machine.module)?;
    let mut warnings: Vec<String> = machine.warnings.lines().map(String::from).collect();
    let is_kernel =
        |&index: &usize| machine.info.function(machine.module.functions[index].name()).is_some_and(|info| info.kernel);
    let ptxas = Ptxas::find(options.ptxas.as_deref(), options.timeout)?.filter(|_| selection.iter().any(is_kernel));
    let assembled = ptxas.zip(session.gpu).map(|(ptxas, gpu)| ptxas.assemble_all(&assembly(&session, &machine)?, gpu));
    // The counts stand without ptxas, so its failure is no failure of the analysis.
    let assembled =
        assembled.map_or(Ok(Default::default()), |verdict| verdict.map_err(|error| error.to_string()).flatten());
    let assembled = assembled
        .inspect_err(|reason| warnings.push(format!("warning: no figures from ptxas: {reason}")))
        .unwrap_or_default();

    let figures = |index: usize| {
        let function = &machine.module.functions[index];
        let analysis = Analysis::new(function, Target::Nvptx).map_err(|error| error.within(&input.name))?;
        let kernel = machine.info.function(function.name()).filter(|info| info.kernel);
        let layout = kernel.map(|_| Layout::new(&table, &calls, index));
        let ptxas = assembled.get(function.name()).copied();
        let mut occupancy = None;
        if let (Some(kernel), Some(layout), Some(sm)) = (kernel, &layout, session.gpu.and_then(Multiprocessor::of))
            && let Some(block) = kernel.block
        {
            let registers = ptxas.map_or_else(
                || Family::of(&machine, &calls, index).estimate_registers(&machine),
                |found| Ok(found.registers),
            )?;
            let shared = ptxas.map_or(layout.static_bytes, |found| found.static_shared)
                + u64::from(options.dynamic_shared.unwrap_or(0));
            occupancy = Some((registers, sm.occupancy(Footprint { threads: block.threads(), registers, shared })));
        }
        Ok(FunctionFigures {
            ptxas,
            occupancy,
            omits_dynamic_shared: options.dynamic_shared.is_none()
                && layout.as_ref().is_some_and(|layout| layout.uses_dynamic),
            name: function.name().to_owned(),
            kernel: kernel.is_some(),
            counts: Counts::new(function, &analysis, Target::Nvptx, llvm),
            peak: analysis.peak().map(|at| analysis.pressure(at)).unwrap_or_default(),
            peak_predicates: analysis.pressures().map(|(_, live)| live.count(RegClass::Pred)).max().unwrap_or(0),
            block: kernel.and_then(|kernel| kernel.block),
            static_shared: layout.map(|layout| layout.static_bytes),
        })
    };
    let functions: Vec<Result<_, Error>> = selection.into_par_iter().map(figures).collect();
    Ok(Analyzed {
        gpu: session.gpu,
        is_final: session.stops_at_last_pass() && machine.too_early_for(&session).is_none(),
        functions: functions.into_iter().collect::<Result<_, _>>()?,
        warnings,
        stop: session.stop,
    })
}

fn assembly(session: &Session<'_>, machine: &Machine) -> Result<String, Error> {
    match session.input.is_mir {
        true => Ok(Resumer::new(session, &mut machine.clone())?.baseline),
        false => Ok(session.llc()?.run(session.input.source(), None, None)?.text),
    }
}
