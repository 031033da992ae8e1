//! Servers that fail, and what becomes of the key.

use crate::stand_in::{Running, spec, started};
use crate::support::{Project, Ran, cell, failed, has, is_alive, list, not_run, text};

const FAULTS: [(&str, &str); 14] = [
    ("429", "HTTP 429 (slow down)"),
    ("error", "an error after HTTP 200 (out of memory)"),
    ("abort", "an error after HTTP 200"),
    ("cut", "a cut stream"),
    ("unfinished", "a cut stream (it ended after 1 chunks of text, with no `finish_reason`)"),
    ("stall", "a stalled stream"),
    ("endless", "an endless stream (it went on for"),
    ("pings", "an endless stream (it had not ended within `request_timeout`)"),
    ("empty", "an empty answer"),
    ("mute", "an empty answer"),
    ("filter", "a filtered answer"),
    ("short", "an answer cut short (its `finish_reason` was \"length\" after 2 of 24 tokens)"),
    ("miscount", "an impossible count of tokens"),
    ("garbage", "an unreadable answer"),
];

/// A model for each fault, which it has on every third request.
fn faulty(callers: usize, limits: &str) -> Project {
    let models = FAULTS.map(|(fault, _)| {
        let model = started(&format!("m{fault}"), &format!("--fault {fault} --every 3 --ttft 30"));
        model + "stall_timeout = '1s'\nrequest_timeout = '2s'\n"
    });
    Project::new(&spec(&format!("concurrency = {callers}"), &(models.concat() + limits)))
}

#[test]
fn each_fault_is_counted_and_named_and_fails_its_cell() {
    // With several callers, how many requests are sent before a fault ends the load is a race.
    let report = faulty(1, "").run("", 1);

    for (fault, name) in FAULTS {
        let ends_the_load = ["stall", "endless", "pings"].contains(&fault);
        let (faults, sent) = if ends_the_load { (1, 3) } else { (4, 12) };
        failed(
            &report,
            &format!("m{fault}"),
            &[&format!("{faults} of {sent} requests failed: {faults} with {name}")],
        );
    }
}

#[test]
fn a_server_that_hangs_up_after_each_stream_as_llama_server_does_has_no_errors() {
    let project = Project::new("");
    let server = Running::new(&project, "--dialect llama");
    project.write("spec.toml", spec("concurrency = 2", &server.model("m")));

    assert_eq!(project.run("", 0)["cells"][0]["metrics"]["error_rate"], 0.0);
}

#[test]
fn a_stream_that_stays_open_after_its_end_is_a_fault() {
    let project = Project::new("");
    let server = Running::new(&project, "--fault open --every 12");
    project.write("spec.toml", spec("", &(server.model("m") + "stall_timeout = '1s'")));

    failed(&project.run("", 1), "m", &["1 of 12 requests failed", "stayed open after `[DONE]`"]);
}

#[test]
fn tokens_that_a_proxy_held_back_have_no_time_per_token_and_miss_the_objective() {
    let model = started("m", "--buffer --tpot 10");
    let report = Project::new(&spec("objective.tpot_ms = 5", &model)).run("--timed 4", 3);

    assert!(cell(&report, "m")["metrics"]["tpot_ms"].is_null());
    assert_eq!(cell(&report, "m")["metrics"]["attainment"], 0.0);
    assert_eq!(report["doubts"][0]["name"], "not-streamed");
}

#[test]
fn a_stall_ends_the_load_at_once() {
    let model = started("m", "--fault stall --every 2") + "stall_timeout = '1s'";

    let report = Project::new(&spec("", &model)).run("--timed 1000", 1);

    failed(&report, "m", &["1 of 2 requests failed: 1 with a stalled stream"]);
}

#[test]
fn an_interrupt_lets_a_server_stop_by_itself() {
    let model = "[models.m]\nbackend = 'openai'\ncommand = ['sh', 'serve.sh', '${PORT}']";
    let project = Project::new(&spec("", model));
    project.write(
        "serve.sh",
        "trap 'sleep 0.3; touch stopped; exit' TERM\ntouch started\nsleep 99 & wait",
    );
    let script = "\"$0\" spec.toml & until [ -e started ]; do sleep 0.05; done; kill $!; wait $!";

    crate::support::in_shell(&project, script).code(130);

    assert!(project.path("stopped").exists());
}

#[test]
fn a_field_that_a_server_refuses_is_named_and_can_be_removed() {
    let removal = "extra_body = { max_tokens = { remove = true }, max_completion_tokens = 5 }\n";
    let models = started("named", "--refuse max_tokens")
        + &started("removed", "--refuse max_tokens")
        + removal
        + &started("neutral", "--refuse repeat_penalty")
        + &started("forbidden", "--refuse logprobs --status 403");
    let report = Project::new(&spec("", &models)).run("--verify", 1);

    failed(
        &report,
        "named",
        &["extra_body.max_tokens = { remove = true }", "max_completion_tokens"],
    );
    assert_eq!(cell(&report, "removed")["output"]["served"]["new_tokens"], 5);
    has(&text(&cell(&report, "neutral")["notes"]), &["own penalty"]);
    has(&text(&cell(&report, "forbidden")["notes"]), &["refused to give log-probabilities"]);
}

#[test]
fn a_limit_on_the_error_rate_tolerates_faults_and_none_is_a_fast_answer() {
    let report = faulty(6, "[[limit]]\nmetric = 'error_rate'\nmax = 0.7").run(
        "--set inputs.x.objective={ttft_ms=1e6,attainment=0.3} --set accept=['few-requests','not-streamed','slow-client']",
        0,
    );

    for cell in list(&report["cells"]) {
        let process = &cell["processes"][0];
        assert_eq!(list(&process["samples_ms"]).len(), 8, "{}", cell["id"]);
        assert_eq!(process["traffic"]["new_tokens"], serde_json::json!([24; 8].to_vec()));
        assert_eq!(
            [&cell["metrics"]["error_rate"], &cell["metrics"]["attainment"]],
            [4.0 / 12.0, 8.0 / 12.0]
        );
    }
    has(&text(&report["warnings"]), &["some requests failed"]);
}

#[test]
fn a_limit_tolerates_only_its_own_cells_and_only_up_to_its_bound() {
    let models = started("a", "--fault 500 --every 3") + &started("b", "--fault 500 --every 3");
    let limit = "[[limit]]\nmetric = 'error_rate'\nwhere.model = 'a'\nmax = 0.1";
    let report = Project::new(&spec("", &(models + limit))).run("", 1);

    assert_eq!([&cell(&report, "a")["status"], &report["checks"][0]["verdict"]], ["ok", "fail"]);
    failed(&report, "b", &["HTTP 500"]);
}

#[test]
fn a_server_that_dies_or_answers_nothing_fails_whatever_the_limit() {
    let models = started("dies", "--fault die --every 5")
        + &started("busy", "--fault 503")
        + &started("unborn", "--no-such-flag");
    let report =
        Project::new(&spec("", &(models + "[[limit]]\nmetric = 'error_rate'\nmax = 0.99")))
            .run("", 1);

    failed(
        &report,
        "dies",
        &["the server died (exit status: 9)", "8 of 12 requests failed", "connection refused"],
    );
    failed(&report, "busy", &["12 of 12 requests failed"]);
    failed(&report, "unborn", &["the server died", "unrecognized arguments"]);
}

#[test]
fn a_server_that_never_loads_is_stopped_at_the_timeout() {
    let model = "[models.m]\nbackend = 'openai'\nrun.timeout = '1s'\n\
                 command = ['sh', '-c', 'echo $$ > pid; exec sleep 600', '${PORT}']";
    let project = Project::new(&spec("", model));

    failed(&project.run("", 1), "m", &["timed out"]);
    assert!(!is_alive(project.read("pid").trim()));
}

#[test]
fn what_is_missing_skips_an_optional_model_and_a_wrong_name_does_not() {
    let project = Project::new("");
    let server = Running::new(&project, "");
    let stopped = Running::new(&project, "").model("refused");
    let models = [
        server.model("works"),
        stopped,
        "[models.uninstalled]\nbackend = 'openai'\ncommand = ['no-such-server', '${PORT}']\n"
            .into(),
        "[models.wrapped]\nbackend = 'openai'\ncommand = ['env', 'no-such-server', '${PORT}']\n"
            .into(),
        server.model("misnamed") + "model = 'tyo'\n",
    ];
    project.write("spec.toml", spec("", &models.map(|model| model + "optional = true\n").concat()));
    let report = project.run("", 1);

    for id in ["refused", "uninstalled", "wrapped"] {
        assert_eq!(cell(&report, id)["status"], "skipped", "{id}");
    }
    has(&text(&cell(&report, "refused")["reason"]), &["connection refused"]);
    failed(&report, "misnamed", &["HTTP 404: no model tyo", "the server lists: toy"]);
}

#[test]
fn the_key_goes_only_to_its_address_and_into_no_report_or_log() {
    let project = Project::new("");
    let right = Running::new(&project, "--key sesame-1234");
    let wrong = Running::new(&project, "--key another-key");
    let elsewhere = Running::new(&project, "--log log");
    let moved = Running::new(&project, &format!("--redirect http://127.0.0.1:{}", elsewhere.port));
    let models = [right.model("right"), wrong.model("wrong"), moved.model("moved")];
    let models = models.map(|model| model + "model = 'toy'\napi_key_env = 'DOOR'\n").concat();
    project.write("spec.toml", spec("", &(models + &right.model("keyless"))));
    let proxy = format!("http://127.0.0.1:{}", elsewhere.port);
    let mut command = project.command("spec.toml --verbose");
    command.envs([
        ("DOOR", "sesame-1234"),
        ("OPENAI_API_KEY", "sesame-1234"),
        ("ALL_PROXY", &proxy),
        ("NO_PROXY", ""),
    ]);
    let ran = Ran::of(&mut command).code(1);
    let report = project.report("spec");

    assert_eq!(cell(&report, "right")["status"], "ok");
    failed(&report, "wrong", &["HTTP 401: bad key Bearer <hidden>"]);
    failed(&report, "keyless", &["HTTP 401: bad key None"]);
    failed(&report, "moved", &["HTTP 307", "no redirect is followed"]);
    assert!(!project.path("log").exists());
    for written in
        [ran.stdout, ran.stderr, project.read("reports/spec.json"), project.read("reports/spec.md")]
    {
        assert!(!written.contains("sesame"), "{written}");
    }
}

#[test]
fn tls_works_with_a_trusted_certificate_and_with_no_other() {
    let project = Project::new("");
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=stand-in \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key.pem -out own.pem";
    if Ran::of(project.program("sh").args(["-c", make])).status != Some(0) {
        return not_run("it needs openssl, to make a certificate");
    }
    let server = Running::new(&project, "--tls own.pem key.pem");
    project.write("spec.toml", spec("", &server.model("m").replace("http:", "https:")));

    failed(&project.run("", 1), "m", &["certificate"]);
    Ran::of(project.command("spec.toml").env("SSL_CERT_FILE", project.path("own.pem"))).code(0);
}
