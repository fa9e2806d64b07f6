//! Takes the calls of AMD's intrinsics out of a module, so that llc can be asked about each one alone.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::values::FunctionValue;
use rustc_hash::FxHashSet;

use super::context::with_context;
use super::kernels::is_kernel;
use super::load::{attribute, load};
use super::value::{Value, definitions};
use crate::Error;
use crate::ir::plain::Probe;
use crate::ir::unread::Unread;

/// Returns a probe for the first call of each intrinsic with each set of immediates, under each GPU and its features.
pub(crate) fn probes(unread: Unread<'_>) -> Result<Vec<Probe>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        let mut seen = FxHashSet::default();
        let mut probes = Vec::new();
        for caller in definitions(&module).filter_map(Value::as_function) {
            for probe in Value::of(caller).instructions().into_iter().filter_map(|call| probe(caller, call)) {
                if seen.insert((probe.body.clone(), probe.cpu.clone(), probe.features.clone(), probe.is_in_kernel)) {
                    probes.push(probe);
                }
            }
        }
        Ok(probes)
    })
}

fn probe(caller: FunctionValue<'_>, call: Value<'_>) -> Option<Probe> {
    let callee = call.callee()?.as_function().filter(|callee| callee.get_intrinsic_id() != 0)?;
    let intrinsic = Value::of(callee).name();
    if !intrinsic.starts_with("llvm.amdgcn.") {
        return None;
    }

    let immarg = Attribute::get_named_enum_kind_id("immarg");
    let (mut types, mut arguments) = (Vec::new(), Vec::new());
    let mut parameters = String::from("ptr addrspace(1) %out");
    for (index, argument) in (0..).zip(call.arguments()) {
        let type_name = argument.type_of().printed();
        if callee.get_enum_attribute(AttributeLoc::Param(index), immarg).is_some() {
            arguments.push(argument.printed());
        } else {
            arguments.push(format!("{type_name} %a{index}"));
            parameters += &format!(", {type_name} %a{index}");
        }
        types.push(type_name);
    }
    let result = call.type_of().printed();
    // A kernel can neither take nor store these.
    if types.iter().chain([&result]).any(|name| name == "metadata" || name == "token") {
        return None;
    }

    let mut body = format!("call {result} @{intrinsic}({})", arguments.join(", "));
    if result != "void" {
        body = format!("%result = {body}\nstore volatile {result} %result, ptr addrspace(1) %out");
    }
    Some(Probe {
        declaration: format!("declare {result} @{intrinsic}({})", types.join(", ")),
        intrinsic,
        caller: Value::of(caller).name(),
        is_in_kernel: is_kernel(Value::of(caller)),
        source_line: call.source_line(),
        cpu: attribute(caller, "target-cpu"),
        features: attribute(caller, "target-features").unwrap_or_default(),
        parameters,
        body,
    })
}
