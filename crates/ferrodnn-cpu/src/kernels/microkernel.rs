//! The GEMM microkernels that there are, and the choice among them.

use std::any::Any;
use std::sync::{LazyLock, OnceLock};

use super::gemm::{Multiply, OnTiles, Panels, most_rows, most_vectors};
use crate::isa::{Features, Isa};
use crate::prefetch::PrefetchQueue;
use crate::processor::Costs;
use crate::simd::{Cell, CellFormat, EmulatedAmx, Portable, Simd, TILE_SIDE, TileUnit};

const SIGNS: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

/// Multiplies [`Panels`] of `E` cells, a register tile at a time.
#[derive(Clone, Copy)]
pub(crate) struct Microkernel<E: 'static> {
    needs: Features,
    pub format: CellFormat,
    /// The most columns in a panel.
    pub nr: usize,
    /// The cells in a vector. A panel of B is read in whole ones.
    pub lanes: usize,
    kind: Kind,
    code: &'static dyn Multiply<E>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// An instruction multiplies a cell by a vector.
    Vectors {
        registers: usize,
    },
    #[cfg(target_arch = "x86_64")]
    SignMagnitude,
    Tiles,
}

impl<E: Cell> Microkernel<E> {
    /// The fastest for cells of one value each.
    pub fn new(isa: Isa) -> Self {
        let portable = || Self::on::<Portable<E>>(Features::NONE, CellFormat::Single, &Portable::<E>::TOKEN);
        Self::best(&ON_VECTORS, isa.features(), CellFormat::Single).unwrap_or_else(portable)
    }

    /// The fastest for a format with several values in a cell, if these features have one.
    pub fn packing(features: Features, format: CellFormat) -> Option<Self> {
        Self::on_tiles(features, format).or_else(|| Self::best(&ON_VECTORS, features, format))
    }

    /// The same, among those that [use tiles](Self::uses_tiles).
    pub fn on_tiles(features: Features, format: CellFormat) -> Option<Self> {
        Self::best(tile_kernels(features), features, format)
    }

    /// The last that suits is the fastest.
    fn best(kernels: &[Microkernel<f32>], features: Features, format: CellFormat) -> Option<Self> {
        let kernel = kernels.iter().rfind(|kernel| kernel.format == format && features.contains(kernel.needs))?;
        (kernel as &dyn Any).downcast_ref().copied()
    }

    fn on<S: Simd<Cell = E>>(needs: Features, format: CellFormat, code: &'static dyn Multiply<E>) -> Self {
        let nr = S::LANES * most_vectors::<E>(S::REGISTERS);
        Self { needs, format, nr, lanes: S::LANES, kind: Kind::Vectors { registers: S::REGISTERS }, code }
    }

    /// Whether it works on tile registers. The cells of each row of A must then be adjacent, and it is fast only where many
    /// rows are evenly spaced.
    pub fn uses_tiles(self) -> bool {
        self.kind == Kind::Tiles
    }

    /// The rows of a register tile, in a panel of this many columns. A panel narrower than NR has room for more.
    pub fn mr(self, cols: usize) -> usize {
        match self.kind {
            Kind::Vectors { registers } => most_rows::<E>(registers, cols.min(self.nr).div_ceil(self.lanes)),
            #[cfg(target_arch = "x86_64")]
            Kind::SignMagnitude if self.mc(usize::MAX, cols).is_some() => super::gemm::sign_magnitude::MR,
            #[cfg(target_arch = "x86_64")]
            Kind::SignMagnitude => super::gemm::widening::ROWS,
            Kind::Tiles => 2 * TILE_SIDE,
        }
    }

    /// If it rewrites both operands each time that it multiplies so many rows and columns, the most rows that can share
    /// that work on B.
    pub fn mc(self, rows: usize, cols: usize) -> Option<usize> {
        let _ = (rows, cols);
        match self.kind {
            #[cfg(target_arch = "x86_64")]
            Kind::SignMagnitude => {
                use super::gemm::sign_magnitude::{MC, suits};
                suits(rows, cols.div_ceil(self.lanes)).then_some(MC.min(rows))
            }
            _ => None,
        }
    }

    /// The cycles of multiplying a cell of A by a vector of B.
    pub fn cost(self, costs: &Costs) -> f64 {
        match self.kind {
            Kind::Vectors { .. } => costs.fma,
            #[cfg(target_arch = "x86_64")]
            Kind::SignMagnitude => 2.0 * costs.fma,
            Kind::Tiles => costs.tile_fma,
        }
    }

    /// What it adds to that [cost](Self::cost) by rewriting its operands, in panels of this many rows and columns.
    pub fn overhead(self, costs: &Costs, rows: usize, cols: usize) -> f64 {
        let rewriting = |sharers: usize| costs.rewriting / sharers as f64;
        match self.mc(rows, cols) {
            Some(mc) => rewriting(cols) + rewriting(mc),
            None if matches!(self.kind, Kind::Vectors { .. } | Kind::Tiles) => 0.0,
            None => rewriting(cols) + costs.widening,
        }
    }

    /// Takes some lines from the queue meanwhile.
    #[inline]
    pub fn multiply(self, panels: &Panels<E>, queue: &mut PrefetchQueue) {
        self.code.multiply(panels, queue);
    }

    /// Lets go of the registers that the thread has kept from one multiplication to the next.
    pub fn release(self) {
        self.code.release();
    }
}

/// Those written for one architecture, as far as this processor can run them.
static ON_VECTORS: LazyLock<Vec<Microkernel<f32>>> = LazyLock::new(|| {
    #[allow(unused_mut, reason = "other architectures have none")]
    let mut kernels = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use crate::simd::{Avx2, Avx512, Bfloat16Products, Vnni};
        let [vnni, bfloat16] = [Features::AVX512_VNNI, Features::AVX512_BF16].map(|it| Features::AVX512.with(it));
        kernels.extend(Avx2::detect().map(|token| Microkernel::on::<Avx2>(Features::AVX2, CellFormat::Single, token)));
        kernels.extend(
            Avx512::detect().map(|token| Microkernel::on::<Avx512>(Features::AVX512, CellFormat::Single, token)),
        );
        kernels.extend(
            Bfloat16Products::detect().map(|token| Microkernel::on::<Avx512>(bfloat16, CellFormat::Pairs, token)),
        );
        kernels.extend(Avx2::detect().into_iter().flat_map(|&token| by_words(Features::AVX2, token)));
        kernels.extend(Avx512::detect().into_iter().flat_map(|&token| by_words(Features::AVX512, token)));
        kernels.extend(Vnni::detect().into_iter().flat_map(|token| quads(vnni, token)));
    }
    #[cfg(target_arch = "aarch64")]
    {
        use crate::simd::{Neon, NeonDot};
        kernels.extend(Neon::detect().map(|token| Microkernel::on::<Neon>(Features::NEON, CellFormat::Single, token)));
        kernels.extend(NeonDot::detect().into_iter().flat_map(|token| quads(Features::NEON_DOT, token)));
    }
    kernels
});

/// Their code lasts as long as the process.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn quads<T: crate::simd::ByteProducts>(needs: Features, token: T) -> [Microkernel<f32>; 4] {
    SIGNS.map(|are_signed| {
        let code = Box::leak(Box::new(super::gemm::Quads { token, are_signed }));
        Microkernel::on::<T::Simd>(needs, CellFormat::Quads { are_signed }, code)
    })
}

#[cfg(target_arch = "x86_64")]
fn by_words<S: crate::simd::WordProducts>(needs: Features, simd: S) -> impl Iterator<Item = Microkernel<f32>> {
    use super::gemm::sign_magnitude::{PANEL_VECTORS, SignMagnitude};
    let quads = SIGNS.map(|are_signed| {
        let (format, code) =
            (CellFormat::Quads { are_signed }, Box::leak(Box::new(SignMagnitude { simd, are_signed })));
        Microkernel { needs, format, nr: PANEL_VECTORS * S::LANES, lanes: S::LANES, kind: Kind::SignMagnitude, code }
    });
    let words = Box::leak(Box::new(super::gemm::words::Words(simd)));
    quads.into_iter().chain([Microkernel::on::<S>(needs, CellFormat::Words, words)])
}

/// They are made when they are first wanted, since that asks the system for the tiles.
fn tile_kernels(features: Features) -> &'static [Microkernel<f32>] {
    fn of(needs: Features, unit: impl TileUnit) -> Vec<Microkernel<f32>> {
        let formats = SIGNS.map(|are_signed| CellFormat::Quads { are_signed }).into_iter().chain([CellFormat::Pairs]);
        Vec::from_iter(formats.map(|format| {
            let code = Box::leak(Box::new(OnTiles { unit, format }));
            Microkernel { needs, format, nr: 2 * TILE_SIDE, lanes: TILE_SIDE, kind: Kind::Tiles, code }
        }))
    }
    if features.contains(Features::EMULATED_AMX) {
        static EMULATED: OnceLock<Vec<Microkernel<f32>>> = OnceLock::new();
        return EMULATED.get_or_init(|| of(Features::EMULATED_AMX, EmulatedAmx));
    }
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    if features.contains(Features::AMX) {
        static NATIVE: OnceLock<Vec<Microkernel<f32>>> = OnceLock::new();
        return NATIVE
            .get_or_init(|| crate::simd::Amx::request().map_or_else(Vec::new, |unit| of(Features::AMX, unit)));
    }
    &[]
}

#[cfg(test)]
#[test]
fn microkernels_have_the_lanes_of_the_other_kernels() {
    for isa in Isa::available() {
        assert_eq!(Microkernel::<f32>::new(isa).lanes, super::of::<f32>(isa).lanes());
        assert_eq!(Microkernel::<f64>::new(isa).lanes, super::of::<f64>(isa).lanes());
        assert_eq!(Microkernel::<f32>::packing(isa.features(), CellFormat::Pairs).is_some(), isa >= Isa::Avx512Bf16);
    }
}
