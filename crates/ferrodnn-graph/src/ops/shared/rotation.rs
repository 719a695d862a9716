//! What a rotary embedding and its gradient have in common.

use ferrodnn_ir::{Space, View};

use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::{DataType, Result, Sampler, TensorId, ensure};

/// The ports and attributes of either.
pub struct Rotation {
    pub x: TensorId,
    pub freqs: TensorId,
    pub y: TensorId,
    pub output_scale: Option<f32>,
    pub rope_dim: i64,
    pub rope_offset_ext: Option<i64>,
}

impl Rotation {
    pub fn infer(&self, node: &mut Shapes) -> Result<()> {
        let mut dims = node.at_least(self.x, 2)?;
        node.output(self.y, &dims, Strides::Of(self.x))?;
        let last = dims.len() - 1;
        (_, dims[last]) = self.range(dims[last])?;
        let own = node.dims(self.freqs);
        let rule = format_args!("has dims {own:?}, but needs the rank and the last dim of {dims:?}");
        node.require(self.freqs, own.len() == dims.len() && own[last] == dims[last], rule)?;
        node.expect_broadcast(self.freqs, &dims)?;
        node.expect_type(self.freqs, &[DataType::Float, DataType::Double])
    }

    /// The first element of a row that is rotated, and how many are.
    fn range(&self, size: i64) -> Result<(i64, i64)> {
        let width = if self.rope_dim == 0 { size } else { self.rope_dim };
        ensure!((2..=size).contains(&width) && width % 2 == 0, "{width} of {size} elements cannot be rotated in pairs");
        let start = self.rope_offset_ext.unwrap_or(size - width);
        ensure!(
            (0..=size - width).contains(&start),
            "rope_offset_ext is {start}, but must be from 0 to {}",
            size - width
        );
        Ok((start, width))
    }

    /// Appends the rotation, or its transpose.
    pub fn lower(&self, node: &mut Lowering, is_transposed: bool) -> Result<()> {
        let (x, y) = (node.view(self.x), node.view(self.y));
        let (last, scale) = (x.dims.len() - 1, f64::from(self.output_scale.unwrap_or(1.0)));
        let (start, width) = self.range(x.dims[last] as i64).map(|(start, width)| (start as usize, width as usize))?;
        let halves = |view: &View, start| [0, 1].map(|half| view.sliced(last, start + half * width / 2, width / 2, 1));
        let [cosines, sines] = self.tables(node, [&x, &y], scale);

        let results = halves(&y, start);
        let space = Space::new(&results[0].dims);
        let [[a, b], cos, sin] = [(&x, start), (&cosines, 0), (&sines, 0)]
            .map(|(view, start)| halves(view, start).map(|half| space.load(&half)));
        let [down, up] = if is_transposed { [sin[1], -sin[0]] } else { [-sin[0], sin[1]] };
        space.store(&results[0], a * cos[0] + b * down);
        space.store(&results[1], b * cos[1] + a * up);
        node.program.push_loop(space);

        for (first, count) in [(0, start), (start + width, x.dims[last] - start - width)] {
            if count > 0 {
                let [from, to] = [&x, &y].map(|view| view.sliced(last, first, count, 1));
                let space = Space::new(&to.dims);
                space.store(&to, space.load(&from) * scale);
                node.program.push_loop(space);
            }
        }
        Ok(())
    }

    /// The scaled cosines and sines, which every head shares.
    fn tables(&self, node: &mut Lowering, tensors: [&View; 2], scale: f64) -> [View; 2] {
        let (freqs, data_type) = (node.view(self.freqs), node.program.precision(tensors).data_type());
        let tables = ["cosines", "sines"].map(|name| node.temporary_like(name, data_type, &freqs.dims, &freqs));
        let space = Space::new(&freqs.dims);
        let angle = space.load(&freqs);
        space.store(&tables[0], angle.cos() * scale);
        space.store(&tables[1], angle.sin() * scale);
        node.program.push_loop(space);
        tables
    }

    pub fn sample(draw: &mut Sampler) -> Self {
        let (mut x, mut dims) = draw.subject(2..=4);
        let last = dims.len() - 1;
        if dims[last] == 1 {
            dims[last] = 2;
            x = draw.input(&dims);
        }
        let size = dims[last];
        let rope_dim = if size % 2 == 0 && draw.chance(0.5) { 0 } else { 2 * draw.between(1..=size / 2) };
        let width = if rope_dim == 0 { size } else { rope_dim };
        dims.iter_mut().filter(|_| draw.chance(0.4)).for_each(|dim| *dim = 1);
        dims[last] = width;
        Self {
            x,
            freqs: draw.typed(&dims, DataType::Float),
            y: TensorId::NEW,
            output_scale: draw.maybe(|_| 0.125),
            rope_dim,
            rope_offset_ext: draw.maybe(|draw| draw.between(0..=size - width)),
        }
    }
}
