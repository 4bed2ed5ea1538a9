//! The CUDA driver library, loaded at run time so that cutriage builds and starts without it.
#![allow(unsafe_code)]

use anyhow::{Context, Result, bail};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

pub struct Driver(Library);

/// Calls a driver function, and turns its status into an error.
macro_rules! call {
    ($driver:expr, $name:literal $(, $value:expr => $type:ty)*) => {{
        // SAFETY: each signature is the one in cuda.h, and every pointer outlives the call.
        let status = unsafe { $driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name)?($($value),*) };
        if status == 0 { Ok(()) } else { Err(anyhow::anyhow!("{} returned CUDA error {status}", $name)) }
    }};
}

impl Driver {
    pub fn load() -> Result<Self> {
        // SAFETY: the library's initialisers are NVIDIA's, and ask nothing of the caller.
        Ok(Driver(
            unsafe { Library::new("libcuda.so.1") }.context("libcuda.so.1 cannot be loaded")?,
        ))
    }

    /// The newest CUDA version that this driver supports. It does not touch a GPU.
    pub fn cuda_version(&self) -> Result<String> {
        let mut version: c_int = 0;
        call!(self, "cuDriverGetVersion", &mut version => *mut c_int)?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Runs one thread of `kernel` on a fresh buffer of `size` bytes, whose address `before_launch` gets first.
    pub fn run_kernel(
        &self,
        ptx: &CStr,
        kernel: &CStr,
        size: usize,
        before_launch: impl FnOnce(u64),
    ) -> Result<()> {
        type Handle = *mut c_void;
        if let Err(error) = call!(self, "cuInit", 0 => c_uint) {
            bail!("the driver finds no usable GPU ({error})");
        }
        let mut device: c_int = 0;
        let mut buffer: u64 = 0;
        let mut context: Handle = null_mut();
        let mut module: Handle = null_mut();
        let mut function: Handle = null_mut();
        call!(self, "cuDeviceGet", &mut device => *mut c_int, 0 => c_int)?;
        call!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, device => c_int)?;
        call!(self, "cuCtxSetCurrent", context => Handle)?;
        call!(self, "cuModuleLoadData", &mut module => *mut Handle, ptx.as_ptr() => *const c_char)?;
        call!(self, "cuModuleGetFunction", &mut function => *mut Handle, module => Handle, kernel.as_ptr() => *const c_char)?;
        call!(self, "cuMemAlloc_v2", &mut buffer => *mut u64, size => usize)?;
        before_launch(buffer);
        let mut arguments = [(&raw mut buffer).cast::<c_void>()];
        call!(
            self, "cuLaunchKernel", function => Handle,
            1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint, 1 => c_uint, 0 => c_uint,
            null_mut() => Handle, arguments.as_mut_ptr() => *mut Handle, null_mut() => *mut Handle
        )?;
        call!(self, "cuCtxSynchronize")
    }
}
