//! Generates CUDA source whose threads keep arrays, and use them in the ways that real kernels do.

use std::fmt::Write;

use fastrand::Rng;

const PRELUDE: &str = "
#define DEVICE static __attribute__((device))
typedef unsigned u32;
typedef unsigned long long u64;
struct alignas(8) pair { u32 x, y; };
struct alignas(16) quad { u32 x, y, z, w; };
struct record { unsigned char tag; short step; u32 key; u64 sum; };
struct triple { u32 x, y, z; };
template <class T> DEVICE void set(T &to, u32 x) { to = (T)(x * 0x9e3779b97f4a7c15ull >> 7); }
DEVICE void set(pair &to, u32 x) { to = pair{x, x * 3}; }
DEVICE void set(quad &to, u32 x) { to = quad{x, x * 3, x * 5, x ^ 9}; }
DEVICE void set(record &to, u32 x) { to = record{(unsigned char)x, (short)(x >> 3), x * 7, (u64)x << 20}; }
DEVICE void set(triple &to, u32 x) { to = triple{x, ~x, x >> 2}; }
template <class T> DEVICE u32 get(const T &from) { return (u32)from + (u32)((u64)from >> 32); }
DEVICE u32 get(const pair &from) { return from.x + 3 * from.y; }
DEVICE u32 get(const quad &from) { return from.x + 3 * from.y + 5 * from.z + 7 * from.w; }
DEVICE u32 get(const record &from) { return from.tag + from.step + from.key + get(from.sum); }
DEVICE u32 get(const triple &from) { return from.x + 3 * from.y + 5 * from.z; }
template <class T> __attribute__((noinline)) DEVICE u32 swap(T *in, u32 at, u32 x) {
  u32 old = get(in[at]);
  set(in[at], x);
  return old;
}
template <class T> __attribute__((noinline)) DEVICE u32 relay(T *in, u32 x) { return swap(in + 1, x & 1, x) + get(*in); }
__attribute__((noinline)) DEVICE u32 with_its_own(u32 x) {
  u32 own[5];
#pragma nounroll
  for (int k = 0; k < 5; k++) own[k] = x * k;
  return own[x % 5];
}
";

const TYPES: [&str; 10] =
    ["unsigned char", "signed char", "short", "u32", "u32", "u64", "pair", "quad", "record", "triple"];

/// In these, `A` and `B` are arrays of one type, and `N` is the length of both.
const USES: [&str; 14] = [
    "_Pragma(\"nounroll\") for (auto *p = A; p != A + 1 + x % 4; p++) set(*p, x + 1);",
    "set(A[x % N], x);",
    "x += get(A[x % N]);",
    "A[x & 3] = B[x >> 5 & 3];",
    "x += get(A[1]); set(A[N - 1], x);",
    "x += swap(A, x % N, x);",
    "x += relay(x & 16 ? A : B, x);",
    "x += get((x & 8 ? A : B)[x % N]);",
    "x += with_its_own(x);",
    "_Pragma(\"nounroll\") for (int k = N - 1; k > 0 && get(A[k - 1]) > x >> 2; k--) A[k] = A[k - 1];",
    "_Pragma(\"nounroll\") for (u32 k = x % N; k + 1 < N; k++) { x += get(A[k + 1]); set(A[k], x); }",
    "{ int top = 0; for (int k = 0; k < N; k++) if (x >> k & 1) set(A[top++], x + k); if (top) x += get(A[top - 1]); }",
    "x += ((const unsigned char *)A)[x % N * sizeof *A];",
    "if (x & 64) __builtin_memset(A, 0, sizeof A);",
];

/// The kernel is `k(const u32 *in, u32 *out)`, and each thread has one word of each.
pub fn source(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut body = String::new();
    let mut arrays = Vec::new();
    for group in 0..rng.usize(1..=2) {
        let (kind, length) = (rng.choice(TYPES).unwrap(), rng.usize(4..=6));
        let names: Vec<String> = (0..rng.usize(1..=2)).map(|number| format!("a{group}{number}")).collect();
        for name in &names {
            let pragma = if rng.bool() { "_Pragma(\"nounroll\")" } else { "" };
            writeln!(body, "{kind} {name}[{length}];\n{pragma} for (int k = 0; k < {length}; k++) set({name}[k], x * (k + {group}));")
                .unwrap();
        }
        arrays.push((names, length));
    }

    // These values are live throughout, so that a plan has something to demote beside the arrays.
    body += "u32 held[24];\n_Pragma(\"unroll\") for (int k = 0; k < 24; k++) held[k] = in[(own + k) % 64];\n";
    body += "_Pragma(\"nounroll\") for (u32 round = 0; round < in[0] % 2 + 2; round++) {\n";
    for _ in 0..rng.usize(3..=7) {
        let (names, length) = rng.choice(&arrays).unwrap();
        let [one, other] = [0; 2].map(|_| rng.choice(names).unwrap());
        let text = rng.choice(USES).unwrap().replace('A', one).replace('B', other).replace('N', &length.to_string());
        writeln!(body, "{text}\nx = x * 1664525 + 1013904223; x ^= x >> 13;").unwrap();
    }
    body += "_Pragma(\"unroll\") for (int k = 0; k < 24; k++) x = x * 5 + held[k];\n}\n";
    for (names, length) in &arrays {
        for name in names {
            writeln!(body, "for (int k = 0; k < {length}; k++) x = 31 * x + get({name}[(k + in[1]) % {length}]);")
                .unwrap();
        }
    }

    let special = |name: &str| format!("({{ u32 r; asm(\"mov.u32 %0, %%{name};\" : \"=r\"(r)); r; }})");
    let own = format!("{} + {} * {}", special("tid.x"), special("ntid.x"), special("tid.y"));
    format!(
        "{PRELUDE}extern \"C\" __attribute__((global)) void k(const u32 *in, u32 *out) {{\n\
         u32 own = {own}, x = in[own];\n{body}out[own] = x;\n}}\n"
    )
}
