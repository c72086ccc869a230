//! Turns planned sessions into sessions to send, by generating their text, token ids, images and tool definitions.

mod fields;
mod mid_session;
mod prompts;
mod renderer;

use std::sync::Arc;

use record::Shortening;
use session::{Graph, RequestFields, Session, Step};

use self::fields::FieldCache;
pub use self::prompts::joined;
pub use self::renderer::Renderer;
use crate::plan::{Plan, PlannedSession, Tools};
use crate::{PromptSizer, StageSettings, Workload};

/// The warm-up requests of sessions that start in the middle count from here, clear of any other warm-up's.
const FIRST_CONTEXT_WARMUP_INDEX: u64 = 1_000_000_000;

impl Workload {
    /// This shard's sessions, in the order in which they are due. Each is generated when it is asked for.
    pub fn stream(&self, settings: StageSettings) -> impl Iterator<Item = Session> + Send + use<> {
        let (mut renderer, shard) = (Renderer::new(self, &settings), settings.shard);
        let owned = Plan::new(self, settings).filter(move |planned| shard.owns(planned.ordinal));
        owned.map(move |planned| match (renderer.steps(&planned), planned.skipped) {
            (steps, 0) => session(&planned, steps),
            (steps, skipped) => session(&planned, mid_session::remaining_steps(steps, skipped)),
        })
    }

    /// The requests that warm the contexts of this shard's sessions that start in the middle.
    pub fn context_warmups(&self, settings: StageSettings) -> impl Iterator<Item = Session> + Send + use<> {
        let (mut renderer, shard) = (Renderer::new(self, &settings), settings.shard);
        let count = settings.mid_sessions as usize;
        let first = Plan::new(self, settings).take(count).filter(move |planned| shard.owns(planned.ordinal));
        let warmups = first.map(move |planned| Session {
            first_index: FIRST_CONTEXT_WARMUP_INDEX + planned.first_index,
            due: None,
            ..session(&planned, mid_session::warmup_steps(&renderer.steps(&planned), planned.skipped))
        });
        warmups.filter(|session| !session.steps.is_empty())
    }

    /// An example of each kind of body fields that its requests have.
    pub fn request_fields(&self) -> Vec<Arc<RequestFields>> {
        let mut cache = FieldCache::new(PromptSizer::default(), 0);
        let mut examples = Vec::new();
        for class in &self.classes {
            for (fields, tools) in &class.facts.field_examples {
                examples.extend(cache.get(fields.as_ref(), tools.clone().map(Tools::Supplied).as_ref()));
            }
            let tokens = class.spec.agent.tool_tokens.max(class.facts.tool_tokens);
            examples.extend(cache.get(None, (tokens > 0).then_some(&Tools::Synthetic(tokens))));
        }
        examples
    }
}

fn session(planned: &PlannedSession, steps: Vec<Step>) -> Session {
    Session {
        ordinal: planned.ordinal,
        key: (planned.skipped > 0).then_some(planned.ordinal),
        first_index: planned.first_index,
        due: planned.due,
        class: planned.class.clone(),
        adapter: planned.adapter.clone(),
        source: planned.source.clone(),
        shortening: Shortening {
            skipped_turns: planned.skipped as u32,
            dropped_turns: (planned.whole_turns - planned.turns.len()) as u32,
            token_share: planned.token_share,
        },
        steps: Graph::new(steps).expect("a row's turns wait only for earlier ones"),
    }
}
