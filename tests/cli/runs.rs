//! Goldens, launchers and shards on real runtimes, and the statistics against SciPy.

use serde_json::{Value, json};

use crate::support::{Project, Ran, cell, close, golden_files, has, list, text};

#[test]
fn a_blessed_model_passes_without_churn_and_a_changed_one_fails_naming_the_output_and_the_file() {
    let project = Project::new(
        "task = 'infer'\n[matrix]\nthreads = [1, 2]\n[golden]\npath = 'golden/g.json'\ncheck = ['outputs']\n[models.m]\nbackend = 'onnx'\npath = 'm.onnx'\n[inputs.small]\nrandom = true\nshape = [2, 3]\n[inputs.large]\nrandom = true\nshape = [500, 3]",
    );
    let model = |change| {
        project.python(&format!("import models\nmodels.linear('m.onnx', {change}, save_as_external_data=True, location='m.data', size_threshold=0)"))
    };
    model(0.0);

    project
        .runner("spec.toml --verify")
        .code(1)
        .says(&["no golden output", "`runner spec.toml --bless`"]);
    project
        .runner("spec.toml --verify --bless")
        .code(0)
        .says(&["m/small: added", "m/large: added"]);
    let (golden, first) = (project.valid("golden/g.json", "golden"), golden_files(&project));
    assert_eq!(list(&golden["cells"]["m/small"]["output"]["tensors"][0]["values"]).len(), 8);
    assert_eq!(
        project.python("import glob\nprint(np.load(*glob.glob('golden/g.tensors/*')).shape)"),
        "(500, 4)"
    );
    project.runner("spec.toml --verify --strict --threads 3").code(0).says(&["2 checks passed"]);
    project.runner("spec.toml --verify --bless").code(0).says(&["nothing to change"]);
    assert_eq!(golden_files(&project), first);

    std::fs::remove_file(project.path("m.data")).unwrap();
    model(0.5);
    project
        .runner("spec.toml --verify")
        .code(1)
        .says(&["y: 2 of 8 elements", "sha256 of `path` has changed"]);
    project.runner("spec.toml --verify --no-golden").code(0);
    project
        .runner("spec.toml --verify --set tolerance.atol=1")
        .code(0)
        .complains(&["m/small, m/large: the sha256 of `path`"]);
    assert_eq!(golden_files(&project), first);
    project
        .runner("spec.toml --verify --bless --only m/large")
        .code(0)
        .says(&["m/large: replaced"]);
    assert_eq!(
        project.valid("golden/g.json", "golden")["cells"]["m/small"],
        golden["cells"]["m/small"]
    );
    assert_eq!(project.list("golden/g.tensors").len(), 1);
    project
        .runner("spec.toml --verify --only m/large")
        .code(0)
        .complains(&["m/small: in the golden file, but not run"]);
}

#[test]
fn the_committed_golden_of_the_embeddings_spec_passes() {
    Project::new("")
        .runner("${ROOT}/specs/embeddings.toml --verify --strict --threads 1")
        .code(0)
        .says(&["10 checks passed"]);
}

#[test]
fn a_launcher_that_grants_one_core_marks_the_cell_and_says_how_to_ask_for_more() {
    let project = Project::new(
        "task = 'infer'\nrun = { processes = 1, timed = 2 }\ninputs.x.random = true\n[models.m]\nbackend = 'onnx'\npath = '${ROOT}/specs/assets/tiny.onnx'\nthreads = 4",
    );
    let cpu = project.python("print(min(os.sched_getaffinity(0)))");

    Ran::of(project.command("spec.toml --launcher").arg(format!("taskset -c {cpu}"))).code(0);
    let report = project.report("spec");
    assert!(
        cell(&report, "m")["oversubscribed"] == true && cell(&report, "m")["machine"]["cores"] == 1
    );
    has(&text(&report["warnings"]), &["usable cores (1)", "--cpus-per-task"]);
}

#[test]
fn the_statistics_equal_numpys_and_scipys() {
    let project = Project::new("");
    let draw = |seed, scale| {
        project.python(&format!("r = np.random.default_rng({seed})\nprint((r.lognormal(size=(4, 37), sigma=.4) * r.uniform(1, 1.2, (4, 1)) * {scale}).tolist())"))
    };
    let (a, b) = (draw(1, 3), draw(2, 1));
    let keys = |log, samples| format!("options = {{ log = '{log}', each_samples = {samples} }}");
    let project = Project::scripted(
        "[run]\nprocesses = 4\ntimed = 37\nschedule = 'processes'",
        &[("a", &keys("a", &a)), ("b", &keys("b", &b))],
    );

    let report = project.run("", 0);
    let expected: Value = serde_json::from_str(&project.python(&format!(
        "from scipy import stats
a, b = np.array({a}), np.array({b})
ci = stats.t.interval(.95, 3, a.mean(), stats.sem(a.mean(1)))
welch = stats.ttest_ind(a.mean(1) / a.mean(), b.mean(1) / b.mean(), equal_var=False).confidence_interval()
print(json.dumps(dict(latency=dict(mean=a.mean(), median=np.median(a), p95=np.percentile(a, 95), p99=np.percentile(a, 99), min=a.min(), max=a.max(), stddev=a.std()),
    ci=ci, speedup=a.mean() / b.mean(), ratio_ci=list(a.mean() / b.mean() * np.exp(welch)))))"
    )))
    .unwrap();
    let latency = &cell(&report, "a")["latency_ms"];
    let number = |value: &Value| value.as_f64().unwrap();
    for (name, value) in expected["latency"].as_object().unwrap() {
        close(&latency[name], number(value));
    }
    for end in [0, 1] {
        close(&latency["ci95"][end], number(&expected["ci"][end]));
        close(&report["comparisons"][0]["ci95"][end], number(&expected["ratio_ci"][end]));
    }
    close(&report["comparisons"][0]["speedup"], number(&expected["speedup"]));
    close(&cell(&report, "a")["metrics"]["fps"], 1000.0 / number(&expected["latency"]["mean"]));
}

#[test]
fn three_shards_merged_have_the_cells_outputs_and_verdicts_of_one_run() {
    let project = Project::new("");
    let run = "${ROOT}/specs/s3-tiny.toml --verify --set matrix.seconds=[1,2,3]";
    project.runner(&format!("{run} --out whole")).code(0);
    for index in 1..=3 {
        project.runner(&format!("{run} --shard {index}/3 --out parts")).code(0);
    }

    let parts: Vec<String> = project
        .list("parts")
        .into_iter()
        .skip(1)
        .filter(|name| name.ends_with(".json"))
        .rev()
        .map(|name| format!("parts/{name}"))
        .collect();
    project.runner(&format!("merge {}", parts.join(" "))).code(0);
    let essence = |report: Value| {
        let cells: Vec<Value> = list(&report["cells"])
            .iter()
            .map(|cell| json!([cell["id"], cell["status"], cell["output"]]))
            .collect();
        json!([cells, report["checks"], report["verdict"], report["complete"]])
    };
    assert_eq!(
        essence(project.report("s3-tiny")),
        essence(project.valid("whole/s3-tiny.json", "report"))
    );
}
