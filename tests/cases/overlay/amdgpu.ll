; `small` is live throughout, and `second` can take the bytes of `first`. Each array's first access is to its start.
target triple = "amdgcn-amd-amdhsa"

@small = internal addrspace(3) global [10 x i32] poison, align 4
@first = internal addrspace(3) global [256 x i32] poison, align 16
@second = internal addrspace(3) global [512 x i32] poison, align 16

define internal i32 @fetch(ptr addrspace(3) %from) noinline {
  %value = load i32, ptr addrspace(3) %from
  ret i32 %value
}

define amdgpu_kernel void @k(ptr addrspace(1) %out) {
  %t = call i32 @llvm.amdgcn.workitem.id.x()
  call void @llvm.experimental.noalias.scope.decl(metadata !0)
  store volatile i32 %t, ptr addrspace(3) @small
  store volatile i32 %t, ptr addrspace(3) @first
  call void @llvm.amdgcn.s.barrier()
  %own = getelementptr i32, ptr addrspace(3) @first, i32 %t
  %a = call i32 @fetch(ptr addrspace(3) %own)
  call void @llvm.amdgcn.s.barrier()
  store volatile i32 %a, ptr addrspace(3) @second
  call void @llvm.amdgcn.s.barrier()
  %b = load i32, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @second, i32 5)
  %c = load i32, ptr addrspace(3) @small
  %sum = add i32 %b, %c
  store i32 %sum, ptr addrspace(1) %out
  ret void
}

!0 = !{!1}
!1 = distinct !{!1, !2}
!2 = distinct !{!2}
