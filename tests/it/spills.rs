//! These tests cover the removal of ptxas's spills, the dynamic slab, and the cost that builds are chosen by.

use std::sync::LazyLock;

use regex::Regex;

use crate::common::*;
use crate::interpreter::{self, Argument, Launch};

static BOUNDED: LazyLock<String> = LazyLock::new(|| cuda_to_ir("tests/cases/spills/bounded.cu", "-O3"));
static LARGE: LazyLock<String> = LazyLock::new(|| cuda_to_ir("tests/cases/spills/large.cu", "-O3"));
const DYNAMIC: &str = "--block 256 --dynamic-shared 1028 --max-regs 64 --slab dynamic";

/// Returns the module as IR and as PTX.
fn by_both_roads(ir: &str) -> [String; 2] {
    [ir.to_owned(), Built::new(ir, "").ptx]
}

fn with_build(module: &str, cap: u32, build: &str) -> Built {
    let scratch = Scratch::new();
    let settings = format!("version = 1\n[[kernel]]\nmatch = '*'\nblock = 256\nmax_regs = {cap}\nbuild = '{build}'");
    Built::new(module, &format!("--config {}", scratch.write("regroom.toml", settings)))
}

#[test]
fn a_kernel_that_spills_under_its_bounds_loses_its_spills_and_no_block_needs_ptxas() {
    for module in by_both_roads(&BOUNDED) {
        assert!(PtxasReport::of(&Built::new(&module, "").ptx, "bounded").figure("bytes spill") > 0);
        for goal in ["--no-spills", "--auto", "--max-regs 64", "--blocks-per-sm 5"] {
            let built = Built::new(&module, goal);
            let shared = built.fits("bounded", 48).figure("bytes smem");
            assert!(5 * (shared + 1024) <= 164 * 1024, "{}", built.log);
        }
    }
}

#[test]
fn bounds_that_ask_for_more_blocks_than_fit_give_way_to_free_registers_needs_ptxas() {
    let ir = cuda_to_ir("tests/cases/spills/room_to_spare.cu", "-O3");
    let [ir, ptx] = by_both_roads(&ir);
    let untouched = PtxasReport::of(&ptx, "spare");
    assert!(untouched.figure("bytes spill") > 0);
    for module in [&ir, &ptx] {
        for built in [Built::new(module, "--no-spills"), Built::new(module, "--auto"), with_build(module, 80, "cap")] {
            assert_eq!(built.fits("spare", 80).figure("bytes smem"), untouched.figure("bytes smem"));
            assert!(
                built.ptx.contains(".minnctapersm 3") && built.log.contains("now ask for 3 blocks"),
                "{}",
                built.log
            );
        }
    }

    // The same bounds hold where their blocks do fit, or where the usual block is another than theirs.
    assert!(Built::new(&ptx.replace("[48128]", "[16384]"), "--no-spills").ptx.contains(".minnctapersm 5"));
    assert!(Built::new(&ptx, "--no-spills --usual-block 128").ptx.contains(".minnctapersm 5"));
}

#[test]
fn auto_adds_no_spills_and_explain_advises_only_steps_that_it_takes_needs_ptxas() {
    let ladder = run("nvcc", "-arch=sm_80 -ptx tests/cases/spills/ladder.cu -o /dev/stdout").ok();
    Built::new(&ladder, "--auto").fits("ladder", 96);
    assert!(pipe(REGROOM, "analyze - --explain", &ladder).ok().contains("max_regs = 128"));

    let polynomial = read("examples/polynomial.ll");
    assert!(Built::new(&polynomial, "--block 128 --auto").log.contains("left alone"));
    let advice = pipe(REGROOM, "analyze - --explain --block 128", &polynomial).ok();
    assert!(advice.contains("That is not advised") && !advice.contains("max_regs"), "{advice}");
}

#[test]
fn a_trace_demotes_just_the_values_that_ptxas_spills_needs_ptxas() {
    for module in by_both_roads(&BOUNDED) {
        let stored = PtxasReport::of(&Built::new(&module, "").ptx, "bounded").figure("bytes spill stores");
        let built = with_build(&module, 48, "demote to 255 + trace");
        assert_eq!(built.fits("bounded", 48).figure("bytes smem"), 256 * stored);
    }
}

#[test]
fn a_search_runs_ptxas_at_most_eight_times_needs_ptxas() {
    let scratch = Scratch::new();
    let calls = scratch.path("calls");
    let ptxas =
        scratch.script("ptxas", &format!("echo \"$*\" >>{calls}\nexec {}/bin/ptxas \"$@\"", nvidia().display()));
    for goal in ["--auto", "--max-regs 32"] {
        scratch.write("calls", "");
        Built::new(&BOUNDED, &format!("{goal} --ptxas {ptxas}"));
        let runs = read(&calls).matches(".ptx").count();
        assert!((4..=8).contains(&runs), "{goal}: {runs}");
    }
}

#[test]
fn packed_values_take_wide_accesses_in_the_machine_code_needs_ptxas() {
    for module in by_both_roads(&BOUNDED) {
        let listing = disassembled(&with_build(&module, 48, "demote to 36 + pack").ptx, "");
        let wide = listing.matches("LDS.128").count();
        assert!(wide >= 4 && listing.matches("LDS").count() <= wide + 2, "{listing}");
    }
}

/// The oracle is nvdisasm's listing, with the one loop weighted by the trips that the source gives it.
#[test]
fn the_cost_weighs_a_loop_by_its_trips_needs_ptxas() {
    let instruction = Regex::new(r"/\*[0-9a-f]{4}\*/\s+(?:@!?\w+\s+)?([\w.]+)(.*);|(?m)^(\.L_x_\d+):").unwrap();
    let slots = |listing: &str, trips: f64| {
        let mut labels = std::collections::HashMap::new();
        let mut each: Vec<f64> = Vec::new();
        for found in instruction.captures_iter(listing) {
            let Some(opcode) = found.get(1).map(|opcode| opcode.as_str()) else {
                labels.insert(found[3].to_owned(), each.len());
                continue;
            };
            let words = if opcode.contains(".128") {
                4.0
            } else if opcode.contains(".64") {
                2.0
            } else {
                1.0
            };
            each.push(match &opcode[..opcode.len().min(3)] {
                "NOP" => 0.0,
                "LDL" | "STL" => 1.0 + 8.0 * words,
                _ => 1.0,
            });
            // The branch that ends every kernel jumps to itself, and is no loop.
            if opcode.starts_with("BRA")
                && let Some(&start) = labels.get(between(&found[2], "`(", ")"))
                && start + 1 < each.len()
            {
                each[start..].iter_mut().for_each(|slots| *slots *= trips);
            }
        }
        each.iter().sum::<f64>()
    };

    for (bound, trips) in [("3", 3.0), ("100", 100.0), ("unknown", 8.0)] {
        let ptx = Built::new(&cuda_to_ir("tests/cases/spills/loops.cu", &format!("-O3 -DTRIPS={bound}")), "").ptx;
        for gpu in ["sm_80", "sm_90", "sm_120"] {
            let ptx = ptx.replace("sm_80", gpu);
            let capped = with_build(&ptx, 40, "cap");
            let expected = slots(&disassembled(&capped.ptx, ""), trips) / slots(&disassembled(&ptx, ""), trips);
            let cost = capped.kernel("counted")["demotion"]["chosen"]["cost"].as_f64().unwrap();
            assert!(expected > 1.5 && (cost / expected - 1.0).abs() < 0.005, "{gpu}, {bound}: {cost} for {expected}");
        }
    }
}

fn launch_of_large(dynamic_shared: usize) -> Launch {
    let mut rng = fastrand::Rng::with_seed(1);
    let from = std::iter::repeat_with(|| rng.u8(..)).take(4 * 120 * 256).collect();
    let arguments = vec![Argument::Buffer(0), Argument::Buffer(1), Argument::Bytes(3_i32.to_le_bytes().to_vec())];
    let buffers = vec![from, vec![0; 4 * 256]];
    Launch { kernel: "large".into(), grid: [1; 3], block: [256, 1, 1], dynamic_shared, arguments, buffers }
}

#[test]
fn a_dynamic_slab_gives_the_same_output_at_the_tables_size_and_traps_at_any_other_needs_clang() {
    let [ir, ptx] = by_both_roads(&LARGE);
    let expected = interpreter::run(&ptx, &launch_of_large(1028)).unwrap().buffers;
    let mir = pipe(REGROOM, "compile - -o - --emit mir", &ir).ok();
    for module in [ir, mir, ptx] {
        let built = Built::new(&module, &format!("--function large {DYNAMIC} --ptxas none"));
        let kernel = built.kernel("large");
        let size = kernel["dynamic_shared"].as_u64().unwrap() as usize;
        assert_eq!(kernel["dynamic_slab"], serde_json::json!({"offset": 1040, "bytes": size - 1040}));
        assert!(built.log.contains(&format!("exactly {size} bytes")), "{}", built.log);

        assert_eq!(interpreter::run(&built.ptx, &launch_of_large(size)).unwrap().buffers, expected);
        for wrong in [1028, size - 4, size + 1024] {
            let error = interpreter::run(&built.ptx, &launch_of_large(wrong)).err().unwrap();
            assert!(format!("{error:#}").contains("trapped"), "{error:#}");
        }
    }
}

#[test]
fn a_dynamic_slab_goes_past_the_static_limit_needs_ptxas() {
    for module in by_both_roads(&LARGE) {
        let flags = "--function large --block 256 --dynamic-shared 1028 --mcpu sm_90 --max-regs 80";
        let with_static = Built::new(&module, flags);
        assert!(PtxasReport::of(&with_static.ptx, "large").figure("bytes spill") > 0);

        let built = Built::new(&module, &format!("{flags} --slab dynamic"));
        assert_eq!(built.fits("large", 80).figure("bytes smem"), 0);
        let kernel = built.kernel("large");
        assert!(kernel["dynamic_slab"]["bytes"].as_u64() > Some(48 * 1024) && kernel["needs_opt_in"] == true);
        assert_eq!(kernel["demotion"]["chosen"]["ptxas"]["blocks_per_sm"], 3);
    }
}

#[test]
fn a_kernel_that_asks_for_its_dynamic_size_keeps_that_size_needs_clang() {
    for module in by_both_roads(&LARGE) {
        let built = Built::new(&module, &format!("--function asks {DYNAMIC} --ptxas none"));
        let kernel = built.kernel("asks");
        assert!(kernel["dynamic_shared"] == 1028 && kernel["static_shared"].as_u64() > Some(0));
        assert!(built.log.contains("its slab is static, because it asks for the size"), "{}", built.log);
    }
}

#[test]
fn a_drop_in_refuses_a_slab_that_its_host_would_not_know_of() {
    for command in ["ptxas --regroom-auto --regroom-slab dynamic k.ptx", "wrap --regroom-slab dynamic nvcc k.cu"] {
        regroom(command).fails(2, &["changes the launch", "--regroom-table"]);
    }
    regroom("compile examples/saxpy.ll --slab dynamic -o -").fails(2, &["--slab needs a goal"]);
}

#[test]
fn a_kernel_that_spills_heavily_gives_up_blocks_unless_they_wait_for_each_other_needs_ptxas() {
    let crowded = |flags| Built::new(&cuda_to_ir("tests/cases/spills/crowded.cu", flags), "").ptx;
    let blocks = |built: &Built| built.kernel("crowded")["demotion"]["chosen"]["ptxas"]["blocks_per_sm"].as_u64();
    let ptx = crowded("-O3");
    let built = Built::new(&ptx, "--auto");
    built.fits("crowded", 255);
    assert!(blocks(&built) < Some(8) && built.log.contains("gives up blocks"), "{}", built.log);
    assert!(pipe(REGROOM, "analyze - --explain", &ptx).ok().contains("goal = \"auto\""));

    for built in [Built::new(&ptx, "--no-spills"), Built::new(&crowded("-O3 -DWAITS"), "--auto")] {
        assert!(
            blocks(&built).is_none_or(|blocks| blocks == 8) && built.ptx.contains(".minnctapersm 8"),
            "{}",
            built.log
        );
    }
}

#[test]
fn a_pragma_that_ptxas_refuses_is_replaced_needs_ptxas() {
    let ptx =
        run("nvcc", "-arch=sm_80 -lineinfo -ptx tests/cases/answers/pragma_beside_dynamic.cu -o /dev/stdout").ok();
    for goal in ["--no-spills", "--max-regs 48"] {
        let built = Built::new(&ptx, &format!("--dynamic-shared 1024 {goal}"));
        built.fits("staged", 48);
        assert_eq!(built.kernel("staged")["demotion"]["chosen"]["ptxas"]["blocks_per_sm"], 5);
        assert!(
            built.log.contains("has lost its pragma") && !built.ptx.contains("enable_smem_spilling"),
            "{}",
            built.log
        );
    }
}
