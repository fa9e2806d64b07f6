//! These tests hold AMDGPU's baselines, verdicts and findings against what llc makes of the same kernels.

use serde_json::{Value, json};

use crate::common::*;

const LACKING: &str = "tests/cases/amdgpu/lacking_intrinsic.ll";

fn hip(case: &str, flags: &str) -> String {
    let device = "-x hip --offload-arch=gfx90a --cuda-device-only -nogpulib -nogpuinc -O2 -gline-tables-only";
    run("clang-22", &format!("{device} -S -emit-llvm {flags} tests/cases/amdgpu/{case}.hip -o -")).ok()
}

/// Returns a kernel that holds so many `words` at once, in VGPRs or else in SGPRs.
fn holding(name: &str, words: u32, file: char, attributes: &str) -> String {
    let define = |word| format!("%w{word} = call i32 asm sideeffect \"; def $0\", \"={file}\"()\n");
    let read = |word| format!("call void asm sideeffect \"; use $0\", \"{file}\"(i32 %w{word})\n");
    let body: String = (0..words).map(define).chain((0..words).map(read)).collect();
    format!("define amdgpu_kernel void @{name}() {attributes} {{\n{body}ret void\n}}\n")
}

fn group(threads: u32) -> String {
    format!(r#""amdgpu-flat-work-group-size"="1,{threads}""#)
}

/// Returns the figure after `label` in plain llc's assembly.
fn llcs(ir: &str, gpu: &str, label: &str) -> u64 {
    let assembly = pipe("llc-22", &format!("-mtriple=amdgcn-amd-amdhsa -mcpu={gpu} -o -"), ir).ok();
    between(&assembly, label, "\n").trim().parse().unwrap()
}

/// Compares `new` with the baseline of `old`, which `edit` may change first.
fn against_baseline(old: &str, new: &str, flags: &str, edit: impl Fn(&mut Value)) -> Run {
    let mut report = pipe(REGROOM, &format!("analyze - --format json {flags}"), old).json();
    edit(&mut report["functions"][0]);
    let scratch = Scratch::new();
    let baseline = scratch.write("old.json", report.to_string());
    pipe(REGROOM, &format!("analyze - -o /dev/null --baseline {baseline} {flags}"), new)
}

#[test]
fn a_baseline_sees_agprs_grow_needs_clang() {
    let [old, new] = ["-DTILES=1", "-DTILES=2"].map(|flags| hip("agpr_growth", flags));
    against_baseline(&old, &new, "", |_| {}).fails(1, &["product has registers 52, and had 44"]);
    pipe(REGROOM, "analyze - -o /dev/null --budget registers=48", &new).fails(1, &["registers 52"]);
}

#[test]
fn baselines_and_budgets_judge_every_register_file() {
    let clobbering = |registers: &str| {
        format!("define amdgpu_kernel void @k() {{\ncall void asm sideeffect \"\", \"{registers}\"()\nret void\n}}")
    };
    let [old, new] = ["~{v9},~{a3}", "~{v9},~{a19}"].map(clobbering);
    // gfx908 has a file for each kind, and gfx942 one for both.
    for gpu in ["gfx908", "gfx942"] {
        let [before, after] = [&old, &new].map(|ir| llcs(ir, gpu, ".vgpr_count:"));
        let (flags, message) = (format!("--mcpu {gpu}"), format!("has registers {after}, and had {before}"));
        against_baseline(&old, &new, &flags, |_| {}).fails(1, &[&message]);
        against_baseline(&old, &new, &flags, |saved| saved["occupancy"] = Value::Null).fails(1, &[&message]);
    }
    against_baseline(&new, &new, "--mcpu gfx942", |_| {}).ok();

    let [few, many] = [20, 140].map(|words| holding("k", words, 's', ""));
    let spills = format!("has sgpr_spills {}", llcs(&many, "gfx90a", ".sgpr_spill_count:"));
    let sgprs = format!("has sgprs {}", llcs(&many, "gfx90a", ".sgpr_count:"));
    against_baseline(&few, &many, "--mcpu gfx90a", |_| {}).fails(1, &[&spills, &sgprs]);
    let budgets = "analyze - -o /dev/null --mcpu gfx90a --budget sgprs=64,sgpr_spills=0";
    pipe(REGROOM, budgets, &few).ok();
    pipe(REGROOM, budgets, &many).fails(1, &[&spills, &sgprs]);
    regroom("analyze examples/collatz.ll --ptxas none --budget sgprs=64").fails(2, &["needs an AMD GPU"]);
}

fn with_lds(name: &str, bytes: u32, attributes: &str) -> String {
    format!(
        "@{name}.tile = addrspace(3) global [{bytes} x i8] poison
        define amdgpu_kernel void @{name}() {attributes} {{
          store volatile i8 0, ptr addrspace(3) @{name}.tile
          ret void
        }}\n"
    )
}

#[test]
fn waves_that_were_saved_without_the_granule_fail_no_run() {
    let flags = "--mcpu gfx90a --block 256";
    let unrounded = |saved: &mut Value| saved["occupancy"]["waves_per_simd"] = json!(5);
    let [old, larger] = [13000, 13001].map(|bytes| with_lds("k", bytes, &group(256)));
    against_baseline(&old, &old, flags, unrounded).ok();
    against_baseline(&old, &larger, flags, unrounded).fails(1, &["has shared 13001", "has blocks 4, and had 5"]);
}

/// Returns what `diff` prints as text and as Markdown, with single spaces.
fn diffs(old: &str, new: &str, flags: &str) -> [String; 2] {
    let scratch = Scratch::new();
    let files = format!("{} {}", scratch.write("old.ll", old), scratch.write("new.ll", new));
    let diff = |format| regroom(&format!("diff {files} {flags} --format {format}")).ok();
    ["text", "markdown"].map(|format| Vec::from_iter(diff(format).split_whitespace()).join(" "))
}

#[test]
fn the_default_group_size_is_blamed_and_a_bound_tried_needs_clang() {
    let [old, new] = ["", "--gpu-max-threads-per-block=256"].map(|flags| hip("default_group_size", flags));
    let text = pipe(REGROOM, "analyze - --explain --block 256", &old).ok();
    for words in [
        "It spills 28 VGPRs, since the default group size of 1024 threads holds it to 128 registers",
        "default_group_size.hip:",
        "`__launch_bounds__(256)`",
        "llc gives 150 registers and no spill, at the price of 1 wave per SIMD (3 in place of 4)",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(!text.contains("would raise") && !text.contains("would allow"), "{text}");

    let [text, markdown] = diffs(&old, &new, "");
    assert!(text.contains("VGPR spills 28 → 0 -28"), "{text}");
    assert!(markdown.contains("| VGPR spills | 28 | 0 | -28 |"), "{markdown}");
}

#[test]
fn diff_has_a_row_for_sgpr_spills() {
    let [old, new] = [120, 140].map(|words| holding("k", words, 's', ""));
    let [before, after] = [&old, &new].map(|ir| llcs(ir, "gfx1100", ".sgpr_spill_count:"));
    let [text, markdown] = diffs(&old, &new, "--mcpu gfx1100");
    assert!(text.contains(&format!("SGPR spills {before} → {after}")), "{text}");
    assert!(markdown.contains(&format!("| SGPR spills | {before} | {after} |")), "{markdown}");

    let kernel = analysed(&new, "--mcpu gfx1100 --explain");
    assert_eq!((&kernel["verdict"][0]["kind"], &kernel["verdict"][0]["found"]), (&json!("sgpr-spills"), &json!(after)));
}

#[test]
fn each_limit_is_blamed_and_its_cure_is_what_llc_builds() {
    let waves = |threads, waves| format!(r#"{} "amdgpu-waves-per-eu"="{waves}""#, group(threads));
    let num_vgpr = format!(r#"{} "amdgpu-num-vgpr"="40""#, group(256));
    for (gpu, words, attributes, flags, cause, kind, cured) in [
        // Without a launch, the bound is the largest that ends the spills.
        ("gfx942", 180, String::new(), "", "default-group-size", "group-size", group(512)),
        ("gfx1030", 140, group(1024), "--block 64", "default-group-size", "group-size", group(64)),
        ("gfx906", 140, group(512), "--block 128", "group-size", "group-size", group(128)),
        ("gfx90a", 140, group(1024), "--block 1024", "default-group-size", "group-size", group(768)),
        ("gfx1100", 130, waves(256, 16), "", "waves-per-eu", "waves-per-eu", waves(256, 10)),
        ("gfx90a", 140, waves(1024, 8), "--block 256", "waves-per-eu", "group-size", waves(256, 3)),
        ("gfx90a", 100, num_vgpr, "", "num-vgpr", "remove-num-vgpr", group(256)),
    ] {
        let ir = holding("k", words, 'v', &attributes) + &holding("neighbour", 4, 'v', "");
        let kernel = analysed(&ir, &format!("--mcpu {gpu} --explain {flags}"));
        let point = &kernel["verdict"][0];
        let cure = array(&point["cures"]).iter().find(|cure| cure["kind"] != "no-spills").unwrap();
        assert_eq!([&point["kind"], &point["cause"], &cure["kind"]], ["spills", cause, kind], "{gpu}: {point}");
        assert_eq!(point["limit"], llcs(&holding("k", words, 'v', &attributes), gpu, ".vgpr_count:"), "{point}");
        assert!(!kernel["advice"].to_string().contains("would raise") && array(&kernel["verdict"]).len() == 1);

        assert!(cure["threads"].as_u64().is_none_or(|threads| cured.contains(&format!("\"1,{threads}\""))), "{cure}");
        assert!(cure["min_waves"].as_u64().is_none_or(|waves| cured.ends_with(&format!("\"{waves}\""))), "{cure}");
        let cured = holding("k", words, 'v', &cured);
        assert_eq!(cure["tried"]["vgpr_spills"], 0, "{cure}");
        assert_eq!(cure["tried"]["registers"], llcs(&cured, gpu, ".vgpr_count:"), "{cure}");
        assert_eq!(cure["waves_per_simd"], llcs(&cured, gpu, "; Occupancy:"), "{cure}");
    }
}

#[test]
fn the_spills_of_a_callee_are_cured_by_its_kernels_bound() {
    let module = |threads| {
        let callee = holding("callee", 140, 'v', &format!("noinline norecurse {}", group(threads)));
        let kernel = format!("define amdgpu_kernel void @k() {} {{\ncall void @callee()\nret void\n}}", group(threads));
        callee.replace("amdgpu_kernel", "internal") + &kernel
    };
    let verdict = analysed(&module(1024), "--mcpu gfx1030 --function k --explain --block 256")["verdict"].take();
    let [point] = array(&verdict) else { panic!("{verdict}") };
    assert_eq!([&point["kind"], &point["cause"]], ["callee-spills", "default-group-size"]);
    assert_eq!(point["found"], llcs(&module(1024), "gfx1030", ".private_segment_fixed_size:"));
    let tried = &point["cures"][0]["tried"];
    assert_eq!(tried["stack_frame"], llcs(&module(256), "gfx1030", ".private_segment_fixed_size:"), "{point}");
    assert_eq!(tried["registers"], llcs(&module(256), "gfx1030", ".vgpr_count:"));
}

#[test]
fn a_cure_says_if_it_was_not_tried_and_reaches_sarif_and_the_page() {
    let ir = holding("k", 140, 'v', "");
    let untried = analysed(&ir, "--mcpu gfx90a --explain --no-trials --block 256")["verdict"][0]["cures"][0].take();
    assert!(untried["tried"].is_null() && untried["threads"] == 256 && untried["waves_per_simd"] == 3, "{untried}");
    assert!(untried["message"].as_str().unwrap().ends_with("This was not tried."));

    let sarif = pipe(REGROOM, "analyze - --mcpu gfx90a --format sarif", &ir).json();
    let point = &sarif["runs"][0]["results"][0]["properties"];
    assert!(point["cause"] == "default-group-size" && point["cures"][0]["tried"]["vgpr_spills"] == 0, "{point}");
    let page = pipe(REGROOM, "analyze - --mcpu gfx90a --format html", &ir).ok();
    assert!(page.contains("the default group size") && page.contains("Tried: llc gives"));

    // No limit is in the way of a kernel that has all the VGPRs.
    let point = analysed(&holding("k", 280, 'v', &group(64)), "--mcpu gfx1100 --explain")["verdict"][0].take();
    assert!(point["cause"] == "hardware" && point["cures"][1]["kind"] == "fewer-values", "{point}");
}

#[test]
fn a_code_object_gets_its_cures_untried() {
    let scratch = Scratch::new();
    let object = scratch.path("k.o");
    let eight_waves = format!(r#"{} "amdgpu-waves-per-eu"="8""#, group(256));
    for (attributes, cause, kind) in
        [("", "default-group-size", "group-size"), (&eight_waves, "unrecorded", "waves-per-eu")]
    {
        let flags = format!("-mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a -filetype=obj -o {object}");
        pipe("llc-22", &flags, &holding("k", 140, 'v', attributes)).ok();
        let report = regroom(&format!("analyze {object} --explain --block 256 --format json")).json();
        let point = &report["functions"][0]["verdict"][0];
        let cure = &point["cures"][0];
        assert_eq!([&point["cause"], &cure["kind"]], [cause, kind], "{point}");
        assert!(cure["tried"].is_null() && cure["waves_per_simd"] == 3, "{cure}");
    }
}

#[test]
fn a_kernel_that_cannot_run_is_a_fault() {
    let fault = |ir: &str, flags: &str| {
        let run = pipe(REGROOM, &format!("analyze - --format json --mcpu gfx90a {flags}"), ir);
        assert_eq!(run.code, Some(1), "{}", run.stderr);
        serde_json::from_str::<Value>(&run.stdout).unwrap()["functions"].take()
    };
    let typed = |point: &Value| json!([point["kind"], point["cause"], point["found"], point["limit"]]);

    let kernels = fault(&(with_lds("large", 70000, "") + &with_lds("small", 64, "")), "");
    assert_eq!(typed(&kernels[0]["verdict"][0]), json!(["cannot-build", "static-shared", 70000, 65536]));
    assert!(kernels[0]["occupancy"].is_null() && kernels[1]["occupancy"]["waves_per_simd"] == 8, "{kernels}");

    let bounded = with_lds("k", 40000, &group(256));
    let point = &fault(&bounded, "--dynamic-shared 30000")[0]["verdict"][0];
    assert_eq!(typed(point), json!(["cannot-launch", "block-shared", 70000, 65536]));
    let point = &fault(&bounded, "--block 512 --explain")[0]["verdict"][0];
    assert_eq!(typed(point), json!(["cannot-launch", "forbidden-block", 512, 256]));
    assert!(point["cures"][0]["threads"] == 512 && point["cures"][0]["tried"]["vgpr_spills"] == 0, "{point}");
}

#[test]
fn an_intrinsic_that_the_gpu_lacks_is_named_with_the_gpus_that_have_it() {
    let checked = regroom(&format!("check {LACKING} --mcpu gfx1100"));
    assert_eq!(checked.code, Some(1));
    for words in [
        ".ll:8: error: `timed` calls `llvm.amdgcn.mfma.f32.16x16x4f32`, which gfx1100 lacks",
        "llc has it for gfx908, gfx90a, gfx942, gfx950;",
        ".ll:11: error: `timed` calls `llvm.amdgcn.s.memtime`",
    ] {
        assert!(checked.stdout.contains(words), "{words}: {}", checked.stdout);
    }
    regroom(&format!("check {LACKING} --mcpu gfx90a")).ok();

    // llc never sees a call that it deletes.
    let dead = read(LACKING).replace("  store ", "  ; ").replace("  %now", "  ; ");
    pipe("llc-22", "-mcpu=gfx1100 -o /dev/null", &dead).ok();
    pipe(REGROOM, "check - --mcpu gfx1100", &dead).ok();
}

#[test]
fn a_lacking_intrinsic_takes_the_place_of_llcs_failure_is_slow() {
    // llc exits with 0 and without the kernel, if that asks for features which the GPU lacks.
    let dropped = read(LACKING).replace("%b) {", r#"%b) "target-features"="+mai-insts,+gfx11-insts" {"#);
    assert!(!pipe("llc-22", "-mcpu=gfx1030 -o -", &dropped).ok().contains("timed"));
    let checked = pipe(REGROOM, "check - --mcpu gfx1030", &dropped).stdout;
    assert!(checked.contains("16x16x4f32`, which gfx1030 lacks") && checked.contains(": 1 error"), "{checked}");

    // llc's own message does not name this intrinsic.
    let ir = r#"target triple = "amdgcn-amd-amdhsa"
        define amdgpu_kernel void @dot(ptr addrspace(1) %p, <2 x half> %h) "target-cpu"="gfx900" !dbg !3 {
          %sum = call float @llvm.amdgcn.fdot2(<2 x half> %h, <2 x half> %h, float 1.0, i1 false), !dbg !4
          store float %sum, ptr addrspace(1) %p
          ret void
        }
        !llvm.dbg.cu = !{!0}
        !llvm.module.flags = !{!2}
        !0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
        !1 = !DIFile(filename: "dot.hip", directory: "")
        !2 = !{i32 2, !"Debug Info Version", i32 3}
        !3 = distinct !DISubprogram(name: "dot", file: !1, type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition, unit: !0)
        !4 = !DILocation(line: 17, scope: !3)"#;
    for job in ["analyze -", "compile - -o -", "llc - -mtriple=amdgcn-amd-amdhsa -mcpu=gfx900 --regroom-fix -o -"] {
        let words = ["`dot` calls `llvm.amdgcn.fdot2` at dot.hip:17, which gfx900 lacks", "llc has it for gfx906"];
        assert!(!pipe(REGROOM, job, ir).fails(1, &words).contains("Cannot select"));
    }
}
