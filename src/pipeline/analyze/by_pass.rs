//! Counts and pressure after each machine pass, from one run of llc.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Analyzed;
use crate::Error;
use crate::analysis::{Analysis, Counts, Pressure};
use crate::mir::dump::{Dump, dumps};
use crate::pipeline::session::Session;
use crate::target::RegClass;

#[derive(Clone, Debug)]
pub(crate) struct AfterPass {
    /// As `--stop-after` takes it.
    pub pass: String,
    /// PTX's virtual registers, by class.
    pub registers: BTreeMap<RegClass, u32>,
    pub highest: Pressure,
}

impl AfterPass {
    pub fn total_registers(&self) -> u32 {
        self.registers.values().sum()
    }
}

pub(super) fn add(session: &Session<'_>, chosen: &[usize], analyzed: &mut Analyzed) -> Result<(), Error> {
    let llc = session.llc()?;
    let names: Vec<&str> = chosen.iter().map(|&index| analyzed.functions[index].name.as_str()).collect();
    let log = llc.dump_after(session.input.source(), &llc.machine_passes(&session.triple)?, &names)?;
    let mut by_function = BTreeMap::<&str, Vec<Dump<'_>>>::new();
    dumps(&log).for_each(|dump| by_function.entry(dump.function).or_default().push(dump));

    let measure = |dump: &Dump<'_>| {
        let unreadable = |error| Error::tool(format!("llc's dump of `{}` after {}:{error}", dump.function, dump.pass));
        let parsed = dump.parse().map_err(unreadable)?;
        let (function, analysis) = Analysis::by_parts(&parsed, session.target)?;
        Ok((Counts::new(&function, &analysis, session.target, llc.major).emitted, analysis.highest()))
    };
    for &index in chosen {
        let function = &mut analyzed.functions[index];
        let Some(dumps) = by_function.get(function.name.as_str()) else { continue };
        let measured: Vec<Result<_, Error>> = dumps.par_iter().map(measure).collect();
        let mut runs = BTreeMap::new();
        let mut passes = Vec::new();
        for (dump, measured) in dumps.iter().zip(measured) {
            let (registers, highest) = measured?;
            let pass = match *runs.entry(dump.pass).and_modify(|run| *run += 1).or_insert(0) {
                0 => dump.pass.to_owned(),
                run => format!("{},{run}", dump.pass),
            };
            passes.push(AfterPass { pass, registers, highest });
        }
        function.passes = Some(passes);
    }
    Ok(())
}
