//! Tests the cache of decisions through the whole pipeline, with a script that counts the runs of the real ptxas.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::pipeline;
use crate::request::{Options, Rewriting};
use crate::search::{Goal, Strategy};
use crate::target::BlockSize;
use crate::toolchain::Cache;
use crate::{Input, report};

const POLYNOMIAL: &str = include_str!("../../examples/polynomial.ll");

struct Project {
    folder: TempDir,
    ir: String,
    options: Options,
    request: Rewriting,
}

impl Project {
    /// The script runs `before` ahead of each run of ptxas but that for its version.
    fn new(before: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
        let real = target.join("wheels/nvidia/cu13/bin/ptxas");
        assert!(real.exists(), "there is no {real:?}; tools/test installs it");
        let script = format!(
            "#!/bin/sh\ncd {:?}\nif [ \"$1\" != --version ]; then echo >>runs; {before}\nfi\nexec {real:?} \"$@\"",
            folder.path()
        );
        // A child writes it, because a handle of ours could leak into another test's fork and make the file "busy".
        let write = ["-c", "echo \"$0\" >ptxas && chmod +x ptxas", &script];
        assert!(Command::new("sh").args(write).current_dir(&folder).status().unwrap().success());

        let ptxas = Some(folder.path().join("ptxas"));
        let options = Options { ptxas, block: BlockSize::new(128, 1, 1).ok(), ..Options::default() };
        let cache = Some(Cache::new(folder.path(), 1 << 30));
        let goal = Some(Goal::MaxRegisters(48));
        let request = Rewriting { goal, strategy: Strategy::Demote, cache, fail_open: true, ..Rewriting::default() };
        Self { folder, ir: POLYNOMIAL.into(), options, request }
    }

    /// Returns all that the user gets to see, and how often ptxas ran.
    fn build(&self) -> (String, usize) {
        let runs = self.folder.path().join("runs");
        fs::write(&runs, "").unwrap();
        let input = Input::from_bytes("k.ll", self.ir.clone());
        let compilation = pipeline::compile(&input, &self.options, &self.request, &mut [], &|_, _, _| {}).unwrap();
        let compiled = &compilation.compiled;

        let outcomes = compiled.kernels.iter().filter_map(|kernel| kernel.demotion.as_ref());
        let names = report::ShortNames::of(compiled.kernels.iter().map(|kernel| kernel.name.as_str()));
        let log: String = outcomes
            .map(|outcome| report::demotion_text(outcome, &names))
            .chain(compiled.warnings.iter().map(ToString::to_string))
            .collect();
        (format!("{log}{}{}", report::table_json(&compilation), compiled.text), fs::read(runs).unwrap().len())
    }
}

#[test]
fn a_decision_is_reused_until_something_that_it_depends_on_changes_needs_ptxas() {
    let mut project = Project::new("");
    let changes: [fn(&mut Project); 7] = [
        |_| {},
        |project| project.request.goal = Some(Goal::MaxRegisters(56)),
        |project| project.request.strategy = Strategy::Cap,
        |project| project.options.block = BlockSize::new(64, 1, 1).ok(),
        |project| project.options.dynamic_shared = Some(512),
        |project| project.options.ptxas_flags.push("-O1".into()),
        |project| project.ir = POLYNOMIAL.replacen("fadd contract", "fsub contract", 1),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        change(&mut project);
        let (first, runs) = project.build();
        assert!(runs > 0, "change {number} went unnoticed");
        assert_eq!(project.build(), (first, 0), "after change {number}");
    }

    assert!(Command::new("touch").arg(project.folder.path().join("ptxas")).status().unwrap().success());
    assert!(project.build().1 > 0);
}

#[test]
fn a_stale_decision_is_made_again_needs_ptxas() {
    let project = Project::new("");
    let (first, _) = project.build();
    assert!(first.contains("ld.volatile.shared"));

    // Under these limits the winner would pass the checker, but it would not be the build that was measured.
    for (field, stale) in
        [("\"registers\":48,\"blocks\"", "\"registers\":47,\"blocks\""), ("granule\":16", "granule\":4000")]
    {
        project.request.cache.as_ref().unwrap().edit_entries(|json| json.replace(field, stale));
        let (again, runs) = project.build();
        assert!(again == first && runs > 0, "{stale}");
        assert_eq!(project.build().1, 0);
    }
}

#[test]
fn a_refusal_is_kept_but_not_a_mishap_needs_ptxas() {
    let project = Project::new(
        "if [ -e reason ] && grep -qs maxnreg \"$5\"; then echo \"ptxas fatal : $(cat reason)\" >&2; exit 1; fi",
    );
    let reason = project.folder.path().join("reason");

    fs::write(&reason, "Memory allocation failure").unwrap();
    assert!(project.build().0.contains("left alone: ptxas crashed on a candidate"));

    fs::write(&reason, "Output file could not be opened").unwrap();
    assert!(project.build().0.contains("left alone: ptxas refuses every build"));

    fs::write(&reason, "Insufficient registers").unwrap();
    let (refused, _) = project.build();
    assert!(refused.contains("(Insufficient registers)"));
    assert_eq!(project.build(), (refused, 0));
}
