//! Tensors that are read as floats, whether they are stored or computed.

use std::fmt::Debug;
use std::ops::Range;

use ferrodnn_ir::{Binary, Body, DataType, Op, Operand, Quantization, Scalar, Type, ValueId, View};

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
    /// Whether a cell is the bits of an integer value.
    is_word: bool,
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
        Self {
            dims: dims.to_vec(),
            strides,
            is_variable: false,
            body,
            value,
            neighbour: None,
            is_word: false,
            quantization: None,
        }
    }

    /// Lends out the task that gives its cells in port 0.
    pub(super) fn with_task<E: Cell, R>(&self, axes: &Axes, action: impl FnOnce(&Task) -> R) -> R {
        let mut body = self.body.clone();
        let output = match self.neighbour {
            Some(neighbour) => Output::Pair([self.value, neighbour], Port::full(0)),
            None if self.is_word => Output::Word(self.value, Port::full(0)),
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

    /// A stored tensor with `count` values along an axis in each cell, if they fill it. They are neighbours if none is left
    /// over. Otherwise they must be bytes, and tensors with as many along the axis are grouped alike.
    pub fn grouped(&self, axis: usize, count: usize) -> Option<Self> {
        let view =
            self.as_view().filter(|view| fills_cell(view, count) && (count == 4 || view.dims[axis] % count == 0))?;
        if let Some(cells) = as_cells(view, axis, count) {
            return Some(Self::of(&cells));
        }
        let (len, cells, mut body) = (view.dims[axis], view.dims[axis].div_ceil(count), Body::default());
        let members = Vec::from_iter((0..count).map(|member| match len % count {
            0 => body.push(Op::Load(view.sliced(axis, member, cells, count))),
            _ => padded_run(&mut body, view, axis, member * cells..(member + 1) * cells),
        }));
        let dims = body.loads().next()?.dims.clone();
        if let [low, high] = members[..] {
            return Some(Self { neighbour: Some(high), ..Self::computing(&dims, body, low) });
        }
        let word =
            members.into_iter().enumerate().fold(body.constant(Type::I64, Scalar::Int(0)), |word, (at, member)| {
                let weight = body.constant(Type::I64, Scalar::Int(1 << (8 * at)));
                // The last byte gives the word its sign.
                let byte = body.push(Op::Wrap(if at + 1 < count { DataType::Uint8 } else { DataType::Int8 }, member));
                let placed = body.push(Op::Binary(Binary::Mul, byte, weight));
                body.push(Op::Binary(Binary::Add, word, placed))
            });
        Some(Self { is_word: true, ..Self::computing(&dims, body, word) })
    }
}

/// A run of a tensor along an axis. If it passes the end it is moved back, and has zeros for the elements that it moves onto.
fn padded_run(body: &mut Body, view: &View, axis: usize, run: Range<usize>) -> ValueId {
    let excess = run.end.saturating_sub(view.dims[axis]);
    let value = body.push(Op::Load(view.sliced(axis, run.start - excess, run.len(), 1)));
    if excess == 0 {
        return value;
    }
    let index = body.push(Op::Index((0..view.dims.len()).map(|at| usize::from(at == axis && run.len() > 1)).collect()));
    let (first, zero) =
        (body.constant(Type::I64, Scalar::Int(excess as i64)), body.constant(body.type_of(value), Scalar::Int(0)));
    let is_padding = body.push(Op::Binary(Binary::Lt, index, first));
    body.push(Op::Select(is_padding, zero, value))
}

fn fills_cell(view: &View, count: usize) -> bool {
    matches!((view.data_type, count), (DataType::BFloat16, 2) | (DataType::Int8 | DataType::Uint8, 4))
}

/// A tensor of bfloat16 or of bytes as one of `f32` bit patterns that each hold `count` neighbours along an axis, if that is
/// how they lie.
pub(crate) fn as_cells(view: &View, axis: usize, count: usize) -> Option<View> {
    let shrink = |(at, (size, stride)): (usize, (usize, usize))| match at == axis {
        true => (stride == 1 && size % count == 0).then_some((size / count, 1)),
        false => (size == 1 || stride % count == 0).then_some((size, stride / count)),
    };
    let axes: Vec<_> = view.axes().enumerate().map(shrink).collect::<Option<_>>()?;
    let cells = View { data_type: DataType::Float, offset: view.offset / count, ..view.with_axes(axes) };
    (fills_cell(view, count) && view.offset.is_multiple_of(count)).then_some(cells)
}
