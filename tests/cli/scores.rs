//! Each metric against its reference, its column in the table of sabotage, and bad data.

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Project, cell, failed, has, in_shell, list, not_run, python_worker, text};

const TABLE: &str =
    "table = 't.csv'\ndtype = 'float32'\ncolumns = ['a', 'b', 'c', 'd']\ntruth = 'y'\nby = 'group'";
const OWN: &str = "{ name = 'own', function = 'own.py:own', better = 'lower' }";

fn input(kind: &str) -> String {
    let encoded = "tokenizer = 'tokenizer.json'";
    match kind {
        "numbers" => format!("{TABLE}\nscore = ['rmse', 'mae', {OWN}]"),
        "speech" => "audio = 'clips'\ntruth = 't.csv'\nsample_rate = 8000".into(),
        "masks" => "image = 'pictures'\ntruth = 'masks'".into(),
        "search" => format!(
            "text = 'queries.jsonl'\ndocuments = 'corpus.jsonl'\ntruth = 'qrels.tsv'\npooling = 'mean'\n{encoded}"
        ),
        "pairs" => format!("text = 't.csv'\nquery = 'query'\ntruth = 'grade'\n{encoded}"),
        _ => TABLE.into(),
    }
}

/// Each model has the defect of its name, if there is one. Also gives the sound model's figures.
fn project(kind: &str, models: &[&str], tail: &str) -> (Project, Value) {
    let mut spec = "task = 'infer'\nrun = { processes = 1, warmup = 0, timed = 1 }\n".to_owned();
    for name in models {
        spec += &format!(
            "[models.{name}]\nbackend = 'worker'\ncommand = ['python3', '${{ROOT}}/tests/workers/answerer.py']\n\
             options = {{ kind = '{kind}', defect = '{name}' }}\n"
        );
    }
    let project = Project::new(&format!("{spec}[inputs.x]\n{}\n{tail}", input(kind)));
    let expected = project.python(&format!("import scored\nscored.write('{kind}')"));
    (project, serde_json::from_str(&expected).unwrap())
}

#[track_caller]
fn same(actual: &Value, expected: &Value) {
    assert!(
        (actual.as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-6,
        "{actual} is not {expected}"
    );
}

/// `STOP`: a limit on the metric's change does not pass the model. `mean`: the defect hides in it.
const SABOTAGE: &str = "
metric         kind    bound    half constant late nan  slice
f1             classes min=-0.1 STOP STOP     STOP STOP mean
auc            classes min=-0.1 STOP STOP     STOP STOP mean
auc            binary  min=-0.1 STOP STOP     STOP STOP -
rmse           numbers max=0.1  STOP STOP     STOP STOP STOP
mae            numbers max=0.1  STOP STOP     STOP STOP STOP
own            numbers max=0.1  STOP STOP     STOP STOP mean
wer            speech  max=0.05 STOP STOP     STOP STOP -
cer            speech  max=0.05 STOP STOP     STOP STOP -
miou           masks   min=-0.1 STOP STOP     STOP STOP -
pixel_accuracy masks   min=-0.1 STOP STOP     STOP STOP -
ndcg10         search  min=-0.1 STOP STOP     STOP STOP -
mrr10          search  min=-0.1 STOP STOP     STOP STOP -
ndcg10         pairs   min=-0.1 STOP STOP     STOP STOP -
";

#[test]
fn each_metric_is_that_of_its_reference_and_stops_each_defect() {
    let table =
        SABOTAGE.trim().lines().map(|line| line.split_whitespace().collect_vec()).collect_vec();
    for (kind, rows) in table[1..].iter().into_group_map_by(|row| row[1]) {
        let defects = (3..8).filter(|&at| rows[0][at] != "-").collect_vec();
        let models =
            ["reference", "sound"].into_iter().chain(defects.iter().map(|&at| table[0][at]));
        let limits =
            rows.iter().map(|row| format!("[[limit]]\nmetric = '{}_change'\n{}\n", row[0], row[2]));
        let (project, expected) = project(kind, &models.collect_vec(), &limits.collect::<String>());

        project.runner("spec.toml --shard 1/2 --out parts");
        project.runner("spec.toml --shard 2/2 --out parts");
        project.runner("merge parts/spec.shard-1-of-2.json parts/spec.shard-2-of-2.json").code(1);

        let report = project.report("spec");
        for (name, quality) in cell(&report, "sound")["quality"].as_object().unwrap() {
            same(&quality["value"], &expected[name]);
            if let Some(rare) = expected.get("rare") {
                same(&quality["slices"]["rare"]["value"], &rare[name]);
            }
        }
        for row in rows {
            let passes = |model: &str| {
                let mut checks = list(&report["checks"]).iter();
                let check = checks.find(|own| {
                    own["details"]["metric"] == format!("{}_change", row[0])
                        && text(&own["cell"]).starts_with(model)
                });
                check.unwrap_or_else(|| panic!("{model}: {}", report["checks"]))["verdict"]
                    == "pass"
            };
            assert!(passes("sound"), "{row:?}: {}", report["checks"]);
            for &at in defects.iter().filter(|&&at| row[at] == "STOP") {
                assert!(!passes(table[0][at]), "{row:?} lets {} pass", table[0][at]);
            }
        }
    }
}

#[test]
fn a_query_that_is_also_a_document_does_not_find_itself() {
    let (project, _) = project("search", &["sound"], "");
    let query = project.read("queries.jsonl").lines().next().unwrap().to_owned();
    let before = project.read("corpus.jsonl");
    project.write("corpus.jsonl", format!("{}\n{query}\n", before.trim_end()));
    // With only this query, the new document can disturb no other.
    let first = |report: &Value| cell(report, "sound")["quality"]["mrr10"]["value"].clone();
    let with_itself = first(&project.run("--verify --set inputs.x.samples=1", 0));

    project.write("corpus.jsonl", before);
    assert_eq!(with_itself, first(&project.run("--verify --set inputs.x.samples=1", 0)));
    assert!(with_itself.as_f64().unwrap() > 0.0);
}

#[test]
fn a_ruined_slice_comes_first_and_fails_its_own_limit() {
    let limit = "[[limit]]\nmetric = 'top1_change'\nmin = -0.15\n";
    let tail = format!(
        "{limit}{limit}where.slice = 'rare'\n{limit}where.slice = 'usual'\n{limit}where.slice = 'odd'"
    );
    let (project, _) = project("classes", &["sound", "slice"], &tail);

    let report = project.run("", 1);

    let verdicts = list(&report["checks"]).iter().map(|check| text(&check["verdict"]));
    assert_eq!(verdicts.collect_vec(), ["pass", "fail", "pass", "fail"]);
    has(&text(&report["checks"][0]["message"]), &["clearly worse in rare"]);
    let slices = report["comparisons"][0]["quality"]["top1"]["slices"].as_object().unwrap();
    assert_eq!(slices.keys().collect_vec(), ["rare", "usual"]);
    has(&project.read("reports/spec.md"), &["Slices", "Clearly worse"]);
}

#[test]
fn a_ruined_slice_does_not_pass_against_the_older_revision() {
    let limit =
        "[base]\nanswers = false\n[[limit]]\nmetric = 'top1_change'\nagainst = 'base'\nmin = -0.15";
    for (kind, tail, message) in [
        ("classes", limit, "a slice is clearly beyond that"),
        ("numbers", "[infer]\nsamples = 40", "is worse in rare, on too few items"),
    ] {
        let (project, _) = project(kind, &["m"], tail);
        in_shell(&project, "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a").code(0);
        project.write(
            "spec.toml",
            project.read("spec.toml").replace("defect = 'm'", "defect = 'slice'"),
        );

        project.runner("spec.toml --verify --base HEAD").code(1).says(&[message]);
    }
}

#[test]
fn a_score_that_could_be_a_logit_or_a_probability_gives_no_class() {
    let (project, _) = project("binary", &["m"], "");
    project.write("t.csv", "a,b,c,d,group,y\n0.2,0,0,0,g,0\n0.7,0,0,0,g,1\n1.1,0,0,0,g,1\n");

    let report = project.run("", 0);

    assert_eq!(cell(&report, "m")["quality"].as_object().unwrap().keys().collect_vec(), ["auc"]);
}

#[test]
fn transcripts_are_normalised_only_if_the_spec_says_so() {
    let (project, expected) = project("speech", &["sound"], "normalize = true");

    same(&cell(&project.run("", 0), "sound")["quality"]["wer"]["value"], &expected["normalised"]);
    has(&project.read("reports/spec.md"), &["in lower case, and without punctuation"]);
}

#[test]
fn a_model_is_loaded_once_for_its_pass_and_resume_goes_on_with_it() {
    let (project, _) = project("numbers", &["counted"], "");
    let expected: Value = serde_json::from_str(
        &project.python("import scored\nscored.write('numbers', rows=10_500)"),
    )
    .unwrap();
    project.write("interrupt", "");

    project.runner("spec.toml").code(130);
    let report = project.run("--resume", 0);

    // One timed process, and one for each of the two parts of the pass.
    assert_eq!(project.read("loads").lines().count(), 3);
    assert!(project.read("calls").len() < 10_500 + 4_000);
    let cell = cell(&report, "counted");
    same(&cell["quality"]["rmse"]["value"], &expected["rmse"]);
    assert_eq!(cell["output"]["all_items"]["count"], 10_500);
    assert_eq!(list(&cell["output"]["items"]).len(), 100);
}

#[test]
fn the_pass_loads_each_model_once_under_verify_and_runs_them_side_by_side() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return not_run("it needs two cores");
    }
    let model = |name: &str| {
        format!(
            "models.{name} = {{ backend = 'worker', command = ['python3', 'w.py'], options.name = '{name}' }}\n"
        )
    };
    let head = "task = 'infer'\ninputs.x = { table = 't.csv', truth = 'y' }\n";
    let project = Project::new(&format!("{head}{}{}", model("a"), model("b")));
    let rows: String = (0..10_500).map(|row| format!("{row},{row}\n")).collect();
    project.write("t.csv", format!("x,y\n{rows}")).write("loads", "");
    // On one row, each waits until the other has come to it too.
    project.write(
        "w.py",
        "import os, time, runner_worker
def load(cell):
    name, tensors = cell.options['name'], cell.tensors()
    with open('loads', 'a') as log: log.write(name)
    def call():
        (x,) = tensors.values()
        if x.item() == 6001:
            open(name, 'w').close()
            while not (os.path.exists('a') and os.path.exists('b')): time.sleep(0.01)
        if x.item() == 9001 and name == os.environ.get('CRASH'): os.abort()
        if x.item() == 9001 and name == 'a' and os.path.exists('once'): os.remove('once'), os.abort()
        return x + (name == 'b') / 4
    return call
runner_worker.serve(load)",
    );

    let report = project.run("--verify --set run.timeout=60s", 0);
    assert_eq!(project.read("loads").len(), 4, "one timed process each, and one for the pass");
    for (model, error) in [("a", 0.0), ("b", 0.25)] {
        assert_eq!(cell(&report, model)["quality"]["mae"]["value"], error);
    }

    let report = project.run("--verify --set models.a.env.CRASH=a", 1);
    failed(&report, "a", &["SIGABRT"]);
    assert_eq!(cell(&report, "b")["quality"]["mae"]["items"], 10_500);

    failed(&project.write("once", "").run("--verify", 1), "a", &["SIGABRT"]);
}

#[test]
fn an_item_is_never_scored_in_a_batch_that_the_spec_did_not_ask_for() {
    let project = Project::new(
        "task = 'infer'\nmodels.m = { backend = 'onnx', path = 'm.onnx' }\n\
         inputs.x = { table = 't.csv', truth = 'y' }",
    );
    // It adds how far the greatest of its batch is over 0. That is only so for one row, outside the sample.
    project.python(
        "import onnx\nonnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> \
         g (float[N, 1] x) => (float[N, 1] y) { m = ReduceMax(x) r = Relu(m) y = Add(x, r) }'), 'm.onnx')",
    );
    let row = |at: i32| if at == 503 { "1,2\n".into() } else { format!("{0},{0}\n", -at) };
    project.write("t.csv", format!("x,y\n{}", (0..1000).map(row).collect::<String>()));

    assert_eq!(cell(&project.run("--verify", 0), "m")["quality"]["mae"]["value"], 0.0);
}

#[test]
fn parquets_decimals_halves_and_unsigned_numbers_are_read_as_the_numbers_that_they_are() {
    let project = Project::new(
        "task = 'infer'\nmodels.m = { backend = 'onnx', path = 'm.onnx' }\n\
         inputs.integers = { table = 'True.parquet', truth = 'y' }\n\
         inputs.halves = { table = 'half.parquet', truth = 'y' }\n\
         inputs.bytes = { table = 'False.parquet', truth = 'y' }",
    );
    project.python(
        "import onnx, onnx.parser, pyarrow as pa, pyarrow.parquet\nfrom decimal import Decimal\n\
         onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> g (double[1, 1] a, double[1, 1] b, double[1, 1] c) => (double[1, 1] y) { y = Sum(a, b, c) }'), 'm.onnx')\n\
         a = pa.array(map(Decimal, ['12.25', '-0.5', '0']), pa.decimal128(9, 2))\n\
         b = pa.array(map(Decimal, ['1', '-7', '0']), pa.decimal128(18, 0))\n\
         table = pa.table(dict(a=a, b=b, c=pa.array([0, 0, 2**31], pa.uint32()), y=[13.25, -7.5, 2.0**31]))\n\
         pyarrow.parquet.write_table(pa.table(dict(a=np.float16([0.1, -3e4, 6e-8]), b=[0.0] * 3, c=[0.0] * 3, y=np.float16([0.1, -3e4, 6e-8]).astype(float))), 'half.parquet')\n\
         for form in [True, False]: pyarrow.parquet.write_table(table, f'{form}.parquet', store_decimal_as_integer=form)",
    );

    for cell in list(&project.run("--verify", 0)["cells"]) {
        assert_eq!(cell["quality"]["mae"]["value"], 0.0);
    }
}

#[test]
fn a_tables_numbers_reach_a_model_whole_or_are_refused() {
    let project = Project::new(
        "task = 'infer'\ninputs.x = { table = 'ids.csv', truth = 'y', score = ['mae'] }\n\
         models.graph = { backend = 'onnx', path = 'int64.onnx' }\n\
         models.half = { backend = 'onnx', path = 'float16.onnx' }\n\
         models.function = { backend = 'worker', function = 'f:f' }",
    );
    project.python(
        "import onnx, onnx.parser\n\
         for kind in ['int64', 'float16']: onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> g (%s[1, 1] x) => (float[1, 1] y) <int64 k = {1000}> { i = Cast <to = 7> (x) m = Mod(i, k) y = Cast <to = 1> (m) }' % kind), kind + '.onnx')",
    );
    let rows = |first: i64| (first..first + 3).map(|id| format!("{id},{}\n", id % 1000)).join("");
    project.write("f.py", "def f(x): return (x % 1000).astype('float32')");

    project.write("ids.csv", format!("id,y\n{}", rows(1 << 60)));
    let report = project.run("--verify", 1);
    assert_eq!(cell(&report, "graph")["quality"]["mae"]["value"], 0.0);
    failed(&report, "half", &["row 1", "float16 cannot hold"]);
    failed(&report, "function", &["row 2: a float cannot hold 1152921504606846977", "`dtype`"]);

    project.write("ids.csv", format!("id,y\n{}", rows(1 << 30)));
    let report = project.run("--verify", 1);
    assert_eq!(cell(&report, "function")["quality"]["mae"]["value"], 0.0);
}

#[test]
fn a_table_is_read_alike_from_each_format_and_each_input_takes_its_column() {
    let project = Project::new(
        "task = 'infer'\nmodels.m = { backend = 'onnx', path = 'm.onnx' }\ninfer.samples = 290\n\
         inputs.csv = { table = 't.csv', truth = 'y' }\ninputs.json = { table = 't.jsonl', truth = 'y' }\n\
         inputs.parquet = { table = 't.parquet', truth = 'y' }",
    );
    let expected = project.python(
        "import onnx, pyarrow, pyarrow.parquet, scored\n\
         onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> g (float[N, 1] a, int64[N, 1] b) => (float[N, 1] y) { c = Cast <to = 1> (b) y = Sub(a, c) }'), 'm.onnx')\n\
         rows = [{'b': n % 3 == 0, 'y': n / 4, 'a': n / 4 + n % 5} for n in range(300)]\n\
         scored.save_rows('t.csv', 'bya', [row.values() for row in rows], ';')\nscored.save_lines('t.jsonl', rows)\n\
         pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), 't.parquet')\n\
         print(np.mean([abs(row['a'] - row['b'] - row['y']) for row in rows[:290]]))",
    );

    for cell in list(&project.run("--verify", 0)["cells"]) {
        same(&cell["quality"]["mae"]["value"], &expected.parse().unwrap());
    }
}

#[test]
fn parity_counts_the_pixels_and_the_words_that_agree() {
    for (kind, parts) in [("masks", "pixels agree"), ("speech", "words agree")] {
        let parity = |name| {
            format!(
                "[[parity]]\nreference = 'a'\ncandidate = '{name}'\ntolerance.agreement = 0.9\n"
            )
        };
        let settings = if kind == "masks" { "layout = 'nhwc'\nlabels = 'l.txt'\n" } else { "" };
        let (project, _) = project(
            kind,
            &["a", "b", "half"],
            &format!("{settings}{}{}", parity("b"), parity("half")),
        );
        project.write("l.txt", "road\nsky\ntree\n");

        let report = project.run("", 1);

        let [sound, half] = [0, 1].map(|at| text(&report["checks"][at]["message"]));
        has(&sound, &["150 of 150 items agree", "the agreement is 100 %"]);
        assert_eq!(report["checks"][1]["verdict"], "fail");
        has(&half, &[parts, if kind == "masks" { " became " } else { "; expected \"" }]);
        assert!(!half.contains("class ") && half.len() < 500, "{half}");
    }
}

#[test]
fn agreement_does_not_take_a_mask_of_three_axes_for_tags() {
    let project = Project::new(
        "task = 'infer'\ninputs.x = { random = true, shape = [1] }\n\
         models.wide = { backend = 'worker', function = 'f.py:wide' }\n\
         models.narrow = { backend = 'worker', function = 'f.py:narrow' }\n\
         parity = [{ reference = 'wide', candidate = 'narrow', tolerance.agreement = 0.99 }]",
    );
    // Each row has its greatest value in the same place.
    project.write(
        "f.py",
        "import numpy as np\n\
         def wide(x): return np.float32([[[1, 0.9, 0.9], [0.9, 1, 0.9]]])\n\
         def narrow(x): return np.float32([[[1, 0.1, 0.1], [0.1, 1, 0.1]]])",
    );

    project.runner("spec.toml --verify").code(1).says(&["[1, 2, 3] could be a mask"]);
}

#[test]
fn a_class_that_is_lost_fails_whatever_share_agrees() {
    let parity = "layout = 'nhwc'\n[[parity]]\nreference = 'a'\ncandidate = 'blind'\ntolerance.agreement = 0.01\nmin_pass_rate = 0.5";
    let (project, _) = project("masks", &["a", "blind"], parity);

    project.runner("spec.toml").code(1).says(&["it never gives class 2"]);
}

#[test]
fn a_limit_on_a_workers_own_figure_of_the_timed_items_is_withheld() {
    let code = "class load:\n def __init__(self, cell): self.x = cell.tensors()\n \
                def call(self): return self.x['input']\n def metrics(self): return {'loss': 0.5}";
    let project = python_worker("", "table = 't.csv'\n[[limit]]\nmetric = 'loss'\nmax = 1", code);

    project.write("t.csv", "a\n1\n").run("--verify", 0);
    project
        .write("t.csv", "a\n1\n2\n")
        .runner("spec.toml --verify")
        .code(3)
        .says(&["sampled-metric"]);
}

#[test]
fn ctc_is_decoded_and_sound_is_prepared_as_the_models_files_say() {
    let project = Project::new("");
    // Each frame's scores are four samples, which normalising leaves in their order.
    project.python(
        "import onnx, scored, wave\n\
         onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: [\"\": 21]> g (float[1, N] x) => (float[1, T, 4] logits) { s = Constant <value = int64[3] {1, -1, 4}> () logits = Reshape(x, s) }'), 'm.onnx')\n\
         json.dump({'A': 0, '|': 1, 'B': 2, '<pad>': 3}, open('vocab.json', 'w'))\n\
         json.dump({'architectures': ['Wav2Vec2ForCTC'], 'model_type': 'wav2vec2'}, open('config.json', 'w'))\n\
         json.dump({'do_normalize': True, 'sampling_rate': 8000}, open('preprocessor_config.json', 'w'))\n\
         os.mkdir('clips')\n\
         with wave.open('clips/a.wav', 'wb') as file:\n file.setparams((1, 2, 8000, 0, 'NONE', ''))\n file.writeframes((999 * np.eye(4, dtype='i2')[[1, 0, 0, 3, 0, 1, 1, 2, 3]]).tobytes())\n\
         scored.save_rows('clips.csv', ['file', 'transcript'], [['a.wav', 'AA B A']])",
    );

    project.runner("init m.onnx --data clips --name clips").code(0);
    project.runner("clips.toml --verify --save-outputs saved").code(0);

    let report = project.report("clips");
    assert_eq!(cell(&report, "m")["output"]["text"], "AA B");
    same(&cell(&report, "m")["quality"]["wer"]["value"], &(1.0 / 3.0).into());
    let spread = "import glob\nx = np.load(glob.glob('saved/**/*x.npy', recursive=True)[0])\nprint(abs(x.mean()).round(3), x.std().round(2))";
    assert_eq!(project.python(spread), "0.0 1.0");
}

#[test]
fn bad_data_fails_the_cell_by_its_row_or_file() {
    let add = |file: &str, line: &str| format!("open('{file}', 'a').write('{line}\\n')");
    let own = |body: &str| format!("open('own.py', 'w').write('def own(output, truth): {body}')");
    let mask = |array: &str| {
        format!("from PIL import Image\nImage.fromarray(np.uint8({array})).save('masks/7.png')")
    };
    for (kind, damage, parts) in [
        (
            "classes",
            add("t.csv", "1,n/a,3,4,rare,0"),
            ["t.csv: row 601, column `b`", "\"n/a\" is no number"],
        ),
        ("classes", add("t.csv", "1,,3,4,rare,0"), ["row 601, column `b`", "it is empty"]),
        ("classes", add("t.csv", "1,2,3,4,rare,"), ["have no truth", "row 601"]),
        ("classes", "open('t.csv', 'w').write('a,b,d,group,y')".into(), ["t.csv", "no column `c`"]),
        ("classes", add("t.csv", "1,2,3,4,Rare,0"), ["`by` has both", "\"Rare\""]),
        ("pairs", add("t.csv", "w1,,2"), ["t.csv: row 1309", "lacks its query or its text"]),
        ("numbers", own("return 1 / 0"), ["own.py:own: on row 1,", "ZeroDivisionError"]),
        ("numbers", own("return float(\"nan\")"), ["on row 1,", "it gave nan"]),
        ("numbers", own("return \"1\""), ["on row 1,", "return one finite number"]),
        ("masks", mask("np.zeros((5, 7))"), ["7.png has 7×5 pixels", "its picture 14×10"]),
        ("masks", mask("np.full((10, 14), 3)"), ["7.png has the class 3", "from 0 to 2"]),
        ("masks", mask("np.full((10, 14, 3), [9, 0, 0])"), ["7.png", "it has colours"]),
        ("masks", "os.remove('masks/7.png')".into(), ["have no truth", "7.bmp"]),
        ("search", add("qrels.tsv", "q1\\td999\\t1"), ["qrels.tsv: row 221", "document \"d999\""]),
        (
            "search",
            add("corpus.jsonl", "{\"_id\": \"d3\"}"),
            ["corpus.jsonl: row 151", "an id of its own"],
        ),
        ("speech", "os.link('clips/1.wav', 'clips/new.wav')".into(), ["have no truth", "new.wav"]),
    ] {
        let (project, _) = project(kind, &["sound"], "");
        project.python(&damage);

        failed(&project.run("--verify", 1), "sound", &parts);
    }
}

#[test]
fn a_limit_that_a_worse_model_would_pass_is_refused() {
    let (project, _) = project("speech", &["a", "b"], "");
    for (limit, cause) in [("min=-0.01", "bound it with `max`"), ("max=1", "one point is 0.01")] {
        let flag = format!("spec.toml --set limit=[{{metric='wer_change',{limit}}}]");
        project.runner(&flag).code(2).complains(&[cause]);
    }
}

#[test]
fn the_shipped_table_passes_and_init_writes_its_gate() {
    let project = Project::new("");
    let assets = "${ROOT}/specs/assets/table";

    project.runner("${ROOT}/specs/table.toml --verify").code(0);
    project
        .runner(&format!(
            "init {assets}/float.onnx {assets}/int8.onnx --data {assets}/rows.csv --truth price"
        ))
        .code(0);

    has(&project.read("runner.toml"), &["rmse_change"]);
    project
        .runner("runner.toml --verify")
        .code(1)
        .complains(&["4 columns: size, distance, age, place"]);
    project.runner("runner.toml --verify --set inputs.table.by='place'").code(0);
}

#[test]
fn a_tokenizer_has_its_bytes_a_token_for_each_slice_and_its_round_trips() {
    let project = Project::new(
        "task = 'tokenize'\nmodels.m = { backend = 'tokenizers', path = 'tokenizer.json' }\n\
         inputs.x = { corpus = 'c.csv', by = 'language' }",
    );
    project.python("import scored\nscored.write('search')");
    project.write("c.csv", "language,text\nen,w1 w2\nen,\nde,w100  w101\nen,w3\n");

    let report = project.run("--verify", 0);

    let cell = cell(&report, "m");
    let counts = |name: &str| {
        ["documents", "bytes", "tokens"].map(|key| cell["output"]["slices"][name][key].clone())
    };
    assert_eq!([counts("en"), counts("de")], [[2, 7, 3], [1, 10, 2]]);
    same(&cell["metrics"]["round_trip"], &(2.0 / 3.0).into());
}
