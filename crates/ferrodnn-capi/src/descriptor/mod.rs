//! `hipdnnBackendDescriptor_t`: the functions that take any descriptor, and one module for each kind.

mod config;
mod engine;
mod given;
mod graph;
mod heuristic;
mod knob;
mod operation;
mod plan;
mod profiling;
mod staged;
mod variant_pack;
mod wanted;

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use ferrodnn::{Error, Result};
use ferrodnn_graph::abi::{kind, status};
use ferrodnn_graph::error;
use given::Given;
pub use graph::{GraphDraft, graph_in};
pub use plan::{PlanDraft, restored_plan};
use staged::{Draft, Staged};
use wanted::Wanted;

use crate::buffer::{Out, put};
use crate::status::{Status, report, required};

/// What a `hipdnnBackendDescriptor_t` points to. Whatever it has passed on to others is shared, and outlives it.
pub struct Descriptor(Box<dyn Object>);

/// One kind of descriptor.
trait Object: Any + Send + Sync {
    fn set(&self, attribute: i32, given: Given) -> Result<()>;
    fn finalize(&self) -> Result<()>;
    fn get(&self, attribute: i32, wanted: Wanted) -> Result<()>;
}

impl Descriptor {
    fn new(object: impl Object) -> Box<Self> {
        Box::new(Self(Box::new(object)))
    }

    fn empty<D: Draft + Default>() -> Box<Self> {
        Self::new(Staged::editable(D::default()))
    }

    /// A new reference to something that is finalized.
    fn sharing<D: Draft + Default>(finalized: &Arc<D::Final>) -> Box<Self> {
        Self::new(Staged::<D>::sharing(finalized.clone()))
    }

    fn downcast<T: Object>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub fn staged<D: Draft>(&self) -> Result<&Staged<D>> {
        self.downcast().ok_or_else(|| error!(Invalid, "expected {} descriptor", D::NAME))
    }

    pub fn finalized<D: Draft>(&self) -> Result<&Arc<D::Final>> {
        let unfinalized = || error!(Backend(status::BAD_PARAM_NOT_FINALIZED), "{} is not finalized", D::NAME);
        self.staged::<D>()?.finalized().ok_or_else(unfinalized)
    }
}

fn no_such_attribute(attribute: i32) -> Error {
    error!(Unsupported, "this descriptor has no attribute {attribute}, or not for this direction")
}

/// What must have been set before finalizing.
fn present<T: Clone>(value: &Option<T>, what: &str) -> Result<T> {
    value.clone().ok_or_else(|| error!(NotSet, "{what} is not set"))
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnBackendCreateDescriptor(kind: i32, descriptor: Out<Box<Descriptor>>) -> Status {
    let create = || {
        Ok(match kind {
            kind::BACKEND_VARIANT_PACK_DESCRIPTOR => Descriptor::empty::<variant_pack::VariantPack>(),
            kind::BACKEND_OPERATIONGRAPH_DESCRIPTOR => Descriptor::empty::<GraphDraft>(),
            kind::BACKEND_ENGINEHEUR_DESCRIPTOR => Descriptor::empty::<heuristic::HeuristicDraft>(),
            kind::BACKEND_ENGINE_DESCRIPTOR => Descriptor::empty::<engine::EngineDraft>(),
            kind::BACKEND_ENGINECFG_DESCRIPTOR => Descriptor::empty::<config::ConfigDraft>(),
            kind::BACKEND_EXECUTION_PLAN_DESCRIPTOR => Descriptor::empty::<PlanDraft>(),
            kind::BACKEND_KNOB_INFO_DESCRIPTOR => Descriptor::empty::<knob::InfoDraft>(),
            kind::BACKEND_KNOB_CHOICE_DESCRIPTOR => Descriptor::empty::<knob::ChoiceDraft>(),
            kind::BACKEND_PROFILING_CONTROL_EXT => Descriptor::new(profiling::Control::default()),
            tensor_or_operation => Descriptor::new(operation::Declared::new(tensor_or_operation)?),
        })
    };
    report(|| put(descriptor, "descriptor", create))
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnBackendDestroyDescriptor(descriptor: Option<Box<Descriptor>>) -> Status {
    report(|| required(descriptor, "descriptor").map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendSetAttribute(
    descriptor: Option<&Descriptor>,
    attribute: i32,
    tag: i32,
    count: i64,
    elements: *const c_void,
) -> Status {
    // SAFETY: the buffer is null, or has this many elements with this tag.
    report(|| required(descriptor, "descriptor")?.0.set(attribute, unsafe { Given::new(tag, count, elements) }))
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnBackendFinalize(descriptor: Option<&Descriptor>) -> Status {
    report(|| required(descriptor, "descriptor")?.0.finalize())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetAttribute(
    descriptor: Option<&Descriptor>,
    attribute: i32,
    tag: i32,
    capacity: i64,
    count: Out<i64>,
    elements: *mut c_void,
) -> Status {
    // SAFETY: the buffer is null, or has room for this many elements with this tag.
    let wanted = unsafe { Wanted::new(tag, capacity, count, elements) };
    report(|| required(descriptor, "descriptor")?.0.get(attribute, wanted))
}
