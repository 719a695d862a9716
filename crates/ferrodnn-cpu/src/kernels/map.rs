//! Scalar functions, applied to whole tiles.
//!
//! Booleans are the cells 0 and 1. Integers are held by value in `f32` cells, and as the bits of an `i64` in `f64` cells.

use ferrodnn_ir::{Binary, DataType, Kind, Scalar, Type, Unary, uniform};

use super::{Action, Chain, Link, Then, chain, narrow, vectorized};
use crate::simd::{Cell, MOST_LANES, Simd, Vector};
use crate::tile::{Broadcast, Extent, Tile};

impl<E: Cell> Broadcast<E> {
    /// A row, from which `step × column` finds a vector. A repeated column is first spread over `spare`.
    #[inline(always)]
    pub(super) unsafe fn row<S: Simd<Cell = E>>(self, s: S, row: usize, spare: &mut [E; MOST_LANES]) -> *const E {
        if self.step == 1 {
            return self.start.wrapping_add(row * self.pitch);
        }
        // SAFETY: the caller vouches for the row, and `spare` has room for any vector.
        unsafe { s.store(spare.as_mut_ptr(), s.splat(self.cell(row, 0))) };
        spare.as_ptr()
    }
}

/// What [`Kernels::map`](super::Kernels::map) computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Copy,
    Unary(Unary, Kind),
    Binary(Binary, Kind),
    /// `a × b + c`.
    MulAdd,
    Select,
    Cast {
        from: Kind,
        to: Type,
    },
    Round(DataType),
    RoundUp(DataType),
    Wrap(DataType),
    Uniform,
    /// The upper halves of two `f32` cells in one, the first lower.
    Pair,
}

impl Function {
    /// The operand that a chain's accumulator must hold, which is number `held` where that will do, and the link that
    /// turns it into the result. `None` if the function goes cell by cell.
    /// Operands that the link ignores are given as `spare`.
    pub fn as_link<E: Cell>(self, [a, b, c]: [usize; 3], held: usize, spare: usize) -> Option<(usize, Link)> {
        let holds_bits = |kind| E::IS_DOUBLE && kind == Kind::Int;
        let (first, action, operands) = match self {
            Self::Unary(_, kind) | Self::Binary(_, kind) if holds_bits(kind) => return None,
            Self::Cast { from, to } if holds_bits(from) || holds_bits(to.kind()) => return None,
            Self::Cast { to: Type::F32, .. } if E::IS_DOUBLE => return None,
            Self::Round(DataType::Half) if !E::IS_DOUBLE => (a, Action::ToHalf, [spare; 2]),
            Self::Round(DataType::BFloat16) if !E::IS_DOUBLE => (a, Action::ToBFloat16, [spare; 2]),
            Self::Round(_) | Self::RoundUp(_) | Self::Wrap(_) | Self::Uniform | Self::Pair => return None,
            Self::Copy | Self::Cast { to: Type::F32 | Type::F64, .. } => (a, Action::Keep, [spare; 2]),
            Self::Cast { to: Type::I64, .. } => (a, Action::ToInteger, [spare; 2]),
            Self::Cast { to: Type::Bool, .. } => (a, Action::ToBoolean, [spare; 2]),
            Self::Unary(function, _) => (a, Action::Unary(function), [spare; 2]),
            Self::Binary(function, _) => {
                let (straight, swapped) = match function {
                    Binary::Add => (Action::Add, Action::Add),
                    Binary::Sub => (Action::Sub, Action::SubFrom),
                    Binary::Mul | Binary::And => (Action::Mul, Action::Mul),
                    Binary::Div => (Action::Div, Action::DivInto),
                    Binary::Min => (Action::Min, Action::Min),
                    Binary::Max | Binary::Or => (Action::Max, Action::Max),
                    Binary::Eq => (Action::Eq, Action::Eq),
                    Binary::Ne => (Action::Ne, Action::Ne),
                    Binary::Lt => (Action::Lt, Action::Gt),
                    Binary::Le => (Action::Le, Action::Ge),
                };
                if held == 0 { (a, straight, [b; 2]) } else { (b, swapped, [a; 2]) }
            }
            Self::MulAdd => {
                [(a, Action::MulAdd, [b, c]), (b, Action::MulAdd, [a, c]), (c, Action::AddProduct, [a, b])][held]
            }
            Self::Select => (a, Action::Select, [b, c]),
        };
        Some((first, Link::new(action, operands)))
    }
}

pub(super) fn run<S: Simd>(
    s: S,
    function: Function,
    operands: &[Broadcast<S::Cell>; 3],
    to: Tile<S::Cell>,
    extent: Extent,
) {
    operands.iter().for_each(|operand| operand.check(extent));
    to.check(extent);
    if let Some((first, link)) = function.as_link::<S::Cell>([0, 1, 2], 0, 0) {
        let ([a, b, c], links) = (*operands, &[Link { then: Then::Store(3), ..link }]);
        // SAFETY: the rectangles are within their bounds.
        return unsafe {
            chain::run(s, &Chain { operands: &[a, b, c, Broadcast::of(to)], first, links, upcoming: &[] }, extent)
        };
    }

    macro_rules! cells {
        (|$($x:ident),*| $body:expr) => {
            // SAFETY: the rectangles are within their bounds.
            vectorized!(s, unsafe { each_cell(operands, to, extent, #[inline(always)] |[$($x),*]| $body) })
        };
    }
    // One loop per function, so that no loop asks which it is.
    macro_rules! integers {
        ($function:expr, $($name:ident)*) => {
            match $function {
                $(Binary::$name => cells!(|a, b| {
                    let kind = if Binary::$name.compares() { Kind::Bool } else { Kind::Int };
                    cell(Binary::$name.apply(scalar(a, Kind::Int), scalar(b, Kind::Int)), kind)
                }),)*
            }
        };
    }
    match function {
        Function::Unary(function, kind) => cells!(|x| cell(function.apply(scalar(x, kind)), kind)),
        Function::Binary(function, _) if const { S::Cell::IS_DOUBLE } => {
            integers!(function, Add Sub Mul Div Min Max Eq Ne Lt Le And Or)
        }
        Function::Cast { from, to } => cells!(|x| cell(to.convert(scalar(x, from)), to.kind())),
        Function::Wrap(data_type) => cells!(|x| cell(scalar(x, Kind::Int).wrapped(data_type), Kind::Int)),
        Function::Round(data_type) => match narrow::Codec::of(data_type).filter(|_| !S::Cell::IS_DOUBLE) {
            Some(codec) => cells!(|x| S::Cell::from_f64(codec.decode(codec.encode(x.to_f64() as f32)).into())),
            None => cells!(|x| cell(scalar(x, Kind::of(data_type)).rounded(data_type), Kind::of(data_type))),
        },
        Function::RoundUp(data_type) => cells!(|x| cell(scalar(x, Kind::Float).rounded_up(data_type), Kind::Float)),
        Function::Uniform => cells!(|seed, offset, counter| {
            let [seed, offset, counter] = [seed, offset, counter].map(|x| scalar(x, Kind::Int).as_i64());
            S::Cell::from_f64(uniform(seed, offset, counter).into())
        }),
        Function::Pair => cells!(|low, high| S::Cell::from_bits(low.to_bits() >> 16 | high.to_bits() & 0xffff_0000)),
        Function::Copy | Function::Binary(..) | Function::MulAdd | Function::Select => unreachable!("these are links"),
    }
}

/// The value that a cell holds.
#[inline(always)]
pub(crate) fn scalar<E: Cell>(cell: E, kind: Kind) -> Scalar {
    if E::IS_DOUBLE && kind == Kind::Int { Scalar::Int(cell.to_bits() as i64) } else { Scalar::Float(cell.to_f64()) }
}

/// The cell that holds a value.
#[inline(always)]
pub(crate) fn cell<E: Cell>(value: Scalar, kind: Kind) -> E {
    if E::IS_DOUBLE && kind == Kind::Int { E::from_bits(value.as_i64() as u64) } else { E::from_f64(value.as_f64()) }
}

#[inline(always)]
pub(super) fn binary<S: Simd>(s: S, function: Binary, a: S::Vector, b: S::Vector) -> S::Vector {
    let (no, yes) = (s.constant(0.0), s.constant(1.0));
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul | Binary::And => a * b,
        Binary::Div => a / b,
        Binary::Min => a.min(b),
        Binary::Max | Binary::Or => a.max(b),
        Binary::Eq => S::Vector::select(a.eq(b), yes, no),
        Binary::Ne => S::Vector::select(a.eq(b), no, yes),
        Binary::Lt => S::Vector::select(a.lt(b), yes, no),
        Binary::Le => S::Vector::select(a.le(b), yes, no),
    }
}

#[inline(always)]
unsafe fn each_cell<E: Cell, const N: usize>(
    operands: &[Broadcast<E>; 3],
    to: Tile<E>,
    extent: Extent,
    function: impl Fn([E; N]) -> E,
) {
    let operands: [_; N] = std::array::from_fn(|i| operands[i]);
    // SAFETY: every access is within the extent, for which the caller vouches.
    unsafe {
        for row in 0..extent.rows {
            if operands.iter().all(|operand| operand.step == 1) {
                // Compilers vectorise this one.
                for col in 0..extent.cols {
                    to.at(row, col)
                        .write(function(operands.map(|operand| Broadcast { step: 1, ..operand }.cell(row, col))));
                }
            } else {
                for col in 0..extent.cols {
                    to.at(row, col).write(function(operands.map(|operand| operand.cell(row, col))));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::Isa;
    use crate::simd::math;
    use crate::tile::Address;

    #[test]
    fn functions_keep_within_their_stated_error() {
        use Unary::*;
        let specials = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN];
        let mut x: Vec<f32> = (0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(specials).collect();
        let mut y = x.clone();
        for isa in Isa::available() {
            for function in
                [Neg, Abs, Ceil, Floor, Sqrt, Rsqrt, Exp, Exp2, ExpM1, Log, Log1p, Sin, Tan, Tanh, Sigmoid, Erf]
            {
                let extent = Extent { rows: 1, cols: x.len() };
                // SAFETY: both vectors outlive the call.
                let [from, to] =
                    [&mut x, &mut y].map(|cells| unsafe { Address::new(cells.as_mut_ptr(), extent.cols) }.tile(0));
                crate::kernels::of::<f32>(isa).map(
                    Function::Unary(function, Kind::Float),
                    &[Broadcast::of(from); 3],
                    to,
                    extent,
                );
                for (&x, &got) in x.iter().zip(&y) {
                    let want = function.apply(Scalar::Float(x.into())).as_f64();
                    let allowed = want.abs() * math::error_bound(function) * f64::from(f32::EPSILON);
                    let is_near = (f64::from(got) - want).abs() <= allowed.max(f32::MIN_POSITIVE.into());
                    let is_same = got == want as f32 || (got.is_nan() && want.is_nan());
                    assert!(
                        is_same || (is_near && want.is_finite()),
                        "{isa}: {function:?}({x:e}) = {got:e}, not {want:e}"
                    );
                }
            }
        }
    }
}
