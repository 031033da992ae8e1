//! Pictures, arrays, random values and labels, as a model receives them.

use serde_json::json;

use crate::support::{Project, capped, cell, failed, has, python_worker, text};

/// A worker that declares the given input, and saves what it gets as `got.npy`.
pub fn receiving(declared: &str) -> Project {
    let project = Project::new(
        "task = 'infer'\n[run]\nprocesses = 1\ntimed = 1\nwarmup = 0\n[models.m]\nbackend = 'worker'\ncommand = ['python3', 'w.py']\n[inputs.x]\n",
    );
    project.write(
        "w.py",
        format!(
            "import runner_worker
def load(cell):
    import numpy
    return lambda: numpy.save('got.npy', *cell.tensors().values()) or 1
runner_worker.serve(load, lambda cell: dict(inputs=[dict(dict(name='x'), {declared})]))"
        ),
    );
    project
}

/// Runs with the input's keys, and returns the greatest difference from a Python expression.
pub fn error(project: &Project, keys: &str, expected: &str) -> f64 {
    project
        .run(&keys.split(' ').map(|key| format!("--set inputs.x.{key} ")).collect::<String>(), 0);
    let code = format!(
        "from PIL import Image, ImageOps\ngot, want = np.load('got.npy'), np.asarray({expected}, dtype=float)\nassert got.shape == want.shape, got.shape\nprint(np.abs(got - want).max())"
    );
    project.python(&code).parse().unwrap()
}

#[test]
fn every_kind_of_picture_becomes_the_pixels_that_pillow_gives() {
    let project = receiving("dtype='uint8', shape=[1, 24, 32, 3]");
    project.python(
        "from PIL import Image
y, x = np.mgrid[:90, :70]
picture = Image.fromarray(np.stack([x * 3, y * 2, x + y], -1).astype('uint8'))
for name in ['a.png', 'a.bmp', 'a.webp', 'a.jpg', 'jpeg.jfif']:
    picture.save(name, quality=98, lossless=True, subsampling=0)
picture.save('a.gif')
picture.save('a.tif', compression='tiff_lzw')
picture.save('jpeg-by-content.png', 'JPEG', quality=98, progressive=True, subsampling=0)
picture.convert('CMYK').save('cmyk.jpg', quality=98)
picture.convert('L').save('grey.png')
picture.convert('P').save('palette.png')
exif = Image.Exif()
exif[274] = 6
picture.save('turned.jpg', exif=exif, quality=98, subsampling=0)
Image.fromarray(np.array(picture.convert('L')).astype('uint16') * 257).save('deep.png')
picture.putalpha(Image.fromarray((x * 3).astype('uint8')))
picture.save('alpha.png')
Image.fromarray((np.indices((192, 256)).sum(0) % 2 * 255).astype('uint8')).save('checkerboard.png')",
    );
    let files = [
        "a.png",
        "a.bmp",
        "a.webp",
        "a.jpg",
        "jpeg.jfif",
        "a.gif",
        "a.tif",
        "jpeg-by-content.png",
        "cmyk.jpg",
        "grey.png",
        "palette.png",
        "turned.jpg",
        "deep.png",
        "alpha.png",
        "checkerboard.png",
    ];
    for file in files {
        let source = file.replace("deep", "grey");
        let expected = format!(
            "[np.array(ImageOps.exif_transpose(Image.open('{source}')).convert('RGB').resize((32, 24), Image.BILINEAR))]"
        );
        let allowed = if file.contains("jp") { 3.0 } else { 1.0 };

        assert!(error(&project, &format!("image={file}"), &expected) <= allowed, "{file}");
    }
}

#[test]
fn pixels_are_normalised_laid_out_and_quantised_for_each_model() {
    let pixels = "np.random.default_rng(0).integers(0, 256, (1, 4, 5, 3), 'uint8')";
    let quantised = "quantization=dict(scale=2/255, zero_point=-1)";
    let cases = [
        ("dtype='float32', shape=[1, 4, 5, 3]", "", "P"),
        (
            "dtype='float32', shape=[1, 3, 4, 5]",
            " mean=[1,2,3] std=[2,4,8]",
            "((P - [1, 2, 3]) / [2, 4, 8]).transpose(0, 3, 1, 2)",
        ),
        (&format!("dtype='int8', shape=[1, 4, 5, 3], {quantised}"), "", "P - 128"),
        (
            &format!("dtype='int8', shape=[1, 4, 5, 3], {quantised}"),
            " mean=120 std=100",
            "np.clip(np.round((P - 120) / 100 / (2 / 255)) - 1, -128, 127)",
        ),
    ];
    for (declared, settings, expected) in cases {
        let project = receiving(declared);
        project.python(&format!("from PIL import Image\nnp.save('p.npy', {pixels}[0])\nImage.fromarray({pixels}[0]).save('p.png')"));

        for source in ["image=p.png", "npy=p.npy"] {
            assert_eq!(
                error(
                    &project,
                    &format!("{source}{settings}"),
                    &expected.replace('P', &format!("{pixels}.astype(float)"))
                ),
                0.0,
                "{declared} {source}"
            );
        }
    }
}

#[test]
fn an_array_goes_in_unchanged_however_numpy_saved_it() {
    let project = receiving("dtype='float32', shape=['n', 3, 2]");
    let array = "np.arange(24).reshape(4, 3, 2) / 8";
    project.python(&format!("a = {array}\nnp.save('own.npy', a.astype('f4'))\nnp.save('big.npy', a.astype('>f4'))\nnp.save('fortran.npy', np.asfortranarray(a, 'f4'))\nnp.save('double.npy', a)"));

    for file in ["own", "big", "fortran", "double"] {
        assert_eq!(error(&project, &format!("npy={file}.npy"), array), 0.0, "{file}");
    }
    let normalised = project.run("--set inputs.x.npy=own.npy --set infer.mean=5", 1);
    failed(&normalised, "m", &["`mean` and `std` have no effect"]);
}

#[test]
fn an_input_that_cannot_be_used_is_a_clear_error() {
    let project = receiving("dtype='int32', shape=[1, 8, 8, 3]");
    project.python(
        "from PIL import Image
picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), 'uint8'))
np.save('a.npy', np.zeros((1, 8, 8, 3), 'i4'))
for name in ['a.jpg', 'a.png', 'a.webp', 'a.bmp', 'a.npy']:
    name == 'a.npy' or picture.save(name)
    os.truncate(name, os.path.getsize(name) * 2 // 3)
np.save('shape.npy', np.zeros((2, 2)))
np.save('half.npy', np.full((1, 8, 8, 3), .5))
np.save('text.npy', ['a'])
open('empty.png', 'w')",
    );
    let faults = [
        ("image=a.jpg", "cut short"),
        ("image=a.png", "not a usable picture"),
        ("image=a.webp", "not a usable picture"),
        ("image=a.bmp", "not a usable picture"),
        ("image=empty.png", "not a usable picture"),
        ("npy=a.npy", "cut short"),
        ("npy=shape.npy", "[2, 2], but the input `x` takes [1, 8, 8, 3]"),
        ("npy=half.npy", "int32 cannot hold the value 0.5"),
        ("npy=text.npy", "not a usable .npy"),
    ];
    for (key, cause) in faults {
        failed(
            &project.run(&format!("--set inputs.x.{key}"), 1),
            "m",
            &[key.split('=').nth(1).unwrap(), cause],
        );
    }
}

#[test]
fn random_values_are_seeded_and_the_same_picture_in_either_layout() {
    let drawn = |declared: &str, flags: &str, view: &str| {
        let project = receiving(declared);
        project.run(&format!("--set inputs.x.random=true {flags}"), 0);
        project.python(&format!("x = np.load('got.npy')\nprint({view})"))
    };
    let nhwc = "dtype='float32', shape=[1, 4, 5, 3]";

    let first = drawn(nhwc, "", "x.tolist()");
    assert_eq!(
        drawn("dtype='float32', shape=[1, 3, 4, 5]", "", "x.transpose(0, 2, 3, 1).tolist()"),
        first
    );
    assert_ne!(drawn(nhwc, "--set run.seed=1", "x.tolist()"), first);
    assert_eq!(drawn("dtype='int64', shape=[200]", "", "np.unique(x)"), "[0 1]");
    assert_eq!(
        drawn("dtype='int64', shape=[200], name='attention_mask'", "", "np.unique(x)"),
        "[1]"
    );
    assert_eq!(
        drawn("dtype='int64', shape=[200]", "--set inputs.x.range=[5,7]", "np.unique(x)"),
        "[5 6 7]"
    );
    failed(
        &receiving("dtype='int64', shape=[1, 'length']").run("--set inputs.x.random=true", 1),
        "m",
        &["dimension `length`", "set `shape`"],
    );
}

#[test]
fn labels_count_from_zero_or_carry_their_indices_and_never_name_a_neighbour() {
    let project = Project::scripted(
        "[run]\nprocesses = 1",
        &[("m", "options.values = [0.1, 0.2, 0.7]\nlabels = 'labels.txt'")],
    );
    let best = |labels: &str| {
        cell(&project.write("labels.txt", labels).run("", 0), "m")["output"]["top"][0].clone()
    };

    for labels in [
        "a\nb\nc",
        "\u{FEFF}a\r\nb\r\nc \r\n\r\n",
        "a\n\nb\nc\n",
        "a\n\nc",
        "2  c\n0  a\n1  b",
        "0: a\n2: c",
    ] {
        assert_eq!(best(labels), json!({ "index": 2, "label": "c", "score": 0.7 }), "{labels:?}");
    }
    assert_eq!(best("30 mph\n50 mph\n70 mph")["label"], "70 mph");
    assert!(best("b\nc")["label"].is_null());
    has(&text(&project.report("spec")["warnings"]), &["3 classes", "2 labels"]);
}

#[test]
fn a_picture_tensor_or_line_past_its_limit_fails_its_cell_at_once() {
    let project = Project::scripted("run.processes = 1", &[("m", "")]);
    project.python(
        "import struct, zlib
chunk = lambda kind, data: struct.pack('>I', len(data)) + kind + data + struct.pack('>I', zlib.crc32(kind + data))
open('huge.png', 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n' + chunk(b'IHDR', struct.pack('>IIBBBBB', 60000, 60000, 8, 2, 0, 0, 0)) + chunk(b'IDAT', zlib.compress(b'0')) + chunk(b'IEND', b''))
np.lib.format.write_array_header_1_0(open('huge.npy', 'wb'), {'descr': '<f4', 'fortran_order': False, 'shape': (2**20, 2**20)})",
    );
    let cases = [
        ("inputs.x={image=\"huge.png\"}", "pixels"),
        ("inputs.x={npy=\"huge.npy\"}", "limit"),
        ("inputs.x.shape=[100000,100000]", "limit"),
        ("models.m.options={line=\"x\",repeat=70000000}", "a line of over"),
    ];
    for (setting, limit) in cases {
        capped(&project, &format!("spec.toml --set '{setting}'")).code(1);
        failed(&project.report("spec"), "m", &[limit]);
    }
}

#[test]
fn an_input_that_a_call_overwrites_is_restored_before_the_next() {
    let project = python_worker(
        "",
        "npy = 'x.npy'",
        "def load(cell):\n    x = cell.tensors()['input']\n    return lambda: x.__iadd__(1)",
    );
    project.python("np.save('x.npy', [0.1 + 0.2, 5.0])");

    let report = project.run("--timed 100", 0);
    assert_eq!(
        [
            &cell(&report, "m")["output"]["top"][0]["score"],
            &cell(&report, "m")["output"]["top"][1]["score"]
        ],
        [6.0, 0.1 + 0.2 + 1.0]
    );
}
