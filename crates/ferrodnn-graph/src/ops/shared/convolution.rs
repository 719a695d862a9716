//! The geometry of the three convolutions.

use ferrodnn_ir::{Direction, Form, Slide};

use crate::lower::Lowering;
use crate::shape::{Shapes, check_spatial, fill_spatial};
use crate::{Graph, Result, Sampler, TensorId, ensure, limits};

mode! {
    /// Which way the filter faces.
    pub enum ConvMode, default CrossCorrelation {
        /// The filter is flipped on every spatial axis.
        Convolution = (CONVOLUTION = 1, HIPDNN_CONVOLUTION = 0),
        /// The filter is used as it is, as in every deep-learning framework.
        CrossCorrelation = (CROSS_CORRELATION = 2, HIPDNN_CROSS_CORRELATION = 1),
    }
    stored as {
        c_type: hipdnnConvolutionMode_t,
        tag: HIPDNN_TYPE_CONVOLUTION_MODE = 24,
        unset: Some("UNSET"),
        json_upper_case: true,
    }
}

fields! {
    /// The attributes of a convolution in any direction. Each list has an entry for each spatial axis; one that is left
    /// empty becomes no padding, or steps of 1, and a single entry stands for all axes.
    pub struct Convolution {
        /// Zeros before the first element of `x`.
        Attribute pre_padding: Vec<i64> = (3, HIPDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 1505),
        /// Zeros after the last element of `x`.
        Attribute post_padding: Vec<i64> = (4, HIPDNN_ATTR_CONVOLUTION_POST_PADDINGS = 1504),
        /// The step in `x` between outputs.
        Attribute stride: Vec<i64> = (5, HIPDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 1503),
        /// The step in `x` between taps of the filter.
        Attribute dilation: Vec<i64> = (6, HIPDNN_ATTR_CONVOLUTION_DILATIONS = 1502),
        /// Whether the filter is flipped.
        Attribute conv_mode: ConvMode = (7, HIPDNN_ATTR_CONVOLUTION_CONV_MODE = 1501),
    }
}

impl Convolution {
    /// Sets the same padding before and after.
    #[must_use]
    pub fn padding(self, padding: impl Into<Vec<i64>>) -> Self {
        let padding = padding.into();
        self.pre_padding(padding.clone()).post_padding(padding)
    }

    /// Fills the lists that have no entry or one, to the length that another list or one of the node's tensors implies.
    pub(crate) fn fill_defaults(&mut self, graph: &Graph, tensors: [TensorId; 3]) {
        let lists =
            [(&mut self.pre_padding, 0), (&mut self.post_padding, 0), (&mut self.stride, 1), (&mut self.dilation, 1)];
        let stated = lists.iter().map(|(list, _)| list.len()).max().filter(|&axes| axes > 1);
        let axes = stated.or_else(|| graph.rank_among(&tensors)?.checked_sub(2)).unwrap_or(1);
        lists.into_iter().for_each(|(list, default)| fill_spatial(list, axes, default));
    }

    /// Checks `x` and `w` against each other and the attributes, and returns the dims of `y`.
    pub(crate) fn output_dims(&self, node: &Shapes, x: TensorId, w: TensorId) -> Result<Vec<i64>> {
        let (image, filter) = (node.at_least(x, 3)?, node.dims(w));
        node.require(
            w,
            filter.len() == image.len(),
            format_args!("has dims {filter:?}, but needs the rank of {image:?}"),
        )?;
        let (channels, axes) = (image[1], image.len() - 2);
        let fits_groups = channels % filter[1] == 0 && filter[0] % (channels / filter[1]) == 0;
        let rule = format_args!("has dims {filter:?}, but needs [K, {channels} / G, ..] for a G that divides K");
        node.require(w, fits_groups, rule)?;
        check_spatial("pre_padding", &self.pre_padding, axes, 0)?;
        check_spatial("post_padding", &self.post_padding, axes, 0)?;
        check_spatial("stride", &self.stride, axes, 1)?;
        check_spatial("dilation", &self.dilation, axes, 1)?;
        let taps: i64 = filter[2..].iter().product();
        node.require(w, taps <= limits::TAPS, format_args!("has {taps} taps; the limit is {}", limits::TAPS))?;
        let mut dims = vec![image[0], filter[0]];
        for axis in 0..axes {
            let padded = image[2 + axis] + self.pre_padding[axis] + self.post_padding[axis];
            let reach = self.dilation[axis].saturating_mul(filter[2 + axis] - 1);
            ensure!(
                reach < padded,
                "on spatial axis {axis} the dilated filter is larger than the {padded} padded elements"
            );
            dims.push((padded - reach - 1) / self.stride[axis] + 1);
        }
        Ok(dims)
    }

    /// Computes one of `x`, `w` and `y` from the other two, which `direction` calls `a` and `b`.
    pub(crate) fn lower(&self, node: &mut Lowering, direction: Direction, tensors: [TensorId; 3]) {
        let [a, b, result] = tensors.map(|id| node.view(id));
        let [x, w, _] = direction.as_xwy(&a, &b, &result);
        let slide = |axis: usize| Slide {
            stride: self.stride[axis] as usize,
            dilation: self.dilation[axis] as usize,
            padding: self.pre_padding[axis] as usize,
        };
        let form = Form::Convolution(ferrodnn_ir::Convolution {
            direction,
            slides: (0..self.stride.len()).map(slide).collect(),
            groups: x.dims[1] / w.dims[1],
            flipped: self.conv_mode == ConvMode::Convolution,
        });
        node.program.push_contraction(form, &a, &b, &result);
    }

    /// A random convolution, with the dims of its `x`, `w` and `y`. `known` are those of `x`, or in dgrad of `y`.
    pub(crate) fn sample(draw: &mut Sampler, direction: Direction, known: &[i64]) -> (Self, [Vec<i64>; 3]) {
        let groups = if draw.chance(0.5) { 1 } else { draw.divisor_of(known[1]) };
        let most_per_group = (60_000 * known[1] / known.iter().product::<i64>() / groups).max(1);
        let per_group =
            if groups > 1 && draw.chance(0.6) { known[1] / groups } else { draw.size().min(most_per_group) };
        let (mut x, mut y) = (known.to_vec(), known.to_vec());
        if direction == Direction::Dgrad {
            x[1] = groups * per_group
        } else {
            y[1] = groups * per_group
        };
        let mut w = vec![y[1], x[1] / groups];
        let mode = if draw.chance(0.2) { ConvMode::Convolution } else { ConvMode::CrossCorrelation };
        let (mut convolution, mut taps_left) = (Self::default().conv_mode(mode), 27);
        // Half of the time, the square filter and "same" padding of real networks.
        let square = draw.maybe(|draw| (draw.pick(&[1, 3, 3, 5]), draw.pick(&[1, 1, 2])));
        for axis in 2..known.len() {
            let (taps, stride) = square.unwrap_or_else(|| (draw.between(1..=4), draw.between(1..=3)));
            let (taps, dilation) = (taps.min(taps_left), if square.is_some() { 1 } else { draw.pick(&[1, 1, 2, 3]) });
            let reach = dilation * (taps - 1);
            let [pre, mut post] =
                [(); 2].map(|()| if square.is_some() { reach / 2 } else { draw.between(0..=reach + 1) });
            if direction == Direction::Dgrad {
                let covered = (y[axis] - 1) * stride + reach + 1 + draw.between(0..=stride - 1);
                let pre = pre.min(covered - 1);
                post = post.min(covered - 1 - pre);
                x[axis] = covered - pre - post;
                convolution.pre_padding.push(pre);
            } else {
                post = post.max(reach + 1 - x[axis] - pre);
                y[axis] = (x[axis] + pre + post - reach - 1) / stride + 1;
                convolution.pre_padding.push(pre);
            }
            convolution.post_padding.push(post);
            convolution.stride.push(stride);
            convolution.dilation.push(dilation);
            w.push(taps);
            taps_left /= taps;
        }
        (convolution, [x, w, y])
    }
}
