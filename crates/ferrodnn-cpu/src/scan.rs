//! Prefix sums. Floats are summed in doubles, so a long row loses no accuracy.

use std::cmp::Reverse;

use ferrodnn_ir::{DataType, Scan};

use crate::planner::Planner;
use crate::scratch::Frame;
use crate::step::{Run, Step};
use crate::tile::Strided;
use crate::tiling::{Tiling, distance};

/// The rows that advance together, if they lie side by side in memory.
const BAND: usize = 256;
/// The elements in a job, at the least.
const TERMS_PER_JOB: usize = 1 << 14;

pub(crate) fn plan(planner: &mut Planner, Scan { input, output }: &Scan) {
    let last = input.dims.len() - 1;
    let mut order = Vec::from_iter((0..last).filter(|&axis| input.dims[axis] > 1));
    order.sort_by_key(|&axis| Reverse(output.strides[axis]));
    order.push(last);
    let [input, output] =
        [input, output].map(|view| view.with_axes([(1, 0)].into_iter().chain(view.permuted(&order).axes())));
    let (across, len) = (order.len() - 1, input.dims[order.len()]);
    let is_banded = output.strides[across] == 1;
    let bands = Tiling::even(input.dims[across], if is_banded { BAND } else { 1 }, 1);
    let count = input.dims[..across].iter().product::<usize>() * bands.count();
    let jobs = Tiling::even(count, TERMS_PER_JOB / (bands.size * len), 1);
    planner.choose_thread_count(input.volume() as f64 * planner.costs().gathering + planner.moving([&input, &output]));
    planner.add(Scanner { scan: Scan { input, output }, bands, jobs });
}

struct Scanner {
    scan: Scan,
    /// Of the last axis but one.
    bands: Tiling,
    /// Of the bands of all the axes before that.
    jobs: Tiling,
}

impl Step for Scanner {
    fn method(&self) -> String {
        format!("running sums, {} rows at a time", self.bands.size)
    }

    fn run(&self, run: &Run) {
        run.for_each(self.jobs.count(), |frame, job| {
            for band in self.jobs.piece(job) {
                match self.scan.input.data_type {
                    DataType::Float => self.sum(frame, band, |sum: f64, x: f32| sum + f64::from(x), |sum| sum as f32),
                    DataType::Double => self.sum(frame, band, |sum: f64, x: f64| sum + x, |sum| sum),
                    _ => self.sum(frame, band, i64::wrapping_add, |sum| sum),
                }
            }
        });
    }
}

impl Scanner {
    fn sum<T: Copy, Sum: Copy + Default>(
        &self,
        frame: Frame,
        band: usize,
        add: impl Fn(Sum, T) -> Sum,
        narrow: impl Fn(Sum) -> T,
    ) {
        let Scan { input, output } = &self.scan;
        let (across, last) = (input.dims.len() - 2, input.dims.len() - 1);
        let (outer, rows) = (band / self.bands.count(), self.bands.piece(band % self.bands.count()));
        let [from, to] = [input, output].map(|view| {
            let first = view.offset + distance(outer, &view.dims[..across], &view.strides[..across]);
            Strided { row_stride: view.strides[across], col_stride: view.strides[last], ..frame.strided(view, first) }
        });
        let step = |sum: &mut Sum, row, col| {
            *sum = add(*sum, from.address(row, col).get());
            to.address(row, col).set(narrow(*sum));
        };
        if rows.len() == 1 {
            let mut sum = Sum::default();
            return (0..input.dims[last]).for_each(|col| step(&mut sum, rows.start, col));
        }
        let mut sums = [Sum::default(); BAND];
        for col in 0..input.dims[last] {
            sums.iter_mut().zip(rows.clone()).for_each(|(sum, row)| step(sum, row, col));
        }
    }
}
