//! Pooling, one pixel at a time, with the channels on the lanes.

use super::{for_each_vector, vectorized};
use crate::simd::{Simd, Vector};

/// A pixel of a window.
#[derive(Clone, Copy)]
pub(crate) struct Member<E> {
    pub channels: *const E,
    /// What [`Combine`] says.
    pub number: E,
}

#[derive(Clone, Copy)]
pub(crate) enum Combine<E> {
    /// The first greatest member, or the first NaN. Its number goes to `winners`. There must be a member.
    Max { winners: *mut E },
    /// The sum of the members, each times its number.
    Weighted,
    /// The sum of the members whose number is in the cell this far from their own.
    Winning { distance: isize },
}

#[derive(Clone, Copy)]
pub(crate) struct Pool<'a, E> {
    pub combine: Combine<E>,
    pub members: &'a [Member<E>],
    pub channels: usize,
    pub result: *mut E,
}

pub(super) unsafe fn run<S: Simd>(s: S, job: &Pool<S::Cell>) {
    let Pool { combine, members, channels, result } = *job;
    // SAFETY: these are the accesses that `Pool` describes, for which the caller vouches.
    vectorized!(s, unsafe {
        for_each_vector!(S::LANES, channels, |at, count| {
            let mut total = s.constant(0.0);
            match combine {
                Combine::Max { winners } => {
                    let mut winner = s.splat(members[0].number);
                    total = s.load_first(members[0].channels.add(at), count);
                    for member in &members[1..] {
                        let value = s.load_first(member.channels.add(at), count);
                        let (is_open, loses) = (total.eq(total), value.le(total));
                        winner = S::Vector::select(
                            is_open,
                            S::Vector::select(loses, winner, s.splat(member.number)),
                            winner,
                        );
                        total = S::Vector::select(is_open, S::Vector::select(loses, total, value), total);
                    }
                    s.store_first(winners.add(at), count, winner);
                }
                Combine::Weighted => {
                    for member in members {
                        total = s.load_first(member.channels.add(at), count).mul_add(s.splat(member.number), total);
                    }
                }
                Combine::Winning { distance } => {
                    for member in members {
                        let won = s
                            .load_first(member.channels.wrapping_offset(distance).add(at), count)
                            .eq(s.splat(member.number));
                        total = S::Vector::select(won, total + s.load_first(member.channels.add(at), count), total);
                    }
                }
            }
            s.store_first(result.add(at), count, total);
        })
    })
}
