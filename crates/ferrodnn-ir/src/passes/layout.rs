//! Layout assignment: chooses the strides of temporaries.
//!
//! Convolutions and pooling want their images channels-last. A loop takes any order, but wants the same for all its
//! tensors, so it hands that wish on. Each group of temporaries that is reached in this way changes together, if the
//! kernels that touch it then cost less.

use std::collections::{BTreeMap, BTreeSet};

use super::CostModel;
use crate::{BufferId, Form, Op, Primitive, Program, Role, View};

const CHANNEL_AXIS: usize = 1;

pub(super) fn assign(program: &mut Program, costs: &dyn CostModel) {
    let mut users = vec![BTreeSet::new(); program.buffers().len()];
    for (at, kernel) in program.kernels.iter().enumerate() {
        views(&kernel.primitive).for_each(|view| _ = users[view.buffer.index()].insert(at));
    }
    let mut is_open = Vec::from_iter(program.buffers().iter().map(|buffer| buffer.role == Role::Temporary));
    for at in 0..program.kernels.len() {
        for image in images(&program.kernels[at].primitive) {
            let group = spread(program, &users, &mut is_open, image);
            let touched: BTreeSet<usize> = group.keys().flat_map(|buffer| &users[buffer.index()]).copied().collect();
            let before = Vec::from_iter(touched.iter().map(|&at| &program.kernels[at].primitive));
            let after = Vec::from_iter(before.iter().map(|primitive| rotated(primitive, &group)));
            let total =
                |primitives: Vec<&Primitive>| primitives.into_iter().filter_map(|own| costs.cost(own)).sum::<f64>();
            if total(after.iter().collect()) < total(before) {
                touched.into_iter().zip(after).for_each(|(at, primitive)| program.kernels[at].primitive = primitive);
            }
        }
    }
}

pub(super) fn views(primitive: &Primitive) -> impl Iterator<Item = &View> {
    primitive.reads().into_iter().chain(primitive.writes())
}

/// The tensors that a primitive would have channels-last.
fn images(primitive: &Primitive) -> Vec<View> {
    match primitive {
        Primitive::Contraction(contraction) if matches!(contraction.form, Form::Convolution(_)) => {}
        Primitive::Window(_) => {}
        _ => return Vec::new(),
    }
    views(primitive).cloned().collect()
}

/// The temporaries that should change with an image, and how. They are open no more.
fn spread(
    program: &Program,
    users: &[BTreeSet<usize>],
    is_open: &mut [bool],
    image: View,
) -> BTreeMap<BufferId, Rotation> {
    let (mut group, mut wishes) = (BTreeMap::new(), vec![(image, CHANNEL_AXIS)]);
    while let Some((view, axis)) = wishes.pop() {
        let (buffer, rotation) = (view.buffer, Rotation { size: view.dims[axis], stride: view.strides[axis] });
        if rotation.size == 1 || rotation.stride <= 1 || !std::mem::take(&mut is_open[buffer.index()]) {
            continue;
        }
        let users = || users[buffer.index()].iter().map(|&at| &program.kernels[at].primitive);
        let own_views = |primitive| views(primitive).filter(move |view| view.buffer == buffer);
        let fits = |primitive| {
            takes_any_strides(primitive, buffer) && own_views(primitive).all(|view| rotation.apply(view).is_some())
        };
        if !program.buffer(buffer).len.is_multiple_of(rotation.size * rotation.stride) || !users().all(fits) {
            continue;
        }
        group.insert(buffer, rotation);
        for primitive in users() {
            let innermost =
                own_views(primitive).find_map(|view| view.strides.iter().position(|&s| s == rotation.stride));
            match (primitive, innermost) {
                (Primitive::Loop(_), Some(axis)) => {
                    let whole = views(primitive).filter(|view| view.distinct() == view.volume());
                    wishes.extend(whole.map(|view| (view.clone(), axis)));
                }
                _ => wishes.extend(images(primitive).into_iter().map(|image| (image, CHANNEL_AXIS))),
            }
        }
    }
    group
}

pub(super) fn takes_any_strides(primitive: &Primitive, buffer: BufferId) -> bool {
    match primitive {
        Primitive::Loop(kernel) => kernel.body.ops.iter().all(|op| match op {
            Op::LoadBlock(..) => false,
            // Its offsets have the strides in them.
            Op::Gather { view, .. } => view.buffer != buffer,
            _ => true,
        }),
        Primitive::Contraction(contraction) => matches!(contraction.form, Form::Matmul | Form::Convolution(_)),
        Primitive::Window(_) => true,
        _ => false,
    }
}

fn rotated(primitive: &Primitive, group: &BTreeMap<BufferId, Rotation>) -> Primitive {
    let mut primitive = primitive.clone();
    for view in primitive.views_mut() {
        if let Some(moved) = group.get(&view.buffer).and_then(|rotation| rotation.apply(view)) {
            *view = moved;
        }
    }
    primitive
}

/// Makes the axis of a buffer that has this size and stride its innermost, and keeps the order of the others.
#[derive(Clone, Copy)]
struct Rotation {
    size: usize,
    stride: usize,
}

impl Rotation {
    /// The same elements afterwards, unless the view steps across the boundaries of that axis.
    fn apply(self, view: &View) -> Option<View> {
        // A distance has three digits: within the axis's stride, along the axis, and beyond it.
        let digits = |distance: usize| {
            [distance % self.stride, distance / self.stride % self.size, distance / (self.stride * self.size)]
        };
        let moved = |distance: usize| {
            let [inner, own, outer] = digits(distance);
            own + self.size * (inner + self.stride * outer)
        };
        let greatest = |digit: usize| {
            digits(view.offset)[digit]
                + view.axes().map(|(size, stride)| (size - 1) * digits(stride)[digit]).sum::<usize>()
        };
        let strides = view.strides.iter().copied().map(moved).collect();
        (greatest(0) < self.stride && greatest(1) < self.size).then(|| View {
            offset: moved(view.offset),
            strides,
            ..view.clone()
        })
    }
}
