//! A tile program as AVX2 or AVX-512 machine code.
//!
//! [`select`] chooses instructions on virtual registers for each straight-line block, [`allocate`] gives those real
//! registers, and [`emit`] puts the loops around the blocks.

mod allocate;
mod assembler;
mod emit;
mod machine;
mod opcodes;
mod select;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{Mmap, MmapMut};

use self::machine::Target;
use super::{Argument, MOST_UNROLLED, Program};
use crate::isa::Isa;
use crate::simd::MOST_LANES;

/// It takes the frame, the rows and the columns.
type Entry = unsafe extern "sysv64" fn(*mut Argument, usize, usize);

pub(super) struct MachineCode {
    pages: Mmap,
    entry: usize,
    locals_size: usize,
}

/// The routines that are kept for later plans. Most take one page.
const MOST_CACHED: usize = 1024;

impl MachineCode {
    /// `None` if the instruction set is too old, or the host refuses executable memory. The program may have no calls.
    pub fn of(program: &Program, isa: Isa, usual_cols: usize) -> Option<Arc<Self>> {
        // Valgrind would report a static hash map, which points into the middle of its memory, as a leak of the user's.
        type Cache = BTreeMap<u64, ((Program, Isa, usize), Arc<MachineCode>)>;
        static CACHE: Mutex<Cache> = Mutex::new(Cache::new());
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (program.clone(), isa, usual_cols % (MOST_UNROLLED * MOST_LANES));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key);
        if let Some((_, code)) = cache().get(&hash).filter(|(known, _)| *known == key) {
            return Some(code.clone());
        }
        let (code, mut cache) = (Arc::new(Self::new(program, isa, usual_cols)?), cache());
        if cache.len() == MOST_CACHED {
            cache.clear();
        }
        cache.insert(hash, (key, code.clone()));
        Some(code)
    }

    fn new(program: &Program, isa: Isa, usual_cols: usize) -> Option<Self> {
        let target = Target::of(isa)?;
        let emit::Assembled { bytes, entry, locals_size } = emit::assemble(program, target, usual_cols);
        // The pages are never writable and executable at once.
        let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
        pages.copy_from_slice(&bytes);
        Some(Self { pages: pages.make_exec().ok()?, entry, locals_size })
    }

    pub fn locals_size(&self) -> usize {
        self.locals_size
    }

    /// # Safety
    /// As for [`Routine::run`](super::Routine::run).
    #[inline]
    pub unsafe fn run(&self, frame: *mut Argument, rows: usize, cols: usize) {
        // SAFETY: the pages hold a function of this signature, for instructions that the processor has. It touches the
        // frame and the tile's elements, for which the caller vouches.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.pages.as_ptr().add(self.entry))(frame, rows, cols) }
    }
}
