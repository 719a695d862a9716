//! The addresses of one run.

use crate::{BufferId, Call, Scalar, View, Workspace};

/// Finds buffers among the caller's addresses and in the workspace.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    layout: &'a Workspace,
    addresses: &'a [*mut u8],
    workspace: *mut u8,
    /// In a procedure, what its buffers stand for.
    arguments: Option<&'a [BufferId]>,
}

// SAFETY: it only hands out addresses; whoever follows one answers for races.
unsafe impl Sync for Memory<'_> {}

impl<'a> Memory<'a> {
    pub(super) fn new(layout: &'a Workspace, addresses: &'a [*mut u8], workspace: *mut u8) -> Self {
        Self { layout, addresses, workspace, arguments: None }
    }

    /// The memory as the procedure of a call sees it.
    pub fn for_call(self, call: &'a Call) -> Self {
        Self { arguments: Some(&call.arguments), ..self }
    }

    /// The address of a buffer's first element.
    #[inline]
    pub fn buffer(&self, buffer: BufferId) -> *mut u8 {
        let buffer = self.arguments.map_or(buffer, |arguments| arguments[buffer.index()]);
        match self.layout.buffers[buffer.index()] {
            Some(offset) => self.workspace.wrapping_add(offset),
            None => self.addresses[buffer.index()],
        }
    }

    /// The address of a view's first element, which must start on a byte.
    #[inline]
    pub fn view(&self, view: &View) -> *mut u8 {
        self.buffer(view.buffer).wrapping_add(view.data_type.bytes(view.offset))
    }

    /// The address of the scratch of the kernel with this number.
    pub fn scratch(&self, kernel: usize) -> *mut u8 {
        self.workspace.wrapping_add(self.layout.scratch[kernel])
    }

    /// The element at a position in a view's buffer.
    ///
    /// # Safety
    /// The element must lie in the buffer, in host memory, and nobody may be writing it.
    #[inline]
    pub unsafe fn read(&self, view: &View, position: usize) -> Scalar {
        // SAFETY: the caller's promise is the one that this needs.
        unsafe { Scalar::load(view.data_type, self.buffer(view.buffer), position) }
    }

    /// Sets the element at a position in a view's buffer.
    ///
    /// # Safety
    /// The element must lie in the buffer, in host memory, and nobody may be using a byte that it touches.
    #[inline]
    pub unsafe fn write(&self, view: &View, position: usize, value: Scalar) {
        // SAFETY: the caller's promise is the one that this needs.
        unsafe { value.store(view.data_type, self.buffer(view.buffer), position) }
    }
}
