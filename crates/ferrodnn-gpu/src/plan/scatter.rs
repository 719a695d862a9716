//! Updates of a tensor at computed places.

use std::cmp::Reverse;

use ferrodnn_ir::{Binary, DataType, NegativeIndex, Scatter, Sort, packed_strides};

use super::planner::Planner;
use super::sort;
use crate::body::longest_run;
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::target::ACCESS_BYTES;

const THREADS: usize = 256;
/// The most indices that every thread reads. More are sorted first.
const MOST_UNSORTED: usize = 64;
/// The sorted updates that are combined ahead if they have one index.
const CHUNK: usize = 64;
/// The least updates among which a run can be long enough for that to pay.
const LEAST_CHUNKED: usize = 8 * CHUNK;

pub(super) fn plan(planner: &mut Planner, scatter: &Scatter) {
    let Scatter { index, source, target, combine, negative } = scatter;
    let mut inner = Vec::from_iter((1..target.dims.len()).filter(|&axis| target.dims[axis] > 1));
    inner.sort_by_key(|&axis| Reverse(target.strides[axis]));
    let [source, target] = [source, target].map(|view| {
        let axes = [0].iter().chain(&inner).map(|&axis| (view.dims[axis], view.strides[axis]));
        view.with_axes(axes.chain(inner.is_empty().then_some((1, 1))))
    });
    let (count, slices, last) = (index.dims[0], target.dims[0], target.dims.len() - 1);
    let vector = longest_run(ACCESS_BYTES / target.data_type.bytes(1), |vector| {
        let are_aligned = [&source, &target].iter().all(|view| planner.buffers.is_aligned(view, last, vector));
        target.dims[last].is_multiple_of(vector) && are_aligned
    });

    let (mut index, mut negative, mut order) = (index.clone(), *negative, None);
    if count > MOST_UNSORTED {
        let [sorted, positions] = [(); 2].map(|()| planner.buffers.scratch(DataType::Int64, &[count], &[1]));
        let sort = Sort { keys: index, order: positions, descending: false };
        sort::plan_levels(planner, &sort, Some(&sorted), (negative == NegativeIndex::Wraps).then_some(slices));
        (index, order) = (sorted, Some(sort.order));
        negative = if negative == NegativeIndex::Wraps { NegativeIndex::Fails } else { negative };
    }
    let chunks = (combine.is_some() && count >= LEAST_CHUNKED).then(|| {
        let dims = [&[count / CHUNK], &target.dims[1..]].concat();
        planner.buffers.scratch(target.data_type, &dims, &packed_strides(&dims))
    });

    let mut sizes = source.dims.clone();
    sizes[last] /= vector;
    let mut kernel = KernelBuilder::new("ordered/scatter");
    kernel.constant("VECTOR", vector).constant("CHUNK", CHUNK).constant("COMBINES", combine.is_some());
    kernel.constant("WRAPS", negative == NegativeIndex::Wraps).constant("SKIPS", negative == NegativeIndex::Skips);
    kernel.field("index", &index).field("source", &source).field("target", &target);
    kernel.optional("order", order.as_ref()).optional("chunks", chunks.as_ref());
    kernel.field("count", count).field("slices", slices);
    kernel.field("sizes", FieldValue::array(sizes.iter().copied().map(Divisor)));
    let formula = combination(*combine, target.data_type);
    kernel.code(&format!("template <class T> DEVICE T combine(T a, T b) {{ return {formula}; }}\n"));

    let mut launch = |fills_chunks: bool, updates: usize, method: String| {
        let (mut kernel, vectors) = (kernel.clone(), updates * sizes[1..].iter().product::<usize>());
        kernel.constant("FILLS_CHUNKS", fills_chunks).field("vectors", vectors);
        planner.launch(kernel, Grid::covering(vectors, THREADS), method);
    };
    if chunks.is_some() {
        launch(true, count / CHUNK, "long runs of one index combined in chunks".into());
    }
    launch(false, count, format!("updates in vectors of {vector}"));
}

fn combination(function: Option<Binary>, data_type: DataType) -> &'static str {
    match (function, data_type.is_float()) {
        (None, _) => "b",
        (Some(Binary::Min), _) => "minimum(a, b)",
        (Some(Binary::Max), _) => "maximum(a, b)",
        (Some(Binary::Mul), true) => "a * b",
        (Some(Binary::Mul), false) => "wrapping_mul(a, b)",
        (Some(_), true) => "a + b",
        (Some(_), false) => "wrapping_add(a, b)",
    }
}
