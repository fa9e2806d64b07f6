//! Asks ptxas's line table what became of a kernel's registers: which it spills, and which it fuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::analysis::assembly_names;
use crate::code::Code;
use crate::code::ptx::SECOND_BODY_MARK;
use crate::demote::folded_results;
use crate::sass::Arithmetic;
use crate::target::Target;
use crate::target::nvptx::BUILDER_LLVM;
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Ptxas, fingerprint};
use crate::{Error, ptx, sass};

/// Returns a set for each of `functions`, of which the kernel is last. `assembly` is their PTX, with the cap.
pub(super) fn spilled_registers(
    ptxas: &Ptxas,
    gpu: Gpu,
    assembly: &str,
    functions: &[Arc<Code>],
) -> Result<Vec<FixedBitSet>, Error> {
    let kernel = functions.last().map(|kernel| kernel.name.as_str());
    // ptxas will refuse the candidate too, and its reason is reported there.
    let Ok(assembled) = ptxas.with_line_table().assemble(assembly, gpu, kernel)? else { return Ok(Vec::new()) };
    let lines = sass::spilled_lines(&assembled.binary).map_err(|_| ptxas.unreadable())?;
    let results = ptx::results_on_lines(assembly, &lines);
    let results: BTreeSet<(&str, &str)> = results.iter().map(|result| (result.function, result.register)).collect();

    let mut all = Vec::new();
    for code in functions {
        let mut spilled = code.register_set();
        for (register, name) in assembly_names(code, Target::Nvptx, BUILDER_LLVM).iter_enumerated() {
            if results.contains(&(code.name.as_str(), name.as_str())) {
                log::debug!("{}: ptxas spills {name}", code.name);
                spilled.insert(register.index());
            }
        }
        all.push(spilled);
    }
    Ok(all)
}

/// Returns a digest of which products are rounded by themselves in `binary`, and of what is fused into which sum.
///
/// It goes by the registers that they write, which keep their names through a plan. `assembly` is the PTX of `functions`.
pub(super) fn fusions(binary: &[u8], assembly: &str, functions: &[Arc<Code>]) -> Result<String, Error> {
    // llc numbers the registers of each build afresh, so their names in the assembly would not do.
    let mut lasting_names = BTreeMap::new();
    for code in functions {
        let names = assembly_names(code, Target::Nvptx, BUILDER_LLVM);
        for register in folded_results(code) {
            lasting_names.insert((code.name.as_str(), names[register].clone()), code.register_name(register));
        }
    }

    let arithmetic = sass::arithmetic_by_line(binary)?;
    let mut by_line = BTreeMap::new();
    for result in ptx::results_on_lines(assembly, &arithmetic.iter().map(|&(line, _)| line).collect()) {
        if let Some(name) = lasting_names.get(&(result.function, result.register.to_owned())) {
            by_line.insert(result.line, (result.opcode, format!("{name} of {}", result.function)));
        }
    }

    // Each body must round as the untouched kernel does, so they give one digest only if they agree.
    let starts_body = |(_, text): &(u32, &str)| text.trim() == SECOND_BODY_MARK;
    let starts: Vec<u32> = (1..).zip(assembly.lines()).filter(starts_body).map(|(line, _)| line).collect();
    let mut by_body = vec![BTreeSet::new(); starts.len() + 1];
    for (line, made) in arithmetic {
        let Some((opcode, name)) = by_line.get(&line) else { continue };
        let facts = &mut by_body[starts.partition_point(|&start| start < line)];
        match (opcode.split('.').next().unwrap_or_default(), made) {
            ("mul" | "div" | "rcp", Arithmetic::Product) => facts.insert(format!("{name} is rounded")),
            ("mul", Arithmetic::OfHalves) if opcode.contains("f16") => facts.insert(format!("{name} is rounded")),
            ("add" | "sub", Arithmetic::Fused { added_product }) => {
                let addend = added_product.and_then(|line| by_line.get(&line)).map_or("no product", |(_, name)| name);
                facts.insert(format!("{name} is fused, and adds {addend}"))
            }
            _ => false,
        };
    }
    let facts = BTreeSet::from_iter(by_body);
    log::trace!("ptxas's rounding: {facts:?}");
    Ok(fingerprint(&format!("{facts:?}")))
}
