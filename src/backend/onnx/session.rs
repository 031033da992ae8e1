//! One ONNX Runtime session, as a [`Model`].

use std::ffi::CStr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use ort::memory::Allocator;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{Session, SessionInputValue};
use ort::value::{
    DynTensor, DynTensorValueType, DynValue, Outlet, TensorElementType as Element, ValueType,
};
use smallvec::SmallVec;

use super::{Optimization, Options, provider};
use crate::spec::{TaskName, Text};
use crate::task::infer::Model;
use crate::task::{Engine, speech};
use crate::value::Setup;
use crate::value::{Dim, Dtype, Runtime, Signature, Tensor, TensorInfo, Unavailable};

const ELEMENTS: [(Element, Dtype); 13] = [
    (Element::Bool, Dtype::Bool),
    (Element::Int8, Dtype::Int8),
    (Element::Int16, Dtype::Int16),
    (Element::Int32, Dtype::Int32),
    (Element::Int64, Dtype::Int64),
    (Element::Uint8, Dtype::Uint8),
    (Element::Uint16, Dtype::Uint16),
    (Element::Uint32, Dtype::Uint32),
    (Element::Uint64, Dtype::Uint64),
    (Element::Float16, Dtype::Float16),
    (Element::Bfloat16, Dtype::Bfloat16),
    (Element::Float32, Dtype::Float32),
    (Element::Float64, Dtype::Float64),
];

pub fn load(setup: &Setup) -> Result<(Engine, Runtime)> {
    let (model, runtime) = Onnx::open(setup)?;
    let engine = match setup.task {
        TaskName::SpeechTokens => Engine::Speech(Box::new(speech::Graph::new(Box::new(model))?)),
        _ => Engine::Infer(Box::new(model)),
    };
    Ok((engine, runtime))
}

struct Onnx {
    inputs: Vec<DynTensor>,
    outputs: Vec<DynValue>,
    session: Session,
    signature: Signature,
}

impl Onnx {
    fn open(setup: &Setup) -> Result<(Self, Runtime)> {
        let (mut options, library, path): (Options, _, _) =
            (setup.options()?, setup.file("library")?, setup.file("path")?);
        let environment = ort::init_from(library).map_err(|cause| {
            Unavailable(format!(
                "cannot use {} as ONNX Runtime: {cause}\nhelp: it must be version 1.24 or later",
                library.display()
            ))
        })?;
        let environment = environment.with_telemetry(false).build()?;
        let level = match options.optimization {
            Optimization::None | Optimization::Disable => GraphOptimizationLevel::Disable,
            Optimization::Basic => GraphOptimizationLevel::Level1,
            Optimization::Extended => GraphOptimizationLevel::Level2,
            Optimization::All => GraphOptimizationLevel::All,
        };
        let record = if options.provider() == "cpu" { "0" } else { "1" };
        let refused = |cause| anyhow!("{cause}");
        let mut builder = Session::builder(&environment)?
            .with_intra_threads(setup.threads)
            .map_err(refused)?
            .with_optimization_level(level)
            .map_err(refused)?
            .with_config_entry(provider::RECORD_ASSIGNMENT, record)
            .map_err(refused)?;
        // These two have pools of their own, which must be the cell's threads and the only busy ones.
        match options.provider().as_str() {
            "openvino" => {
                options
                    .provider_options
                    .entry("num_of_threads".into())
                    .or_insert(Text(setup.threads.to_string()));
            }
            "xnnpack" => builder = builder.with_intra_op_spinning(false).map_err(refused)?,
            _ => {}
        }
        let provider = provider::register(&options, &mut builder)?;
        let session = builder.commit_from_file(path).map_err(|cause| {
            anyhow!("ONNX Runtime cannot load {}: {cause}\nhelp: check that it is a whole ONNX model, not a truncated one", path.display())
        })?;

        let input = |outlet: &Outlet| {
            info(outlet).with_context(|| {
                format!(
                    "the input `{}` is {}, not a numeric tensor\nhelp: feed it from a worker",
                    outlet.name(),
                    outlet.dtype()
                )
            })
        };
        let inputs = session.inputs().iter().map(input).collect::<Result<_>>()?;
        let signature =
            Signature { inputs, outputs: session.outputs().iter().filter_map(info).collect() };
        let others = session.outputs().iter().filter(|outlet| info(outlet).is_none());
        let notes = others.map(|outlet| format!("the output `{}` is {}, not a numeric tensor: it is timed, but neither reported nor checked", outlet.name(), outlet.dtype()));
        let runtime = Runtime {
            versions: IndexMap::from([("onnxruntime".into(), version(library)?)]),
            coverage: provider
                .map(|provider| provider::coverage(&session, provider))
                .transpose()?,
            notes: notes.collect(),
        };
        if signature.outputs.is_empty() {
            bail!(
                "{} has no output that is a numeric tensor\nhelp: measure it with a worker",
                path.display()
            );
        }
        Ok((Self { inputs: Vec::new(), outputs: Vec::new(), session, signature }, runtime))
    }
}

impl Model for Onnx {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.outputs.clear();
        let mut held = std::mem::take(&mut self.inputs).into_iter();
        for tensor in inputs {
            let (element, _) = ELEMENTS
                .into_iter()
                .find(|(_, dtype)| *dtype == tensor.dtype())
                .context("an unknown dtype")?;
            let fits = |value: &DynTensor| {
                layout(value.dtype()).is_some_and(|(dtype, shape)| {
                    dtype == tensor.dtype() && shape == tensor.shape()
                })
            };
            let mut value = match held.next().filter(fits) {
                Some(value) => value,
                None => DynTensor::new(&Allocator::default(), element, tensor.shape().to_vec())?,
            };
            if !tensor.bytes().is_empty() {
                // SAFETY: `value` is in CPU memory, and has the dtype and shape, so the size, of `tensor`.
                unsafe {
                    value
                        .data_ptr_mut()
                        .cast::<u8>()
                        .copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len())
                };
            }
            self.inputs.push(value);
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let inputs: SmallVec<[SessionInputValue; 8]> = self.inputs.iter().map(Into::into).collect();
        self.outputs.extend(self.session.run(&inputs[..])?.into_iter().map(|(_, value)| value));
        Ok(())
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let numeric = self
            .outputs
            .drain(..)
            .zip(self.session.outputs())
            .filter(|(_, outlet)| info(outlet).is_some());
        let copy = |(value, outlet): (DynValue, &Outlet)| {
            let (dtype, shape) = layout(value.dtype())
                .with_context(|| format!("the output `{}` has no value", outlet.name()))?;
            let (length, value) =
                (dtype.bytes_for(&shape)?, value.downcast::<DynTensorValueType>()?);
            let bytes = if length == 0 {
                &[]
            } else {
                // SAFETY: `Run` returns outputs in CPU memory, and this one holds `length` bytes.
                unsafe { std::slice::from_raw_parts(value.data_ptr().cast::<u8>(), length) }
            };
            Tensor::new(dtype, shape, bytes.to_vec())
        };
        numeric.map(copy).collect()
    }
}

fn dtype(element: Element) -> Option<Dtype> {
    ELEMENTS.into_iter().find(|(known, _)| *known == element).map(|(_, dtype)| dtype)
}

/// Of a value that exists, so has no open dimension.
fn layout(kind: &ValueType) -> Option<(Dtype, Vec<usize>)> {
    let ValueType::Tensor { ty, shape, .. } = kind else { return None };
    Some((dtype(*ty)?, shape.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>()?))
}

fn info(outlet: &Outlet) -> Option<TensorInfo> {
    let kind = if let ValueType::Optional(inner) = outlet.dtype() { inner } else { outlet.dtype() };
    let ValueType::Tensor { ty, shape, dimension_symbols } = kind else { return None };
    let dim = |(axis, &size): (usize, &i64)| {
        size.try_into().map_or_else(
            |_| Dim::Open(dimension_symbols.get(axis).cloned().unwrap_or_default()),
            Dim::Fixed,
        )
    };
    let shape = shape.iter().enumerate().map(dim).collect();
    Some(TensorInfo {
        name: outlet.name().into(),
        alias: None,
        dtype: dtype(*ty)?,
        shape,
        quantization: None,
    })
}

/// `ort` checks the library's version, but does not pass it on.
fn version(library: &Path) -> Result<String> {
    // SAFETY: `ort` has loaded this library already. The function has this signature in every
    // version, and returns a static table whose version string is static too.
    unsafe {
        let library = libloading::Library::new(library)?;
        let base = library
            .get::<unsafe extern "C" fn() -> *const ort::sys::OrtApiBase>("OrtGetApiBase")?(
        );
        Ok(CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy().into())
    }
}
