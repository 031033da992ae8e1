//! The files for Bencher and github-action-benchmark.

use serde_json::Value;

use crate::support::{Project, close, list, text};

const FORMATS: &str = "--format json,bencher,github-benchmark";

/// `a` takes 4 and 6 ms in its two processes, and `b` half as long.
fn pair(keys_of_b: &str) -> Project {
    let b = format!("options = {{ log = 'b', each_ms = [2, 3, 2, 3] }}\n{keys_of_b}");
    let models = [("a", "options = { log = 'a', each_ms = [4, 6, 4, 6] }"), ("b", &b)];
    Project::scripted("run = { processes = 2, timed = 1 }", &models)
}

fn read(project: &Project, ending: &str) -> Value {
    serde_json::from_str(&project.read(&format!("reports/spec.{ending}.json"))).unwrap()
}

fn names(entries: &Value) -> Vec<String> {
    list(entries).iter().map(|entry| text(&entry["name"])).collect()
}

#[test]
fn each_figure_has_its_unit_its_bounds_and_its_direction() {
    let project = pair("");

    project.run(FORMATS, 0);

    let bencher = read(&project, "bencher");
    let latency = &bencher["spec/a/x/threads=1"]["latency"];
    close(&latency["value"], 5e6);
    // Student's t for one degree of freedom, times a standard error of 1 ms.
    assert!((latency["upper_value"].as_f64().unwrap() / 1e6 - 5.0 - 12.706).abs() < 1e-3);
    close(&bencher["spec/b/x/threads=1"]["fps"]["value"], 400.0);
    close(&bencher["spec/b/x/threads=1"]["speedup"]["lower_value"], 2.0);
    for measures in bencher.as_object().unwrap().values() {
        for (slug, entry) in measures.as_object().unwrap() {
            assert!(slug.chars().all(|own| own.is_ascii_lowercase() || own == '-'), "{slug}");
            assert!(entry.as_object().unwrap().values().all(Value::is_number), "{entry}");
        }
    }

    let [smaller, bigger] = ["smaller", "bigger"].map(|ending| read(&project, ending));
    let first = &smaller[0];
    assert_eq!([&first["name"], &first["unit"]], ["spec/a/x/threads=1 latency", "ms"]);
    close(&first["value"], 5.0);
    assert!(first["range"].is_string());
    assert!(names(&smaller).contains(&"spec/b/x/threads=1 peak_rss_bytes".into()));
    assert!(names(&bigger).contains(&"spec/b/x/threads=1 speedup".into()));
    assert!(names(&bigger).iter().all(|name| !names(&smaller).contains(name)));
}

#[test]
fn a_time_that_is_in_doubt_or_of_one_cold_call_is_left_out() {
    for (keys, flags) in [("threads = 4096", ""), ("", "--verify")] {
        let project = pair(keys);

        project.run(&format!("{FORMATS} {flags}"), 0);

        let bencher = read(&project, "bencher");
        let (_, of_b) = bencher.as_object().unwrap().iter().next_back().unwrap();
        assert_eq!(Vec::from_iter(of_b.as_object().unwrap().keys()), ["peak-rss-bytes"]);
    }
}

#[test]
fn a_tracker_never_gets_an_earlier_runs_figures_and_a_users_file_is_kept() {
    let project = pair("");
    let flags = format!("spec.toml {FORMATS} --set report.update=on-change");
    project.runner(&flags).code(0);
    project.runner(&flags).code(0).complains(&["wrote reports/spec.bigger.json"]);

    project.runner(&format!("{flags} --set run.warmpu=1")).code(2);
    assert_eq!(
        project.list("reports").into_iter().filter(|name| name.ends_with(".json")).count(),
        1
    );

    project.write("reports/spec.bigger.json", "[1]").runner(&flags).code(2);
    assert_eq!(project.read("reports/spec.bigger.json"), "[1]");
}
