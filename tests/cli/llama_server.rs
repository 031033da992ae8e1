//! A real `llama-server`, on tiny models.

use std::process::Command;

use crate::support::{Project, cell, has, list, not_run, text};

/// llama-server refuses an answer that is not UTF-8, so the copies never choose such a token.
const ONLY_LETTERS: &str = "
import gguf, shutil
for name in ['llama-f16.gguf', 'qwen2-f16.gguf']:
    shutil.copy(f'{ROOT}/tests/fixtures/llm/{name}', name)
    model = gguf.GGUFReader(name, 'r+')
    tokens = [token.lstrip('Ġ') for token in model.fields['tokenizer.ggml.tokens'].contents()]
    tensors = {tensor.name: tensor.data for tensor in model.tensors}
    head = tensors.get('output.weight', tensors['token_embd.weight'])
    head[[not (token.isascii() and token.isalpha()) for token in tokens]] = 0
    model.data.flush()
";

#[test]
fn a_served_gguf_agrees_with_the_same_in_candle_and_another_model_does_not() {
    if Command::new("llama-server").arg("--version").output().is_err() {
        return not_run("it needs llama-server on the PATH");
    }
    let served = |name: &str, file: &str| {
        format!(
            "[models.{name}]\nbackend = 'openai'\nfiles.model = '{file}'\n\
             command = ['llama-server', '-m', '${{model}}', '--port', '${{PORT}}', '-t', '1', '-np', '4', '-c', '512']\n\
             concurrency = '{{{{ callers }}}}'\nrun.timed = 8\n\
             [[parity]]\nreference = 'candle'\ncandidate = '{name}'\n"
        )
    };
    let project = Project::new(&format!(
        "task = 'generate'\n[run]\nprocesses = 1\n[matrix]\ncallers = [1, 2, 4]\n\
         [inputs.x]\nprompts = 'prompts.txt'\nmax_new_tokens = 8\n\
         [models.candle]\nbackend = 'candle'\npath = 'llama-f16.gguf'\n{}{}",
        served("same", "llama-f16.gguf"),
        served("other", "qwen2-f16.gguf"),
    ));
    project
        .write("prompts.txt", "The runner measures\nA model is\nHow fast is it\nOne two three\n");
    project.python(ONLY_LETTERS);
    let report = project.run("", 1);

    for check in list(&report["checks"]) {
        let is_same = text(&check["cell"]).starts_with("same");
        assert_eq!(check["verdict"], if is_same { "pass" } else { "fail" }, "{check}");
    }
    assert_eq!(list(&report["checks"]).len(), 6);
    let loaded = cell(&report, "same/x/callers=4");
    assert_eq!(loaded["processes"][0]["traffic"]["uncounted"], 0);
    assert!(loaded["metrics"]["peak_rss_bytes"].as_u64().unwrap() > 10 << 20);
    has(&project.read("reports/spec.md"), &["Under load"]);
}
