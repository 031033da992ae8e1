//! `--bless`: makes a run's results the goldens, changing as little as it can.

use anyhow::Result;
use indexmap::IndexMap;

use super::outputs::{self, Entry};
use super::{Circumstances, Goldens};
use crate::check::{self, Evidence, Finding, generation::NEAR_TIE, short, speed};
use crate::files;
use crate::report::{Cell, Check, Status};
use crate::spec::GoldenCheck;
use crate::value::Output;

#[derive(Default)]
pub struct Blessing {
    /// What was written, a line for each change.
    pub changes: Vec<String>,
    /// A failed check for each cell that cannot be a golden.
    pub refusals: Vec<Check>,
    pub warnings: Vec<String>,
}

impl Goldens {
    pub fn bless(&mut self, evidence: &Evidence, run: &Circumstances) -> Result<Blessing> {
        let mut blessing = Blessing::default();
        let mut works: IndexMap<String, Vec<&Cell>> = IndexMap::new();
        for cell in run
            .labels(evidence)
            .map(|label| evidence.cells[label.id.as_str()])
            .filter(|cell| cell.status != Status::Skipped)
        {
            works.entry(cell.label.id_without_threads()).or_default().push(cell);
        }
        works.retain(|id, cells| {
            let refusal = self.refusal(cells, evidence, run);
            blessing.refusals.extend(refusal.iter().map(|why| {
                Finding::fail(format!("not blessed: {why}")).into_check("bless", id, None)
            }));
            refusal.is_none()
        });
        if self.has(GoldenCheck::Outputs) {
            self.bless_outputs(&works, evidence, run, &mut blessing)?;
        }
        self.bless_figures(works.values().flatten().copied(), evidence, run, &mut blessing)?;
        Ok(blessing)
    }

    /// Why the cells of one work, on their several thread counts, cannot be blessed.
    fn refusal(&self, cells: &[&Cell], evidence: &Evidence, run: &Circumstances) -> Option<String> {
        if let Some(failed) = cells.iter().find(|cell| cell.status == Status::Failed) {
            return Some(format!("{} failed", failed.label.id));
        }
        if let Some(astray) = cells.iter().find(|cell| run.is_astray(cell)) {
            return Some(format!(
                "{} ran on a machine unlike {}",
                astray.label.id,
                run.machine.platform()
            ));
        }
        let first = cells[0].output.as_ref().filter(|_| self.has(GoldenCheck::Outputs))?;
        cells.iter().enumerate().find_map(|(index, cell)| {
            if cell.deterministic == Some(false) {
                return Some(format!("{} is not deterministic", cell.label.id));
            }
            let finding = check::same_output(
                (first, evidence.load),
                (cell.output.as_ref()?, evidence.load),
                run.tolerance(cells[0]),
            );
            let fault = if index == 0 {
                "it could never pass".into()
            } else {
                format!("{} differs from {}", cell.label.id, cells[0].label.id)
            };
            (!finding.passed()).then(|| format!("{fault}: {}", finding.message))
        })
    }

    fn bless_outputs(
        &mut self,
        works: &IndexMap<String, Vec<&Cell>>,
        evidence: &Evidence,
        run: &Circumstances,
        blessing: &mut Blessing,
    ) -> Result<()> {
        let before = blessing.changes.len();
        for (id, cells) in works {
            let outputs: Vec<Output> =
                cells.iter().filter_map(|cell| cell.output.clone()).collect();
            let assets = run.assets(cells[0]);
            blessing.warnings.extend(near_tie(&outputs[0]).map(|tie| format!("{id}: {tie}")));
            let known = self.outputs.cells.get_mut(id).map(|entry| {
                (entry.compare(&self.path, &outputs, evidence, run.tolerance(cells[0])), entry)
            });
            let change = match known {
                Some((finding, entry)) if finding.passed() => {
                    if std::mem::replace(&mut entry.assets, assets.clone()) != *assets {
                        blessing.changes.push(format!(
                            "{id}: kept the output, and noted the new sha256 of its files"
                        ));
                    }
                    continue;
                }
                Some((finding, _)) => format!(
                    "replaced the output ({})",
                    finding
                        .message
                        .lines()
                        .next()
                        .unwrap_or("")
                        .chars()
                        .take(160)
                        .collect::<String>()
                ),
                None => "added the output".into(),
            };
            self.outputs.cells.insert(
                id.clone(),
                Entry::record(
                    &self.path,
                    cells[0],
                    &outputs[0],
                    assets,
                    run.machine,
                    evidence.load,
                )?,
            );
            blessing.changes.push(format!("{id}: {change}"));
        }
        if blessing.changes.len() > before {
            self.outputs.cells.sort_keys();
            files::write_atomically(&self.path, files::to_json(&self.outputs)?.as_bytes())?;
            blessing.changes.push(format!("wrote {}", self.path.display()));
            self.remove_unused_tensors();
        }
        Ok(())
    }

    /// Only once the new file is in place: until then the old one needs them.
    fn remove_unused_tensors(&self) {
        let used: std::collections::HashSet<&String> =
            self.outputs.cells.values().flat_map(Entry::files).collect();
        for file in
            std::fs::read_dir(outputs::tensor_folder(&self.path)).into_iter().flatten().flatten()
        {
            if file
                .file_name()
                .into_string()
                .is_ok_and(|name| outputs::is_ours(&name) && !used.contains(&name))
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn bless_figures<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a Cell>,
        evidence: &Evidence,
        run: &Circumstances,
        blessing: &mut Blessing,
    ) -> Result<()> {
        let before = blessing.changes.len();
        let figures: Vec<_> = self.figures(run).flat_map(|(_, figures)| figures).collect();
        let typical = |values: &[f64]| {
            speed::typical(values).map_or("none".into(), |estimate| short(estimate.exp().0))
        };
        for cell in cells.filter(|_| !figures.is_empty()) {
            let golden = self.platform.cells.entry(cell.label.id.clone()).or_default();
            for figure in &figures {
                let values = figure.measured(cell, evidence);
                if figure
                    .judge(golden, cell, evidence, run)
                    .map_or(!values.is_empty(), |finding| !finding.passed())
                {
                    let was = typical(&figure.blessed(golden).unwrap_or_default());
                    blessing.changes.push(format!(
                        "{}: {} was {was}, and is now {}",
                        cell.label.id,
                        figure.name(),
                        typical(&values)
                    ));
                    figure.store(golden, &values);
                }
            }
        }
        if blessing.changes.len() > before {
            self.platform.cells.sort_keys();
            files::write_atomically(
                &self.platform_path,
                files::to_json(&self.platform)?.as_bytes(),
            )?;
            blessing.changes.push(format!("wrote {}", self.platform_path.display()));
        }
        Ok(())
    }
}

fn near_tie(output: &Output) -> Option<String> {
    let Output::Generate(generation) = output else { return None };
    let (at, margin) =
        generation.margins.iter().enumerate().find(|(_, margin)| margin.0 < NEAR_TIE)?;
    Some(format!(
        "token {at} is a near tie (a margin of {}), so the output may fork there on another machine",
        short(margin.0)
    ))
}
