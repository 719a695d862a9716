//! An outline whose numbers are polynomials.

use std::ops::Range;
use std::sync::Arc;

use super::numbers::{for_each_number, numbers_of};
use super::{Grid, Polynomials};
use crate::view::WIDEST_ACCESS;
use crate::{Call, Outline, Procedure, View};

/// No valid graph has a greater size, stride or count.
const LARGEST: u64 = 1 << 48;

/// Gives a program's outline at any sizes, in time that depends on its distinct kernels and not on its nodes.
#[derive(Debug)]
pub struct Stencil {
    origin: Outline,
    /// The lens of the buffers, and then the numbers of each procedure.
    polynomials: Polynomials,
    /// For each procedure that depends on sizes, where its numbers are.
    places: Vec<Option<Range<usize>>>,
}

impl Outline {
    /// Every number in it that may follow from sizes.
    pub fn numbers(&self) -> Vec<i64> {
        let of_procedures = self.procedures.iter().flat_map(|procedure| numbers(procedure));
        self.lens.iter().map(|&len| len as i64).chain(of_procedures).collect()
    }
}

fn numbers(procedure: &Procedure) -> Vec<i64> {
    numbers_of(&mut procedure.clone())
}

impl Stencil {
    /// The one that gives an outline at each of the grid's points, if they differ in their numbers alone.
    pub fn through(grid: &Grid, samples: &[Outline]) -> Option<Self> {
        if samples.iter().any(|sample| sample.calls != samples[0].calls) {
            return None;
        }
        let lists = Vec::from_iter(samples.iter().map(Outline::numbers));
        let (polynomials, origin) = (Polynomials::through(grid, &lists)?, samples[0].clone());
        let mut end = origin.lens.len();
        let place = |procedure: &Arc<Procedure>| {
            let own = end..end + numbers(procedure).len();
            end = own.end;
            lists.iter().any(|list| list[own.clone()] != lists[0][own.clone()]).then_some(own)
        };
        let stencil = Self { places: origin.procedures.iter().map(place).collect(), origin, polynomials };
        grid.points().iter().zip(samples).all(|(point, sample)| stencil.gives(point, sample)).then_some(stencil)
    }

    /// Whether this is the outline at a point.
    pub fn gives(&self, point: &[i64], outline: &Outline) -> bool {
        // Kernels may happen to be alike at a point, and then share a procedure.
        let is_it = |own: Outline| {
            let agree = |(a, b): (&Call, &Call)| {
                a.arguments == b.arguments && own.procedures[a.procedure] == outline.procedures[b.procedure]
            };
            (&own.lens, own.calls.len()) == (&outline.lens, outline.calls.len())
                && own.calls.iter().zip(&*outline.calls).all(agree)
        };
        self.at(point).is_some_and(is_it)
    }

    /// The outline at a point. There is none where an axis shrinks to size 1, which kernels treat apart, or where a view
    /// would leave its buffer. A procedure that depends on no size is the same object at every point.
    pub fn at(&self, point: &[i64]) -> Option<Outline> {
        let values = self.polynomials.at(point)?;
        let procedure = |(origin, place): (&Arc<Procedure>, &Option<Range<usize>>)| {
            let Some(place) = place else { return Some(origin.clone()) };
            let (mut own, mut values, mut fits) = (Procedure::clone(origin), values[place.clone()].iter(), true);
            for_each_number(&mut own, &mut |old| {
                let new = values.next().map_or(old, |&new| new);
                fits &= new == old || new.unsigned_abs() <= LARGEST;
                new
            });
            let keeps_axes = |(new, old): (&View, &View)| {
                let are_positive =
                    new.dims.iter().chain(&new.strides).chain([&new.offset]).all(|&it| it as u64 <= LARGEST);
                are_positive && new.dims.iter().zip(&old.dims).all(|(new, old)| *new > 1 || new == old)
            };
            (fits && views(&own).zip(views(origin)).all(keeps_axes) && own.program.verify_views().is_ok())
                .then(|| Arc::new(own))
        };
        let procedures = self.origin.procedures.iter().zip(&self.places).map(procedure).collect::<Option<_>>()?;
        let lens = values[..self.origin.lens.len()].iter().map(|&len| len.try_into().ok()).collect::<Option<_>>()?;
        Some(Outline { program: self.origin.program.clone(), calls: self.origin.calls.clone(), procedures, lens })
    }

    /// Withdraws the promise of alignment from each buffer whose rows are aligned at some sizes and not at others, so
    /// that one kernel serves them all. The samples are those that it was made of.
    pub fn promise_only_lasting_alignment(&mut self, samples: &[Outline]) {
        for (number, procedure) in self.origin.procedures.iter_mut().enumerate() {
            let mut unsteady = Vec::new();
            for sample in samples {
                let pairs = views(&sample.procedures[number]).zip(views(procedure));
                unsteady.extend(pairs.filter(|(a, b)| !misalignments(a).eq(misalignments(b))).map(|(a, _)| a.buffer));
            }
            unsteady.into_iter().for_each(|buffer| Arc::make_mut(procedure).program.set_alignment(buffer, 1));
        }
    }
}

fn views(procedure: &Procedure) -> impl Iterator<Item = &View> {
    procedure.primitive().reads().into_iter().chain(procedure.primitive().writes())
}

/// How far the offset, each stride and the length of a contiguous run are past a whole access.
fn misalignments(view: &View) -> impl Iterator<Item = usize> {
    let steps = view.axes().map(|(size, stride)| if stride == 1 { size } else { stride });
    steps.chain([view.offset]).map(|elements| elements % (8 * WIDEST_ACCESS / view.data_type.bits()))
}
