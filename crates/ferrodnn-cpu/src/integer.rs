//! Contractions of bytes, which are summed in `i32`.
//!
//! Lowering makes them exact by summing in floats that are wide enough. Where the microkernels for bytes apply, integers give
//! the same sums several times faster.

use ferrodnn_ir::{Body, Contraction, DataType, Direction, Form, Op, Operand, OperandPair, Type, View};

use crate::evaluator::as_cells;
use crate::isa::Features;
use crate::kernels::Microkernel;
use crate::simd::CellFormat;

/// A group with fewer results would leave most lanes idle, which the kernels for narrow groups do not.
const LEAST_FEATURES: usize = 8;

/// The contraction with an epilogue that takes integer sums, if it can be run so.
pub(crate) fn narrowed(features: Features, contraction: &Contraction) -> Option<Contraction> {
    let suits = contraction.pairs.iter().all(|pair| takes(contraction, pair)) && !contraction.reduces();
    let OperandPair { a, b } = &contraction.pairs[0];
    if !suits || Microkernel::<f32>::packing(features, format_of([&a.view, &b.view])).is_none() {
        return None;
    }
    let mut epilogue = contraction.epilogue.rewritten(|body, op| match op {
        Op::Accumulator(own, number) => {
            let sum = body.push(Op::Accumulator(Type::I64, number));
            body.cast(sum, own)
        }
        // The float held the sum exactly.
        Op::Cast(to, x) => match body.ops[x] {
            Op::Cast(_, sum)
                if matches!(body.ops[sum], Op::Accumulator(..))
                    && to != Type::Bool
                    && is_exact(contraction, body.type_of(x)) =>
            {
                body.cast(sum, to)
            }
            _ => body.push(op),
        },
        _ => body.push(op),
    });
    epilogue.prune();
    takes_integers(&epilogue).then(|| Contraction { epilogue, ..contraction.clone() })
}

/// The cells of an A and a B of bytes.
pub(crate) fn format_of(operands: [&View; 2]) -> CellFormat {
    CellFormat::Quads { are_signed: operands.map(|view| view.data_type == DataType::Int8) }
}

/// The most products of an A and a B whose sum an `i32` is sure to hold, if they are of bytes.
pub(crate) fn most_terms([a, b]: [&View; 2]) -> Option<usize> {
    Some(i32::MAX as usize / (byte_bound(a)? * byte_bound(b)?))
}

pub(crate) fn takes_integers(epilogue: &Body) -> bool {
    epilogue.ops.iter().any(|op| matches!(op, Op::Accumulator(Type::I64, _)))
}

/// Whether a type holds every sum.
fn is_exact(contraction: &Contraction, own: Type) -> bool {
    own == Type::F64 || own == contraction.accumulator().into()
}

fn takes(contraction: &Contraction, pair: &OperandPair) -> bool {
    let OperandPair { a: Operand { view: a, prologue: None }, b: Operand { view: b, prologue: None } } = pair else {
        return false;
    };
    let Some(most_terms) = most_terms([a, b]) else { return false };
    let (terms, suits) = match &contraction.form {
        Form::Matmul => (a.dims[a.dims.len() - 1], a.dims[a.dims.len() - 1] >= 4),
        Form::Convolution(convolution) if convolution.direction == Direction::Fprop => {
            let is_wide = convolution.groups == 1 || b.dims[0] / convolution.groups >= LEAST_FEATURES;
            (b.dims[1..].iter().product(), is_wide && b.dims[1].is_multiple_of(4) && as_cells(a, 1, 4).is_some())
        }
        _ => return false,
    };
    let first = &contraction.pairs[0];
    let is_like_first = (a.data_type, b.data_type) == (first.a.view.data_type, first.b.view.data_type);
    suits && terms <= most_terms && is_like_first
}

/// The greatest magnitude in a tensor, if it is of bytes.
fn byte_bound(view: &View) -> Option<usize> {
    match view.data_type {
        DataType::Int8 => Some(128),
        DataType::Uint8 => Some(255),
        _ => None,
    }
}
