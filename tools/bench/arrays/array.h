// A thread's array, in local memory as the compiler has it, or with -DBY_HAND in shared memory, one column for each of 128 threads.
#define KERNEL extern "C" __attribute__((global, launch_bounds(128))) void
#define THREAD (__nvvm_read_ptx_sreg_ctaid_x() * 128 + __nvvm_read_ptx_sreg_tid_x())
#ifndef THREADS
#define THREADS 4096
#endif
#ifdef BY_HAND
#define ARRAY(type, name, n) __attribute__((shared)) type name[n][128]
#define AT(name, k) name[k][__nvvm_read_ptx_sreg_tid_x()]
#else
#define ARRAY(type, name, n) type name[n]
#define AT(name, k) name[k]
#endif
