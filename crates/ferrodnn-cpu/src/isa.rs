//! The instruction sets that there are kernels for.

use std::fmt;
use std::str::FromStr;

use ferrodnn_ir::Declined;

use crate::kernels::Kernels;
use crate::simd;

/// An instruction set. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Isa {
    /// Plain code, which the compiler vectorises for the build's target.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with its bfloat16 products.
    Avx512Bf16,
}

impl Isa {
    pub(crate) const BEST: Self = Self::Avx512Bf16;
    const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Avx512Bf16];

    /// Those that this processor has, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.kernels().is_some())
    }

    /// The `f32` kernels, if this processor has the instructions.
    pub(crate) fn kernels(self) -> Option<&'static dyn Kernels<f32>> {
        match self {
            Self::Portable => Some(&simd::Portable::<f32>::TOKEN),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Some(simd::Avx2::detect()?),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Some(simd::Avx512::detect()?),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => simd::Bfloat16Products::detect().and(Self::Avx512.kernels()),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Bf16 => "avx512bf16",
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Declined;

    fn from_str(text: &str) -> Result<Self, Declined> {
        Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            Declined(format!(
                "{text:?} is not an instruction set; choose from {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}
