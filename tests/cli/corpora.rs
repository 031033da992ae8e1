//! Corpus files, as tools and people save them.

use serde_json::{Value, json};

use crate::support::{Project, cell, failed, has, list, public_data, text};

/// One input for each entry, given as its keys, read by a worker whose ids are the bytes.
fn reading(inputs: &[(String, String)]) -> Project {
    let inputs: String =
        inputs.iter().map(|(name, keys)| format!("[inputs.'{name}']\n{keys}\n")).collect();
    let project = Project::new(&format!(
        "task = 'tokenize'\n[models.m]\nbackend = 'worker'\ncommand = ['python3', '-S', 'w.py']\n{inputs}"
    ));
    project.write("w.py", "import runner_worker\nrunner_worker.serve(lambda cell: lambda: [list(text.encode()) for text in cell.documents()])");
    project
}

/// Makes files in `data/` with Python, and gives each an input of its name.
fn made_by(code: &str) -> Project {
    let project = reading(&[]);
    let names = project.python(&format!("import csv, gzip, io, pyarrow as pa, pyarrow.parquet as pq\nos.mkdir('data'), os.chdir('data')\n{code}\nprint(*sorted(os.listdir()), sep='\\n')"));
    project.write(
        "spec.toml",
        names.lines().fold(project.read("spec.toml"), |spec, name| {
            format!("{spec}[inputs.'{name}']\ncorpus = 'data/{name}'\n")
        }),
    );
    project
}

#[test]
fn every_format_and_every_way_of_saving_it_gives_the_same_documents() {
    let documents = r#"['one, two; three', 'say "é"\tthen', '  مرحبا 😀 ', '=1+1']"#;
    let project = made_by(&format!(
        r#"docs = {documents}
holed = [docs[0], None, docs[1], '', *docs[2:]]
for codec in ['none', 'snappy', 'gzip', 'brotli', 'lz4', 'zstd']:
    pq.write_table(pa.table(dict(n=range(6), text=holed)), f'{{codec}}.parquet', compression=codec, row_group_size=4)
for encoding in ['PLAIN', 'DELTA_BYTE_ARRAY', 'DELTA_LENGTH_BYTE_ARRAY']:
    pq.write_table(pa.table(dict(Text=pa.array(holed, pa.large_string()))), f'{{encoding}}.parquet', use_dictionary=False, column_encoding=encoding, data_page_version='2.0')
pq.write_table(pa.table([docs], pa.schema([pa.field('text', pa.string(), False)])), 'required.parquet')
def table(rows, separator=','):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator='\n').writerows(rows)
    return out.getvalue()
wide = [['id', ' Text', 'more'], [], ['', '', '']] + [[1, d, 2] for d in holed]
texts = {{
    'lines.txt': '\n'.join(d or '' for d in holed),
    'records.jsonl': '\n\n'.join(json.dumps(dict(id=1, Text=d), ensure_ascii=False) for d in holed) + '\n',
    'comma.csv': '\n' + table(wide), 'semicolon.csv': table(wide, ';'), 'tab.tsv': table(wide, '\t'), 'declared.csv': 'sep=;\n' + table(wide, ';'),
    'narrow.csv': table([['text']] + [[d] for d in docs]), 'narrow-semicolon.csv': table([['text']] + [[d] for d in docs], ';'),
}}
for name, content in texts.items():
    windows = content.replace('\n', '\r\n')
    for way, data in dict(plain=content.encode(), bom=windows.encode('utf-8-sig'), utf16=windows.encode('utf-16')).items():
        open(f'{{way}}-{{name}}', 'wb').write(data)
    open(name + '.gz', 'wb').write(gzip.compress(content.encode()[:9]) + gzip.compress(content.encode()[9:]))
    open(name + '.zst', 'wb').write(pa.compress(content.encode(), 'zstd'))
open('mac.txt', 'w', newline='').write('\r'.join(docs))"#
    ));
    let expected = project.python(&format!(
        "print(hashlib.sha256(np.uint32(list(''.join({documents}).encode()))).hexdigest())"
    ));

    let report = project.run("--verify", 0);
    assert_eq!(list(&report["cells"]).len(), 51);
    for cell in list(&report["cells"]) {
        assert_eq!(
            [&cell["output"]["documents"], &cell["output"]["sha256"]],
            [&json!(4), &json!(expected)],
            "{}",
            cell["id"]
        );
    }
    assert_eq!(cell(&report, "m/zstd.parquet")["output"]["skipped"], 2);
}

#[test]
fn a_corpus_that_cannot_be_read_names_the_file_the_place_and_the_cause() {
    let project = made_by(
        r#"pq.write_table(pa.table(dict(id=[1], body=['a'])), 'column.parquet')
pq.write_table(pa.table(dict(text=[1])), 'numbers.parquet')
pq.write_table(pa.table(dict(text=[b'ok', b'\xff'])), 'binary.parquet')
pq.write_table(pa.table(dict(text=pa.array([None, ''], pa.string()))), 'none.parquet')
for name, data in {
    'cut.parquet': open('column.parquet', 'rb').read()[:-9], 'cut.txt.gz': gzip.compress(b'a b c\n' * 99)[:-12], 'empty.txt': b'',
    'column.jsonl': b'{"id": 1, "body": "a"}', 'cut.jsonl': b'{"text": "a"}\n{"text": "b', 'number.jsonl': b'{"text": 5}',
    'column.csv': b'id;body\n1;a', 'twice.csv': b'Text,TEXT\na,b', 'ragged.csv': b'id,text\n1,a\n2,b,c', 'ragged-crlf.csv': b'id,text\r\n1,a\r\n2,b,c', 'open.csv': b'id,text\n1,"a\n2,b\n',
    'latin.txt': b'a\ncaf\xe9', 'unmarked.txt': 'abc'.encode('utf-16-le'),
}.items():
    open(name, 'wb').write(data)"#,
    );
    let faults = [
        ("column.parquet", "`id`, `body`"),
        ("numbers.parquet", "INT64, not text"),
        ("binary.parquet", "row 2 is not UTF-8"),
        ("none.parquet", "no documents (2 null or empty)"),
        ("cut.parquet", "not a whole Parquet"),
        ("cut.txt.gz", "cut short"),
        ("empty.txt", "no documents"),
        ("column.jsonl", "`id`, `body`"),
        ("cut.jsonl", "line 2 is not a JSON object"),
        ("number.jsonl", "line 1: `text` is not text"),
        ("column.csv", "`id`, `body`"),
        ("twice.csv", "both `Text` and `TEXT`"),
        ("ragged.csv", "line 3 has 3 fields"),
        ("ragged-crlf.csv", "line 3 has 3 fields"),
        ("open.csv", "opens on line 2 never closes"),
        ("latin.txt", "line 2 is not UTF-8"),
        ("unmarked.txt", "line 1 is not UTF-8"),
    ];

    let report = project.run("--verify", 1);
    for (file, cause) in faults {
        failed(&report, &format!("m/{file}"), &[file, cause]);
    }
}

#[test]
fn shards_are_read_in_sorted_order_and_only_as_far_as_samples() {
    let inputs = [
        ("glob", "corpus = 'd/shard_*.txt'\nsamples = 3"),
        ("folder", "corpus = 'd'\nsamples = 9"),
    ];
    let project = reading(&inputs.map(|(name, keys)| (name.into(), keys.into())));
    project
        .write("d/shard_2.txt", "ccc\ndddd")
        .write("d/shard_1.txt", "a\n\nbb\n")
        .write("d/extra.txt", "e")
        .write("d/README.md", "no");

    let report = project.run("--verify", 0);
    assert_eq!(
        [
            &cell(&report, "m/glob")["output"]["bytes"],
            &cell(&report, "m/folder")["output"]["bytes"]
        ],
        [6, 11]
    );
    has(&text(&report["warnings"]), &["`samples` is 9, but the corpus has only 5"]);
    project.write("d/shard_3.txt", b"\xff").runner("spec.toml --verify --only m/glob").code(0);
}

#[test]
fn apaches_test_files_give_the_counts_that_pyarrow_reads() {
    let Some(data) = public_data("parquet") else { return };
    let expected: Value =
        serde_json::from_slice(&std::fs::read(data.join("expected.json")).unwrap()).unwrap();
    let inputs = expected.as_object().unwrap().iter().map(|(file, facts)| {
        (
            file.clone(),
            format!("corpus = '{}'\ncolumn = {}", data.join(file).display(), facts["column"]),
        )
    });

    for cell in list(&reading(&inputs.collect::<Vec<_>>()).run("--verify", 0)["cells"]) {
        let facts = &expected[text(&cell["input"])];
        assert_eq!(
            [&cell["output"]["documents"], &cell["output"]["bytes"]],
            [&facts["documents"], &facts["bytes"]],
            "{}",
            cell["id"]
        );
    }
}

#[test]
fn a_chat_is_one_document_of_all_that_was_said() {
    let project = made_by(
        r#"chats = [[('user', 'Hi, é'), ('assistant', 'Hello')], [('user', 'Bye')]]
plain = [[dict(role=role, content=said) for role, said in chat] for chat in chats]
forms = dict(
    plain=plain,
    parts=[[dict(role=role, content=[dict(type='text', text=said)]) for role, said in chat] for chat in chats],
    sharegpt=[[{'from': role, 'value': said} for role, said in chat] for chat in chats],
    tool=[chat + [dict(role='assistant', content=None)] for chat in plain],
)
for name, form in forms.items():
    open(name + '.jsonl', 'w').writelines(json.dumps(dict(id=1, messages=chat)) + '\n' for chat in form)
    pq.write_table(pa.table(dict(id=[1, 2], messages=form)), name + '.parquet')"#,
    );
    let expected = project
        .python(r"print(hashlib.sha256(np.uint32(list('Hi, é\nHelloBye'.encode()))).hexdigest())");

    let report = project.run("--verify", 0);

    assert_eq!(list(&report["cells"]).len(), 8);
    for cell in list(&report["cells"]) {
        assert_eq!(cell["output"]["documents"], 2, "{}", cell["id"]);
        assert_eq!(cell["output"]["sha256"], expected, "{}", cell["id"]);
    }
}
