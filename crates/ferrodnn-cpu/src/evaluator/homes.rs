//! Gives each value that stages compute the nearest home that will do.

use super::code::Shape;
use super::stages::{Home, Slot, Stage, Stages};
use crate::kernels::{Action, FIRST_LOCAL, LOCALS, Then};

/// A stage, or one link of a chain.
struct Step {
    stage: usize,
    reads: Vec<usize>,
    written: Option<usize>,
}

impl<E> Stages<E> {
    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (number, stage) in self.stages.iter().enumerate() {
            let mut add = |reads: &[usize], written| steps.push(Step { stage: number, reads: reads.to_vec(), written });
            match *stage {
                Stage::Load(slot, _) | Stage::LoadBlocks(slot, ..) | Stage::Index(slot, _) => add(&[], Some(slot)),
                Stage::Cells(slot, _, operands) | Stage::Single(slot, _, operands) => add(&operands, Some(slot)),
                Stage::Store(value, _) | Stage::Fold { value, .. } => add(&[value], None),
                Stage::FoldLanes { .. } => {}
                Stage::Chain { first, ref links, .. } => {
                    add(&[first], None);
                    for link in links {
                        let is_unary = matches!(
                            link.action,
                            Action::Keep
                                | Action::Unary(_)
                                | Action::ToInteger
                                | Action::ToBoolean
                                | Action::ToHalf
                                | Action::ToBFloat16
                        );
                        add(
                            if is_unary { &[] } else { &link.operands },
                            if let Then::Store(slot) = link.then { Some(slot) } else { None },
                        );
                    }
                }
            }
        }
        steps
    }

    /// Homes are reused as soon as they can be, so that few share the first-level cache.
    pub(super) fn assign_homes(&mut self) {
        let (steps, mut last_reads) = (self.steps(), vec![None; self.slots.len()]);
        for (at, step) in steps.iter().enumerate() {
            step.reads.iter().for_each(|&slot| last_reads[slot] = Some(at));
        }
        let (mut free, mut free_locals): (Vec<(usize, Shape)>, Vec<usize>) = (Vec::new(), (0..LOCALS).collect());
        let mut locals = vec![None; self.slots.len()];
        for (at, Step { stage, reads, written }) in steps.iter().enumerate() {
            for &slot in reads.iter().filter(|&&slot| last_reads[slot].take_if(|last| *last == at).is_some()) {
                free_locals.extend(locals[slot]);
                if let Slot { home: Home::Register(register), shape } = self.slots[slot] {
                    free.push((register, shape));
                }
            }
            let Some(slot) = written.filter(|&slot| matches!(self.slots[slot].home, Home::Register(_))) else {
                continue;
            };
            let Slot { home, shape } = &mut self.slots[slot];
            if last_reads[slot].is_some_and(|last| steps[last].stage == *stage) {
                locals[slot] = free_locals.pop();
            }
            *home = if last_reads[slot].is_none() || locals[slot].is_some() {
                Home::Nowhere
            } else {
                // A result may take the place of an operand only if it has the same shape, so registers keep theirs.
                let reused = free.iter().rposition(|(_, own)| own == shape).map(|at| free.remove(at).0);
                self.registers += usize::from(reused.is_none());
                Home::Register(reused.unwrap_or(self.registers - 1))
            };
        }
        self.tighten_chains(&locals);
    }

    /// Renumbers the slots that became a chain's own, and drops the stores and links that have nothing left to do.
    fn tighten_chains(&mut self, locals: &[Option<usize>]) {
        let renumbered = |slot: usize| locals[slot].map_or(slot, |local| FIRST_LOCAL + local);
        for stage in &mut self.stages {
            let Stage::Chain { links, .. } = stage else { continue };
            for link in links.iter_mut() {
                link.operands = link.operands.map(renumbered);
                if let Then::Store(slot) = link.then {
                    let is_unread = locals[slot].is_none() && matches!(self.slots[slot].home, Home::Nowhere);
                    link.then = if is_unread { Then::Nothing } else { Then::Store(renumbered(slot)) };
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
