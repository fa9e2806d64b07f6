//! Which candidates to build for a kernel, and which of them wins.
