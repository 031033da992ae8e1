//! One ONNX Runtime session, as a [`Model`].

use std::ffi::CStr;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use itertools::Itertools;
use ort::environment::Environment;
use ort::memory::Allocator;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::session::{Session, SessionInputValue};
use ort::value::{
    DynTensor, DynTensorValueType, DynValue, Outlet, TensorElementType as Element, ValueType,
};
use prost::bytes::Bytes;
use smallvec::SmallVec;

use super::classes::Classes;
use super::{Optimization, Options, provider};
use crate::backend::Loaded;
use crate::spec::Text;
use crate::task::infer::{self, GraphModel, Model};
use crate::task::speech;
use crate::value::{
    Dim, DoubtName, Dtype, INDEXED_LABELS, Notice, Runtime, Setup, Signature, Tensor, TensorInfo,
    Unavailable, axis_text,
};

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

/// Opens a session on the model that `setup` names, and fits it to the task.
pub fn load(setup: &Setup) -> Result<Loaded> {
    let (model, runtime) = Onnx::open(setup, Variant::Plain)?;
    let engine = if setup.task == speech::NAME {
        speech::engine(speech::Graph::new(Box::new(model))?)
    } else {
        infer::engine(model)
    };
    Ok((engine, runtime))
}

/// How a session differs from the one that is timed.
#[derive(Clone, Copy)]
pub enum Variant<'a> {
    Plain,
    /// It runs these bytes, in place of the model's file. Their external data is under `folder`.
    Copy {
        bytes: &'a Bytes,
        folder: &'a Path,
    },
    /// It writes its profile to a file whose name starts so.
    Profiled(&'a Path),
}

pub struct Onnx {
    inputs: Vec<DynTensor>,
    outputs: Vec<DynValue>,
    pub session: Session,
    signature: Signature,
    classes: Classes,
    /// The last output, which is ours and not the graph's.
    fingerprint: Option<Tensor>,
    pub setup: Setup,
}

impl Onnx {
    pub fn open(setup: &Setup, variant: Variant) -> Result<(Self, Runtime)> {
        let mut options: Options = setup.options()?;
        let library = setup.file("library")?;
        let path = setup.file("path")?;
        let environment = environment(library)?;
        let mut builder = session_builder(environment, &options, setup.threads)?;
        // OpenVINO has a pool of its own, which must have the cell's number of threads.
        if options.provider() == "openvino" {
            let threads = Text(setup.threads.to_string());
            options.provider_options.entry("num_of_threads".into()).or_insert(threads);
        }
        let provider = match setup.files.get("provider_library") {
            Some(plug_in) => {
                Some(provider::register_plug_in(&options, plug_in, environment, &mut builder)?)
            }
            None => provider::register(&options, library, &mut builder)?,
        };
        let session = commit(builder, path, variant).map_err(|cause| match variant {
            Variant::Copy { .. } => anyhow!(
                "ONNX Runtime cannot load {} with its tensors exposed: {cause}",
                path.display()
            ),
            _ => anyhow!(
                "ONNX Runtime cannot load {}: {cause}\n\
                 help: check that it is a whole ONNX model, not a truncated one",
                path.display()
            ),
        })?;

        let classes = Classes::find(session.outputs(), || match variant {
            Variant::Copy { bytes, .. } => Ok(bytes.clone()),
            _ => super::proto::read_bytes(path),
        })?;
        let (mut outputs, uncompared): (Vec<_>, Vec<_>) = session
            .outputs()
            .iter()
            .map(|outlet| output_info(outlet, &classes).ok_or(outlet))
            .partition_result();
        let (fingerprint_info, fingerprint) = match variant {
            Variant::Plain => classes.fingerprint()?.unzip(),
            _ => (None, None),
        };
        outputs.extend(fingerprint_info);
        let mut metadata = metadata(&session)?;
        // The columns are in this order, whatever else the file says.
        if let Some(names) = classes.names() {
            metadata.insert("names".into(), serde_json::to_string(names)?);
        }
        if classes.has_indexed_labels() {
            metadata.insert(INDEXED_LABELS.into(), "true".into());
        }

        let signature = Signature {
            inputs: session.inputs().iter().map(input_info).collect::<Result<_>>()?,
            outputs,
            metadata,
        };
        let runtime = Runtime {
            versions: IndexMap::from([("onnxruntime".into(), version(library)?)]),
            coverage: provider
                .map(|provider| provider::coverage(&session, &provider))
                .transpose()?,
            notes: Vec::from_iter(provider::copies_note(&options)),
            notices: uncompared.into_iter().map(uncompared_output).collect(),
            ..Runtime::default()
        };
        Ok((
            Self {
                inputs: Vec::new(),
                outputs: Vec::new(),
                session,
                signature,
                classes,
                fingerprint,
                setup: setup.clone(),
            },
            runtime,
        ))
    }
}

/// The model's `metadata_props`, sorted, since the runtime lists them in any order.
fn metadata(session: &Session) -> Result<IndexMap<String, String>> {
    let all = session.metadata()?;
    let mut keys = all.custom_keys()?;
    keys.sort();
    Ok(keys.into_iter().filter_map(|key| all.custom(&key).map(|value| (key, value))).collect())
}

impl Model for Onnx {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.outputs.clear();
        // A value of the last call is used again if it has the same type and shape.
        let mut previous = std::mem::take(&mut self.inputs).into_iter();
        for tensor in inputs {
            let element = element(tensor.dtype()).context("an unknown dtype")?;
            let mut value = match previous.next().filter(|value| has_layout_of(value, tensor)) {
                Some(value) => value,
                None => DynTensor::new(&Allocator::default(), element, tensor.shape().to_vec())?,
            };
            let bytes = tensor.bytes();
            if !bytes.is_empty() {
                let target = value.data_ptr_mut().cast::<u8>();
                // SAFETY: `value` is in CPU memory. It has the type and shape of `tensor`, and so
                // its size.
                unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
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
        let mut tensors = Vec::new();
        for (value, outlet) in self.outputs.drain(..).zip(self.session.outputs()) {
            if let Some(output) = self.classes.output(outlet.name()) {
                tensors.push(output.tensor(&value)?);
            } else if tensor_info(outlet).is_some() {
                tensors.push(copy_output(value, outlet)?);
            }
        }
        tensors.extend(self.fingerprint.clone());
        Ok(tensors)
    }

    fn as_graph(&self) -> &dyn GraphModel {
        self
    }
}

/// The runtime allows a process one environment, which all its sessions share.
fn environment(library: &Path) -> Result<&'static Environment> {
    static SHARED: OnceLock<Environment> = OnceLock::new();
    if let Some(environment) = SHARED.get() {
        return Ok(environment);
    }
    let builder = ort::init_from(library).map_err(|cause| {
        Unavailable(format!(
            "cannot use {} as ONNX Runtime: {cause}\n\
             help: it must be version 1.24 or later",
            library.display()
        ))
    })?;
    let environment = builder.with_telemetry(false).build()?;
    Ok(SHARED.get_or_init(|| environment))
}

fn commit(mut builder: SessionBuilder, path: &Path, variant: Variant) -> ort::Result<Session> {
    const EXTERNAL_DATA_FOLDER: &str = "session.model_external_initializers_file_folder_path";
    match variant {
        Variant::Plain => builder.commit_from_file(path),
        Variant::Profiled(file) => builder.with_profiling(file)?.commit_from_file(path),
        Variant::Copy { bytes, folder } => {
            let folder = folder.to_string_lossy();
            builder.with_config_entry(EXTERNAL_DATA_FOLDER, folder)?.commit_from_memory(bytes)
        }
    }
}

fn session_builder(
    environment: &Environment,
    options: &Options,
    threads: usize,
) -> Result<SessionBuilder> {
    let level = match options.optimization {
        Optimization::None | Optimization::Disable => GraphOptimizationLevel::Disable,
        Optimization::Basic => GraphOptimizationLevel::Level1,
        Optimization::Extended => GraphOptimizationLevel::Level2,
        Optimization::All => GraphOptimizationLevel::All,
    };
    let record_assignment = if options.provider() == "cpu" { "0" } else { "1" };
    let message_only = |cause| anyhow!("{cause}");
    let mut builder = Session::builder(environment)?
        .with_intra_threads(threads)
        .map_err(message_only)?
        .with_optimization_level(level)
        .map_err(message_only)?
        .with_config_entry(provider::RECORD_ASSIGNMENT, record_assignment)
        .map_err(message_only)?;
    // XNNPACK has a pool of its own, whose threads must be the only busy ones.
    if options.provider() == "xnnpack" {
        builder = builder.with_intra_op_spinning(false).map_err(message_only)?;
    }
    for (name, value) in &options.session_options {
        builder = builder.with_config_entry(name, axis_text(value)).map_err(message_only)?;
    }
    Ok(builder)
}

fn copy_output(value: DynValue, outlet: &Outlet) -> Result<Tensor> {
    let (dtype, shape) = layout(value.dtype())
        .with_context(|| format!("the output `{}` has no value", outlet.name()))?;
    let length = dtype.bytes_for(&shape)?;
    let value = value.downcast::<DynTensorValueType>()?;
    let bytes = if length == 0 {
        &[]
    } else {
        // SAFETY: `Run` returns outputs in CPU memory, and this one holds `length` bytes.
        unsafe { std::slice::from_raw_parts(value.data_ptr().cast::<u8>(), length) }
    };
    Tensor::new(dtype, shape, bytes.to_vec())
}

pub fn element(dtype: Dtype) -> Option<Element> {
    ELEMENTS.into_iter().find(|(_, known)| *known == dtype).map(|(element, _)| element)
}

fn dtype(element: Element) -> Option<Dtype> {
    ELEMENTS.into_iter().find(|(known, _)| *known == element).map(|(_, dtype)| dtype)
}

/// The type and shape of a value. A value that exists has no open dimension.
fn layout(kind: &ValueType) -> Option<(Dtype, Vec<usize>)> {
    let ValueType::Tensor { ty, shape, .. } = kind else { return None };
    let shape = shape.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>()?;
    Some((dtype(*ty)?, shape))
}

fn has_layout_of(value: &DynTensor, tensor: &Tensor) -> bool {
    layout(value.dtype())
        .is_some_and(|(dtype, shape)| dtype == tensor.dtype() && shape == tensor.shape())
}

fn input_info(outlet: &Outlet) -> Result<TensorInfo> {
    tensor_info(outlet).with_context(|| {
        format!(
            "the input `{}` is {}, not a numeric tensor\nhelp: feed it from a worker",
            outlet.name(),
            outlet.dtype()
        )
    })
}

fn output_info(outlet: &Outlet, classes: &Classes) -> Option<TensorInfo> {
    match classes.output(outlet.name()) {
        Some(output) => Some(output.info.clone()),
        None => tensor_info(outlet),
    }
}

fn uncompared_output(outlet: &Outlet) -> Notice {
    let message = format!(
        "the output `{}` is {}, not a numeric tensor or a classifier's result: \
         it is timed, but neither reported nor checked; export the model without it",
        outlet.name(),
        outlet.dtype()
    );
    DoubtName::UncomparedOutput.because(message).into()
}

/// Describes an input or an output, if it is a numeric tensor.
fn tensor_info(outlet: &Outlet) -> Option<TensorInfo> {
    let kind = if let ValueType::Optional(inner) = outlet.dtype() { inner } else { outlet.dtype() };
    let ValueType::Tensor { ty, shape, dimension_symbols } = kind else { return None };
    let dims = shape.iter().enumerate().map(|(axis, &size)| match size.try_into() {
        Ok(size) => Dim::Fixed(size),
        Err(_) => Dim::Open(dimension_symbols.get(axis).cloned().unwrap_or_default()),
    });
    Some(TensorInfo {
        name: outlet.name().into(),
        alias: None,
        partner: None,
        dtype: dtype(*ty)?,
        shape: dims.collect(),
        quantization: None,
    })
}

/// `ort` checks the library's version, but does not pass it on.
fn version(library: &Path) -> Result<String> {
    type GetApiBase = unsafe extern "C" fn() -> *const ort::sys::OrtApiBase;
    // SAFETY: `ort` has loaded this library already. The function has this signature in every
    // version, and returns a static table whose version string is static too.
    unsafe {
        let library = libloading::Library::new(library)?;
        let get_api_base = library.get::<GetApiBase>("OrtGetApiBase")?;
        let version = ((*get_api_base()).GetVersionString)();
        Ok(CStr::from_ptr(version).to_string_lossy().into())
    }
}
