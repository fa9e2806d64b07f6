//! These tests cover shared memory that is no global of the IR, and new sizes that the code contradicts.

use crate::common::*;

const CASES: &str = "tests/cases/rewrite";
const GOAL: &str = "--block 128 --max-regs 40";
const TILE: &str = "auto tile = (volatile __attribute__((address_space(3))) float *)(unsigned long)(t * 4);";

/// Returns the IR of the kernel in `dynamic_from_zero.cu`, with another way to its `tile`.
fn kernel_with(preamble: &str, tile: &str, flags: &str) -> String {
    let scratch = Scratch::new();
    let source = read(format!("{CASES}/dynamic_from_zero.cu"));
    assert!(source.contains(TILE));
    let shorthand = "#define SHARED(x) (volatile __attribute__((address_space(3))) float *)(unsigned long)(x)\n";
    cuda_to_ir(&scratch.write("k.cu", format!("{shorthand}{preamble}\n{}", source.replace(TILE, tile))), flags)
}

#[test]
fn nothing_is_put_under_addresses_that_count_from_zero_needs_clang() {
    let in_assembly = r#"float own, *tile = &own; asm volatile("st.shared.f32 [%0+4], 1.0;" :: "r"(t * 4));"#;
    let callee = "__attribute__((device, noinline)) void put(int t) { *SHARED(t * 4) = 1; }";
    let maybe_set = "int found;\n#pragma nounroll\nfor (int at = 0; at < rounds; at++) if (from[at] == t) found = at;";
    let made_generic = r#"volatile float *tile; asm("cvta.shared.u64 %0, %1;" : "=l"(tile) : "l"(t * 4ul));"#;
    let calls_module = r#"float own, *tile = &own;
        asm volatile("{ .param .b32 at; st.param.b32 [at], %0; call put, (at); }" :: "r"(t * 4));"#;
    let in_module = ".func put(.param .b32 at) { .reg .b32 x; ld.param.b32 x, [at]; st.shared.b32 [x], 1; ret; }";

    for ir in [
        kernel_with("", TILE, "-O3"),
        kernel_with("", &format!("{maybe_set} auto tile = SHARED(found * 4);"), "-O3"),
        kernel_with("", &format!("{maybe_set} to[-1] = found; auto tile = SHARED(((int *)from)[t]);"), "-O3"),
        kernel_with("", made_generic, "-O3"),
        kernel_with("", &TILE.replace("space(3)", "space(7)"), "-O3 --no-offload-arch=sm_80 --offload-arch=sm_90"),
        kernel_with("", calls_module, "-O3") + &format!("\nmodule asm \"{in_module}\"\n"),
        kernel_with("", "auto tile = SHARED(((int *)from)[t]);", "-O3"),
        kernel_with("", "auto tile = SHARED(rounds + t * 4);", "-O3"),
        kernel_with("", in_assembly, "-O3"),
        kernel_with(callee, "float own, *tile = &own; put(t);", "-O3"),
        kernel_with("extern __attribute__((shared)) float rest[];", &format!("rest[t + 128] = 1; {TILE}"), "-O3"),
    ] {
        for how in ["", "--strategy demote", "--ptxas none"] {
            let built = Built::new(&ir, &format!("{GOAL} --dynamic-shared 512 {how}"));
            let report = PtxasReport::of(&built.ptx, "from_zero");
            assert!(report.figure("registers") <= 40 && report.figure("bytes smem") == 0, "{}", built.log);
            assert!(built.log.contains("no shared memory is added"), "{}", built.log);
        }
        pipe(REGROOM, &format!("compile - -o - {GOAL}"), &ir).fails(2, &["--dynamic-shared"]);
        pipe(REGROOM, &format!("compile - -o - {GOAL} --dynamic-shared 512 --strategy pragma"), &ir)
            .fails(1, &["come from no variable"]);
    }
}

#[test]
fn matrix_loads_and_asynchronous_copies_can_count_from_zero_too() {
    for access in [
        "%m = call i32 @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.b16.p3(ptr addrspace(3) %at)
        store i32 %m, ptr addrspace(1) %p",
        "call void @llvm.nvvm.cp.async.ca.shared.global.4(ptr addrspace(3) %at, ptr addrspace(1) %p)",
    ] {
        let is_dynamic = |address: &str| {
            let ir = format!(
                "@a = internal addrspace(3) global [512 x i8] undef, align 16
                define ptx_kernel void @k(ptr addrspace(1) %p, i32 %i) {{ %at = {address}\n {access}\n ret void }}"
            );
            pipe(REGROOM, "analyze - --mcpu sm_80 --block 32 --ptxas none", &ir).ok().contains("--dynamic-shared")
        };
        assert!(is_dynamic("inttoptr i32 %i to ptr addrspace(3)"), "{access}");
        assert!(!is_dynamic("getelementptr i8, ptr addrspace(3) @a, i32 %i"), "{access}");
    }
}

#[test]
fn an_address_gets_a_slab_beside_it_only_if_it_is_a_variables_on_every_path_needs_clang() {
    let preamble = "__attribute__((shared)) float fixed[128], other[128];
        #define AT(array) (unsigned)(unsigned long)(__attribute__((address_space(3))) float *)&array[t]
        static __attribute__((device, noinline)) void put(int value, unsigned at) { *SHARED(at) = value; }
        static __attribute__((device, noinline)) void relay(unsigned at, int index) { put(index, at + 4 * index); }";
    let own = "volatile float *tile = &fixed[t];";
    for (tile, is_variables) in [
        (format!("put(t, AT(fixed)); relay(AT(other), rounds); {own}"), true),
        ("auto tile = SHARED(rounds == 7 ? AT(fixed) : AT(other));".into(), true),
        ("auto tile = SHARED((AT(fixed) + rounds) & ~15u);".into(), true),
        ("float *volatile generic = &fixed[t]; volatile float *tile = generic;".into(), true),
        (format!("put(t, AT(fixed)); relay(4 * t, rounds); {own}"), false),
        (format!("put(AT(fixed), 4 * t); put(t, rounds); {own}"), false),
        ("auto tile = SHARED(rounds == 7 ? AT(fixed) : 4 * t);".into(), false),
        ("unsigned at = 4 * t; if (rounds == 7) { to[-1] = 0; at = AT(fixed); } auto tile = SHARED(at);".into(), false),
        ("auto tile = SHARED(AT(fixed) * (unsigned)rounds + 4 * t);".into(), false),
        ("auto tile = SHARED(AT(fixed) & rounds);".into(), false),
        (
            r#"unsigned at = AT(fixed); asm("add.u32 %0, %0, 4;" : "+r"(at)); auto tile = SHARED(at - AT(fixed));"#
                .into(),
            false,
        ),
        ("volatile unsigned at = AT(fixed); auto tile = SHARED(at);".into(), false),
    ] {
        let ir = kernel_with(preamble, &tile, "-O3");
        for module in [Built::new(&ir, "").ptx, ir] {
            let built = Built::new(&module, &format!("{GOAL} --ptxas none"));
            assert_eq!(built.ptx.contains("__regroom_slab"), is_variables, "{tile}\n{}", built.log);
        }
    }

    let case = cuda_to_ir(&format!("{CASES}/bare_number.cu"), "-O3");
    for module in [Built::new(&case, "").ptx, case] {
        let built = Built::new(&module, "--block 128 --dynamic-shared 512 --max-regs 48");
        assert_eq!(PtxasReport::of(&built.ptx, "either").figure("bytes smem"), 0, "{}", built.log);
    }
}

#[test]
fn a_kernel_that_asks_for_all_its_shared_memory_gains_none_needs_clang() {
    let asks = r#"unsigned size; asm volatile("mov.u32 %0, %%total_smem_size;" : "=r"(size)); float own = size; volatile float *tile = &own;"#;
    let ir = kernel_with("", asks, "-O3");
    for module in [Built::new(&ir, "").ptx, ir] {
        let built = Built::new(&module, GOAL);
        assert_eq!(PtxasReport::of(&built.ptx, "from_zero").figure("bytes smem"), 0, "{}", built.log);
    }
}

#[test]
fn arrays_keep_their_sizes_beside_addresses_that_count_from_zero_needs_clang() {
    let ir = kernel_with("__attribute__((shared)) volatile float fixed[128];", &format!("fixed[t] = 1; {TILE}"), "-O3");
    pipe(REGROOM, "compile - -o - --shared fixed=1024", &ir).fails(1, &["its data would move"]);
}

#[test]
fn local_arguments_and_module_assembly_are_dynamic_shared_memory_needs_clang() {
    let opencl =
        format!("-x cl -target nvptx64-nvidia-nvcl -march=sm_80 -O3 -S -emit-llvm {CASES}/local_argument.cl -o -");
    let by_name = r#"unsigned at; asm("mov.u32 %0, rest;" : "=r"(at)); auto tile = SHARED(at + t * 4);"#;
    let in_module = kernel_with("", by_name, "-O3") + "\nmodule asm \".extern .shared .align 16 .b8 rest[];\"\n";
    for (ir, kernel) in [(run("clang-22", &opencl).ok(), "with_local"), (in_module, "from_zero")] {
        pipe(REGROOM, &format!("compile - -o - {GOAL}"), &ir).fails(2, &["--dynamic-shared"]);
        let built = Built::new(&ir, &format!("{GOAL} --dynamic-shared 512"));
        let bytes = built.fits(kernel, 40).figure("bytes smem");
        assert!(bytes > 0 && bytes % 1024 == 0, "{}", built.log);
    }
}

#[test]
fn arrays_that_assembly_declares_are_counted_as_ptxas_counts_them_needs_clang() {
    let case = cuda_to_ir(&format!("{CASES}/asm_shared.cu"), "-O3");
    assert_eq!(analysed(&case, "--ptxas none")["static_shared"], 40000);
    for how in ["", "--ptxas none"] {
        let built = Built::new(&case, &format!("--block 128 --max-regs 24 --strategy demote --mcpu sm_90 {how}"));
        let bytes = PtxasReport::of(&built.ptx, "in_assembly").figure("bytes smem");
        assert!((40000..=48 * 1024).contains(&bytes) && built.kernel("in_assembly")["static_shared"] == bytes);
    }

    let ir = r#"module asm ".shared .align 8 .f64 outer[10], unused[7];"
        module asm ".func helper() { st.volatile.shared.u8 [unused], 1; ret; }"
        module asm ".func inner() { .shared .b8 own[4000]; st.volatile.shared.u8 [own], 1; ret; }"
        module asm ".func called() { call inner, (); ret; }"
        module asm ".func idle() { .shared .b8 own[48000]; st.volatile.shared.u8 [own], 1; ret; }"
        define ptx_kernel void @calls() { call void asm sideeffect "call called, ();", ""()
          ret void }
        define ptx_kernel void @shapes() {
          call void asm sideeffect "{ .shared.align 16 .v2 .f32 a[0x10][3], b; st.volatile.shared.u8 [a], 1; }", ""()
          call void asm sideeffect "{ .shared .b16 a[$0]; st.volatile.shared.u8 [a], 1; }", "n"(i32 24)
          call void asm sideeffect "{ .shared .b16 a[$0]; st.volatile.shared.u8 [a], 1; }", "n"(i32 24)
          ret void }
        define ptx_kernel void @from_module() { call void asm sideeffect "st.volatile.shared.u8 [outer], 1;", ""()
          ret void }
        define ptx_kernel void @neither(i32 %at) {
          call i32 asm sideeffect "ld.volatile .shared .u32 $0, [$1];", "=r,r"(i32 %at)
          ret void }"#;
    let scratch = Scratch::new();
    let module = scratch.write("m.ll", ir);
    assert_eq!(crate::oracles::check_static_shared(&module, "-mtriple=nvptx64 -mcpu=sm_80"), 4);
    assert_eq!(crate::oracles::check_static_shared("tests/cases/figures/empty_internal_array.ll", "-mcpu=sm_80"), 1);
}

#[test]
fn an_absurd_array_fits_nowhere() {
    let ir = r#"define ptx_kernel void @k() {
        call void asm sideeffect "{ .shared .b8 all[18446744073709551615]; st.shared.u8 [all], 1; }", ""()
        ret void }"#;
    let flags = "--mcpu sm_90 --block 32 --dynamic-shared 16 --ptxas none";
    let run = pipe(REGROOM, &format!("analyze - {flags}"), ir);
    assert!(
        run.code == Some(1) && run.stderr.contains("cannot be built: it has 18446744073709551615 bytes"),
        "{run:?}"
    );
    for goal in ["", "--blocks-per-sm 4", "--max-regs 24", "--auto"] {
        pipe(REGROOM, &format!("compile - -o - {flags} {goal}"), ir).fails(1, &["shared memory"]);
    }
}

#[test]
fn an_array_that_grows_is_compiled_as_one_of_its_new_size() {
    let case = read(format!("{CASES}/grow_memset.ll"));
    let code = |ptx: String| ptx[ptx.find("ld.param").unwrap()..].to_owned();
    let as_declared = |bytes: &str| pipe("llc-22", "-O3 -mcpu=sm_80", &case.replace("[32 x i8]", bytes)).ok();
    let ours = pipe(REGROOM, "compile - -o - -O 3 --mcpu sm_80 --shared small=256", &case).ok();
    assert!(ours.contains("ld.shared") && !as_declared("[32 x i8]").contains("ld.shared"));
    assert_eq!(code(ours), code(as_declared("[256 x i8]")));

    // Specialising optimises the kernel, which must not go by the old size either.
    let sum = "%n = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()\n %s = add i32 %r, %n\n store i32 %s,";
    let reads_block = case.replace("store i32 %r,", sum);
    let flags = "--shared small=256 --block 32 --specialize";
    let ours = pipe(REGROOM, &format!("compile - -o - --mcpu sm_80 {flags}"), &reads_block).ok();
    assert!(ours.contains("ld.shared") && ours.contains(", 32;") && !ours.contains(".weak"), "{ours}");

    // Here llc has seen the old size already.
    let mir = pipe("llc-22", &format!("-O3 -mcpu=sm_80 -stop-after={}", STOPS[2]), &case).ok();
    pipe(REGROOM, "compile - -o - --shared small=256", &mir).fails(1, &["compiled with 32 bytes"]);
}

#[test]
fn an_array_cannot_shrink_under_any_kind_of_access() {
    let case = read(format!("{CASES}/shrink_async.ll"));
    pipe(REGROOM, "compile - -o - --shared tile=1028", &case).fails(1, &["bytes 1024 to 1039"]);

    // Each access starts at byte 1024 of the array. `AT` stands for a pointer to there.
    let assembly =
        |code: &str| format!("call void asm sideeffect \"{code}\", \"r,l,r\"(i32 %word, ptr addrspace(1) %in, i32 48)");
    for (access, bytes) in [
        ("call void @llvm.nvvm.cp.async.ca.shared.global.8.s(AT, ptr addrspace(1) %in, i32 %n)".to_owned(), 8),
        (
            "call void @llvm.nvvm.cp.async.bulk.shared.cta.to.global(ptr addrspace(1) %in, AT, i32 96, i64 0, i1 0)"
                .into(),
            96,
        ),
        ("call void @llvm.nvvm.mbarrier.init.shared(AT, i32 1)".into(), 8),
        ("call void @llvm.nvvm.stmatrix.sync.aligned.m8n8.x1.b16.p3(AT, i32 %n)".into(), 16),
        ("call void @llvm.memset.p3.i32(AT, i8 0, i32 512, i1 false)".into(), 512),
        ("call void @llvm.memcpy.p1.p3.i32(ptr addrspace(1) %in, AT, i32 300, i1 false)".into(), 300),
        ("atomicrmw add AT, i64 1 monotonic".into(), 8),
        ("call void asm sideeffect \"st.shared.b64 $0, 0;\", \"*m\"(ptr addrspace(3) elementtype(i64) %at)".into(), 8),
        (assembly("st.shared.v4.b32 [$0 + 0x10], {$2, $2, $2, $2};"), 32),
        (assembly("st.shared .b16 [tile+1030], 1;"), 8),
        (
            r#"%generic = addrspacecast AT to ptr
            %short = call i32 asm "{ .reg .u64 t; cvta.to.shared.u64 t, $1; cvt.u32.u64 $0, t; }", "=r,l"(ptr %generic)
            call void asm sideeffect "st.shared.b64 [$0], 0;", "r"(i32 %short)"#
                .into(),
            8,
        ),
        ("call {i32, i32} @llvm.nvvm.wmma.m16n16k16.load.a.row.stride.s8.p3(AT, i32 32)".into(), 15 * 32 + 16),
        ("call i32 @llvm.nvvm.wmma.m8n8k32.load.b.col.s4.p3(AT)".into(), 8 * 32 / 2),
        (assembly("cp.async.cg.shared.global [ $0 + 0 ], [ $1 + 0 ], 0x10, $2;"), 16),
        (assembly("cp.async.bulk.global.shared::cta.bulk_group [$1], [$0], $2;"), 48),
    ] {
        let ir = format!(
            "target triple = \"nvptx64-nvidia-cuda\"\n@tile = addrspace(3) global [2048 x i8] undef, align 16
            define ptx_kernel void @k(ptr addrspace(1) %in, i32 %n) {{
              %at = getelementptr i8, ptr addrspace(3) @tile, i32 1024
              %word = ptrtoint ptr addrspace(3) %at to i32
              {}\n ret void }}",
            access.replace("AT", "ptr addrspace(3) %at")
        );
        let compile = |size: u32| pipe(REGROOM, &format!("compile - -o - --mcpu sm_90a --shared tile={size}"), &ir);
        compile(1024 + bytes - 1).fails(1, &[&format!("at least {}", 1024 + bytes)]);
        compile(1024 + bytes).ok();
    }

    let on_amd = "@tile = internal addrspace(3) global [2048 x i8] poison
        define amdgpu_kernel void @k() {
          call void @llvm.memset.p3.i32(ptr addrspace(3) @tile, i8 0, i32 512, i1 true)
          ret void
        }";
    pipe(REGROOM, "compile - -o - --mcpu gfx90a --shared tile=511", on_amd).fails(1, &["at least 512"]);
}

#[test]
fn an_empty_array_that_is_not_external_is_found_and_mended_needs_ptxas() {
    let case = "tests/cases/figures/empty_internal_array.ll";
    let checked = regroom(&format!("check {case} --format json"));
    assert!(checked.code == Some(1) && checked.stdout.contains("\"code\": \"empty-array\""), "{checked:?}");
    let wrapped = read(case).replace("global [0 x float]", "global { [0 x float] }");
    assert!(wrapped != read(case) && pipe(REGROOM, "check -", &wrapped).stdout.contains("overlaps its neighbours"));

    let mended = regroom(&format!("check {case} --fix -o -")).ok();
    pipe(REGROOM, "check -", &mended).ok();
    assert!(crate::check::assembled(&mended).unwrap().contains(".extern .shared .align 16 .b8 rest[];"));
    assert!(regroom(&format!("compile {case} -o -")).stderr.contains("overlaps its neighbours"));
    assert_eq!(regroom(&format!("compile {case} -o - --shared rest=64")).stderr, "");
}
