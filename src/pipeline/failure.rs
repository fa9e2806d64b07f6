//! Why llc failed on a module, in terms of what its user can change.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::session::Session;
use super::{Input, Options, check};
use crate::finding::Finding;
use crate::ir::library_version;
use crate::target::nvptx::gpu::Gpu;
use crate::target::{Target, nvptx};
use crate::toolchain::Llc;
use crate::{Error, ErrorKind};

/// The GPUs with which llc gains instructions, in order.
const GENERATIONS: [&str; 9] = ["sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120a"];

/// The best account of `error`. `given` is what became of the user's `input` before llc got it.
pub(super) fn explained(error: Error, input: &Input, given: &Input, options: &Options) -> Error {
    let Ok(session) = Session::new(given, options) else { return with_version_hint(error, input, None) };
    let llc = session.llc().ok();
    if let Some(llc) = llc.filter(|_| error.cause.is_some() && !input.is_mir) {
        match check::findings(&session, false) {
            Ok(findings) if findings.iter().any(|finding| finding.stops_llc) => {
                return refusal(&input.name, findings.iter().filter(|finding| finding.stops_llc));
            }
            // LLVM's library has just read the module that llc could not.
            Ok(_) if is_readers(&error) && llc.major < library_version().0 => {
                return too_new_for(llc, &error, input.bytes != given.bytes);
            }
            Ok(_) => return with_needed_flags(error, &session, llc),
            // A module that LLVM cannot even read is the user's to mend, however llc died of it.
            Err(unreadable) if error.kind() == ErrorKind::Tool && unreadable.kind() == ErrorKind::Input => {
                return with_version_hint(unreadable, input, None);
            }
            Err(_) => {}
        }
    }
    with_version_hint(error, input, llc.map(|llc| llc.major))
}

pub(super) fn refusal<'a>(name: &str, findings: impl Iterator<Item = &'a Finding>) -> Error {
    const MOST_SHOWN: usize = 10;
    let shown: Vec<String> = findings.map(|finding| finding.shown(name)).collect();
    let more = if shown.len() > MOST_SHOWN { "\n… and more; `regroom check` lists them all" } else { "" };
    Error::refused(shown[..shown.len().min(MOST_SHOWN)].join("\n") + more)
}

/// Whether the module was rejected while it was being read, and not while it was being compiled.
fn is_readers(error: &Error) -> bool {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r":\d+:\d+: |Producer:|Unknown attribute|Invalid|cannot be verified|is not valid")
            .expect("valid pattern")
    });
    error.kind() == ErrorKind::Input && MARKS.is_match(error.to_string().as_bytes())
}

fn too_new_for(llc: &Llc, error: &Error, was_rewritten: bool) -> Error {
    let (older, newer) = (llc.major, library_version().0);
    let whose = if was_rewritten {
        format!("regroom changed the module before codegen, and LLVM {newer} wrote the result, which")
    } else {
        "This IR".to_owned()
    };
    Error::input(format!(
        "{error}\n{whose} is newer than the LLVM {older} that reads it. Use llc {newer}, which can read it."
    ))
}

/// Adds to a reader's complaint that the IR is newer than the reader, if there is any sign of that.
pub(super) fn with_version_hint(error: Error, input: &Input, llc: Option<u32>) -> Error {
    static PRODUCER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:clang version |LLVM version |Producer: 'LLVM)(\d+)").expect("valid pattern"));
    static NEW_FLOAT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[ ,]f0x[0-9A-F]{4}").expect("valid pattern"));
    if !is_readers(&error) {
        return error;
    }
    let (message, reader) = (error.to_string(), llc.unwrap_or(library_version().0));
    let version = |text: &[u8]| str::from_utf8(&PRODUCER.captures(text)?[1]).ok()?.parse::<u32>().ok();
    // Front ends such as Triton do not say which LLVM they use, but LLVM never prints what it cannot read.
    let is_printed_by_llvm = input.bytes.starts_with(b"; ModuleID") || input.bytes.starts_with(b"source_filename");
    let origin = match version(message.as_bytes()).or_else(|| version(&input.bytes)) {
        Some(version) if version > reader => format!("This IR is from LLVM {version},"),
        _ if NEW_FLOAT.is_match(&input.bytes) => {
            "This IR is from an LLVM after 22 (it writes floats as `f0x...`),".into()
        }
        None if is_printed_by_llvm => "Unless it was edited or cut short, this IR is from an LLVM".into(),
        _ => return error,
    };
    Error::input(format!(
        "{message}\n{origin} newer than the LLVM {reader} that reads it. Make it with a front end that uses LLVM {reader} or older."
    ))
}

/// Names the GPU or the version of PTX that the module needs, where llc failed for want of one.
///
/// Which instruction needs which is in llc's own tables alone, so this tries llc with newer ones.
fn with_needed_flags(error: Error, session: &Session<'_>, llc: &Llc) -> Error {
    let message = error.to_string();
    let (complaint, reproduction) = message.split_at(message.find("\nto reproduce: ").unwrap_or(message.len()));
    let may_lack_feature = ["Cannot select", "PTX", "sm_", "support"].iter().any(|mark| complaint.contains(mark));
    if session.target != Target::Nvptx || !may_lack_feature {
        return error;
    }
    let Some((gpu, version)) = oldest_that_compiles(session, llc) else { return error };
    let version = version.map(|version| format!("`-- -mattr=+ptx{version}`"));
    let and_version = version.as_ref().map(|flag| format!(" and {flag}")).unwrap_or_default();
    let cause = complaint.lines().next().unwrap_or_default();
    match session.gpu() {
        None => Error::input(format!(
            "{} names no GPU, and llc's default lacks what it uses. Give the GPU that it was made for; the oldest \
             that llc compiles it for needs --mcpu {gpu}{and_version}\n{cause}",
            session.input.name
        )),
        Some(given) if given == gpu => Error::input(format!(
            "{} needs a newer PTX: give {}\n{cause}",
            session.input.name,
            version.unwrap_or_default()
        )),
        Some(given) if given.capability() == gpu.capability() => Error::input(format!(
            "{} uses instructions that plain {given} lacks: give --mcpu {gpu}{and_version}\n{cause}",
            session.input.name
        )),
        // No flag makes it run on this GPU, so llc's failure stands.
        Some(given) => Error::tool(format!(
            "{complaint}\n{given} lacks what the module uses; llc compiles it with --mcpu {gpu}{and_version}{reproduction}"
        )),
    }
}

/// The first GPU from the session's own on for which llc compiles the module, and the version of PTX if it needs one.
fn oldest_that_compiles(session: &Session<'_>, llc: &Llc) -> Option<(Gpu, Option<u32>)> {
    let known = nvptx::PTX_VERSIONS.iter().filter(|(_, first_llc)| *first_llc <= llc.major);
    let versions: Vec<u32> = known.map(|&(version, _)| version).collect();
    let compiles = |gpu: Gpu, version: Option<u32>| {
        let mut flags = vec![format!("-mcpu={gpu}")];
        flags.extend(version.map(|version| format!("-mattr=+ptx{version}")));
        llc.compiles_with(session.input.source(), &flags)
    };

    let mut gpus = Vec::from_iter(session.gpu());
    let own = session.gpu().map_or(0, Gpu::capability);
    if own >= 90 {
        gpus.extend(format!("sm_{own}a").parse::<Gpu>());
    }
    gpus.extend(GENERATIONS.iter().filter_map(|name| name.parse::<Gpu>().ok()).filter(|gpu| gpu.capability() > own));
    let gpu = gpus.into_iter().find(|&gpu| compiles(gpu, versions.last().copied()))?;
    if compiles(gpu, None) {
        // If the very same flags work now, the failure had another cause.
        return (session.gpu() != Some(gpu)).then_some((gpu, None));
    }
    let oldest = versions.partition_point(|&version| version < gpu.oldest_ptx() || !compiles(gpu, Some(version)));
    Some((gpu, versions.get(oldest).copied()))
}
