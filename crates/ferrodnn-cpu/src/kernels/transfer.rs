//! Moves tiles between tensors, of any type and strides, and cells.

use ferrodnn_ir::{DataType, Scalar};

use super::narrow::Codec;
use super::{for_each_vector, vectorized};
use crate::simd::{Cell, MOST_LANES, Simd};
use crate::tile::{Broadcast, Extent, Strided, Tile};

/// An element type that vectors load and store.
trait Format<S: Simd> {
    type Element: Copy + Default;
    unsafe fn load(s: S, from: *const Self::Element, count: usize) -> S::Vector;
    unsafe fn store(s: S, to: *mut Self::Element, count: usize, value: S::Vector);
}

macro_rules! formats {
    ($($name:ident: $element:ty, $load:ident, $store:ident;)*) => {$(
        struct $name;

        impl<S: Simd> Format<S> for $name {
            type Element = $element;

            #[inline(always)]
            unsafe fn load(s: S, from: *const $element, count: usize) -> S::Vector {
                // SAFETY: the caller's promise is passed on.
                unsafe { s.$load(from, count) }
            }

            #[inline(always)]
            unsafe fn store(s: S, to: *mut $element, count: usize, value: S::Vector) {
                // SAFETY: the caller's promise is passed on.
                unsafe { s.$store(to, count, value) }
            }
        }
    )*};
}

formats! {
    Native: S::Cell, load_first, store_first;
    Half: u16, load_half, store_half;
    BFloat: u16, load_bfloat, store_bfloat;
}

pub(super) fn load<S: Simd>(s: S, from: Strided, to: Tile<S::Cell>, extent: Extent) {
    from.check(extent);
    to.check(extent);
    let to = Strided::of(to);
    // SAFETY: both rectangles are within their bounds.
    unsafe {
        match from.data_type {
            DataType::Half => vectorized!(s, convert::<S, Half, Native>(s, from, to, extent)),
            DataType::BFloat16 => vectorized!(s, convert::<S, BFloat, Native>(s, from, to, extent)),
            same if same == S::Cell::TYPE => copy(s, from, to, extent),
            DataType::Float => extent.for_each(|row, col| {
                *to.at(row, col) = S::Cell::from_f64(from.at::<f32>(row, col).read_unaligned().into())
            }),
            DataType::Int32 => vectorized!(s, each_element(from, to, extent, |x: i32| S::Cell::from_f64(x.into()))),
            other => match Codec::of(other) {
                Some(codec) => vectorized!(s, decode::<S::Cell>(codec, from, to, extent)),
                None => extent.for_each(|row, col| {
                    *to.at(row, col) = S::Cell::from_f64(from.read(row, col).as_f64());
                }),
            },
        }
    }
}

pub(super) fn store<S: Simd>(s: S, cells: Broadcast<S::Cell>, to: Strided, extent: Extent, streaming: bool) {
    cells.check(extent);
    to.check(extent);
    let from = Strided { col_stride: cells.step, ..Strided::of(cells.tile()) };
    // SAFETY: both rectangles are within their bounds, and a fence follows each thread's jobs.
    unsafe {
        match to.data_type {
            DataType::Half => vectorized!(s, convert::<S, Native, Half>(s, from, to, extent)),
            DataType::BFloat16 => vectorized!(s, convert::<S, Native, BFloat>(s, from, to, extent)),
            same if same == S::Cell::TYPE && streaming && (from.col_stride, to.col_stride) == (1, 1) => {
                vectorized!(s, stream(s, from, to, extent))
            }
            same if same == S::Cell::TYPE => copy(s, from, to, extent),
            DataType::Float => extent.for_each(|row, col| *to.at(row, col) = cells.cell(row, col).to_f64() as f32),
            DataType::Int32 => {
                vectorized!(s, each_element(from, to, extent, |x: S::Cell| x.to_f64().round_ties_even() as i32))
            }
            other => match Codec::of(other).filter(|_| !S::Cell::IS_DOUBLE) {
                Some(codec) => vectorized!(s, encode(codec, cells, to, extent)),
                None => extent.for_each(|row, col| to.write(row, col, Scalar::Float(cells.cell(row, col).to_f64()))),
            },
        }
    }
}

#[inline(always)]
unsafe fn each_element<F, T>(from: Strided, to: Strided, extent: Extent, convert: impl Fn(F) -> T) {
    // SAFETY: the caller vouches for both tiles.
    extent.for_each(|row, col| unsafe { to.at::<T>(row, col).write(convert(from.at::<F>(row, col).read_unaligned())) });
}

unsafe fn copy<S: Simd>(s: S, from: Strided, to: Strided, extent: Extent) {
    // SAFETY: the caller's promise is passed on.
    vectorized!(s, unsafe { convert::<S, Native, Native>(s, from, to, extent) })
}

#[inline(always)]
unsafe fn convert<S: Simd, F: Format<S>, T: Format<S>>(s: S, mut from: Strided, mut to: Strided, extent: Extent) {
    let Extent { mut rows, mut cols } = extent;
    // Let the stores run along the columns, if they can run at all.
    if to.row_stride == 1 && (to.col_stride != 1 || cols == 1) {
        (from, to, rows, cols) = (from.transposed(), to.transposed(), cols, rows);
    }
    if to.row_stride == cols * to.col_stride && from.row_stride == cols * from.col_stride {
        (rows, cols) = (1, rows * cols);
    }
    // SAFETY: every access is within the extent, for which the caller vouches, or within `lanes`.
    unsafe {
        match (from.col_stride, to.col_stride) {
            (1, 1) => {
                for row in 0..rows {
                    let (from, to) = (from.at::<F::Element>(row, 0), to.at::<T::Element>(row, 0));
                    for_each_vector!(S::LANES, cols, |col, count| T::store(
                        s,
                        to.add(col),
                        count,
                        F::load(s, from.add(col), count)
                    ));
                }
            }
            (0, 1) => {
                for row in 0..rows {
                    let value = s.splat(s.lanes(F::load(s, from.at(row, 0), 1))[0]);
                    for_each_vector!(S::LANES, cols, |col, count| T::store(s, to.at(row, col), count, value));
                }
            }
            (_, 1) if from.row_stride == 1 && rows > 1 => {
                for_each_vector!(S::LANES, cols, |col, width| {
                    for_each_vector!(S::LANES, rows, |row, height| {
                        let mut square = [s.constant(0.0); MOST_LANES];
                        for (i, vector) in square.iter_mut().enumerate().take(S::LANES) {
                            *vector = F::load(s, from.at(row, col + i.min(width - 1)), height);
                        }
                        let square = s.transpose(square);
                        for (i, &vector) in square.iter().enumerate().take(S::LANES) {
                            if i < height {
                                T::store(s, to.at(row + i, col), width, vector);
                            }
                        }
                    });
                });
            }
            (_, 1) if from.row_stride < from.col_stride => {
                // The next rows come from the same few cache lines, which a whole row's would evict.
                for_each_vector!(S::LANES, cols, |col, count| {
                    for row in 0..rows {
                        T::store(s, to.at(row, col), count, gather::<S, F>(s, from, row, col, count));
                    }
                });
            }
            _ => {
                let mut targets = [T::Element::default(); MOST_LANES];
                for row in 0..rows {
                    for_each_vector!(S::LANES, cols, |col, count| {
                        T::store(s, targets.as_mut_ptr(), S::LANES, gather::<S, F>(s, from, row, col, count));
                        (0..count).for_each(|i| to.at::<T::Element>(row, col + i).write_unaligned(targets[i]));
                    });
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn gather<S: Simd, F: Format<S>>(s: S, from: Strided, row: usize, col: usize, count: usize) -> S::Vector {
    let mut elements = [F::Element::default(); MOST_LANES];
    // SAFETY: the caller vouches for `count` elements of the row, and the array is as long as any vector.
    unsafe {
        (0..count).for_each(|i| elements[i] = from.at::<F::Element>(row, col + i).read_unaligned());
        F::load(s, elements.as_ptr(), S::LANES)
    }
}

#[inline(always)]
unsafe fn stream<S: Simd>(s: S, from: Strided, to: Strided, Extent { mut rows, mut cols }: Extent) {
    if to.row_stride == cols && from.row_stride == cols {
        (rows, cols) = (1, rows * cols);
    }
    for row in 0..rows {
        let (from, to) = (from.at::<S::Cell>(row, 0), to.at::<S::Cell>(row, 0));
        let head = to.align_offset(size_of::<S::Vector>()).min(cols);
        // SAFETY: every access is within the row, and whole vectors start at aligned addresses.
        unsafe {
            if head > 0 {
                s.store_first(to, head, s.load_first(from, head));
            }
            for_each_vector!(S::LANES, cols - head, |col, count| {
                let (to, value) = (to.add(head + col), s.load_first(from.add(head + col), count));
                if count == S::LANES { s.stream(to, value) } else { s.store_first(to, count, value) }
            });
        }
    }
}

#[inline(always)]
unsafe fn decode<E: Cell>(codec: Codec, from: Strided, to: Strided, extent: Extent) {
    let bits = from.data_type.bits();
    // SAFETY: only the bytes of elements within the extent are read, and the caller vouches for those.
    unsafe {
        let set = |row, col, code| *to.at(row, col) = E::from_f64(codec.decode(code).into());
        if bits == 8 {
            return extent.for_each(|row, col| set(row, col, *from.at(row, col)));
        }
        extent.for_each(|row, col| {
            let start = from.index(row, col) * bits;
            let word = u16::from_le_bytes([*from.buffer.add(start / 8), *from.buffer.add((start + bits - 1) / 8)]);
            set(row, col, (word >> (start % 8)) as u8);
        });
    }
}

#[inline(always)]
unsafe fn encode<E: Cell>(codec: Codec, from: Broadcast<E>, to: Strided, extent: Extent) {
    const RUN: usize = 256;
    let (bits, mut values, mut codes) = (to.data_type.bits(), [0.0; RUN], [0; RUN]);
    for row in 0..extent.rows {
        for first in (0..extent.cols).step_by(RUN) {
            let len = RUN.min(extent.cols - first);
            // SAFETY: only elements within the extent are touched. Bytes that hold others too are written atomically.
            unsafe {
                (0..len).for_each(|i| values[i] = from.cell(row, first + i).to_f64() as f32);
                (0..len).for_each(|i| codes[i] = codec.encode(values[i]));
                if bits == 8 {
                    (0..len).for_each(|i| *to.at(row, first + i) = codes[i]);
                    continue;
                }
                let mut i = 0;
                while i < len {
                    // Four adjacent elements fill whole bytes.
                    let index = to.index(row, first + i);
                    if to.col_stride == 1 && index.is_multiple_of(4) && i + 4 <= len {
                        let word = (0..4).fold(0, |word, j| word | u32::from(codes[i + j]) << (j * bits));
                        (0..bits / 2).for_each(|j| *to.buffer.add(index * bits / 8 + j) = (word >> (8 * j)) as u8);
                        i += 4;
                    } else {
                        to.write_shared(index, codes[i]);
                        i += 1;
                    }
                }
            }
        }
    }
}
