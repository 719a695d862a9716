use std::f64::consts::TAU;

use ferrodnn_ir::{MiniFloat, Space};

use super::Operation;
use crate::lower::Lowering;
use crate::schema::Mode;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Result, Sampler, TensorId};

mode! {
    /// How random numbers are spread.
    pub enum Distribution, default Uniform {
        /// Evenly over `[0, 1)`, in steps of 2⁻²⁴ or the coarser ones of the result's type.
        Uniform = "uniform",
        /// Normally, with mean 0 and variance 1.
        Normal = "normal",
    }
}

operation! {
    /// Random numbers that depend only on the seed, the offset and each element's row-major position.
    ///
    /// Every device draws the same ones. This operation is ferrodnn's own.
    pub fn random(seed: TensorId, offset: TensorId) -> Random {
        /// An integer scalar.
        Input seed: TensorId = (),
        /// An integer scalar. Each value names a stream of its own.
        Input offset: TensorId = (),
        /// The result, row-major. Its dims must be given.
        Output y: TensorId = (),
        /// How the numbers are spread.
        Attribute distribution: Distribution = (),
    }

    stored as "ferrodnn.random"
}

impl Operation for Random {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        for id in [self.seed, self.offset] {
            node.expect_scalar(id)?;
            node.expect_type(id, &[DataType::Int32, DataType::Int64])?;
        }
        node.output(self.y, &node.given(self.y)?, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::default().ignoring([Some(self.seed), Some(self.offset)])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let y = node.view(self.y);
        let space = Space::new(&y.dims);
        let [seed, offset] = [self.seed, self.offset].map(|id| node.load(&space, id));
        let (uniform, position) = (|counter| space.uniform(seed, offset, counter), space.position());
        let value = match (self.distribution, MiniFloat::of(y.data_type)) {
            (Distribution::Uniform, None) => uniform(position),
            // Rounding to the nearest could give 1.
            (Distribution::Uniform, Some(format)) => {
                let steps = f64::from(2 << format.mantissa_bits);
                (uniform(position) * steps).floor() * steps.recip()
            }
            // Box and Muller's transform.
            (Distribution::Normal, _) => {
                ((1.0 - uniform(position * 2)).log() * -2.0).sqrt() * (uniform(position * 2 + 1) * TAU).cos()
            }
        };
        space.store(&y, value);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (_, dims) = draw.fresh_subject(1..=4);
        let (y, distribution) = (draw.result(&dims), draw.pick(Distribution::ALL));
        let [seed, offset] = [(); 2].map(|()| draw.indices(&[1]));
        draw.add(random(seed, offset).y(y).distribution(distribution));
    }
}
