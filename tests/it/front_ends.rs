//! Files as they come.

use crate::common::*;

const SAXPY: &str = "examples/saxpy.ll";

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
    let manifest = "version = 1\ngpu = 'SM_80'\n[[kernel]]\nname = 'collatz'\nsource = 'größe 1.ll'\ngrid = 1\nblock = 32\n\
        args = [{ buffer = 'x' }]\nbuffers.x = { type = 'i32', count = 32, output = true }\n";
    scratch.write("größe 1.ll", utf16(&read("examples/collatz.ll")));
    let results = |bytes: &[u8]| {
        regroom(&format!("experiment run {} --out {}", scratch.write("m.toml", bytes), scratch.path("out"))).ok()
    };
    assert_eq!(results(&utf16(manifest)), results(manifest.as_bytes()));
}

#[test]
fn triples_old_ir_and_bare_mir() {
    let peak = |text: &[u8]| {
        finish(&mut command(REGROOM, "analyze - --format json"), text).json()["functions"][0]["peak"]["units"].take()
    };
    let typed = "define ptx_kernel void @k(i32* %p) { %v = load i32, i32* %p\n %w = mul i32 %v, %v\n store i32 %w, i32* %p\n ret void }";
    for (triple, units) in [
        ("", 3),
        ("nvptx64-nvidia-cuda", 3),
        ("nvptx64-nvidia-nvcl", 3),
        ("nvptx-nvidia-cuda", 2),
        ("nvptx--nvidiacl", 2),
    ] {
        let ir = format!("target triple = \"{triple}\"\n{typed}");
        let scratch = Scratch::new();
        pipe("llvm-as-14", &format!("-o {}", scratch.path("old")), &ir).ok();
        assert_eq!([peak(ir.as_bytes()), peak(&std::fs::read(scratch.path("old")).unwrap())], [units; 2], "{triple}");
    }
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
            "; \"target-cpu\"=\"sm_90\"\ndefine void @f() \"target-cpu\"=\"sm_86\" \"target-features\"=\"{features}\" {{ ret void }}"
        )
    };
    assert!(pipe(REGROOM, "compile - -o -", &ir("+ptx83")).ok().contains(".version 8.3\n.target sm_86"));
    assert!(pipe(REGROOM, "compile - -o -", &ir("+ptx42")).ok().contains(".version 7.1\n.target sm_86"));
}

#[test]
fn other_files_are_told_what_they_are() {
    let ptx = run("llc-22", &format!("{SAXPY} -o -")).ok();
    let host = run("clang-22", "-x c -S -emit-llvm /dev/null -o -").ok();
    let newer = "define float @f() { ret float f0x3DB43958 }";
    let labelled = "define void @f() { unheard_of }\n!0 = !{!\"clang version 24.0.0\"}";
    let cases: [(&str, &[&str]); 7] = [
        ("oops\ndefine ptx_kernel void @k() { ret void }", &["<stdin>:1:1:", "expected top-level entity"]),
        (&ptx, &["is PTX", "-emit-llvm"]),
        (&read("examples/polynomial.cu"), &["is CUDA or HIP source", "--cuda-device-only"]),
        ("__kernel void k() {}", &["is OpenCL source"]),
        (&host, &["host IR", "regroom launches"]),
        (newer, &["<stdin>:1:", "newer than the LLVM 22"]),
        (labelled, &["from LLVM 24"]),
    ];
    for job in ["analyze -", "compile - -o -", "check -"] {
        cases.iter().for_each(|(text, words)| _ = pipe(REGROOM, job, text).fails(2, words));
    }
    regroom(&format!("analyze {REGROOM}")).fails(2, &["is a compiled binary"]);
}

#[test]
fn libdevice_is_asked_for_and_linked() {
    let ir = "declare float @__nv_powf(float, float)\n\
        define ptx_kernel void @k(ptr %p, float %x) { %y = call float @__nv_powf(float %x, float %x)\n store float %y, ptr %p\n ret void }";
    for job in ["analyze -", "compile - -o -", "check -"] {
        let run = pipe(REGROOM, &format!("{job} --mcpu 80"), ir);
        assert!((run.stdout + &run.stderr).contains("--link libdevice.10.bc"), "{job}");
    }
    let link = format!("--mcpu 80 --link {}", nvidia().join("nvvm/libdevice/libdevice.10.bc").display());
    pipe(REGROOM, &format!("check - {link}"), ir).ok();
    let ptx = pipe(REGROOM, &format!("compile - -o - {link}"), ir).ok();
    assert!(
        !ptx.contains("call") && !ptx.contains(".func") && PtxasReport::of(&ptx, "k").figure("registers") > 0,
        "{ptx}"
    );
    pipe(REGROOM, "analyze - --link tests/cases/amdgpu/cf_single_if.ll", ir).fails(2, &["is for `amdgcn"]);
}

#[test]
fn libraries_link_in_any_order_and_override_weak_definitions() {
    let scratch = Scratch::new();
    let hooks = scratch.write(
        "hooks.ll",
        "@set = addrspace(1) externally_initialized constant i32 0\ndefine i32 @weak() { ret i32 222 }\n\
        define i32 @needed() { %v = load i32, ptr addrspace(1) @set\n ret i32 %v }\ndefine void @unused() { ret void }",
    );
    let user =
        scratch.write("user.ll", "declare i32 @needed()\ndefine i32 @g() { %v = call i32 @needed()\n ret i32 %v }");
    let ir = "define weak i32 @weak() { ret i32 111 }\ndeclare i32 @g()\ndefine i32 @f() { %v = call i32 @g()\n ret i32 %v }";
    for [first, second] in [[&hooks, &user], [&user, &hooks]] {
        let ptx = pipe(REGROOM, &format!("compile - -o - --link {first} --link {second}"), ir).ok();
        assert!(
            ptx.contains("222")
                && ptx.contains(".visible .global")
                && !["111", ".extern", "unused"].iter().any(|word| ptx.contains(word)),
            "{ptx}"
        );
    }
}

#[test]
fn opencl_and_rust_kernels() {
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

#[test]
fn the_flags_that_a_module_needs_are_named() {
    let module = |call: &str| format!("define ptx_kernel void @k(ptr addrspace(3) %p) {{ {call}\n ret void }}");
    for (call, given, needed) in [
        ("call void @llvm.nvvm.cp.async.commit.group()", "", "--mcpu sm_80"),
        ("call void @llvm.nvvm.wgmma.fence.sync.aligned()", "--mcpu sm_90", "--mcpu sm_90a"),
        ("call void @llvm.nvvm.fence.proxy.tensormap_generic.release.gpu()", "--mcpu sm_90", "-- -mattr=+ptx83"),
    ] {
        for job in ["analyze -", "compile - -o -"] {
            pipe(REGROOM, &format!("{job} {given}"), &module(call)).fails(2, &[needed]);
            let kept = if needed.contains("--mcpu") { "" } else { given };
            pipe(REGROOM, &format!("{job} {kept} {needed}"), &module(call)).ok();
        }
    }
    // Only ptxas reads inline assembly.
    for (code, given, needed) in [
        ("wgmma.fence.sync.aligned;", "--mcpu sm_90", "--mcpu sm_90a"),
        ("cp.async.commit_group;", "--mcpu sm_75", "--mcpu sm_80"),
        ("fence.proxy.tensormap::generic.release.gpu;", "--mcpu sm_90", "-mattr=+ptx83"),
    ] {
        let ir = module(&format!("call void asm sideeffect \"{code}\", \"\"()"));
        let warning = pipe(REGROOM, &format!("analyze - {given}"), &ir).stderr;
        assert!(warning.contains(needed), "{warning}");
    }
}

#[test]
fn ir_that_is_too_new_is_told_so_whatever_the_token() {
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
fn the_verifiers_reason_is_kept() {
    let ir = "define i32 @f() { %a = add i32 %b, 1\n %b = add i32 %a, 1\n ret i32 %b }";
    for job in ["analyze -", "compile - -o -", "check -", "analyze - --llc llc-19"] {
        pipe(REGROOM, job, ir).fails(2, &["does not dominate all uses"]);
    }
}
