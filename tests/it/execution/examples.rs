//! The examples run in the interpreter, and their results are worked out here.

use super::{execute, reloads};
use crate::common::*;
use crate::interpreter::{self, Argument, Launch};

const TERMS: usize = 48;
const BATCH: usize = 8;
const BATCHES: usize = 2;
const THREADS: usize = 128;
const DEMOTE: &str = "--max-regs 32 --block 64 --ptxas none";

fn bytes(floats: &[f32]) -> Vec<u8> {
    floats.iter().flat_map(|float| float.to_le_bytes()).collect()
}

fn random_floats(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.f32()).collect()
}

fn launch(kernel: &str, blocks: u32, arguments: Vec<Argument>, buffers: Vec<Vec<u8>>) -> Launch {
    Launch { kernel: kernel.into(), grid: [blocks, 1, 1], block: [64, 1, 1], dynamic_shared: 0, arguments, buffers }
}

/// Returns a launch of `examples/polynomial.cu`, and what it must leave in its last buffer.
pub fn polynomial() -> (Launch, Vec<u8>) {
    let coefficients = random_floats(1, THREADS * TERMS);
    let points = random_floats(2, THREADS * BATCHES * BATCH);
    let mut values = Vec::new();
    for (terms, points) in coefficients.chunks(TERMS).zip(points.chunks(BATCHES * BATCH)) {
        values.extend(points.iter().map(|&x| terms.iter().fold(0.0, |sum: f32, &term| sum.mul_add(x, term))));
    }

    let batches = Argument::Bytes((BATCHES as u32).to_le_bytes().into());
    let arguments = vec![Argument::Buffer(0), Argument::Buffer(1), Argument::Buffer(2), batches];
    let buffers = vec![bytes(&coefficients), bytes(&points), vec![0; 4 * points.len()]];
    (launch("polynomial", 2, arguments, buffers), bytes(&values))
}

#[test]
fn saxpy() {
    let (x, y) = (random_floats(1, THREADS), random_floats(2, THREADS));
    let (count, factor) = (100_u32, 1.5_f32);
    let mut expected = y.clone();
    for index in 0..count as usize {
        expected[index] = factor.mul_add(x[index], y[index]);
    }

    let mut arguments = vec![Argument::Bytes(count.to_le_bytes().into()), Argument::Bytes(bytes(&[factor]))];
    arguments.extend([Argument::Buffer(0), Argument::Buffer(1)]);
    let launch = launch("saxpy", 2, arguments, vec![bytes(&x), bytes(&y)]);
    let ptx = Built::new(&read("examples/saxpy.ll"), "--mcpu sm_80 --ptxas none").ptx;
    assert_eq!(execute(&ptx, &launch, "saxpy").buffers[1], bytes(&expected));
}

#[test]
fn collatz() {
    let steps = |start: u32| {
        let next = |&n: &u32| (n > 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        std::iter::successors(Some(start), next).count() as u32 - 1
    };
    let expected: Vec<u8> = (1..=64).flat_map(|start| steps(start).to_le_bytes()).collect();

    let launch = launch("collatz", 1, vec![Argument::Buffer(0)], vec![vec![0; expected.len()]]);
    let ptx = Built::new(&read("examples/collatz.ll"), "--mcpu sm_80 --ptxas none").ptx;
    assert_eq!(execute(&ptx, &launch, "collatz").buffers[0], expected);
}

#[test]
fn the_polynomial_is_the_same_after_demotion_by_either_road() {
    let (launch, expected) = polynomial();
    let ir = read("examples/polynomial.ll");
    let untouched = Built::new(&ir, "--ptxas none").ptx;
    assert!(execute(&untouched, &launch, "polynomial").buffers[2] == expected);

    for (road, input) in [("polynomial from IR", &ir), ("polynomial from PTX", &untouched)] {
        let outcome = execute(&Built::new(input, DEMOTE).ptx, &launch, road);
        assert!(outcome.buffers[2] == expected && reloads(&outcome) > 0, "{road}");
    }
}

/// Each fault is one that a wrong writer could make, and is planted in the text that regroom emitted.
#[test]
fn planted_faults_are_found() {
    let (launch, expected) = polynomial();
    let ptx = Built::new(&read("examples/polynomial.ll"), DEMOTE).ptx;
    let first_line_with = |word: &str| ptx.lines().find(|line| line.contains(word)).unwrap();
    let run_with = |from: &str, to: &str| interpreter::run(&ptx.replace(from, to), &launch);
    let failure_with = |from: &str, to: &str| format!("{:#}", run_with(from, to).unwrap_err());

    // A spill is lost.
    assert!(failure_with(first_line_with("st.volatile.shared"), "").contains("poison"));
    // All threads have the same slots.
    assert!(failure_with("%tid.x", "0").contains("a race"));
    // The slab is an element short.
    let slab = first_line_with(".shared .align");
    let size: usize = between(slab, "[", "]").parse().unwrap();
    assert!(
        failure_with(slab, &slab.replace(&format!("[{size}]"), &format!("[{}]", size - 4))).contains("out of bounds")
    );

    // A reload reads another value's slot, which only the results show.
    let mut reloads = ptx.lines().filter(|line| line.contains("ld.volatile.shared"));
    let (first, second) = (reloads.next().unwrap(), reloads.next().unwrap());
    let wrong = first.replace(between(first, "[", "]"), between(second, "[", "]"));
    assert!(run_with(first, &wrong).unwrap().buffers[2] != expected);
}
