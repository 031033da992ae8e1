//! Which CPUs this process may use, and which of them are best to pin a worker to.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::read;

const SIBLINGS: &str = "topology/thread_siblings_list";

/// The cores that this process may use, after affinity and cgroup quota.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// The CPUs of this process's affinity.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
}

/// Up to `count` allowed CPUs: the fastest, and no two of one core while there is another core.
pub fn best_cpus(count: usize) -> Vec<usize> {
    let mut cpus = ranked(Path::new("/sys/devices/system/cpu"), allowed_cpus());
    cpus.truncate(count);
    cpus
}

fn ranked(folder: &Path, mut cpus: Vec<usize>) -> Vec<usize> {
    let fact = |cpu: usize, file: &str| read(folder.join(format!("cpu{cpu}/{file}")));
    let number = |cpu: usize, file: &str| fact(cpu, file).trim().parse::<u64>().ok();
    // Among equals the last comes first, since CPU 0 usually serves the most interrupts.
    cpus.sort_by_cached_key(|&cpu| {
        Reverse((number(cpu, "cpu_capacity"), number(cpu, "cpufreq/cpuinfo_max_freq"), cpu))
    });
    let mut taken_cores = HashSet::new();
    let (own_core, shared_core): (Vec<_>, Vec<_>) =
        cpus.into_iter().partition(|&cpu| taken_cores.insert(fact(cpu, SIBLINGS)));
    own_core.into_iter().chain(shared_core).collect_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_cores_come_before_efficient_ones_and_second_threads_come_last() {
        let cpus = [("0-1", 5000), ("0-1", 5000), ("2-3", 5000), ("2-3", 5000), ("4", 3000)];
        let files = cpus.iter().enumerate().flat_map(|(cpu, (siblings, clock))| {
            [
                (format!("cpu{cpu}/{SIBLINGS}"), siblings.to_string()),
                (format!("cpu{cpu}/cpufreq/cpuinfo_max_freq"), clock.to_string()),
            ]
        });
        let folder = crate::machine::folder_with(&files.collect_vec());

        assert_eq!(ranked(folder.path(), vec![0, 1, 2, 3, 4]), [3, 1, 4, 2, 0]);
        assert_eq!(ranked(folder.path(), vec![0, 4]), [0, 4]);
        assert_eq!(ranked(&folder.path().join("absent"), vec![0, 1, 2]), [2, 1, 0]);
    }
}
