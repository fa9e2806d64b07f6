//! The planner's rewrites must pass the checker and behave; planted faults that misbehave must not pass.

mod generate;
mod interpret;

use fastrand::Rng;

use self::interpret::Value;
use super::checker::{self, Slab, Versions};
use super::{Demoted, Job, Policy, demote, ease};
use crate::analysis::Analysis;
use crate::mir::{Function, Instr, InstrId, Module};
use crate::pass::Declarations;
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;
use crate::target::{RegClass, Target};

const THREADS: u32 = 96;
const ROW: i64 = 4 * THREADS as i64;

struct Case {
    originals: Vec<Function>,
    policy: Policy,
    demoted: Demoted,
}

impl Case {
    fn new(originals: Vec<Function>, policy: Policy, rows: u64) -> Self {
        let module = ModuleInfo::default();
        let mut declarations = Declarations::new(&module);
        let slab = declarations.shared_array("slab");
        let (functions, budget_bytes) = (originals.iter().collect(), rows * ROW as u64);
        let job = Job { functions, slab, threads: THREADS, one_dimensional: false, budget_bytes, granule: 16 };
        let demoted = demote(&job, policy, &SharedTable::new(&declarations.arrays, &module));
        let demoted = demoted.unwrap_or_else(|error| panic!("{error}\n{policy:?}\n{}", originals.last().unwrap()));
        assert!(demoted.summary.slab_bytes <= budget_bytes);
        Self { originals, policy, demoted }
    }

    fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let policy = Policy { units: rng.u32(8..40), predicates: rng.u32(1..4), recompute: rng.u32(..5) };
        Self::new(generate::functions(seed), policy, if rng.u8(..4) == 0 { rng.u64(..24) } else { 1000 })
    }

    fn rewritten(&self) -> Vec<Function> {
        self.demoted
            .functions
            .iter()
            .zip(&self.originals)
            .map(|(new, old)| new.as_ref().unwrap_or(old).clone())
            .collect()
    }

    fn behaves(&self, rewritten: &[Function]) -> bool {
        (0..6).all(|path| {
            let [expected, found] =
                [&self.originals[..], rewritten].map(|all| interpret::effects(&all.iter().collect::<Vec<_>>(), path));
            expected.len() == found.len()
                && expected.iter().zip(&found).all(|(old, new)| old == new || *old == Value::Undefined)
        })
    }

    fn check(&self, rewritten: &[Function]) -> Result<(), String> {
        let originals: Vec<_> = self.originals.iter().collect();
        let eased = ease(&originals, super::analyse(&originals).unwrap(), self.policy).unwrap();
        let versions = self.originals.iter().zip(&eased).zip(rewritten).map(|((original, eased), rewritten)| {
            Versions { original, reordered: eased.reordered.as_ref().unwrap_or(original), rewritten }
        });
        let slab = Slab {
            name: "__regroom_slab",
            bytes: self.demoted.summary.slab_bytes,
            threads: THREADS,
            one_dimensional: false,
        };
        checker::check(&versions.collect::<Vec<_>>(), &slab).map_err(|fault| fault.to_string())
    }

    /// Applies `fault` to one inserted instruction whose opcode starts with `opcode`.
    fn plant(
        &self,
        rng: &mut Rng,
        opcode: &str,
        fault: impl Fn(&mut Vec<Instr>, usize, &mut Rng),
    ) -> Option<Vec<Function>> {
        let mut rewritten = self.rewritten();
        let function = &mut rewritten[rng.usize(..self.originals.len())];
        let sites =
            function.instrs().filter(|(_, instr)| instr.origin().is_none() && instr.opcode().starts_with(opcode));
        let InstrId { block, index } = rng.choice(sites.map(|(at, _)| at).collect::<Vec<_>>())?;
        fault(&mut function.blocks[block].instrs, index, rng);
        Some(rewritten)
    }
}

fn offset(instr: &Instr) -> i64 {
    instr.text().rsplit(", ").next().unwrap().parse().unwrap()
}

fn with_offset(instr: &Instr, offset: i64) -> Instr {
    Instr::build(&format!("{}, {offset}", instr.text().rsplit_once(", ").unwrap().0))
}

#[test]
fn random_rewrites_pass_and_behave() {
    let mut opcodes = std::collections::BTreeSet::new();
    for seed in 0..600 {
        let case = Case::random(seed);
        let rewritten = case.rewritten();
        assert!(case.behaves(&rewritten), "seed {seed}");
        let inserted = rewritten.iter().flat_map(Function::instrs).filter(|(_, instr)| instr.origin().is_none());
        opcodes.extend(inserted.map(|(_, instr)| instr.opcode().to_owned()));
    }
    for needed in ["LD_i16", "LD_i32", "LD_i64", "V2I32toI64", "V2I64toI128", "SELP_b32ii", "ADD64rr"] {
        assert!(opcodes.contains(needed), "the generator never needs {needed}");
    }
}

#[test]
fn planted_faults_are_caught() {
    type Fault = fn(&mut Vec<Instr>, usize, &mut Rng);
    let next_row: Fault = |instrs, at, _| instrs[at] = with_offset(&instrs[at], offset(&instrs[at]) + ROW);
    let dropped: Fault = |instrs, at, _| drop(instrs.remove(at));
    let earlier: Fault = |instrs, at, rng| instrs[rng.usize(..=at)..=at].rotate_right(1);
    let faults: [(&str, &str, Fault); 8] = [
        ("a load at a wrong offset", "LD_", next_row),
        ("a store at a wrong offset", "ST_", next_row),
        ("a dropped store", "ST_", dropped),
        ("a store before its value", "ST_", earlier),
        ("a load before its store", "LD_", earlier),
        ("a dropped recomputation", "ADD", dropped),
        ("swapped halves", "V2I", |instrs, at, _| {
            let halves: Vec<_> = instrs[at].uses().collect();
            let other = |half| {
                halves.iter().find(|&&other| other != half && halves.contains(&half)).map(|other| other.to_string())
            };
            instrs[at] = instrs[at].with_operands(|operand| other(operand.register()?));
        }),
        ("two live values in one slot", "ST_i32", |instrs, at, rng| {
            let (from, to) = (offset(&instrs[at]), offset(&instrs[at]) - ROW * rng.i64(1..3));
            let moves = |instr: &&mut Instr| {
                instr.origin().is_none()
                    && instr.opcode().ends_with("_i32")
                    && instr.text().ends_with(&format!(", {from}"))
            };
            instrs.iter_mut().filter(moves).for_each(|instr| *instr = with_offset(instr, to));
        }),
    ];
    let cases: Vec<Case> = (0..150).map(Case::random).collect();
    for (name, opcode, fault) in faults {
        let mut harmful = 0;
        for (case, seed) in cases.iter().cycle().zip(0..3 * cases.len() as u64) {
            let Some(faulty) = case.plant(&mut Rng::with_seed(seed), opcode, fault) else { continue };
            if !case.behaves(&faulty) {
                harmful += 1;
                assert!(case.check(&faulty).is_err(), "{name} passes, seed {seed}");
            }
        }
        assert!(harmful >= 10, "only {harmful} cases of {name}");
    }
}

fn parse(body: &str) -> Vec<Function> {
    let lines: String = body.lines().map(|line| format!("  {}\n", line.trim())).collect();
    Module::parse(&format!("---\nname: kernel\nbody: |\n{lines}")).unwrap().functions
}

/// `count` values that are defined, outlive `middle`, and are then used.
fn around(count: usize, middle: &str) -> Vec<Function> {
    let each = |line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let (defined, used) = (each(|r| format!("%{r}:b32 = SOURCE\n")), each(|r| format!("SINK %{r}\n")));
    parse(&format!("bb.0:\n{defined}{middle}\n{used}Return"))
}

#[test]
fn slots_that_are_not_the_threads_own_are_caught() {
    let case = Case::new(around(8, ""), Policy::new(4, 0), 100);
    let complaint = |opcode, fault: &dyn Fn(&Instr) -> Instr| {
        case.check(
            &case.plant(&mut Rng::with_seed(0), opcode, |instrs, at, _| instrs[at] = fault(&instrs[at])).unwrap(),
        )
        .unwrap_err()
    };
    let replace =
        |from: &'static str, to: &'static str| move |instr: &Instr| Instr::build(&instr.text().replace(from, to));
    assert_eq!(case.check(&case.rewritten()), Ok(()));
    assert!(complaint("ST_", &|store| with_offset(store, 100 * ROW)).contains("outside the slab"));
    assert!(complaint("ST_", &|store| with_offset(store, -4)).contains("outside the slab"));
    assert!(complaint("LD_", &|load| with_offset(load, 4)).contains("overlaps another"));
    assert!(complaint("MAD_LO_S32rir", &replace(", 4,", ", 8,")).contains("overlaps another"));
    assert!(complaint("INT_PTX_SREG_TID_y", &replace("TID_y", "TID_z")).contains("thread's own element"));
    assert!(complaint("MOV_B32_sym", &replace("slab", "other")).contains("thread's own element"));
    assert!(complaint("ST_", &replace("8, 0, 3", "8, 0, 1")).contains("neither an original"));
}

#[test]
fn reorderings_that_change_the_meaning_are_caught() {
    let original = &parse(
        "bb.0:\n%0:b32 = SOURCE\n%1:b32 = ADD32ri %0, 1\n%2:b32 = ADD32ri %0, 2\n%0:b32 = MOV_B32_i 3\nSINK %1\nSINK %2\nReturn",
    )[0];
    let passes = |swapped: usize| {
        let mut reordered = original.clone();
        reordered.blocks.raw[0].instrs.swap(swapped, swapped + 1);
        let slab = Slab { name: "slab", bytes: 0, threads: 1, one_dimensional: true };
        checker::check(&[Versions { original, reordered: &reordered, rewritten: &reordered }], &slab).is_ok()
    };
    assert_eq!([0, 1, 2, 3, 4].map(passes), [false, true, false, true, false]);
}

#[test]
fn values_that_pass_through_a_loop_are_not_touched_inside_it() {
    let hot =
        "bb.1:\n%20:b64 = SOURCE\n%21:b64 = SOURCE\nSINK %20, %21, %0\n%22:b1 = SOURCE\nCBranch %22, %bb.1\nbb.2:";
    let case = Case::new(around(8, hot), Policy::new(8, 0), 100);
    assert_eq!(case.rewritten()[0].blocks.raw[1].instrs.len(), 5);
    assert_eq!((case.demoted.summary.stores, case.demoted.summary.loads), (4, 4));
}

#[test]
fn values_that_are_not_live_together_share_a_slot() {
    let phase = |first: usize| {
        let each = |line: fn(usize) -> String| (first..first + 6).map(line).collect::<String>();
        each(|r| format!("%{r}:b32 = SOURCE\n")) + &each(|r| format!("SINK %{r}\n"))
    };
    let case = Case::new(parse(&format!("bb.0:\n{}{}Return", phase(0), phase(6))), Policy::new(4, 0), 100);
    assert_eq!((case.demoted.summary.values, case.demoted.summary.slab_bytes), (4, 2 * ROW as u64));
}

#[test]
fn addresses_are_recomputed_before_a_slot_is_spent() {
    let each = |line: fn(usize) -> String| (1..9).map(line).collect::<String>();
    let (defined, used) = (each(|r| format!("%{r}:b64 = ADD64ri %0, {r}\n")), each(|r| format!("SINK %{r}\n")));
    let case = Case::new(
        parse(&format!("bb.0:\n%0:b64 = SOURCE\n{defined}bb.1:\n{used}Return")),
        Policy::new(6, Policy::CHEAP),
        100,
    );
    assert_eq!(case.demoted.summary.slab_bytes, 0);
    let analysis = Analysis::new(&case.rewritten()[0], Target::Nvptx).unwrap();
    assert_eq!(analysis.pressure(analysis.peak().unwrap()).count(RegClass::B64), 2);
}

#[test]
fn a_full_slab_goes_to_the_hottest() {
    let hot = "bb.1:\nSINK %2\nSINK %3\n%20:b128 = SOURCE\nSINK %20\n%22:b1 = SOURCE\nCBranch %22, %bb.1\nbb.2:";
    let case = Case::new(around(4, hot), Policy::new(4, 0), 2);
    let mut stored: Vec<_> = case.rewritten()[0]
        .instrs()
        .filter(|(_, i)| i.opcode() == "ST_i32")
        .map(|(_, i)| i.uses().next().unwrap().index())
        .collect();
    stored.sort_unstable();
    assert_eq!((stored, case.demoted.summary.overflow), (vec![2, 3], 2));
}

#[test]
fn asynchronous_registers_and_fusable_products_stay_in_registers() {
    let middle = "INLINEASM &\"wgmma.mma_async $0;\", 1, 10, def %7, 9, %7(tied-def 3)\n%6:b32 = MOV_B32_r %7\n\
                  %10:b32 = contract FMULf32rr %0, %1, 0\nbb.1:\n%20:b128 = SOURCE\nSINK %20\n%0:b32 = contract FADDf32rr %10, %0, 0";
    let rewritten = &Case::new(around(8, middle), Policy::new(1, 0), 100).rewritten()[0];
    let stores = rewritten.instrs().filter(|(_, instr)| instr.opcode() == "ST_i32");
    let stored: std::collections::BTreeSet<_> = stores.map(|(_, store)| store.uses().next().unwrap().index()).collect();
    assert_eq!(stored, (0..6).collect());
}
