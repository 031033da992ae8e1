use proptest::proptest;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::metrics::{self, Definition};
use super::sheet::{Chances, ClassPixels, Classified, Pair, Ranking};
use super::*;
use crate::stats::Interval;
use crate::value::{Better, Metric};

const METRIC: Metric = Metric::quality("m", "");

fn names(items: usize) -> Vec<String> {
    (0..items).map(|item| item.to_string()).collect()
}

fn scores(items: usize, tally: Tally) -> Scores {
    Scores::new(names(items), vec![(METRIC, tally)])
}

fn of_hits(hits: Vec<bool>) -> Scores {
    let items = hits.len();
    scores(items, Tally::hits(hits, vec![0.0; items]))
}

/// In how many of 100 runs the paired interval holds `truth`.
fn coverage(runs: usize, truth: f64, draw: impl Fn(&mut ChaCha8Rng) -> [Scores; 2]) -> f64 {
    let mut rng = ChaCha8Rng::seed_from_u64(15);
    let covering = (0..runs).filter(|_| {
        let [baseline, candidate] = draw(&mut rng);
        let [low, high] = candidate.changes_from(&baseline)[0].ci95.unwrap();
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
            [0.0..0.8, to_wrong..0.8 + to_right]
                .map(|right| of_hits(draws.iter().map(|draw| right.contains(draw)).collect()))
        });
        assert!((93.0..=97.0).contains(&percent), "{percent} with {items} items");
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation; the full tests run it")]
fn the_resampled_interval_covers_the_true_change_93_to_97_times_in_100() {
    const ITEMS: usize = 60;
    let mean = |values: Vec<f64>| {
        scores(ITEMS, Tally::mean(values.clone(), values).with_trials(1000 * ITEMS, 1.0))
    };
    let percent = coverage(4000, -0.05, |rng| {
        let baseline: Vec<f64> = (0..ITEMS).map(|_| rng.random()).collect();
        let candidate = baseline.iter().map(|value| value - 0.1 * rng.random::<f64>()).collect();
        [mean(baseline), mean(candidate)]
    });

    assert!((93.0..=97.0).contains(&percent), "{percent}");
}

/// The sheets of two models on the same items. The second gets a share of them wrong.
fn sheets(items: usize, spoilt: f64, rng: &mut ChaCha8Rng) -> [Sheet; 2] {
    let mut both = [0; 2].map(|_| Sheet { names: names(items), ..Sheet::default() });
    for _ in 0..items {
        let (truth, skill) = (rng.random_range(0..3), rng.random::<f64>());
        let noise = [0; 3].map(|_| rng.random::<f64>());
        let is_spoilt = rng.random_bool(spoilt);
        for (sheet, skill) in both.iter_mut().zip([skill, if is_spoilt { 0.0 } else { skill }]) {
            let answer = if skill > 0.1 { truth } else { (truth + 1) % 3 };
            sheet.classes.push(Classified { truth, answers: vec![answer] });
            let mut scores = noise.to_vec();
            scores[truth] = skill.powf(0.2);
            sheet.chances.push(Chances { truth, scores });
            sheet.numbers.push(Pair { truth: 0.0, answer: 2.0 - 2.0 * skill.sqrt() });
            let words = (5.0 * skill.sqrt()).ceil() as usize;
            sheet.texts.push(Pair { truth: "a ".repeat(5), answer: "a ".repeat(words) });
            let both = (100.0 * skill.sqrt()) as u64;
            sheet.pixels.push(vec![
                ClassPixels { class: truth, truth: 100, answer: both, both },
                ClassPixels {
                    class: (truth + 1) % 3,
                    answer: 100 - both,
                    ..ClassPixels::default()
                },
            ]);
            let mut found = vec![0.0; (12.0 * (1.0 - skill).powi(8)) as usize];
            found.push(1.0);
            sheet.rankings.push(Ranking { found, judged: vec![1.0], candidates: 100 });
        }
    }
    both
}

fn tally<'a>(definition: &Definition, sheet: &'a Sheet) -> Tally<'a> {
    (definition.tally)(sheet).unwrap()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation; the full tests run it")]
fn each_metrics_paired_interval_covers_the_true_change_at_least_93_times_in_100() {
    const ITEMS: usize = 100;
    let mut misses = Vec::new();
    // The models differ on about 6 items, or about 30. A change of 6 is hardly more than the least
    // width of any interval, which can only add to the coverage.
    for (spoilt, most) in [(0.06, 99.5), (0.3, 98.0)] {
        let [before, after] = sheets(200_000, spoilt, &mut ChaCha8Rng::seed_from_u64(26));
        for name in
            ["f1", "auc", "rmse", "mae", "wer", "cer", "miou", "pixel_accuracy", "ndcg10", "mrr10"]
        {
            let definition = metrics::find(name).unwrap();
            let truth = tally(definition, &after).value() - tally(definition, &before).value();
            print!("{name}, {spoilt}: ");
            let percent = coverage(1000, truth, |rng| {
                sheets(ITEMS, spoilt, rng).map(|sheet| scores(ITEMS, tally(definition, &sheet)))
            });
            misses.extend((!(93.0..=most).contains(&percent)).then_some((name, spoilt, percent)));
        }
    }

    assert_eq!(misses, []);
}

#[test]
fn of_many_slices_that_are_all_as_good_as_before_hardly_any_is_called_worse() {
    let mut rng = ChaCha8Rng::seed_from_u64(26);
    let mut worse_slices = |ruined: usize| {
        let [before, after] = [0, ruined].map(|ruined| {
            let mut sheet = Sheet { names: names(2000), ..Sheet::default() };
            for item in 0..2000 {
                let is_wrong = rng.random_bool(if item % 20 < ruined { 0.7 } else { 0.2 });
                sheet.classes.push(Classified { truth: 0, answers: vec![is_wrong.into()] });
                sheet.slices.push((item % 20).to_string());
            }
            sheet.score(&[&metrics::accuracy::TOP1], &mut Vec::new()).unwrap()
        });
        after.changes_from(&before)[0].worse_slices(Better::Higher, 0.0).join(" ")
    };

    // Without an allowance for their number, 40 runs in 100 would name one.
    assert!((0..100).filter(|_| !worse_slices(0).is_empty()).count() <= 6);
    assert_eq!(worse_slices(1), "0");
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
    let [one, other] = [0; 2].map(|_| scores(100, Tally::whole(vec![0.0; 100], |_| 0.5)));
    let rounded = |ends: Option<Interval>| ends.unwrap().map(|end| (end * 1e4).round() / 1e4);
    let change = &one.changes_from(&other)["m"];

    // z² ÷ (n + z²), for 100 items and for 1,000.
    assert_eq!(rounded(change.ci95), [-0.037, 0.037]);
    assert_eq!(rounded(change.interval_with(10.0)), [-0.0038, 0.0038]);
    assert_eq!(rounded(one.qualities()["m"].ci95), [0.463, 0.537]);
}

#[test]
fn models_that_had_other_items_are_not_compared() {
    let [two, three] = [2, 3].map(|items| of_hits(vec![true; items]));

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
