//! No rule passes what it cannot judge, no key is ignored in silence, and no summary hides a failure.

use crate::support::{Project, has, python_worker, text};

const PARITY: &str = "run.processes = 1\n[[parity]]\nreference = 'a'\ncandidate = 'b'";

fn pair(parity: &str, a: &str, b: &str) -> Project {
    let [a, b] = [a, b].map(|options| format!("options = {{ {options} }}"));
    Project::scripted(&format!("{PARITY}\n{parity}"), &[("a", &a), ("b", &b)])
}

#[test]
fn a_rule_that_does_not_suit_the_data_gives_way_to_one_that_does() {
    let ids = |values: &str| format!("values = {values}, tensors = [{{ dtype = 'int64' }}]");
    for (tolerance, a, b) in [
        ("cosine = 0.999", "values = [0.001]".into(), "values = [950]".into()),
        ("top_k = 2", "values = [1, 2]".into(), "values = [9, 7]".into()),
        ("cosine = 0.999", ids("[3000, 3001]"), ids("[3002, 3003]")),
        ("", "values = [1e-6, 2e-6]".into(), "values = [0, 0]".into()),
    ] {
        let parity = format!("tolerance = {{ {tolerance} }}");
        pair(&parity, &a, &b).run("", 1);
        pair(&parity, &a, &a).run("", 0);
    }
    pair("tolerance.atol = 5", "values = [1, 2]", "values = [0, 0]")
        .runner("spec.toml")
        .code(1)
        .says(&["even zeros would pass"]);
}

#[test]
fn identical_rows_of_zeros_pass_every_rule() {
    let zeros = "values = [0, 0, 0]";
    for tolerance in ["cosine = 0.999", "top_k = 1", "atol = 0"] {
        pair(&format!("tolerance.{tolerance}"), zeros, zeros).run("", 0);
    }
}

#[test]
fn naming_one_pair_of_outputs_excuses_no_other() {
    let a = "tensors = [{ name = 'p' }, { name = 'q' }, { name = 'r' }]";
    let b = "tensors = [{ name = 'z' }, { name = 'w' }]";

    pair("outputs.p = 'z'", a, b).runner("spec.toml").code(1).says(&["no partner"]);
}

#[test]
fn a_failure_never_advises_a_tolerance_that_would_pass_anything() {
    let ran = pair("", "values = [1, -1]", "values = [-1, 1]").runner("spec.toml").code(1);

    assert!(!ran.stdout.contains("would pass"), "{}", ran.stdout);
}

#[test]
fn a_key_or_pattern_with_no_effect_is_refused_by_every_command() {
    let project = pair("tolerance = { throughput.slower = 0.1, logprobs = 1 }", "", "");
    let flags = "--set models.b.tolerance.atol=1 --set inputs.x.mean=128 --set matrix.exclude=[{threads=7}]";
    let idle = ["tolerance.throughput", "logprobs", "models.b.tolerance.atol", "mean", "exclude.0"];

    for command in ["spec.toml", "plan spec.toml"] {
        project.runner(&format!("{command} {flags}")).code(2).complains(&idle);
        pair("", "", "")
            .runner(&format!("{command} --only a --only int-8"))
            .code(2)
            .complains(&["int-8"]);
    }
}

#[test]
fn a_tolerance_for_an_output_that_the_pair_lacks_fails_even_beside_a_skipped_model() {
    let project = pair("tolerance.outputs.why.atol = 0", "", "");
    let absent = "[models.tpu]\nbackend = 'worker'\ncommand = ['no-such-program']\noptional = true";
    project.write("spec.toml", project.read("spec.toml") + absent);

    project.runner("spec.toml").code(1).says(&["names why"]);
}

#[test]
fn verify_checks_a_limit_that_is_no_matter_of_speed() {
    let limits = "limit = [{ metric = 'accuracy', min = 0.9 }, { metric = 'fps', min = 1e9 }]";
    let project = Project::scripted(limits, &[("m", "options.figures.metrics.accuracy = 0.5")]);

    project.run("--verify", 1);
    project.run("--verify --set limit.0.min=0.4", 0);
}

#[test]
fn an_optional_model_is_excused_only_for_what_is_missing() {
    let sha256 = "0".repeat(64);
    let file =
        format!("files.w = {{ url = 'http://127.0.0.1:9/w', path = 'w', sha256 = '{sha256}' }}");
    let project = Project::scripted("", &[("a", ""), ("b", &format!("optional = true\n{file}"))]);

    project.run("--offline", 0);
    project.write("w", "other").runner("spec.toml --offline").code(1).complains(&["sha256"]);
}

#[test]
fn one_local_file_never_stands_for_two_addresses() {
    let [a, b] =
        ["old", "new"].map(|folder| format!("files.w = 'http://127.0.0.1:9/{folder}/w.bin'"));
    let project = Project::scripted(PARITY, &[("a", &a), ("b", &b)]);
    project.write("copies/w.bin", "weights");

    crate::support::Ran::of(project.command("spec.toml --offline").env("RUNNER_ASSETS", "copies"))
        .code(1)
        .complains(&["would stand for both"]);
}

#[test]
fn the_first_line_of_every_output_says_what_failed() {
    let project = pair("", "", "ms = 0.5, values = [9, 9]");
    let ran = project.runner("spec.toml --format md,json,comment").code(1);
    let compared = project.runner("compare reports/spec.json reports/spec.json").stdout;

    for output in [
        ran.stdout,
        compared,
        project.read("reports/spec.md"),
        project.read("reports/spec.comment.md"),
    ] {
        has(&output.lines().next().unwrap().to_lowercase(), &["fail"]);
    }
}

#[test]
fn no_green_file_is_left_beside_a_failing_run() {
    let project = pair("", "", "");
    project.run("--format json,junit", 0);

    project.run("--set models.b.options.values=[9,9]", 1);
    has(&project.read("reports/spec.junit.xml"), &["failures=\"1\""]);
    project.run("--format json,junit", 0);
    project.runner("spec.toml --set models.b.files.w=absent").code(1);
    assert!(!project.path("reports/spec.junit.xml").exists());
}

#[test]
fn a_candidate_that_scores_well_and_decodes_badly_fails() {
    let scores = "scores = [[-0.1, -3, -3], [-0.1, -3, -3]]";
    let model = |tokens: &str, text: &str| {
        let output =
            format!("prompt_tokens = [1], generated_tokens = {tokens}, logprobs = [-0.1, -0.1]");
        format!("options = {{ {scores}, output = {{ {output}, generated_text = '{text}' }} }}")
    };
    for (tokens, text, code) in [("[0, 0]", "aa", 0), ("[0, 2]", "ac", 1), ("[0, 0]", "zz", 1)] {
        let project = Project::scripted(
            PARITY,
            &[("a", &model("[0, 0]", "aa")), ("b", &model(tokens, text))],
        );
        let spec = project.read("spec.toml").replace("'infer'", "'generate'");

        project.write("spec.toml", spec.replace("random = true", "prompt = 'x'")).run("", code);
    }
}

/// A parity of two scripted language models, of which each answer has one token.
fn generating(head: &str, a: &str, b: &str) -> Project {
    let models = [a, b].map(|options| format!("options = {{ log = 'log', {options} }}"));
    let project = Project::scripted(
        &format!("{head}\n{PARITY}"),
        &[("a", &models[0].replace("'log'", "'a'")), ("b", &models[1])],
    );
    let spec = project.read("spec.toml").replace("'infer'", "'generate'");
    project.write("spec.toml", spec.replace("random = true", "prompt = 'x'"));
    project
}

#[test]
fn a_model_whose_answer_wavers_passes_only_if_it_scores_both_as_near_ties() {
    let answer = |token| format!("{{ prompt_tokens = [1], generated_tokens = [{token}] }}");
    let steady = format!("output = {}", answer(0));
    let wavering = format!("each_output = [{}, {}]", answer(0), answer(1));
    for (scores, code) in [("", 1), (", scores = [[-0.69, -0.70]]", 0)] {
        let [steady, wavering] = [&steady, &wavering].map(|own| format!("{own}{scores}"));

        generating("", &steady, &wavering).run("--processes 2", code);
        generating("", &wavering, &steady).run("--processes 2", code);
    }
}

#[test]
fn a_candidate_must_decode_with_the_log_probability_that_it_scores() {
    let model = |token, logprob| {
        let tokens = format!("prompt_tokens = [1], generated_tokens = [{token}]");
        format!("scores = [[-0.69, -0.70]], output = {{ {tokens}, logprobs = [{logprob}] }}")
    };

    generating("", &model(0, -0.69), &model(1, -0.7)).run("", 0);
    generating("", &model(0, -0.69), &model(1, -3.0)).run("", 1);
}

#[test]
fn each_thread_count_is_scored_although_its_answer_is_the_same() {
    let output = "output = { prompt_tokens = [1], generated_tokens = [0] }";
    let [sound, off] = ["[[-0.1, -2.35]]", "[[-2.35, -0.1]]"].map(|own| format!("scores = {own}"));
    let cases = format!("case = '{{{{ threads }}}}', cases = [{{}}, {{ {sound} }}, {{ {off} }}]");

    let report = generating(
        "matrix.threads = [1, 2]",
        &format!("{output}, {sound}"),
        &format!("{output}, {cases}"),
    )
    .run("", 1);

    assert_eq!(
        [&report["checks"][0]["verdict"], &report["checks"][1]["verdict"]],
        ["pass", "fail"]
    );
}

#[test]
fn a_candidate_that_scores_only_given_tokens_cannot_choose_one_that_it_ranks_far_behind() {
    let model = |tokens: &str| {
        format!(
            "options.scores = [[-0.1, -0.2, -9]]\noptions.scores_given_tokens = true\n\
             options.output = {{ prompt_tokens = [1], generated_tokens = {tokens} }}"
        )
    };
    for (tokens, code) in [("[1]", 0), ("[2]", 1)] {
        let project = Project::scripted(PARITY, &[("a", &model("[0]")), ("b", &model(tokens))]);
        let spec = project.read("spec.toml").replace("'infer'", "'generate'");

        project.write("spec.toml", spec.replace("random = true", "prompt = 'x'")).run("", code);
    }
}

#[test]
fn marks_that_turn_text_around_are_replaced() {
    let project =
        python_worker("", "random = true", "def load(cell):\n    raise ValueError('a\\u2067b')");

    let ran = project.runner("spec.toml").code(1);
    assert!(
        ![ran.stdout, ran.stderr, project.read("reports/spec.md")].concat().contains('\u{2067}')
    );
}

#[test]
fn one_process_in_five_that_is_far_slower_or_larger_is_not_trimmed_away() {
    let limit = "run.max_processes = 5\n[[limit]]\nmetric = 'speedup'\nmin = 0.9";
    let flaky = "options = { log = 'log', each_ms = [1, 1, 40, 1, 1] }";
    let report = Project::scripted(limit, &[("a", ""), ("b", flaky)]).run("", 3);
    has(&text(&report["checks"][0]["message"]), &["is 0.1136"]);

    let keys = "options = { log = 'log', figures.peak_device_bytes = 0 }";
    let project = Project::scripted("golden.check = ['memory']", &[("a", keys)]);
    project.run("--bless", 0);
    project.run("", 0);
    project.run("--set models.a.options.each_rss=[1048576,1048576,41943040,1048576,1048576]", 1);
}

#[test]
fn whole_numbers_beyond_a_floats_reach_are_compared_exactly_without_numpy() {
    let code = "def load(cell):\n    return lambda: [2**60 + cell.options.get('more', 0)]";
    let project = python_worker("", "random = true", code);
    let second = "[models.n]\nbackend = 'worker'\ncommand = ['python3', 'w.py']\noptions.more = 99";
    let spec = project.read("spec.toml");
    let parity = "[[parity]]\nreference = 'm'\ncandidate = 'n'";

    project.write("spec.toml", format!("{spec}\n{second}\n{parity}")).run("", 1);
}

#[test]
fn an_input_or_thread_count_that_no_cell_has_is_named_and_a_placeholder_keeps_its_bounds() {
    let head = "run.processes = 1\nmatrix.threads = [2, 4]\ninputs.idle.random = true";
    let project = Project::scripted(head, &[("a", "inputs = ['x']\nthreads = 1")]);
    project.runner("spec.toml --verify --timed 9").code(0).complains(&[
        "`inputs.idle` is not run",
        "`matrix.threads` has no effect",
        "--timed has no effect",
    ]);

    let keys = "tolerance.throughput.slower = '{{ share }}'";
    let project = Project::scripted("matrix.share = [0.1, 5]", &[("a", keys)]);
    project.runner("plan spec.toml").code(2).complains(&["throughput.slower` must be", "not 5"]);
}

#[test]
fn an_optional_model_is_not_excused_for_a_miswritten_source() {
    for source in ["'hf://typo'", "{ url = 'ftp://nowhere/w' }"] {
        let keys = format!("optional = true\nfiles.weights = {source}");

        assert_ne!(
            Project::scripted("", &[("a", ""), ("b", &keys)]).runner("spec.toml").status,
            Some(0)
        );
    }
}
