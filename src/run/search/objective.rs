//! The metric that `[choose]` seeks the best of. Start at [`Objective`].

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::check::metric::LimitMetric;
use crate::report::{MeasuredCell, speedup};
use crate::run::prepare::Plan;
use crate::stats::{Estimate, Interval, Latency, mean};
use crate::task::{AnyTask, Timing};
use crate::value::{Aspect, Better, Metric, Process};

/// Two candidates that are surely within this share of each other are a tie.
const TIE: f64 = 0.02;
/// One round shows that a candidate is behind if it is by this factor, and two if each is by the second.
const FAR_BEHIND: [f64; 2] = [2.0, 1.15];

pub struct Objective {
    pub name: String,
    pub metric: LimitMetric,
    pub better: Better,
    task: &'static dyn AnyTask,
}

/// How one candidate compares with another.
#[derive(Clone, Copy)]
pub struct Lead {
    /// Above 0 if it seems to be the better.
    pub gain: f64,
    pub is_clearly_behind: bool,
    /// Whether more rounds could still tell them apart by a margin that matters.
    pub is_open: bool,
}

impl Objective {
    pub fn of(plan: &Plan) -> Option<Self> {
        let (name, better) = plan.spec.choose.as_ref()?.goal()?;
        let metrics = plan.task.info().with_own(&plan.own_metrics).metrics();
        let metric = LimitMetric::parse(name, &metrics);
        Some(Self { name: name.into(), metric, better, task: plan.task })
    }

    pub fn is_speed(&self) -> bool {
        self.metric.about() == Aspect::Speed
    }

    pub fn quality(&self) -> Option<Metric> {
        match self.metric {
            LimitMetric::Quality(metric) | LimitMetric::Change(metric) => Some(metric),
            _ => None,
        }
    }

    /// A speed is the geometric mean over inputs, a size the greatest, and any other one input's.
    pub fn figure(
        &self,
        row: &[&MeasuredCell],
        baseline: &[&MeasuredCell],
    ) -> Option<(f64, Option<Interval>)> {
        let is_baseline =
            row.iter().map(|cell| &cell.label).eq(baseline.iter().map(|own| &own.label));
        match self.metric {
            LimitMetric::Speedup if is_baseline => Some((1.0, None)),
            LimitMetric::Speedup => Some(speedup::of(row, baseline)?.exp()),
            LimitMetric::Quality(Metric { name, .. }) => {
                let quality = row.iter().find_map(|cell| cell.quality.get(name))?;
                Some((quality.value, quality.ci95))
            }
            LimitMetric::Change(Metric { name, .. }) => {
                let cell = row.iter().find(|cell| cell.quality.contains_key(name))?;
                match cell.quality_changes.values().find_map(|changes| changes.get(name)) {
                    Some(change) => Some((change.change, change.ci95)),
                    None => {
                        baseline.iter().any(|own| own.label == cell.label).then_some((0.0, None))
                    }
                }
            }
            _ if self.is_speed() => {
                let of_inputs: Vec<Estimate> =
                    row.iter().map(|cell| self.log_speed(cell)).collect::<Option<_>>()?;
                let sum = of_inputs.into_iter().reduce(|sum, own| sum + own)?;
                Some((sum * (row.len() as f64).recip()).exp())
            }
            _ if self.metric.about() == Aspect::Memory => Some((
                row.iter().filter_map(|cell| cell.figure(&self.name)).reduce(f64::max)?,
                None,
            )),
            _ => Some((row.iter().find_map(|cell| cell.figure(&self.name))?, None)),
        }
    }

    /// How [`Self::figure`] joins several inputs' figures, if it can.
    pub fn joining(&self) -> Option<&'static str> {
        match self.metric.about() {
            Aspect::Speed => Some("geometric mean"),
            Aspect::Memory => Some("greatest"),
            Aspect::Answers => None,
        }
    }

    /// Refuses a figure that several inputs have, where nothing says how they are to be weighed.
    pub fn check_inputs(&self, row: &[&MeasuredCell]) -> Result<()> {
        let has_it = |cell: &&&MeasuredCell| self.figure(&[cell], &[cell]).is_some();
        let inputs = row.iter().filter(has_it).map(|cell| &cell.label.input).collect_vec();
        if self.joining().is_none() && inputs.len() > 1 {
            bail!(
                "[choose] seeks the best {}, and each of the inputs {} has its own\n\
                 help: make them one input, whose parts `by` can tell apart",
                self.name,
                inputs.iter().join(", ")
            );
        }
        Ok(())
    }

    fn log_speed(&self, cell: &MeasuredCell) -> Option<Estimate> {
        if self.name == Metric::CAPACITY.name {
            return crate::report::capacity::logarithm(&cell.processes);
        }
        let value = match self.metric {
            LimitMetric::Latency(figure) => figure.of(&cell.latency_ms),
            _ => cell.figure(&self.name)?,
        };
        let each = cell.processes.iter().map(|own| Some(self.of_process(cell, own)?.ln()));
        Some(Estimate::around(value.ln(), &each.collect::<Option<Vec<_>>>()?))
            .filter(|_| value > 0.0)
    }

    fn of_process(&self, cell: &MeasuredCell, process: &Process) -> Option<f64> {
        match self.metric {
            LimitMetric::Latency(figure) => {
                Some(figure.of(&Latency::of(&[vec![&process.samples_ms]])))
            }
            LimitMetric::Figure(Metric::LOAD) => Some(process.load_ms),
            LimitMetric::OfWorker(_) => process.metrics.get(&self.name).copied(),
            _ => {
                let rates = self.task.rates(&cell.output, Timing::of_one(process));
                rates.into_iter().find(|(metric, _)| metric.name == self.name).map(|(_, own)| own)
            }
        }
    }

    /// For a speed: by the rounds that both had.
    pub fn lead_in_speed(&self, row: &[&MeasuredCell], other: &[&MeasuredCell]) -> Option<Lead> {
        let rounds = row.first()?.processes.iter().map(|process| process.round);
        let gains = rounds.filter_map(|round| {
            let of_inputs = row.iter().zip(other).map(|(&cell, &other)| {
                let [own, others] = [cell, other]
                    .map(|cell| cell.processes.iter().find(|process| process.round == round));
                let ratio = match self.metric {
                    LimitMetric::Speedup => speedup::of_processes((cell, own?), (other, others?)),
                    _ => self.of_process(cell, own?)? / self.of_process(other, others?)?,
                };
                Some(self.better.gain(ratio.ln())).filter(|gain| gain.is_finite())
            });
            Some(mean(&of_inputs.collect::<Option<Vec<_>>>()?))
        });
        Lead::of_rounds(&gains.collect_vec())
    }

    /// For a figure that no further round would change.
    pub fn lead_in_value(&self, value: f64, other: f64) -> Lead {
        let gain = self.better.gain(value - other);
        Lead { gain, is_clearly_behind: gain < -TIE * other.abs(), is_open: false }
    }
}

impl Lead {
    /// Each of `gains` is the logarithm of one round's ratio.
    fn of_rounds(gains: &[f64]) -> Option<Self> {
        let best = gains.iter().copied().reduce(f64::max)?;
        let ends = Estimate::around(mean(gains), gains).interval();
        let is_clearly_behind = best < -FAR_BEHIND[usize::from(gains.len() > 1)].ln()
            || ends.is_some_and(|[_, high]| high < 0.0 && gains.len() > 2);
        let is_tie =
            gains.len() > 2 && ends.is_some_and(|ends| ends.iter().all(|end| end.abs() < TIE));
        Some(Self { gain: mean(gains), is_clearly_behind, is_open: !is_clearly_behind && !is_tie })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::metric::Metrics;
    use crate::report::examples;
    use crate::task;

    #[test]
    fn a_candidate_is_dropped_sooner_the_further_it_is_behind() {
        for (ratios, is_clearly_behind, is_open) in [
            (&[0.4][..], true, false),
            (&[0.7], false, true),
            (&[1.0, 1.0, 1.0], false, false),
            (&[1.0, 1.001], false, true),
            (&[0.7, 0.8], true, false),
            (&[0.7, 0.95], false, true),
            (&[0.95, 0.95], false, true),
            (&[0.95, 0.94, 0.95], true, false),
            (&[1.0, 1.001, 0.999], false, false),
            (&[0.9, 1.1, 1.0], false, true),
        ] {
            let lead =
                Lead::of_rounds(&ratios.iter().map(|own: &f64| own.ln()).collect_vec()).unwrap();

            assert_eq!(
                [lead.is_clearly_behind, lead.is_open],
                [is_clearly_behind, is_open],
                "{ratios:?}"
            );
        }
    }

    fn lowest(name: &str) -> Objective {
        let metric = LimitMetric::parse(name, &Metrics::example());
        Objective {
            name: name.into(),
            metric,
            better: Better::Lower,
            task: task::find("infer").unwrap(),
        }
    }

    #[test]
    fn over_inputs_a_speed_is_the_geometric_mean_and_a_size_the_greatest() {
        let cells = [2.0, 8.0].map(|ms| {
            let mut cell = examples::measured("a", &[ms, ms]);
            for process in &mut cell.processes {
                process.load_ms = ms;
                process.metrics.insert("own_ms".into(), ms);
            }
            for name in ["load_ms", "own_ms", "peak_rss_bytes", "loss"] {
                cell.metrics.insert(name.into(), (ms as u64).into());
            }
            cell
        });
        let row = cells.each_ref();

        for (name, expected, joining) in [
            ("mean", 4.0, Some("geometric mean")),
            ("load_ms", 4.0, Some("geometric mean")),
            ("own_ms", 4.0, Some("geometric mean")),
            ("peak_rss_bytes", 8.0, Some("greatest")),
            ("loss", 2.0, None),
        ] {
            let (value, _) = lowest(name).figure(&row, &row).unwrap();
            assert!((value - expected).abs() < 1e-9, "{name}: {value}");
            assert_eq!(lowest(name).joining(), joining);
        }
        assert_eq!(lowest("speedup").figure(&row, &row), Some((1.0, None)));
    }

    #[test]
    fn a_process_has_the_very_rate_that_is_sought() {
        let output = serde_json::json!({
            "documents": 2, "bytes": 9, "tokens": 5, "skipped": 0, "sha256": "", "lengths_sha256": "",
        });
        let output = serde_json::from_value(output).unwrap();
        let cell = MeasuredCell { output, ..examples::measured("a", &[1000.0]) };
        let objective =
            Objective { task: task::find("tokenize").unwrap(), ..lowest("tokens_per_s") };
        let objective = Objective { metric: LimitMetric::Throughput, ..objective };

        assert_eq!(objective.of_process(&cell, &cell.processes[0]), Some(5.0));
    }

    #[test]
    fn a_size_within_two_per_cent_is_a_tie() {
        let behind = [50.0, 101.0, 102.0, 103.0]
            .map(|size| lowest("model_bytes").lead_in_value(size, 100.0).is_clearly_behind);

        assert_eq!(behind, [false, false, false, true]);
    }
}
