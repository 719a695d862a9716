//! Which engines accept a graph, and in which order to try them.

use ferrodnn_graph::{ensure, error};

use crate::device::variable;
use crate::engine::{Builtin, id_of, parse_id};
use crate::{BuildOptions, Engine, Error, ErrorKind, Handle, Plan, Result, VERSION, ValidGraph};

/// The order of a stored tuning, if there is one.
const TUNED: &str = "SelectionHeuristic::Config";
/// The order of [`Handle::engines`], or of `HIPDNN_HEUR_FALLBACK_ENGINE_ORDER`.
const STATIC: &str = "SelectionHeuristic::StaticOrdering";

/// What a handle's engines make of a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ranking {
    /// Those that accept it, the best first.
    pub engines: Vec<Engine>,
    /// The others, each with its reason.
    pub declined: Vec<(Engine, Error)>,
}

/// A way to order engines. Of a list of policies, the first that has an opinion decides.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The FNV-1a hash of its name.
    pub id: i64,
    /// Its name.
    pub name: String,
    /// The name of the plugin that it comes from, or `ferrodnn`.
    pub plugin_name: String,
    /// The version of that.
    pub plugin_version: String,
    /// The version of hipDNN's heuristic API that it was written for.
    pub api_version: String,
}

/// The ids of the policies to try: those of `HIPDNN_HEUR_POLICY_ORDER`, else those given, else the two built in.
pub fn default_policy_order(given: Option<&[i64]>) -> Vec<i64> {
    let given = || given.map_or_else(|| [TUNED, STATIC].map(id_of).into(), Vec::from);
    ids_in("HIPDNN_HEUR_POLICY_ORDER").unwrap_or_else(given)
}

fn ids_in(name: &str) -> Option<Vec<i64>> {
    variable(name).map(|list| list.split(',').map(parse_id).collect())
}

impl Handle {
    /// The two policies that are built in, and those of heuristic plugins.
    pub fn policies(&self) -> Vec<Policy> {
        let built_in = [TUNED, STATIC].map(|name| Policy {
            id: id_of(name),
            name: name.into(),
            plugin_name: "ferrodnn".into(),
            plugin_version: VERSION.into(),
            api_version: "0.0.1".into(),
        });
        built_in.into_iter().chain(self.0.plugins.policies()).collect()
    }

    /// Asks every engine about a graph. The graph's preferred engine comes first if it accepts.
    pub fn rank(&self, graph: &ValidGraph) -> Result<Ranking> {
        let mut ranking = self.rank_by(graph, &default_policy_order(None))?;
        ranking.engines.sort_by_key(|engine| Some(engine.id()) != graph.preferred_engine_id);
        Ok(ranking)
    }

    /// Ranks by the first of these [policies](Self::policies) that has an opinion.
    pub fn rank_by(&self, graph: &ValidGraph, policies: &[i64]) -> Result<Ranking> {
        let Ranking { engines, mut declined } = self.applicable(graph);
        if engines.is_empty() {
            return Ok(Ranking { engines, declined });
        }
        let candidates: Vec<_> = engines.iter().map(Engine::id).collect();
        let order = policies.iter().find_map(|&policy| self.order_by(policy, graph, &candidates));
        let order = order.ok_or_else(|| error!(Unsupported, "none of the policies {policies:?} ranks the engines"))?;
        let (mut engines, left_out): (Vec<_>, _) = engines.into_iter().partition(|engine| order.contains(&engine.id()));
        engines.sort_by_key(|engine| order.iter().position(|&id| id == engine.id()));
        declined.extend(left_out.into_iter().map(|engine| (engine, error!(Unsupported, "the policy leaves it out"))));
        Ok(Ranking { engines, declined })
    }

    /// The engines that accept a graph, in the order of [`engines`](Self::engines).
    pub fn applicable(&self, graph: &ValidGraph) -> Ranking {
        let mut ranking = Ranking { engines: Vec::new(), declined: Vec::new() };
        for engine in self.engines() {
            match engine.provider.accept(self, graph) {
                Ok(()) => ranking.engines.push(engine),
                Err(reason) => ranking.declined.push((engine, reason)),
            }
        }
        ranking
    }

    fn order_by(&self, policy: i64, graph: &ValidGraph, candidates: &[i64]) -> Option<Vec<i64>> {
        if policy == id_of(TUNED) {
            Some([&self.stored_tuning(graph)?.engines, candidates].concat())
        } else if policy == id_of(STATIC) {
            Some(ids_in("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER").unwrap_or_else(|| candidates.to_vec()))
        } else {
            self.0.plugins.order_by(policy, self, graph, candidates)
        }
    }
}

impl Ranking {
    /// Checks that some engine accepts the graph. The error has the reason of each.
    pub fn check_support(&self) -> Result<()> {
        let reasons: Vec<_> = self.declined.iter().map(|(engine, why)| format!("{}: {why}", engine.name())).collect();
        ensure!(!self.engines.is_empty(), Unsupported, "no engine runs the graph ({})", reasons.join("; "));
        Ok(())
    }

    pub(crate) fn build_first(mut self, graph: &ValidGraph, options: &BuildOptions) -> Result<Plan> {
        let mut has_fallen_back = false;
        for engine in std::mem::take(&mut self.engines) {
            if options.deselected.iter().any(|name| engine.is_called(name)) {
                self.declined.push((engine, error!(Unsupported, "it is deselected")));
                continue;
            }
            // The interpreter is too slow to stand in, unasked, for an engine that missed a limit.
            if has_fallen_back && engine.name() == Builtin::REFERENCE {
                continue;
            }
            match engine.build(graph, options) {
                Ok(plan) => return Ok(plan.passing_over(self.declined)),
                Err(reason) if matches!(reason.kind(), ErrorKind::Unsupported | ErrorKind::Plugin) => {
                    has_fallen_back |= engine.is_built_in();
                    self.declined.push((engine, reason));
                }
                Err(error) => return Err(error),
            }
        }
        Err(self.check_support().expect_err("no engine is left"))
    }
}
