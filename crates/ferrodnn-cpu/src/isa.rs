//! The instruction sets that there are kernels for.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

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

/// The bytes of each core's second-level cache, or a common size where the processor does not say.
pub(crate) fn second_level_cache() -> usize {
    static SIZE: LazyLock<usize> = LazyLock::new(|| reported_cache().map_or(1 << 20, |size| size.min(2 << 20)));
    *SIZE
}

#[cfg(target_arch = "x86_64")]
fn reported_cache() -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    // Intel describes its caches in leaf 4. The leaf that AMD uses says 256 KiB on Xeons that have four times that.
    let mut caches = (0..8).map(|number| __cpuid_count(4, number)).take_while(|cache| cache.eax & 31 != 0);
    let described = caches.find(|cache| cache.eax >> 5 & 7 == 2).map(|cache| {
        let less_one = [cache.ebx >> 22, cache.ebx >> 12 & 1023, cache.ebx & 4095, cache.ecx];
        less_one.iter().map(|&factor| factor as usize + 1).product()
    });
    Some(described.unwrap_or_else(|| (__cpuid(0x8000_0006).ecx as usize >> 16) << 10)).filter(|&size| size >= 256 << 10)
}

#[cfg(not(target_arch = "x86_64"))]
fn reported_cache() -> Option<usize> {
    None
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn the_cache_is_one_that_linux_sees() {
    use std::io::Write;
    let size_of = |core: usize| {
        let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/cache/index2/size")).ok()?;
        Some(text.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
    };
    let sizes: Vec<_> = (0..).map_while(size_of).collect();
    if sizes.is_empty() {
        return writeln!(std::io::stderr(), "skipped a test of the cache's size: the system lists no caches").unwrap();
    }
    assert!(sizes.contains(&reported_cache().unwrap()), "{:?} is not among {sizes:?}", reported_cache());
}
