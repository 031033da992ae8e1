//! The file of golden outputs, and the checks against it. Start at [`Goldens::output_checks`].

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FORMAT, Goldens, Run};
use crate::machine::Machine;
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, Subject, warnings};
use crate::spec::GoldenCheck;
use crate::task::{AnyTask, Attachments};
use crate::value::{Output, Remark};

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner golden outputs")]
pub struct OutputFile {
    #[schemars(extend("const" = FORMAT))]
    format: u32,
    task: String,
    /// By cell id, without `threads`.
    pub cells: IndexMap<String, Entry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// The sha256 of the model's and input's files, by the key that names them.
    pub assets: IndexMap<String, String>,
    /// The vector instructions of the CPU that gave it, on which rounding can depend.
    pub features: Vec<String>,
    pub versions: IndexMap<String, String>,
    #[schemars(with = "Output")]
    pub output: Value,
}

impl OutputFile {
    pub fn new(task: &str) -> Self {
        Self { format: FORMAT, task: task.into(), cells: IndexMap::new() }
    }

    /// Reads the file, every output of which must be of the task's form.
    pub fn read(path: &Path, task: &dyn AnyTask) -> Result<Self> {
        let file: Self = super::read(path, task.info().name)?;
        file.attachments(task)
            .with_context(|| format!("{} is not a golden file", path.display()))?;
        Ok(file)
    }

    /// The names of the files beside it that its outputs need.
    pub fn attachments(&self, task: &dyn AnyTask) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        for (id, entry) in &self.cells {
            let own = task.golden_attachments(&entry.output);
            names.extend(own.with_context(|| format!("cells.{id}.output"))?);
        }
        Ok(names)
    }
}

impl Goldens {
    /// One check for each cell, and remarks on what was passed over or has changed.
    pub fn output_checks(&self, run: &Run, warnings: &mut Vec<String>) -> Vec<Check> {
        if !self.has(GoldenCheck::Outputs) {
            return Vec::new();
        }
        let idle = self.idle_entries(run).into_iter();
        let mut remarks = idle.map(|id| (id, Remark::GoldenNotRun)).collect_vec();
        let mut checks = Vec::new();
        for label in run.cells().map(Cell::label) {
            let finding = match run.evidence.measured(label) {
                Ok(cell) => self.check_output(cell, run, &mut remarks),
                Err(lack) => lack,
            };
            checks.push(finding.into_check(CheckKind::GoldenOutputs, Subject::cell(label)));
        }
        warnings.extend(warnings::gather(remarks.into_iter().unique()));
        checks
    }

    /// The ids of the goldens that neither this run nor another shard has measured.
    fn idle_entries(&self, run: &Run) -> Vec<&str> {
        let measured = run.cells().filter_map(Cell::measured).map(|cell| &cell.label);
        let labels = run.evidence.labels.iter().copied();
        let in_other_shards = labels.filter(|label| run.evidence.is_in_another_shard(label));
        let used: HashSet<String> =
            measured.chain(in_other_shards).map(|label| label.id_without_threads()).collect();
        self.outputs.cells.keys().filter(|id| !used.contains(*id)).map(String::as_str).collect()
    }

    fn check_output<'a>(
        &'a self,
        cell: &MeasuredCell,
        run: &Run,
        remarks: &mut Vec<(&'a str, Remark)>,
    ) -> Finding {
        let work = cell.label.id_without_threads();
        let Some((id, entry)) = self.outputs.cells.get_key_value(&work) else {
            return Finding::fail(format!(
                "{} has no golden output for it: make one with `{}`",
                self.outputs_path.display(),
                run.bless_command
            ));
        };
        let mut finding = self.compare(entry, &[cell], run);
        let changed_files = entry.changed_files(&run.terms(cell).assets);
        if finding.passed() {
            remarks.extend(changed_files.into_iter().map(|change| (id.as_str(), change)));
            return finding;
        }
        let changed_files = changed_files.iter().map(Remark::to_string);
        for change in changed_files.chain(entry.changed_surroundings(cell, run.machine)) {
            finding.message += &format!("\n{change}");
        }
        finding
    }

    /// Passes only if every output of every one of the cells agrees with the golden.
    pub(super) fn compare(&self, entry: &Entry, cells: &[&MeasuredCell], run: &Run) -> Finding {
        let blobs = run.outputs.blobs;
        let attachments = Attachments::beside(&self.outputs_path);
        let golden = match self.task.restore_golden(&entry.output, blobs, &attachments) {
            Ok(golden) => golden,
            Err(cause) => return Finding::fail(format!("{cause:#}")),
        };
        let rule = run.terms(cells[0]).rule;
        let outputs = cells.iter().flat_map(|cell| run.outputs.by_cell[cell.label.id.as_str()]);
        Finding::worst(outputs.map(|output| rule.same_output(&golden, output, blobs)))
    }
}

impl Entry {
    fn changed_files(&self, now: &IndexMap<String, String>) -> Vec<Remark> {
        let changed = now.iter().filter(|(key, sha256)| self.assets.get(*key) != Some(sha256));
        changed.map(|(key, _)| Remark::FileChangedSinceBlessing { key: key.clone() }).collect()
    }

    fn changed_surroundings(&self, cell: &MeasuredCell, machine: &Machine) -> Vec<String> {
        let mut changes = Vec::new();
        for (name, now) in &cell.runtime.versions {
            if let Some(then) = self.versions.get(name).filter(|then| *then != now) {
                changes.push(format!("{name} was {then} when blessed, and is {now}"));
            }
        }
        if self.features != machine.features {
            changes.push(format!(
                "the CPU's vector features were [{}] when blessed, and are [{}]",
                self.features.join(" "),
                machine.features.join(" ")
            ));
        }
        changes
    }
}
