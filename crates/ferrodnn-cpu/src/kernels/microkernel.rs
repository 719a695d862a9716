//! The GEMM microkernels that there are, and the choice among them.

use std::any::Any;

use super::gemm::{Multiply, Panels, most_rows, most_vectors};
use crate::isa::{Features, Isa};
use crate::prefetch::PrefetchQueue;
use crate::simd::{Cell, Portable, Simd};

/// Multiplies [`Panels`] of `E` cells, a register tile at a time.
#[derive(Clone, Copy)]
pub(crate) struct Microkernel<E: 'static> {
    needs: Features,
    /// The values that follow each other along K in one cell of A or B: 1, or 2 for bfloat16.
    pub k_pack: usize,
    /// The most columns in a panel.
    pub nr: usize,
    /// The cells in a vector. A panel of B is read in whole ones.
    pub lanes: usize,
    registers: usize,
    code: &'static dyn Multiply<E>,
}

impl<E: Cell> Microkernel<E> {
    /// The widest for cells of one value each.
    pub fn new(isa: Isa) -> Self {
        Self::packing(isa, 1).expect("the portable microkernel needs no feature")
    }

    /// The widest with this k-pack among those whose features the instruction set has.
    pub fn packing(isa: Isa, k_pack: usize) -> Option<Self> {
        let portable = Self::on::<Portable<E>>(Features::NONE, 1, &Portable::<E>::TOKEN);
        let native = native().filter_map(|kernel| (&kernel as &dyn Any).downcast_ref::<Self>().copied());
        let suits = |kernel: &Self| kernel.k_pack == k_pack && isa.features().contains(kernel.needs);
        native.chain([portable]).filter(suits).max_by_key(|kernel| kernel.nr)
    }

    fn on<S: Simd<Cell = E>>(needs: Features, k_pack: usize, code: &'static dyn Multiply<E>) -> Self {
        let nr = S::LANES * most_vectors::<E>(S::REGISTERS);
        Self { needs, k_pack, nr, lanes: S::LANES, registers: S::REGISTERS, code }
    }

    /// The rows of a register tile, in a panel of this many columns. A panel narrower than NR has room for more.
    pub fn mr(self, cols: usize) -> usize {
        most_rows::<E>(self.registers, cols.min(self.nr).div_ceil(self.lanes))
    }

    /// Takes some lines from the queue meanwhile.
    #[inline]
    pub fn multiply(self, panels: &Panels<E>, queue: &mut PrefetchQueue) {
        self.code.multiply(panels, queue);
    }
}

/// Those written for one architecture, as far as this processor can run them.
#[cfg(target_arch = "x86_64")]
fn native() -> impl Iterator<Item = Microkernel<f32>> {
    use crate::simd::{Avx2, Avx512, Bfloat16Products};
    let bfloat16 = Features::AVX512.with(Features::AVX512_BF16);
    [
        Avx2::detect().map(|token| Microkernel::on::<Avx2>(Features::AVX2, 1, token)),
        Avx512::detect().map(|token| Microkernel::on::<Avx512>(Features::AVX512, 1, token)),
        Bfloat16Products::detect().map(|token| Microkernel::on::<Avx512>(bfloat16, 2, token)),
    ]
    .into_iter()
    .flatten()
}

#[cfg(not(target_arch = "x86_64"))]
fn native() -> impl Iterator<Item = Microkernel<f32>> {
    std::iter::empty()
}

#[cfg(test)]
#[test]
fn microkernels_have_the_lanes_of_the_other_kernels() {
    for isa in Isa::available() {
        assert_eq!(Microkernel::<f32>::new(isa).lanes, super::of::<f32>(isa).lanes());
        assert_eq!(Microkernel::<f64>::new(isa).lanes, super::of::<f64>(isa).lanes());
        assert_eq!(Microkernel::<f32>::packing(isa, 2).is_some(), isa == Isa::Avx512Bf16);
    }
}
