//! These tests describe real benchmarks to the experiment driver: sequences, variables and variants of one's own.

use crate::common::*;
use crate::experiment::{CASES, MockExperiment, NO_FAULT, runs};

const CUDA: &str = "--runner cuda";

#[test]
fn a_sequence_runs_in_order_over_its_buffers_and_variables_needs_clang() {
    let mock = MockExperiment::new();
    mock.use_program("", "");
    mock.run(CUDA, NO_FAULT);
    let log = read(mock.job_file("shared", "log.txt"));
    let launches: Vec<&str> = log.lines().filter_map(|line| line.strip_prefix("launches ")).collect();
    assert_eq!(launches, ["add with 2 blocks of 128", "mix with 4 blocks of 64", "vote with 8 blocks of 32"]);

    // Two of the mock's kernels have added `total` to `out`, and none has changed `total`.
    assert_eq!(std::fs::read(mock.job_file("shared", "1.out")).unwrap()[4..8], (1_u32 + 5 + 5).to_le_bytes());
    assert_eq!(mock.row("untouched")["notes"], "nothing was written to `total`");
    let kernels = run("cuobjdump", &format!("-res-usage \"{}\"", mock.job_file("shared", "kernel.cubin"))).ok();
    assert!(["add:", "mix:", "vote:"].iter().all(|kernel| kernels.contains(kernel)), "{kernels}");

    assert_eq!(mock.row("untouched")["median_us"], 1000);
    mock.use_program("block = 64", "block = 64\ntimed = 'all'");
    mock.run(CUDA, NO_FAULT);
    assert_eq!(mock.row("untouched")["median_us"], 3000);
}

#[test]
fn a_constant_that_nothing_fills_leaves_the_run_unchecked_needs_clang() {
    let mock = MockExperiment::new();
    mock.use_program("variables.weights = { type = \"u32\", fill = \"ramp\", min = 3 }\nvariables", "# ");
    let run = mock.run(CUDA, NO_FAULT);
    assert!(run.code == Some(1) && run.stdout.contains("nothing fills the constant `weights`"), "{}", run.stdout);
    assert!(run.stdout.contains("zero at first: `total`") && mock.row("shared")["status"] == "unchecked");
}

#[test]
fn mistakes_in_a_program_point_at_their_line_needs_clang() {
    let mock = MockExperiment::new();
    for (from, to, expected) in [
        ("variables.weights", "variables.wieghts", "19:21: `wieghts` must name one of the variables"),
        ("min = 3", "count = 49", "19:21: variable `weights`: it has room for 192 bytes, not 196"),
        ("entry = \"add\"", "entry = \"sub\"", "23:9: `sub` must name one of its kernels"),
        ("args = [{ buffer = \"data\" }]", "args = []", "26:8: the kernel takes 1 arguments, not 0"),
        ("block = 128\n", "", "22:1: missing field `block`"),
        ("compiler = \"nvcc\"", "nvcc_flags = ['-O3']", "10:1: `nvcc_flags` would have no effect"),
        ("= 1, gpgpu", "= [], gpgpu", "6:1: an option has an empty list"),
        (
            "[[kernel.before]]",
            "[[kernel.variant]]\nname = 'cap'\n[[kernel.before]]",
            "22:1: give this variant a `name`",
        ),
    ] {
        mock.use_program(from, to);
        mock.run(CUDA, NO_FAULT).fails(2, &[&format!("scale.toml:{expected}")]);
    }
}

#[test]
fn variants_of_ones_own_are_built_run_and_named_needs_clang() {
    let mock = MockExperiment::new();
    let ptx = pipe(REGROOM, "compile - -o -", &cuda_to_ir(&format!("{CASES}/scale.cu"), "-O3")).ok();
    mock.scratch.write("other.ptx", &ptx);
    mock.scratch.script("capper", "sed \"s/^{$/.maxnreg $2\\n{/\" \"$1\"; printf %s \"$3\" > seen");
    mock.edit("max_regs = [48]", "max_regs = [48, 40], variants = ['cap']");
    mock.append(
        "[[variant]]\nname = 'file'\nsource = 'other.ptx'
        [[variant]]\nname = 'flags'\nptxas_flags = ['-maxrregcount=32']
        [[variant]]\nname = 'nvcc'\ncompiler = 'nvcc'
        [[kernel.variant]]\nname = 'mine'\ncommand = ['./capper', '{ptx}', '{max_regs}', '$(x) {block} {y}']
        [[kernel.variant]]\nname = 'copy'\ncommand = ['cp', '{ptx}', '{output}']
        [[kernel.variant]]\nname = 'broken'\ncommand = ['sh', '-c', 'echo no luck >&2; exit 7']
        [[kernel.variant]]\nname = 'silent'\ncommand = ['true']\n",
    );
    let run = mock.run(CUDA, NO_FAULT);
    assert!(run.code == Some(1) && run.stdout.contains("`sh` failed (exit status: 7): no luck"), "{}", run.stdout);
    assert!(run.stdout.contains("`true` wrote no PTX"));
    assert_eq!(read(mock.scratch.path("seen")), "$(x) 64 {y}");

    let rows = runs(&mock.out);
    let mine = rows.iter().filter(|row| row["variant"] == "mine");
    let mine: Vec<String> = mine.map(|row| format!("{} {}", row["goal"], row["registers"])).collect();
    assert_eq!(mine, ["\"48 registers\" 48", "\"40 registers\" 40"]);
    assert_eq!(mock.row("flags")["registers"], 32);
    assert_ne!(mock.row("flags")["job"], mock.row("untouched")["job"]);
    assert_eq!(mock.row("copy")["job"], mock.row("untouched")["job"]);
    assert!(read(mock.job_file("nvcc", "kernel.ptx")).contains("NVIDIA NVVM"));
    assert!(["file", "flags", "nvcc", "mine"].iter().all(|name| mock.row(name)["speedup"] == 1.0));
    assert!(read(format!("{}/plots/speed-up.svg", mock.out)).contains(">40 registers, mine<"));
}

#[test]
fn each_value_of_a_swept_option_is_a_config_needs_clang() {
    let mock = MockExperiment::new();
    std::fs::create_dir(mock.scratch.path("mine")).unwrap();
    mock.scratch.write("mine/gpgpusim.config", "-gpgpu_shmem_size 1\n");
    mock.edit("max_regs = [48]", "variants = []");
    mock.append(
        "[[simulator]]\nconfig = 'mine'\noptions = { gpgpu_shmem_size = [8, 16], gpgpu_perf_sim_memcpy = [0, 1] }",
    );
    finish(&mut mock.command("prepare", "--runner gpgpu-sim"), b"").ok();

    let plan = read_json(format!("{}/plan.json", mock.out));
    let runs = array(&plan["runs"]);
    assert_eq!(
        runs.iter().map(|run| run["l2"].as_str().unwrap()).collect::<Vec<_>>(),
        ["cold", "cold", "warm", "warm"]
    );
    assert_eq!(runs[1]["config"], "mine, gpgpu_perf_sim_memcpy=0, gpgpu_shmem_size=16");
    let config = read(format!("{}/jobs/{}/gpgpusim.config", mock.out, runs[1]["job"].as_str().unwrap()));
    assert!(
        config.ends_with("-gpgpu_perf_sim_memcpy 0\n-gpgpu_shmem_size 16\n-gpgpu_shmem_sizeDefault 16\n"),
        "{config}"
    );
}

#[test]
fn a_kernel_that_does_not_compile_is_a_row_unless_it_is_alone_needs_clang() {
    let mock = MockExperiment::new();
    let broken = mock.scratch.write("broken.cu", "this is not CUDA");
    mock.append(&format!("[[kernel]]\nname = 'broken'\nsource = '{broken}'\ngrid = 1\nblock = 32\nargs = []\n"));
    let run = mock.run(CUDA, NO_FAULT);
    assert!(run.code == Some(1) && run.stdout.contains("broken (untouched): build-failed clang:"), "{}", run.stdout);
    assert_eq!(mock.row("shared")["status"], "ok");

    mock.edit(&format!("{CASES}/scale.cu"), &broken);
    mock.run(CUDA, NO_FAULT).fails(2, &["clang:"]);
}
