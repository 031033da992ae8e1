//! The highest load that a server holds, from each process's own search. Start at [`Capacity`].

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MeasuredCell;
use crate::stats::{Estimate, Interval, mean};
use crate::text;
use crate::value::{Load, Process};

/// In requests a second, or in callers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub value: f64,
    pub ci95: Option<Interval>,
    /// Whether the top of the range held, so that the truth may be any higher.
    pub at_least: bool,
}

/// The logarithm of the processes' capacity. There is none unless each searched, and held a load.
pub fn logarithm(processes: &[Process]) -> Option<Estimate> {
    let ends = processes.iter().map(|process| {
        let traffic = process.traffic.as_deref()?;
        let (bracket, held) = (traffic.search?, traffic.search?.held?);
        let highest = match traffic.load {
            Load::Rate(_) => bracket.missed.unwrap_or(held),
            Load::Concurrency(_) => bracket.missed.map_or(held, |missed| missed - 1.0),
        };
        Some([held.ln(), highest.ln()])
    });
    let ends: Vec<Interval> = ends.collect::<Option<_>>()?;
    let middles = ends.iter().map(|[low, high]| low.midpoint(*high)).collect_vec();
    let reach = ends.iter().map(|[low, high]| (high - low) / 2.0).fold(0.0, f64::max);
    Some(Estimate::around(mean(&middles), &middles) + Estimate::within(reach))
}

impl MeasuredCell {
    /// Whether its processes searched for the load.
    pub fn has_searched(&self) -> bool {
        self.traffic().any(|traffic| traffic.search.is_some())
    }

    /// Whether any of them held the top of the range.
    pub fn has_held_the_top(&self) -> bool {
        self.traffic().filter_map(|traffic| traffic.search).any(|own| own.missed.is_none())
    }

    pub fn capacity(&self) -> Option<Capacity> {
        let (value, ci95) = logarithm(&self.processes)?.exp();
        Some(Capacity { value, ci95, at_least: self.has_held_the_top() })
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let value = text::number(self.value);
        match self.ci95 {
            _ if self.at_least => write!(f, "at least {value}"),
            Some(ends) => write!(f, "{value} ({})", text::interval(ends)),
            None => write!(f, "{value}"),
        }
    }
}
