//! Some gates and some defects of one task: their spec, the three ways to run it, and what must
//! come of a run.

use std::fs;

use itertools::Itertools;
use serde_json::Value;

use super::{Gate, Rule, Task};
use crate::saboteur::{model, reset_counts, write_data};
use crate::support::{Project, Ran, list, text};

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Whole,
    Shards,
    Resumed,
}

pub const WAYS: [Way; 3] = [Way::Whole, Way::Shards, Way::Resumed];

pub struct Trial<'a> {
    task: &'a Task,
    gates: &'a [&'a Gate],
    /// Each is also the name of the model that has it. The model `sound` runs beside them.
    defects: &'a [&'a str],
    project: Project,
}

impl<'a> Trial<'a> {
    /// Blesses and commits the models while they are sound, and then plants the defects.
    pub fn new(task: &'a Task, gates: &'a [&'a Gate], defects: &'a [&'a str]) -> Self {
        let trial = Self { task, gates, defects, project: Project::new("") };
        let project = &trial.project;
        write_data(project);
        project.write("spec.toml", trial.spec(false));
        if trial.has(&Rule::Golden) {
            project.runner("spec.toml --bless --format json").code(0);
        }
        if trial.has_base() {
            commit(project);
        }
        project.write("spec.toml", trial.spec(true));
        trial
    }

    fn has(&self, rule: &Rule) -> bool {
        self.gates.iter().any(|gate| gate.rule == *rule)
    }

    fn has_base(&self) -> bool {
        [Rule::Base, Rule::Worse, Rule::Change, Rule::Loosened].iter().any(|rule| self.has(rule))
    }

    fn spec(&self, is_planted: bool) -> String {
        let [mut main, spare] = self.task.inputs;
        let candidates = ["sound"].iter().chain(self.defects).collect_vec();
        let (mut parities, mut goldens, mut limits) = (Vec::new(), Vec::new(), Vec::new());
        for gate in self.gates {
            if gate.rule.is_scored() {
                main = self.task.quality.unwrap()[0];
            }
            let limit = match gate.rule {
                Rule::Parity => {
                    let pair =
                        |name| format!("{{ reference = 'reference', candidate = '{name}' }}");
                    parities.extend(candidates.iter().map(pair));
                    continue;
                }
                Rule::Golden => {
                    goldens.push(gate.kind);
                    continue;
                }
                Rule::Base | Rule::Worse | Rule::Loosened => continue,
                Rule::Limit(keys) => keys,
                Rule::Quality => self.task.quality.unwrap()[1],
                Rule::Change => &format!("{}, against = 'base'", self.task.quality.unwrap()[2]),
            };
            limits.push(format!("{{ {limit}, where = {{ input = 'main' }} }}"));
        }

        let mut spec = format!(
            "task = '{}'\nrun.timed = 5\nparity = [{}]\nlimit = [{}]\n\
             inputs = {{ main = {{ {main} }}, spare = {{ {spare} }} }}\n",
            self.task.name,
            parities.join(", "),
            limits.join(", ")
        );
        if !goldens.is_empty() {
            spec += &format!("golden.check = {goldens:?}\n");
        }
        if self.has(&Rule::Change) {
            spec += "base.answers = false\n";
        }
        if is_planted && self.has(&Rule::Loosened) {
            let answers = if self.task.name == "infer" { ", cosine = 0.01" } else { "" };
            spec += &format!("tolerance = {{ throughput.slower = 0.99{answers} }}\n");
        }
        spec + &self.models(is_planted)
    }

    fn models(&self, is_planted: bool) -> String {
        let keys = |input: &str, processes: usize| {
            // A square that runs alone can afford further looks.
            let most = if self.defects == ["slow-process"] { 10 } else { processes };
            let run = format!("run = {{ processes = {processes}, max_processes = {most} }}");
            format!("inputs = ['{input}']\n{run}\n")
        };
        let candidates = ["sound"].iter().chain(self.defects).collect_vec();
        let mut models = String::new();
        if self.gates.iter().any(|gate| ["parity", "speedup"].contains(&gate.name)) {
            let most = candidates.iter().map(|name| processes(name)).max().unwrap();
            models += &model("reference", &(keys("main", most) + "golden = false"));
        }
        for name in candidates {
            let defect = if is_planted { name } else { "" };
            let keys = keys("main", processes(name));
            models += &model(name, &format!("{keys}options.defect = '{defect}'"));
        }
        // It takes turns with no other, so it gives a second shard something to pass.
        models + &model("bystander", &keys("spare", 2))
    }

    fn run(&self, way: Way) -> Ran {
        let project = &self.project;
        reset_counts(project);
        for folder in ["reports", "parts"] {
            let _ = fs::remove_dir_all(project.path(folder));
        }
        let base = if self.has_base() { "--base HEAD" } else { "" };
        let run = |flags: &str| project.runner(&format!("spec.toml --format json {base} {flags}"));
        match way {
            Way::Whole => run(""),
            Way::Shards => {
                run("--shard 1/2 --out parts");
                run("--shard 2/2 --out parts");
                let parts = "parts/spec.shard-1-of-2.json parts/spec.shard-2-of-2.json";
                project.runner(&format!("merge {parts} --format json"))
            }
            Way::Resumed => {
                project.write("interrupt", "");
                run("").code(130);
                let resumed = run("--resume");
                assert!(!resumed.stderr.contains("with 0 of the"), "{}", resumed.stderr);
                resumed
            }
        }
    }

    /// Runs it, and says what is wrong with the result.
    pub fn faults(&self, way: Way) -> Vec<String> {
        let ran = self.run(way);
        let gates = self.gates.iter().map(|gate| gate.name).join("+");
        let place = format!("{}, {way:?}", self.task.name);
        let Ok(report) = fs::read(self.project.path("reports/spec.json")) else {
            return vec![format!("{place}: {gates} gives no report: {}", ran.stderr)];
        };
        let report: Value = serde_json::from_slice(&report).unwrap();

        let mut faults = Vec::new();
        let codes: &[i32] = if self.defects.is_empty() { &[0] } else { &[1, 3] };
        if !ran.status.is_some_and(|code| codes.contains(&code)) {
            faults.push(format!("{:?} under {gates} exits with {:?}", self.defects, ran.status));
        }
        for gate in self.gates {
            let checks = self.checks(gate, "sound", &report);
            if checks.is_empty() || checks.iter().any(|check| check["verdict"] != "pass") {
                faults.push(format!(
                    "{} stops the sound model: {}",
                    gate.name,
                    checks.iter().join(" ")
                ));
            }
            for defect in self.task.defects(gate) {
                if self.defects.contains(&defect) && !self.stops(gate, defect, &report) {
                    faults.push(format!("{} lets {defect} pass", gate.name));
                }
            }
        }
        faults.iter().map(|fault| format!("{place}: {fault}")).collect()
    }

    fn stops(&self, gate: &Gate, model: &str, report: &Value) -> bool {
        let is_stop = |row: &Value| row["verdict"] == "fail" || row["verdict"] == "inconclusive";
        let has_failed = |cell: &Value| cell["model"] == model && cell["status"] == "failed";
        let is_decided =
            list(&report["decision"]).iter().any(|row| row["model"] == model && is_stop(row));
        is_decided
            && (list(&report["cells"]).iter().any(has_failed)
                || self.checks(gate, model, report).into_iter().any(is_stop))
    }

    /// What this gate, and no other, made of a model.
    fn checks<'r>(&self, gate: &Gate, model: &str, report: &'r Value) -> Vec<&'r Value> {
        let of_model = list(&report["checks"])
            .iter()
            .filter(|check| text(&check["cell"]).split('/').next() == Some(model));
        let (of_base, others): (Vec<_>, Vec<_>) = of_model.partition(|check| {
            check["kind"] == "base" || text(&check["reference"]).contains("@base")
        });
        let of_kind = others.into_iter().filter(|check| check["kind"] == gate.kind);
        match gate.rule {
            Rule::Base | Rule::Loosened => of_base,
            Rule::Worse | Rule::Change => {
                of_base.into_iter().filter(|check| check["kind"] == gate.kind).collect()
            }
            Rule::Parity | Rule::Golden | Rule::Quality => of_kind.collect(),
            Rule::Limit(keys) => {
                let is_named = |metric: &Value| keys.contains(&format!("'{}'", text(metric)));
                of_kind.filter(|check| is_named(&check["details"]["metric"])).collect()
            }
        }
    }
}

/// As few as will do, since the processes are most of the cost.
fn processes(model: &str) -> usize {
    match model {
        "slow-process" => 5,
        // Its third interrupts the run, when the defects of one process have shown.
        "sound" => 3,
        _ => 2,
    }
}

fn commit(project: &Project) {
    project.write(".gitignore", "counts\nreports\nparts\ninterrupt\n");
    for arguments in ["init --quiet", "add --all", "commit --quiet --message sound"] {
        let mut git = project.program("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        Ran::of(git.args(arguments.split(' '))).code(0);
    }
}
