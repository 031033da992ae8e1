//! Accuracy on questions, with workers and servers whose answers are known.

use serde_json::{Value, json};

use crate::stand_in::{self, started};
use crate::support::{Project, cell, close, failed, has, list, public_data, text};

fn pupil(name: &str, answers: &str) -> String {
    format!(
        "[models.{name}]\nbackend = 'worker'\ncommand = ['python3', '-S', '${{ROOT}}/tests/workers/pupil.py']\n\
         options.answers = '''{answers} '''\n"
    )
}

/// Question `n` is to double `n`.
fn doubling(keys: &str, tables: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'generate'\nrun = {{ processes = 1, max_processes = 1, warmup = 0, timed = 1 }}\n\
         [inputs.x]\nprompts = 'q.jsonl'\ntruth = 'answer'\n{keys}\n{tables}"
    ));
    let rows = (0..100).map(|n| {
        let parity = ["even", "odd"][n % 2];
        format!(
            "{}\n",
            json!({ "question": format!("Twice {n}?"), "answer": 2 * n, "kind": parity })
        )
    });
    project.write("q.jsonl", rows.collect::<String>());
    project
}

fn accuracy<'a>(report: &'a Value, model: &str) -> &'a Value {
    &cell(report, model)["quality"]["accuracy"]
}

fn doubts(report: &Value) -> Vec<String> {
    let of_answers = list(&report["doubts"]).iter().filter(|doubt| doubt["about"] == "answers");
    of_answers.map(|doubt| text(&doubt["name"])).collect()
}

const LIMIT: &str = "[[limit]]\nmetric = 'accuracy_change'\nmin = -0.05\n";

#[test]
fn a_model_that_loses_points_fails_and_its_flips_are_shown() {
    let models = pupil("a", "f'It is {2 * n}.00' if n else 'one'")
        + &pupil("b", "f'{2 * n + (n > 60 and n % 2)}'");
    let project = doubling("match = 'number'\nby = 'kind'", &(models + LIMIT));
    let report = project.run("", 1);

    assert_eq!([&accuracy(&report, "a")["right"], &accuracy(&report, "b")["right"]], [99, 80]);
    let change = &report["decision"][1]["quality_change"]["accuracy"];
    assert_eq!(change["flips"], json!({ "to_wrong": 20, "to_right": 1 }));
    close(&change["slices"]["odd"]["change"], -0.4);
    assert_eq!(cell(&report, "a")["output"]["graded"]["unmatched"], 1);
    assert!(report["decision"][1]["speedup"].is_number());
    has(
        &project.read("reports/spec.md"),
        &["20 wrong, 1 right", "| row 62: Twice 61? | 122 | It is 122.00 | 123 |"],
    );
    project.runner("render reports/spec.json --out again").code(0);
}

#[test]
fn matching_by_number_gives_the_verdicts_of_gsm8k_s_authors() {
    let Some(folder) = public_data("text") else { return };
    let file = folder.join("gsm8k-graded-300.jsonl");
    let lines = std::fs::read_to_string(&file).unwrap();
    let rows: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for system in ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"] {
        let model = pupil("m", "known[prompt]") + "files.known = 'known.json'";
        let project = doubling("match = 'number'\nby = 'verdict'", &model);
        let known: Value = rows
            .iter()
            .map(|row| (text(&row["question"]), row[system]["solution"].clone()))
            .collect();
        let questions = rows.iter().map(|row| {
            let verdict = &row[system]["is_correct"];
            format!("{}\n", json!({ "question": row["question"], "answer": row["ground_truth"], "verdict": verdict }))
        });
        project
            .write("known.json", known.to_string())
            .write("q.jsonl", questions.collect::<String>());
        let report = project.run("", 0);

        let slices = &accuracy(&report, "m")["slices"];
        assert_eq!([&slices["true"]["value"], &slices["false"]["value"]], [1.0, 0.0], "{system}");
    }
}

#[test]
fn two_models_that_are_cut_off_unmatched_or_always_wrong_do_not_pass() {
    for (answers, expected) in [
        ("dict(generated_text=str(2 * n), generated_tokens=[1] * (4 if n > 80 else 3))", "cut-off"),
        ("str(2 * n) if n < 80 else 'no idea'", "unmatched"),
        ("str(2 * n + 1)", "guessing"),
        ("'8'", "guessing"),
    ] {
        let models = pupil("a", answers) + &pupil("b", answers);
        let report = doubling("match = 'number'\nmax_new_tokens = 4", &(models + LIMIT)).run("", 3);

        assert_eq!(doubts(&report), [expected], "{answers}");
    }
}

#[test]
fn reasoning_that_the_prompt_opened_is_no_answer_until_it_ends() {
    let model = pupil("m", "f'{2 * n}' + (f'</think>{2 * n}' if n >= 5 else '')");
    for (keys, opening, right) in [
        ("chat = true", "<think>\\n", 95),
        ("chat = true", "<think></think>", 100),
        ("chat = true", "<bot><think>\\nOkay,", 95),
        ("template = '{{ question }} <think>'", "", 95),
        ("template = 'Use <think> if you like. {{ question }}'", "", 100),
        ("chat = true\ntemplate = \"Start with <think>\\n{{ question }}\"", "", 100),
    ] {
        let model = format!("{model}options.opening = \"{opening}\"");
        let report = doubling(&format!("match = 'number'\n{keys}"), &model).run("", 0);

        assert_eq!(accuracy(&report, "m")["right"], right, "{keys} {opening}");
    }
}

#[test]
fn a_parity_of_workers_that_cannot_score_holds_every_answer_and_every_space() {
    let parity = "[[parity]]\nreference = 'a'\ncandidate = 'b'";
    let with_tokens = |text: &str| format!("dict(generated_text={text}, generated_tokens=[1])");
    let late = "str(2 * n + (n == 99))";
    for (reference, candidate, code, words) in [
        ("str(2 * n)", "str(2 * n)", 0, "all 100 questions got the same answer"),
        ("str(2 * n)", late, 1, "1 of 100 questions got another answer"),
        (&with_tokens("str(2 * n)"), &with_tokens(late), 1, "1 of 100 questions"),
        ("str(2 * n)", "str(2 * n) + ' ' * 50", 1, "from character 1"),
    ] {
        let report =
            doubling("", &(pupil("a", reference) + &pupil("b", candidate) + parity)).run("", code);

        has(&text(&report["checks"][0]["message"]), &[words]);
    }
}

#[test]
fn an_answer_in_which_nothing_matches_is_held_by_its_text() {
    let parity = "[[parity]]\nreference = 'a'\ncandidate = 'b'";
    let but_for_five = |text: &str| format!("'{text}' if n >= 95 else f'= {{2 * n}}'");
    for (reference, candidate, code, words) in [
        ("No idea", "!!!!", 1, "5 of 100 questions got another answer"),
        ("= 190", "190", 1, "5 of 100 questions got another answer"),
        ("No idea", "<think>Hm</think> No idea", 0, "all 100 questions got the same answer"),
        ("<think>Hm", "<think>Well", 0, "all 100 questions got the same answer"),
    ] {
        let models = pupil("a", &but_for_five(reference)) + &pupil("b", &but_for_five(candidate));
        let report = doubling("match.pattern = '= (.+)'", &(models + parity)).run("", code);

        has(&text(&report["checks"][0]["message"]), &[words]);
    }
}

#[test]
fn a_worker_that_does_not_say_what_was_cut_off_has_no_such_count() {
    for (answers, count) in [
        ("str(2 * n)", Value::Null),
        ("dict(generated_text=str(2 * n), cut=False)", json!(0)),
        ("dict(generated_text=str(2 * n), cut=n < 3 or None)", json!(3)),
    ] {
        let report = doubling("", &pupil("m", answers)).run("", 0);

        assert_eq!(cell(&report, "m")["output"]["graded"]["cut_off"], count, "{answers}");
    }
}

#[test]
fn shots_come_first_and_are_not_scored_and_a_stop_ends_the_answer() {
    let keys = "template = \"Q: {{ question }}\\nA:\"\nshots = 2\nstop = ['Q:']\nsamples = 40";
    let project = doubling(
        keys,
        &pupil("m", r"f' {2 * n}\n\nQ: more' if type(prompt) is str else str(2 * n)"),
    );
    let last_asked = || -> Value {
        serde_json::from_str(project.read("asked.jsonl").lines().last().unwrap()).unwrap()
    };
    let report = project.run("", 0);

    assert_eq!([&accuracy(&report, "m")["right"], &accuracy(&report, "m")["items"]], [40, 40]);
    assert_eq!(
        last_asked(),
        json!(["Q: Twice 0?\nA: 0\n\nQ: Twice 1?\nA: 2\n\nQ: Twice 41?\nA:", 39])
    );
    project.run("--set inputs.x.chat=true", 0);
    let turns = list(&last_asked()[0]).iter().map(|own| text(&own["role"])).collect::<Vec<_>>();
    assert_eq!(turns, ["user", "assistant", "user", "assistant", "user"]);
}

#[test]
fn a_function_of_one_s_own_gets_each_text_and_its_truth() {
    let keys = "score = [{ name = 'off', function = 's.py:off', better = 'lower' }]";
    let project = doubling(keys, &pupil("m", "str(3 * n)"));
    project.write("s.py", "def off(output, truth): return int(output) - int(truth)");

    close(&cell(&project.run("", 0), "m")["quality"]["off"]["value"], 49.5);
}

#[test]
fn an_input_with_no_truth_takes_no_shots() {
    let tables = "[generate]\nshots = 2\n[inputs.y]\nprompts = 'q.jsonl'\n\
                  score = [{ name = 'size', function = 's.py:size', better = 'lower' }]\n";
    let project = doubling("", &(pupil("m", "str(2 * n)") + tables));
    project.write("s.py", "def size(output, truth): return len(output)");
    let report = project.run("", 0);

    let graded = |id| cell(&report, id)["output"]["graded"]["questions"].clone();
    assert_eq!([graded("m/x"), graded("m/y")], [98, 100]);
}

#[test]
fn a_prompt_that_was_not_counted_gives_no_total_rate() {
    let model = pupil("m", "dict(generated_text=str(2 * n), generated_tokens=[1])");
    let report = doubling("samples = 4", &model).run("", 0);

    let metrics = &cell(&report, "m")["metrics"];
    assert!(metrics["tokens_per_s"].is_number() && metrics["total_tokens_per_s"].is_null());
}

#[test]
fn a_golden_holds_every_answer_and_not_only_the_timed_ones() {
    let project = doubling("", &(pupil("m", "str(2 * n)") + "[golden]\ncheck = ['outputs']"));
    project.run("--bless", 0);
    project.run("", 0);
    project.write("spec.toml", project.read("spec.toml").replace("2 * n", "2 * n + (n == 90)"));

    project.runner("spec.toml").code(1).says(&["1 of 100 questions got another answer"]);
}

#[test]
fn a_server_gets_many_questions_at_once_and_a_failed_request_is_no_wrong_answer() {
    let keys = "max_new_tokens = 1\nstop = ['!']\nshared_prefix = true\ntemplate = '{{ question }}{{ \"\\n\\n\" if question == \"Twice 39?\" }}'";
    let project = doubling(keys, &started("m", "--log log --ttft 30"));
    let colour = "zlib.crc32(f'a 0 Twice {n}?'.encode()) % 10";
    project.python(&format!(
        "import zlib\nwords = 'red green blue stone river cloud paper glass north south'.split()\n\
         rows = [dict(question=f'Twice {{n}}?', answer=words[{colour}] if n < 30 else 'x') for n in range(40)]\n\
         open('q.jsonl', 'w').writelines(json.dumps(row) + '\\n' for row in rows)"
    ));
    let report = project.run("", 0);

    assert_eq!(accuracy(&report, "m")["right"], 30);
    assert_eq!(cell(&report, "m")["output"]["graded"]["cut_off"], 40);
    let log = stand_in::log(&project);
    assert!(log.iter().any(|line| line["active"].as_u64() > Some(1)));
    assert_eq!(log.last().unwrap()["body"]["stop"], json!(["!"]));
    project.write(
        "spec.toml",
        project.read("spec.toml").replace("'--log'", "'--fault', '500', '--log'"),
    );
    failed(&project.run("", 1), "m", &["question 40", "500"]);
}

/// The model holds a vowel to cost 1 nat and any other byte 2.
fn choosing(rows: &str, name: &str, keys: &str) -> Project {
    let model = pupil("m", "'a'") + "options.likes = '-1 if chr(token) in \"aeiou\" else -2'";
    let project = doubling(keys, &model);
    project
        .write("spec.toml", project.read("spec.toml").replace("q.jsonl", name))
        .write(name, rows);
    project
}

#[test]
fn a_truth_names_its_choice_by_index_letter_label_or_text() {
    // By their sums the shortest wins, and by length the one that is all vowels.
    let row = |truth: Value| json!({ "question": "Q", "choices": ["bcd", "x", "aeiouaei"], "answer": truth });
    let labelled = json!({ "question": "Q", "choices": { "text": ["bcd", "x", "aeiouaei"], "label": ["1", "2", "3"] }, "answer": "2" });
    let lists = [row(json!(1)), row(json!("B")), row(json!("x")), labelled];
    let lists = lists.map(|row| choosing(&row.to_string(), "c.jsonl", "choices = 'choices'"));
    let csv = "\u{feff}Question;A;B;C;D;Answer\r\nQ;bcd;x;aeiouaei;;1.0\r\n;;;;;\r\n";
    for project in lists.iter().chain([&choosing(csv, "c.csv", "choices = ['A', 'B', 'C', 'D']")]) {
        let report = project.run("", 0);
        let quality = &cell(&report, "m")["quality"];

        assert_eq!([&quality["accuracy"]["value"], &quality["accuracy_norm"]["value"]], [1.0, 0.0]);
    }
}

#[test]
fn questions_that_cannot_be_graded_are_refused_with_their_row() {
    let row = |choices: Value, truth: Value| {
        format!("{}\n", json!({ "question": "Q", "choices": choices, "answer": truth }))
    };
    let sound = row(json!(["p", "q"]), json!(0));
    for (rows, parts) in [
        (
            row(json!(["1", "2", "3"]), json!("1")),
            &["row 1", "an index from 0 or a choice's text"][..],
        ),
        (
            sound.clone() + &row(json!(["p", "q"]), json!(2)),
            &["c.jsonl", "row 2", "is not an index from 0"],
        ),
        (sound.clone() + &row(json!(["p", "q"]), Value::Null), &["row 2", "`answer` is empty"]),
        (sound.clone() + &row(json!(["p", ""]), json!(0)), &["row 2", "choice 2 is empty"]),
        (row(json!("['p', 'q']"), json!(0)), &["row 1", "no list of texts"]),
        (sound, &["equally likely"]),
    ] {
        failed(&choosing(&rows, "c.jsonl", "choices = 'choices'").run("", 1), "m", parts);
    }
    let misspelt = doubling("template = '{{ qestion }}'", &pupil("m", "'a'"));
    failed(&misspelt.run("", 1), "m", &["row 1", "`question`, `answer`"]);
}

#[test]
fn questions_that_would_be_scored_wrongly_are_refused() {
    for (name, rows, keys, cause) in [
        ("q.csv", "question,answer\n\"a is 5,2\nb,3\na 12\" pipe,4", "", "only a part of a field"),
        (
            "q.csv",
            "question,answer\na,2",
            "template = '{{ question }} {{ answer }}'",
            "gives the answer away",
        ),
        ("q.csv", "question,answer\n,2", "template = 'Q: {{ question }}'", "prompt is empty"),
        ("q.csv", "text,question,answer\na,b,2", "", "both `text` and `question`"),
        ("q.jsonl", r#"{"question": "a", "answer": 1.50}"#, "", "how it was written"),
    ] {
        let project = doubling(keys, &pupil("m", "'2'"));
        project
            .write(name, rows)
            .runner(&format!("spec.toml --set inputs.x.prompts={name}"))
            .code(1)
            .complains(&[cause]);
    }
}

#[test]
fn choices_are_refused_for_what_cannot_score() {
    let served = doubling("choices = 'choices'", &started("m", ""));
    served.runner("spec.toml").code(2).complains(&["a server does not give", "`match`"]);
    let project = choosing(
        r#"{"question": "Q", "choices": ["p", "q"], "answer": 0}"#,
        "c.jsonl",
        "choices = 'choices'",
    );
    project.write("spec.toml", project.read("spec.toml").replace("options.likes", "options.other"));
    failed(&project.run("", 1), "m", &["cannot tokenise"]);
}
