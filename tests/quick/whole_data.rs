//! Data is read whole, or refused: folders, tables under other names, quote marks and labels.

use serde_json::{Value, json};

use crate::support::{Project, cell, failed};

/// One input for each name and its keys, read by a worker whose ids are the bytes.
fn corpora(head: &str, inputs: &[(&str, &str)]) -> Project {
    let inputs: String = inputs
        .iter()
        .map(|(name, keys)| format!("[inputs.'{name}']\ncorpus = '{name}'\n{keys}\n"))
        .collect();
    let project = Project::new(&format!(
        "task = 'tokenize'\n{head}\n\
         models.m = {{ backend = 'worker', command = ['python3', '-S', 'w.py'] }}\n{inputs}"
    ));
    project.write(
        "w.py",
        "import runner_worker
runner_worker.serve(lambda cell: lambda: [list(text.encode()) for text in cell.documents()])",
    );
    project
}

#[track_caller]
fn has_documents(report: &Value, input: &str, documents: &[&str]) {
    let output = &cell(report, &format!("m/{input}"))["output"];
    let expected = [documents.len(), documents.concat().len()];
    assert_eq!(json!([output["documents"], output["bytes"]]), json!(expected), "{input}");
}

#[test]
fn a_folders_paperwork_is_left_out_and_all_else_is_read() {
    let project = corpora("", &[("texts", ""), ("records", "")]);
    for name in ["README.txt", "readme.md", "LICENSE", "LICENSE-MIT.txt", "dataset_info.json"] {
        project.write(&format!("texts/{name}"), "no").write(&format!("records/{name}"), "no");
    }
    project.write("texts/a.txt", "one").write("texts/license_plate_7.txt", "three");
    project.write("records/0.json", r#"{"text": "one"}"#).write("records/1.json", r#"["four"]"#);

    let report = project.run("--verify", 0);

    has_documents(&report, "texts", &["one", "three"]);
    has_documents(&report, "records", &["one", "four"]);
}

#[test]
fn a_folder_or_glob_whose_data_is_unclear_is_refused() {
    let faults = [
        ("d", ["a.txt", "b.md"], "would not be read: b.md"),
        ("d", ["a.jsonl", "b.json"], "would not be read: b.json"),
        ("d", ["a.jsonl", "notes.txt"], "mixes plain text with tables"),
        ("d/*", ["a.jsonl", "README.md"], "mixes plain text with tables"),
        ("d", ["a.csv", "a.jsonl.gz"], "both a.csv and a.jsonl.gz"),
    ];
    for (source, names, cause) in faults {
        let project = corpora("", &[("x", "")]);
        for name in names {
            project.write(&format!("d/{name}"), "text\na");
        }

        let ran = project.runner(&format!("spec.toml --verify --set inputs.x.corpus={source}"));
        ran.code(1).complains(&[cause, "glob"]);
    }
}

#[test]
fn a_table_under_another_name_is_not_timed_as_lines() {
    let names = ["rows.jsonl", "plain.txt", "rows.dat", "rows.txt", "tabs.txt"];
    let project = corpora("tokenize.column = 'body'", &names.map(|name| (name, "")));
    for name in names {
        project.write(name, r#"{"body": "one"}"#);
    }
    project.write("plain.txt", "a body\nof text").write("tabs.txt", "id\tbody\n1\tone");

    let report = project.run("--verify", 1);

    has_documents(&report, "rows.jsonl", &["one"]);
    has_documents(&report, "plain.txt", &["a body", "of text"]);
    for name in &names[2..] {
        failed(&report, &format!("m/{name}"), &[name, "`column` is set", ".jsonl"]);
    }
}

#[test]
fn a_tsv_whose_quote_marks_may_be_text_is_refused_until_the_spec_says() {
    let joined = "id\ttext\n1\t\"Good\n2\tfine\n3\tbad\"\n";
    let long =
        format!("id\ttext\r\n{}2\t\"Good\" he said\r\n", "1\t\"a \"\"b\"\"\"\r\n".repeat(3000));
    let files = [
        ("joined.tsv", "", joined),
        ("partly.tsv", "", &long),
        ("raw.tsv", "quoting = false", joined),
        ("quoted.tsv", "quoting = true", joined),
        ("pandas.tsv", "", "id\ttext\n\n1\t\"a\n\"\"b\"\"\"\n2\t5\" disk\n\"3\"\t\"c\td\""),
    ];
    let project = corpora("", &files.map(|(name, keys, _)| (name, keys)));
    for (name, _, content) in files {
        project.write(name, content);
    }

    let report = project.run("--verify", 1);

    failed(&report, "m/joined.tsv", &["line 2 joins several lines", "`quoting = false`"]);
    failed(&report, "m/partly.tsv", &["line 3002 enclose only a part", "`quoting = false`"]);
    has_documents(&report, "raw.tsv", &["\"Good", "fine", "bad\""]);
    has_documents(&report, "quoted.tsv", &["Good\n2\tfine\n3\tbad"]);
    has_documents(&report, "pandas.tsv", &["a\n\"b\"", "5\" disk", "c\td"]);
}

#[test]
fn a_space_after_each_separator_is_no_part_of_the_text() {
    let project = corpora("", &[("typed.csv", ""), ("quoted.csv", "")]);
    project.write("typed.csv", "id, text, n\n1, one, 2").write("quoted.csv", "id, text\n1, \"a\"");

    let report = project.run("--verify", 1);

    has_documents(&report, "typed.csv", &["one"]);
    failed(&report, "m/quoted.csv", &["line 2 has a space before a quote mark"]);
}

#[test]
fn a_labels_csv_is_read_as_a_corpus_is() {
    let project = Project::scripted("", &[("m", "options.values = [0.1, 0.2, 0.7]")]);
    let run = |labels: &str, code| {
        project.write("l.csv", labels).run("--verify --set infer.labels=l.csv", code)
    };

    for (labels, best) in [
        ("sep=,\n,\nindex,name\n0,a\n  \n1,b\n2,c\n,\n", "c"),
        ("index|name|\n0|a|\n1|b|\n2|c, d|\n", "c, d"),
        ("0,\"a; b\"\n1,b\n2,c", "c"),
        ("0,a, b\n1,b\n2,c, d", "c, d"),
        ("a\nb\n\"c, d\"", "c, d"),
        (",id,name\n0,2.0,c\n1,0.0,a\n2,1.0,b", "c"),
        ("index,name\n0,10\n1,20\n2,50", "50"),
    ] {
        assert_eq!(cell(&run(labels, 0), "m")["output"]["top"][0]["label"], best, "{labels}");
    }
    failed(&run("index,name\n0,a\n1,b, c\n", 1), "m", &["l.csv", "line 3 has 3 fields"]);
    failed(&run("index,name\n0,a\n0,b\n", 1), "m", &["l.csv", "an index comes twice"]);
    for titled in ["Classes\n0,a\n1,b", "Classes,\nindex,name\n0,a\n1,b"] {
        failed(&run(titled, 1), "m", &["l.csv", "line 1", "title"]);
    }
    failed(&run(&"a\n".repeat(5 << 20), 1), "m", &["l.csv", "over the limit of 8.0 MiB"]);
}
