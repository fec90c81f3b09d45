//! Has glibc keep the memory of large messages for the next ones, and give it back once they have passed.

use std::sync::Arc;
use std::time::Duration;

use crate::services::Services;

pub async fn give_back(services: Arc<Services>) {
    /// By then the log's and the ledger's threads have let go of their buffers too.
    const SETTLING: Duration = Duration::from_secs(8);
    // SAFETY: the calls have no preconditions.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
        // Trimming reaches the whole of only the first arena.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    loop {
        services.activity.notified().await;
        // The wait ends with this task, so that it never holds up the daemon's exit.
        let (_alive, ended) = std::sync::mpsc::channel::<()>();
        // A timer of tokio's would give each of its waits a time-out, which every call would pay for.
        let trim = move || {
            let _ = ended.recv_timeout(SETTLING);
            // SAFETY: the call has no preconditions.
            unsafe { libc::malloc_trim(0) };
        };
        let _ = tokio::task::spawn_blocking(trim).await;
    }
}
