//! A plain Python function as the model, in every task.

use serde_json::json;

use crate::support::{Project, cell, failed, in_shell};

fn project(task: &str, input: &str, functions: &[(&str, &str)], code: &str) -> Project {
    let models = functions.iter().map(|(name, keys)| {
        format!("models.{name} = {{ backend = 'worker', function = 'mine:{name}', {keys} }}\n")
    });
    let models: String = models.collect();
    let project = Project::new(&format!("task = '{task}'\ninputs.x = {{ {input} }}\n{models}"));
    project.write("mine.py", code);
    project
}

#[test]
fn infer_gives_arrays_by_name_and_restores_them_for_each_call() {
    let code = "def named(b, a, scale): return (a - b) * scale
def in_place(a, b):
    a -= b
    return a * 3";
    let functions = [("named", "options.scale = 3"), ("in_place", "")];
    let project = project("infer", "npy = { a = 'a.npy', b = 'b.npy' }", &functions, code);
    project.python("np.save('a.npy', [5.0, 7.0])\nnp.save('b.npy', [1.0, 2.0])");

    let parity = "--set parity=[{reference='named',candidate='in_place'}]";
    project.run(&format!("--processes 1 --timed 4 --save-outputs saved {parity}"), 0);

    let saved = "import glob\nprint([np.load(f).tolist() for f in glob.glob('saved/**/*output_0*.npy', recursive=True)])";
    assert_eq!(project.python(saved).trim(), "[[12.0, 15.0], [12.0, 15.0]]");
}

#[test]
fn tokenize_gives_all_texts_and_says_so_to_a_function_of_one() {
    let code = "def each(texts): return [list(texts.pop(0).encode()) for _ in list(texts)]
def one(text): return [len(word) for word in text]";
    let project = project("tokenize", "corpus = 'c.txt'", &[("each", ""), ("one", "")], code);
    project.write("c.txt", "ab\ncde");

    let report = project.run("--processes 1", 1);

    assert_eq!(cell(&report, "each")["output"]["tokens"], 5);
    failed(&report, "one", &["a list of all texts"]);
}

#[test]
fn a_tokenizers_speed_is_in_doubt_until_its_caches_are_emptied() {
    let code = "def kept(texts): return [list(text.encode()) for text in texts]
def inner(texts): return kept(texts)
inner.cache_clear = lambda: print('.', end='', file=open('clears', 'a'))
emptied = __import__('functools').partial(inner)";
    let project = project("tokenize", "corpus = 'c.txt'", &[("emptied", ""), ("kept", "")], code);
    project.write("c.txt", "ab\ncde");

    let limit = "--set limit=[{metric='speedup',min=1e-9}]";
    let report = project
        .run(&format!("--processes 1 --set run.max_processes=1 --warmup 0 --timed 2 {limit}"), 3);

    assert_eq!(report["checks"][0]["doubts"], json!(["cached-prompts"]));
    assert_eq!(report["doubts"][0]["cells"], json!(["kept/x/threads=1"]));
    assert_eq!(project.read("clears"), "..");
}

#[test]
fn generate_gives_the_prompt_and_the_settings_that_are_named_and_forgets_a_cached_answer() {
    let code = "import functools
def streamed(prompt, max_new_tokens, seed):
    yield from [prompt.upper(), f' {max_new_tokens} {seed}']
@functools.cache
def cached(prompt):
    print('.', end='', file=open('calls', 'a'))
    return prompt";
    let input = "prompt = 'hi', max_new_tokens = 7";
    let project = project("generate", input, &[("streamed", ""), ("cached", "")], code);

    let report = project.run("--processes 1 --warmup 0 --timed 3 --set run.seed=5", 0);

    assert_eq!(cell(&report, "streamed")["output"]["generated_text"], "HI 7 5");
    assert!(cell(&report, "streamed")["metrics"]["ttft_ms"].is_number());
    assert_eq!(project.read("calls"), "...");
}

#[test]
fn generate_gives_each_call_a_chat_of_its_own() {
    let code = "def grown(messages):
    messages.insert(0, dict(role='system', content='a'))
    messages[1]['content'] += 'c'
    return ''.join(message['content'] for message in messages)";
    let project = project("generate", "prompts = 'chat.jsonl'", &[("grown", "")], code);
    project.write("chat.jsonl", r#"{"messages": [{"role": "user", "content": "b"}]}"#);

    let report = project.run("--processes 1 --timed 2", 0);

    assert_eq!(cell(&report, "grown")["output"]["generated_text"], "abc");
}

#[test]
fn speech_tokens_gives_the_mel() {
    let code = "def frames(mel): return [mel.shape[0] + at for at in range(mel.shape[1] // 4)]";
    let input = "synthetic_seconds = 0.16, variant = 'v2_25hz'";
    let report = project("speech-tokens", input, &[("frames", "")], code).run("--verify", 0);

    assert_eq!(cell(&report, "frames")["output"]["tokens"], json!([128, 129, 130, 131]));
}

#[test]
fn a_function_that_is_not_there_or_not_plain_is_named() {
    let code = "async def later(x): return x\nnumber = 3";
    let project = project("infer", "random = true, shape = [2]", &[("later", "")], code);

    for (function, cause) in [
        ("mine:later", "is async"),
        ("mine:number", "has no function `number`"),
        ("mine.py:absent", "has no function `absent`"),
        ("other:f", "no module `other`"),
        ("other.py:f", "other.py is missing"),
    ] {
        let report = project.run(&format!("--verify --set models.later.function={function}"), 1);
        failed(&report, "later", &[cause]);
    }
    for function in ["mine", "mine:", "a/b:f", "mine:f()"] {
        let ran = project.runner(&format!("spec.toml --set models.later.function={function}"));
        ran.code(2).complains(&["names no function", "module:name"]);
    }
}

#[test]
fn base_runs_each_revisions_own_function() {
    let project =
        project("infer", "random = true, shape = [2]", &[("f", "")], "def f(x): return x");
    let commit = |files: &str| {
        let git = "git -c user.name=t -c user.email=t@example.com";
        in_shell(&project, &format!("git init -q && git add {files} && {git} commit -qm c"))
            .code(0);
    };

    commit("spec.toml");
    project.runner("spec.toml --verify --base HEAD").code(3).complains(&["same-file"]);
    commit("mine.py");
    project.run("--verify --base HEAD", 0);
    project.write("mine.py", "def f(x): return x + 1").run("--verify --base HEAD", 1);
}
