//! How the threads of a reduction share its rows.

use ferrodnn_ir::Loop;

use crate::body::Vectorized;
use crate::plan::planner::Planner;

/// The threads on each multiprocessor of a kernel that stays resident. Each then has 128 registers.
pub(super) const RESIDENT_THREADS: usize = 512;
/// The registers in which a thread may hold its part of a row.
const ROW_REGISTERS: usize = 96;
/// The registers that a thread fills with loads before it waits for any.
const REGISTERS_IN_FLIGHT: usize = 32;
/// A row is worth splitting between blocks if each thread would take more batches of loads than this.
const LONG_SWEEP: usize = 8;
/// Or more elements than this, while half the GPU has none.
const LONG_SHARE: usize = 128;
const LEAST_BLOCK_THREADS: usize = 128;
const MOST_ITEMS: usize = 8;
/// Rows of more elements than this are read across in runs of this many vectors.
const LONG_ROW: usize = 4096;
const WIDE_RUN: usize = 16;
/// The 16-bit elements that memory moves together.
const SECTOR_ELEMENTS: usize = 16;
/// The elements or parts that a thread must get to be worth its share of the merging.
const LEAST_SHARE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct ThreadGroups {
    pub vector: usize,
    /// The number of rows, counted in vectors if those lie across them.
    pub rows: usize,
    /// The length of a row, counted in vectors if those lie along it.
    pub row_vectors: usize,
    /// The threads in a block, and those of them that share a row.
    pub threads: usize,
    pub group_threads: usize,
    /// The vectors that a thread loads at once.
    pub items: usize,
    /// Whether one such load per thread covers a row.
    pub is_resident: bool,
    /// The blocks that share a row.
    pub parts: usize,
}

impl ThreadGroups {
    pub fn new(planner: &Planner, kernel: &Loop) -> Self {
        let last = kernel.dims.len() - 1;
        let code = Vectorized::new(&kernel.body, last, kernel.dims[last], &planner.buffers);
        let (vector, varies) = (code.vector, kernel.varies_in_row());
        let registers = code.operand_registers(|value| varies[value]).max(1);
        let items = 1 << (REGISTERS_IN_FLIGHT / registers).clamp(1, MOST_ITEMS).ilog2();
        let machine_threads = planner.target.multiprocessors * RESIDENT_THREADS;

        let mut groups = if kernel.reduced[last] {
            let (rows, row_vectors) = (kernel.rows(), kernel.row_len() / vector);
            let sums = kernel.body.stores.iter().filter(|store| store.across_rows).count();
            let sum_registers = sums * kernel.body.precision().data_type().bytes(vector) / 4;
            let held = (ROW_REGISTERS / (registers + sum_registers)).clamp(1, if vector >= 4 { 4 } else { 8 });
            // A thread group is wide enough for whole sectors and, when rows are few, to occupy the machine.
            let busy = (machine_threads / rows)
                .max(if row_vectors <= 8 { 2 } else { 8 })
                .min(row_vectors)
                .min(RESIDENT_THREADS / 2);
            let group_threads = row_vectors.div_ceil(held).max(busy).next_power_of_two();
            let is_resident = group_threads <= RESIDENT_THREADS;
            let group_threads = group_threads.min(RESIDENT_THREADS);
            let items = if is_resident { row_vectors.div_ceil(group_threads) } else { items };
            Self {
                vector,
                rows,
                row_vectors,
                threads: group_threads.max(LEAST_BLOCK_THREADS),
                group_threads,
                items,
                is_resident,
                parts: 1,
            }
        } else {
            let (rows, row_vectors, threads) = (kernel.rows() / vector, kernel.row_len(), RESIDENT_THREADS / 2);
            // Short rows are not split between blocks, so if they are few, each block takes little more than a sector.
            let per_block =
                (rows / planner.target.multiprocessors).next_power_of_two().clamp((SECTOR_ELEMENTS / vector).min(8), 8);
            let side_by_side = rows.next_power_of_two().min(if row_vectors > LONG_ROW { WIDE_RUN } else { per_block });
            let useful = machine_threads.div_ceil(rows).min(row_vectors.div_ceil(LEAST_SHARE));
            let group_threads = useful.next_power_of_two().min(threads / side_by_side);
            Self { vector, rows, row_vectors, threads, group_threads, items, is_resident: false, parts: 1 }
        };
        let batches = groups.row_vectors / (groups.group_threads * groups.items);
        let leaves_half_idle = 2 * groups.row_blocks() <= planner.target.multiprocessors;
        let least_batches = match batches {
            _ if groups.is_resident || planner.is_frugal => None,
            _ if batches > LONG_SWEEP => Some(2),
            _ => (leaves_half_idle && batches * groups.items * vector > LONG_SHARE).then_some(1),
        };
        if let Some(least) = least_batches {
            groups.parts = (machine_threads / (groups.row_blocks() * groups.threads)).clamp(1, batches / least);
        }
        groups
    }

    /// The groups of the same kernel at other sizes, if they can take these.
    pub fn like(self, other: Self, kernel: &Loop) -> Option<Self> {
        let sums_across = kernel.body.stores.iter().any(|store| store.across_rows);
        let suits = match other.is_resident {
            true => other.group_threads * other.items >= self.row_vectors,
            false => !sums_across && other.parts <= self.row_vectors.div_ceil(other.group_threads * other.items),
        };
        (suits && other.vector == self.vector).then_some(Self {
            rows: self.rows,
            row_vectors: self.row_vectors,
            ..other
        })
    }

    /// The thread groups that join the parts of split rows, an element at a time.
    pub fn merging(planner: &Planner, kernel: &Loop, parts: usize) -> Self {
        let (rows, row_vectors, group_threads) = (
            kernel.rows(),
            kernel.row_len(),
            parts.div_ceil(LEAST_SHARE).next_power_of_two().min(planner.target.warp()),
        );
        Self {
            vector: 1,
            rows,
            row_vectors,
            threads: LEAST_BLOCK_THREADS,
            group_threads,
            items: 1,
            is_resident: false,
            parts,
        }
    }

    /// The blocks that give every row one thread group.
    pub fn row_blocks(&self) -> usize {
        self.rows.div_ceil(self.threads / self.group_threads)
    }
}
