//! `precision`: finds the speeds that are not yet known as well as the spec asks.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::report::{Cell, OpenDoubts, speedup, warnings};
use crate::run::measure::CellRun;
use crate::run::prepare::Plan;
use crate::stats::Interval;
use crate::value::Remark;

pub struct Shortfall {
    /// The id of the cell, and then that of the one it is compared with, if any.
    pub cells: Vec<String>,
    /// How far its interval reaches, as a share of the figure.
    reach: f64,
}

/// Every speed-up must be precise, and so must the mean latency of a cell that is in none.
pub fn shortfalls(plan: &Plan, cells: &[CellRun]) -> Vec<Shortfall> {
    let asked: HashMap<&str, f64> =
        cells.iter().filter_map(|cell| Some((cell.id(), cell.job.cell.run.precision?))).collect();
    if asked.is_empty() {
        return Vec::new();
    }
    let results = cells.iter().map(|cell| cell.to_cell(plan.task)).collect_vec();
    let measured = results.iter().filter_map(Cell::measured).collect_vec();
    let compared =
        speedup::Compared::among(&measured, &plan.spec.baseline, &OpenDoubts::among(&[]));
    let mut all = Vec::new();
    for comparison in [compared.rivals, compared.scaling].concat() {
        let reach = reach(comparison.speedup, comparison.ci95);
        all.push(Shortfall { cells: vec![comparison.cell, comparison.baseline], reach });
    }
    let compared: HashSet<String> = all.iter().flat_map(|figure| figure.cells.clone()).collect();
    for cell in measured.iter().filter(|cell| !compared.contains(&cell.label.id)) {
        let reach = reach(cell.latency_ms.mean, cell.latency_ms.ci95);
        all.push(Shortfall { cells: vec![cell.label.id.clone()], reach });
    }
    all.retain(|figure| {
        asked.get(figure.cells[0].as_str()).is_some_and(|&precision| figure.reach > precision)
    });
    all
}

/// Tells of each speed that the most rounds have left imprecise.
pub fn remarks(plan: &Plan, cells: &[CellRun]) -> Vec<String> {
    let shortfalls = shortfalls(plan, cells);
    warnings::gather(shortfalls.iter().map(|shortfall| {
        let percent = format!("{:.1}", 100.0 * shortfall.reach);
        (shortfall.cells[0].as_str(), Remark::Imprecise { percent })
    }))
}

fn reach(value: f64, interval: Option<Interval>) -> f64 {
    interval.map_or(f64::INFINITY, |[low, high]| (high / value - 1.0).max(1.0 - low / value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_precision_is_that_of_the_further_end() {
        let reaches = [Some([3.0, 4.5]), Some([3.5, 6.0]), None].map(|ends| reach(4.0, ends));

        assert_eq!(reaches, [0.25, 0.5, f64::INFINITY]);
    }
}
