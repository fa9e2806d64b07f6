//! This stage finds the counts and the pressure after each machine pass, from one run of llc.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::figures::{AfterPass, Analyzed};
use crate::analysis::{Analysis, Counts};
use crate::mir::dump::{Dump, dumps};
use crate::pipeline::session::Session;
use crate::target::Target;
use crate::{Error, code};

/// `chosen` has indices into the analysed functions.
pub(super) fn add(session: &Session<'_>, chosen: &[usize], analyzed: &mut Analyzed) -> Result<(), Error> {
    let llc = session.llc()?;
    let names: Vec<&str> = chosen.iter().map(|&index| analyzed.functions[index].name.as_str()).collect();
    let log = llc.dump_after(session.input.source(), &llc.machine_passes(&session.triple)?, &names)?;

    let mut by_function = BTreeMap::<&str, Vec<Dump<'_>>>::new();
    for dump in dumps(&log) {
        by_function.entry(dump.function).or_default().push(dump);
    }
    for &index in chosen {
        let function = &mut analyzed.functions[index];
        if let Some(dumps) = by_function.get(function.name.as_str()) {
            function.passes = Some(measure_all(dumps, session.target, llc.major)?);
        }
    }
    Ok(())
}

/// Measures the dumps of one function. A pass that runs again gets the number of its run, counted from 0.
fn measure_all(dumps: &[Dump<'_>], target: Target, llvm: u32) -> Result<Vec<AfterPass>, Error> {
    let results: Vec<_> = dumps.par_iter().map(|dump| measure(dump, target, llvm)).collect();

    let mut earlier_runs = BTreeMap::<&str, u32>::new();
    let mut passes = Vec::new();
    for (dump, result) in dumps.iter().zip(results) {
        let mut after = result?;
        let run = earlier_runs.entry(dump.pass).or_default();
        if *run > 0 {
            after.pass += &format!(",{run}");
        }
        *run += 1;
        passes.push(after);
    }
    Ok(passes)
}

fn measure(dump: &Dump<'_>, target: Target, llvm: u32) -> Result<AfterPass, Error> {
    let unreadable = |error| Error::tool(format!("llc's dump of `{}` after {}:{error}", dump.function, dump.pass));
    let function = dump.parse().map_err(unreadable)?;
    let analysis = Analysis::of(Arc::new(code::mir::decode(&function, target)?))?;
    let registers = Counts::new(&analysis.code, target, llvm).emitted;
    Ok(AfterPass { pass: dump.pass.to_owned(), registers, highest: analysis.highest() })
}
