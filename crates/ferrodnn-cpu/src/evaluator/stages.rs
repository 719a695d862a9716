//! Orders instructions into stages, and strings as many as it can into chains.

use ferrodnn_ir::{Kind, Reduction};

use super::access::Access;
use super::code::{Code, Instruction, Shape, Sink, Source};
use crate::kernels::{Action, Along, Function, Link, Then};
use crate::prefetch::PREFETCHED_BYTES;
use crate::simd::Cell;

/// The most cells that a store is fetched ahead.
const STORE_LEAD: usize = 1024;

/// Where a value is.
pub(super) enum Home<E> {
    Port(usize),
    Constant(E),
    /// This many cells further on in a tensor.
    Tensor(Access, usize),
    Register(usize),
    /// A vector for each row, in a register. It is set to zero first.
    LaneSums(usize),
    /// It never leaves its chain.
    Nowhere,
}

pub(super) struct Slot<E> {
    pub home: Home<E>,
    pub shape: Shape,
}

/// Work on a whole tile. The numbers are those of slots.
pub(super) enum Stage {
    Load(usize, Access),
    LoadBlocks(usize, Access, Vec<usize>),
    Index(usize, Vec<usize>),
    /// A function that no link computes.
    Cells(usize, Function, [usize; 3]),
    /// A function that the `f32` kernels compute, so that it has the same bits as in their cells.
    Single(usize, Function, [usize; 3]),
    Chain {
        shape: Shape,
        first: usize,
        links: Vec<Link>,
        upcoming: Vec<usize>,
    },
    Store(usize, Access),
    /// Ends a sum along the rows that a chain has begun.
    FoldLanes {
        sums: usize,
        port: usize,
    },
    Fold {
        value: usize,
        port: usize,
        reduction: Reduction,
        kind: Kind,
        along: Along,
    },
}

pub(super) struct Stages<E> {
    pub slots: Vec<Slot<E>>,
    pub stages: Vec<Stage>,
    pub registers: usize,
    /// The slot whose value the last chain ends with.
    accumulator: Option<usize>,
}

impl<E: Cell> Stages<E> {
    /// The tensors that are touched at every point are fetched `lead` cells ahead, unless that is 0.
    pub fn new(Code { instructions, mut sinks, is_wide, .. }: Code<E>, lead: usize) -> Self {
        let slots = instructions.iter().map(|&Instruction { shape, .. }| Slot { home: Home::Register(0), shape });
        let mut this = Self { slots: slots.collect(), stages: Vec::new(), registers: 0, accumulator: None };
        // What varies less comes first, and leaves before functions, so that chains are long.
        let mut order: Vec<_> = instructions.into_iter().enumerate().collect();
        order.sort_by_key(|(_, Instruction { source, shape })| {
            (shape.by_row, shape.by_col, matches!(source, Source::Map(..) | Source::Single(..)))
        });
        let ahead = |access: &Access, lead| {
            (lead > 0 && access.bytes >= PREFETCHED_BYTES).then(|| Home::Tensor(access.clone(), lead))
        };
        let (mut upcoming, mut leaves, mut endings) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, Instruction { source, shape }) in order {
            if let (Source::Tensor(access), Shape::FULL) = (&source, shape) {
                upcoming.extend(ahead(access, lead));
            }
            // Short rows have too few vectors to sum lane by lane, and a tensor's columns are summed faster in tiles.
            let is_computed = matches!(source, Source::Map(..));
            this.compute(slot, source);
            let is_chained = |(value, sink): &mut (usize, Sink)| {
                let Sink::Fold { reduction: Reduction::Sum, kind: Kind::Float, along, .. } = *sink else {
                    return false;
                };
                *value == slot && shape == Shape::FULL && is_wide && (is_computed || along == Along::Rows)
            };
            for (_, sink) in sinks.extract_if(.., is_chained) {
                let Sink::Fold { port, along, .. } = sink else { unreachable!("only sums are chained") };
                if is_computed { this.sum(slot, port, along, &mut endings) } else { leaves.push((slot, port)) }
            }
        }
        leaves.into_iter().for_each(|(slot, port)| this.sum(slot, port, Along::Rows, &mut endings));
        sinks.sort_by_key(|(_, sink)| match sink {
            Sink::Port(_) => 0,
            Sink::Store(access) if access.holds_tiles::<E>() => 1,
            _ => 2,
        });
        // A store that is not streamed has to read its line first.
        upcoming.extend(sinks.iter().filter_map(|(_, sink)| match sink {
            Sink::Store(access) if access.holds_tiles::<E>() && !access.is_streamed => {
                ahead(access, lead.min(STORE_LEAD))
            }
            _ => None,
        }));
        sinks.into_iter().for_each(|(value, sink)| this.deliver(value, sink));
        this.stages.extend(endings);
        let slots: Vec<_> = upcoming.into_iter().map(|home| this.add_slot(home)).collect();
        if let Some(Stage::Chain { upcoming, .. }) =
            this.stages.iter_mut().rfind(|stage| matches!(stage, Stage::Chain { shape: Shape::FULL, .. }))
        {
            *upcoming = slots;
        }
        this.assign_homes();
        this
    }

    fn add_slot(&mut self, home: Home<E>) -> usize {
        self.slots.push(Slot { home, shape: Shape::FULL });
        self.slots.len() - 1
    }

    /// The links of the last stage, after making that a chain of this shape which ends with this slot's value.
    fn chain(&mut self, shape: Shape, value: usize) -> &mut Vec<Link> {
        let held = self.accumulator.replace(value);
        match self.stages.last_mut() {
            Some(Stage::Chain { shape: own, links, .. }) if *own == shape => {
                links.extend((held != Some(value)).then_some(Link::new(Action::Load, [value; 2])));
            }
            _ => self.stages.push(Stage::Chain { shape, first: value, links: Vec::new(), upcoming: Vec::new() }),
        }
        let Some(Stage::Chain { links, .. }) = self.stages.last_mut() else { unreachable!("it was just made so") };
        links
    }

    fn compute(&mut self, slot: usize, source: Source<E>) {
        let Slot { home, shape } = &mut self.slots[slot];
        let shape = *shape;
        match source {
            Source::Port(port) => *home = Home::Port(port),
            Source::Constant(constant) => *home = Home::Constant(constant),
            Source::Tensor(access) => *home = Home::Tensor(access, 0),
            Source::Load(access) => self.stages.push(Stage::Load(slot, access)),
            Source::LoadBlocks(access, blocks) => self.stages.push(Stage::LoadBlocks(slot, access, blocks)),
            Source::Index(weights) => self.stages.push(Stage::Index(slot, weights)),
            Source::Single(function, operands) => self.stages.push(Stage::Single(slot, function, operands)),
            Source::Map(function, operands) => {
                let held = (0..3).find(|&at| self.accumulator == Some(operands[at]));
                let Some((first, link)) = function.as_link::<E>(operands, held.unwrap_or(0), slot) else {
                    return self.stages.push(Stage::Cells(slot, function, operands));
                };
                self.chain(shape, first).push(Link { then: Then::Store(slot), ..link });
                self.accumulator = Some(slot);
            }
        }
    }

    /// Adds a value to the sums in a port, in a chain. What that leaves to do goes to `endings`.
    fn sum(&mut self, value: usize, port: usize, along: Along, endings: &mut Vec<Stage>) {
        let sums = self.slots.len();
        let (home, then) = match along {
            Along::Rows => {
                endings.push(Stage::FoldLanes { sums, port });
                self.registers += 1;
                (Home::LaneSums(self.registers - 1), Then::SumAlongRows(sums))
            }
            Along::Columns => (Home::Port(port), Then::SumDownColumns(sums)),
        };
        self.slots.push(Slot { home, shape: Shape::of_fold(along) });
        self.chain(Shape::FULL, value).push(Link { then, ..Link::new(Action::Keep, [sums; 2]) });
    }

    fn deliver(&mut self, value: usize, sink: Sink) {
        let (then, home): (fn(usize) -> Then, _) = match (sink, &mut self.slots[value]) {
            (Sink::Port(port), Slot { home: home @ Home::Register(_), shape: Shape::FULL }) => {
                return *home = Home::Port(port);
            }
            (Sink::Port(port), _) => (Then::Store, Home::Port(port)),
            (Sink::Store(access), _) if access.holds_tiles::<E>() => {
                (if access.is_streamed { Then::Stream } else { Then::Store }, Home::Tensor(access, 0))
            }
            (Sink::Store(access), _) => return self.stages.push(Stage::Store(value, access)),
            (Sink::Fold { port, reduction, kind, along }, _) => {
                return self.stages.push(Stage::Fold { value, port, reduction, kind, along });
            }
        };
        let slot = self.add_slot(home);
        self.chain(Shape::FULL, value).push(Link { then: then(slot), ..Link::new(Action::Keep, [slot; 2]) });
    }
}
