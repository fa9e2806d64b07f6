//! These tests give regroom files as they come: from any front end, in any encoding, and of the wrong kind.

use crate::common::*;

const SAXPY: &str = "examples/saxpy.ll";

/// Returns the text as Windows would save it: in UTF-16, with a byte-order mark and CRLF line ends.
pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn encodings_paths_and_spellings_change_nothing() {
    let scratch = Scratch::new();
    let mir = run("llc-22", &format!("-mcpu=sm_80 -stop-after=stack-frame-layout {SAXPY} -o -")).ok();
    for text in [read(SAXPY), mir] {
        let results = |bytes: &[u8], gpu: &str| {
            let path = scratch.write("a file, größe.txt", bytes);
            ["analyze --explain", "compile -o -"]
                .map(|job| regroom(&format!("{job} '{path}' --mcpu {gpu} --ptxas none")).ok())
        };
        let expected = results(text.as_bytes(), "sm_80");
        assert_eq!(results(text.replace('\n', "\r\n").as_bytes(), "SM_80"), expected);
        assert_eq!(results(format!("\u{feff}{text}").as_bytes(), "80"), expected);
        assert_eq!(results(&utf16(&text), "sm_80"), expected);
    }

    let manifest = "version = 1
        gpu = 'SM_80'
        [[kernel]]
        name = 'collatz'
        source = 'größe 1.ll'
        grid = 1
        block = 32
        args = [{ buffer = 'x' }]
        buffers.x = { type = 'i32', count = 32, output = true }\n";
    scratch.write("größe 1.ll", utf16(&read("examples/collatz.ll")));
    let results = |bytes: &[u8]| {
        regroom(&format!("experiment run {} --out {}", scratch.write("m.toml", bytes), scratch.path("out"))).ok()
    };
    assert_eq!(results(&utf16(manifest)), results(manifest.as_bytes()));
}

#[test]
fn utf16_without_a_mark_is_told_what_it_is() {
    let scratch = Scratch::new();
    let unmarked = &utf16(&read(SAXPY))[2..];
    let path = scratch.write("unmarked", unmarked);
    let advice = "seems to be UTF-16 without a byte-order mark; save it as UTF-8";

    regroom(&format!("analyze {path}")).fails(2, &[&path, advice]);
    finish(&mut command(REGROOM, "compile - -o -"), unmarked).fails(2, &[advice]);
    regroom(&format!("experiment prepare {path} --out {}", scratch.path("out"))).fails(2, &[&path, advice]);

    let as_response_file = regroom(&format!("llc @{path}"));
    assert!(as_response_file.code != Some(0) && as_response_file.stderr.contains(advice), "{as_response_file:?}");
}

/// Returns the peak of the first function in a module of any kind.
fn peak(module: &[u8]) -> u64 {
    let report = finish(&mut command(REGROOM, "analyze - --format json"), module).json();
    report["functions"][0]["peak"]["units"].as_u64().unwrap()
}

#[test]
fn triples_and_old_ir_needs_older_llvm() {
    let scratch = Scratch::new();
    let bitcode = scratch.path("old");
    let typed_pointers = "define ptx_kernel void @k(i32* %p) {
          %v = load i32, i32* %p
          %w = mul i32 %v, %v
          store i32 %w, i32* %p
          ret void
        }";
    for (triple, units) in [
        ("", 3),
        ("nvptx64-nvidia-cuda", 3),
        ("nvptx64-nvidia-nvcl", 3),
        ("nvptx-nvidia-cuda", 2),
        ("nvptx--nvidiacl", 2),
    ] {
        let ir = format!("target triple = \"{triple}\"\n{typed_pointers}");
        assert_eq!(peak(ir.as_bytes()), units, "{triple}");
        pipe("llvm-as-14", &format!("-o {bitcode}"), &ir).ok();
        assert_eq!(peak(&std::fs::read(&bitcode).unwrap()), units, "{triple}");
    }
}

#[test]
fn mir_without_its_ir() {
    let mir = read("mir-fixtures/loops.22.stack-frame-layout.mir");
    let bare = &mir[mir.find("---\nname:").unwrap()..];
    assert_eq!(peak(bare.as_bytes()), peak(mir.as_bytes()));
    assert!(pipe(REGROOM, "analyze - --explain --annotate", bare).ok().contains("bb.0:"));
    pipe(REGROOM, "compile - -o -", bare).fails(2, &["no IR section"]);
}

#[test]
fn the_gpu_comes_from_the_ir_with_a_version_that_fits() {
    let ir = |features: &str| {
        format!(
            r#"; "target-cpu"="sm_90"
            define void @f() "target-cpu"="sm_86" "target-features"="{features}" {{ ret void }}"#
        )
    };
    assert!(pipe(REGROOM, "compile - -o -", &ir("+ptx83")).ok().contains(".version 8.3\n.target sm_86"));
    assert!(pipe(REGROOM, "compile - -o -", &ir("+ptx42")).ok().contains(".version 7.1\n.target sm_86"));
}

#[test]
fn other_files_are_told_what_they_are_needs_clang() {
    let ptx = run("llc-22", &format!("{SAXPY} -o -")).ok();
    let dumped = format!("Fatbin ptx code:\n================\narch = sm_80\n{ptx}");
    let host = run("clang-22", "-x c -S -emit-llvm /dev/null -o -").ok();
    let newer = "define float @f() { ret float f0x3DB43958 }";
    let labelled = "define void @f() { unheard_of }\n!0 = !{!\"clang version 24.0.0\"}";
    let cases: [(&str, &[&str]); 7] = [
        ("oops\ndefine ptx_kernel void @k() { ret void }", &["<stdin>:1:1:", "expected top-level entity"]),
        (&dumped, &["is PTX with other text", "-xptx"]),
        (&read("examples/polynomial.cu"), &["is CUDA or HIP source", "--cuda-device-only"]),
        ("__kernel void k() {}", &["is OpenCL source"]),
        (&host, &["host IR", "regroom launches"]),
        (newer, &["<stdin>:1:", "newer than the LLVM 22"]),
        (labelled, &["from LLVM 24"]),
    ];
    for job in ["analyze -", "compile - -o -", "check -"] {
        for (text, words) in cases {
            pipe(REGROOM, job, text).fails(2, words);
        }
    }
    pipe(REGROOM, "check -", &ptx).fails(2, &["is PTX", "only `analyze`"]);
    regroom(&format!("compile {REGROOM} -o -")).fails(2, &["is a compiled binary"]);
}

#[test]
fn libdevice_is_asked_for_and_linked_needs_ptxas() {
    let ir = "declare float @__nv_powf(float, float)
        define ptx_kernel void @k(ptr %p, float %x) {
          %y = call float @__nv_powf(float %x, float %x)
          store float %y, ptr %p
          ret void
        }";
    for job in ["analyze -", "compile - -o -", "check -"] {
        let run = pipe(REGROOM, &format!("{job} --mcpu 80"), ir);
        assert!((run.stdout + &run.stderr).contains("--link libdevice.10.bc"), "{job}");
    }

    let link = format!("--mcpu 80 --link {}", nvidia().join("nvvm/libdevice/libdevice.10.bc").display());
    pipe(REGROOM, &format!("check - {link}"), ir).ok();
    let ptx = pipe(REGROOM, &format!("compile - -o - {link}"), ir).ok();
    assert!(!ptx.contains("call") && !ptx.contains(".func"), "{ptx}");
    assert!(PtxasReport::of(&ptx, "k").figure("registers") > 0);
    pipe(REGROOM, "analyze - --link tests/cases/amdgpu/cf_single_if.ll", ir).fails(2, &["is for `amdgcn"]);
}

#[test]
fn libraries_link_in_any_order_and_override_weak_definitions() {
    let scratch = Scratch::new();
    let hooks = scratch.write(
        "hooks.ll",
        "@set = addrspace(1) externally_initialized constant i32 0
        define i32 @weak() { ret i32 222 }
        define i32 @needed() { %v = load i32, ptr addrspace(1) @set\n ret i32 %v }
        define void @unused() { ret void }",
    );
    let user =
        scratch.write("user.ll", "declare i32 @needed()\ndefine i32 @g() { %v = call i32 @needed()\n ret i32 %v }");
    let ir = "define weak i32 @weak() { ret i32 111 }
        declare i32 @g()
        define i32 @f() { %v = call i32 @g()\n ret i32 %v }";

    for [first, second] in [[&hooks, &user], [&user, &hooks]] {
        let ptx = pipe(REGROOM, &format!("compile - -o - --link {first} --link {second}"), ir).ok();
        assert!(ptx.contains("222") && ptx.contains(".visible .global"), "{ptx}");
        for absent in ["111", ".extern", "unused"] {
            assert!(!ptx.contains(absent), "{ptx}");
        }
    }
}

#[test]
fn opencl_and_rust_kernels_needs_clang() {
    let opencl = pipe(
        "clang-22",
        "-x cl -target nvptx64-nvidia-nvcl -march=sm_80 -O2 -S -emit-llvm - -o -",
        "kernel void twice(global int *p) { p[0] *= 2; }",
    );
    let rust = r#"#![feature(no_core, lang_items, abi_ptx)] #![no_core] #![allow(internal_features)]
        #[lang = "pointee_sized"] trait PointeeSized {} #[lang = "meta_sized"] trait MetaSized: PointeeSized {}
        #[lang = "sized"] trait Sized: MetaSized {} #[lang = "copy"] trait Copy {}
        #[unsafe(no_mangle)] pub extern "ptx-kernel" fn twice(p: &mut i32) { *p = 2; }"#;
    // Without `core`, rustc needs no library for the target; the variable allows its unstable kernel ABI.
    let mut rustc =
        command("rustc", "- --target nvptx64-nvidia-cuda -C target-cpu=sm_80 -O --crate-type lib --emit llvm-ir -o -");
    for ir in [opencl, finish(rustc.env("RUSTC_BOOTSTRAP", "1"), rust.as_bytes())] {
        let report = pipe(REGROOM, "analyze - --function twice --format json", &ir.ok()).json();
        assert!(report["gpu"] == "sm_80" && report["functions"][0]["ptxas"]["registers"].is_number(), "{report}");
    }
}

#[test]
fn source_names_may_leave_out_abi_tags_and_parameters() {
    let case = "tests/cases/accepted/source_names.ll";
    let ptx = regroom(&format!("compile {case} --function poly --shared poly::tile=512 -o -")).ok();
    assert!(ptx.contains("4tile[512]"));
}

fn kernel_with(call: &str) -> String {
    format!("define ptx_kernel void @k(ptr addrspace(3) %p) {{ {call}\n ret void }}")
}

#[test]
fn the_flags_that_a_module_needs_are_named() {
    for (call, given, needed) in [
        ("call void @llvm.nvvm.cp.async.commit.group()", "", "--mcpu sm_80"),
        ("call void @llvm.nvvm.wgmma.fence.sync.aligned()", "--mcpu sm_90", "--mcpu sm_90a"),
        ("call void @llvm.nvvm.fence.proxy.tensormap_generic.release.gpu()", "--mcpu sm_90", "-- -mattr=+ptx83"),
    ] {
        for job in ["analyze -", "compile - -o -"] {
            pipe(REGROOM, &format!("{job} {given}"), &kernel_with(call)).fails(2, &[needed]);
            let kept = if needed.contains("--mcpu") { "" } else { given };
            pipe(REGROOM, &format!("{job} {kept} {needed}"), &kernel_with(call)).ok();
        }
    }
}

/// Only ptxas reads inline assembly, so the advice comes from its refusal.
#[test]
fn the_flags_that_inline_assembly_needs_are_named_needs_ptxas() {
    for (code, given, needed) in [
        ("wgmma.fence.sync.aligned;", "--mcpu sm_90", "--mcpu sm_90a"),
        ("cp.async.commit_group;", "--mcpu sm_75", "--mcpu sm_80"),
        ("fence.proxy.tensormap::generic.release.gpu;", "--mcpu sm_90", "-mattr=+ptx83"),
    ] {
        let ir = kernel_with(&format!("call void asm sideeffect \"{code}\", \"\"()"));
        let warning = pipe(REGROOM, &format!("analyze - {given}"), &ir).stderr;
        assert!(warning.contains(needed), "{warning}");
    }
}

#[test]
fn ir_that_is_too_new_is_told_so_whatever_the_token_needs_older_llvm() {
    let parameters: String = (0..40).map(|index| format!("i32 %number{index}, ")).collect();
    let attributed = format!("define ptx_kernel void @k({parameters}ptr captures(none) %p) {{ ret void }}");
    pipe(REGROOM, "analyze - --llc llc-19", &attributed).fails(2, &["newer than the LLVM 19", "Use llc 22"]);
    let future = format!("; ModuleID = 'm'\n{}", attributed.replace("captures(none)", "unheard_of"));
    for job in ["analyze -", "check -"] {
        pipe(REGROOM, job, &future).fails(2, &["newer than the LLVM 22"]);
    }

    // llc takes an intrinsic that it does not know for a function of another module.
    let calling = |name: &str| {
        format!("declare void @{name}(i32)\ndefine ptx_kernel void @k() {{ call void @{name}(i32 0)\n ret void }}")
    };
    for job in ["analyze -", "compile - -o -"] {
        for (llc, intrinsic) in [("llc-19", "llvm.nvvm.barrier.cta.sync.all"), ("llc-22", "llvm.nvvm.unheard.of")] {
            let warning = pipe(REGROOM, &format!("{job} --llc {llc}"), &calling(intrinsic)).stderr;
            assert!(warning.contains("is newer than the llc") && warning.contains(intrinsic), "{warning}");
        }
    }
    assert_eq!(pipe(REGROOM, "check -", &calling("llvm.nvvm.unheard.of")).code, Some(1));
}

#[test]
fn the_verifiers_reason_is_kept_needs_older_llvm() {
    let ir = "define i32 @f() { %a = add i32 %b, 1\n %b = add i32 %a, 1\n ret i32 %b }";
    for job in ["analyze -", "compile - -o -", "check -", "analyze - --llc llc-19"] {
        pipe(REGROOM, job, ir).fails(2, &["does not dominate all uses"]);
    }
}
