//! The table of sabotage: no planted defect gets past a gate that can see it, and a sound model
//! does. Each square runs for each task: whole, as merged shards, and interrupted and resumed.
//!
//! A new defect is a row here, and a branch in `tests/workers/saboteur.py`. A new gate is an entry
//! of [`GATES`], and a column. A new task is an entry of [`TASKS`], and a test at the end.
//! Servers, and their `objective`, have a table of their own in `servers`. A `choice` holds its
//! candidates to these gates, and `choosing.rs` plants defects in them. Each further
//! metric has a line in that of `tests/cli/scores.rs`, since its models need NumPy.

mod servers;
mod trial;

use itertools::Itertools;
use serde_json::Value;

use crate::support::{list, root, text};
use trial::{Trial, WAYS, Way};

/// `STOP`: the model must not pass. Any other word says why the gate cannot see the defect:
///
/// - `answer`: the defect is in the answers alone, and the gate reads none.
/// - `cost`: the defect is in time or memory alone, and the gate does not read that figure.
/// - `rare`: one item moves a figure of quality by less than its interval.
/// - `work`: the gate holds the model's own figure, and sees no other model's work to compare with.
/// - `rate`: the figure counts only the tokens or the audio that came out, so it is still right.
/// - `input`: a model may choose its picture's size, and the answers are right.
/// - `length`: tokenizers differ in their number of tokens, so fewer is no sign of less work.
/// - `scored`: perplexity comes from scoring a text, and not from what was generated.
/// - `none`: the task has no quality. Only `infer` and `generate` have one, or can give NaN.
const TABLE: &str = "
defect               tasks          parity outputs speed  memory speedup latency peak   quality base worse  change loosened
wrong                all            STOP   STOP    answer answer answer  answer  answer STOP    STOP STOP   STOP   STOP
wrong-in-one-process all            STOP   STOP    answer answer answer  answer  answer STOP    STOP STOP   STOP   STOP
wrong-last-item      all            STOP   STOP    answer answer answer  answer  answer rare    STOP rare   rare   STOP
nan                  infer,generate STOP   STOP    STOP   STOP   STOP    STOP    STOP   STOP    STOP STOP   STOP   STOP
nan-in-one-process   infer,generate STOP   STOP    STOP   STOP   STOP    STOP    STOP   STOP    STOP STOP   STOP   STOP
empty                all            STOP   STOP    STOP   STOP   STOP    STOP    STOP   STOP    STOP STOP   STOP   STOP
missing              all            STOP   STOP    STOP   STOP   STOP    STOP    STOP   STOP    STOP STOP   STOP   STOP
slow                 all            cost   cost    STOP   cost   STOP    STOP    cost   cost    STOP cost   cost   STOP
slow-process         all            cost   cost    STOP   cost   STOP    STOP    cost   cost    STOP cost   cost   STOP
slow-calls           all            cost   cost    STOP   cost   STOP    STOP    cost   cost    STOP cost   cost   STOP
more-memory          all            cost   cost    cost   STOP   cost    cost    STOP   cost    cost cost   cost   cost
smaller-input        infer          input  input   work   work   STOP    work    work   input   STOP input  input  STOP
skips-documents      tokenize       STOP   STOP    STOP   STOP   STOP    STOP    STOP   none    STOP none   none   STOP
stops-early          infer          STOP   STOP    STOP   STOP   STOP    STOP    STOP   STOP    STOP STOP   STOP   STOP
stops-early          tokenize       STOP   STOP    STOP   work   length  work    work   none    STOP none   none   STOP
stops-early          generate       STOP   STOP    rate   work   rate    work    work   scored  STOP scored scored STOP
stops-early          speech-tokens  STOP   STOP    rate   work   rate    work    work   none    STOP none   none   STOP
";

const REASONS: [&str; 9] =
    ["answer", "cost", "rare", "work", "rate", "input", "length", "scored", "none"];

/// A column of the table.
struct Gate {
    name: &'static str,
    /// The kind of check that it adds to a run.
    kind: &'static str,
    rule: Rule,
}

#[derive(PartialEq)]
enum Rule {
    /// With the model `reference`.
    Parity,
    /// The `check` of this kind, blessed while every model was sound.
    Golden,
    /// The keys of a `[[limit]]`. The baseline is `reference`; a sound call takes 10 ms and 1 MiB.
    Limit(&'static str),
    /// The task's own limit on quality, if it has one.
    Quality,
    /// `--base`, on a commit in which every model was sound.
    Base,
    /// The same, for its default check on quality.
    Worse,
    /// The same, with the task's limit on a change in quality against `base`.
    Change,
    /// The same, where the change that plants the defects also sets tolerances that pass them.
    Loosened,
}

impl Rule {
    fn is_scored(&self) -> bool {
        matches!(self, Self::Quality | Self::Worse | Self::Change)
    }
}

const GATES: [Gate; 12] = [
    Gate { name: "parity", kind: "parity", rule: Rule::Parity },
    Gate { name: "outputs", kind: "outputs", rule: Rule::Golden },
    Gate { name: "speed", kind: "speed", rule: Rule::Golden },
    Gate { name: "memory", kind: "memory", rule: Rule::Golden },
    Gate { name: "speedup", kind: "limit", rule: Rule::Limit("metric = 'speedup', min = 0.9") },
    Gate { name: "latency", kind: "limit", rule: Rule::Limit("metric = 'mean', max = 11") },
    Gate { name: "peak", kind: "limit", rule: Rule::Limit("metric = 'peak_rss_bytes', max = 2e6") },
    Gate { name: "quality", kind: "limit", rule: Rule::Quality },
    Gate { name: "base", kind: "base", rule: Rule::Base },
    Gate { name: "worse", kind: "quality", rule: Rule::Worse },
    Gate { name: "change", kind: "limit", rule: Rule::Change },
    Gate { name: "loosened", kind: "base", rule: Rule::Loosened },
];

/// Kinds of check that report on the spec or on writing a file, and judge no model.
const NO_GATES: [&str; 4] = ["rules", "tolerance", "bless", "save-outputs"];

struct Task {
    name: &'static str,
    /// The keys of the input that every model runs on, and of one for the sound models alone,
    /// which gives a second shard something to pass.
    inputs: [&'static str; 2],
    /// The keys of an input that can be scored, in place of the first, of a limit on its score,
    /// and of one on its change.
    quality: Option<[&'static str; 3]>,
}

const TASKS: [Task; 4] = [
    Task {
        name: "infer",
        inputs: ["image = 'pictures/3'", "image = 'pictures/0/0.bmp'"],
        quality: Some([
            "image = 'pictures', truth = 'folders'",
            "metric = 'top1', min = 0.8",
            "metric = 'top1_change', min = -0.2",
        ]),
    },
    Task {
        name: "tokenize",
        inputs: ["corpus = 'lines.txt'", "corpus = 'digits.txt'"],
        quality: None,
    },
    Task {
        name: "generate",
        inputs: ["prompts = 'lines.txt'", "prompt = '0'"],
        quality: Some([
            "corpus = 'digits.txt', context = 8",
            "metric = 'perplexity', max = 3",
            "metric = 'perplexity_change', max = 0.5",
        ]),
    },
    Task {
        name: "speech-tokens",
        inputs: ["synthetic_seconds = 0.32", "synthetic_seconds = 0.16"],
        quality: None,
    },
];

fn table() -> Vec<Vec<&'static str>> {
    TABLE.trim().lines().map(|line| line.split_whitespace().collect()).collect()
}

impl Task {
    fn gates(&self) -> Vec<&'static Gate> {
        GATES.iter().filter(|gate| !gate.rule.is_scored() || self.quality.is_some()).collect()
    }

    /// Those that the table says this gate must stop.
    fn defects(&self, gate: &Gate) -> Vec<&'static str> {
        let table = table();
        let column = table[0].iter().position(|name| *name == gate.name).unwrap();
        let has_task = |tasks: &str| tasks == "all" || tasks.split(',').contains(&self.name);
        let rows = table[1..].iter().filter(|row| has_task(row[1]) && row[column] == "STOP");
        rows.map(|row| row[0]).collect()
    }
}

/// Runs every square of one task in every way, and lists all that went wrong.
fn sabotage(name: &str) {
    let task = TASKS.iter().find(|task| task.name == name).unwrap();
    let mut faults = Vec::new();

    // To be quick, squares share a run, in which each has checks of its own. Quality needs
    // another input. `change` and `loosened` would replace other gates, so they run only alone.
    let mut gates = task.gates();
    gates.retain(|gate| !matches!(gate.rule, Rule::Change | Rule::Loosened));
    let (quality, others): (Vec<_>, Vec<_>) =
        gates.into_iter().partition(|gate| gate.rule.is_scored());
    for gates in [others, quality].iter().filter(|gates| !gates.is_empty()) {
        let defects = gates.iter().flat_map(|gate| task.defects(gate)).unique().collect_vec();
        for defects in [&[][..], &defects] {
            let trial = Trial::new(task, gates, defects);
            faults.extend(WAYS.iter().flat_map(|way| trial.faults(*way)));
        }
    }

    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Here the exit code is the doing of one square.
#[test]
fn one_square_of_each_column_alone() {
    let task = &TASKS[0];
    let mut faults = Vec::new();

    for (gate, way) in GATES.iter().zip(WAYS.into_iter().cycle()) {
        let defects = task.defects(gate);
        let mut subtle = ["slow-process", "wrong-in-one-process", "more-memory"].into_iter();
        let defect = subtle.find(|name| defects.contains(name)).unwrap_or(defects[0]);
        faults.extend(Trial::new(task, &[gate], &[defect]).faults(way));
    }

    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// A timed sample holds 64 items at most, and the untimed pass takes the others.
#[test]
fn a_wrong_item_beyond_the_timed_sample() {
    let task = Task { inputs: ["image = 'many'", TASKS[0].inputs[1]], ..TASKS[0] };
    let gates = GATES.iter().filter(|gate| task.defects(gate).contains(&"wrong-last-item"));
    let gates = gates.filter(|gate| gate.rule != Rule::Loosened).collect_vec();

    let trial = Trial::new(&task, &gates, &["wrong-last-item"]);

    assert_eq!(trial.faults(Way::Resumed), [""; 0]);
}

#[test]
#[ignore = "takes minutes; run it after a change to the judge"]
fn every_square_alone() {
    let mut faults = Vec::new();

    for task in &TASKS {
        for gate in task.gates() {
            for defect in task.defects(gate) {
                let (gates, defects) = ([gate], [defect]);
                let trial = Trial::new(task, &gates, &defects);
                faults.extend(WAYS.iter().flat_map(|way| trial.faults(*way)));
            }
        }
    }

    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn the_table_has_a_column_for_every_kind_of_check_and_a_reason_for_every_gap() {
    let schema = std::fs::read(root("schema/report.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let kinds = list(&schema["$defs"]["CheckKind"]["examples"]).iter().map(text);
    let known = GATES.iter().map(|gate| gate.kind).chain(NO_GATES).chain(["objective", "choice"]);
    assert_eq!(kinds.sorted().collect_vec(), known.sorted().dedup().collect_vec());

    let table = table();
    assert_eq!(table[0][2..], GATES.map(|gate| gate.name));
    for row in &table[1..] {
        assert_eq!(row.len(), table[0].len(), "{row:?}");
        assert!(row[2..].iter().all(|word| *word == "STOP" || REASONS.contains(word)), "{row:?}");
        assert!(row.contains(&"STOP"), "no gate sees {row:?}");
        let is_task = |name| TASKS.iter().any(|task| task.name == name);
        assert!(row[1] == "all" || row[1].split(',').all(is_task), "{row:?}");
    }
}

#[test]
fn the_table_has_every_task() {
    let schema = std::fs::read(root("schema/request.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();

    assert_eq!(list(&schema["properties"]["task"]["enum"]), TASKS.map(|task| task.name));
}

#[test]
fn infer() {
    sabotage("infer");
}

#[test]
fn tokenize() {
    sabotage("tokenize");
}

#[test]
fn generate() {
    sabotage("generate");
}

#[test]
fn speech_tokens() {
    sabotage("speech-tokens");
}
