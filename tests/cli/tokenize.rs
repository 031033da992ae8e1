//! The task `tokenize`: its backends and workers, against Python's own tokenizers.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::support::{
    Project, Ran, cell, close, failed, has, install, list, public_data, root, text,
};

const AWKWARD: &str = "['<|endoftext|> is text [SEP] [CLS]', '  two  spaces\\n\\ttabs\\r\\n', 'مرحبا 世界 👩‍🔬', 'long ' * 700, 'x']";

/// Trains `bpe.json` and `wordpiece.json`, which ask for truncation, padding and added tokens.
/// `old.json` lacks some bytes, as SmolLM2's file does.
const TRAIN: &str = "from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
import pyarrow.parquet
texts = pyarrow.parquet.read_table(ROOT + '/specs/assets/corpus.parquet')['text'].to_pylist()[:300]
special = ['[UNK]', '[CLS]', '[SEP]', '<|endoftext|>']
for name, model, split, trainer in [
    ('bpe', models.BPE(), pre_tokenizers.ByteLevel(), trainers.BpeTrainer(vocab_size=900, special_tokens=special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)),
    ('old', models.BPE(), pre_tokenizers.ByteLevel(), trainers.BpeTrainer(vocab_size=900, special_tokens=special, show_progress=False)),
    ('wordpiece', models.WordPiece(unk_token='[UNK]'), pre_tokenizers.BertPreTokenizer(), trainers.WordPieceTrainer(vocab_size=900, special_tokens=special, show_progress=False))]:
    t = Tokenizer(model)
    t.pre_tokenizer = split
    t.train_from_iterator(texts, trainer)
    os.mkdir(name), t.save(name + '/tokenizer.json')
    t.encode_special_tokens = True
    ids = [i for d in documents for i in t.encode(d, add_special_tokens=False).ids]
    print(hashlib.sha256(np.uint32(ids)).hexdigest())
    t.post_processor = processors.BertProcessing(('[SEP]', 2), ('[CLS]', 1))
    t.enable_truncation(8), t.enable_padding(length=64)
    t.save(name + '.json')";

/// A project with `c.jsonl`: the awkward documents, some of the shipped corpus, and the UDHR if it is there.
fn project(models: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'tokenize'\n[run]\nprocesses = 1\nwarmup = 1\ntimed = 1\n[inputs.c]\ncorpus = 'c.jsonl'\n{models}"
    ));
    project.python(&format!(
        "import pyarrow.parquet
texts = {AWKWARD} + pyarrow.parquet.read_table(ROOT + '/specs/assets/corpus.parquet')['text'].to_pylist()[:200]
open('c.jsonl', 'w').writelines(json.dumps(dict(text=text)) + '\\n' for text in texts)"
    ));
    if let Some(data) = public_data("text") {
        project.write(
            "c.jsonl",
            project.read("c.jsonl") + &std::fs::read_to_string(data.join("udhr.jsonl")).unwrap(),
        );
    }
    project
}

const DOCUMENTS: &str = "documents = [json.loads(line)['text'] for line in open('c.jsonl')]";

/// `tokenizers` 0.22, which can train, and the package that needs it.
fn with_old_tokenizers(project: &Project, code: &str) -> (String, String) {
    let packages = ["--no-deps", "deeplatent-nlp==0.3.15", "tokenizers==0.22.2"];
    let folder = install("python-sarf", &packages, &packages.concat()).display().to_string();
    (project.python(&format!("sys.path.insert(0, '{folder}')\n{DOCUMENTS}\n{code}")), folder)
}

fn tiktoken_cache(project: &Project) -> String {
    Ran::of(project.program("python3").arg(root("scripts/tiktoken_cache.py")))
        .code(0)
        .stdout
        .trim()
        .into()
}

fn worker(name: &str, keys: &str) -> String {
    format!(
        "[models.python]\nbackend = 'worker'\ncommand = ['python3', '${{ROOT}}/specs/workers/{name}_worker.py']\n{keys}\n"
    )
}

#[test]
fn tiktoken_gives_pythons_ids_on_exactly_the_cells_threads() {
    let project = project(&format!(
        "[models.m]\nbackend = 'tiktoken'\nencoding = '{{{{ e }}}}'\n{}[matrix]\ne = ['o200k_base', 'cl100k_base', 'p50k_base']",
        worker("tiktoken", "options.encoding = '{{ e }}'\nthreads = 2")
    ));
    let cache = tiktoken_cache(&project);

    let report = project
        .run(&format!("--threads 1,3 --set models.python.env.TIKTOKEN_CACHE_DIR={cache}"), 0);
    let expected: Value = serde_json::from_str(&project.python(&format!(
        "os.environ['TIKTOKEN_CACHE_DIR'] = '{cache}'\nimport tiktoken\n{DOCUMENTS}
ids = {{name: sum(tiktoken.get_encoding(name).encode_ordinary_batch(documents), []) for name in ['o200k_base', 'cl100k_base', 'p50k_base']}}
print(json.dumps({{name: dict(documents=len(documents), bytes=len(''.join(documents).encode()), tokens=len(i), sha256=hashlib.sha256(np.uint32(i)).hexdigest()) for name, i in ids.items()}}))"
    )))
    .unwrap();
    for cell in list(&report["cells"]) {
        let expected = &expected[text(&cell["axes"]["e"])];
        for field in ["documents", "bytes", "tokens", "sha256"] {
            assert_eq!(cell["output"][field], expected[field], "{}", cell["id"]);
        }
        let [bytes, tokens, ms] =
            [&expected["bytes"], &expected["tokens"], &cell["latency_ms"]["mean"]]
                .map(|value| value.as_f64().unwrap());
        close(&cell["metrics"]["mb_per_s"], bytes / 1048576.0 / ms * 1000.0);
        close(&cell["metrics"]["bytes_per_token"], bytes / tokens);
        assert!(
            cell["model"] == "python" || cell["processes"][0]["threads"] == cell["axes"]["threads"]
        );
    }
}

#[test]
fn tokenizers_gives_pythons_ids_with_nothing_added_cut_or_padded() {
    let project = project(&format!(
        "[models.m]\nbackend = 'tokenizers'\npath = '{{{{ file }}}}.json'\n{}[matrix]\nfile = ['bpe', 'old', 'wordpiece']",
        worker("tokenizers", "files.tokenizer = '{{ file }}.json'")
    ));
    let (hashes, _) = with_old_tokenizers(&project, TRAIN);

    let report = project.run("--threads 1,2", 0);
    for (file, hash) in ["bpe", "old", "wordpiece"].into_iter().zip(hashes.lines()) {
        for cell in list(&report["cells"]).iter().filter(|cell| cell["axes"]["file"] == file) {
            assert_eq!(cell["output"]["sha256"], hash, "{}", cell["id"]);
        }
    }
    has(&project.read("reports/spec.md"), &["| tokenizers 1.0.1 |", "emptied before each call"]);
    project.run("--set models.m.path={{file}} --verify", 0);
    project
        .runner("spec.toml --set models.m.path={{file}}/..")
        .code(1)
        .complains(&["no tokenizer.json"]);
    failed(
        &project.write("bpe.json", "{\"model\": ").run("", 1),
        "m/c/file=bpe",
        &["bpe.json is not a usable tokenizer"],
    );
}

#[test]
fn every_kind_of_tokenizer_gives_the_ids_of_the_older_library_also_with_tokens_added() {
    let project = project("[models.m]\nbackend = 'tokenizers'\npath = '{{ kind }}.json'\n");
    let code = "import tokenizer_kinds\ntokenizer_kinds.write(documents)";
    project.write("c.jsonl", project.read("c.jsonl").lines().take(205).join("\n"));
    let hashes: Map<String, Value> =
        serde_json::from_str(&with_old_tokenizers(&project, code).0).unwrap();

    let report = project
        .run(&format!("--verify --set matrix.kind={}", json!(hashes.keys().collect_vec())), 0);

    assert_eq!(list(&report["cells"]).len(), 58);
    for cell in list(&report["cells"]) {
        assert_eq!(
            cell["output"]["sha256"],
            hashes[&text(&cell["axes"]["kind"])],
            "{}",
            cell["id"]
        );
    }
}

#[test]
fn the_sarf_worker_gives_what_its_class_gives() {
    let project = project(&worker("sarf", "files.vocabulary = 'bpe'"));
    let own = "from deeplatent import SARFTokenizer\nprint(hashlib.sha256(np.uint32(sum(SARFTokenizer.from_pretrained('bpe').encode_batch(documents, add_special_tokens=False), []))).hexdigest())";
    let (hashes, packages) = with_old_tokenizers(&project, &format!("{TRAIN}\n{own}"));

    let report =
        project.run(&format!("--set models.python.env.PYTHONPATH={packages}:${{PYTHONPATH}}"), 0);
    assert_eq!(cell(&report, "python")["output"]["sha256"], hashes.lines().last().unwrap());
}

/// Two workers, `a` and `b`, that turn each character into its code; `b`'s result is `change`d.
pub fn character_workers(change: &str) -> Project {
    let model = |name: &str| {
        format!("[models.{name}]\nbackend = 'worker'\ncommand = ['python3', '-S', '{name}.py']\n")
    };
    let project = Project::new(&format!(
        "task = 'tokenize'\n[run]\nprocesses = 1\n[inputs.c]\ncorpus = 'c.txt'\n{}{}[[parity]]\nreference = 'a'\ncandidate = 'b'\n",
        model("a"),
        model("b")
    ));
    let code = "import runner_worker\ndef load(cell):\n    ids = [list(map(ord, text)) for text in cell.documents()]\n    return lambda: RESULT\nrunner_worker.serve(load)";
    project
        .write("a.py", code.replace("RESULT", "ids"))
        .write("b.py", code.replace("RESULT", change))
        .write("c.txt", "ab\ncd\néf\n");
    project
}

#[test]
fn parity_names_the_first_document_that_differs() {
    character_workers("ids").runner("spec.toml").code(0).says(&["the same 6 ids in 3 documents"]);
    character_workers("[ids[0], [99, 7], []]").runner("spec.toml").code(1).says(&[
        "2 of 3 documents differ",
        "document 1",
        "token 1: expected [100], got [7]",
    ]);
    character_workers("[[97], [98, 99, 100], ids[2]]")
        .runner("spec.toml")
        .code(1)
        .says(&["document 0"]);
}

#[test]
fn a_failed_cell_is_not_available_in_the_pivot_and_a_worker_without_reset_is_in_doubt() {
    let project = character_workers("ids[1:]");

    let report = project.run("--threads 1,2", 1);

    failed(&report, "b", &["2 documents, not 3"]);
    has(
        &report["doubts"].to_string(),
        &["cached-prompts", "a/c/threads=1", "the worker a `reset`"],
    );
    has(
        &project.read("reports/spec.md"),
        &["| 1 thread | 2 threads |", "| N/A | N/A |", "First pass"],
    );
}

#[test]
fn a_megabyte_of_spaces_fails_its_cell_naming_the_document() {
    let project = project(&format!(
        "[models.m]\nbackend = 'tiktoken'\nencoding = 'o200k_base'\n{}",
        worker("tiktoken", "options.encoding = 'o200k_base'")
    ));
    project.write("c.txt", format!("one\ntwo\n{}\n", " ".repeat(1 << 20)));

    let report = project.run(
        &format!(
            "--set inputs.c.corpus=c.txt --set models.python.env.TIKTOKEN_CACHE_DIR={}",
            tiktoken_cache(&project)
        ),
        1,
    );
    failed(&report, "m", &["document 2", "1048576 bytes"]);
    failed(&report, "python", &["document 2"]);
}

#[test]
fn a_corpus_and_a_folder_of_items_are_blessed_too() {
    let project = character_workers("ids");
    let golden = "--verify --set golden.path=g.json";
    project.runner(&format!("spec.toml {golden} --bless")).code(0);
    project.runner(&format!("spec.toml {golden}")).code(0).says(&["3 checks passed"]);
    project
        .write("c.txt", "ab\ncd\néx\n")
        .runner(&format!("spec.toml {golden}"))
        .code(1)
        .says(&["the ids differ", "sha256 of `corpus`"]);

    let pictures = format!("${{ROOT}}/specs/convert.toml {golden} --set golden.path=h.json");
    project.runner(&format!("{pictures} --bless")).code(0);
    project.runner(&format!("{pictures} --set infer.mean=0 --only onnx")).code(0);
    project
        .runner(&format!(
            "{pictures} --set inputs.pictures.image=${{ROOT}}/specs/assets/pictures/c*"
        ))
        .code(1)
        .says(&["expected 24 items, got 8"]);
}

#[test]
fn the_share_of_unknown_tokens_is_reported_and_can_be_limited() {
    let project = Project::new(
        "task = 'tokenize'
models.m = { backend = 'tokenizers', path = 'tokenizer.json' }
inputs.c.corpus = 'c.txt'
limit = [{ metric = 'unknown_share', max = 0.1 }]",
    );
    project.python("import encoder\nencoder.write()");
    project.write("c.txt", "red fox runs\npurple owl sings\ngreen emu\n");

    let report = project.run("--verify", 1);

    close(&report["cells"][0]["metrics"]["unknown_share"], 2.0 / 8.0);
    assert!(report["cells"][0]["metrics"].get("bytes_per_token").is_none());
    has(&text(&report["warnings"]), &["25.0 % of its tokens are unknown"]);
}
