//! AMDGPU, against llc's own pressure printer and remarks.

use regex::Regex;
use regroom::analysis::Analysis;
use regroom::mir::Module;
use regroom::{RegClass, Target};
use serde_json::{Value, json};

use crate::common::*;

const CASES: &str = "tests/cases/amdgpu";
pub const GPUS: [&str; 5] = ["gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100"];

fn case(name: &str) -> String {
    format!("{CASES}/{name}")
}

fn hip(clang: &str, gpu: &str, flags: &str) -> String {
    let device = format!("-x hip --cuda-device-only --offload-arch={gpu} -nogpuinc -nogpulib -O2 -S -emit-llvm");
    run(clang, &format!("{device} {flags} {} -o -", case("lds_tiled_sum.hip"))).ok()
}

fn opencl(gpu: &str, flags: &str) -> String {
    run(
        "clang-22",
        &format!("-target amdgcn-amd-amdhsa -mcpu={gpu} -nogpulib -O2 -S -emit-llvm {flags} {} -o -", case("mixed.cl")),
    )
    .ok()
}

/// Returns the instructions that were compared, and how many of them llc overcounts.
pub fn compare_pressure(module: &str, gpu: &str, stop: &str) -> (usize, usize) {
    let mir = run("llc-22", &format!("-mcpu={gpu} -stop-after={stop} {module} -o -")).ok();
    let parsed = Module::parse(&mir).unwrap();
    assert!(parsed.to_string() == mir);
    // llc cannot read its own MIR back as it is, with wave32 or with fences.
    let readable = mir.replace("failedISel:      false", "failedISel:      true");
    let readable = Regex::new(r"(implicit[-a-z ]*\$vcc)_lo").unwrap().replace_all(&readable, "$1");
    let readable = Regex::new(r", mmra !\d+").unwrap().replace_all(&readable, "");
    let printed = pipe("llc-22", &format!("-x mir -mcpu={gpu} -run-pass=amdgpu-print-rp -filetype=null"), &readable);
    assert_eq!(printed.code, Some(0), "{module} {gpu}: {}", printed.stderr);
    let row = Regex::new(r"^    (\d+) +(\d+) *(.*)$").unwrap();
    let (mut compared, mut summed, mut differing) = (0, 0, Vec::new());
    for function in parsed.functions() {
        // It goes through the functions in an order of its own.
        let listing = printed
            .stderr
            .split(&format!("\nname: {}\n", function.name()))
            .nth(1)
            .unwrap()
            .split("\n...")
            .next()
            .unwrap();
        let rows: Vec<_> = listing.lines().filter_map(|line| row.captures(line)).collect();
        let mut theirs = rows.windows(3).filter(|rows| !rows[1][3].is_empty() && !rows[1][3].starts_with("DBG_"));
        let analysis = Analysis::new(function, Target::Amdgpu).unwrap();
        for (at, instr) in function.instrs().filter(|(_, instr)| !instr.is_debug()) {
            let ([before, row, after], live) = (theirs.next().unwrap().as_array().unwrap(), analysis.pressure(at));
            assert!(row[3].contains(instr.opcode()));
            // Its one column is the larger of the two vector files.
            let ours = [live.count(RegClass::Sgpr), live.count(RegClass::Vgpr).max(live.count(RegClass::Agpr))];
            let [before, during, after] =
                [before, row, after].map(|row| [1, 2].map(|column| row[column].parse::<u32>().unwrap()));
            // It adds up the separate peaks of VGPR and either-file classes, and a written half to its live other half.
            let is_summed = (row[3].contains(":av_") || row[3].contains("16:"))
                && ours[0] == during[0]
                && (before[1].max(after[1])..during[1]).contains(&ours[1]);
            summed += usize::from(is_summed);
            if ours != during && !is_summed {
                differing.push(format!("{module} {gpu} {}: ours {ours:?}, theirs {}", function.name(), &row[0]));
            }
            compared += 1;
        }
        assert!(theirs.next().is_none());
    }
    assert!(differing.is_empty(), "{} differ: {:#?}", differing.len(), &differing[..differing.len().min(5)]);
    (compared, summed)
}

/// Returns the number of functions. Remarks that are still expressions are passed over.
pub fn check_resources(module: &str, gpu: &str) -> usize {
    let remarks =
        run("llc-22", &format!("-mcpu={gpu} -pass-remarks-analysis=kernel-resource-usage {module} -o /dev/null"))
            .stderr;
    let report = regroom(&format!("analyze {module} --mcpu {gpu} --format json")).json();
    let keys = [
        ("TotalSGPRs", "sgprs"),
        (" VGPRs", "vgprs"),
        ("AGPRs", "agprs"),
        ("[bytes/lane]", "scratch"),
        ("[waves/SIMD]", "occupancy"),
        ("[bytes/block]", "lds"),
        ("VGPRs Spill", "vgpr_spills"),
        ("SGPRs Spill", "sgpr_spills"),
    ];
    let check = |remark: &str| {
        let name = remark.lines().next().unwrap();
        let ours = array(&report["functions"]).iter().find(|function| function["name"] == name).unwrap();
        for (theirs, key) in keys {
            let figure =
                remark.split(&format!("{theirs}: ")).nth(1).and_then(|rest| rest.lines().next()?.parse::<u64>().ok());
            assert!(figure.is_none_or(|figure| ours["resources"][key] == figure), "{module} {gpu} {key}: {ours}");
            assert!(ours["kernel"] == false || ours["resources"][key].is_number(), "{module} {gpu} {key}: {ours}");
        }
        assert!(
            ours["kernel"] == false
                || ours["occupancy"]["waves_per_simd"].as_u64() <= ours["resources"]["occupancy"].as_u64()
        );
    };
    remarks.split("Function Name: ").skip(1).map(check).count()
}

#[test]
fn pressure_and_resources_are_llcs() {
    let scratch = Scratch::new();
    for gpu in GPUS {
        let mut modules = vec![
            scratch.write("hip.ll", hip("clang-22", gpu, "-g")),
            scratch.write("cl.ll", opencl(gpu, "")),
            case("cf_if_else_loop.ll"),
        ];
        modules.extend((gpu.len() == 6).then(|| case("mir_wide_accumulator.ll")));
        modules.extend((gpu == "gfx1100").then(|| scratch.write("wave64.ll", opencl(gpu, "-mwavefrontsize64"))));
        for module in &modules {
            assert!(compare_pressure(module, gpu, "machine-scheduler").0 > 10);
            assert!(check_resources(module, gpu) > 0);
        }
    }
}

#[test]
fn allocated_mir_stays_within_its_allocation() {
    for gpu in ["gfx908", "gfx1100"] {
        let ir = opencl(gpu, "");
        let early = pipe(REGROOM, "analyze - --format json", &ir).json();
        let mir = pipe("llc-22", &format!("-mcpu={gpu} -stop-after=stack-frame-layout -o -"), &ir).ok();
        assert!(Module::parse(&mir).unwrap().to_string() == mir);
        let late = pipe(REGROOM, "analyze - --format json --explain", &mir).json();
        for (early, late) in array(&early["functions"]).iter().zip(array(&late["functions"])) {
            let live = late["peak"]["vgprs"].as_u64().unwrap();
            assert!(live > 0 && live <= early["resources"]["vgprs"].as_u64().unwrap(), "{late}");
            assert!(late["explain"]["groups"][0]["values"][0]["register"].as_str().unwrap().starts_with("$"));
        }
        pipe(REGROOM, "compile - -o -", &mir).fails(1, &["cannot be resumed safely"]);
    }
}

#[test]
fn our_occupancy_is_llcs_and_the_next_step_is_tight() {
    let mut rng = fastrand::Rng::with_seed(7);
    for (gpu, features) in GPUS.map(|gpu| (gpu, "")).into_iter().chain([
        ("gfx1100", "+wavefrontsize64"),
        ("gfx1030", "+cumode"),
        ("gfx1102", ""),
        ("gfx1010", ""),
        ("gfx950", ""),
    ]) {
        let module = |kernels: &[[u32; 4]]| {
            let kernel = |(index, [vgprs, sgprs, lds, threads]): (usize, &[u32; 4])| {
                format!(
                    "@a{index} = addrspace(3) global [{lds} x i8] poison, align 1\n\
                     define amdgpu_kernel void @k{index}() \"amdgpu-flat-work-group-size\"=\"{threads},{threads}\" \"target-features\"=\"{features}\" {{\n\
                     call void asm sideeffect \"\", \"~{{v{}}},~{{s{sgprs}}}\"()\n store volatile i8 0, ptr addrspace(3) @a{index}\n ret void }}\n",
                    vgprs - 1
                )
            };
            let ir: String = kernels.iter().enumerate().map(kernel).collect();
            pipe(REGROOM, &format!("analyze - --mcpu {gpu} --format json"), &ir).json()["functions"].take()
        };
        let mut random = || [rng.u32(2..120), rng.u32(20..100), rng.u32(1..256) << rng.u32(..8), 32 * rng.u32(1..=16)];
        let kernels: Vec<[u32; 4]> = (0..100).map(|_| random()).collect();
        let (mut stepped, mut expected) = (Vec::new(), Vec::new());
        for (kernel, ours) in kernels.iter().zip(array(&module(&kernels))) {
            let occupancy = &ours["occupancy"];
            assert_eq!(occupancy["waves_per_simd"], ours["resources"]["occupancy"], "{gpu} {features} {kernel:?}");
            let Some(most) =
                occupancy["next_step"]["most"].as_u64().filter(|&most| most > 0 && occupancy["limiter"] != "sgprs")
            else {
                continue;
            };
            for (amount, waves) in
                [(most, &occupancy["next_step"]["waves_per_simd"]), (most + 1, &occupancy["waves_per_simd"])]
            {
                let mut kernel = *kernel;
                kernel[if occupancy["limiter"] == "lds" { 2 } else { 0 }] = amount as u32;
                stepped.push(kernel);
                expected.push(waves.clone());
            }
        }
        let found: Vec<Value> =
            array(&module(&stepped)).iter().map(|function| function["resources"]["occupancy"].clone()).collect();
        assert!(found.len() > 20);
        assert_eq!(found, expected, "{gpu} {features}");
    }
}

#[test]
fn the_cases_stated_answers() {
    let resources = |ir: &str, flags: &str, name: &str| {
        pipe(REGROOM, &format!("analyze - --format json --function {name} {flags}"), ir).json()["functions"][0].take()
    };
    let tiled = hip("clang-22", "gfx942", "");
    assert_eq!(["tiled", "other"].map(|name| resources(&tiled, "", name)["resources"]["lds"].take()), [1536, 512]);
    let wide = resources(&read(case("mir_wide_accumulator.ll")), "--mcpu GFX908", "accumulate");
    assert_eq!((&wide["peak"]["agprs"], &wide["resources"]["agprs"]), (&json!(16), &json!(16)));
    for name in ["cf_single_if.ll", "cf_if_else_loop.ll", "lds_resize.ll"] {
        let expected = run("llc-22", &format!("-mcpu=gfx90a {} -o -", case(name))).ok();
        assert_eq!(regroom(&format!("compile {} --mcpu gfx90a -o - --table /dev/null", case(name))).ok(), expected);
    }
    regroom(&format!("analyze {}", case("cf_single_if.ll"))).fails(2, &["--mcpu gfx"]);
    regroom(&format!("analyze {} --mcpu sm_80", case("cf_single_if.ll"))).fails(2, &["sm_80 cannot run"]);
    regroom(&format!("compile {} --mcpu gfx90a --auto -o -", case("cf_single_if.ll")))
        .fails(1, &["demotion to LDS is not supported"]);
}

#[test]
fn lds_goes_through_the_side_table() {
    let (scratch, module) = (Scratch::new(), case("lds_resize.ll"));
    let compile = |flags: &str| regroom(&format!("compile {module} --mcpu gfx1030 {flags}"));
    let lds =
        |flags: &str| compile(&format!("-o /dev/null --table - {flags}")).json()["kernels"][0]["static_shared"].take();
    assert_eq!([lds(""), lds("--shared pool=4096"), lds("--shared pool=8*threads --block 64")], [1088, 4160, 576]);
    let edited = scratch.write("edited.ll", read(&module).replace("[1024 x i8]", "[4096 x i8]"));
    assert_eq!(compile("--shared pool=4096 -o -").ok(), run("llc-22", &format!("-mcpu=gfx1030 {edited} -o -")).ok());
    assert!(compile("--shared pool=8*threads --block 64 -o -").ok().contains(".max_flat_workgroup_size: 64"));
    compile("--shared pool=cancel -o -").fails(1, &["`both` still uses it"]);
    compile("--shared pool=64K -o -").fails(1, &["too much LDS", "65536"]);
    let spare = read(&module)
        + "@spare = addrspace(3) global [4 x i32] poison\n@fixed = addrspace(3) global [9 x i32] poison\n\
        define amdgpu_kernel void @last() { store i32 0, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @fixed, i32 8)\n ret void }";
    let table = pipe(REGROOM, "compile - --mcpu gfx908 --shared spare=cancel -o /dev/null --table -", &spare).json();
    assert_eq!(table["globals"][0]["state"], "cancelled");
    pipe(REGROOM, "compile - --mcpu gfx908 --shared fixed=32 -o -", &spare).fails(1, &["bytes 32 to 35"]);

    let [ours, theirs] = ["ours.o", "theirs.o"].map(|name| scratch.path(name));
    regroom(&format!("llc -mcpu=gfx90a -filetype=obj {module} -o {ours} --regroom-shared pool=4096")).ok();
    run("llc-22", &format!("-mcpu=gfx90a -filetype=obj {edited} -o {theirs}")).ok();
    assert!(std::fs::read(ours).unwrap() == std::fs::read(theirs).unwrap());
}

/// As a JIT would print it after emitting code.
fn lowered(llc: &str, gpu: &str, ir: &str) -> String {
    let mir = pipe(llc, &format!("-mcpu={gpu} -stop-after=finalize-isel -o -"), ir).ok();
    mir.lines()
        .skip(1)
        .take_while(|line| *line != "...")
        .map(|line| format!("{}\n", line.get(2..).unwrap_or("")))
        .collect()
}

#[test]
fn lowered_ir_compiles_as_the_clean_ir_does() {
    for (version, gpu) in [(22, "gfx90a"), (22, "gfx1030"), (22, "gfx1100"), (14, "gfx908"), (14, "gfx1030")] {
        for clean in
            [read(case("cf_single_if.ll")), read(case("cf_if_else_loop.ll")), hip(&format!("clang-{version}"), gpu, "")]
        {
            let dump = lowered(&format!("llc-{version}"), gpu, &clean);
            let plain = finish(
                command("llc-22", &format!("-mcpu={gpu} -o -")).env("LLVM_DISABLE_SYMBOLIZATION", "1"),
                dump.as_bytes(),
            );
            assert!(plain.stderr.contains("Cannot select"), "{version} {gpu}: {}", plain.stderr);
            let checked = pipe(REGROOM, "check -", &dump);
            assert!(checked.code == Some(1) && checked.stdout.contains("printed after code generation"), "{checked:?}");

            let (ours, expected) = (
                pipe(REGROOM, "compile - -o -", &dump).ok(),
                pipe("llc-22", &format!("-mcpu={gpu} -o -"), &clean).ok(),
            );
            assert!(version == 14 || ours == expected, "{gpu}\n{ours}\n{expected}");
            let lds = |assembly: &str| {
                assembly
                    .lines()
                    .filter(|line| line.contains("group_segment_fixed_size"))
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            assert_eq!(lds(&ours), lds(&expected));
            pipe(REGROOM, "analyze - --explain", &dump).ok();
            // The callee's array is at address 0, so the kernel's own starts after its 512 bytes.
            assert!(!clean.contains("@tiled") || ours.contains("0x200") || ours.contains("offset:512"), "{ours}");
        }
    }
}

#[test]
fn a_wrong_wave_size_is_refused_and_an_overriding_gpu_reported() {
    let wave32 = case("cf_lowered_wave32.ll");
    let assembly = regroom(&format!("compile {wave32} --mcpu gfx1030 -o -")).ok();
    assert!(
        ["v_cmpx_gt_u32_e32 5, v0", "s_cbranch_execz", "global_store_dword v1, v0"]
            .iter()
            .all(|code| assembly.contains(code)),
        "{assembly}"
    );
    for job in ["analyze", "compile -o -"] {
        regroom(&format!("{job} {wave32} --mcpu gfx90a")).fails(1, &["lowered for wave32", "as wave64"]);
        regroom(&format!("{job} {wave32} --mcpu gfx1030 -- -mattr=+wavefrontsize64")).fails(1, &["lowered for wave32"]);
    }
    let dump = lowered("llc-22", "gfx90a", &read(case("cf_single_if.ll")));
    let overridden = pipe(REGROOM, "analyze - --mcpu gfx908", &dump);
    assert!(
        overridden.code == Some(0) && overridden.stderr.contains("\"gfx90a\" overrides --mcpu gfx908"),
        "{overridden:?}"
    );
    pipe(REGROOM, "compile - -o - --shared x=4", &dump).fails(1, &["laid out for good"]);
    let half = read(&wave32) + "define void @late(i1 %c) { br i1 %c, label %a, label %a\na: ret void }";
    pipe(REGROOM, "compile - -o - --mcpu gfx1030", &half).fails(1, &["`late` has a branch", "not lowered"]);
    let callee = "@a = addrspace(3) global i32 poison\ndefine void @late() { store volatile i32 1, ptr addrspace(3) @a, !amdgpu.uniform !{}\n ret void }";
    pipe(REGROOM, "compile - -o - --mcpu gfx1030", &(read(&wave32) + callee)).fails(1, &["`late`", "not lowered"]);
    // A front end may write the code generator's other marks itself.
    let marked = format!("{callee}\ndefine amdgpu_kernel void @k() {{ call void @late()\n ret void }}");
    let expected = pipe("llc-22", "-mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a -o -", &marked).ok();
    assert_eq!(pipe(REGROOM, "compile - -o - --mcpu gfx90a", &marked).ok(), expected);
    pipe(REGROOM, "check - --mcpu gfx999", &marked).fails(2, &["gfx999"]);
    pipe(REGROOM, "compile - -o - --mcpu gfx90a --dynamic-shared 65536", &marked)
        .fails(1, &["over the limit of 65536"]);
}

#[test]
fn explain_by_pass_diff_budgets_and_the_page() {
    let scratch = Scratch::new();
    let module = scratch.write("new.ll", opencl("gfx90a", "-g"));
    let held = |flags: &str| regroom(&format!("analyze {module} --function held {flags}"));
    let function = &held("--explain --format json").json()["functions"][0];
    let group = &function["explain"]["groups"][0];
    assert!(group["line"] == 26 && group["units"].as_u64() >= Some(80), "{group}");
    assert!(pipe(REGROOM, "analyze - --explain", &hip("clang-22", "gfx90a", "-g")).ok().contains("acc"));
    assert_eq!(function["occupancy"]["limiter"], "vgprs");
    assert!(held("--explain").ok().contains("VGPRs would raise the waves per SIMD"));
    held("--budget registers=200,waves=2,shared=0").ok();
    assert_eq!(held("--budget blocks=8").code, Some(1));
    crate::explain::check_by_pass(&scratch.write("hip.ll", hip("clang-22", "gfx1100", "")), "", 7);

    let fewer = scratch.write("old.ll", opencl("gfx90a", "-g -O1 -Ddouble=float"));
    assert!(regroom(&format!("diff {fewer} {module}")).ok().contains("VGPRs"));
    let page = crate::page::visit(&held("--format html").ok());
    assert!(page["loaded"]["groups"].as_str().unwrap().contains("mixed.cl:26"), "{page}");
}

#[test]
fn spills_a_dynamic_stack_and_dynamic_lds_are_reported() {
    let ir = "target triple = \"amdgcn-amd-amdhsa\"
        define amdgpu_kernel void @tight(ptr addrspace(1) %p, i32 %n) \"amdgpu-num-vgpr\"=\"16\" {
          %array = alloca i32, i32 %n, addrspace(5)
          store volatile i32 1, ptr addrspace(5) %array
          %t = call i32 @llvm.amdgcn.workitem.id.x()
          %at = getelementptr <32 x float>, ptr addrspace(1) %p, i32 %t
          %v = load volatile <32 x float>, ptr addrspace(1) %at
          store volatile <32 x float> %v, ptr addrspace(1) %at
          ret void }
        define amdgpu_kernel void @local(ptr addrspace(3) %p) { store i32 1, ptr addrspace(3) %p\n ret void }";
    let scratch = Scratch::new();
    assert_eq!(check_resources(&scratch.write("m.ll", ir), "gfx90a"), 2);
    let tight = analysed(ir, "--mcpu gfx90a")["resources"].take();
    assert!(tight["vgpr_spills"].as_u64() > Some(0) && tight["dynamic_stack"] == true, "{tight}");
    let text = |function: &str| pipe(REGROOM, &format!("analyze - --mcpu gfx90a --function {function}"), ir).ok();
    assert!(text("tight").contains("dynamic stack") && !text("tight").contains("--dynamic-shared"));
    assert!(!text("local").contains("dynamic stack") && text("local").contains("--dynamic-shared"));
}
