//! Graphs as hipDNN backend descriptors: [`pack`] and [`unpack`], [`InMemory`] or through a C [`Library`].
//!
//! ```
//! use ferrodnn::descriptor::{InMemory, pack, unpack};
//! use ferrodnn::ops::PointwiseMode;
//! use ferrodnn::{DataType, Graph};
//!
//! let mut graph = Graph::new(DataType::Half);
//! let x = graph.input("x", [8, 64]);
//! let square = graph.pointwise(PointwiseMode::Mul, [x, x]);
//! graph.output(square);
//!
//! let descriptor = pack(&InMemory, &graph)?;
//! assert_eq!(unpack(&InMemory, &descriptor)?, graph.resolved()?);
//! # Ok::<(), ferrodnn::Error>(())
//! ```

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use ferrodnn_graph::abi::{element_size, status, tag};
pub use ferrodnn_graph::descriptor::{Backend, Descriptor, Elements, InMemory, pack, unpack};
use ferrodnn_graph::error;

use crate::Result;
use crate::dynamic::{self, symbols};

type Raw = *mut c_void;

symbols! {
    struct Functions {
        create: hipdnnBackendCreateDescriptor(i32, *mut Raw) -> i32,
        destroy: hipdnnBackendDestroyDescriptor(Raw) -> i32,
        set: hipdnnBackendSetAttribute(Raw, i32, i32, i64, *const c_void) -> i32,
        finalize: hipdnnBackendFinalize(Raw) -> i32,
        get: hipdnnBackendGetAttribute(Raw, i32, i32, i64, *mut i64, *mut c_void) -> i32,
        last_error: hipdnnGetLastErrorString(*mut c_char, usize) -> (),
    }
}

/// Any `libhipdnn_backend.so`, ours or AMD's.
#[derive(Clone)]
pub struct Library(Arc<(Functions, libloading::Library)>);

/// A `hipdnnBackendDescriptor_t`, which is destroyed when this is dropped.
pub struct LibraryDescriptor {
    raw: Raw,
    library: Library,
}

impl Library {
    /// Loads a backend.
    ///
    /// # Safety
    /// The file must be a hipDNN backend, whose code this runs.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller vouches for the library, which stays loaded beside its functions.
        unsafe {
            let library = dynamic::open(path.as_ref())?;
            Ok(Self(Arc::new((Functions::find(&library)?, library))))
        }
    }

    /// Takes over a descriptor that other code has made.
    ///
    /// # Safety
    /// It must be a live descriptor of this library that nobody else will destroy.
    pub unsafe fn adopt(&self, raw: *mut c_void) -> LibraryDescriptor {
        LibraryDescriptor { raw, library: self.clone() }
    }

    fn functions(&self) -> &Functions {
        &self.0.0
    }

    fn check(&self, status: i32) -> Result<()> {
        if status == status::SUCCESS {
            return Ok(());
        }
        let mut text = [0_u8; 2048];
        // SAFETY: the buffer has the size given.
        unsafe { (self.functions().last_error)(text.as_mut_ptr().cast(), text.len()) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(error!(Backend(status), "{text}"))
    }

    fn raw(&self, descriptor: &LibraryDescriptor) -> Result<Raw> {
        ferrodnn_graph::ensure!(Arc::ptr_eq(&self.0, &descriptor.library.0), "the descriptor is from another library");
        Ok(descriptor.raw)
    }

    /// Fetches up to `capacity` elements of `size` units each.
    fn fetch<T: Copy>(&self, source: Raw, name: [i32; 2], capacity: usize, size: usize, blank: T) -> Result<Vec<T>> {
        let (mut buffer, mut count, [attribute, tag]) = (vec![blank; capacity.saturating_mul(size)], 0, name);
        let address = buffer.as_mut_ptr().cast();
        // SAFETY: the descriptor is live, and the buffer has room for `capacity` elements with this tag.
        self.check(unsafe { (self.functions().get)(source, attribute, tag, capacity as i64, &mut count, address) })?;
        buffer.truncate((count as usize).saturating_mul(size));
        Ok(buffer)
    }
}

impl Backend for Library {
    type Descriptor = LibraryDescriptor;

    fn create(&self, kind: i32) -> Result<LibraryDescriptor> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one pointer, to a new descriptor that is ours.
        unsafe { self.check((self.functions().create)(kind, &mut raw)).map(|()| self.adopt(raw)) }
    }

    fn set(
        &self,
        target: &LibraryDescriptor,
        attribute: i32,
        tag: i32,
        new: Elements<&LibraryDescriptor>,
    ) -> Result<()> {
        // Words, so that elements of any type are aligned.
        let words: Vec<u64> = match &new {
            Elements::Plain(bytes) if !holds_pointers(tag) => bytemuck::pod_collect_to_vec(bytes),
            Elements::Descriptors(all) if tag == tag::BACKEND_DESCRIPTOR => {
                all.iter().map(|it| Ok(self.raw(it)?.expose_provenance() as u64)).collect::<Result<_>>()?
            }
            _ => return Err(error!(Invalid, "these elements cannot be passed with type {tag}")),
        };
        let (target, count) = (self.raw(target)?, new.count(tag) as i64);
        // SAFETY: the descriptors are live, and the buffer has `count` elements with this tag.
        self.check(unsafe { (self.functions().set)(target, attribute, tag, count, words.as_ptr().cast()) })
    }

    fn finalize(&self, target: &LibraryDescriptor) -> Result<()> {
        // SAFETY: the descriptor is live.
        self.check(unsafe { (self.functions().finalize)(self.raw(target)?) })
    }

    fn count(&self, source: &LibraryDescriptor, attribute: i32, tag: i32) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the descriptor is live, and without a buffer only the count is written.
        self.check(unsafe {
            (self.functions().get)(self.raw(source)?, attribute, tag, 0, &mut count, ptr::null_mut())
        })?;
        usize::try_from(count).map_err(|_| error!(Invalid, "the backend announced {count} elements"))
    }

    fn get(
        &self,
        source: &LibraryDescriptor,
        attribute: i32,
        tag: i32,
        capacity: usize,
    ) -> Result<Elements<LibraryDescriptor>> {
        let (source, name) = (self.raw(source)?, [attribute, tag]);
        if tag != tag::BACKEND_DESCRIPTOR {
            return self.fetch(source, name, capacity, element_size(tag), 0).map(Elements::Plain);
        }
        let fetched = self.fetch(source, name, capacity, 1, ptr::null_mut())?;
        // SAFETY: a get gives new references, which are the caller's to destroy.
        Ok(Elements::Descriptors(fetched.into_iter().map(|raw| unsafe { self.adopt(raw) }).collect()))
    }
}

fn holds_pointers(tag: i32) -> bool {
    matches!(tag, tag::HANDLE | tag::VOID_PTR | tag::BACKEND_DESCRIPTOR | tag::FLATBUFFER_DATA_STRUCT_EXT)
}

impl LibraryDescriptor {
    /// The descriptor, for the library's other functions.
    pub fn as_ptr(&self) -> *mut c_void {
        self.raw
    }
}

impl Drop for LibraryDescriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live, and ours.
        unsafe { (self.library.functions().destroy)(self.raw) };
    }
}
