; The kernel multiplies matrices with an instruction of CDNA, and reads a clock that RDNA 3 has dropped.
; Right answer: for gfx1100, `regroom check` names both intrinsics, their lines and the GPUs that have them.
; For gfx90a it finds nothing.
target triple = "amdgcn-amd-amdhsa"

define amdgpu_kernel void @timed(ptr addrspace(1) %out, ptr addrspace(1) %clock, float %a, float %b) {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %tile = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32(float %a, float %b, <4 x float> zeroinitializer, i32 0, i32 0, i32 0)
  %at = getelementptr <4 x float>, ptr addrspace(1) %out, i32 %lane
  store <4 x float> %tile, ptr addrspace(1) %at
  %now = call i64 @llvm.amdgcn.s.memtime()
  store i64 %now, ptr addrspace(1) %clock
  ret void
}
