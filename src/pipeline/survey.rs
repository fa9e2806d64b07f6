//! The stages of `analyze` and `diff`. A survey analyses all that the user names, and makes one result of it.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{cures, embedded, lds_trials, trials};
use crate::Error;
use crate::binary::{self, Image, ImageKind};
use crate::diagnostic::Diagnostic;
use crate::front::{self, Binaries, BinaryFile, Intake, Purpose, Subject};
use crate::inspect::{self, Analyzed, MadeFrom, Shipment, Wanted};
use crate::judge::Builds;
use crate::profile::Profile;
use crate::request::{Input, Launches, Options, Request, Rewriting};
use crate::rewrite::Progress;

/// `subjects` must not be empty. A `profile` comes with the name of its file.
pub(crate) fn survey(
    subjects: &[Subject],
    options: &Options,
    profile: Option<(&str, &Profile)>,
    wanted: Wanted,
    progress: Progress<'_>,
) -> Result<Analyzed, Error> {
    let mut request = Request::new(options, &Rewriting::default(), &front::host_launches(options)?);
    request.reports_conflicts = true;
    // Which kernels are the hottest is known only once all inputs have been read, and by then a module is closed.
    let any_wanted = Wanted { all_detail: wanted.all_detail || profile.is_some(), ..wanted };
    let each_wanted = Wanted { may_select_none: wanted.may_select_none || subjects.len() > 1, ..any_wanted };
    let mut parts = Vec::new();
    for subject in subjects {
        parts.push(match subject {
            Subject::Module { input, launches, .. } => {
                of_module(input, request.with_launches(launches.clone()), each_wanted)?
            }
            Subject::Binaries(binaries) => of_binaries(binaries, &request, any_wanted, progress)?,
        });
    }
    let mut analyzed = Analyzed::merged(parts)?;
    if let Some(name) = &options.function
        && analyzed.functions.is_empty()
        && !wanted.may_select_none
    {
        return Err(Error::input(format!("there is no function `{name}` in {}", analyzed.input)));
    }

    inspect::add_labels(&mut analyzed);
    if let Some((name, profile)) = profile {
        inspect::add_profile(&mut analyzed, name, profile, &request)?;
    }
    inspect::add_faults(&mut analyzed);
    if profile.is_some() {
        let chosen = wanted.chosen(&analyzed);
        for (index, function) in analyzed.functions.iter_mut().enumerate() {
            if !chosen.contains(&index) {
                function.drop_detail();
            }
        }
    }
    if wanted.machine_code {
        let chosen = wanted.chosen(&analyzed);
        inspect::add_machine_views(&mut analyzed, &chosen, Some(options), progress)?;
        embedded::add_virtual_figures(&mut analyzed, &chosen, &request);
    }
    if wanted.trials {
        let chosen = if profile.is_some() { analyzed.hot() } else { wanted.chosen(&analyzed) };
        let request = request.with_launches(recorded_launches(subjects, &analyzed, &chosen));
        trials::add(&mut analyzed, &chosen, &request, progress);
    }
    if wanted.spill_lines {
        let all: Vec<usize> = (0..analyzed.functions.len()).collect();
        inspect::add_machine_views(&mut analyzed, &all, None, progress)?;
    }
    if wanted.spill_sites {
        let spills = |&index: &usize| analyzed.functions[index].spill_bytes() > Some(0);
        let spilling: Vec<usize> = (0..analyzed.functions.len()).filter(spills).collect();
        inspect::add_machine_views(&mut analyzed, &spilling, None, progress)?;
    }
    inspect::add_verdicts(&mut analyzed, wanted.verdicts);
    if wanted.cure_trials {
        let chosen = wanted.chosen(&analyzed);
        lds_trials::try_all(&mut analyzed, &chosen, &request);
        cures::try_all(&mut analyzed, &chosen, &request);
    }
    Ok(analyzed)
}

/// Analyses one module, and does not look at its machine code.
pub(crate) fn analyze(input: &Input, options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    of_module(input, Request::new(options, &Rewriting::default(), &front::host_launches(options)?), wanted)
}

pub(crate) fn diff(old: &[Subject], new: &[Subject], options: &Options) -> Result<Builds, Error> {
    let wanted =
        Wanted { detail: true, all_detail: true, spill_lines: true, may_select_none: true, ..Wanted::default() };
    let old = survey(old, options, None, wanted, &|_, _, _| {})?;
    let new = survey(new, options, None, wanted, &|_, _, _| {})?;
    let mut builds = Builds::new(old, new, options.function.as_deref())?;
    builds.add_machine_views(options)?;
    Ok(builds)
}

fn of_module(input: &Input, request: Request, wanted: Wanted) -> Result<Analyzed, Error> {
    let intake = Intake::new(input, request, Purpose::Analyze)?;
    let mut analyzed = front::explaining(&intake, || {
        let mut analyzed = inspect::module(&intake.session, wanted)?;
        analyzed.savings = inspect::savings(&intake, Some(&analyzed))?;
        Ok(analyzed)
    })?;
    analyzed.warnings.splice(..0, intake.warnings.clone());
    // A stop before the last pass is not what would be built.
    if intake.can_be_built_again() && analyzed.is_final {
        analyzed.set_source(MadeFrom::Given(input.clone()));
    }
    Ok(analyzed)
}

/// Returns the launches that Warp has recorded for the `chosen` kernels, so that advice is tried for their blocks.
fn recorded_launches(subjects: &[Subject], analyzed: &Analyzed, chosen: &[usize]) -> Launches {
    let mut modules = Vec::new();
    for subject in subjects {
        match subject {
            Subject::Module { launches, .. } => modules.push(launches),
            Subject::Binaries(binaries) => modules.extend(binaries.files.iter().map(|file| &file.launches)),
        }
    }
    modules.retain(|launches| !launches.is_empty());

    let mut recorded = Launches::new();
    for kernel in chosen.iter().map(|&index| &analyzed.functions[index]) {
        let mut launches = modules.iter().filter_map(|launches| launches.get(&kernel.name));
        if let Some(launched) = launches.find(|launched| launched.block() == kernel.block()) {
            recorded.insert(kernel.name.clone(), launched.clone());
        }
    }
    recorded
}

fn of_binaries(input: &Binaries, request: &Request, wanted: Wanted, progress: Progress<'_>) -> Result<Analyzed, Error> {
    let (Binaries { name, files, .. }, options) = (input, &request.options);
    if wanted.by_pass || options.mends() || options.host.is_some() || options.stop_after.is_some() {
        return Err(Error::input(format!(
            "{name} is machine code, and --by-pass, --stop-after, --specialize, --link, --fix and --host need IR"
        )));
    }
    let Shipment { machine_code, ptx, mut warnings } = inspect::binaries(input, request, wanted)?;
    warnings.extend(input.warnings.clone());
    if machine_code.is_none() && !ptx.iter().all(|(_, image)| image.is_cached_ptx()) {
        warnings
            .push(Diagnostic::warning(format!("{name} has PTX and no machine code; the driver's figures may differ")));
    } else if !ptx.is_empty() {
        warnings.push(Diagnostic::note("the driver assembles cached PTX itself, and its figures may differ").at(name));
    }
    let mut parts = Vec::from_iter(machine_code);
    parts.extend(of_ptx_images(&ptx, options, wanted, progress)?);

    let mut analyzed = Analyzed::merged(parts)?;
    analyzed.input.clone_from(name);
    analyzed.passed_over = input.passed_over;
    analyzed.warnings.extend(warnings);
    let ptx = files.iter().flat_map(|file| &file.images).filter(|image| image.kind == ImageKind::Ptx);
    analyzed.ptx_targets = ptx.filter_map(|image| image.gpu.as_ref()?.parse().ok()).collect();
    if let count @ 1.. = BinaryFile::count(ImageKind::Unknown, files) {
        let unlisted = format!("{count} modules are of a kind that regroom does not know, and are not listed");
        analyzed.warnings.push(Diagnostic::warning(unlisted).at(name));
    }
    Ok(analyzed)
}

/// The driver would assemble these `modules` when the program starts, so ptxas stands in for it.
fn of_ptx_images(
    modules: &[(&BinaryFile, &Image)],
    options: &Options,
    wanted: Wanted,
    progress: Progress<'_>,
) -> Result<Vec<Analyzed>, Error> {
    let done = AtomicUsize::new(0);
    let analyze = |&(file, ptx): &(&BinaryFile, &Image)| {
        let mut input = Input::from_bytes(ptx.place(), ptx.text().map_err(|error| error.within(ptx.place()))?);
        input.folder = file.path.as_deref().and_then(Path::parent).map(Path::to_owned);
        let mut request = Request::of(&options.after_recorded_flags(&ptx.ptxas_flags));
        request.reports_conflicts = true;
        let request = request.with_launches(file.launches.clone());
        let mut part = of_module(&input, request, Wanted { may_select_none: true, ..wanted })?;
        // The text is unpacked again if it is needed, so that it does not stay in memory.
        part.set_source(MadeFrom::Embedded { ptx: ptx.clone(), flags: ptx.ptxas_flags.clone() });
        progress("modules of PTX", done.fetch_add(1, Ordering::Relaxed) + 1, modules.len());
        Ok(part)
    };
    binary::read_each(modules, |(_, ptx)| ptx, analyze)
}
