//! These tests hold rewritten kernels to one rule: they take every launch that the original took, unless the user has
//! ruled that launch out.

use fastrand::Rng;

use crate::common::*;

const CASES: &str = "tests/cases/launchable";
const KIB: u64 = 1024;
/// Each GPU's threads and KiB of shared memory per SM, from the CUDA programming guide and CCCL's `arch_traits.h`.
const GPUS: [(u32, u32, u64); 10] = [
    (75, 1024, 64),
    (80, 2048, 164),
    (86, 1536, 100),
    (89, 1536, 100),
    (90, 2048, 228),
    (100, 2048, 228),
    (103, 2048, 228),
    (107, 1024, 228),
    (120, 1536, 100),
    (121, 1536, 100),
];

fn case(name: &str) -> String {
    cuda_to_ir(&format!("{CASES}/{name}.cu"), "-O3")
}

/// What ptxas says that a build takes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Needs {
    registers: i64,
    shared: u64,
}

impl Needs {
    fn of(ptx: &str, kernel: &str) -> Self {
        let report = PtxasReport::of(ptx, kernel);
        Self { registers: report.figure("registers"), shared: report.figure("bytes smem") as u64 }
    }
}

#[derive(Clone, Copy, Debug)]
struct HostLaunch {
    gpu: (u32, u32, u64),
    threads: u32,
    dynamic: u64,
    /// The limit on dynamic shared memory that the host asks for first, if it does.
    asks_for: Option<u64>,
}

/// Returns the blocks per SM of each launch by NVIDIA's calculator, or 0 for one that fails.
fn blocks_per_sm(launches: &[(Needs, HostLaunch)]) -> Vec<u32> {
    let scratch = Scratch::new();
    let program = scratch.path("calculator");
    run("c++", &format!("-I {}/include {CASES}/calculator.cc -o {program}", nvidia().display())).ok();

    let mut questions = String::new();
    for (Needs { registers, shared }, HostLaunch { gpu: (gpu, most_threads, kib), threads, dynamic, .. }) in launches {
        let device = format!("{} {} {most_threads} {}", gpu / 10, gpu % 10, kib * KIB);
        questions += &format!("{device} {threads} 1024 {registers} {shared} {dynamic} 1 0 1 0 0 100\n");
    }
    let answers = pipe(&program, "", &questions).ok();
    assert_eq!(answers.lines().count(), launches.len());

    let mut blocks = Vec::new();
    for (answer, (needs, launch)) in answers.lines().zip(launches) {
        // A block has 48 KiB unless the host asks for more, and the driver refuses a request past the GPU's limit.
        let limit = (launch.gpu.2 - u64::from(launch.gpu.0 >= 80)) * KIB;
        let is_allowed = match launch.asks_for {
            Some(bytes) => needs.shared + bytes <= limit,
            None => needs.shared + launch.dynamic <= 48 * KIB,
        };
        blocks.push(if is_allowed { answer.split(' ').next().unwrap().parse().unwrap() } else { 0 });
    }
    blocks
}

/// A kernel that keeps `values` live through a loop, with all that its user says of it.
#[derive(Debug)]
struct Trial {
    gpu: u32,
    values: usize,
    own_shared: u64,
    /// The largest block, which either the user states or the kernel has as its bound.
    threads: u32,
    is_bound: bool,
    /// The user calls that block usual, and so rules out no other.
    is_usual: bool,
    dynamic: u64,
    opts_in: bool,
    goal: String,
}

impl Trial {
    fn random(rng: &mut Rng) -> Self {
        let (gpu, _, kib) = GPUS[rng.usize(..GPUS.len())];
        let own_shared = *rng.choice(&[0, 0, 64, 20 * KIB]).unwrap();
        let most = (kib - 1) * KIB - own_shared;
        let dynamic = rng.choice([0, 0, 512, 27 * KIB, 44 * KIB, 60 * KIB, 94 * KIB, most]).unwrap().min(most);
        let goal = match rng.u8(..5) {
            0 => "--auto".into(),
            1 | 2 => "--no-spills".into(),
            _ => format!("--max-regs {}", 8 * rng.u32(4..9)),
        };
        let threads = if goal == "--no-spills" { [768, 1024] } else { [128, 512] }[rng.usize(..2)];
        let (values, is_bound) = (rng.usize(66..90), rng.bool());
        Self {
            gpu,
            values,
            own_shared,
            threads,
            is_bound,
            is_usual: !is_bound && values % 2 == 0,
            dynamic,
            opts_in: rng.bool(),
            goal,
        }
    }

    fn ptx(&self) -> String {
        let Self { gpu, values, own_shared, threads, .. } = *self;
        let each = |line: &dyn Fn(usize) -> String| (0..values).map(line).collect::<String>();
        // Without a bound, only a cap of its own makes it spill.
        let bound = match (self.is_bound, &*self.goal) {
            (true, _) => format!(".maxntid {threads}"),
            (false, "--no-spills") => ".maxnreg 64".into(),
            _ => String::new(),
        };
        let uses = |array: &str, bytes: u64| {
            if bytes > 0 { format!("st.volatile.shared.u32 [{array}], %t;") } else { String::new() }
        };
        format!(
            ".version 9.4\n.target sm_{gpu}\n.address_size 64\n.extern .shared .align 16 .b8 rest[];
            .visible .entry k(.param .u64 data) {bound} {{
            .reg .f32 %c<{values}>, %x, %s; .reg .b32 %t; .reg .b64 %at; .reg .pred %more; {}
            ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at; {} {}\n{}
            again: ld.volatile.global.f32 %x, [%at]; mov.f32 %s, %x;\n{}
            st.volatile.global.f32 [%at], %s; setp.gt.f32 %more, %s, %x; @%more bra again; ret; }}\n",
            if own_shared > 0 { format!(".shared .align 4 .b8 own[{own_shared}];") } else { String::new() },
            uses("own", own_shared),
            uses("rest", self.dynamic),
            each(&|value| format!("ld.volatile.global.f32 %c{value}, [%at+{}];\n", 4096 * value)),
            each(&|value| format!("fma.rn.f32 %s, %s, %x, %c{value};\n")),
        )
    }

    fn flags(&self) -> String {
        let flag = if self.is_usual { "usual-block" } else { "block" };
        let block = if self.is_bound { String::new() } else { format!("--{flag} {}", self.threads) };
        format!(
            "{} {block} --dynamic-shared {} {}",
            self.goal,
            self.dynamic,
            if self.opts_in { "--opts-in" } else { "" }
        )
    }

    /// Returns launches that the user has not ruled out, among them those that just fit each limit.
    fn launches(&self) -> Vec<HostLaunch> {
        let edges = [48, 64, 99, 163, 227].map(|kib: u64| kib * KIB - self.own_shared);
        let mut launches = Vec::new();
        for gpu in GPUS.into_iter().filter(|(gpu, ..)| gpu / 10 == self.gpu / 10 && *gpu >= self.gpu) {
            for threads in (32..=if self.is_usual { 1024 } else { self.threads }).step_by(32) {
                for dynamic in [0, self.dynamic].into_iter().chain(edges).filter(|&bytes| bytes <= self.dynamic) {
                    for asks_for in [Some(dynamic), Some(self.dynamic), None] {
                        if asks_for.is_some() || !self.opts_in {
                            launches.push(HostLaunch { gpu, threads, dynamic, asks_for });
                        }
                    }
                }
            }
        }
        launches
    }
}

#[test]
fn random_kernels_take_every_launch_that_they_took_needs_ptxas() {
    let mut rng = Rng::with_seed(1);
    let count = std::env::var("REGROOM_KERNELS").map_or(48, |count| count.parse().unwrap());
    let trials: Vec<Trial> = (0..count).map(|_| Trial::random(&mut rng)).collect();
    let mut questions = Vec::new();
    let mut asked_of = Vec::new();
    let mut with_slabs = 0;
    for trial in &trials {
        let original = trial.ptx();
        let rewritten = Built::new(&original, &trial.flags()).ptx;
        assert!(!(trial.is_usual && rewritten.contains(".maxntid")), "{trial:?}");
        let (before, after) = (Needs::of(&original, "k"), Needs::of(&rewritten, "k"));
        with_slabs += usize::from(after.shared > before.shared);
        for launch in trial.launches() {
            questions.extend([(before, launch), (after, launch)]);
            asked_of.push((trial, launch));
        }
    }
    assert!(with_slabs > count / 5, "{with_slabs}");

    for (blocks, (trial, launch)) in blocks_per_sm(&questions).chunks(2).zip(asked_of) {
        assert!(blocks[0] == 0 || blocks[1] > 0, "{launch:?} no longer works for {trial:?}");
        let keeps_warps = trial.is_bound && !trial.goal.starts_with("--max-regs") && launch.threads >= 128;
        if keeps_warps && launch.gpu.0 == trial.gpu && launch.dynamic == trial.dynamic {
            assert!(blocks[1] >= blocks[0], "{launch:?} has {blocks:?} blocks for {trial:?}");
        }
    }
}

#[test]
fn a_bound_is_no_launch_needs_ptxas() {
    let ir = case("loose_bound");
    let launch = HostLaunch { gpu: GPUS[1], threads: 128, dynamic: 0, asks_for: None };
    let builds = ["", "--no-spills", "--auto", "--max-regs 64"]
        .map(|goal| (Needs::of(&Built::new(&ir, goal).ptx, "loose"), launch));
    assert_eq!(blocks_per_sm(&builds), [8; 4]);
    // A user who states the block gets all the room that it leaves.
    assert_eq!(Needs::of(&Built::new(&ir, "--no-spills --block 1024").ptx, "loose").shared, 48 * KIB);
    assert!(!pipe(REGROOM, "analyze - --explain", &ir).ok().contains("block = "));
}

#[test]
fn no_size_comes_to_need_the_opt_in_unless_the_host_makes_it_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = scratch.write("k.ptx", Built::new(&case("small_launch"), "").ptx);
    let entry = "version = 1\n[[kernel]]\nmatch = 'sized'\nblock = 128\ndynamic_shared = 65536\nmax_regs = 48\n";
    for (line, flag, has_slab) in [("", "", false), ("opts_in = true", "", true), ("", "opts-in", true)] {
        let settings = scratch.write("regroom.toml", format!("{entry}{line}"));
        for (command, prefix) in [("compile -o -", "--"), ("ptxas -arch=sm_80 --regroom-emit-ptx -", "--regroom-")] {
            let flag = if flag.is_empty() { String::new() } else { format!("{prefix}{flag}") };
            let run = regroom(&format!("{command} {ptx} {prefix}config {settings} {flag}"));
            assert_eq!(run.stderr.contains("add the line `opts_in = true`"), !has_slab, "{}", run.stderr);
            assert_eq!(Needs::of(&run.ok(), "sized").shared > 0, has_slab, "{command} {line}{flag}");
        }
    }
}

#[test]
fn an_instance_is_launched_as_the_others_of_its_template_are_needs_ptxas() {
    const PLAIN: &str = "_Z6stagedILb0EEvPKfS1_Pfi";
    let ir = case("instances");
    let goal = format!("--max-regs 48 --function {PLAIN}");
    pipe(REGROOM, &format!("compile - -o - {goal}"), &ir).fails(2, &["another instance", "--dynamic-shared"]);
    assert!(Needs::of(&Built::new(&ir, &format!("{goal} --dynamic-shared 0")).ptx, PLAIN).shared > 0);

    let ptx = Built::new(&ir, "").ptx;
    assert_eq!(pipe(REGROOM, "ptxas -arch=sm_80 - --regroom-max-regs 48 --regroom-emit-ptx -", &ptx).ok(), ptx);
}

#[test]
fn linking_charges_no_kernel_for_its_neighbours_slab_needs_ptxas() {
    let scratch = Scratch::new();
    let (object, linked) = (scratch.path("k.o"), scratch.path("linked.cubin"));
    let goal = "--regroom-function heavy --regroom-block 128 --regroom-dynamic-shared 512 --regroom-max-regs 48";
    regroom(&format!("wrap nvcc {goal} --regroom-strict -arch=sm_80 -rdc=true -c {CASES}/neighbour.cu -o {object}"))
        .ok();
    run("nvlink", &format!("-arch=sm_80 {object} -o {linked}")).ok();
    let usage = run("cuobjdump", &format!("-res-usage {linked}")).ok();
    assert!(between(&usage, "Function light:", "LOCAL").contains("SHARED:0 "), "{usage}");
    assert!(between(&usage, "Function heavy:", "LOCAL").contains("REG:48 "), "{usage}");

    // A whole program has a copy of the function for each kernel.
    regroom(&format!("wrap nvcc {goal} -arch=sm_80 -cubin {CASES}/neighbour.cu -o {linked}")).ok();
    let usage = run("cuobjdump", &format!("-res-usage {linked}")).ok();
    let has_none = |kernel: &str| between(&usage, &format!("Function {kernel}:"), "LOCAL").contains("SHARED:0 ");
    assert!(has_none("light") && !has_none("heavy"), "{usage}");
}

#[test]
fn a_dynamic_slab_starts_behind_an_array_that_is_aligned_more_strictly_further_down_needs_ptxas() {
    let original = Trial {
        gpu: 80,
        values: 70,
        own_shared: 20,
        threads: 128,
        is_bound: false,
        is_usual: false,
        dynamic: 0,
        opts_in: false,
        goal: String::new(),
    }
    .ptx()
    .replace(".visible .entry", ".func callee();\n.visible .entry")
    .replace("again:", "call callee; again:")
        + ".extern .shared .align 1024 .b8 strict[];\n.func callee() { st.volatile.shared.u32 [strict+60], 1; ret; }\n";
    let built = Built::new(&original, "--block 128 --dynamic-shared 64 --max-regs 48 --slab dynamic");
    let sass = disassembled(&built.ptx, "");
    let offsets = regex::Regex::new(r"STS\S* \[(?:\w+(?:\.X\d+)?\+)?0x(\w+)\]").unwrap();
    let mut stored: Vec<u64> =
        offsets.captures_iter(&sass).map(|found| u64::from_str_radix(&found[1], 16).unwrap()).collect();
    stored.sort_unstable();
    // The callee's store comes first, and then the slab's first row.
    assert_eq!(stored[..2], [1024 + 60, 1024 + 64], "{sass}");
}

#[test]
fn a_cap_that_gains_no_blocks_says_so_in_a_build_needs_ptxas() {
    let ptx = Built::new(&read("examples/polynomial.ll"), "--mcpu sm_75").ptx;
    for (gpu, is_idle) in [(75, true), (80, false)] {
        let flags = "--regroom-block 128 --regroom-max-regs 48 -o /dev/null";
        let run = pipe(REGROOM, &format!("ptxas -arch=sm_{gpu} - {flags}"), &ptx);
        assert_eq!(run.stderr.contains("`polynomial` gains no blocks from a cap of 48"), is_idle, "{}", run.stderr);
    }
}
