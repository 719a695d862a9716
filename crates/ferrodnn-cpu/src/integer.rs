//! Contractions of bytes, which are summed in `i32`.
//!
//! Lowering makes them exact by summing in floats that are wide enough. Where the microkernels for bytes apply, integers give
//! the same sums several times faster.

use ferrodnn_ir::{Body, Contraction, DataType, Direction, Form, Op, Operand, OperandPair, Type};

use crate::evaluator::as_cells;
use crate::isa::Isa;
use crate::kernels::Microkernel;

/// The most products of a signed and an unsigned byte whose sum is sure to fit.
const MOST_TERMS: usize = i32::MAX as usize / (128 * 255);
/// A group with fewer results would leave most lanes idle, which the kernels for narrow groups do not.
const LEAST_FEATURES: usize = 8;

/// The contraction with an epilogue that takes integer sums, if it can be run so.
pub(crate) fn narrowed(isa: Isa, contraction: &Contraction) -> Option<Contraction> {
    let suits = contraction.pairs.iter().all(|pair| takes(contraction, pair)) && !contraction.reduces();
    if !suits || Microkernel::<f32>::of_bytes(isa, true).is_none() {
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

pub(crate) fn takes_integers(epilogue: &Body) -> bool {
    epilogue.ops.iter().any(|op| matches!(op, Op::Accumulator(Type::I64, _)))
}

/// Whether a type holds every sum.
fn is_exact(contraction: &Contraction, own: Type) -> bool {
    own == Type::F64 || own == contraction.accumulator().into()
}

fn takes(contraction: &Contraction, pair: &OperandPair) -> bool {
    use DataType::{Int8, Uint8};
    let OperandPair { a: Operand { view: a, prologue: None }, b: Operand { view: b, prologue: None } } = pair else {
        return false;
    };
    let (first, types) = (&contraction.pairs[0], (a.data_type, b.data_type));
    let (run, terms, suits) = match &contraction.form {
        Form::Matmul => {
            let k = a.dims[a.dims.len() - 1];
            (k, k, matches!(types, (Int8 | Uint8, Int8) | (Int8, Uint8)))
        }
        Form::Convolution(convolution) if convolution.direction == Direction::Fprop => {
            let is_wide = convolution.groups == 1 || b.dims[0] / convolution.groups >= LEAST_FEATURES;
            (b.dims[1], b.dims[1..].iter().product(), is_wide && b.data_type == Int8 && as_cells(a, 1, 4).is_some())
        }
        _ => return false,
    };
    suits && run.is_multiple_of(4) && terms <= MOST_TERMS && types == (first.a.view.data_type, first.b.view.data_type)
}
