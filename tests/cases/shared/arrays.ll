; Shared arrays of every kind that --shared meets.
target triple = "nvptx64-nvidia-cuda"

@tile = internal addrspace(3) global [64 x float] undef, align 16
@spare = addrspace(3) global [100 x i32] undef, align 4
@dynamic = external addrspace(3) global [0 x float], align 8
@of.callee = internal addrspace(3) global [256 x i32] undef, align 4
@_ZZ4mainE7staging = internal addrspace(3) global [0 x i32] undef, align 4

define void @callee(i32 %i) noinline {
  %slot = getelementptr i32, ptr addrspace(3) @of.callee, i32 %i
  store volatile i32 %i, ptr addrspace(3) %slot
  ret void
}

; It touches bytes 32 to 47 of @tile.
define ptx_kernel void @main(i32 %i, <4 x float> %v) {
  %fixed = getelementptr float, ptr addrspace(3) @tile, i32 8
  store volatile <4 x float> %v, ptr addrspace(3) %fixed, align 16
  %slot = getelementptr float, ptr addrspace(3) @dynamic, i32 %i
  store volatile float 1.0, ptr addrspace(3) %slot
  call void @callee(i32 %i)
  ret void
}

; If LLVM believed that the array is empty, it could move the load above the store.
define ptx_kernel void @bounded(i32 %i, i32 %j, ptr addrspace(1) %out) "nvvm.maxntid"="32,2" {
  %to = getelementptr i32, ptr addrspace(3) @_ZZ4mainE7staging, i32 %i
  %from = getelementptr i32, ptr addrspace(3) @_ZZ4mainE7staging, i32 %j
  store i32 7, ptr addrspace(3) %to
  %value = load i32, ptr addrspace(3) %from
  store i32 %value, ptr addrspace(1) %out
  ret void
}
