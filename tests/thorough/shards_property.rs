//! On seeded specs of every kind, merged shards say just what the whole run says.

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::saboteur::{model, reset_counts, write_data};
use crate::support::{Project, list, text};

const SEEDS: u64 = 16;

/// What may become of a model after blessing. `absent` is optional, and lacks its file.
const FATES: [&str; 10] = [
    "sound",
    "sound",
    "absent",
    "absent",
    "missing",
    "wrong",
    "wrong-in-one-process",
    "slow",
    "slow-process",
    "smaller-input",
];

const LIMITS: [&str; 6] = [
    "metric = 'speedup', min = 0.9",
    "metric = 'mean', max = 11",
    "metric = 'p95', max = 11, where = { model = 'b' }",
    "metric = 'peak_rss_bytes', max = 2e6, where = { model = 'c' }",
    "metric = 'top1', min = 0.8, where = { input = 'scored' }",
    "metric = 'top1_change', min = -0.1, where = { input = 'scored' }",
];

struct Case {
    project: Project,
    flags: &'static str,
    shards: usize,
}

/// No round is added, since `merge` could not add one to cells that ran apart.
fn head(rng: &mut ChaCha8Rng) -> String {
    let schedule = ["turns", "processes"].choose(rng).unwrap();
    let mut head = format!(
        "task = 'infer'\nbaseline = '{}'\n\
         run = {{ processes = 2, max_processes = 2, timed = 2, schedule = '{schedule}' }}\n\
         inputs.plain.image = 'pictures/0/0.bmp'\n",
        ["a", "a", "b"].choose(rng).unwrap()
    );
    let is_scored = rng.random_bool(0.4);
    if is_scored {
        head += "inputs.scored = { image = 'pictures', truth = 'folders' }\n";
    } else {
        head += "inputs.other.image = 'pictures/1/1.bmp'\n";
    }
    if rng.random_bool(0.3) {
        head += "matrix.threads = [1, 2]\n";
    }
    for limit in LIMITS {
        if rng.random_bool(0.5) && (is_scored || !limit.contains("top1")) {
            head += &format!("[[limit]]\n{}\n", limit.replace(", ", "\n"));
        }
    }
    // Not in the models' order, so that the order of checks is put to the test.
    for (reference, candidate) in [("b", "c"), ("a", "c"), ("a", "b")] {
        if rng.random_bool(0.3) {
            head += &format!("[[parity]]\nreference = '{reference}'\ncandidate = '{candidate}'\n");
        }
    }
    head
}

fn case(seed: u64) -> Case {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let has_goldens = rng.random_bool(0.4);
    let head = head(rng) + if has_goldens { "[golden]\n" } else { "" };
    let (mut blessed, mut spec) = (head.clone(), head);
    for name in ["a", "b", "c"] {
        let own = ["", "", "threads = 1", "options.cores = 1"].choose(rng).unwrap();
        let fate = match *FATES.choose(rng).unwrap() {
            "absent" => "optional = true\nfiles.weights = 'absent.bin'".into(),
            defect => format!("options.defect = '{defect}'"),
        };
        blessed += &model(name, own);
        spec += &model(name, &format!("{own}\n{fate}"));
    }

    let project = Project::new(&blessed);
    write_data(&project);
    if has_goldens {
        // Some cells may be left without a golden.
        let only = ["", "", "--only a"].choose(rng).unwrap();
        project.runner(&format!("spec.toml --bless {only}"));
    }
    project.write("spec.toml", spec);
    let flags = ["", "", "", "--strict"].choose(rng).unwrap();
    Case { project, flags, shards: rng.random_range(2..=3) }
}

impl Case {
    fn whole(&self) -> (Option<i32>, Value) {
        reset_counts(&self.project);
        let ran = self.project.runner(&format!("spec.toml {} --format json", self.flags));
        assert!(self.project.path("reports/spec.json").exists(), "{}", ran.stderr);
        (ran.status, self.project.report("spec"))
    }

    fn merged(&self) -> (Option<i32>, Value) {
        let Self { project, flags, shards } = self;
        reset_counts(&self.project);
        let mut parts = String::new();
        // The last is given first, since their order must not matter.
        for shard in (1..=*shards).rev() {
            project.runner(&format!(
                "spec.toml {flags} --shard {shard}/{shards} --out parts --format json"
            ));
            parts += &format!(" parts/spec.shard-{shard}-of-{shards}.json");
        }
        let ran = project.runner(&format!("merge {parts} --out merged --format json"));
        assert!(project.path("merged/spec.json").exists(), "{}", ran.stderr);
        (ran.status, project.valid("merged/spec.json", "report"))
    }
}

/// Of two lists, only the first entries that differ.
fn difference(merged: &Value, whole: &Value) -> String {
    match (merged.as_array(), whole.as_array()) {
        (Some(left), Some(right)) => {
            let same = left.iter().zip(right).take_while(|(left, right)| left == right).count();
            format!("at [{same}]\n  merged: {}\n  whole:  {}", merged[same], whole[same])
        }
        _ => format!("merged: {merged}, whole: {whole}"),
    }
}

#[test]
fn merged_shards_give_the_checks_doubts_decision_and_verdict_of_the_whole_run() {
    let (mut faults, mut seen) = (Vec::new(), Vec::new());

    for seed in 0..SEEDS {
        let case = case(seed);
        let (whole_code, whole) = case.whole();
        let (merged_code, merged) = case.merged();

        let fields = ["checks", "doubts", "decision", "verdict"];
        if let Some(field) = fields.into_iter().find(|field| merged[field] != whole[field]) {
            let difference = difference(&merged[field], &whole[field]);
            let spec = case.project.read("spec.toml");
            faults.push(format!("seed {seed}, {field} {difference}\n{spec}"));
        } else {
            assert_eq!(merged_code, whole_code, "seed {seed}");
        }
        for check in list(&whole["checks"]) {
            seen.extend([text(&check["kind"]), text(&check["verdict"])]);
        }
        seen.extend(list(&whole["doubts"]).iter().map(|doubt| text(&doubt["name"])));
    }

    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    // The seeds must reach what the test is about.
    let kinds = "parity outputs speed memory limit";
    let verdicts = "pass fail inconclusive skipped";
    let doubts = "unlike-work oversubscribed";
    for word in [kinds, verdicts, doubts].iter().flat_map(|words| words.split(' ')) {
        assert!(seen.iter().any(|found| found == word), "no seed gives {word}");
    }
}
