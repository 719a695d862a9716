//! Buffers, and the kernels that read and write them.

use crate::{Contraction, DataType, Form, Operand, OperandPair, Precision, Primitive, Scalar, Space, View};

/// Names a buffer of a [`Program`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub(crate) usize);

impl BufferId {
    /// The buffer's place in [`Program::buffers`].
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}

/// Who provides a buffer's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The caller fills it, on the device.
    Input,
    /// The caller provides one element in host memory, whatever the device.
    HostScalar,
    /// The caller provides it on the device, and kernels fill it.
    Output,
    /// It lives in the workspace, unless fusion does away with it.
    Temporary,
    /// A temporary whose elements all hold this value.
    Constant(Scalar),
}

impl Role {
    /// Whether the caller passes the buffer's address.
    pub fn is_external(self) -> bool {
        matches!(self, Self::Input | Self::HostScalar | Self::Output)
    }
}

/// An array of elements.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// What messages call it. This is the user's text.
    pub name: String,
    /// The type of its elements.
    pub data_type: DataType,
    /// The number of elements, gaps included.
    pub len: usize,
    /// Who provides the memory.
    pub role: Role,
    /// What the address of an external buffer is promised to be a multiple of.
    pub alignment: usize,
}

/// One step of a program.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What it computes.
    pub primitive: Primitive,
    /// The names of the graph nodes that it does some of the work of. This is the user's text.
    pub nodes: Vec<String>,
}

/// Kernels in an order in which they can run.
///
/// Several may each fill a part of one buffer, and a [`Scatter`](crate::Scatter) may then update it. No other kernel reads a
/// buffer before its last writer has run.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) kernels: Vec<Kernel>,
    /// The inputs whose memory an output takes, each with that.
    pub(crate) in_place: Vec<(BufferId, View)>,
    node: String,
    precision: Precision,
}

impl Program {
    /// Every buffer, whether or not a kernel uses it. Executables take addresses in this order.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// One buffer.
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    /// The kernels, in order.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The same buffers under other kernels, for passes that rewrite a program.
    pub fn with_kernels(&self, kernels: Vec<Kernel>) -> Self {
        Self { buffers: self.buffers.clone(), kernels, ..Self::default() }
    }

    /// Adds a buffer that the caller fills.
    pub fn input(&mut self, name: &str, data_type: DataType, dims: &[usize], strides: &[usize]) -> View {
        self.add_buffer(name, data_type, dims, strides, Role::Input)
    }

    /// Adds a buffer in which the caller gets a result.
    pub fn output(&mut self, name: &str, data_type: DataType, dims: &[usize], strides: &[usize]) -> View {
        self.add_buffer(name, data_type, dims, strides, Role::Output)
    }

    /// Adds an intermediate with exactly these strides; [`dense_strides`](crate::dense_strides) makes them from a hint.
    pub fn temporary(&mut self, name: &str, data_type: DataType, dims: &[usize], strides: &[usize]) -> View {
        self.add_buffer(name, data_type, dims, strides, Role::Temporary)
    }

    /// Adds one element that the caller passes in host memory, repeated to fill `dims`.
    pub fn host_scalar(&mut self, name: &str, data_type: DataType, dims: &[usize]) -> View {
        self.add_buffer(name, data_type, dims, &vec![0; dims.len()], Role::HostScalar)
    }

    /// Adds a value that is known now, repeated to fill `dims`. Loops take it as a literal.
    pub fn constant(&mut self, name: &str, data_type: DataType, dims: &[usize], value: Scalar) -> View {
        let value = value.rounded(data_type);
        let view = self.add_buffer(name, data_type, dims, &vec![0; dims.len()], Role::Constant(value));
        let space = Space::new(&[]);
        space.store(&view.with_axes([]), space.constant(value));
        let primitive = Primitive::Loop(space.finish(Precision::Single, |_| None));
        self.kernels.push(Kernel { primitive, nodes: vec![name.to_owned()] });
        view
    }

    /// Records the alignment, in bytes, that the caller promises for an external buffer. The default is 16.
    pub fn set_alignment(&mut self, id: BufferId, alignment: usize) {
        self.buffers[id.0].alignment = alignment;
    }

    fn add_buffer(&mut self, name: &str, data_type: DataType, dims: &[usize], strides: &[usize], role: Role) -> View {
        let buffer = BufferId(self.buffers.len());
        let view = View { buffer, data_type, offset: 0, dims: dims.to_vec(), strides: strides.to_vec() };
        self.buffers.push(Buffer { name: name.to_owned(), data_type, len: view.span(), role, alignment: 16 });
        view
    }

    /// Says which graph node the kernels that follow belong to, and the least type that they compute in.
    pub fn begin_node(&mut self, name: &str, compute_type: DataType) {
        self.node = name.to_owned();
        self.precision = Precision::holding(compute_type);
    }

    /// The precision in which the current node should work on these tensors.
    pub fn precision<'a>(&self, views: impl IntoIterator<Item = &'a View>) -> Precision {
        views.into_iter().map(|view| Precision::holding(view.data_type)).fold(self.precision, Precision::max)
    }

    /// Appends a kernel.
    pub fn push(&mut self, primitive: Primitive) {
        self.kernels.push(Kernel { primitive, nodes: vec![self.node.clone()] });
    }

    /// Appends the maps and reductions written in `space`.
    pub fn push_loop(&mut self, space: Space) {
        let constant =
            |view: &View| if let Role::Constant(value) = self.buffer(view.buffer).role { Some(value) } else { None };
        let kernel = space.finish(self.precision, constant);
        self.push(Primitive::Loop(kernel));
    }

    /// Appends `output = a × b`, in the sense that `form` gives. For integers it is exact, and wraps at 64 bits.
    pub fn push_contraction(&mut self, form: Form, a: &View, b: &View, output: &View) {
        if a.data_type.is_float() || b.data_type.is_float() {
            self.push_float_contraction(form, [a, b], output, self.precision([a, b, output]));
        } else {
            crate::integer_contraction::push(self, &form, [a, b], output);
        }
    }

    /// The same with sums in floats, whatever the operands.
    pub(crate) fn push_float_contraction(&mut self, form: Form, [a, b]: [&View; 2], output: &View, sums: Precision) {
        let product = OperandPair { a: Operand::stored(a), b: Operand::stored(b) };
        self.push(Primitive::Contraction(Contraction::new(form, product, output, sums)));
    }

    /// Appends a matrix product. On a batch axis, a smaller operand repeats each of its matrices consecutively.
    pub fn push_matmul(&mut self, a: &View, b: &View, c: &View) {
        let batch_rank = c.dims.len() - 2;
        let mut views = [a, b, c].map(|view| view.with_axes([]));
        for (split, view) in views.iter_mut().zip([a, b, c]) {
            let mut axes = Vec::new();
            for (axis, (size, stride)) in view.axes().enumerate() {
                let (distinct, full) = (a.dims[axis].min(b.dims[axis]), c.dims[axis]);
                if axis >= batch_rank {
                    axes.push((size, stride));
                } else if distinct == 1 || distinct == full {
                    axes.push((full, if size == 1 { 0 } else { stride }));
                } else {
                    // Two axes, of which the smaller operand ignores the inner one.
                    let repeats = full / distinct;
                    let (outer, inner) = if size == full { (stride * repeats, stride) } else { (stride, 0) };
                    axes.extend([(distinct, outer), (repeats, inner)]);
                }
            }
            *split = view.with_axes(axes);
        }
        let [a, b, c] = &views;
        self.push_contraction(Form::Matmul, a, b, c);
    }

    /// Appends `to = from`, with broadcasting and conversion.
    pub fn push_copy(&mut self, from: &View, to: &View) {
        let space = Space::new(&to.dims);
        space.store(to, space.load(from));
        self.push_loop(space);
    }
}
