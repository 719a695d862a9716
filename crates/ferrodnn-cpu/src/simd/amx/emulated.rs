//! Tile registers in plain code, so that any processor can test what is built on them.
//!
//! It panics where the processor would fault. It keeps the subnormal numbers that the processor would flush.

use super::{TILE_SIDE, TileRegisters, TileShapes, TileUnit};
use crate::simd::CellFormat;

#[derive(Clone, Copy)]
pub(crate) struct EmulatedAmx;

pub(crate) struct Registers {
    shapes: TileShapes,
    cells: [[[u32; TILE_SIDE]; TILE_SIDE]; 8],
}

impl TileUnit for EmulatedAmx {
    type Registers = Registers;

    fn configure(self, shapes: &TileShapes) -> Registers {
        assert!(shapes.as_flattened().iter().all(|side| (1..=TILE_SIDE).contains(side)), "no tiles are {shapes:?}");
        Registers { shapes: *shapes, cells: [[[u32::MAX; TILE_SIDE]; TILE_SIDE]; 8] }
    }

    fn release(self) {}
}

impl TileRegisters for Registers {
    unsafe fn zero<const T: usize>(&mut self) {
        self.cells[T] = Default::default();
    }

    unsafe fn load<const T: usize>(&mut self, from: *const f32, pitch: usize) {
        let [rows, cols] = self.shapes[T];
        for (number, row) in self.cells[T][..rows].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the rectangle, and the register has room for its row.
            unsafe { from.add(number * pitch).cast::<u8>().copy_to(row.as_mut_ptr().cast(), cols * size_of::<f32>()) }
        }
    }

    unsafe fn stream<const T: usize>(&mut self, from: *const f32, pitch: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.load::<T>(from, pitch) }
    }

    unsafe fn store<const T: usize>(&mut self, to: *mut f32, pitch: usize) {
        let [rows, cols] = self.shapes[T];
        for (number, row) in self.cells[T][..rows].iter().enumerate() {
            // SAFETY: the caller vouches for the rectangle, and the register has its row.
            unsafe { to.add(number * pitch).cast::<u8>().copy_from(row.as_ptr().cast(), cols * size_of::<f32>()) }
        }
    }

    unsafe fn multiply<const C: usize, const A: usize, const B: usize>(&mut self, format: CellFormat) {
        let ([rows, cols], [_, depth]) = (self.shapes[C], self.shapes[A]);
        assert_eq!([self.shapes[A], self.shapes[B]], [[rows, depth], [depth, cols]], "the shapes of a product");
        let [c, a, b] = self.cells.get_disjoint_mut([C, A, B]).expect("a product takes three registers");
        for (c, a) in c[..rows].iter_mut().zip(a) {
            for (&a, b) in a[..depth].iter().zip(&*b) {
                c[..cols].iter_mut().zip(b).for_each(|(sum, &b)| *sum = dot(format, a, b, *sum));
            }
        }
    }
}

#[inline(always)]
fn dot(format: CellFormat, a: u32, b: u32, sum: u32) -> u32 {
    match format {
        CellFormat::Pairs => {
            let [low, high] = [|cell| f32::from_bits(cell << 16), |cell| f32::from_bits(cell & 0xffff_0000)];
            (f32::from_bits(sum) + low(a) * low(b) + high(a) * high(b)).to_bits()
        }
        CellFormat::Quads { are_signed } => (0..4).fold(sum, |sum, at| {
            let byte = |cell: u32, is_signed| match (cell >> (8 * at)) as u8 {
                byte if is_signed => i32::from(byte.cast_signed()),
                byte => i32::from(byte),
            };
            sum.wrapping_add_signed(byte(a, are_signed[0]) * byte(b, are_signed[1]))
        }),
        CellFormat::Single | CellFormat::Words => unreachable!("tiles multiply only bfloat16 and bytes"),
    }
}
