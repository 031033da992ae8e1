use proptest::proptest;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;

const METRIC: Metric = Metric::quality("m", "");

fn scores(items: usize, score: Score) -> Scores {
    let names = (0..items).map(|item| item.to_string());
    Scores {
        items: names.collect(),
        fingerprint: 0,
        merits: vec![0.0; items],
        metrics: vec![(METRIC, score)],
    }
}

/// In how many of 100 runs the paired interval holds `truth`.
fn coverage(runs: usize, truth: f64, draw: impl Fn(&mut ChaCha8Rng) -> [Scores; 2]) -> f64 {
    let mut rng = ChaCha8Rng::seed_from_u64(15);
    let covering = (0..runs).filter(|_| {
        let [baseline, candidate] = draw(&mut rng);
        let [low, high] = candidate.changes_from(&baseline)["m"].ci95.unwrap();
        (low..=high).contains(&truth)
    });
    let percent = 100.0 * covering.count() as f64 / runs as f64;
    println!("a change of {truth} is covered {percent} % of the time");
    percent
}

#[test]
fn the_paired_interval_of_a_share_covers_the_true_change_93_to_97_times_in_100() {
    for (items, to_wrong, to_right) in [(200, 0.05, 0.02), (1000, 0.01, 0.01), (2000, 0.04, 0.01)] {
        let percent = coverage(2000, to_right - to_wrong, |rng| {
            let draws: Vec<f64> = (0..items).map(|_| rng.random()).collect();
            [0.0..0.8, to_wrong..0.8 + to_right].map(|right| {
                scores(items, Score::Hits(draws.iter().map(|draw| right.contains(draw)).collect()))
            })
        });
        assert!((93.0..=97.0).contains(&percent), "{percent} with {items} items");
    }
}

#[test]
fn the_resampled_interval_covers_the_true_change_93_to_97_times_in_100() {
    const ITEMS: usize = 60;
    let mean = |values: Vec<f64>| {
        let [score] = Score::of_whole(ITEMS, 1000 * ITEMS, |counts| {
            let weighted = values.iter().zip(counts).map(|(value, &n)| value * f64::from(n));
            [weighted.sum::<f64>() / ITEMS as f64]
        });
        scores(ITEMS, score)
    };
    let percent = coverage(4000, -0.05, |rng| {
        let baseline: Vec<f64> = (0..ITEMS).map(|_| rng.random()).collect();
        let candidate = baseline.iter().map(|value| value - 0.1 * rng.random::<f64>()).collect();
        [mean(baseline), mean(candidate)]
    });

    assert!((93.0..=97.0).contains(&percent), "{percent}");
}

#[test]
fn the_intervals_are_the_published_ones() {
    let rounded = |ends: Interval| ends.map(|end| (end * 1e4).round() / 1e4);

    // SciPy's `binomtest(81, 263).proportion_ci(method="wilson")`.
    assert_eq!(rounded(proportion::wilson(81.0 / 263.0, 263.0)), [0.2553, 0.3662]);
    // With no flip, Tango's interval is ±z² ÷ (n + z²).
    assert_eq!(rounded(proportion::tango(0.0, 0.0, 100.0)), [-0.037, 0.037]);
}

#[test]
fn items_on_which_two_models_agree_leave_as_much_open_as_with_no_flip() {
    let [one, other] = Score::of_whole(100, 100, |_| [0.5; 2]).map(|score| scores(100, score));
    let rounded = |ends: Option<Interval>| ends.unwrap().map(|end| (end * 1e4).round() / 1e4);
    let change = &one.changes_from(&other)["m"];

    // z² ÷ (n + z²), for 100 items and for 1,000.
    assert_eq!(rounded(change.ci95), [-0.037, 0.037]);
    assert_eq!(rounded(change.interval_with(10.0)), [-0.0038, 0.0038]);
    assert_eq!(rounded(one.qualities()["m"].ci95), [0.463, 0.537]);
}

#[test]
fn models_that_had_other_items_are_not_compared() {
    let [two, three] = [2, 3].map(|items| scores(items, Score::Hits(vec![true; items])));

    assert!(two.changes_from(&three).is_empty());
}

proptest! {
    #![proptest_config(crate::stats::seeded(300))]

    #[test]
    fn a_paired_interval_holds_its_estimate_and_mirrors_when_the_models_swap(
        gains in 0..40_u8,
        losses in 0..40_u8,
        others in 1..200_u8,
    ) {
        let [gains, losses, others] = [gains, losses, others].map(f64::from);
        let items = gains + losses + others;
        let [low, high] = proportion::tango(gains, losses, items);
        let [mirrored_low, _] = proportion::tango(losses, gains, items);

        assert!(low < (gains - losses) / items && (gains - losses) / items < high);
        assert!((mirrored_low + high).abs() < 1e-9);
    }
}
