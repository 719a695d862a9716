//! Updates of a tensor at computed places.
//!
//! Every job reads all the indices, in order, and makes the updates to the slices that it owns. So no element has two
//! writers, and sums have the same order on any number of threads.

use std::cmp::Reverse;

use ferrodnn_ir::{Binary, DataType, OutOfRange, Scatter};

use crate::planner::Planner;
use crate::scratch::Frame;
use crate::simd::prefetch;
use crate::step::{Run, Step};
use crate::tile::Strided;
use crate::tiling::distance;

/// The least elements of a slice that pay for each thread's reading every index.
const SHARED_SLICE: usize = 16;
/// How many updates ahead the target is fetched.
const LEAD: usize = 64;

pub(crate) fn plan(planner: &mut Planner, scatter: &Scatter) {
    let Scatter { source, target, .. } = scatter;
    // A slice is rows along the axis that is innermost in the target.
    let mut inner = Vec::from_iter((1..target.dims.len()).filter(|&axis| target.dims[axis] > 1));
    inner.sort_by_key(|&axis| Reverse(target.strides[axis]));
    let [source, target] = [source, target].map(|view| {
        let axes = [0].iter().chain(&inner).map(|&axis| (view.dims[axis], view.strides[axis]));
        view.with_axes(axes.chain(inner.is_empty().then_some((1, 1))))
    });
    let is_shared = source.volume() >= SHARED_SLICE * source.dims[0];
    let jobs = planner.choose_thread_count(if is_shared { 2.0 * planner.moving([&source]) } else { 0.0 });
    planner.add(Updates { scatter: Scatter { source, target, ..scatter.clone() }, jobs });
}

struct Updates {
    scatter: Scatter,
    jobs: usize,
}

impl Step for Updates {
    fn method(&self) -> String {
        "updates in the order of their indices".into()
    }

    fn run(&self, run: &Run) {
        let data_type = self.scatter.target.data_type;
        macro_rules! combining {
            ($frame:expr, $job:expr, $function:expr, $type:ty, $add:expr, $multiply:expr) => {
                match $function {
                    Binary::Add => self.update::<$type>($frame, $job, $add),
                    Binary::Mul => self.update::<$type>($frame, $job, $multiply),
                    Binary::Min => self.update($frame, $job, |a: $type, b| if a < b || is_nan(a) { a } else { b }),
                    _ => self.update($frame, $job, |a: $type, b| if a > b || is_nan(a) { a } else { b }),
                }
            };
        }
        run.for_each(self.jobs, |frame, job| match (self.scatter.combine, data_type, data_type.bits()) {
            (Some(function), DataType::Float, _) => combining!(frame, job, function, f32, |a, b| a + b, |a, b| a * b),
            (Some(function), DataType::Double, _) => combining!(frame, job, function, f64, |a, b| a + b, |a, b| a * b),
            (Some(function), ..) => combining!(frame, job, function, i64, i64::wrapping_add, i64::wrapping_mul),
            (None, _, 8) => self.update(frame, job, |_, new: u8| new),
            (None, _, 16) => self.update(frame, job, |_, new: u16| new),
            (None, _, 32) => self.update(frame, job, |_, new: u32| new),
            (None, ..) => self.update(frame, job, |_, new: u64| new),
        });
    }
}

fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

impl Updates {
    fn update<T: Copy>(&self, frame: Frame, job: usize, combine: impl Fn(T, T) -> T) {
        let Scatter { index, source, target, .. } = &self.scatter;
        let last = target.dims.len() - 1;
        let (row_dims, cols) = (&target.dims[1..last], target.dims[last]);
        let indices = Strided { row_stride: index.strides[0], ..frame.strided(index, index.offset) };
        let count = index.dims[0];
        let named = move |at| match indices.data_type {
            DataType::Int32 => indices.address::<i32>(at, 0).get().into(),
            _ => indices.address::<i64>(at, 0).get(),
        };
        for row in 0..row_dims.iter().product() {
            let [from, to] = [source, target].map(|view| {
                let first = frame.strided(view, view.offset + distance(row, row_dims, &view.strides[1..last]));
                Strided { row_stride: view.strides[0], col_stride: view.strides[last], ..first }
            });
            for at in 0..count {
                // The index is not checked yet, but any address will do.
                let later = named((at + LEAD).min(count - 1)) as usize;
                prefetch(to.at::<T>(0, 0).wrapping_add(later.wrapping_mul(to.row_stride)));
                let slice = match self.scatter.slice_at(named(at)) {
                    Ok(Some(slice)) if self.jobs == 1 || slice % self.jobs == job => slice,
                    Ok(_) => continue,
                    Err(OutOfRange) => return frame.report_bad_index(),
                };
                let (new, old) = (from.address::<T>(at, 0), to.address::<T>(slice, 0));
                let apply = |from, to| old.offset(to).set(combine(old.offset(to).get(), new.offset(from).get()));
                match (from.col_stride, to.col_stride) {
                    _ if cols == 1 => apply(0, 0),
                    // With literal steps the compiler vectorises the loop.
                    (1, 1) => (0..cols).for_each(|col| apply(col, col)),
                    (from, to) => (0..cols).for_each(|col| apply(col * from, col * to)),
                }
            }
        }
    }
}
