//! Waiting for threads. A panic in one is a fault of callsite's, so it goes on in the thread that waits.

/// Takes what a handle's `join` gives.
pub fn outcome<T>(joined: std::thread::Result<T>) -> T {
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
