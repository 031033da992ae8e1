//! The `onnx` backend, on ONNX Runtime itself.

use serde_json::{Value, json};

use crate::support::{Project, cell, close, failed, has, install, list, not_run, text};

fn project(keys: &str, input: &str) -> Project {
    Project::new(&format!(
        "task = 'infer'\n[run]\nprocesses = 1\nwarmup = 1\ntimed = 2\n[models.m]\nbackend = 'onnx'\npath = 'm.onnx'\n{keys}\n[inputs.x]\n{input}"
    ))
}

#[test]
fn onnxs_operator_cases_give_pythons_outputs() {
    let project = Project::new("");
    let step = std::env::var("ONNX_CASE_STEP").unwrap_or("23".into());
    let expected: Value = serde_json::from_str(
        &project.python(&format!("import operator_cases\noperator_cases.write({step})")),
    )
    .unwrap();

    project.runner("spec.toml --verify");
    let report = project.report("spec");
    let wrong = list(&report["cells"]).iter().filter(|cell| {
        let tensors = cell["output"]["tensors"].as_array().into_iter().flatten();
        tensors
            .map(|tensor| json!([tensor["dtype"], tensor["shape"], tensor["sha256"]]))
            .collect::<Value>()
            != expected[text(&cell["model"])]
    });
    assert_eq!(
        wrong.map(|cell| format!("{}: {}", cell["model"], cell["reason"])).collect::<Vec<_>>(),
        [""; 0]
    );
    assert!(list(&report["cells"]).len() > 40);
    println!("{} cases agree", list(&report["cells"]).len());
}

#[test]
fn every_dtype_goes_through_as_a_scalar_an_empty_tensor_and_a_matrix() {
    let project = project("", "npy = 'x.npy'");
    let expected = project.python(
        "import ml_dtypes, models
kinds = 'bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float double'.split()
spec, given, taken, body = '', [], [], ''
for kind in kinds:
    for form, shape in dict(scalar=(), empty=(0, 2), matrix=(2, 3)).items():
        name, declared = f'{kind}_{form}', kind + (str(list(shape)) if shape else '')
        value = np.arange(1, 1 + np.prod(shape)).astype({'float': 'f4'}.get(kind, kind)).reshape(shape)
        np.save(name, value)
        given.append(f'{declared} {name}'), taken.append(f'{declared} out_{name}')
        body += f'out_{name} = Identity({name}) '
        spec += f'npy.{name} = \"{name}.npy\"\\n'
        print(value.dtype.name, hashlib.sha256(value.tobytes()).hexdigest())
models.save('m.onnx', f'g ({\",\".join(given)}) => ({\",\".join(taken)}) {{ {body} }}')
text = open('spec.toml').read()
open('spec.toml', 'w').write(text.replace(\"npy = 'x.npy'\", spec))",
    );

    let report = project.run("", 0);
    let tensors = list(&cell(&report, "m")["output"]["tensors"]).iter();
    assert_eq!(
        tensors
            .map(|tensor| format!("{} {}", text(&tensor["dtype"]), text(&tensor["sha256"])))
            .collect::<Vec<_>>()
            .join("\n"),
        expected
    );
}

#[test]
fn an_axis_fills_an_open_dimension_and_one_left_open_is_named() {
    let project = project("", "random = true");
    project.python("import models\nmodels.linear('m.onnx')");

    failed(&project.run("", 1), "m", &["dimension `batch`", "set `shape`"]);
    let report =
        project.run("--set matrix.n=[2,7] --set inputs.x.shape=['{{n}}',3] --threads 1,3", 0);
    assert_eq!(cell(&report, "m/x/n=7")["output"]["tensors"][0]["shape"], json!([7, 4]));
    assert_eq!(report["machine"]["versions"]["onnxruntime"], "1.32.0");
    let threads = |id| cell(&report, id)["processes"][0]["threads"].as_u64().unwrap();
    assert_eq!(threads("m/x/n=2/threads=3") - threads("m/x/n=2/threads=1"), 2);
    failed(&project.run("--set inputs.x.shape=[2,5]", 1), "m", &["[2, 5]", "[batch, 3]"]);
}

#[test]
fn a_provider_that_is_absent_or_takes_nothing_never_runs_on_the_cpu() {
    let project = project("", "random = true\nshape = [1, 3]");
    project.python("import models\nmodels.linear('m.onnx')");

    failed(&project.run("--set models.m.provider=cuda", 1), "m", &["no CUDAExecutionProvider"]);
    assert_eq!(
        cell(
            &project.run(
                "--set models.m.provider=CUDAExecutionProvider --set models.m.optional=true",
                1
            ),
            "m"
        )["status"],
        "skipped"
    );
    failed(
        &project.run("--set models.m.provider=azure --set models.m.optional=true", 1),
        "m",
        &["took none of the graph's 1 nodes"],
    );
    project
        .runner("spec.toml --set models.m.provider=cudda")
        .code(2)
        .complains(&["did you mean `cuda`?"]);
    project.run("--set models.m.provider=CPUExecutionProvider --set models.m.optimization=none", 0);
}

#[test]
fn a_provider_that_takes_part_of_the_graph_reports_its_share() {
    if !cfg!(target_arch = "x86_64") {
        return not_run("OpenVINO's build of ONNX Runtime is for x86-64");
    }
    let package = ["--no-deps", "--python-version=3.11", "onnxruntime-openvino==1.24.1"];
    let library = install("python-openvino", &package, &package.concat())
        .join("onnxruntime/capi/libonnxruntime.so.1.24.1");
    let keys = format!("provider = 'openvino'\nlibrary = '{}'", library.display());
    let project = project(&keys, "npy = 'x.npy'");
    // OpenVINO has no determinant, so that node is left to ONNX Runtime.
    project.python(
        "import models
np.save('x.npy', np.array([[1, 2], [3, 4]], 'f4'))
graph = 'g (float[2, 2] x) => (float y) { a = MatMul(x, x)\\n b = Relu(a)\\n y = Det(b) }'
models.save('m.onnx', graph)",
    );

    let report = project.run("--save-outputs saved", 0);
    assert_eq!(
        cell(&report, "m")["coverage"],
        json!({"accelerator": "OpenVINOExecutionProvider", "nodes": 2, "total_nodes": 3})
    );
    project.python("assert abs(np.load('saved/spec/m/x/threads=1/outputs/y.npy') - 4) < 1e-3");
}

#[test]
fn external_data_is_an_asset_and_loads_through_links_into_a_store() {
    let project = project("", "npy = 'x.npy'");
    let expected = project.python(
        "import models
models.linear('m.onnx', save_as_external_data=True, location='m.data', size_threshold=0)
np.save('x.npy', np.float32([[1, 0, 0]]))
print(hashlib.sha256(open('m.data', 'rb').read()).hexdigest())
for name, stored in [('m.onnx', 'store/ab/12'), ('m.data', 'store/cd/34')]:
    os.renames(name, stored)
    os.makedirs('snapshot', exist_ok=True)
    os.symlink('../' + stored, 'snapshot/' + name)",
    );

    let report = project.run("--set models.m.path=snapshot/m.onnx", 0);
    assert_eq!(cell(&report, "m")["output"]["top"][0]["score"], 4.0);
    assert_eq!(
        report["assets"][1],
        json!({ "path": "snapshot/m.data", "size": 48, "sha256": expected })
    );
    std::fs::remove_file(project.path("store/cd/34")).unwrap();
    project
        .runner("spec.toml --set models.m.path=snapshot/m.onnx")
        .code(1)
        .complains(&["m.onnx needs m.data"]);
}

#[test]
fn an_output_that_is_no_tensor_is_named_and_a_damaged_model_is_a_clear_error() {
    let project = project("", "random = true");
    project.python("import models\nmodels.save('m.onnx', 'g (float[1, 2] x) => (string[1, 2] z, float[1, 2] y) { y = Neg(x) z = Cast<to = 8>(x) }')");

    let report = project.run("", 0);
    assert_eq!(cell(&report, "m")["output"]["tensors"][0]["name"], "y");
    has(&text(&report["warnings"]), &["`z`", "neither reported nor checked"]);
    failed(&project.run("--set models.m.library=m.onnx", 1), "m", &["as ONNX Runtime"]);
    project.python("os.truncate('m.onnx', 40)");
    failed(&project.run("", 1), "m", &["m.onnx", "truncated"]);
}

#[test]
fn the_shipped_python_workers_give_exactly_the_backends_outputs() {
    let project = Project::new("");
    crate::tflite::build_delegate(&project, "libtest.so");

    for spec in ["tflite", "onnx-tiny"] {
        project
            .runner(&format!("${{ROOT}}/specs/peers/{spec}.toml --verify --strict"))
            .code(0)
            .says(&["2 checks passed"]);
    }
    let with_delegate = "${ROOT}/specs/peers/tflite.toml --verify --only python --set models.python.files.delegate=libtest.so --set models.python.options.delegate_options.mode=";
    project.runner(&format!("{with_delegate}softmax")).code(0);
    project.runner(&format!("{with_delegate}nothing")).code(1).says(&["took none of the graph"]);
}

#[test]
fn a_carried_worker_runs_by_its_name_and_agrees_with_the_backend() {
    let project = Project::new(
        "task = 'infer'
inputs.x.random = true
parity = [{ reference = 'ours', candidate = 'python' }]
models.ours = { backend = 'onnx', path = '${ROOT}/specs/assets/tiny.onnx' }
models.python = { backend = 'worker', builtin = 'onnxruntime', files.model = '${ROOT}/specs/assets/tiny.onnx' }",
    );

    project.runner("spec.toml --verify").code(0).says(&["1 check passed"]);

    let typo = project.runner("spec.toml --set models.python.builtin=onxruntime");
    typo.code(2).complains(&["carries no worker", "onnxruntime"]);
    project.runner("spec.toml --set models.python.python=absent").code(1).says(&["absent"]);
    let ignored = project.runner("spec.toml --verify --set models.python.options.provider=cuda");
    ignored.code(1).says(&["does not read options.provider"]);
}

#[test]
fn a_captured_cuda_graph_is_refused_since_it_would_replay_one_result() {
    let project = Project::new(
        "task = 'infer'
inputs.x.random = true
models.m = { backend = 'onnx', path = 'm.onnx', provider = 'cuda', provider_options.enable_cuda_graph = 1 }",
    );

    project.runner("plan spec.toml").code(2).complains(&["enable_cuda_graph", "replay"]);
    project.runner("plan spec.toml --set models.m.provider_options.enable_cuda_graph=0").code(0);
}

#[test]
fn a_gpu_keeps_float32_unless_the_spec_asks_for_tf32() {
    let project = Project::new(
        "task = 'infer'\ninputs.x.random = true\n\
         models.m = { backend = 'onnx', path = '${ROOT}/specs/assets/tiny.onnx', provider = 'tensorrt' }",
    );
    // A launcher is sent each worker's variables, in its first line.
    project.script(
        "spy",
        "#!/usr/bin/env python3
import subprocess, sys
line = input()
print(line, file=open('sent', 'w'), flush=True)
runner = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, text=True)
print(line, file=runner.stdin, flush=True)
runner.wait()",
    );
    for (flags, is_kept) in [("", true), ("--set models.m.provider_options.use_tf32=1", false)] {
        project.runner(&format!("spec.toml --launcher ./spy {flags}")).code(1);

        assert_eq!(project.read("sent").contains(r#"["NVIDIA_TF32_OVERRIDE","0"]"#), is_kept);
    }
}

#[test]
fn a_batch_has_different_items_and_each_keeps_its_own_output() {
    let project = project("batch = '{{ batch }}'", "table = 'rows.csv'\ntruth = 'y'");
    project.write("spec.toml", project.read("spec.toml") + "\n[matrix]\nbatch = [1, 8]");
    // The second model adds up its whole batch, so it is right only on one item at a time.
    let rmse = project.python(
        "import models
rows = np.arange(203.0)
np.savetxt('rows.csv', np.c_[rows, 2 * rows + rows % 3], '%g', ',', header='x,y', comments='')
models.save('m.onnx', 'g (float[N, 1] x) => (float[N, 1] y) { y = Add(x, x) }')
models.save('mixed.onnx', 'g (float[N, 1] x) => (float[N, 1] y) { s = ReduceMean(x) y = Add(x, s) }')
models.save('fixed.onnx', 'g (float[1, 1] x) => (float[1, 1] y) { y = Add(x, x) }')
print(np.sqrt(np.mean((rows % 3) ** 2)))",
    );

    let report = project.run("", 0);

    for (cell, batch) in list(&report["cells"]).iter().zip([1.0, 8.0]) {
        close(&cell["quality"]["rmse"]["value"], rmse.parse().unwrap());
        close(&cell["metrics"]["items_per_s"], batch * cell["metrics"]["fps"].as_f64().unwrap());
    }
    let mixed = project.run("--set models.m.path=mixed.onnx", 0);
    close(&mixed["cells"][0]["quality"]["rmse"]["value"], rmse.parse().unwrap());
    assert!(mixed["cells"][1]["quality"]["rmse"]["value"].as_f64().unwrap() > 2.0);
    let fixed = project.run("--set models.m.path=fixed.onnx", 1);
    has(&text(&fixed["cells"][1]["reason"]), &["`batch` is 8", "[1, 1]"]);
}

#[test]
fn an_array_that_is_a_whole_batch_is_not_cut_to_its_first_row() {
    let project = project("batch = 2", "npy = 'x.npy'");
    project.python(
        "import models
np.save('x', np.float32([[1], [2]]))
models.save('m.onnx', 'g (float[2, 1] x) => (float[2, 1] y) { y = Add(x, x) }')",
    );

    failed(&project.run("--verify", 1), "m", &["a whole batch already", "remove `batch`"]);
}

#[test]
fn session_options_reach_the_runtime_and_one_that_it_would_ignore_is_refused() {
    let project = project("", "npy = 'x.npy'");
    let expected = project.python(
        "import models
np.save('x', np.float32([1e-20]))
models.save('m.onnx', 'g (float[1] x) => (float[1] y) { y = Mul(x, x) }')
for value in np.float32(1e-20) ** 2, np.float32(0):
    print(hashlib.sha256(value.tobytes()).hexdigest())",
    );
    let set = "--set models.m.session_options.session";

    for (value, expected) in ["false", "true"].iter().zip(expected.lines()) {
        let report = project.run(&format!("{set}.set_denormal_as_zero={value}"), 0);
        assert_eq!(report["cells"][0]["output"]["tensors"][0]["sha256"], expected);
    }
    for (entry, cause) in [
        ("disable_prepaking=true", "session.disable_prepacking"),
        ("disable_prepacking=yes", "true or false"),
        ("disable_quant_qdq=true --set models.m.optimization=none", "ignores"),
    ] {
        project.runner(&format!("spec.toml {set}.{entry}")).code(2).complains(&[cause]);
    }
}
