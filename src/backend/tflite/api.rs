//! The part of LiteRT's C API that we call, loaded at run time. Start at [`Api`].
//!
//! LiteRT changes arguments and layouts without renaming its symbols, so these
//! declarations hold only for the versions in [`TESTED_ABIS`].

use std::error::Error;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use anyhow::{Context, Result, bail};
use libloading::Library;

use crate::value::{Dtype, Unavailable};

const TESTED_ABIS: [&str; 1] = ["1.7.0"];
const LIBRARY_HELP: &str = "help: use libLiteRt.so from the ai-edge-litert 2.4.1 wheel";

/// Any of LiteRT's opaque objects.
pub type Handle = *mut c_void;
pub type Status = c_int;
pub type Destructor = unsafe extern "C" fn(Handle);

pub const OK: Status = 0;
pub const UNSUPPORTED: Status = 5;
/// The bit that stands for the CPU in a set of hardware.
pub const CPU: c_int = 1;

/// A call that did not return [`OK`].
#[derive(Debug, thiserror::Error)]
#[error("LiteRt{function} returned status {status}")]
pub struct Failure {
    function: &'static str,
    pub status: Status,
}

fn check(function: &'static str, status: Status) -> Result<(), Failure> {
    if status == OK { Ok(()) } else { Err(Failure { function, status }) }
}

/// Declares [`Api`] with a method for each C function, under its name without `LiteRt`.
///
/// A getter's result is the C function's last argument. A constructor is a getter whose
/// result comes with its destructor. Each method is as unsafe as the function it calls.
macro_rules! api {
    (
        constructors { $($new:ident($($new_arg:ident: $new_type:ty),*) => $destroy:ident;)* }
        getters { $($get:ident($($get_arg:ident: $get_type:ty),*) -> $out:ty;)* }
        actions { $($act:ident($($act_arg:ident: $act_type:ty),*);)* }
    ) => {
        #[allow(non_snake_case)]
        pub struct Api {
            pub abi_version: String,
            pub xnnpack: &'static Accelerator,
            $($new: unsafe extern "C" fn($($new_type,)* *mut Handle) -> Status,)*
            $($destroy: Destructor,)*
            $($get: unsafe extern "C" fn($($get_type,)* *mut $out) -> Status,)*
            $($act: unsafe extern "C" fn($($act_type),*) -> Status,)*
        }

        #[allow(non_snake_case)]
        impl Api {
            /// # Safety
            /// `library` is a LiteRT of a tested ABI.
            unsafe fn bind(library: &'static Library, abi_version: String) -> Result<Self> {
                // SAFETY: the declared types are that ABI's. XNNPACK's symbol is a variable
                // that points to a constant.
                unsafe {
                    Ok(Self {
                        abi_version,
                        xnnpack: *symbol::<*const &Accelerator>(
                            library,
                            "LiteRtStaticLinkedAcceleratorXnnpackDef",
                        )?,
                        $($new: symbol(library, concat!("LiteRt", stringify!($new)))?,)*
                        $($destroy: symbol(library, concat!("LiteRt", stringify!($destroy)))?,)*
                        $($get: symbol(library, concat!("LiteRt", stringify!($get)))?,)*
                        $($act: symbol(library, concat!("LiteRt", stringify!($act)))?,)*
                    })
                }
            }

            $(pub unsafe fn $new(&self, $($new_arg: $new_type),*) -> Result<Owned, Failure> {
                let mut handle = std::ptr::null_mut();
                // SAFETY: the caller vouches for the arguments.
                check(stringify!($new), unsafe { (self.$new)($($new_arg,)* &mut handle) })?;
                Ok(Owned { handle, destroy: self.$destroy })
            })*

            $(pub unsafe fn $get(&self, $($get_arg: $get_type),*) -> Result<$out, Failure> {
                let mut out = MaybeUninit::zeroed();
                // SAFETY: the caller vouches for the arguments; zero is valid for every result.
                unsafe {
                    check(stringify!($get), (self.$get)($($get_arg,)* out.as_mut_ptr()))?;
                    Ok(out.assume_init())
                }
            })*

            $(pub unsafe fn $act(&self, $($act_arg: $act_type),*) -> Result<(), Failure> {
                // SAFETY: the caller vouches for the arguments.
                check(stringify!($act), unsafe { (self.$act)($($act_arg),*) })
            })*
        }
    };
}

api! {
    constructors {
        CreateEnvironment(count: c_int, options: *const EnvOption) => DestroyEnvironment;
        CreateModelFromFile(env: Handle, path: *const c_char) => DestroyModel;
        CreateOptions() => DestroyOptions;
        CreateCompiledModel(env: Handle, model: Handle, options: Handle) => DestroyCompiledModel;
        CreateTensorBufferFromHostMemory(
            of: &TensorType, memory: *mut u8, bytes: usize, free: Option<Destructor>
        ) => DestroyTensorBuffer;
    }
    getters {
        CreateOpaqueOptions(name: *const c_char, text: Handle, destroy: Destructor) -> Handle;
        CreateAccelerator() -> Handle;
        WrapDelegate(delegate: Handle, destroy: Destructor) -> Handle;

        GetNumModelSubgraphs(model: Handle) -> usize;
        GetModelSubgraph(model: Handle, index: usize) -> Handle;
        GetNumSubgraphInputs(subgraph: Handle) -> usize;
        GetNumSubgraphOutputs(subgraph: Handle) -> usize;
        GetNumSubgraphOps(subgraph: Handle) -> usize;
        GetSubgraphOp(subgraph: Handle, index: usize) -> Handle;
        GetOpCode(op: Handle) -> c_int;
        GetNumOpInputs(op: Handle) -> usize;
        GetOpInput(op: Handle, index: usize) -> Handle;
        GetTensorDefiningOp(tensor: Handle, exists: &mut bool) -> DefiningOp;

        GetNumModelSignatures(model: Handle) -> usize;
        GetSignatureKey(signature: Handle) -> *const c_char;
        GetModelSignature(model: Handle, index: usize) -> Handle;
        GetNumSignatureInputs(signature: Handle) -> usize;
        GetNumSignatureOutputs(signature: Handle) -> usize;
        GetSignatureInputName(signature: Handle, index: usize) -> *const c_char;
        GetSignatureOutputName(signature: Handle, index: usize) -> *const c_char;
        GetSignatureInputTensorByIndex(signature: Handle, index: usize) -> Handle;
        GetSignatureOutputTensorByIndex(signature: Handle, index: usize) -> Handle;

        GetTensorName(tensor: Handle) -> *const c_char;
        GetRankedTensorType(tensor: Handle) -> TensorType;
        GetQuantizationTypeId(tensor: Handle) -> c_int;
        GetPerTensorQuantization(tensor: Handle) -> PerTensorQuantization;
        GetTensorBufferSize(buffer: Handle) -> usize;
        GetTensorBufferHostMemory(buffer: Handle) -> *mut u8;

        CompiledModelGetProfiler(compiled: Handle) -> Handle;
        GetNumProfilerEvents(profiler: Handle) -> c_int;

        CompiledModelGetErrorMessages(compiled: Handle) -> *mut c_char;
        CompiledModelGetDelegationMetrics(compiled: Handle) -> Handle;
        GetDelegationMetricsTotalNodeCount(metrics: Handle) -> c_int;
        GetNumDelegationMetricsAccelerators(metrics: Handle) -> usize;
        GetDelegationMetricsAccelerator(metrics: Handle, index: usize) -> Handle;
        GetAcceleratorDelegationMetricsName(share: Handle) -> *const c_char;
        GetAcceleratorDelegationMetricsDelegatedNodeCount(share: Handle) -> c_int;
    }
    actions {
        SetOptionsHardwareAccelerators(options: Handle, hardware: c_int);
        AddOpaqueOptions(options: Handle, opaque: Handle);

        SetAcceleratorGetName(accelerator: Handle, callback: Query<*const c_char>);
        SetAcceleratorGetVersion(accelerator: Handle, callback: Query<[c_int; 3]>);
        SetAcceleratorGetHardwareSupport(accelerator: Handle, callback: Query<c_int>);
        SetDelegateFunction(accelerator: Handle, callback: CreateDelegate);
        RegisterAccelerator(
            env: Handle, accelerator: Handle, data: Handle, destroy: Option<Destructor>
        );

        ResetProfiler(profiler: Handle);
        StartProfiler(profiler: Handle);
        GetProfilerEvents(profiler: Handle, count: c_int, events: *mut ProfiledEvent);

        CompiledModelResizeInputTensor(
            compiled: Handle, signature: usize, input: usize, sizes: *const c_int, rank: usize
        );
        GetCompiledModelOutputTensorLayouts(
            compiled: Handle, signature: usize, count: usize, layouts: *mut Layout, allocate: bool
        );
        RunCompiledModel(
            compiled: Handle, signature: usize,
            input_count: usize, inputs: *const Handle, output_count: usize, outputs: *const Handle
        );
    }
}

impl Api {
    /// Opens the library and finds its functions. A version that was not tested is refused.
    pub fn load(path: &Path) -> Result<&'static Self> {
        let name = path.display();
        let library = open(path.as_os_str()).map_err(|cause| {
            Unavailable(format!("cannot open the LiteRT library `{name}`: {cause}\n{LIBRARY_HELP}"))
        })?;
        let Some(version) = abi_version(library) else {
            bail!("`{name}` is not LiteRT, or too old to state its ABI version\n{LIBRARY_HELP}");
        };
        if !TESTED_ABIS.contains(&version.as_str()) {
            bail!(
                "`{name}` has LiteRT ABI {version}, and only {} was tested\n{LIBRARY_HELP}",
                TESTED_ABIS.join(", ")
            );
        }
        // SAFETY: the version was just checked.
        match unsafe { Self::bind(library, version) } {
            Ok(api) => Ok(Box::leak(Box::new(api))),
            Err(cause) => bail!("`{name}` is an incomplete LiteRT: {cause}\n{LIBRARY_HELP}"),
        }
    }
}

fn abi_version(library: &'static Library) -> Option<String> {
    type Get = unsafe extern "C" fn(&mut *const c_char) -> Status;
    let mut version = std::ptr::null();
    // SAFETY: a version query has to keep its type across versions; it gives a static string.
    unsafe {
        let get: Get = symbol(library, "LiteRtGetRuntimeAbiVersion").ok()?;
        (get(&mut version) == OK).then(|| text(version))
    }
}

/// Opens a library for good: its threads and exit handlers may outlive every object of ours.
pub fn open(name: &OsStr) -> Result<&'static Library, String> {
    // SAFETY: running the library's initialisers is what the user asked for by naming it.
    match unsafe { Library::new(name) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(error.source().unwrap_or(&error).to_string()),
    }
}

/// Looks up a function or a variable by its name.
///
/// # Safety
/// `T` is the type of the function, or a pointer to the variable, of that name.
pub unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    let found = unsafe { library.get::<T>(name) };
    Ok(*found.ok().with_context(|| format!("it has no symbol `{name}`"))?)
}

/// Copies a C string. A null pointer gives an empty string.
///
/// # Safety
/// `string` is null or NUL-terminated.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: it is not null, so the caller vouches that it is NUL-terminated.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// A C object that is destroyed on drop. Holders declare it before what it depends on.
pub struct Owned {
    handle: Handle,
    destroy: Destructor,
}

impl Owned {
    /// Takes over a C object.
    ///
    /// # Safety
    /// `destroy` frees `handle`, and nothing else will.
    pub unsafe fn new(handle: Handle, destroy: Destructor) -> Self {
        Self { handle, destroy }
    }

    /// The object's pointer, which is valid until `self` is dropped.
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the object's only owner, and the destructor is its own.
        unsafe { (self.destroy)(self.handle) }
    }
}

/// Asks an accelerator about itself.
pub type Query<T> = unsafe extern "C" fn(Handle, *mut T) -> Status;
/// Takes the runtime's context, the environment, the accelerator and the options.
pub type CreateDelegate =
    unsafe extern "C" fn(Handle, Handle, Handle, Handle, *mut Handle) -> Status;

/// The start of `LiteRtAcceleratorDef`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Accelerator {
    pub header: [u16; 4],
    pub name: Query<*const c_char>,
    pub version: Query<[c_int; 3]>,
    pub hardware: Query<c_int>,
    pub compiles_just_in_time: Option<Query<bool>>,
    pub create_delegate: CreateDelegate,
}

/// `LiteRtEnvOption` with an integer value.
#[repr(C)]
pub struct EnvOption {
    tag: c_int,
    padding: c_int,
    value_type: c_int,
    value: i64,
}

impl EnvOption {
    pub const NO_DEFAULT_ACCELERATORS: Self = Self::integer(24, 0);
    pub const LOG_WARNINGS_AND_ERRORS: Self = Self::integer(25, 2);

    const fn integer(tag: c_int, value: i64) -> Self {
        Self { tag, padding: 0, value_type: 2, value }
    }
}

/// `ProfiledEventData`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ProfiledEvent {
    pub tag: *const c_char,
    pub kind: c_int,
    start_us: u64,
    pub elapsed_us: u64,
    memory: [[u64; 3]; 2],
    /// For an operator: its index, and its subgraph's.
    pub metadata: [u64; 2],
    source: c_int,
}

impl ProfiledEvent {
    pub const EMPTY: Self = Self {
        tag: std::ptr::null(),
        kind: 0,
        start_us: 0,
        elapsed_us: 0,
        memory: [[0; 3]; 2],
        metadata: [0; 2],
        source: 0,
    };
}

/// The operator that computes a tensor.
#[repr(C)]
pub struct DefiningOp {
    pub op: Handle,
    output_index: usize,
}

/// One scale and one zero point for all the elements of a tensor.
#[repr(C)]
pub struct PerTensorQuantization {
    pub scale: f32,
    pub zero_point: i64,
}

/// `LiteRtLayout`: a shape, in which -1 is an open dimension.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// Seven bits of rank, then a flag that the strides are set.
    rank: u32,
    sizes: [c_int; 8],
    strides: [u32; 8],
}

impl Layout {
    /// Makes the layout of a dense tensor. LiteRT takes at most eight dimensions.
    pub fn new(shape: &[usize]) -> Result<Self> {
        let mut layout = Self { rank: shape.len() as u32, ..Self::default() };
        for (axis, &size) in shape.iter().enumerate() {
            match (layout.sizes.get_mut(axis), size.try_into()) {
                (Some(slot), Ok(size)) => *slot = size,
                _ => bail!("the shape {shape:?} is too large for LiteRT"),
            }
        }
        Ok(layout)
    }

    /// The size of each dimension, with -1 for an open one.
    pub fn sizes(&self) -> &[c_int] {
        &self.sizes[..self.sizes.len().min(self.rank as usize & 0x7f)]
    }

    /// The shape, unless a dimension is open.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.sizes().iter().map(|&size| size.try_into().ok()).collect()
    }
}

/// `LiteRtRankedTensorType`.
#[repr(C)]
pub struct TensorType {
    pub element: c_int,
    pub layout: Layout,
}

impl TensorType {
    /// Our type for the elements. If we have none, the error says in words what they are.
    pub fn dtype(&self) -> Result<Dtype, &'static str> {
        Ok(match self.element {
            1 => Dtype::Float32,
            2 => Dtype::Int32,
            3 => Dtype::Uint8,
            4 => Dtype::Int64,
            6 => Dtype::Bool,
            7 => Dtype::Int16,
            9 => Dtype::Int8,
            10 => Dtype::Float16,
            11 => Dtype::Float64,
            13 => Dtype::Uint64,
            16 => Dtype::Uint32,
            17 => Dtype::Uint16,
            19 => Dtype::Bfloat16,
            5 => return Err("strings"),
            8 | 12 => return Err("complex numbers"),
            18 | 20 | 21 => return Err("integers of under 8 bits"),
            22 | 23 => return Err("8-bit floats"),
            _ => return Err("elements that are not numbers"),
        })
    }
}
