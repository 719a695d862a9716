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
    /// The values that follow each other along K in one cell of A or B: 1, 2 for bfloat16, or 4 for bytes.
    pub k_pack: usize,
    /// Whether it takes the bytes of A as signed. Those of B always are.
    is_a_signed: bool,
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
        Self::best(isa, k_pack, false)
    }

    /// The best for cells of four bytes, with sums that are `i32` bit patterns.
    pub fn of_bytes(isa: Isa, is_a_signed: bool) -> Option<Self> {
        Self::best(isa, 4, is_a_signed)
    }

    /// Of equally wide ones, the last is the fastest.
    fn best(isa: Isa, k_pack: usize, is_a_signed: bool) -> Option<Self> {
        let portable = Self::on::<Portable<E>>(Features::NONE, 1, &Portable::<E>::TOKEN);
        let native = native().filter_map(|kernel| (&kernel as &dyn Any).downcast_ref::<Self>().copied());
        let suits = |kernel: &Self| {
            (kernel.k_pack, kernel.is_a_signed) == (k_pack, is_a_signed) && isa.features().contains(kernel.needs)
        };
        native.chain([portable]).filter(suits).max_by_key(|kernel| kernel.nr)
    }

    fn on<S: Simd<Cell = E>>(needs: Features, k_pack: usize, code: &'static dyn Multiply<E>) -> Self {
        let nr = S::LANES * most_vectors::<E>(S::REGISTERS);
        Self { needs, k_pack, is_a_signed: false, nr, lanes: S::LANES, registers: S::REGISTERS, code }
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
    use crate::simd::{Avx2, Avx512, Bfloat16Products, Vnni};
    static QUADS: std::sync::LazyLock<Vec<Microkernel<f32>>> = std::sync::LazyLock::new(|| {
        let vnni = Features::AVX512.with(Features::AVX512_VNNI);
        let all = [
            Avx2::detect().map(|&token| quads(Features::AVX2, token)),
            Avx512::detect().map(|&token| quads(Features::AVX512, token)),
            Vnni::detect().map(|&token| quads(vnni, token)),
        ];
        all.into_iter().flatten().flatten().collect()
    });
    let bfloat16 = Features::AVX512.with(Features::AVX512_BF16);
    [
        Avx2::detect().map(|token| Microkernel::on::<Avx2>(Features::AVX2, 1, token)),
        Avx512::detect().map(|token| Microkernel::on::<Avx512>(Features::AVX512, 1, token)),
        Bfloat16Products::detect().map(|token| Microkernel::on::<Avx512>(bfloat16, 2, token)),
    ]
    .into_iter()
    .flatten()
    .chain(QUADS.iter().copied())
}

/// For an unsigned A and a signed one. They are made once, and last as long as the process.
#[cfg(target_arch = "x86_64")]
fn quads<T: crate::simd::ByteProducts>(needs: Features, token: T) -> [Microkernel<f32>; 2] {
    [false, true].map(|is_a_signed| {
        let code = Box::leak(Box::new(super::gemm::Quads { token, is_a_signed }));
        Microkernel { is_a_signed, ..Microkernel::on::<T::Simd>(needs, 4, code) }
    })
}

#[cfg(target_arch = "aarch64")]
fn native() -> impl Iterator<Item = Microkernel<f32>> {
    use crate::simd::Neon;
    Neon::detect().map(|token| Microkernel::on::<Neon>(Features::NEON, 1, token)).into_iter()
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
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
