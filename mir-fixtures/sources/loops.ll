; Nested loops with an undefined PHI input, and a loop with two entries.
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @nested(ptr addrspace(1) %p, i32 %rows, i32 %columns, double %scale) {
entry:
  br label %row
row:
  %r = phi i32 [ 0, %entry ], [ %r.next, %row.end ]
  %last = phi double [ undef, %entry ], [ %sum.next, %row.end ]
  br label %column
column:
  %c = phi i32 [ 0, %row ], [ %c.next, %column ]
  %sum = phi double [ %last, %row ], [ %sum.next, %column ]
  %value = load volatile double, ptr addrspace(1) %p
  %scaled = fmul double %value, %scale
  %sum.next = fadd double %sum, %scaled
  %c.next = add i32 %c, 1
  %more.columns = icmp slt i32 %c.next, %columns
  br i1 %more.columns, label %column, label %row.end
row.end:
  %r.next = add i32 %r, 1
  %more.rows = icmp slt i32 %r.next, %rows
  br i1 %more.rows, label %row, label %done
done:
  store double %sum.next, ptr addrspace(1) %p
  ret void
}

define i16 @two_entries(i16 %n, i1 %which, ptr %p) {
entry:
  br i1 %which, label %left, label %right
left:
  %a = phi i16 [ %n, %entry ], [ %b.next, %right ]
  store volatile i16 %a, ptr %p
  %a.next = add i16 %a, 3
  store volatile i16 %n, ptr %p
  br label %right
right:
  %b = phi i16 [ 1, %entry ], [ %a.next, %left ]
  %b.next = load volatile i16, ptr %p
  %again = icmp ult i16 %b, %b.next
  br i1 %again, label %left, label %done
done:
  ret i16 %b
}
