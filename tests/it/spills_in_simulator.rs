//! The accesses that stand for ptxas's spills in a simulated job, against ptxas's and nvdisasm's own word.

use std::fmt::Write;

use serde_json::Value;

use crate::common::*;
use crate::experiment::{LAUNCHER, runs};

const THREADS: u64 = 256;
const TRIPS: u64 = 8;
const VALUES: usize = 40;

/// Returns a kernel that loads more values than 32 registers hold, and folds them all in each trip of a loop.
///
/// ptxas unrolls the loop unless `in_loop` forbids it. The loop also holds an invariant, which ptxas hoists.
fn kernel(first: &str, in_loop: &str) -> String {
    let (mut loads, mut sums) = (String::new(), String::new());
    for k in 0..VALUES {
        writeln!(loads, "ld.global.f32 %c{k}, [%at+{}];", 1024 * k).unwrap();
        writeln!(sums, "fma.rn.f32 %sum, %sum, %x, %c{k};").unwrap();
    }
    format!(
        ".version 8.7\n.target sm_86\n.address_size 64
        .visible .entry k(.param .u64 data, .param .u32 trips) .maxntid 128, 1, 1 {{
        .reg .f32 %c<{VALUES}>, %sum, %x, %scale; .reg .b32 %t, %b, %left; .reg .b64 %at, %offset; .reg .pred %more;
        {first}
        ld.param.u64 %at, [data]; ld.param.u32 %left, [trips]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
        mad.lo.u32 %t, %b, 128, %t; mul.wide.u32 %offset, %t, 4; add.s64 %at, %at, %offset;
        {loads}
        again:
        {in_loop}
        mul.rn.f32 %scale, %c0, %c1; ld.global.f32 %x, [%at]; mov.f32 %sum, %scale;
        {sums}
        st.global.f32 [%at], %sum; add.s64 %at, %at, 1024;
        sub.s32 %left, %left, 1; setp.gt.s32 %more, %left, 0; @%more bra again;
        ret;
        }}\n"
    )
}

const NO_UNROLL: &str = ".pragma \"nounroll\";";

/// Prepares or runs the kernel untouched, under a cap of 32, and under the pragma at that cap.
fn experiment(scratch: &Scratch, ptx: &str, step: &str, config: &str) -> [Value; 3] {
    let manifest = format!(
        "version = 1
        gpu = 'sm_86'
        sweep = {{ max_regs = [32], variants = ['cap', 'pragma'] }}
        simulator = [{{ config = '{config}', options = {{ gpgpu_n_clusters = 1, gpgpu_kernel_launch_latency = 0 }} }}]
        [[kernel]]
        name = 'k'
        source = '{}'
        threads = {THREADS}
        block = 128
        args = [{{ buffer = 'data' }}, {{ u32 = {TRIPS} }}]
        buffers.data = {{ type = 'f32', count = 16384, fill = 'random', output = true }}",
        scratch.write("k.ptx", ptx)
    );
    let (manifest, out) = (scratch.write("k.toml", manifest), scratch.path("out"));
    regroom(&format!("experiment {step} {manifest} --runner gpgpu-sim --out {out}")).ok();
    let all = if step == "run" { runs(&out) } else { array(&read_json(format!("{out}/plan.json"))["runs"]).to_vec() };
    all.try_into().unwrap()
}

fn prepared(scratch: &Scratch, ptx: &str) -> [Value; 3] {
    scratch.write("gpgpusim.config", "");
    experiment(scratch, ptx, "prepare", ".")
}

/// Returns the bytes that the added accesses to one space move before the loop, and in one trip of it.
fn added(scratch: &Scratch, run: &Value, space: &str) -> [u64; 2] {
    let ptx = read(scratch.path(&format!("out/jobs/{}/kernel.ptx", run["job"].as_str().unwrap())));
    let (before, inside) = ptx.split_once("again:").unwrap();
    [before, inside].map(|part| {
        let count = |bits: u32| part.matches(&format!(".{space}.b{bits} ")).count() as u64;
        4 * count(32) + 8 * count(64)
    })
}

/// Returns the same for the machine code, as nvdisasm lists it, and the copies of the body in its longest loop.
fn listed(ptx: &str, mnemonics: [&str; 2]) -> ([u64; 2], u64) {
    let listing = disassembled(&ptx.replace("128, 1, 1", "128, 1, 1 .maxnreg 32"), "");
    let bytes = |part: &str| -> u64 {
        let accesses = part.lines().filter(|line| mnemonics.iter().any(|mnemonic| line.contains(mnemonic)));
        accesses.map(|line| if line.contains(".64 ") { 8 } else { 4 }).sum()
    };
    let mut longest = 0..0;
    for (end, _) in listing.match_indices("BRA `(") {
        let start = listing.find(&format!("{}:", between(&listing[end..], "`(", ")"))).unwrap();
        if (start..end).len() > longest.len() {
            longest = start..end;
        }
    }
    let copies = listing[longest.clone()].matches("STG").count() as u64;
    ([bytes(&listing[..longest.start]), bytes(&listing[longest])], copies)
}

const LOCAL: [&str; 2] = [" LDL", " STL"];
const SHARED: [&str; 2] = [" LDS", " STS"];
const PRAGMA: &str = ".pragma \"enable_smem_spilling\";";

#[test]
fn each_spill_is_on_its_side_of_the_loop_and_in_its_memory_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = kernel("", NO_UNROLL);
    let [untouched, cap, pragma] = prepared(&scratch, &ptx);
    assert_eq!(added(&scratch, &untouched, "local"), [0, 0]);

    let (local, _) = listed(&ptx, LOCAL);
    assert!(local[0] > 0 && local[1] > 0);
    assert_eq!(added(&scratch, &cap, "local"), local);
    assert_eq!(cap["figures"]["spill_bytes"], local[0] + local[1]);

    let with_pragma = kernel(PRAGMA, NO_UNROLL);
    let (shared, _) = listed(&with_pragma, SHARED);
    assert!(shared[1] > 0);
    assert_eq!(added(&scratch, &pragma, "shared"), shared);
    assert_eq!(added(&scratch, &pragma, "local"), listed(&with_pragma, LOCAL).0);
    assert!([cap, pragma].iter().all(|run| run["unsure_spills"] == 0.0));
}

#[test]
fn a_trip_of_an_unrolled_loop_gets_the_spills_of_one_copy_needs_ptxas() {
    let scratch = Scratch::new();
    let ptx = kernel("", "");
    let ([_, in_all_copies], copies) = listed(&ptx, LOCAL);
    assert!(copies > 1, "ptxas has not unrolled the loop");
    let [_, in_a_trip] = added(&scratch, &prepared(&scratch, &ptx)[1], "local");
    assert!(10 * (in_a_trip * copies).abs_diff(in_all_copies) <= in_all_copies, "{in_a_trip} {in_all_copies} {copies}");
}

#[test]
fn a_threads_own_array_is_not_added_again_needs_ptxas() {
    let scratch = Scratch::new();
    let array = "and.b32 %b, %left, 60; mov.u32 %t, own; add.u32 %t, %t, %b;
        st.local.f32 [%t], %c2; xor.b32 %t, %t, 4; ld.local.f32 %c3, [%t];";
    let [untouched, cap, _] =
        prepared(&scratch, &kernel(".local .align 4 .b8 own[64];", &format!("{NO_UNROLL}{array}")));
    assert!(untouched["figures"]["local_bytes"] == 64 && added(&scratch, &untouched, "local") == [0, 0]);
    assert_eq!(cap["figures"]["spill_bytes"], added(&scratch, &cap, "local").iter().sum::<u64>());
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_simulator_runs_as_many_spills_as_the_machine_code() {
    let scratch = Scratch::new();
    let ptx = kernel("", NO_UNROLL);
    let [untouched, cap, pragma] = experiment(&scratch, &ptx, "run", "SM86_RTX3070");
    assert!([&cap, &pragma].iter().all(|run| run["status"] == "ok"));
    let figure = |run: &Value, key: &str| run[key].as_u64().unwrap();
    let expected = |([before, inside], _): ([u64; 2], u64)| THREADS * (before + TRIPS * inside);

    let sectors = figure(&cap, "local_reads") + figure(&cap, "local_writes");
    assert_eq!(32 * sectors, expected(listed(&ptx, LOCAL)));
    assert_eq!(4 * figure(&pragma, "shared_instructions"), expected(listed(&kernel(PRAGMA, NO_UNROLL), SHARED)));
    let job = |run: &Value| scratch.path(&format!("out/jobs/{}", run["job"].as_str().unwrap()));
    assert_eq!(read_json(job(&pragma) + "/job.json")["runner"]["shared_bytes"], pragma["static_shared"]);
    assert!(figure(&pragma, "static_shared") > 0 && figure(&cap, "cycles") > figure(&untouched, "cycles"));
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn the_same_reloads_are_faster_if_nothing_waits_for_them() {
    // In the unrolled loop, ptxas puts many reloads just before their readers.
    let scratch = Scratch::new();
    let [_, cap, _] = experiment(&scratch, &kernel("", ""), "run", "SM86_RTX3070");
    let job = scratch.path(&format!("out/jobs/{}", cap["job"].as_str().unwrap()));
    shell(&format!("sed -i -E 's/, \\{{%reloaded[^}}]*\\}}//g' kernel.ptx; rm result.json; {LAUNCHER} ."), &job).ok();
    let cycles = read_json(job + "/result.json")["metrics"]["cycles"].as_f64().unwrap();
    assert!(cycles < cap["cycles"].as_f64().unwrap(), "{cycles} {cap}");
}

#[test]
#[ignore = "needs GPGPUSIM_ROOT"]
fn a_guarded_access_to_local_memory_runs_only_where_its_guard_holds() {
    let guarded = "setp.ne.u32 %more, %left, 3; @!%more st.local.f32 [own], %c2; @%more ld.local.f32 %c3, [own+4];";
    let ptx = kernel(".local .align 4 .b8 own[8];", &format!("{NO_UNROLL}{guarded}"));
    let [untouched, ..] = experiment(&Scratch::new(), &ptx, "run", "SM86_RTX3070");
    let sectors = THREADS * 4 / 32;
    assert!(untouched["local_writes"] == sectors && untouched["local_reads"] == (TRIPS - 1) * sectors, "{untouched}");
}
