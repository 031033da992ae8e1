//! A TFLite model on LiteRT, behind a safe interface. Start at [`Interpreter`].
//!
//! LiteRT writes into buffers that we size before the call. An operator that allocates its
//! own result, such as `WHERE`, therefore cannot give a model's output.

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::api::{self, Api, Failure, Handle, Layout, Owned, TensorType};
use super::delegate::Accelerators;
pub use super::delegate::Coverage;
use super::profiler::Profiler;
use crate::value::{Dim, Quantization, Signature, Tensor, TensorInfo};

pub const EDGE_TPU_OPERATOR: &str = "edgetpu-custom-op";
/// The least room for an output with an open dimension. Its shape may settle only during the
/// call, and XNNPACK writes before LiteRT checks the size. Untouched pages cost no memory.
const OPEN_OUTPUT_BYTES: usize = 256 << 20;

/// What to load, and how to run it.
pub struct Options<'a> {
    pub library: &'a Path,
    pub model: &'a Path,
    /// The key of the signature to run, if not the only one or `serving_default`.
    pub signature: Option<&'a str>,
    pub threads: usize,
    pub is_profiled: bool,
    /// A path or a bare name for `dlopen`, and the delegate's options.
    pub delegate: Option<(&'a OsStr, &'a [(String, String)])>,
}

/// A compiled model, with the buffers for its inputs and outputs.
pub struct Interpreter {
    // These four are dropped in this order, each before what it points into.
    compiled: Option<Owned>,
    buffers: Option<Buffers>,
    model: Model,
    accelerators: Accelerators,

    api: &'static Api,
    threads: usize,
    is_profiled: bool,
    delegate_name: Option<PathBuf>,
    coverage: Coverage,
    has_run: bool,
}

impl Interpreter {
    /// Loads and compiles the model. A delegate that takes none of its nodes is an error.
    pub fn load(options: &Options) -> Result<Self> {
        let api = Api::load(options.library)?;
        let accelerators = Accelerators::new(api, options.delegate)?;
        let mut this = Self {
            compiled: None,
            buffers: None,
            model: Model::load(api, &accelerators, options.model, options.signature)?,
            accelerators,
            api,
            threads: options.threads,
            is_profiled: options.is_profiled,
            delegate_name: options.delegate.map(|(name, _)| name.into()),
            coverage: Coverage::default(),
            has_run: false,
        };
        this.compile()?;

        // Allocating is what finds an operator without a kernel. Open shapes wait for inputs.
        let shapes = this.model.inputs.iter().map(|port| port.declared.layout.shape());
        if let Some(shapes) = shapes.collect::<Option<_>>() {
            this.allocate(shapes)?;
            // Detection models declare no shapes for what their last operator gives.
            let shapes = this.output_shapes()?;
            for (info, shape) in this.model.signature.outputs.iter_mut().zip(shapes) {
                if info.shape.is_empty() {
                    info.shape = shape.into_iter().map(Dim::Fixed).collect();
                }
            }
        }
        if let (Some(delegate), Some(0)) = (&this.delegate_name, this.coverage.delegate) {
            bail!(
                "the delegate `{}` took none of the {} nodes of `{}`, so the CPU would be timed\n\
                 help: use a model that is compiled for this delegate, or remove `delegate`",
                delegate.display(),
                this.coverage.total,
                options.model.display(),
            );
        }
        Ok(this)
    }

    /// The version of the library's C interface.
    pub fn abi_version(&self) -> &str {
        &self.api.abi_version
    }

    /// The inputs and outputs under their signature's names, in the order of the graph.
    pub fn signature(&self) -> &Signature {
        &self.model.signature
    }

    /// The keys of all the file's signatures.
    pub fn signature_keys(&self) -> &[String] {
        &self.model.signature_keys
    }

    /// The key of the signature that runs.
    pub fn signature_key(&self) -> &str {
        self.model.signature_keys.get(self.model.signature_index).map_or("", String::as_str)
    }

    /// How many of the model's nodes each accelerator took.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// Whether the model keeps state. LiteRT can restore that only by compiling it again,
    /// which makes every call a first call.
    pub fn resets_by_recompiling(&self) -> bool {
        self.model.stateful
    }

    /// Prepares a call: restores the model's state and copies the inputs in.
    pub fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.model.check(inputs)?;
        if self.model.stateful && self.has_run {
            self.compile()?;
        }
        let shapes = inputs.iter().map(Tensor::shape);
        if !self.buffers.as_ref().is_some_and(|buffers| shapes.clone().eq(&buffers.input_shapes)) {
            self.allocate(shapes.map(Vec::from).collect())?;
        }
        for (&buffer, input) in self.buffers()?.inputs.iter().zip(inputs) {
            // SAFETY: the buffer was made for this type and shape, and no call is running.
            unsafe {
                let memory = self.api.GetTensorBufferHostMemory(buffer)?;
                memory.copy_from_nonoverlapping(input.bytes().as_ptr(), input.bytes().len());
            }
        }
        Ok(())
    }

    /// Runs the model on the inputs that were set. This is the call to time.
    pub fn run(&mut self) -> Result<()> {
        self.has_run = true;
        let compiled = self.compiled()?;
        let Buffers { inputs, outputs, .. } = self.buffers()?;
        // SAFETY: there is one live buffer for each input and output, and LiteRT checks sizes.
        let result = unsafe {
            self.api.RunCompiledModel(
                compiled,
                self.model.signature_index,
                inputs.len(),
                inputs.as_ptr(),
                outputs.len(),
                outputs.as_ptr(),
            )
        };
        result.map_err(|failure| self.explain(failure))
    }

    /// Copies out what the last call gave.
    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let buffers = &self.buffers()?.outputs;
        let shapes = self.output_shapes()?;
        let mut tensors = Vec::with_capacity(buffers.len());
        for ((port, &buffer), shape) in self.model.outputs.iter().zip(buffers).zip(shapes) {
            let length = port.info.dtype.bytes_for(&shape)?;
            // SAFETY: the bytes are inside the buffer, and no call is running.
            let bytes = unsafe {
                if length > self.api.GetTensorBufferSize(buffer)? {
                    return Err(self.model.varying_output());
                }
                slice::from_raw_parts(self.api.GetTensorBufferHostMemory(buffer)?, length)
            };
            tensors.push(Tensor::new(port.info.dtype, shape, bytes.to_vec())?);
        }
        Ok(tensors)
    }

    /// This works only where the options asked for it.
    pub fn profiler(&self) -> Result<Profiler<'_>> {
        let compiled = self.compiled.as_ref().context("the model is not compiled")?;
        // SAFETY: that is what the field holds.
        unsafe { Profiler::of(self.api, compiled) }
    }

    fn compiled(&self) -> Result<Handle> {
        self.compiled.as_ref().map(Owned::handle).context("the model is not compiled")
    }

    fn buffers(&self) -> Result<&Buffers> {
        self.buffers.as_ref().context("the model has no inputs yet")
    }

    fn compile(&mut self) -> Result<()> {
        // The old model goes first, or its memory and threads would count on top of the new.
        self.compiled = None;
        self.buffers = None;
        // Kept errors are lost with a model that fails to compile: a second try prints them.
        let compiled = self.try_compile(Errors::Keep).or_else(|_| self.try_compile(Errors::Print));
        let compiled = compiled.map_err(|cause| self.explain_compiling(cause))?;
        // SAFETY: these accelerators have just compiled it.
        self.coverage = unsafe { self.accelerators.coverage(&compiled) }?;
        self.compiled = Some(compiled);
        self.has_run = false;
        Ok(())
    }

    fn try_compile(&self, errors: Errors) -> Result<Owned> {
        let options = compile_options(self.api, self.threads, errors, self.is_profiled)?;
        // SAFETY: the result is kept in `self.compiled`, which the order of the fields drops first.
        Ok(unsafe { self.accelerators.compile(&self.model.object, &options) }?)
    }

    /// Sizes the model for these inputs, and makes its buffers.
    fn allocate(&mut self, input_shapes: Vec<Vec<usize>>) -> Result<()> {
        // LiteRT points into the old buffers until it has resized.
        let _old = self.buffers.take();
        let api = self.api;
        let compiled = self.compiled()?;
        let model = &self.model;
        for (index, (port, shape)) in model.inputs.iter().zip(&input_shapes).enumerate() {
            if port.is_open() {
                let layout = Layout::new(shape)?;
                let sizes = layout.sizes().as_ptr();
                let rank = shape.len();
                // SAFETY: `sizes` has `rank` elements.
                unsafe {
                    api.CompiledModelResizeInputTensor(
                        compiled,
                        self.model.signature_index,
                        index,
                        sizes,
                        rank,
                    )
                }
                .map_err(|failure| self.explain(failure))?;
            }
        }
        let output_shapes = self.output_shapes()?;

        let mut owned: Vec<Buffer> = Vec::new();
        let mut handles = Vec::new();
        let ports = model.inputs.iter().chain(&model.outputs);
        for (port, shape) in ports.zip(input_shapes.iter().chain(&output_shapes)) {
            // A tensor has one place in memory. An output that is also an input, or another
            // output, must share its buffer, or one of the two would silently stay unused.
            if let Some(shared) = owned.iter().find(|buffer| buffer.tensor == port.tensor) {
                handles.push(shared.object.handle());
            } else {
                let buffer = Buffer::new(api, model, port, shape)?;
                handles.push(buffer.object.handle());
                owned.push(buffer);
            }
        }
        let outputs = handles.split_off(input_shapes.len());
        self.buffers = Some(Buffers { inputs: handles, input_shapes, outputs, _owned: owned });
        Ok(())
    }

    /// Asks for the outputs' shapes. That also has LiteRT allocate, which keeps that work out of
    /// the timed call. After a call, it is what notices an output that has moved out of our buffer.
    fn output_shapes(&self) -> Result<Vec<Vec<usize>>> {
        let compiled = self.compiled()?;
        let mut layouts = vec![Layout::default(); self.model.outputs.len()];
        let count = layouts.len();
        let first = layouts.as_mut_ptr();
        // SAFETY: there is room for `count` layouts.
        unsafe {
            self.api.GetCompiledModelOutputTensorLayouts(
                compiled,
                self.model.signature_index,
                count,
                first,
                true,
            )
        }
        .map_err(|failure| self.explain(failure))?;
        let shapes = layouts.iter().map(Layout::shape);
        shapes.collect::<Option<_>>().ok_or_else(|| self.model.varying_output())
    }

    /// Turns a bare status into advice, from the errors that the compiled model has kept.
    #[cold]
    fn explain(&self, failure: Failure) -> Error {
        let path = self.model.path.display();
        let messages = self.messages().unwrap_or_default();
        let unresolved = messages.split_once("unresolved custom op: ");
        let operator = unresolved.and_then(|(_, rest)| rest.lines().next()?.strip_suffix('.'));
        match operator {
            Some(EDGE_TPU_OPERATOR) => self.needs_edge_tpu(),
            Some(operator) => anyhow!(
                "`{path}` uses the custom operator `{operator}`, which LiteRT does not have\n\
                 help: set `delegate` to a library that runs it, or convert the model without it"
            ),
            _ if messages.contains("Select TensorFlow op") => anyhow!(
                "`{path}` uses TensorFlow (Flex) operators, which LiteRT does not have\n\
                 help: convert the model without SELECT_TF_OPS"
            ),
            _ if messages.contains("kTfLiteCustom") || messages.contains("Custom allocation") => {
                self.model.varying_output()
            }
            _ => anyhow!(
                "cannot run `{path}`: {}\n\
                 help: check that the inputs' shapes and values are ones the model can take",
                messages.lines().chain([&*failure.to_string()]).collect::<Vec<_>>().join("; ")
            ),
        }
    }

    fn explain_compiling(&self, cause: Error) -> Error {
        // A delegate that needs fixed shapes makes a node without a kernel fail this early,
        // and LiteRT gives no other way to learn a custom operator's name.
        let operator = EDGE_TPU_OPERATOR.as_bytes();
        let file = fs::read(&self.model.path).unwrap_or_default();
        if self.delegate_name.is_some() && file.windows(operator.len()).any(|at| at == operator) {
            return self.needs_edge_tpu();
        }
        anyhow!(
            "cannot compile `{}`: {cause}\n\
             help: LiteRT's log on stderr names the operator or delegate at fault",
            self.model.path.display()
        )
    }

    fn needs_edge_tpu(&self) -> Error {
        let problem = match &self.delegate_name {
            None => "and needs its delegate".to_owned(),
            Some(name) => {
                format!(
                    "but the delegate `{}` did not take its `{EDGE_TPU_OPERATOR}`",
                    name.display()
                )
            }
        };
        anyhow!(
            "`{}` is compiled for the Edge TPU, {problem}\n\
             help: set `delegate = \"libedgetpu.so.1.0\"`, or use the uncompiled model",
            self.model.path.display()
        )
    }

    fn messages(&self) -> Result<String> {
        unsafe extern "C" {
            fn free(memory: Handle);
        }
        // SAFETY: LiteRT returns a C string from `malloc`, which is ours to free.
        unsafe {
            let messages = self.api.CompiledModelGetErrorMessages(self.compiled()?)?;
            let _owned = Owned::new(messages.cast(), free);
            Ok(api::text(messages))
        }
    }
}

/// Where a compiled model's error messages go.
enum Errors {
    Print = 1,
    Keep = 2,
}

fn compile_options(api: &Api, threads: usize, errors: Errors, is_profiled: bool) -> Result<Owned> {
    unsafe extern "C" fn release(text: Handle) {
        // SAFETY: LiteRT gives back, once, what `into_raw` gave it below.
        drop(unsafe { CString::from_raw(text.cast()) });
    }
    // LiteRT ignores a name or key that it does not know, and then runs on one thread.
    let groups: [(&CStr, String); 2] = [
        (c"cpu_options", format!("num_threads = {threads}\n")),
        (
            c"runtime_options_string",
            format!(
                "error_reporter_mode = {}\nenable_profiling = {is_profiled}\n",
                errors as c_int
            ),
        ),
    ];
    // SAFETY: the options take over each group, and each group its text.
    unsafe {
        let options = api.CreateOptions()?;
        api.SetOptionsHardwareAccelerators(options.handle(), api::CPU)?;
        for (name, toml) in groups {
            let toml = CString::new(toml)?.into_raw().cast();
            let group = api.CreateOpaqueOptions(name.as_ptr(), toml, release)?;
            api.AddOpaqueOptions(options.handle(), group)?;
        }
        Ok(options)
    }
}

/// The memory of one call's inputs and outputs.
struct Buffers {
    inputs: Vec<Handle>,
    input_shapes: Vec<Vec<usize>>,
    outputs: Vec<Handle>,
    _owned: Vec<Buffer>,
}

/// One tensor's memory, and LiteRT's view of it. LiteRT's own allocator touches every page.
struct Buffer {
    tensor: Handle,
    object: Owned,
    _memory: Vec<u8>,
}

impl Buffer {
    fn new(api: &Api, model: &Model, port: &Port, shape: &[usize]) -> Result<Self> {
        const ALIGNMENT: usize = 64;
        /// XNNPACK's kernels read a little past the end.
        const PADDING: usize = 128;

        let bytes = port.info.dtype.bytes_for(shape)?;
        let may_grow = port.is_open() && !model.is_input(port.tensor);
        let room = if may_grow { bytes.max(OPEN_OUTPUT_BYTES) } else { bytes };
        // LiteRT fills the whole stated size from an output that it has folded to a constant.
        let stated = if may_grow && model.follows_input_values(api, port)? { room } else { bytes };

        let tensor_type =
            TensorType { element: port.declared.element, layout: Layout::new(shape)? };
        let mut memory = vec![0u8; ALIGNMENT + room + PADDING];
        let start = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
        // SAFETY: `stated` bytes from `start` are inside `memory`, which outlives the object.
        let object =
            unsafe { api.CreateTensorBufferFromHostMemory(&tensor_type, start, stated, None) }?;
        Ok(Self { tensor: port.tensor, object, _memory: memory })
    }
}

/// A model file, and what it declares.
struct Model {
    object: Owned,
    path: PathBuf,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    signature_keys: Vec<String>,
    /// Which of them runs.
    signature_index: usize,
    signature: Signature,
    stateful: bool,
}

impl Model {
    fn load(
        api: &Api,
        accelerators: &Accelerators,
        path: &Path,
        key: Option<&str>,
    ) -> Result<Self> {
        let shown = path.display();
        File::open(path).map_err(|cause| {
            anyhow!("cannot open `{shown}`: {cause}\nhelp: check the model's `path`")
        })?;
        let c_path = CString::new(path.as_os_str().as_bytes())?;
        let environment = accelerators.environment.handle();
        // SAFETY: the environment outlives the model, by the order of `Interpreter`'s fields.
        let object = match unsafe { api.CreateModelFromFile(environment, c_path.as_ptr()) } {
            Ok(object) => object,
            Err(Failure { status: api::UNSUPPORTED, .. }) => bail!(
                "`{shown}` has tensors that LiteRT's C API cannot load: variable ones (as in a \
                 fused LSTM), sparse ones, or lists\n\
                 help: convert the model without them, or run it with \
                 backend = \"worker\", builtin = \"litert\" and `files.model`"
            ),
            Err(failure) => bail!(
                "`{shown}` is not a TFLite model, or is truncated or damaged: {failure}\n\
                 help: download or convert it again"
            ),
        };

        let signature_keys = signature_keys(api, &object)?;
        let signature_index = choose_signature(&signature_keys, key, path)?;

        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        // SAFETY: every handle and name belongs to `object`; the indices are below their counts.
        let stateful = unsafe {
            let signature = api.GetModelSignature(object.handle(), signature_index)?;
            for index in 0..api.GetNumSignatureInputs(signature)? {
                let tensor = api.GetSignatureInputTensorByIndex(signature, index)?;
                let name = api.GetSignatureInputName(signature, index)?;
                inputs.push(Port::read(api, tensor, name, path)?);
            }
            for index in 0..api.GetNumSignatureOutputs(signature)? {
                let tensor = api.GetSignatureOutputTensorByIndex(signature, index)?;
                let name = api.GetSignatureOutputName(signature, index)?;
                outputs.push(Port::read(api, tensor, name, path)?);
            }
            assigns_variables(api, object.handle())?
        };
        let infos = |ports: &[Port]| ports.iter().map(|port| port.info.clone()).collect();
        let signature = Signature {
            inputs: infos(&inputs),
            outputs: infos(&outputs),
            metadata: super::metadata::read(path)?,
        };
        Ok(Self {
            object,
            path: path.into(),
            inputs,
            outputs,
            signature_keys,
            signature_index,
            signature,
            stateful,
        })
    }

    fn check(&self, inputs: &[Tensor]) -> Result<()> {
        let path = self.path.display();
        let count = self.inputs.len();
        ensure!(inputs.len() == count, "`{path}` takes {count} inputs, not {}", inputs.len());
        for (Port { info, declared, .. }, input) in self.inputs.iter().zip(inputs) {
            ensure!(
                input.dtype() == info.dtype && shape_fits(input.shape(), &info.shape),
                "input `{}` of `{path}` takes {} {:?}, not {} {:?}\n\
                 help: give it that type and shape, where -1 is any size above zero",
                info.name,
                info.dtype,
                declared.layout.sizes(),
                input.dtype(),
                input.shape(),
            );
        }
        Ok(())
    }

    fn is_input(&self, tensor: Handle) -> bool {
        self.inputs.iter().any(|input| input.tensor == tensor)
    }

    /// Whether an output depends on more than constants and the inputs' shapes.
    fn follows_input_values(&self, api: &Api, output: &Port) -> Result<bool> {
        const SHAPE: c_int = 77;
        let mut pending = vec![output.tensor];
        let mut seen = HashSet::new();
        while let Some(tensor) = pending.pop() {
            if self.is_input(tensor) {
                return Ok(true);
            }
            let mut is_computed = false;
            // SAFETY: every handle belongs to this model; the indices are below their count.
            unsafe {
                let op = api.GetTensorDefiningOp(tensor, &mut is_computed)?.op;
                if is_computed && seen.insert(op) && api.GetOpCode(op)? != SHAPE {
                    for index in 0..api.GetNumOpInputs(op)? {
                        pending.push(api.GetOpInput(op, index)?);
                    }
                }
            }
        }
        Ok(false)
    }

    fn varying_output(&self) -> Error {
        anyhow!(
            "`{}` has an output whose shape is known only during a call, which LiteRT's C API \
             cannot return\n\
             help: convert the model with fixed shapes, or run it with \
                 backend = \"worker\", builtin = \"litert\" and `files.model`",
            self.path.display()
        )
    }
}

/// Whether a shape is one that the model declares. An open dimension takes any size above zero.
fn shape_fits(shape: &[usize], declared: &[Dim]) -> bool {
    shape.len() == declared.len()
        && declared.iter().zip(shape).all(|(dim, size)| match dim {
            Dim::Fixed(fixed) => size == fixed,
            Dim::Open(_) => *size > 0,
        })
}

/// Whether a call may write to a resource variable.
///
/// # Safety
/// `model` is a live model.
unsafe fn assigns_variables(api: &Api, model: Handle) -> Result<bool> {
    const ASSIGN_VARIABLE: c_int = 144;
    // SAFETY: every handle belongs to `model`; the indices are below their counts.
    unsafe {
        for index in 0..api.GetNumModelSubgraphs(model)? {
            let graph = api.GetModelSubgraph(model, index)?;
            // A graph that takes and gives nothing sets the initial values, once.
            if api.GetNumSubgraphInputs(graph)? + api.GetNumSubgraphOutputs(graph)? == 0 {
                continue;
            }
            for index in 0..api.GetNumSubgraphOps(graph)? {
                if api.GetOpCode(api.GetSubgraphOp(graph, index)?)? == ASSIGN_VARIABLE {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// An input or an output.
struct Port {
    tensor: Handle,
    declared: TensorType,
    info: TensorInfo,
}

impl Port {
    /// # Safety
    /// `tensor` is a live tensor, and `name` a C string.
    unsafe fn read(api: &Api, tensor: Handle, name: *const c_char, model: &Path) -> Result<Self> {
        // SAFETY: the caller vouches for the name.
        let name = unsafe { api::text(name) };
        // SAFETY: the caller vouches for the tensor, whose own name is a C string.
        let own_name = unsafe { api::text(api.GetTensorName(tensor)?) };
        // SAFETY: the caller vouches for the tensor.
        let declared = unsafe { api.GetRankedTensorType(tensor) }?;
        // SAFETY: the caller vouches for the tensor.
        let quantization = unsafe { read_quantization(api, tensor) }?;
        let dtype = declared.dtype().map_err(|elements| {
            anyhow!(
                "tensor `{name}` of `{}` holds {elements}, which are not supported\n\
                 help: convert the model with float, integer or boolean inputs and outputs",
                model.display()
            )
        })?;
        let dim = |&size: &c_int| size.try_into().map_or(Dim::Open(String::new()), Dim::Fixed);
        let info = TensorInfo {
            alias: (own_name != name).then_some(own_name),
            partner: None,
            name,
            dtype,
            shape: declared.layout.sizes().iter().map(dim).collect(),
            quantization,
        };
        Ok(Self { tensor, declared, info })
    }

    fn is_open(&self) -> bool {
        self.declared.layout.shape().is_none()
    }
}

/// A tensor's scale and zero point, if it has one of each for all its elements.
///
/// # Safety
/// `tensor` is a live tensor.
unsafe fn read_quantization(api: &Api, tensor: Handle) -> Result<Option<Quantization>> {
    const PER_TENSOR: c_int = 1;
    // SAFETY: the caller vouches for the tensor.
    let stored = unsafe {
        if api.GetQuantizationTypeId(tensor)? != PER_TENSOR {
            return Ok(None);
        }
        api.GetPerTensorQuantization(tensor)?
    };
    let quantization = Quantization { scale: stored.scale.into(), zero_point: stored.zero_point };
    // A scale of zero is how older converters say "not quantised".
    Ok((stored.scale > 0.0).then_some(quantization))
}

/// The first of several may be any of them, such as one that only resets the model's state.
fn choose_signature(keys: &[String], chosen: Option<&str>, path: &Path) -> Result<usize> {
    if chosen.is_none() && keys.len() <= 1 {
        return Ok(0);
    }
    let wanted = chosen.unwrap_or(super::USUAL_SIGNATURE);
    keys.iter().position(|key| key == wanted).ok_or_else(|| {
        anyhow!(
            "`{}` has no signature `{wanted}`\nhelp: set `signature` to one of `{}`",
            path.display(),
            keys.join("`, `")
        )
    })
}

fn signature_keys(api: &Api, model: &Owned) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    // SAFETY: each index is below the count, and each key is a C string that the model owns.
    unsafe {
        for index in 0..api.GetNumModelSignatures(model.handle())? {
            let key = api.GetSignatureKey(api.GetModelSignature(model.handle(), index)?)?;
            keys.push(CStr::from_ptr(key).to_string_lossy().into());
        }
    }
    Ok(keys)
}
