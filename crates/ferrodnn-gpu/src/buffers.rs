//! A program's buffers, and the scratch tensors that the planner adds to them.

use std::collections::HashMap;

use ferrodnn_ir::{BufferId, DataType, Loop, Precision, Primitive, Program, Role, Space, View, Workspace};

use crate::kernel::Address;
use crate::target::ACCESS_BYTES;

pub(crate) struct Buffers {
    program: Program,
    scratch_offsets: HashMap<BufferId, usize>,
    scratch_bytes: usize,
}

impl Buffers {
    pub fn new(program: &Program) -> Self {
        Self { program: program.with_kernels(Vec::new()), scratch_offsets: HashMap::new(), scratch_bytes: 0 }
    }

    /// A tensor that lives until the primitive in hand is done.
    pub fn scratch(&mut self, data_type: DataType, dims: &[usize], strides: &[usize]) -> View {
        let view = self.program.temporary("scratch", data_type, dims, strides);
        self.scratch_offsets.insert(view.buffer, self.scratch_bytes);
        self.scratch_bytes += data_type.bytes(view.span()).next_multiple_of(Workspace::ALIGNMENT);
        view
    }

    /// Ends a primitive, and says how many bytes its scratch tensors take.
    pub fn release_scratch(&mut self) -> usize {
        std::mem::take(&mut self.scratch_bytes)
    }

    pub fn address(&self, id: BufferId) -> Address {
        let buffer = self.program.buffer(id);
        match self.scratch_offsets.get(&id) {
            Some(&offset) => Address::Scratch(offset),
            None if buffer.role == Role::HostScalar => Address::Host(id, buffer.data_type.bytes(1)),
            None => Address::Device(id),
        }
    }

    /// Whether a view's buffer starts on a whole access of `count` elements.
    pub fn starts_aligned(&self, view: &View, count: usize) -> bool {
        let buffer = self.program.buffer(view.buffer);
        let needed = view.data_type.bytes(count).next_power_of_two().min(ACCESS_BYTES);
        count == 1 || (buffer.role != Role::HostScalar && (!buffer.role.is_external() || buffer.alignment >= needed))
    }

    /// Whether `count` neighbours along an axis, from any multiple of `count` on, can be moved in whole accesses.
    pub fn is_aligned(&self, view: &View, axis: usize, count: usize) -> bool {
        let unit = count.min(8 * ACCESS_BYTES / view.data_type.bits());
        let fits = |(other, (size, stride)): (usize, (usize, usize))| {
            size == 1 || if other == axis { stride == 1 } else { stride.is_multiple_of(unit) }
        };
        count == 1
            || (self.starts_aligned(view, count)
                && view.offset.is_multiple_of(unit)
                && view.axes().enumerate().all(fits))
    }

    /// The loop that was written in a space over these buffers.
    pub fn finish(&mut self, space: Space, precision: Precision) -> Loop {
        self.program.begin_node("", precision.data_type());
        self.program.push_loop(space);
        match self.program.kernels().last().map(|kernel| &kernel.primitive) {
            Some(Primitive::Loop(kernel)) => kernel.simplified(),
            _ => unreachable!("a loop was pushed"),
        }
    }
}
