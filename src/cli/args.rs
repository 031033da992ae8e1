//! The command line's flags.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use serde_json::Value;

use crate::golden::megatron;
use crate::render::Format;
use crate::run::Options;
use crate::spec::{Key, Override};

const EXAMPLES: &str = "\
Examples:
  runner specs/coral.toml                     measure, check, and write reports/coral.{md,json}
  runner specs/coral.toml --threads 1,2 --timed 20
  runner plan specs/coral.toml                validate, and list the cells

Exit codes: 0 pass; 1 a check or cell failed, an asset is missing, or no cell ran;
2 invalid spec or usage; 3 too noisy to tell; 130 interrupted.";

/// Is the model faster, and does it still give the same answer?
#[derive(Parser)]
#[command(name = "runner", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validate a spec and list its cells; opens, runs and downloads nothing else
    Plan {
        spec: PathBuf,
        /// Print an array of {id, model, input, axes}
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        choice: Choice,
    },
    /// Compare two Megatron-LM inference result files
    Check(CheckArgs),
    /// Answer one request of the worker protocol
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
pub struct RunArgs {
    /// The specs to run
    #[arg(value_name = "SPEC", required = true)]
    pub specs: Vec<PathBuf>,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct CheckArgs {
    /// The expected results
    #[arg(long, value_name = "FILE")]
    pub golden: PathBuf,
    /// The results to check
    #[arg(long, value_name = "FILE")]
    pub current: PathBuf,
    /// Check only these fields
    #[arg(long, value_delimiter = ',', value_parser = megatron::METRICS)]
    pub metrics: Vec<String>,
    /// Change a tolerance, as in tolerance.logprobs=0.01
    #[arg(long, value_name = "KEY.PATH=VALUE", value_parser = Override::parse)]
    pub set: Vec<Override>,
    /// Fail if the current file lacks a request
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Output {
    /// Where reports go [default: reports]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What is rendered [default: md,json]
    #[arg(long, value_delimiter = ',')]
    format: Vec<Format>,
}

impl Output {
    pub fn is_given(&self) -> bool {
        self.out.is_some() || !self.format.is_empty()
    }

    pub fn folder(&self) -> &Path {
        self.out.as_deref().unwrap_or(Path::new("reports"))
    }

    pub fn formats(&self) -> &[Format] {
        if self.format.is_empty() { &[Format::Md, Format::Json] } else { &self.format }
    }
}

/// Changes to the spec, and which of its cells to run.
#[derive(Args)]
pub struct Choice {
    /// Untimed calls per process
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// Timed calls per process
    #[arg(long, value_name = "N")]
    timed: Option<u64>,
    /// Processes per cell
    #[arg(long, value_name = "N")]
    processes: Option<u64>,
    /// Thread counts, such as 1,2,4, or powers-of-two
    #[arg(long, value_name = "LIST")]
    threads: Option<String>,
    /// Set any key of the spec; paths are relative to the working folder
    #[arg(long, value_name = "KEY.PATH=VALUE", value_parser = Override::parse)]
    set: Vec<Override>,
    /// Pick cells by id, such as 'cpu/*' or '*/threads=2'
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
}

impl Choice {
    pub fn overrides(&self) -> Vec<Override> {
        let counts =
            [("warmup", self.warmup), ("timed", self.timed), ("processes", self.processes)];
        let counts = counts.into_iter().filter_map(|(name, count)| {
            Some(Override {
                flag: format!("--{name} {}", count?),
                key: Key::of(&["run", name]),
                value: count.into(),
            })
        });
        let threads = self.threads.iter().map(|list| {
            let count = |word: &str| {
                word.trim().parse::<u64>().map_or_else(|_| Value::from(word), Value::from)
            };
            let value = if list == "powers-of-two" {
                list.as_str().into()
            } else {
                list.split(',').map(count).collect()
            };
            Override {
                flag: format!("--threads {list}"),
                key: Key::of(&["matrix", "threads"]),
                value,
            }
        });
        self.set.iter().cloned().chain(counts).chain(threads).collect()
    }
}
