//! How to run, as the command line says it.

use std::path::PathBuf;

use crate::exec::Launcher;
use crate::machine::Machine;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Options {
    /// Check all but speed, in one call a cell
    #[arg(long)]
    pub verify: bool,
    /// Count any skipped or inconclusive check as failed
    #[arg(long)]
    pub strict: bool,
    /// Measure against this git revision, in turns; fail if slower, worse, or the answers differ
    #[arg(long, value_name = "REV")]
    pub base: Option<String>,
    /// Under --base, judge by the working tree's rules, cells and data alone
    #[arg(long, requires = "base")]
    pub new_rules: bool,
    /// Write the goldens
    // Shards that each rewrote the one file would undo one another.
    #[arg(long, conflicts_with = "shard")]
    pub bless: bool,
    /// Ignore the goldens
    #[arg(long, conflicts_with = "bless")]
    pub no_golden: bool,
    /// Name the class of machine that speed and memory goldens belong to
    #[arg(long, value_name = "NAME")]
    pub platform: Option<String>,
    /// Keep each cell's whole inputs and outputs, as .npy files
    #[arg(long, value_name = "DIR")]
    pub save_outputs: Option<PathBuf>,
    /// Go on from where the same command was interrupted
    #[arg(long)]
    pub resume: bool,
    /// Start each worker through this command, such as "srun -n 1 -c 4"
    #[arg(long, value_name = "COMMAND", value_parser = Launcher::parse)]
    pub launcher: Option<Launcher>,
    /// Forbid every download
    #[arg(long)]
    pub offline: bool,
    /// Log each worker's command, request and stderr
    #[arg(long)]
    pub verbose: bool,
    /// Show no progress.
    #[arg(skip)]
    pub quiet: bool,
    /// Let no cell fail for NaN in its output, so that `explain` can trace it.
    #[arg(skip)]
    pub keeps_nan: bool,
}

impl Options {
    /// The parts of one run must agree in these, as in `--verify` and `--base`.
    pub fn flags_that_choose_checks(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.bless {
            flags.push("--bless".into());
        }
        if self.no_golden {
            flags.push("--no-golden".into());
        }
        if self.new_rules {
            flags.push("--new-rules".into());
        }
        flags.extend(self.platform.iter().map(|name| format!("--platform {name}")));
        flags
    }

    /// The class of machine that speed and memory goldens belong to.
    pub fn platform(&self, machine: &Machine) -> String {
        self.platform.clone().unwrap_or_else(|| machine.platform())
    }
}
