//! A few rows times a matrix that lies along its terms, as when a linear layer takes one token.
//!
//! Packing that matrix would cost more than multiplying by it, and the few rows would leave most lanes idle.

use super::{Matrices, Results, Side};
use crate::cuts::{Cuts, chunks, unflatten};
use crate::kernels::{Dots, Kernels, STREAMS};
use crate::planner::Planner;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::surface::{Formula, Surface};
use crate::tile::Extent;

/// The terms that are taken at once. Converted, they fit the first-level cache.
const TERMS: usize = 1024;
const MOST_COLUMNS_PER_JOB: usize = 64;
/// With fewer terms, adding up the lanes takes longer than the products. With fewer sums, threads had better share each.
const LEAST_TERMS: usize = 64;
const LEAST_COLUMNS: usize = 32;

pub(super) struct Thin<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    /// Both have a column for each term.
    factors: Vec<[Surface<E>; 2]>,
    /// The numbers of matrices, rows and terms.
    sizes: [usize; 3],
    cols: Cuts,
    spare: [Region<E>; 2],
    sums: Region<E>,
    results: Results<E>,
}

impl<E: Cell> Thin<E> {
    pub fn suits(planner: &Planner, Matrices { left, right, .. }: &Matrices) -> bool {
        let ([batch, rows, depth], [_, cols, _]) = (left.sizes(), right.sizes());
        let lies_along_terms =
            |formula: &Formula| !formula.is_constant(planner) && formula.step(&right.axes.cols) == Some(1);
        2 * rows <= planner.kernels::<E>().lanes()
            && depth >= LEAST_TERMS
            && batch * cols >= LEAST_COLUMNS
            && right.formulas.iter().all(lies_along_terms)
    }

    pub fn plan(planner: &mut Planner, Matrices { left, right, epilogue }: &Matrices) {
        let (sizes @ [batch, rows, depth], [_, cols, _]) = (left.sizes(), right.sizes());
        let products = left.formulas.len();
        let threads =
            planner.choose_thread_count(planner.costs().thin_gemm * (products * batch) as f64 * (cols * depth) as f64);
        let cols = Cuts::even(cols, (batch * cols / (4 * threads)).clamp(STREAMS, MOST_COLUMNS_PER_JOB), STREAMS);
        let mut reader = |side: &Side, product: usize| Surface::reader(planner, &side.formulas[product], &side.axes);
        let factors = (0..products).map(|product| [reader(left, product), reader(right, product)]).collect();
        let step = Self {
            kernels: planner.kernels(),
            factors,
            sizes,
            cols,
            spare: [rows, STREAMS].map(|rows| planner.scratch.local(rows * staggered::<E>(TERMS))),
            sums: planner.scratch.local(products * rows * cols.size),
            results: Results::new(planner, epilogue, products, 1),
        };
        planner.add(step);
    }

    fn work(&self, frame: Frame, job: usize) {
        let [batch, rows, depth] = self.sizes;
        let [batch, piece] = unflatten(job, [batch, self.cols.count()]);
        let cols = self.cols.piece(piece);
        let sums = |product: usize| frame.tile(&self.sums, self.cols.size).from(product * rows, 0);
        let [spare_a, spare_b] = self.spare.each_ref().map(|region| frame.tile(region, staggered::<E>(TERMS)));
        for (product, [left, right]) in self.factors.iter().enumerate() {
            sums(product).fill(Extent { rows, cols: cols.len() }, E::default());
            for terms in chunks(0..depth, TERMS) {
                let a = left.fetch(frame, batch, 0..rows, terms.clone(), spare_a);
                for strip in chunks(cols.clone(), STREAMS) {
                    let b = right.fetch(frame, batch, strip.clone(), terms.clone(), spare_b);
                    let dots = Dots { a, b, len: terms.len(), c: sums(product).from(0, strip.start - cols.start) };
                    self.kernels.add_dots(&dots, Extent { rows, cols: strip.len() });
                }
            }
        }
        self.results.deliver(frame, 0, batch, 0..rows, cols, &sums);
    }
}

impl<E: Cell> Step for Thin<E> {
    fn method(&self) -> String {
        format!("dot products in {}, blocks {}×{}", E::TYPE, self.sizes[1], self.cols.size)
    }

    fn run(&self, run: &Run) {
        // The jobs divide the results among them.
        run.for_each(self.sizes[0] * self.cols.count(), |frame, job| self.work(frame, job));
    }
}
