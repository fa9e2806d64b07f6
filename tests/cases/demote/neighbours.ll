; How llc and ptxas compile `second` depends in several ways on the rest of the module.
; The test fills in CROWD with code that is short of registers.
target triple = "nvptx64-nvidia-cuda"

%pair = type { i32, %inner }
%inner = type { [3 x i32] }
$second = comdat any

; `both` is declared outside the kernels and so lies after `own`. The dynamic array pads the whole.
@both = internal addrspace(3) global [17 x i8] undef
@own = internal addrspace(3) global [64 x i8] undef, align 64
@dynamic = external addrspace(3) global [0 x i8], align 32
@texture = addrspace(1) global i64 0
@for_assembly = addrspace(1) global i32 0
@table = addrspace(1) global ptr @in_table
@0 = private addrspace(1) constant i32 7
@1 = private addrspace(1) constant [2 x i32] [i32 8, i32 9]

declare i32 @vprintf(ptr, ptr)

define internal i32 @taken(ptr byval(%pair) %pair) noinline {
  %value = load i32, ptr %pair
  ret i32 %value
}

define i32 @in_table(i32 %n) noinline {
  %square = mul i32 %n, %n
  ret i32 %square
}

define ptx_kernel void @first(ptr %p) {
  store volatile i8 1, ptr addrspace(3) @both
  store volatile i8 1, ptr addrspace(3) @dynamic
  store volatile ptr @taken, ptr %p
  store volatile ptr addrspace(1) @0, ptr %p
  call i32 @vprintf(ptr %p, ptr null)
  ret void
}

define weak_odr ptx_kernel void @second(ptr %p, i32 %n) comdat {
  %frame = alloca [8 x i32]
  %slot = getelementptr i32, ptr %frame, i32 %n
  store volatile i32 %n, ptr %slot
  store volatile i8 2, ptr addrspace(3) @both
  store volatile i8 2, ptr addrspace(3) @own
  store volatile ptr addrspace(1) @1, ptr %p
  call i32 @taken(ptr byval(%pair) %p)
  %square = call i32 @in_table(i32 %n)
  store volatile i32 %square, ptr %p
  %handle = call i64 @llvm.nvvm.texsurf.handle.internal.p1(ptr addrspace(1) @texture)
  %width = call i32 @llvm.nvvm.txq.width(i64 %handle)
  store volatile i32 %width, ptr %p
  call void asm sideeffect "{ .param .b64 a; .param .b64 b; .param .b32 r;\0Ast.param.b64 [a], 0; st.param.b64 [b], 0;\0Acall (r),\09vprintf, (a, b); st.global.u32 [for_assembly], 1; }", ""()
  CROWD
  ret void
}

!nvvm.annotations = !{!0}
!0 = !{ptr addrspace(1) @texture, !"texture", i32 1}
