; A jump table. llc 19 has none on this target and compares instead.
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @dispatch(ptr addrspace(1) %p, i32 %op, i32 %a, i32 %b) {
entry:
  switch i32 %op, label %done [ i32 0, label %add  i32 1, label %sub  i32 2, label %mul  i32 3, label %xor  i32 4, label %shl ]
add:
  %v0 = add i32 %a, %b
  store volatile i32 %v0, ptr addrspace(1) %p
  br label %done
sub:
  %v1 = sub i32 %a, %b
  store volatile i32 %v1, ptr addrspace(1) %p
  br label %done
mul:
  %v2 = mul i32 %a, %b
  store volatile i32 %v2, ptr addrspace(1) %p
  br label %done
xor:
  %v3 = xor i32 %a, %b
  store volatile i32 %v3, ptr addrspace(1) %p
  br label %done
shl:
  %v4 = shl i32 %a, %b
  store volatile i32 %v4, ptr addrspace(1) %p
  br label %done
done:
  ret void
}
