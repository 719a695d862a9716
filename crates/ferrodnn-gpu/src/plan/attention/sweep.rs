//! What `attention/job.cuh` and `attention/scores.cuh` need, on any card.

use ferrodnn_ir::{Attention, DataType, Dropout, Number, Sequence};

use super::{COLUMN, HEAD, ROW, hopper, new_kernel, portable};
use crate::kernel::{Divisor, Grid, Int, Kernel, Value, codec};
use crate::plan::Planner;

/// What a sweep computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Goal {
    Output,
    Dq,
    Dk,
    Dv,
    DkAndDv,
    /// With dq too, which all jobs add to.
    AllGradients,
    DMask,
}

impl Goal {
    pub fn owns_keys(self) -> bool {
        matches!(self, Self::Dk | Self::Dv | Self::DkAndDv | Self::AllGradients)
    }
}

/// The tensors that products read, in the type that they meet in if Hopper's kernels take them.
#[derive(Clone)]
pub(super) struct Factors {
    pub q: Sequence,
    pub k: Sequence,
    pub v: Sequence,
    pub d_o: Option<Sequence>,
    pub element: DataType,
    pub is_for_hopper: bool,
}

impl Factors {
    pub fn new(planner: &mut Planner, attention: &Attention, d_o: Option<&Sequence>) -> Self {
        let Attention { q, k, v, .. } = attention.clone();
        let types = [&q, &k, &v].into_iter().chain(d_o).map(|sequence| sequence.view.data_type);
        let element = planner.target.product_type(types, attention.precision);
        // Probabilities are rounded to the factors' type, which must be no narrower than the results'.
        let mut results = attention.sequences().1.into_iter().filter(|sequence| sequence.view.dims[COLUMN] > 1);
        let is_coarse = q.view.data_type.bits() < 16 && results.any(|sequence| sequence.view.data_type != element);
        let element = if is_coarse { attention.precision.data_type() } else { element };
        let mut factors = Self { q, k, v, d_o: d_o.cloned(), element, is_for_hopper: false };
        hopper::prepare(planner, &mut factors);
        factors
    }

    pub fn all(&self) -> impl Iterator<Item = &Sequence> {
        [&self.q, &self.k, &self.v].into_iter().chain(&self.d_o)
    }

    /// The columns of `q` and `k`, and those of `v` and `dO`.
    pub fn widths(&self) -> [usize; 2] {
        [&self.q, &self.v].map(|sequence| sequence.view.dims[COLUMN])
    }

    /// How many heads of `q` one head of a sequence serves.
    pub fn group(&self, sequence: &Sequence) -> usize {
        self.q.view.dims[HEAD] / sequence.view.dims[HEAD]
    }

    /// The owned tensors and the streamed ones.
    pub fn sides(&self, goal: Goal) -> [Vec<&Sequence>; 2] {
        let (queries, keys) = ([&self.q].into_iter().chain(&self.d_o).collect(), vec![&self.k, &self.v]);
        if goal.owns_keys() { [keys, queries] } else { [queries, keys] }
    }
}

/// How a sweep cuts the scores.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    pub rows: usize,
    pub step: usize,
    /// The columns of the result that one job computes.
    pub width: usize,
    /// The heads that share a tile's rows.
    pub pack: usize,
    pub splits: usize,
}

pub(super) struct Sweep<'a> {
    pub attention: &'a Attention,
    pub factors: &'a Factors,
    pub goal: Goal,
    pub tile: Tile,
}

impl<'a> Sweep<'a> {
    pub fn new(planner: &mut Planner, attention: &'a Attention, factors: &'a Factors, goal: Goal, pack: usize) -> Self {
        let tiles =
            if factors.is_for_hopper { hopper::tiles(factors, goal) } else { vec![portable::tile(factors, goal)] };
        let sweeps = tiles.into_iter().filter(|tile| tile.rows >= pack).map(|tile| Self {
            attention,
            factors,
            goal,
            tile: Tile { pack, ..tile },
        });
        let multiprocessors = planner.target.multiprocessors;
        planner.choose(sweeps, |sweep| sweep.cost(multiprocessors))
    }

    /// The owned positions and the streamed ones.
    pub fn lengths(&self) -> [usize; 2] {
        let (queries, keys) = (self.attention.q.view.dims[ROW], self.attention.keys);
        if self.goal.owns_keys() { [keys, queries] } else { [queries, keys] }
    }

    pub fn blocks(&self) -> usize {
        self.lengths()[0].div_ceil(self.tile.rows / self.tile.pack)
    }

    fn heads_per_job(&self) -> usize {
        match self.goal {
            Goal::Output | Goal::Dq | Goal::DMask => self.tile.pack,
            Goal::Dk | Goal::DkAndDv | Goal::AllGradients => self.factors.group(&self.factors.k),
            Goal::Dv => self.factors.group(&self.factors.v),
        }
    }

    fn column_parts(&self) -> usize {
        let [depth, width] = self.factors.widths();
        let columns = match self.goal {
            _ if self.factors.is_for_hopper => 1,
            Goal::DMask => 1,
            Goal::Output | Goal::Dv => width,
            Goal::Dq | Goal::Dk => depth,
            Goal::DkAndDv | Goal::AllGradients => depth.max(width),
        };
        columns.div_ceil(self.tile.width)
    }

    pub fn jobs(&self) -> usize {
        let dims = &self.attention.q.view.dims;
        dims[0] * (dims[HEAD] / self.heads_per_job()) * self.column_parts() * self.tile.splits * self.blocks()
    }

    /// Relative only: the padded scores of the busiest multiprocessor, each dearer in a smaller tile.
    fn cost(&self, multiprocessors: usize) -> f64 {
        let Tile { rows, step, .. } = self.tile;
        let diagonal = if self.attention.band.right.is_some() { rows.max(step) } else { 0 };
        let streamed = self.lengths()[1].next_multiple_of(step) + diagonal + 128;
        (self.jobs().div_ceil(multiprocessors) * (rows.max(96) + 16) * streamed) as f64 * (1.0 + 16.0 / step as f64)
    }

    /// A kernel that needs only its results added, its grid, and its description.
    pub fn describe(&self, planner: &Planner, portable_template: &'static str) -> (Kernel, Grid, String) {
        let (Self { attention, factors, goal, tile }, dims) = (self, &self.attention.q.view.dims);
        let template = match (factors.is_for_hopper, goal) {
            (true, Goal::Output) => "hopper/attention_forward",
            (true, _) => "hopper/attention_backward",
            (false, _) => portable_template,
        };
        let mut kernel = new_kernel(template, attention);
        kernel.alias("Element", codec(factors.element)).constant("OWNS_KEYS", goal.owns_keys());
        kernel
            .constant("ROWS", tile.rows)
            .constant("STEP", tile.step)
            .constant("WIDTH", tile.width)
            .constant("PACK", tile.pack);
        kernel
            .field("batches", dims[0])
            .field("heads", dims[HEAD])
            .field("keys", attention.keys)
            .field("depth", dims[COLUMN]);
        for (name, side) in ["own_groups", "stream_groups"].into_iter().zip(factors.sides(*goal)) {
            kernel.field(name, Value::array(side.iter().map(|sequence| Divisor(factors.group(sequence)))));
        }
        self.define_scores(&mut kernel);

        // Resident blocks get equal work if each long job is paired with a short one.
        let is_triangular = attention.band.left.is_some() != attention.band.right.is_some();
        let members =
            if factors.is_for_hopper && is_triangular && self.jobs() > planner.target.multiprocessors { 2 } else { 1 };
        let per_head = self.blocks().div_ceil(members);
        let units = self.jobs() / self.blocks() * per_head;
        kernel.field("units", units).field("members", Int(members)).field("blocks", self.blocks());
        kernel.field("blocks_per_head", Divisor(per_head)).field("splits", Divisor(tile.splits));
        kernel.field("column_parts", Divisor(self.column_parts())).field("heads_per_job", self.heads_per_job());
        kernel.field("head_units", Divisor(dims[HEAD] / self.heads_per_job()));

        let (grid, unit) = match factors.is_for_hopper {
            true => (hopper::define(planner, &mut kernel, self, units), "wgmma"),
            false if factors.element.bits() == 16 => (portable::define(planner, &mut kernel, self), "mma.sync"),
            false => (portable::define(planner, &mut kernel, self), "multiply-adds"),
        };
        let packing = if tile.pack > 1 { format!(", {} heads to a tile", tile.pack) } else { String::new() };
        let splitting = if tile.splits > 1 { format!(", the keys in {} parts", tile.splits) } else { String::new() };
        let result =
            ["o", "dq", "dk", "dv", "dk and dv", "dk, dv and an unordered dq", "the mask's gradient"][*goal as usize];
        (kernel, grid, format!("{result} by {unit} on {}x{} tiles{packing}{splitting}", tile.rows, tile.step))
    }

    fn define_scores(&self, kernel: &mut Kernel) {
        let Attention { band, scale, mask, slopes, sink, lengths, dropout, precision, .. } = self.attention;
        let number = |number: &Number| match number {
            Number::Constant(value) => Value::real(*value, *precision),
            Number::Stored(view) => view.into(),
        };
        let everything = self.lengths().iter().sum::<usize>();
        let [left, right] =
            [band.left, band.right].map(|reach| reach.map_or(everything, |reach| reach.min(everything)));
        kernel.field("left", left).field("right", right).field("bottom_right", Int(band.bottom_right.into()));
        kernel.constant("PLAIN", plain_scale(self.attention).is_some()).field("scale", number(scale));
        kernel.optional("mask", mask.as_ref()).optional("slopes", slopes.as_ref()).optional("sinks", sink.as_ref());
        kernel.optional("key_counts", lengths.as_ref().map(|(_, keys)| keys));
        match dropout {
            Some(Dropout::Given { mask, scale }) => kernel.field("keep_mask", mask).field("keep_scale", number(scale)),
            Some(Dropout::Random { probability, seed, offset }) => {
                kernel.field("seed", &seed.with_axes([])).field("seed_offset", &offset.with_axes([]));
                kernel.field("keep_scale", Value::real(1.0 / (1.0 - f64::from(*probability)), *precision));
                kernel.field("drop_probability", Value::Float(*probability))
            }
            None => kernel,
        };
    }
}

/// The scale, if the scores are what `attention/scores.cuh` calls plain.
pub(super) fn plain_scale(attention: &Attention) -> Option<f64> {
    let adds_nothing = attention.mask.is_none() && attention.slopes.is_none() && attention.sink.is_none();
    match attention.scale {
        Number::Constant(scale) if adds_nothing && (1e-10..1e10).contains(&scale) => Some(scale),
        _ => None,
    }
}
