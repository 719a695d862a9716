//! One operation as a C++ expression.

use ferrodnn_ir::{Binary, Body, Kind, Op, Precision, Reduction, Scalar, Type, Unary, ValueId};

use crate::kernel::FieldValue;

pub(crate) fn real_type(precision: Precision) -> &'static str {
    match precision {
        Precision::Single => "float",
        Precision::Double => "double",
    }
}

pub(super) fn value_type(own: Type) -> &'static str {
    match own {
        Type::Bool => "bool",
        Type::I64 => "i64",
        Type::F32 => "float",
        Type::F64 => "double",
    }
}

/// Literals are fields, because some follow from sizes, and an instruction reads a field as cheaply as a literal.
pub(super) fn constant(own: Type, constant: Scalar) -> FieldValue {
    match own {
        Type::Bool | Type::I64 => FieldValue::Long(constant.as_i64()),
        Type::F32 => FieldValue::Float(constant.as_f64() as f32),
        Type::F64 => FieldValue::Double(constant.as_f64()),
    }
}

/// The values that need full accuracy, and the same bits wherever they are computed. The others only reach 16-bit
/// floats, by steps that do not magnify a last bit.
pub(super) fn exact_values(body: &Body) -> Vec<bool> {
    let is_step = |op: &&Op| match op {
        Op::Unary(function, _) => matches!(function, Unary::Ceil | Unary::Floor | Unary::Round),
        Op::Binary(function, ..) => function.compares() || matches!(function, Binary::Rem | Binary::Pow),
        Op::Round(data_type, _) => data_type.bits() != 16,
        _ => matches!(op, Op::Cast(..) | Op::RoundUp(..) | Op::Reduce(Reduction::Min | Reduction::Max, _)),
    };
    let stored = body.stores.iter().filter(|store| store.view.data_type.bits() != 16).map(|store| store.value);
    let stepped = body.ops.iter().filter(is_step).flat_map(Op::operands);
    let doubles = (0..body.ops.len()).filter(|&value| body.type_of(value) == Type::F64);
    body.needs(stored.chain(stepped).chain(doubles), |_| false)
}

/// Whether all that reads a value adds it to a literal, as GELU does with its `erf`. Its error may then be absolute.
pub(super) fn is_only_a_term(body: &Body, value: ValueId) -> bool {
    let is_offset = |x: ValueId| matches!(body.ops[x], Op::Constant(_, number) if number.as_f64().abs() >= 0.5);
    let adds_it = |op: &Op| match *op {
        Op::Binary(Binary::Add, x, y) => is_offset(x) || is_offset(y),
        Op::MulAdd(x, y, term) => is_offset(term) && (x == term || y == term),
        _ => false,
    };
    body.stores.iter().all(|store| store.value != value)
        && body.ops.iter().filter(|op| op.operands().any(|x| x == value)).all(adds_it)
}

pub(super) fn unary(function: Unary, kind: Kind, exact: bool) -> &'static str {
    match function {
        Unary::Neg if kind == Kind::Int => "wrapping_neg",
        Unary::Abs if kind == Kind::Int => "wrapping_abs",
        Unary::Exp if !exact => "approximate_exp",
        Unary::Sigmoid if !exact => "approximate_sigmoid",
        Unary::Erf if !exact => "approximate_erf",
        Unary::Not => "!",
        Unary::Neg => "-",
        Unary::Abs => "fabs",
        Unary::Ceil => "ceil",
        Unary::Floor => "floor",
        Unary::Round => "rint",
        Unary::Sqrt => "sqrt",
        Unary::Rsqrt => "rsqrt",
        Unary::Exp => "exp",
        Unary::Exp2 => "exp2",
        Unary::ExpM1 => "expm1",
        Unary::Log => "log",
        Unary::Log1p => "log1p",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Tan => "tan",
        Unary::Tanh => "tanh",
        Unary::Sigmoid => "sigmoid",
        Unary::Erf => "erf",
    }
}

pub(super) fn binary(function: Binary, operands: Kind, exact: bool, x: ValueId, y: ValueId) -> String {
    let call = |name| format!("{name}(v{x}, v{y})");
    let infix = |operator| format!("v{x} {operator} v{y}");
    match (function, operands) {
        (Binary::Add, Kind::Int) => call("wrapping_add"),
        (Binary::Sub, Kind::Int) => call("wrapping_sub"),
        (Binary::Mul, Kind::Int) => call("wrapping_mul"),
        (Binary::Div, Kind::Int) => call("wrapping_div"),
        (Binary::Pow, Kind::Int) => call("wrapping_pow"),
        (Binary::Div, _) if !exact => call("approximate_divide"),
        (Binary::Mul, _) if exact => call("rounded_product"),
        (Binary::Rem, _) => call("fmod"),
        (Binary::Pow, _) => call("pow"),
        (Binary::ShiftLeft, _) => call("shift_left"),
        (Binary::ShiftRight, _) => call("shift_right"),
        (Binary::BitAnd, _) => infix("&"),
        (Binary::BitOr, _) => infix("|"),
        (Binary::BitXor, _) => infix("^"),
        (Binary::Min, _) => call("minimum"),
        (Binary::Max, _) => call("maximum"),
        (Binary::Add, _) => infix("+"),
        (Binary::Sub, _) => infix("-"),
        (Binary::Mul, _) => infix("*"),
        (Binary::Div, _) => infix("/"),
        (Binary::Eq, _) => infix("=="),
        (Binary::Ne, _) => infix("!="),
        (Binary::Lt, _) => infix("<"),
        (Binary::Le, _) => infix("<="),
        (Binary::And, _) => infix("&&"),
        (Binary::Or, _) => infix("||"),
    }
}

/// Roughly, those that a thread issues for one point. It computes every value, even one that its neighbours have too.
pub(crate) fn instructions(body: &Body) -> f64 {
    let instructions = body.ops.iter().enumerate().map(|(value, op)| {
        let own = match op {
            Op::Constant(..) | Op::Accumulator(..) => 0.0,
            Op::Unary(Unary::Not | Unary::Neg | Unary::Abs | Unary::Ceil | Unary::Floor | Unary::Round, _) => 1.0,
            Op::Unary(..) | Op::Binary(Binary::Div, ..) => 8.0,
            Op::Gather { .. } => 4.0,
            Op::Uniform(..) | Op::Binary(Binary::Rem | Binary::Pow, ..) => 32.0,
            _ => 1.0,
        };
        if matches!(body.type_of(value), Type::I64 | Type::F64) { 2.0 * own } else { own }
    });
    instructions.sum()
}
