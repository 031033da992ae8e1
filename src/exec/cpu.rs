//! Puts a process on one CPU for a moment.
//!
//! Each CPU of a shared machine is slowed by a neighbour of its own, so two measurements meet
//! the same conditions only if they are made on the same one.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Holds the main thread of the process `pid` to `cpu` while `action` runs, if it may run there.
/// Afterwards the scheduler is free to move it, but seldom does.
pub fn hold<T>(pid: u32, cpu: Option<usize>, action: impl FnOnce() -> T) -> T {
    let pid = Pid::from_raw(pid as i32);
    let mut only = CpuSet::new();
    let allowed = sched_getaffinity(pid).ok().filter(|allowed| {
        cpu.is_some_and(|cpu| allowed.is_set(cpu) == Ok(true) && only.set(cpu).is_ok())
    });
    let Some(allowed) = allowed else { return action() };
    let _ = sched_setaffinity(pid, &only);
    let result = action();
    let _ = sched_setaffinity(pid, &allowed);
    result
}
