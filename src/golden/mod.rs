//! Golden values: what a team committed, and whether a run still matches. Start at [`Goldens`].
//!
//! Outputs are one file for every machine. Speed and memory are one file per platform beside it.

mod bless;
pub mod megatron;
mod outputs;
mod platform;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::Schema;
use serde::de::DeserializeOwned;

use crate::check::{Evidence, Finding};
use crate::files;
use crate::machine::Machine;
use crate::report::{Cell, Check, Verdict};
use crate::spec::{GoldenCheck, GoldenKeys, Invalid, TaskName, Tolerance, ToleranceKeys};
use crate::value::Label;
use outputs::OutputFile;
use platform::{Figure, PlatformFile};

const FORMAT: u32 = 1;

pub fn schemas() -> [Schema; 2] {
    [schemars::schema_for!(OutputFile), schemars::schema_for!(PlatformFile)]
}

/// What goldens need to know of the run, beyond its [`Evidence`].
pub struct Circumstances<'a> {
    pub machine: &'a Machine,
    /// The cells that have goldens, by id.
    pub cells: HashMap<&'a str, Subject<'a>>,
    /// The command that blesses this spec.
    pub bless_command: String,
    /// Whether cells were timed, as they are not under `--verify`.
    pub timed: bool,
    /// Whether other shards run the rest of the spec.
    pub sharded: bool,
}

pub struct Subject<'a> {
    /// The model's, then the spec's.
    pub tolerances: [&'a ToleranceKeys; 2],
    /// The sha256 of its files, by the key that names them.
    pub assets: IndexMap<String, String>,
}

impl Circumstances<'_> {
    fn labels<'e>(&self, evidence: &Evidence<'e>) -> impl Iterator<Item = &'e Label> {
        evidence.chosen().filter(|label| self.cells.contains_key(label.id.as_str()))
    }

    /// Whether a launcher took the cell to another class of machine than the run's.
    fn is_astray(&self, cell: &Cell) -> bool {
        cell.machine.as_ref().is_some_and(|own| own.platform() != self.machine.platform())
    }

    fn tolerance(&self, cell: &Cell) -> Tolerance<'_> {
        Tolerance(&self.cells[cell.label.id.as_str()].tolerances)
    }

    fn assets(&self, cell: &Cell) -> &IndexMap<String, String> {
        &self.cells[cell.label.id.as_str()].assets
    }
}

pub struct Goldens {
    path: PathBuf,
    platform_path: PathBuf,
    checks: Vec<GoldenCheck>,
    outputs: OutputFile,
    platform: PlatformFile,
}

impl Goldens {
    /// A file that is absent is empty. One that is damaged is an error, unless it is to be `replaced`.
    pub fn open(
        path: PathBuf,
        keys: &GoldenKeys,
        task: TaskName,
        platform: &str,
        replaced: bool,
    ) -> Result<Self, Invalid> {
        let stem = path.file_stem().unwrap_or_default().display();
        let platform_path =
            path.with_file_name(format!("{stem}.{}.json", files::file_name(platform)));
        let mut goldens = Self {
            path,
            platform_path,
            checks: keys.check.clone(),
            outputs: OutputFile::new(task),
            platform: PlatformFile::new(task, platform),
        };
        fn fill<T: DeserializeOwned>(
            slot: &mut T,
            path: &Path,
            task: TaskName,
            replaced: bool,
        ) -> Result<(), Invalid> {
            match read(path, task) {
                Ok(file) => *slot = file,
                Err(_) if replaced || !path.exists() => {}
                Err(cause) => {
                    return Err(Invalid::new(format!(
                        "{cause:#}\nhelp: restore it from git, or replace it with --bless"
                    )));
                }
            }
            Ok(())
        }
        if goldens.has(GoldenCheck::Outputs) {
            fill(&mut goldens.outputs, &goldens.path, task, replaced)?;
        }
        if goldens.has(GoldenCheck::Speed) || goldens.has(GoldenCheck::Memory) {
            fill(&mut goldens.platform, &goldens.platform_path, task, replaced)?;
        }
        Ok(goldens)
    }

    pub fn has(&self, check: GoldenCheck) -> bool {
        self.checks.contains(&check)
    }

    pub fn output_checks(
        &self,
        evidence: &Evidence,
        run: &Circumstances,
        warnings: &mut Vec<String>,
    ) -> Vec<Check> {
        if !self.has(GoldenCheck::Outputs) {
            return Vec::new();
        }
        let ran: Vec<String> = run
            .labels(evidence)
            .filter(|&label| evidence.measured([label]).is_ok())
            .map(Label::id_without_threads)
            .collect();
        let elsewhere = evidence
            .labels
            .iter()
            .filter(|label| run.sharded && !evidence.cells.contains_key(label.id.as_str()));
        let elsewhere: Vec<String> = elsewhere.map(|label| label.id_without_threads()).collect();
        let idle =
            self.outputs.cells.keys().filter(|id| !ran.contains(id) && !elsewhere.contains(id));
        let mut notes: Vec<(&str, String)> =
            idle.map(|id| (id.as_str(), "in the golden file, but not run".into())).collect();
        let check = |label: &Label| {
            let finding = evidence.measured([label]).map(|[cell]| {
                let Some((id, golden)) =
                    self.outputs.cells.get_key_value(&label.id_without_threads())
                else {
                    return Finding::fail(format!(
                        "{} has no golden output for it: make one with `{}`",
                        self.path.display(),
                        run.bless_command
                    ));
                };
                let finding = golden.compare(
                    &self.path,
                    evidence.outputs[label.id.as_str()],
                    evidence,
                    run.tolerance(cell),
                );
                let assets = golden.changed_assets(run.assets(cell));
                if finding.passed() {
                    notes.extend(assets.into_iter().map(|change| (id.as_str(), change)));
                    return finding;
                }
                let changes =
                    assets.into_iter().chain(golden.changed_surroundings(cell, run.machine));
                Finding {
                    message: changes
                        .fold(finding.message, |message, change| format!("{message}\n{change}")),
                    ..finding
                }
            });
            finding.unwrap_or_else(|lack| lack).into_check("outputs", &label.id, None)
        };
        let checks = run.labels(evidence).map(check).collect();
        notes.dedup();
        warnings.extend(crate::report::warnings::gather(notes));
        checks
    }

    pub fn platform_checks(&self, evidence: &Evidence, run: &Circumstances) -> Vec<Check> {
        let mut checks = Vec::new();
        for label in run.labels(evidence) {
            for (kind, figures) in self.figures(run) {
                let finding = evidence.measured([label]).map(|[cell]| {
                    if run.is_astray(cell) {
                        return Finding::new(Verdict::Skipped, format!("it ran on a machine unlike {}", run.machine.platform()));
                    }
                    let golden = self.platform.cells.get(&label.id);
                    let findings: Vec<Finding> = figures.iter().filter_map(|figure| figure.judge(golden?, cell, evidence, run)).collect();
                    if findings.is_empty() {
                        let platform = &self.platform.platform;
                        return Finding::new(Verdict::Skipped, format!("the platform {platform} has no golden {kind} for it: make one with `{}`", run.bless_command));
                    }
                    Finding::joined(findings)
                });
                checks.push(finding.unwrap_or_else(|lack| lack).into_check(kind, &label.id, None));
            }
        }
        checks
    }

    /// The kinds of check that are asked for, each with its figures.
    fn figures(
        &self,
        run: &Circumstances,
    ) -> impl Iterator<Item = (&'static str, &'static [Figure])> {
        let speed = (run.timed && self.has(GoldenCheck::Speed))
            .then_some(("speed", &[Figure::Throughput][..]));
        let memory = (run.timed && self.has(GoldenCheck::Memory))
            .then_some(("memory", &[Figure::Memory, Figure::DeviceMemory][..]));
        speed.into_iter().chain(memory)
    }
}

fn read<T: DeserializeOwned>(path: &Path, task: TaskName) -> Result<T> {
    let (name, value) = (path.display(), files::read_json(path, |text| text.into())?);
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            bail!("{name} is of format {format}, and this runner reads {FORMAT}: upgrade runner")
        }
        Some(1..) if value["task"] == task.to_string() => {}
        Some(1..) => bail!("{name} is for the task {}, not `{task}`", value["task"]),
        _ => bail!("{name} is not a golden file: it has no `format`"),
    }
    serde_path_to_error::deserialize(value).with_context(|| format!("{name} is not a golden file"))
}
