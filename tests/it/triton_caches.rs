//! These tests compare caches that are laid out as Triton's are, where many kernels have one name.

use serde_json::{Value, json};

use crate::common::*;

/// One specialisation of `kernel`. Its dynamic shared memory is the mark by which a test knows it again.
#[derive(Clone, Copy)]
struct Entry {
    mark: u32,
    block: u32,
    element: &'static str,
    /// It stands for what the IR's types do not show, such as a flag or an edit of the source.
    operation: &'static str,
    more_arguments: &'static str,
}

fn entry(mark: u32, block: u32, element: &'static str) -> Entry {
    Entry { mark, block, element, operation: "addf", more_arguments: "" }
}

/// Writes a cache in which each entry has its key, and returns its path.
fn cache(scratch: &Scratch, name: &str, entries: &[(&str, Entry)]) -> String {
    let ptx =
        scratch.write("k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry kernel() { ret; }");
    for (key, Entry { mark, block, element, operation, more_arguments }) in entries {
        let stem = format!("{name}/{key}/kernel");
        std::fs::create_dir_all(scratch.path(&format!("{name}/{key}"))).unwrap();
        run("ptxas", &format!("-arch=sm_80 {ptx} -o {}.cubin", scratch.path(&stem))).ok();
        let metadata = json!({"name": "kernel", "hash": key, "num_warps": 4, "num_stages": 3, "shared": mark});
        scratch.write(&format!("{stem}.json"), metadata.to_string());
        let ir = format!(
            r#"#loc = loc("/{name}/kernel.py":4:0)
module {{
  tt.func public @kernel(%X: !tt.ptr<{element}> {{tt.divisibility = 16 : i32}} loc("X"(#loc)){more_arguments}) attributes {{noinline = false}} {{
    %at = tt.make_range {{end = {block} : i32, start = 0 : i32}} : tensor<{block}xi32> loc(#loc)
    %0 = arith.{operation} %at, %at : tensor<{block}x{element}> loc("/{name}/kernel.py":5:0)
  }} loc(#loc)
}}"#
        );
        scratch.write(&format!("{stem}.source"), ir);
    }
    scratch.path(name)
}

/// Returns the marks of each pair, with 0 for a side that is missing, and the warnings.
fn pairs(old: &[(&str, Entry)], new: &[(&str, Entry)]) -> (Vec<[u64; 2]>, String) {
    let scratch = Scratch::new();
    let run = regroom(&format!("diff {} {} --format json", cache(&scratch, "old", old), cache(&scratch, "new", new)));
    let warnings = run.stderr.clone();
    let marks = |pair: &Value| ["old", "new"].map(|side| pair[side]["dynamic_shared"].as_u64().unwrap_or(0));
    let mut pairs: Vec<[u64; 2]> = array(&run.json()["functions"]).iter().map(marks).collect();
    pairs.sort_unstable();
    (pairs, warnings)
}

#[test]
fn an_edited_kernel_is_paired_by_its_types_and_sizes_needs_ptxas() {
    let old = [("A", entry(1, 64, "f32")), ("B", entry(2, 128, "f32")), ("C", entry(3, 64, "f16"))];
    let edited = |entry| Entry { operation: "mulf", more_arguments: ", %N: i32", ..entry };
    let new = [("D", entry(13, 64, "f16")), ("E", entry(14, 256, "f32")), ("F", entry(11, 64, "f32"))];
    let (pairs, warnings) = pairs(&old, &new.map(|(key, entry)| (key, edited(entry))));
    assert_eq!(pairs, [[0, 14], [1, 11], [2, 0], [3, 13]]);
    assert_eq!(warnings, "");
}

#[test]
fn specialisations_that_differ_in_a_flag_are_paired_by_their_code_or_not_at_all_needs_ptxas() {
    let with = |mark, operation| Entry { operation, ..entry(mark, 64, "f32") };
    let old = [("A", with(1, "addf")), ("B", with(2, "mulf"))];
    assert_eq!(pairs(&old, &[("C", with(12, "mulf")), ("D", with(11, "addf"))]).0, [[1, 11], [2, 12]]);

    // A key that both have shows that the source is the same, so the other code has another flag.
    assert_eq!(pairs(&old, &[old[0], ("C", with(13, "subf"))]).0, [[0, 13], [1, 1], [2, 0]]);

    let (unclear, warnings) = pairs(&old, &[("C", with(13, "subf")), ("D", with(14, "divf"))]);
    assert_eq!(unclear, [[0, 13], [0, 14], [1, 0], [2, 0]]);
    assert!(warnings.contains("does not tell some specialisations of `kernel` apart"), "{warnings}");
}

#[test]
fn two_single_builds_are_compared_and_described_needs_ptxas() {
    let scratch = Scratch::new();
    let old = cache(&scratch, "old", &[("A", entry(1, 64, "f32"))]);
    let new = cache(&scratch, "new", &[("B", entry(2, 128, "f32"))]);
    let text = regroom(&format!("diff {old} {new}")).ok();
    assert!(text.contains(&format!("old: 4 warps, 3 stages, arange 64, in {old}/A/kernel.cubin")), "{text}");
    assert!(text.contains("arange 128") && text.ends_with("1 function: 1 changed.\n"), "{text}");
}

#[test]
fn a_baseline_holds_each_specialisation_to_its_own_figures_needs_ptxas() {
    let scratch = Scratch::new();
    let old = cache(&scratch, "old", &[("A", entry(100, 64, "f32")), ("B", entry(900, 128, "f32"))]);
    let baseline = scratch.write("b.json", regroom(&format!("analyze {old} --format json")).ok());
    let gate = |name, entries: &[_]| {
        regroom(&format!("analyze {} --baseline {baseline} -o /dev/null", cache(&scratch, name, entries)))
    };

    gate("worse", &[("C", entry(900, 128, "f32")), ("D", entry(200, 64, "f32"))]).fails(1, &["200, and had 100"]);
    let run = gate("more", &[("C", entry(100, 64, "f32")), ("D", entry(2000, 256, "f32"))]);
    assert!(run.code == Some(0) && run.stderr.contains("not in the baseline"), "{}", run.stderr);
}
