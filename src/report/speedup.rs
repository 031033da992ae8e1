//! Which cells are compared for speed, and by how much they differ. Start at [`of`].

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Comparison, MeasuredCell, Summary};
use crate::stats::{Estimate, Latency};

/// The cells of one model at one value of each axis: one for each input.
pub type Row<'a> = Vec<&'a MeasuredCell>;

/// The logarithm of a cell's throughput, if that is above 0.
pub fn log_throughput(cell: &MeasuredCell) -> Option<Estimate> {
    let mut estimate = Estimate::mean_latency(&cell.samples()).ln();
    estimate.value = cell.throughput.ln();
    (cell.throughput > 0.0).then_some(estimate)
}

/// The logarithm of the geometric mean speed-up, over the inputs that both rows have.
pub fn of(row: &[&MeasuredCell], baseline: &[&MeasuredCell]) -> Option<Estimate> {
    let ratios = row.iter().filter_map(|cell| {
        let base = baseline.iter().find(|base| base.label.input == cell.label.input)?;
        Some(log_throughput(cell)? - log_throughput(base)?)
    });
    let ratios = ratios.collect_vec();
    let count = ratios.len() as f64;
    ratios.into_iter().reduce(|sum, ratio| sum + ratio).map(|sum| sum * count.recip())
}

/// Sorts cells into rows.
pub fn rows<'a>(cells: &[&'a MeasuredCell]) -> Vec<Row<'a>> {
    group(cells, |cell| format!("{:?}{:?}", cell.label.model, cell.label.axes))
}

/// The row with the greatest throughput.
pub fn fastest<'a, 'b>(rows: impl Iterator<Item = &'a Row<'b>>) -> Option<&'a Row<'b>> {
    rows.reduce(|best, row| {
        let is_faster = of(row, best).is_some_and(|ratio| ratio.value > 0.0);
        if is_faster { row } else { best }
    })
}

/// Each cell against each of the baseline's cells that it pairs with.
pub fn comparisons(cells: &[&MeasuredCell], baseline: &str) -> Vec<Comparison> {
    let (bases, others): (Row, Row) = cells.iter().partition(|cell| cell.label.model == baseline);
    others
        .into_iter()
        .cartesian_product(bases)
        .filter(|(cell, base)| cell.label.pairs_with(&base.label))
        .filter_map(|(cell, base)| compare(cell, base))
        .collect()
}

/// Of each cell's comparisons, the least flattering: that with the baseline's fastest cell.
pub fn least(comparisons: &[Comparison]) -> HashMap<&str, &Comparison> {
    comparisons
        .iter()
        .into_grouping_map_by(|comparison| comparison.cell.as_str())
        .min_by(|_, one, other| one.speedup.total_cmp(&other.speedup))
}

/// Each cell against the same work on its model's fewest threads.
pub fn scaling(cells: &[&MeasuredCell]) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for mut series in group(cells, |cell| cell.label.id_without_threads()) {
        series.sort_by_key(|cell| cell.label.threads());
        comparisons.extend(series[1..].iter().filter_map(|cell| compare(cell, series[0])));
    }
    comparisons
}

/// Each row's latency, and its speed-up over the baseline.
pub fn summary(cells: &[&MeasuredCell], baseline: &str) -> Vec<Summary> {
    let rows = rows(cells);
    let bases = rows.iter().filter(|row| row[0].label.model == baseline).collect_vec();
    rows.iter().map(|row| summarise(row, baseline, &bases)).collect()
}

fn summarise(row: &Row, baseline: &str, bases: &[&Row]) -> Summary {
    let label = &row[0].label;
    let ratio = if label.model == baseline {
        Some((1.0, None))
    } else {
        let partners = bases.iter().copied().filter(|base| rows_pair(row, base));
        fastest(partners).and_then(|base| of(row, base)).map(Estimate::exp)
    };
    Summary {
        model: label.model.clone(),
        axes: label.axes.clone(),
        latency_ms: latency(row),
        speedup: ratio.map(|(speedup, _)| speedup),
        ci95: ratio.and_then(|(_, interval)| interval),
        improvement_percent: ratio.map(|(speedup, _)| 100.0 * (1.0 - speedup.recip())),
    }
}

/// The latency of all of a row's calls together.
pub fn latency(row: &[&MeasuredCell]) -> Latency {
    Latency::of(&row.iter().map(|cell| cell.samples()).collect_vec())
}

fn rows_pair(row: &Row, other: &Row) -> bool {
    row.iter().cartesian_product(other).any(|(cell, other)| cell.label.pairs_with(&other.label))
}

fn compare(cell: &MeasuredCell, base: &MeasuredCell) -> Option<Comparison> {
    let (speedup, ci95) = of(&[cell], &[base])?.exp();
    Some(Comparison {
        cell: cell.label.id.clone(),
        baseline: base.label.id.clone(),
        speedup,
        ci95,
        unlike_machines: cell.ran_unlike(base),
    })
}

fn group<'a>(cells: &[&'a MeasuredCell], key: impl Fn(&MeasuredCell) -> String) -> Vec<Row<'a>> {
    let mut groups: IndexMap<String, Row> = IndexMap::new();
    for cell in cells {
        groups.entry(key(cell)).or_default().push(cell);
    }
    groups.into_values().collect()
}
