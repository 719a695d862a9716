//! The small kernels: all the code that is compiled once per instruction set.
//!
//! They work on tiles of cells that the planners above have placed in cache, and know nothing of tensors or threads.

mod chain;
mod depthwise;
mod dots;
mod fold;
mod lanewise;
mod magnitudes;
mod map;
mod narrow;
mod pool;
mod product;
mod softmax;
mod transfer;
mod winograd;

pub(crate) use chain::{Action, Chain, FIRST_LOCAL, LOCALS, Link, Then};
pub(crate) use depthwise::{Depthwise, Tap};
pub(crate) use dots::{Dots, STREAMS};
pub(crate) use fold::{Along, Fold};
pub(crate) use lanewise::{Lanewise, RUN_LENS};
pub(crate) use map::{Function, Operand, cell, scalar};
pub(crate) use pool::{Combine, Member, Pool};
pub(crate) use product::{Multiplier, Panels};
pub(crate) use softmax::{Exponentials, ScoreGradients};
pub(crate) use transfer::Strided;
pub(crate) use winograd::{Grid, Transform};

use std::any::Any;
use std::ops::Range;

use ferrodnn_ir::{Binary, Kind};

use crate::isa::Isa;
use crate::simd::{Cell, Portable, Simd};
use crate::wishes::Wishes;

/// The rows and columns of a tile; neither is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub rows: usize,
    pub cols: usize,
}

impl Extent {
    #[inline(always)]
    pub fn of(rows: &Range<usize>, cols: &Range<usize>) -> Self {
        Self { rows: rows.len(), cols: cols.len() }
    }

    /// Visits each row and column.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        for row in 0..self.rows {
            for col in 0..self.cols {
                visit(row, col);
            }
        }
    }
}

/// Rows of adjacent cells.
#[derive(Debug)]
pub(crate) struct Tile<E> {
    pub start: *mut E,
    /// The cells from one row to the next.
    pub pitch: usize,
}

impl<E> Clone for Tile<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Tile<E> {}

impl<E> Tile<E> {
    #[inline(always)]
    pub fn new(start: *mut E, pitch: usize) -> Self {
        Self { start, pitch }
    }

    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut E {
        self.start.wrapping_add(row * self.pitch + col)
    }

    /// The tile that starts at this row and column.
    #[inline(always)]
    pub fn from(self, row: usize, col: usize) -> Self {
        Self::new(self.at(row, col), self.pitch)
    }

    /// # Safety
    /// The cells must be writable, and this thread's alone.
    #[inline]
    pub unsafe fn fill(self, extent: Extent, value: E)
    where
        E: Copy,
    {
        for row in 0..extent.rows {
            // SAFETY: the caller vouches for each row.
            unsafe { std::slice::from_raw_parts_mut(self.at(row, 0), extent.cols) }.fill(value);
        }
    }
}

/// The kernels of one instruction set, on cells of type `E`.
///
/// The unsafe ones need the memory that their arguments describe to be valid, and what they write to be this thread's
/// alone. None needs more than an element's alignment, or touches memory past the extent unless its arguments say so.
pub(crate) trait Kernels<E>: Send + Sync {
    /// The cells in a vector.
    fn lanes(&self) -> usize;
    /// The vector registers.
    fn registers(&self) -> usize;
    /// Converts elements to cells, by value.
    unsafe fn load(&self, from: Strided, to: Tile<E>, extent: Extent);
    /// Converts cells to elements, by value. With `streaming`, [`fence`](crate::simd::fence) must follow.
    unsafe fn store(&self, from: Operand<E>, to: Strided, extent: Extent, streaming: bool);
    /// A function of up to three tiles, cell by cell. The result may take the exact place of an operand.
    unsafe fn map(&self, function: Function, operands: &[Operand<E>; 3], to: Tile<E>, extent: Extent);
    /// Takes every cell of the extent through a chain.
    unsafe fn follow(&self, chain: &Chain<E>, extent: Extent);

    /// Takes a tile into the state of a reduction.
    unsafe fn fold(&self, fold: &Fold<E>, terms: Operand<E>, extent: Extent);
    /// Raises a cell for each row or column to the greatest magnitude in it.
    unsafe fn raise_to_magnitudes(&self, x: Tile<E>, extent: Extent, along: Along, greatest: *mut E);
    /// A matrix product.
    unsafe fn multiply(&self, panels: &Panels<E>, wishes: &mut Wishes);
    /// A matrix product of a few rows, whose right factor is transposed.
    unsafe fn add_dots(&self, job: &Dots<E>, extent: Extent);
    /// A convolution in which every lane is a channel of its own.
    unsafe fn convolve_lanes(&self, job: &Lanewise<E>);
    /// The gradient of its filter.
    unsafe fn correlate_lanes(&self, job: &Lanewise<E>);
    /// A depthwise convolution, with a row for each pixel and a column for each channel.
    unsafe fn convolve_depthwise(&self, job: &Depthwise<E>, extent: Extent);
    /// One pixel of a pooling.
    unsafe fn pool(&self, job: &Pool<E>);
    /// One of Winograd's transforms, for each of `count` tiles.
    unsafe fn transform(&self, transform: Transform, from: Grid<E>, to: Grid<E>, count: usize, vectors: usize);
    /// A step of a running softmax down each column.
    unsafe fn exponentiate(&self, job: &Exponentials<E>);
    /// The backward pass of a softmax down each column.
    unsafe fn differentiate_scores(&self, job: &ScoreGradients<E>);
}

/// The kernels of an instruction set, or the portable ones if it has none for `E` or the processor lacks it.
pub(crate) fn of<E: Cell>(isa: Isa) -> &'static dyn Kernels<E> {
    let singles: Option<&'static dyn Kernels<f32>> = match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => crate::simd::Avx2::detect().map(|token| token as _),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx512Bf16 => crate::simd::Avx512::detect().map(|token| token as _),
        _ => None,
    };
    singles.and_then(|kernels| (&kernels as &dyn Any).downcast_ref().copied()).unwrap_or(&Portable::<E>::TOKEN)
}

impl<E: Cell> dyn Kernels<E> {
    /// `to = function(to, other)`.
    #[inline]
    pub unsafe fn update(&self, to: Tile<E>, function: Binary, other: Operand<E>, extent: Extent) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.map(Function::Binary(function, Kind::Float), &[Operand::of(to), other, other], to, extent) }
    }

    /// Adds to a tile those that follow it `spacing` cells apart, so that it holds the sum of `count`, in their order.
    pub unsafe fn add_up(&self, first: Tile<E>, spacing: usize, count: usize, extent: Extent) {
        for part in 1..count {
            // SAFETY: the caller vouches for all the tiles.
            unsafe { self.update(first, Binary::Add, Operand::of(first.from(0, part * spacing)), extent) };
        }
    }
}

impl dyn Kernels<f32> {
    /// [`map`](Kernels::map), for `f32` values that are held in wider cells.
    pub unsafe fn map_wide<E: Cell>(
        &self,
        function: Function,
        operands: &[Operand<E>; 3],
        to: Tile<E>,
        extent: Extent,
    ) {
        const RUN: usize = 256;
        let (mut inputs, mut results) = ([[0.0; RUN]; 3], [0.0; RUN]);
        for row in 0..extent.rows {
            for cols in crate::cuts::chunks(0..extent.cols, RUN) {
                // SAFETY: the caller vouches for the tiles, and the arrays hold a run.
                unsafe {
                    for (input, operand) in inputs.iter_mut().zip(operands) {
                        input
                            .iter_mut()
                            .zip(cols.clone())
                            .for_each(|(x, col)| *x = operand.cell(row, col).to_f64() as f32);
                    }
                    let inputs = inputs.each_mut().map(|input| Operand::of(Tile::new(input.as_mut_ptr(), 0)));
                    self.map(
                        function,
                        &inputs,
                        Tile::new(results.as_mut_ptr(), 0),
                        Extent { rows: 1, cols: cols.len() },
                    );
                    cols.zip(&results).for_each(|(col, &result)| *to.at(row, col) = E::from_f64(result.into()));
                }
            }
        }
    }
}

macro_rules! forward {
    ($($name:ident($($parameter:ident: $type:ty),*) => $kernel:path;)*) => {$(
        unsafe fn $name(&self, $($parameter: $type),*) {
            // SAFETY: the caller's promise is passed on.
            unsafe { $kernel(*self, $($parameter),*) }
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
        store(from: Operand<S::Cell>, to: Strided, extent: Extent, streaming: bool) => transfer::store;
        map(function: Function, operands: &[Operand<S::Cell>; 3], to: Tile<S::Cell>, extent: Extent) => map::run;
        follow(chain: &Chain<S::Cell>, extent: Extent) => chain::run;
        fold(fold: &Fold<S::Cell>, terms: Operand<S::Cell>, extent: Extent) => fold::run;
        raise_to_magnitudes(x: Tile<S::Cell>, extent: Extent, along: Along, greatest: *mut S::Cell) => magnitudes::run;
        multiply(panels: &Panels<S::Cell>, wishes: &mut Wishes) => product::run;
        add_dots(job: &Dots<S::Cell>, extent: Extent) => dots::run;
        convolve_lanes(job: &Lanewise<S::Cell>) => lanewise::convolve;
        correlate_lanes(job: &Lanewise<S::Cell>) => lanewise::correlate;
        convolve_depthwise(job: &Depthwise<S::Cell>, extent: Extent) => depthwise::run;
        pool(job: &Pool<S::Cell>) => pool::run;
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
