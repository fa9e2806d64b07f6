//! These tests hold verdicts to the right answers of the cases. nvcc, ptxas and nvlink confirm the faults and the cures.

use serde_json::{Value, json};

use crate::common::*;

fn case(name: &str) -> String {
    format!("tests/cases/answers/{name}.cu")
}

/// Builds a case with nvcc into a file whose ending says what it is, and returns the file's path.
pub fn nvcc(scratch: &Scratch, name: &str, file: &str, flags: &str) -> String {
    let kind = file.rsplit('.').next().unwrap().replace("ptx", "-ptx").replace("cubin", "-cubin");
    let kind = if kind == "o" { "-c" } else { &kind };
    run("nvcc", &format!("{kind} -lineinfo {flags} {} -o {}", case(name), scratch.path(file))).ok();
    scratch.path(file)
}

/// Returns the report of a run that must end with `code`.
#[track_caller]
fn report(code: i32, arguments: &str) -> Value {
    let run = regroom(&format!("analyze {arguments} --format json"));
    assert_eq!(run.code, Some(code), "{}", run.stderr);
    serde_json::from_str(&run.stdout).unwrap()
}

/// nvdisasm takes most of a second to start, and a verdict has little need of it.
fn without_nvdisasm(cubin: &str) -> Value {
    let mut analyze = command(REGROOM, &format!("analyze {cubin} --explain --format json"));
    finish(analyze.env("REGROOM_NVDISASM", "none"), b"").json()
}

#[track_caller]
fn kernel<'a>(report: &'a Value, name: &str) -> &'a Value {
    kernels_in(report).find(|kernel| kernel["name"] == name).unwrap()
}

/// Asserts that a kernel's first point is this fault, and that the kernel shows no occupancy. Returns the point.
#[track_caller]
fn fault<'a>(report: &'a Value, name: &str, kind: &str, cause: &str, figures: Value) -> &'a Value {
    let kernel = kernel(report, name);
    let point = &kernel["verdict"][0];
    assert_eq!(json!([point["severity"], point["kind"], point["cause"]]), json!(["error", kind, cause]), "{point}");
    assert_eq!(json!([point["found"], point["limit"]]), figures);
    assert_eq!(kernel["occupancy"], Value::Null);
    point
}

#[track_caller]
fn cure<'a>(point: &'a Value, kind: &str) -> &'a Value {
    array(&point["cures"]).iter().find(|cure| cure["kind"] == kind).unwrap_or_else(|| panic!("no {kind} in {point}"))
}

/// Asserts that a cure was tried, and that ptxas says the same of the `ptx` whose source has that cure.
#[track_caller]
fn confirm(cure: &Value, ptx: &str, name: &str) {
    let ptxas = PtxasReport::of(&read(ptx), name);
    let figures = json!([ptxas.figure("registers"), ptxas.figure("bytes spill stores")]);
    assert_eq!(json!([cure["tried"]["registers"], cure["tried"]["spill_stores"]]), figures, "{cure}");
}

#[test]
fn too_much_static_shared_memory_cannot_be_built_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "cannot_launch", "k.ptx", "-arch=sm_80");
    for flags in ["", "--ptxas none"] {
        let report = report(1, &format!("{ptx} --block 112 {flags}"));
        let point = fault(&report, "transpose", "cannot-build", "static-shared", json!([50624, 49152]));
        assert_eq!(cure(point, "less-shared")["bytes"], 49152);
        assert!(cure(point, "dynamic-shared")["message"].as_str().unwrap().contains("opt in"));
    }
    let run = regroom(&format!("analyze {ptx} --block 112 --explain --budget spills=0"));
    assert_eq!(run.code, Some(1), "{}", run.stderr);
    assert!(
        run.stdout.starts_with("Verdict on transpose:\n  It cannot be built: it has 50624 bytes"),
        "{}",
        run.stdout
    );
    assert!(run.stdout.contains("cannot_launch.cu:6") && run.stdout.contains("cannot build\n"), "{}", run.stdout);
    assert!(run.stderr.contains("transpose cannot be built: it has 50624 bytes"), "{}", run.stderr);

    // Code for sm_90a alone may declare more.
    report(0, &format!("{ptx} --block 112 --mcpu sm_90a --ptxas none"));
}

#[test]
fn a_block_that_an_sm_cannot_hold_cannot_be_launched_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "cannot_launch_registers", "k.ptx", "-arch=sm_80");
    let explained = report(1, &format!("{ptx} --block 1024 --explain"));
    let point = fault(&explained, "wide", "cannot-launch", "block-registers", json!([1024, 768]));
    assert_eq!(cure(point, "block")["threads"], 768);
    let bounds = cure(point, "launch-bounds");
    assert_eq!(json!([bounds["max_registers"], bounds["tried"]["registers"]]), json!([64, 64]));

    assert_eq!(kernel(&report(0, &format!("{ptx} --block 768")), "wide")["occupancy"]["blocks_per_sm"], 1);
    // An estimate proves nothing.
    report(0, &format!("{ptx} --block 1024 --ptxas none"));
    let report = report(1, &format!("{ptx} --block 128 --dynamic-shared 166913"));
    fault(&report, "wide", "cannot-launch", "block-shared", json!([166_913, 166_912]));
}

#[test]
fn kernels_that_ptxas_rejects_leave_the_others_their_figures_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "several_faults", "k.ptx", "-arch=sm_86");
    let report = report(1, &format!("{ptx} --block 416 --explain"));
    cure(fault(&report, "two_tiles", "cannot-build", "static-shared", json!([56000, 49152])), "overlay");
    let point = fault(&report, "refused", "cannot-build", "refused-pragma", json!([null, null]));
    assert_eq!(cure(point, "remove-pragma")["tried"]["spill_stores"], 0);
    fault(&report, "heavy", "cannot-launch", "block-registers", json!([416, 384]));
    let allowed = kernel(&report, "allowed");
    assert_eq!(allowed["verdict"][0]["kind"], "nothing");
    assert_eq!(allowed["ptxas"]["registers"], PtxasReport::of(&read(&ptx), "allowed").figure("registers"));

    // The fault of a kernel that is not selected takes nothing from those that are.
    let selected = self::report(0, &format!("{ptx} --function '*a*'"));
    assert!(kernels_in(&selected).count() == 2 && kernels_in(&selected).all(|kernel| kernel["ptxas"].is_object()));
    let overlaid = regroom(&format!("compile {ptx} --overlay --ptxas none -o -")).ok();
    assert_eq!(PtxasReport::of(&overlaid, "two_tiles").figure("bytes smem"), 28000);
}

#[test]
fn a_pragma_that_ptxas_refuses_cannot_be_built_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "pragma_beside_dynamic", "k.ptx", "-arch=sm_80");
    let plain = regroom(&format!("analyze {ptx} --dynamic-shared 1024 -o /dev/null"));
    plain.fails(1, &["staged cannot be built", "--no-spills"]);

    let report = report(1, &format!("{ptx} --dynamic-shared 1024 --explain"));
    let point = fault(&report, "staged", "cannot-build", "refused-pragma", json!([null, null]));
    let best = &point["cures"][0];
    assert_eq!(json!([best["kind"], best["tried"]["spill_stores"], best["blocks_per_sm"]]), json!(["no-spills", 0, 5]));
    assert_eq!(cure(point, "remove-pragma")["tried"]["spill_stores"], 88);
}

#[test]
fn a_callee_with_more_registers_than_the_cap_cannot_be_linked_needs_ptxas() {
    let scratch = Scratch::new();
    let part = |name, number, file: &str| nvcc(&scratch, name, file, &format!("-arch=sm_80 -rdc=true -DPART={number}"));
    let (callee, caller) = (part("cannot_link", 1, "callee.o"), part("cannot_link", 2, "kernel.o"));
    let linked = report(1, &format!("{caller} {callee} --explain"));
    let point = fault(&linked, "bounded", "cannot-link", "callee-registers", json!([180, 64]));
    assert!(point["message"].as_str().unwrap().contains("series"), "{point}");
    let capped = cure(point, "callee-cap");
    assert_eq!(json!([capped["tried"]["registers"], capped["tried"]["stack_frame"]]), json!([64, 296]));
    assert_eq!(cure(point, "launch-bounds")["min_blocks"], 1);
    report(1, &format!("{caller} {callee} --function bounded"));
    report(0, &caller);

    let chain = [1, 2, 3].map(|number| part("call_chain", number, &format!("{number}.cubin"))).join(" ");
    let complaint = run("nvlink", &format!("-arch=sm_80 {chain} -o {}", scratch.path("all.cubin"))).stderr;
    let registers: u32 = between(&complaint, "'deep' with regcount of ", "\n").parse().unwrap();
    let report = report(1, &format!("{chain} --block 1024"));
    let point = fault(&report, "capped", "cannot-link", "callee-registers", json!([registers, 48]));
    assert_eq!(cure(point, "callee-cap")["callee"], "deep");
    // The other kernel links, and then has its callee's registers.
    assert_eq!(kernel(&report, "uncapped")["verdict"][0]["cause"], "block-registers");
}

#[test]
fn a_block_above_the_bound_cannot_be_launched_needs_ptxas() {
    let scratch = Scratch::new();
    let [ptx, cubin] = ["k.ptx", "k.cubin"].map(|file| nvcc(&scratch, "tight_bounds", file, "-arch=sm_80"));
    for file in [&ptx, &cubin] {
        let report = report(1, &format!("{file} --block 512 --dynamic-shared 0 --budget blocks=1"));
        let point = fault(&report, "tight", "cannot-launch", "forbidden-block", json!([512, 256]));
        assert_eq!(cure(point, "block")["threads"], 256);
        assert_eq!(report["over_budget"][0]["found"], 0);
    }

    // A fault fails a baseline or a diff only when it is new.
    let save =
        |block| scratch.write("saved.json", regroom(&format!("analyze {cubin} --block {block} --format json")).stdout);
    report(1, &format!("{cubin} --block 512 --baseline {}", save(256)));
    report(0, &format!("{cubin} --block 512 --budget blocks=1 --baseline {}", save(512)));
    regroom(&format!("diff {cubin} {cubin} --block 512")).ok();
    let wider = scratch.write("wider.ptx", read(&ptx).replace(".maxntid 256", ".maxntid 512"));
    assert_eq!(regroom(&format!("diff {wider} {ptx} --block 512")).code, Some(1));
}

#[test]
fn bounds_that_force_spills_get_the_bounds_that_end_them_needs_ptxas() {
    let scratch = Scratch::new();
    let [ptx, cubin] = ["k.ptx", "k.cubin"].map(|file| nvcc(&scratch, "tight_bounds", file, "-arch=sm_80"));
    let [of_ptx, of_cubin] = [&ptx, &cubin].map(|file| report(0, &format!("{file} --explain")));
    for report in [&of_ptx, &of_cubin] {
        let point = &kernel(report, "tight")["verdict"][0];
        assert_eq!(json!([point["cause"], point["found"], point["limit"]]), json!(["launch-bounds", 112, 64]));
        let best = &point["cures"][0];
        assert_eq!(json!([best["threads"], best["min_blocks"], best["blocks_per_sm"]]), json!([256, 3, 3]));
        assert!(best["message"].as_str().unwrap().contains("at the price of 1 block per SM"), "{best}");
    }
    let cured = nvcc(&scratch, "tight_bounds", "cured.ptx", "-arch=sm_80 -DBLOCKS=3");
    confirm(&kernel(&of_ptx, "tight")["verdict"][0]["cures"][0], &cured, "tight");
    assert_eq!(kernel(&of_cubin, "tight")["verdict"][0]["cures"][0]["tried"], Value::Null);
}

/// Returns the points that SARIF has, by kernel. It tries the cures in the source, and not regroom's own goals.
fn points_in_sarif(arguments: &str) -> serde_json::Map<String, Value> {
    let run = regroom(&format!("analyze {arguments} --format sarif"));
    let log: Value = serde_json::from_str(&run.stdout).unwrap();
    let mut points = serde_json::Map::new();
    for result in array(&log["runs"][0]["results"]).iter().rev() {
        assert_eq!(result["ruleId"], result["properties"]["kind"]);
        let name = result["locations"][0]["logicalLocations"][0]["decoratedName"].as_str().unwrap();
        points.insert(name.to_owned(), result["properties"].clone());
    }
    points
}

#[test]
fn loose_and_missing_bounds_get_bounds_for_the_launch_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = nvcc(&scratch, "other_bounds", "k.ptx", "-arch=sm_86");
    let points = points_in_sarif(&format!("{ptx} --block 128 --ptxas-flags=-maxrregcount=40"));
    assert!(points["loose"]["message"].as_str().unwrap().contains("though it is launched with 128 threads"));
    assert!(points["missing"]["message"].as_str().unwrap().contains("since it has no launch bounds"));

    let cures = [("loose", "launch-bounds"), ("missing", "launch-bounds"), ("capped", "cap")]
        .map(|(name, kind)| (name, cure(&points[name], kind)));
    // With `closer` at 1, each cure is one step less generous.
    let source = |closer: u64| {
        let mut header = String::new();
        for (name, cure) in cures {
            header += &match cure["min_blocks"].as_u64() {
                Some(blocks) => {
                    format!("#define {name}_LIMIT __launch_bounds__({}, {})\n", cure["threads"], blocks + closer)
                }
                None => format!(
                    "#define {name}_LIMIT __maxnreg__({})\n",
                    cure["max_registers"].as_u64().unwrap() - 16 * closer
                ),
            };
        }
        let flags = format!("-arch=sm_86 -include {}", scratch.write("limits.h", header));
        nvcc(&scratch, "other_bounds", &format!("{closer}.ptx"), &flags)
    };
    let (cured, tighter) = (source(0), read(source(1)));
    for (name, cure) in cures {
        confirm(cure, &cured, name);
        assert_eq!(cure["tried"]["spill_stores"], 0);
        assert!(PtxasReport::of(&tighter, name).figure("bytes spill") > 0, "{name} could have had more blocks");
    }

    let kind_of = |name: &str, flags| {
        kernel(&report(0, &format!("{ptx} --function {name} --explain {flags}")), name)["verdict"][0]["kind"].clone()
    };
    assert_eq!(kind_of("squeezed", "--block 128"), "loose-bounds");
    assert_ne!(kind_of("content", "--block 128"), "loose-bounds");
    assert_eq!(kind_of("missing", "--no-trials"), "unknown-block");
}

#[test]
fn spills_under_setmaxnreg_get_another_split_needs_ptxas() {
    let scratch = Scratch::new();
    for (name, needy, consumers, pool) in [("setmaxnreg", "dec 40", 2, 504), ("hungry_consumers", "inc 144", 3, 512)] {
        let [ptx, cubin] = ["k.ptx", "k.cubin"].map(|file| nvcc(&scratch, name, file, "-arch=sm_90a"));
        for file in [&ptx, &cubin] {
            let report = report(0, &format!("{file} --explain"));
            let roles = kernel(&report, "roles");
            let (point, advice) = (&roles["verdict"][0], roles["advice"].to_string());
            let message = point["message"].as_str().unwrap();
            assert!(message.contains(&format!("all in the branch under `setmaxnreg.{needy}`")), "{message}");
            assert!(message.contains("has room"), "{message}");
            assert_eq!(roles["occupancy"]["next_step"], Value::Null);
            assert!(!advice.contains("would raise") && !advice.contains("demote"), "{advice}");

            let split = cure(point, "setmaxnreg");
            let [producer, consumer] = [0, 1].map(|role| split["counts"][role]["new"].as_u64().unwrap());
            assert!(producer + consumers * consumer <= pool, "{split}");
            let flags = format!("-arch=sm_90a -DPRODUCER={producer} -DCONSUMER={consumer}");
            let cured = nvcc(&scratch, name, "cured.ptx", &flags);
            assert_eq!(PtxasReport::of(&read(&cured), "roles").figure("bytes spill"), 0, "{split}");
            if *file == ptx {
                confirm(split, &cured, "roles");
            }
        }
    }
}

#[test]
fn a_wgmma_sets_a_floor_and_no_step_below_it_is_offered_needs_ptxas() {
    let scratch = Scratch::new();
    let [ptx, cubin] = ["k.ptx", "k.cubin"].map(|file| nvcc(&scratch, "wgmma_cap", file, "-arch=sm_90a"));
    for arguments in [ptx.clone(), format!("{ptx} --no-trials"), cubin] {
        let report = report(0, &format!("{arguments} --explain"));
        let product = kernel(&report, "product");
        let point = &product["verdict"][0];
        assert_eq!(json!([point["kind"], point["found"]]), json!(["floor", 90]));
        cure(point, "narrower-instruction");
        assert_eq!(json!([product["occupancy"]["next_step"], product["trial"]]), json!([null, null]));
        assert_eq!(product["advice"], json!(["Only a narrower `wgmma` would lower its floor of 90 registers."]));
    }
    regroom(&format!("compile {ptx} --max-regs 80 --ptxas none -o -")).fails(1, &["`wgmma`", "90 registers"]);
    regroom(&format!("compile {ptx} --blocks-per-sm 6 --ptxas none -o -")).fails(1, &["`wgmma`", "90 registers"]);
}

/// Returns a kernel with one `instruction`. In that, `D` stands for so many `registers`, which are loaded and stored.
fn around(gpu: &str, instruction: &str, registers: u32, cap: u32) -> String {
    let each = |line: &dyn Fn(u32) -> String| (0..registers).map(line).collect::<Vec<_>>();
    let loads = each(&|k| format!("ld.global.b32 %d{k}, [%p+{}];", 4 * k)).join("\n");
    let stores = each(&|k| format!("st.global.b32 [%p+{}], %d{k};", 4 * k)).join("\n");
    let instruction = instruction.replace('D', &format!("{{{}}}", each(&|k| format!("%d{k}")).join(", ")));
    let [before, after] = match gpu {
        "sm_90a" => ["wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"],
        _ => ["", "tcgen05.wait::ld.sync.aligned;"],
    };
    format!(
        ".version 8.7\n.target {gpu}\n.address_size 64\n.visible .entry k(.param .u64 p) .reqntid 128 .maxnreg {cap} {{\n\
         .reg .b32 %d<{registers}>, %a<4>; .reg .b64 %p, %m; ld.param.u64 %p, [p]; ld.global.b64 %m, [%p+2048];\n\
         ld.global.v4.b32 {{%a0, %a1, %a2, %a3}}, [%p+4096];\n{loads}\n{before}\n{instruction};\n{after}\n{stores}\nret;\n}}\n"
    )
}

#[test]
fn every_floor_is_the_one_that_ptxas_names_needs_ptxas() {
    let scratch = Scratch::new();
    let wgmma = "wgmma.mma_async.sync.aligned";
    for (gpu, instruction, registers) in [
        ("sm_90a", format!("{wgmma}.m64n256k16.f32.bf16.bf16 D, %m, %m, 1, 1, 1, 0, 0"), 128),
        ("sm_90a", format!("{wgmma}.m64n192k16.f16.f16.f16 D, {{%a0, %a1, %a2, %a3}}, %m, 1, 1, 1, 0"), 48),
        ("sm_90a", format!("{wgmma}.m64n144k32.s32.s8.s8 D, %m, %m, 1"), 72),
        ("sm_90a", format!("{wgmma}.m64n104k32.f32.e4m3.e5m2 D, %m, %m, 1, 1, 1"), 52),
        ("sm_90a", "wgmma.mma_async.sp.sync.aligned.m64n96k32.f32.f16.f16 D, %m, %m, %a0, 0, 1, 1, 1, 0, 0".into(), 48),
        ("sm_100a", "tcgen05.ld.sync.aligned.16x256b.x16.b32 D, [%a0]".into(), 64),
        ("sm_100a", "tcgen05.st.sync.aligned.32x32b.x32.b32 [%a0], D".into(), 32),
    ] {
        let capped = scratch.write("capped.ptx", around(gpu, &instruction, registers, 32));
        let complaint = run("ptxas", &format!("-arch={gpu} {capped} -o /dev/null")).stderr;
        let floor: u32 = between(&complaint, "register target of ", " ").parse().unwrap();
        for flags in ["", "--ptxas none"] {
            fault(&report(1, &format!("{capped} {flags}")), "k", "cannot-build", "cap-below-floor", json!([floor, 32]));
        }
        if gpu == "sm_90a" {
            let (free, cubin) =
                (scratch.write("k.ptx", around(gpu, &instruction, registers, floor)), scratch.path("k.cubin"));
            run("ptxas", &format!("-arch={gpu} {free} -o {cubin}")).ok();
            let report = without_nvdisasm(&cubin);
            assert_eq!(kernel(&report, "k")["verdict"][0]["found"], floor, "{instruction}");
        }
    }
}

/// Returns the cause and the line of each point about a kernel's frame.
fn frames(kernel: &Value) -> Vec<Value> {
    let points = array(&kernel["verdict"]).iter().filter(|point| point["kind"] == "stack-frame");
    points.map(|point| json!([point["cause"], point["line"]])).collect()
}

#[test]
fn a_frame_without_spills_has_its_line_and_its_cause_needs_ptxas() {
    let scratch = Scratch::new();
    for file in ["k.ptx", "k.cubin"] {
        let file = nvcc(&scratch, "stack_causes", file, "-arch=sm_80");
        let report = report(0, &format!("{file} --explain --no-trials"));
        for (name, bytes, cause, line) in [
            ("indexed", 64, "indexed-array", 12),
            ("printing", 16, "printf", 16),
            ("sine", 40, "slow-path", 19),
            ("by_value", 96, "copied-parameter", 23),
        ] {
            assert_eq!(frames(kernel(&report, name)), [json!([cause, line])], "{name} in {file}");
            assert_eq!(kernel(&report, name)["verdict"][0]["found"], bytes);
        }
        cure(&kernel(&report, "by_value")["verdict"][0], "grid-constant");
    }

    let source = read(case("other_frames"));
    let marked = (1..).zip(source.lines()).filter_map(|(line, text)| Some(json!([text.split_once(" // ")?.1, line])));
    let expected: Vec<Value> = marked.collect();
    for gpu in ["sm_75", "sm_90", "sm_120"] {
        let cubin = nvcc(&scratch, "other_frames", "k.cubin", &format!("-arch={gpu}"));
        let report = without_nvdisasm(&cubin);
        let mut found: Vec<Value> = kernels_in(&report).flat_map(frames).collect();
        found.sort_by_key(|point| point[1].as_u64());
        assert_eq!(found, expected, "{gpu}");
    }
}

#[test]
fn sarif_keeps_the_worst_25000_results() {
    let scratch = Scratch::new();
    let mut ptx = String::from(".version 8.0\n.target sm_80\n.address_size 64\n");
    for number in 0..12_600 {
        ptx += &format!(
            ".visible .entry k{number}() {{ .reg .b32 %r; .shared .b32 s[4]; ld.shared.b32 %r, [s]; st.shared.b32 [s+4], %r; ret; }}\n"
        );
    }
    ptx += ".visible .entry narrow() .maxntid 32 { ret; }\n";
    let arguments = "--ptxas none --block 64 --budget peak=0 --budget shared=0 --format sarif";
    let run = regroom(&format!("analyze {} {arguments}", scratch.write("k.ptx", ptx)));
    let log: Value = serde_json::from_str(&run.stdout).unwrap();
    let results = array(&log["runs"][0]["results"]);
    assert_eq!(json!([results.len(), results[0]["ruleId"]]), json!([25_000, "cannot-launch"]));
    assert!(
        results[24_999]["message"]["text"].as_str().unwrap().starts_with("202 lesser results"),
        "{}",
        results[24_999]
    );
}
