//! What the process asks of the allocator and of the system.

/// With thousands of streams open, glibc's heap keeps fragmenting, and grows by a few percent every few minutes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(crate) fn prepare() {
    // Large bodies get mappings of their own, which go back to the system as soon as they are freed. Both are in KiB.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_max_object_size, 4 << 10);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, 64 << 10);
    // Freed pages go back after this many milliseconds. Saving the state frees megabytes twice a second.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    most_open_files();
}

/// Raises the limit as far as the system allows. The usual 1,024 is a few hundred calls.
pub(crate) fn most_open_files() -> usize {
    rlimit::increase_nofile_limit(u64::MAX).ok().and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
