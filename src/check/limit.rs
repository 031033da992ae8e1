//! `[[limit]]`: budgets on a cell's figures. Start at [`Gate`].

use itertools::Itertools;
use serde_json::{Value, json};

use super::base::BY_OLDER_RULES;
use super::metric::{LatencyFigure, LimitMetric, Metrics};
use super::speed::{self, Band, Figure};
use super::{Evidence, quality, requests};
use crate::plan::Reason;
use crate::report::{Check, CheckKind, Finding, MeasuredCell, Subject, Verdict, capacity, speedup};
use crate::spec::{Key, Limit, Problem};
use crate::stats::{Estimate, Latency};
use crate::text::short;
use crate::value::{Aspect, Better, Label, Metric, MetricKind, Process, Traffic};

/// Nobody ships a model that has lost this share, so a bound beyond it was meant as points.
const MOST_LOSS: f64 = 0.2;

/// A limit, with its metric parsed.
#[derive(Clone)]
pub struct Gate {
    pub keys: Limit,
    pub metric: LimitMetric,
    /// Whether only the older revision's spec has it, under `--base`.
    pub is_older: bool,
    /// A try of a search gets 1 ÷ this of the chance of a wrong pass on quality. A plain run has 1.
    pub shares: usize,
}

impl Gate {
    pub fn new(keys: &Limit, metrics: &Metrics) -> Self {
        let metric = LimitMetric::parse(&keys.metric, metrics);
        Self { keys: keys.clone(), metric, is_older: false, shares: 1 }
    }

    /// The same limit, as one that a change has removed or altered.
    pub fn of_older_revision(self) -> Self {
        Self { is_older: true, ..self }
    }

    fn compares(&self) -> bool {
        matches!(self.metric, LimitMetric::Speedup | LimitMetric::Change(_))
    }

    /// Whether its figure says how a cell stands to another.
    pub fn needs_baseline(&self) -> bool {
        self.compares()
            || matches!(
                self.metric,
                LimitMetric::Quality(Metric { kind: MetricKind::Agreement, .. })
            )
    }

    /// By what share of the bound a finding's estimate is outside. It is 0 for one that is inside.
    pub fn miss(&self, finding: &Finding) -> f64 {
        let Band { min, max, .. } = self.band();
        match finding.actual.as_f64() {
            Some(value) if self.band().contains(value) => 0.0,
            Some(value) => {
                (value - value.clamp(min, max)).abs() / value.clamp(min, max).abs().max(1e-9)
            }
            None if finding.verdict == Verdict::Fail => f64::INFINITY,
            None => 0.0,
        }
    }

    /// The worker's own figure of its answers, if this process has one that is out of bounds.
    pub fn broken_by(&self, process: &Process) -> Option<f64> {
        let value = *process.metrics.get(&self.keys.metric)?;
        (self.metric.about() == Aspect::Answers && !self.band().contains(value)).then_some(value)
    }

    pub(super) fn band(&self) -> Band {
        Band {
            min: self.keys.min.unwrap_or(f64::NEG_INFINITY),
            max: self.keys.max.unwrap_or(f64::INFINITY),
            includes_max: true,
        }
    }

    /// For a limit on a change: by how much a model may get worse.
    pub(super) fn allowed_loss(&self, better: Better) -> f64 {
        let Band { min, max, .. } = self.band();
        if better == Better::Higher { -min } else { max }
    }

    /// Its bounds in words.
    pub(super) fn bounds(&self) -> String {
        let min = self.keys.min.map(|min| format!("at least {min}"));
        let max = self.keys.max.map(|max| format!("at most {max}"));
        min.into_iter().chain(max).join(" and ")
    }

    fn expected(&self) -> Value {
        match (self.keys.min, self.keys.max) {
            (Some(min), Some(max)) => json!([min, max]),
            (min, max) => json!(min.or(max)),
        }
    }

    /// Refuses bounds that would let any model pass. The limit was written at `home`.
    pub fn check_bounds(&self, home: &Key) -> Result<(), Problem> {
        let name = &self.keys.metric;
        if self.keys.against.is_some() && !self.compares() {
            let problem = home.join("against").problem(format!("{name} compares no two cells"));
            return Err(problem.help("use `speedup`, or a change such as `top1_change`"));
        }
        let Band { min, max, .. } = self.band();
        let [least, most] = self.metric.range();
        let key = home.join(if self.keys.min.is_some() { "min" } else { "max" });
        if min <= least && most <= max {
            let message = format!("{name} is always {}, so the limit cannot fail", self.bounds());
            return Err(key.problem(message).help(if most.is_finite() {
                "write it as a share, in which one point is 0.01"
            } else {
                "give a bound that a worse model would break; where less is better, that is `max`"
            }));
        }
        if let LimitMetric::Change(metric) = self.metric
            && self.allowed_loss(metric.better) == f64::INFINITY
        {
            let (worse, bound) = match metric.better {
                Better::Higher => ("smaller", "min"),
                Better::Lower => ("greater", "max"),
            };
            let problem =
                key.problem(format!("a worse model has a {worse} {name}, so it would pass"));
            return Err(problem.help(format!("bound it with `{bound}`")));
        }
        // An error rate has no top, so the rule above lets one that was written in per cent through.
        if let LimitMetric::Quality(Metric { better: Better::Lower, .. }) = self.metric
            && most.is_finite()
            && self.keys.max.is_some_and(|max| max >= 1.0)
        {
            let message = format!("a model that says nothing has a {name} of 1, so it would pass");
            let problem = home.join("max").problem(message);
            return Err(problem.help("write it as a share, in which one point is 0.01"));
        }
        if let LimitMetric::Change(metric) = self.metric
            && most.is_finite()
        {
            let loss = self.allowed_loss(metric.better);
            if loss > MOST_LOSS {
                let points = short(100.0 * loss);
                let problem = key.problem(format!("this allows {name} a loss of {points} points"));
                return Err(problem.help(format!(
                    "one point is 0.01; if so great a loss is meant, put the limit on {} itself",
                    metric.name
                )));
            }
        }
        Ok(())
    }

    /// One check for each cell of this run that it applies to.
    pub fn checks(&self, evidence: &Evidence) -> Vec<Check> {
        if self.keys.is_against_base() && !evidence.labels.iter().any(|label| label.is_older()) {
            return Vec::new();
        }
        let targets = self.targets(evidence);
        if targets.is_empty() {
            return vec![self.nothing_to_check()];
        }
        // A speed-up over a cell of another shard is left to `runner merge`.
        let made_here = targets.into_iter().filter(|(label, base)| {
            evidence.has(label) && !base.is_some_and(|base| evidence.is_in_another_shard(base))
        });
        made_here.map(|(label, base)| self.check(label, base, evidence)).collect()
    }

    /// Fails if it selects no cell of the spec.
    pub fn check_targets(&self, evidence: &Evidence) -> Option<Check> {
        let selects_none = !evidence.current().any(|label| label.matches(&self.keys.selector));
        selects_none.then(|| self.nothing_to_check())
    }

    fn nothing_to_check(&self) -> Check {
        let message = format!(
            "no cell that matches {} has a {}, so there was nothing to check",
            json!(self.keys.selector),
            self.keys.metric
        );
        Finding::fail(message).into_check(self.kind(None), Subject::Run)
    }

    /// The check of one cell, against `base` if it compares two.
    pub fn check(&self, label: &Label, base: Option<&Label>, evidence: &Evidence) -> Check {
        let base = base.filter(|_| self.compares());
        let finding = self.judge(label, base, evidence).unwrap_or_else(|lack| lack);
        let prefix = if self.is_older { BY_OLDER_RULES } else { "" };
        let finding = Finding { expected: self.expected(), ..finding.prefixed(prefix) };
        finding.into_check(self.kind(base), Subject::cell(label))
    }

    /// Where the baseline is a candidate itself: fails if the limit asks for more than it is.
    pub fn check_baseline(&self, label: &Label) -> Option<Check> {
        let value = match self.metric {
            LimitMetric::Speedup => 1.0,
            LimitMetric::Change(_) => 0.0,
            _ => return None,
        };
        let message = format!(
            "{} is {value} for the baseline, and must be {}",
            self.keys.metric,
            self.bounds()
        );
        let finding = Finding::fail(message).values(self.expected(), value);
        (!self.band().contains(value))
            .then(|| finding.into_check(self.kind(None), Subject::cell(label)))
    }

    fn kind(&self, base: Option<&Label>) -> CheckKind {
        CheckKind::Limit {
            metric: Some(self.keys.metric.clone()),
            about: Some(self.metric.about()),
            baseline: base.map(|base| base.id.clone()),
        }
    }

    /// The cells of the spec that it applies to, each with the other if it compares two.
    fn targets<'a>(&self, evidence: &Evidence<'a>) -> Vec<(&'a Label, Option<&'a Label>)> {
        let compares = self.compares();
        let reason = if self.keys.is_against_base() { Reason::Revision } else { Reason::Baseline };
        let mut targets = Vec::new();
        for label in evidence.current().filter(|label| label.matches(&self.keys.selector)) {
            let needs_baseline = reason == Reason::Baseline && self.needs_baseline();
            if needs_baseline && label.model == evidence.baseline {
                continue;
            }
            let mut bases = evidence.pairs.against(label, reason);
            if bases.is_empty()
                && reason == Reason::Revision
                && self.metric.about() == Aspect::Answers
            {
                bases = evidence.pairs.against(label, Reason::NewThreads);
            }
            match bases {
                [_, ..] if compares => {
                    targets.extend(bases.iter().map(|&base| (label, Some(base))));
                }
                _ => targets.push((label, None)),
            }
        }
        targets
    }

    fn judge(
        &self,
        label: &Label,
        base: Option<&Label>,
        evidence: &Evidence,
    ) -> Result<Finding, Finding> {
        let Some(base) = base else {
            if self.keys.is_against_base() {
                return Err(Finding::skipped("the older revision has no such cell"));
            }
            return self.judge_alone(evidence.measured(label)?, evidence);
        };
        let [cell, base] = evidence.both_measured(label, base)?;
        if self.keys.metric == LimitMetric::CAPACITY_RATIO
            && !(cell.has_searched() && base.has_searched())
        {
            return Err(Finding::fail(
                "both need a capacity\nhelp: give `rate` or `concurrency` a `search`",
            ));
        }
        let LimitMetric::Change(metric @ Metric { name, .. }) = self.metric else {
            self.refuse_slice(label)?;
            return Ok(judge_speedup(cell, base, self.band(), &self.bounds()));
        };
        let id = &base.label.id;
        match cell.quality_changes.get(id).and_then(|changes| changes.get(name)) {
            Some(change) => Ok(quality::judge_change(change, &metric, self, label)),
            None if self.keys.is_against_base() && base.quality.contains_key(name) => {
                Ok(quality::judge_against_older(&metric, &base.quality[name], None))
            }
            None => Err(Finding::fail(format!(
                "it and {id} have no {name} on the same items, from the same run"
            ))),
        }
    }

    /// For a metric that is not scored item by item.
    fn refuse_slice(&self, cell: &Label) -> Result<(), Finding> {
        if self.keys.slice(cell).is_none() {
            return Ok(());
        }
        Err(Finding::fail(format!(
            "{} has no slices\nhelp: a `slice` needs a scored metric, and `by` on the input",
            self.keys.metric
        )))
    }

    fn judge_alone(&self, cell: &MeasuredCell, evidence: &Evidence) -> Result<Finding, Finding> {
        let name = &self.keys.metric;
        if let Some(own) = cell.quality.get(name) {
            return Ok(quality::judge(own, self, &cell.label));
        }
        self.refuse_slice(&cell.label)?;
        if cell.lacks_answers_for(name) {
            let answered = cell.total(Traffic::answered);
            let message =
                format!("{answered} answered requests are too few for {name}: raise `timed`");
            return Err(Finding { wants_rounds: true, ..Finding::inconclusive(message) });
        }
        let bounds = self.bounds();
        if let Some(share) = cell.share(name) {
            return Ok(requests::judge_share(name, &share, cell.looks, self.band(), &bounds));
        }
        match self.read(cell, evidence) {
            Some(Reading::Noisy(figure)) => {
                Ok(speed::finding(name, figure, self.band(), &bounds, cell.processes.len()))
            }
            Some(Reading::Exact(value)) => {
                let mut message = format!("{name} is {}, and must be {bounds}", short(value));
                if cell.processes[0].metrics.contains_key(name) {
                    message += "; that is the worker's own figure, of its timed calls alone";
                }
                Ok(Finding::judged(self.band().contains(value), message).values((), value))
            }
            None => Err(Finding::fail(format!("the cell has no {name}"))),
        }
    }

    fn read(&self, cell: &MeasuredCell, evidence: &Evidence) -> Option<Reading> {
        let reading = match self.metric {
            // The baseline has no cell on this work.
            LimitMetric::Speedup | LimitMetric::Change(_) => return None,
            LimitMetric::Throughput => {
                Reading::Noisy(Figure::from_logarithm(speedup::log_throughput(cell)?, cell.looks))
            }
            LimitMetric::Latency(figure) => read_latency(cell, figure),
            LimitMetric::Figure(Metric::CAPACITY) => {
                let mut figure =
                    Figure::from_logarithm(capacity::logarithm(&cell.processes)?, cell.looks);
                if cell.has_held_the_top() {
                    figure.deciding = figure.deciding.map(|[low, _]| [low, f64::INFINITY]);
                }
                Reading::Noisy(figure)
            }
            LimitMetric::Figure(metric) if metric == Metric::LOAD => {
                let each = cell.processes.iter().map(|process| process.load_ms);
                with_spread(cell.metric(metric)?, each, cell.looks)
            }
            LimitMetric::Figure(metric) if metric.kind == MetricKind::Speed => {
                let rates =
                    cell.processes.iter().flat_map(|process| (evidence.rates)(cell, process));
                let each = rates.filter(|(rate, _)| *rate == metric).map(|(_, value)| value);
                with_spread(cell.metric(metric)?, each, cell.looks)
            }
            // Where nothing is scored, a worker may report a figure under a quality's name.
            LimitMetric::Quality(_) | LimitMetric::OfWorker(Aspect::Answers) => {
                // The report has the median, which would hide a process that went wrong.
                match cell.processes.iter().find_map(|process| self.broken_by(process)) {
                    Some(value) => Reading::Exact(value),
                    None => Reading::Exact(cell.figure(&self.keys.metric)?),
                }
            }
            LimitMetric::Figure(_) | LimitMetric::OfWorker(_) => {
                Reading::Exact(cell.figure(&self.keys.metric)?)
            }
        };
        Some(reading)
    }
}

/// The figure that a limit names.
enum Reading {
    /// It varies from process to process.
    Noisy(Figure),
    /// An extreme, a size, a property of the output or a worker's own figure.
    Exact(f64),
}

/// Holds a cell's speed-up over `base` against a band, which `bounds` puts in words.
pub fn judge_speedup(
    cell: &MeasuredCell,
    base: &MeasuredCell,
    band: Band,
    bounds: &str,
) -> Finding {
    let metric =
        if cell.has_searched() { LimitMetric::CAPACITY_RATIO } else { LimitMetric::SPEEDUP };
    let name = format!("{metric} over {}", base.label.id);
    let Some(ratio) = speedup::of(&[cell], &[base]) else {
        return Finding::fail(format!("the cell has no {name}"));
    };
    let figure = Figure::from_logarithm(ratio, cell.looks.max(base.looks));
    let rounds = cell.processes.len().min(base.processes.len());
    speed::finding(&name, figure, band, bounds, rounds).values(band.min, figure.value)
}

fn read_latency(cell: &MeasuredCell, figure: LatencyFigure) -> Reading {
    let latency = &cell.latency_ms;
    match figure {
        LatencyFigure::Mean => Reading::Noisy(Figure {
            value: latency.mean,
            ci95: latency.ci95,
            deciding: Estimate::mean_latency(&cell.samples()).interval_after(cell.looks),
        }),
        LatencyFigure::Median | LatencyFigure::P95 | LatencyFigure::P99 => {
            let each = cell.samples().into_iter().map(|own| figure.of(&Latency::of(&[vec![own]])));
            with_spread(figure.of(latency), each, cell.looks)
        }
        LatencyFigure::Min | LatencyFigure::Max | LatencyFigure::Stddev => {
            Reading::Exact(figure.of(latency))
        }
    }
}

/// Gives a figure of all processes together the spread of each one's own, where they have one.
fn with_spread(value: f64, of_processes: impl Iterator<Item = f64>, looks: usize) -> Reading {
    let logarithms = of_processes.map(f64::ln).collect_vec();
    if logarithms.is_empty() || logarithms.iter().any(|logarithm| !logarithm.is_finite()) {
        return Reading::Exact(value);
    }
    let figure = Figure::from_logarithm(Estimate::around(value.ln(), &logarithms), looks);
    Reading::Noisy(Figure { value, ..figure })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Cell, examples};

    fn is_refused(metric: &str, min: Option<f64>, max: Option<f64>) -> bool {
        let keys = Limit { metric: metric.into(), min, max, ..Limit::default() };
        Gate::new(&keys, &Metrics::example()).check_bounds(&Key::of(&["limit"])).is_err()
    }

    #[test]
    fn a_limit_that_cannot_fail_is_refused() {
        for metric in ["speedup", "fps", "p95", "peak_rss_bytes", "top1"] {
            assert!(is_refused(metric, Some(0.0), None), "{metric}");
            assert!(!is_refused(metric, Some(0.5), None), "{metric}");
        }
        assert!(is_refused("top1", None, Some(90.0)));
        assert!(!is_refused("fps", Some(0.0), Some(90.0)));
        assert!(!is_refused("loss", Some(0.0), None));
    }

    #[test]
    fn a_limit_that_a_ruined_model_would_meet_is_refused() {
        assert!(is_refused("top1_change", None, Some(0.01)));
        assert!(is_refused("wer_change", Some(-0.01), None));
        assert!(!is_refused("wer_change", None, Some(0.01)));
        assert_eq!(
            [10.0, 1.0, 0.1].map(|max| is_refused("wer", None, Some(max))),
            [true, true, false]
        );
    }

    #[test]
    fn a_change_that_was_written_in_points_is_refused() {
        let losses = [-5.0, -1.0, -0.5, -0.25, -0.2, -0.01, 0.0];
        let refused = losses.map(|min| is_refused("top1_change", Some(min), None));

        assert_eq!(refused, [true, true, true, true, false, false, false]);
        assert!(is_refused("top1_change", Some(-0.5), Some(0.1)));
        let refusal = gate("top1_change", -0.5).check_bounds(&Key::of(&["limit"]));
        assert!(format!("{refusal:?}").contains("a loss of 50 points"));
    }

    fn gate(metric: &str, min: f64) -> Gate {
        let keys = Limit { metric: metric.into(), min: Some(min), ..Limit::default() };
        Gate::new(&keys, &Metrics::example())
    }

    fn judged(gate: &Gate, cells: Vec<MeasuredCell>) -> Vec<Finding> {
        let cells = examples::report(cells).cells;
        let rates = |_: &MeasuredCell, process: &Process| {
            let ms = process.samples_ms[0];
            vec![(Metric::CHARACTERS_PER_S, ms), (Metric::MODEL_SIZE, ms), (Metric::LOAD, 1.0)]
        };
        let labels = cells.iter().map(Cell::label).collect();
        let checks = gate.checks(&Evidence::new(labels, &cells, "a", &[], &rates));
        checks.into_iter().map(|check| check.finding).collect()
    }

    #[test]
    fn a_rate_has_the_spread_of_its_own_processes_and_a_size_has_none() {
        let mut cell = examples::measured("a", &[5.0, 20.0]);
        cell.processes.iter_mut().for_each(|process| process.load_ms = 10.0);
        let rate = Metric::CHARACTERS_PER_S;
        cell.metrics.insert(rate.name.into(), 10.into());
        cell.model_bytes = Some(10);

        let verdicts = [rate, Metric::MODEL_SIZE].map(|metric| {
            let gate = Gate { metric: LimitMetric::Figure(metric), ..gate(metric.name, 9.0) };
            judged(&gate, vec![cell.clone()])[0].verdict
        });

        assert_eq!(verdicts, [Verdict::Inconclusive, Verdict::Pass]);
    }

    #[test]
    fn a_limit_on_one_cell_is_made_once_however_many_it_could_be_compared_with() {
        let on_threads = |model, threads: usize, is_pinned| MeasuredCell {
            label: Label::new(model, "x", [("threads".into(), threads.into())].into(), is_pinned),
            ..examples::measured(model, &[2.0, 2.0])
        };
        let cells =
            vec![on_threads("a", 1, false), on_threads("a", 2, false), on_threads("b", 4, true)];

        let findings = judged(&gate("mean", 1.0), cells);

        assert_eq!(findings.len(), 3);
        assert!(findings[0].message.ends_with("must be at least 1"));
    }

    #[test]
    fn a_ratio_of_capacities_needs_one_on_both_sides() {
        let mut cells = ["a", "b"].map(|model| examples::measured(model, &[1.0, 1.0]));
        let message = |cells: &[MeasuredCell]| {
            judged(&gate(LimitMetric::CAPACITY_RATIO, 0.5), cells.into())[0].message.clone()
        };

        assert!(message(&cells).starts_with("both need a capacity"));
        cells[0] = examples::served(json!({ "search": { "held": 1, "missed": 2 } }));
        assert!(message(&cells).starts_with("both need a capacity"));
    }

    #[test]
    fn too_few_requests_for_a_percentile_ask_for_more_rounds() {
        let cell = examples::served(json!({ "new_tokens": [1] }));

        let finding = &judged(&gate("ttft_p99_ms", 1.0), vec![cell])[0];

        assert!(finding.wants_rounds, "{}", finding.message);
    }

    #[test]
    fn a_miss_is_a_share_of_the_bound_and_a_failure_with_no_figure_is_the_widest() {
        let findings = [
            Finding::fail("").values((), 3.0),
            Finding::pass("").values((), 5.0),
            Finding::pass("").values((), 4.0 - 1e-13),
            Finding::fail(""),
            Finding::inconclusive(""),
        ];

        let misses = findings.map(|finding| gate("speedup", 4.0).miss(&finding));

        assert_eq!(misses, [0.25, 0.0, 0.0, f64::INFINITY, 0.0]);
    }

    #[test]
    fn the_baseline_has_a_speed_up_of_one_and_no_change() {
        let limits = [
            ("speedup", 1.1),
            ("speedup", 1.0),
            ("top1_change", 0.01),
            ("top1_change", 0.0),
            ("fps", 9.0),
        ];

        let fails = limits.map(|(metric, min)| {
            let check = gate(metric, min).check_baseline(&examples::label("a"));
            check.is_some_and(|check| !check.finding.passed())
        });

        assert_eq!(fails, [true, false, true, false, false]);
    }

    #[test]
    fn only_a_workers_figure_of_its_answers_must_hold_in_each_process() {
        let broken = [("score", 1.0), ("score", 3.0), ("own_ms", 1.0)].map(|(name, value)| {
            let process = Process { metrics: [(name.into(), value)].into(), ..Process::default() };
            gate(name, 2.0).broken_by(&process)
        });

        assert_eq!(broken, [Some(1.0), None, None]);
    }

    #[test]
    fn a_figure_has_a_spread_only_if_every_process_gives_a_positive_one() {
        let is_noisy = [&[1.0, 2.0][..], &[1.0, 0.0], &[]]
            .map(|each| matches!(with_spread(1.0, each.iter().copied(), 1), Reading::Noisy(_)));

        assert_eq!(is_noisy, [true, false, false]);
    }
}
