//! Pooling, one pixel at a time, with the channels on the lanes.

use super::{for_each_vector, vectorized};
use crate::simd::{Simd, Vector};
use crate::tile::{Address, CHECKED};

/// A pixel of a window.
#[derive(Clone, Copy)]
pub(crate) struct Member<E> {
    pub channels: Address<E>,
    /// What [`Combine`] says.
    pub number: E,
}

#[derive(Clone, Copy)]
pub(crate) enum Combine<E> {
    /// The first greatest member, or the first NaN. Its number goes to `winners`. There must be a member.
    Max { winners: Address<E> },
    /// The sum of the members, each times its number.
    Weighted,
    /// The sum of the members whose number is at the place in `indices` that they have in `values`.
    Winning { values: Address<E>, indices: Address<E> },
}

#[derive(Clone, Copy)]
pub(crate) struct PooledPixel<'a, E> {
    pub combine: Combine<E>,
    pub members: &'a [Member<E>],
    pub channels: usize,
    pub result: Address<E>,
}

pub(super) fn run<S: Simd>(s: S, job: &PooledPixel<S::Cell>) {
    let PooledPixel { combine, members, channels, result } = *job;
    for member in members.iter().filter(|_| CHECKED) {
        member.channels.check(channels);
        if let Combine::Winning { values, indices } = combine {
            member.channels.rebased(values, indices).check(channels);
        }
    }
    if let Combine::Max { winners } = combine {
        winners.check(channels);
    }
    result.check(channels);
    // SAFETY: these are the accesses that `PooledPixel` describes, which are within the bounds.
    vectorized!(s, unsafe {
        for_each_vector!(S::LANES, channels, |at, count| {
            let mut total = s.constant(0.0);
            match combine {
                Combine::Max { winners } => {
                    let mut winner = s.splat(members[0].number);
                    total = s.load_first(members[0].channels.start.add(at), count);
                    for member in &members[1..] {
                        let value = s.load_first(member.channels.start.add(at), count);
                        let (is_open, loses) = (total.eq(total), value.le(total));
                        winner = S::Vector::select(
                            is_open,
                            S::Vector::select(loses, winner, s.splat(member.number)),
                            winner,
                        );
                        total = S::Vector::select(is_open, S::Vector::select(loses, total, value), total);
                    }
                    s.store_first(winners.start.add(at), count, winner);
                }
                Combine::Weighted => {
                    for member in members {
                        total =
                            s.load_first(member.channels.start.add(at), count).mul_add(s.splat(member.number), total);
                    }
                }
                Combine::Winning { values, indices } => {
                    for member in members {
                        let won = s
                            .load_first(member.channels.rebased(values, indices).start.add(at), count)
                            .eq(s.splat(member.number));
                        total =
                            S::Vector::select(won, total + s.load_first(member.channels.start.add(at), count), total);
                    }
                }
            }
            s.store_first(result.start.add(at), count, total);
        })
    })
}
