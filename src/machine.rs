//! What the operating system says about this machine and its processes. Start at [`Machine`].

use std::fs;
use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use nix::sys::resource::{UsageWho, getrusage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The instructions that decide which kernels a runtime picks, and so how it rounds.
const VECTOR_FEATURES: [&str; 17] = [
    "sse4_2",
    "avx",
    "avx2",
    "fma",
    "f16c",
    "avx_vnni",
    "avx512f",
    "avx512_vnni",
    "avx512_bf16",
    "amx_int8",
    "asimd",
    "asimdhp",
    "asimddp",
    "i8mm",
    "bf16",
    "sve",
    "sve2",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub cpu: String,
    /// The CPU's vector instructions.
    pub features: Vec<String>,
    /// Usable cores, after affinity and cgroup quota.
    pub cores: usize,
    pub governor: Option<String>,
    pub memory_bytes: Option<u64>,
    pub os: String,
    pub arch: String,
    /// The one-minute load average when the run began.
    pub load: Option<f64>,
    /// `runner` and each runtime.
    pub versions: IndexMap<String, String>,
}

impl Machine {
    pub fn this_one() -> Self {
        let cpus = read("/proc/cpuinfo");
        let first = |names: &[&str]| names.iter().find_map(|name| field(&cpus, name, ':'));
        let flags: Vec<_> = first(&["flags", "Features"]).unwrap_or("").split(' ').collect();
        let governor = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
        let release = read("/etc/os-release");
        let os = field(&release, "PRETTY_NAME", '=').unwrap_or(std::env::consts::OS);
        Self {
            // Arm kernels name the board, or only number the core.
            cpu: first(&["model name", "Model", "CPU part"]).unwrap_or("unknown").into(),
            features: VECTOR_FEATURES
                .into_iter()
                .filter(|f| flags.contains(f))
                .map(Into::into)
                .collect(),
            cores: usable_cores(),
            governor: governor.lines().next().map(Into::into),
            memory_bytes: kibibytes(&read("/proc/meminfo"), "MemTotal"),
            os: os.trim_matches('"').into(),
            arch: std::env::consts::ARCH.into(),
            load: read("/proc/loadavg").split(' ').next().and_then(|load| load.parse().ok()),
            versions: IndexMap::from([("runner".into(), env!("CARGO_PKG_VERSION").into())]),
        }
    }

    /// The class of machine whose speeds can be compared, such as `linux-x86_64-amd-epyc-2core`.
    pub fn platform(&self) -> String {
        let cpu = self.cpu.to_lowercase().replace("(r)", "").replace("(tm)", "");
        let words: Vec<&str> = cpu
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        format!("{}-{}-{}-{}core", std::env::consts::OS, self.arch, words.join("-"), self.cores)
    }
}

/// Watches how much of the machine other programs take. The load average would not do: it
/// counts our own workers, and the build that ended a minute ago.
pub struct Neighbours {
    all_ticks: f64,
    their_ticks: f64,
}

impl Neighbours {
    /// Above this share, timings are in doubt.
    pub const BUSY: f64 = 0.2;

    /// Starts watching.
    pub fn watch() -> Self {
        const TICKS_A_SECOND: f64 = 100.0;
        // These are user, nice, system, idle, iowait, irq, softirq, and what a hypervisor stole.
        let ticks: Vec<f64> =
            read("/proc/stat").split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        let all_ticks: f64 = ticks.iter().sum();
        let idle_ticks: f64 = ticks.iter().skip(3).take(2).sum();
        let usage =
            [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage);
        let times = usage.flat_map(|usage| [usage.user_time(), usage.system_time()]);
        let ours: f64 = times.map(|time| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6).sum();
        Self { all_ticks, their_ticks: all_ticks - idle_ticks - ours * TICKS_A_SECOND }
    }

    /// Their share of all CPU time since then, if enough ticks have passed to tell.
    pub fn share(&self) -> Option<f64> {
        let now = Self::watch();
        let all = now.all_ticks - self.all_ticks;
        let theirs = now.their_ticks - self.their_ticks;
        (all >= 40.0).then(|| (theirs / all).clamp(0.0, 1.0))
    }
}

/// What about this machine, as it is now, makes timings vary.
pub fn disturbances(machine: &Machine) -> Vec<String> {
    let neighbours = Neighbours::watch();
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
            "SMT is on, so two threads may share one core: set `pin` to CPUs of different cores"
                .into(),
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
            read("/sys/fs/cgroup/cpu.max").starts_with(|c: char| c.is_ascii_digit()),
            "a cgroup has a CPU quota, and pauses workers that exceed it: use fewer threads".into(),
        ),
    ];
    found.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
}

/// The cores that this process may use, after affinity and cgroup quota.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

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

/// The memory that can still be taken without swapping, within every cgroup that we are in.
pub fn available_memory() -> Option<u64> {
    let groups = read("/proc/self/cgroup");
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or("");
    let root = Path::new("/sys/fs/cgroup");
    let version_2 = Path::new(own)
        .ancestors()
        .filter_map(|group| room_in_cgroup(&root.join(group), "memory.max", "anon"));
    let version_1 = room_in_cgroup(&root.join("memory"), "memory.limit_in_bytes", "total_rss");
    version_2.chain(version_1).chain(kibibytes(&read("/proc/meminfo"), "MemAvailable")).min()
}

/// Cached files can be dropped, so only the figure `used` of `memory.stat` counts as taken.
fn room_in_cgroup(folder: &Path, limit_file: &str, used: &str) -> Option<u64> {
    let limit: u64 = read(folder.join(limit_file)).trim().parse().ok()?;
    let used: u64 = field(&read(folder.join("memory.stat")), used, ' ')?.parse().ok()?;
    Some(limit.saturating_sub(used))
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

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn field<'a>(text: &'a str, name: &str, separator: char) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn kibibytes(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name, ':')?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
