//! Limits on a cell's quality, and on its change against another cell's. Start at [`judge`].

use indexmap::IndexMap;
use itertools::Itertools;

use super::limit::Gate;
use super::speed::{Band, Figure};
use crate::report::{Finding, Verdict};
use crate::score::{Change, FEWEST_ITEMS, Quality};
use crate::stats::{Interval, share_of_items};
use crate::text::{clipped, count, short};
use crate::value::{Label, Metric};

/// Holds a cell's own quality against a limit.
pub fn judge(quality: &Quality, gate: &Gate, cell: &Label) -> Finding {
    in_slice(quality, &quality.slices, gate.keys.slice(cell), |quality| {
        let figure = Figure::seen_once(quality.value, quality.ci95);
        finding(figure, quality.items, gate, |factor| quality.interval_with(factor))
    })
}

/// Holds its change against a limit.
pub fn judge_change(change: &Change, metric: &Metric, gate: &Gate, cell: &Label) -> Finding {
    in_slice(change, &change.slices, gate.keys.slice(cell), |change| {
        let figure = Figure::seen_once(change.change, change.ci95);
        let mut finding =
            finding(figure, change.items, gate, |factor| change.interval_with(factor));
        // It takes the place of the check that holds each slice against the older revision.
        let allowed = gate.allowed_loss(metric.better);
        if gate.keys.is_against_base() && !change.worse_slices(metric.better, allowed).is_empty() {
            finding.verdict = Verdict::Fail;
            finding.message += "; a slice is clearly beyond that";
        }
        naming_losses(finding, change, metric)
    })
}

/// Judges the figure of the slice that a limit names, or else that of the `whole`.
fn in_slice<T>(
    whole: &T,
    slices: &IndexMap<String, T>,
    slice: Option<String>,
    judge: impl Fn(&T) -> Finding,
) -> Finding {
    let Some(name) = slice else { return judge(whole) };
    match slices.get(&name) {
        Some(figure) => judge(figure).prefixed(&format!("in the slice {name}, ")),
        None if slices.is_empty() => {
            Finding::fail(format!("there is no slice {name:?}\nhelp: set `by` on the input"))
        }
        None => Finding::fail(format!(
            "there is no such figure for a slice {name:?}\nhelp: the slices are {}",
            clipped(&slices.keys().join(", "), 200)
        )),
    }
}

/// Fails only a quality that is clearly worse than it was `before`.
pub fn judge_against_older(metric: &Metric, before: &Quality, change: Option<&Change>) -> Finding {
    /// Two builds of one model differ by less than this share.
    const ROUNDING: f64 = 1e-3;
    /// A few items move by chance, so a slice with no interval counts only from this share on.
    const SMALL_SLICES_LOSS: f64 = 0.1;
    let name = metric.name;
    let Some(change) = change else {
        return Finding::inconclusive(format!(
            "the two revisions have no {name} on the same items and truth\n\
             help: if the data was meant to change, --new-rules gives both the working tree's"
        ));
    };
    let loss = |change: f64| -metric.better.gain(change);
    let unsure = change.slices.iter().filter(|(_, own)| {
        own.ci95.is_none() && loss(own.change) > SMALL_SLICES_LOSS * before.value.abs()
    });
    let unsure = clipped(&unsure.map(|(slice, _)| slice).join(", "), 200);
    let in_small_slices =
        format!("is worse in {unsure}, on too few items to tell; over all it went");
    let (verdict, outcome) = match change.ci95 {
        _ if change.change.is_nan() => (Verdict::Fail, "is no number"),
        Some(ends) if ends.iter().all(|&end| loss(end) > 0.0) => {
            (Verdict::Fail, "is clearly worse")
        }
        _ if !change.worse_slices(metric.better, 0.0).is_empty() => {
            (Verdict::Fail, "is worse in part")
        }
        None if loss(change.change) > ROUNDING * before.value.abs() => {
            (Verdict::Inconclusive, "is worse, on too few items to tell")
        }
        _ if !unsure.is_empty() => (Verdict::Inconclusive, in_small_slices.as_str()),
        _ => (Verdict::Pass, "is not clearly worse"),
    };
    let after = before.value + change.change;
    let mut message = format!("{name} {outcome}: from {} to {}", short(before.value), short(after));
    if let Some([low, high]) = change.ci95 {
        message += &format!(" (95 % interval of the change {} to {})", short(low), short(high));
    }
    message += &format!(" on {}", count(change.items, "item"));
    naming_losses(Finding::new(verdict, message).values(before.value, after), change, metric)
}

fn naming_losses(mut finding: Finding, change: &Change, metric: &Metric) -> Finding {
    if let Some(flips) = change.flips {
        finding.message +=
            &format!("; {} turned wrong, and {} right", flips.to_wrong, flips.to_right);
    }
    let worse = change.worse_slices(metric.better, 0.0);
    if !worse.is_empty() {
        finding.message += &format!("; clearly worse in {}", clipped(&worse.join(", "), 200));
    }
    if !finding.passed() && !change.worst.is_empty() {
        finding.message += &format!("\nthe worst: {}", change.worst.join(", "));
    }
    finding
}

fn finding(
    figure: Figure,
    items: usize,
    gate: &Gate,
    interval_with: impl Fn(f64) -> Option<Interval>,
) -> Finding {
    let band = gate.band();
    let interval_with = |factor: f64| interval_with(factor * share_of_items(gate.shares));
    let figure =
        if gate.shares > 1 { Figure { deciding: interval_with(1.0), ..figure } } else { figure };
    let verdict = band.judge(figure);
    let mut message = format!("{} is {}", gate.keys.metric, short(figure.value));
    if let Some([low, high]) = figure.ci95 {
        message += &format!(" (95 % interval {} to {})", short(low), short(high));
    }
    message += &format!(" on {}, and must be {}", count(items, "item"), gate.bounds());
    if verdict == Verdict::Inconclusive {
        message += &format!(": {}", describe_lack(figure, items, band, interval_with));
    }
    let finding = Finding::new(verdict, message).values((), figure.value);
    finding.detail("ci95", figure.ci95.map(Vec::from))
}

/// Says how many items of the same kind would decide the limit.
fn describe_lack(
    figure: Figure,
    items: usize,
    band: Band,
    interval_with: impl Fn(f64) -> Option<Interval>,
) -> String {
    const MOST_ITEMS: f64 = 1e7;
    if figure.ci95.is_none() {
        return format!("it takes {FEWEST_ITEMS} items or more to tell");
    }
    let mut factor = 1.0;
    while factor * (items.max(1) as f64) < MOST_ITEMS {
        factor *= 1.02;
        if band.judge(Figure::seen_once(figure.value, interval_with(factor)))
            != Verdict::Inconclusive
        {
            let needed = rounded_up(factor * items as f64);
            return format!("too few items to tell; about {needed} items would do");
        }
    }
    "too close to the bound to tell, with any number of items".into()
}

/// Rounds up to two significant digits.
fn rounded_up(number: f64) -> f64 {
    let unit = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    (number / unit).ceil() * unit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::metric::Metrics;
    use crate::report::examples;
    use serde_json::{Value, json};

    const TOP1: Metric = Metric::quality("top1", "top-1");

    fn change(change: f64, ci95: Option<Interval>) -> Change {
        let (worst, flipped, slices) = Default::default();
        Change { change, ci95, items: 100, flips: None, worst, flipped, slices }
    }

    /// No change over all items, and this one in the slice `de`.
    fn in_german(slice: Change) -> Change {
        Change { slices: [("de".into(), slice)].into(), ..change(0.0, Some([-0.01, 0.01])) }
    }

    fn gate(keys: Value) -> Gate {
        Gate::new(&serde_json::from_value(keys).unwrap(), &Metrics::example())
    }

    fn judged(change: &Change, gate: &Gate) -> Finding {
        judge_change(change, &TOP1, gate, &examples::label("b"))
    }

    #[test]
    fn against_an_older_revision_a_clear_loss_fails_and_one_on_few_items_is_inconclusive() {
        let before = Quality { value: 0.5, ci95: None, items: 100, right: None, slices: [].into() };
        for (change, verdict) in [
            (change(0.2, Some([0.1, 0.3])), Verdict::Pass),
            (change(-0.1, Some([-0.2, 0.0])), Verdict::Pass),
            (change(-0.1, Some([-0.2, -0.01])), Verdict::Fail),
            (change(f64::NAN, None), Verdict::Fail),
            (change(-0.0005, None), Verdict::Pass),
            (change(-0.0006, None), Verdict::Inconclusive),
            (in_german(change(-0.2, Some([-0.3, -0.1]))), Verdict::Fail),
            (in_german(change(-0.2, Some([-0.5, 0.1]))), Verdict::Pass),
            (in_german(change(-0.05, None)), Verdict::Pass),
            (in_german(change(-0.06, None)), Verdict::Inconclusive),
        ] {
            let finding = judge_against_older(&TOP1, &before, Some(&change));
            assert_eq!(finding.verdict, verdict, "{change:?}");
        }
        let gain = judge_against_older(&TOP1, &before, Some(&change(0.25, None)));
        assert!(gain.message.contains("from 0.5 to 0.75"), "{}", gain.message);
    }

    #[test]
    fn only_a_limit_against_base_holds_each_slice_and_a_slice_must_exist() {
        let ruined = in_german(change(-0.2, Some([-0.3, -0.1])));
        let plain = gate(json!({ "metric": "top1_change", "min": -0.05 }));
        let of_base = gate(json!({ "metric": "top1_change", "min": -0.05, "against": "base" }));
        let of_french =
            gate(json!({ "metric": "top1_change", "min": -0.05, "where": { "slice": "fr" } }));
        let sound = change(0.0, Some([-0.01, 0.01]));

        let verdicts = [(&ruined, &plain), (&ruined, &of_base), (&sound, &of_base)]
            .map(|(change, gate)| judged(change, gate).verdict);
        assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail, Verdict::Pass]);
        assert!(judged(&ruined, &plain).message.contains("clearly worse in de"));
        assert!(judged(&ruined, &of_french).message.contains("the slices are de"));
        assert!(judged(&sound, &of_french).message.contains("set `by`"));
    }

    #[test]
    fn tries_that_share_their_chance_need_more_items_and_only_a_miss_names_the_worst() {
        let close = Change { worst: vec!["a.jpg".into()], ..change(0.0, Some([-0.097, 0.097])) };
        let once = gate(json!({ "metric": "top1_change", "min": -0.1 }));

        let alone = judged(&close, &once);
        let shared = judged(&close, &Gate { shares: 5, ..once });

        assert!(alone.passed() && !alone.message.contains("a.jpg"));
        // It takes 100 × (0.097 ÷ 0.1 × 2.576 ÷ 1.96)² items, which is 162.5.
        assert_eq!(shared.verdict, Verdict::Inconclusive);
        assert!(
            shared.message.ends_with("about 170 items would do\nthe worst: a.jpg"),
            "{}",
            shared.message
        );
    }

    #[test]
    fn the_items_that_would_do_are_counted_up_to_ten_million() {
        let band = Band { min: 0.0, max: f64::INFINITY, includes_max: true };
        let lack = |value: f64| {
            let ends = |factor: f64| Some([-1.0, 1.0].map(|side| value + side / factor.sqrt()));
            describe_lack(Figure::seen_once(value, ends(1.0)), 100, band, ends)
        };

        assert!(lack(0.004).contains("items would do"), "{}", lack(0.004));
        assert!(lack(0.002).contains("with any number of items"));
    }
}
