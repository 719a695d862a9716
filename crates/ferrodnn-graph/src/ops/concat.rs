use super::Operation;
use super::shared::typed;
use crate::lower::Lowering;
use crate::schema::Presence::Required;
use crate::shape::{Shapes, Strides, axis_among};
use crate::widening::Promotion;
use crate::{Graph, Result, Sampler, TensorId};

operation! {
    /// Joins tensors along an axis. A producer that can be fused writes its part of the result directly.
    ///
    /// This operation is ferrodnn's own.
    pub fn concat(inputs: impl Into<Vec<TensorId>>, axis: i64) -> Concat {
        /// The parts, in order. They have the same size on every other axis.
        Input inputs: Vec<TensorId> = ().presence(Required),
        /// The result, laid out like the first input, or row-major if they are stacked.
        Output y: TensorId = (),
        /// The axis of the result along which the parts follow each other.
        Attribute axis: i64 = (),
        /// Whether that axis is a new one, which the inputs lack.
        Attribute stacks: bool = (),
    }

    stored as "ferrodnn.concat"
}

impl Operation for Concat {
    fn prepare(&mut self, graph: &mut Graph) {
        let types = self.inputs.iter().map(|&id| graph.get(id).and_then(|input| input.data_type));
        let common = types.reduce(|a, b| a.filter(|_| a == b)).flatten();
        typed(graph, &mut self.y, common);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let mut dims = node.dims(self.inputs[0]);
        let axis = axis_among(self.axis, dims.len() + usize::from(self.stacks))?;
        if self.stacks {
            self.inputs.iter().try_for_each(|&input| node.expect(input, &dims))?;
            dims.insert(axis, self.inputs.len() as i64);
        } else {
            let mut total = 0_i64;
            for &input in &self.inputs {
                dims[axis] = node.dims(input).get(axis).copied().unwrap_or(1);
                node.expect(input, &dims)?;
                total = total.saturating_add(dims[axis]);
            }
            dims[axis] = total;
        }
        node.output(self.y, &dims, Strides::Like(self.inputs[0]))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (y, mut start) = (node.view(self.y), 0);
        let axis = axis_among(self.axis, y.dims.len())?;
        for &input in &self.inputs {
            let mut part = node.view(input);
            if self.stacks {
                part.dims.insert(axis, 1);
                part.strides.insert(axis, 0);
            }
            node.program.push_copy(&part, &y.sliced(axis, start, part.dims[axis], 1));
            start += part.dims[axis];
        }
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let ((x, mut dims), stacks) = (draw.subject_of_any_type(1..=4), draw.chance(0.25));
        let axis = draw.axis(dims.len() + usize::from(stacks));
        let mut inputs = vec![x];
        for _ in 0..draw.between(0..=2) {
            if !stacks {
                dims[axis] = draw.between(1..=dims[axis] + 1);
            }
            let part = if draw.chance(0.2) { x } else { draw.input_like(&dims, x) };
            inputs.insert(draw.axis(inputs.len() + 1), part);
        }
        draw.add(concat(inputs, axis as i64).stacks(stacks));
    }
}
