//! The processor's own tile registers. Their intrinsics are not stable, and the compiler never touches them by itself.

use std::arch::asm;
use std::sync::LazyLock;

use super::{TileRegisters, TileShapes, TileUnit};
use crate::processor::cpuid;
use crate::simd::CellFormat;

#[derive(Clone, Copy)]
pub(crate) struct Amx(());

impl Amx {
    /// Whether the processor has tiles, with products of bfloat16 and of bytes.
    pub fn is_present() -> bool {
        const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        static IS_PRESENT: LazyLock<bool> =
            LazyLock::new(|| cpuid(0, 0).eax >= 7 && cpuid(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8);
        *IS_PRESENT
    }

    /// Asks Linux to let the process use them. It then refuses small signal stacks, so ask only when there is work.
    pub fn request() -> Option<Self> {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        static IS_GRANTED: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: this request touches no memory.
            Amx::is_present()
                && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
        });
        IS_GRANTED.then_some(Self(()))
    }
}

/// The operand of `ldtilecfg`.
#[derive(Default, PartialEq)]
#[repr(C, align(64))]
struct Config {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl TileUnit for Amx {
    type Registers = Self;

    #[inline]
    fn configure(self, shapes: &TileShapes) -> Self {
        let (mut wanted, mut current) = (Config { palette: 1, ..Config::default() }, Config::default());
        for (register, &[rows, cells]) in shapes.iter().enumerate() {
            (wanted.rows[register], wanted.row_bytes[register]) = (rows as u8, (cells * size_of::<f32>()) as u16);
        }
        // Other libraries use the thread's unit too, so only the unit knows its state. Asking is a tenth of setting.
        // SAFETY: the token exists only once tiles may be used, and both operands are whole configurations.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) &raw mut current, options(nostack, preserves_flags));
            if current != wanted {
                asm!("ldtilecfg [{}]", in(reg) &raw const wanted, options(readonly, nostack, preserves_flags));
            }
        }
        self
    }

    fn release(self) {
        // SAFETY: the token exists only once tiles may be used.
        unsafe { asm!("tilerelease", options(nomem, nostack, preserves_flags)) }
    }
}

/// An instruction on a register and a rectangle of memory.
macro_rules! transfer {
    ($template:literal, $register:ident, $start:ident, $pitch:ident $(, $option:ident)?) => {
        asm!(
            $template, t = const $register, start = in(reg) $start, pitch = in(reg) $pitch,
            options(nostack, preserves_flags $(, $option)?)
        )
    };
}

impl TileRegisters for Amx {
    #[inline(always)]
    unsafe fn zero<const T: usize>(&mut self) {
        // SAFETY: the caller vouches for the configuration.
        unsafe { asm!("tilezero tmm{}", const T, options(nomem, nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn load<const T: usize>(&mut self, from: *const f32, pitch: usize) {
        // SAFETY: the caller vouches for the configuration and the rectangle.
        unsafe { transfer!("tileloadd tmm{t}, [{start} + {pitch} * 4]", T, from, pitch, readonly) }
    }

    #[inline(always)]
    unsafe fn stream<const T: usize>(&mut self, from: *const f32, pitch: usize) {
        // SAFETY: as for `load`.
        unsafe { transfer!("tileloaddt1 tmm{t}, [{start} + {pitch} * 4]", T, from, pitch, readonly) }
    }

    #[inline(always)]
    unsafe fn store<const T: usize>(&mut self, to: *mut f32, pitch: usize) {
        // SAFETY: as for `load`.
        unsafe { transfer!("tilestored [{start} + {pitch} * 4], tmm{t}", T, to, pitch) }
    }

    #[inline(always)]
    unsafe fn multiply<const C: usize, const A: usize, const B: usize>(&mut self, format: CellFormat) {
        macro_rules! with {
            ($instruction:literal) => {
                // SAFETY: the caller vouches for the configuration and the shapes.
                unsafe {
                    asm!(
                        concat!($instruction, " tmm{}, tmm{}, tmm{}"), const C, const A, const B,
                        options(nomem, nostack, preserves_flags)
                    )
                }
            };
        }
        match format {
            CellFormat::Pairs => with!("tdpbf16ps"),
            CellFormat::Quads { are_signed: [true, true] } => with!("tdpbssd"),
            CellFormat::Quads { are_signed: [true, false] } => with!("tdpbsud"),
            CellFormat::Quads { are_signed: [false, true] } => with!("tdpbusd"),
            CellFormat::Quads { are_signed: [false, false] } => with!("tdpbuud"),
            CellFormat::Single | CellFormat::Words => unreachable!("tiles multiply only bfloat16 and bytes"),
        }
    }
}
