//! Whether the system says that it slowed the CPU. Start at [`Throttling`].

use std::path::Path;
use std::process::{Command, Stdio};

use super::{allowed_cpus, read};

/// A Raspberry Pi's flag for low voltage.
const LOW_VOLTAGE: u32 = 0b0001;
/// Its flags for a capped clock, for throttling and for the soft limit on temperature.
const SLOWED: u32 = 0b1110;
/// The same flags stand this far up for all that has happened since it started.
const SINCE_BOOT: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ThrottleCause {
    #[error("because of heat: cool the machine, or set `cooldown`")]
    Heat,
    #[error("because of low voltage: use a stronger power supply")]
    LowVoltage,
}

/// The system's signs of throttling, at one moment.
pub struct Throttling {
    /// How often an Intel CPU has been throttled.
    events: u64,
    /// Whether the kernel is holding the clock down, as it does on most Arm boards.
    is_cooling: bool,
    raspberry_flags: u32,
}

impl Throttling {
    /// Starts watching.
    pub fn watch() -> Self {
        Self::read(Path::new("/sys"), &allowed_cpus(), raspberry_flags().unwrap_or(0))
    }

    /// Why the CPU is throttled now, or has been since then.
    pub fn cause(&self) -> Option<ThrottleCause> {
        self.cause_until(&Self::watch())
    }

    fn read(sys: &Path, cpus: &[usize], raspberry_flags: u32) -> Self {
        let counts = cpus.iter().flat_map(|cpu| {
            let folder = sys.join(format!("devices/system/cpu/cpu{cpu}/thermal_throttle"));
            ["core_throttle_count", "package_throttle_count"].map(|name| read(folder.join(name)))
        });
        let mut coolers =
            std::fs::read_dir(sys.join("class/thermal")).into_iter().flatten().flatten();
        let is_cooling = coolers.any(|cooler| {
            let kind = read(cooler.path().join("type"));
            let state = read(cooler.path().join("cur_state"));
            kind.contains("cpufreq") && state.trim().parse().is_ok_and(|state: u32| state > 0)
        });
        let events = counts.filter_map(|count| count.trim().parse::<u64>().ok()).sum();
        Self { events, is_cooling, raspberry_flags }
    }

    fn cause_until(&self, now: &Self) -> Option<ThrottleCause> {
        let newly_raised = (now.raspberry_flags & !self.raspberry_flags) >> SINCE_BOOT;
        let flags = now.raspberry_flags | newly_raised;
        if flags & LOW_VOLTAGE != 0 {
            return Some(ThrottleCause::LowVoltage);
        }
        let is_hot = flags & SLOWED != 0 || now.is_cooling || now.events > self.events;
        is_hot.then_some(ThrottleCause::Heat)
    }
}

/// Raspberry Pi's own tool answers with a line such as `throttled=0x50005`.
fn raspberry_flags() -> Option<u32> {
    let output =
        Command::new("vcgencmd").arg("get_throttled").stdin(Stdio::null()).output().ok()?;
    let answer = String::from_utf8_lossy(&output.stdout);
    u32::from_str_radix(answer.trim().strip_prefix("throttled=0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(files: &[(&str, &str)], flags: u32) -> Throttling {
        Throttling::read(crate::machine::folder_with(files).path(), &[0], flags)
    }

    #[test]
    fn only_what_happened_while_watching_counts() {
        let count = "devices/system/cpu/cpu0/thermal_throttle/core_throttle_count";
        let cooler = |kind| {
            [
                ("class/thermal/cooling_device0/type", kind),
                ("class/thermal/cooling_device0/cur_state", "2"),
            ]
        };
        let heat = Some(ThrottleCause::Heat);
        let cases = [
            (seen(&[(count, "7")], 0), seen(&[(count, "7")], 0), None),
            (seen(&[(count, "7")], 0), seen(&[(count, "8")], 0), heat),
            (seen(&[], 0), seen(&cooler("cpufreq-cpu0"), 0), heat),
            (seen(&[], 0), seen(&cooler("pwm-fan"), 0), None),
            (seen(&[], 0x80000), seen(&[], 0x80000), None),
            (seen(&[], 0), seen(&[], 0x80000), heat),
            (seen(&[], 0x50005), seen(&[], 0x50005), Some(ThrottleCause::LowVoltage)),
        ];
        for (at, (before, after, expected)) in cases.into_iter().enumerate() {
            assert_eq!(before.cause_until(&after), expected, "case {at}");
        }
    }
}
