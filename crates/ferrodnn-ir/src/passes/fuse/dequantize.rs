//! Joins all the maps that dequantize a GEMM's operand to that GEMM at once.
//!
//! One by one, the merges need not pay: a map over the scales is cheapest by itself. But only an operand that is computed
//! straight from its codes and scales can stay packed.

use super::{Fuser, joined, merge};
use crate::{BufferId, Form, Kernel, Primitive};

impl Fuser<'_> {
    /// Gives the GEMM at `at` a prologue for one of its operands, if that makes it a quantized one.
    pub(super) fn take_in_dequantization(&mut self, at: usize, side: usize) -> Option<()> {
        let (Primitive::Contraction(contraction), mut parts_cost) = self.get(at)? else { return None };
        let operand = contraction.operands().nth(side).filter(|_| contraction.form == Form::Matmul)?;
        let mut parts = vec![at, self.only_map_behind(operand.view.buffer, &[at])?];
        let mut map = self.get(parts[1])?.0.clone();
        while let Some(earlier) = map.reads().iter().find_map(|view| self.only_map_behind(view.buffer, &parts)) {
            let Some(merged) = merge::inlining(self.get(earlier)?.0, &map, &|buffer| map_stores(&map, buffer)) else {
                break;
            };
            self.cost(&merged)?;
            map = merged;
            parts.push(earlier);
        }
        let Primitive::Loop(map) = &map else { return None };
        let merged = merge::with_prologue(map, contraction, &|_| false)?;
        merged.operands().nth(side)?.quantization()?;

        let primitive = Primitive::Contraction(merged);
        parts_cost += parts[1..].iter().filter_map(|&part| self.get(part)).map(|(_, cost)| cost).sum::<f64>();
        let cost = self.cost(&primitive).filter(|&cost| cost <= parts_cost)?;
        parts.sort();
        let nodes = parts.into_iter().fold(Vec::new(), |nodes, part| joined(nodes, &self.remove(part)));
        self.place(at, Kernel { primitive, nodes }, cost);
        Some(())
    }

    /// The place of the map that fills a buffer and nothing else, if only the kernels at `readers` want that.
    fn only_map_behind(&self, buffer: BufferId, readers: &[usize]) -> Option<usize> {
        let writers = &self.writers[buffer.0];
        let at = *writers.first().filter(|_| writers.len() == 1 && !self.is_wanted(buffer, readers))?;
        let (Primitive::Loop(map), _) = self.get(at)? else { return None };
        (!map.reduces() && map.body.stores.len() == 1).then_some(at)
    }
}

fn map_stores(map: &Primitive, buffer: BufferId) -> bool {
    map.writes().iter().any(|view| view.buffer == buffer)
}
