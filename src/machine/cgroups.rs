//! The limits that control groups put on this process, in either version of their files.

use std::path::{Path, PathBuf};

use super::{field, kibibytes, read};

/// The memory that can still be taken without swapping, within every cgroup that we are in.
pub fn available_memory() -> Option<u64> {
    let on_machine = kibibytes(&read("/proc/meminfo"), "MemAvailable");
    Cgroups::ours().room().into_iter().chain(on_machine).min()
}

pub struct Cgroups {
    root: PathBuf,
    /// A line for each hierarchy, as `number:controllers:path`.
    membership: String,
}

impl Cgroups {
    pub fn ours() -> Self {
        Self { root: "/sys/fs/cgroup".into(), membership: read("/proc/self/cgroup") }
    }

    pub fn has_cpu_quota(&self) -> bool {
        let version_2 = self.folders("").map(|folder| folder.join("cpu.max"));
        let version_1 = self.folders("cpu").map(|folder| folder.join("cpu.cfs_quota_us"));
        // No quota is written as `max`, or as -1.
        version_2.chain(version_1).any(|file| read(file).starts_with(|c: char| c.is_ascii_digit()))
    }

    fn room(&self) -> Option<u64> {
        let version_2 = self.folders("").filter_map(|folder| room(&folder, "memory.max", "anon"));
        let version_1 = self
            .folders("memory")
            .filter_map(|folder| room(&folder, "memory.limit_in_bytes", "total_rss"));
        version_2.chain(version_1).min()
    }

    /// Our group's folder for a controller, and those around it. Version 2 names no controller.
    fn folders(&self, controller: &'static str) -> impl Iterator<Item = PathBuf> {
        let own = self.membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        });
        let hierarchy = self.root.join(controller);
        Path::new(own.unwrap_or("")).ancestors().map(move |group| hierarchy.join(group))
    }
}

/// Cached files can be dropped, so only the figure `used` of `memory.stat` counts as taken.
fn room(folder: &Path, limit_file: &str, used: &str) -> Option<u64> {
    let limit: u64 = read(folder.join(limit_file)).trim().parse().ok()?;
    let used: u64 = field(&read(folder.join("memory.stat")), used, ' ')?.parse().ok()?;
    Some(limit.saturating_sub(used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_found_in_either_version_and_in_an_outer_group() {
        let cases = [
            ("0::/job/step", "job/cpu.max", "50000 100000", true),
            ("0::/job/step", "job/cpu.max", "max 100000", false),
            ("0::/job/step", "other/cpu.max", "50000 100000", false),
            ("5:cpuset:/\n4:cpu,cpuacct:/job/step", "cpu/job/cpu.cfs_quota_us", "50000", true),
            ("4:cpu,cpuacct:/job", "cpu/job/cpu.cfs_quota_us", "-1", false),
        ];
        for (membership, file, content, expected) in cases {
            let root = crate::machine::folder_with(&[(file, content)]);
            let groups = Cgroups { root: root.path().into(), membership: membership.into() };
            assert_eq!(groups.has_cpu_quota(), expected, "{file}: {content}");
        }
    }
}
