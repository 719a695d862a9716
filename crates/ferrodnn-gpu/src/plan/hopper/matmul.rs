//! Batched GEMMs.

use std::ops::Range;

use ferrodnn_ir::View;

use super::epilogue::Boxing;
use super::exit::{COLUMN, Exit};
use super::output::TileOutput;
use super::tiling::{BlockTile, Schedule, TileWork, chunks};
use super::{MMA_ROWS, MOST_SIZE, elements_in, epilogue, takes_along_k, units_of};
use crate::body::Elementwise;
use crate::kernel::{BoxAxis, Divisor, FieldValue, Int, KernelBuilder, TensorMap, codec};
use crate::plan::gemm::epilogue::{Splits, TileAxes};
use crate::plan::gemm::matmul::Gemm;
use crate::plan::planner::Planner;
use crate::plan::repack::Boxed;

const BATCH_AXES: usize = 3;
/// Among the epilogue's.
const ROW_AXES: Range<usize> = 1..2;
/// As in `hopper/matmul.cuh`.
const BAND: usize = 16;

pub(in crate::plan) fn applies(planner: &Planner, matmul: &Gemm) -> bool {
    takes_along_k(planner, matmul.element(&planner.target))
        && suits(matmul)
        && (!planner.is_frugal || reads_in_place(planner, matmul))
}

/// Whether no operand needs a copy.
fn reads_in_place(planner: &Planner, matmul: &Gemm) -> bool {
    let [a, b] = layouts(planner, matmul);
    a.fits(planner, &matmul.a) && matmul.b.iter().all(|view| b.fits(planner, view))
}

pub(super) fn suits(matmul: &Gemm) -> bool {
    matmul.batch_rank() <= BATCH_AXES
        && matmul.sizes().iter().all(|&size| size < MOST_SIZE)
        && matmul.epilogue.dims.iter().product::<usize>() / (MMA_ROWS * 16) < MOST_SIZE / 64
}

/// A 16-bit operand stays contiguous along the axis that it is. Any other becomes so along K.
pub(super) fn layouts(planner: &Planner, matmul: &Gemm) -> [Boxed; 2] {
    let (element, batch_rank) = (matmul.element(&planner.target), matmul.batch_rank());
    [(&matmul.a, batch_rank, batch_rank + 1), (&matmul.b[0], batch_rank + 1, batch_rank)].map(|(view, lines, k)| {
        let inner = if element.bits() == 16 && view.strides[lines] == 1 && view.dims[lines] > 1 { lines } else { k };
        Boxed { element, inner, batch_rank }
    })
}

pub(in crate::plan) fn plan(planner: &mut Planner, matmul: &Gemm) {
    let gemm = WgmmaGemm::new(planner, matmul, layouts(planner, matmul));
    let schedule = gemm.choose(planner, BlockTile::all_for_matmuls(matmul.b.len()), |_| true);
    let template = if schedule.work.tile.is_paired { "hopper/paired_matmul" } else { "hopper/matmul" };
    let prefix = super::note_precision(planner, gemm.a.data_type);
    gemm.launch(planner, schedule, KernelBuilder::new(template), prefix);
}

/// A GEMM for `hopper/matmul.cuh`, with operands that TMA can read.
pub(super) struct WgmmaGemm {
    a: View,
    b: Vec<View>,
    layouts: [Boxed; 2],
    /// In the axes column, row and batch, the innermost first.
    map: Elementwise,
    /// The rows, columns and K.
    pub sizes: [usize; 3],
    /// The batches that the grid covers, the innermost first.
    batches: [usize; BATCH_AXES],
    exit: Exit,
    keeps_rows_together: bool,
}

impl WgmmaGemm {
    pub fn new(planner: &mut Planner, matmul: &Gemm, layouts: [Boxed; 2]) -> Self {
        let row = matmul.batch_rank();
        let map = matmul.epilogue.arranged(&[&[Some(row + 1), Some(row)], &batch_axes(row)[..]].concat());
        Self {
            a: layouts[0].prepare(planner, &matmul.a),
            b: matmul.b.iter().map(|view| layouts[1].prepare(planner, view)).collect(),
            layouts,
            sizes: matmul.sizes(),
            batches: std::array::from_fn(|axis| map.dims[2 + axis]),
            exit: Exit::of(planner, &map, ROW_AXES, 1),
            keeps_rows_together: true,
            map,
        }
    }

    /// Says that a tile's rows are no neighbours in the output.
    pub fn scatters_rows(&mut self) {
        (self.exit, self.keeps_rows_together) = (self.exit.unless_boxed(false), false);
    }

    /// Whether each operand is contiguous across K.
    fn transposed(&self) -> [bool; 2] {
        [0, 1].map(|side| self.layouts[side].inner == self.layouts[side].batch_rank + side)
    }

    fn lines(&self) -> TileAxes {
        TileAxes { columns: (COLUMN, self.sizes[1]), rows: self.keeps_rows_together.then_some((1, self.sizes[0])) }
    }

    fn tile_counts(&self, tile: BlockTile) -> [usize; 2] {
        let row_tiles = self.sizes[0].div_ceil(tile.row_blocks() * MMA_ROWS);
        [row_tiles.next_multiple_of(tile.cluster()), self.sizes[1].div_ceil(tile.columns)]
    }

    /// The best of the schedules that the kernel `allows`.
    pub fn choose(
        &self,
        planner: &mut Planner,
        tiles: impl Iterator<Item = BlockTile>,
        allows: impl Fn(&Schedule) -> bool,
    ) -> Schedule {
        let ([a_transposed, b_transposed], k) = (self.transposed(), units_of(self.a.data_type, self.sizes[2]));
        let output = TileOutput::of(&self.map, self.lines());
        let tiles = tiles.filter(|tile| !b_transposed || tile.suits_transposed());
        let works = tiles.flat_map(|tile| {
            let rows = tile.row_blocks() * MMA_ROWS;
            chunks(k, false).map(move |chunk| TileWork {
                tile,
                tiles: self.tile_counts(tile).iter().chain(&self.batches).product(),
                steps: k.div_ceil(chunk),
                stage_bytes: (2 * chunk * (rows + tile.width())).next_multiple_of(1024),
                copied_bytes: 2 * chunk * (rows.min(self.sizes[0]) + tile.width()),
                copied_rows: if a_transposed { tile.row_blocks() * chunk } else { rows }
                    + tile.column_rows(chunk, b_transposed),
                stage_k: chunk,
                exit: self.exit,
                output,
            })
        });
        let schedules: Vec<_> = works.flat_map(|work| work.schedules(planner, work.steps)).filter(allows).collect();
        let target = planner.target;
        planner.choose_by_kind(schedules, |schedule| schedule.clocks(&target), Schedule::kind)
    }

    /// `kernel` has whatever its template needs beyond `hopper/matmul.cuh`, and `prefix` starts its description.
    pub fn launch(&self, planner: &mut Planner, schedule: Schedule, mut kernel: KernelBuilder, prefix: &str) {
        let (TileWork { tile, stage_k: chunk, steps, .. }, row) = (schedule.work, self.layouts[0].batch_rank);
        let ([a_transposed, b_transposed], [row_tiles, column_tiles]) = (self.transposed(), self.tile_counts(tile));
        let tensor_map = |view: &View, side: usize, lines: usize| {
            let inner = self.layouts[side].inner;
            let mut counts = if self.transposed()[side] {
                [lines.min(64), chunk]
            } else {
                [elements_in(view.data_type, chunk), lines]
            };
            counts[1] /= [1, tile.cluster()][side];
            let matrix = [BoxAxis::new(inner, counts[0]), BoxAxis::new(2 * row + 1 - inner, counts[1])];
            TensorMap::new(view, &[&matrix[..], &batch_axes(row).map(|axis| BoxAxis::new(axis, 1))].concat())
        };
        let moves = |view: &View| {
            let moves_along = |axis: usize| view.strides[axis] != 0 && view.dims[axis] > 1;
            FieldValue::array(batch_axes(row).map(|axis| Int(axis.is_some_and(moves_along).into())))
        };

        let splits = Splits::new(planner, &self.map, self.b.len(), schedule.splits, COLUMN);
        let grid = schedule.define(&mut kernel, &planner.target);
        kernel.alias("Element", codec(self.a.data_type)).constant("CHUNK", chunk);
        kernel.constant("A_TRANSPOSED", a_transposed).constant("B_TRANSPOSED", b_transposed);
        kernel.field("a", tensor_map(&self.a, 0, MMA_ROWS)).field("a_moves", moves(&self.a));
        kernel.field("b", FieldValue::array(self.b.iter().map(|view| tensor_map(view, 1, tile.columns))));
        kernel.field("b_moves", moves(&self.b[0])).field("batches", FieldValue::array(self.batches.map(Divisor)));
        kernel.field("rows", self.sizes[0]).field("columns", self.sizes[1]).field("row_tiles", Int(row_tiles));
        kernel.field("tiles", Divisor(row_tiles * column_tiles)).field("band_tiles", Divisor(BAND * column_tiles));
        kernel.field("last_band_rows", Divisor((row_tiles % BAND).max(1)));
        kernel.field("chunks", Int(steps)).field("chunks_per_split", Int(steps.div_ceil(schedule.splits)));
        let maps = |view: &View, slab| {
            let axes = [slab, 16, 1, 1, 1].into_iter().enumerate().map(|(axis, count)| BoxAxis::new(axis, count));
            vec![TensorMap::new(view, &Vec::from_iter(axes))]
        };
        let boxing = Boxing { row_axes: ROW_AXES, maps: &maps };
        epilogue::define(planner, &mut kernel, schedule, &splits.map, self.lines(), Some(boxing));
        planner.launch(kernel, grid, format!("{prefix}{}", schedule.method()));
        splits.finish(planner);
    }
}

/// The batch axes of matrices whose rows are axis `row`, the innermost first.
fn batch_axes(row: usize) -> [Option<usize>; BATCH_AXES] {
    std::array::from_fn(|number| row.checked_sub(number + 1))
}
