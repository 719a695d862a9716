//! GEMMs whose rows are sent to matrices by data, as in a mixture of experts.
//!
//! A job has some columns of every row. Rows that are routed to one place are then written in order, by one thread.

use ferrodnn_ir::{Contraction, OperandPair, Routing};

use super::{Blocking, OperandB};
use crate::evaluator::{Axes, Evaluator, Formula, Pace};
use crate::kernels::{Microkernel, Panels};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::Address;
use crate::tiling::{Tiling, chunks};

/// The rows that are gathered at once.
const ROWS: usize = 96;

struct Routed<E: 'static> {
    routing: Routing,
    tokens: usize,
    microkernel: Microkernel<E>,
    /// Its batch is the experts.
    blocking: Blocking,
    reader: Evaluator,
    experts: OperandB<E>,
    writer: Evaluator,
    routes: Region<(usize, usize)>,
    gathered: Region<E>,
    starts: Region<Address<E>>,
    sums: Region<E>,
}

pub(crate) fn plan<E: Cell>(planner: &mut Planner, contraction: &Contraction, routing: &Routing) {
    let OperandPair { a, b } = &contraction.pairs[0];
    let ([experts, k, cols], rows) = ([0, 1, 2].map(|axis| b.view.dims[axis]), contraction.dims[0]);
    let microkernel = Microkernel::<E>::new(planner.isa);
    let panel = microkernel.nr.min(cols.next_multiple_of(microkernel.lanes));
    let threads =
        planner.choose_thread_count((rows + experts) as f64 * (k * cols) as f64 * planner.costs().routed_gemm);
    let cache = planner.cache / size_of::<E>();
    let cols = Tiling::even(cols, (cache / 2 / k).min(cols.div_ceil(2 * threads)), panel);
    let k = Tiling::even(k, cache / 2 / cols.size.next_multiple_of(panel), 16);
    let one = Tiling::new(1, 1);
    let blocking = Blocking {
        batch: experts,
        rows: Tiling::new(rows, ROWS),
        chunks: one,
        cols,
        panel,
        k,
        splits: one,
        cycles: 0.0,
    };
    planner.limit_thread_count(cols.count());

    let matrix = Axes::new([], [0], [1]);
    let reader = Evaluator::reader::<E>(planner, &Formula::of(&a.view), &matrix);
    let step = Routed {
        routing: routing.clone(),
        tokens: a.view.dims[0],
        microkernel,
        blocking,
        experts: OperandB::new(planner, &Formula::of(&b.view), &Axes::new([0], [1], [2]), &blocking),
        writer: Evaluator::epilogue(planner, &contraction.dims, &contraction.epilogue, &matrix, Pace::Arithmetic),
        routes: planner.scratch.local(ROWS),
        gathered: planner.scratch.local(if reader.is_direct() { 0 } else { ROWS * k.size }),
        starts: planner.scratch.local(ROWS),
        sums: planner.scratch.local(ROWS * cols.size),
        reader,
    };
    planner.add(step);
}

impl<E: Cell> Routed<E> {
    fn job(&self, frame: Frame, block: usize) {
        let Blocking { batch: experts, rows, panel, k, .. } = self.blocking;
        let cols = self.blocking.cols.piece(block);
        let (sums, gathered) = (frame.tile(&self.sums, cols.len()), frame.tile(&self.gathered, k.size));
        let mut packed = None;
        frame.clear(&self.sums);
        self.writer.write(frame, 0, 0..rows.len, cols.clone(), sums.with_pitch(0));
        for segment in 0..self.routing.starts.dims[0] {
            for part in chunks(Routing::segment(segment, &self.routing.starts, rows.len, frame.integers()), ROWS) {
                let routes = part.filter_map(|row| self.routing.route(row, self.tokens, rows.len, frame.integers()));
                let routes = frame.list(&self.routes, routes);
                for k_range in k.pieces() {
                    let key = (segment % experts, k_range.start);
                    let expert = match packed {
                        Some((held, expert)) if held == key => expert,
                        _ => packed.insert((key, self.experts.block(frame, key.0, block, k_range.clone()))).1,
                    };
                    let starts = routes.iter().enumerate().map(|(at, &(source, _))| {
                        self.reader
                            .fetch(frame, 0, source..source + 1, k_range.clone(), gathered.from(at, 0))
                            .address(0, 0)
                    });
                    let rows = frame.list(&self.starts, starts);
                    for (number, cols) in chunks(0..cols.len(), panel).enumerate() {
                        self.microkernel.multiply(
                            &Panels {
                                rows,
                                runs: &[0],
                                run_len: k_range.len(),
                                step: 1,
                                b: expert.panel(number),
                                c: sums.from(0, cols.start),
                                cols: cols.len(),
                                accumulate: k_range.start > 0,
                            },
                            &mut PrefetchQueue::default(),
                        );
                    }
                }
                for (at, &(_, destination)) in routes.iter().enumerate() {
                    self.writer.write(frame, 0, destination..destination + 1, cols.clone(), sums.from(at, 0));
                }
            }
        }
    }
}

impl<E: Cell> Step for Routed<E> {
    fn method(&self) -> String {
        format!("gathered rows in {}, blocks {ROWS}×{}×{}", E::TYPE, self.blocking.cols.size, self.blocking.k.size)
    }

    fn pack_constants(&self, run: &Run, are_new: &[bool]) {
        self.experts.pack_constants(run, are_new)
    }

    fn run(&self, run: &Run) {
        // Each job has its own columns of the output.
        run.for_each(self.blocking.cols.count(), |frame, block| self.job(frame, block));
    }
}
