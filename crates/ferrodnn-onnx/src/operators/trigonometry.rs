//! Circular and hyperbolic functions. Those that graphs lack are formulas in those that they have.

use std::f64::consts::{FRAC_PI_2, LN_2};

use ferrodnn_graph::ops::ElementwiseMode::{Cos, Expm1, Log1p};
use ferrodnn_graph::ops::PointwiseMode::{Sin, Tan};

use super::Rule::Like;
use super::Rules;
use crate::ElementType;
use crate::builder::Value;

pub const RULES: Rules = &[
    ("Sin", "", Like(|_, x| Ok(x.map(Sin)))),
    ("Cos", "", Like(|_, x| Ok(x.apply(Cos)))),
    ("Tan", "", Like(|_, x| Ok(x.map(Tan)))),
    ("Asin", "", Like(|_, x| Ok(atan(x * ((-x + 1.0) * (x + 1.0)).rsqrt())))),
    ("Acos", "", Like(|_, x| Ok(atan(((-x + 1.0) / (x + 1.0)).sqrt()) * 2.0))),
    ("Atan", "", Like(|_, x| Ok(atan(x)))),
    ("Sinh", "", Like(|_, x| Ok(odd(x, sinh)))),
    ("Cosh", "", Like(|_, x| Ok(half_exp(x) + half_exp(-x)))),
    ("Tanh", "", Like(|_, x| Ok(x.tanh()))),
    ("Asinh", "", Like(|_, x| Ok(odd(x, |x| logarithmic(x, x + x * x / ((x * x + 1.0).sqrt() + 1.0)))))),
    ("Acosh", "", Like(|_, x| Ok(logarithmic(x, (x - 1.0) + (x - 1.0).sqrt() * (x + 1.0).sqrt())))),
    ("Atanh", "", Like(|_, x| Ok((x.apply(Log1p) - (-x).apply(Log1p)) * 0.5))),
];

/// An odd function, from its values for positive arguments.
fn odd<'b>(x: Value<'b>, function: impl Fn(Value<'b>) -> Value<'b>) -> Value<'b> {
    let magnitude = function(x.abs());
    x.less(0.0).select(-magnitude, magnitude)
}

/// Two halvings of an angle of at most π/4 leave a tangent below 0.2, whose series gains over 4 bits with each term.
fn atan(x: Value) -> Value {
    let terms = if x.ty == ElementType::Double { 12 } else { 6 };
    odd(x, |x| {
        let is_steep = x.greater(1.0);
        let small = (0..2).fold(is_steep.select(x.reciprocal(), x), |t, _| t / ((t * t + 1.0).sqrt() + 1.0));
        let (square, coefficient) = (-(small * small), |term: i32| f64::from(2 * term + 1).recip());
        let tail =
            (1..terms - 1).rev().fold(square * coefficient(terms - 1), |sum, term| (sum + coefficient(term)) * square);
        let angle = small * (tail + 1.0) * 4.0;
        is_steep.select(-angle + FRAC_PI_2, angle)
    })
}

/// `eˣ / 2`, which overflows no sooner than it must.
fn half_exp(x: Value) -> Value {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

fn sinh(x: Value) -> Value {
    x.less(20.0).select((x.apply(Expm1) - (-x).apply(Expm1)) * 0.5, half_exp(x))
}

/// `ln(1 + excess)`, which is `ln 2x` long before the excess overflows.
fn logarithmic<'b>(x: Value<'b>, excess: Value<'b>) -> Value<'b> {
    x.greater(1e9).select(x.log() + LN_2, excess.apply(Log1p))
}
