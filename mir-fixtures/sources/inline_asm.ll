; Inline assembly: several outputs, a tied operand, its own registers, `%` and `"` in its text, operands that it names
; only in a comment or not at all, and a 128-bit operand.
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @assembly(ptr addrspace(1) %p, i32 %a, i32 %b, i64 %c, i128 %wide) {
  %pair = call { i32, i32 } asm "mov.b64 {$0, $1}, $2;", "=r,=r,l"(i64 %c)
  %low = extractvalue { i32, i32 } %pair, 0
  %tied = call i32 asm sideeffect "{ .reg .b32 %own; mov.u32 %own, %laneid;\0A add.u32 $0, $0, %own; }", "=r,0"(i32 %low)
  call void asm sideeffect "// waits for $0, \22as if\22 = it :: mattered; really", "r,r"(i32 %a, i32 %b)
  %copy = call i128 asm sideeffect "mov.b128 $0, $1;", "=q,q"(i128 %wide)
  store i128 %copy, ptr addrspace(1) %p
  store volatile i32 %tied, ptr addrspace(1) %p
  ret void
}
