//! The first CUDA device, and the most memory that was held on it.

use std::ffi::{c_int, c_void};

use anyhow::Result;
use candle_core::Device;

use crate::value::Unavailable;

pub fn device() -> Result<Device> {
    Device::new_cuda(0).map_err(|cause| {
        let reason = match cfg!(feature = "cuda") {
            true => format!("`device = \"cuda\"` found no usable GPU: {cause}"),
            false => "`device = \"cuda\"` needs a GPU, and a runner built for one\nhelp: build it with `--features cuda`".into(),
        };
        Unavailable(reason).into()
    })
}

/// The high-water mark of the device's default memory pool, from which candle allocates.
pub fn peak_bytes() -> Option<u64> {
    const USED_MEM_HIGH: c_int = 8;
    type GetPool = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
    type GetAttribute = unsafe extern "C" fn(*mut c_void, c_int, *mut u64) -> c_int;
    let (mut pool, mut bytes) = (std::ptr::null_mut(), 0);
    // SAFETY: the driver is loaded and initialised, since a device is open. The signatures are
    // those of its API, and this attribute is a 64-bit integer.
    let status = unsafe {
        let driver = libloading::Library::new("libcuda.so.1").ok()?;
        match driver.get::<GetPool>("cuDeviceGetDefaultMemPool").ok()?(&mut pool, 0) {
            0 => driver.get::<GetAttribute>("cuMemPoolGetAttribute").ok()?(
                pool,
                USED_MEM_HIGH,
                &mut bytes,
            ),
            failure => failure,
        }
    };
    (status == 0 && bytes > 0).then_some(bytes)
}
