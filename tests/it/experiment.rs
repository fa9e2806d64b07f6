//! These tests run the experiment driver, with the static runner and a mock of the GPU driver.

use std::process::Command;

use serde_json::Value;

use crate::common::*;

pub const LAUNCHER: &str = env!("CARGO_BIN_EXE_regroom-launch");
pub const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/experiment");

/// A mock experiment is a copy of `scale.toml` beside a mock of the GPU driver.
pub struct MockExperiment {
    pub scratch: Scratch,
    pub out: String,
}

impl MockExperiment {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        run("cc", &format!("-shared -fPIC -w {CASES}/mock_driver.c -o {}", scratch.path("libcuda.so.1"))).ok();
        // cudarc tries this name first, so without it the tests would reach a real driver where there is one.
        std::os::unix::fs::symlink("libcuda.so.1", scratch.path("libcuda.so")).unwrap();
        let mock = Self { out: scratch.path("out $HOME's"), scratch };
        mock.edit("", "");
        mock
    }

    /// Writes the manifest afresh with one replacement, which undoes any earlier edit.
    pub fn edit(&self, from: &str, to: &str) {
        let manifest = read(format!("{CASES}/scale.toml")).replace("\"scale.cu\"", &format!("\"{CASES}/scale.cu\""));
        assert!(manifest.contains(from));
        self.scratch.write("scale.toml", manifest.replacen(from, to, 1));
    }

    /// Makes the manifest that of the program with three kernels, with one replacement.
    pub fn use_program(&self, from: &str, to: &str) {
        let manifest = read(format!("{CASES}/program.toml")).replace("\"program.cu", &format!("\"{CASES}/program.cu"));
        assert!(manifest.contains(from));
        self.scratch.write("scale.toml", manifest.replacen(from, to, 1));
    }

    pub fn append(&self, text: &str) {
        self.scratch.write("scale.toml", read(self.scratch.path("scale.toml")) + text);
    }

    /// Returns the path of a file in the job of a variant.
    pub fn job_file(&self, variant: &str, name: &str) -> String {
        format!("{}/jobs/{}/{name}", self.out, self.row(variant)["job"].as_str().unwrap())
    }

    pub fn command(&self, step: &str, flags: &str) -> Command {
        let mut command = command(REGROOM, &format!("experiment {step} {} {flags}", self.scratch.path("scale.toml")));
        command.args(["--out", &self.out]).env("LD_LIBRARY_PATH", self.scratch.path("")).env_remove("GPGPUSIM_ROOT");
        command
    }

    /// Runs the experiment. The mock driver takes its fault from an environment variable.
    pub fn run(&self, flags: &str, (variable, value): (&str, &str)) -> Run {
        finish(self.command("run", flags).env(variable, value), b"")
    }

    /// Describes the input buffer anew, and returns the bytes that a job gets for it, or else the refusal.
    fn input_buffer(&self, description: &str) -> Result<Vec<u8>, String> {
        self.edit("type = \"f32\", count = 256, fill = \"ramp\"", description);
        let run = finish(&mut self.command("prepare", "--runner cuda --ptxas none"), b"");
        if run.code != Some(0) {
            return Err(run.stderr);
        }

        let plan = read_json(format!("{}/plan.json", self.out));
        let folder = format!("{}/jobs/{}", self.out, plan["runs"][0]["job"].as_str().unwrap());
        finish(command(LAUNCHER, "--inputs").arg(&folder), b"").ok();
        Ok(std::fs::read(format!("{folder}/0.in")).unwrap())
    }

    pub fn row(&self, variant: &str) -> Value {
        runs(&self.out).into_iter().find(|run| run["variant"] == variant).unwrap()
    }
}

/// Returns the rows of the results in the folder `out`.
pub fn runs(out: &str) -> Vec<Value> {
    array(&read_json(format!("{out}/results.json"))["runs"]).to_vec()
}

pub const NO_FAULT: (&str, &str) = ("MOCK_FAULT", "");

#[test]
fn the_suite_with_the_static_runner_needs_clang() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let text = regroom(&format!("experiment run tools/bench/suite.toml --runner static --out {out}")).ok();
    assert!(text.contains("Register counts: ptxas 13."));

    let runs = runs(&out);
    let csv = read(format!("{out}/results.csv"));
    assert_eq!(runs.len(), 10 * 6);
    assert!(csv.starts_with("kernel,variant,"));
    assert_eq!(csv.lines().count(), runs.len() + 1);
    assert!(runs.iter().all(|run| run["speedup"].is_null()));
    assert!(runs.chunks(6).any(|kernel| kernel[1]["blocks_per_sm"].as_u64() > kernel[0]["blocks_per_sm"].as_u64()));
}

#[test]
fn a_run_on_the_mock_gpu_resumes_needs_clang() {
    let mock = MockExperiment::new();
    let first = mock.run("--runner cuda", NO_FAULT);
    assert!(first.stderr.contains("ran 5 jobs; 0 already"), "{}", first.stderr);
    first.ok();

    // Launches 3 to 7 are timed.
    let shared = mock.row("shared");
    assert_eq!(shared["median_us"], 5000);
    assert_eq!(shared["interquartile_us"], 2000);
    assert_eq!(shared["min_us"], 3000);
    assert_eq!(shared["registers"], 48);
    assert_eq!(shared["speedup"], 1.0);
    let job = format!("{}/jobs/{}", mock.out, shared["job"].as_str().unwrap());
    assert_eq!(std::fs::read(format!("{job}/1.out")).unwrap()[4 * 9..4 * 10], 4.5_f32.to_le_bytes());
    assert!(mock.row("local")["static_shared"] == 0 && shared["static_shared"].as_u64() > Some(0));

    std::fs::remove_file(format!("{job}/result.json")).unwrap();
    assert!(mock.run("--runner cuda", NO_FAULT).stderr.contains("ran 1 jobs; 4 already"));
    mock.edit("i32 = 2", "i32 = 3");
    assert!(mock.run("--runner cuda", NO_FAULT).stderr.contains("ran 5 jobs; 0 already"));
}

#[test]
fn prepare_launch_and_report_are_separate_needs_clang() {
    let mock = MockExperiment::new();
    finish(&mut mock.command("prepare", "--runner cuda"), b"").ok();
    let moved = mock.scratch.path("elsewhere");
    std::fs::rename(&mock.out, &moved).unwrap();
    let early = regroom(&format!("experiment report {moved}"));
    assert!(early.code == Some(1) && early.stdout.contains("not-run"));
    finish(command(LAUNCHER, &moved).env("LD_LIBRARY_PATH", mock.scratch.path("")), b"").ok();
    assert!(regroom(&format!("experiment report {moved}")).ok().contains("5000.0 ±1000.0"));
    assert!(!run("ldd", LAUNCHER).ok().contains("LLVM") && !run("nm", LAUNCHER).ok().contains("LLVMContextCreate"));
    assert!(run("nm", REGROOM).ok().contains("LLVMContextCreate"));
}

#[test]
fn a_variant_that_differs_gets_no_speed_up_needs_clang() {
    let mock = MockExperiment::new();
    let run = mock.run("--runner cuda", ("MOCK_FAULT", "rounding"));
    assert!(run.code == Some(1) && run.stdout.contains("`out` differs in 1 elements; [5]"), "{}", run.stdout);
    assert!(mock.row("shared")["speedup"].is_null() && mock.row("cap")["status"] == "ok");
    mock.edit("block = 64", "block = 64\ntolerance = { relative = 1e-5 }");
    mock.run("--runner cuda", NO_FAULT).ok();
}

#[test]
fn buffers_need_not_travel_needs_clang() {
    let mock = MockExperiment::new();
    mock.run("--runner cuda", ("MOCK_FAULT", "rounding"));
    for job in files(format!("{}/jobs", mock.out), "") {
        assert!(!std::path::Path::new(&job).join("0.in").exists());
        std::fs::remove_file(format!("{job}/1.out")).unwrap();
    }
    assert!(mock.run("--runner cuda", NO_FAULT).stdout.contains("`out` differs; the jobs' 1.out files"));
    assert!(mock.row("shared")["status"] == "differs" && mock.row("cap")["status"] == "ok");
    mock.edit("block = 64", "block = 64\ntolerance = { relative = 1e-5 }");
    assert_eq!(mock.run("--runner cuda", NO_FAULT).code, Some(1));
    assert!(mock.row("shared")["status"] == "unchecked" && mock.row("cap")["status"] == "ok");
}

/// Stored jobs hold recipes, so a recipe must give the same bytes in every release.
#[test]
fn a_stored_job_gives_the_buffers_that_it_was_prepared_with() {
    let scratch = Scratch::new();
    let job = read(format!("{CASES}/stored/job.json"));
    scratch.write("job.json", &job);
    run(LAUNCHER, &format!("--inputs {}", scratch.path(""))).ok();
    scratch.write("job.json", job.replacen("\"seed\":7", "\"seed\":8", 1));
    run(LAUNCHER, &format!("--inputs {}", scratch.path(""))).fails(3, &["not those that the job was prepared with"]);
}

#[test]
fn outputs_that_nothing_wrote_do_not_agree_needs_clang() {
    let mock = MockExperiment::new();
    assert!(mock.run("--runner cuda", ("MOCK_IDLE", "1")).stdout.contains("nothing was written to `out`"));
    assert_eq!(mock.row("shared")["status"], "unchecked");
}

#[test]
fn a_crash_or_a_hang_takes_down_one_job_needs_clang() {
    for (fault, status) in [("crash", "abort"), ("hang", "time-out")] {
        let mock = MockExperiment::new();
        assert_eq!(mock.run("--runner cuda --job-timeout 4", ("MOCK_FAULT", fault)).code, Some(1));
        assert!(mock.row("shared")["status"] == status && mock.row("local")["status"] == "ok");
        mock.run("--runner cuda --job-timeout 60", NO_FAULT);
        assert_eq!(mock.row("shared")["status"] == "ok", fault == "hang");
    }
}

#[test]
fn a_machine_without_the_device_records_nothing_needs_clang() {
    let mock = MockExperiment::new();
    mock.run("--runner cuda", ("MOCK_NO_GPU", "100")).fails(3, &["no usable GPU", "CUDA error 100"]);
    mock.run("--runner cuda", ("MOCK_NO_GPU", "34")).fails(3, &["toolkit's stub", "LD_LIBRARY_PATH"]);
    assert!(mock.run("--runner cuda", NO_FAULT).stderr.contains("ran 5 jobs"));
    mock.run("--runner gpgpu-sim", NO_FAULT).fails(2, &["no [[simulator]]"]);
}

/// Left to itself, cudarc would panic in both cases.
#[test]
fn a_driver_that_is_broken_or_too_old_is_named_needs_clang() {
    let mock = MockExperiment::new();
    let driver = mock.scratch.write("libcuda.so.1", "not a library");
    mock.run("--runner cuda", NO_FAULT).fails(3, &["cannot load libcuda.so.1"]);

    run("cc", &format!("-shared -fPIC -w -DcuEventElapsedTime=other {CASES}/mock_driver.c -o {driver}")).ok();
    mock.run("--runner cuda", NO_FAULT).fails(3, &["the CUDA driver has no cuEventElapsedTime"]);
}

#[test]
fn mistakes_point_at_their_line_needs_clang() {
    let mock = MockExperiment::new();
    for (from, to, expected) in [
        ("version = 1", "version = 2", "1:11: this regroom reads manifests of version 1"),
        ("sm_80", "gfx90a", "2:7: `gfx90a` is not an NVIDIA GPU"),
        ("threads =", "thraeds =", "9:1: unknown field `thraeds`"),
        ("256\nblock", "200\nblock", "9:11: this is not a whole number of blocks"),
        ("name = \"scale\"", "name = \"other\"", "8:10: `other` must name one of its kernels"),
        (
            ", { i32 = 2 }",
            "",
            "11:8: the kernel takes 3 arguments, not 2: a struct of 24 bytes, a buffer, an i32 or u32",
        ),
        ("i32 = 2", "f32 = 2", "11:90: argument 3 must be an i32 or u32, not an f32"),
        ("{ i8 = 1 }, ", "", "11:9: argument 1 must be a struct of 24 bytes, not a struct of 16 bytes"),
        ("i8 = 1", "i8 = 300", "11:28: invalid value"),
        ("buffer = \"out\"", "buffer = \"uot\"", "11:70: there is no buffer `uot`"),
        (", fill = \"ramp\"", "", "12:14: buffer `in`: an input needs a `fill` or a `file`"),
        ("output = true", "fill = \"zeros\"", "6:1: no buffer has `output = true`"),
    ] {
        mock.edit(from, to);
        mock.run("--runner cuda", NO_FAULT).fails(2, &[&format!("scale.toml:{expected}")]);
        assert!(!std::path::Path::new(&mock.out).exists());
    }
}

#[test]
fn every_kind_of_fill_needs_clang() {
    let mock = MockExperiment::new();
    assert_eq!(mock.input_buffer("type = 'i16', count = 3, fill = 'ramp', min = -1").unwrap(), [255, 255, 0, 0, 1, 0]);
    assert!(mock.input_buffer("type = 'u8', count = 300, fill = 'ramp'").unwrap_err().contains("does not fit"));
    assert_eq!(mock.input_buffer("type = 'u32', count = 1, fill = 'zeros'").unwrap(), [0; 4]);

    let mut shuffled = mock.input_buffer("type = 'u8', count = 256, fill = 'permutation'").unwrap();
    assert!(!shuffled.is_sorted());
    shuffled.sort_unstable();
    assert_eq!(shuffled, (0..=255).collect::<Vec<u8>>());

    let random = "type = 'u8', count = 64, fill = 'random', min = 3, max = 5";
    let with_seed = |seed: u32| mock.input_buffer(&format!("{random}, seed = {seed}")).unwrap();
    let first = with_seed(1);
    assert_eq!(first, with_seed(1));
    assert_ne!(first, with_seed(2));
    assert!(first.iter().all(|value| (3..=5).contains(value)));
}

/// The bits are those of IEEE 754's binary16, and the upper halves of those of binary32.
#[test]
fn floats_of_16_bits_needs_clang() {
    let mock = MockExperiment::new();
    let words = |description: &str| -> Vec<u16> {
        mock.input_buffer(description).unwrap().as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes)).collect()
    };
    for (name, minus_one, one, two, dtype) in
        [("f16", 0xbc00, 0x3c00, 0x4000, "<f2"), ("bf16", 0xbf80, 0x3f80, 0x4000, "<V2")]
    {
        assert_eq!(words(&format!("type = '{name}', count = 4, fill = 'ramp', min = -1")), [minus_one, 0, one, two]);
        assert_eq!(words(&format!("type = '{name}', count = 3, fill = 'zeros'")), [0; 3]);
        assert_eq!(words(&format!("type = '{name}', count = 3, output = true")), [0x7ffa; 3]);
        let mut shuffled = words(&format!("type = '{name}', count = 3, fill = 'permutation'"));
        shuffled.sort_unstable();
        assert_eq!(shuffled, [0, one, two]);
        let random = words(&format!("type = '{name}', count = 64, fill = 'random', min = 1, max = 2"));
        assert!(random.iter().all(|word| (one..=two).contains(word)) && !random.is_sorted());

        let header = format!("{:<117}\n", format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': (2,), }}"));
        mock.scratch.write("two.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[1, 0, 2, 0]].concat());
        assert_eq!(words(&format!("type = '{name}', file = 'two.npy'")), [1, 2]);

        mock.edit("{ i8 = 1 }", &format!("{{ {name} = -1 }}"));
        mock.run("--runner cuda --ptxas none", NO_FAULT).ok();
        let argument = &read_json(mock.job_file("untouched", "job.json"))["arguments"][0]["bytes"];
        assert_eq!([&argument[0], &argument[1]], [minus_one & 0xff, minus_one >> 8]);
    }
    assert!(mock.input_buffer("type = 'f16', file = 'two.npy'").unwrap_err().contains("needs '<f2'"));
    assert!(mock.input_buffer("type = 'f16', count = 70000, fill = 'ramp'").unwrap_err().contains("does not fit"));
    mock.edit("{ i8 = 1 }", "{ f16 = 70000 }");
    mock.run("--runner cuda", NO_FAULT).fails(2, &["scale.toml:11", "70000 does not fit"]);
}

#[test]
fn a_half_is_an_argument_however_its_compiler_declares_it() {
    let mock = MockExperiment::new();
    let parameters = ".param .u64 out, .param .align 2 .b8 a[2], .param .b16 b";
    mock.scratch.write(
        "k.ptx",
        format!(".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k({parameters})\n{{\nret;\n}}\n"),
    );
    let manifest = "version = 1\ngpu = 'sm_80'\n[[kernel]]\nname = 'k'\nsource = 'k.ptx'\nthreads = 32\nblock = 32\n\
        args = [{ buffer = 'out' }, { f16 = 0.5 }, { bf16 = 0.5 }]\nbuffers.out = { type = 'f16', count = 32, output = true }";
    mock.scratch.write("scale.toml", manifest);
    finish(&mut mock.command("prepare", "--runner cuda --ptxas none"), b"").ok();

    let plan = read_json(format!("{}/plan.json", mock.out));
    let job = read_json(format!("{}/jobs/{}/job.json", mock.out, plan["runs"][0]["job"].as_str().unwrap()));
    assert_eq!(job["arguments"][1]["bytes"], serde_json::json!([0, 0x38]));
    assert_eq!(job["arguments"][2]["bytes"], serde_json::json!([0, 0x3f]));
}

#[test]
fn buffers_from_files_needs_clang() {
    let mock = MockExperiment::new();
    let header = format!("{:<117}\n", "{'descr': '<u2', 'fortran_order': False, 'shape': (2,), }");
    mock.scratch.write("two.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[1, 0, 2, 0]].concat());
    assert_eq!(mock.input_buffer("type = 'u16', file = 'two.npy'").unwrap(), [1, 0, 2, 0]);
    assert!(mock.input_buffer("type = 'f32', file = 'two.npy'").unwrap_err().contains("dtype is '<u2'"));

    mock.scratch.write("raw", [1, 2, 3]);
    assert_eq!(mock.input_buffer("type = 'u8', file = 'raw'").unwrap(), [1, 2, 3]);
    assert!(mock.input_buffer("type = 'u16', file = 'raw'").unwrap_err().contains("3 bytes"));
}

#[test]
fn a_sweep_of_blocks_and_goals_needs_clang() {
    let mock = MockExperiment::new();
    mock.edit("max_regs = [48]", "blocks = [64, 256], steps = [1], blocks_per_sm = [12], variants = ['shared']");
    mock.run("--runner static", NO_FAULT).ok();
    let summary: Vec<_> = runs(&mock.out)
        .iter()
        .map(|run| format!("{} {} {}", run["block"], run["goal"], run["status"]).replace('"', ""))
        .collect();
    assert_eq!(
        summary,
        ["64  ok", "64 step 1 ok", "64 12 blocks ok", "256  ok", "256 step 1 ok", "256 12 blocks refused"]
    );
}

#[test]
fn names_stay_text_needs_clang() {
    let mock = MockExperiment::new();
    mock.edit("name = \"scale\"", "entry = 'scale'\nname = '=cmd|\"x\",<script>alert(1)</script>'");
    mock.run("--runner cuda", NO_FAULT).ok();
    assert!(read(format!("{}/results.csv", mock.out)).contains("\n\"'=cmd|\"\"x\"\",<script>"));
    let page = read(format!("{}/report.html", mock.out));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http"));
}

#[test]
fn the_manuals_example_needs_clang() {
    let manual = read("docs/experiments.md");
    let example = between(&manual, "```toml\n", "```");
    let scratch = Scratch::new();
    let manifest = scratch.write("example.toml", example.replace("../examples", &format!("{CASES}/../../../examples")));
    regroom(&format!("experiment run {manifest} --runner static --ptxas none --out {}", scratch.path("out"))).ok();
    assert_eq!(runs(&scratch.path("out")).len(), 2 * (1 + 2 * 5));
}

#[test]
fn a_build_that_fails_is_a_row_and_the_sweep_goes_on_needs_clang() {
    let mock = MockExperiment::new();
    let body = "input=$(mktemp); trap 'rm $input' EXIT; [ \"$1\" = --version ] || cat > $input\n\
        grep -q enable_smem_spilling $input && exit 134\nllc-22 \"$@\" < $input";
    let llc = mock.scratch.script("llc", body);
    assert_eq!(mock.run(&format!("--runner static --llc {llc}"), NO_FAULT).code, Some(1));
    assert_eq!(mock.row("pragma")["status"], "build-failed");
    for variant in ["untouched", "shared", "cap"] {
        assert_eq!(mock.row(variant)["status"], "ok");
    }
}

#[test]
fn line_tables_and_unoptimised_llc_leave_a_sweep_whole_needs_clang() {
    let figures = |flags: &str| {
        let mock = MockExperiment::new();
        mock.edit("threads = 256", &format!("threads = 256\n{flags}"));
        mock.run("--runner static", NO_FAULT).ok();
        runs(&mock.out).iter().map(|run| format!("{} {}", run["status"], run["registers"])).collect::<Vec<_>>()
    };
    assert_eq!(figures("clang_flags = ['-Xclang', '-debug-info-kind=line-tables-only']"), figures(""));
    assert!(figures("llc_flags = ['-O0']").iter().all(|row| row.starts_with("\"ok\"")));
}
