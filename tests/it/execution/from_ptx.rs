//! Random PTX kernels run in the interpreter before and after regroom has rewritten them.

use super::{execute, keep, reloads, seeds};
use crate::common::*;
use crate::interpreter;
use crate::random_ptx::{self, Kernel};

/// A case is a random kernel with the output of its untouched text.
struct Case {
    seed: u64,
    kernel: Kernel,
    expected: Vec<Vec<u8>>,
}

struct Rewrite {
    ptx: String,
    reloads: u64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let kernel = random_ptx::kernel(seed);
        let expected = execute(&kernel.ptx, &kernel.launch, &format!("seed {seed}")).buffers;
        Self { seed, kernel, expected }
    }

    fn compile(&self, flags: &str) -> Run {
        pipe(REGROOM, &format!("compile - -o - {} {flags}", self.kernel.flags), &self.kernel.ptx)
    }

    /// Asserts that regroom rewrites the kernel, and that the result gives the same output.
    fn rewrite(&self, flags: &str) -> Rewrite {
        let what = format!("seed {} {} {flags}", self.seed, self.kernel.flags);
        let original = || keep(&self.kernel.ptx, &format!("seed {}", self.seed));
        let run = self.compile(flags);
        assert!(
            run.code == Some(0) && !run.stderr.contains("bug in regroom"),
            "{what}, {}: {}",
            original(),
            run.stderr
        );

        let outcome = execute(&run.stdout, &self.kernel.launch, &what);
        assert!(outcome.buffers == self.expected, "{} differs from {}", keep(&run.stdout, &what), original());
        Rewrite { ptx: run.stdout, reloads: reloads(&outcome) }
    }
}

#[test]
fn a_plan_keeps_the_output() {
    let seeds = seeds(40);
    let scratch = Scratch::new();
    let mut demoted = 0;
    for seed in seeds.clone() {
        let cap = [24, 24, 32, 40][seed as usize % 4];
        // A named build gets its plan even where only ptxas could tell whether that changes the rounding.
        let entry = format!("[[kernel]]\nmatch = 'k'\nmax_regs = {cap}\nbuild = 'demote to {} + recompute'", cap - 6);
        let settings = scratch.write("regroom.toml", format!("version = 1\n{entry}"));
        if Case::new(seed).rewrite(&format!("--config {settings} --ptxas none")).reloads > 0 {
            demoted += 1;
        }
    }
    println!("the kernels of {demoted} of the seeds {seeds:?} reloaded a value");
    assert!(demoted > seeds.count() / 2);
}

/// The second rewrite meets the first one's slab, registers and spills.
#[test]
fn a_rewritten_kernel_can_be_rewritten_again() {
    let mut demoted_twice = 0;
    for seed in seeds(4) {
        let mut case = Case::new(seed);
        let first = case.rewrite("--max-regs 48 --ptxas none");
        case.kernel.ptx = first.ptx;
        let second = case.rewrite("--max-regs 24 --ptxas none");
        demoted_twice += usize::from(first.reloads > 0 && second.reloads > first.reloads);
    }
    assert!(demoted_twice > 0, "no kernel was demoted by both rewrites");
}

#[test]
fn every_strategy_keeps_the_output_and_assembles_needs_ptxas() {
    let seeds = seeds(4);
    let (mut demoted, mut with_pragma) = (0, 0);
    for seed in seeds.clone() {
        let case = Case::new(seed);
        // At 24 registers, the array that ptxas makes for the pragma costs these kernels blocks, so it would be refused.
        for (strategy, cap) in [("best", 24), ("demote", 24), ("pragma", 32), ("cap", 24)] {
            let flags = format!("--max-regs {cap} --strategy {strategy}");
            // ptxas refuses the pragma beside calls or dynamic shared memory, and its array may still cost blocks.
            if strategy == "pragma" && case.compile(&flags).code == Some(1) {
                continue;
            }
            let Rewrite { ptx, reloads } = case.rewrite(&flags);
            assert!(PtxasReport::of(&ptx, "k").figure("registers") <= cap, "seed {seed}, {strategy}");
            demoted += usize::from(reloads > 0);
            with_pragma += usize::from(strategy == "pragma" && ptx.contains("enable_smem_spilling"));
        }
        case.rewrite("--auto");
    }
    println!("of the seeds {seeds:?}, {with_pragma} ran with the pragma, and {demoted} builds reloaded a value");
    assert!(with_pragma > 0, "the pragma was refused for all of the seeds {seeds:?}");
    assert!(demoted > 0, "no build of the seeds {seeds:?} reloaded a value");
}

/// A generator whose kernels ignored most of their values would let a wrong rewrite through. A few faults do no harm,
/// since they are in code that no thread reaches, or the value that they spoil is not used.
#[test]
fn planted_faults_change_the_output() {
    type Fault = fn(&str) -> String;
    let lost: Fault = |_| String::new();
    let in_the_first_row: Fault = |line| line.replace(&format!("+{}]", between(line, "+", "]")), "]");
    let faults = [("st.volatile.shared", lost), ("ld.volatile.shared", in_the_first_row)];

    let (mut planted, mut found) = (0, 0);
    for seed in 0..4 {
        let case = Case::new(seed);
        let ptx = case.rewrite("--max-regs 24 --ptxas none").ptx;
        for (opcode, fault) in faults {
            let places = ptx.match_indices(opcode).map(|(start, _)| start..start + ptx[start..].find(';').unwrap() + 1);
            let places: Vec<_> = places.filter(|place| !ptx[place.clone()].contains("+0]")).collect();
            for place in fastrand::Rng::with_seed(seed).choose_multiple(places, 3) {
                let mut wrong = ptx.clone();
                wrong.replace_range(place.clone(), &fault(&ptx[place]));
                planted += 1;
                match interpreter::run(&wrong, &case.kernel.launch) {
                    Ok(outcome) if outcome.buffers == case.expected => {}
                    Err(error) if error.to_string().contains("cannot parse") => panic!("{error:#}"),
                    _ => found += 1,
                }
            }
        }
    }
    println!("{found} of {planted} faults were found");
    assert!(planted > 0 && 2 * found > planted, "{found} of {planted}");
}
