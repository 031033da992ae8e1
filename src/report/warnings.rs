//! What could make a reader draw a wrong conclusion from a cell's figures.

use indexmap::IndexMap;

use super::{Cell, Status};

/// Each warning once, naming the cells that it is about.
pub fn gather<'a>(warnings: impl IntoIterator<Item = (&'a str, String)>) -> Vec<String> {
    const NAMED: usize = 4;
    let mut cells: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (id, warning) in warnings {
        cells.entry(warning).or_default().push(id);
    }
    let line = |(warning, ids): (String, Vec<&str>)| match ids.split_at_checked(NAMED) {
        Some((named, rest @ [_, ..])) => {
            format!("{} and {} more: {warning}", named.join(", "), rest.len())
        }
        _ => format!("{}: {warning}", ids.join(", ")),
    };
    cells.into_iter().map(line).collect()
}

pub fn of_cell(cell: &Cell) -> Vec<String> {
    if cell.status != Status::Ok {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    if cell.deterministic == Some(false) {
        warnings.push("not deterministic: its processes gave different outputs".into());
    }
    if cell.oversubscribed {
        let cores = cell.processes.iter().filter_map(|process| process.cores).min().unwrap_or(1);
        warnings.push(format!(
            "more threads than the worker's usable cores ({cores}), so the figure shows contention; \
             under a launcher, ask for more, as with `srun --cpus-per-task`"
        ));
    } else if used_one_core(cell) {
        warnings
            .push("used about one core's CPU time, although it was given several threads".into());
    }
    warnings
}

fn used_one_core(cell: &Cell) -> bool {
    let wall: f64 = cell.processes.iter().flat_map(|process| &process.samples_ms).sum();
    let cpu: f64 = cell.processes.iter().map(|process| process.cpu_ms).sum();
    // The kernel counts other threads' time in ticks, so short cells cannot tell.
    cell.label.threads() > 1
        && wall > 50.0
        && cpu < 1.1 * wall
        && cell.metric("peak_device_bytes").is_none()
}
