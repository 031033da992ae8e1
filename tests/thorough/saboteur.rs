//! What the tests that run `tests/workers/saboteur.py` share: its models, and the data that it reads.

use std::fs;
use std::sync::LazyLock;

use itertools::Itertools;

use crate::support::Project;

/// Compiled once, since that would be a quarter of the cost of each process.
static COMPILED: LazyLock<String> = LazyLock::new(|| {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/saboteur.pyc");
    Project::new("").python(&format!(
        "import py_compile\nprint(py_compile.compile(ROOT + '/tests/workers/saboteur.py', {file:?}, doraise=True))"
    ))
});

/// The next process of each cell is its first again.
pub fn reset_counts(project: &Project) {
    let _ = fs::remove_dir_all(project.path("counts"));
    fs::create_dir(project.path("counts")).unwrap();
}

pub fn model(name: &str, keys: &str) -> String {
    format!(
        "[models.{name}]\nbackend = 'worker'\noptions.name = '{name}'\n\
         command = ['python3', '-S', '-E', 'saboteur.pyc']\n{keys}\n"
    )
}

pub fn write_data(project: &Project) {
    fs::copy(&*COMPILED, project.path("saboteur.pyc")).unwrap();
    for (folder, count) in [("pictures", 20_u8), ("many", 68)] {
        for index in 0..count {
            let name = if index == count - 1 { "last".into() } else { index.to_string() };
            let file = format!("{folder}/{}/{name}.bmp", index % 4);
            project.write(&file, "");
            let picture = image::RgbImage::from_pixel(4, 4, image::Rgb([index; 3]));
            picture.save(project.path(&file)).unwrap();
        }
    }
    project.write("lines.txt", "0\n1\n2\n");
    // Counting, with a slip now and then, so that the 40 windows differ in their perplexity.
    let digits = (0..320).map(|place| (place + place / 13) % 4);
    project.write("digits.txt", digits.into_iter().join(""));
}
