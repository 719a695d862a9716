//! Memory that plans can be executed on.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use ferrodnn_graph::{ensure, error};
use half::{bf16, f16};

use crate::{DataType, Device, Result};

/// A Rust type for a tensor's elements. `u8` also stands for the bytes of any type.
pub trait Element: bytemuck::Pod + sealed::Element {
    /// The type that a tensor of these has.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($type:ty: $data_type:ident),*) => {$(
        impl sealed::Element for $type {}

        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )*};
}

elements!(f32: Float, f64: Double, f16: Half, bf16: BFloat16, u8: Uint8, i8: Int8, i32: Int32, i64: Int64);

/// Something that holds a tensor: a slice, array or `Vec` of [`Element`]s, or a [`Buffer`].
pub trait Memory: sealed::Memory {}

impl<M: sealed::Memory + ?Sized> Memory for M {}

pub(crate) use sealed::Region;

mod sealed {
    use super::{Buffer, DataType, Device};

    pub trait Element {}

    /// Borrowed memory, without its Rust type.
    #[derive(Debug)]
    pub struct Region {
        pub address: *mut u8,
        pub bytes: usize,
        pub element: DataType,
        pub device: Device,
    }

    pub trait Memory {
        fn region(&self) -> Region;

        /// The same, with an address that may be written through.
        fn region_mut(&mut self) -> Region;
    }

    impl<T: super::Element> Memory for [T] {
        fn region(&self) -> Region {
            let address = self.as_ptr().cast_mut().cast();
            Region { address, bytes: size_of_val(self), element: T::DATA_TYPE, device: Device::Cpu }
        }

        fn region_mut(&mut self) -> Region {
            let region = self.region();
            Region { address: self.as_mut_ptr().cast(), ..region }
        }
    }

    macro_rules! like_a_slice {
        ($type:ty $(, $length:ident)?) => {
            impl<T: super::Element $(, const $length: usize)?> Memory for $type {
                fn region(&self) -> Region {
                    self[..].region()
                }

                fn region_mut(&mut self) -> Region {
                    self[..].region_mut()
                }
            }
        };
    }

    like_a_slice!(Vec<T>);
    like_a_slice!([T; N], N);

    impl Memory for Buffer {
        fn region(&self) -> Region {
            Region { address: self.as_ptr(), bytes: self.len, element: DataType::Uint8, device: self.device }
        }

        fn region_mut(&mut self) -> Region {
            self.region()
        }
    }
}

/// Bytes on a device, from [`Handle::buffer`](crate::Handle::buffer). Copies wait for the work that is queued there.
pub struct Buffer {
    allocation: Box<dyn Allocation>,
    len: usize,
    device: Device,
}

impl Buffer {
    pub(crate) fn new(allocation: Box<dyn Allocation>, len: usize, device: Device) -> Self {
        Self { allocation, len, device }
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address on the device.
    pub fn as_ptr(&self) -> *mut u8 {
        self.allocation.address()
    }

    /// Replaces the contents with as many bytes from the host.
    pub fn write<T: Element>(&mut self, source: &[T]) -> Result<()> {
        self.check_len(size_of_val(source))?;
        self.allocation.write(bytemuck::cast_slice(source))
    }

    /// Copies the contents over as many bytes on the host.
    pub fn read<T: Element>(&self, target: &mut [T]) -> Result<()> {
        self.check_len(size_of_val(target))?;
        self.allocation.read(bytemuck::cast_slice_mut(target))
    }

    fn check_len(&self, bytes: usize) -> Result<()> {
        ensure!(bytes == self.len, "the slice has {bytes} bytes and the buffer {}", self.len);
        Ok(())
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes on {})", self.len, self.device)
    }
}

/// What a [`Buffer`] is on one kind of device. Copies are of the whole.
pub(crate) trait Allocation: Send + Sync {
    fn address(&self) -> *mut u8;
    fn write(&mut self, source: &[u8]) -> Result<()>;
    fn read(&self, target: &mut [u8]) -> Result<()>;
}

/// Host bytes that start on a cache line. Large ones cost nothing until they are touched.
pub(crate) struct HostAllocation {
    block: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for HostAllocation {}
// SAFETY: as above.
unsafe impl Sync for HostAllocation {}

impl HostAllocation {
    const CACHE_LINE: usize = 64;

    pub fn zeros(bytes: usize) -> Result<Self> {
        // Aligned by hand, because the allocator would clear a block with a large alignment page by page.
        let layout = Layout::array::<u8>(bytes.saturating_add(Self::CACHE_LINE)).ok();
        // SAFETY: the layout is not empty.
        let allocated = layout.and_then(|layout| Some((NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout)));
        let (block, layout) = allocated.ok_or_else(|| error!(OutOfMemory, "there is no memory for {bytes} bytes"))?;
        Ok(Self { block, layout })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block has this many initialized bytes after its first cache line boundary.
        unsafe { std::slice::from_raw_parts(self.address(), self.layout.size() - Self::CACHE_LINE) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.address(), self.layout.size() - Self::CACHE_LINE) }
    }
}

impl AsRef<[u8]> for HostAllocation {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Allocation for HostAllocation {
    fn address(&self) -> *mut u8 {
        self.block.as_ptr().map_addr(|address| address.next_multiple_of(Self::CACHE_LINE))
    }

    fn write(&mut self, source: &[u8]) -> Result<()> {
        self.bytes_mut().copy_from_slice(source);
        Ok(())
    }

    fn read(&self, target: &mut [u8]) -> Result<()> {
        target.copy_from_slice(self.bytes());
        Ok(())
    }
}

impl Drop for HostAllocation {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { alloc::dealloc(self.block.as_ptr(), self.layout) }
    }
}
