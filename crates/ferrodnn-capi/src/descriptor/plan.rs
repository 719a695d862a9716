//! The execution plan descriptor, and executing one.

use std::sync::Arc;

use ferrodnn::{Launch, Plan, Result};
use ferrodnn_graph::abi::{attribute, tag};
use ferrodnn_graph::{ensure, error};

use super::config::{ConfigDraft, FinalConfig};
use super::variant_pack::VariantPack;
use super::{Descriptor, Draft, Given, Wanted, no_such_attribute, present};
use crate::handle::Handle;
use crate::status::{Status, report, required};

#[derive(Default)]
pub struct PlanDraft {
    config: Option<Arc<FinalConfig>>,
}

pub struct FinalPlan {
    /// A restored plan has none.
    config: Option<Arc<FinalConfig>>,
    pub plan: Arc<Plan>,
}

pub fn restored_plan(plan: Plan) -> Box<Descriptor> {
    Descriptor::sharing::<PlanDraft>(&Arc::new(FinalPlan { config: None, plan: Arc::new(plan) }))
}

impl Draft for PlanDraft {
    type Final = FinalPlan;
    const NAME: &str = "a plan";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::EXECUTION_PLAN_ENGINE_CONFIG => self.config = Some(given.finalized::<ConfigDraft>()?),
            attribute::EXECUTION_PLAN_HANDLE => _ = given.handle()?,
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<FinalPlan> {
        Ok(FinalPlan { plan: present(&self.config, "the engine config")?.plan()?, config: self.config.clone() })
    }

    fn get(FinalPlan { config, plan }: &FinalPlan, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::EXECUTION_PLAN_ENGINE_CONFIG => {
                let config = required(config.as_ref(), "the config of a restored plan")?;
                wanted.strict(tag::BACKEND_DESCRIPTOR, Descriptor::sharing::<ConfigDraft>(config))
            }
            attribute::EXECUTION_PLAN_WORKSPACE_SIZE => wanted.strict(tag::INT64, plan.workspace_size() as i64),
            attribute::EXECUTION_PLAN_TENSOR_UIDS_EXT => {
                wanted.whole(plan.tensor_uids().len())?.list(tag::INT64, plan.tensor_uids())
            }
            attribute::EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT => wanted.list(tag::INT64, &[plan.engine().id()]),
            attribute::EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT => {
                wanted.list(tag::BOOLEAN, &[plan.is_override_shape_enabled()])
            }
            _ => Err(no_such_attribute(attribute)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendExecute(
    handle: Option<&Handle>,
    plan: Option<&Descriptor>,
    pack: Option<&Descriptor>,
) -> Status {
    report(|| {
        let (handle, plan, pack) =
            (required(handle, "handle")?, required(plan, "plan")?, required(pack, "variantPack")?);
        let both = plan.staged::<PlanDraft>()?.finalized().zip(pack.staged::<VariantPack>()?.finalized());
        let (plan, pack) = both.ok_or_else(|| error!(Invalid, "the plan and the variant pack must be finalized"))?;
        let (plan, device) = (&plan.plan, handle.inner.device());
        let home = plan.engine().handle().device();
        ensure!(home == device, "the plan is for {home}, and the handle for {device}");
        let overrides = pack.overrides(plan)?;
        let launch = Launch::new(pack.workspace()).stream(handle.stream()).overrides(&overrides);
        // SAFETY: the caller has put the addresses of whole tensors, and of the workspace, in the pack.
        unsafe { plan.execute_raw(pack.addresses(), &launch) }
    })
}
