//! The small kernels: all the code that is compiled once per instruction set.
//!
//! They work on tiles of cells that the planners above have placed in cache, and know nothing of tensors or threads.

mod depthwise;
mod dots;
mod elementwise;
mod gemm;
mod integer_winograd;
mod lanewise;
mod magnitudes;
mod microkernel;
mod narrow;
mod pairs;
mod pool;
mod quantized;
mod sliding;
mod softmax;
mod transfer;
mod winograd;

pub(crate) use depthwise::{Depthwise, Tap};
pub(crate) use dots::{Dots, STREAMS};
pub(crate) use elementwise::{Along, Update};
pub(crate) use gemm::Panels;
pub(crate) use integer_winograd::{Half, IntegerTransforms, integer_transforms};
pub(crate) use lanewise::{Groups, Lanewise, RUN_LENS};
pub(crate) use microkernel::Microkernel;
pub(crate) use pool::{Combine, Member, PooledPixel};
pub(crate) use quantized::{CODES_PER_WORD, CodedPanel, CodedProduct, LEAD_BYTES, PANEL_VECTORS, RowFormat};
pub(crate) use sliding::{Sliding, WINDOWS};
pub(crate) use softmax::{Exponentials, ScoreGradients};

pub(crate) use winograd::{Grid, Transform};

use std::any::Any;
use std::ops::Range;

use crate::isa::Isa;
use crate::simd::{Cell, Portable, Simd};
use crate::tile::{Address, Broadcast, Extent, Strided, Tile};

/// The kernels of one instruction set, on cells of type `E`.
///
/// Each checks on entry, with debug assertions, that all it will touch is within the bounds of its arguments. None
/// needs more than an element's alignment, or touches memory past the extent unless its arguments say so.
pub(crate) trait Kernels<E>: Send + Sync {
    /// The cells in a vector.
    fn lanes(&self) -> usize;
    /// The vector registers.
    fn registers(&self) -> usize;

    /// Converts elements to cells, by value.
    fn load(&self, from: Strided, to: Tile<E>, extent: Extent);
    /// Converts cells to elements, by value. With `streaming`, [`fence`](crate::simd::fence) must follow.
    fn store(&self, from: Broadcast<E>, to: Strided, extent: Extent, streaming: bool);
    /// `to = function(to, other)`.
    fn update(&self, to: Tile<E>, function: Update, other: Broadcast<E>, extent: Extent);
    /// Adds the sum of each row or column to a cell of its own.
    fn add_sums(&self, terms: Tile<E>, extent: Extent, along: Along, sums: Address<E>);
    /// Raises a cell for each row or column to the greatest magnitude in it.
    fn raise_to_magnitudes(&self, x: Tile<E>, extent: Extent, along: Along, greatest: Address<E>);
    /// Makes each cell a pair of bfloat16 values: its own, and that of `high`.
    fn join_pairs(&self, low: Tile<E>, high: Tile<E>, extent: Extent);
    /// Makes each cell a pair of bfloat16 values that add up to it, to 16 bits.
    fn split_into_pairs(&self, cells: Tile<E>, extent: Extent);

    /// A GEMM of a few rows, whose B is transposed.
    fn add_dots(&self, job: &Dots<E>, extent: Extent);
    /// A GEMM of a few rows, whose B is quantized.
    fn multiply_coded(&self, job: &CodedProduct<E>);
    /// Writes out some rows of quantized weights, and whole vectors of their columns.
    fn decode(&self, panel: &CodedPanel<E>, k: Range<usize>, cols: Range<usize>, to: Tile<E>);
    /// A convolution in which every lane is a channel of its own.
    fn convolve_lanes(&self, job: &Lanewise<E>);
    /// The gradient of its filter.
    fn correlate_lanes(&self, job: &Lanewise<E>);
    /// A depthwise convolution, with a row for each pixel and a column for each channel.
    fn convolve_depthwise(&self, job: &Depthwise<E>, extent: Extent);
    /// The same, for a line of pixels and a small window.
    fn slide(&self, job: &Sliding<E>, extent: Extent);
    /// One pixel of a pooling.
    fn pool(&self, job: &PooledPixel<E>);
    /// One of Winograd's transforms, for each of `count` tiles.
    fn transform(&self, transform: Transform, from: Grid<E>, to: Grid<E>, count: usize, vectors: usize);
    /// A step of a running softmax down each column.
    fn exponentiate(&self, job: &Exponentials<E>);
    /// The backward pass of a softmax down each column.
    fn differentiate_scores(&self, job: &ScoreGradients<E>);
}

/// The kernels of an instruction set, or the portable ones if it has none for `E` or the processor lacks it.
pub(crate) fn of<E: Cell>(isa: Isa) -> &'static dyn Kernels<E> {
    let singles: Option<&'static dyn Kernels<f32>> = match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => crate::simd::Avx2::detect().map(|token| token as _),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16 | Isa::Amx => {
            crate::simd::Avx512::detect().map(|token| token as _)
        }
        #[cfg(target_arch = "aarch64")]
        Isa::Neon | Isa::NeonDot => crate::simd::Neon::detect().map(|token| token as _),
        _ => None,
    };
    singles.and_then(|kernels| (&kernels as &dyn Any).downcast_ref().copied()).unwrap_or(&Portable::<E>::TOKEN)
}

impl<E: Cell> dyn Kernels<E> {
    /// `to = to × scale`.
    #[inline]
    pub fn scale(&self, to: Tile<E>, mut scale: E, extent: Extent) {
        // SAFETY: the cell outlives the call.
        let scale = unsafe { Address::new(&raw mut scale, 1) };
        self.update(to, Update::Mul, Broadcast { pitch: 0, ..Broadcast::by_row(scale) }, extent);
    }

    /// The sum of each of up to `ROWS` rows, followed by zeros.
    pub fn row_sums<const ROWS: usize>(&self, tile: Tile<E>, extent: Extent) -> [E; ROWS] {
        let mut sums = [E::default(); ROWS];
        // SAFETY: the array outlives the call.
        self.add_sums(tile, extent, Along::Rows, unsafe {
            Address::new(sums[..extent.rows].as_mut_ptr(), extent.rows)
        });
        sums
    }

    /// Adds to a tile those that follow it `spacing` cells apart, so that it holds the sum of `count`, in their order.
    pub fn add_up(&self, first: Tile<E>, spacing: usize, count: usize, extent: Extent) {
        for part in 1..count {
            self.update(first, Update::Add, Broadcast::of(first.from(0, part * spacing)), extent);
        }
    }
}

macro_rules! forward {
    ($($name:ident($($parameter:ident: $type:ty),*) => $kernel:path;)*) => {$(
        fn $name(&self, $($parameter: $type),*) {
            $kernel(*self, $($parameter),*)
        }
    )*};
}

impl<S: Simd> Kernels<S::Cell> for S {
    fn lanes(&self) -> usize {
        S::LANES
    }

    fn registers(&self) -> usize {
        S::REGISTERS
    }

    forward! {
        load(from: Strided, to: Tile<S::Cell>, extent: Extent) => transfer::load;
        store(from: Broadcast<S::Cell>, to: Strided, extent: Extent, streaming: bool) => transfer::store;
        update(to: Tile<S::Cell>, function: Update, other: Broadcast<S::Cell>, extent: Extent) => elementwise::update;
        add_sums(terms: Tile<S::Cell>, extent: Extent, along: Along, sums: Address<S::Cell>) => elementwise::add_sums;
        raise_to_magnitudes(x: Tile<S::Cell>, extent: Extent, along: Along, greatest: Address<S::Cell>) => magnitudes::run;
        join_pairs(low: Tile<S::Cell>, high: Tile<S::Cell>, extent: Extent) => pairs::join;
        split_into_pairs(cells: Tile<S::Cell>, extent: Extent) => pairs::split;
        add_dots(job: &Dots<S::Cell>, extent: Extent) => dots::run;
        multiply_coded(job: &CodedProduct<S::Cell>) => quantized::multiply;
        decode(panel: &CodedPanel<S::Cell>, k: Range<usize>, cols: Range<usize>, to: Tile<S::Cell>) => quantized::decode;
        convolve_lanes(job: &Lanewise<S::Cell>) => lanewise::convolve;
        correlate_lanes(job: &Lanewise<S::Cell>) => lanewise::correlate;
        convolve_depthwise(job: &Depthwise<S::Cell>, extent: Extent) => depthwise::run;
        slide(job: &Sliding<S::Cell>, extent: Extent) => sliding::run;
        pool(job: &PooledPixel<S::Cell>) => pool::run;
        transform(transform: Transform, from: Grid<S::Cell>, to: Grid<S::Cell>, count: usize, vectors: usize) => winograd::run;
        exponentiate(job: &Exponentials<S::Cell>) => softmax::exponentiate;
        differentiate_scores(job: &ScoreGradients<S::Cell>) => softmax::differentiate;
    }
}

/// Runs `$body` for each vector of `$len` cells, with its first cell and its number of lanes.
/// The body is compiled twice, so that whole vectors pay nothing for masks.
macro_rules! for_each_vector {
    ($lanes:expr, $len:expr, |$at:ident, $count:ident| $body:expr) => {{
        let (len, mut $at) = ($len, 0);
        while $at + $lanes <= len {
            let $count = $lanes;
            $body;
            $at += $lanes;
        }
        if $at < len {
            let $count = len - $at;
            $body;
        }
    }};
}

/// Runs `$body` in a function that is compiled for the instruction set of `$token`.
macro_rules! vectorized {
    ($token:expr, $body:expr) => {
        $token.enabled(
            #[inline(always)]
            move || $body,
        )
    };
}

use {for_each_vector, vectorized};
