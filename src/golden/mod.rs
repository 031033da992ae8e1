//! Golden values: what a team committed, and whether a run still matches. Start at [`Goldens`].
//!
//! Outputs are one file for every machine. Speed and memory are one file per platform beside it.

mod bless;
mod outputs;
mod platform;
mod ratio;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use crate::check::parity::WholeOutputs;
use crate::check::{Evidence, Rule};
use crate::files;
use crate::machine::Machine;
use crate::report::{Cell, MeasuredCell};
use crate::spec::{Bands, GoldenCheck, GoldenKeys, Invalid};
use crate::task::AnyTask;
use outputs::OutputFile;
use platform::PlatformFile;

const FORMAT: u32 = 1;

/// The schema of the file of outputs.
pub fn outputs_schema(generator: &mut SchemaGenerator) -> Schema {
    generator.root_schema_for::<OutputFile>()
}

/// The schema of a platform's file.
pub fn platform_schema() -> Schema {
    schemars::schema_for!(PlatformFile)
}

/// What goldens need to know of a run.
pub struct Run<'a> {
    pub evidence: &'a Evidence<'a>,
    pub outputs: &'a WholeOutputs<'a>,
    pub machine: &'a Machine,
    /// By the id of each cell that has goldens.
    pub terms: HashMap<&'a str, Terms<'a>>,
    /// Gives a stored cell's id as it is today, with no absolute path in it.
    pub rename: &'a dyn Fn(&str) -> String,
    /// The command that blesses this spec.
    pub bless_command: String,
    /// Whether cells were timed, as they are not under `--verify`.
    pub is_timed: bool,
}

/// How one cell is held against its goldens.
pub struct Terms<'a> {
    pub rule: &'a dyn Rule,
    pub bands: Bands,
    /// The sha256 of its files, by the key that names them.
    pub assets: IndexMap<String, String>,
}

impl Run<'_> {
    /// The cells of this run that have goldens.
    fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.evidence.chosen().filter(|cell| self.terms.contains_key(cell.label().id.as_str()))
    }

    fn terms(&self, cell: &MeasuredCell) -> &Terms<'_> {
        &self.terms[cell.label.id.as_str()]
    }

    /// Whether a launcher took the cell to another class of machine than the run's.
    fn ran_elsewhere(&self, cell: &MeasuredCell) -> bool {
        cell.machine.as_ref().is_some_and(|own| own.platform() != self.machine.platform())
    }
}

pub struct Goldens {
    task: &'static dyn AnyTask,
    checks: Vec<GoldenCheck>,
    may_replace: bool,
    outputs_path: PathBuf,
    outputs: OutputFile,
    platform_path: PathBuf,
    platform: PlatformFile,
}

impl Goldens {
    /// A file that is absent is empty. One that is damaged is an error, unless `may_replace`: only
    /// blessing a whole spec makes up for all that it held.
    pub fn open(
        path: PathBuf,
        keys: &GoldenKeys,
        task: &'static dyn AnyTask,
        platform: &str,
        may_replace: bool,
    ) -> Result<Self, Invalid> {
        let stem = path.file_stem().unwrap_or_default().display();
        let platform_path =
            path.with_file_name(format!("{stem}.{}.json", files::file_name(platform)));
        let name = task.info().name;
        let mut goldens = Self {
            may_replace,
            task,
            checks: keys.check.clone(),
            outputs_path: path,
            outputs: OutputFile::new(name),
            platform_path,
            platform: PlatformFile::new(name, platform),
        };
        goldens.load()?;
        Ok(goldens)
    }

    /// Reads the files as they are now.
    fn load(&mut self) -> Result<(), Invalid> {
        if self.has(GoldenCheck::Outputs) && self.outputs_path.exists() {
            let file = OutputFile::read(&self.outputs_path, self.task);
            replace_with(&mut self.outputs, file, self.may_replace)?;
        }
        let has_figures = self.has(GoldenCheck::Speed) || self.has(GoldenCheck::Memory);
        if has_figures && self.platform_path.exists() {
            let file = read(&self.platform_path, self.task.info().name);
            replace_with(&mut self.platform, file, self.may_replace)?;
        }
        Ok(())
    }

    /// Gives each stored cell the id that `rename` makes of its own.
    pub fn rename_cells(&mut self, rename: impl Fn(&str) -> String) {
        self.outputs.cells =
            self.outputs.cells.drain(..).map(|(id, entry)| (rename(&id), entry)).collect();
        self.platform.cells =
            self.platform.cells.drain(..).map(|(id, entry)| (rename(&id), entry)).collect();
    }

    /// Whether the spec asks for this kind of check.
    pub fn has(&self, check: GoldenCheck) -> bool {
        self.checks.contains(&check)
    }
}

/// A sound file that is not this spec's golden, and so is never replaced.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Foreign(String);

fn replace_with<T>(slot: &mut T, file: Result<T>, may_replace: bool) -> Result<(), Invalid> {
    match file {
        Ok(file) => *slot = file,
        Err(cause) if cause.is::<Foreign>() => {
            let help = "help: give the golden another `path`, or remove that file";
            return Err(Invalid::new(format!("{cause}\n{help}")));
        }
        Err(_) if may_replace => {}
        Err(cause) => {
            let help = "help: restore it from git, or replace it with --bless on the whole spec";
            return Err(Invalid::new(format!("{cause:#}\n{help}")));
        }
    }
    Ok(())
}

fn read<T: DeserializeOwned>(path: &Path, task: &str) -> Result<T> {
    let name = path.display();
    let value = match files::read_json(path) {
        Err(_) if is_of_another_kind(path) => {
            bail!(Foreign(format!("{name} is not a golden file")))
        }
        value => value?,
    };
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            bail!(Foreign(format!(
                "{name} is of format {format}, and this runner reads {FORMAT}: upgrade runner"
            )))
        }
        Some(_) if value["cells"].is_array() => {
            bail!(Foreign(format!("{name} is a report, not a golden file")))
        }
        Some(1..) if value["task"] == task => {}
        Some(1..) => {
            bail!(Foreign(format!("{name} is for the task {}, not `{task}`", value["task"])))
        }
        _ => bail!(Foreign(format!("{name} is not a golden file: it has no `format`"))),
    }
    serde_path_to_error::deserialize(value).with_context(|| format!("{name} is not a golden file"))
}

/// Whether a file that is no JSON was never a golden, as opposed to a damaged or cut one.
fn is_of_another_kind(path: &Path) -> bool {
    const OPENING: &str = r#"{"format":1,"task":"#;
    let Ok(bytes) = std::fs::read(path) else { return false };
    let text =
        String::from_utf8_lossy(&bytes).replace(|c: char| c.is_whitespace() || c == '\0', "");
    let has_its_keys = text.contains("\"format\":") && text.contains("\"task\":");
    let has_conflict = text.starts_with("<<<<<<<");
    !has_its_keys && !has_conflict && !OPENING.starts_with(&text)
}
