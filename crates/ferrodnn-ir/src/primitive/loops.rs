//! Maps and reductions over one space.

use std::cmp::Reverse;

use crate::{Binary, Body, Op, Reduction, Scalar, Store, ValueId};

/// A body run at every point of a space. Points that differ only along the reduced axes form a row.
///
/// A device runs the [`passes`](Self::passes) in order. Within one, it loads what a point needs before it stores that
/// point's results, which is what makes a loop safe in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// The size of each axis. There may be no axis at all.
    pub dims: Vec<usize>,
    /// The axes that [`Op::Reduce`] combines over. None is of size 1.
    pub reduced: Vec<bool>,
    /// The code.
    pub body: Body,
}

/// One sweep along the rows of a [`Loop`]. It needs only reductions that earlier passes finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// The reductions that it accumulates.
    pub reductions: Vec<ValueId>,
    /// The stores that it makes at every point.
    pub stores: Vec<Store>,
}

impl Loop {
    /// The loop, unless one of its stores would be made twice. Without reductions, it forgets its rows.
    pub(crate) fn new(dims: &[usize], reduced: &[bool], body: Body) -> Option<Self> {
        let mut kernel = Self { dims: dims.to_vec(), reduced: reduced.to_vec(), body };
        if !kernel.stores_each_element_once() {
            return None;
        }
        let reduces = kernel.body.ops.iter().any(|op| matches!(op, Op::Reduce(..)));
        if !reduces && kernel.body.stores.iter().all(|store| !store.across_rows && !kernel.is_row_store(store)) {
            kernel.reduced.fill(false);
        }
        Some(kernel)
    }

    /// Whether it has reduced axes.
    pub fn reduces(&self) -> bool {
        self.reduced.contains(&true)
    }

    /// The number of points in a row.
    pub fn row_len(&self) -> usize {
        self.dims.iter().zip(&self.reduced).filter(|(_, reduced)| **reduced).map(|(size, _)| size).product()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.dims.iter().product::<usize>() / self.row_len()
    }

    /// Which values differ between the points of one row.
    pub fn varies_in_row(&self) -> Vec<bool> {
        self.body.propagate(|op, varies| match op {
            Op::Accumulator(..) => true,
            Op::Reduce(..) => false,
            _ => op.strides().is_some_and(|strides| self.moves_in_row(strides)) || op.operands().any(|x| varies[x]),
        })
    }

    /// For each value, the number of passes that must have finished before it can be computed.
    pub fn depths(&self) -> Vec<usize> {
        self.body.propagate(|op, depths| {
            op.operands().map(|x| depths[x]).max().unwrap_or(0) + usize::from(matches!(op, Op::Reduce(..)))
        })
    }

    /// The sweeps that the loop takes, with every reduction and store in the earliest that can have it.
    pub fn passes(&self) -> Vec<Pass> {
        let depths = self.depths();
        let mut passes = vec![Pass::default(); depths.iter().max().map_or(0, |depth| depth + 1)];
        for (value, op) in self.body.ops.iter().enumerate() {
            if let Op::Reduce(..) = op {
                passes[depths[value] - 1].reductions.push(value);
            }
        }
        for store in self.body.stores.iter().filter(|store| !self.is_row_store(store)) {
            passes[depths[store.value]].stores.push(store.clone());
        }
        passes.retain(|pass| *pass != Pass::default());
        passes
    }

    /// The stores that are made once per row, after the last pass.
    pub fn row_stores(&self) -> impl Iterator<Item = &Store> {
        self.body.stores.iter().filter(|store| self.is_row_store(store))
    }

    /// Whether a store is one of the [`row_stores`](Self::row_stores).
    pub fn is_row_store(&self, store: &Store) -> bool {
        self.reduces() && !self.moves_in_row(&store.view.strides)
    }

    fn moves_in_row(&self, strides: &[usize]) -> bool {
        strides.iter().zip(&self.reduced).any(|(&stride, &reduced)| reduced && stride != 0)
    }

    pub(crate) fn stores_each_element_once(&self) -> bool {
        let varies = self.varies_in_row();
        self.body.stores.iter().all(|store| {
            let per_row = self.is_row_store(store);
            let moves_along = |reduced: bool| if reduced { !per_row } else { !store.across_rows };
            let mut axes = store.view.axes().zip(&self.reduced).filter(|((size, _), _)| *size > 1);
            axes.all(|((_, stride), &reduced)| (stride != 0) == moves_along(reduced))
                && !(per_row && varies[store.value])
        })
    }

    /// Whether it takes a [`Reduction::Variance`].
    pub fn has_variance(&self) -> bool {
        self.body.ops.iter().any(|op| matches!(op, Op::Reduce(Reduction::Variance, _)))
    }

    /// The same loop with each variance as two plain sums: a pass for the mean, and one for the squared distances from it.
    pub fn with_two_pass_variance(&self) -> Self {
        let body = self.body.rewritten(|body, op| {
            let Op::Reduce(Reduction::Variance, term) = op else { return body.push(op) };
            let count = body.constant(body.type_of(term), Scalar::Float(self.row_len() as f64));
            let mean_of = |body: &mut Body, term| {
                let sum = body.push(Op::Reduce(Reduction::Sum, term));
                body.push(Op::Binary(Binary::Div, sum, count))
            };
            let mean = mean_of(body, term);
            let distance = body.push(Op::Binary(Binary::Sub, term, mean));
            let square = body.push(Op::Binary(Binary::Mul, distance, distance));
            mean_of(body, square)
        });
        Self { dims: self.dims.clone(), reduced: self.reduced.clone(), body }
    }

    /// The same loop with the fewest axes, nested as in the memory of its largest tensor, the innermost last.
    pub fn simplified(&self) -> Self {
        let views = self.body.loads().chain(self.body.stores.iter().map(|store| &store.view));
        let largest = views.max_by_key(|view| view.distinct());
        let mut order: Vec<usize> = (0..self.dims.len()).filter(|&axis| self.dims[axis] > 1).collect();
        order.sort_by_key(|&axis| Reverse(largest.map(|view| view.strides[axis].wrapping_sub(1))));

        // Each new axis takes the strides of the innermost of the old ones that it joins.
        let (mut dims, mut innermost): (Vec<usize>, Vec<usize>) = Default::default();
        for axis in order {
            if let (Some(size), Some(outer)) = (dims.last_mut(), innermost.last_mut())
                && self.reduced[*outer] == self.reduced[axis]
                && self.body.can_join(*outer, axis, self.dims[axis])
            {
                (*size, *outer) = (*size * self.dims[axis], axis);
            } else {
                dims.push(self.dims[axis]);
                innermost.push(axis);
            }
        }
        let pick = |per_axis: &[usize]| Some(innermost.iter().map(|&axis| per_axis[axis]).collect());
        let body = self.body.reindexed(&dims, pick, pick).expect("picking axes cannot fail");
        Self { dims, reduced: innermost.iter().map(|&axis| self.reduced[axis]).collect(), body }
    }
}
