//! The file of golden outputs, and the folder of large tensors beside it. Start at [`OutputFile`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::check::{self, Evidence, Finding, Load};
use crate::files;
use crate::machine::Machine;
use crate::report::Cell;
use crate::spec::{TaskName, Tolerance};
use crate::value::{Dtype, Inference, Item, Output, Quantization, Real, Tensor, TensorDigest, npy};

/// A tensor of up to this many elements stands in the file itself, where a diff shows it.
const MOST_INLINE: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner golden outputs")]
pub struct OutputFile {
    #[schemars(extend("const" = FORMAT))]
    format: u32,
    task: TaskName,
    /// By cell id, without `threads`.
    pub cells: IndexMap<String, Entry>,
}

impl OutputFile {
    pub fn new(task: TaskName) -> Self {
        Self { format: FORMAT, task, cells: IndexMap::new() }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// The sha256 of the model's and input's files, by the key that names them.
    pub assets: IndexMap<String, String>,
    /// The vector instructions of the CPU that gave it, on which rounding can depend.
    features: Vec<String>,
    versions: IndexMap<String, String>,
    output: Stored,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a task's output")]
enum Stored {
    Tensors { tensors: Vec<StoredTensor> },
    Items { items: IndexMap<String, Vec<StoredTensor>> },
    Whole(Output),
}

/// Has one of `values` and `file`.
#[derive(Serialize, Deserialize, JsonSchema)]
struct StoredTensor {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quantization: Option<Quantization>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Vec<Real>>,
    /// In the folder `<golden's stem>.tensors`, named by the sha256 of its content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

pub fn tensor_folder(golden: &Path) -> PathBuf {
    golden.with_extension("tensors")
}

impl Entry {
    /// Writes the output's large tensors. They change nothing until the golden file names them.
    pub fn record(
        golden: &Path,
        cell: &Cell,
        output: &Output,
        assets: &IndexMap<String, String>,
        machine: &Machine,
        load: Load,
    ) -> Result<Self> {
        let store = |tensors: &[TensorDigest]| {
            tensors
                .iter()
                .map(|digest| StoredTensor::write(golden, digest, load))
                .collect::<Result<_>>()
        };
        let output = match output {
            Output::Infer(Inference { tensors, items, .. }) if items.is_empty() => {
                Stored::Tensors { tensors: store(tensors)? }
            }
            Output::Infer(Inference { items, .. }) => Stored::Items {
                items: items
                    .iter()
                    .map(|item| Ok((item.name.clone(), store(&item.tensors)?)))
                    .collect::<Result<_>>()?,
            },
            other => Stored::Whole(other.clone()),
        };
        Ok(Self {
            assets: assets.clone(),
            features: machine.features.clone(),
            versions: cell.runtime.versions.clone(),
            output,
        })
    }

    /// Passes only if each of `outputs` agrees with the golden.
    pub fn compare(
        &self,
        golden: &Path,
        outputs: &[Output],
        evidence: &Evidence,
        tolerance: Tolerance,
    ) -> Finding {
        // Checks ask for a tensor's bytes by hash; here its position in the entry stands for that.
        let tensors = self.tensors();
        let load = |position: &str| {
            let tensor = position
                .parse()
                .ok()
                .and_then(|at: usize| tensors.get(at))
                .context("the golden keeps only its hash")?;
            Ok(tensor.read(golden)?.into_bytes())
        };
        let mut positions = 0_usize..;
        let mut digests = |stored: &[StoredTensor]| {
            stored
                .iter()
                .zip(&mut positions)
                .map(|(tensor, at)| tensor.digest(at.to_string()))
                .collect()
        };
        let expected = match &self.output {
            Stored::Tensors { tensors } => Output::Infer(Inference {
                tensors: digests(tensors),
                top: Vec::new(),
                items: Vec::new(),
            }),
            Stored::Items { items } => {
                let items = items.iter().map(|(name, tensors)| Item {
                    name: name.clone(),
                    tensors: digests(tensors),
                    top: Vec::new(),
                });
                Output::Infer(Inference {
                    tensors: Vec::new(),
                    top: Vec::new(),
                    items: items.collect(),
                })
            }
            Stored::Whole(output) => output.clone(),
        };
        Finding::worst(outputs.iter().map(|actual| {
            check::same_output((&expected, &load), (actual, evidence.load), tolerance)
        }))
    }

    pub fn changed_assets(&self, now: &IndexMap<String, String>) -> Vec<String> {
        let changed = now.iter().filter(|(name, sha256)| self.assets.get(*name) != Some(sha256));
        changed
            .map(|(name, _)| format!("the sha256 of `{name}` has changed since blessing"))
            .collect()
    }

    pub fn changed_surroundings(&self, cell: &Cell, machine: &Machine) -> Vec<String> {
        let versions = cell.runtime.versions.iter().filter_map(|(name, now)| {
            let then = self.versions.get(name).filter(|then| *then != now)?;
            Some(format!("{name} was {then} when blessed, and is {now}"))
        });
        let features = (self.features != machine.features).then(|| {
            format!(
                "the CPU's vector features were [{}] when blessed, and are [{}]",
                self.features.join(" "),
                machine.features.join(" ")
            )
        });
        versions.chain(features).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.tensors().into_iter().filter_map(|tensor| tensor.file.as_ref())
    }

    fn tensors(&self) -> Vec<&StoredTensor> {
        match &self.output {
            Stored::Tensors { tensors } => tensors.iter().collect(),
            Stored::Items { items } => items.values().flatten().collect(),
            Stored::Whole(_) => Vec::new(),
        }
    }
}

impl StoredTensor {
    fn write(golden: &Path, digest: &TensorDigest, load: Load) -> Result<Self> {
        let TensorDigest { name, dtype, shape, sha256, quantization } = digest.clone();
        let tensor = Tensor::new(dtype, shape.clone(), load(&sha256)?)?;
        // A 64-bit integer may not survive as a JSON number.
        let exact = || {
            Tensor::from_values(dtype, shape.clone(), tensor.values())
                .is_ok_and(|again| again == tensor)
        };
        if tensor.count() <= MOST_INLINE && exact() {
            return Ok(Self {
                name,
                dtype,
                shape,
                quantization,
                values: Some(tensor.values().map(Real).collect()),
                file: None,
            });
        }
        let bytes = npy::encode(&tensor);
        let file = file_name(&bytes);
        files::write_atomically(&tensor_folder(golden).join(&file), &bytes)?;
        Ok(Self { name, dtype, shape, quantization, values: None, file: Some(file) })
    }

    fn read(&self, golden: &Path) -> Result<Tensor> {
        match (&self.values, &self.file) {
            (Some(values), None) => Tensor::from_exact_values(
                self.dtype,
                self.shape.clone(),
                values.iter().map(|value| value.0),
            ),
            (None, Some(file)) => npy::read(&tensor_folder(golden).join(files::file_name(file))),
            _ => bail!("the golden tensor needs one of `values` and `file`"),
        }
    }

    fn digest(&self, sha256: String) -> TensorDigest {
        TensorDigest {
            name: self.name.clone(),
            dtype: self.dtype,
            shape: self.shape.clone(),
            sha256,
            quantization: self.quantization,
        }
    }
}

const NAME_DIGITS: usize = 24;

fn file_name(content: &[u8]) -> String {
    format!("{}.npy", &files::sha256(content)[..NAME_DIGITS])
}

/// Whether a file in the tensors' folder is one that blessing made.
pub fn is_ours(name: &str) -> bool {
    name.strip_suffix(".npy").is_some_and(|stem| {
        stem.len() == NAME_DIGITS && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}
