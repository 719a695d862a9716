//! Matrix products whose factors are dequantized on the way in.

use ferrodnn_ir::{
    Binary, Body, Contraction, DataType, Loop, MiniFloat, Op, Operand, OperandPair, View, dense_strides,
};

use super::{Matmul, epilogue_of, matmul, portable};
use crate::plan::{Planner, hopper, loops};

/// With no more lines than this on the other side, a factor is used about once, so reading it is the whole cost.
const FEW_LINES: usize = 64;

/// A prologue is taken if it widens a tensor of at most 8 bits.
pub(super) fn accepts(product: &OperandPair) -> bool {
    let widens = |body: &Body| elements(body).is_some() && !body.ops.iter().any(|op| matches!(op, Op::Index(_)));
    [&product.a, &product.b].iter().all(|factor| factor.prologue.as_ref().is_none_or(widens))
}

pub(super) fn applies(contraction: &Contraction) -> bool {
    contraction.operands().any(|factor| factor.prologue.is_some())
}

/// The narrow tensor that a prologue reads an element of at each point of a matrix.
pub(super) fn elements(body: &Body) -> Option<&View> {
    let is_whole = |view: &View| view.axes().rev().take(2).all(|(size, stride)| size == 1 || stride != 0);
    body.ops.iter().find_map(|op| match op {
        Op::Load(view) if view.data_type.bits() <= 8 && is_whole(view) => Some(view),
        _ => None,
    })
}

pub(super) fn plan(planner: &mut Planner, contraction: &Contraction) {
    let (OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    let mut factors = [a, b].map(narrowed);
    let [rows, columns] = [2, 1].map(|from_end| contraction.dims[contraction.dims.len() - from_end]);
    let element =
        planner.target.product_type(factors.iter().map(|factor| factor.view.data_type), epilogue.body.precision());
    let is_used_once = |(factor, lines): (&Operand, usize)| factor.prologue.is_some() && lines <= FEW_LINES;
    if planner.is_frugal || !hopper::takes(planner, element) || factors.iter().zip([columns, rows]).any(is_used_once) {
        return portable::Product::new(factors, matmul::digits(&a.view.dims, &contraction.dims), &epilogue)
            .plan(planner);
    }
    factors.iter_mut().for_each(|factor| materialize(planner, factor, element));
    let [a, b] = factors.map(|factor| factor.view);
    Matmul { a, b: vec![b], epilogue }.simplified().plan(planner);
}

/// The factor in bf16, if that holds every product of an element and its scale exactly.
fn narrowed(factor: &Operand) -> Operand {
    let is_exact = |body: &Body| {
        let digits = body.propagate(|op, digits: &[usize]| match *op {
            Op::Load(ref view) | Op::LoadBlock(ref view, _) => significant_bits(view.data_type),
            Op::Binary(Binary::Mul, x, y) if digits[x] == 1 || digits[y] == 1 => digits[x].max(digits[y]),
            Op::Binary(Binary::Mul, x, y) => (digits[x] + digits[y]).min(64),
            Op::Cast(ferrodnn_ir::Type::F32, x) => digits[x],
            _ => 64,
        });
        digits[body.stores[0].value] <= significant_bits(DataType::BFloat16)
    };
    let mut factor = factor.clone();
    if factor.view.data_type == DataType::Float && factor.prologue.as_ref().is_some_and(is_exact) {
        factor.view.data_type = DataType::BFloat16;
    }
    factor
}

fn significant_bits(data_type: DataType) -> usize {
    MiniFloat::of(data_type).map_or(data_type.bits(), |format| format.mantissa_bits as usize + 1)
}

/// Runs the prologue into scratch, once for each distinct matrix.
fn materialize(planner: &mut Planner, factor: &mut Operand, element: DataType) {
    let Some(body) = factor.prologue.take() else { return };
    let (full, nesting) =
        (factor.view.dims.clone(), elements(&body).expect("the prologue was accepted").strides.clone());
    let moves = |axis: usize| axis + 2 >= full.len() || body.loads().any(|view| view.strides[axis] != 0);
    let dims: Vec<_> = (0..full.len()).map(|axis| if moves(axis) { full[axis] } else { 1 }).collect();
    let nesting: Vec<_> = nesting.iter().map(|stride| stride.wrapping_sub(1)).collect();
    let stored = planner.buffers.scratch(element, &dims, &dense_strides(&dims, &nesting));
    let same = |per_axis: &[usize]| Some(per_axis.to_vec());
    let mut body = body.reindexed(&dims, same, same).expect("nothing is translated");
    body.stores[0].view = stored.broadcast(&dims);
    loops::plan(planner, &Loop { reduced: vec![false; dims.len()], dims, body }.simplified());
    factor.view = stored.broadcast(&full);
}
