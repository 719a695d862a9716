//! Scaled dot-product attention.

use std::ops::Range;

use crate::{Precision, View};

/// Attention, forward or backward.
///
/// Query `i` and key `j` of head `h` score `scale × q·k + mask + slope[h] × (j − i)`. The probabilities are the softmax
/// of a query's scores over its [visible keys](Band::keys) and the sink; dropout multiplies them, and the output is their
/// product with `v`. A query that sees nothing gives zeros, statistics of −∞, and no gradient.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// `[B, H, Sq, D]`.
    pub q: Sequence,
    /// `[B, Hk, Skv, D]`; head `h` uses key head `h / (H / Hk)`.
    pub k: Sequence,
    /// `[B, Hv, Skv, Dv]`; head `h` uses value head `h / (H / Hv)`.
    pub v: Sequence,
    /// `Skv`, which the dims of a paged cache do not show.
    pub keys: usize,
    /// The factor of each dot product.
    pub scale: Number,
    /// Added to the scores; broadcast to `[B, H, Sq, Skv]`.
    pub mask: Option<View>,
    /// What the mask leaves of each query's keys. A pass adds it for the devices that [ask](crate::CostModel::skips_by_mask).
    pub keys_seen: Option<Spans>,
    /// The same of each key's queries, in the backward pass.
    pub queries_seeing: Option<Spans>,
    /// The keys that each query sees.
    pub band: Band,
    /// `[B]` integers each: how many queries and how many keys of a batch count, clamped to `Sq` and `Skv`.
    pub lengths: Option<(View, View)>,
    /// `[H]`: the slopes of ALiBi.
    pub slopes: Option<View>,
    /// `[H]`: one more score in each softmax, which has no value. The backward pass finds it in the statistics.
    pub sink: Option<View>,
    /// What multiplies the probabilities.
    pub dropout: Option<Dropout>,
    /// The direction, with its results.
    pub pass: AttentionPass,
    /// The least width of sums.
    pub precision: Precision,
}

/// The direction of an [`Attention`], with the tensors that only it has.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "the attention that holds it is boxed")]
pub enum AttentionPass {
    /// Outputs from queries, keys and values.
    Forward {
        /// `[B, H, Sq, Dv]`.
        o: Sequence,
        /// `[B, H, Sq, 1]`: `max + ln(sum_exp)`.
        stats: Option<Sequence>,
        /// `[B, H, Sq, 1]`: each query's greatest score, the sink's included.
        max: Option<Sequence>,
        /// `[B, H, Sq, 1]`: the sum of `exp(score − max)`, the sink's included.
        sum_exp: Option<Sequence>,
    },
    /// Gradients from that of the output. Keys and values are not paged.
    Backward {
        /// The forward output.
        o: Sequence,
        /// Its gradient.
        d_o: Sequence,
        /// The forward statistics.
        stats: Sequence,
        /// The gradient of `q`.
        dq: Sequence,
        /// The gradient of `k`.
        dk: Sequence,
        /// The gradient of `v`.
        dv: Sequence,
        /// The gradient of the mask, broadcast to `[B, H, Sq, Skv]` and summed along the axes of stride 0.
        d_mask: Option<View>,
    },
}

/// A float that is known now, or read at execution.
#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    /// A literal.
    Constant(f64),
    /// The first element of a view.
    Stored(View),
}

impl Number {
    fn view(&self) -> Option<&View> {
        match self {
            Self::Constant(_) => None,
            Self::Stored(view) => Some(view),
        }
    }

    fn view_mut(&mut self) -> Option<&mut View> {
        if let Self::Stored(view) = self { Some(view) } else { None }
    }
}

/// A summary of each row of a mask, or of each column: `[B, H, rows]` integers each.
#[derive(Clone, Debug, PartialEq)]
pub struct Spans {
    /// The first position that the mask does not hide, or the length if there is none.
    pub begin: View,
    /// One past the last such position, or 0.
    pub end: View,
    /// How many of its elements are zero. If they fill the span, the mask need not be read.
    pub zeros: View,
}

/// The keys around the diagonal that a query sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Band {
    /// How many keys before the diagonal are seen; `None` is all.
    pub left: Option<usize>,
    /// How many keys after it are seen; `None` is all.
    pub right: Option<usize>,
    /// Whether the diagonal ends at the last query and key that count, rather than starting at the first.
    pub bottom_right: bool,
}

impl Band {
    /// The keys that a query sees, in a batch where this many queries and keys count.
    #[inline]
    pub fn keys(self, query: usize, queries: usize, keys: usize) -> Range<usize> {
        let diagonal = query as i128 + if self.bottom_right { keys as i128 - queries as i128 } else { 0 };
        let clamp = |key: i128| key.clamp(0, keys as i128) as usize;
        let start = self.left.map_or(0, |left| clamp(diagonal - left as i128));
        let end = self.right.map_or(keys, |right| clamp(diagonal + right as i128 + 1));
        if query < queries { start..end } else { 0..0 }
    }
}

/// What multiplies the probabilities.
#[derive(Clone, Debug, PartialEq)]
pub enum Dropout {
    /// `mask × scale`.
    Given {
        /// Broadcast to `[B, H, Sq, Skv]`.
        mask: View,
        /// The factor.
        scale: Number,
    },
    /// `1 / (1 − probability)` where the score's [draw](crate::ScoreDraws) is at least `probability`, and 0 elsewhere.
    Random {
        /// The chance of dropping, below 1.
        probability: f32,
        /// One integer.
        seed: View,
        /// One integer.
        offset: View,
    },
}

/// A `[B, H, S, D]` tensor whose rows may be placed by other tensors.
///
/// A row that such data puts outside the view's span reads as zeros and is not written. Nor are the rows of a ragged
/// output past its batch's length; those of a dense one are written as for a query that sees nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// The elements.
    pub view: View,
    /// How a batch's rows are found in them.
    pub placement: Placement,
}

/// How the rows of a [`Sequence`] are found.
#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// By the view's strides.
    Dense,
    /// Batch `b` starts at the element that entry `b` of this one-axis view gives.
    Ragged(View),
    /// The view is `[pages, H, page size, D]`, and this `[B, pages per batch]` view lists each batch's pages.
    Paged(View),
}

impl Sequence {
    /// A tensor that follows its strides.
    pub fn dense(view: &View) -> Self {
        Self { view: view.clone(), placement: Placement::Dense }
    }

    /// The position in the buffer of a row's first element. `read` gives the integer at a position of a view.
    #[inline]
    pub fn row(&self, batch: usize, head: usize, row: usize, read: impl Fn(&View, usize) -> i64) -> Option<usize> {
        let view = &self.view;
        match &self.placement {
            Placement::Dense => Some(view.position(&[batch, head, row])),
            Placement::Ragged(starts) => {
                let start = usize::try_from(read(starts, starts.position(&[batch]))).ok()?;
                let last = start.checked_add(view.position(&[0, head, row, view.dims[3] - 1]))?;
                (last < view.offset + view.span()).then(|| start + view.position(&[0, head, row]))
            }
            Placement::Paged(table) => {
                let entry = Some(row / view.dims[2]).filter(|&entry| entry < table.dims[1])?;
                let page = usize::try_from(read(table, table.position(&[batch, entry]))).ok()?;
                (page < view.dims[0]).then(|| view.position(&[page, head, row % view.dims[2]]))
            }
        }
    }

    /// How many rows of a batch an output has to write, when `counted` of them count.
    pub fn written_rows(&self, counted: usize) -> usize {
        if self.placement == Placement::Dense { self.view.dims[2] } else { counted }
    }

    fn placer(&self) -> Option<&View> {
        match &self.placement {
            Placement::Dense => None,
            Placement::Ragged(view) | Placement::Paged(view) => Some(view),
        }
    }
}

impl Attention {
    /// How many queries and keys of a batch count. `read` gives the integer at a position of a view.
    pub fn lengths_of(&self, batch: usize, read: impl Fn(&View, usize) -> i64) -> (usize, usize) {
        let length = |view: &View, most: usize| read(view, view.position(&[batch])).clamp(0, most as i64) as usize;
        match &self.lengths {
            Some((queries, keys)) => (length(queries, self.q.view.dims[2]), length(keys, self.keys)),
            None => (self.q.view.dims[2], self.keys),
        }
    }

    /// The sequences that it reads, and those that it writes.
    pub fn sequences(&self) -> (Vec<&Sequence>, Vec<&Sequence>) {
        let Self { q, k, v, .. } = self;
        match &self.pass {
            AttentionPass::Forward { o, stats, max, sum_exp } => {
                (vec![q, k, v], [o].into_iter().chain(stats).chain(max).chain(sum_exp).collect())
            }
            AttentionPass::Backward { o, d_o, stats, dq, dk, dv, .. } => {
                (vec![q, k, v, o, d_o, stats], vec![dq, dk, dv])
            }
        }
    }

    pub(crate) fn reads(&self) -> Vec<&View> {
        let (inputs, outputs) = self.sequences();
        let mut views: Vec<_> = inputs.iter().map(|sequence| &sequence.view).collect();
        views.extend(inputs.iter().chain(&outputs).filter_map(|sequence| sequence.placer()));
        views.extend(self.scale.view().into_iter().chain(&self.mask).chain(&self.slopes).chain(&self.sink));
        let spans = self.keys_seen.iter().chain(&self.queries_seeing);
        views.extend(spans.flat_map(|Spans { begin, end, zeros }| [begin, end, zeros]));
        views.extend(self.lengths.iter().flat_map(|(queries, keys)| [queries, keys]));
        match &self.dropout {
            Some(Dropout::Given { mask, scale }) => views.extend([mask].into_iter().chain(scale.view())),
            Some(Dropout::Random { seed, offset, .. }) => views.extend([seed, offset]),
            None => {}
        }
        views
    }

    pub(crate) fn writes(&self) -> Vec<&View> {
        let mut views: Vec<_> = self.sequences().1.into_iter().map(|sequence| &sequence.view).collect();
        if let AttentionPass::Backward { d_mask, .. } = &self.pass {
            views.extend(d_mask);
        }
        views
    }

    pub(crate) fn views_mut(&mut self) -> Vec<&mut View> {
        let Self { q, k, v, scale, mask, keys_seen, queries_seeing, lengths, slopes, sink, dropout, pass, .. } = self;
        let (mut sequences, mut views) = (vec![q, k, v], Vec::from_iter(scale.view_mut()));
        views.extend([mask, slopes, sink].into_iter().flatten());
        let spans = keys_seen.iter_mut().chain(queries_seeing);
        views.extend(spans.flat_map(|Spans { begin, end, zeros }| [begin, end, zeros]));
        views.extend(lengths.iter_mut().flat_map(|(queries, keys)| [queries, keys]));
        match dropout {
            Some(Dropout::Given { mask, scale }) => views.extend([mask].into_iter().chain(scale.view_mut())),
            Some(Dropout::Random { seed, offset, .. }) => views.extend([seed, offset]),
            None => {}
        }
        match pass {
            AttentionPass::Forward { o, stats, max, sum_exp } => {
                sequences.extend([o].into_iter().chain(stats).chain(max).chain(sum_exp))
            }
            AttentionPass::Backward { o, d_o, stats, dq, dk, dv, d_mask } => {
                sequences.extend([o, d_o, stats, dq, dk, dv]);
                views.extend(d_mask);
            }
        }
        for Sequence { view, placement } in sequences {
            views.push(view);
            if let Placement::Ragged(placer) | Placement::Paged(placer) = placement {
                views.push(placer);
            }
        }
        views
    }

    pub(crate) fn flops(&self) -> f64 {
        let (q, v) = (&self.q.view.dims, &self.v.view.dims);
        let scores: f64 = (0..q[2]).map(|query| self.band.keys(query, q[2], self.keys).len() as f64).sum();
        let width = match self.pass {
            AttentionPass::Forward { .. } => q[3] + v[3],
            AttentionPass::Backward { .. } => 3 * q[3] + 2 * v[3],
        };
        2.0 * (q[0] * q[1]) as f64 * scores * width as f64
    }
}
