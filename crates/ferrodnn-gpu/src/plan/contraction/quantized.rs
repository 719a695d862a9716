//! GEMMs whose operands are dequantized on the way in.

use ferrodnn_ir::{Binary, Body, Contraction, DataType, Loop, MiniFloat, Op, Operand, OperandPair, dense_strides};

use super::direct;
use crate::body::Elementwise;
use crate::plan::gemm::epilogue::epilogue_of;
use crate::plan::gemm::matmul::{Gemm, matmul_index_map};
use crate::plan::gemm::portable::{PortableGemm, narrow_elements};
use crate::plan::gemm::{skinny, weights};
use crate::plan::planner::Planner;
use crate::plan::{hopper, loops};

/// With no more lines than this on the other side, an operand is used about once, so reading it is the whole cost.
const FEW_LINES: usize = 64;

/// A prologue is taken if it widens a tensor of at most 8 bits.
pub(super) fn accepts(pair: &OperandPair) -> bool {
    let widens = |body: &Body| narrow_elements(body).is_some() && !body.ops.iter().any(|op| matches!(op, Op::Index(_)));
    [&pair.a, &pair.b].iter().all(|operand| operand.prologue.as_ref().is_none_or(widens))
}

pub(super) fn applies(contraction: &Contraction) -> bool {
    contraction.operands().any(|operand| operand.prologue.is_some())
}

pub(super) fn plan(planner: &mut Planner, contraction: &Contraction) {
    let (OperandPair { a, b }, epilogue) = (&contraction.pairs[0], epilogue_of(contraction));
    let mut operands = [a, b].map(narrowed);
    let [rows, columns] = [2, 1].map(|from_end| contraction.dims[contraction.dims.len() - from_end]);
    let element =
        planner.target.operand_type(operands.iter().map(|operand| operand.view.data_type), epilogue.body.precision());
    if let Some((matmul, decoding)) = streamed(planner, &operands, &epilogue, element) {
        return skinny::plan(planner, &matmul, Some(&decoding));
    }
    let is_used_once = |(operand, lines): (&Operand, usize)| operand.prologue.is_some() && lines <= FEW_LINES;
    if planner.is_frugal || !hopper::takes(planner, element) || operands.iter().zip([columns, rows]).any(is_used_once) {
        return PortableGemm::new(operands, matmul_index_map(&a.view.dims, &contraction.dims), &epilogue).plan(planner);
    }
    operands.iter_mut().for_each(|operand| materialize(planner, operand, element));
    let [a, b] = operands.map(|operand| operand.view);
    direct::plan_matmul(planner, &Gemm { a, b: vec![b], epilogue }.simplified());
}

/// The GEMM on the right operand's codes, and what decodes those, if the kernel for a few rows takes them.
fn streamed(
    planner: &Planner,
    [a, b]: &[Operand; 2],
    epilogue: &Elementwise,
    element: DataType,
) -> Option<(Gemm, Body)> {
    let prologue = b.prologue.as_ref().filter(|_| a.prologue.is_none() && a.view.data_type == element)?;
    let codes = narrow_elements(prologue)?;
    let matmul = Gemm { a: a.view.clone(), b: vec![codes.clone()], epilogue: epilogue.clone() }.simplified();
    let decoding = weights::decoding(prologue, codes, element).filter(|_| skinny::applies(planner, &matmul))?;
    Some((matmul, decoding))
}

/// The operand in bf16, if that holds every element times its scale exactly.
fn narrowed(operand: &Operand) -> Operand {
    let is_exact = |body: &Body| {
        let bits = body.propagate(|op, bits: &[usize]| match *op {
            Op::Load(ref view) | Op::LoadBlock(ref view, _) => significant_bits(view.data_type),
            Op::Binary(Binary::Mul, x, y) if bits[x] == 1 || bits[y] == 1 => bits[x].max(bits[y]),
            Op::Binary(Binary::Mul, x, y) => (bits[x] + bits[y]).min(64),
            Op::Cast(ferrodnn_ir::Type::F32, x) => bits[x],
            _ => 64,
        });
        bits[body.stores[0].value] <= significant_bits(DataType::BFloat16)
    };
    let mut operand = operand.clone();
    if operand.view.data_type == DataType::Float && operand.prologue.as_ref().is_some_and(is_exact) {
        operand.view.data_type = DataType::BFloat16;
    }
    operand
}

fn significant_bits(data_type: DataType) -> usize {
    MiniFloat::of(data_type).map_or(data_type.bits(), |format| format.mantissa_bits as usize + 1)
}

/// Runs the prologue into scratch, once for each distinct matrix.
fn materialize(planner: &mut Planner, operand: &mut Operand, element: DataType) {
    let Some(body) = operand.prologue.take() else { return };
    let (full, nesting) =
        (operand.view.dims.clone(), narrow_elements(&body).expect("the prologue was accepted").strides.clone());
    let moves = |axis: usize| axis + 2 >= full.len() || body.loads().any(|view| view.strides[axis] != 0);
    let dims: Vec<_> = (0..full.len()).map(|axis| if moves(axis) { full[axis] } else { 1 }).collect();
    let nesting: Vec<_> = nesting.iter().map(|stride| stride.wrapping_sub(1)).collect();
    let stored = planner.buffers.scratch(element, &dims, &dense_strides(&dims, &nesting));
    let same = |per_axis: &[usize]| Some(per_axis.to_vec());
    let mut body = body.reindexed(&dims, same, same).expect("nothing is translated");
    body.stores[0].view = stored.broadcast(&dims);
    loops::plan(planner, &Loop { reduced: vec![false; dims.len()], dims, body }.simplified());
    operand.view = stored.broadcast(&full);
}
