//! This file explains why llc failed on a module, in terms of what its user can change.

use super::format::{self, Format};
use super::intake::Intake;
use super::session::Session;
use super::{check, llvm, too_new};
use crate::diagnostic::Flag;
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Target, nvptx};
use crate::toolchain::Llc;
use crate::{Error, ErrorKind, finding};

/// These are the GPUs with which llc gains instructions, in order.
const GENERATIONS: [&str; 9] = ["sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120a"];

/// Runs `stages`. If llc fails in one of them, this looks for the cause in the module.
pub(crate) fn explaining<T>(intake: &Intake, stages: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    stages().map_err(|error| explain(error, intake))
}

fn explain(error: Error, intake: &Intake) -> Error {
    let Intake { original, session, .. } = intake;
    if session.format == Format::Ptx {
        return error;
    }
    let Ok(llc) = session.llc() else {
        return too_new::add_hint(error, original, None);
    };
    if !error.complaint().is_some_and(|complaint| complaint.is_llcs) || session.format == Format::Mir {
        return too_new::add_hint(error, original, Some(llc.major));
    }

    let mut findings = match check::findings(session) {
        Ok(findings) => findings,
        // A module that LLVM cannot even read is the user's to mend, however llc died of it.
        Err(unreadable) if error.kind() == ErrorKind::Tool && unreadable.kind() == ErrorKind::Input => {
            return too_new::add_hint(unreadable, original, None);
        }
        Err(_) => return too_new::add_hint(error, original, Some(llc.major)),
    };
    findings.retain(|finding| finding.stops_llc);
    if !findings.is_empty() {
        return finding::refusal(&original.name, &findings);
    }

    // LLVM's library has just read the module that llc could not.
    if too_new::is_from_reader(&error) && llc.major < llvm::version() {
        let was_rewritten = original.bytes != session.input.bytes;
        return too_new::for_older_llc(error, llc.major, was_rewritten);
    }
    add_needed_flags(error, session, llc)
}

/// The oldest GPU for which llc compiles a module.
struct Needed {
    gpu: Gpu,
    /// This is `None` if the GPU's default version of PTX will do.
    ptx_version: Option<u32>,
}

/// Names the GPU or the version of PTX that the module needs, where llc failed for want of one.
///
/// Which instruction needs which is in llc's own tables alone, so this tries llc with newer ones.
fn add_needed_flags(error: Error, session: &Session, llc: &Llc) -> Error {
    let may_lack_feature = error.complaint().is_some_and(|complaint| complaint.may_lack_feature);
    if session.target != Target::Nvptx || !may_lack_feature {
        return error;
    }
    let Some(Needed { gpu, ptx_version }) = oldest_that_compiles(session, llc) else {
        return error;
    };

    let mut flags = format!("{} {gpu}", Flag("mcpu"));
    let mut version_flag = String::new();
    if let Some(version) = ptx_version {
        version_flag = format!("`-- -mattr=+ptx{version}`");
        flags += &format!(" and {version_flag}");
    }

    let name = &session.input.name;
    let cause = error.reason.lines().next().unwrap_or_default();
    match session.gpu() {
        None => Error::input(format!(
            "{name} names no GPU, and llc's default lacks what it uses. Give the GPU that it was made for; the oldest \
             that llc compiles it for needs {flags}\n{cause}"
        )),
        Some(given) if given == gpu => Error::input(format!("{name} needs a newer PTX: give {version_flag}\n{cause}")),
        Some(given) if given.capability() == gpu.capability() => {
            Error::input(format!("{name} uses instructions that plain {given} lacks: give {flags}\n{cause}"))
        }
        // No flag makes it run on this GPU, so llc's failure stands.
        Some(given) => error
            .followed_by(format!("{given} lacks what the module uses; llc compiles it with {flags}"))
            .blaming_tool(),
    }
}

fn oldest_that_compiles(session: &Session, llc: &Llc) -> Option<Needed> {
    let compiles = |gpu: Gpu, ptx_version: Option<u32>| {
        let mut flags = vec![format!("-mcpu={gpu}")];
        if let Some(version) = ptx_version {
            flags.push(format!("-mattr=+ptx{version}"));
        }
        llc.compiles_with(format::for_llc(&session.input), &flags)
    };
    let known = nvptx::PTX_VERSIONS.iter().filter(|(_, first_llc)| *first_llc <= llc.major);
    let versions: Vec<u32> = known.map(|&(version, _)| version).collect();

    let newest = versions.last().copied();
    let gpu = gpus_from(session.gpu()).into_iter().find(|&gpu| compiles(gpu, newest))?;
    if compiles(gpu, None) {
        // If the very same flags work now, the failure had another cause.
        if session.gpu() == Some(gpu) {
            return None;
        }
        return Some(Needed { gpu, ptx_version: None });
    }

    let oldest = versions.partition_point(|&version| version < gpu.oldest_ptx() || !compiles(gpu, Some(version)));
    Some(Needed { gpu, ptx_version: versions.get(oldest).copied() })
}

/// Returns the GPUs that are worth trying, oldest first: the `given` one, its `a` variant, and the later generations.
fn gpus_from(given: Option<Gpu>) -> Vec<Gpu> {
    let mut gpus = Vec::from_iter(given);
    let capability = given.map_or(0, Gpu::capability);
    if capability >= 90
        && let Ok(variant) = format!("sm_{capability}a").parse()
    {
        gpus.push(variant);
    }

    let generations = GENERATIONS.iter().filter_map(|name| name.parse::<Gpu>().ok());
    gpus.extend(generations.filter(|gpu| gpu.capability() > capability));
    gpus
}
