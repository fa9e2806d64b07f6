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
    let heading =
        "kernel[arange 128, num_warps=4] (changed)\n  old: arange 64, num_warps=4\n  new: arange 128, num_warps=4\n";
    assert!(text.starts_with(heading) && text.ends_with("1 function: 1 changed.\n"), "{text}");
}

#[test]
fn a_baseline_holds_each_specialisation_to_its_own_figures_needs_ptxas() {
    let scratch = Scratch::new();
    let old = cache(&scratch, "old", &[("A", entry(100, 64, "f32")), ("B", entry(900, 128, "f32"))]);
    let baseline = scratch.write("b.json", regroom(&format!("analyze {old} --format json")).ok());
    let gate = |name, entries: &[_]| {
        regroom(&format!("analyze {} --baseline {baseline} -o /dev/null", cache(&scratch, name, entries)))
    };

    gate("worse", &[("C", entry(900, 128, "f32")), ("D", entry(200, 64, "f32"))])
        .fails(1, &["kernel[arange 64, num_warps=4] on sm_80 has shared 200, and had 100"]);
    let run = gate("more", &[("C", entry(100, 64, "f32")), ("D", entry(2000, 256, "f32"))]);
    assert!(run.code == Some(0) && run.stderr.contains("not in the baseline"), "{}", run.stderr);
}

/// Adds these keys to the metadata of an entry.
fn amend(cache: &str, key: &str, more: &Value) {
    let path = format!("{cache}/{key}/kernel.json");
    let mut metadata = read_json(&path);
    metadata.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    std::fs::write(path, metadata.to_string()).unwrap();
}

fn hooked(constants: &Value, variant: Option<&str>) -> Value {
    json!({"regroom": {"version": 1, "constants": constants, "variant": variant, "decision": {}}})
}

/// Returns the `triton` of each kernel, in the order of their keys.
fn specializations(cache: &str) -> Vec<Value> {
    let report = regroom(&format!("analyze {cache} --format json")).json();
    kernels_in(&report).map(|kernel| kernel["triton"].clone()).collect()
}

#[test]
fn a_label_has_what_it_takes_to_tell_a_build_from_the_others_needs_ptxas() {
    let scratch = Scratch::new();
    let plain = entry(1, 64, "f32");
    let with = |more_arguments| Entry { more_arguments, ..entry(1, 32, "f32") };
    let builds = [
        ("A", plain, hooked(&json!({"N": "64", "EVEN": "True"}), None), "N=64, EVEN=True, num_warps=4"),
        (
            "B",
            plain,
            hooked(&json!({"N": "64", "EVEN": "True"}), Some("step 1")),
            "N=64, EVEN=True, num_warps=4, step 1",
        ),
        ("C", plain, json!({"num_warps": 8}), "arange 64, num_warps=8"),
        ("D", plain, json!({"num_stages": 2}), "arange 64, num_warps=4, num_stages=2"),
        ("E", plain, json!({"maxnreg": 96}), "arange 64, num_warps=4, num_stages=3, maxnreg=96"),
        ("F", entry(1, 64, "f16"), json!({}), "arange 64, num_warps=4, num_stages=3, X: *f16"),
        ("G", plain, json!({}), "arange 64, num_warps=4, num_stages=3, X: *f32, in G"),
        ("H", plain, json!({"regroom": {"version": 2}}), "arange 64, num_warps=4, num_stages=3, X: *f32, in H"),
        ("I", with(""), json!({}), "arange 32, num_warps=4, M: constant"),
        ("J", with(", %M: i32"), json!({}), "arange 32, num_warps=4, M: i32"),
        ("K", with(", %M: i32 {tt.divisibility = 16 : i32}"), json!({}), "arange 32, num_warps=4, M: i32, M%16=0"),
    ];
    let cache = cache(&scratch, "cache", &builds.each_ref().map(|(key, entry, ..)| (*key, *entry)));
    for (key, _, more, _) in &builds {
        amend(&cache, key, more);
    }

    let found = specializations(&cache);
    assert_eq!(found[1]["constants"].to_string(), r#"{"N":"64","EVEN":"True"}"#);
    assert_eq!(found[1]["variant"], "step 1");
    let text = regroom(&format!("analyze {cache}")).ok();
    let page = regroom(&format!("analyze {cache} --format html")).ok();
    let breaches = regroom(&format!("analyze {cache} --budget shared=0")).stderr;
    for (index, (.., parts)) in builds.iter().enumerate() {
        let label = format!("kernel[{parts}]");
        assert_eq!(found[index]["label"], label);
        assert!(text.contains(&label) && page.contains(&label) && breaches.contains(&label), "{text}{breaches}");
    }
    assert!(![text, page, breaches].concat().contains("kernel.cubin"));
}

#[test]
fn the_hooks_constants_and_variants_pair_the_builds_of_an_edited_kernel_needs_ptxas() {
    let scratch = Scratch::new();
    let records = [("True", None), ("False", None), ("False", Some("step 1"))];
    let build = |name, keys: [&str; 3], first_mark, operation| {
        let entries = [0, 1, 2].map(|n| (keys[n], Entry { operation, ..entry(first_mark + n as u32, 64, "f32") }));
        let cache = cache(&scratch, name, &entries);
        for (key, (even, variant)) in keys.iter().zip(records) {
            amend(&cache, key, &hooked(&json!({"EVEN": even}), variant));
        }
        cache
    };
    let (old, new) = (build("old", ["A", "B", "C"], 1, "addf"), build("new", ["F", "E", "D"], 11, "mulf"));
    let report = regroom(&format!("diff {old} {new} --format json")).json();
    assert_eq!(array(&report["functions"]).len(), 3);
    for pair in array(&report["functions"]) {
        assert_eq!(pair["new"]["dynamic_shared"], pair["old"]["dynamic_shared"].as_u64().unwrap() + 10);
    }
}

#[test]
fn a_baseline_without_labels_still_holds_needs_ptxas() {
    let scratch = Scratch::new();
    let old = cache(&scratch, "old", &[("A", entry(100, 64, "f32")), ("B", entry(900, 128, "f32"))]);
    let mut report = regroom(&format!("analyze {old} --format json")).json();
    for function in report["functions"].as_array_mut().unwrap() {
        function["triton"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["label", "constants", "variant"].contains(&&**key));
    }
    let baseline = scratch.write("b.json", report.to_string());

    let edited = |entry| Entry { operation: "mulf", ..entry };
    let new = cache(&scratch, "new", &[("C", edited(entry(900, 128, "f32"))), ("D", edited(entry(200, 64, "f32")))]);
    amend(&new, "D", &hooked(&json!({"BLOCK": "64"}), None));
    regroom(&format!("analyze {new} --baseline {baseline} -o /dev/null")).fails(1, &["BLOCK=64", "200, and had 100"]);
}

#[test]
fn a_constant_is_named_from_the_source_only_where_that_is_certain_needs_ptxas() {
    let scratch = Scratch::new();
    let cache = cache(&scratch, "cache", &[("A", entry(1, 64, "f32"))]);
    let source = scratch.path("ké.py");
    let write_source = |line: &str| scratch.write("ké.py", format!("@jit\ndef kernel(X, BLOCK):\n    {line}\n"));
    // Triton 3.6 gives the column of the last argument from 0, and 3.9 that of the call from 1.
    let constants = |line: &str, [def_column, column]: [u32; 2]| {
        write_source(line);
        let file = source.replace('é', "\\C3\\A9");
        let ir = format!(
            "#loc = loc(\"{file}\":2:{def_column})\nmodule {{\n  tt.func public @kernel(%X: i32) {{\n    \
             %at = tt.make_range {{end = 64 : i32, start = 0 : i32}} : tensor<64xi32> loc(#loc2)\n  }}\n}}\n\
             #loc1 = loc(\"{file}\":3:{column})\n#loc2 = loc(\"at\"(#loc1))\n"
        );
        scratch.write("cache/A/kernel.source", ir);
        specializations(&cache)[0]["constants"].take()
    };

    let (known, unknown) = (json!({"BLOCK": "64"}), json!({}));
    assert_eq!(constants("at = tl.arange(0, BLOCK * 2)", [1, 10]), unknown);
    assert_eq!(constants("at = tl.arange(0, GLOBAL)", [1, 10]), unknown);
    assert_eq!(constants("at = tl.arange(0, 8 * 8) + tl.arange(0, BLOCK)", [1, 10]), unknown);
    assert_eq!(constants("at = tl.arange(0, BLOCK)\n    BLOCK //= 2", [1, 10]), unknown);
    assert_eq!(constants("at = tl.arange(0, BLOCK)", [0, 26]), unknown);
    assert_eq!(constants("at = tl.arange(0, BLOCK)", [0, 22]), known);
    assert_eq!(constants("at = tl.arange(0, BLOCK)", [1, 10]), known);
    regroom(&format!("analyze {cache} -o {source}")).fails(2, &["ké.py"]);

    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
    std::fs::File::open(&source).unwrap().set_modified(later).unwrap();
    assert_eq!(specializations(&cache)[0]["label"], "kernel[arange 64, num_warps=4]");
}
