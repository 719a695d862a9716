//! The tiled GEMM that takes any type and layout, on any card.

use ferrodnn_ir::{Body, DataType, Op, Operand, Routing, View};

use super::epilogue::{Splits, StagedEpilogue, TileAxes};
use super::index_map::{A, B, GemmAxis, IndexMap, OUTPUT};
use super::tiling::{Delivery, Reading, Tiling, Workload};
use crate::body::{Elementwise, Vectorized, longest_run};
use crate::kernel::{Divisor, Grid, KernelBuilder, codec};
use crate::plan::planner::Planner;
use crate::target::ACCESS_BYTES;

/// Which of the jobs in `gemm/jobs.cuh` a block runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::plan) enum Jobs {
    Dense,
    Routed { segments: usize },
    Segmented,
}

pub(in crate::plan) struct PortableGemm<'a> {
    pub operands: [Operand; 2],
    /// Up to two more right operands, laid out like the first from their own offsets on.
    pub more_b: &'a [View],
    pub index_map: IndexMap,
    pub epilogue: &'a Elementwise,
    pub jobs: Jobs,
    /// With the fields that the jobs need.
    pub kernel: KernelBuilder,
}

impl<'a> PortableGemm<'a> {
    pub fn new(operands: [Operand; 2], index_map: IndexMap, epilogue: &'a Elementwise) -> Self {
        let mut kernel = KernelBuilder::new("gemm/portable");
        define_routing(&mut kernel, None);
        Self { operands, more_b: &[], index_map, epilogue, jobs: Jobs::Dense, kernel }
    }

    pub fn plan(self, planner: &mut Planner) {
        let types = self.operands.iter().map(|operand| operand.view.data_type);
        let element = planner.target.operand_type(types, self.epilogue.body.precision());
        let is_tf32 = element == DataType::Float && planner.allows_tf32 && planner.target.has_tf32();
        planner.step.rounds_to_tf32 |= is_tf32;
        let readings = [A, B].map(|tensor| self.reading(planner, tensor, element));
        let [rows, columns, k] =
            [GemmAxis::Row, GemmAxis::Column, GemmAxis::K].map(|gemm_axis| self.index_map.size(gemm_axis));
        let (target, may_split) = (planner.target, self.jobs == Jobs::Dense && !planner.is_frugal);
        let workload = Workload { target, element, is_tf32, readings, accumulators: self.accumulators(), k, may_split };
        let tilings = workload.tilings(|tiling| self.tiles(tiling));
        let mut tiling = planner.choose(tilings, |&tiling| workload.cost(tiling, self.tiles(tiling)));
        tiling.splits = planner.settle_splits(tiling.splits, k > tiling.k);

        let lines =
            TileAxes { columns: self.index_map.run(GemmAxis::Column, OUTPUT).unwrap_or((0, 1)), rows: self.row_run() };
        let splits = Splits::new(planner, self.epilogue, self.accumulators(), tiling.splits, lines.columns.0);
        let mut kernel = self.kernel.clone();
        kernel.alias("Element", codec(element));
        kernel.constant("ROUNDS_TO_TF32", is_tf32).constant("INTERLEAVED", workload.interleaves(tiling));
        kernel
            .constant("ROUTED", matches!(self.jobs, Jobs::Routed { .. }))
            .constant("SEGMENTED", self.jobs == Jobs::Segmented);
        kernel.constant("TILE_ROWS", tiling.rows).constant("TILE_COLUMNS", tiling.columns).constant("TILE_K", tiling.k);
        kernel.constant("WARP_ROWS", tiling.warp_rows).constant("WARP_COLUMNS", tiling.warp_columns);
        kernel.constant("K_GROUPS", tiling.k_groups).constant("STAGES", tiling.stages);
        kernel.field("rows", rows).field("columns", columns).field("k", k);
        kernel
            .field("row_tiles", Divisor(self.row_tiles(tiling)))
            .field("column_tiles", Divisor(self.column_tiles(tiling)));
        kernel.field("splits", Divisor(tiling.splits));
        kernel.field("k_per_split", k.div_ceil(tiling.splits).next_multiple_of(tiling.k));
        self.index_map
            .define(&mut kernel, [&self.operands[A].view.dims, &self.operands[B].view.dims, &splits.map.dims]);
        let staged = StagedEpilogue::new(tiling.warp_columns / self.accumulators(), self.accumulators());
        kernel.optional("b_second", self.more_b.first()).optional("b_third", self.more_b.get(1));
        staged.define(planner, &mut kernel, &splits.map, lines);
        for (side, delivery) in workload.deliveries(tiling).into_iter().enumerate() {
            define_operand(planner, &mut kernel, ["A", "B"][side], &self.operands[side], readings[side], delivery);
        }

        let ring_bytes = (tiling.stages * workload.stage_bytes(tiling)).max(tiling.group_bytes(element));
        let grid = Grid {
            blocks: self.tiles(tiling) * tiling.splits,
            threads: workload.threads(tiling),
            blocks_per_sm: tiling.blocks_per_sm,
            shared_bytes: ring_bytes.max(tiling.warps() / tiling.k_groups * staged.bytes_per_warp(&splits.map)),
        };
        let unit =
            if is_tf32 { "mma.sync in TF32".into() } else { format!("{} in {element}", target.multiplier(element)) };
        let (Tiling { rows, columns, k, stages, .. }, warps) = (tiling, tiling.warps());
        let groups =
            if tiling.k_groups > 1 { format!(" in {} groups along K", tiling.k_groups) } else { String::new() };
        let method = format!(
            "{unit} on {rows}x{columns}x{k} tiles, {warps} warps{groups}, {stages} stages{}",
            Splits::note(tiling.splits)
        );
        planner.launch(kernel, grid, method);
        splits.finish(planner);
    }

    /// Routed rows are neighbours in neither tensor.
    fn row_run(&self) -> Option<(usize, usize)> {
        self.index_map.run(GemmAxis::Row, OUTPUT).filter(|_| !matches!(self.jobs, Jobs::Routed { .. }))
    }

    fn reading(&self, planner: &Planner, tensor: usize, element: DataType) -> Reading {
        let operand = &self.operands[tensor];
        let layout = operand.prologue.as_ref().and_then(narrow_elements).unwrap_or(&operand.view);
        let along = |gemm_axis: GemmAxis| {
            let (axis, length) =
                self.index_map.run(gemm_axis, tensor).filter(|&(axis, _)| layout.strides[axis] == 1)?;
            // Segments start anywhere.
            let is_cut =
                matches!((self.jobs, gemm_axis), (Jobs::Routed { .. }, GemmAxis::Row) | (Jobs::Segmented, GemmAxis::K));
            let length = if is_cut { 1 } else { length };
            let run = match &operand.prologue {
                Some(body) => Vectorized::new(body, axis, length, &planner.buffers).vector,
                None => longest_run(ACCESS_BYTES / layout.data_type.bytes(1).max(2), |run| {
                    let mut views = [layout].into_iter().chain(self.more_b.iter().filter(|_| tensor == B));
                    length.is_multiple_of(run) && views.all(|view| planner.buffers.is_aligned(view, axis, run))
                }),
            };
            let is_as_stored = operand.prologue.is_none() && operand.view.data_type == element;
            let is_copy = is_as_stored && planner.target.has_async_copies() && element.bytes(run) == ACCESS_BYTES;
            Some(Reading { axis, run, across: gemm_axis != GemmAxis::K, is_copy })
        };
        let options = [along(if tensor == A { GemmAxis::Row } else { GemmAxis::Column }), along(GemmAxis::K)];
        options.into_iter().flatten().max_by_key(|reading| reading.run).unwrap_or(Reading {
            axis: 0,
            run: 1,
            across: false,
            is_copy: false,
        })
    }

    fn row_tiles(&self, tiling: Tiling) -> usize {
        let spare = if let Jobs::Routed { segments } = self.jobs { segments } else { 0 };
        self.index_map.size(GemmAxis::Row).div_ceil(tiling.rows) + spare
    }

    fn accumulators(&self) -> usize {
        1 + self.more_b.len()
    }

    fn column_tiles(&self, tiling: Tiling) -> usize {
        self.index_map.size(GemmAxis::Column).div_ceil(tiling.columns / self.accumulators())
    }

    fn tiles(&self, tiling: Tiling) -> usize {
        self.index_map.size(GemmAxis::Batch) * self.row_tiles(tiling) * self.column_tiles(tiling)
    }
}

/// The optional fields of `gemm/routing.cuh`.
pub(in crate::plan) fn define_routing(kernel: &mut KernelBuilder, routing: Option<&Routing>) {
    let (sources, destination) = routing.map_or((&None, &None), |routing| (&routing.source, &routing.destination));
    let (sources, (tokens, ranks)) =
        (sources.as_ref(), destination.as_ref().map(|(tokens, ranks)| (tokens, ranks)).unzip());
    kernel.optional("sources", sources).optional("source_count", sources.map(|sources| sources.dims[0]));
    kernel.optional("destinations", tokens).optional("ranks", ranks);
    kernel.optional("top_k", ranks.and(routing).map(|routing| routing.top_k));
    kernel.optional("destination_count", tokens.zip(ranks).map(|(tokens, ranks)| tokens.dims[0].min(ranks.dims[0])));
}

fn define_operand(
    planner: &Planner,
    kernel: &mut KernelBuilder,
    name: &str,
    operand: &Operand,
    reading: Reading,
    delivery: Delivery,
) {
    let (field, prologue) = (name.to_lowercase(), format!("Prologue{name}"));
    kernel.constant(&format!("{name}_RUN"), reading.run).constant(&format!("{name}_ACROSS"), reading.across);
    kernel.constant(&format!("{name}_ASYNC"), delivery.is_async);
    kernel.constant(&format!("{name}_TRANSPOSED"), delivery.is_transposed);
    match &operand.prologue {
        Some(body) => {
            Vectorized::new(body, reading.axis, reading.run, &planner.buffers)
                .prefixed(&field)
                .define_formula(kernel, &prologue);
            // The template wants a view, though it reads none.
            kernel.field(&field, narrow_elements(body).expect("the prologue was accepted"));
        }
        None => {
            let operands = format!("Packed<{}, {}>", codec(operand.view.data_type), reading.run);
            kernel
                .field(&field, &operand.view)
                .code(&format!("struct {prologue} {{ using Operands = {operands}; }};\n"));
        }
    }
}

/// The narrow tensor that a prologue reads an element of at each point of a matrix.
pub(in crate::plan) fn narrow_elements(body: &Body) -> Option<&View> {
    let is_whole = |view: &View| view.axes().rev().take(2).all(|(size, stride)| size == 1 || stride != 0);
    body.ops.iter().find_map(|op| match op {
        Op::Load(view) if view.data_type.bits() <= 8 && is_whole(view) => Some(view),
        _ => None,
    })
}
