//! This file overlaps two jobs that mostly wait for a tool.

/// Runs both jobs at once, without taking a thread from the pool that computes.
pub(super) fn side_by_side<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    // If every thread of the pool slept on a job that needs the pool, none would ever wake.
    if rayon::current_thread_index().is_some() {
        return (one(), other());
    }
    std::thread::scope(|scope| {
        let thread = scope.spawn(one);
        let second = other();
        let first = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (first, second)
    })
}
