//! This file finds AMDGPU IR that has been through codegen already, or that is for another GPU or wave size.

use crate::Error;
use crate::diagnostic::Named;
use crate::finding::Finding;
use crate::front::session::Session;
use crate::ir::Lowered;
use crate::target::amdgpu::AmdGpu;

pub(crate) fn findings(session: &Session, lowering: Option<&Lowered>) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::from_iter(overridden_gpu(session));
    let missing_wave32 = missing_wave32(session);
    let has_wrong_wave_size = missing_wave32.is_some();
    findings.extend(missing_wave32);

    if let Some(lowering) = lowering {
        findings.extend(already_lowered(lowering));
        findings.extend(half_lowered(lowering));
        if !has_wrong_wave_size {
            findings.extend(lowered_for_other_wave_size(session, lowering)?);
        }
    }
    Ok(findings)
}

fn overridden_gpu(session: &Session) -> Option<Finding> {
    let asked = session.amd_gpu()?;
    let named = session.hints.cpus.iter().filter_map(|cpu| cpu.parse::<AmdGpu>().ok()).find(|&gpu| gpu != asked)?;
    let message = format!(
        "the IR's attribute \"target-cpu\"=\"{named}\" overrides --mcpu {asked}: llc writes code for {named}, and labels it {asked}"
    );
    Some(Finding::error("target-cpu", message, format!("leave out --mcpu, or make the IR again for {asked}")))
}

fn missing_wave32(session: &Session) -> Option<Finding> {
    let gpu = session.amd_gpu()?;
    let mut features = session.features().chain(session.hints.features.iter().map(String::as_str));
    if gpu.has_wave32() || !features.any(|feature| feature == "+wavefrontsize32") {
        return None;
    }
    let message = format!("wave32 is asked for, but {gpu} has only wave64");
    Some(Finding::error("wave-size", message, format!("make the IR again for {gpu}")))
}

fn already_lowered(lowering: &Lowered) -> Option<Finding> {
    const ADVICE: &str = "`regroom compile` and `llc -start-before=amdgpu-isel` take it as it is; in a JIT, print or \
                          clone the module before emitting code";
    let (function, _) = lowering.waves.first()?;
    let message = format!(
        "{function} has already lowered branches: the module was printed after code generation, whose IR passes \
         change it in place; plain llc lowers them again and stops with \"Cannot select: intrinsic %llvm.amdgcn.if\"",
        function = Named(function)
    );
    Some(Finding::error("lowered", message, ADVICE).about(function))
}

fn half_lowered(lowering: &Lowered) -> Option<Finding> {
    const ADVICE: &str = "link and optimise before code generation, and start from that IR";
    let function = lowering.unlowered.as_ref()?;
    let message = format!(
        "{function} has a branch or an access to LDS that is not lowered, in a module that otherwise is",
        function = Named(function)
    );
    Some(Finding::error("half-lowered", message, ADVICE).about(function))
}

/// Lowered branches have the wave's size built into their masks, so they are wrong on a GPU with another.
fn lowered_for_other_wave_size(session: &Session, lowering: &Lowered) -> Result<Option<Finding>, Error> {
    let info = session.llvm().inspect()?.info;
    for (name, lowered_for) in &lowering.waves {
        let Some(function) = info.function(name) else { continue };
        let own_gpu = function.cpu.as_ref().and_then(|cpu| cpu.parse::<AmdGpu>().ok());
        for gpu in [own_gpu, session.amd_gpu()].into_iter().flatten() {
            let runs_as = gpu.wave_size(function.features.split(',').chain(session.features()));
            if runs_as == *lowered_for {
                continue;
            }

            let advice = if gpu.has_wave32() {
                format!("add `-- -mattr=+wavefrontsize{lowered_for}`, or start from the IR before code generation")
            } else {
                "name a GPU that has wave32, such as gfx1030, or start from the IR before code generation".into()
            };
            let message = format!(
                "{name} is lowered for wave{lowered_for}, but {gpu} would run it as wave{runs_as}",
                name = Named(name)
            );
            return Ok(Some(Finding::error("wave-size", message, advice).about(name)));
        }
    }
    Ok(None)
}
