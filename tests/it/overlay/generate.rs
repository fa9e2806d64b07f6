//! Generates modules whose kernels use several shared arrays, in every way that bears on a lifetime.
//!
//! The generator adds the barriers that the kernel needs as it stands, and few others. So arrays often lie just one
//! barrier, or just short of one, apart. It does not look around loops, so some kernels race, and the tests drop those.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::Regex;

pub const THREADS: u32 = 64;
pub const KERNELS: usize = 4;
const ROW_BYTES: u32 = 4 * THREADS;

/// The first three callees take a generic pointer and a value. `staged` has an array of its own, which all kernels share.
const CALLEES: &str = "
.func (.param .b32 result) fetch(.param .b64 pointer, .param .b32 value) {
  .reg .b32 v, w; .reg .b64 a;
  ld.param.b64 a, [pointer]; ld.param.b32 v, [value]; ld.u32 w, [a]; mad.lo.u32 v, v, 7, w; st.param.b32 [result], v; ret;
}
.func (.param .b32 result) publish(.param .b64 pointer, .param .b32 value) {
  .reg .b32 v; .reg .b64 a;
  ld.param.b64 a, [pointer]; ld.param.b32 v, [value]; st.u32 [a], v; bar.sync 0; st.param.b32 [result], v; ret;
}
.func (.param .b32 result) staged(.param .b64 pointer, .param .b32 value) {
  .reg .b32 v, t, a, b; .shared .align 4 .b8 stage[256];
  ld.param.b32 v, [value]; mov.u32 t, %tid.x; mov.u32 b, stage; mad.lo.u32 a, t, 4, b; st.shared.u32 [a], v; bar.sync 0;
  xor.b32 t, t, 36; mad.lo.u32 a, t, 4, b; ld.shared.u32 v, [a]; st.param.b32 [result], v; ret;
}
.func (.param .b32 result) is_set(.param .b32 value) {
  .reg .b32 v; .reg .pred p;
  ld.param.b32 v, [value]; setp.eq.u32 p, v, 0; @p bra NO; st.param.b32 [result], 1; ret; NO: st.param.b32 [result], 0; ret;
}";

/// A way to copy the 0 or 1 in `one` to `other`, or its opposite.
pub struct Way {
    pub text: &'static str,
    /// regroom can tell that all threads get the same, if they all start with the same.
    pub is_followed: bool,
}

const fn way(is_followed: bool, text: &'static str) -> Way {
    Way { text, is_followed }
}

pub const WAYS: [Way; 10] = [
    way(true, "mov.u32 other, one;"),
    way(true, "mov.u32 other, 0; setp.eq.u32 p, one, 0; @p mov.u32 other, 1;"),
    way(true, "mov.u32 other, 0; setp.eq.u32 p, one, 0; @p bra LABEL; mov.u32 other, 1;\nLABEL:"),
    way(
        true,
        "mov.u32 other, 0;\nLABEL: xor.b32 other, other, 1; sub.u32 one, one, 1; setp.eq.u32 p, one, 0; @p bra LABEL;",
    ),
    way(
        true,
        "mov.u32 other, 0;\nLABEL_list: .branchtargets LABEL_set, LABEL; brx.idx one, LABEL_list;
LABEL_set: mov.u32 other, 1;\nLABEL:",
    ),
    way(
        true,
        "{ .param .b32 param0; .param .b32 retval0; st.param.b32 [param0], one; call (retval0), is_set, (param0); \
         ld.param.b32 other, [retval0]; }",
    ),
    way(
        true,
        "mov.u32 b, numbers; mad.lo.u32 a, t, 4, b; st.shared.u32 [a], t; bar.sync 0; mad.lo.u32 c, one, 4, b; \
         ld.shared.u32 other, [c];",
    ),
    way(false, "st.local.u32 [hidden], one; ld.local.u32 other, [hidden];"),
    way(false, "shfl.sync.idx.b32 other, one, 0, 31, -1;"),
    way(false, "setp.eq.u32 p, one, 0; vote.sync.ballot.b32 other, p, -1;"),
];

/// What a thread's role depends on.
#[derive(Clone, Copy)]
pub enum Chooser {
    Warp,
    Block,
}

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// Returns a module whose kernel `k0` does nothing but take one of two roles.
pub fn roles_alone(way: &Way, chooser: Chooser) -> String {
    let mut kernel = Kernel { arrays: Vec::new(), ..Kernel::new(Rng::with_seed(0), 0, false) };
    kernel.take_roles(way, chooser);
    format!("{HEADER}{CALLEES}\n{}", kernel.finish())
}

/// Returns a module with the kernels `k0`, `k1` and so on. Each takes an input and an output of one word for each thread.
///
/// If `is_crowded`, each kernel has stretches that need many registers, and all but no room for a slab.
pub fn module(seed: u64, is_crowded: bool) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut text = format!("{HEADER}.shared .align 8 .b8 common[{ROW_BYTES}];\n{CALLEES}\n");
    for number in 0..KERNELS {
        text += &Kernel::new(rng.fork(), number, is_crowded).finish();
    }
    text
}

#[derive(Clone, Default)]
struct Knowledge {
    /// Every element of these arrays has a value.
    filled: BTreeSet<usize>,
    /// These have been accessed since the last barrier.
    written: BTreeSet<usize>,
    read: BTreeSet<usize>,
    /// A copy to each of these is under way. The oldest comes first.
    awaited: Vec<usize>,
}

struct Kernel {
    rng: Rng,
    number: usize,
    is_crowded: bool,
    /// Each array's name and its number of rows. The last belongs to the callee `staged`.
    arrays: Vec<(String, u32)>,
    /// Statements mostly use this array and the next, and it moves on as the kernel does.
    current: usize,
    known: Knowledge,
    has_exits: bool,
    has_roles: bool,
    labels: u32,
    statement: u32,
    body: String,
}

impl Kernel {
    fn new(mut rng: Rng, number: usize, is_crowded: bool) -> Self {
        let rows = if is_crowded { 12..16 } else { 1..4 };
        let mut arrays: Vec<_> =
            (0..rng.usize(2..7)).map(|index| (format!("array{number}_{index}"), rng.u32(rows.clone()))).collect();
        if rng.u8(..3) == 0 {
            arrays.insert(rng.usize(..arrays.len()), ("common".to_owned(), 1));
        }
        arrays.push(("stage".to_owned(), 1));
        Self {
            rng,
            number,
            is_crowded,
            arrays,
            current: 0,
            known: Knowledge::default(),
            has_exits: false,
            has_roles: false,
            labels: 0,
            statement: 0,
            body: String::new(),
        }
    }

    fn finish(mut self) -> String {
        while self.current + 1 < self.arrays.len() {
            self.statements(0);
            self.current += 1;
            if self.is_crowded && self.rng.bool() {
                self.crowd();
            }
        }
        self.wait(0);

        let mut declarations = String::new();
        let mut free_bytes = 48 * 1024 - 2 * ROW_BYTES;
        for (name, rows) in self.arrays.iter().filter(|(name, _)| name.starts_with("array")) {
            declarations += &format!(".shared .align {} .b8 {name}[{}];\n", 4 << self.rng.u8(..3), rows * ROW_BYTES);
            free_bytes -= rows * ROW_BYTES;
        }
        if self.has_roles {
            for name in ["left", "right", "numbers"] {
                declarations += &format!(".shared .align 4 .b8 {name}[{ROW_BYTES}];\n");
            }
        }
        if self.is_crowded {
            declarations += &format!(".shared .align 4 .b8 rest{0}[{free_bytes}];\n", self.number);
            self.statement += 1;
            self.emit(&format!("mov.u32 a, rest{}; st.local.u32 [hidden], a;", self.number));
            self.emit("setp.eq.u32 p, t, 0; @p st.volatile.shared.u32 [a], 1;");
        }
        let count = self.statement + 1;
        format!(
            ".visible .entry k{}(.param .u64 input, .param .u64 output) .reqntid {THREADS} {{
.reg .b32 t, sum, slot, block, trips<4>, v<40>, a<{count}>, b<{count}>, c<{count}>, one<{count}>, other<{count}>;
.reg .b64 in, out, wide<{count}>; .reg .pred p<{count}>;
.local .b32 hidden;\n{declarations}
mov.u32 t, %tid.x; mov.u32 block, %ctaid.x; ld.param.u64 in, [input]; mad.wide.u32 in, t, 4, in; ld.global.u32 sum, [in];
mad.lo.u32 slot, block, {THREADS}, t; ld.param.u64 out, [output]; mad.wide.u32 out, slot, 4, out;
{}st.global.u32 [out], sum;\nret;\n}}\n",
            self.number, self.body
        )
    }

    /// As in a compiler's output, a temporary of one statement is not that of the next.
    fn emit(&mut self, text: &str) {
        static TEMPORARY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"([ @\[])(a|b|c|p|wide|one|other)\b").unwrap());
        self.body += &TEMPORARY.replace_all(text, format!("${{1}}${{2}}{}", self.statement));
        self.body.push('\n');
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn pick(&mut self) -> usize {
        let own = self.arrays.len() - 1;
        match self.rng.u8(..24) {
            0 => self.rng.usize(..own),
            1 | 2 => (self.current + 1).min(own - 1),
            _ => self.current.min(own - 1),
        }
    }

    fn statements(&mut self, depth: usize) {
        for _ in 0..self.rng.u8(1..4) {
            let array = self.pick();
            match self.rng.u8(..if depth < 2 { 30 } else { 24 }) {
                0 | 1 => self.fill(array),
                2..=6 => self.read(array),
                7 | 8 => self.write_some(array),
                9 => self.add_atomically(array),
                10 | 11 => self.copy(array),
                12 => self.read_either(array),
                13 => self.call(array),
                14 => self.call(self.arrays.len() - 1),
                15 | 16 => self.lesser_barrier(),
                17 if depth == 0 => self.exit(array),
                18 if !self.is_crowded && self.rng.bool() => {
                    let way = self.rng.choice(&WAYS).unwrap();
                    let chooser = if self.rng.bool() { Chooser::Warp } else { Chooser::Block };
                    self.take_roles(way, chooser);
                }
                17..=23 => self.barrier(),
                24 | 25 => self.repeat(depth),
                26 => self.swap_buffers(array, depth),
                _ => self.branch(depth),
            }
        }
        if self.rng.u8(..3) == 0 {
            self.barrier();
        }
    }

    fn barrier(&mut self) {
        let barrier = self.rng.choice([
            "bar.sync 0;",
            "bar.sync 0;",
            "bar.sync 2;",
            "barrier.sync.aligned 0;",
            "barrier.sync 0;",
        ]);
        self.emit(barrier.unwrap());
        self.passed_barrier();
    }

    fn passed_barrier(&mut self) {
        self.known.written.clear();
        self.known.read.clear();
    }

    /// None of these orders the accesses of the two warps.
    fn lesser_barrier(&mut self) {
        self.statement += 1;
        let own_warp = "shr.u32 a, t, 5; add.u32 a, a, 3; bar.sync a, 32;";
        let never = "setp.eq.u32 p, block, 9; @p bar.sync 0;";
        let barrier = self.rng.choice(["bar.warp.sync -1;", "membar.cta;", never, own_warp]).unwrap();
        if !(self.has_exits && barrier == own_warp) {
            self.emit(barrier);
        }
    }

    /// Waits for all copies but the latest `left`.
    fn wait(&mut self, left: usize) {
        if self.known.awaited.len() > left {
            let done = self.known.awaited.len() - left;
            self.known.written.extend(self.known.awaited.drain(..done));
            let wait = if left == 0 && self.rng.bool() {
                "cp.async.wait_all;".to_owned()
            } else {
                format!("cp.async.wait_group {left};")
            };
            self.emit(&wait);
        }
    }

    fn prepare(&mut self, array: usize, writes: bool) {
        self.statement += 1;
        if let Some(position) = self.known.awaited.iter().rposition(|&other| other == array) {
            self.wait(self.known.awaited.len() - 1 - position);
        }
        if self.known.written.contains(&array) || (writes && self.known.read.contains(&array)) {
            self.barrier();
        }
        if writes { &mut self.known.written } else { &mut self.known.read }.insert(array);
    }

    fn prepare_to_read(&mut self, array: usize) {
        if !self.known.filled.contains(&array) {
            self.fill(array);
        }
        self.prepare(array, false);
    }

    /// Points `a` at the element of the thread's own, or at that of a thread in the other warp.
    fn point(&mut self, base: &str, is_own: bool) {
        // Threads leave by their two lowest bits, and those that stay must not read what the others never wrote.
        let partner =
            if is_own { 0 } else { 32 + 4 * self.rng.u32(..8) + if self.has_exits { 0 } else { self.rng.u32(..4) } };
        self.emit(&format!("xor.b32 a, t, {partner}; mov.u32 b, {base}; mad.lo.u32 a, a, 4, b;"));
    }

    /// Returns the state space and the address of an access through `a`, after one of several detours.
    fn access(&mut self, row: u32) -> (&'static str, String) {
        match self.rng.u8(..40) {
            0 => self.emit("st.local.u32 [hidden], a; ld.local.u32 a, [hidden];"),
            1..=8 => {
                self.emit("cvt.u64.u32 wide, a; cvta.shared.u64 wide, wide;");
                return ("", format!("[wide+{}]", row * ROW_BYTES));
            }
            _ => {}
        }
        (".shared", format!("[a+{}]", row * ROW_BYTES))
    }

    fn fill(&mut self, array: usize) {
        self.prepare(array, true);
        let (name, rows) = self.arrays[array].clone();
        self.point(&name, true);
        for row in 0..rows {
            let (space, address) = self.access(row);
            self.emit(&format!("mad.lo.u32 sum, sum, 5, {row}; st{space}.u32 {address}, sum;"));
        }
        self.known.filled.insert(array);
    }

    fn read(&mut self, array: usize) {
        self.prepare_to_read(array);
        let (name, rows) = self.arrays[array].clone();
        self.point(&name, false);
        let row = self.rng.u32(..rows);
        let (space, address) = self.access(row);
        self.emit(&format!("ld{space}.u32 c, {address}; mad.lo.u32 sum, sum, 3, c;"));
        if !self.has_exits && self.rng.u8(..4) == 0 {
            self.emit(&format!("ld.shared.u32 c, [{name}+{}];  xor.b32 sum, sum, c;", rows * ROW_BYTES - 4));
        }
    }

    fn write_some(&mut self, array: usize) {
        self.prepare(array, true);
        let (name, label) = (self.arrays[array].0.clone(), self.label());
        self.emit(&format!("and.b32 c, sum, 16; setp.eq.u32 p, c, 0; @p bra {label};"));
        self.point(&name, true);
        self.emit(&format!("st.shared.u32 [a], sum;\n{label}:"));
    }

    fn add_atomically(&mut self, array: usize) {
        self.prepare_to_read(array);
        self.barrier();
        self.prepare(array, true);
        self.point(&self.arrays[array].0.clone(), false);
        self.emit("red.shared.add.u32 [a], sum;");
    }

    fn copy(&mut self, array: usize) {
        self.prepare(array, true);
        self.point(&self.arrays[array].0.clone(), true);
        self.emit("cp.async.ca.shared.global [a], [in], 4; cp.async.commit_group;");
        self.known.awaited.push(array);
    }

    /// Reads through a pointer that each thread chooses from two arrays.
    fn read_either(&mut self, array: usize) {
        let other = self.pick();
        for array in [array, other, array] {
            self.prepare_to_read(array);
        }
        let (one, other) = (&self.arrays[array].0, &self.arrays[other].0);
        self.emit(&format!(
            "mov.u32 a, {one}; mov.u32 b, {other}; and.b32 c, sum, 8; setp.eq.u32 p, c, 0; selp.b32 one, a, b, p;"
        ));
        self.point("one", false);
        self.emit("ld.shared.u32 c, [a]; add.u32 sum, sum, c;");
    }

    fn call(&mut self, array: usize) {
        let callee =
            if array + 1 == self.arrays.len() { "staged" } else { self.rng.choice(["fetch", "publish"]).unwrap() };
        if callee == "fetch" {
            self.prepare_to_read(array)
        } else {
            self.prepare(array, true)
        }
        if callee == "staged" {
            self.emit("mov.u64 wide, 0;");
        } else {
            self.point(&self.arrays[array].0.clone(), callee == "publish");
            self.emit("cvt.u64.u32 wide, a; cvta.shared.u64 wide, wide;");
        }
        self.emit(&format!(
            "{{ .param .b64 param0; .param .b32 param1; .param .b32 retval0; st.param.b64 [param0], wide; \
             st.param.b32 [param1], sum; call.uni (retval0), {callee}, (param0, param1); ld.param.b32 sum, [retval0]; }}"
        ));
        if callee != "fetch" {
            self.passed_barrier();
            self.known.read.insert(array);
        }
    }

    /// A quarter of the threads leave, and each accesses an array on its way out.
    fn exit(&mut self, array: usize) {
        self.wait(0);
        self.prepare_to_read(array);
        let label = self.label();
        self.emit(&format!("and.b32 c, t, 3; setp.ne.u32 p, c, 3; @p bra {label};"));
        self.point(&self.arrays[array].0.clone(), false);
        self.emit(&format!("ld.shared.u32 c, [a]; add.u32 sum, sum, c; st.global.u32 [out], sum; exit;\n{label}:"));
        self.has_exits = true;
    }

    fn repeat(&mut self, depth: usize) {
        let label = self.label();
        self.wait(0);
        self.emit(&format!("mov.u32 trips{depth}, 2;\n{label}:"));
        self.statements(depth + 1);
        self.wait(0);
        if self.rng.u8(..4) > 0 {
            self.barrier();
        }
        self.end_loop(depth, &label);
    }

    fn end_loop(&mut self, depth: usize, label: &str) {
        self.statement += 1;
        self.emit(&format!("sub.u32 trips{depth}, trips{depth}, 1; setp.ne.u32 p, trips{depth}, 0; @p bra {label};"));
    }

    /// A loop reads one array and writes another, and the two pointers change places each time.
    fn swap_buffers(&mut self, array: usize, depth: usize) {
        let other = (array + 1) % (self.arrays.len() - 1);
        self.prepare_to_read(array);
        self.prepare(other, true);
        let (label, one, other_name) = (self.label(), &self.arrays[array].0, &self.arrays[other].0);
        self.emit(&format!("mov.u32 one, {one}; mov.u32 other, {other_name}; mov.u32 trips{depth}, 3;\n{label}:"));
        self.point("one", false);
        self.emit("ld.shared.u32 c, [a]; mad.lo.u32 sum, sum, 3, c;");
        self.point("other", true);
        self.emit("st.shared.u32 [a], sum; mov.u32 b, one; mov.u32 one, other; mov.u32 other, b;");
        self.barrier();
        self.end_loop(depth, &label);
    }

    /// The launch's two blocks go different ways.
    fn branch(&mut self, depth: usize) {
        let (otherwise, end) = (self.label(), self.label());
        self.wait(0);
        let before = self.known.clone();
        self.statement += 1;
        self.emit(&format!("setp.eq.u32 p, block, 0; @p bra {otherwise};"));
        self.statements(depth + 1);
        self.wait(0);
        let first = std::mem::replace(&mut self.known, before);
        self.emit(&format!("bra {end};\n{otherwise}:"));
        if self.rng.bool() {
            self.current += 1;
            self.statements(depth + 1);
            self.wait(0);
        }
        self.emit(&format!("{end}:"));
        self.known.filled.retain(|array| first.filled.contains(array));
        self.known.written.extend(first.written);
        self.known.read.extend(first.read);
    }

    /// Each role has an array and barrier instructions of its own. Two warps in different roles use the same elements.
    fn take_roles(&mut self, way: &Way, chooser: Chooser) {
        self.has_roles = true;
        self.statement += 1;
        let (inner, otherwise, end) = (self.label(), self.label(), self.label());
        self.emit(match chooser {
            Chooser::Warp => "shr.u32 one, t, 5;",
            Chooser::Block => "mov.u32 one, block;",
        });
        self.emit(&way.text.replace("LABEL", &inner));
        self.emit(&format!("setp.eq.u32 p, other, 0; @p bra {otherwise};"));
        for (array, shift, last) in [("left", 0, format!("bra {end};\n{otherwise}:")), ("right", 32, format!("{end}:"))]
        {
            self.statement += 1;
            self.emit("bar.sync 0;");
            self.emit(&format!(
                "mov.u32 b, {array}; xor.b32 c, t, {shift}; mad.lo.u32 a, c, 4, b; st.shared.u32 [a], sum;"
            ));
            self.emit(
                "bar.sync 0; xor.b32 c, c, 4; mad.lo.u32 a, c, 4, b; ld.shared.u32 c, [a]; mad.lo.u32 sum, sum, 3, c;",
            );
            self.emit(&format!("bar.sync 0; {last}"));
        }
        self.passed_barrier();
    }

    /// Keeps forty values at once, between two barriers.
    fn crowd(&mut self) {
        self.barrier();
        for value in 0..40 {
            self.emit(&format!("ld.volatile.global.u32 v{value}, [in]; mad.lo.u32 sum, sum, v{value}, {value}; xor.b32 v{value}, v{value}, sum;"));
        }
        if self.rng.bool() {
            self.barrier();
        }
        for value in (0..40).rev() {
            self.emit(&format!("mad.lo.u32 sum, sum, 3, v{value};"));
        }
        self.barrier();
    }
}
