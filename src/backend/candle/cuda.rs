//! The first CUDA device, and the most memory that was held on it.

use std::ffi::{c_int, c_void};

use anyhow::Result;
use candle_core::Device;

use crate::value::Unavailable;

/// Opens the first CUDA device. The error is [`Unavailable`], so an optional model is skipped.
pub fn device() -> Result<Device> {
    Device::new_cuda(0).map_err(|cause| {
        let reason = if cfg!(feature = "cuda") {
            format!("`device = \"cuda\"` found no usable GPU: {cause}")
        } else {
            "`device = \"cuda\"` needs a GPU, and a runner built for one\n\
             help: build it with `--features cuda`"
                .into()
        };
        Unavailable(reason).into()
    })
}

/// The high-water mark of the device's default memory pool, from which candle allocates.
pub fn peak_bytes() -> Option<u64> {
    const SUCCESS: c_int = 0;
    const USED_MEM_HIGH: c_int = 8;
    type GetPool = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
    type GetAttribute = unsafe extern "C" fn(*mut c_void, c_int, *mut u64) -> c_int;
    let mut pool = std::ptr::null_mut();
    let mut bytes = 0;
    // SAFETY: the driver is loaded and initialised, since a device is open. The signatures are
    // those of its API, and this attribute is a 64-bit integer.
    let status = unsafe {
        let driver = libloading::Library::new("libcuda.so.1").ok()?;
        let get_pool = driver.get::<GetPool>("cuDeviceGetDefaultMemPool").ok()?;
        let get_attribute = driver.get::<GetAttribute>("cuMemPoolGetAttribute").ok()?;
        if get_pool(&mut pool, 0) != SUCCESS {
            return None;
        }
        get_attribute(pool, USED_MEM_HIGH, &mut bytes)
    };
    (status == SUCCESS && bytes > 0).then_some(bytes)
}
