//! Finds the highest load that a server holds, by doubling and halving. Start at [`search`].

use anyhow::Result;

use crate::value::{Bracket, Load};

/// The search ends when a load that held and one that did not are within this factor.
const RESOLUTION: f64 = 1.04;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    /// A few requests, which only show a load that is far too high.
    Brief,
    Whole,
}

/// `holds` puts the server under a load. Its last call is a whole trial of the load that is
/// returned as held, and played no part in finding it; or of the `lowest`, if none held.
pub fn search(
    lowest: Load,
    top: f64,
    mut holds: impl FnMut(Load, Trial) -> Result<bool>,
) -> Result<Bracket> {
    let bottom = lowest.value();
    let at = |value: f64| lowest.with_value(value.clamp(bottom, top)).value();
    let mut holds = |value: f64, trial| holds(lowest.with_value(value), trial);
    let (mut low, mut missed) = (bottom, None);
    while low < top && missed.is_none() {
        let double = at(2.0 * low);
        if holds(double, Trial::Brief)? {
            low = double;
        } else {
            missed = Some(double);
        }
    }
    // Among few requests, one that was unlucky is a miss. So the first miss gets a whole trial.
    while let Some(high) = missed
        && holds(high, Trial::Whole)?
    {
        (low, missed) = (high, (high < top).then(|| at(2.0 * high)));
    }
    let mut retreat = RESOLUTION;
    loop {
        while let Some(high) = missed.filter(|high| high / low > RESOLUTION) {
            let middle = at((low * high).sqrt());
            if middle == low || middle == high {
                break;
            } else if holds(middle, Trial::Whole)? {
                low = middle;
            } else {
                missed = Some(middle);
            }
        }
        if holds(low, Trial::Whole)? {
            return Ok(Bracket { held: Some(low), missed });
        }
        if low == bottom {
            return Ok(Bracket { held: None, missed: Some(low) });
        }
        // Near the edge, a load misses by chance. A brief trial may have been far out, though.
        missed = Some(low);
        let lower =
            if matches!(lowest, Load::Rate(_)) { low / retreat } else { (low / retreat).floor() };
        (low, retreat) = (at(lower), retreat * retreat);
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn the_bracket_is_narrow_and_holds_the_edge_however_brief_trials_err(
            edge in 0.5..300.0_f64,
            error in 0.3..4.0_f64,
            counts_callers: bool,
        ) {
            let lowest = if counts_callers { Load::Concurrency(1) } else { Load::Rate(1.0) };
            let mut last = None;
            let Bracket { held, missed } = search(lowest, 200.0, |load, trial| {
                last = Some((load.value(), trial));
                Ok(load.value() <= if trial == Trial::Brief { edge * error } else { edge })
            })
            .unwrap();

            assert_eq!(last, Some((held.unwrap_or(1.0), Trial::Whole)));
            assert_eq!((held.is_none(), missed.is_none()), (edge < 1.0, edge >= 200.0));
            if let Some((held, missed)) = held.zip(missed) {
                assert!(held <= edge && edge < missed);
                assert!(missed / held <= RESOLUTION + 1e-3 || (counts_callers && missed == held + 1.0));
            }
        }
    }
}
