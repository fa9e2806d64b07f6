//! This file finds the calls of intrinsics that an AMD GPU lacks, and the GPUs that have them.
//!
//! Which GPU has which is in llc's own tables alone. So llc is given probes, which are kernels that make one call each.
//! A sound module costs one run on all its probes, however large it is.

use std::collections::BTreeSet;

use rayon::prelude::*;

use crate::Error;
use crate::diagnostic::Named;
use crate::finding::Finding;
use crate::front::session::Session;
use crate::ir::Probe;
use crate::target::amdgpu::{self, AmdGpu};
use crate::toolchain::{Llc, LlcInput};

/// Each takes a run of llc for every GPU.
const MOST_INTRINSICS: usize = 4;
/// So many GPUs in a row are named by the first and the last.
const SHORTEST_RANGE: usize = 4;

pub(super) fn findings(session: &Session) -> Result<Vec<Finding>, Error> {
    let gpu_of = |probe: &Probe| probe.cpu.clone().or(session.amd_gpu().map(|gpu| gpu.to_string()));
    let mut probes = session.llvm().probes()?;
    probes.retain(|probe| gpu_of(probe).is_some());

    let llc = session.unchecked_llc()?;
    let compiles = |probes: &[Probe]| {
        probes.is_empty() || llc.compiles_with(LlcInput::own_ir(module(session, probes, own_target).as_bytes()), &[])
    };
    if compiles(&probes) {
        return Ok(Vec::new());
    }
    // The call may be dead, or may need more around it than its probe has. So llc must fail, or leave its kernel out.
    if let Ok(output) = session.straight_run() {
        let emitted = amdgpu::allocations(&output.text);
        probes.retain(|probe| probe.is_in_kernel && !emitted.contains_key(&probe.caller));
        if compiles(&probes) {
            return Ok(Vec::new());
        }
    }
    let mut rejected = Vec::new();
    find_rejected(&probes, &compiles, &mut rejected);

    // The user's flags are for their own GPU.
    let options = session.options();
    let plain_llc = Llc::unchecked(options.llc.as_deref(), &[], options.timeout)?;
    let mut findings = Vec::new();
    for probe in rejected {
        let having = gpus_having(session, &plain_llc, probe);
        // If no GPU takes the probe, the GPU is not the cause.
        if let Some(gpu) = gpu_of(probe).filter(|_| !having.is_empty()) {
            findings.push(finding(probe, &gpu, &having));
        }
    }
    Ok(findings)
}

/// Adds one probe for each intrinsic that llc rejects. llc stops at the first, so this halves `probes`, which fail together.
fn find_rejected<'a>(probes: &'a [Probe], compiles: &impl Fn(&[Probe]) -> bool, rejected: &mut Vec<&'a Probe>) {
    if let [probe] = probes {
        rejected.push(probe);
        return;
    }
    let (first, second) = probes.split_at(probes.len() / 2);
    for half in [first, second] {
        let is_known = |probe: &Probe| rejected.iter().any(|known| known.intrinsic == probe.intrinsic);
        if rejected.len() < MOST_INTRINSICS && !half.iter().all(is_known) && !compiles(half) {
            find_rejected(half, compiles, rejected);
        }
    }
}

fn gpus_having(session: &Session, llc: &Llc, probe: &Probe) -> Vec<AmdGpu> {
    let text = module(session, std::slice::from_ref(probe), |_| String::new());
    let among = |gpus: Vec<AmdGpu>, features: &str| -> Vec<AmdGpu> {
        let has = |gpu: &AmdGpu| {
            llc.compiles_with(
                LlcInput::own_ir(text.as_bytes()),
                &[format!("-mcpu={gpu}"), format!("-mattr={features}")],
            )
        };
        gpus.into_par_iter().filter(has).collect()
    };
    let having = among(AmdGpu::all().collect(), "");
    if !having.is_empty() {
        return having;
    }
    // Some of RDNA's intrinsics have other types for wave64, which is not its default.
    among(AmdGpu::all().filter(|gpu| gpu.has_wave32()).collect(), "+wavefrontsize64")
}

/// Returns a module with a kernel for each probe.
fn module(session: &Session, probes: &[Probe], attributes: impl Fn(&Probe) -> String) -> String {
    let mut text = format!("target triple = \"{}\"\n", session.triple);
    for declaration in BTreeSet::from_iter(probes.iter().map(|probe| &probe.declaration)) {
        text += &format!("{declaration}\n");
    }
    for (index, probe) in probes.iter().enumerate() {
        let (Probe { parameters, body, .. }, attributes) = (probe, attributes(probe));
        text +=
            &format!("define amdgpu_kernel void @probe{index}({parameters}) {attributes} {{\n{body}\nret void\n}}\n");
    }
    text
}

/// Returns the attributes that give a probe the GPU and the features of its caller.
fn own_target(probe: &Probe) -> String {
    let cpu = probe.cpu.as_ref().map(|cpu| format!("\"target-cpu\"=\"{cpu}\"")).unwrap_or_default();
    // llc silently drops a function that asks for features which its GPU lacks. Libraries rely on that, and no kernel can.
    let is_kept =
        |feature: &&str| !probe.is_in_kernel || !feature.starts_with('+') || feature.contains("wavefrontsize");
    let features: Vec<&str> = probe.features.split(',').filter(is_kept).collect();
    format!("{cpu} \"target-features\"=\"{}\"", features.join(","))
}

fn finding(probe: &Probe, gpu: &str, having: &[AmdGpu]) -> Finding {
    let Probe { intrinsic, caller, .. } = probe;
    let place = probe.source_line.as_ref().map(|(file, line)| format!(" at {file}:{line}")).unwrap_or_default();
    let (lack, cure) = if having.iter().any(|other| other.to_string() == gpu) {
        (
            "lacks with this wave size and these features",
            "build with the other wave size, or with the GPU's own features",
        )
    } else {
        ("lacks", "build for one of those, or keep the call out of the code for this GPU")
    };
    let message = format!("{} calls `{intrinsic}`{place}, which {gpu} {lack}", Named(caller));
    let finding = Finding::error("intrinsic", message, format!("llc has it for {}; {cure}", gpu_list(having)));
    Finding { callee: Some(intrinsic.clone()), ..finding.about(caller).stopping_llc() }
}

/// Returns a list such as `gfx906, gfx908, gfx1030 to gfx1201`.
fn gpu_list(gpus: &[AmdGpu]) -> String {
    let are_neighbours = |one: &AmdGpu, next: &AmdGpu| AmdGpu::all().skip_while(|gpu| gpu != one).nth(1) == Some(*next);
    let mut parts = Vec::new();
    for run in gpus.chunk_by(are_neighbours) {
        match run {
            [first, .., last] if run.len() >= SHORTEST_RANGE => parts.push(format!("{first} to {last}")),
            _ => parts.extend(run.iter().map(AmdGpu::to_string)),
        }
    }
    parts.join(", ")
}
