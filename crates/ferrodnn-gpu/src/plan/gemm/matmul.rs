//! Batched GEMMs.

use ferrodnn_ir::{Contraction, DataType, View};

use super::epilogue::epilogue_of;
use super::index_map::{GemmAxis, IndexMap};
use crate::body::{Elementwise, joined};
use crate::target::Target;

/// `a [B.., M, K]` times each `b [B.., K, N]`.
#[derive(Clone, Debug)]
pub(in crate::plan) struct Gemm {
    pub a: View,
    pub b: Vec<View>,
    pub epilogue: Elementwise,
}

impl Gemm {
    /// The contraction's pairs, which share their left operand.
    pub fn of(contraction: &Contraction) -> Self {
        let b = contraction.pairs.iter().map(|pair| pair.b.view.clone()).collect();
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
        target.operand_type(types, self.epilogue.body.precision())
    }

    /// The same GEMM with the output's rows contiguous, and the fewest and largest matrices.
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
}

/// For a left operand and a result of these dims.
pub(in crate::plan) fn matmul_index_map(a: &[usize], result: &[usize]) -> IndexMap {
    let (row, last) = (a.len() - 2, a.len() - 1);
    let mut index_map = IndexMap::default();
    for axis in (0..row).rev() {
        index_map.push(GemmAxis::Batch, result[axis], [Some((axis, 1)); 3]);
    }
    index_map.push(GemmAxis::Row, result[row], [Some((row, 1)), None, Some((row, 1))]);
    index_map.push(GemmAxis::Column, result[last], [None, Some((last, 1)), Some((last, 1))]);
    index_map.push(GemmAxis::K, a[last], [Some((last, 1)), Some((row, 1)), None]);
    index_map
}
