//! The tiled product that takes any type and layout, on any card.

use ferrodnn_ir::{DataType, Operand, View};

use super::digits::{A, B, Digits, OUTPUT, Part};
use super::{Lines, Splits, Staged, quantized};
use crate::body::{ACCESS_BYTES, Map, Vectorized, longest_run};
use crate::kernel::{Divisor, Grid, Kernel, codec};
use crate::plan::Planner;
use crate::target::WARP;

/// The rows and columns of a block's tile, and of each warp's.
const TILES: [[usize; 4]; 6] =
    [[128, 128, 64, 32], [128, 64, 32, 32], [64, 64, 32, 32], [128, 16, 32, 16], [32, 32, 16, 16], [16, 64, 16, 16]];
/// The steps that a split must keep, to be worth its partial sums.
const LEAST_STEPS: usize = 8;

/// Which of the jobs in `product/jobs.cuh` a block runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Jobs {
    Dense,
    Routed { segments: usize },
    Segmented,
}

pub(super) struct Product<'a> {
    pub factors: [Operand; 2],
    /// A second right factor, laid out like the first.
    pub twin: Option<View>,
    pub digits: Digits,
    pub epilogue: &'a Map,
    pub jobs: Jobs,
    /// With the fields that the jobs need.
    pub kernel: Kernel,
}

#[derive(Clone, Copy, Debug)]
struct Tiling {
    rows: usize,
    columns: usize,
    warp_rows: usize,
    warp_columns: usize,
    depth: usize,
    splits: usize,
}

impl Tiling {
    fn warps(self) -> usize {
        self.rows / self.warp_rows * (self.columns / self.warp_columns)
    }
}

/// How a factor is read: `run` elements at a time, along the depth or across the tile's lines.
#[derive(Clone, Copy, Debug)]
struct Reading {
    axis: usize,
    run: usize,
    across: bool,
}

impl<'a> Product<'a> {
    pub fn new(factors: [Operand; 2], digits: Digits, epilogue: &'a Map) -> Self {
        Self { factors, twin: None, digits, epilogue, jobs: Jobs::Dense, kernel: Kernel::new("product/portable") }
    }

    pub fn plan(self, planner: &mut Planner) {
        let types = self.factors.iter().map(|factor| factor.view.data_type);
        let element = planner.target.product_type(types, self.epilogue.body.precision());
        let is_tf32 = element == DataType::Float && planner.preferences.allow_tf32 && planner.target.has_tf32();
        let readings = [A, B].map(|tensor| self.reading(planner, tensor));
        let (candidates, multiprocessors) = (self.candidates(planner, element), planner.target.multiprocessors);
        let tiling = planner.choose(candidates, |&tiling| self.cost(tiling, element, readings, multiprocessors));
        let [rows, columns, depth] = [Part::Row, Part::Column, Part::Depth].map(|part| self.digits.size(part));

        let lines = Lines { columns: self.digits.run(Part::Column, OUTPUT).unwrap_or((0, 1)), rows: self.row_run() };
        let splits = Splits::new(planner, self.epilogue, self.products(), tiling.splits, lines.columns.0);
        let mut kernel = self.kernel.clone();
        kernel.alias("Element", codec(element));
        kernel.constant("ROUNDS_TO_TF32", is_tf32);
        kernel
            .constant("ROUTED", matches!(self.jobs, Jobs::Routed { .. }))
            .constant("SEGMENTED", self.jobs == Jobs::Segmented);
        kernel
            .constant("TILE_ROWS", tiling.rows)
            .constant("TILE_COLUMNS", tiling.columns)
            .constant("TILE_DEPTH", tiling.depth);
        kernel.constant("WARP_ROWS", tiling.warp_rows).constant("WARP_COLUMNS", tiling.warp_columns);
        kernel.field("rows", rows).field("columns", columns).field("depth", depth);
        kernel
            .field("row_tiles", Divisor(self.row_tiles(tiling)))
            .field("column_tiles", Divisor(self.column_tiles(tiling)));
        kernel.field("splits", Divisor(tiling.splits));
        kernel.field("depth_per_split", depth.div_ceil(tiling.splits).next_multiple_of(tiling.depth));
        self.digits.define(&mut kernel, [&self.factors[A].view.dims, &self.factors[B].view.dims, &splits.map.dims]);
        let staged = Staged::new(tiling.warp_columns / self.products(), self.products());
        kernel.optional("b_twin", self.twin.as_ref());
        staged.define(planner, &mut kernel, &splits.map, lines);
        for (name, (factor, reading)) in ["A", "B"].into_iter().zip(self.factors.iter().zip(readings)) {
            define_factor(planner, &mut kernel, name, factor, reading);
        }

        // Either of a tile's two sides may be the padded one.
        let tile_bytes = |lines: usize| element.bytes(lines * tiling.depth) + 16 * lines.max(tiling.depth);
        let stage_bytes = tile_bytes(tiling.rows) + tile_bytes(tiling.columns);
        let threads = tiling.warps() * WARP;
        let is_light = element != DataType::Double && readings.iter().all(|reading| reading.run >= 4);
        let grid = Grid {
            blocks: self.tiles(tiling) * tiling.splits,
            threads,
            blocks_per_sm: if is_light { 512 } else { 256 } / threads,
            shared_bytes: (2 * stage_bytes).max(tiling.warps() * staged.bytes_per_warp(&splits.map)),
        };
        let unit = match element.bits() {
            16 => format!("mma.sync in {element}"),
            _ if is_tf32 => "mma.sync in TF32".into(),
            _ => format!("multiply-adds in {element}"),
        };
        let method = format!("{unit} on {}x{} tiles{}", tiling.rows, tiling.columns, Splits::note(tiling.splits));
        planner.launch(kernel, grid, method);
        splits.finish(planner);
    }

    /// Routed rows are neighbours in neither tensor.
    fn row_run(&self) -> Option<(usize, usize)> {
        self.digits.run(Part::Row, OUTPUT).filter(|_| !matches!(self.jobs, Jobs::Routed { .. }))
    }

    fn reading(&self, planner: &Planner, tensor: usize) -> Reading {
        let factor = &self.factors[tensor];
        let layout = factor.prologue.as_ref().and_then(quantized::elements).unwrap_or(&factor.view);
        let along = |part: Part| {
            let (axis, length) = self.digits.run(part, tensor).filter(|&(axis, _)| layout.strides[axis] == 1)?;
            // Segments start anywhere.
            let is_cut = matches!((self.jobs, part), (Jobs::Routed { .. }, Part::Row) | (Jobs::Segmented, Part::Depth));
            let length = if is_cut { 1 } else { length };
            let run = match &factor.prologue {
                Some(body) => Vectorized::new(body, axis, length, &planner.buffers).vector,
                None => longest_run(ACCESS_BYTES / layout.data_type.bytes(1).max(2), |run| {
                    length.is_multiple_of(run) && planner.buffers.is_aligned(layout, axis, run)
                }),
            };
            Some(Reading { axis, run, across: part != Part::Depth })
        };
        let options = [along(if tensor == A { Part::Row } else { Part::Column }), along(Part::Depth)];
        options.into_iter().flatten().max_by_key(|reading| reading.run).unwrap_or(Reading {
            axis: 0,
            run: 1,
            across: false,
        })
    }

    fn row_tiles(&self, tiling: Tiling) -> usize {
        let spare = if let Jobs::Routed { segments } = self.jobs { segments } else { 0 };
        self.digits.size(Part::Row).div_ceil(tiling.rows) + spare
    }

    fn products(&self) -> usize {
        1 + usize::from(self.twin.is_some())
    }

    fn column_tiles(&self, tiling: Tiling) -> usize {
        self.digits.size(Part::Column).div_ceil(tiling.columns / self.products())
    }

    fn tiles(&self, tiling: Tiling) -> usize {
        self.digits.size(Part::Batch) * self.row_tiles(tiling) * self.column_tiles(tiling)
    }

    fn candidates(&self, planner: &Planner, element: DataType) -> Vec<Tiling> {
        // The largest tile pays only on the tensor cores.
        let tiles = TILES.into_iter().skip(usize::from(element.bits() > 16));
        let tiles = tiles.filter(|[.., warp_columns]| *warp_columns >= 16 * self.products());
        let tilings = tiles.map(|[rows, columns, warp_rows, warp_columns]| {
            let is_small = rows + columns <= 80 && element.bits() == 16;
            let depth = if is_small { 128 } else { 64 } / element.bytes(1);
            let whole = Tiling { rows, columns, warp_rows, warp_columns, depth, splits: 1 };
            let filling = planner.target.multiprocessors * (16 / whole.warps()) / self.tiles(whole);
            let may_split = self.jobs == Jobs::Dense && !planner.is_frugal;
            let most = if may_split { self.digits.size(Part::Depth) / (depth * LEAST_STEPS) } else { 1 };
            Tiling { splits: filling.min(most).max(1), ..whole }
        });
        tilings.collect()
    }

    /// Roughly, the instructions that the busiest multiprocessor issues.
    fn cost(&self, tiling: Tiling, element: DataType, readings: [Reading; 2], multiprocessors: usize) -> f64 {
        let Tiling { rows, columns, warp_rows, warp_columns, depth, splits } = tiling;
        let products = rows * columns * depth / if element.bits() == 16 { 256 } else { WARP };
        let shared_loads = tiling.warps() * element.bytes((warp_rows + warp_columns) * depth) / 32;
        let global_loads = 16 * depth * (rows / readings[A].run + columns / readings[B].run) / WARP;
        let steps = self.digits.size(Part::Depth).div_ceil(splits * depth) + 2;
        let blocks = (self.tiles(tiling) * splits).div_ceil(multiprocessors);
        // With few warps, a step takes as long as its loads.
        let step = (blocks as f64 * (products + shared_loads + global_loads) as f64).max(3000.0);
        steps as f64 * step + if splits > 1 { 20_000.0 } else { 0.0 }
    }
}

fn define_factor(planner: &Planner, kernel: &mut Kernel, name: &str, factor: &Operand, reading: Reading) {
    let (field, prologue) = (name.to_lowercase(), format!("Prologue{name}"));
    kernel.constant(&format!("{name}_RUN"), reading.run).constant(&format!("{name}_ACROSS"), reading.across);
    match &factor.prologue {
        Some(body) => {
            Vectorized::new(body, reading.axis, reading.run, &planner.buffers)
                .prefixed(&field)
                .define_formula(kernel, &prologue);
            // The template wants a view, though it reads none.
            kernel.field(&field, quantized::elements(body).expect("the prologue was accepted"));
        }
        None => {
            let operands = format!("Packed<{}, {}>", codec(factor.view.data_type), reading.run);
            kernel
                .field(&field, &factor.view)
                .code(&format!("struct {prologue} {{ using Operands = {operands}; }};\n"));
        }
    }
}
