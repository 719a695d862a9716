//! GEMMs on the FP8 tensor cores, with the operands' scales applied to partial sums.

use ferrodnn_ir::{Binary, Body, Contraction, DataType, Op, Operand, Scalar, Store, Type, View};

use super::matmul::{WgmmaGemm, suits};
use super::takes;
use super::tiling::{BlockTile, Schedule};
use crate::body::{Elementwise, Vectorized};
use crate::kernel::{KernelBuilder, codec};
use crate::plan::gemm::matmul::Gemm;
use crate::plan::planner::Planner;
use crate::plan::repack::Boxed;

/// The K of a stage, within which a scale must not change.
const STAGE_K: usize = 128;
const MOST_COLUMNS: usize = 128;

/// A GEMM whose operands are each FP8 elements times a scale.
pub(in crate::plan) struct Fp8Gemm {
    matmul: Gemm,
    scales: [Body; 2],
}

impl Fp8Gemm {
    /// The contraction, if it has that form. Its results must be too narrow to show what a stage's sums lose.
    pub fn of(planner: &Planner, contraction: &Contraction) -> Option<Self> {
        let [pair] = &contraction.pairs[..] else { return None };
        let rank = contraction.dims.len();
        let ((a, a_scale), (b, b_scale)) = (separate(&pair.a, rank - 1)?, separate(&pair.b, rank - 2)?);
        let matmul = Gemm {
            a,
            b: vec![b],
            epilogue: Elementwise { dims: contraction.dims.clone(), body: contraction.epilogue.clone() },
        };
        let is_narrow = |store: &Store| store.view.data_type.is_float() && store.view.data_type.bits() <= 16;
        let applies = takes(planner, matmul.element(&planner.target))
            && suits(&matmul)
            && !planner.is_frugal
            && contraction.epilogue.stores.iter().all(is_narrow);
        applies.then_some(Self { matmul, scales: [a_scale, b_scale] })
    }

    pub fn plan(&self, planner: &mut Planner) {
        let (Gemm { a, b, .. }, batch_rank) = (&self.matmul, self.matmul.batch_rank());
        let layouts = [(a, batch_rank + 1), (&b[0], batch_rank)].map(|(view, inner)| Boxed {
            element: view.data_type,
            inner,
            batch_rank,
        });
        let gemm = WgmmaGemm::new(planner, &self.matmul, layouts);
        // The partial sums take as many registers again.
        let schedule = gemm.choose(planner, BlockTile::all(1), |&Schedule { work, .. }| {
            let tile = work.tile;
            work.stage_k == STAGE_K / 2
                && tile.blocks == 1
                && tile.blocks_per_sm == 1
                && [64, MOST_COLUMNS].contains(&tile.columns)
        });

        let mut kernel = KernelBuilder::new("hopper/fp8_matmul");
        kernel
            .alias("ElementB", codec(b[0].data_type))
            .constant("BATCH_RANK", batch_rank)
            .code("using Real = float;\n");
        kernel.constant("B_SCALE_PER_COLUMN", !is_constant_in_blocks(&self.scales[1], batch_rank + 1, MOST_COLUMNS));
        for (scale, [name, prefix]) in self.scales.iter().zip([["ScaleA", "a_"], ["ScaleB", "b_"]]) {
            Vectorized::new(scale, batch_rank, 1, &planner.buffers).prefixed(prefix).define_formula(&mut kernel, name);
        }
        gemm.launch(planner, schedule, kernel, "FP8 ");
    }
}

/// An operand's elements, and the code for their scale.
fn separate(operand: &Operand, k_axis: usize) -> Option<(View, Body)> {
    let is_fp8 = |view: &View| matches!(view.data_type, DataType::Fp8E4M3 | DataType::Fp8E5M2);
    let Some(body) = &operand.prologue else {
        let stores = vec![Store { view: operand.view.clone(), value: 0, across_rows: false }];
        let one = Body { ops: vec![Op::Constant(Type::F32, Scalar::Float(1.0))], stores };
        return is_fp8(&operand.view).then(|| (operand.view.clone(), one));
    };
    let Op::Binary(Binary::Mul, x, y) = body.ops[body.stores[0].value] else { return None };
    [[x, y], [y, x]].into_iter().find_map(|[elements, value]| {
        let Op::Load(elements) = &body.ops[elements] else { return None };
        let mut scale = body.clone();
        scale.stores[0].value = value;
        scale.prune();
        (is_fp8(elements) && is_constant_in_blocks(&scale, k_axis, STAGE_K)).then(|| (elements.clone(), scale))
    })
}

fn is_constant_in_blocks(scale: &Body, axis: usize, size: usize) -> bool {
    scale.ops.iter().all(|op| match op {
        Op::LoadBlock(_, block) if block[axis].is_multiple_of(size) => true,
        _ => op.strides().is_none_or(|strides| strides[axis] == 0),
    })
}
