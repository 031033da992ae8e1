//! A search for the highest load that a server holds. The stand-in's slots make that known.

use serde_json::json;

use crate::stand_in::{spec, started};
use crate::support::{Project, cell, has, text};

/// A request takes 270 ms, so one that has waited for a slot has missed the objective.
fn searched(range: &str, tables: &[&str]) -> Project {
    let settings = format!("concurrency = {{ search = {range} }}\nobjective.ttft_ms = 380");
    let project = Project::new(&spec(&settings, &tables.concat()));
    project.write("spec.toml", project.read("spec.toml").replace("timed = 12", "timed = 24"));
    project
}

#[test]
fn the_capacity_is_the_number_of_slots_and_a_limit_takes_its_ratio() {
    let models = [("two", 2), ("five", 5)]
        .map(|(name, slots)| started(name, &format!("--ttft 200 --tpot 3 --slots {slots}")));
    let limit = "[[limit]]\nmetric = 'capacity_ratio'\nmin = 3\n";
    let project = searched("[2, 6]", &[&models.concat(), limit]);

    let report = project.run("--processes 2 --set run.max_processes=2", 1);

    for (name, slots) in [("two", 2.0), ("five", 5.0)] {
        let capacity = &cell(&report, name)["capacity"];
        assert!((capacity["value"].as_f64().unwrap() - slots).abs() < 1e-9, "{capacity}");
        assert_eq!(capacity["at_least"], false);
    }
    assert!((report["comparisons"][0]["speedup"].as_f64().unwrap() - 2.5).abs() < 1e-9);
}

#[test]
fn where_the_top_holds_it_says_at_least_and_gives_no_ratio() {
    let models = ["a", "b"].map(|name| started(name, "--tpot 3")).concat();
    let limit = "[[limit]]\nmetric = 'capacity_ratio'\nmin = 0.5\n";
    let project = searched("[1, 4]", &[&models, limit]);

    let report = project.run("--processes 2 --set run.max_processes=2", 3);

    assert_eq!(cell(&report, "a")["capacity"]["at_least"], json!(true));
    has(&text(&report["doubts"]), &["open-capacity"]);
    has(&project.read("reports/spec.md"), &["at least 4"]);
    let choosing =
        searched("[3, 4]", &[&started("a", "--tpot 3"), "[choose]\nmaximize = 'capacity'"]);
    assert_eq!(choosing.run("", 3)["choice"]["confirmed"], false);
}

#[test]
fn a_server_that_holds_no_load_fails() {
    let report = searched("[8, 16]", &[&started("m", "--ttft 400 --tpot 3")]).run("", 1);

    assert!(cell(&report, "m")["capacity"].is_null());
}

#[test]
fn a_search_needs_a_range_and_an_objective() {
    for (settings, cause) in [
        ("rate = { search = [1, 8] }", "needs an `objective`"),
        ("rate = { search = [8, 1] }\nobjective.ttft_ms = 9", "a lowest load, and then a higher"),
        ("concurrency = { search = [0, 4] }\nobjective.ttft_ms = 9", "search"),
    ] {
        let project = Project::new(&spec(settings, &started("m", "")));

        project.runner("spec.toml").code(2).complains(&[cause]);
    }
}
