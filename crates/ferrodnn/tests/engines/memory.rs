//! Memory that shows when a kernel strays.

use ferrodnn::{Buffer, Device, Handle};

/// A NaN in every float type of 16 bits or more.
pub const POISON: u8 = 0xff;

/// Which end of a buffer touches a page that cannot be read or written.
#[derive(Clone, Copy, Debug)]
pub enum Fence {
    Before,
    After,
}

/// Bytes on a device: on the CPU between two guard pages.
pub enum Block {
    Host(Guarded),
    Device(Buffer),
}

impl Block {
    pub fn new(handle: &Handle, device: Device, contents: &[u8], fence: Fence, is_writable: bool) -> Self {
        if device == Device::Cpu {
            return Self::Host(Guarded::new(contents, fence, is_writable));
        }
        let mut buffer = handle.buffer(contents.len()).unwrap();
        buffer.write(contents).unwrap();
        Self::Device(buffer)
    }

    pub fn address(&self) -> *mut u8 {
        match self {
            Self::Host(guarded) => guarded.bytes.cast(),
            Self::Device(buffer) => buffer.as_ptr(),
        }
    }

    pub fn contents(&self) -> Vec<u8> {
        match self {
            // SAFETY: the bytes are mapped, and no plan is running.
            Self::Host(guarded) => unsafe { &*guarded.bytes }.to_vec(),
            Self::Device(buffer) => {
                let mut bytes = vec![0; buffer.len()];
                buffer.read(&mut bytes).unwrap();
                bytes
            }
        }
    }
}

pub struct Guarded {
    mapping: *mut [u8],
    bytes: *mut [u8],
}

impl Guarded {
    fn new(contents: &[u8], fence: Fence, is_writable: bool) -> Self {
        use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
        // SAFETY: all of this is inside a new mapping of `inner` bytes and two more pages.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let inner = contents.len().next_multiple_of(page);
            let mapping =
                libc::mmap(std::ptr::null_mut(), inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let usable = mapping.add(page);
            assert_eq!(libc::mprotect(usable, inner, PROT_READ | PROT_WRITE), 0);
            let start = usable.cast::<u8>().add(if matches!(fence, Fence::After) { inner - contents.len() } else { 0 });
            start.copy_from(contents.as_ptr(), contents.len());
            if !is_writable {
                assert_eq!(libc::mprotect(usable, inner, PROT_READ), 0);
            }
            Self {
                mapping: std::ptr::slice_from_raw_parts_mut(mapping.cast(), inner + 2 * page),
                bytes: std::ptr::slice_from_raw_parts_mut(start, contents.len()),
            }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.mapping.cast(), self.mapping.len()) };
    }
}
