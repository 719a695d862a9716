//! How `gemm/weights.cuh` decodes the right operand of a GEMM of a few rows.

use ferrodnn_ir::{Binary, Body, DataType, Op, Type, ValueId, View};

use super::matmul::Gemm;
use crate::body::Vectorized;
use crate::kernel::{KernelBuilder, codec};
use crate::plan::planner::Planner;
use crate::target::ACCESS_BYTES;

/// The elements of one load.
pub(super) fn run(view: &View) -> usize {
    8 * ACCESS_BYTES / view.data_type.bits()
}

/// A prologue as `gemm/weights.cuh` takes it: over K and the columns, with a code for its accumulator. There is none
/// unless its other loads are the same for all batches, and for all the codes of one load.
pub(in crate::plan) fn decoding(prologue: &Body, codes: &View, element: DataType) -> Option<Body> {
    let row = codes.dims.len() - 2;
    let mut body = prologue.rewritten(|body, op| match op {
        Op::Cast(Type::F32, x) if body.ops[x] == Op::Load(codes.clone()) => body.push(Op::Accumulator(Type::F32, 0)),
        _ => body.push(op),
    });
    // The template rounds.
    if let Op::Round(data_type, x) = body.ops[body.stores[0].value]
        && data_type == element
    {
        body.stores[0].value = x;
    }
    body.prune();
    let is_steady = |op: &Op| {
        let spans_run = matches!(op, Op::LoadBlock(_, block) if block[row].is_multiple_of(run(codes)));
        op.strides().is_none_or(|strides| strides[..row].iter().all(|&it| it == 0) && (strides[row] == 0 || spans_run))
    };
    let of_matrix = |per_axis: &[usize]| Some(per_axis[row..].to_vec());
    body.ops.iter().all(is_steady).then(|| body.reindexed(&codes.dims[row..], of_matrix, of_matrix))?
}

pub(super) fn define_weights(planner: &Planner, kernel: &mut KernelBuilder, matmul: &Gemm, prologue: Option<&Body>) {
    let (stored, element) = (matmul.b[0].data_type, matmul.a.data_type);
    let parts = prologue.filter(|_| stored == DataType::Int4).and_then(|body| scale_and_offset(body, element));
    kernel
        .alias("Stored", codec(stored))
        .constant("DEQUANTIZES", prologue.is_some())
        .constant("IN_PAIRS", parts.is_some());
    let Some(body) = prologue else {
        kernel.code("struct Prologue { struct Operands {}; };\n");
        return;
    };
    Vectorized::new(body, 0, 1, &planner.buffers).prefixed("b").define_formula(kernel, "Formula");
    // Adding negative zero changes nothing.
    let bits = |value: Option<ValueId>| value.map_or("0x8000".into(), |value| format!("operands.v{value}.code(0)"));
    let getter = |name: &str, value| {
        format!("  static DEVICE u32 {name}(const Operands& operands) {{ return {}; }}\n", bits(value))
    };
    let getters = parts.map(|(scale, offset)| getter("scale", Some(scale)) + &getter("offset", offset));
    kernel.code(&format!("struct Prologue : Formula {{\n{}}};\n", getters.unwrap_or_default()));
}

/// The loads of a prologue that is just `code × scale + offset`, if they have the elements' type.
fn scale_and_offset(body: &Body, element: DataType) -> Option<(ValueId, Option<ValueId>)> {
    let is_load = |&value: &ValueId| body.ops[value].view().is_some_and(|view| view.data_type == element);
    let beside = |[x, y]: [ValueId; 2], is_other: &dyn Fn(ValueId) -> bool| {
        [(x, y), (y, x)].into_iter().find(|(own, other)| is_load(own) && is_other(*other))
    };
    let scale_among = |factors| Some(beside(factors, &|value| matches!(body.ops[value], Op::Accumulator(..)))?.0);
    let scale_of =
        |value: ValueId| if let Op::Binary(Binary::Mul, x, y) = body.ops[value] { scale_among([x, y]) } else { None };
    match body.ops[body.stores[0].value] {
        Op::MulAdd(x, y, offset) if is_load(&offset) => Some((scale_among([x, y])?, Some(offset))),
        Op::Binary(Binary::Add, x, y) => {
            let (offset, product) = beside([x, y], &|value| scale_of(value).is_some())?;
            Some((scale_of(product)?, Some(offset)))
        }
        _ => Some((scale_of(body.stores[0].value)?, None)),
    }
}
