//! What the planners know of the processor, besides its instructions.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Core {
    /// The bytes of its second-level cache.
    pub cache: usize,
    /// Whether prefetches and streaming stores wait in the few buffers that its loads need too, as on Intel's cores.
    /// Its own prefetcher has others, and so does better wherever it can see a pattern.
    pub shares_buffers: bool,
}

impl Core {
    /// This processor's, with a common size of cache if it does not say.
    pub fn detect() -> Self {
        static CORE: LazyLock<Core> = LazyLock::new(|| Core {
            cache: reported_cache().map_or(1 << 20, |size| size.min(2 << 20)),
            shares_buffers: is_intel(),
        });
        *CORE
    }

    /// Whether kernels should fetch the next block of their factors as they multiply.
    pub fn fetches_factors(self) -> bool {
        !self.shares_buffers
    }

    /// The least size of a tensor that this many threads should store past the caches.
    pub fn streamed_bytes(self, threads: usize) -> usize {
        // Streaming saves the memory's bandwidth, which a few such cores cannot use up anyway.
        if self.shares_buffers && threads < 8 { usize::MAX } else { 16 * self.cache }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "the intrinsic is unsafe in the oldest Rust that we support")]
fn cpuid(leaf: u32, subleaf: u32) -> std::arch::x86_64::CpuidResult {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) }
}

#[cfg(target_arch = "x86_64")]
fn is_intel() -> bool {
    cpuid(0, 0).ebx.to_le_bytes() == *b"Genu"
}

#[cfg(not(target_arch = "x86_64"))]
fn is_intel() -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
fn reported_cache() -> Option<usize> {
    // Intel describes its caches in leaf 4. The leaf that AMD uses says 256 KiB on Xeons that have four times that.
    let mut caches = (0..8).map(|number| cpuid(4, number)).take_while(|cache| cache.eax & 31 != 0);
    let described = caches.find(|cache| cache.eax >> 5 & 7 == 2).map(|cache| {
        let less_one = [cache.ebx >> 22, cache.ebx >> 12 & 1023, cache.ebx & 4095, cache.ecx];
        less_one.iter().map(|&factor| factor as usize + 1).product()
    });
    Some(described.unwrap_or_else(|| (cpuid(0x8000_0006, 0).ecx as usize >> 16) << 10))
        .filter(|&size| size >= 256 << 10)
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
