// These kernels have the instructions whose operands take several registers, as far as the GPU has them. They are never run.
using u32 = unsigned;
using u64 = unsigned long long;
#define KERNEL extern "C" __global__ void

// Every instruction reads the words %8 to %15 and may write %0 to %7, so one list of operands serves them all.
#define WORDS(text)                                                                                                    \
  asm volatile("{ .reg .pred p; .reg .b64 d<4>, s<4>; .reg .b128 q<2>; .reg .b16 h<4>; setp.ne.u32 p, %8, 0;"          \
               "mov.b64 s0, {%8,%9}; mov.b64 s1, {%10,%11}; mov.b64 s2, {%12,%13}; mov.b64 s3, {%14,%15};"             \
               "mov.b64 d0, {%0,%1}; mov.b64 d1, {%2,%3}; mov.b64 d2, {%4,%5}; mov.b64 d3, {%6,%7};"                   \
               "mov.b32 {h0,h1}, %8; mov.b32 {h2,h3}, %0;" text "; }"                                                  \
               : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]), "+r"(w[4]), "+r"(w[5]), "+r"(w[6]), "+r"(w[7])        \
               : "r"(w[8]), "r"(w[9]), "r"(w[10]), "r"(w[11]), "r"(w[12]), "r"(w[13]), "r"(w[14]), "r"(w[15]),         \
                 "l"(handle)                                                                                           \
               : "memory");                                                                                            \
  use(w);
// These write the pairs d0 to d3, or the halves h2 and h3, instead.
#define PAIRS(text) WORDS(text "; mov.b64 {%0,%1}, d0; mov.b64 {%2,%3}, d1; mov.b64 {%4,%5}, d2; mov.b64 {%6,%7}, d3")
#define HALVES(text) WORDS(text "; mov.b32 %0, {h2,h3}")

// This uses every result, so that ptxas drops no instruction.
__device__ __forceinline__ void use(u32 (&w)[16]) {
#pragma unroll
  for (int k = 0; k < 8; k++) w[15 - k] ^= w[k];
}

#define BEGIN(name)                                                                                                    \
  KERNEL name(u32 *data, u64 handle) {                                                                                 \
    u32 w[16];                                                                                                         \
    _Pragma("unroll") for (int k = 0; k < 16; k++) w[k] = data[threadIdx.x + 64 * k];
#define END                                                                                                            \
  _Pragma("unroll") for (int k = 0; k < 16; k++) data[threadIdx.x + 64 * k] = w[k];                                    \
  }

#define D2 " {%0,%1}"
#define D4 " {%0,%1,%2,%3}"
#define A1 ", {%8}"
#define A2 ", {%8,%9}"
#define A4 ", {%8,%9,%10,%11}"
#define B1 ", {%12}"
#define B2 ", {%12,%13}"
#define B4 ", {%12,%13,%14,%15}"
#define MMA(shape, types, d, a, b) WORDS("mma.sync.aligned." shape ".row.col." types d a b "," d)
#define SPARSE(shape, types, d, a, b) WORDS("mma.sp::ordered_metadata.sync.aligned." shape ".row.col." types d a b "," d ", %7, 0")

BEGIN(arithmetic)
PAIRS("mad.wide.s32 d0, %8, %9, s1; mul.hi.u64 d1, s0, s2; min.s64 d2, s1, s3; add.s64 d3, s3, s0")
PAIRS("setp.lt.s64 p, s0, s1; selp.b64 d0, s2, s3, p; shl.b64 d1, s0, %12; abs.s64 d2, s1; sub.s64 d3, s2, s1")
WORDS("mad.hi.s32 %0, %8, %9, %10; mul.hi.u32 %1, %11, %12; dp4a.s32.s32 %2, %8, %9, %10; sad.u32 %3, %8, %9, %10")
WORDS("popc.b32 %0, %8; clz.b32 %1, %9; brev.b32 %2, %10; bfe.s32 %3, %8, %9, %10; vabsdiff4.u32.u32.u32.add %4, %8, %9, %10")
PAIRS("fma.rn.f64 d0, s0, s1, s2; max.f64 d1, s1, s3; rsqrt.approx.ftz.f64 d2, s2; cvt.rni.f64.f64 d3, s3")
PAIRS("cvt.f64.f32 d0, %8; cvt.rzi.s64.f32 d1, %9; cvt.rzi.u64.f64 d2, s1; cvt.rn.f64.s64 d3, s2")
PAIRS("cvt.rn.f64.s32 d0, %8; cvt.f64.f16 d1, h0; cvt.rzi.s64.f16 d2, h1; cvt.rn.f64.u32 d3, %12")
WORDS("cvt.rn.f32.f64 %0, s0; cvt.rzi.s32.f64 %1, s1; cvt.rn.f32.u64 %2, s2; cvt.rzi.u32.f64 %3, s3; cvt.rmi.f32.f32 %4, %8")
HALVES("cvt.rn.f16.f64 h2, s0; cvt.rn.f16.s64 h3, s1")
HALVES("cvt.rzi.s16.f64 h2, s0; cvt.rn.f16.f32 h3, %10")
WORDS("cvt.pack.sat.u8.s32.b32 %0, %8, %9, %10; cvt.sat.u8.s32 %1, %11; fma.rn.f16x2 %2, %8, %9, %10; set.lt.f16x2.f16x2 %3, %8, %9")
PAIRS("mov.u64 d0, %clock64; mov.u64 d1, %globaltimer; mov.u32 %4, %clock; mov.b64 d2, {%4, %4}")
WORDS("shfl.sync.bfly.b32 %0|p, %8, %9, 31, -1; vote.sync.ballot.b32 %1, p, -1; match.any.sync.b64 %2, s1, -1")
WORDS("match.all.sync.b32 %0|p, %8, -1; bar.red.popc.u32 %1, %9, p; bar.sync %10, %11; bar.warp.sync %12; nanosleep.u32 %13")
WORDS("isspacep.shared p, s0; selp.b32 %0, %10, %11, p; isspacep.global p, s2; selp.b32 %1, %10, %11, p")
#if __CUDA_ARCH__ >= 800
WORDS("redux.sync.add.s32 %0, %8, -1; cvt.rn.bf16x2.f32 %1, %9, %10; cvt.rna.tf32.f32 %2, %11; min.f16x2 %3, %12, %13")
#endif
#if __CUDA_ARCH__ >= 1000
PAIRS("fma.rn.f32x2 d0, s0, s1, s2; add.f32x2 d1, s1, s3; mov.b64 s3, {%8,%8}; mul.f32x2 d2, s2, s3")
WORDS("max.f32 %0, %8, %9, %10")
#endif
END

BEGIN(memory)
WORDS("ld.global.v4.u32" D4 ", [s0]; ld.v2.u32 {%4,%5}, [s1+8]; ld.shared.v2.u32 {%6,%7}, [%12]")
WORDS("st.v4.u32 [s0]," D4 "; st.shared.v4.u32 [%10]," D4 "; st.local.v2.u32 [%11]," D2 "; st.global.u8 [s2], %7")
WORDS("@p ld.global.nc.v2.u32" D2 ", [s1]; ld.const.v2.u32 {%2,%3}, [%12]; prefetch.global.L2 [s3]; ld.local.v4.u32 {%4,%5,%6,%7}, [%13]")
PAIRS("atom.global.add.u64 d0, [s0], s1; atom.global.cas.b64 d1, [s1], s2, s3; atom.add.f64 d2, [s2], s3; atom.cas.b64 d3, [s3], s0, s1")
PAIRS("atom.shared.exch.b64 d0, [%8], s1; atom.shared.cas.b64 d1, [%9], s2, s3; atom.shared.add.f64 d2, [%10], s3; atom.global.min.s64 d3, [s0], s2")
WORDS("atom.global.cas.b32 %0, [s0], %10, %11; atom.shared.cas.b32 %1, [%12], %13, %14; atom.shared.inc.u32 %2, [%15], %8")
WORDS("red.global.add.f64 [s0], s1; red.global.max.u64 [s2], s3; red.add.f32 [s1], %8; red.global.add.noftz.f16x2 [s3], %9; red.shared.add.u32 [%8], 1")
WORDS("ldmatrix.sync.aligned.m8n8.x4.b16" D4 ", [s0]; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%4,%5}, [%10];"
      "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%6}, [%11]; movmatrix.sync.aligned.m8n8.trans.b16 %7, %12")
#if __CUDA_ARCH__ >= 800
WORDS("cp.async.cg.shared.global [%8], [s1], 16, %9; cp.async.ca.shared.global [%12], [s3], 8; cp.async.wait_all")
PAIRS("mbarrier.init.shared.b64 [%8], %9; mbarrier.arrive.shared.b64 d0, [%10]; mbarrier.test_wait.shared.b64 p, [%11], s2;"
      "selp.b64 d1, s1, s3, p; cp.async.mbarrier.arrive.shared.b64 [%15]; mbarrier.inval.shared.b64 [%14]")
WORDS("ld.global.L2::cache_hint.u32 %0, [s0], s1; discard.global.L2 [s2], 128; applypriority.global.L2::evict_normal [s3], 128")
#endif
#if __CUDA_ARCH__ >= 900
WORDS("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%8]," D4 "; stmatrix.sync.aligned.m8n8.x2.shared.b16 [%9], {%4,%5}")
WORDS("atom.global.add.v4.f32" D4 ", [s0]" B4 "; red.global.add.v2.f32 [s1], {%4,%5}; red.global.add.noftz.v4.f16x2 [s2]" A4)
WORDS("atom.global.add.noftz.v2.bf16x2" D2 ", [s0]" B2 "; atom.global.add.v2.f32 {%2,%3}, [s1]" B2)
PAIRS("mov.b128 q0, {s0,s1}; mov.b128 q1, {s2,s3}; atom.global.cas.b128 q0, [d2], q0, q1; atom.shared.exch.b128 q1, [%6], q1;"
      "mov.b128 {d0,d1}, q0; mov.b128 {d2,d3}, q1")
PAIRS("mbarrier.arrive.expect_tx.shared.b64 d0, [%8], %9; mbarrier.try_wait.parity.shared.b64 p, [%10], %11; selp.b64 d1, s2, s3, p;"
      "mbarrier.arrive.shared::cluster.b64 _, [%12]; mbarrier.expect_tx.shared.b64 [%13], %14")
WORDS("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%8]," D4 ", [%9]; ld.shared::cluster.u32 %4, [%10];"
      "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u64 [%11], s2, [%14]; mapa.shared::cluster.u32 %5, %15, %8")
WORDS("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%8], [s1], %12, [%13]; elect.sync %0|p, -1;"
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [s3, {%9,%10}], [%11]; barrier.cluster.arrive; barrier.cluster.wait")
WORDS("multimem.ld_reduce.global.add.v4.f32" D4 ", [s0]; multimem.ld_reduce.global.add.v2.f16x2 {%4,%5}, [s1]")
#endif
#if __CUDA_ARCH__ >= 1000
WORDS("ld.global.v8.b32 {%0,%1,%2,%3,%4,%5,%6,%7}, [s0]; st.global.v4.b64 [s1], {s0,s1,s2,s3}")
#endif
#if defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL)
WORDS("ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8" D4 ", [%8]; ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%4,%5}, [%9];"
      "ldmatrix.sync.aligned.m8n16.x2.shared.b8x16.b4x16_p64 {%6,%7}, [%10]; stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [%11]" B2)
#endif
#ifdef __CUDA_ARCH_FEAT_SM100_ALL
WORDS("tcgen05.ld.sync.aligned.32x32b.x4.b32" D4 ", [%8]; tcgen05.ld.sync.aligned.16x128b.x1.b32 {%4,%5}, [%9];"
      "tcgen05.ld.sync.aligned.16x64b.x1.pack::16b.b32 {%6}, [%10]; tcgen05.wait::ld.sync.aligned")
WORDS("tcgen05.ld.sync.aligned.16x256b.x2.b32 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8]; tcgen05.wait::ld.sync.aligned")
WORDS("tcgen05.st.sync.aligned.16x256b.x1.b32 [%8]," D4 "; tcgen05.st.sync.aligned.16x32bx2.x2.b32 [%9], 2" B2)
#endif
END

BEGIN(matrices)
MMA("m16n8k8", "f32.f16.f16.f32", D4, A2, B1)
MMA("m16n8k8", "f16.f16.f16.f16", D2, A2, B1)
MMA("m8n8k4", "f32.f16.f16.f32", " {%0,%1,%2,%3,%4,%5,%6,%7}", A2, B2)
MMA("m8n8k4", "f16.f16.f16.f16", D4, A2, B2)
MMA("m8n8k16", "s32.s8.u8.s32", D2, A1, B1)
MMA("m8n8k32", "s32.s4.s4.s32", D2, A1, B1)
MMA("m8n8k128", "s32.b1.b1.s32.xor.popc", D2, A1, B1)
#if __CUDA_ARCH__ >= 800
MMA("m16n8k16", "f32.bf16.bf16.f32", D4, A4, B2)
MMA("m16n8k16", "f16.f16.f16.f16", D2, A4, B2)
MMA("m16n8k4", "f32.tf32.tf32.f32", D4, A2, B1)
MMA("m16n8k8", "f32.tf32.tf32.f32", D4, A4, B2)
MMA("m16n8k16", "s32.s8.s8.s32", D4, A2, B1)
MMA("m16n8k32", "s32.u8.s8.s32", D4, A4, B2)
MMA("m16n8k32", "s32.u4.s4.s32", D4, A2, B1)
MMA("m16n8k64", "s32.s4.s4.s32", D4, A4, B2)
MMA("m16n8k256", "s32.b1.b1.s32.and.popc", D4, A4, B2)
PAIRS("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d0,d1}, {s0}, {s1}, {d2,d3}")
SPARSE("m16n8k16", "f32.f16.f16.f32", D4, A2, B2)
SPARSE("m16n8k32", "f16.f16.f16.f16", D2, A4, B4)
SPARSE("m16n8k16", "f32.tf32.tf32.f32", D4, A4, B4)
SPARSE("m16n8k32", "s32.s8.s8.s32", D4, A2, B2)
SPARSE("m16n8k128", "s32.s4.s4.s32", D4, A4, B4)
#endif
#if __CUDA_ARCH__ >= 890
MMA("m16n8k32", "f32.e4m3.e5m2.f32", D4, A4, B2)
MMA("m16n8k16", "f16.e4m3.e4m3.f16", D2, A2, B1)
SPARSE("m16n8k64", "f32.e4m3.e4m3.f32", D4, A4, B4)
#endif
#if __CUDA_ARCH__ >= 900
PAIRS("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {d0,d1,d2,d3}, {s0,s1}, {s2}, {d0,d1,d2,d3}")
PAIRS("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {d0,d1,d2,d3}, {s0,s1,s2,s3,d0,d1,d2,d3}, {s0,s1,s2,s3}, {d0,d1,d2,d3}")
#endif
#ifdef __CUDA_ARCH_FEAT_SM120_ALL
MMA("m16n8k32", "kind::f8f6f4.f32.e2m1.e3m2.f32", D4, A4, B2)
WORDS("mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0" D4 A4 B2 "," D4 ", %14, {0,0}, %15, {0,0}")
WORDS("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.f32.e4m3.e2m1.f32.ue8m0" D4 A4 B2 "," D4 ", %14, {0,0}, %15, {0,0}")
WORDS("mma.sp::ordered_metadata.sync.aligned.m16n8k128.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0" D4 A4 B4 "," D4 ", %7, 0, %6, {0,0}, %5, {0,0}")
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define GROUP(text) WORDS("wgmma.fence.sync.aligned; wgmma.mma_async." text "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0")
GROUP("sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, %16, %16, p, 1, 1, 0, 0")
GROUP("sync.aligned.m64n16k16.f16.f16.f16" D4 A4 ", %16, 1, 1, 1, 0")
GROUP("sync.aligned.m64n8k8.f32.tf32.tf32" D4 A4 ", %16, 0, 1, 1")
GROUP("sync.aligned.m64n8k32.s32.s8.u8" D4 A4 ", %16, 1")
GROUP("sync.aligned.m64n8k32.f16.e4m3.e5m2" D2 A4 ", %16, 1, 1, 1")
GROUP("sync.aligned.m64n8k256.s32.b1.b1.and.popc" D4 A4 ", %16, 1")
GROUP("sp.sync.aligned.m64n8k32.f32.bf16.bf16" D4 A4 ", %16, %12, 0, 1, 1, 1, 0")
GROUP("sp.sync.aligned.m64n8k64.s32.s8.s8" D4 ", %16, %16, %12, 0, 1")
#endif
END

// A handle is the same in all threads, or each thread has its own.
#define TEXTURES(h)                                                                                                    \
  WORDS("tex.1d.v4.f32.s32" D4 ", [" h ", {%8}]")                                                                      \
  WORDS("tex.1d.v4.f32.f32 {%0,_,%2,_}, [" h ", {%8}]")                                                                \
  WORDS("tex.2d.v4.f32.f32 {%0,%1,%2,_}, [" h A2 "]")                                                                  \
  WORDS("tex.2d.v2.f16x2.f32" D2 ", [" h A2 "]")                                                                       \
  WORDS("tex.3d.v4.u32.f32 {%0,_,_,_}, [" h A4 "]")                                                                    \
  WORDS("tex.3d.v4.u32.s32" D4 ", [" h A4 "]")                                                                         \
  WORDS("tex.a1d.v4.f32.f32" D4 ", [" h A2 "]")                                                                        \
  WORDS("tex.a2d.v4.f32.f32" D4 ", [" h A4 "]")                                                                        \
  WORDS("tex.a2d.v4.f32.s32" D4 ", [" h A4 "]")                                                                        \
  WORDS("tex.cube.v4.f32.f32" D4 ", [" h A4 "]")                                                                       \
  WORDS("tex.level.acube.v4.f32.f32" D4 ", [" h A4 "], %12")                                                           \
  WORDS("tex.level.1d.v4.f32.f32" D4 ", [" h ", {%8}], %12")                                                           \
  WORDS("tex.level.2d.v4.f32.f32" D4 ", [" h A2 "], %12")                                                              \
  WORDS("tex.level.3d.v4.f32.f32" D4 ", [" h A4 "], %12")                                                              \
  WORDS("tex.2d.v4.f32.f32" D4 "|p, [" h A2 "]" B2 "; selp.b32 %4, %5, %6, p")                                         \
  WORDS("tex.2d.v4.f32.f32" D4 ", [" h A2 "], %12")                                                                    \
  WORDS("tex.2dms.v4.f32.s32" D4 ", [" h A4 "]")                                                                       \
  WORDS("tex.grad.1d.v4.f32.f32" D4 ", [" h ", {%8}], {%12}, {%13}")                                                   \
  WORDS("tex.grad.2d.v4.f32.f32" D4 ", [" h A2 "]" B2 ", {%10,%11}")                                                   \
  WORDS("tex.grad.a2d.v4.f32.f32" D4 ", [" h A4 "]" B2 ", {%4,%5}")                                                    \
  WORDS("tex.grad.3d.v4.f32.f32" D4 ", [" h A4 "]" B4 ", {%4,%5,%6,%7}")                                               \
  WORDS("tld4.g.2d.v4.f32.f32" D4 ", [" h A2 "]")                                                                      \
  WORDS("tld4.r.a2d.v4.f32.f32" D4 ", [" h A4 "]" B2)                                                                  \
  WORDS("txq.width.b32 %0, [" h "]; txq.level.height.b32 %1, [" h "], %8")                                             \
  WORDS("suld.b.1d.b32.trap {%4}, [" h ", {%8}]; suld.b.2d.v4.b32.clamp" D4 ", [" h A2 "]")                            \
  WORDS("suld.b.3d.v2.b32.zero" D2 ", [" h A4 "]; suld.b.a1d.b8.trap {%2}, [" h B2 "]")                                \
  WORDS("sust.b.2d.v2.b32.trap [" h A2 "]," D2 "; sust.b.a2d.v4.b32.trap [" h B4 "]," D4)                              \
  WORDS("sust.p.2d.v4.b32.trap [" h A2 "]," D4 "; sust.p.1d.b32.trap [" h ", {%12}], {%4}")                            \
  WORDS("sured.b.add.2d.u32.trap [" h A2 "], %0; sured.b.add.1d.u64.trap [" h ", {%12}], s1")

BEGIN(textures)
TEXTURES("%16")
TEXTURES("s3")
END
