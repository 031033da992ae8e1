//! Which cells are compared for speed, and by how much they differ. Start at [`of`].

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Cell, Comparison, Status, Summary};
use crate::stats::{Estimate, Latency};

/// The logarithm of a cell's throughput, if it has one.
pub fn log_throughput(cell: &Cell) -> Option<Estimate> {
    let throughput = cell.metrics.first()?.1.as_f64().filter(|&rate| rate > 0.0)?;
    let mut estimate = Estimate::mean_latency(&cell.samples()).ln();
    estimate.value = throughput.ln();
    Some(estimate)
}

/// The logarithm of the geometric mean speed-up, over the inputs that both rows have.
pub fn of(row: &[&Cell], baseline: &[&Cell]) -> Option<Estimate> {
    let ratios: Vec<Estimate> = row
        .iter()
        .filter_map(|cell| {
            let other = baseline.iter().find(|other| other.label.input == cell.label.input)?;
            Some(log_throughput(cell)? - log_throughput(other)?)
        })
        .collect();
    let count = ratios.len() as f64;
    ratios.into_iter().reduce(|sum, ratio| sum + ratio).map(|sum| sum * count.recip())
}

/// The measured cells of each model and axis value: a row has one for each input.
pub fn rows(cells: &[Cell]) -> Vec<Vec<&Cell>> {
    group(cells, |cell| format!("{:?}{:?}", cell.label.model, cell.label.axes))
}

pub fn fastest<'a, 'b>(rows: impl Iterator<Item = &'a Vec<&'b Cell>>) -> Option<&'a Vec<&'b Cell>> {
    rows.reduce(
        |best, row| if of(row, best).is_some_and(|ratio| ratio.value > 0.0) { row } else { best },
    )
}

pub fn comparisons(cells: &[Cell], baseline: &str) -> Vec<Comparison> {
    let (bases, others): (Vec<&Cell>, Vec<&Cell>) =
        cells.iter().partition(|cell| cell.label.model == baseline);
    let pairs = others.iter().flat_map(|cell| {
        bases
            .iter()
            .filter(|base| cell.label.pairs_with(&base.label))
            .map(move |base| (*cell, *base))
    });
    pairs.filter_map(compare).collect()
}

/// Of each cell's comparisons, the least flattering: that with the baseline's fastest cell.
pub fn least(comparisons: &[Comparison]) -> HashMap<&str, &Comparison> {
    let mut least: HashMap<&str, &Comparison> = HashMap::new();
    for comparison in comparisons {
        if least.get(comparison.cell.as_str()).is_none_or(|kept| comparison.speedup < kept.speedup)
        {
            least.insert(&comparison.cell, comparison);
        }
    }
    least
}

pub fn scaling(cells: &[Cell]) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for mut series in group(cells, |cell| cell.label.id_without_threads()) {
        series.sort_by_key(|cell| cell.label.threads());
        comparisons.extend(series[1..].iter().filter_map(|&cell| compare((cell, series[0]))));
    }
    comparisons
}

pub fn summary(cells: &[Cell], baseline: &str) -> Vec<Summary> {
    let rows = rows(cells);
    let bases: Vec<_> = rows.iter().filter(|row| row[0].label.model == baseline).collect();
    let summarise = |row: &Vec<&Cell>| {
        let label = &row[0].label;
        let partners = bases.iter().copied().filter(|base| {
            base.iter().any(|other| row.iter().any(|own| own.label.pairs_with(&other.label)))
        });
        let ratio = match label.model == baseline {
            true => Some((1.0, None)),
            false => fastest(partners).and_then(|base| of(row, base)).map(Estimate::exp),
        };
        Summary {
            model: label.model.clone(),
            axes: label.axes.clone(),
            latency_ms: Latency::of(&row.iter().map(|cell| cell.samples()).collect::<Vec<_>>()),
            speedup: ratio.map(|(speedup, _)| speedup),
            ci95: ratio.and_then(|(_, interval)| interval),
            improvement_percent: ratio.map(|(speedup, _)| 100.0 * (1.0 - speedup.recip())),
        }
    };
    rows.iter().map(summarise).collect()
}

fn compare((cell, base): (&Cell, &Cell)) -> Option<Comparison> {
    let (speedup, ci95) = of(&[cell], &[base])?.exp();
    Some(Comparison {
        cell: cell.label.id.clone(),
        baseline: base.label.id.clone(),
        speedup,
        ci95,
        unlike_machines: cell.ran_unlike(base),
    })
}

fn group(cells: &[Cell], key: impl Fn(&Cell) -> String) -> Vec<Vec<&Cell>> {
    let mut groups: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    for cell in cells.iter().filter(|cell| cell.status == Status::Ok) {
        groups.entry(key(cell)).or_default().push(cell);
    }
    groups.into_values().collect()
}
