//! The command line's flags.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde_json::Value;

use crate::exec::Launcher;
use crate::plan::Shard;
use crate::render::{Format, Template};
use crate::run::{Options, Saver};
use crate::spec::{Invalid, Key, Override};
use crate::task::generate::megatron;

const EXAMPLES: &str = "\
Examples:
  runner init a.onnx b.onnx             write runner.toml, a spec for these models
  runner runner.toml                    measure, check, and write reports/runner.md and .json
  runner spec.toml --threads 1,2 --timed 20 --format html
  runner spec.toml --base main          is it slower than at main, and are the answers the same?
  runner explain spec.toml              which layer changed the answer, and what takes the time?
  runner spec.toml --bless              make today's results the goldens
  runner spec.toml --shard 1/3          run a third; `runner merge` joins the reports
  runner compare old.json new.json      show what changed, as Markdown

Exit codes: 0 pass; 1 a check or cell failed, an asset is missing, or no cell ran;
2 invalid spec or usage; 3 inconclusive; 130 interrupted.";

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
    /// Write a commented spec for these models, which runs as it is
    #[command(
        after_help = "Example:\n  runner init model.onnx model_int8.onnx && runner runner.toml"
    )]
    Init(InitArgs),
    /// Find the layer that broke a parity, and the operators that take the time
    Explain(ExplainArgs),
    /// Say which runtimes and devices are usable, and what will disturb timings
    Doctor,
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
    /// Render a saved report again
    #[command(after_help = "Example:\n  runner render reports/coral.json --format html")]
    Render {
        report: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print what changed between two saved reports, as Markdown
    Compare { before: PathBuf, after: PathBuf },
    /// Print the trend of a committed report, from its git log, as Markdown
    History {
        report: PathBuf,
        /// How many of its latest versions to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        last: usize,
    },
    /// Join the reports of a spec's shards
    #[command(after_help = "Example:\n  runner merge shards/*.json --out reports")]
    Merge {
        #[arg(required = true)]
        reports: Vec<PathBuf>,
        /// Count any skipped or inconclusive check as failed
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(runner completions bash)")]
    Completions { shell: clap_complete::Shell },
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
    /// Where the Python package, which comes with this very program, reads the outcome
    #[arg(long, value_name = "FILE", hide = true)]
    pub for_python: Option<PathBuf>,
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
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(megatron::metrics()))]
    pub metrics: Vec<String>,
    /// Check the fields that a test's model_config.yaml lists as METRICS
    #[arg(long, value_name = "FILE", conflicts_with = "metrics")]
    pub model_config: Option<PathBuf>,
    /// Allow the current file to lack some of the golden's requests
    #[arg(long)]
    pub subset: bool,
    /// Change a tolerance, as in tolerance.logprobs=0.01
    #[arg(long, value_name = "KEY.PATH=VALUE", value_parser = Override::parse)]
    pub set: Vec<Override>,
    /// Fail if any check is skipped
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub struct Output {
    /// Where reports go [default: reports]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What is rendered [default: md,json]
    #[arg(long, value_delimiter = ',')]
    format: Vec<Format>,
    /// Also render this template: notes.md.j2 gives <name>.notes.md
    #[arg(long, value_name = "FILE")]
    template: Vec<PathBuf>,
}

impl Output {
    pub fn is_given(&self) -> bool {
        self.out.is_some() || !self.format.is_empty() || !self.template.is_empty()
    }

    pub fn saver_without_templates(&self) -> Saver {
        Saver {
            out: self.out.clone().unwrap_or("reports".into()),
            formats: if self.format.is_empty() {
                vec![Format::Md, Format::Json]
            } else {
                self.format.clone()
            },
            templates: Vec::new(),
        }
    }

    pub fn saver(&self) -> Result<Saver> {
        let templates = self.template.iter().map(|path| Template::read(path));
        let templates = templates.collect::<Result<_>>()?;
        let saver = Saver { templates, ..self.saver_without_templates() };
        let mut taken: Vec<&str> =
            Format::value_variants().iter().flat_map(|format| format.endings()).copied().collect();
        for (template, path) in saver.templates.iter().zip(&self.template) {
            if taken.contains(&template.ending()) {
                let clash = format!(
                    "{}: another format or template also writes <name>.{}\n\
                     help: rename it, as in notes.md.j2",
                    path.display(),
                    template.ending()
                );
                return Err(Invalid::new(clash).into());
            }
            taken.push(template.ending());
        }
        Ok(saver)
    }
}

/// Changes to the spec, and which of its cells to run.
#[derive(Args)]
#[command(next_help_heading = "Cells")]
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
    /// Add rounds until every speed-up is known to within this share, such as 0.02
    #[arg(long, value_name = "SHARE")]
    precision: Option<f64>,
    /// Thread counts, such as 1,2,4, or powers-of-two
    #[arg(long, value_name = "LIST")]
    threads: Option<String>,
    /// Set any key of the spec; paths are relative to the working folder
    #[arg(long, value_name = "KEY.PATH=VALUE", value_parser = Override::parse)]
    set: Vec<Override>,
    /// Pick cells by id, such as 'cpu/*' or '*/threads=2'
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    /// Take the Kth of N parts; compared cells stay together
    #[arg(long, value_name = "K/N", value_parser = Shard::parse)]
    pub shard: Option<Shard>,
}

impl Choice {
    /// The first flag that was given of those that say how much is timed.
    pub fn count_flag(&self) -> Option<&'static str> {
        let counts = [self.warmup, self.timed, self.processes].map(|count| count.is_some());
        let given = counts.into_iter().chain([self.precision.is_some()]);
        let mut flags =
            ["--warmup", "--timed", "--processes", "--precision"].into_iter().zip(given);
        flags.find_map(|(flag, is_given)| is_given.then_some(flag))
    }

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
        let precision = self.precision.map(|share| Override {
            flag: format!("--precision {share}"),
            key: Key::of(&["run", "precision"]),
            value: share.into(),
        });
        self.set.iter().cloned().chain(counts).chain(precision).chain(threads).collect()
    }
}

#[derive(Args)]
pub struct InitArgs {
    /// .onnx, .tflite, .gguf or tokenizer.json files, model folders, hf://, or a server's address
    /// [default: the files here]
    #[arg(value_name = "MODEL")]
    pub models: Vec<String>,
    /// Your own pictures, recordings, text or table to run on: a file, folder or glob, or a folder in
    /// BEIR's layout. A language model's perplexity is measured on it, unless its column is `prompt`, `question` or `messages`
    #[arg(long, value_name = "PATH", group = "own_data")]
    pub data: Option<String>,
    /// For a language model: a file of prompts to answer
    #[arg(long, value_name = "PATH", group = "own_data")]
    pub prompts: Option<String>,
    /// The column that holds the text; give it twice for pairs
    #[arg(long, value_name = "NAME", requires = "own_data")]
    pub column: Vec<String>,
    /// The right answers: "folders", a table, COCO's JSON, a folder of masks, or a column
    #[arg(long, requires = "data")]
    pub truth: Option<String>,
    /// The spec goes to NAME.toml, which must not exist
    #[arg(long, default_value = "runner")]
    pub name: String,
    /// The environment variable that holds a server's key
    #[arg(long, value_name = "VARIABLE")]
    pub api_key_env: Option<String>,
    /// Forbid every download
    #[arg(long)]
    pub offline: bool,
}

#[derive(Args)]
pub struct ExplainArgs {
    pub spec: PathBuf,
    /// Also set each model's layers against its own at this git revision
    #[arg(long, value_name = "REV")]
    pub base: Option<String>,
    /// Where <name>.explain.* go
    #[arg(long, value_name = "DIR", default_value = "reports")]
    pub out: PathBuf,
    /// Start each worker through this command
    #[arg(long, value_name = "COMMAND", value_parser = Launcher::parse)]
    pub launcher: Option<Launcher>,
    /// Forbid every download
    #[arg(long)]
    pub offline: bool,
    /// Log each worker's command, request and stderr
    #[arg(long)]
    pub verbose: bool,
    #[command(flatten)]
    pub choice: Choice,
}
