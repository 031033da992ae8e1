//! External delegates and XNNPACK, as LiteRT accelerators. Start at [`Accelerators`].
//!
//! Accelerators take nodes in the order of their registration, so LiteRT must not register
//! XNNPACK by itself: that would leave a delegate almost nothing.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::ptr;

use anyhow::{Context, Result, anyhow};

use super::api::{self, Accelerator, Api, EnvOption, Failure, Handle, OK, Owned, Status};
use crate::value::Unavailable;

/// What LiteRT's node counts call the delegate.
const NAME: &CStr = c"external delegate";

// The callbacks `record_error` and `lend` take no argument of ours, so their data passes through
// these. Both run inside the call that causes them, and so on its thread.
thread_local! {
    static DELEGATE_ERRORS: RefCell<String> = const { RefCell::new(String::new()) };
    static BORROWED_DELEGATE: Cell<Option<(&'static Api, Handle)>> = const { Cell::new(None) };
}

/// How many of a model's nodes run where. The rest run on TFLite's built-in kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub total: usize,
    /// This is `None` without a delegate. A whole Edge TPU network is one node.
    pub delegate: Option<usize>,
    pub xnnpack: usize,
}

/// A LiteRT environment that offers each node to the delegate, if any, and then to XNNPACK.
pub struct Accelerators {
    api: &'static Api,
    pub environment: Owned,
    delegate: Option<Owned>,
}

impl Accelerators {
    /// Creates the environment. A delegate is given as its library and its options.
    pub fn new(api: &'static Api, delegate: Option<(&OsStr, &[(String, String)])>) -> Result<Self> {
        let delegate = delegate.map(|(name, options)| create(name, options)).transpose()?;
        let external = Accelerator { name, hardware, create_delegate: lend, ..*api.xnnpack };
        let mut in_order = Vec::new();
        if delegate.is_some() {
            in_order.push(&external);
        }
        in_order.push(api.xnnpack);
        let options = [EnvOption::NO_DEFAULT_ACCELERATORS, EnvOption::LOG_WARNINGS_AND_ERRORS];
        // SAFETY: the count is the array's; the callbacks are static, and the environment
        // takes over each accelerator.
        unsafe {
            let environment = api.CreateEnvironment(options.len() as c_int, options.as_ptr())?;
            for callbacks in in_order {
                let accelerator = api.CreateAccelerator()?;
                api.SetAcceleratorGetName(accelerator, callbacks.name)?;
                api.SetAcceleratorGetVersion(accelerator, callbacks.version)?;
                api.SetAcceleratorGetHardwareSupport(accelerator, callbacks.hardware)?;
                api.SetDelegateFunction(accelerator, callbacks.create_delegate)?;
                api.RegisterAccelerator(environment.handle(), accelerator, ptr::null_mut(), None)?;
            }
            Ok(Self { api, environment, delegate })
        }
    }

    /// Compiles a model for these accelerators.
    ///
    /// # Safety
    /// The arguments are a model and options. The result is dropped before `self` and `model`.
    pub unsafe fn compile(&self, model: &Owned, options: &Owned) -> Result<Owned, Failure> {
        BORROWED_DELEGATE.set(self.delegate.as_ref().map(|delegate| (self.api, delegate.handle())));
        let environment = self.environment.handle();
        // SAFETY: all three objects are alive, as is the delegate that `lend` hands out.
        unsafe { self.api.CreateCompiledModel(environment, model.handle(), options.handle()) }
    }

    /// Counts the nodes that each accelerator took.
    ///
    /// # Safety
    /// `compiled` came from [`Self::compile`].
    pub unsafe fn coverage(&self, compiled: &Owned) -> Result<Coverage> {
        let api = self.api;
        let mut coverage =
            Coverage { delegate: self.delegate.as_ref().map(|_| 0), ..Coverage::default() };
        // SAFETY: the metrics belong to `compiled`, and the indices are below their count.
        unsafe {
            let metrics = api.CompiledModelGetDelegationMetrics(compiled.handle())?;
            coverage.total = api.GetDelegationMetricsTotalNodeCount(metrics)?.try_into()?;
            for index in 0..api.GetNumDelegationMetricsAccelerators(metrics)? {
                let share = api.GetDelegationMetricsAccelerator(metrics, index)?;
                let nodes = api.GetAcceleratorDelegationMetricsDelegatedNodeCount(share)?;
                let name = api::text(api.GetAcceleratorDelegationMetricsName(share)?);
                if name.as_bytes() == NAME.to_bytes() {
                    coverage.delegate = Some(nodes.try_into()?);
                } else {
                    coverage.xnnpack = nodes.try_into()?;
                }
            }
        }
        Ok(coverage)
    }
}

/// Asks a library for its delegate, through TFLite's external-delegate interface.
fn create(name: &OsStr, options: &[(String, String)]) -> Result<Owned> {
    type Strings = *const *const c_char;
    type ReportError = unsafe extern "C" fn(*const c_char);
    type Create = unsafe extern "C" fn(Strings, Strings, usize, ReportError) -> Handle;

    let shown = name.display();
    let library = api::open(name).map_err(|cause| {
        Unavailable(format!(
            "cannot open the delegate `{shown}`: {cause}\n\
             help: install it, or set `delegate` to the library's path"
        ))
    })?;
    let options = options
        .iter()
        .map(|(key, value)| Ok((c_string(key)?, c_string(value)?)))
        .collect::<Result<Vec<_>>>()?;
    let keys: Vec<_> = options.iter().map(|(key, _)| key.as_ptr()).collect();
    let values: Vec<_> = options.iter().map(|(_, value)| value.as_ptr()).collect();

    // SAFETY: the interface fixes both functions' types, and the strings outlive the call.
    unsafe {
        let create: Create = api::symbol(library, "tflite_plugin_create_delegate")
            .map_err(|cause| not_a_delegate(name, cause))?;
        let destroy = api::symbol(library, "tflite_plugin_destroy_delegate")
            .map_err(|cause| not_a_delegate(name, cause))?;
        let delegate = create(keys.as_ptr(), values.as_ptr(), keys.len(), record_error);
        let errors = DELEGATE_ERRORS.take();
        if delegate.is_null() {
            return Err(Unavailable(format!(
                "the delegate `{shown}` found no device, or refused its options{errors}\n\
                 help: check that the device is connected, that you may use it, and \
                 `delegate_options`"
            ))
            .into());
        }
        Ok(Owned::new(delegate, destroy))
    }
}

fn not_a_delegate(name: &OsStr, cause: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "`{}` is not a TFLite external delegate: {cause}\n\
         help: set `delegate` to a library that Python's `load_delegate` accepts",
        name.display()
    )
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).with_context(|| format!("the delegate option {text:?} is not valid"))
}

unsafe extern "C" fn record_error(message: *const c_char) {
    // SAFETY: delegates report C strings.
    let message = unsafe { api::text(message) };
    DELEGATE_ERRORS.with_borrow_mut(|all| all.extend([": ", message.trim()]));
}

unsafe extern "C" fn name(_: Handle, out: *mut *const c_char) -> Status {
    // SAFETY: LiteRT passes a place for the answer.
    unsafe { out.write(NAME.as_ptr()) };
    OK
}

/// Whatever its device, a delegate reads and writes tensors in the CPU's memory.
unsafe extern "C" fn hardware(_: Handle, out: *mut c_int) -> Status {
    // SAFETY: LiteRT passes a place for the answer.
    unsafe { out.write(api::CPU) };
    OK
}

/// Hands LiteRT the delegate but not its ownership, so that recompiling keeps the device open.
unsafe extern "C" fn lend(_: Handle, _: Handle, _: Handle, _: Handle, out: *mut Handle) -> Status {
    extern "C" fn keep(_: Handle) {}

    let Some((api, delegate)) = BORROWED_DELEGATE.take() else { return api::UNSUPPORTED };
    // SAFETY: `Accelerators::compile` lent a live delegate.
    match unsafe { api.WrapDelegate(delegate, keep) } {
        Ok(wrapper) => {
            // SAFETY: LiteRT passes a place for the answer.
            unsafe { out.write(wrapper) };
            OK
        }
        Err(failure) => failure.status,
    }
}
