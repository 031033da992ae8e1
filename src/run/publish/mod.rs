//! From measurements to a report that is fit to commit, and what is done with saved ones.

mod export;
mod mark;
mod merge;
mod read;
mod save;
mod set;

use indexmap::IndexMap;
use itertools::Itertools;

use super::judge::{self, golden_path};
use super::measure::{CellRun, Measurements, code_hashes};
use super::prepare::{Plan, Setting};
use crate::exec::signals;
use crate::files;
use crate::report::{
    Cell, CheckKind, Finding, NamedOutput, Part, Report, Rules, Subject, warnings,
};
use crate::spec::{Bands, expand};
pub use merge::merge;
pub use read::{parse_report, read_report};
pub use save::{Saver, save_explanation};

/// A report of the cells, with no checks yet.
pub fn draft(setting: &Setting, measured: &Measurements) -> Report {
    let Setting { plan, options, machine, .. } = setting;
    let spec = &plan.spec;
    let cells = measured.cells.iter().map(|cell| cell.to_cell(plan.task)).collect_vec();
    let of_run = plan.remarks().into_iter().chain(measured.remarks.clone());
    let of_cells = cells
        .iter()
        .filter_map(Cell::measured)
        .flat_map(|cell| cell.remarks().unique().map(|remark| (cell.label.id.as_str(), remark)));
    let remarks = of_run.map(|remark| remark.to_string()).chain(warnings::gather(of_cells));
    let older_gates = plan.gates.iter().filter(|gate| gate.is_older);
    let changes = plan.base.iter().flat_map(|base| &base.changes);
    Report {
        verify: options.verify,
        platform: options.platform(machine),
        baseline: spec.baseline.clone(),
        spec: setting.redactor.spec(&plan.document.root),
        spec_checksum: setting.redactor.checksum(&plan.document.root),
        rules: Rules {
            files: spec.report.clone(),
            bands: Bands::of(&[&spec.tolerance]),
            limits: spec.limit.clone(),
            older_limits: older_gates.map(|gate| gate.keys.clone()).collect(),
            changes: changes.map(|change| change.sentence.clone()).collect(),
            are_new: options.new_rules,
            named_outputs: named_outputs(plan),
            accept: spec.accept.clone(),
            own_metrics: plan.own_metrics.clone(),
        },
        revision: setting.revision.clone(),
        assets: setting.resolved.assets.clone(),
        warnings: remarks.collect(),
        cells,
        ..Report::new(&spec.name, &spec.task, machine.clone())
    }
}

fn named_outputs(plan: &Plan) -> Vec<NamedOutput> {
    let mut tables = vec![(&plan.spec.tolerance, Vec::new())];
    tables.extend(plan.spec.base.iter().map(|keys| (&keys.tolerance, Vec::new())));
    for parity in &plan.spec.parity {
        tables.push((&parity.tolerance, vec![parity.reference.clone(), parity.candidate.clone()]));
    }
    for cell in plan.jobs.iter().map(|job| &job.cell).filter(|cell| !cell.label.is_older()) {
        tables.push((&cell.model.tolerance, vec![cell.label.model.clone()]));
    }
    let named = tables.iter().flat_map(|(table, models)| {
        table.output_names().map(|name| NamedOutput { name: name.clone(), models: models.clone() })
    });
    named.unique().collect()
}

/// Exports what `--save-outputs` asks for, and makes the report final and fit to commit.
pub fn finish(setting: &Setting, cells: &[CellRun], report: &mut Report) {
    let Setting { plan, options, .. } = setting;
    report.part = part(setting);
    report.complete = report.part.is_none();
    if let Some(folder) = &options.save_outputs {
        let folder = folder.join(files::file_name(&plan.spec.name));
        let exported = export::export(cells, setting, &folder);
        // The measurements are worth a report even so.
        if let Err(error) = exported {
            let finding = Finding::fail(format!("{error:#}"));
            report.checks.push(finding.into_check(CheckKind::SaveOutputs, Subject::Run));
        }
    }
    judge::conclude(report, options.strict);
    setting.redactor.report(report);
}

/// Describes a run that did not take every cell of the spec to its end.
fn part(setting: &Setting) -> Option<Part> {
    let plan = setting.plan;
    let interrupted = signals::check().is_err();
    let is_partial = interrupted || plan.shard.is_some() || plan.jobs.iter().any(|job| !job.chosen);
    is_partial.then(|| Part {
        planned: plan.jobs.iter().map(|job| job.cell.label.id.clone()).collect(),
        shard: plan.shard.map(|shard| [shard.index, shard.count]),
        interrupted,
        strict: setting.options.strict,
        flags: setting.options.flags_that_choose_checks(),
        hashes: hashes(setting),
    })
}

/// These are of every cell, chosen or not, so that all parts of one run have the same.
fn hashes(setting: &Setting) -> IndexMap<String, String> {
    let plan = setting.plan;
    let mut hashes: IndexMap<String, String> = IndexMap::new();
    let commands = plan.jobs.iter().map(|job| &job.needs.command);
    // An interpreter may differ from node to node.
    let words = commands.flat_map(|command| {
        let has_interpreter = command.len() > 1 && !command[0].starts_with('.');
        &command[usize::from(has_interpreter)..]
    });
    for word in words.unique() {
        let Ok(path) = expand(word) else { continue };
        let mut found = code_hashes(word, &plan.document.folder().join(&path));
        // `merge` compares only the names that both parts have, and so would miss a new file.
        if path.ends_with(".py") && !found.is_empty() {
            let names = found.iter().map(|(name, _)| name).join("\n");
            let script = setting.redactor.text(word);
            found.push((format!("the list of Python files beside {script}"), names));
        }
        for (name, content) in found {
            // Files of two folders may have one name, once their paths are hidden.
            let hash = hashes.entry(setting.redactor.text(&name)).or_default();
            *hash = files::sha256(format!("{hash}{content}").as_bytes());
        }
    }
    let is_gated = plan.spec.golden.is_some() && !setting.options.bless;
    let golden = golden_path(plan).ok().filter(|_| is_gated);
    if let Some(sha256) = golden.and_then(|path| files::sha256_of_file(&path).ok()) {
        hashes.insert("the golden file".into(), sha256);
    }
    hashes
}
