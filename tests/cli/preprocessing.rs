//! A model's own preprocessing, against timm, `transformers` and Pillow.

use crate::inputs::{error, receiving};
use crate::support::{Project, ROOT, has, text};

#[test]
fn a_models_own_config_gives_the_tensor_that_its_library_gives() {
    let fixtures = format!("{ROOT}/tests/fixtures/preprocessing");
    let project = receiving("dtype='float32', shape=['batch', 3, 'height', 'width']");
    for (model, least_std) in [("timm", 0.224), ("resnet", 0.224), ("vit", 0.5), ("detr", 0.224)] {
        for picture in ["wide", "tall", "small"] {
            let keys = format!("image={fixtures}/{picture}.png preprocess={fixtures}/{model}");
            let expected = format!("np.load('{fixtures}/expected.npz')['{model}-{picture}']");

            let levels = error(&project, &keys, &expected) * least_std * 255.0;

            assert!(levels < 1.001, "{model} on {picture} is {levels} levels off");
        }
    }
}

#[test]
fn each_key_changes_the_picture_as_pillow_or_numpy_would() {
    let project = receiving("dtype='uint8', shape=[1, 20, 20, 3]");
    project.python(
        "from PIL import Image
Image.fromarray(np.random.default_rng(0).integers(60, 200, (80, 160, 3), 'uint8')).save('a.png')",
    );
    let picture = "Image.open('a.png')";
    let cases = [
        ("interpolation=bicubic", format!("{picture}.resize((20, 20), Image.BICUBIC)")),
        ("interpolation=nearest", format!("{picture}.resize((20, 20), Image.NEAREST)")),
        (
            "channels=bgr",
            format!("np.array({picture}.resize((20, 20), Image.BILINEAR))[..., ::-1]"),
        ),
        (
            "fit=crop crop_fraction=0.5",
            format!("{picture}.resize((80, 40), Image.BILINEAR).crop((30, 10, 50, 30))"),
        ),
        (
            "fit=letterbox",
            format!("ImageOps.pad({picture}, (20, 20), Image.BILINEAR, (114, 114, 114))"),
        ),
        // Each new pixel lies between the middle four of its block of 4 by 8.
        (
            "antialias=false",
            format!("np.array({picture}).reshape(20, 4, 20, 8, 3)[:, 1:3, :, 3:5].mean((1, 3))"),
        ),
    ];
    for (keys, expected) in cases {
        let off =
            error(&project, &format!("image=a.png {keys}"), &format!("[np.array({expected})]"));

        assert!(off <= 1.0, "{keys} is {off} levels off");
    }
}

#[test]
fn a_mean_on_the_scale_of_0_to_1_gets_a_warning() {
    let project = receiving("dtype='float32', shape=[1, 3, 8, 8]");
    let picture = "--set inputs.x.image=${ROOT}/specs/assets/triangle.png";

    let slipped = project.run(&format!("{picture} --set infer.mean=0.5 --set infer.std=0.5"), 0);
    let sound = project.run(&format!("{picture} --set infer.mean=127.5 --set infer.std=127.5"), 0);

    has(&text(&slipped["warnings"]), &["`mean`", "255"]);
    assert!(!text(&sound["warnings"]).contains("`mean`"));
}

#[test]
fn a_picture_feeds_one_tensor_and_the_others_get_files_or_zeros() {
    let project = Project::new(
        "task = 'infer'
[models.m]
backend = 'onnx'
path = 'm.onnx'
[inputs.x]
image = 'a.png'
npy.gain = 'gain.npy'",
    );
    project.python(
        r#"import onnx
from PIL import Image
graph = '''g (float[1] offset, float[1, 3, 2, 2] pixels, float[1] gain) => (float[1, 3, 2, 2] y) {
    scaled = Mul(pixels, gain)
    y = Add(scaled, offset)
}'''
onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph), 'm.onnx')
Image.new('RGB', (2, 2), (1, 2, 3)).save('a.png')
np.save('gain.npy', np.float32([10]))"#,
    );

    project.run("--verify --save-outputs saved", 0);

    let code =
        "import glob\nprint(np.load(*glob.glob('saved/**/y.npy', recursive=True))[0, :, 0, 0])";
    assert_eq!(project.python(code), "[10. 20. 30.]");
}
