//! What fusion and layout assignment are told a kernel will take: a launch, and the longer of its traffic and its
//! arithmetic, in microseconds.

use ferrodnn_ir::{Body, Contraction, CostModel, Form, Loop, Primitive, View};

use super::gemm::matmul::Gemm;
use super::planner::Planner;
use super::{contraction, loops};
use crate::body::instructions;
use crate::target::ACCESS_BYTES;

/// The rates are those of one of an H100's multiprocessors. Other cards have about the same proportions.
const LAUNCH: f64 = 2.0;
const BYTES_PER_MICROSECOND: f64 = 2.0e4;
const INSTRUCTIONS_PER_MICROSECOND: f64 = 2.0e5;
const TENSOR_FLOPS_PER_MICROSECOND: f64 = 5.0e6;
const PLAIN_FLOPS_PER_MICROSECOND: f64 = 3.0e5;
/// The rows and the columns of sums that a block needs, to keep its tensor cores busy.
const TILE: usize = 128;
/// The factor by which a tensor's traffic grows when it is transposed on the way.
const TRANSPOSING: f64 = 3.0;

pub(super) struct Costs(pub Planner);

impl CostModel for Costs {
    fn cost(&self, primitive: &Primitive) -> Option<f64> {
        microseconds(&self.0, primitive)
    }

    fn skips_by_mask(&self) -> bool {
        self.0.preferences.scratch_limit.is_none()
    }
}

/// `None` if no kernel can run it.
fn microseconds(planner: &Planner, primitive: &Primitive) -> Option<f64> {
    let (traffic, arithmetic) = match primitive {
        Primitive::Loop(kernel) => loops::accepts(planner, kernel).then(|| of_loop(&kernel.simplified()))?,
        Primitive::Contraction(own) => contraction::accepts(planner, own).then(|| of_contraction(planner, own))?,
        Primitive::Maps(maps) => maps.iter().map(of_loop).fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1)),
        Primitive::Window(window) => (image_bytes(&window.input) + image_bytes(&window.output), 0.0),
        // No pass changes these.
        _ => (0.0, 0.0),
    };
    Some(LAUNCH + (traffic / BYTES_PER_MICROSECOND).max(arithmetic) / planner.target.multiprocessors as f64)
}

fn of_loop(Loop { dims, body, .. }: &Loop) -> (f64, f64) {
    let views = body.loads().chain(body.stores.iter().map(|store| &store.view));
    let traffic = views.map(|view| bytes(view) * if view.strides.last() > Some(&1) { TRANSPOSING } else { 1.0 });
    (traffic.sum(), scalar_code(dims, body))
}

fn of_contraction(planner: &Planner, contraction: &Contraction) -> (f64, f64) {
    let Contraction { form, pairs, dims, epilogue, .. } = contraction;
    let mut views = Vec::from_iter(contraction.operand_reads().chain(epilogue.loads()));
    views.extend(epilogue.stores.iter().map(|store| &store.view));
    views.sort_by_key(|view| (view.buffer, view.offset));
    views.dedup();
    let traffic: f64 =
        views.into_iter().map(if matches!(form, Form::Convolution(_)) { image_bytes } else { bytes }).sum();

    let flops = match form {
        Form::Matmul => {
            let gemm = Gemm::of(contraction);
            let ([m, n, k], batch) = (gemm.sizes(), volume(&gemm.a.dims[..gemm.batch_rank()]));
            let padded = [m, n * pairs.len()].map(|size| size.next_multiple_of(TILE));
            2.0 * batch * volume(&padded) * k as f64
        }
        _ => contraction.flops(),
    };
    let types = contraction.operands().map(|operand| operand.view.data_type);
    let has_tensor_cores = planner.target.operand_type(types, contraction.accumulator()).bits() == 16;
    let rate = if has_tensor_cores { TENSOR_FLOPS_PER_MICROSECOND } else { PLAIN_FLOPS_PER_MICROSECOND };
    // An operand whose rows are not aligned is copied first, or read in narrow accesses.
    let is_ragged = |view: &&View| {
        let unit = ACCESS_BYTES / view.data_type.bytes(1);
        *form == Form::Matmul
            && view.axes().any(|(size, stride)| size > 1 && stride > 1 && !stride.is_multiple_of(unit))
    };
    let copied = 2.0 * contraction.operand_reads().filter(is_ragged).map(bytes).sum::<f64>();
    // An epilogue's arithmetic hides behind neither the memory nor the tensor cores.
    let serial = scalar_code(dims, epilogue) + copied / BYTES_PER_MICROSECOND;
    (0.0, (traffic / BYTES_PER_MICROSECOND).max(flops / rate) + serial)
}

fn scalar_code(dims: &[usize], body: &Body) -> f64 {
    volume(dims) * instructions(body) / INSTRUCTIONS_PER_MICROSECOND
}

fn volume(dims: &[usize]) -> f64 {
    dims.iter().map(|&size| size as f64).product()
}

fn bytes(view: &View) -> f64 {
    view.data_type.bytes(view.distinct()) as f64
}

/// Kernels take images with their channels adjacent, and others are repacked.
fn image_bytes(view: &View) -> f64 {
    bytes(view) * if view.dims[1] > 1 && view.strides[1] > 1 { TRANSPOSING } else { 1.0 }
}
