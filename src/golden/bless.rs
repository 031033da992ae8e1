//! `--bless`: makes a run's results the goldens, changing as little as it can.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use super::outputs::Entry;
use super::platform::{Figure, log_of_greatest};
use super::{Goldens, Run};
use crate::check::speed;
use crate::files;
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, Status, Verdict};
use crate::spec::GoldenCheck;
use crate::task::Attachments;
use crate::text::short;

#[derive(Default)]
pub struct Blessing {
    /// What was written, a line for each change.
    pub changes: Vec<String>,
    /// A failed check for each cell that cannot be a golden.
    pub refusals: Vec<Check>,
    pub warnings: Vec<String>,
}

/// The cells that differ only in their threads, by the id that they share.
type Works<'a> = IndexMap<String, Vec<&'a MeasuredCell>>;

impl Goldens {
    /// Writes the files in which something has changed.
    ///
    /// A cell is not blessed if its parity is among the failures of `checks`.
    pub fn bless(&mut self, run: &Run, checks: &[Check]) -> Result<Blessing> {
        // Another blessing may have written since this run began.
        let _lock = files::lock_folder(&self.outputs_path.with_file_name(""));
        self.load()?;
        self.rename_cells(run.rename);
        let parities = checks.iter().filter(|check| matches!(check.kind, CheckKind::Parity { .. }));
        let failed = parities.filter(|check| check.finding.verdict == Verdict::Fail);
        let disagreeing: HashSet<&String> = failed.map(|check| &check.cell).collect();
        let mut all: IndexMap<String, Vec<&Cell>> = IndexMap::new();
        for cell in run.cells().filter(|cell| cell.status() != Status::Skipped) {
            all.entry(cell.label().id_without_threads()).or_default().push(cell);
        }
        let mut blessing = Blessing::default();
        let mut works = Works::new();
        for (id, cells) in all {
            let fit = self.fit_to_bless(&cells, run).and_then(|cells| {
                match cells.iter().find(|cell| disagreeing.contains(&cell.label.id)) {
                    Some(cell) => Err(format!("the parity of {} failed", cell.label.id)),
                    None => Ok(cells),
                }
            });
            match fit {
                Ok(cells) => drop(works.insert(id, cells)),
                Err(reason) => {
                    let finding = Finding::fail(format!("not blessed: {reason}"));
                    blessing.refusals.push(finding.into_check(CheckKind::Bless, &id));
                }
            }
        }
        if self.has(GoldenCheck::Outputs) {
            self.bless_outputs(&works, run, &mut blessing)?;
        }
        blessing.changes.extend(self.bless_figures(&works, run)?);
        Ok(blessing)
    }

    /// The cells of one work, or why they cannot be blessed.
    fn fit_to_bless<'a>(
        &self,
        cells: &[&'a Cell],
        run: &Run,
    ) -> Result<Vec<&'a MeasuredCell>, String> {
        let measured =
            cells.iter().map(|cell| cell.measured().ok_or(format!("{} failed", cell.label().id)));
        let cells: Vec<&MeasuredCell> = measured.try_collect()?;
        if let Some(cell) = cells.iter().find(|cell| run.ran_elsewhere(cell)) {
            let platform = run.machine.platform();
            return Err(format!("{} ran on a machine unlike {platform}", cell.label.id));
        }
        if self.has(GoldenCheck::Outputs) {
            check_agreement(&cells, run)?;
        }
        Ok(cells)
    }

    fn bless_outputs(&mut self, works: &Works, run: &Run, blessing: &mut Blessing) -> Result<()> {
        let mut changes = Vec::new();
        for (id, cells) in works {
            if let Some(warning) = self.task.blessing_warning(&cells[0].output) {
                blessing.warnings.push(format!("{id}: {warning}"));
            }
            if let Some(change) = self.bless_output(id, cells, run)? {
                changes.push(format!("{id}: {change}"));
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        self.outputs.cells.sort_keys();
        files::write_atomically(&self.outputs_path, files::to_json(&self.outputs)?.as_bytes())?;
        // Until the new file was in place, the old one needed these.
        Attachments::beside(&self.outputs_path)
            .remove_unused(&self.outputs.attachments(self.task)?);
        blessing.changes.extend(changes);
        blessing.changes.push(format!("wrote {}", self.outputs_path.display()));
        Ok(())
    }

    /// Returns what it changed, if anything.
    fn bless_output(
        &mut self,
        id: &str,
        cells: &[&MeasuredCell],
        run: &Run,
    ) -> Result<Option<String>> {
        let assets = run.subject(cells[0]).assets.clone();
        let finding = self.outputs.cells.get(id).map(|entry| self.compare(entry, cells, run));
        let change = match finding {
            Some(finding) if finding.passed() => {
                let entry = &mut self.outputs.cells[id];
                let has_changed = entry.assets != assets;
                entry.assets = assets;
                let change = "kept the output, and noted the new sha256 of its files";
                return Ok(has_changed.then(|| change.into()));
            }
            Some(finding) => {
                let first_line = finding.message.lines().next().unwrap_or("");
                format!("replaced the output ({first_line:.160})")
            }
            None => "added the output".into(),
        };
        let attachments = Attachments::beside(&self.outputs_path);
        let entry = Entry {
            assets,
            features: run.machine.features.clone(),
            versions: cells[0].runtime.versions.clone(),
            output: self.task.store_golden(&cells[0].output, run.outputs.blobs, &attachments)?,
        };
        self.outputs.cells.insert(id.into(), entry);
        Ok(Some(change))
    }

    /// Returns what it changed, a line each.
    fn bless_figures(&mut self, works: &Works, run: &Run) -> Result<Vec<String>> {
        let figures = self.figure_checks(run).into_iter().flat_map(|(_, figures)| figures);
        let mut changes = Vec::new();
        for (cell, figure) in works.values().flatten().cartesian_product(figures.collect_vec()) {
            let golden = self.platform.cells.entry(cell.label.id.clone()).or_default();
            let has_moved =
                figure.judge(golden, cell, run).is_some_and(|finding| !finding.passed());
            if has_moved || figure.adds_to(golden, cell) {
                let was = describe(*figure, &figure.blessed(golden).unwrap_or_default());
                let now = describe(*figure, &figure.measured(cell));
                let id = &cell.label.id;
                changes.push(format!("{id}: {} was {was}, and is now {now}", figure.name()));
                figure.store(golden, cell);
            }
        }
        if !changes.is_empty() {
            self.platform.cells.sort_keys();
            let json = files::to_json(&self.platform)?;
            files::write_atomically(&self.platform_path, json.as_bytes())?;
            changes.push(format!("wrote {}", self.platform_path.display()));
        }
        Ok(changes)
    }
}

/// One golden output serves every thread count, so all must give the first's.
fn check_agreement(cells: &[&MeasuredCell], run: &Run) -> Result<(), String> {
    let first = cells[0];
    for cell in cells {
        let id = &cell.label.id;
        // A server's rounding may change from call to call, and its rule allows for that.
        if cell.deterministic == Some(false) && cell.load().is_none() {
            return Err(format!("{id} is not deterministic"));
        }
        let rule = run.subject(first).rule;
        let outputs = run.outputs.by_cell[id.as_str()].iter();
        let finding = Finding::worst(
            outputs.map(|output| rule.same_output(&first.output, output, run.outputs.blobs)),
        );
        if finding.passed() {
            continue;
        }
        if *id == first.label.id {
            return Err(format!("it could never pass: {}", finding.message));
        }
        return Err(format!("{id} differs from {}: {}", first.label.id, finding.message));
    }
    Ok(())
}

fn describe(figure: Figure, values: &[f64]) -> String {
    let logarithm = match figure {
        Figure::Throughput => speed::typical(values),
        Figure::Memory | Figure::DeviceMemory => log_of_greatest(values),
    };
    logarithm.map_or("none".into(), |estimate| short(estimate.exp().0))
}
