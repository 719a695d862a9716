//! Sums of products: convolutions and matrix multiplications.

use crate::{Body, Loop, Op, Precision, Slide, Type, View};

/// GEMMs or convolutions of one form and shape, and scalar code run on each element of their results.
#[derive(Clone, Debug, PartialEq)]
pub struct Contraction {
    /// How the operands' axes meet.
    pub form: Form,
    /// What is multiplied. Only fusion makes more than one pair; their operands then have equal dims.
    pub pairs: Vec<OperandPair>,
    /// The dims of each pair's result.
    pub dims: Vec<usize>,
    /// Code over `dims` that reads [`Op::Accumulator`].
    pub epilogue: Body,
    /// The axes that the epilogue reduces over, in one pass. Only fusion sets any, so a device may decline them all.
    pub reduced: Vec<bool>,
}

/// Two operands.
#[derive(Clone, Debug, PartialEq)]
pub struct OperandPair {
    /// The first, as [`Form`] names them.
    pub a: Operand,
    /// The second.
    pub b: Operand,
}

/// One side of a GEMM or a convolution.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// Its elements or, with a prologue, only their dims, type and preferred layout.
    pub view: View,
    /// Code over the view's dims whose one store gives the elements, which then never reach the view's buffer.
    /// Only fusion makes a prologue, so a device may decline them all.
    pub prologue: Option<Body>,
}

impl Operand {
    /// An operand that is read from memory.
    pub fn stored(view: &View) -> Self {
        Self { view: view.clone(), prologue: None }
    }
}

/// How the axes of operands `a` and `b` meet.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// `[B.., M, K] × [B.., K, N] → [B.., M, N]`. Both operands have all the batch dims, with stride 0 where they repeat.
    Matmul,
    /// A convolution or one of its gradients.
    Convolution(Convolution),
    /// `[T, K] × [E, K, N] → [rows, N]`: segment `g` of the rows is multiplied by matrix `g mod E`.
    /// Rows that nothing reaches are zero. Fusion leaves this form alone.
    Routed(Box<Routing>),
    /// `[T, K] × [T, N] → [E, K, N]`: matrix `e` sums over segment `e` of the rows. The `[E]` view holds the start of
    /// each segment, as in [`Routing::segment`]. Fusion leaves this form alone.
    Segmented(View),
}

impl Form {
    /// The most terms in one sum, for operands and a result of these dims.
    pub(crate) fn terms(&self, a: &[usize], b: &[usize], result: &[usize]) -> usize {
        match self {
            Self::Matmul | Self::Routed(_) => a[a.len() - 1],
            Self::Segmented(_) => a[0],
            Self::Convolution(convolution) => {
                let [_, w, y] = convolution.direction.as_xwy(a, b, result);
                match convolution.direction {
                    Direction::Fprop => w[1..].iter().product(),
                    Direction::Dgrad => w[0] / convolution.groups * w[2..].iter().product::<usize>(),
                    Direction::Wgrad => y[0] * y[2..].iter().product::<usize>(),
                }
            }
        }
    }

    pub(crate) fn title(&self) -> &'static str {
        match self {
            Self::Matmul => "matmul",
            Self::Convolution(convolution) => match convolution.direction {
                Direction::Fprop => "convolution fprop",
                Direction::Dgrad => "convolution dgrad",
                Direction::Wgrad => "convolution wgrad",
            },
            Self::Routed(_) => "routed matmul",
            Self::Segmented(_) => "segmented matmul",
        }
    }
}

/// Which of `x [N, C, I..]`, `w [K, C/G, R..]` and `y [N, K, O..]` is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `y` from `a = x` and `b = w`.
    Fprop,
    /// `x` from `a = y` and `b = w`.
    Dgrad,
    /// `w` from `a = x` and `b = y`.
    Wgrad,
}

impl Direction {
    /// Puts things that belong to `a`, `b` and the result in the order `x`, `w`, `y`.
    pub fn as_xwy<T>(self, a: T, b: T, result: T) -> [T; 3] {
        match self {
            Self::Fprop => [a, b, result],
            Self::Dgrad => [result, b, a],
            Self::Wgrad => [a, result, b],
        }
    }
}

/// The geometry of a convolution. Terms outside `x` are dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// What is computed.
    pub direction: Direction,
    /// How the filter moves along each spatial axis.
    pub slides: Vec<Slide>,
    /// The number of channel groups.
    pub groups: usize,
    /// Whether tap `r` of the slide uses the filter's element `R − 1 − r`.
    pub flipped: bool,
}

/// Which rows a [`Form::Routed`] product reads and writes. The views have one axis and hold integers.
///
/// Row `r` of the routing, which has as many rows as the result, reads row `source[r]` of `a` and writes row
/// `destination.0[r] × top_k + destination.1[r]`; without these it reads or writes row `r`. A row is skipped if an index
/// is missing or out of range, or if `destination.1[r]` is outside `0..top_k`.
#[derive(Clone, Debug, PartialEq)]
pub struct Routing {
    /// The first row of each segment.
    pub starts: View,
    /// The rows to gather.
    pub source: Option<View>,
    /// The tokens and ranks to scatter to.
    pub destination: Option<(View, View)>,
    /// The number of ranks per token.
    pub top_k: usize,
}

impl Routing {
    /// The rows of a segment: from its start up to the next one, or to the end. Starts are clamped to `0..=rows` and
    /// raised to the greatest before them, so that segments never overlap whatever the data.
    pub fn segment(
        segment: usize,
        starts: &View,
        rows: usize,
        read: impl Fn(&View, usize) -> i64,
    ) -> std::ops::Range<usize> {
        let start_of = |segment| read(starts, starts.position(&[segment])).clamp(0, rows as i64) as usize;
        let start = (0..=segment).map(start_of).max().unwrap_or(0);
        start..if segment + 1 < starts.dims[0] { start_of(segment + 1).max(start) } else { rows }
    }

    /// The row of `a`, which has `tokens`, that routing row `row` reads, and the one of the result's `rows` it writes.
    pub fn route(
        &self,
        row: usize,
        tokens: usize,
        rows: usize,
        read: impl Fn(&View, usize) -> i64,
    ) -> Option<(usize, usize)> {
        let entry =
            |view: &View| usize::try_from((row < view.dims[0]).then(|| read(view, view.position(&[row])))?).ok();
        let source = self.source.as_ref().map_or(Some(row), entry)?;
        let destination = match &self.destination {
            Some((token, rank)) => {
                entry(token)?.checked_mul(self.top_k)?.checked_add(entry(rank).filter(|&rank| rank < self.top_k)?)?
            }
            None => row,
        };
        (source < tokens && destination < rows).then_some((source, destination))
    }
}

impl Contraction {
    pub(crate) fn new(form: Form, product: OperandPair, output: &View, precision: Precision) -> Self {
        let mut epilogue = Body { ops: vec![Op::Accumulator(precision.into(), 0)], stores: Vec::new() };
        epilogue.store(output.broadcast(&output.dims), 0);
        Self {
            form,
            pairs: vec![product],
            dims: output.dims.clone(),
            epilogue,
            reduced: vec![false; output.dims.len()],
        }
    }

    /// The precision of the sums.
    pub fn accumulator(&self) -> Precision {
        let is_double = self.epilogue.ops.iter().any(|op| matches!(op, Op::Accumulator(Type::F64, _)));
        if is_double { Precision::Double } else { Precision::Single }
    }

    /// Every pair's operands.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.pairs.iter().flat_map(|pair| [&pair.a, &pair.b])
    }

    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.pairs.iter_mut().flat_map(|pair| [&mut pair.a, &mut pair.b])
    }

    /// Whether the epilogue has reduced axes.
    pub fn reduces(&self) -> bool {
        self.reduced.contains(&true)
    }

    /// The epilogue, with its space.
    pub fn epilogue_loop(&self) -> Loop {
        Loop { dims: self.dims.clone(), reduced: self.reduced.clone(), body: self.epilogue.clone() }
    }

    /// The views that it reads outside the epilogue.
    pub fn operand_reads(&self) -> impl Iterator<Item = &View> {
        let mut views = Vec::new();
        for operand in self.operands() {
            match &operand.prologue {
                Some(body) => views.extend(body.loads()),
                None => views.push(&operand.view),
            }
        }
        match &self.form {
            Form::Routed(routing) => {
                views.extend([&routing.starts].into_iter().chain(&routing.source));
                views.extend(routing.destination.iter().flat_map(|(token, rank)| [token, rank]));
            }
            Form::Segmented(starts) => views.push(starts),
            Form::Matmul | Form::Convolution(_) => {}
        }
        views.into_iter()
    }

    pub(crate) fn views_mut(&mut self) -> Vec<&mut View> {
        let mut views = Vec::from_iter(self.epilogue.views_mut());
        for Operand { view, prologue } in self.pairs.iter_mut().flat_map(|pair| [&mut pair.a, &mut pair.b]) {
            views.extend([view].into_iter().chain(prologue.iter_mut().flat_map(Body::views_mut)));
        }
        match &mut self.form {
            Form::Routed(routing) => {
                views.extend([&mut routing.starts].into_iter().chain(&mut routing.source));
                views.extend(routing.destination.iter_mut().flat_map(|(token, rank)| [token, rank]));
            }
            Form::Segmented(starts) => views.push(starts),
            Form::Matmul | Form::Convolution(_) => {}
        }
        views
    }

    /// The floating-point operations of its multiplications, by the direct algorithm.
    pub fn flops(&self) -> f64 {
        let volume = |dims: &[usize]| dims.iter().map(|&size| size as f64).product::<f64>();
        let (a, b) = (&self.pairs[0].a.view.dims, &self.pairs[0].b.view.dims);
        let terms = match &self.form {
            Form::Matmul | Form::Routed(_) => volume(&self.dims) * a[a.len() - 1] as f64,
            Form::Segmented(_) => volume(a) * b[1] as f64,
            Form::Convolution(convolution) => {
                let [_, w, y] = convolution.direction.as_xwy(a, b, &self.dims);
                volume(y) * volume(&w[1..])
            }
        };
        2.0 * terms * self.pairs.len() as f64
    }
}
