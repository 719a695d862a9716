//! Arithmetic, comparisons, logic and casts.

use ferrodnn_graph::ops::{ElementwiseMode::*, PointwiseMode};
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Like, One};
use super::{Rules, written_out};
use crate::ElementType::{self, Double, Int64};
use crate::builder::Value;
use crate::node::{Node, missing};

pub const RULES: Rules = &[
    ("Add", "", Like(|n, x| Ok(x + n.alike(1)?))),
    ("Sub", "", Like(|n, x| Ok(x - n.alike(1)?))),
    ("Mul", "", Like(|n, x| Ok(written_out::product(x, n.alike(1)?)))),
    ("Div", "", Like(|n, x| Ok(written_out::quotient(x, n.alike(1)?)))),
    ("Mod", "fmod", Like(|n, x| Ok(x.combine(if n.flag("fmod", false)? { Fmod } else { Remainder }, n.alike(1)?)))),
    ("Pow", "", Like(pow)),
    ("Neg", "", Like(|_, x| Ok(-x))),
    ("Abs", "", Like(|_, x| Ok(x.abs()))),
    ("Sign", "", Like(|_, x| Ok(if x.ty.is_float() { x.is_nan().select(x, x.apply(Sign)) } else { x.apply(Sign) }))),
    ("Reciprocal", "", Like(|_, x| Ok(x.reciprocal()))),
    ("Sqrt", "", Like(|_, x| Ok(x.sqrt()))),
    ("Exp", "", Like(|_, x| Ok(x.exp()))),
    ("Expm1", "", Like(|_, x| Ok(x.apply(Expm1)))),
    ("Log", "", Like(|_, x| Ok(written_out::logarithm(x)))),
    ("Log1p", "", Like(|_, x| Ok(x.apply(Log1p)))),
    ("Erf", "", Like(|_, x| Ok(x.map(PointwiseMode::Erf)))),
    ("Floor", "", Like(|_, x| Ok(x.floor()))),
    ("Ceil", "", Like(|_, x| Ok(x.map(PointwiseMode::Ceil)))),
    ("Round", "", Like(|_, x| Ok(x.apply(Round)))),
    ("Clip", "max min", Like(clip)),
    ("Sum", "", Like(|n, _| fold(n, |a, b| a + b))),
    ("Mean", "", Like(|n, _| Ok(fold(n, |a, b| a + b)? / n.input_count() as f64))),
    ("Min", "", Like(|n, _| fold(n, Value::min))),
    ("Max", "", Like(|n, _| fold(n, Value::max))),
    ("Equal", "", One(|n| fold(n, Value::equals))),
    ("Less", "", One(|n| fold(n, Value::less))),
    ("LessOrEqual", "", One(|n| fold(n, Value::at_most))),
    ("Greater", "", One(|n| fold(n, Value::greater))),
    ("GreaterOrEqual", "", One(|n| fold(n, Value::at_least))),
    ("IsNaN", "", One(|n| Ok(n.input(0)?.is_nan()))),
    ("IsInf", "detect_negative detect_positive", One(is_inf)),
    ("Not", "", Like(|_, x| Ok(!x))),
    ("And", "", Like(|n, x| Ok(x & n.alike(1)?))),
    ("Or", "", Like(|n, x| Ok(x | n.alike(1)?))),
    ("Xor", "", Like(|n, x| Ok(x.differs(n.alike(1)?)))),
    ("Where", "", One(|n| Ok(n.input(0)?.select(n.input(1)?, n.input(2)?)))),
    ("BitwiseNot", "", Like(|_, x| Ok(x.apply(BitwiseNot)))),
    ("BitwiseAnd", "", Like(|n, x| Ok(x.combine(BitwiseAnd, n.alike(1)?)))),
    ("BitwiseOr", "", Like(|n, x| Ok(x.combine(BitwiseOr, n.alike(1)?)))),
    ("BitwiseXor", "", Like(|n, x| Ok(x.combine(BitwiseXor, n.alike(1)?)))),
    (
        "BitShift",
        "direction",
        Like(|n, x| Ok(x.combine(n.choice("direction", &[("LEFT", ShiftLeft), ("RIGHT", ShiftRight)])?, n.alike(1)?))),
    ),
    ("Cast", "round_mode saturate to", One(|n| cast(n, n.element_type("to")?.ok_or_else(|| missing("target type"))?))),
    ("CastLike", "round_mode saturate", One(|n| cast(n, n.input(1)?.ty))),
    ("BitCast", "to", One(bit_cast)),
];

fn fold<'b>(n: &Node<'b>, combine: fn(Value<'b>, Value<'b>) -> Value<'b>) -> Result<Value<'b>> {
    Ok(n.all_alike()?.into_iter().reduce(combine).expect("there is an input"))
}

fn pow<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let exponent = n.input(1)?;
    // A float of 32 bits would lose digits of an integer's power.
    let base = if !x.ty.is_float() && exponent.ty.is_float() { x.cast(Double) } else { x };
    Ok(base.combine(Pow, exponent))
}

fn clip<'b>(n: &Node<'b>, mut x: Value<'b>) -> Result<Value<'b>> {
    for (name, position, limit) in [("min", 1, PointwiseMode::Max), ("max", 2, PointwiseMode::Min)] {
        let attribute = n.optional_float(name)?.map(|bound| n.builder.full(x.ty, &[], bound));
        if let Some(bound) = n.filled(position)?.or(attribute) {
            x = x.zip(limit, bound.single()?);
        }
    }
    Ok(x)
}

fn is_inf<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    // Nothing equals NaN.
    let sought = |name, infinity: f64| n.flag(name, true).map(|detects| if detects { infinity } else { f64::NAN });
    Ok(x.equals(sought("detect_positive", f64::INFINITY)?) | x.equals(sought("detect_negative", f64::NEG_INFINITY)?))
}

/// `round_mode` is only for casts to `float8_e8m0fnu`, which are refused.
fn cast<'b>(n: &Node<'b>, ty: ElementType) -> Result<Value<'b>> {
    Ok(n.input(0)?.cast_saturating(ty, n.flag("saturate", true)?))
}

fn bit_cast<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (x, ty) = (n.input(0)?, n.element_type("to")?.ok_or_else(|| missing("target type"))?);
    ensure!(x.ty.bits() == ty.bits(), "{} and {ty} differ in width", x.ty);
    ensure!(!x.ty.is_float() && !ty.is_float(), Unsupported, "the bits of a float cannot be read or written");
    Ok(x.cast(Int64).cast(ty))
}
