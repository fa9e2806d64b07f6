// Kernels that spill, each beside one thing that the move to LDS must mind. All take groups of any shape.
// tests/it/spills_to_lds.rs compiles them, and tools/bench/spills_to_lds.py runs them in an emulator.
#ifdef __GFX9__
#define WAVES 8
#define VALUES 60
#else
#define WAVES 16
#define VALUES 96
#endif
#define KERNEL(...) extern "C" __attribute__((global, amdgpu_flat_work_group_size(__VA_ARGS__), amdgpu_waves_per_eu(WAVES))) void
#define INLINE static __attribute__((device, always_inline))
// The array stays in scratch, and is reached without flat addresses.
#define TABLE(count) float storage[count]; auto table = (volatile __attribute__((address_space(5))) float *)storage
#define ARGUMENTS const float *__restrict from, float *to, int rounds

INLINE int thread() {
  int row = __builtin_amdgcn_workitem_id_y() + __builtin_amdgcn_workgroup_size_y() * __builtin_amdgcn_workitem_id_z();
  return __builtin_amdgcn_workitem_id_x() + __builtin_amdgcn_workgroup_size_x() * row;
}

INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// `between` gets each round's input, and the sum that the values have made of it.
template <int Count = VALUES, class Between> INLINE void horner(ARGUMENTS, Between between) {
  int t = thread(), i = __builtin_amdgcn_workgroup_id_x() * 1024 + t;
  float c[Count];
#pragma unroll
  for (int k = 0; k < Count; k++) c[k] = from[k * 2048 + i];
#pragma nounroll
  for (int r = 0; r < rounds; r++) {
    float at = to[r * 2048 + i], sum = 0;
#pragma unroll
    for (int k = 0; k < Count; k++) sum = sum * at + c[k];
    to[r * 2048 + i] = between(t, at, sum, c);
  }
}

KERNEL(128, 256) plain(ARGUMENTS) {
  horner(from, to, rounds, [](int, float, float sum, float *) { return sum; });
}

KERNEL(1, 64) small(ARGUMENTS) {
  horner(from, to, rounds, [](int, float, float sum, float *) { return sum; });
}

KERNEL(256, 256) overfull(ARGUMENTS) {
  horner<VALUES + 30>(from, to, rounds, [](int, float, float sum, float *) { return sum; });
}

// Only some lanes change the spilled values.
KERNEL(256, 256) divergent(ARGUMENTS) {
  horner<VALUES - 4>(from, to, rounds, [=](int t, float at, float sum, float *c) {
    for (int turn = 0; turn < t % 3; turn++)
#pragma unroll
      for (int k = 0; k < VALUES - 4; k++) c[k] = c[k] * at + (k % 8 ? 0.25f : from[turn * 64 + k + t]);
    return sum;
  });
}

KERNEL(256, 256) own_lds(ARGUMENTS) {
  horner(from, to, rounds, [](int t, float, float sum, float *) {
    __attribute__((shared)) float row[256];
    row[t] = sum;
    barrier();
    sum = row[255 - t];
    barrier();
    return sum;
  });
}

extern __attribute__((shared)) float dynamic_row[];

KERNEL(256, 256) dynamic_lds(ARGUMENTS) {
  horner(from, to, rounds, [](int t, float, float sum, float *) {
    dynamic_row[t] = sum;
    barrier();
    sum = dynamic_row[255 - t];
    barrier();
    return sum;
  });
}

static __attribute__((device, noinline)) float mirrored(int t, float value) {
  dynamic_row[t] = value;
  barrier();
  value = dynamic_row[255 - t];
  barrier();
  return value;
}

KERNEL(256, 256) calls(ARGUMENTS) {
  horner(from, to, rounds, [](int t, float, float sum, float *) { return mirrored(t, sum); });
}

static __attribute__((device, noinline)) float looked_up(int index, float value) {
  TABLE(8);
  for (int k = 0; k < 8; k++) table[k] = value + k;
  return table[index & 7];
}

KERNEL(256, 256) callee_has_frame(ARGUMENTS) {
  horner(from, to, rounds, [](int t, float, float sum, float *) { return looked_up(t, sum); });
}

KERNEL(256, 256) own_array(ARGUMENTS) {
  TABLE(8);
  for (int k = 0; k < 8; k++) table[k] = k;
  horner(from, to, rounds, [&](int t, float, float sum, float *) { return table[t & 7] += sum; });
}

// The spill slots lie too far into the frame for an offset in the instruction.
KERNEL(256, 256) far_slots(ARGUMENTS) {
  TABLE(1100);
  table[thread() * 4] = 1;
  horner(from, to, rounds, [&](int t, float, float sum, float *) { return table[t * 4] += sum; });
}

KERNEL(256, 256) uses_m0(ARGUMENTS) {
  asm volatile("s_mov_b32 m0, %0" : : "s"(rounds));
  horner(from, to, rounds, [](int, float, float sum, float *) {
    int kept;
    asm volatile("s_mov_b32 %0, m0" : "=s"(kept));
    return sum + kept;
  });
}

// Its uniform values outnumber the SGPRs, so they spill into the lanes of VGPRs.
KERNEL(256, 256) spills_sgprs(ARGUMENTS) {
  int uniform[120];
#pragma unroll
  for (int k = 0; k < 120; k++) uniform[k] = __builtin_amdgcn_readfirstlane(int(from[k * 3] * 1000));
  horner(from, to, rounds, [&](int t, float at, float sum, float *) {
    int mixed = __builtin_amdgcn_readfirstlane(int(at * 1000));
    if (t % 5)
#pragma unroll
      for (int k = 0; k < 120; k++) mixed = (mixed ^ uniform[k]) * 3;
    return sum + (mixed & 255);
  });
}
