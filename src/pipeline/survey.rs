//! The stages of `analyze` and `diff`. A survey analyses all that the user names, and makes one result of it.

use super::{embedded, trials};
use crate::Error;
use crate::diagnostic::Diagnostic;
use crate::front::{self, BinaryFile, Intake, Purpose, Subject};
use crate::inspect::{self, Analyzed, MadeFrom, Shipment, Wanted};
use crate::judge::Builds;
use crate::profile::Profile;
use crate::request::{Input, Options, Request, Rewriting};
use crate::rewrite::Progress;
use crate::sass::{Image, ImageKind};

/// `subjects` must not be empty. A `profile` comes with the name of its file.
pub(crate) fn survey(
    subjects: &[Subject],
    options: &Options,
    profile: Option<(&str, &Profile)>,
    wanted: Wanted,
    progress: Progress<'_>,
) -> Result<Analyzed, Error> {
    let request = Request::new(options, &Rewriting::default(), &front::host_launches(options)?);
    // Which kernels are the hottest is known only once all inputs have been read, and by then a module is closed.
    let any_wanted = Wanted { all_detail: wanted.all_detail || profile.is_some(), ..wanted };
    let each_wanted = Wanted { may_select_none: wanted.may_select_none || subjects.len() > 1, ..any_wanted };
    let mut parts = Vec::new();
    for subject in subjects {
        parts.push(match subject {
            Subject::Module(input) => of_module(input, request.clone(), each_wanted)?,
            Subject::Binaries { name, files } => of_binaries(name, files, &request, any_wanted)?,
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
        trials::add(&mut analyzed, &chosen, &request, progress);
    }
    if wanted.spill_lines {
        let all: Vec<usize> = (0..analyzed.functions.len()).collect();
        inspect::add_machine_views(&mut analyzed, &all, None, progress)?;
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
    Builds::new(old, new, options.function.as_deref())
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

fn of_binaries(name: &str, files: &[BinaryFile], request: &Request, wanted: Wanted) -> Result<Analyzed, Error> {
    let options = &request.options;
    if wanted.by_pass || options.mends() || options.host.is_some() || options.stop_after.is_some() {
        return Err(Error::input(format!(
            "{name} is machine code, and --by-pass, --stop-after, --specialize, --link, --fix and --host need IR"
        )));
    }
    let mut analyzed = match inspect::binaries(name, files, request, wanted)? {
        Shipment::MachineCode(analyzed) => *analyzed,
        Shipment::OnlyPtx(modules) => of_ptx_images(name, &modules, options, wanted)?,
    };
    let ptx = files.iter().flat_map(|file| &file.images).filter(|image| image.kind == ImageKind::Ptx);
    analyzed.ptx_targets = ptx.filter_map(|image| image.gpu.as_ref()?.parse().ok()).collect();
    if let count @ 1.. = BinaryFile::count(ImageKind::Unknown, files) {
        let unlisted = format!("{count} modules are of a kind that regroom does not know, and are not listed");
        analyzed.warnings.push(Diagnostic::warning(unlisted).at(name));
    }
    Ok(analyzed)
}

/// The driver would assemble these `modules` when the program starts, so ptxas stands in for it.
fn of_ptx_images(name: &str, modules: &[&Image], options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    let mut parts = Vec::new();
    for &ptx in modules {
        let input = Input::from_bytes(ptx.place(), ptx.text().map_err(|error| error.within(ptx.place()))?);
        let request = Request::of(&options.after_recorded_flags(&ptx.ptxas_flags));
        let mut part = of_module(&input, request, Wanted { may_select_none: true, ..wanted })?;
        // The text is unpacked again if it is needed, so that only one module's is in memory at a time.
        part.set_source(MadeFrom::Embedded { ptx: ptx.clone(), flags: ptx.ptxas_flags.clone() });
        parts.push(part);
    }
    let mut analyzed = Analyzed::merged(parts)?;
    analyzed.input = name.to_owned();
    let caveat = format!("{name} has PTX and no machine code; the driver's figures may differ");
    analyzed.warnings.push(Diagnostic::warning(caveat));
    Ok(analyzed)
}
