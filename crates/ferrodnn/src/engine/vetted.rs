//! An engine that must pass a known-answer test on a card before it builds a plan there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrodnn_graph::{Context as _, error};

use super::{BuildOptions, Engine, EngineDetails, Identity, Provider, Restored, Runner};
use crate::plan::constants::SavedConstant;
use crate::{Handle, Result, ValidGraph, known_answers};

pub(crate) struct Vetted(pub Arc<dyn Provider>);

/// For each model of card that this process has tested, what it got wrong, if anything.
fn verdicts() -> MutexGuard<'static, BTreeMap<String, Option<String>>> {
    static VERDICTS: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());
    VERDICTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn uphold(model: &str, verdict: Option<&String>) -> Result<()> {
    verdict.map_or(Ok(()), |fault| Err(error!(Unsupported, "it fails its known-answer test on {model}: {fault}")))
}

impl Vetted {
    /// A test that cannot finish, as when memory is full, gives no verdict and is run again.
    fn vet(&self, handle: &Handle) -> Result<()> {
        handle.0.hardware.check_ready()?;
        let (model, mut verdicts) = (handle.model(), verdicts());
        if !verdicts.contains_key(&model) {
            let fault = known_answers::first_fault(&Engine::new(handle, &self.0)).at(|| "in its known-answer test")?;
            verdicts.insert(model.clone(), fault);
        }
        uphold(&model, verdicts[&model].as_ref())
    }
}

impl Provider for Vetted {
    fn identity(&self) -> &Identity {
        self.0.identity()
    }

    /// It runs no kernel, so a program that only uses other engines neither waits for ours nor depends on them.
    fn accept(&self, handle: &Handle, graph: &ValidGraph) -> Result<()> {
        handle.0.hardware.check_ready()?;
        let model = handle.model();
        uphold(&model, verdicts().get(&model).and_then(Option::as_ref))?;
        self.0.accept(handle, graph)
    }

    fn details(&self, graph: &ValidGraph) -> Result<EngineDetails> {
        self.0.details(graph)
    }

    fn workspace_size(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<usize> {
        self.vet(handle).and_then(|()| self.0.workspace_size(handle, graph, options))
    }

    fn compile(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<Box<dyn Runner>> {
        self.vet(handle).and_then(|()| self.0.compile(handle, graph, options))
    }

    fn restore(&self, handle: &Handle, saved: &[u8], constants: &[SavedConstant]) -> Result<Restored> {
        self.vet(handle).and_then(|()| self.0.restore(handle, saved, constants))
    }
}

#[cfg(test)]
mod tests {
    use ferrodnn_ir::{CompileOptions, Declined, Executable, Interpreter, Primitive, Program};

    use super::*;
    use crate::engine::Builtin;
    use crate::plugin::Plugins;
    use crate::{DataType, Device, Graph};

    /// Gets attention wrong, and nothing else.
    struct Flawed;

    impl ferrodnn_ir::Device for Flawed {
        fn compile(&self, program: &Program, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
            let mut kernels = program.kernels().to_vec();
            for kernel in &mut kernels {
                if let Primitive::Attention(attention) = &mut kernel.primitive {
                    attention.keys -= 1;
                }
            }
            Interpreter.compile(&program.with_kernels(kernels), options)
        }
    }

    #[test]
    fn an_engine_that_gives_a_wrong_answer_declines_every_graph_with_the_reason() {
        let handle = Handle::with_plugins(Device::Cpu, &Plugins::default()).unwrap();
        assert_eq!(known_answers::first_fault(&handle.engine("cpu").unwrap()), Ok(None));

        let mut graph = Graph::new(DataType::Float);
        let x = graph.input("x", [4]);
        let y = graph.compute(x + x);
        graph.output(y);
        let (graph, engine) = (graph.validate().unwrap(), Vetted(Arc::new(Builtin::reference(Arc::new(Flawed)))));
        assert_eq!(engine.accept(&handle, &graph), Ok(()));
        let refusal = engine.compile(&handle, &graph, &BuildOptions::default()).map(drop).unwrap_err();
        assert!(refusal.to_string().contains("the error of attention in half"), "{refusal}");
        assert_eq!(engine.accept(&handle, &graph), Err(refusal));
    }
}
