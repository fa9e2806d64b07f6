//! Findings about AMDGPU IR that has been through codegen, or that is for another GPU or wave size.

use crate::Error;
use crate::finding::Finding;
use crate::ir::{self, Lowered};
use crate::pipeline::session::Session;
use crate::target::amdgpu::AmdGpu;

pub(in crate::pipeline) fn findings(session: &Session<'_>, lowering: Option<&Lowered>) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    let (asked, named) = (session.amd_gpu(), session.hints.cpus.iter().filter_map(|cpu| cpu.parse::<AmdGpu>().ok()));
    let named: Vec<AmdGpu> = named.collect();
    if let Some((asked, named)) = asked.and_then(|asked| Some((asked, named.iter().find(|&&named| named != asked)?))) {
        let message = format!(
            "the IR's attribute \"target-cpu\"=\"{named}\" overrides --mcpu {asked}: llc writes code for {named}, and labels it {asked}"
        );
        findings.push(Finding::error(
            "target-cpu",
            message,
            format!("leave out --mcpu, or make the IR again for {asked}"),
        ));
    }
    let wants_wave32 = session
        .features()
        .chain(session.hints.features.iter().map(String::as_str))
        .any(|feature| feature == "+wavefrontsize32");
    if let Some(gpu) = asked.filter(|gpu| wants_wave32 && !gpu.has_wave32()) {
        findings.push(Finding::error(
            "wave-size",
            format!("wave32 is asked for, but {gpu} has only wave64"),
            format!("make the IR again for {gpu}"),
        ));
    }
    let Some(lowering) = lowering else { return Ok(findings) };

    let history = "the module was printed after code generation, whose IR passes change it in place";
    let advice = "`regroom compile` and `llc -start-before=amdgpu-isel` take it as it is; in a JIT, print or clone the module before emitting code";
    let fate = "plain llc lowers them again and stops with \"Cannot select: intrinsic %llvm.amdgcn.if\"";
    findings.extend(lowering.waves.first().map(|(function, _)| {
        Finding::error("lowered", format!("`{function}` has already lowered branches: {history}; {fate}"), advice)
            .about(function)
    }));
    if let Some(function) = &lowering.unlowered {
        let message =
            format!("`{function}` has a branch or an access to LDS that is not lowered, in a module that otherwise is");
        findings.push(
            Finding::error("half-lowered", message, "link and optimise before code generation, and start from that IR")
                .about(function),
        );
    }
    if findings.iter().all(|finding| finding.code != "wave-size") {
        let info = ir::inspect(session.unread(), session.target)?.info;
        let misfit = lowering.waves.iter().find_map(|(name, wave)| {
            let function = info.function(name)?;
            let features = || function.features.split(',').chain(session.features());
            let mut gpus = function.cpu.iter().filter_map(|cpu| cpu.parse().ok()).chain(asked);
            gpus.find(|gpu: &AmdGpu| gpu.wave_size(features()) != *wave).map(|gpu| (name, *wave, gpu))
        });
        findings.extend(misfit.map(|(function, wave, gpu)| {
            let advice = match gpu.has_wave32() {
                true => format!("add `-- -mattr=+wavefrontsize{wave}`, or start from the IR before code generation"),
                false => {
                    "name a GPU that has wave32, such as gfx1030, or start from the IR before code generation".into()
                }
            };
            let message =
                format!("`{function}` is lowered for wave{wave}, but {gpu} would run it as wave{}", 96 - wave.min(64));
            Finding::error("wave-size", message, advice).about(function)
        }));
    }
    Ok(findings)
}
