//! Orders instructions into stages, and strings as many as it can into chains.

use ferrodnn_ir::{Kind, Reduction};

use super::access::Access;
use super::code::{Code, Instruction, Shape, Sink, Source};
use crate::kernels::{Action, Along, Function, Link, Then};
use crate::simd::Cell;
use crate::wishes::FETCHED_BYTES;

/// Where a value is.
pub(super) enum Home<E> {
    Port(usize),
    Constant(E),
    /// This many cells further on in a tensor.
    Tensor(Access, usize),
    Register(usize),
    /// It is only ever in a chain's accumulator.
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
    Chain { shape: Shape, first: usize, links: Vec<Link>, upcoming: Vec<usize> },
    Store(usize, Access),
    Fold { value: usize, port: usize, reduction: Reduction, kind: Kind, along: Along },
}

pub(super) struct Stages<E> {
    pub slots: Vec<Slot<E>>,
    pub stages: Vec<Stage>,
    pub registers: usize,
    /// The slot whose value the last chain ends with.
    accumulator: Option<usize>,
}

impl<E: Cell> Stages<E> {
    /// The tensors that are read at every point are fetched `lead` cells ahead, unless that is 0.
    pub fn new(Code { instructions, mut sinks, .. }: Code<E>, lead: usize) -> Self {
        let slots = instructions.iter().map(|&Instruction { shape, .. }| Slot { home: Home::Register(0), shape });
        let mut this = Self { slots: slots.collect(), stages: Vec::new(), registers: 0, accumulator: None };
        // What varies less comes first, and leaves before functions, so that chains are long.
        let mut order: Vec<_> = instructions.into_iter().enumerate().collect();
        order.sort_by_key(|(_, Instruction { source, shape })| (shape.by_row, shape.by_col, matches!(source, Source::Map(..))));
        let mut upcoming = Vec::new();
        for (slot, Instruction { source, shape }) in order {
            if let Source::Tensor(access) = &source {
                upcoming.extend((shape == Shape::FULL && lead > 0 && access.bytes >= FETCHED_BYTES).then(|| Home::Tensor(access.clone(), lead)));
            }
            this.compute(slot, source);
        }
        sinks.sort_by_key(|(_, sink)| match sink {
            Sink::Port(_) => 0,
            Sink::Store(access) if access.holds_tiles::<E>() => 1,
            _ => 2,
        });
        sinks.into_iter().for_each(|(value, sink)| this.deliver(value, sink));
        let slots: Vec<_> = upcoming.into_iter().map(|home| this.add_slot(home)).collect();
        if let Some(Stage::Chain { upcoming, .. }) = this.stages.iter_mut().rfind(|stage| matches!(stage, Stage::Chain { shape: Shape::FULL, .. })) {
            *upcoming = slots;
        }
        this.assign_registers();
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

    fn deliver(&mut self, value: usize, sink: Sink) {
        let (then, home): (fn(usize) -> Then, _) = match (sink, &mut self.slots[value]) {
            (Sink::Port(port), Slot { home: home @ Home::Register(_), shape: Shape::FULL }) => return *home = Home::Port(port),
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

    /// Each step in order, with the slots that it reads and the one that it writes.
    fn steps(&self) -> Vec<(Vec<usize>, Option<usize>)> {
        let mut steps = Vec::new();
        for stage in &self.stages {
            match *stage {
                Stage::Load(slot, _) | Stage::LoadBlocks(slot, ..) | Stage::Index(slot, _) => steps.push((Vec::new(), Some(slot))),
                Stage::Cells(slot, _, operands) => steps.push((operands.to_vec(), Some(slot))),
                Stage::Store(value, _) | Stage::Fold { value, .. } => steps.push((vec![value], None)),
                Stage::Chain { first, ref links, .. } => {
                    steps.push((vec![first], None));
                    steps.extend(links.iter().map(|link| {
                        let is_unary = matches!(link.action, Action::Keep | Action::Unary(_) | Action::ToInteger | Action::ToBoolean);
                        let written = if let Then::Store(slot) = link.then { Some(slot) } else { None };
                        (if is_unary { Vec::new() } else { link.operands.to_vec() }, written)
                    }));
                }
            }
        }
        steps
    }

    /// Drops the stores that nothing reads, and reuses registers as soon as it can, so that few share the first-level cache.
    fn assign_registers(&mut self) {
        let (steps, mut last_reads) = (self.steps(), vec![None; self.slots.len()]);
        for (at, (reads, _)) in steps.iter().enumerate() {
            reads.iter().for_each(|&slot| last_reads[slot] = Some(at));
        }
        let mut free: Vec<(usize, Shape)> = Vec::new();
        for (at, (reads, written)) in steps.into_iter().enumerate() {
            for slot in reads {
                if let Slot { home: Home::Register(register), shape } = self.slots[slot]
                    && last_reads[slot].take_if(|last| *last == at).is_some()
                {
                    free.push((register, shape));
                }
            }
            let Some(slot) = written.filter(|&slot| matches!(self.slots[slot].home, Home::Register(_))) else { continue };
            let Slot { home, shape } = &mut self.slots[slot];
            if last_reads[slot].is_none() {
                *home = Home::Nowhere;
                continue;
            }
            // A result may take the place of an operand only if it has the same shape, so registers keep theirs.
            let reused = free.iter().rposition(|(_, own)| own == shape).map(|at| free.remove(at).0);
            *home = Home::Register(reused.unwrap_or(self.registers));
            self.registers += usize::from(reused.is_none());
        }
        for stage in &mut self.stages {
            let Stage::Chain { links, .. } = stage else { continue };
            for link in links.iter_mut() {
                if matches!(link.then, Then::Store(slot) if matches!(self.slots[slot].home, Home::Nowhere)) {
                    link.then = Then::Nothing;
                }
            }
            links.dedup_by(|link, before| {
                let joins = link.action == Action::Keep && before.then == Then::Nothing;
                if joins {
                    before.then = link.then;
                }
                joins
            });
        }
    }
}
