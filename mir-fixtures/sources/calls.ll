; Direct and indirect call sequences, a stack frame, a vector load with several definitions, and quoted names.
target triple = "nvptx64-nvidia-cuda"

@"tile of 8" = internal addrspace(3) global [8 x float] undef, align 16

define internal float @"helper, the"(i32 %i) noinline {
"first block":
  %slot = getelementptr float, ptr addrspace(3) @"tile of 8", i32 %i
  %value = load float, ptr addrspace(3) %slot
  ret float %value
}

define ptx_kernel void @caller(ptr addrspace(1) %p, ptr %callback, i32 %i) {
  %scratch = alloca [4 x float], align 16
  %"four floats" = load <4 x float>, ptr addrspace(1) %p, align 16
  store <4 x float> %"four floats", ptr %scratch, align 16
  %direct = call float @"helper, the"(i32 %i)
  %indirect = call float %callback(float %direct, ptr %scratch)
  store float %indirect, ptr addrspace(1) %p
  ret void
}
