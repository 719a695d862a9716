//! Moves scalar code to the axes that a template works in.

use ferrodnn_ir::{Body, Op, Precision, Store, View};

/// A body without reductions, and the space that it runs over.
#[derive(Clone, Debug)]
pub(crate) struct Elementwise {
    pub dims: Vec<usize>,
    pub body: Body,
}

impl Elementwise {
    /// The map whose axis `i` is this one's axis `axes[i]`, or a new one of size 1. Axes left out must have size 1.
    pub fn arranged(&self, axes: &[Option<usize>]) -> Self {
        let pick = |own: &[usize], absent| axes.iter().map(|axis| axis.map_or(absent, |axis| own[axis])).collect();
        let dims: Vec<_> = pick(&self.dims, 1);
        let body = self.body.reindexed(&dims, |strides| Some(pick(strides, 0)), |block| Some(pick(block, 1)));
        Self { body: body.expect("picking axes cannot fail"), dims }
    }

    /// The map with an axis cut in two, the second of size `inner`. The body must have no block scales.
    pub fn split(&self, axis: usize, inner: usize) -> Self {
        let cut = |own: &[usize], parts: [usize; 2]| [&own[..axis], &parts, &own[axis + 1..]].concat();
        let dims = cut(&self.dims, [self.dims[axis] / inner, inner]);
        let body = self.body.reindexed(&dims, |own| Some(cut(own, [own[axis] * inner, own[axis]])), |_| None);
        Self { body: body.expect("the body has no block scales"), dims }
    }

    /// The map with axis `outer` joined to `inner` and left at size 1, if every access allows that.
    pub fn joined(&self, outer: usize, inner: usize) -> Option<Self> {
        let mut dims = self.dims.clone();
        (dims[outer], dims[inner]) = (1, dims[outer] * dims[inner]);
        let strides = |own: &[usize]| joined_strides(&self.dims, own, outer, inner);
        Some(Self { body: self.body.reindexed(&dims, strides, |_| None)?, dims })
    }

    /// A map that stores each accumulator in its view, as it is.
    pub fn storing(views: &[View], precision: Precision) -> Self {
        let ops = (0..views.len()).map(|number| Op::Accumulator(precision.into(), number)).collect();
        let store =
            |(value, view): (usize, &View)| Store { view: view.broadcast(&view.dims), value, across_rows: false };
        let stores = views.iter().enumerate().map(store).collect();
        Self { dims: views[0].dims.clone(), body: Body { ops, stores } }
    }

    /// Where the first result goes, whose layout the kernels follow.
    pub fn output(&self) -> &View {
        &self.body.stores[0].view
    }
}

/// The view with axis `outer` joined to `inner` and left at size 1, if they follow each other in memory.
pub(crate) fn joined(view: &View, outer: usize, inner: usize) -> Option<View> {
    let mut joined = View { strides: joined_strides(&view.dims, &view.strides, outer, inner)?, ..view.clone() };
    (joined.dims[outer], joined.dims[inner]) = (1, view.dims[outer] * view.dims[inner]);
    Some(joined)
}

fn joined_strides(dims: &[usize], strides: &[usize], outer: usize, inner: usize) -> Option<Vec<usize>> {
    let mut joined = strides.to_vec();
    (joined[outer], joined[inner]) = (0, strides[if dims[inner] == 1 { outer } else { inner }]);
    (dims[outer] == 1 || dims[inner] == 1 || strides[outer] == strides[inner] * dims[inner]).then_some(joined)
}
