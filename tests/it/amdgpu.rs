//! These tests hold AMDGPU's figures against llc's own pressure printer and remarks.

use std::sync::LazyLock;

use regex::Regex;
use regroom::analysis::Analysis;
use regroom::mir::Module;
use regroom::{RegClass, Target};
use serde_json::Value;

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
    let device = format!("-target amdgcn-amd-amdhsa -mcpu={gpu} -nogpulib -O2 -S -emit-llvm");
    run("clang-22", &format!("{device} {flags} {} -o -", case("mixed.cl"))).ok()
}

/// A comparison counts the instructions whose pressure was compared, and those of them that llc overcounts.
#[derive(Default)]
pub struct Comparison {
    pub instructions: usize,
    pub overcounted: usize,
}

/// Compares the pressure at every instruction with what `amdgpu-print-rp` prints.
pub fn compare_pressure(module: &str, gpu: &str) -> Comparison {
    let mir = run("llc-22", &format!("-mcpu={gpu} -stop-after=machine-scheduler {module} -o -")).ok();
    let parsed = Module::parse(&mir).unwrap();
    assert!(parsed.to_string() == mir);

    let printed = print_pressure(&mir, gpu);
    assert_eq!(printed.code, Some(0), "{module} {gpu}: {}", printed.stderr);

    let mut comparison = Comparison::default();
    let mut differing = Vec::new();
    for function in parsed.functions() {
        // llc goes through the functions in an order of its own.
        let listing = between(&printed.stderr, &format!("\nname: {}\n", function.name()), "\n...");
        let rows: Vec<Row<'_>> = listing.lines().filter_map(Row::parse).collect();
        let mut theirs = rows.array_windows().filter(|[_, row, _]| row.is_instruction());

        let analysis = Analysis::new(function, Target::Amdgpu).unwrap();
        for (at, instr) in function.instrs().filter(|(_, instr)| !instr.is_debug()) {
            let [before, row, after] = theirs.next().unwrap();
            assert!(row.instruction.contains(instr.opcode()));
            comparison.instructions += 1;

            // llc's one vector column is the larger of the two vector files.
            let live = analysis.pressure(at);
            let scalar = live.count(RegClass::Sgpr);
            let vector = live.count(RegClass::Vgpr).max(live.count(RegClass::Agpr));
            if scalar == row.scalar && vector == row.vector {
                continue;
            }

            let is_below_llcs = (before.vector.max(after.vector)..row.vector).contains(&vector);
            if row.may_overcount() && scalar == row.scalar && is_below_llcs {
                comparison.overcounted += 1;
            } else {
                differing.push(format!("{module} {gpu} {}: ours {scalar} {vector}, theirs {row:?}", function.name()));
            }
        }
        assert!(theirs.next().is_none());
    }
    assert!(differing.is_empty(), "{} differ: {:#?}", differing.len(), &differing[..differing.len().min(5)]);
    comparison
}

fn print_pressure(mir: &str, gpu: &str) -> Run {
    // llc cannot read its own MIR back as it is, with wave32 or with fences.
    let readable = mir.replace("failedISel:      false", "failedISel:      true");
    let readable = Regex::new(r"(implicit[-a-z ]*\$vcc)_lo").unwrap().replace_all(&readable, "$1");
    let readable = Regex::new(r", mmra !\d+").unwrap().replace_all(&readable, "");
    pipe("llc-22", &format!("-x mir -mcpu={gpu} -run-pass=amdgpu-print-rp -filetype=null"), &readable)
}

/// A row of `amdgpu-print-rp` gives the pressure at an instruction, or between two if it names none.
#[derive(Debug)]
struct Row<'a> {
    scalar: u32,
    vector: u32,
    instruction: &'a str,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        static ROW: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^    (\d+) +(\d+) *(.*)$").unwrap());

        let (_, [scalar, vector, instruction]) = ROW.captures(line)?.extract();
        Some(Self { scalar: scalar.parse().unwrap(), vector: vector.parse().unwrap(), instruction })
    }

    fn is_instruction(&self) -> bool {
        !self.instruction.is_empty() && !self.instruction.starts_with("DBG_")
    }

    /// llc adds up the separate peaks of VGPR and either-file classes, and adds a written half to its live other half.
    fn may_overcount(&self) -> bool {
        self.instruction.contains(":av_") || self.instruction.contains("16:")
    }
}

/// Each pair holds a figure's label in llc's remarks and its key in our report.
const RESOURCES: [(&str, &str); 8] = [
    ("TotalSGPRs", "sgprs"),
    (" VGPRs", "vgprs"),
    ("AGPRs", "agprs"),
    ("[bytes/lane]", "scratch"),
    ("[waves/SIMD]", "occupancy"),
    ("[bytes/block]", "lds"),
    ("VGPRs Spill", "vgpr_spills"),
    ("SGPRs Spill", "sgpr_spills"),
];

/// Compares each function's resources with llc's remarks. Returns the number of functions.
pub fn check_resources(module: &str, gpu: &str) -> usize {
    let llc = run("llc-22", &format!("-mcpu={gpu} -pass-remarks-analysis=kernel-resource-usage {module} -o /dev/null"));
    let remarks: Vec<&str> = llc.stderr.split("Function Name: ").skip(1).collect();
    let report = regroom(&format!("analyze {module} --mcpu {gpu} --format json")).json();

    for remark in &remarks {
        let name = remark.lines().next().unwrap();
        let ours = array(&report["functions"]).iter().find(|function| function["name"] == name).unwrap();
        let is_kernel = ours["kernel"] != false;
        for (label, key) in RESOURCES {
            if let Some(theirs) = remarked_figure(remark, label) {
                assert_eq!(ours["resources"][key], theirs, "{module} {gpu} {key}: {ours}");
            }
            if is_kernel {
                assert!(ours["resources"][key].is_number(), "{module} {gpu} {key}: {ours}");
            }
        }
        if is_kernel {
            assert!(ours["occupancy"]["waves_per_simd"].as_u64() <= ours["resources"]["occupancy"].as_u64());
        }
    }
    remarks.len()
}

/// Returns the figure after `label`, unless it is missing or still an expression.
fn remarked_figure(remark: &str, label: &str) -> Option<u64> {
    let (_, rest) = remark.split_once(&format!("{label}: "))?;
    rest.lines().next()?.parse().ok()
}

#[test]
fn pressure_and_resources_are_llcs_needs_clang() {
    let scratch = Scratch::new();
    for gpu in GPUS {
        let mut modules = vec![
            scratch.write("hip.ll", hip("clang-22", gpu, "-g")),
            scratch.write("cl.ll", opencl(gpu, "")),
            case("cf_if_else_loop.ll"),
        ];
        let has_accumulators = gpu.starts_with("gfx9");
        if has_accumulators {
            modules.push(case("mir_wide_accumulator.ll"));
        }
        if gpu == "gfx1100" {
            modules.push(scratch.write("wave64.ll", opencl(gpu, "-mwavefrontsize64")));
        }

        for module in &modules {
            assert!(compare_pressure(module, gpu).instructions > 10);
            assert!(check_resources(module, gpu) > 0);
        }
    }
}

#[test]
fn allocated_mir_stays_within_its_allocation_needs_clang() {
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

/// A demand describes a kernel by the resources that decide its occupancy.
#[derive(Clone, Copy, Debug)]
struct Demand {
    vgprs: u32,
    sgprs: u32,
    lds: u32,
    threads: u32,
}

impl Demand {
    fn random(rng: &mut fastrand::Rng) -> Self {
        Self {
            vgprs: rng.u32(2..120),
            sgprs: rng.u32(20..100),
            lds: rng.u32(1..256) << rng.u32(..8),
            threads: 32 * rng.u32(1..=16),
        }
    }

    fn to_ir(self, index: usize, features: &str) -> String {
        let Self { vgprs, sgprs, lds, threads } = self;
        let last_vgpr = vgprs - 1;
        format!(
            r#"@a{index} = addrspace(3) global [{lds} x i8] poison, align 1
            define amdgpu_kernel void @k{index}()
                "amdgpu-flat-work-group-size"="{threads},{threads}" "target-features"="{features}" {{
              call void asm sideeffect "", "~{{v{last_vgpr}}},~{{s{sgprs}}}"()
              store volatile i8 0, ptr addrspace(3) @a{index}
              ret void
            }}
            "#
        )
    }
}

/// Returns the report on one kernel for each demand.
fn analyse_demands(demands: &[Demand], gpu: &str, features: &str) -> Vec<Value> {
    let ir: String = demands.iter().enumerate().map(|(index, demand)| demand.to_ir(index, features)).collect();
    let report = pipe(REGROOM, &format!("analyze - --mcpu {gpu} --format json"), &ir).json();
    array(&report["functions"]).to_vec()
}

#[test]
fn our_occupancy_is_llcs_and_the_next_step_is_tight_is_slow() {
    let mut rng = fastrand::Rng::with_seed(7);
    for gpu in GPUS {
        check_occupancy(&mut rng, gpu, "");
    }
    check_occupancy(&mut rng, "gfx1100", "+wavefrontsize64");
    check_occupancy(&mut rng, "gfx1030", "+cumode");
    for gpu in ["gfx1102", "gfx1010", "gfx950"] {
        check_occupancy(&mut rng, gpu, "");
    }
}

/// Returns the bytes in which a GPU allocates LDS, from the ISA manuals of CDNA and RDNA.
fn lds_granule(gpu: &str) -> u32 {
    match gpu {
        "gfx950" => 1280,
        "gfx1030" | "gfx1100" | "gfx1102" => 1024,
        _ => 512,
    }
}

/// Returns llc's occupancy for each demand. llc does not round LDS up to the granule, so it is given whole granules.
fn llcs_occupancy(demands: &[Demand], gpu: &str, features: &str) -> Vec<Value> {
    let round = |demand: &Demand| Demand { lds: demand.lds.next_multiple_of(lds_granule(gpu)), ..*demand };
    let reports = analyse_demands(&Vec::from_iter(demands.iter().map(round)), gpu, features);
    reports.iter().map(|function| function["resources"]["occupancy"].clone()).collect()
}

#[test]
fn lds_is_rounded_up_to_the_granule() {
    // One more group would fit by the bytes, as llc counts, and does not by the granules.
    for (gpu, lds, threads, waves, most) in [
        ("gfx90a", 13000, 256, 4, 12800),
        ("gfx950", 32768, 256, 4, 32000),
        ("gfx1010", 26200, 128, 4, 26112),
        ("gfx1100", 26000, 128, 4, 25600),
    ] {
        let ours = analyse_demands(&[Demand { vgprs: 8, sgprs: 20, lds, threads }], gpu, "").remove(0);
        assert_eq!(ours["resources"]["occupancy"], waves + 1, "{gpu}");
        assert_eq!(ours["occupancy"]["waves_per_simd"], waves, "{gpu}");
        assert_eq!(ours["occupancy"]["next_step"]["most"], most, "{gpu}");
    }
}

fn check_occupancy(rng: &mut fastrand::Rng, gpu: &str, features: &str) {
    let demands: Vec<Demand> = (0..100).map(|_| Demand::random(rng)).collect();
    let mut at_the_step = Vec::new();
    let mut expected = Vec::new();
    let llcs = llcs_occupancy(&demands, gpu, features);
    for ((&demand, ours), llcs) in demands.iter().zip(analyse_demands(&demands, gpu, features)).zip(llcs) {
        let occupancy = &ours["occupancy"];
        assert_eq!(occupancy["waves_per_simd"], llcs, "{gpu} {features} {demand:?}");

        let Some(most) = occupancy["next_step"]["most"].as_u64() else { continue };
        if most == 0 || occupancy["limiter"] == "sgprs" {
            continue;
        }

        // The advised amount must reach the next step, and one more must not.
        for (amount, waves) in
            [(most, &occupancy["next_step"]["waves_per_simd"]), (most + 1, &occupancy["waves_per_simd"])]
        {
            if occupancy["limiter"] == "lds" {
                at_the_step.push(Demand { lds: amount as u32, ..demand });
            } else {
                at_the_step.push(Demand { vgprs: amount as u32, ..demand });
            }
            expected.push(waves.clone());
        }
    }

    let found = llcs_occupancy(&at_the_step, gpu, features);
    assert!(found.len() > 20);
    assert_eq!(found, expected, "{gpu} {features}");
}

#[test]
fn a_kernels_lds_includes_its_callees_needs_clang() {
    let tiled = hip("clang-22", "gfx942", "");
    assert_eq!(analysed(&tiled, "--function tiled")["resources"]["lds"], 1536);
    assert_eq!(analysed(&tiled, "--function other")["resources"]["lds"], 512);
}

#[test]
fn the_cases_stated_answers() {
    let wide = analysed(&read(case("mir_wide_accumulator.ll")), "--function accumulate --mcpu GFX908");
    assert_eq!(wide["peak"]["agprs"], 16);
    assert_eq!(wide["resources"]["agprs"], 16);

    for name in ["cf_single_if.ll", "cf_if_else_loop.ll", "lds_resize.ll"] {
        let expected = run("llc-22", &format!("-mcpu=gfx90a {} -o -", case(name))).ok();
        assert_eq!(regroom(&format!("compile {} --mcpu gfx90a -o - --table /dev/null", case(name))).ok(), expected);
    }

    let module = case("cf_single_if.ll");
    regroom(&format!("analyze {module}")).fails(2, &["--mcpu gfx"]);
    regroom(&format!("analyze {module} --mcpu sm_80")).fails(2, &["sm_80 cannot run"]);
    regroom(&format!("compile {module} --mcpu gfx90a --auto -o -"))
        .fails(1, &["--no-spills is the one goal on AMDGPU"]);
}

#[test]
fn lds_goes_through_the_side_table() {
    let scratch = Scratch::new();
    let module = case("lds_resize.ll");
    let compile = |flags: &str| regroom(&format!("compile {module} --mcpu gfx1030 {flags}"));
    let lds =
        |flags: &str| compile(&format!("-o /dev/null --table - {flags}")).json()["kernels"][0]["static_shared"].take();
    assert_eq!([lds(""), lds("--shared pool=4096"), lds("--shared pool=8*threads --block 64")], [1088, 4160, 576]);

    let edited = scratch.write("edited.ll", read(&module).replace("[1024 x i8]", "[4096 x i8]"));
    assert_eq!(compile("--shared pool=4096 -o -").ok(), run("llc-22", &format!("-mcpu=gfx1030 {edited} -o -")).ok());
    assert!(compile("--shared pool=8*threads --block 64 -o -").ok().contains(".max_flat_workgroup_size: 64"));
    compile("--shared pool=cancel -o -").fails(1, &["`both` still uses it"]);
    compile("--shared pool=64K -o -").fails(1, &["too much LDS", "65536"]);

    let additions = "
        @spare = addrspace(3) global [4 x i32] poison
        @fixed = addrspace(3) global [9 x i32] poison
        define amdgpu_kernel void @last() {
          store i32 0, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @fixed, i32 8)
          ret void
        }";
    let spare = read(&module) + additions;
    let table = pipe(REGROOM, "compile - --mcpu gfx908 --shared spare=cancel -o /dev/null --table -", &spare).json();
    assert_eq!(table["globals"][0]["state"], "cancelled");
    pipe(REGROOM, "compile - --mcpu gfx908 --shared fixed=32 -o -", &spare).fails(1, &["bytes 32 to 35"]);

    let ours = scratch.path("ours.o");
    let theirs = scratch.path("theirs.o");
    regroom(&format!("llc -mcpu=gfx90a -filetype=obj {module} -o {ours} --regroom-shared pool=4096")).ok();
    run("llc-22", &format!("-mcpu=gfx90a -filetype=obj {edited} -o {theirs}")).ok();
    assert!(std::fs::read(ours).unwrap() == std::fs::read(theirs).unwrap());
}

/// Returns the IR as a JIT would print it after emitting code. llc embeds just that IR in its MIR.
fn lowered(llc: &str, gpu: &str, ir: &str) -> String {
    let mir = pipe(llc, &format!("-mcpu={gpu} -stop-after=finalize-isel -o -"), ir).ok();
    let embedded = mir.lines().skip(1).take_while(|line| *line != "...");
    embedded.map(|line| format!("{}\n", line.get(2..).unwrap_or(""))).collect()
}

#[test]
fn lowered_ir_compiles_as_the_clean_ir_does_needs_older_llvm() {
    for (version, gpu) in [(22, "gfx90a"), (22, "gfx1030"), (22, "gfx1100"), (14, "gfx908"), (14, "gfx1030")] {
        check_lowered(version, gpu, &read(case("cf_single_if.ll")));
        check_lowered(version, gpu, &read(case("cf_if_else_loop.ll")));
        check_lowered(version, gpu, &hip(&format!("clang-{version}"), gpu, ""));
    }
}

/// Has the llc of `version` lower the IR, and checks that regroom compiles the result although llc 22 cannot.
fn check_lowered(version: u32, gpu: &str, clean: &str) {
    let dump = lowered(&format!("llc-{version}"), gpu, clean);
    let mut llc = command("llc-22", &format!("-mcpu={gpu} -o -"));
    let plain = finish(llc.env("LLVM_DISABLE_SYMBOLIZATION", "1"), dump.as_bytes());
    assert!(plain.stderr.contains("Cannot select"), "{version} {gpu}: {}", plain.stderr);

    let checked = pipe(REGROOM, "check -", &dump);
    assert!(checked.code == Some(1) && checked.stdout.contains("printed after code generation"), "{checked:?}");
    pipe(REGROOM, "analyze - --explain", &dump).ok();

    let ours = pipe(REGROOM, "compile - -o -", &dump).ok();
    let expected = pipe("llc-22", &format!("-mcpu={gpu} -o -"), clean).ok();
    if version == 22 {
        assert!(ours == expected, "{gpu}\n{ours}\n{expected}");
    }
    assert_eq!(lds_sizes(&ours), lds_sizes(&expected));
    if clean.contains("@tiled") {
        // The callee's array is at address 0, so the kernel's own starts after its 512 bytes.
        assert!(ours.contains("0x200") || ours.contains("offset:512"), "{ours}");
    }
}

fn lds_sizes(assembly: &str) -> Vec<&str> {
    assembly.lines().filter(|line| line.contains("group_segment_fixed_size")).collect()
}

#[test]
fn a_wrong_wave_size_is_refused_and_an_overriding_gpu_reported() {
    let wave32 = case("cf_lowered_wave32.ll");
    let assembly = regroom(&format!("compile {wave32} --mcpu gfx1030 -o -")).ok();
    for code in ["v_cmpx_gt_u32_e32 5, v0", "s_cbranch_execz", "global_store_dword v1, v0"] {
        assert!(assembly.contains(code), "{assembly}");
    }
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
}

#[test]
fn a_module_that_is_only_half_lowered_is_refused() {
    let wave32 = case("cf_lowered_wave32.ll");
    let half = read(&wave32) + "define void @late(i1 %c) { br i1 %c, label %a, label %a\na: ret void }";
    pipe(REGROOM, "compile - -o - --mcpu gfx1030", &half).fails(1, &["`late` has a branch", "not lowered"]);

    let callee = "@a = addrspace(3) global i32 poison
        define void @late() {
          store volatile i32 1, ptr addrspace(3) @a, !amdgpu.uniform !{}
          ret void
        }";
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
fn explain_by_pass_diff_budgets_and_the_page_needs_chromium() {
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
