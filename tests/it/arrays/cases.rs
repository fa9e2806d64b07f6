//! The kernels in `tools/bench/arrays` and `tests/cases/arrays`, each of which states its right answer.

use super::{with_build, words};
use crate::common::*;
use crate::execution::execute;
use crate::interpreter::{Argument, Launch};

fn case(name: &str) -> String {
    let folder = if ["staying", "beyond"].contains(&name) { "tests/cases" } else { "tools/bench" };
    cuda_to_ir(&format!("{folder}/arrays/{name}.cu"), "-O3 -gline-tables-only")
}

fn stack(ptx: &str, kernel: &str) -> i64 {
    PtxasReport::of(ptx, kernel).figure("bytes stack frame")
}

/// Every buffer but the last is filled with numbers from 0 to 1, which also serve as random bits.
fn launch(kernel: &str, buffers: usize, number: Option<u32>) -> Launch {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut contents: Vec<_> = (1..buffers).map(|_| words((0..8192).map(|_| rng.f32().to_bits()))).collect();
    contents.push(vec![0; 4 << 16]);
    let number = number.map(|number| Argument::Bytes(number.to_le_bytes().into()));
    let arguments = (0..buffers).map(Argument::Buffer).chain(number).collect();
    Launch { kernel: kernel.into(), grid: [1; 3], block: [128, 1, 1], dynamic_shared: 0, arguments, buffers: contents }
}

#[test]
fn arrays_whose_index_differs_by_thread_leave_local_memory_needs_ptxas() {
    // Only the stack of `traverse` may overflow, so it alone has a spare row.
    for (name, buffers, number, rows) in [("histogram", 2, 2, 16), ("nearest", 3, 20, 12), ("traverse", 3, 32, 13)] {
        let ir = case(name);
        let ptx = Built::new(&ir, "").ptx.replace(", debug", "");
        assert!(stack(&ptx, name) > 0);
        let launch = launch(name, buffers, Some(number));
        let expected = execute(&ptx, &launch, name).buffers;
        for (module, goal) in [(&ir, "--no-spills"), (&ptx, "--auto")] {
            let built = Built::new(module, goal);
            let report = built.fits(name, 32);
            assert_eq!(
                [report.figure("bytes stack frame"), report.figure("bytes smem")],
                [0, 512 * rows],
                "{}",
                built.log
            );
            assert!(
                !built.ptx.contains(".local") && built.log.contains(&format!("accessed at {name}.cu:")),
                "{}",
                built.log
            );
            assert!(execute(&built.ptx, &launch, name).buffers == expected);
        }
    }
}

#[test]
fn an_array_that_would_cost_blocks_moves_only_for_a_gain_or_by_name_needs_ptxas() {
    let column = case("column");
    assert!(Built::new(&column, "--no-spills").log.contains("leave 6 of 16 blocks per SM"));
    assert!(Built::new(&column, "--auto --block 128").log.contains("use the same index"));
    assert_eq!(stack(&with_build(&column, "block = 128", 80, "move array 1").ptx, "column"), 0);

    // On this GPU, the bins cost one block of twelve. A bound on threads alone is no leave to give that up.
    let histogram = Built::new(&case("histogram"), "").ptx.replace(".target sm_80", ".target sm_86");
    assert_eq!(stack(&Built::new(&histogram, "--auto --block 128").ptx, "histogram"), 0);
    for flags in ["--auto", "--no-spills --block 128"] {
        assert!(Built::new(&histogram, flags).log.contains("left alone"));
    }
}

#[test]
fn an_array_whose_address_gets_out_of_sight_stays_with_the_reason_needs_ptxas() {
    let built = Built::new(&case("staying"), "--no-spills");
    let reasons = |kernel: &str| {
        let arrays = array(&built.kernel(kernel)["demotion"]["local_arrays"]).iter();
        arrays.map(|own| own["stays_because"].as_str().unwrap_or("it moves")).collect::<Vec<_>>().join("; ")
    };
    assert_eq!(reasons("stored"), "its address escapes into memory");
    assert_eq!(reasons("compared"), "its address is compared");
    assert_eq!(reasons("mixed"), "`pick` is given both its address and other addresses");
    assert_eq!(reasons("as_number"), "its address is used as a number");
    assert_eq!(reasons("beside_printf"), "it moves; its address escapes to `vprintf`");

    let scratch = Scratch::new();
    let settings =
        scratch.write("r.toml", "version = 1\n[[kernel]]\nmatch = 'stored'\nmax_regs = 32\nbuild = 'move array 1'");
    pipe(REGROOM, &format!("compile - -o - --config {settings}"), &case("staying"))
        .fails(1, &["moves array 1", "escapes"]);
}

#[test]
fn an_index_out_of_range_changes_no_other_data_needs_ptxas() {
    let ir = case("beyond");
    let (ptx, moved) = (Built::new(&ir, "").ptx, Built::new(&ir, "--auto").ptx);
    assert!(!moved.contains(".local"));
    let with_indices = |index: &dyn Fn(u32) -> i32| {
        let mut launch = launch("beyond", 2, None);
        launch.buffers[0] = words((0..128).map(|thread| index(thread) as u32).chain([2]));
        launch
    };
    let in_range = execute(&ptx, &with_indices(&|_| 2), "beyond").buffers.swap_remove(1);

    // The interpreter would stop at a race or at an access outside the slab.
    let wild = [6, -2, 7, 1000, -1000, i32::MAX - 1, i32::MIN];
    let index = |thread: u32| wild.get(thread as usize).copied().unwrap_or(2);
    let found = execute(&moved, &with_indices(&index), "beyond").buffers.swap_remove(1);
    let unwritten = |thread: u32| (0..6).fold(127 - thread, |sum, k| 3 * sum + 100 * thread + k);
    assert_eq!(found[..4 * wild.len()], words((0..wild.len() as u32).map(unwritten)));
    assert_eq!(found[4 * wild.len()..], in_range[4 * wild.len()..]);
}

#[test]
fn explain_names_the_array_its_index_and_what_moving_it_does_needs_ptxas() {
    let advice = |name: &str| {
        pipe(REGROOM, "analyze - --explain", &case(name)).ok().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let histogram = advice("histogram");
    for part in
        ["(64 bytes at offset 0", "histogram.cu:9", "differs by thread", "leaves 0 of 184 bytes", "goal = \"auto\""]
    {
        assert!(histogram.contains(part), "no `{part}` in {histogram}");
    }
    let column = advice("column");
    assert!(column.contains("same index") && column.contains("from 16 to 6") && !column.contains("goal ="), "{column}");
}

#[test]
fn the_slow_path_of_a_sine_neither_moves_nor_holds_another_array_back_needs_ptxas() {
    let scratch = Scratch::new();
    let source = "extern \"C\" __global__ void k(const int *in, double *out) {
        double a[4];
        for (int k = 0; k < 4; k++) a[k] = out[k];
        out[threadIdx.x] = sin(a[in[threadIdx.x] & 3]);
    }";
    let ptx = run("nvcc", &format!("-arch=sm_80 -ptx {} -o /dev/stdout", scratch.write("k.cu", source))).ok();
    let log = Built::new(&ptx, "--no-spills --block 128").log;
    assert!(log.contains("chose `move array 1`") && log.contains("slow path of a sine"), "{log}");
}
