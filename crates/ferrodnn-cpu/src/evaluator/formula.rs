//! Tensors that are read as floats, whether they are stored or computed.

use std::fmt::Debug;

use ferrodnn_ir::{Body, DataType, Op, Operand, Quantization, Type, ValueId, View};

use super::{Axes, Output, Pace, Port, Task};
use crate::planner::Planner;
use crate::scratch::Packed;
use crate::simd::Cell;

/// Code that gives a cell at each point of a space.
#[derive(Clone, PartialEq)]
pub(crate) struct Formula {
    pub dims: Vec<usize>,
    /// The strides of the tensor or, if it is computed, of the largest one that it is computed from.
    strides: Vec<usize>,
    is_variable: bool,
    body: Body,
    value: ValueId,
    /// The value that shares a cell with it.
    neighbour: Option<ValueId>,
    quantization: Option<Quantization>,
}

impl Formula {
    pub fn of(view: &View) -> Self {
        Self::computing(&view.dims, Body { ops: vec![Op::Load(view.broadcast(&view.dims))], ..Body::default() }, 0)
    }

    pub fn of_operand(operand: &Operand) -> Self {
        let formula = match &operand.prologue {
            Some(body) => Self::computing(&operand.view.dims, body.clone(), body.stores[0].value),
            None => Self::of(&operand.view),
        };
        Self { quantization: operand.quantization(), ..formula }
    }

    pub fn quantization(&self) -> Option<&Quantization> {
        self.quantization.as_ref()
    }

    /// One of the values that its [quantization](Self::quantization) names.
    pub fn part(&self, value: ValueId) -> Self {
        Self::computing(&self.dims, self.body.clone(), value)
    }

    fn computing(dims: &[usize], body: Body, value: ValueId) -> Self {
        let largest = body
            .ops
            .iter()
            .filter_map(|op| if let Op::Load(view) = op { Some(view) } else { None })
            .max_by_key(|view| view.distinct());
        let strides = largest.map_or_else(|| vec![0; dims.len()], |view| view.strides.clone());
        Self { dims: dims.to_vec(), strides, is_variable: false, body, value, neighbour: None, quantization: None }
    }

    /// Lends out the task that gives its cells in port 0.
    pub(super) fn with_task<E: Cell, R>(&self, axes: &Axes, action: impl FnOnce(&Task) -> R) -> R {
        let mut body = self.body.clone();
        let output = match self.neighbour {
            Some(neighbour) => Output::Pair([self.value, neighbour], Port::full(0)),
            None => Output::Copy(body.cast(self.value, Type::of(E::TYPE)), Port::full(0)),
        };
        action(&Task { outputs: vec![output], ..Task::new(&self.dims, axes, &body, Pace::Arithmetic) })
    }

    /// Whether it reads tensors, only ones that the user has promised never change, and may be computed ahead.
    pub fn is_constant(&self, planner: &Planner) -> bool {
        !self.is_variable
            && self.body.loads().next().is_some()
            && self.body.loads().all(|view| planner.is_constant(view))
    }

    /// An array of `len` cells for a constant formula's values, which plans share if their `layout` is the same.
    pub fn pack<E: Cell>(&self, planner: &mut Planner, layout: impl Debug, len: usize) -> Packed<E> {
        let mut body = Body { ops: self.body.ops.clone(), stores: Vec::new() };
        let sources = body.views_mut().map(|view| std::mem::take(&mut view.buffer)).collect();
        planner.pack(sources, (body.ops, &self.dims, self.value, self.neighbour, layout), len)
    }

    /// Keeps it from being packed ahead, for when data decides which parts are needed together.
    pub fn treat_as_variable(&mut self) {
        self.is_variable = true;
    }

    /// The cycles, per cell, of computing it in tiles with these rows and columns. A stored tensor takes none.
    pub fn computing_cost(&self, planner: &Planner, cols: &[usize], rows: &[usize]) -> f64 {
        if self.as_view().is_some() {
            return 0.0;
        }
        let axes = Axes::new([], rows.iter().copied(), cols.iter().copied());
        let [_, rows, cols] = axes.sizes(&self.dims);
        self.with_task::<f32, _>(&axes, |task| task.cycles(planner, [rows, cols])) / (rows * cols) as f64
    }

    /// The stride along the innermost of these axes that has several points.
    pub fn step(&self, axes: &[usize]) -> Option<usize> {
        axes.iter().rfind(|&&axis| self.dims[axis] > 1).map(|&axis| self.strides[axis])
    }

    /// The tensor, if it is a stored one.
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
        Some(Self { dims, strides, is_variable: false, body, value: 0, neighbour: Some(1), quantization: None })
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
