use ferrodnn_ir::{Primitive, Scan};

use super::Operation;
use super::shared::ordering::along;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides, axis_among};
use crate::widening::Promotion;
use crate::{DataType, Result, Sampler, TensorId};

operation! {
    /// The sum of each element and those before it along an axis. Integers and booleans are summed exactly, and wrap around.
    ///
    /// This operation is ferrodnn's own.
    pub fn cumsum(x: TensorId, axis: i64) -> Cumsum {
        /// The input.
        Input x: TensorId = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// The axis along which the sums run.
        Attribute axis: i64 = (),
    }

    stored as "ferrodnn.cumsum"
}

impl Operation for Cumsum {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.x);
        axis_among(self.axis, dims.len())?;
        node.output(self.y, &dims, Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (x, y) = (node.view(self.x), node.view(self.y));
        let axis = axis_among(self.axis, x.dims.len())?;
        let sums = if x.data_type.is_float() { node.program.precision([&x, &y]).data_type() } else { DataType::Int64 };
        let input = along(&node.converted(&x, sums), axis);
        node.fill_as(&y, sums, |node, y| node.program.push(Primitive::Scan(Scan { input, output: along(y, axis) })));
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (mut x, mut dims) = draw.subject(1..=4);
        if draw.chance(0.2) {
            dims = draw.pick(&[vec![5000], vec![2, 2100], vec![700, 3]]);
            x = draw.input(&dims);
        }
        let op = cumsum(x, draw.axis(dims.len()) as i64).y(draw.result(&dims));
        if !draw.graph[x].is_virtual && draw.chance(0.3) {
            let integer = draw.pick(&[DataType::Int64, DataType::Int32, DataType::Boolean]);
            draw.retype(x, integer);
            draw.retype(op.y, DataType::Int64);
        }
        draw.add(op);
    }
}
