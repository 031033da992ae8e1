//! Keeps a program out of one folder, where the kernel has Landlock. Start at [`Fence`].
//!
//! This stops mistakes, such as an absolute path in a script. It is no defence against an attack.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fence {
    /// No file under it can be read or written. The path has no symbolic link in it.
    pub closed: PathBuf,
    /// The exceptions to that.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Variables that would lead a tool there.
    pub unset: Vec<String>,
}

#[cfg(target_os = "linux")]
impl Fence {
    /// There is none if the kernel cannot enforce it.
    pub(super) fn ruleset(&self) -> anyhow::Result<Option<std::os::fd::OwnedFd>> {
        use landlock::{
            ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
            path_beneath_rules,
        };

        // The first version forbids every move between folders, which any build needs.
        let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let Ok(ruleset) = required.handle_access(AccessFs::Refer) else { return Ok(None) };
        let all = AccessFs::from_write(ABI::V3) | AccessFs::ReadFile;
        let ruleset = ruleset
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(all)?
            .create()?
            .add_rules(path_beneath_rules(self.everything_else(), all))?
            .add_rules(path_beneath_rules(&self.writable, all))?
            .add_rules(path_beneath_rules(&self.readable, AccessFs::ReadFile))?;
        Ok(ruleset.into())
    }

    /// Landlock can only allow, so this lists all that lies beside the way to the closed folder.
    fn everything_else(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for folder in self.closed.ancestors().skip(1) {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                // A link may lead to the closed folder, and any other target is listed as itself.
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                if !is_link && !self.closed.starts_with(entry.path()) {
                    paths.push(entry.path());
                }
            }
        }
        paths
    }
}
