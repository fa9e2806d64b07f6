//! The figures of `regroom analyze`.

use rayon::prelude::*;

use super::session::Session;
use super::{Input, Options};
use crate::Error;
use crate::analysis::{Analysis, Counts, Pressure};
use crate::shared::{Layout, SharedTable};
use crate::target::gpu::Gpu;
use crate::target::{BlockSize, RegClass, Target, nvptx};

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

    let figures = |index: usize| {
        let function = &machine.module.functions[index];
        let analysis = Analysis::new(function, Target::Nvptx).map_err(|error| error.within(&input.name))?;
        let kernel = machine.info.function(function.name()).filter(|info| info.kernel);
        Ok(FunctionFigures {
            name: function.name().to_owned(),
            kernel: kernel.is_some(),
            counts: Counts::new(function, &analysis, Target::Nvptx, llvm),
            peak: analysis.peak().map(|at| analysis.pressure(at)).unwrap_or_default(),
            peak_predicates: analysis.pressures().map(|(_, live)| live.count(RegClass::Pred)).max().unwrap_or(0),
            block: kernel.and_then(|kernel| kernel.block),
            static_shared: kernel.map(|_| Layout::new(&table, &calls, index).static_bytes),
        })
    };
    let functions: Vec<Result<_, Error>> = session.selection(&machine.module)?.into_par_iter().map(figures).collect();
    Ok(Analyzed {
        gpu: session.gpu,
        is_final: session.stops_at_last_pass(),
        functions: functions.into_iter().collect::<Result<_, _>>()?,
        warnings: machine.warnings.lines().map(String::from).collect(),
        stop: session.stop,
    })
}
