//! This stage gives a binary's kernels their virtual figures, from the PTX that they were assembled from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Error;
use crate::pipeline::analyze::{Analyzed, FunctionFigures, Source, Wanted};
use crate::pipeline::input::Input;
use crate::pipeline::options::Options;
use crate::pipeline::settings::Settings;
use crate::pipeline::stages::analyze;
use crate::target::Processor;

/// These flags of ptxas shape the code and do nothing else. A binary is not trusted with any other.
const SHAPING_FLAGS: [&str; 14] = [
    "-maxrregcount",
    "--maxrregcount",
    "-maxntid",
    "--maxntid",
    "-minnctapersm",
    "--minnctapersm",
    "-O",
    "--opt-level",
    "-fmad",
    "--fmad",
    "-regUsageLevel",
    "--register-usage-level",
    "-dlcm",
    "--def-load-cache",
];
const SHAPING_SWITCHES: [&str; 10] =
    ["-c", "--compile-only", "-O0", "-O1", "-O2", "-O3", "-g", "--device-debug", "-lineinfo", "--generate-line-info"];

/// The PTX explains and the machine code decides, so a failure here only warns.
pub(super) fn add_virtual_figures(analyzed: &mut Analyzed, chosen: &[usize], options: &Options) {
    let shipped: Vec<usize> =
        chosen.iter().copied().filter(|&index| analyzed.functions[index].shipped.is_some()).collect();
    for group in by_source(analyzed, &shipped) {
        match analyze_source(analyzed, &group, options) {
            Ok(mut of_ptx) => {
                for &index in &group {
                    let function = &mut analyzed.functions[index];
                    if let Some(found) = of_ptx.functions.iter_mut().find(|found| found.name == function.name) {
                        function.take_virtual_figures(found);
                    }
                }
                analyzed.sources.extend(of_ptx.sources);
            }
            Err(error) => analyzed.warnings.push(format!("warning: no figures from the PTX: {error}")),
        }
    }
}

fn analyze_source(analyzed: &Analyzed, group: &[usize], options: &Options) -> Result<Analyzed, Error> {
    let (input, options) = source_of(analyzed, group, options)?;
    let options = Options { ptxas: Some("none".into()), ..options };
    analyze(&input, &options, Wanted { detail: true, all_detail: true, may_select_none: true, ..Wanted::default() })
}

/// Groups the functions that have one source, in the order given. Those without a source are left out.
pub(super) fn by_source(analyzed: &Analyzed, indices: &[usize]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut positions = BTreeMap::new();
    for &index in indices {
        let Some(source) = &analyzed.functions[index].source else { continue };
        let position = *positions.entry(Arc::as_ptr(source)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(index);
    }
    groups
}

/// Returns the module that a `group` of functions came from, and the options that build them again and no others.
pub(super) fn source_of(analyzed: &Analyzed, group: &[usize], options: &Options) -> Result<(Input, Options), Error> {
    let first: &FunctionFigures = &analyzed.functions[group[0]];
    let entries = group.iter().map(|&index| analyzed.functions[index].name.clone()).collect();
    let (input, flags) = match first.source.as_deref() {
        None => return Err(Error::input(format!("{} has no PTX", first.module.input))),
        Some(Source::Given(input)) => return Ok((input.clone(), Options { entries, ..options.clone() })),
        Some(Source::Beside { path, flags }) => (Input::read(path)?, flags),
        Some(Source::Embedded { ptx, flags }) => {
            let mut input = Input::from_bytes(format!("the PTX in {}", ptx.place()), ptx.text()?);
            input.folder.clone_from(&first.module.folder);
            (input, flags)
        }
    };

    let options = Options {
        gpu: first.module.gpu.as_deref().and_then(|gpu| gpu.parse().ok()).map(Processor::Nvidia),
        ptxas: options.ptxas.clone(),
        ptxas_flags: [shaping_flags(flags), options.ptxas_flags.clone()].concat(),
        timeout: options.timeout,
        settings: Settings::default(),
        entries,
        ..Options::default()
    };
    Ok((input, options))
}

pub(super) fn shaping_flags(recorded: &str) -> Vec<String> {
    let is_plain = |value: &&str| value.chars().all(|c| c.is_ascii_alphanumeric() || c == ',');
    let mut flags = Vec::new();
    let mut words = recorded.split([' ', '=']).filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        if SHAPING_SWITCHES.contains(&word) {
            flags.push(word.to_owned());
        } else if SHAPING_FLAGS.contains(&word)
            && let Some(value) = words.next().filter(is_plain)
        {
            flags.push(format!("{word}={value}"));
        }
    }
    flags
}

#[test]
fn only_the_flags_that_shape_the_code_are_taken_from_a_binary() {
    let recorded = "-v  -maxrregcount 80 -arch sm_80 -m 64 --options-file /x -O2 --fmad=false -dlcm ../x";
    assert_eq!(shaping_flags(recorded), ["-maxrregcount=80", "-O2", "--fmad=false"]);
}
