//! `--shard` and `runner merge`.

use serde_json::json;

use crate::support::{Project, close, has, list, root, text};

fn shard(index: usize, count: usize) -> String {
    format!("parts/spec.shard-{index}-of-{count}.json")
}

fn split(limit: &str) -> Project {
    let head = format!(
        "run = {{ processes = 2, schedule = 'processes' }}\n[[limit]]\nmetric = 'speedup'\n{limit}"
    );
    let project = Project::scripted(&head, &[("a", "options.ms = 3"), ("b", "")]);
    for index in 1..=2 {
        project.runner(&format!("spec.toml --strict --shard {index}/2 --out parts")).code(0);
    }
    project
}

#[test]
fn shards_are_even_cover_every_cell_once_and_keep_linked_cells_together() {
    let head = "run.schedule = 'processes'\nmatrix.threads = [1, 2, 3]\n[[parity]]\nreference = 'a'\ncandidate = 'c'\n[[parity]]\nreference = 'b'\ncandidate = 'c'";
    let project = Project::scripted(
        head,
        &[("a", ""), ("b", ""), ("c", ""), ("d", ""), ("e", "optional = true")],
    );
    let cells = |shard: &str| {
        project
            .runner(&format!("plan spec.toml --shard {shard}"))
            .code(0)
            .stdout
            .replace("/x/threads=", "")
            .replace('\n', " ")
    };

    assert_eq!(["1/2", "2/2"].map(cells), ["a1 a3 b1 b3 c1 c3 e1 e3 ", "a2 b2 c2 d1 d2 d3 e2 "]);
    assert_eq!(["4/99", "7/99"].map(cells), ["d1 ", ""]);
    for wrong in ["0/2", "3/2", "2", "1/2 --bless"] {
        project.runner(&format!("spec.toml --shard {wrong}")).code(2);
    }
}

#[test]
fn merge_computes_the_speedups_and_limits_that_span_shards() {
    for (limit, code) in [("min = 2.9", 0), ("min = 3.1", 1)] {
        let project = split(limit);

        project
            .runner(&format!("merge {} {}", shard(2, 2), shard(1, 2)))
            .code(code)
            .says(&["3.00× (3.00–3.00)"]);
        let report = project.report("spec");
        close(&report["comparisons"][0]["speedup"], 3.0);
        assert_eq!(list(&report["checks"]).len(), 1);
        assert!(!text(&report["warnings"]).contains("unlike machines"));
    }
}

#[test]
fn merge_refuses_missing_doubled_and_foreign_parts() {
    let (project, [one, two]) = (split("min = 1"), [1, 2].map(|index| shard(index, 2)));

    project.runner(&format!("merge {one} {two} --format junit")).code(0);
    project
        .runner(&format!("merge {one} --format junit"))
        .code(1)
        .complains(&["b/x/threads=1: missing"]);
    project
        .runner(&format!("merge {one} {two} {one}"))
        .code(1)
        .complains(&["a/x/threads=1: doubled"]);
    project.write(
        "cut.json",
        project.read(&two).replace("\"interrupted\": false", "\"interrupted\": true"),
    );
    project.runner(&format!("merge {one} cut.json")).code(1).complains(&["--resume"]);
    project.runner("spec.toml --shard 2/2 --timed 3 --out parts").code(0);
    project.runner(&format!("merge {one} {two}")).code(2).complains(&["not parts of one run"]);
    assert!(project.list("reports").is_empty());
}

#[test]
fn a_hidden_value_that_differs_is_noticed_unless_it_is_a_credential() {
    let head = "run = { processes = 1, schedule = 'processes' }\nreport.update = 'on-change'";
    let project =
        Project::scripted(head, &[("a", ""), ("b", "env = { BITS = '16', PASSWORD = 'first1' }")]);
    project.runner("spec.toml --shard 1/2 --out parts").code(0);
    project.write("before.json", project.run("", 0).to_string());
    let merge = format!("merge {} {} --out merged", shard(1, 2), shard(2, 2));

    for (change, code) in [("PASSWORD=second", 0), ("BITS='8'", 2)] {
        project
            .runner(&format!("spec.toml --shard 2/2 --out parts --set models.b.env.{change}"))
            .code(0);
        project.runner(&merge).code(code);
    }
    project.run("--set models.b.env.BITS='8'", 0);
    project.runner("compare before.json reports/spec.json").code(0).says(&["a hidden value"]);
}

#[test]
fn speeds_from_unlike_machines_are_marked_and_pass_no_limit() {
    let project = split("min = 1");
    let mut other = project.valid(&shard(2, 2), "report");
    other["machine"]["cpu"] = "Abacus".into();

    project
        .write("other.json", other.to_string())
        .runner(&format!("merge {} other.json", shard(1, 2)))
        .code(1)
        .says(&["on unlike machines", "‡"]);
    let report = project.report("spec");
    has(&text(&report["warnings"]), &["the cells ran on unlike machines"]);
    assert_eq!(
        [&report["cells"][1]["machine"]["cpu"], &report["comparisons"][0]["unlike_machines"]],
        [&json!("Abacus"), &json!(true)]
    );
    has(&text(&report["checks"][0]["message"]), &["inconclusive", "unlike machines"]);
}

#[test]
fn cells_that_take_turns_stay_in_one_shard_and_a_shard_left_empty_still_merges() {
    let head = "run.processes = 2\nmatrix.threads = [1, 2]\ninputs.w.random = true";
    let project = Project::scripted(head, &[("a", "options.ms = 3"), ("b", "")]);

    let first = project.runner("plan spec.toml --shard 1/3").code(0).stdout;
    assert_eq!(first.lines().filter(|id| id.contains("/w/")).count(), 4);
    for index in 1..=3 {
        project.runner(&format!("spec.toml --shard {index}/3 --out parts")).code(0);
    }
    project.runner(&format!("merge {}", [3, 2, 1].map(|index| shard(index, 3)).join(" "))).code(0);
    let report = project.report("spec");
    assert_eq!(list(&report["comparisons"]).len(), 4);
    assert!(list(&report["comparisons"]).iter().all(|comparison| comparison["paired"] == true));
}

#[test]
fn merge_refuses_parts_between_which_a_parity_was_never_checked() {
    let head = "run.processes = 1\nparity = [{ reference = 'a', candidate = 'b' }]";
    let project = Project::scripted(head, &[("a", ""), ("b", "options.values = [9, 9]")]);
    for (model, code) in [("a", 0), ("b", 3)] {
        project.runner(&format!("spec.toml --only {model} --out {model}")).code(code);
    }

    project.runner("merge a/spec.json b/spec.json").code(1).complains(&["never checked"]);
}

#[test]
fn a_shard_that_cannot_start_leaves_no_older_report_to_merge() {
    let head = "run = { processes = 1, schedule = 'processes' }";
    let project = Project::scripted(head, &[("a", ""), ("b", "files.w = 'w'")]);
    project.write("w", "weights").runner("spec.toml --shard 2/2 --out parts").code(0);

    std::fs::remove_file(project.path("w")).unwrap();
    project.runner("spec.toml --shard 2/2 --out parts").code(1);
    assert!(!project.path(&shard(2, 2)).exists());
}

#[test]
fn merge_refuses_parts_between_which_a_workers_script_changed() {
    let head = "run = { processes = 1, schedule = 'processes' }";
    let project = Project::scripted(head, &[("a", ""), ("b", "")]);
    let script = std::fs::read_to_string(root("tests/workers/scripted.py")).unwrap();
    project.write("spec.toml", project.read("spec.toml").replace("${ROOT}/tests/workers/", ""));
    for (index, change) in [(1, ""), (2, "# changed")] {
        project.write("scripted.py", format!("{script}{change}"));
        project.runner(&format!("spec.toml --shard {index}/2 --out parts")).code(0);
    }

    let merged = project.runner(&format!("merge {} {}", shard(1, 2), shard(2, 2)));
    merged.code(1).complains(&["scripted.py was not the same"]);
}

#[test]
fn merge_names_the_python_file_beside_a_worker_that_changed_and_sees_a_new_one() {
    let head = "run = { processes = 1, schedule = 'processes' }";
    let project = Project::scripted(head, &[("a", ""), ("b", "")]);
    project.write("scripted.py", std::fs::read(root("tests/workers/scripted.py")).unwrap());
    project.write("spec.toml", project.read("spec.toml").replace("${ROOT}/tests/workers/", ""));
    project.write("helper.py", "A = 1").runner("spec.toml --shard 1/2 --out parts").code(0);

    for (name, refusal) in [
        ("new.py", "the list of Python files beside scripted.py was not the same"),
        ("helper.py", "helper.py was not the same"),
    ] {
        project.write(name, "A = 2").runner("spec.toml --shard 2/2 --out parts").code(0);
        let merged = project.runner(&format!("merge {} {}", shard(1, 2), shard(2, 2)));
        merged.code(1).complains(&[refusal]);
    }
}
