//! The windows of pooling, forward and backward.

use ferrodnn_ir::{Pooling, Primitive, Slide, Window};

use crate::lower::{Lowering, sizes};
use crate::schema::Mode;
use crate::shape::{Shapes, check_spatial, fill_spatial};
use crate::{DataType, Graph, Result, Sampler, TensorId, ensure};

mode! {
    /// What pooling makes of a window.
    pub enum ResampleMode, default Maxpool {
        /// The greatest element, or NaN if there is one. The first in row-major order wins a tie.
        Maxpool = (MAXPOOL = 1, HIPDNN_RESAMPLE_MAXPOOL = 1),
        /// The mean of the real elements.
        AvgpoolExcludePadding = (AVGPOOL_EXCLUDE_PADDING = 2, HIPDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING = 2),
        /// The mean of the whole window, with padding as 0.
        AvgpoolIncludePadding = (AVGPOOL_INCLUDE_PADDING = 3, HIPDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING = 3),
    }
    stored as {
        c_type: hipdnnResampleMode_t,
        tag: HIPDNN_TYPE_RESAMPLE_MODE = 29,
        unset: Some("NOT_SET"),
        json_upper_case: false,
    }
}

mode! {
    /// What padding is to a maximum.
    pub enum PaddingMode, default NegInfPad {
        /// As `zero_pad`. Files and descriptors have this unless they say otherwise.
        NotSet = (PADDING_NOT_SET = 0, HIPDNN_PADDING_NOT_SET = 0),
        /// It is skipped, as in PyTorch. The builder has this unless it is told otherwise.
        NegInfPad = (NEG_INF_PAD = 1, HIPDNN_PADDING_NEG_INF_PAD = 1),
        /// It competes as 0.
        ZeroPad = (ZERO_PAD = 2, HIPDNN_PADDING_ZERO_PAD = 2),
    }
    stored as {
        c_type: hipdnnPaddingMode_t,
        tag: HIPDNN_TYPE_PADDING_MODE = 30,
        unset: None,
        json_upper_case: false,
    }
}

fields! {
    /// The attributes of pooling in either direction. Each list has an entry for each spatial axis; padding that is left
    /// empty becomes none, and an empty stride that of the window. A single entry stands for all axes.
    pub struct Resampling {
        /// Padding before the first element of `x`.
        Attribute pre_padding: Vec<i64> = (3, HIPDNN_ATTR_RESAMPLE_PRE_PADDINGS = 3401),
        /// Padding after the last element of `x`.
        Attribute post_padding: Vec<i64> = (4, HIPDNN_ATTR_RESAMPLE_POST_PADDINGS = 3402),
        /// The step between windows.
        Attribute stride: Vec<i64> = (5, HIPDNN_ATTR_RESAMPLE_STRIDES = 3403),
        /// The size of a window.
        Attribute window: Vec<i64> = (6, HIPDNN_ATTR_RESAMPLE_WINDOW_DIMS = 3404),
        /// What is made of a window.
        Attribute resample_mode: ResampleMode = (7, HIPDNN_ATTR_RESAMPLE_MODE = 3400),
        /// What padding is to a maximum.
        Attribute padding_mode: PaddingMode = (8, HIPDNN_ATTR_RESAMPLE_PADDING_MODE = 3405),
    }
}

impl Resampling {
    /// Sets the same padding before and after.
    #[must_use]
    pub fn padding(self, padding: impl Into<Vec<i64>>) -> Self {
        let padding = padding.into();
        self.pre_padding(padding.clone()).post_padding(padding)
    }

    pub(crate) fn fill_defaults(&mut self, graph: &Graph, image: TensorId) {
        let stated = Some(self.window.len()).filter(|&axes| axes != 1);
        let axes = stated.or_else(|| graph.rank_among(&[image])?.checked_sub(2)).unwrap_or(1);
        fill_spatial(&mut self.window, axes, 1);
        fill_spatial(&mut self.pre_padding, axes, 0);
        fill_spatial(&mut self.post_padding, axes, 0);
        if self.stride.is_empty() {
            self.stride = self.window.clone();
        }
        fill_spatial(&mut self.stride, axes, 1);
    }

    pub(crate) fn check_lists(&self, rank: usize) -> Result<()> {
        check_spatial("window", &self.window, rank - 2, 1)?;
        check_spatial("stride", &self.stride, rank - 2, 1)?;
        check_spatial("pre_padding", &self.pre_padding, rank - 2, 0)?;
        check_spatial("post_padding", &self.post_padding, rank - 2, 0)?;
        let volume = self.window.iter().fold(1_i64, |volume, &size| volume.saturating_mul(size));
        ensure!(volume <= crate::limits::ELEMENTS, "the window {:?} has more than 2^48 elements", self.window);
        Ok(())
    }

    /// The dims of `y` for an `x` of these.
    pub(crate) fn output_dims(&self, x: &[i64]) -> Result<Vec<i64>> {
        self.check_lists(x.len())?;
        let mut dims = x.to_vec();
        for (axis, size) in dims[2..].iter_mut().enumerate() {
            let padded = *size + self.pre_padding[axis] + self.post_padding[axis];
            ensure!(
                self.window[axis] <= padded,
                "on spatial axis {axis} the window is larger than the {padded} padded elements"
            );
            *size = (padded - self.window[axis]) / self.stride[axis] + 1;
        }
        Ok(dims)
    }

    /// Checks that a connected index can hold each position in the spatial plane of an `x` of these dims.
    pub(crate) fn check_index(&self, node: &Shapes, index: Option<TensorId>, x: &[i64]) -> Result<()> {
        let Some(index) = index else { return Ok(()) };
        node.require(index, self.resample_mode == ResampleMode::Maxpool, "is connected, but only a maximum has one")?;
        node.expect_type(index, &[DataType::Int8, DataType::Int32, DataType::Int64])?;
        let plane = x[2..].iter().product::<i64>();
        let fits =
            node.tensor(index).data_type.and_then(DataType::integer_range).is_some_and(|(_, most)| plane - 1 <= most);
        node.require(index, fits, format_args!("has a type that is too narrow for {plane} positions"))
    }

    pub(crate) fn lower(
        &self,
        node: &mut Lowering,
        backward: bool,
        tensors: [TensorId; 2],
        index: Option<TensorId>,
    ) -> Result<()> {
        let [input, output] = tensors.map(|id| node.view(id));
        let rule = "pooling works in floats, which cannot hold every int64: cast the input to int32 or double";
        ensure!(input.data_type != DataType::Int64, Unsupported, "{rule}");
        let slide = |(&stride, &padding)| Slide { stride: stride as usize, dilation: 1, padding: padding as usize };
        node.program.push(Primitive::Window(Window {
            pooling: match self.resample_mode {
                ResampleMode::Maxpool => Pooling::Max { zero_padding: self.padding_mode != PaddingMode::NegInfPad },
                mode => Pooling::Average { counts_padding: mode == ResampleMode::AvgpoolIncludePadding },
            },
            backward,
            size: sizes(&self.window),
            slides: self.stride.iter().zip(&self.pre_padding).map(slide).collect(),
            precision: node.program.precision([&input, &output]),
            index: index.map(|id| node.view(id)),
            input,
            output,
        }));
        Ok(())
    }

    /// Random windows that fit an `x` of these dims, each of which holds a real element.
    pub(crate) fn sample(draw: &mut Sampler, x: &[i64]) -> Self {
        let mut windows =
            Self::default().resample_mode(draw.pick(ResampleMode::ALL)).padding_mode(draw.pick(PaddingMode::ALL));
        for &size in &x[2..] {
            let window = draw.between(1..=3);
            windows.pre_padding.push(draw.between(0..=window - 1));
            windows.post_padding.push(draw.between(0..=window - 1).max(window - size));
            windows.stride.push(draw.between(1..=3));
            windows.window.push(window);
        }
        windows
    }
}
