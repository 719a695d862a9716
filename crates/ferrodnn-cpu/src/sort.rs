//! Sorting and top-k, a row at a time.
//!
//! Each key becomes an unsigned integer of the same order, with its position in the low bits. No two are equal then, so an
//! unstable sort gives the stable order.

use ferrodnn_ir::{DataType, Sort};

use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::step::{Run, Step};
use crate::tile::Strided;
use crate::tiling::{Tiling, distance};

/// The keys in a job, at the least.
const KEYS_PER_JOB: usize = 4096;
/// The candidates that are collected, beyond twice those that are wanted, before the worst are dropped.
const SPARE_CANDIDATES: usize = 64;

pub(crate) fn plan(planner: &mut Planner, sort: &Sort) {
    let last = sort.keys.dims.len() - 1;
    let (len, count) = (sort.keys.dims[last], sort.order.dims[last]);
    let jobs = Tiling::even(sort.keys.volume() / len, KEYS_PER_JOB / len, 1);
    let comparisons = sort.keys.volume() as f64 + sort.order.volume() as f64 * (len as f64).log2();
    planner.choose_thread_count(comparisons * 2.0 * planner.costs().gathering);
    planner.limit_thread_count(jobs.count());
    let (sort, room) = (sort.clone(), len.min(2 * count + SPARE_CANDIDATES));
    let candidates = match sort.keys.data_type == DataType::Float && u32::try_from(len).is_ok() {
        true => Candidates::Narrow(planner.scratch.local(room)),
        false => Candidates::Wide(planner.scratch.local(room)),
    };
    planner.add(Sorter { sort, jobs, candidates });
}

/// Room for entries that have a key in their upper half.
enum Candidates {
    Narrow(Region<u64>),
    Wide(Region<u128>),
}

struct Sorter {
    sort: Sort,
    jobs: Tiling,
    candidates: Candidates,
}

impl Step for Sorter {
    fn method(&self) -> String {
        "each row's best keys selected and sorted".into()
    }

    fn run(&self, run: &Run) {
        let flip = if self.sort.descending { u64::MAX } else { 0 };
        let wide = |rank: u64, at: usize| u128::from(rank ^ flip) << 64 | at as u128;
        let position = |entry: u128| entry as i64;
        run.for_each(self.jobs.count(), |frame, job| match (&self.candidates, self.sort.keys.data_type) {
            (Candidates::Narrow(region), _) => {
                let entry = |key, at| (u64::from(rank_of_single(key)) ^ flip) << 32 | at as u64;
                self.sort_rows(frame, job, region, entry, |entry| (entry as u32).into())
            }
            (Candidates::Wide(region), DataType::Float) => {
                self.sort_rows(frame, job, region, |key, at| wide(rank_of_single(key).into(), at), position)
            }
            (Candidates::Wide(region), DataType::Double) => {
                self.sort_rows(frame, job, region, |key, at| wide(rank_of_double(key), at), position)
            }
            (Candidates::Wide(region), _) => {
                self.sort_rows(frame, job, region, |key: u64, at| wide(key ^ 1 << 63, at), position)
            }
        });
    }
}

impl Sorter {
    fn sort_rows<Key: Copy, Entry: Copy + Ord>(
        &self,
        frame: Frame,
        job: usize,
        region: &Region<Entry>,
        entry: impl Fn(Key, usize) -> Entry,
        position: impl Fn(Entry) -> i64,
    ) {
        let (Sort { keys, order, .. }, candidates) = (&self.sort, frame.slice(region));
        let last = keys.dims.len() - 1;
        let (len, count) = (keys.dims[last], order.dims[last]);
        for row in self.jobs.piece(job) {
            let [keys, order] = [keys, order].map(|view| {
                let first = view.offset + distance(row, &view.dims[..last], &view.strides[..last]);
                Strided { col_stride: view.strides[last], ..frame.strided(view, first) }
            });
            let mut entries = (0..len).map(|at| entry(keys.address(0, at).get(), at));
            candidates.iter_mut().zip(&mut entries).for_each(|(place, entry)| *place = entry);
            let mut held = candidates.len();
            // Once enough are known, most entries are turned away by one comparison.
            while held > count {
                let worst = *candidates[..held].select_nth_unstable(count - 1).1;
                let better = candidates[count..].iter_mut().zip(entries.by_ref().filter(|&entry| entry < worst));
                held = count + better.map(|(place, entry)| *place = entry).count();
            }
            candidates[..count].sort_unstable();
            (0..count).for_each(|at| order.address(0, at).set(position(candidates[at])));
        }
    }
}

/// Adding zero makes both zeros one.
fn rank_of_single(key: f32) -> u32 {
    let bits = (key + 0.0).to_bits();
    if key.is_nan() { u32::MAX } else { bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31) }
}

fn rank_of_double(key: f64) -> u64 {
    let bits = (key + 0.0).to_bits();
    if key.is_nan() { u64::MAX } else { bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63) }
}
