// Each kernel has arrays of 1 KiB. The number at the end of its name is the KiB that it needs once they are overlaid.
#define SHARED __attribute__((shared))
#define DEVICE static __attribute__((device))
#define KERNEL(name) extern "C" __attribute__((global, launch_bounds(256))) void name(const unsigned *in, unsigned *out)
#define T __nvvm_read_ptx_sreg_tid_x()
#define SYNC __nvvm_bar_sync(0)

DEVICE unsigned mirror(unsigned *array, unsigned value) {
  array[T] = value;
  SYNC;
  return array[255 - T] * 3 + value;
}

DEVICE __attribute__((noinline)) unsigned mirror_in_callee(unsigned *array, unsigned value) { return mirror(array, value); }

DEVICE __attribute__((noinline)) unsigned with_own_array(unsigned value) {
  SHARED unsigned own[256];
  return mirror(own, value);
}

KERNEL(in_turn_1) {
  SHARED unsigned a[256], b[256], c[256];
  unsigned value = mirror(a, in[T]);
  SYNC;
  value = mirror(b, value);
  SYNC;
  out[T] = mirror(c, value);
}

KERNEL(without_barrier_2) {
  SHARED unsigned early[256], late[256];
  unsigned value = mirror(early, in[T]);
  out[T] = mirror(late, value);
}

KERNEL(warp_barrier_2) {
  SHARED unsigned a[256], b[256];
  unsigned value = mirror(a, in[T]);
  __nvvm_bar_warp_sync(~0u);
  out[T] = mirror(b, value);
}

KERNEL(read_again_2) {
  SHARED unsigned a[256], b[256];
  unsigned value = mirror(a, in[T]);
  SYNC;
  value = mirror(b, value);
  SYNC;
  if (T < 16) a[T] = value;
  SYNC;
  out[T] = value + a[255 - T];
}

KERNEL(either_branch_1) {
  SHARED unsigned a[256], b[256];
  out[T] = in[0] & 1 ? mirror(a, in[T]) : mirror(b, in[T] + 1) ^ b[3];
}

KERNEL(loop_after_loop_1) {
  SHARED unsigned a[256], b[256];
  unsigned value = in[T];
  for (unsigned trip = in[1] & 3; trip > 0; trip--) {
    value = mirror(a, value);
    SYNC;
  }
  for (unsigned trip = in[2] & 3; trip > 0; trip--) {
    value = mirror(b, value);
    SYNC;
  }
  out[T] = value;
}

KERNEL(through_calls_1) {
  SHARED unsigned a[256], b[256];
  unsigned value = mirror_in_callee(a, in[T]);
  SYNC;
  out[T] = mirror_in_callee(b, value);
}

KERNEL(beside_callee_1) {
  SHARED unsigned a[256];
  unsigned value = mirror(a, in[T]);
  SYNC;
  out[T] = with_own_array(value);
}

KERNEL(across_callee_2) {
  SHARED unsigned a[256];
  unsigned value = mirror(a, in[T]);
  SYNC;
  value = with_own_array(value);
  SYNC;
  out[T] = value + a[T ^ 64];
}

KERNEL(escaped_2) {
  SHARED unsigned a[256], b[256];
  unsigned *volatile hidden = a;
  unsigned value = mirror(hidden, in[T]);
  SYNC;
  out[T] = mirror(b, value);
}
