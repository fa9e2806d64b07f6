//! These tests move AMD kernels' spills to LDS, and hold the result against what LLVM's own tools read in it.
//!
//! `tools/bench/spills_to_lds.py` runs the same kernels in an emulator.

use serde_json::Value;

use crate::common::*;

fn hip(name: &str, gpu: &str) -> String {
    let device = format!("-x hip --cuda-device-only --offload-arch={gpu} -nogpuinc -nogpulib -O2 -gline-tables-only");
    run("clang-22", &format!("{device} -S -emit-llvm tests/cases/amdgpu/{name}.hip -o -")).ok()
}

/// Returns a kernel that holds `values` words at once. `more` comes among its instructions.
fn crowded(name: &str, values: usize, attributes: &str, more: &str) -> String {
    let loads = (0..values).map(|k| format!("%v{k} = load volatile i32, ptr addrspace(1) %p\n"));
    let stores = (0..values).map(|k| format!("store volatile i32 %v{k}, ptr addrspace(1) %p\n"));
    let (loads, stores) = (String::from_iter(loads), String::from_iter(stores));
    format!(
        "define amdgpu_kernel void @{name}(ptr addrspace(1) %p) \"amdgpu-agpr-alloc\"=\"0\" {attributes} {{\n{loads}{more}\n{stores}ret void }}\n"
    )
}

const TRIPLE: &str = "target triple = \"amdgcn-amd-amdhsa\"\n";
const EIGHT_WAVES: &str = r#""amdgpu-flat-work-group-size"="256,256" "amdgpu-waves-per-eu"="8""#;

pub fn one_crowded_and_one_light() -> String {
    let attributes = r#""amdgpu-flat-work-group-size"="1,256" "amdgpu-waves-per-eu"="8""#;
    [TRIPLE, &crowded("k", 66, attributes, ""), &crowded("light", 2, attributes, "")].concat()
}

struct Moved {
    assembly: String,
    said: String,
    table: Value,
    /// What llvm-readelf finds in the object that llvm-mc makes of the assembly.
    notes: String,
}

impl Moved {
    fn new(ir: &str, gpu: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        let (table, object) = (scratch.path("table.json"), scratch.path("k.o"));
        let compiled = pipe(REGROOM, &format!("compile - -o - --no-spills --mcpu {gpu} --table {table} {flags}"), ir);
        let said = compiled.stderr.clone();
        let assembly = compiled.ok();
        pipe("llvm-mc-22", &format!("-triple=amdgcn-amd-amdhsa -mcpu={gpu} -filetype=obj -o {object}"), &assembly).ok();
        Self {
            assembly,
            said,
            table: read_json(table),
            notes: run("llvm-readelf-22", &format!("--notes {object}")).ok(),
        }
    }

    fn figure(&self, kernel: &str, key: &str) -> u32 {
        let is_own = |entry: &&str| entry.contains(&format!(" {kernel}.kd\n"));
        between(self.notes.split("\n  - ").find(is_own).unwrap(), &format!(".{key}:"), "\n").trim().parse().unwrap()
    }

    fn outcome(&self, kernel: &str) -> &Value {
        &array(&self.table["kernels"]).iter().find(|own| own["name"] == kernel).unwrap()["spills_in_lds"]
    }

    /// Asserts that the assembly is llc's own, and that the reason has these words.
    #[track_caller]
    fn is_left_alone(&self, ir: &str, gpu: &str, reason: &str) {
        assert!(self.said.contains("is left alone") && self.said.contains(reason), "{}", self.said);
        assert_eq!(self.assembly, pipe("llc-22", &format!("-mcpu={gpu}"), ir).ok());
    }
}

fn code_of<'a>(assembly: &'a str, kernel: &str) -> &'a str {
    between(assembly, &format!("\n{kernel}:"), "s_endpgm")
}

#[test]
fn the_cases_spills_all_move_and_its_waves_stay_needs_clang() {
    for gpu in ["gfx90a", "gfx942"] {
        let moved = Moved::new(&hip("spill_to_lds", gpu), gpu, "");
        let keys = ["private_segment_fixed_size", "vgpr_spill_count", "group_segment_fixed_size", "vgpr_count"];
        assert_eq!(keys.map(|key| moved.figure("horner", key)), [0, 0, 8192, 64]);
        assert!(moved.said.contains("scratch 36 → 0 bytes, still 8 waves per SIMD"), "{}", moved.said);
        assert!(moved.assembly.contains("; Occupancy: 8") && !moved.assembly.contains("Folded"));
        assert_eq!(moved.table["globals"][0]["bytes"], 8192);
    }
}

#[test]
fn explain_says_that_idle_lds_would_hold_the_spills_needs_clang() {
    let ir = hip("spill_to_lds", "gfx90a");
    let text = pipe(REGROOM, "analyze - --explain", &ir).ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("8 VGPRs") && text.contains("8192 bytes of idle LDS at 8 waves per SIMD"), "{text}");

    for (flags, is_tried) in [("", true), ("--no-trials", false)] {
        let kernel = analysed(&ir, &format!("--explain {flags}"));
        let cure = array(&kernel["verdict"][0]["cures"]).iter().find(|cure| cure["kind"] == "no-spills").unwrap();
        assert!(cure["bytes"] == 8192 && (cure["tried"]["stack_frame"] == 0) == is_tried, "{cure}");
    }
}

#[test]
fn explain_does_not_advise_a_move_that_is_refused_or_has_no_room() {
    let cures =
        |ir: String| analysed(&format!("{TRIPLE}{ir}"), "--mcpu gfx90a --explain")["verdict"][0]["cures"].to_string();
    assert!(cures(crowded("k", 66, EIGHT_WAVES, "")).contains("no-spills"));
    assert!(!cures(crowded("k", 66, EIGHT_WAVES, r#"call void asm sideeffect ".long 0", ""()"#)).contains("no-spills"));
    let full = format!(
        "@own = addrspace(3) global [8192 x i8] poison\n{}",
        crowded("k", 66, EIGHT_WAVES, "store volatile i32 0, ptr addrspace(3) @own")
    );
    assert!(!cures(full).contains("no-spills"));
}

#[test]
fn spills_move_beside_calls_arrays_lds_and_m0_needs_clang() {
    let moved = Moved::new(&hip("hard_spills", "gfx1100"), "gfx1100", "--dynamic-shared 1024");
    assert!(!moved.said.contains("warning"), "{}", moved.said);
    for kernel in array(&moved.table["kernels"]) {
        let (name, outcome) = (kernel["name"].as_str().unwrap(), &kernel["spills_in_lds"]);
        assert!(outcome["moved_words"].as_u64().unwrap() > 0, "{name}");
        assert_eq!(outcome["after"]["scratch"], moved.figure(name, "private_segment_fixed_size"), "{name}");
        // 16 groups of 256 threads share 128 KiB, and twice as many of 128 threads.
        let most = [("plain", 8192), ("small", 4096)].iter().find(|own| own.0 == name).map_or(16384, |own| own.1);
        assert!(moved.figure(name, "group_segment_fixed_size") + 1024 <= most, "{name}");
    }
    for name in ["own_lds", "dynamic_lds", "calls", "uses_m0"] {
        assert_eq!(moved.figure(name, "private_segment_fixed_size"), 0, "{name}");
    }
    assert_eq!(moved.figure("own_array", "private_segment_fixed_size"), 32);
    let with_callee = moved.outcome("callee_has_frame");
    assert_eq!(with_callee["after"]["scratch"], with_callee["before"]["scratch"]);
}

#[test]
fn a_kernels_own_arrays_stay_and_other_kernels_are_llcs() {
    let own = "store volatile i32 7, ptr addrspace(3) @own";
    let kernels = [crowded("k", 140, EIGHT_WAVES, own), crowded("other", 66, EIGHT_WAVES, own)].concat();
    let ir = format!("{TRIPLE}@own = addrspace(3) global [100 x i32] poison\n{kernels}");
    for gpu in ["gfx906", "gfx908", "gfx90a"] {
        let ir =
            if gpu == "gfx90a" { ir.clone() } else { ir.replace(r#"eu"="8""#, r#"eu"="4" "amdgpu-num-vgpr"="64""#) };
        let moved = Moved::new(&ir, gpu, "--function k");
        assert!(code_of(&moved.assembly, "k").contains("s_add_u32 m0, s"), "{gpu}: {}", moved.said);
        assert!(code_of(&moved.assembly, "k").contains(", 400 "));
        let straight = pipe("llc-22", &format!("-mcpu={gpu}"), &ir).ok();
        assert_eq!(code_of(&moved.assembly, "other"), code_of(&straight, "other"));
    }
}

#[test]
fn every_size_of_group_keeps_its_waves_unless_a_block_is_promised() {
    // At 4 waves per SIMD, 8 groups of 128 threads share 64 KiB, and a row for 1024 threads takes 4 KiB.
    let ir = format!("{TRIPLE}{}", crowded("k", 136, "", ""));
    let free = Moved::new(&ir, "gfx90a", "");
    assert_eq!(
        [free.figure("k", "group_segment_fixed_size"), free.figure("k", "max_flat_workgroup_size")],
        [8192, 1024]
    );
    assert!(free.said.contains("--block may make more room"), "{}", free.said);

    let bounded = Moved::new(&ir, "gfx90a", "--block 250");
    let keys = ["private_segment_fixed_size", "max_flat_workgroup_size", "vgpr_count"];
    assert_eq!(keys.map(|key| bounded.figure("k", key)), [0, 250, 128]);
    // The last wave's lanes without a thread have columns too.
    assert_eq!(bounded.outcome("k")["slab_bytes"], 1024 * bounded.outcome("k")["moved_words"].as_u64().unwrap());
}

#[test]
fn dynamic_lds_needs_a_promise_and_keeps_its_room() {
    let uses = "store volatile i32 7, ptr addrspace(3) @dynamic";
    let declared = format!("{TRIPLE}@dynamic = external addrspace(3) global [0 x i32], align 16\n");
    let ir = format!("{declared}{}", crowded("k", 72, EIGHT_WAVES, uses));
    Moved::new(&ir, "gfx90a", "").is_left_alone(&ir, "gfx90a", "--dynamic-shared");
    Moved::new(&ir, "gfx90a", "--dynamic-shared 8192").is_left_alone(&ir, "gfx90a", "holds none of its spills");
    Moved::new(&ir, "gfx90a", "--dynamic-shared 65536").is_left_alone(&ir, "gfx90a", "holds none of its spills");
    let moved = Moved::new(&ir, "gfx90a", "--dynamic-shared 5000");
    assert_eq!(moved.figure("k", "group_segment_fixed_size"), 3072);
    assert!(code_of(&moved.assembly, "k").contains("0xc00"), "the dynamic array has not moved behind the slab");

    let instances = [crowded("_Z1kILi1EEvPi", 72, EIGHT_WAVES, ""), crowded("_Z1kILi2EEvPi", 2, EIGHT_WAVES, uses)];
    let by_size = "%n = call i32 @llvm.amdgcn.groupstaticsize()\nstore volatile i32 %n, ptr addrspace(1) %p";
    for kernels in [instances.concat(), crowded("k", 72, EIGHT_WAVES, by_size)] {
        let ir = format!("{declared}{kernels}");
        Moved::new(&ir, "gfx90a", "").is_left_alone(&ir, "gfx90a", "--dynamic-shared");
    }
}

#[test]
fn what_cannot_be_proved_is_left_alone_with_the_reason() {
    let callee = crowded("f", 300, "noinline norecurse", "").replace("amdgpu_kernel", "internal");
    for (kernels, reason) in [
        (crowded("k", 72, EIGHT_WAVES, "call void %q()").replace("%p) ", "%p, ptr %q) "), "code that is not known"),
        (
            crowded(
                "k",
                72,
                &format!(r#"{EIGHT_WAVES} "frame-pointer"="all""#),
                r#"call void asm sideeffect "s_nop 0", ""()"#,
            ),
            "in a register",
        ),
        (crowded("k", 72, EIGHT_WAVES, "store volatile i32 1, ptr addrspace(3) null"), "does not declare"),
        (callee + &crowded("k", 0, "", "call void @f(ptr addrspace(1) %p)"), "in the frame of `f`"),
    ] {
        let ir = format!("{TRIPLE}{kernels}");
        Moved::new(&ir, "gfx942", "").is_left_alone(&ir, "gfx942", reason);
    }
}

#[test]
fn scratch_keeps_its_size_if_anything_lies_behind_the_frame() {
    let grows = "%a = alloca i32, i32 %v0, addrspace(5)\nstore volatile i32 1, ptr addrspace(5) %a";
    let callee = "define void @f([40 x i32] %ignored) noinline norecurse { ret void }\n";
    for more in [grows, "call void @f([40 x i32] zeroinitializer)"] {
        let ir = format!("{TRIPLE}{callee}{}", crowded("k", 70, EIGHT_WAVES, more));
        let straight = pipe("llc-22", "-mcpu=gfx942", &ir).ok();
        let scratch: u32 = between(&straight, ".private_segment_fixed_size: ", "\n").parse().unwrap();
        assert_eq!(Moved::new(&ir, "gfx942", "").figure("k", "private_segment_fixed_size"), scratch, "{more}");
    }
}

#[test]
fn preloaded_arguments_keep_their_header() {
    let ir = format!("{TRIPLE}{}", crowded("k", 66, EIGHT_WAVES, "").replacen("%p)", "inreg %p)", 1));
    let moved = Moved::new(&ir, "gfx942", "");
    assert_eq!(moved.figure("k", "private_segment_fixed_size"), 0, "{}", moved.said);
    let (header, rest) = code_of(&moved.assembly, "k").split_once(".p2align\t8").unwrap();
    assert!(!header.contains("regroom") && rest.contains("regroom: prologue"));
}

#[test]
fn the_stand_in_for_llc_writes_an_object_by_a_flag_or_by_the_settings() {
    let scratch = Scratch::new();
    let input = scratch.write("k.ll", format!("{TRIPLE}{}", crowded("k", 66, EIGHT_WAVES, "")));
    let settings = scratch.write("regroom.toml", "version = 1\ngoal = 'no-spills'\n");
    let object = scratch.path("k.o");
    for (gpu, flags) in [
        ("gfx90a -mattr=+xnack", "--regroom-no-spills".to_owned()),
        ("gfx942 -asm-verbose=false", format!("--regroom-config={settings}")),
    ] {
        regroom(&format!("llc -mcpu={gpu} -filetype=obj {input} -o {object} {flags}")).ok();
        let notes = run("llvm-readelf-22", &format!("--notes {object}")).ok();
        assert!(notes.contains(".private_segment_fixed_size: 0\n"), "{gpu}");
        regroom(&format!("analyze {object} --config {settings} --require-applied")).ok();
        assert_eq!(notes.contains("xnack+"), gpu.contains("xnack"));
        assert!(run("llvm-objdump-22", &format!("-d {object}")).ok().contains("ds_read_addtid_b32"));
    }

    run("llc-22", &format!("-mcpu=gfx90a -filetype=obj {input} -o {object}")).ok();
    assert_eq!(regroom(&format!("analyze {object} --config {settings} --require-applied")).code, Some(1));
}
