//! The checks that the fuzzers make of regroom's own parsers, beyond that they do not panic.
//!
//! A test replays the inputs in `tests/cases/fuzzed` through the same checks.

use crate::analysis::{Analysis, Counts};
use crate::demote::{self, Job, Policy};
use crate::explain::{Explanation, Labels, Listing, Origin};
use crate::inspect::Wanted;
use crate::ir::DebugInfo;
use crate::mir::{Function, Module, dump, unnamed};
use crate::ptx::simulator;
use crate::report::{self, Sections};
use crate::request::{Budget, Input, Options, Rewriting};
use crate::search::Goal;
use crate::shared::SizeRequest;
use crate::target::{BlockSize, Processor, Target, amdgpu};
use crate::{Error, code, pipeline, ptx};

const PTX_FILE: &str = "k.ptx";

/// Checks that MIR which parses prints as it was, and can be analysed and explained.
pub fn mir(text: &str) {
    for dump in dump::dumps(text) {
        let _ = dump.parse();
    }

    let Ok(module) = Module::parse(text) else { return };
    assert_eq!(module.to_string(), text);
    let _ = Module::parse(&unnamed::name_all(text, &[]));

    let debug = DebugInfo::new(module.ir());
    for function in module.functions() {
        for (_, instr) in function.code() {
            instr.between_labels("a", "b");
        }
        explain(function, Target::Nvptx, &debug);
        explain(function, Target::Amdgpu, &debug);
    }
}

/// Checks that the groups of an explanation add up to the pressure that it explains.
fn explain(function: &Function, target: Target, debug: &DebugInfo) {
    let Ok(code) = code::mir::decode(function, target) else { return };
    let Ok(analysis) = Analysis::of(code.into()) else { return };
    Counts::new(&analysis.code, target, 22);

    let origin = |(_, instr)| Origin { location: debug.location(instr).map(Into::into), ir: None };
    let labels = Labels {
        printed: code::mir::printed(function),
        origins: function.code().map(origin).collect(),
        assembly_names: None,
        variable: &|at| debug.variable(function.instr(at)),
    };
    let listing = Listing::new(&analysis, labels);

    if let Some(explanation) = Explanation::new(&analysis, &listing, target) {
        let explained: u32 = explanation.groups.iter().map(|group| group.units).sum();
        assert_eq!(explained, listing.step(explanation.step).units);
    }
}

/// Runs everything that reads assembly, and checks that a text does not differ from itself.
pub fn assembly(text: &str) {
    assert_eq!(ptx::first_difference(text, text), None);

    amdgpu::allocations(text);
    ptx::called_intrinsic(text);
    ptx::declared_shared_bytes(text);
    ptx::defined_functions(text);
    ptx::with_instruction(text, "ld");
    ptx::instructions(text);
    ptx::kernels(text);
    ptx::marked(text);
    ptx::ModuleAssembly::read(text);
    ptx::restore_image_parameters(text, &["a".into()].into());
    ptx::with_version_at_least(text, (8, 7));
    ptx::without_debug_target(text.to_owned());

    let program = ptx::Program::parse(text);
    let _ = program.to_string();
    for kernel in program.kernels().take(2) {
        program.parameters(kernel);
        let launch = simulator::Launches { kernels: &[(kernel, 16)], functional: false };
        let _ = simulator::adapt(program.clone(), launch);
    }
}

/// Checks that PTX as input prints as it was, or is refused with a place, and that every later stage can take it.
pub fn ptx_input(text: &str) {
    let module = match ptx::Module::parse(PTX_FILE, text.as_bytes()) {
        Ok(module) => module,
        Err(error) => return assert_has_place(&error, text),
    };
    assert_eq!(module.to_string(), text);
    let (functions, remarks) = match code::ptx::decode_module(&module) {
        Ok(decoded) => decoded,
        Err(error) => return assert_has_place(&error, text),
    };

    // A fuzzer's functions are small, so only a policy far below any real cap makes the planner and the writer work.
    for (index, function) in module.functions.iter().enumerate() {
        let is_recursive = functions[index].instrs().any(|instr| instr.callee() == Some(&function.name));
        if is_recursive || remarks[index].obstacle.is_some() {
            continue;
        }
        let functions = &functions[index..=index];
        let job = Job {
            has_arrays: false,
            functions,
            spilled: &[],
            slab: "_slab",
            start: 0,
            threads: 32,
            one_dimensional: false,
            budget_bytes: 1024,
            granule: 16,
            window: None,
        };
        if let Err(error) = demote::demote(&job, &[function], Policy { packs: true, ..Policy::new(3, Policy::CHEAP) }) {
            assert!(!error.to_string().contains("bug in regroom"), "{error}");
        }
    }

    // Anything that is not taken for PTX would go to llc.
    if ptx::starts_as_ptx(text.as_bytes()) {
        run_commands(&Input::from_bytes(PTX_FILE, text));
    }
}

/// Checks that an error starts with a line and a column, and that the text has them.
fn assert_has_place(error: &Error, text: &str) {
    let message = error.to_string();
    let [PTX_FILE, line, column, _] = message.splitn(4, ':').collect::<Vec<_>>()[..] else { panic!("{message}") };
    let [line, column] = [line, column].map(|number| number.parse::<usize>().expect(&message) - 1);
    assert!(column <= text.split('\n').nth(line).expect(&message).chars().count(), "{message}");
}

/// Runs `analyze` and `compile` without any tool, and checks that what is emitted can be read again.
fn run_commands(input: &Input) {
    let block = "64".parse().ok();
    let options = Options { ptxas: Some("none".into()), block, dynamic_shared: Some(16), ..Options::default() };
    if let Ok(analyzed) = pipeline::analyze(input, &options, Wanted { detail: true, ..Wanted::default() }) {
        let sections = Sections { explain: true, annotate: true, by_pass: false, decisions: true };
        report::analysis_text(&analyzed, sections);
        report::analysis_json(&analyzed, sections, &report::Violations::default());
    }

    let request = Rewriting { goal: Some(Goal::MaxRegisters(24)), table: true, ..Rewriting::default() };
    if let Ok(pipeline::Compilation { compiled, .. }) =
        pipeline::compile(input, &options, &request, &mut [], &|_, _, _| {})
    {
        code::ptx::decode_module(&ptx::Module::parse(PTX_FILE, compiled.text.as_bytes()).unwrap()).unwrap();
    }
}

/// Checks sizes, and the other small languages of the command line.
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
    let _ = text.parse::<Budget>();
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use tempfile::TempDir;

    type Check = fn(&str);

    /// The name of each fuzz target's folder, and the check that the target runs.
    const TARGETS: [(&str, Check); 4] =
        [("mir", super::mir), ("ptx", super::assembly), ("ptx_input", super::ptx_input), ("size", super::size)];

    fn entries(folder: &Path) -> Vec<PathBuf> {
        let listing = fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
        listing.map(|entry| entry.unwrap().path()).collect()
    }

    /// Runs every case under `root`, and panics if a case would be passed over or a target has none.
    fn replay(root: &Path) {
        for folder in entries(root) {
            let has_target = TARGETS.iter().any(|(name, _)| folder.ends_with(name));
            assert!(has_target, "no target replays {}", folder.display());
        }

        for (name, check) in TARGETS {
            let cases = entries(&root.join(name));
            assert!(!cases.is_empty(), "the target `{name}` has no case");
            for case in cases {
                // The test harness shows this line only after a failure, where it names the case.
                println!("replaying {}", case.display());
                check(&fs::read_to_string(&case).unwrap());
            }
        }
    }

    #[test]
    fn the_saved_cases_pass() {
        replay(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/fuzzed"));
    }

    fn root_with_cases_in(folders: &[&str]) -> TempDir {
        let root = TempDir::new().unwrap();
        for folder in folders {
            fs::create_dir(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("case"), "text").unwrap();
        }
        root
    }

    #[test]
    #[should_panic(expected = "cannot list")]
    fn a_missing_folder_fails() {
        replay(root_with_cases_in(&["mir", "ptx_input", "size"]).path());
    }

    #[test]
    #[should_panic(expected = "the target `ptx` has no case")]
    fn an_empty_folder_fails() {
        let root = root_with_cases_in(&["mir", "ptx_input", "size"]);
        fs::create_dir(root.path().join("ptx")).unwrap();
        replay(root.path());
    }

    #[test]
    #[should_panic(expected = "no target replays")]
    fn a_folder_without_a_target_fails() {
        replay(root_with_cases_in(&["mir", "ptx", "ptx_input", "size", "misspelt"]).path());
    }
}
