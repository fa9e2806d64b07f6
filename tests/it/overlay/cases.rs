//! Kernels whose right layouts are known, by both roads and through every way of asking.

use regex::Regex;
use serde_json::json;

use super::run_block;
use crate::common::*;

const LIFETIMES: &str = "tests/cases/overlay/lifetimes.cu";

/// Returns a source as IR and as llc's PTX.
fn both_roads(source: &str) -> [String; 2] {
    let ir = cuda_to_ir(source, "-O2 -gline-tables-only");
    let ptx = pipe(REGROOM, "compile - -o -", &ir).ok().replace(", debug", "");
    [ir, ptx]
}

#[test]
fn each_kernel_gets_its_size_and_keeps_its_output_needs_ptxas() {
    let roads = both_roads(LIFETIMES);
    for module in &roads {
        let built = Built::new(module, "--overlay");
        assert_eq!(array(&built.table["kernels"]).len(), 10);
        for kernel in array(&built.table["kernels"]) {
            let name = kernel["name"].as_str().unwrap();
            let bytes = 1024 * name.rsplit('_').next().unwrap().parse::<i64>().unwrap();
            assert_eq!(built.fits(name, 255).figure("bytes smem"), bytes, "{name}: {}", built.log);
            assert_eq!(run_block(&built.ptx, name, 256, 256), run_block(&roads[1], name, 256, 256), "{name}");
        }
        assert!(built.log.contains("`a` keeps its own bytes: its address escapes"), "{}", built.log);
        let advice = between(&built.log, "before the first write to `late`", "\n");
        assert!(
            advice.ends_with("lifetimes.cu:9 would save 1024 bytes more, at the same 8 blocks per SM."),
            "{advice}"
        );
    }
}

#[test]
fn analyze_gives_the_layout_that_compile_makes_needs_ptxas() {
    for module in both_roads(LIFETIMES) {
        let figures = analysed(&module, "--function in_turn_1");
        let arrays = array(&figures["shared_arrays"]);
        let column = |key: &str| json!(arrays.iter().map(|array| &array[key]).collect::<Vec<_>>());
        assert_eq!(column("offset"), json!([0, 1024, 2048]));
        assert_eq!(column("line"), json!([9, 9, 9]));
        assert_eq!(
            column("lifetime"),
            json!([{"first": 0, "last": 1}, {"first": 2, "last": 3}, {"first": 4, "last": 5}])
        );
        assert_eq!(
            (&figures["overlay"]["saved_bytes"], &figures["overlay"]["blocks_per_sm"]),
            (&json!(2048), &json!(8))
        );

        let built = Built::new(&module, "--overlay --function in_turn_1");
        let layout = array(&built.kernel("in_turn_1")["overlay"]["arrays"]);
        assert_eq!(column("overlaid_offset"), json!(layout.iter().map(|array| &array["offset"]).collect::<Vec<_>>()));
        assert_eq!(built.kernel("through_calls_1")["static_shared"], 2048);
    }
}

#[test]
fn settings_choose_the_kernels_and_a_drop_in_follows_them_needs_ptxas() {
    let scratch = Scratch::new();
    let settings = scratch
        .write("regroom.toml", "version = 1\noverlay = true\n[[kernel]]\nmatch = 'in_turn_1'\noverlay = false\n");
    let [ir, ptx] = both_roads(LIFETIMES);
    let built = Built::new(&ir, &format!("--config {settings}"));
    assert_eq!(
        [&built.kernel("in_turn_1")["static_shared"], &built.kernel("through_calls_1")["static_shared"]],
        [3072, 1024]
    );

    let source = scratch.write("k.ptx", ptx);
    let arguments = format!(
        "ptxas --regroom-config {settings} -arch=sm_80 -v -e through_calls_1 {source} -o {}",
        scratch.path("k.cubin")
    );
    let log = finish(command(REGROOM, &arguments).env("REGROOM_CACHE", "none"), b"").stderr;
    assert!(log.contains("1024 bytes smem"), "{log}");

    let wrong = scratch.write("wrong.toml", "version = 1\noverlay = 'yes'\n");
    regroom(&format!("compile {source} -o - --config {wrong}")).fails(2, &["`overlay` is true or false"]);
}

#[test]
fn a_goal_overlays_only_if_it_is_asked_to_needs_ptxas() {
    let ptx = read("examples/transposes.ptx");
    for (goal, bytes) in [("--auto", 49_152), ("--no-spills", 49_152), ("--blocks-per-sm 4 --overlay", 32_768)] {
        assert_eq!(Built::new(&ptx, goal).fits("transposes", 255).figure("bytes smem"), bytes, "{goal}");
    }
    pipe(REGROOM, "compile - -o - --blocks-per-sm 4", &ptx).fails(1, &["limited by shared memory"]);
}

#[test]
fn a_slab_lies_in_a_dead_array_where_it_has_no_other_room_needs_ptxas() {
    let roads = both_roads("tests/cases/overlay/crowded.cu");
    for module in &roads {
        let built = Built::new(module, "--max-regs 32 --overlay");
        assert_eq!(built.fits("crowded", 32).figure("bytes smem"), 48 * 1024);
        assert!(built.kernel("crowded")["overlay"]["slab_pool"].is_string());
        assert_eq!(run_block(&built.ptx, "crowded", 256, 256), run_block(&roads[1], "crowded", 256, 256));

        let without = Built::new(module, "--max-regs 32");
        assert!(PtxasReport::of(&without.ptx, "crowded").figure("bytes spill") > 0);
    }
}

#[test]
fn one_kernel_hosts_its_slab_while_its_neighbours_need_not_needs_ptxas() {
    let crowded = read("tests/cases/overlay/crowded.cu");
    let renamed = |name: &str| crowded.replace("crowded(", &format!("{name}("));
    // Both neighbours could host a slab too. One has room beside its tile, and the other meets its goal as it is.
    let (roomy, idle) = (renamed("roomy").replace("48", "2"), renamed("idle").replace("40", "4").replace("39", "3"));
    let scratch = Scratch::new();
    let [_, ptx] =
        both_roads(&scratch.write("k.cu", [roomy.replace("40", "34").replace("39", "33"), crowded, idle].concat()));

    let built = Built::new(&ptx, "--max-regs 32 --overlay");
    for (kernel, hosts) in [("roomy", false), ("crowded", true), ("idle", false)] {
        let figures = built.kernel(kernel);
        assert_eq!(figures["overlay"]["slab_pool"].is_string(), hosts, "{kernel}: {}", built.log);
        assert_eq!(figures["demotion"]["chosen"]["hosted"] == true, hosts, "{kernel}: {}", built.log);
        assert_eq!(built.fits(kernel, 32).figure("bytes smem"), figures["static_shared"], "{kernel}");
        assert_eq!(run_block(&built.ptx, kernel, 256, 256), run_block(&ptx, kernel, 256, 256), "{kernel}");
    }
    assert!(built.kernel("roomy")["demotion"]["chosen"].is_object(), "{}", built.log);
}

#[test]
fn a_slab_may_reach_beyond_the_array_that_it_lies_in_needs_ptxas() {
    let source =
        read("tests/cases/overlay/crowded.cu").replace("48", "16").replace("out[t] = sum;", "out[t] = sum + rest[t];");
    let source =
        source.replace("tile[16][256];", "tile[16][256]; __attribute__((shared)) volatile unsigned rest[16 * 256];");
    let source = source.replace("  for (int row", "  rest[t] = t;\n  for (int row");
    let scratch = Scratch::new();
    let [_, ptx] = both_roads(&scratch.write("k.cu", source));

    let built = Built::new(&ptx, "--max-regs 32 --overlay");
    assert!(built.fits("crowded", 32).figure("bytes smem") > 32 * 1024);
    assert!(built.kernel("crowded")["overlay"]["slab_pool"].is_string(), "{}", built.log);
    assert_eq!(run_block(&built.ptx, "crowded", 256, 256), run_block(&ptx, "crowded", 256, 256));
}

/// Returns PTX in which `a` and `b`, of these sizes, are used in turn, with `more` before and between them.
fn in_turn(sizes: [u32; 2], declarations: &str, more: &str) -> String {
    let [a, b] = sizes;
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declarations}
        .entry k(.param .u64 p) {{ .reg .b32 t, x; .reg .b64 out; .shared .align 8 .b8 a[{a}]; .shared .align 8 .b8 b[{b}];
        mov.u32 t, %tid.x; ld.param.u64 out, [p]; st.shared.u32 [a], t; bar.sync 0; ld.shared.u32 t, [a+4]; {more} bar.sync 0;
        st.shared.u32 [b], t; bar.sync 0; ld.shared.u32 t, [b+4]; st.global.u32 [out], t; ret; }}"
    )
}

#[test]
fn what_other_means_can_reach_stays() {
    for (more, reason) in [
        ("mbarrier.init.shared.b64 [a], 1;", "an mbarrier instruction uses it"),
        ("mov.u32 x, a; mapa.shared::cluster.u32 x, x, 1; ld.shared::cluster.u32 t, [x];", "the cluster can reach it"),
        ("cp.async.ca.shared.global [a], [out], 4;", "may never be waited for"),
        ("mov.u32 x, 8; ld.shared.u32 t, [x];", "relies on where its shared memory lies"),
    ] {
        let ptx = in_turn([64, 64], "", more);
        let built = Built::new(&ptx, "--overlay --ptxas none");
        assert!(built.ptx == ptx && built.log.contains(reason), "{more}: {}", built.log);
    }
}

#[test]
fn dynamic_shared_memory_stays_as_aligned_as_it_was() {
    let dynamic = ".extern .shared .align 16 .b8 dynamic[];";
    for (sizes, expected) in [([1536, 1536], 2048), ([1000, 24], 1024), ([1040, 1024], 1040)] {
        let built = Built::new(&in_turn(sizes, dynamic, "st.shared.u32 [dynamic], t;"), "--overlay --ptxas none");
        assert_eq!(built.kernel("k")["static_shared"], expected, "{}", built.log);
    }
}

#[test]
fn arrays_that_are_too_large_together_fit_once_they_are_overlaid() {
    let ptx = in_turn([40_000, 40_000], "", "");
    assert_eq!(Built::new(&ptx, "--overlay --ptxas none").kernel("k")["static_shared"], 40_000);

    let sized = Built::new(&ptx, "--overlay --ptxas none --shared a=344*threads --block 128");
    assert_eq!([&sized.kernel("k")["static_shared"], &sized.kernel("k")["max_threads"]], [344 * 128, 128]);
    assert!(sized.ptx.contains("__regroom_pool_0[44032]") && sized.ptx.contains(".maxntid 128"), "{}", sized.ptx);
}

#[test]
fn on_amdgpu_the_report_has_llcs_offsets_and_nothing_is_rewritten() {
    let ir = read("tests/cases/overlay/amdgpu.ll");
    let figures = analysed(&ir, "--mcpu gfx90a --function k");
    let assembly = pipe("llc-22", "-mcpu=gfx90a", &ir).ok();
    let stores = Regex::new(r"ds_write_b32 v\d+, v\d+(?: offset:(\d+))?").unwrap();
    let offsets: Vec<u64> = stores
        .captures_iter(&assembly)
        .map(|store| store.get(1).map_or(0, |offset| offset.as_str().parse().unwrap()))
        .collect();

    let arrays = array(&figures["shared_arrays"]);
    let found: Vec<_> = arrays
        .iter()
        .map(|array| json!([array["name"], array["offset"], array["lifetime"]["first"], array["lifetime"]["last"]]))
        .collect();
    assert_eq!(
        json!(found),
        json!([["small", offsets[0], 0, 3], ["first", offsets[1], 0, 1], ["second", offsets[2], 2, 3]])
    );
    assert_eq!(figures["overlay"]["saved_bytes"], 1024);
    pipe(REGROOM, "compile - -o - --mcpu gfx90a --overlay", &ir).fails(1, &["cannot be overlaid on AMDGPU"]);
}

#[test]
fn an_array_keeps_the_alignment_that_its_accesses_rely_on() {
    // All declare 4 bytes, and `wide` and `kept` lie at multiples of 16 only by their sizes.
    let ptx = ".version 8.0\n.target sm_80\n.address_size 64
        .entry k(.param .u64 in, .param .u64 out) .reqntid 1 { .reg .b32 t, u; .reg .b64 a;
        .shared .align 4 .b8 early[76]; .shared .align 4 .b8 flag[4]; .shared .align 4 .b8 kept[16];
        .shared .align 4 .b8 wide[16]; .shared .align 4 .b8 odd[36];
        mov.u32 t, 7; st.shared.u32 [flag], t; st.shared.v4.u32 [kept], {t, t, t, t};
        st.shared.u32 [early], t; ld.shared.u32 t, [early]; bar.sync 0;
        st.shared.u32 [odd], t; st.shared.v4.u32 [wide], {t, t, t, t}; ld.shared.u32 u, [wide+4]; add.u32 t, t, u;
        ld.shared.u32 u, [kept+12]; add.u32 t, t, u; ld.shared.u32 u, [flag]; add.u32 t, t, u;
        ld.param.u64 a, [out]; st.global.u32 [a], t; ret; }";
    let built = Built::new(ptx, "--overlay --ptxas none");
    let arrays = array(&built.kernel("k")["overlay"]["arrays"]);
    assert_eq!(json!(arrays.iter().map(|array| &array["offset"]).collect::<Vec<_>>()), json!([32, 0, 16, 80, 32]));
    // The interpreter gives a variable no more alignment than it declares.
    assert_eq!(run_block(&built.ptx, "k", 1, 1)[1], [28]);
}

#[test]
fn barriers_without_aligned_count_as_the_others_do() {
    let looping = ".reg .pred q; L: barrier.sync 0; ld.global.u32 x, [out]; setp.eq.u32 q, x, 0; @q bra L;";
    for (more, bytes) in [("", 256), (looping, 256), (&looping.replace("ld.", "ld.volatile."), 512)] {
        let ptx = in_turn([256, 256], "", more).replace("bar.sync", "barrier.sync");
        assert_eq!(Built::new(&ptx, "--overlay --ptxas none").kernel("k")["static_shared"], bytes, "{more}");
    }
}

#[test]
fn a_function_that_only_other_modules_call_keeps_its_arrays() {
    let others = ".shared .b32 one[16], two[16];
        .visible .func f() { .reg .b32 t; st.shared.u32 [one], 1; st.shared.u32 [two], 2; ret; }";
    let ptx = in_turn([4, 4], others, "").replace("[a", "[one").replace("[b", "[two");
    let built = Built::new(&ptx, "--overlay --ptxas none");
    assert_eq!(built.kernel("k")["static_shared"], 64, "{}", built.log);
    assert!(others.lines().all(|line| built.ptx.contains(line)), "{}", built.ptx);

    let calling = ptx
        .replace("ret; }\n        .entry", "ret; }\n.extern .func elsewhere();\n.entry")
        .replace("mov.u32 t, %tid.x;", "mov.u32 t, %tid.x; call elsewhere;");
    assert_eq!(Built::new(&calling, "--overlay --ptxas none").kernel("k")["static_shared"], 128);
}

/// `analyze` works an overlay out without writing it, and walks each kernel before it has seen the rest of the module.
#[test]
fn analyze_foresees_the_layout_that_compile_writes_and_proves() {
    let callee = ".func touch() { .reg .b32 t; .shared .align 4 .b8 c[64]; mov.u32 t, 1; st.shared.u32 [c], t; ret; }";
    let calling = in_turn([64, 64], callee, "bar.sync 0; call touch;");
    let address_taken_later = format!("{calling}\n.entry later() {{ .reg .b64 f; mov.u64 f, touch; ret; }}");
    let declared_together = in_turn([64, 64], "", "").replace("a[64]; .shared .align 8 .b8 b", "a[64], b");

    for (ptx, saved) in [(calling, 128), (address_taken_later, 64), (declared_together, 64)] {
        let report = pipe(REGROOM, "analyze - --ptxas none --format json", &ptx).json();
        let foreseen = kernels_in(&report).find(|kernel| kernel["name"] == "k").unwrap();
        let built = Built::new(&ptx, "--overlay --ptxas none");
        let written = &built.kernel("k")["overlay"];
        assert_eq!([&foreseen["overlay"]["saved_bytes"], &written["saved_bytes"]], [saved; 2], "{ptx}");

        let offsets = |arrays, key: &str| Vec::from_iter(array(arrays).iter().map(|array| array[key].clone()));
        assert_eq!(offsets(&foreseen["shared_arrays"], "overlaid_offset"), offsets(&written["arrays"], "offset"));
    }
}
