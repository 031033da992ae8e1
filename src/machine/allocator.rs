//! The one setting that is made in the C library's allocator.

/// Has the allocator keep what is freed. Otherwise each large buffer is mapped afresh, and its page
/// faults cost a twentieth of a speech model's time, and a seventh of a pass over pictures.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in
        [(nix::libc::M_MMAP_THRESHOLD, 32 << 20), (nix::libc::M_TRIM_THRESHOLD, 256 << 20)]
    {
        // SAFETY: it takes two integers, and either value of a threshold suits an allocation under way.
        unsafe { nix::libc::mallopt(setting, bytes) };
    }
}
