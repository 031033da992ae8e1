//! What the operating system says about this machine and its processes. Start at [`Machine`].

#[allow(unsafe_code)]
mod allocator;
mod cgroups;
mod cpus;
mod noise;
mod process;
mod throttling;

use std::fs;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use allocator::keep_freed_memory;
pub use cgroups::available_memory;
pub use cpus::{allowed_cpus, best_cpus, usable_cores};
pub use noise::{Neighbours, disturbances};
pub use process::*;
pub use throttling::Throttling;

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

/// Whether a model of this size fits. Loading often takes twice what it needs afterwards.
pub fn has_room_to_load(bytes: u64) -> bool {
    available_memory().is_none_or(|available| available >= 2 * bytes)
}

/// A stand-in for a part of `/sys`, with these files.
#[cfg(test)]
fn folder_with(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}
