//! Batched matrix products.

use ferrodnn_ir::{Contraction, DataType, Operand, View};

use super::digits::{Digits, Part};
use super::{epilogue_of, portable};
use crate::Target;
use crate::body::{Map, joined};
use crate::plan::{Planner, hopper};

/// `a [B.., M, K]` times each `b [B.., K, N]`.
#[derive(Clone, Debug)]
pub(in crate::plan) struct Matmul {
    pub a: View,
    pub b: Vec<View>,
    pub epilogue: Map,
}

impl Matmul {
    /// The contraction's products, which share their left factor.
    pub fn of(contraction: &Contraction) -> Self {
        let b = contraction.pairs.iter().map(|product| product.b.view.clone()).collect();
        Self { a: contraction.pairs[0].a.view.clone(), b, epilogue: epilogue_of(contraction) }.simplified()
    }

    pub fn batch_rank(&self) -> usize {
        self.a.dims.len() - 2
    }

    /// M, N and K.
    pub fn sizes(&self) -> [usize; 3] {
        let rows = self.batch_rank();
        [self.a.dims[rows], self.b[0].dims[rows + 1], self.a.dims[rows + 1]]
    }

    pub fn element(&self, target: &Target) -> DataType {
        let types = self.b.iter().chain([&self.a]).map(|view| view.data_type);
        target.product_type(types, self.epilogue.body.precision())
    }

    /// The same products with the output's rows contiguous, and the fewest and largest matrices.
    pub fn simplified(mut self) -> Self {
        let rows = self.batch_rank();
        let output = self.epilogue.output();
        if self.b.len() == 1 && output.strides[rows] == 1 && output.strides[rows + 1] > 1 {
            self = self.with_axes(&(0..rows).chain([rows + 1, rows]).collect::<Vec<_>>());
            std::mem::swap(&mut self.a, &mut self.b[0]);
        }
        for axis in (0..rows).rev() {
            if self.b.iter().all(|b| b.strides[axis] == 0 || b.dims[axis] == 1)
                && let Some((a, epilogue)) = joined(&self.a, axis, rows).zip(self.epilogue.joined(axis, rows))
            {
                (self.a, self.epilogue) = (a, epilogue);
                self.b.iter_mut().for_each(|b| b.dims[axis] = 1);
            }
        }
        self.with_axes(&(0..rows + 2).filter(|&axis| axis >= rows || self.a.dims[axis] > 1).collect::<Vec<_>>())
    }

    fn with_axes(&self, axes: &[usize]) -> Self {
        Self {
            a: self.a.permuted(axes),
            b: self.b.iter().map(|b| b.permuted(axes)).collect(),
            epilogue: self.epilogue.arranged(&axes.iter().copied().map(Some).collect::<Vec<_>>()),
        }
    }

    pub fn plan(&self, planner: &mut Planner) {
        if hopper::matmul::applies(planner, self) {
            return hopper::matmul::plan(planner, self);
        }
        let factors = [&self.a, &self.b[0]].map(Operand::stored);
        let product = portable::Product::new(factors, digits(&self.a.dims, &self.epilogue.dims), &self.epilogue);
        portable::Product { twin: self.b.get(1).cloned(), ..product }.plan(planner);
    }
}

/// For a left factor and a result of these dims.
pub(super) fn digits(a: &[usize], result: &[usize]) -> Digits {
    let (row, last) = (a.len() - 2, a.len() - 1);
    let mut digits = Digits::default();
    for axis in (0..row).rev() {
        digits.push(Part::Batch, result[axis], [Some((axis, 1)); 3]);
    }
    digits.push(Part::Row, result[row], [Some((row, 1)), None, Some((row, 1))]);
    digits.push(Part::Column, result[last], [None, Some((last, 1)), Some((last, 1))]);
    digits.push(Part::Depth, a[last], [Some((last, 1)), Some((row, 1)), None]);
    digits
}
