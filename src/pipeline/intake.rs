//! From the user's module to the one that llc gets: linked, specialised and renamed as asked.

use super::check::amdgpu;
use super::failure::{self, refusal};
use super::session::Session;
use super::{Input, Options, Request, host};
use crate::Error;
use crate::finding::Finding;
use crate::ir::{self, Choice, Mends, Renamed, Renaming, Specialized};
use crate::symbols::is_symbol;
use crate::target::{LaunchBounds, Target, nvptx};

#[derive(Clone)]
pub(super) struct Taken {
    pub input: Input,
    pub options: Options,
    pub renamed: Renamed,
    /// The module as it would be without `--specialize`, and what was specialised.
    pub specialized: Option<(Input, Specialized)>,
    pub warnings: Vec<String>,
}

/// Takes the input in, and runs `job` on it. Where llc then fails, the cause is looked for in the module.
///
/// `request` is there if the job emits code.
pub(super) fn with_taken<T>(
    input: &Input,
    options: &Options,
    request: Option<&Request>,
    job: impl FnOnce(&Taken) -> Result<T, Error>,
) -> Result<T, Error> {
    let taken = take(input, options, request).map_err(|error| failure::with_version_hint(error, input, None))?;
    job(&taken).map_err(|error| failure::explained(error, input, &taken.input, &taken.options))
}

/// Each as a warning: the job goes on.
pub(super) fn warnings<'a>(name: &str, findings: impl IntoIterator<Item = &'a Finding>) -> Vec<String> {
    const MOST_SHOWN: usize = 5;
    let as_warning =
        |finding: &Finding| Finding { severity: crate::finding::Severity::Warning, ..finding.clone() }.shown(name);
    let mut lines: Vec<String> = findings.into_iter().map(as_warning).collect();
    if lines.len() > MOST_SHOWN {
        let more = lines.split_off(MOST_SHOWN).len();
        lines.push(format!("… and {more} more; `regroom check` lists them all"));
    }
    lines
}

fn take(input: &Input, options: &Options, request: Option<&Request>) -> Result<Taken, Error> {
    let session = Session::new(input, options)?;
    let mut taken = Taken {
        input: input.clone(),
        options: options.clone(),
        renamed: Renamed::new(),
        specialized: None,
        warnings: Vec::new(),
    };
    if input.is_mir && options.mends() {
        return Err(Error::input(format!(
            "--fix, --link and --specialize change IR before codegen, and {} is MIR",
            input.name
        )));
    }
    if session.target == Target::Amdgpu && !input.is_mir {
        take_amdgpu(&session, &mut taken)?;
    }
    let sites = options.host.as_ref().map(host::launches).transpose()?.unwrap_or_default();
    let renaming = if options.fix { Renaming::All } else { Renaming::None };
    if options.fix || !options.libraries.is_empty() {
        let libraries = options.libraries.iter().map(|library| library.unread(&session.triple)).collect();
        mend(&session, &mut taken, Mends { libraries, renaming, ..Mends::default() })?;
    }
    if let Some(request) = request
        && !input.is_mir
    {
        vet(&mut taken, request)?;
    }
    taken.options.launched = host::by_kernel(&sites, &taken.renamed);
    if options.specialize {
        specialize(&mut taken)?;
    }
    Ok(taken)
}

fn mend(session: &Session<'_>, taken: &mut Taken, mends: Mends<'_>) -> Result<Specialized, Error> {
    let cpu = session.processor.map(|processor| processor.to_string()).unwrap_or_default();
    let for_older_llc = session.llc().is_ok_and(|llc| llc.major < nvptx::BUILDER_LLVM);
    let mends = Mends { as_bitcode: ir::is_bitcode(&taken.input.bytes), for_older_llc, ..mends };
    let mended = ir::mend(taken.input.unread(&session.triple), session.target, &cpu, &mends)?;
    taken.input = taken.input.with_bytes(mended.bytes);
    taken.renamed.extend(mended.renamed);
    Ok(mended.specialized)
}

/// llc exits with 0 on some modules that can never be loaded, or that compute the wrong thing.
fn vet(taken: &mut Taken, request: &Request) -> Result<(), Error> {
    let (input, options) = (taken.input.clone(), taken.options.clone());
    let session = Session::new(&input, &options)?;
    // If the module cannot be read, llc says why, and it may be a newer one that can.
    let Ok(mut inspected) = ir::inspect(session.unread(), session.target) else { return Ok(()) };
    // An empty array is no fault if it is about to get a size.
    let sized: Vec<_> = request.sizes.iter().filter_map(|size| size.resolve(&inspected.info).ok()).collect();
    inspected.findings.retain(|finding| {
        let is_sized = |name: &str| sized.iter().any(|array| is_symbol(&array.name, name));
        finding.code != "empty-array" || !finding.symbol.as_deref().is_some_and(is_sized)
    });
    ir::locate(&mut inspected.findings, &input.bytes);
    if inspected.findings.iter().any(|finding| finding.spoils_kernel) {
        return Err(refusal(&input.name, inspected.findings.iter().filter(|finding| finding.is_error())));
    }
    if inspected.has_local_fault {
        mend(&session, taken, Mends { renaming: Renaming::Local, ..Mends::default() })?;
    }
    let is_mended = |finding: &&Finding| {
        finding.code == "name" && finding.symbol.as_ref().is_some_and(|name| taken.renamed.contains_key(name))
    };
    let (mended, open): (Vec<_>, Vec<_>) = inspected.findings.iter().partition(is_mended);
    let renames = mended.iter().filter_map(|finding| taken.renamed.get_key_value(finding.symbol.as_ref()?));
    let notes: Vec<String> = renames
        .map(|(old, new)| format!("note: `{}` is not a legal name in PTX, and is now `{new}`", old.escape_debug()))
        .collect();
    taken.warnings.extend(notes.into_iter().chain(warnings(&input.name, open)));
    Ok(())
}

fn specialize(taken: &mut Taken) -> Result<(), Error> {
    let (before, options) = (taken.input.clone(), taken.options.clone());
    if options.starts_at_selection {
        return Err(Error::refused(format!("{} is already lowered, so it is too late to specialise it", before.name)));
    }
    let session = Session::new(&before, &options)?;
    let choose = |kernel: &str, bounds: LaunchBounds| {
        if !session.selects(kernel) {
            return Ok(Choice::Skip);
        }
        let from_host = options.launched.get(kernel).filter(|launched| launched.is_exact);
        let exact = options.block.or_else(|| from_host?.largest_block.clone().ok());
        let block = bounds.reconcile(exact).map_err(|conflict| Error::input(format!("`{kernel}` {conflict}")))?;
        Ok(block.filter(|_| exact.is_some()).map_or(Choice::Own, Choice::Exactly))
    };
    let kernels = mend(&session, taken, Mends { specialize: Some(&choose), ..Mends::default() })?;
    taken.specialized = Some((before, kernels));
    Ok(())
}

fn take_amdgpu(session: &Session<'_>, taken: &mut Taken) -> Result<(), Error> {
    let name = &session.input.name;
    if session.processor.is_none() && !session.options.exact_flags {
        return Err(Error::input(format!("{name} names no GPU; give one, such as --mcpu gfx90a")));
    }
    let lowering = session.hints.may_be_lowered.then(|| ir::lowered(session.unread())).transpose()?.flatten();
    let findings = amdgpu::findings(session, lowering.as_ref())?;
    let is_fatal = |finding: &&Finding| matches!(finding.code, "wave-size" | "half-lowered");
    if findings.iter().any(|finding| is_fatal(&finding)) {
        return Err(refusal(name, findings.iter().filter(is_fatal)));
    }
    taken.warnings.extend(warnings(name, findings.iter().filter(|finding| finding.code != "lowered")));
    if let Some(lowering) = lowering {
        if !session.options.libraries.is_empty() {
            return Err(Error::refused(format!("{name} is already lowered, so nothing can be linked into it")));
        }
        taken
            .warnings
            .push(format!("note: {name} was printed after code generation, so llc starts at instruction selection"));
        taken.options.starts_at_selection = true;
        taken.input = lowering.upgraded.map_or_else(|| taken.input.clone(), |bytes| taken.input.with_bytes(bytes));
    }
    Ok(())
}
