; ModuleID = 'mir-fixtures/sources/debug.cu'
source_filename = "mir-fixtures/sources/debug.cu"
target datalayout = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
target triple = "nvptx64-nvidia-cuda"

; Function Attrs: mustprogress nofree noinline norecurse nosync nounwind memory(argmem: readwrite)
define dso_local ptx_kernel void @traced(ptr noundef captures(none) %0, i32 noundef %1) local_unnamed_addr #0 !dbg !47 {
    #dbg_value(ptr %0, !54, !DIExpression(), !64)
    #dbg_value(i32 %1, !55, !DIExpression(), !64)
  %3 = tail call noundef i32 @llvm.nvvm.read.ptx.sreg.tid.x(), !dbg !65
    #dbg_value(i32 %3, !56, !DIExpression(), !64)
    #dbg_value(float 0.000000e+00, !57, !DIExpression(), !64)
    #dbg_value(i32 0, !58, !DIExpression(), !68)
  %4 = icmp sgt i32 %1, 0, !dbg !69
  br i1 %4, label %9, label %5, !dbg !70

5:                                                ; preds = %9, %2
  %6 = phi float [ 0.000000e+00, %2 ], [ %17, %9 ], !dbg !64
  %7 = zext nneg i32 %3 to i64, !dbg !71
  %8 = getelementptr inbounds nuw float, ptr %0, i64 %7, !dbg !71
  store float %6, ptr %8, align 4, !dbg !72, !tbaa !73
  ret void, !dbg !75

9:                                                ; preds = %2, %9
  %10 = phi float [ %17, %9 ], [ 0.000000e+00, %2 ]
  %11 = phi i32 [ %18, %9 ], [ 0, %2 ]
    #dbg_value(float %10, !57, !DIExpression(), !64)
    #dbg_value(i32 %11, !58, !DIExpression(), !68)
  %12 = add nuw nsw i32 %11, %3, !dbg !76
  %13 = zext nneg i32 %12 to i64, !dbg !77
  %14 = getelementptr inbounds nuw float, ptr %0, i64 %13, !dbg !77
  %15 = load float, ptr %14, align 4, !dbg !77, !tbaa !73
    #dbg_value(float %15, !60, !DIExpression(), !78)
    #dbg_value(!DIArgList(i32 %3, i32 %1), !63, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_plus, DW_OP_stack_value), !78)
  %16 = fmul contract float %15, %15, !dbg !79
  %17 = fadd contract float %10, %16, !dbg !80
    #dbg_value(float %17, !57, !DIExpression(), !64)
  %18 = add nuw nsw i32 %11, 1, !dbg !81
    #dbg_value(i32 %18, !58, !DIExpression(), !68)
  %19 = icmp eq i32 %18, %1, !dbg !69
  br i1 %19, label %5, label %9, !dbg !70, !llvm.loop !82
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare noundef range(i32 0, 1024) i32 @llvm.nvvm.read.ptx.sreg.tid.x() #1

attributes #0 = { mustprogress nofree noinline norecurse nosync nounwind memory(argmem: readwrite) "frame-pointer"="all" "no-trapping-math"="true" "stack-protector-buffer-size"="8" "target-cpu"="sm_80" "target-features"="+ptx87,+sm_80" "uniform-work-group-size"="true" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!37, !38, !39, !40, !41, !42}
!llvm.errno.tbaa = !{!43}

!0 = distinct !DICompileUnit(language: DW_LANG_C_plus_plus_14, file: !1, isOptimized: true, runtimeVersion: 0, emissionKind: FullDebug, retainedTypes: !2, splitDebugInlining: false, nameTableKind: None)
!1 = !DIFile(filename: "mir-fixtures/sources/debug.cu", directory: ".")
!2 = !{!3}
!3 = distinct !DICompositeType(tag: DW_TAG_structure_type, name: "__cuda_builtin_threadIdx_t", file: !4, line: 52, size: 8, flags: DIFlagTypePassByReference, elements: !5, identifier: "_ZTS26__cuda_builtin_threadIdx_t")
!4 = !DIFile(filename: "/usr/lib/llvm-22/lib/clang/22/include/__clang_cuda_builtin_vars.h", directory: "")
!5 = !{!6, !10, !11, !12, !18, !22, !26, !30, !33}
!6 = !DISubprogram(name: "__fetch_builtin_x", linkageName: "_ZN26__cuda_builtin_threadIdx_t17__fetch_builtin_xEv", scope: !3, file: !4, line: 53, type: !7, scopeLine: 53, flags: DIFlagPrototyped | DIFlagStaticMember, spFlags: DISPFlagOptimized)
!7 = !DISubroutineType(types: !8)
!8 = !{!9}
!9 = !DIBasicType(name: "unsigned int", size: 32, encoding: DW_ATE_unsigned)
!10 = !DISubprogram(name: "__fetch_builtin_y", linkageName: "_ZN26__cuda_builtin_threadIdx_t17__fetch_builtin_yEv", scope: !3, file: !4, line: 54, type: !7, scopeLine: 54, flags: DIFlagPrototyped | DIFlagStaticMember, spFlags: DISPFlagOptimized)
!11 = !DISubprogram(name: "__fetch_builtin_z", linkageName: "_ZN26__cuda_builtin_threadIdx_t17__fetch_builtin_zEv", scope: !3, file: !4, line: 55, type: !7, scopeLine: 55, flags: DIFlagPrototyped | DIFlagStaticMember, spFlags: DISPFlagOptimized)
!12 = !DISubprogram(name: "operator dim3", linkageName: "_ZNK26__cuda_builtin_threadIdx_tcv4dim3Ev", scope: !3, file: !4, line: 58, type: !13, scopeLine: 58, flags: DIFlagPrototyped, spFlags: DISPFlagOptimized)
!13 = !DISubroutineType(types: !14)
!14 = !{!15, !16}
!15 = !DICompositeType(tag: DW_TAG_structure_type, name: "dim3", file: !4, line: 15, flags: DIFlagFwdDecl | DIFlagNonTrivial, identifier: "_ZTS4dim3")
!16 = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: !17, size: 64, flags: DIFlagArtificial | DIFlagObjectPointer)
!17 = !DIDerivedType(tag: DW_TAG_const_type, baseType: !3)
!18 = !DISubprogram(name: "operator uint3", linkageName: "_ZNK26__cuda_builtin_threadIdx_tcv5uint3Ev", scope: !3, file: !4, line: 59, type: !19, scopeLine: 59, flags: DIFlagPrototyped, spFlags: DISPFlagOptimized)
!19 = !DISubroutineType(types: !20)
!20 = !{!21, !16}
!21 = !DICompositeType(tag: DW_TAG_structure_type, name: "uint3", file: !4, line: 14, flags: DIFlagFwdDecl | DIFlagNonTrivial, identifier: "_ZTS5uint3")
!22 = !DISubprogram(name: "__cuda_builtin_threadIdx_t", linkageName: "_ZN26__cuda_builtin_threadIdx_tC4Ev", scope: !3, file: !4, line: 62, type: !23, scopeLine: 62, flags: DIFlagPrivate | DIFlagPrototyped, spFlags: DISPFlagOptimized | DISPFlagDeleted)
!23 = !DISubroutineType(types: !24)
!24 = !{null, !25}
!25 = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: !3, size: 64, flags: DIFlagArtificial | DIFlagObjectPointer)
!26 = !DISubprogram(name: "__cuda_builtin_threadIdx_t", linkageName: "_ZN26__cuda_builtin_threadIdx_tC4ERKS_", scope: !3, file: !4, line: 62, type: !27, scopeLine: 62, flags: DIFlagPrivate | DIFlagPrototyped, spFlags: DISPFlagOptimized | DISPFlagDeleted)
!27 = !DISubroutineType(types: !28)
!28 = !{null, !25, !29}
!29 = !DIDerivedType(tag: DW_TAG_reference_type, baseType: !17, size: 64)
!30 = !DISubprogram(name: "operator=", linkageName: "_ZNK26__cuda_builtin_threadIdx_taSERKS_", scope: !3, file: !4, line: 62, type: !31, scopeLine: 62, flags: DIFlagPrivate | DIFlagPrototyped, spFlags: DISPFlagOptimized | DISPFlagDeleted)
!31 = !DISubroutineType(types: !32)
!32 = !{null, !16, !29}
!33 = !DISubprogram(name: "operator&", linkageName: "_ZNK26__cuda_builtin_threadIdx_tadEv", scope: !3, file: !4, line: 62, type: !34, scopeLine: 62, flags: DIFlagPrivate | DIFlagPrototyped, spFlags: DISPFlagOptimized | DISPFlagDeleted)
!34 = !DISubroutineType(types: !35)
!35 = !{!36, !16}
!36 = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: !3, size: 64)
!37 = !{i32 7, !"Dwarf Version", i32 2}
!38 = !{i32 2, !"Debug Info Version", i32 3}
!39 = !{i32 1, !"wchar_size", i32 4}
!40 = !{i32 4, !"nvvm-reflect-ftz", i32 0}
!41 = !{i32 7, !"frame-pointer", i32 2}
!42 = !{i32 7, !"debug-info-assignment-tracking", i1 true}
!43 = !{!44, !44, i64 0}
!44 = !{!"int", !45, i64 0}
!45 = !{!"omnipotent char", !46, i64 0}
!46 = !{!"Simple C++ TBAA"}
!47 = distinct !DISubprogram(name: "traced", scope: !1, file: !1, line: 4, type: !48, scopeLine: 4, flags: DIFlagPrototyped, spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !0, retainedNodes: !53)
!48 = !DISubroutineType(types: !49)
!49 = !{null, !50, !52}
!50 = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: !51, size: 64)
!51 = !DIBasicType(name: "float", size: 32, encoding: DW_ATE_float)
!52 = !DIBasicType(name: "int", size: 32, encoding: DW_ATE_signed)
!53 = !{!54, !55, !56, !57, !58, !60, !63}
!54 = !DILocalVariable(name: "p", arg: 1, scope: !47, file: !1, line: 4, type: !50)
!55 = !DILocalVariable(name: "n", arg: 2, scope: !47, file: !1, line: 4, type: !52)
!56 = !DILocalVariable(name: "thread", scope: !47, file: !1, line: 5, type: !52)
!57 = !DILocalVariable(name: "sum", scope: !47, file: !1, line: 6, type: !51)
!58 = !DILocalVariable(name: "i", scope: !59, file: !1, line: 8, type: !52)
!59 = distinct !DILexicalBlock(scope: !47, file: !1, line: 8, column: 3)
!60 = !DILocalVariable(name: "term", scope: !61, file: !1, line: 9, type: !51)
!61 = distinct !DILexicalBlock(scope: !62, file: !1, line: 8, column: 31)
!62 = distinct !DILexicalBlock(scope: !59, file: !1, line: 8, column: 3)
!63 = !DILocalVariable(name: "both", scope: !61, file: !1, line: 10, type: !52)
!64 = !DILocation(line: 0, scope: !47)
!65 = !DILocation(line: 53, column: 27, scope: !66, inlinedAt: !67)
!66 = distinct !DISubprogram(name: "__fetch_builtin_x", linkageName: "_ZN26__cuda_builtin_threadIdx_t17__fetch_builtin_xEv", scope: !3, file: !4, line: 53, type: !7, scopeLine: 53, flags: DIFlagPrototyped, spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !0, declaration: !6)
!67 = distinct !DILocation(line: 5, column: 16, scope: !47)
!68 = !DILocation(line: 0, scope: !59)
!69 = !DILocation(line: 8, column: 21, scope: !62)
!70 = !DILocation(line: 8, column: 3, scope: !59)
!71 = !DILocation(line: 13, column: 3, scope: !47)
!72 = !DILocation(line: 13, column: 13, scope: !47)
!73 = !{!74, !74, i64 0}
!74 = !{!"float", !45, i64 0}
!75 = !DILocation(line: 14, column: 1, scope: !47)
!76 = !DILocation(line: 9, column: 27, scope: !61)
!77 = !DILocation(line: 9, column: 18, scope: !61)
!78 = !DILocation(line: 0, scope: !61)
!79 = !DILocation(line: 11, column: 17, scope: !61)
!80 = !DILocation(line: 11, column: 9, scope: !61)
!81 = !DILocation(line: 8, column: 27, scope: !62)
!82 = distinct !{!82, !70, !83, !84, !85}
!83 = !DILocation(line: 12, column: 3, scope: !59)
!84 = !{!"llvm.loop.mustprogress"}
!85 = !{!"llvm.loop.unroll.disable"}
