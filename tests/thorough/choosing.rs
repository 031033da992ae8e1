//! `[choose]`, on `tests/workers/contestant.py`, whose true speed and accuracy are known.
//! `scripts/benchmark.py search_errors` counts the wrong choices over many seeds.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Project, cell, has, list, text};

const FASTEST: &str = "[choose]\nmaximize = 'speedup'\n";
const WITHIN_A_POINT: &str = "[[limit]]\nmetric = 'top1_change'\nmin = -0.01\n";
const FASTER: &str = "[[limit]]\nmetric = 'speedup'\nmin = 1.1\n";

/// The model `float` at 10 ms, and one model for each name and its options, on 1,800 rows.
fn contest(rules: &[&str], models: &[(&str, &str)]) -> Project {
    let models = [("float", "ms = 10")].into_iter().chain(models.iter().copied());
    let tables = models.map(|(name, options)| {
        format!(
            "[models.{name}]\nbackend = 'worker'\noptions = {{ name = '{name}', {options} }}\n\
             command = ['python3', '-S', '${{ROOT}}/tests/workers/contestant.py']\n"
        )
    });
    let project = Project::new(&format!(
        "task = 'infer'\nrun = {{ warmup = 0, timed = 2 }}\n{}\n{}\
         [inputs.rows]\ntable = 'rows.csv'\ntruth = 'label'\n",
        rules.concat(),
        tables.collect::<String>()
    ));
    let rows = (0..1800).map(|row| format!("{row},{}\n", row % 2));
    project.write("rows.csv", format!("x,label\n{}", rows.collect::<String>()));
    project
}

fn candidate<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut all = list(&report["searches"][0]["candidates"]).iter();
    all.find(|own| own["name"] == name).unwrap_or_else(|| panic!("no candidate {name}"))
}

/// The rows of each of a model's processes of one kind, `timed` or `scored`.
fn processes(project: &Project, model: &str, kind: &str) -> Vec<HashSet<String>> {
    let log = project.read(&format!("log-{model}"));
    let lines = log.lines().filter_map(|line| line.strip_prefix(kind));
    lines.map(|rows| rows.split_whitespace().map(Into::into).collect()).collect()
}

#[test]
fn the_fastest_that_keeps_its_quality_is_chosen_and_the_others_cost_little() {
    let models = [
        ("slow", "ms = 30"),
        ("ruined", "ms = 1, loss = 0.3"),
        ("broken", "crashes = true"),
        ("sound", "ms = 4"),
        ("twin", "ms = 4.02, noise = 0.02"),
    ];
    let project = contest(&[FASTEST, WITHIN_A_POINT], &models);

    let ran = project.runner("spec.toml --format md,json,html,junit,comment").code(0);
    let report = project.report("spec");

    let choice = &report["choice"];
    assert!(choice["model"] == "sound" || choice["model"] == "twin", "{choice}");
    assert_eq!((&choice["confirmed"], list(&choice["ties"]).len()), (&json!(true), 1));
    assert!((choice["value"].as_f64().unwrap() - 2.5).abs() < 0.1);
    for (name, outcome) in [("slow", "behind"), ("ruined", "ruled-out"), ("broken", "ruled-out")] {
        assert_eq!(candidate(&report, name)["outcome"], outcome, "{name}");
    }
    has(&text(&candidate(&report, "broken")["reason"]), &["no such operator"]);
    has(&text(&candidate(&report, "ruined")["reason"]), &["top1_change"]);
    assert_eq!(processes(&project, "slow", "timed").len(), 1);
    assert_eq!(processes(&project, "slow", "scored").len(), 0);
    assert!(processes(&project, "ruined", "scored").iter().flatten().count() <= 200);
    let pin = format!("[models.{}]", text(&choice["model"]));
    ran.says(&[&pin]);
    has(&project.read("reports/spec.md"), &[&pin, "spec.choice-1.svg"]);
    has(&project.read("reports/spec.choice-1.svg"), &["sound", "ruined"]);
}

#[test]
fn the_figures_come_from_rounds_and_items_that_did_not_choose() {
    // Its first rounds are lucky ones.
    let project = contest(&[FASTEST, WITHIN_A_POINT], &[("lucky", "each_ms = [2, 5]")]);

    let report = project.run("", 0);

    assert_eq!(report["choice"]["model"], "lucky");
    assert!((report["choice"]["value"].as_f64().unwrap() - 2.0).abs() < 1e-9);
    let items = cell(&report, "lucky")["quality"]["top1"]["items"].as_u64().unwrap();
    assert!(items.abs_diff(1200) < 3);
    let scored = processes(&project, "lucky", "scored");
    let (last, earlier) = scored.split_last().unwrap();
    assert!(last.len() > 1100 && earlier.iter().all(|rows| rows.is_disjoint(last)));
}

#[test]
fn a_winner_that_does_not_hold_gives_way_to_the_next() {
    let models = [("fading", "each_ms = [2, 12]"), ("steady", "ms = 5")];
    let report = contest(&[FASTEST, FASTER], &models).run("", 0);

    assert_eq!(report["choice"]["model"], "steady");
    has(&text(&candidate(&report, "fading")["reason"]), &["when it was confirmed"]);
}

#[test]
fn where_none_qualifies_the_nearest_is_shown() {
    let models = [
        ("far", "ms = 2, loss = 0.3"),
        ("off", "ms = 3, churn = 0.01"),
        ("near", "ms = 5, loss = 0.06"),
    ];
    let too_slow = "[[limit]]\nmetric = 'mean'\nmax = 0.1\nwhere.model = 'float'\n";
    let parity = "[[parity]]\nreference = 'float'\ncandidate = 'off'\n";
    let rules = [FASTEST, WITHIN_A_POINT, too_slow, parity];
    let project = contest(&rules, &models);

    let report = project.run("", 1);

    assert_eq!([&report["choice"], &report["nearest"]["model"]], [&Value::Null, &json!("near")]);
    has(&project.read("reports/spec.md"), &["near", "top1_change"]);
}

#[test]
fn a_choice_that_the_data_cannot_confirm_exits_with_3() {
    let project = contest(&[FASTEST, WITHIN_A_POINT], &[("unsteady", "ms = 5, churn = 0.08")]);

    let report = project.run("", 3);

    assert_eq!(report["choice"]["model"], "unsteady");
    assert_eq!(report["choice"]["confirmed"], false);
    project.run("--strict", 1);
}

#[test]
fn the_baseline_is_kept_where_all_others_are_slower_or_wrong() {
    let models = [("slow", "ms = 20"), ("wrong", "ms = 2, loss = 0.2")];
    let report = contest(&[FASTEST, WITHIN_A_POINT], &models).run("", 0);

    assert_eq!(report["choice"]["model"], "float");
}

#[test]
fn a_parity_rules_out_and_so_does_a_build_that_fails() {
    let parity = "[[parity]]\nreference = 'float'\ncandidate = 'off'\n";
    // No parity names `free`, so its answers may differ.
    let models =
        [("off", "ms = 1, loss = 0.002"), ("unbuilt", "ms = 2"), ("free", "ms = 5, loss = 0.1")];
    let project = contest(&[FASTEST, parity], &models);

    let report = project.run("--set models.unbuilt.build=['false']", 0);

    assert_eq!(report["choice"]["model"], "free");
    assert_eq!(candidate(&report, "off")["outcome"], "ruled-out");
    has(&text(&candidate(&report, "unbuilt")["reason"]), &["build"]);
}

#[test]
fn a_parity_that_allows_some_items_off_rules_out_only_beyond_that_share() {
    let parity = |model| {
        format!("[[parity]]\nreference = 'float'\ncandidate = '{model}'\nmin_pass_rate = 0.95\n")
    };
    let models = [("far", "ms = 1, loss = 0.1"), ("near", "ms = 4, loss = 0.03")];

    let report = contest(&[FASTEST, &parity("far"), &parity("near")], &models).run("", 0);

    assert_eq!(report["choice"]["model"], "near");
    assert_eq!(report["choice"]["answers_checked"], true);
    assert_eq!(candidate(&report, "far")["outcome"], "ruled-out");
}

#[test]
fn a_quality_that_cannot_be_told_from_the_best_is_a_tie_and_a_clearly_worse_one_is_none() {
    let models = [("alike", "loss = 0"), ("worse", "loss = 0.15")];

    let report = contest(&["[choose]\nmaximize = 'top1_change'\n"], &models).run("", 0);

    assert_eq!(report["choice"]["model"], "float");
    assert_eq!(report["choice"]["ties"], json!(["alike"]));
}

#[test]
fn any_metric_can_be_sought() {
    let models = [("small", "ms = 20, rss = 1000, loss = 0.3"), ("quick", "ms = 2, loss = 0.3")];
    for (goal, model) in [
        ("minimize = 'peak_rss_bytes'", "small"),
        ("minimize = 'median'", "quick"),
        ("maximize = 'items_per_s'", "quick"),
        ("maximize = 'top1'", "float"),
    ] {
        let report = contest(&["[choose]\n", goal], &models).run("", 0);

        assert_eq!(report["choice"]["model"], model, "{goal}");
        assert_eq!(report["choice"]["ties"], json!([]), "{goal}");
    }
}

#[test]
fn an_axis_that_changes_the_work_gets_a_choice_for_each_value() {
    let axes = "[matrix]\nfile = ['rows', 'few']\nms = [8, 4]\n";
    let project = contest(&[FASTEST, axes], &[("other", "cases = [{ ms = 1 }]")]);
    let spec = project.read("spec.toml").replace("'rows.csv'", "'{{ file }}.csv'");
    project.write("spec.toml", spec.replace("cases = [{ ms = 1 }]", "ms = '{{ ms }}'"));
    project.write("few.csv", project.read("rows.csv").lines().take(41).join("\n"));

    let report = project.run("", 0);

    let choices = list(&report["searches"]).iter().map(|own| &own["choice"]["axes"]);
    let expected = ["rows", "few"].map(|file| json!({ "file": file, "ms": 4, "threads": 1 }));
    assert_eq!(choices.cloned().collect_vec(), expected);
    has(&text(&report["choice"]["pin"]), &["ms = 4"]);
}

#[test]
fn a_model_at_other_settings_is_held_to_its_own_parity_or_said_to_be_unchecked() {
    let axes = "[matrix]\ncase = [0, 1, 2]\n";
    let parity = "[[parity]]\nreference = 'float'\ncandidate = 'float'\n";
    let cases = "name = '{{ case }}', cases = [{ ms = 9 }, { ms = 1, loss = 0.01 }, { ms = 4 }]";
    for (rule, case) in [(parity, 2), ("", 1)] {
        let project = contest(&[FASTEST, axes, rule], &[]);
        project.write(
            "spec.toml",
            project.read("spec.toml").replace("name = 'float', ms = 10", cases),
        );

        let report = project.run("", 0);

        assert_eq!(report["choice"]["axes"]["case"], case);
        assert_eq!(project.read("reports/spec.md").contains("Nothing checked"), rule.is_empty());
    }
}

#[test]
fn several_inputs_keep_their_own_settings_in_the_pin_and_give_no_one_quality() {
    let other = "[matrix]\nlayout = ['nchw']\n[inputs.other]\ntable = 'rows.csv'\ntruth = 'label'\nlayout = '{{ layout }}'\n";
    let project = contest(&[FASTEST, other], &[("a", "ms = 4")]);

    let pin: toml::Table = text(&project.run("", 0)["choice"]["pin"]).parse().unwrap();

    assert_eq!(pin["inputs"]["other"]["layout"].as_str(), Some("nchw"));
    assert!(pin["models"]["a"].get("layout").is_none() && pin["inputs"].get("rows").is_none());
    project.runner("spec.toml --set choose.maximize=top1").code(1).complains(&["other, rows"]);
}

#[test]
fn an_interrupted_search_resumes_to_the_same_end() {
    // In the first round, in the race, and while it is being confirmed.
    for stop in [0, 2, 6] {
        let stops = format!("ms = 4, interrupts = {stop}");
        let models = [("a", stops.as_str()), ("b", "ms = 4.1")];
        let [whole, parted] = [(); 2].map(|()| contest(&[FASTEST, WITHIN_A_POINT], &models));
        let expected = whole.run("", 0);

        parted.write("interrupt", "").runner("spec.toml").code(130);
        let report = parted.run("--resume", 0);

        assert_eq!(report["searches"], expected["searches"], "{stop}");
        for kind in ["timed", "scored"] {
            assert_eq!(processes(&parted, "a", kind), processes(&whole, "a", kind), "{stop}");
        }
    }
}

#[test]
fn a_speed_in_doubt_is_marked_and_never_confirmed() {
    let project = contest(&[FASTEST], &[("a", "ms = 4, crowded_from = 0")]);

    let report = project.run("--set models.a.threads=2", 3);

    assert_eq!(report["choice"]["confirmed"], false);
    let withheld =
        |check: &Value| check["kind"] == "choice" && check["doubts"][0] == "oversubscribed";
    assert!(list(&report["checks"]).iter().any(withheld));
    let text = project.read("reports/spec.md");
    let is_marked = |name: &str| {
        let mut rows = text.lines().filter(|line| line.starts_with(&format!("| {name}")));
        rows.next().unwrap().contains("? | oversubscribed |")
    };
    assert!(is_marked("a") && !is_marked("float"), "{text}");
}

#[test]
fn a_doubt_from_the_trial_of_a_candidate_that_lost_stays_in_the_report() {
    let project = contest(&[FASTEST], &[("a", "ms = 2, crowded_from = 1"), ("b", "ms = 5")]);

    let report = project.run("--set models.a.threads=2", 0);

    assert_eq!(report["choice"]["model"], "b");
    let doubts = list(&report["doubts"]).iter().map(|own| json!([own["name"], own["cells"]]));
    assert_eq!(doubts.collect_vec(), [json!(["oversubscribed", ["a/rows/threads=2"]])]);
}

#[test]
fn the_baselines_doubt_is_not_laid_on_a_candidate() {
    let project = contest(&["[choose]\nminimize = 'mean'\n"], &[("a", "ms = 4")]);

    let flags = "--set models.float.threads=2 --set models.float.options.crowded_from=0";

    has(
        &text(&candidate(&project.run(flags, 3), "a at threads=1")["reason"]),
        &["the baseline's mean is in doubt"],
    );
}

#[test]
fn a_limit_that_selects_no_cell_fails_a_search() {
    let mistyped = "[[limit]]\nmetric = 'mean'\nmax = 1\nwhere = { model = 'a', threads = 2 }\n";
    let project = contest(&[FASTEST, mistyped], &[("a", "ms = 4")]);

    project.runner("spec.toml --set models.float.threads=2").code(1).says(&["nothing to check"]);
}

#[test]
fn the_first_try_has_half_the_chance_of_a_wrong_pass() {
    let three_rounds = "--set run.processes=3 --set run.max_processes=3";
    let code_is = |limit: &str, options, code| {
        let project =
            contest(&[FASTEST, "[[limit]]\nwhere.model = 'a'\n", limit], &[("a", options)]);
        project.run(three_rounds, code)
    };
    // The confirming rounds take 1.8, 2 and 2.2 ms. Student's t for two degrees of freedom is 4.30
    // at 97.5 %, 6.21 at 98.75 % and 7.65 at a third of the chance.
    let times = "each_ms = [2, 1.8, 2, 2.2]";
    let lowest = |t: f64| 5.0 * (-t * 0.1 / 3_f64.sqrt()).exp();
    code_is(&format!("metric = 'speedup'\nmin = {}", lowest(5.5)), times, 3);
    code_is(&format!("metric = 'speedup'\nmin = {}", lowest(7.0)), times, 0);

    let unsteady = "ms = 2, churn = 0.02";
    let report = code_is("metric = 'top1_change'\nmin = -0.1", unsteady, 0);
    let low = candidate(&report, "a")["quality_change"]["ci95"][0].as_f64().unwrap();
    code_is(&format!("metric = 'top1_change'\nmin = {}", low - 1e-4), unsteady, 3);
}

#[test]
fn other_threads_that_give_the_same_answers_have_lost_nothing_however_few_the_items() {
    let rules = [FASTEST, WITHIN_A_POINT, FASTER, "[matrix]\nthreads = [1, 2]\n"];
    for (on_two_threads, other_model, code) in
        [("ms = 4", "ms = 20", 0), ("ms = 4, loss = 0.3", "ms = 20", 1), ("ms = 20", "ms = 4", 3)]
    {
        let project = contest(&rules, &[("other", other_model)]);
        let cases =
            format!("name = '{{{{ threads }}}}', cases = [{{}}, {{}}, {{ {on_two_threads} }}]");
        project.write("spec.toml", project.read("spec.toml").replace("name = 'float'", &cases));

        project.run("--set inputs.rows.samples=120", code);
    }
}

#[test]
fn a_candidate_that_seems_to_break_a_limit_uses_up_no_try() {
    let models = [("doubtful", "ms = 2, loss = 0.02, churn = 0.03"), ("sound", "ms = 5")];
    let project = contest(&[FASTEST, WITHIN_A_POINT], &models);

    let report = project.run("", 0);

    assert_eq!(report["choice"]["model"], "sound");
    assert_eq!(candidate(&report, "doubtful")["outcome"], "unconfirmed");
    assert!(processes(&project, "doubtful", "scored").iter().flatten().count() < 1000);
}

#[test]
fn a_parity_renames_no_output_between_a_models_own_settings_and_skips_the_reference_itself() {
    let parity = "[[parity]]\nreference = 'float'\ncandidate = 'other'\noutputs.y = 'z'\n";
    for (second, parities) in [(4, 1), (40, 0)] {
        let axes = format!("[matrix]\nms = [10, {second}]\n");
        let project = contest(&[FASTEST, &axes, parity], &[("other", "ms = 30, output = 'z'")]);
        project
            .write("spec.toml", project.read("spec.toml").replace("ms = 10 ", "ms = '{{ ms }}' "));

        let report = project.run("", 0);

        assert_eq!(report["choice"]["axes"]["ms"], second.min(10));
        let made = list(&report["checks"]).iter().filter(|check| check["kind"] == "parity");
        assert_eq!(made.count(), parities);
    }
}

#[test]
fn a_race_that_stays_open_ends_after_twice_the_rounds() {
    let models =
        [("a", "each_ms = [2, 4, 2, 4, 2, 4, 3]"), ("b", "each_ms = [4, 2, 4, 2, 4, 2, 3.1]")];

    let report = contest(&[FASTEST], &models).run("--set run.processes=4", 0);

    assert_eq!(candidate(&report, "b")["rounds"], 8);
}

#[test]
fn it_runs_under_a_launcher() {
    let report = contest(&[FASTEST, WITHIN_A_POINT], &[("a", "ms = 4")]).run("--launcher env", 0);

    assert_eq!(report["choice"]["model"], "a");
}

#[test]
fn what_a_search_cannot_do_is_refused() {
    let project = contest(&[FASTEST], &[("a", "ms = 4")]);
    for (flags, cause) in [
        ("--shard 1/2", "shard"),
        ("--verify", "--verify"),
        ("--only a", "--only"),
        ("--set golden.path='g.json'", "golden"),
        ("--set choose.minimize='p95'", "minimize"),
        ("--set choose.maximize='items_per_z'", "items_per_s"),
        ("--set choose.maximize='p95'", "minimize"),
    ] {
        project.runner(&format!("spec.toml {flags}")).code(2).complains(&[cause]);
    }
}
