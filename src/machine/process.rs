//! What `/proc` says of a process: its children, its memory and its CPU.

use std::fs;
use std::time::Duration;

use super::{field, kibibytes, read};

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.map(|thread| read(thread.path().join("children")));
    lists.collect::<String>().split(' ').filter_map(|child| child.parse().ok()).collect()
}

/// Resident bytes of a process and its descendants. Memory that is only reserved does not count.
pub fn resident_bytes(pid: u32) -> u64 {
    tree_bytes(pid, "VmRSS")
}

/// The most that this process and its descendants have had resident.
///
/// For this process, `ru_maxrss` would not do: it inherits the parent's peak across `fork`.
pub fn peak_resident_bytes() -> u64 {
    peak_resident_bytes_of(std::process::id())
}

/// The sum of the peaks of a process and its descendants.
pub fn peak_resident_bytes_of(pid: u32) -> u64 {
    tree_bytes(pid, "VmHWM")
}

/// Starts [`peak_resident_bytes`] again from what is resident now, where the kernel allows that.
pub fn reset_peak_resident_bytes() {
    let _ = fs::write("/proc/self/clear_refs", "5");
}

/// How long a process's main thread has been ready to run, but waiting for a CPU.
pub fn time_queued(pid: u32) -> Duration {
    let figures = read(format!("/proc/{pid}/schedstat"));
    Duration::from_nanos(figures.split(' ').nth(1).and_then(|ns| ns.parse().ok()).unwrap_or(0))
}

/// The CPU on which a process's main thread last ran.
pub fn last_cpu(pid: u32) -> Option<usize> {
    // The CPU is the 39th field. The second is the program's name, which may hold spaces.
    read(format!("/proc/{pid}/stat")).rsplit_once(") ")?.1.split(' ').nth(36)?.parse().ok()
}

/// Whether this process was started with the signal ignored, as `nohup` does with SIGHUP.
pub fn ignores_signal(number: i32) -> bool {
    let status = read("/proc/self/status");
    let mask = field(&status, "SigIgn", ':').and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask & (1 << (number - 1)) != 0)
}

/// How many threads this process has.
pub fn running_threads() -> Option<usize> {
    field(&read("/proc/self/status"), "Threads", ':')?.parse().ok()
}

fn tree_bytes(pid: u32, name: &str) -> u64 {
    let own = kibibytes(&read(format!("/proc/{pid}/status")), name).unwrap_or(0);
    own + children(pid).into_iter().map(|child| tree_bytes(child, name)).sum::<u64>()
}
