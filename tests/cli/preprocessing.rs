//! The settings for pictures, against Pillow and NumPy.

use crate::inputs::{error, receiving};
use crate::support::{Project, failed};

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
fn a_mean_on_the_scale_of_0_to_1_is_refused_with_the_right_values() {
    let project = receiving("dtype='float32', shape=[1, 3, 8, 8]");
    let run = "spec.toml --set inputs.x.image=${ROOT}/specs/assets/triangle.png";

    let slipped = project.runner(&format!("{run} --set infer.mean=0.485 --set infer.std=0.229"));

    slipped.code(2).complains(&["mean = [123.675] and std = [58.395]"]);
    project.runner(&format!("{run} --set infer.mean=123.675 --set infer.std=58.395")).code(0);
}

#[test]
fn a_picture_feeds_one_tensor_and_the_others_get_files_or_values() {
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

    failed(&project.run("--verify", 1), "m", &["nothing feeds the input `offset`", "values ="]);
    project.run("--verify --save-outputs saved --set infer.values.offset=4", 0);

    let code =
        "import glob\nprint(np.load(*glob.glob('saved/**/y.npy', recursive=True))[0, :, 0, 0])";
    assert_eq!(project.python(code), "[14. 24. 34.]");
}
