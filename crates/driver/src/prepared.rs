//! Turns the steps of a session into requests that are ready to be written.

use std::sync::{Arc, Mutex, PoisonError};

use protocol::{EncodedFields, EncodedPrompt, Reply, Request, Rope};
use record::{ChunkKind, Nanos, Planned, ToolCalls};
use session::{Clip, History, Payload, Progress, ReadyStep, Session, Step};

use crate::backoff::Backoff;
use crate::config::{StageConfig, Target};
use crate::field_cache::FieldCache;
use crate::replicas::replica_of;
use crate::upstream::RequestIds;

/// Text is taken to hold at most one token for this many bytes.
const MIN_BYTES_PER_TOKEN: usize = 2;
/// A guess, on the high side, at the tokens of a body that nothing has counted.
const BYTES_PER_TOKEN: usize = 3;
/// About what a chat template puts around a call's name and arguments.
const CALL_SYNTAX_TOKENS: u32 = 20;

/// One of a closed loop's streams.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stream {
    pub index: u32,
    /// Decides how long it waits after a failure.
    pub backoff: Backoff,
}

/// A request with its bytes and its due time.
#[derive(Default)]
pub(crate) struct PreparedRequest {
    pub plan: Planned,
    /// From the session's start until the scheduler starts the session, and then from the run's origin.
    pub due: Nanos,
    /// How long it waited for a `--max-in-flight` slot.
    pub slot_wait: Nanos,
    /// Its stream, in a closed loop.
    pub stream: Stream,
    /// What it takes from a quota: its prompt and the cap on its reply.
    pub quota_tokens: u64,
    /// Only if the stage keeps prompts.
    pub prompt_text: Option<String>,
    /// What is said in its recording, if that is known.
    pub reference_text: Option<Arc<str>>,
    pub input_tokens_exact: bool,
    pub cancel_after_chunks: Option<u32>,
    /// How many vectors or scores the reply must hold.
    pub expected_results: Option<u32>,
    pub id: String,
    /// Both are emptied once the request cannot have to be sent again.
    pub head: Vec<u8>,
    pub body: Rope,
    /// About how much memory its own messages take.
    pub payload_bytes: usize,
    /// Kept if a later step extends this one.
    pub prompt: Option<EncodedPrompt>,
    /// A later step also carries its reply.
    pub has_live_continuation: bool,
    /// `None` for a request that stands alone.
    pub session: Option<Arc<RunningSession>>,
}

/// What the steps of one session share. Some of them may run side by side.
pub(crate) struct RunningSession {
    /// What the session header carries.
    id: String,
    /// Those of each step.
    fields: Vec<Arc<EncodedFields>>,
    progress: Mutex<Progress<Context>>,
}

/// A step's prompt and reply, for the steps that extend it.
#[derive(Clone)]
pub(crate) struct Context {
    prompt: EncodedPrompt,
    /// The planned tokens of its prompts, plus the measured tokens of each answer.
    tokens: Option<u32>,
}

/// A session that has not started, with the requests that wait for no other.
#[derive(Default)]
pub(crate) struct PreparedSession {
    /// From the stage's start.
    pub due: Nanos,
    pub requests: Vec<PreparedRequest>,
    /// About how much memory its later steps take.
    later_bytes: usize,
}

/// What follows from the end of a request.
#[derive(Default)]
pub(crate) struct FollowUp {
    /// The steps that were waiting only for it.
    pub requests: Vec<PreparedRequest>,
    pub session_is_over: bool,
}

impl PreparedSession {
    /// `None` for a session without steps.
    pub fn new(stage: &StageConfig, session: Session, cache: &mut FieldCache) -> Option<Self> {
        let Session { ordinal, key, first_index, due, class, adapter, shortening, source, steps } = session;
        let plan = Planned {
            stage: stage.index,
            index: first_index,
            warmup: stage.warmup,
            // Stored records call a session a conversation, and a step a turn.
            conversation: ordinal,
            turns: steps.len() as u32,
            class,
            adapter,
            shortening,
            source,
            replica: replica_of(key.unwrap_or(ordinal), stage.upstreams.len() as u64),
            ..Planned::default()
        };
        let cache = match &plan.class {
            Some(class) if stage.classes.contains_key(class) => cache.of_class(class),
            _ => cache,
        };
        let fields: Vec<_> =
            steps.iter().map(|step| cache.get(stage.target(&plan).encoder, step.fields.as_ref())).collect();
        let later_bytes = later_bytes(&steps, &fields);
        let (progress, ready) = Progress::start(steps);
        let session = (plan.turns > 1 || key.is_some()).then(|| {
            // A warm-up numbers its sessions from 0 as well, but a key joins it to the measured load.
            let warmup = if stage.warmup && key.is_none() { "w" } else { "" };
            let id = format!("{}-{}-{warmup}s{}", stage.run_id, stage.index, key.unwrap_or(ordinal));
            Arc::new(RunningSession { id, fields: fields.clone(), progress: Mutex::new(progress) })
        });
        let prepare = |ready: ReadyStep<Context>| {
            let fields = &fields[ready.index];
            PreparedRequest::new(stage, &plan, ready, fields, session.clone())
        };
        // Thousands of sessions wait in the feed, and `collect` would leave each with room to spare.
        let mut requests = Vec::with_capacity(ready.len());
        requests.extend(ready.into_iter().map(prepare));
        (!requests.is_empty()).then(|| Self { due: due.unwrap_or_default(), requests, later_bytes })
    }

    pub fn bytes(&self) -> usize {
        self.requests.iter().map(PreparedRequest::bytes).sum::<usize>() + self.later_bytes
    }
}

/// The memory of the steps that wait for others. Fields that steps in a row share count once.
fn later_bytes(steps: &[Step], fields: &[Arc<EncodedFields>]) -> usize {
    let later = steps.iter().filter(|step| step.dependencies().next().is_some());
    let own_fields = fields.windows(2).filter(|pair| !Arc::ptr_eq(&pair[0], &pair[1]));
    later
        .map(|step| size_of::<Step>() + step.payload.bytes())
        .chain(own_fields.map(|pair| pair[1].bytes()))
        .sum()
}

impl PreparedRequest {
    /// `sibling` is the plan of any step of the same session.
    fn new(
        stage: &StageConfig,
        sibling: &Planned,
        ready: ReadyStep<Context>,
        fields: &EncodedFields,
        session: Option<Arc<RunningSession>>,
    ) -> Self {
        let ReadyStep { index, step, due, history, has_continuation, has_live_continuation } = ready;
        // Only messages can be joined into a conversation. Any other payload is sent alone.
        let is_messages = matches!(step.payload, Payload::Messages(_));
        let history = history.filter(|_| is_messages);
        let input_tokens_exact = step.input_tokens_exact && history.is_none();
        let live_history = history.is_some() && step.history == History::Live;
        let (mut prompt, carried_tokens, shared_tokens) = match (history, step.history) {
            (None, _) => (EncodedPrompt::default(), Some(0), step.shared_tokens),
            (Some(Context { prompt, tokens }), History::Live) => (prompt, tokens, tokens),
            (Some(Context { mut prompt, .. }), History::Kept { messages, tokens }) => {
                prompt.truncate(messages as usize);
                (prompt, tokens, step.shared_tokens)
            }
        };
        let input_tokens = carried_tokens.zip(step.input_tokens).map(|(old, new)| old.saturating_add(new));
        let mut waits_for: Vec<u32> = step.dependencies().map(|other| other as u32).collect();
        waits_for.sort_unstable();
        waits_for.dedup();
        let plan = Planned {
            index: sibling.index - u64::from(sibling.turn) + index as u64,
            turn: index as u32,
            input_tokens,
            output_tokens: step.output_tokens,
            shared_tokens,
            repeated: step.repeated,
            documents: step.payload.documents(),
            audio: step.payload.clip().map(|clip| clip.length),
            waits_for,
            extends: step.extends.map(|other| other as u32),
            pause: step.pause,
            pause_cut: step.pause_cut,
            agent: step.agent,
            live_history,
            ..sibling.clone()
        };

        let Target { model, encoder, upstream, .. } = stage.target(&plan);
        encoder.append(&mut prompt, &step.payload);
        let model = plan.adapter.as_deref().unwrap_or(model);
        let body = encoder.body(Request {
            model,
            prompt: &prompt,
            fields,
            max_tokens: step.output_tokens,
            is_in_session: session.is_some(),
        });
        let id =
            format!("{}-{}-{}{}", stage.run_id, plan.stage, if plan.warmup { "w" } else { "" }, plan.index);
        let ids = RequestIds { request: &id, session: session.as_ref().map(|session| &*session.id) };
        let cap = step.output_tokens.or(encoder.options.default_cap).unwrap_or(0);
        let clip = step.payload.clip();
        let guess = || clip.map_or((body.len() / BYTES_PER_TOKEN) as u64, Clip::estimate_tokens);
        let quota_tokens = input_tokens.map_or_else(guess, u64::from) + u64::from(cap);
        Self {
            reference_text: clip.and_then(|clip| clip.reference.clone()),
            quota_tokens,
            prompt_text: (stage.keep_prompts && !stage.warmup).then(|| step.payload.to_text()),
            head: upstream.request_head(ids, body.len()),
            body,
            payload_bytes: step.payload.bytes(),
            id,
            plan,
            due,
            slot_wait: Nanos::ZERO,
            stream: Stream::default(),
            input_tokens_exact,
            cancel_after_chunks: step.cancel_after_chunks,
            expected_results: encoder.expected_results(&step.payload, &prompt),
            prompt: (has_continuation && is_messages).then_some(prompt),
            has_live_continuation: has_live_continuation && is_messages,
            session,
        }
    }

    /// About how much memory it takes, beside the history that it shares.
    pub fn bytes(&self) -> usize {
        self.head.len()
            + self.body.list_bytes()
            + self.payload_bytes
            + self.prompt_text.as_ref().map_or(0, String::len)
    }

    pub fn free_bytes(&mut self) {
        (self.head, self.body) = Default::default();
    }

    pub fn ids(&self) -> RequestIds<'_> {
        RequestIds { request: &self.id, session: self.session.as_ref().map(|session| &*session.id) }
    }

    /// Tells its session that it ended at `ended`. `reply` is `None` unless it succeeded.
    pub fn follow_up(&mut self, stage: &StageConfig, reply: Option<&Reply>, ended: Nanos) -> FollowUp {
        let Some(session) = self.session.take() else {
            return FollowUp { requests: Vec::new(), session_is_over: true };
        };
        let history = self.prompt.take().zip(reply).map(|(mut prompt, reply)| {
            if self.has_live_continuation {
                stage.target(&self.plan).encoder.append_reply(&mut prompt, reply);
            }
            Context {
                prompt,
                tokens: self.plan.input_tokens.map(|input| input.saturating_add(answer_tokens(reply))),
            }
        });
        let mut progress = session.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let ready = if reply.is_some() {
            progress.succeed(self.plan.turn as usize, ended, history)
        } else {
            progress.fail();
            Vec::new()
        };
        let session_is_over = progress.is_over();
        drop(progress);
        let prepare = |ready: ReadyStep<Context>| {
            let fields = &session.fields[ready.index];
            Self {
                stream: self.stream,
                ..Self::new(stage, &self.plan, ready, fields, Some(Arc::clone(&session)))
            }
        };
        FollowUp { requests: ready.into_iter().map(prepare).collect(), session_is_over }
    }
}

/// The part of a reply that goes into the history. Reasoning does not.
fn answer_tokens(reply: &Reply) -> u32 {
    let reasoning_chunks =
        reply.chunks.iter().filter(|chunk| chunk.kind == ChunkKind::Reasoning).count() as u32;
    let output = reply.usage.output.unwrap_or(reply.chunks.len() as u32);
    let answer = output.saturating_sub(reply.usage.reasoning.unwrap_or(0).max(reasoning_chunks));
    // A tool parser may drop all that `ignore_eos` made the model write after its calls.
    let kept = |calls: ToolCalls| {
        let text = (reply.texts.answer.len() + reply.texts.tools.len()) / MIN_BYTES_PER_TOKEN;
        (text as u32).saturating_add(calls.count * CALL_SYNTAX_TOKENS)
    };
    reply.tool_calls.map_or(answer, |calls| answer.min(kept(calls)))
}

#[cfg(test)]
mod tests {
    use protocol::{Texts, Usage};
    use serde_json::Value;
    use session::Graph;

    use super::*;
    use crate::config::tests::stage_config;

    fn step(text: &str, extends: Option<usize>, after: &[usize]) -> Step {
        Step {
            extends,
            after: after.into(),
            input_tokens: Some(10),
            ..Step::new(Payload::text(text), Some(8))
        }
    }

    fn start(stage: &StageConfig, steps: Graph) -> PreparedRequest {
        let session = Session { steps, ..Session::single(40, step("", None, &[])) };
        PreparedSession::new(stage, session, &mut FieldCache::default()).unwrap().requests.remove(0)
    }

    /// A reply of seven tokens, of which three are reasoning.
    fn reply(answer: &str) -> Reply {
        let usage = Usage { output: Some(7), reasoning: Some(3), ..Usage::default() };
        Reply {
            usage,
            texts: Texts { reasoning: "hm".into(), answer: answer.into(), ..Texts::default() },
            ..Reply::default()
        }
    }

    fn contents(request: &PreparedRequest) -> Vec<String> {
        let body: Value = serde_json::from_slice(&request.body.to_vec()).unwrap();
        let messages = body["messages"].as_array().unwrap();
        messages.iter().map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_later_step_carries_the_real_answer_without_its_reasoning() {
        let stage = stage_config("127.0.0.1:1");
        let second = Step { pause: Nanos(5), ..step("b", None, &[]) };
        let mut first = start(&stage, Graph::chain([step("a", None, &[]), second]));
        let FollowUp { mut requests, session_is_over } =
            first.follow_up(&stage, Some(&reply("A")), Nanos(100));
        let second = &mut requests[0];
        assert!(!session_is_over && second.prompt.is_none());
        assert_eq!(contents(second), ["a", "A", "b"]);
        assert_eq!(
            (second.due, second.plan.index, second.plan.turn, &*second.id),
            (Nanos(105), 41, 1, "run-0-41")
        );
        assert_eq!((second.plan.shared_tokens, second.plan.input_tokens), (Some(10 + 4), Some(10 + 4 + 10)));
        assert!(second.follow_up(&stage, Some(&reply("B")), Nanos(200)).session_is_over);
    }

    #[test]
    fn tokens_that_a_parser_dropped_after_a_call_are_not_planned_as_history() {
        let called = |output| Reply {
            usage: Usage { output: Some(output), ..Usage::default() },
            texts: Texts { tools: "x".repeat(40), ..Texts::default() },
            tool_calls: Some(ToolCalls { count: 1, parsed: 1, first_whole: None }),
            ..Reply::default()
        };
        assert_eq!([29, 500].map(|output| answer_tokens(&called(output))), [29, 40 / 2 + 20]);
    }

    #[test]
    fn a_sub_agent_inherits_the_history_or_starts_empty() {
        let stage = stage_config("127.0.0.1:1");
        let steps = vec![
            step("a", None, &[]),
            step("b", Some(0), &[]),
            step("c", None, &[0]),
            step("d", Some(0), &[2]),
        ];
        let mut first = start(&stage, Graph::new(steps).unwrap());
        let mut forks = first.follow_up(&stage, Some(&reply("A")), Nanos(100)).requests;
        assert_eq!(forks.iter().map(contents).collect::<Vec<_>>(), [vec!["a", "A", "b"], vec!["c"]]);
        let join = forks[1].follow_up(&stage, Some(&reply("C")), Nanos(200)).requests.remove(0);
        assert_eq!((contents(&join), join.plan.index), (vec!["a".into(), "A".into(), "d".into()], 43));
        assert_eq!((&join.plan.waits_for[..], join.plan.extends), (&[0, 2][..], Some(0)));
    }

    #[test]
    fn a_kept_history_is_the_start_of_the_earlier_prompt_without_its_reply() {
        let stage = stage_config("127.0.0.1:1");
        let kept = |text, messages, tokens| Step {
            history: History::Kept { messages, tokens: Some(tokens) },
            shared_tokens: Some(3),
            ..step(text, None, &[])
        };
        let steps = [step("a", None, &[]), step("b", None, &[]), kept("c", 9, 24), kept("d", 2, 14)];
        let mut request = start(&stage, Graph::chain(steps));
        let mut next = |answer| {
            request = request.follow_up(&stage, Some(&reply(answer)), Nanos(1)).requests.remove(0);
            let Planned { input_tokens, shared_tokens, live_history, .. } = request.plan;
            (contents(&request).concat(), input_tokens, shared_tokens, live_history)
        };
        assert_eq!(next("A"), ("aAb".into(), Some(24), Some(14), true));
        assert_eq!(next("B"), ("aAbc".into(), Some(34), Some(3), false));
        assert_eq!(next("C"), ("aAd".into(), Some(24), Some(3), false));
    }

    #[test]
    fn a_session_has_one_id_and_one_replica_and_a_key_joins_a_warm_up_to_it() {
        let mut stage = stage_config("127.0.0.1:1");
        stage.upstreams[0].session_header = crate::session_header("X-Session-ID");
        stage.upstreams = vec![stage.upstreams[0].clone(); 5];
        let first = |warmup, ordinal, key, steps| {
            let steps = Graph::chain(vec![step("a", None, &[]); steps]);
            let session = Session { ordinal, key, steps, ..Session::single(0, step("", None, &[])) };
            let stage = StageConfig { warmup, ..stage.clone() };
            PreparedSession::new(&stage, session, &mut FieldCache::default()).unwrap().requests.remove(0)
        };
        let route = |request: &PreparedRequest| {
            let wire = str::from_utf8(&request.head).unwrap();
            let id = wire.lines().find_map(|line| line.strip_prefix("x-session-id: "));
            (id.map(str::to_owned), request.plan.replica)
        };
        let mut measured = first(false, 3, None, 2);
        let wanted = (Some("run-0-s3".to_owned()), 3);
        assert_eq!(route(&measured), wanted);
        assert_eq!(route(&measured.follow_up(&stage, Some(&reply("A")), Nanos(1)).requests[0]), wanted);
        assert_eq!(route(&first(true, 0, Some(3), 1)), wanted);
        assert_eq!(route(&first(true, 3, None, 2)).0.unwrap(), "run-0-ws3");
        assert_eq!(route(&first(false, 3, None, 1)).0, None);
    }

    #[test]
    fn later_steps_count_towards_the_memory_of_a_waiting_session() {
        let steps = Graph::chain([step("a", None, &[]), step(&"b".repeat(1 << 20), None, &[])]);
        let session = Session { steps, ..Session::single(0, step("", None, &[])) };
        let prepared =
            PreparedSession::new(&stage_config("127.0.0.1:1"), session, &mut FieldCache::default());
        assert_eq!(prepared.unwrap().bytes() >> 20, 1);
    }

    #[test]
    fn a_failed_step_ends_its_conversation() {
        let stage = stage_config("127.0.0.1:1");
        let mut first = start(&stage, Graph::chain([step("a", None, &[]), step("b", None, &[])]));
        let follow_up = first.follow_up(&stage, None, Nanos(100));
        assert!(follow_up.requests.is_empty() && follow_up.session_is_over);
    }
}
