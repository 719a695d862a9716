//! What the planners know of the processor, besides its instructions.

use std::sync::LazyLock;

pub(crate) const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Core {
    /// The bytes of its second-level cache.
    pub cache: usize,
    /// Whether prefetches and streaming stores wait in the few buffers that its loads need too, as on Intel's cores.
    /// Its own prefetcher has others, and so does better wherever it can see a pattern.
    pub shares_buffers: bool,
    /// Whether scalar code may become machine code.
    pub emits_code: bool,
    /// Whether plain code stands in for tile registers.
    pub emulates_amx: bool,
    pub costs: &'static Costs,
}

/// What the planners' estimates are made of: cycles, unless a field says otherwise.
#[derive(Debug)]
pub(crate) struct Costs {
    /// Waking a thread.
    pub waking_thread: f64,
    /// A multiply-add of vectors.
    pub fma: f64,
    /// As much of a product of tile registers, with its share of loading them.
    pub tile_fma: f64,

    /// Per cell, moving a tensor whose elements are adjacent along the rows of the tile.
    pub copying: f64,
    /// Per cell, moving one whose elements are adjacent down its columns.
    pub transposing: f64,
    /// Per cell, moving one whose elements are adjacent neither way.
    pub gathering: f64,
    /// Per byte, reading or writing a tensor that stays in the second-level cache, and one that does not.
    pub cached_byte: f64,
    pub uncached_byte: f64,

    /// Starting a kernel on one thread, and on each of several that then meet at its end.
    pub launching: f64,
    pub meeting: f64,
    /// Per vector, an instruction of scalar code as machine code, and in the interpreter.
    pub instruction: f64,
    pub interpreted_instruction: f64,
    /// As much of a chain of dependent instructions as the processor hides by starting on the next.
    pub hidden_latency: f64,
    /// Per element, a function that is left to a library.
    pub library_call: f64,
    /// Finding one of a routine's arguments for a tile.
    pub binding: f64,
    /// Going on to a routine's next row.
    pub starting_row: f64,
    /// Writing, and later joining, one element of a reduction's partial state.
    pub joining: f64,

    /// Per cell, reading A where it lies.
    pub a_in_place: f64,
    /// Per cell, reading a column-major copy of A, on top of making it.
    pub a_column_major: f64,
    /// Per cell, reading B where it lies.
    pub b_in_place: f64,
    /// Per cell, reading a packed B, on top of packing it.
    pub b_packed: f64,
    /// Per cell, starting a register tile and adding it to sums in cache.
    pub summing: f64,
    /// Per cell, passing partial sums to another thread.
    pub split_k: f64,
    /// Starting a job, or a piece within one.
    pub starting: f64,
    /// The share of the longest job that threads lose by not ending together.
    pub straggling: f64,
    /// Per cell of B, multiplying it by a few rows.
    pub thin_gemm: f64,
    /// Per vector, turning quantized weights into cells.
    pub decoding: f64,
    /// Per vector of an operand of bytes, rewriting it for a microkernel that has no dot products of them.
    pub rewriting: f64,
    /// Per multiply-add of vectors of bytes, what it adds to widen B in registers instead.
    pub widening: f64,
    /// Per multiply-add of cells, a GEMM whose rows are gathered.
    pub routed_gemm: f64,

    /// The factor by which a patch's borders add to the inputs that are staged.
    pub patch_halo: f64,
    /// Per vector of outputs, a depthwise convolution in place, besides its multiply-adds.
    pub depthwise_output: f64,
    /// Per vector of outputs, a convolution of narrow groups, besides its multiply-adds.
    pub lanewise_output: f64,
    /// Per vector of channels, moving and transforming a tile or a plane of the filter.
    pub winograd_transform: f64,
    /// The same, for the smaller tiles of integers.
    pub integer_winograd_transform: f64,
    /// The factor by which Winograd's small GEMMs are slower than their multiply-adds.
    pub winograd_gemm: f64,
    /// The factor by which Winograd's gradient of the filter is slower than its forward pass.
    pub winograd_gradient: f64,
    /// Fetching a transformed filter from memory, as a share of transforming it.
    pub winograd_prepacked: f64,

    /// Per vector of outputs, a pooling, besides a cycle for each pixel of the window.
    pub pooling_output: f64,
    /// Per vector of scores, attention's softmax.
    pub softmax: f64,
}

impl Costs {
    const GENERIC: Self = Self {
        waking_thread: 12_000.0,
        fma: 0.5,
        tile_fma: 0.15,
        copying: 0.3,
        transposing: 0.6,
        gathering: 2.0,
        cached_byte: 0.03,
        uncached_byte: 0.12,
        launching: 400.0,
        meeting: 3000.0,
        instruction: 0.35,
        interpreted_instruction: 2.0,
        hidden_latency: 100.0,
        library_call: 40.0,
        binding: 15.0,
        starting_row: 4.0,
        joining: 2.0,
        a_in_place: 0.1,
        a_column_major: 0.1,
        b_in_place: 0.2,
        b_packed: 0.1,
        summing: 0.15,
        split_k: 0.8,
        starting: 300.0,
        straggling: 0.05,
        thin_gemm: 0.2,
        decoding: 1.5,
        rewriting: 6.0,
        widening: 0.3,
        routed_gemm: 1.0 / 32.0,
        patch_halo: 1.5,
        depthwise_output: 4.0,
        lanewise_output: 8.0,
        winograd_transform: 170.0,
        integer_winograd_transform: 40.0,
        winograd_gemm: 1.15,
        winograd_gradient: 1.2,
        winograd_prepacked: 0.8,
        pooling_output: 8.0,
        softmax: 16.0,
    };

    /// The fields in which Intel's cores differ; none is known to.
    const INTEL: Self = Self { ..Self::GENERIC };
}

impl Core {
    /// This processor's, with a common size of cache if it does not say.
    pub fn detect() -> Self {
        static CORE: LazyLock<Core> = LazyLock::new(|| {
            let cache = reported_cache().map_or(1 << 20, |size| size.min(2 << 20));
            if is_intel() {
                Core { shares_buffers: true, costs: &Costs::INTEL, ..Core::generic(cache) }
            } else {
                Core::generic(cache)
            }
        });
        *CORE
    }

    /// A core of any maker but Intel.
    pub fn generic(cache: usize) -> Self {
        Self { cache, shares_buffers: false, emits_code: true, emulates_amx: false, costs: &Costs::GENERIC }
    }

    /// Whether kernels should fetch the next block of their operands as they multiply.
    pub fn prefetches_operands(self) -> bool {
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
pub(crate) fn cpuid(leaf: u32, subleaf: u32) -> std::arch::x86_64::CpuidResult {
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
