//! Where temporaries and each kernel's scratch lie in the workspace.

use std::collections::BTreeMap;

use crate::{Declined, Memory, Program};

/// Regions of one block of memory. A region is used again once its last reader has run.
#[derive(Clone, Debug)]
pub struct Workspace {
    /// By buffer; `None` for one that is external or unused.
    pub(super) buffers: Vec<Option<usize>>,
    /// By kernel.
    pub(super) scratch: Vec<usize>,
    end: usize,
}

impl Workspace {
    /// What the address of every region is a multiple of.
    pub const ALIGNMENT: usize = 256;

    /// Places the temporaries that the program uses, and `scratch_size(kernel)` bytes for each kernel's own use.
    pub fn new(program: &Program, scratch_size: impl Fn(usize) -> usize) -> Result<Self, Declined> {
        Self::with_lens(program, &Vec::from_iter(program.buffers().iter().map(|buffer| buffer.len)), scratch_size)
    }

    /// The same with these numbers of elements in the buffers.
    pub(super) fn with_lens(
        program: &Program,
        lens: &[usize],
        scratch_size: impl Fn(usize) -> usize,
    ) -> Result<Self, Declined> {
        let mut last_use = vec![0; program.buffers().len()];
        for (at, kernel) in program.kernels().iter().enumerate() {
            for view in kernel.primitive.reads().into_iter().chain(kernel.primitive.writes()) {
                last_use[view.buffer.index()] = at;
            }
        }
        let too_large = || Declined("the intermediate tensors need more memory than can be addressed".into());
        let mut heap = Heap::default();
        let (mut buffers, mut scratch) = (vec![None; last_use.len()], Vec::new());
        let mut expiring = vec![Vec::new(); program.kernels().len()];
        for (at, kernel) in program.kernels().iter().enumerate() {
            for view in kernel.primitive.writes() {
                let buffer = program.buffer(view.buffer);
                if !buffer.role.is_external() && buffers[view.buffer.index()].is_none() {
                    let region = heap.take(buffer.data_type.bytes(lens[view.buffer.index()])).ok_or_else(too_large)?;
                    buffers[view.buffer.index()] = Some(region.0);
                    expiring[last_use[view.buffer.index()]].push(region);
                }
            }
            let region = heap.take(scratch_size(at)).ok_or_else(too_large)?;
            scratch.push(region.0);
            expiring[at].drain(..).chain([region]).for_each(|region| heap.give_back(region));
        }
        Ok(Self { buffers, scratch, end: heap.end })
    }

    /// The bytes that the caller must provide, with room to align them.
    pub fn size(&self) -> usize {
        if self.end == 0 { 0 } else { self.end + Self::ALIGNMENT - 1 }
    }

    /// The addresses of everything in one run.
    pub fn memory<'a>(&'a self, addresses: &'a [*mut u8], workspace: *mut u8) -> Memory<'a> {
        Memory::new(self, addresses, workspace.map_addr(|address| address.next_multiple_of(Self::ALIGNMENT)))
    }
}

/// A first-fit allocator of offsets.
#[derive(Default)]
struct Heap {
    /// The size of each free region, by its start.
    free: BTreeMap<usize, usize>,
    end: usize,
}

impl Heap {
    /// The start and size of a region of at least `bytes`.
    fn take(&mut self, bytes: usize) -> Option<(usize, usize)> {
        let size = bytes.checked_next_multiple_of(Workspace::ALIGNMENT)?;
        if size == 0 {
            return Some((0, 0));
        }
        // The last free region fits anything, because the heap can grow.
        let fit = self.free.iter().find(|&(&start, &room)| room >= size || start + room == self.end);
        let (start, room) = fit.map_or((self.end, 0), |(&start, &room)| (start, room));
        self.free.remove(&start);
        if room > size {
            self.free.insert(start + size, room - size);
        }
        self.end = self.end.max(start.checked_add(size).filter(|&end| isize::try_from(end).is_ok())?);
        Some((start, size))
    }

    fn give_back(&mut self, (start, size): (usize, usize)) {
        if size == 0 {
            return;
        }
        let size = size + self.free.remove(&(start + size)).unwrap_or(0);
        match self.free.range_mut(..start).next_back() {
            Some((before, room)) if before + *room == start => *room += size,
            _ => drop(self.free.insert(start, size)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType;

    #[test]
    fn a_chain_alternates_between_two_regions() {
        let mut program = Program::default();
        let mut last = program.input("x", DataType::Float, &[256], &[1]);
        for _ in 0..10 {
            let next = program.temporary("t", DataType::Float, &[256], &[1]);
            program.push_copy(&last, &next);
            last = next;
        }
        assert_eq!(Workspace::new(&program, |_| 0).unwrap().size(), 2 * 1024 + Workspace::ALIGNMENT - 1);
    }
}
