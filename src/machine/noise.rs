//! What disturbs timings: other programs, and the machine's own settings.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};

use super::cgroups::Cgroups;
use super::{Machine, Throttling, allowed_cpus, read};

/// Watches how much of our CPUs other programs take. The load average would not do: it counts
/// our own workers, and the build that ended a minute ago.
pub struct Neighbours {
    all_ticks: f64,
    their_ticks: f64,
}

impl Neighbours {
    /// Above this share, the machine is called busy.
    pub const BUSY: f64 = 0.2;

    /// Starts watching.
    pub fn watch() -> Self {
        const TICKS_A_SECOND: f64 = 100.0;
        let (all_ticks, busy_ticks) = ticks(&read("/proc/stat"), &allowed_cpus());
        let usage =
            [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage);
        let times = usage.flat_map(|usage| [usage.user_time(), usage.system_time()]);
        let ours: f64 = times.map(|time| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6).sum();
        Self { all_ticks, their_ticks: busy_ticks - ours * TICKS_A_SECOND }
    }

    /// Their share of all CPU time since then, if enough ticks have passed to tell.
    pub fn share(&self) -> Option<f64> {
        let now = Self::watch();
        let all = now.all_ticks - self.all_ticks;
        let theirs = now.their_ticks - self.their_ticks;
        (all >= 40.0).then(|| (theirs / all).clamp(0.0, 1.0))
    }
}

/// All the ticks that `/proc/stat` counts for these CPUs, and those in which they were busy.
fn ticks(stat: &str, cpus: &[usize]) -> (f64, f64) {
    let mut all = 0.0;
    let mut idle = 0.0;
    for line in stat.lines() {
        let mut words = line.split_whitespace();
        let cpu = words.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok());
        if cpu.is_some_and(|cpu| cpus.contains(&cpu)) {
            // These are user, nice, system, idle, iowait, irq, softirq, and what a hypervisor stole.
            let ticks: Vec<f64> = words.take(8).flat_map(str::parse).collect();
            all += ticks.iter().sum::<f64>();
            idle += ticks.iter().skip(3).take(2).sum::<f64>();
        }
    }
    (all, all - idle)
}

/// What about this machine, as it is now, makes timings vary.
pub fn disturbances(machine: &Machine) -> Vec<String> {
    let neighbours = Neighbours::watch();
    let throttling = Throttling::watch();
    std::thread::sleep(Duration::from_millis(500));
    let is = |path: &str, value: &str| read(format!("/sys/{path}")).trim() == value;
    let share = neighbours.share().unwrap_or(0.0);
    let governor = machine.governor.as_deref().unwrap_or("performance");
    let cpus = read("/proc/cpuinfo");
    let found = [
        (
            share > Neighbours::BUSY,
            format!("other programs are using {:.0} % of the CPU: stop them", 100.0 * share),
        ),
        (
            governor != "performance",
            format!(
                "the CPU's governor is `{governor}`, so its clock follows the load: \
                 set it to `performance`"
            ),
        ),
        (
            is("devices/system/cpu/intel_pstate/no_turbo", "0")
                || is("devices/system/cpu/cpufreq/boost", "1"),
            "turbo is on, so the clock falls as the CPU warms: turn it off, or set `cooldown`"
                .into(),
        ),
        (
            is("devices/system/cpu/smt/active", "1"),
            "SMT is on, so two threads may share one core: set `pin = true`".into(),
        ),
        (
            is("class/power_supply/BAT0/status", "Discharging"),
            "the machine is on battery, which may slow it: plug it in".into(),
        ),
        (
            cpus.contains(" hypervisor"),
            "this is a virtual machine, whose neighbours cannot be seen: compare within one run"
                .into(),
        ),
        (
            Cgroups::ours().has_cpu_quota(),
            "a cgroup has a CPU quota, and pauses workers that exceed it: use fewer threads".into(),
        ),
    ];
    let throttled = throttling.cause().map(|cause| format!("the CPU is throttled, {cause}"));
    found.into_iter().filter_map(|(holds, text)| holds.then_some(text)).chain(throttled).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_cpu_that_is_not_ours_does_not_count() {
        let stat = "cpu  110 0 0 80 5 0 0 5 0 0\n\
                    cpu0 100 0 0 0 0 0 0 0 0 0\n\
                    cpu1 10 0 0 80 5 0 0 5 0 0\n\
                    intr 1 2 3";
        assert_eq!(ticks(stat, &[1]), (100.0, 15.0));
    }
}
