//! This module generates seeded kernels in PTX, as nvcc, Triton and the authors of inline assembly write it.
//!
//! A kernel ends, has no race, and lets no undefined value reach its output. So its output follows from its input alone,
//! and any correct rewrite gives the same.

mod body;
mod templates;

use fastrand::Rng;

use crate::interpreter::{Argument, Launch};
use body::{Body, Repertoire};
use templates::{BARRIERS, CALLS, EXITS, GROUPS, INDIRECT_CALLS, PARAMETERS, REGISTER_CALLS, SHUFFLES};

const THREADS: usize = 64;
const BLOCKS: usize = 2;
const BYTES_PER_THREAD: usize = 64;
const TURNS: u32 = 2;

const REGISTERS: &str = ".reg .b64 %in, %out, %sum;\n.reg .b32 %salt, %turns;\n";

/// This finds the thread's number in its block, and its element of `tile`.
const POSITION: &str = ".reg .b32 %thread, %own, %x, %y;
mov.u32 %thread, %tid.z;
mov.u32 %x, %ntid.y; mov.u32 %y, %tid.y; mad.lo.u32 %thread, %thread, %x, %y;
mov.u32 %x, %ntid.x; mov.u32 %y, %tid.x; mad.lo.u32 %thread, %thread, %x, %y;
mov.u32 %x, tile; mad.lo.u32 %own, %thread, 4, %x;
";

pub struct Kernel {
    pub ptx: String,
    /// These tell regroom what it cannot read from the text about the launch.
    pub flags: String,
    /// The output is the second buffer.
    pub launch: Launch,
}

pub fn kernel(seed: u64) -> Kernel {
    let rng = &mut Rng::with_seed(seed);
    let block = rng.choice([[64, 1, 1], [8, 8, 1], [4, 2, 8]]).unwrap();
    let shape = block.map(|size| size.to_string()).join(",");
    // `.maxntid` bounds only the number of threads, so it need not have the launch's shape.
    let (bounds, mut flags) = match rng.u8(..4) {
        0 => (format!(".reqntid {shape}"), String::new()),
        1 => (".maxntid 64, 1, 1".to_owned(), String::new()),
        2 => (".maxntid 96\n.minnctapersm 1".to_owned(), String::new()),
        _ => (String::new(), format!("--block {shape}")),
    };

    let mut ptx = "//\n// A random kernel\n//\n\n.version 8.7\n.target sm_80\n.address_size 64\n\n".to_owned();
    ptx += ".const .align 4 .u32 table[4] = {11, 22, 33, 44};\n";
    let dynamic_shared = if rng.u8(..3) == 0 { 4 * THREADS } else { 0 };
    if dynamic_shared > 0 {
        ptx += ".extern .shared .align 16 .b8 tile[];\n";
        flags += &format!(" --dynamic-shared {dynamic_shared}");
    } else {
        ptx += &format!(".shared .align 4 .b8 tile[{}];\n", 4 * THREADS);
    }

    let mut repertoire = Repertoire::default();
    for group in GROUPS {
        if rng.bool() {
            repertoire.anywhere.extend(some_of(rng, group));
        }
    }
    for number in 0..rng.choice([0, 0, 1, 2]).unwrap() {
        let name = format!("callee{number}");
        let (text, calls) = callee(rng, &name, &repertoire);
        ptx += &text;
        repertoire.anywhere.extend(calls.iter().map(|call| call.replace('$', &name)));
    }

    repertoire.anywhere.extend(PARAMETERS.iter().map(|&template| template.to_owned()));
    repertoire.convergent.extend(some_of(rng, BARRIERS));
    // A shuffle would read from the lanes that have exited.
    if rng.bool() {
        repertoire.anywhere.extend(EXITS.iter().map(|&exit| exit.to_owned()));
    } else {
        repertoire.convergent.extend(some_of(rng, SHUFFLES));
    }
    // A second kernel shares the callees, and must not disturb the first.
    let names = rng.choice([&["k"][..], &["k"], &["k"], &["k"], &["k", "other"], &["other", "k"]]).unwrap();
    for name in names {
        ptx += &entry(rng, name, &bounds, &repertoire);
    }
    ptx += "\t.file\t1 \"random.cu\"\n";
    if rng.u8(..8) == 0 {
        ptx = ptx.replace('\n', "\r\n");
    }

    let bytes = BLOCKS * THREADS * BYTES_PER_THREAD;
    let buffers = vec![(0..bytes).map(|_| rng.u8(..)).collect(), vec![0; 2 * bytes]];
    let arguments = vec![Argument::Buffer(0), Argument::Buffer(1), Argument::Bytes(TURNS.to_le_bytes().into())];
    let launch = Launch { kernel: "k".into(), grid: [BLOCKS as u32, 1, 1], block, dynamic_shared, arguments, buffers };
    Kernel { ptx, flags, launch }
}

/// Draws the same number from each group, so that a small group is as likely to be used as a large one.
fn some_of(rng: &mut Rng, group: &[&str]) -> Vec<String> {
    (0..6).map(|_| group[rng.usize(..group.len())].to_owned()).collect()
}

fn entry(rng: &mut Rng, name: &str, bounds: &str, repertoire: &Repertoire) -> String {
    let statements = rng.usize(15..50);
    let body = Body::write(rng, repertoire, statements);
    let end = rng.choice(["ret;", "exit;", ""]).unwrap();
    format!(
        ".visible .entry {name}(\n\t.param .u64 k_param_0,\n\t.param .u64 .ptr .global .align 1 k_param_1,\n\t.param .u32 turns\n)
{bounds}
{{
{REGISTERS}{POSITION}st.shared.u32 [%own], %thread;
mov.u32 %x, %ctaid.x; mad.lo.u32 %salt, %x, {THREADS}, %thread;
ld.param.u64 %in, [k_param_0]; cvta.to.global.u64 %in, %in; mad.wide.u32 %in, %salt, {BYTES_PER_THREAD}, %in;
ld.param.u64 %out, [k_param_1]; mad.wide.u32 %out, %salt, {}, %out;
ld.param.u32 %turns, [turns];
{body}st.global.u64 [%out+{BYTES_PER_THREAD}], %sum;
{end}
}}
",
        2 * BYTES_PER_THREAD
    )
}

/// Returns a function, and the templates that call it.
fn callee(rng: &mut Rng, name: &str, repertoire: &Repertoire) -> (String, &'static [&'static str]) {
    let statements = rng.usize(3..12);
    let body = Body::write(rng, repertoire, statements);
    // A function that other modules can call is copied, and a weak one is left alone.
    let linkage = rng.choice(["", "", ".visible ", ".visible ", ".weak "]).unwrap();
    if rng.u8(..4) == 0 {
        // The first instruction is the head of a loop, so nothing can be put in front of it by falling through.
        let text = format!(
            "{linkage}.func (.reg .b64 %sum) {name}(.reg .b64 %in, .reg .b64 %out, .reg .b32 %salt, .reg .b32 %turns)
{{
.reg .pred %odd;
TOP: shr.u32 %salt, %salt, 9; setp.gt.u32 %odd, %salt, 0xffff; @%odd bra TOP;
{POSITION}{body}ret;
}}
"
        );
        return (text, REGISTER_CALLS);
    }
    let text = format!(
        "{linkage}.func  (.param .b64 func_retval0) {name}(
\t.param .b64 {name}_param_0,
\t.param .align 8 .b8 {name}_param_1[16]
)
{{
{REGISTERS}{POSITION}ld.param.u64 %in, [{name}_param_0];
ld.param.u64 %out, [{name}_param_1];
ld.param.v2.u32 {{%salt, %turns}}, [{name}_param_1+8];
{body}st.param.b64 [func_retval0+0], %sum;
ret;
}}
"
    );
    (text, if rng.u8(..6) == 0 { INDIRECT_CALLS } else { CALLS })
}
