//! By how much two cells' speeds differ. Start at [`of`].

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Comparison, MeasuredCell, OpenDoubts, Summary, capacity};
use crate::plan::{Pairing, Pairs, Reason};
use crate::stats::{self, Estimate, Latency};
use crate::value::{Aspect, DoubtName, Load, Metric, Process};

/// The cells of one model at one value of each axis: one for each input.
pub type Row<'a> = Vec<&'a MeasuredCell>;

/// A cell, and the rate by which it is compared with another.
#[derive(Clone, Copy)]
struct Rated<'a> {
    cell: &'a MeasuredCell,
    rate: f64,
}

impl<'a> Rated<'a> {
    fn by_throughput(cell: &'a MeasuredCell) -> Self {
        Self { cell, rate: cell.throughput }
    }

    fn by_items(cell: &'a MeasuredCell) -> Self {
        Self { cell, rate: cell.metric(Metric::ITEMS_PER_S).unwrap_or(cell.throughput) }
    }

    /// Rates both by their items or their throughput; or by characters, if one gives only text.
    fn pair(cells: [&'a MeasuredCell; 2]) -> [Self; 2] {
        let has_throughputs = cells.iter().all(|cell| !cell.throughput.is_nan());
        match cells.map(|cell| cell.metric(Metric::CHARACTERS_PER_S)) {
            [Some(one), Some(other)] if !has_throughputs => {
                [Self { cell: cells[0], rate: one }, Self { cell: cells[1], rate: other }]
            }
            _ => cells.map(Self::by_items),
        }
    }

    fn of_process(self, process: &Process) -> f64 {
        if let Some(traffic) = &process.traffic {
            return 1e3 * traffic.counted_tokens() / traffic.wall_ms;
        }
        let of_time = self.cell.latency_ms.mean / stats::mean(&process.samples_ms);
        let of_work = process.work_per_call.zip(Process::mean_work(&self.cell.processes));
        self.rate * of_time * of_work.map_or(1.0, |(own, of_all)| own / of_all)
    }

    fn log_rate(self) -> Option<Estimate> {
        let each = self.cell.processes.iter().map(|process| self.of_process(process));
        let seconds = each.map(f64::recip).collect_vec();
        let estimate = Estimate::around(self.rate.recip(), &seconds).ln() * -1.0;
        (self.rate > 0.0).then_some(estimate)
    }

    /// What a speed-up compares: the time for one unit of work.
    ///
    /// A server that keeps up with a `rate` has the throughput of that rate, however slow it is. So
    /// there it is the time for which its callers waited.
    fn seconds_for_one_unit(self, process: &Process) -> f64 {
        match &process.traffic {
            Some(traffic) if traffic.search.is_some() => {
                capacity::logarithm(std::slice::from_ref(process))
                    .map_or(f64::NAN, |own| (-own.value).exp())
            }
            Some(traffic) if matches!(traffic.load, Load::Rate(_)) => {
                process.samples_ms.iter().sum::<f64>() / 1e3 / traffic.counted_tokens()
            }
            _ => self.of_process(process).recip(),
        }
    }

    fn log_speed(self) -> Option<Estimate> {
        if self.cell.has_searched() {
            return capacity::logarithm(&self.cell.processes);
        }
        if !matches!(self.cell.load(), Some(Load::Rate(_))) {
            return self.log_rate();
        }
        let each =
            self.cell.processes.iter().map(|own| self.seconds_for_one_unit(own)).collect_vec();
        let mean = stats::mean(&each);
        mean.is_normal().then(|| Estimate::around(mean, &each).ln() * -1.0)
    }
}

/// One process's own throughput.
pub fn process_throughput(cell: &MeasuredCell, process: &Process) -> f64 {
    Rated::by_throughput(cell).of_process(process)
}

/// The logarithm of a cell's throughput, if that is above 0.
pub fn log_throughput(cell: &MeasuredCell) -> Option<Estimate> {
    Rated::by_throughput(cell).log_rate()
}

/// The same, but of its items where a call has several.
pub fn log_items_or_throughput(cell: &MeasuredCell) -> Option<Estimate> {
    Rated::by_items(cell).log_rate()
}

/// The logarithm of the geometric mean speed-up, over the inputs that both rows have.
///
/// Every speed-up within one run comes from here: in tables, in the headline and in checks.
pub fn of(row: &[&MeasuredCell], baseline: &[&MeasuredCell]) -> Option<Estimate> {
    let ratios = row.iter().filter_map(|cell| {
        let base = baseline.iter().find(|base| base.label.input == cell.label.input)?;
        within_rounds(cell, base).or_else(|| between_runs(cell, base))
    });
    let ratios = ratios.collect_vec();
    let count = ratios.len() as f64;
    ratios.into_iter().reduce(|sum, ratio| sum + ratio).map(|sum| sum * count.recip())
}

/// The speed-up of one cell's process over another's.
pub fn of_processes(
    (cell, own): (&MeasuredCell, &Process),
    (base, other): (&MeasuredCell, &Process),
) -> f64 {
    let [cell, base] = Rated::pair([cell, base]);
    base.seconds_for_one_unit(other) / cell.seconds_for_one_unit(own)
}

/// The logarithm of a speed-up between cells that were not measured together.
pub fn between_runs(cell: &MeasuredCell, base: &MeasuredCell) -> Option<Estimate> {
    if cell.has_searched() != base.has_searched() {
        return None;
    }
    let [cell, base] = Rated::pair([cell, base]);
    Some(cell.log_speed()? - base.log_speed()?)
}

/// The same for cells of one group, from the rounds that both had.
///
/// Nothing is trimmed. The machine's noise meets both sides of a round, so a round in which only
/// one side is slow is probably that model's own doing, and its users would meet it too.
fn within_rounds(cell: &MeasuredCell, base: &MeasuredCell) -> Option<Estimate> {
    // A search for a load is one long turn, so its rounds share no luck.
    if cell.group.is_none()
        || cell.group != base.group
        || cell.has_searched()
        || base.has_searched()
    {
        return None;
    }
    let [own, of_base] = Rated::pair([cell, base]);
    let rounds = cell.processes.iter().filter_map(|process| {
        let partner = base.processes.iter().find(|other| other.round == process.round)?;
        Some([of_base.seconds_for_one_unit(partner), own.seconds_for_one_unit(process)])
    });
    let rounds = rounds.filter(|times| times.iter().all(|time| time.is_normal())).collect_vec();
    // One shared round gives no interval, where the rounds that each had alone may.
    let needed = cell.processes.len().min(base.processes.len()).clamp(1, 2);
    (rounds.len() >= needed).then(|| Estimate::log_ratio_of_means(&rounds))
}

/// Sorts the working tree's cells into rows.
pub fn rows<'a>(cells: &[&'a MeasuredCell]) -> Vec<Row<'a>> {
    let mut rows: IndexMap<String, Row> = IndexMap::new();
    for cell in cells.iter().filter(|cell| !cell.label.is_older()) {
        rows.entry(format!("{:?}{:?}", cell.label.model, cell.label.axes)).or_default().push(cell);
    }
    rows.into_values().collect()
}

/// The row with the greatest throughput.
pub fn fastest<'a, 'b>(rows: impl Iterator<Item = &'a Row<'b>>) -> Option<&'a Row<'b>> {
    rows.reduce(|best, row| {
        let is_faster = of(row, best).is_some_and(|ratio| ratio.value > 0.0);
        if is_faster { row } else { best }
    })
}

/// The speed-up of each pair of cells that both have figures.
pub struct Compared {
    /// Each cell against its older revision, and against each of the baseline's that it pairs with.
    pub rivals: Vec<Comparison>,
    /// Each cell against the same work on its model's fewest threads.
    pub scaling: Vec<Comparison>,
}

impl Compared {
    pub fn among(cells: &[&MeasuredCell], baseline: &str, open: &OpenDoubts) -> Self {
        let by_id: HashMap<_, _> = cells.iter().map(|&cell| (&cell.label.id, cell)).collect();
        let pairs =
            Pairs::among(&cells.iter().map(|cell| &cell.label).collect_vec(), baseline, &[]);
        let of_pair = |pair: Pairing| compare(by_id[&pair.cell.id], by_id[&pair.against.id], open);
        Self {
            rivals: pairs.of_rivals().filter_map(of_pair).collect(),
            scaling: pairs.because(Reason::Threads).filter_map(of_pair).collect(),
        }
    }
}

/// Of each cell's comparisons, the least flattering: that with the baseline's fastest cell.
pub fn least<'a>(
    comparisons: impl IntoIterator<Item = &'a Comparison>,
) -> HashMap<&'a str, &'a Comparison> {
    comparisons
        .into_iter()
        .into_grouping_map_by(|comparison| comparison.cell.as_str())
        .min_by(|_, one, other| one.speedup.total_cmp(&other.speedup))
}

/// Each row's latency, and its speed-up over the baseline.
pub fn summary(cells: &[&MeasuredCell], baseline: &str, open: &OpenDoubts) -> Vec<Summary> {
    let rows = rows(cells);
    let bases = rows.iter().filter(|row| row[0].label.model == baseline).collect_vec();
    rows.iter().map(|row| summarise(row, baseline, &bases, open)).collect()
}

fn summarise(row: &Row, baseline: &str, bases: &[&Row], open: &OpenDoubts) -> Summary {
    let label = &row[0].label;
    let mut compared = row.clone();
    let ratio = if label.model == baseline {
        Some((1.0, None))
    } else {
        let partners = bases.iter().copied().filter(|base| rows_pair(row, base));
        let base = fastest(partners);
        compared.extend(base.into_iter().flatten());
        base.and_then(|base| of(row, base)).map(Estimate::exp)
    };
    Summary {
        model: label.model.clone(),
        axes: label.axes.clone(),
        latency_ms: latency(row),
        speedup: ratio.map(|(speedup, _)| speedup),
        ci95: ratio.and_then(|(_, interval)| interval),
        doubts: doubts_on(&compared, open),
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

fn doubts_on(cells: &[&MeasuredCell], open: &OpenDoubts) -> Vec<DoubtName> {
    let ids = cells.iter().map(|cell| cell.label.id.as_str()).collect_vec();
    open.on(&ids, Aspect::Speed).iter().map(|doubt| doubt.name).collect()
}

fn compare(cell: &MeasuredCell, base: &MeasuredCell, open: &OpenDoubts) -> Option<Comparison> {
    let (speedup, ci95) = of(&[cell], &[base])?.exp();
    Some(Comparison {
        cell: cell.label.id.clone(),
        baseline: base.label.id.clone(),
        speedup,
        ci95,
        doubts: doubts_on(&[cell, base], open),
        paired: within_rounds(cell, base).is_some(),
        unlike_machines: cell.ran_unlike(base),
        quality: cell.quality_changes.get(&base.label.id).cloned().unwrap_or_default(),
    })
}
