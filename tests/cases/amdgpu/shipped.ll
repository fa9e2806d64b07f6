; Kernels for each figure that a code object records. Right answers: those of `llvm-readelf --notes` and llc's comments.
; `crowded` spills, `calls` has its callee's registers, `held_back` may have two waves, `tiled` has LDS and a required size,
; and only `dynamic` has dynamic LDS. Some readers of YAML take the name `y` for a boolean.
target triple = "amdgcn-amd-amdhsa"

@tile = addrspace(3) global [4096 x float] poison
@pool = external addrspace(3) global [0 x float]

define amdgpu_kernel void @crowded(ptr addrspace(1) %all, i32 %rounds) "amdgpu-num-vgpr"="24" "amdgpu-flat-work-group-size"="1,256" {
entry:
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %own = getelementptr <16 x float>, ptr addrspace(1) %all, i32 %lane
  %a = load volatile <16 x float>, ptr addrspace(1) %own
  %b = load volatile <16 x float>, ptr addrspace(1) %own
  %c = load volatile <16 x float>, ptr addrspace(1) %own
  %d = load volatile <16 x float>, ptr addrspace(1) %own
  br label %loop
loop:
  %round = phi i32 [ 0, %entry ], [ %next, %loop ]
  store volatile <16 x float> %a, ptr addrspace(1) %own
  store volatile <16 x float> %b, ptr addrspace(1) %own
  store volatile <16 x float> %c, ptr addrspace(1) %own
  store volatile <16 x float> %d, ptr addrspace(1) %own
  %next = add i32 %round, 1
  %again = icmp slt i32 %next, %rounds
  br i1 %again, label %loop, label %exit
exit:
  ret void
}

define amdgpu_kernel void @calls(ptr addrspace(1) %all) "amdgpu-waves-per-eu"="1,3" "amdgpu-flat-work-group-size"="1,64" {
  call void @callee(ptr addrspace(1) %all)
  ret void
}

define hidden void @callee(ptr addrspace(1) %all) noinline norecurse {
  call void asm sideeffect "", "~{v37}"()
  ret void
}

define amdgpu_kernel void @held_back() "amdgpu-waves-per-eu"="1,2" "amdgpu-flat-work-group-size"="1,64" {
  ret void
}

define amdgpu_kernel void @tiled(i32 %at) "amdgpu-flat-work-group-size"="128,128" !reqd_work_group_size !0 {
  %cell = getelementptr float, ptr addrspace(3) @tile, i32 %at
  store volatile float 1.0, ptr addrspace(3) %cell
  ret void
}

define amdgpu_kernel void @dynamic() {
  store volatile float 1.0, ptr addrspace(3) @pool
  ret void
}

define amdgpu_kernel void @y() {
  ret void
}

!0 = !{i32 64, i32 2, i32 1}
