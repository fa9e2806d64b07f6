//! Each figure is that of the build that ships, and says what it leaves out.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::common::*;

const POLYNOMIAL: &str = "examples/polynomial.ll";
const GOAL: &str = "--block 128 --max-regs 48";
const KERNELS: &str = "tests/cases/demote/kernels.cu";

/// This is the example with line tables, as Triton writes them.
static WITH_LINES: LazyLock<String> =
    LazyLock::new(|| read(POLYNOMIAL).replace("DebugDirectivesOnly", "LineTablesOnly"));

#[test]
fn line_tables_change_no_figure_and_no_plan_needs_ptxas() {
    let scratch = Scratch::new();
    let without = pipe("opt-22", "-S -strip-debug", &WITH_LINES).ok();
    let llcs = pipe("llc-22", "-mcpu=sm_80 -mattr=+ptx87", &WITH_LINES).ok();
    let bitcode = scratch.path("m.bc");
    pipe("llvm-as-22", &format!("-o {bitcode}"), &WITH_LINES).ok();
    let mir = pipe("llc-22", &format!("-mcpu=sm_80 -stop-after={}", STOPS[2]), &WITH_LINES).ok();

    // llc's own PTX is a debug build to ptxas, and so has other figures.
    let expected = analysed(&without, "--block 128");
    assert_ne!(expected["ptxas"]["registers"], PtxasReport::of(&llcs, "polynomial").figure("registers"));
    for module in [scratch.write("m.ll", &*WITH_LINES), bitcode, scratch.write("m.mir", mir)] {
        let report = regroom(&format!("analyze {module} --block 128 --format json"));
        assert_eq!(report.stderr, "");
        assert_eq!(report.json()["functions"][0], expected, "{module}");
    }

    let built = Built::new(&WITH_LINES, GOAL);
    assert_eq!(built.table, Built::new(&without, GOAL).table);
    assert!(built.ptx.contains(".loc\t") && !built.log.contains("debug"), "{}", built.log);
    built.fits("polynomial", 48);
}

#[test]
fn line_tables_make_a_debug_build_only_of_an_untouched_module() {
    let emitted = pipe(REGROOM, &format!("compile - -o - {GOAL} --strategy demote --emit mir"), &WITH_LINES).ok();
    let resumed = pipe("llc-22", &format!("-mcpu=sm_80 -x mir -start-after={}", STOPS[2]), &emitted).ok();
    assert!(resumed.contains(".target sm_80\n") && resumed.contains(".loc\t"));

    for flags in ["--fix", "--specialize --block 128"] {
        let mended = pipe(REGROOM, &format!("compile - -o - {flags}"), &WITH_LINES);
        assert!(mended.stdout.contains(".target sm_80\n") && !mended.stderr.contains("debug"), "{}", mended.stderr);
    }

    let llcs = pipe("llc-22", "-mcpu=sm_80 -mattr=+ptx87", &WITH_LINES).ok();
    for flags in ["", "--max-regs 128"] {
        let untouched = pipe(REGROOM, &format!("compile - -o - {flags}"), &WITH_LINES);
        assert!(
            untouched.stderr.contains("warning") && untouched.stderr.contains("debug build"),
            "{}",
            untouched.stderr
        );
        assert!(untouched.ok() == llcs);
    }
}

#[test]
fn a_real_debug_build_is_called_one_needs_ptxas() {
    let scratch = Scratch::new();
    let full = WITH_LINES.replace("LineTablesOnly", "FullDebug");
    let bitcode = scratch.path("m.bc");
    pipe("llvm-as-22", &format!("-o {bitcode}"), &full).ok();
    for module in [scratch.write("m.ll", &full), bitcode, format!("{POLYNOMIAL} --ptxas-flags -g")] {
        assert_eq!(regroom(&format!("analyze {module} --format json")).json()["debug_build"], true);
        assert!(regroom(&format!("analyze {module}")).ok().contains("figures of a debug build"));
    }
    assert!(pipe(REGROOM, "analyze - --format html", &full).ok().contains("figures of a debug build"));
    let built = Built::new(&full, &format!("{GOAL} --strategy cap"));
    assert!(built.log.contains("debug build") && built.ptx.contains(", debug"), "{}", built.log);
}

#[test]
fn barriers_limit_occupancy_from_hopper_on_needs_ptxas() {
    let case = read("tests/cases/figures/named_barriers.ll");
    for ptxas in ["ptxas", "none"] {
        for (gpu, blocks, limiter) in [("sm_80", 32, "warps"), ("sm_90", 4, "barriers"), ("sm_120", 1, "barriers")] {
            let found = &analysed(&case, &format!("--mcpu {gpu} --block 64 --ptxas {ptxas}"))["occupancy"];
            assert_eq!(found["blocks_per_sm"], blocks);
            assert_eq!(found["limiter"], limiter);
        }
        pipe(REGROOM, &format!("compile - -o - --mcpu sm_90 --block 64 --blocks-per-sm 5 --ptxas {ptxas}"), &case)
            .fails(1, &["the nearest is 4, limited by barriers"]);
    }

    // Only ptxas can tell which barrier this is.
    let computed = r#"define ptx_kernel void @k() {
        call void asm sideeffect "{ .reg .u32 which; mov.u32 which, 2; bar.sync which; }", ""()
        ret void }"#;
    assert_eq!(analysed(computed, "--mcpu sm_90 --block 32")["occupancy"]["blocks_per_sm"], 64 / 3);
}

#[test]
fn without_ptxas_barriers_are_counted_as_it_would_needs_ptxas() {
    for (llc, call) in [
        ("llc-22", "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 2)"),
        ("llc-22", "call void @llvm.nvvm.barrier.cta.arrive.count(i32 %n, i32 32)"),
        ("llc-22", "call void @callee()"),
        ("llc-22", "call void asm sideeffect \"bar.sync $0, 32;\", \"r\"(i32 3)"),
        (
            "llc-22",
            r#"call i32 asm sideeffect "{ .reg .pred p; setp.eq.u32 p, $1, 0; barrier.red.popc.u32 $0, $2, p; }",
                "=r,r,n"(i32 %n, i32 5)"#,
        ),
        ("llc-22", "call void asm sideeffect \"bar.warp.sync 15;\", \"\"()"),
        ("llc-19", "call void @llvm.nvvm.barrier.n(i32 7)"),
    ] {
        let ir = format!(
            "define void @callee() noinline {{ call void asm sideeffect \"bar.arrive 9, 32;\", \"\"()\n ret void }}
            define ptx_kernel void @k(i32 %n) {{ {call}\n ret void }}"
        );
        let blocks = |ptxas: &str| {
            let flags = format!("--function k --mcpu sm_90 --block 32 --llc {llc} --ptxas {ptxas}");
            analysed(&ir, &flags)["occupancy"]["blocks_per_sm"].as_u64().unwrap()
        };
        assert_eq!(blocks("none"), blocks("ptxas"), "{call}");
    }
}

#[test]
fn tensor_memory_takes_the_virtual_resources_that_the_binary_asks_for_needs_ptxas() {
    let all = Regex::new(r"EIATTR_VRC_CTA_INIT_COUNT[^/]*/.*\n.*\.byte\s+0x80").unwrap();
    let mut limited = 0;
    for call in [
        "call void @llvm.nvvm.tcgen05.alloc.shared.cg1(ptr addrspace(3) @slot, i32 32)",
        "call void @llvm.nvvm.tcgen05.relinq.alloc.permit.cg1()",
        "call void @llvm.nvvm.tcgen05.fence.before.thread.sync()",
        "call void asm sideeffect \"tcgen05.st.sync.aligned.32x32b.x1.b32 [$0], {$0};\", \"r\"(i32 %n)",
    ] {
        let ir =
            format!("@slot = addrspace(3) global i32 undef\ndefine ptx_kernel void @k(i32 %n) {{ {call}\n ret void }}");
        let takes_all = all.is_match(&disassembled(&Built::new(&ir, "--mcpu sm_100a").ptx, ""));
        let found = &analysed(&ir, "--mcpu sm_100a --block 128")["occupancy"];
        assert_eq!(found["limiter"] == "tensor memory" && found["blocks_per_sm"] == 1, takes_all, "{call}");
        if takes_all {
            limited += 1;
        }
    }
    assert_eq!(limited, 2);
}

#[test]
fn the_page_the_table_and_the_text_agree_needs_ptxas() {
    for strategy in ["best", "demote", "pragma", "cap", "pragma --emit mir"] {
        let scratch = Scratch::new();
        let table = scratch.path("t.json");
        let outputs = format!("--format html -o {} --table {table}", scratch.path("out"));
        let run = regroom(&format!("compile {POLYNOMIAL} {GOAL} --strategy {strategy} {outputs}"));

        // A star marks the chosen build in the text. The three figures start at the seventh column from its end.
        let chosen_row = run.stderr.lines().find(|line| line.starts_with('*')).unwrap();
        let cells: Vec<&str> = chosen_row.split_whitespace().collect();
        let in_text = &cells[cells.len() - 7..][..3];

        let kernel = &read_json(table)["kernels"][0];
        let chosen = &kernel["demotion"]["chosen"]["ptxas"];
        assert_eq!(["registers", "blocks_per_sm", "static_shared"].map(|key| chosen[key].to_string()), in_text);
        assert_eq!(kernel["static_shared"], chosen["static_shared"]);
        assert_eq!(kernel["static_shared"] == 0, strategy == "cap");

        let on_page = figures_on_page(&run.stdout);
        assert_eq!(
            ["physical registers", "blocks per SM", "shared bytes"].map(|key| &on_page[key]),
            in_text,
            "{strategy}"
        );
        let drawn = array(&on_page["arrays"]).iter().map(|array| array[2].as_u64().unwrap());
        assert_eq!(kernel["static_shared"], drawn.sum::<u64>());
    }
}

/// Returns the first function's cells by their titles, and its shared arrays, from the build after in the page's data.
fn figures_on_page(page: &str) -> Value {
    let embedded = |id: &str| {
        let json = between(page, &format!("id=\"{id}\" type=\"application/json\">"), "</script>");
        serde_json::from_str::<Value>(json).unwrap()
    };
    let (pool, builds) = (embedded("pool"), embedded("data"));
    let part = |position: usize| &pool[builds[1]["functions"][0][position].as_u64().unwrap() as usize];
    let mut figures = serde_json::json!({ "arrays": part(8)["arrays"] });
    for (title, cell) in array(&builds[1]["header"]).iter().zip(array(part(3))) {
        figures[title.as_str().unwrap()] = cell.clone();
    }
    figures
}

#[test]
fn accesses_of_every_width_are_traffic_needs_ptxas() {
    let mut ir =
        "define ptx_kernel void @k(ptr addrspace(1) %base) {\n%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n"
            .to_owned();
    for (row, words) in [1, 2, 4, 8].into_iter().enumerate() {
        ir += &format!(
            "%from{row} = getelementptr [64 x <8 x i32>], ptr addrspace(1) %base, i32 %t, i32 {row}
            %to{row} = getelementptr <8 x i32>, ptr addrspace(1) %from{row}, i32 32
            %v{row} = load volatile <{words} x i32>, ptr addrspace(1) %from{row}
            store volatile <{words} x i32> %v{row}, ptr addrspace(1) %to{row}\n"
        );
    }
    let built = Built::new(&(ir + "ret void }"), "--mcpu sm_100 --max-regs 255 -- -mattr=+ptx88");
    assert_eq!(disassembled(&built.ptx, "").matches(".256").count(), 2);
    assert_eq!(built.kernel("k")["demotion"]["untouched"]["other_traffic"], 2 * (4 + 8 + 16 + 32));
}

#[test]
fn ptxass_warnings_are_passed_on_and_a_build_that_adds_one_loses_needs_clang() {
    let source = "tests/cases/figures/wgmma_pipeline.cu";
    let hopper = cuda_to_ir(source, "-O2 --no-cuda-gpu-arch=sm_80 --cuda-gpu-arch=sm_90a");
    let capped = pipe(REGROOM, "compile - -o - --emit mir --block 128 --max-regs 64 --strategy cap", &hopper);
    assert!(capped.stderr.contains("ptxas warns: (C75") && capped.stderr.contains("serialized"), "{}", capped.stderr);
    let report = pipe(REGROOM, "analyze - --format json", &capped.ok());
    assert!(report.stderr.contains("serialized"), "{}", report.stderr);
    for kernel in array(&report.json()["functions"]) {
        assert_eq!(kernel["ptxas"]["warnings"].to_string().contains("serialized"), kernel["name"] == "pipelined");
    }

    let by_choice = Built::new(&hopper, "--auto --block 128 --function pipelined");
    assert!(by_choice.log.contains("ptxas warns of `cap`") && !by_choice.ptx.contains(".maxnreg"), "{}", by_choice.log);

    // This ptxas warns of every build that has a slab, and those would win otherwise.
    let scratch = Scratch::new();
    let warning = "ptxas info    : (C7512) Potential Performance Loss: it is slow in function 'polynomial'";
    let body = format!(
        "for word; do case $word in *.ptx) grep -q __regroom_slab $word && echo \"{warning}\" >&2;; esac; done"
    );
    let ptxas = scratch.script("fussy", &format!("{body}\nexec ptxas \"$@\""));
    let has_slab =
        |flags: &str| Built::new(&read(POLYNOMIAL), &format!("{GOAL} {flags}")).ptx.contains("__regroom_slab");
    assert!(has_slab("") && !has_slab(&format!("--ptxas {ptxas}")));
}

#[test]
fn the_users_own_flags_decide_what_ptxas_accepts_needs_ptxas() {
    let pragma = format!("compile {POLYNOMIAL} -o - {GOAL} --strategy pragma");
    assert!(regroom(&pragma).stderr.contains("--ptxas-flags"));
    regroom(&format!("{pragma} --ptxas-flags -c")).fails(1, &["ptxas refuses"]);
    regroom(&format!("{pragma} --ptxas-flags '-O3 -o x'")).fails(2, &["cannot be given -o"]);
    let ours = analysed(&read(POLYNOMIAL), "--ptxas-flags=--maxrregcount=40");
    assert!(ours["ptxas"]["registers"] == 40 && ours["ptxas"]["spill_stores"] != 0);
    regroom(&format!(
        "llc -mcpu=sm_80 {POLYNOMIAL} -o - --regroom-max-regs=48 --regroom-block=128 --regroom-ptxas-flags -c"
    ))
    .ok();
}

/// Returns the registers and the bytes of shared memory that nvlink gives a kernel.
fn linked(ptx: &str, kernel: &str) -> [i64; 2] {
    let scratch = Scratch::new();
    let object = scratch.path("k.cubin");
    run("ptxas", &format!("-arch=sm_80 -c {} -o {object}", scratch.write("k.ptx", ptx))).ok();
    let nvlink = run("nvlink", &format!("-arch=sm_80 -v {object} -o {}", scratch.path("all.cubin")));
    assert_eq!(nvlink.code, Some(0), "{}", nvlink.stderr);

    let properties = between(&nvlink.stderr, &format!("Function properties for '{kernel}'"), "Function properties for");
    let report = PtxasReport(properties.to_owned());
    [report.figure("registers"), report.figure("bytes smem")]
}

#[test]
fn relocatable_code_has_the_figures_that_the_linker_gives_it_needs_clang() {
    let ir = cuda_to_ir(KERNELS, "-O2");
    for kernel in ["calls", "beside_static"] {
        let ours = analysed(&ir, &format!("--function {kernel} --ptxas-flags -c"));
        assert_eq!([&ours["ptxas"]["registers"], &ours["static_shared"]], linked(&Built::new(&ir, "").ptx, kernel));
    }

    let built = Built::new(&read(POLYNOMIAL), &format!("{GOAL} --ptxas-flags -c"));
    let kernel = built.kernel("polynomial");
    let ours = [&kernel["demotion"]["chosen"]["ptxas"]["registers"], &kernel["static_shared"]];
    assert!(ours == linked(&built.ptx, "polynomial") && kernel["static_shared"] != 0, "{}", built.log);
}

#[test]
fn what_is_missing_is_named_needs_ptxas() {
    let ir = "define ptx_kernel void @k(ptr %p) { store i32 1, ptr %p\n ret void }";
    let report = |flags: &str| pipe(REGROOM, &format!("analyze - {flags}"), ir).ok();
    for (flags, missing) in [
        ("", &["--mcpu", "--block"][..]),
        ("--block 64", &["--mcpu"]),
        ("--mcpu sm_80 --ptxas none", &["--block", "ptxas gives"]),
        ("--mcpu sm_52 --block 64 --ptxas none", &["not for sm_52"]),
    ] {
        let text = report(flags);
        assert!(text.contains("blocks/SM") && text.contains(" ~"), "{text}");
        assert!(missing.iter().all(|words| text.contains(words)), "{text}");
    }
    assert!(!report("--mcpu sm_80 --block 64").contains("give --"));
}
