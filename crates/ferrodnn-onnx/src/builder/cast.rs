//! Conversions between element types.

use ferrodnn_graph::ops::{self, ElementwiseMode};
use ferrodnn_graph::{Op, Scalar, error};

use super::{Source, Value};
use crate::ElementType::{self, *};
use crate::sizes::Dim;

impl<'b> Value<'b> {
    /// Floats round, or are truncated to integers, and integers wrap around.
    pub fn cast(self, ty: ElementType) -> Self {
        if self.ty == ty {
            return self;
        }
        let define = |source| self.builder.define(ty, &self.shape, source);
        let fits =
            |integer: &Dim<'b>| ty == Int64 || ty.range().is_some_and(|(min, max)| *integer >= min && *integer <= max);
        let rounded = |number: Scalar| define(Source::Number(number.rounded(ty.format()).as_f64()));
        match (&self.source, ty.range()) {
            (Source::Integers(integers), _) if integers.iter().all(fits) => define(Source::Integers(integers.clone())),
            _ if ty == Float8E8M0 => self.mistaken(&self.shape, error!(Unsupported, "a cast to {ty} is not supported")),
            (Source::Integers(integers), None) if matches!(integers[..], [Dim::Fixed(_)]) => {
                rounded(Scalar::Int(integers[0].get()))
            }
            (&Source::Number(number), None) => rounded(Scalar::Float(number)),
            _ if ty == Bool => self.differs(0),
            _ if ty.is_native() => self.converted(ty),
            // The specification leaves this open, and its reference gives 0.
            (_, Some((least, greatest))) if self.ty.is_float() => {
                (self.greater(least - 1) & self.less(greatest + 1)).select(self, 0.0).converted(ty)
            }
            (_, Some((least, greatest))) => {
                ((self.cast(Int64) - least).combine(ElementwiseMode::BitwiseAnd, greatest - least) + least)
                    .converted(ty)
            }
            (_, None) => self.rounded_to_fp4().converted(ty),
        }
    }

    /// A cast to a float of 8 bits, which either saturates or overflows to infinity or NaN.
    pub fn cast_saturating(self, ty: ElementType, saturates: bool) -> Self {
        let greatest = ty.carrier().max_finite();
        // Halfway to the next value, which `float8_e4m3fn` alone rounds down from.
        let overflows = match ty {
            _ if self.ty == ty => return self,
            Float8E5M2 if saturates => return self.clamp(-greatest, greatest).cast(ty),
            Float8E4M3Fn if !saturates => self.abs().greater(464.0),
            Float8E4M3Fnuz if !saturates => self.abs().at_least(248.0),
            Float8E5M2Fnuz if !saturates => self.abs().at_least(61440.0),
            _ => return self.cast(ty),
        };
        overflows.select(f64::NAN, self).cast(ty)
    }

    /// What it was before any casts among floats of 16 and 32 bits.
    pub fn before_rounding(mut self) -> Self {
        let is_wide = |x: Self| matches!(x.ty, Float | Float16 | BFloat16);
        while let Some((Op::Cast(_), &[earlier])) =
            self.producer().filter(|(_, inputs)| is_wide(self) && is_wide(inputs[0]))
        {
            self = earlier;
        }
        self
    }

    /// As the type that carries `ty`.
    fn converted(self, ty: ElementType) -> Self {
        self.builder.apply(ops::cast(self.id), ty, &self.shape)
    }

    /// Its values are ½ apart below 2, 1 apart below 4, and end at 6. It has no NaN.
    fn rounded_to_fp4(self) -> Self {
        let x = self.is_nan().select(0.0, self.clamp(-6.0, 6.0));
        let spacing = x.abs().less(2.0).select(0.5, x.abs().less(4.0).select(1.0, 2.0));
        (x / spacing).apply(ElementwiseMode::Round) * spacing
    }
}
