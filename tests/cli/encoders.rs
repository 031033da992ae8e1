//! Text for encoders: ids, masks, pooling and Spearman's correlation.

use crate::support::{Project, close, list};

/// Two models of `tests/reference/encoder.py`, with parity between them.
fn encoders(reference: &str, candidate: &str, keys: &str) -> Project {
    let project = Project::new(&format!(
        "task = 'infer'
models.a = {{ backend = 'onnx', path = '{reference}.onnx' }}
models.b = {{ backend = 'onnx', path = '{candidate}.onnx' }}
parity = [{{ reference = 'a', candidate = 'b' }}]
[inputs.x]
text = 'pairs.csv'
tokenizer = 'tokenizer.json'
{keys}"
    ));
    project.python("import encoder\nencoder.write()");
    project
}

#[test]
fn spearman_is_that_of_scipy_with_or_without_padding() {
    let keys = "column = ['first', 'second']\ntruth = 'score'\npooling = 'mean'";
    let project = encoders("open", "other-padding", keys);
    let expected = project.python("import encoder\nprint(encoder.spearman())").parse().unwrap();

    let report = project.run("--verify", 0);

    for cell in list(&report["cells"]) {
        close(&cell["quality"]["spearman"]["value"], expected);
        assert_eq!(cell["quality"]["spearman"]["items"], 120);
    }
}

#[test]
fn padding_is_never_compared_and_a_failure_quotes_its_sentence() {
    encoders("padded", "other-padding", "column = 'first'").run("--verify", 0);
    let project = encoders("padded", "other-owl", "column = 'first'");
    project.write("pairs.csv", "first\nred fox\nblue owl sings\ngreen hen\n");

    project.runner("spec.toml --verify").code(1).says(&["2 of 3", "“blue owl sings” (row 2)"]);
}

#[test]
fn a_pair_without_pooling_is_one_text_with_two_type_ids() {
    let project = encoders("padded", "padded", "column = ['first', 'second']");
    project.write("pairs.csv", "first,second\nred fox,purple\n");

    project.run("--verify --save-outputs saved", 0);

    let saved = |name: &str| {
        project.python(&format!(
            "import glob\nprint(np.load(glob.glob('saved/**/*{name}.npy', recursive=True)[0])[0, :8])"
        ))
    };
    assert_eq!(saved("input_ids"), "[2 4 7 3 1 3 0 0]");
    assert_eq!(saved("attention_mask"), "[1 1 1 1 1 1 0 0]");
    assert_eq!(saved("token_type_ids"), "[0 0 0 0 1 1 0 0]");
}

#[test]
fn init_finds_the_tokenizer_and_gates_on_the_users_text() {
    let project = encoders("open", "open", "");
    project.write("text.txt", "red fox runs\nthe owl sleeps\n");

    project.runner("init padded.onnx other-owl.onnx --data text.txt").code(0);

    project.runner("runner.toml --verify").code(1).says(&["“the owl sleeps”"]);
}
