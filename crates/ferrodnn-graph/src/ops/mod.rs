//! The operations. Each has one file and one line in the list below.

mod shared;

pub use shared::attention::DiagonalAlignment;
pub use shared::convolution::{ConvMode, Convolution};
pub use shared::interpolation::ResizeMode;
pub use shared::padding::PadMode;
pub use shared::resampling::{PaddingMode, ResampleMode, Resampling};
pub use shared::rows::NormFwdPhase;

use crate::lower::Lowering;
use crate::schema::{Field, OpSchema, Record, Role, Storage, Table, Value};
use crate::shape::Shapes;
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

macro_rules! operations {
    ($($(#[$only:meta])? $module:ident::$name:ident,)*) => {
        $(
            $(#[$only])?
            mod $module;
            $(#[$only])?
            pub use self::$module::*;

            $(#[$only])?
            impl From<$name> for Op {
                fn from(op: $name) -> Self {
                    Self::$name(op.into())
                }
            }

            $(#[$only])?
            impl TryFrom<Op> for $name {
                type Error = Op;

                fn try_from(op: Op) -> Result<Self, Op> {
                    if let Op::$name(op) = op { Ok(*op) } else { Err(op) }
                }
            }
        )*

        /// Any operation.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$only])? #[doc = concat!("See [`", stringify!($name), "`].")] $name(Box<$name>),)*
        }

        /// The schema of every operation.
        #[doc(hidden)]
        pub static SCHEMAS: &[&OpSchema] = &[$($(#[$only])? &$module::SCHEMA),*];

        impl Op {
            /// What is declared about it.
            #[doc(hidden)]
            pub fn schema(&self) -> &'static OpSchema {
                match self { $($(#[$only])? Self::$name(_) => &$module::SCHEMA,)* }
            }

            /// The content of each of the schema's fields.
            #[doc(hidden)]
            pub fn values(&self) -> Vec<Value> {
                match self { $($(#[$only])? Self::$name(op) => Record::values(&**op),)* }
            }

            /// The same kind of operation with other content.
            #[doc(hidden)]
            pub fn with_values(&self, values: Vec<Value>) -> Self {
                match self { $($(#[$only])? Self::$name(_) => $name::from_values(&mut values.into_iter()).into(),)* }
            }

            pub(crate) fn operation(&self) -> &dyn Operation {
                match self { $($(#[$only])? Self::$name(op) => &**op,)* }
            }

            pub(crate) fn operation_mut(&mut self) -> &mut dyn Operation {
                match self { $($(#[$only])? Self::$name(op) => &mut **op,)* }
            }
        }
    };
}

operations! {
    conv_fprop::ConvFprop,
    conv_dgrad::ConvDgrad,
    conv_wgrad::ConvWgrad,
    matmul::Matmul,
    pointwise::Pointwise,
    reduction::Reduction,
    batchnorm::Batchnorm,
    batchnorm_backward::BatchnormBackward,
    batchnorm_inference::BatchnormInference,
    batchnorm_inference_variance::BatchnormInferenceVariance,
    layernorm::Layernorm,
    layernorm_backward::LayernormBackward,
    rmsnorm::RmsNorm,
    rmsnorm_backward::RmsNormBackward,
    sdpa::Sdpa,
    sdpa_backward::SdpaBackward,
    resample_fwd::ResampleFwd,
    resample_bwd::ResampleBwd,
    block_scale_quantize::BlockScaleQuantize,
    block_scale_dequantize::BlockScaleDequantize,
    moe_grouped_matmul::MoeGroupedMatmul,
    moe_grouped_matmul_bwd::MoeGroupedMatmulBwd,
    custom_op::CustomOp,
    view::View,
    cast::Cast,
    gather::Gather,
    take::Take,
    scatter::Scatter,
    concat::Concat,
    pad::Pad,
    pad_backward::PadBackward,
    flip::Flip,
    roll::Roll,
    arange::Arange,
    elementwise::Elementwise,
    random::Random,
    cumsum::Cumsum,
    argmax::Argmax,
    topk::Topk,
    sort::Sort,
    resize::Resize,
    resize_backward::ResizeBackward,
    softmax::Softmax,
    softmax_backward::SoftmaxBackward,
    cross_entropy::CrossEntropy,
    cross_entropy_backward::CrossEntropyBackward,
    group_norm::GroupNorm,
    group_norm_backward::GroupNormBackward,
    rope::Rope,
    rope_backward::RopeBackward,
    paged_cache_store::PagedCacheStore,
    moe_routing::MoeRouting,
    #[cfg(test)]
    many_ports::ManyPorts,
}

/// The meaning of an operation, which its file gives beside the declaration.
pub(crate) trait Operation {
    /// Fills in what the builder leaves to the operation: optional outputs that its attributes ask for, and defaults.
    fn prepare(&mut self, _graph: &mut Graph) {}

    /// The rule that finalizing a descriptor checks, beyond that required fields are set. Shapes may be anything here.
    fn check(&self, _graph: &Graph) -> Result<()> {
        Ok(())
    }

    /// The shape rule: checks the inputs, and completes or checks every output.
    fn infer(&self, node: &mut Shapes) -> Result<()>;

    /// Appends primitives that compute the outputs. The shape rule has passed.
    fn lower(&self, node: &mut Lowering) -> Result<()>;

    /// Adds one random node of this operation. Tests of formats, descriptors and engines run on these.
    fn sample(draw: &mut Sampler)
    where
        Self: Sized;

    /// What is valid, but `lower` refuses. The operation reference lists it.
    fn declined(&self) -> &'static [&'static str] {
        &[]
    }

    /// The inputs for which not just any numbers will do, when they are made up.
    fn domains(&self, _graph: &Graph) -> Vec<(TensorId, Domain)> {
        Vec::new()
    }

    /// How results without a type follow the types of the inputs, in a graph that has them do so.
    fn promotion(&self) -> Promotion {
        Promotion::default()
    }

    /// The tensors that may be ragged.
    fn ragged_ports(&self) -> Vec<TensorId> {
        Vec::new()
    }

    /// Whether even virtual tensors must reach it with the strides that they declare.
    fn needs_declared_strides(&self) -> bool {
        false
    }
}

/// The operations that hipDNN has a table for.
pub(crate) fn tables() -> impl Iterator<Item = (&'static OpSchema, &'static Table)> {
    SCHEMAS.iter().filter_map(|&schema| Some((schema, schema.table()?)))
}

impl Op {
    /// The tensors that it reads.
    pub fn inputs(&self) -> Vec<TensorId> {
        self.tensors(Role::Input)
    }

    /// The tensors that it writes.
    pub fn outputs(&self) -> Vec<TensorId> {
        self.tensors(Role::Output)
    }

    /// Every connected tensor, with its field.
    #[doc(hidden)]
    pub fn ports(&self) -> Vec<(&'static Field, TensorId)> {
        let mut ports = Vec::new();
        for (field, value) in self.schema().fields().zip(self.values()) {
            ports.extend(value.tensors().iter().map(|&id| (field, id)));
        }
        ports
    }

    pub(crate) fn tensors(&self, role: Role) -> Vec<TensorId> {
        self.ports().into_iter().filter(|(field, _)| field.role == role).map(|(_, id)| id).collect()
    }

    /// The operation that binary files and descriptors hold for this one.
    pub(crate) fn to_stored(&self) -> Self {
        match &self.schema().storage {
            Storage::Table(_) => self.clone(),
            Storage::Custom { id, .. } => CustomOp::carrying(id, self).into(),
        }
    }

    /// The inverse of [`to_stored`](Self::to_stored).
    pub(crate) fn into_native(self) -> Result<Self> {
        match &self {
            Self::CustomOp(custom) => custom.carried().unwrap_or(Ok(self)),
            _ => Ok(self),
        }
    }
}
