//! What the fuzzers ask of our own parsers, beyond not panicking. The tests replay their findings through the same.

use crate::analysis::{Analysis, Counts};
use crate::explain::{Explanation, Listing, Origin};
use crate::ir::DebugInfo;
use crate::mir::{Module, dump, unnamed};
use crate::shared::SizeRequest;
use crate::target::{BlockSize, Processor, Target, amdgpu};
use crate::{pipeline, ptx};

/// What parses prints as it was, and can be analysed and explained.
pub fn mir(text: &str) {
    dump::dumps(text).for_each(|dump| _ = dump.parse());
    let Ok(module) = Module::parse(text) else { return };
    assert_eq!(module.to_string(), text);
    let _ = Module::parse(&unnamed::name_all(text, &[]));
    let debug = DebugInfo::new(module.ir());
    for (function, target) in
        module.functions().iter().flat_map(|function| [(function, Target::Nvptx), (function, Target::Amdgpu)])
    {
        function.code().for_each(|(_, instr)| _ = instr.between_labels("a", "b"));
        let Ok((function, analysis)) = Analysis::by_parts(function, target) else { continue };
        Counts::new(&function, &analysis, target, 22);
        let origin = |(_, instr)| Origin { location: debug.location(instr).map(Into::into), ir: None };
        let origins = function.code().map(origin).collect();
        let mut listing = Listing::new(
            &function,
            &analysis,
            None,
            origins,
            |part| analysis.name(part),
            |instr| debug.variable(instr),
        );
        listing.name_copies(&function, target);
        if let Some(explanation) = Explanation::new(&function, &analysis, &listing, target) {
            assert_eq!(
                explanation.groups.iter().map(|group| group.units).sum::<u32>(),
                listing.step(explanation.step).units
            );
        }
    }
}

/// Everything that reads assembly.
pub fn assembly(text: &str) {
    assert_eq!(ptx::first_difference(text, text), None);
    let _ =
        (ptx::defined_functions(text), ptx::declared_shared_bytes(text), ptx::marked(text), amdgpu::allocations(text));
    let _ = (
        ptx::with_version_at_least(text, (8, 7)),
        ptx::restore_image_parameter(text, "a"),
        ptx::has_instruction(text, &["k"], "ld"),
    );
    let _ = (ptx::instructions(text), ptx::without_debug_target(text.to_owned()));
    let program = ptx::Program::parse(text);
    let _ = program.to_string();
    for kernel in program.kernels().take(2) {
        program.parameters(kernel);
        let _ = ptx::simulator::adapt(
            program.clone(),
            ptx::simulator::Launch { kernel, dynamic_shared: 16, functional: false },
        );
    }
}

/// Sizes, and the other small languages of the command line.
pub fn size(text: &str) {
    if let Ok(SizeRequest { size: Some(size), .. }) = text.parse() {
        assert!(0 < size.bytes(1) && size.bytes(1) <= size.bytes(1024));
    }
    if let Ok(block) = text.parse::<BlockSize>() {
        assert_eq!(block.to_string().parse::<BlockSize>().ok(), Some(block));
    }
    if let Ok(gpu) = text.parse::<Processor>() {
        assert_eq!(gpu.to_string().parse::<Processor>().ok(), Some(gpu));
    }
    let _ = text.parse::<pipeline::Budget>();
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_the_fuzzers_found() {
        let mut count = 0;
        for (folder, check) in [("mir", super::mir as fn(&str)), ("ptx", super::assembly), ("size", super::size)] {
            for entry in std::fs::read_dir(format!("tests/cases/fuzzed/{folder}")).into_iter().flatten() {
                check(&std::fs::read_to_string(entry.unwrap().path()).unwrap());
                count += 1;
            }
        }
        assert!(count > 0);
    }
}
