//! Finds the CUDA and HIP kernel launches of a host module, and traces them back to the caller's own values.
//!
//! The module is only read, so the values that come back are yours. What cannot be known is left unknown.
//!
//! ```
//! use regroom::inkwell::{context::Context, memory_buffer::MemoryBuffer};
//!
//! let ir = r#"
//!     declare i32 @cudaLaunchKernel(ptr, i64, i32, i64, i32, ptr, i64, ptr)
//!     declare void @__device_stub__fill(i32)
//!     define void @run(i32 %n) {
//!       %slot = alloca i32
//!       %arguments = alloca ptr
//!       store i32 %n, ptr %slot
//!       store ptr %slot, ptr %arguments
//!       call i32 @cudaLaunchKernel(ptr @__device_stub__fill, i64 4294967297, i32 1, i64 4294967424, i32 1,
//!                                  ptr %arguments, i64 0, ptr null)
//!       ret void
//!     }"#;
//! let context = Context::create();
//! let module = context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(ir.as_bytes(), "host"))?;
//! let launch = &regroom::launches::find(&module)[0];
//! assert_eq!((launch.kernel(), launch.block()[0].integer()), (Some("fill"), Some(128)));
//! let n = launch.caller().get_first_param().map(Into::into);
//! assert_eq!(launch.arguments().and_then(|arguments| arguments[0].value()), n);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use super::llvm::{Launch, Traced, find};
