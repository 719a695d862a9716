//! An interpreter whose accumulator is several vector registers.
//!
//! It takes a block of cells through a whole chain of operations before it goes on to the next, so intermediate values
//! stay in registers, and loads and stores are mixed as finely as in compiled code. Choosing an operation costs a
//! predictable jump for each block.

use std::mem::MaybeUninit;

use ferrodnn_ir::{Binary, Unary};

use super::map::binary;
use super::vectorized;
use crate::processor::CACHE_LINE;
use crate::simd::{Four, InFours, Simd, Vector, math, prefetch};
use crate::tile::{Broadcast, Extent};

/// What a link does to the accumulator `a`, with its operands `x` and `y`. Booleans are 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Action {
    /// Nothing.
    Keep,
    Load,
    Unary(Unary),
    /// The nearest integer, or 0 for NaN.
    ToInteger,
    ToBoolean,
    ToHalf,
    ToBFloat16,
    Add,
    Sub,
    /// `x − a`.
    SubFrom,
    Mul,
    Div,
    /// `x / a`.
    DivInto,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// `a × x + y`.
    MulAdd,
    /// `x × y + a`.
    AddProduct,
    /// `x` where `a` is true, and otherwise `y`.
    Select,
}

/// What follows an action. It takes no jump of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Then {
    Nothing,
    /// The accumulator is written to this operand, which may take the exact place of another.
    Store(usize),
    /// The same past the caches, where alignment allows. [`fence`](crate::simd::fence) must follow.
    Stream(usize),
    /// Each row is added, lane by lane, to the one vector that this operand has for it.
    SumAlongRows(usize),
    /// Each column is added to this operand's one row.
    SumDownColumns(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub action: Action,
    /// The numbers of `x` and `y` among the chain's operands. Both must be there, even if the action ignores them.
    pub operands: [usize; 2],
    pub then: Then,
}

impl Link {
    pub const fn new(action: Action, operands: [usize; 2]) -> Self {
        Self { action, operands, then: Then::Nothing }
    }
}

/// Operands from this number on are a few of the kernel's own, which hold just the block at hand.
pub(crate) const FIRST_LOCAL: usize = usize::MAX - LOCALS;
pub(crate) const LOCALS: usize = 4;

/// The numbers are those of operands.
#[derive(Clone, Copy)]
pub(crate) struct Chain<'a, E> {
    pub operands: &'a [Broadcast<E>],
    /// What the accumulator starts as.
    pub first: usize,
    pub links: &'a [Link],
    /// Cells that will be needed soon. They may be anywhere.
    pub upcoming: &'a [usize],
}

/// Blocks that follow each other along the rows.
#[derive(Clone, Copy)]
struct Band {
    top: usize,
    rows: usize,
    left: usize,
    blocks: usize,
    lanes: usize,
}

pub(super) unsafe fn run<S: Simd>(s: S, chain: &Chain<S::Cell>, extent: Extent) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if const { S::LANES >= 16 } {
            cover::<S, 16, 4, 8>(s, chain, extent)
        } else if const { S::LANES >= 8 } {
            cover::<S, 8, 2, 8>(s, chain, extent)
        } else {
            cover::<S, 4, 1, 1>(s, chain, extent)
        }
    }
}

/// Covers a tile with blocks of `N` vectors: in one row as far as they fit, then four in each of `ROWS`, and then columns
/// of `TALLEST`.
#[inline(always)]
unsafe fn cover<S: Simd, const N: usize, const ROWS: usize, const TALLEST: usize>(
    s: S,
    chain: &Chain<S::Cell>,
    Extent { rows, cols }: Extent,
) {
    let (long, short) = (cols / (N * S::LANES), cols % (N * S::LANES) / (4 * S::LANES));
    for top in (0..rows).step_by(TALLEST) {
        let band = Band { top, rows: TALLEST.min(rows - top), left: 0, blocks: long, lanes: S::LANES };
        // SAFETY: each band lies within the extent, for which the caller vouches.
        unsafe {
            if long > 0 {
                vectorized!(s, follow::<S, N, 1, true>(s, chain, band));
            }
            if const { ROWS > 1 } && short > 0 {
                vectorized!(
                    s,
                    follow::<S, N, ROWS, true>(s, chain, Band { left: long * N * S::LANES, blocks: short, ..band })
                );
            }
            for left in (cols - cols % (4 * S::LANES)..cols).step_by(S::LANES) {
                let band = Band { left, blocks: 1, lanes: S::LANES.min(cols - left), ..band };
                if const { TALLEST > 1 } && band.rows > 1 {
                    vectorized!(s, follow::<S, TALLEST, TALLEST, false>(s, chain, band));
                } else {
                    vectorized!(s, follow::<S, 1, 1, false>(s, chain, band));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn follow<S: Simd, const N: usize, const ROWS: usize, const WHOLE: bool>(
    s: S,
    chain: &Chain<S::Cell>,
    band: Band,
) {
    let (chain, bottom) = (*chain, band.top + band.rows);
    let mut locals = MaybeUninit::<[[S::Vector; N]; LOCALS]>::uninit();
    for top in (band.top..bottom).step_by(ROWS) {
        // The last row stands in for those that a block lacks.
        let rows: [usize; ROWS] = std::array::from_fn(|row| (top + row).min(bottom - 1));
        for block in 0..band.blocks {
            let (col, lanes) = (band.left + block * N / ROWS * S::LANES, if WHOLE { S::LANES } else { band.lanes });
            // SAFETY: the caller's promise is passed on.
            unsafe { follow_block::<S, N, ROWS>(s, chain, locals.as_mut_ptr().cast(), rows, col, lanes) };
        }
    }
}

#[inline(always)]
unsafe fn follow_block<S: Simd, const N: usize, const ROWS: usize>(
    s: S,
    chain: Chain<S::Cell>,
    locals: *mut S::Cell,
    rows: [usize; ROWS],
    col: usize,
    lanes: usize,
) {
    let (zero, per_row) = (s.constant(0.0), N / ROWS);
    let (mut a, first) = ([zero; N], chain.first);
    let is_own_row = |v: usize| v < per_row || rows[v / per_row] != rows[v / per_row - 1];
    // Loops would leave it to the compiler whether the accumulator stays in registers.
    macro_rules! unrolled {
        (|$v:ident| $body:expr) => { unrolled!($v, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
        ($v:ident, $body:expr, $($number:literal)*) => {{ $(if const { $number < N } { let $v: usize = $number % N; $body; })* }};
    }
    // Where each vector of an operand is, and whether it is one cell that repeats.
    macro_rules! locate {
        ($operand:expr) => {{
            let (starts, repeats): ([*mut S::Cell; ROWS], _) = match chain.operands.get($operand) {
                Some(&Broadcast { start, pitch, step, .. }) => {
                    (rows.map(|row| start.cast_mut().wrapping_add(row * pitch + col * step)), step == 0)
                }
                None => (
                    std::array::from_fn(|row| {
                        locals.wrapping_add((($operand - FIRST_LOCAL) * N + row * per_row) * S::LANES)
                    }),
                    false,
                ),
            };
            (move |v: usize| starts[v / per_row].wrapping_add(v % per_row * S::LANES), repeats)
        }};
    }
    // Sets each vector to a function of itself and of the operands' vectors.
    macro_rules! update {
        (|$a:pat_param| $body:expr) => { unrolled!(|v| a[v] = { let $a = a[v]; $body }) };
        (|$a:pat_param, $($x:ident = $operand:ident),*| $body:expr) => { update!(@fetch v, $a, $body, {}, $($x = $operand,)*) };
        (@fetch $v:ident, $a:pat_param, $body:expr, {$($lets:tt)*},) => { unrolled!(|$v| a[$v] = { let $a = a[$v]; $($lets)* $body }) };
        (@fetch $v:ident, $a:pat_param, $body:expr, {$($lets:tt)*}, $x:ident = $operand:expr, $($rest:tt)*) => {{
            let (at, repeats) = locate!($operand);
            if repeats {
                update!(@fetch $v, $a, $body, {$($lets)* let $x = s.splat(at($v - $v % per_row).read_unaligned());}, $($rest)*)
            } else {
                update!(@fetch $v, $a, $body, {$($lets)* let $x = s.load_first(at($v), lanes);}, $($rest)*)
            }
        }};
    }

    // SAFETY: the caller vouches for the operands' numbers, and for the block's cells of each that is read or written.
    unsafe {
        update!(|_, x = first| x);
        for &operand in chain.upcoming {
            let (at, _) = locate!(operand);
            unrolled!(|v| if (v % per_row * size_of::<S::Vector>()).is_multiple_of(CACHE_LINE) {
                prefetch(at(v))
            });
        }
        for &Link { action, operands: [i, j], then } in chain.links {
            match action {
                Action::Keep => {}
                Action::Load => update!(|_, x = i| x),
                Action::Unary(function) if const { N == 1 } => {
                    let mut vectors = [a[0]; 4];
                    apply(s, function, &mut vectors);
                    a[0] = vectors[0];
                }
                Action::Unary(function) => {
                    let mut vectors = [zero; N];
                    unrolled!(|v| vectors[v] = a[v]);
                    apply(s, function, &mut vectors);
                    unrolled!(|v| a[v] = vectors[v]);
                }
                // Adding zero turns −0 into the 0 that an integer would have.
                Action::ToInteger => update!(|a| S::Vector::select(a.eq(a), a.round() + zero, zero)),
                Action::ToBoolean => update!(|a| binary(s, Binary::Ne, a, zero)),
                Action::ToHalf => update!(|a| s.round_to_half(a)),
                Action::ToBFloat16 => update!(|a| s.round_to_bfloat(a)),
                Action::Add => update!(|a, x = i| a + x),
                Action::Sub => update!(|a, x = i| a - x),
                Action::SubFrom => update!(|a, x = i| x - a),
                Action::Mul => update!(|a, x = i| a * x),
                Action::Div => update!(|a, x = i| a / x),
                Action::DivInto => update!(|a, x = i| x / a),
                Action::Min => update!(|a, x = i| a.min(x)),
                Action::Max => update!(|a, x = i| a.max(x)),
                Action::Eq => update!(|a, x = i| binary(s, Binary::Eq, a, x)),
                Action::Ne => update!(|a, x = i| binary(s, Binary::Ne, a, x)),
                Action::Lt => update!(|a, x = i| binary(s, Binary::Lt, a, x)),
                Action::Le => update!(|a, x = i| binary(s, Binary::Le, a, x)),
                Action::Gt => update!(|a, x = i| binary(s, Binary::Lt, x, a)),
                Action::Ge => update!(|a, x = i| binary(s, Binary::Le, x, a)),
                Action::MulAdd => update!(|a, x = i, y = j| a.mul_add(x, y)),
                Action::AddProduct => update!(|a, x = i, y = j| x.mul_add(y, a)),
                Action::Select => update!(|a, x = i, y = j| S::Vector::select(a.eq(zero), y, x)),
            }
            match then {
                Then::Nothing => {}
                Then::Store(operand) | Then::Stream(operand) => {
                    let (at, _) = locate!(operand);
                    let is_aligned = || (at(0).addr() | at(per_row % N).addr()).is_multiple_of(size_of::<S::Vector>());
                    if then == Then::Stream(operand) && lanes == S::LANES && is_aligned() {
                        unrolled!(|v| s.stream(at(v), a[v]));
                    } else {
                        unrolled!(|v| s.store_first(at(v), lanes, a[v]));
                    }
                }
                Then::SumAlongRows(operand) => {
                    let ((at, _), mut sums) = (locate!(operand), [zero; 2]);
                    unrolled!(|v| {
                        sums[v % 2] = if v % per_row < 2 { a[v] } else { sums[v % 2] + a[v] };
                        if (v + 1).is_multiple_of(per_row) && is_own_row(v) {
                            let (to, sum) = (at(v + 1 - per_row), if per_row == 1 { a[v] } else { sums[0] + sums[1] });
                            s.store_first(to, lanes, s.load(to) + sum);
                        }
                    });
                }
                Then::SumDownColumns(operand) => {
                    let (at, _) = locate!(operand);
                    unrolled!(|v| if v < per_row {
                        let mut sum = s.load_first(at(v), lanes);
                        unrolled!(|below| if below % per_row == v && is_own_row(below) {
                            sum = sum + a[below]
                        });
                        s.store_first(at(v), lanes, sum);
                    });
                }
            }
        }
    }
}

/// Takes a multiple of four vectors. The functions are too long to unroll in every shape of block, and long enough to
/// hide the trip through memory.
#[inline(never)]
fn apply<S: Simd>(s: S, function: Unary, vectors: &mut [S::Vector]) {
    macro_rules! one_loop_each {
        ($($name:ident)*) => {
            match function {
                $(Unary::$name => vectorized!(s, for four in vectors.as_chunks_mut().0 {
                    *four = math::unary(InFours(s), Unary::$name, Four(*four)).0
                }),)*
            }
        };
    }
    one_loop_each!(Not Neg Abs Ceil Floor Sqrt Rsqrt Exp Exp2 ExpM1 Log Log1p Sin Tan Tanh Sigmoid Erf)
}
