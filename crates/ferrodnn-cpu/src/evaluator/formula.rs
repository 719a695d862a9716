//! Tensors that are read as floats, whether they are stored or computed.

use ferrodnn_ir::{Body, DataType, Kind, Op, Operand, Type, View};

use super::Output;
use crate::planner::Planner;

/// Code that gives a cell at each point of a space.
#[derive(Clone)]
pub(crate) struct Formula {
    pub dims: Vec<usize>,
    /// The strides of the tensor or, if it is computed, of the largest one that it is computed from.
    strides: Vec<usize>,
    is_variable: bool,
    pub(super) body: Body,
    pub(super) output: Output,
}

impl Formula {
    pub fn of(view: &View) -> Self {
        Self::computing(&view.dims, Body { ops: vec![Op::Load(view.broadcast(&view.dims))], ..Body::default() }, 0)
    }

    pub fn of_operand(operand: &Operand) -> Self {
        match &operand.prologue {
            Some(body) => Self::computing(&operand.view.dims, body.clone(), body.stores[0].value),
            None => Self::of(&operand.view),
        }
    }

    fn computing(dims: &[usize], mut body: Body, value: usize) -> Self {
        let value = if body.kind(value) == Kind::Float { value } else { body.cast(value, Type::F64) };
        let largest = body
            .ops
            .iter()
            .filter_map(|op| if let Op::Load(view) = op { Some(view) } else { None })
            .max_by_key(|view| view.distinct());
        let strides = largest.map_or_else(|| vec![0; dims.len()], |view| view.strides.clone());
        Self { dims: dims.to_vec(), strides, is_variable: false, body, output: Output::Port { value, port: 0 } }
    }

    /// Whether it reads tensors, only ones that the user has promised never change, and may be computed ahead.
    pub fn is_constant(&self, planner: &Planner) -> bool {
        let is_constant = |view: &View| planner.options.constants.contains_key(&view.buffer);
        !self.is_variable && self.body.loads().next().is_some() && self.body.loads().all(is_constant)
    }

    /// Keeps it from being packed ahead, for when data decides which parts are needed together.
    pub fn treat_as_variable(&mut self) {
        self.is_variable = true;
    }

    /// The operations that it takes beyond one load.
    pub fn operations(&self) -> usize {
        self.body.ops.len() - 1
    }

    /// The stride along the innermost of these axes that has several points.
    pub fn step(&self, axes: &[usize]) -> Option<usize> {
        axes.iter().rfind(|&&axis| self.dims[axis] > 1).map(|&axis| self.strides[axis])
    }

    /// The tensor, if it is a stored one of floats.
    pub fn as_view(&self) -> Option<&View> {
        if let [Op::Load(view)] = &self.body.ops[..] { Some(view) } else { None }
    }

    /// Whether the values are the same all along an axis.
    pub fn repeats_along(&self, axis: usize) -> bool {
        self.body.ops.iter().filter_map(Op::strides).all(|strides| strides[axis] == 0)
    }

    /// A stored bfloat16 tensor with each two neighbours along an axis in one cell, if their number is even.
    pub fn paired(&self, axis: usize) -> Option<Self> {
        let view = self.as_view().filter(|view| view.data_type == DataType::BFloat16 && view.dims[axis] % 2 == 0)?;
        if let Some(pairs) = as_pairs(view, axis) {
            return Some(Self::of(&pairs));
        }
        let [even, odd] = [0, 1].map(|start| view.sliced(axis, start, view.dims[axis] / 2, 2));
        let (dims, strides) = (even.dims.clone(), even.strides.clone());
        let body = Body { ops: vec![Op::Load(even), Op::Load(odd)], ..Body::default() };
        Some(Self { dims, strides, is_variable: false, body, output: Output::Pairs { low: 0, high: 1, port: 0 } })
    }
}

/// A bfloat16 tensor as one of `f32` bit patterns that each hold two neighbours along an axis, if that is how they lie.
pub(crate) fn as_pairs(view: &View, axis: usize) -> Option<View> {
    let halve = |(at, (size, stride)): (usize, (usize, usize))| match at == axis {
        true => (stride == 1 && size % 2 == 0).then_some((size / 2, 1)),
        false => (size == 1 || stride % 2 == 0).then_some((size, stride / 2)),
    };
    let axes: Vec<_> = view.axes().enumerate().map(halve).collect::<Option<_>>()?;
    let pairs = View { data_type: DataType::Float, offset: view.offset / 2, ..view.with_axes(axes) };
    (view.data_type == DataType::BFloat16 && view.offset.is_multiple_of(2)).then_some(pairs)
}
