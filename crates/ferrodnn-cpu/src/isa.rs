//! The instruction sets that there are kernels for.

use std::fmt;
use std::str::FromStr;

use ferrodnn_ir::Declined;

/// An instruction set. Each includes those before it that belong to its architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Isa {
    /// Plain code, which the compiler vectorises for the build's target.
    Portable,
    /// Arm's NEON.
    Neon,
    /// NEON with its dot products of bytes.
    NeonDot,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with its dot products of bytes.
    Avx512Vnni,
    /// The same, with its bfloat16 products too.
    Avx512Bf16,
    /// The same, with AMX's tiles for bfloat16 and bytes, where Linux grants them.
    Amx,
}

/// A set of extensions: what an [`Isa`] allows, or what a microkernel needs.
#[derive(Clone, Copy)]
pub(crate) struct Features(u8);

impl Features {
    pub const NONE: Self = Self(0);
    pub const AVX2: Self = Self(1);
    pub const AVX512: Self = Self(1 << 1);
    pub const AVX512_BF16: Self = Self(1 << 2);
    pub const AVX512_VNNI: Self = Self(1 << 3);
    pub const NEON: Self = Self(1 << 4);
    pub const NEON_DOT: Self = Self(1 << 5);
    pub const AMX: Self = Self(1 << 6);
    pub const EMULATED_AMX: Self = Self(1 << 7);

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl Isa {
    pub(crate) const BEST: Self = Self::Amx;
    const ALL: [Self; 8] = [
        Self::Portable,
        Self::Neon,
        Self::NeonDot,
        Self::Avx2,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Avx512Bf16,
        Self::Amx,
    ];

    /// Those that this processor has, the best last.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    pub(crate) fn features(self) -> Features {
        match self {
            Self::Portable => Features::NONE,
            Self::Neon => Features::NEON,
            Self::NeonDot => Features::NEON.with(Features::NEON_DOT),
            Self::Avx2 => Features::AVX2,
            Self::Avx512 => Self::Avx2.features().with(Features::AVX512),
            Self::Avx512Vnni => Self::Avx512.features().with(Features::AVX512_VNNI),
            Self::Avx512Bf16 => Self::Avx512Vnni.features().with(Features::AVX512_BF16),
            Self::Amx => Self::Avx512Bf16.features().with(Features::AMX),
        }
    }

    fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::simd::Avx2::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => crate::simd::Avx512::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => crate::simd::Vnni::detect().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => crate::simd::Bfloat16Products::detect().is_some() && Self::Avx512Vnni.is_available(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => crate::simd::Neon::detect().is_some(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => crate::simd::NeonDot::detect().is_some(),
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Self::Amx => crate::simd::Amx::is_present() && Self::Avx512Bf16.is_available(),
            _ => false,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::NeonDot => "neondot",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512vnni",
            Self::Avx512Bf16 => "avx512bf16",
            Self::Amx => "amx",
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
