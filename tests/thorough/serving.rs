//! Servers under load: what is sent, and what is made of it. The stand-in never answers early, so
//! its timings are lower bounds; `scripts/benchmark.py served_truth` measures how near they come.

use itertools::Itertools;
use serde_json::Value;

use crate::stand_in::{Running, log, spec, started, under_load};
use crate::support::{Project, cell, has, is_alive, list, text};

fn metric(report: &Value, id: &str, name: &str) -> f64 {
    cell(report, id)["metrics"][name].as_f64().unwrap_or_else(|| panic!("{id} has no {name}"))
}

#[test]
fn a_closed_loop_keeps_its_callers_at_work_and_counts_them_all() {
    let project = Project::new(&spec("concurrency = 3", &started("m", "--ttft 150 --log log")));
    let report = project.run("", 0);
    let wall_ms = cell(&report, "m")["processes"][0]["traffic"]["wall_ms"].as_f64().unwrap();

    assert_eq!(under_load(&project).len(), 12);
    assert_eq!(log(&project).iter().map(|line| line["active"].as_u64().unwrap()).max(), Some(3));
    assert!(wall_ms >= 600.0);
    assert!((metric(&report, "m", "tokens_per_s") * wall_ms / 1e3 - 12.0 * 24.0).abs() < 1e-6);
    assert!((metric(&report, "m", "requests_per_s") * wall_ms / 1e3 - 12.0).abs() < 1e-6);
    has(&project.read("reports/spec.load.svg"), &["3 callers"]);
}

#[test]
fn an_open_loop_does_not_wait_for_the_server_and_counts_the_queue() {
    let project =
        Project::new(&spec("rate = 100", &started("m", "--slots 1 --ttft 100 --log log")));
    let report = project.run("", 0);

    // All twelve are due within 120 ms, and the last is answered no sooner than 1,200 ms in.
    assert!(cell(&report, "m")["latency_ms"]["max"].as_f64().unwrap() >= 1080.0);
    assert!(log(&project).iter().any(|line| line["active"].as_u64().unwrap() > 6));
    assert!(metric(&report, "m", "requests_per_s") <= 10.0);
}

#[test]
fn a_client_that_is_held_up_counts_from_when_requests_were_due_and_says_so() {
    let project = Project::new("");
    let server = Running::new(&project, "--log log");
    project.write("spec.toml", spec("rate = 20", &server.model("m")));
    let mut runner =
        project.command("spec.toml").stdout(std::process::Stdio::null()).spawn().unwrap();
    let sent = || std::fs::read_to_string(project.path("log")).unwrap_or_default().lines().count();
    crate::support::eventually("the load has begun", || sent() > 1);
    project.python(&format!(
        "import signal, time\nworker = int(open('/proc/{0}/task/{0}/children').read())\n\
         os.kill(worker, signal.SIGSTOP); time.sleep(1.5); os.kill(worker, signal.SIGCONT)",
        runner.id()
    ));
    assert!(runner.wait().unwrap().success());
    let report = project.report("spec");

    assert!(cell(&report, "m")["latency_ms"]["max"].as_f64().unwrap() > 800.0);
    has(&text(&report["warnings"]), &["the client itself fell behind"]);
}

#[test]
fn no_two_requests_share_a_prefix_across_a_sweep_or_across_runs_unless_that_is_allowed() {
    let project = Project::new("");
    let server = Running::new(&project, "--log log");
    let tables = format!("[matrix]\nn = [1, 2]\n{}", server.model("m"));
    project.write("spec.toml", spec("chat = true\nconcurrency = '{{ n }}'", &tables));
    project.run("", 0);
    let report = project.run("", 0);
    let prompts = under_load(&project).iter().map(|line| text(&line["prompt"])).collect_vec();

    assert_eq!(prompts.len(), 48);
    assert!(prompts.iter().map(|prompt| prompt.lines().next().unwrap()).all_unique());
    assert!(prompts[..12].iter().map(|prompt| prompt.split(' ').next().unwrap()).all_unique());
    assert!(!text(&report["warnings"]).contains("cache"));

    let report = project.run("--set inputs.x.shared_prefix=true", 0);
    assert_eq!(under_load(&project)[48]["prompt"], "Tell me of the sea");
    has(&text(&report["warnings"]), &["most of each prompt in its cache"]);
}

#[test]
fn a_seeded_prompt_keeps_its_length_and_extra_fields_reach_the_server() {
    let tables = started("m", "--log log") + "extra_body = { cache_prompt = false }";
    let project = Project::new(
        &spec("", &tables).replace("prompt = 'Tell me of the sea'", "prompt_tokens = 50"),
    );
    project.run("", 0);

    for line in under_load(&project) {
        assert_eq!(text(&line["prompt"]).split(' ').count(), 50);
        assert_eq!([&line["body"]["cache_prompt"], &line["body"]["ignore_eos"]], [false, true]);
    }
}

#[test]
fn tokens_are_counted_from_usage_in_every_dialect_and_without_it_there_is_no_token_rate() {
    let dialects = ["llama", "vllm", "ollama", "bare"];
    let models = dialects.map(|name| started(name, &format!("--dialect {name} --per-chunk 4")));
    for settings in ["chat = true", "chat = false"] {
        let report = Project::new(&spec(settings, &models.concat())).run("--timed 2", 0);

        let counts = dialects
            .map(|name| cell(&report, name)["processes"][0]["traffic"]["new_tokens"][0].clone());
        assert_eq!(counts, [24, 24, 24, 6]);
        assert!(cell(&report, "bare")["metrics"]["tokens_per_s"].is_null());
        assert_eq!(list(&report["comparisons"]).len(), 2);
        assert!(cell(&report, "ollama")["processes"][0]["traffic"]["cached_tokens"].is_null());
        has(&text(&report["warnings"]), &["bare/x/threads=1: the server gave no `usage`"]);
    }
}

#[test]
fn the_first_token_is_not_the_role_and_may_be_reasoning_and_time_per_token_is_not_per_chunk() {
    let model = started("m", "--ttft 80 --tpot 25 --per-chunk 4 --reasoning 20");
    let report = Project::new(&spec("chat = true", &model)).run("--timed 1", 0);
    let first = metric(&report, "m", "ttft_ms");
    let whole = metric(&report, "m", "latency_p50_ms");

    assert!(first >= 80.0 && first < whole / 2.0, "{first} of {whole}");
    assert!(cell(&report, "m")["metrics"]["tpot_ms"].is_null());
    assert!(text(&cell(&report, "m")["output"]["generated_text"]).split_whitespace().count() == 24);
}

/// A busy machine can only move the two moments a little, and the wrong figures are far off.
#[test]
fn the_time_per_token_is_near_the_truth_or_absent_however_tokens_are_chunked() {
    let running =
        "extra_body.stream_options = { include_usage = true, continuous_usage_stats = true }\n";
    let ways = [
        ("special", "--special-after 4", "", true),
        ("silent", "--special-after 0", "", true),
        ("hidden", "--hidden 12", "", true),
        ("buffered", "--buffer-chunks 8", "", true),
        ("parts", "--parts", "", true),
        ("running", "--per-chunk 8", running, true),
        ("bundled", "--per-chunk 8", "", false),
    ];
    let models =
        ways.map(|(name, flags, keys, _)| started(name, &format!("--tpot 20 {flags}")) + keys);
    let settings = "chat = true\nignore_eos = true";
    let report = Project::new(&spec(settings, &models.concat())).run("--verify", 0);

    for (name, .., is_known) in ways {
        let per_token = cell(&report, name)["metrics"]["tpot_ms"].as_f64();
        assert_eq!(per_token.is_some(), is_known, "{name}");
        assert!(per_token.is_none_or(|ms| (15.0..27.0).contains(&ms)), "{name}: {per_token:?}");
    }
}

#[test]
fn a_share_needs_enough_requests_to_pass_and_an_objective_gates_by_itself() {
    let limit = "[[limit]]\nmetric = 'error_rate'\nmax = 0.1";
    let project = Project::new(&spec(
        "objective = { latency_ms = 1e6, attainment = 0.9 }",
        &(started("m", "") + limit),
    ));
    let verdicts =
        |report: Value| list(&report["checks"]).iter().map(|own| text(&own["verdict"])).join(" ");

    // With none of n bad, Wilson's interval ends at 3.84 ÷ (n + 3.84), which is a tenth at 34.6.
    assert_eq!(verdicts(project.run("--timed 34", 3)), "inconclusive inconclusive");
    assert_eq!(verdicts(project.run("--timed 35", 0)), "pass pass");
    assert_eq!(
        verdicts(project.run("--timed 35 --set inputs.x.objective.latency_ms=0.1", 1)),
        "pass fail"
    );
    assert_eq!(project.run("--timed 2 --set limit.0.max=0", 3)["checks"][0]["verdict"], "pass");
}

#[test]
fn every_server_gets_the_same_sampling_and_the_prompt_that_the_label_says() {
    let models = started("m", "--log log")
        + &started("cut", "--context 30")
        + &started("wrapped", "--template 30");
    let project = Project::new(
        &spec("temperature = 0.5", &models)
            .replace("prompt = 'Tell me of the sea'", "prompt_tokens = 50"),
    );
    let report = project.run("--verify", 1);

    let body = &under_load(&project)[0]["body"];
    let sent = ["repetition_penalty", "repeat_penalty", "top_p", "top_k", "min_p"]
        .map(|name| body[name].as_f64());
    assert_eq!(sent, [1.0, 1.0, 1.0, -1.0, 0.0].map(Some));
    crate::support::failed(&report, "cut", &["counted 30 tokens in a prompt of 50"]);
    std::fs::remove_dir_all(project.path("reports")).unwrap();
    has(
        &text(&project.run("--only wrapped --timed 1", 0)["doubts"]),
        &["unlike-work", "counted 80"],
    );
}

#[test]
fn an_answer_in_one_piece_has_no_time_per_token() {
    let report = Project::new(&spec("", &started("m", "--per-chunk 99"))).run("", 0);

    assert!(cell(&report, "m")["metrics"]["tpot_ms"].is_null());
    has(&text(&report["warnings"]), &["came in one piece"]);
}

#[test]
fn no_percentile_is_given_or_judged_that_the_count_cannot_support() {
    let limits =
        "[[limit]]\nmetric = 'ttft_p99_ms'\nmax = 1e6\n[[limit]]\nmetric = 'p99'\nmax = 1e6";
    let project = Project::new(&spec("concurrency = 2", &(started("m", "") + limits)));
    for requests in [19, 99, 100] {
        project.runner(&format!("spec.toml --timed {requests}"));
        let report = project.report("spec");
        // An answer that a busy client reads in one piece has no time per token.
        let per_token = list(&cell(&report, "m")["processes"][0]["traffic"]["tpot_ms"]);
        let streamed = per_token.iter().filter(|time| time.is_number()).count();

        let streamed = if 4 * streamed < 3 * requests { 0 } else { streamed };

        for (figure, count) in [("ttft", requests), ("tpot", streamed), ("latency", requests)] {
            let given = [50, 95, 99]
                .map(|at| cell(&report, "m")["metrics"][format!("{figure}_p{at}_ms")].is_number());
            assert_eq!(given, [count >= 1, count >= 20, count >= 100], "{figure} of {count}");
        }
        let has_p99 = requests >= 100;
        assert!(
            list(&report["checks"])
                .iter()
                .all(|check| text(&check["message"]).contains("too few") != has_p99)
        );
        assert!(has_p99 || report["verdict"] == "inconclusive");
    }
}

#[test]
fn the_highest_load_within_the_objective_is_named() {
    let settings = "concurrency = '{{ n }}'\nobjective = { ttft_ms = 550, attainment = 0.6 }";
    let tables =
        format!("[matrix]\nn = [1, 2, 8]\n{}", started("m", "--slots 2 --ttft 200 --tpot 1.5"));
    let project = Project::new(&spec(settings, &tables));
    let ran = project.runner("spec.toml --timed 8").code(0);
    let report = project.report("spec");

    assert_eq!(metric(&report, "m/x/n=2", "goodput"), metric(&report, "m/x/n=2", "requests_per_s"));
    assert!(metric(&report, "m/x/n=8", "attainment") <= 0.5);
    ran.says(&["Highest load"]);
    has(&project.read("reports/spec.md"), &["Highest load within the objective", "2 callers |"]);
}

#[test]
fn servers_take_turns_and_none_is_left_behind() {
    let models = started("a", "--log log") + &started("b", "--log log --ttft 60");
    let project = Project::new(&spec("", &models));
    let report = project.run("", 0);
    let pids = under_load(&project).iter().map(|line| text(&line["pid"])).dedup().collect_vec();

    assert!(pids.len() > 4, "{pids:?}");
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    assert_eq!(report["comparisons"][0]["paired"], true);
    assert!(report["comparisons"][0]["speedup"].as_f64().unwrap() < 1.0);
}

#[test]
fn memory_and_loading_are_those_of_a_started_server_and_absent_for_another() {
    let project = Project::new("");
    let server = Running::new(&project, "");
    let models = started("own", "--loading 0.5 --child-mib 200") + &server.model("other");
    project.write("spec.toml", spec("", &(models + "[golden]")));
    let report = project.run("--bless", 0);

    assert!(
        metric(&report, "own", "peak_rss_bytes") > 200e6
            && metric(&report, "own", "load_ms") >= 500.0
    );
    for name in ["peak_rss_bytes", "load_ms"] {
        assert!(cell(&report, "other")["metrics"][name].is_null());
    }
    assert!(report["decision"][1]["peak_rss_bytes"].is_null());
    project.run("--verify", 0);
    project.runner("render reports/spec.json").code(0);
}

#[test]
fn keys_that_cannot_work_are_refused_and_so_are_idle_ones() {
    let server = "[models.m]\nbackend = 'openai'\n";
    let url = format!("{server}url = 'http://127.0.0.1:1/v1'\n");
    for (settings, tables, message) in [
        ("", server.into(), "a `url` or a `command`"),
        ("", format!("{server}url = 'localhost:8000'"), "must start with http"),
        ("", format!("{server}command = ['serve']"), "where `${PORT}` goes"),
        ("", format!("{url}command = ['serve', '${{PORT}}']"), "is not that of the server"),
        ("", format!("{url}files.model = 'm.gguf'"), "does not use the file"),
        ("", format!("{url}api_key_env = '$KEY'"), "not the name of a variable"),
        ("concurrency = 2\nrate = 1", url.clone(), "two ways to send"),
        ("concurrency = 13", url.clone(), "13 callers cannot all be at work on 12 requests"),
        ("objective = {}", url.clone(), "every request would meet"),
        ("objective = { ttft = 1 }", url.clone(), "ttft_ms"),
        ("truncate = 5", url.clone(), "a server does not give"),
        ("", format!("{url}[[limit]]\nmetric = 'eror_rate'\nmax = 0"), "`error_rate`"),
    ] {
        Project::new(&spec(settings, &tables))
            .runner("plan spec.toml")
            .code(2)
            .complains(&["spec.toml:", message]);
    }
    let worker = "[models.m]\nbackend = 'worker'\ncommand = ['false']";
    let idle = Project::new(&spec("concurrency = 4", worker)).runner("spec.toml");
    idle.code(2).complains(&["`inputs.x.concurrency` has no effect"]);
}

#[test]
fn init_lists_a_servers_models_and_writes_a_spec_that_runs() {
    let project = Project::new("");
    let server = Running::new(&project, "--key sesame-1234");
    let init = format!("init http://127.0.0.1:{}", server.port);
    project.runner(&init).code(2).complains(&["HTTP 401", "--api-key-env"]);

    let with_key = |arguments: &str| {
        crate::support::Ran::of(project.command(arguments).env("DOOR", "sesame-1234"))
    };
    with_key(&format!("{init} --api-key-env DOOR")).code(0).complains(&["the server has: toy"]);
    with_key("runner.toml --processes 1").code(0).says(&["toy"]);
    assert_eq!(list(&project.report("runner")["cells"]).len(), 3);
}

#[test]
fn a_missed_objective_fails_although_another_model_is_not_part_of_the_run() {
    let models = started("a", "") + &started("b", "");
    let project = Project::new(&spec("objective.latency_ms = 0.1", &models));

    assert_eq!(project.run("--only a --timed 35", 1)["checks"][0]["verdict"], "fail");
}
