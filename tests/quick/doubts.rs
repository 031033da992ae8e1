//! A doubt withholds a verdict, and a pass needs its reference.

use serde_json::{Value, json};

use crate::support::{Project, cell, has, list, python_worker, root, text};

const BRIEF: &str = "run = { processes = 2, timed = 1 }";
const TWICE_AS_FAST: &str = "limit = [{ metric = 'speedup', min = 2 }]";
const PARITY: &str = "parity = [{ reference = 'a', candidate = 'b' }]";
const MISSING: &str = "optional = true\nfiles.w = 'absent'";

/// `b` is four times as fast as `a`, on a quarter of its input.
fn unlike_work(head: &str) -> Project {
    let models = [("a", "shape = [400]\noptions.ms = 4"), ("b", "shape = [100]")];
    Project::scripted(&format!("{BRIEF}\n{head}"), &models)
}

#[test]
fn a_doubt_withholds_the_check_and_the_headline_in_every_format() {
    let project = unlike_work(TWICE_AS_FAST);

    let ran = project.runner("spec.toml --format md,json,html,csv,junit,comment").code(3);
    assert!(!ran.stdout.lines().next().unwrap().contains('×'), "{}", ran.stdout);
    let report = project.report("spec");
    assert_eq!(report["checks"][0]["doubts"], json!(["unlike-work"]));
    assert_eq!(report["decision"][1]["speedup"], Value::Null);
    assert_eq!(list(&cell(&report, "b")["processes"]).len(), 2);
    for ending in ["md", "html", "csv", "junit.xml", "comment.md"] {
        let written = project.read(&format!("reports/spec.{ending}")).replace('\\', "");
        has(written.split("<details>").next().unwrap(), &["unlike-work"]);
    }
    has(&ran.stdout, &["4.00× (4.00–4.00) ?"]);
    project.run("--strict", 1);
}

#[test]
fn two_runs_on_unlike_work_are_not_called_faster_or_slower() {
    let project = Project::scripted(BRIEF, &[("m", "shape = [400]\noptions.ms = 4")]);
    project.runner("spec.toml --out before").code(0);
    project.run("--set models.m.shape=[100] --set models.m.options.ms=1", 0);

    project
        .runner("compare before/spec.json reports/spec.json")
        .says(&["1 whose speed is in doubt"]);
}

#[test]
fn an_accepted_doubt_withholds_nothing_and_is_still_shown() {
    let project = unlike_work(&format!("accept = ['unlike-work']\n{TWICE_AS_FAST}"));

    project.runner("spec.toml").code(0).says(&["4.00× as fast"]).complains(&["accepted doubt"]);
    assert_eq!(project.report("spec")["doubts"][0]["accepted"], true);
    project.run("--set accept=['oversubscribed']", 3);
    project.runner("spec.toml --set accept=['unlike']").code(2).complains(&["unlike-work"]);
}

#[test]
fn a_doubt_with_no_check_on_it_changes_no_exit_code() {
    assert_eq!(unlike_work("").run("", 0)["verdict"], "unchecked");
}

#[test]
fn a_thread_count_beyond_the_cores_gets_no_verdict_and_is_not_the_models_best() {
    let head = format!("{BRIEF}\nmatrix.threads = [1, 4]\nlimit = [{{ metric = 'fps', min = 1 }}]");
    let project = Project::scripted(&head, &[("m", "options = { cores = 2, scaling = 1 }")]);

    let report = project.run("", 3);
    let verdicts = list(&report["checks"]).iter().map(|check| text(&check["verdict"]));
    assert_eq!(verdicts.collect::<Vec<_>>(), ["pass", "inconclusive"]);
    assert_eq!(report["decision"][0]["axes"]["threads"], 1);
}

#[test]
fn a_model_does_not_pass_without_its_reference_but_may_itself_be_missing() {
    for gate in [PARITY, TWICE_AS_FAST] {
        let project = |a, b| Project::scripted(&format!("{BRIEF}\n{gate}"), &[("a", a), ("b", b)]);

        assert_eq!(project(MISSING, "").run("", 3)["decision"][1]["verdict"], "inconclusive");
        project("", "").run("--only b", 3);
        project("", "").runner("spec.toml --only b --shard 1/1").code(3);
        assert_eq!(project("", MISSING).run("", 0)["verdict"], "unchecked");
    }
}

#[test]
fn a_model_whose_parity_had_no_cell_to_compare_has_failed() {
    let head = format!("{BRIEF}\n{PARITY}\n[inputs.y]\nrandom = true");
    let project = Project::scripted(&head, &[("a", "inputs = ['x']"), ("b", "inputs = ['y']")]);

    let report = project.run("", 1);
    assert_eq!(
        [&report["checks"][0]["subject"], &report["decision"][1]["verdict"]],
        ["model", "fail"]
    );
}

#[test]
fn a_cell_that_is_still_speeding_up_is_warmed_for_longer_with_its_group() {
    let head = "run = { processes = 2, warmup = 1, timed = 4 }";
    let cold_at_first = "options = { log = 'log', each_samples = [[3, 2, 1, 1], [3, 2, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]] }";
    let project = Project::scripted(head, &[("a", ""), ("b", cold_at_first)]);

    let report = project.run("", 0);
    let asked = project.read("log");
    let warmups = asked
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["request"]["warmup"].clone());
    assert_eq!(warmups.collect::<Vec<_>>(), [1, 1, 5, 5]);
    assert_eq!(report["doubts"], json!([]));
    assert_eq!(report["comparisons"][0]["speedup"], 1.0);
    assert_eq!(report["comparisons"][0]["paired"], true);

    let always_cold = "--set models.b.options.each_samples=[[3,2,1,1]]";
    has(&text(&project.run(always_cold, 0)["warnings"]), &["speeding-up", "after 21 calls"]);
    let accepted = project.run(&format!("{always_cold} --set accept=['speeding-up']"), 0);
    assert!(!text(&accepted["warnings"]).contains("measured again"));
}

#[test]
fn blessing_stores_nothing_that_the_run_did_not_pass() {
    let golden = format!("{BRIEF}\ngolden = {{ path = 'g.json', check = ['outputs'] }}");
    let poor = "limit = [{ metric = 'score', min = 0.9, where.model = 'b' }]";
    for (gate, a, b, code) in
        [(PARITY, MISSING, "", 3), (poor, "", "options.figures.metrics.score = 0.1", 1)]
    {
        let project =
            Project::scripted(&format!("{golden}\n{gate}"), &[("a", a), ("b", b), ("c", "")]);

        project.runner("spec.toml --bless").code(code).says(&["b/x: not blessed"]);
        let blessed = &project.valid("g.json", "golden")["cells"];
        assert!(blessed["b/x"].is_null() && blessed["c/x"].is_object());
    }
}

#[test]
fn a_tolerance_that_only_base_reads_needs_the_spec_to_say_so() {
    let project =
        Project::scripted(&format!("{BRIEF}\ntolerance.throughput.slower = 0.05"), &[("m", "")]);

    project.runner("spec.toml").code(2).complains(&["has no effect", "[base]"]);
    project.runner("spec.toml --set golden.check=['outputs']").code(2);
    project.write("spec.toml", project.read("spec.toml") + "[base]").run("", 0);
    project
        .runner("spec.toml --set golden={} --set tolerance.memory=5")
        .code(2)
        .complains(&["memory"]);
    Project::scripted("[golden]", &[("m", "golden = false")]).runner("spec.toml").code(2);
}

#[test]
fn a_limit_that_no_model_could_break_is_refused_before_anything_runs() {
    for (limit, cause) in
        [("'speedup', min = 0", "cannot fail"), ("'p95_ms', max = 5", "write `p95`")]
    {
        let project = Project::scripted(&format!("limit = [{{ metric = {limit} }}]"), &[("m", "")]);

        project.runner("spec.toml").code(2).complains(&["spec.toml:2:", cause]);
    }
}

#[test]
fn one_process_that_breaks_a_limit_on_a_workers_own_figure_fails_it() {
    let code = "import os
is_first = not os.path.exists('ran')
class Model:
    def call(self): return [1.0]
    def metrics(self):
        open('ran', 'w')
        return dict(errors=100 * is_first)
def load(cell): return Model()";
    let project = python_worker("[[limit]]\nmetric = 'errors'\nmax = 1", "random = true", code);

    project.runner("spec.toml --processes 3").code(1).says(&["errors is 100"]);
    project.run("--processes 3", 0);
}

#[test]
fn a_longer_warm_up_does_not_drop_a_process_that_broke_such_a_limit() {
    let code = "import os, time
is_first = not os.path.exists('ran')
waits = [0.04, 0.02, 0.01]
class Model:
    def call(self):
        time.sleep(waits.pop(0) if waits else 0.001)
        return [1.0]
    def metrics(self):
        open('ran', 'w')
        return dict(errors=100 * is_first)
def load(cell): return Model()";
    let project = python_worker("[[limit]]\nmetric = 'errors'\nmax = 1", "random = true", code);

    let flags = "spec.toml --processes 3 --warmup 1 --timed 4";
    project.runner(flags).code(1).says(&["errors is 100"]);
}

#[test]
fn a_worker_that_does_not_count_its_cores_has_the_machines() {
    let project = Project::scripted(BRIEF, &[("m", "threads = 4096")]);
    let script = std::fs::read_to_string(root("tests/workers/scripted.py")).unwrap();
    project.write("scripted.py", script.replace("cores=options.get(\"cores\", 64),", ""));
    project.write("spec.toml", project.read("spec.toml").replace("${ROOT}/tests/workers/", ""));

    assert_eq!(project.run("", 0)["doubts"][0]["name"], "oversubscribed");
}

#[test]
fn the_headline_recommends_no_model_whose_answers_were_not_checked() {
    let project = |gate: &str| {
        Project::scripted(&format!("{BRIEF}\n{gate}"), &[("a", "options.ms = 4"), ("b", "")])
    };

    project(TWICE_AS_FAST).runner("spec.toml").says(&["its answers were not checked"]);
    project(PARITY).runner("spec.toml").says(&["the fastest model that passed"]);
}
