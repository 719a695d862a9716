//! An open GPU, and the kernels that are loaded on it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ferrodnn_ir::{Backend, CompileOptions, CostModel, Declined, Device, Executable, Family, Outline, Program, Stream};

use super::binary::{Binary, Key};
use super::buffer::DeviceBuffer;
use super::cache::Cache;
use super::capture;
use super::compiler::Compiler;
use super::driver::{Context, Event};
use super::executable::LoadedPlan;
use super::launches::Loaded;
use crate::error::{Error, Result};
use crate::kernel::{KernelLaunch, Source};
use crate::parallel;
use crate::plan::{self, KernelPlan, Plan, Preferences};
use crate::precedents::Precedents;
use crate::target::{Target, Vendor};

type Kernels = HashMap<Source, Arc<Loaded>>;

/// One GPU. Clones share their loaded kernels.
#[derive(Clone)]
pub struct Gpu {
    context: Arc<Context>,
    name: String,
    /// The card as it is, which kernels are compiled for.
    card: Target,
    /// The card as the planner sees it.
    target: Target,
    cache: Option<Arc<Cache>>,
    loaded: Arc<Mutex<HashMap<Key, Weak<Loaded>>>>,
}

impl Gpu {
    /// Opens a vendor's GPU with this number. `FERRODNN_MAX_CAPABILITY` acts as [`limited_to`](Self::limited_to).
    pub fn open(vendor: Vendor, ordinal: usize) -> Result<Self> {
        let context = Arc::new(Context::new(vendor, ordinal)?);
        let (name, card) = (context.name()?, context.target()?);
        let cache = Cache::from_environment().map(Arc::new);
        let gpu = Self { context, name, card, target: card, cache, loaded: Arc::default() };
        match std::env::var("FERRODNN_MAX_CAPABILITY").unwrap_or_default().trim() {
            "" => Ok(gpu),
            text => text.parse().map(|capability| gpu.limited_to(capability)).map_err(|_| {
                Error::InvalidArgument(format!("FERRODNN_MAX_CAPABILITY is {text:?}, not a number such as 80"))
            }),
        }
    }

    /// The same GPU with the kernels of an older one of NVIDIA's: 80 leaves out Hopper's, and 0 the tensor cores too.
    pub fn limited_to(&self, capability: usize) -> Self {
        Self { target: self.card.limited_to(capability), ..self.clone() }
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What kernels are chosen by.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Checks that there is a compiler for it.
    pub fn find_compiler(&self) -> Result<()> {
        Compiler::get(self.card.vendor()).map(drop)
    }

    /// New memory, filled with zeros.
    pub fn zeros(&self, bytes: usize) -> Result<DeviceBuffer> {
        DeviceBuffer::zeros(&self.context, bytes)
    }

    /// A new event, on no stream yet.
    pub fn event(&self) -> Result<Event> {
        Event::new(&self.context)
    }

    /// If a stream is being captured into a graph, keeps a resource alive for as long as that graph.
    ///
    /// # Safety
    /// The stream must be null or one of this GPU.
    pub unsafe fn share_with_capture(&self, stream: Stream, resource: &Arc<impl Any + Send + Sync>) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { capture::share(&self.context.enter()?, stream, resource) }.map(drop)
    }

    /// Waits for the work on every stream.
    pub fn synchronize(&self) -> Result<()> {
        self.context.enter()?.synchronize()
    }

    fn executable(
        &self,
        plan: Plan,
        kernels: &Kernels,
        options: &CompileOptions,
    ) -> Result<Box<dyn Executable>, Declined> {
        let of_step =
            |step: &Arc<KernelPlan>| step.launches.iter().map(|launch| kernels[&launch.source].clone()).collect();
        let kernels = plan.steps.iter().map(of_step).collect();
        Ok(Box::new(LoadedPlan::new(self.context.clone(), self.card, plan, kernels, !options.forbid_replay)?))
    }

    /// Adds the kernels of some steps. Those that are not loaded, saved or cached are compiled in parallel.
    fn load_missing<'a>(
        &self,
        steps: impl Iterator<Item = &'a KernelPlan>,
        kernels: &mut Kernels,
        options: &CompileOptions,
    ) -> Result<(), Declined> {
        let missing = steps.flat_map(|step| &step.launches).filter(|launch| !kernels.contains_key(&launch.source));
        let distinct = Vec::from_iter(missing.map(|launch| (&launch.source, launch)).collect::<HashMap<_, _>>());
        if distinct.is_empty() {
            return Ok(());
        }
        let saved = &Binary::restore(options.saved);
        let load = |(source, launch): (&Source, _)| {
            self.load(Key::new(source, &self.card), launch, saved).map(|kernel| (source.clone(), kernel))
        };
        let loaded: Result<Vec<_>> = parallel::map(distinct, usize::MAX, load).into_iter().collect();
        kernels.extend(loaded.map_err(|error| Declined(error.to_string()))?);
        Ok(())
    }

    fn load(&self, key: Key, launch: &KernelLaunch, saved: &[Binary]) -> Result<Arc<Loaded>> {
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kernel) = loaded().get(&key).and_then(Weak::upgrade) {
            return Ok(kernel);
        }
        let load = |image: Vec<u8>| {
            let function = self.context.load(&image, &launch.source.name, launch.grid.shared_bytes)?;
            Ok::<_, Error>(Arc::new(Loaded { function, binary: Binary { key, image } }))
        };
        // A saved binary may come from a compiler that is too new for this driver.
        let restored = saved.iter().find(|binary| binary.key == key).and_then(|binary| load(binary.image.clone()).ok());
        let kernel = restored.map_or_else(|| load(self.image(key, &launch.source)?), Ok)?;
        let mut loaded = loaded();
        loaded.retain(|_, kernel| kernel.strong_count() > 0);
        loaded.insert(key, Arc::downgrade(&kernel));
        Ok(kernel)
    }

    /// From the cache, or else from the compiler.
    fn image(&self, key: Key, source: &Source) -> Result<Vec<u8>> {
        let Some(cache) = &self.cache else { return source.compile(&self.card) };
        // hipRTC gives the same version in every release, so the driver's tells those apart.
        let ([major, minor], driver) = (Compiler::get(self.card.vendor())?.version, self.context.driver_version()?);
        cache.get_or_insert(&format!("{key}-{major}.{minor}-{driver}"), || source.compile(&self.card))
    }
}

impl Device for Gpu {
    fn compile(&self, program: &Program, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        capture::free_released();
        let (plan, mut kernels) =
            (Plan::after(options.passes, program, self.target, preferences(options))?, Kernels::new());
        self.load_missing(plan.steps.iter().map(|step| &**step), &mut kernels, options)?;
        self.executable(plan, &kernels, options)
    }

    fn backend(&self) -> Option<&dyn Backend> {
        Some(self)
    }
}

impl Backend for Gpu {
    fn costs<'a>(&'a self, program: &Program, options: &'a CompileOptions) -> Box<dyn CostModel + 'a> {
        Box::new(plan::costs(program, self.target, &preferences(options)))
    }

    fn family(&self, examples: &[Outline], options: &CompileOptions) -> Result<Box<dyn Family>, Declined> {
        let (precedents, mut kernels) = (Precedents::new(examples, self.target, preferences(options)), Kernels::new());
        self.load_missing(precedents.steps(), &mut kernels, options)?;
        Ok(Box::new(Members { gpu: self.clone(), precedents, kernels }))
    }
}

struct Members {
    gpu: Gpu,
    precedents: Precedents,
    kernels: Kernels,
}

impl Family for Members {
    fn member(&mut self, outline: Outline, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        let plan = self.precedents.plan(outline)?;
        self.gpu.load_missing(plan.steps.iter().map(|step| &**step), &mut self.kernels, options)?;
        self.gpu.executable(plan, &self.kernels, options)
    }
}

fn preferences(options: &CompileOptions) -> Preferences {
    Preferences {
        variants: options.variants.clone(),
        scratch_limit: options.workspace_limit,
        tf32: options.tf32,
        allow_unordered_sums: options.allow_unordered_sums,
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gpu").field("name", &self.name).field("target", &self.target).finish_non_exhaustive()
    }
}
