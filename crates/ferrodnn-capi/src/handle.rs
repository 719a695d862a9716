//! `hipdnnHandle_t`.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use ferrodnn::{Device, Stream};

use crate::buffer::{Out, put};
use crate::plugins::Lease;
use crate::status::{Status, report, required};

/// What a `hipdnnHandle_t` points to. Descriptors keep clones of the inner handle, so they may outlive it.
pub struct Handle {
    pub inner: ferrodnn::Handle,
    pub plugins: Lease,
    stream: AtomicPtr<c_void>,
}

impl Handle {
    pub fn stream(&self) -> Stream {
        self.stream.load(Ordering::Relaxed)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnCreate(handle: Out<Box<Handle>>) -> Status {
    report(|| {
        put(handle, "handle", || {
            let plugins = Lease::new();
            let inner = ferrodnn::Handle::with_plugins(Device::from_env()?, &plugins)?;
            Ok(Box::new(Handle { inner, plugins, stream: AtomicPtr::default() }))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnDestroy(handle: Option<Box<Handle>>) -> Status {
    report(|| required(handle, "handle").map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnSetStream(handle: Option<&Handle>, stream: Stream) -> Status {
    report(|| {
        let handle = required(handle, "handle")?;
        handle.inner.announce_stream(stream)?;
        handle.stream.store(stream, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnGetStream(handle: Option<&Handle>, stream: Out<Stream>) -> Status {
    report(|| put(stream, "stream", || Ok(required(handle, "handle")?.stream())))
}
