; steps[t] is how many Collatz steps lead from t + 1 to 1.
target triple = "nvptx64-nvidia-cuda"

@collatz_counts = addrspace(1) global [8 x i32] zeroinitializer

define ptx_kernel void @collatz(ptr addrspace(1) %steps) "nvvm.maxntid"="64" {
entry:
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %start = add i32 %thread, 1
  br label %test

test:
  %n = phi i32 [ %start, %entry ], [ %next, %step ]
  %count = phi i32 [ 0, %entry ], [ %more, %step ]
  %arrived = icmp eq i32 %n, 1
  br i1 %arrived, label %done, label %step

step:
  %odd = trunc i32 %n to i1
  %half = lshr i32 %n, 1
  %triple = mul i32 %n, 3
  %up = add i32 %triple, 1
  %next = select i1 %odd, i32 %up, i32 %half
  %more = add i32 %count, 1
  br label %test

done:
  %slot = getelementptr i32, ptr addrspace(1) %steps, i32 %thread
  store i32 %count, ptr addrspace(1) %slot
  ret void
}
