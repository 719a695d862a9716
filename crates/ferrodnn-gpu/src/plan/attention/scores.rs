//! What `attention/scores.cuh` needs: the band, the scale, masks and dropout.

use ferrodnn_ir::{Attention, Dropout, Number};

use super::sequence::ROW;
use crate::kernel::{FieldValue, Int, KernelBuilder};

pub(super) fn define_scores(kernel: &mut KernelBuilder, attention: &Attention) {
    let Attention { band, scale, mask, slopes, sink, lengths, dropout, precision, .. } = attention;
    let number = |number: &Number| match number {
        Number::Constant(value) => FieldValue::real(*value, *precision),
        Number::Stored(view) => view.into(),
    };
    let everything = attention.q.view.dims[ROW] + attention.keys;
    let [left, right] = [band.left, band.right].map(|reach| reach.map_or(everything, |reach| reach.min(everything)));
    kernel.field("left", left).field("right", right).field("bottom_right", Int(band.bottom_right.into()));
    kernel.constant("PLAIN", plain_scale(attention).is_some()).field("scale", number(scale));
    kernel.optional("mask", mask.as_ref()).optional("slopes", slopes.as_ref()).optional("sinks", sink.as_ref());
    kernel.optional("key_counts", lengths.as_ref().map(|(_, keys)| keys));
    let (keep_mask, seed) = match dropout {
        Some(Dropout::Given { mask, .. }) => (Some(mask), None),
        Some(Dropout::Random { seed, .. }) => (None, Some(seed.with_axes([]))),
        None => (None, None),
    };
    kernel.optional("keep_mask", keep_mask).optional("seed", seed.as_ref());
    match dropout {
        Some(Dropout::Given { scale, .. }) => kernel.field("keep_scale", number(scale)),
        Some(Dropout::Random { probability, offset, .. }) => {
            kernel.field("seed_offset", &offset.with_axes([]));
            kernel.field("keep_scale", FieldValue::real(1.0 / (1.0 - f64::from(*probability)), *precision));
            kernel.field("drop_probability", FieldValue::Float(*probability))
        }
        None => kernel,
    };
}

/// The scale, if the scores are what `attention/scores.cuh` calls plain.
pub(super) fn plain_scale(attention: &Attention) -> Option<f64> {
    let adds_nothing = attention.mask.is_none() && attention.slopes.is_none() && attention.sink.is_none();
    match attention.scale {
        Number::Constant(scale) if adds_nothing && (1e-10..1e10).contains(&scale) => Some(scale),
        _ => None,
    }
}
