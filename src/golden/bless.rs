//! `--bless`: makes a run's results the goldens, changing as little as it can.
#![expect(clippy::result_large_err, reason = "a refusal is a finding, and is made once a cell")]

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use super::outputs::Entry;
use super::platform::{Figure, log_of_greatest};
use super::{Goldens, Run, ratio};
use crate::files;
use crate::report::{
    Cell, Check, CheckKind, Finding, MeasuredCell, OpenDoubts, Report, Status, Subject, Verdict,
    warnings,
};
use crate::spec::GoldenCheck;
use crate::task::Attachments;
use crate::text::short;
use crate::value::{Aspect, Label, Remark};

#[derive(Default)]
pub struct Blessing {
    /// What was written, a line for each change.
    pub changes: Vec<String>,
    /// A check that did not pass for each cell that cannot be a golden.
    pub refusals: Vec<Check>,
    pub warnings: Vec<String>,
}

/// The cells that differ only in their threads, by the id that they share.
type Works<'a> = IndexMap<String, Vec<&'a MeasuredCell>>;

/// What a concluded report has against taking a cell's results as right.
struct Objections<'a> {
    /// A check on answers that did not pass, for each subject that has one.
    checks: HashMap<&'a Subject, &'a Check>,
    doubts: OpenDoubts<'a>,
}

impl<'a> Objections<'a> {
    fn of(report: &'a Report) -> Self {
        let on_answers =
            report.checks.iter().filter(|check| check.kind.about() == Some(Aspect::Answers));
        let open = on_answers.filter(|check| check.finding.verdict > Verdict::Pass);
        Self {
            checks: open.map(|check| (&check.subject, check)).collect(),
            doubts: OpenDoubts::among(&report.doubts),
        }
    }

    fn to_answers(&self, label: &Label) -> Option<Finding> {
        let subjects = Subject::around(label);
        let Some(check) = subjects.iter().find_map(|subject| self.checks.get(subject)) else {
            return self.of_doubts(label, Aspect::Answers);
        };
        let ending =
            if check.finding.verdict == Verdict::Fail { "failed" } else { "is inconclusive" };
        let message = format!("the {} of {} {ending}", check.kind.name(), label.id);
        Some(Finding::new(check.finding.verdict, message))
    }

    fn of_doubts(&self, label: &Label, aspect: Aspect) -> Option<Finding> {
        let doubts = self.doubts.on(&[&label.id], aspect);
        Some(Finding::inconclusive(format!("{} has the doubt {}", label.id, doubts.first()?.name)))
    }
}

impl Blessing {
    fn refuse(&mut self, subject: Subject, finding: Finding) {
        self.refusals.push(finding.into_check(CheckKind::Bless, subject));
    }
}

impl Goldens {
    /// Writes the files in which something has changed.
    ///
    /// `report` is the run's, concluded. A cell whose answers it does not pass is not blessed.
    pub fn bless(&mut self, run: &Run, report: &Report) -> Result<Blessing> {
        // Another blessing may have written since this run began.
        let _lock = files::lock_folder(&self.outputs_path.with_file_name(""));
        self.load()?;
        self.rename_cells(run.rename);
        let objections = Objections::of(report);
        let mut all: IndexMap<String, Vec<&Cell>> = IndexMap::new();
        for cell in run.cells().filter(|cell| cell.status() != Status::Skipped) {
            all.entry(cell.label().id_without_threads()).or_default().push(cell);
        }
        let mut blessing = Blessing::default();
        let mut works = Works::new();
        for (id, cells) in all {
            match self.fit_to_bless(&cells, run, &objections) {
                Ok(cells) => {
                    works.insert(id, cells);
                }
                Err(why) => blessing.refuse(Subject::Work(id), why.prefixed("not blessed: ")),
            }
        }
        if self.has(GoldenCheck::Outputs) {
            self.bless_outputs(&works, run, &mut blessing)?;
        }
        self.bless_figures(&works, run, &objections, &mut blessing)?;
        Ok(blessing)
    }

    /// The cells of one work, or why they cannot be blessed.
    fn fit_to_bless<'a>(
        &self,
        cells: &[&'a Cell],
        run: &Run,
        objections: &Objections,
    ) -> Result<Vec<&'a MeasuredCell>, Finding> {
        let measured =
            cells.iter().map(|cell| cell.measured().ok_or(format!("{} failed", cell.label().id)));
        let cells: Vec<&MeasuredCell> = measured.try_collect().map_err(Finding::fail)?;
        if let Some(cell) = cells.iter().find(|cell| run.ran_elsewhere(cell)) {
            let platform = run.machine.platform();
            return Err(Finding::fail(format!(
                "{} ran on a machine unlike {platform}",
                cell.label.id
            )));
        }
        if self.has(GoldenCheck::Outputs) {
            check_agreement(&cells, run).map_err(Finding::fail)?;
        }
        match cells.iter().find_map(|cell| objections.to_answers(&cell.label)) {
            Some(objection) => Err(objection),
            None => Ok(cells),
        }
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
        let assets = run.terms(cells[0]).assets.clone();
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

    fn bless_figures(
        &mut self,
        works: &Works,
        run: &Run,
        objections: &Objections,
        blessing: &mut Blessing,
    ) -> Result<()> {
        let figures = self.figure_checks(run).into_iter().flat_map(|(_, figures)| figures);
        let mut changes = Vec::new();
        let mut remarks = Vec::new();
        for (cell, figure) in works.values().flatten().cartesian_product(figures.collect_vec()) {
            let id = &cell.label.id;
            let aspect = if *figure == Figure::Throughput { Aspect::Speed } else { Aspect::Memory };
            if let Some(objection) = objections.of_doubts(&cell.label, aspect) {
                let prefix = format!("its {} was not blessed: ", figure.name());
                blessing.refuse(Subject::cell(&cell.label), objection.prefixed(&prefix));
                continue;
            }
            if aspect == Aspect::Speed
                && ratio::depends_on_cpu(cell)
                && ratio::probes(cell).is_none()
            {
                remarks.push((id.as_str(), Remark::BlessedWithoutProbes));
            }
            let golden = self.platform.cells.entry(cell.label.id.clone()).or_default();
            let has_moved =
                figure.judge(golden, cell, run).is_some_and(|finding| !finding.passed());
            if has_moved || figure.adds_to(golden, cell) {
                let was = describe(*figure, &figure.blessed(golden).unwrap_or_default());
                let now = describe(*figure, &figure.measured(cell));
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
        blessing.changes.extend(changes);
        blessing.warnings.extend(warnings::gather(remarks));
        Ok(())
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
        let rule = run.terms(first).rule;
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
        Figure::Throughput => log_of_greatest(values).map(|_| ratio::log_harmonic_mean(values)),
        Figure::Memory | Figure::DeviceMemory => log_of_greatest(values),
    };
    logarithm.map_or("none".into(), |estimate| short(estimate.exp().0))
}
