//! One stage in `summary.json`.

use std::collections::BTreeMap;

use record::{Api, Stop};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::*;
use super::search::TrialSummary;
use super::sessions::*;
use super::tail::{SlowRequest, Tail};
use crate::server::ServerSummary;
use crate::{Interval, Metric, Stat, Warning};

/// One model under one load. Latencies and token counts cover successful requests; null means not measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageSummary {
    /// Its position in the run, from 0.
    pub index: u32,
    /// The name of its arm; only in a `versus` run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arm: Option<String>,
    pub model: String,
    pub api: Option<Api>,
    pub streamed: bool,
    pub load: LoadSummary,
    /// Which repeat of the same plan this is, from 0.
    pub repeat: u32,
    /// Why the stage could not run at all.
    pub error: Option<String>,
    /// Why it stopped issuing requests; null after a crash.
    pub stop: Option<Stop>,
    /// When its clock started, from the run's origin.
    pub started_s: f64,
    /// From the first send to the last token chunk: what the rates are divided by. For a stage that ran in blocks,
    /// it is the time that their work takes without the pauses, ramp-ups and drains between them.
    pub duration_s: Option<f64>,

    pub requests: Requests,
    /// Successful requests that are in no latency and no verdict, as they opened a closed loop of a search or a sweep,
    /// or a block of `versus`.
    #[serde(default)]
    pub opening_requests: u64,
    /// Failed requests by kind.
    pub errors: BTreeMap<String, u64>,
    /// Failed requests over those that succeeded or failed, from 0 to 1.
    pub error_rate: Option<f64>,
    /// Failures by kind and wording, the commonest first.
    pub error_groups: Vec<ErrorGroup>,
    pub finish_reasons: BTreeMap<String, u64>,
    /// Steps that never came due, in sessions where a step failed or was cancelled.
    pub turns_not_sent: u64,

    /// Null unless a session has several steps, as are the other figures of sessions.
    pub sessions: Option<Sessions>,
    /// Successful sessions a second.
    pub sessions_per_s: Option<f64>,
    /// The mean number of sessions that were open at once, whether in a step or in a pause.
    pub mean_open_sessions: Option<f64>,
    /// First send to last token, of successful sessions.
    pub session_ms: Option<Stat>,
    pub session_path: Option<SessionPath>,
    pub pauses: Option<Pauses>,
    /// Cache hits by how long a step's context had lain idle. Bins without a step are left out.
    #[serde(default)]
    pub cache_by_pause: Vec<PauseBin>,
    /// Null where replies give no cached counts.
    pub prefilled_again: Option<PrefilledAgain>,
    /// Null where no reply called a tool.
    pub tool_calls: Option<ToolCallSummary>,

    pub requests_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    /// Null unless `--gpus` is given.
    #[serde(default)]
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// The median, over requests, of the prompt tokens that were not cached over TTFT. A wait in a queue lowers it.
    #[serde(default)]
    pub prefill_tokens_per_s: Option<f64>,
    /// The speed of one reply once it has begun: 1000 over the median TPOT.
    #[serde(default)]
    pub decode_tokens_per_s: Option<f64>,
    /// The documents of successful rerank requests, a second.
    pub documents_per_s: Option<f64>,
    /// The seconds of audio that successful requests sent or got, a second.
    pub audio_seconds_per_s: Option<f64>,
    /// The share of successful speech replies whose underrun was at most 100 ms.
    pub gapless_share: Option<f64>,
    /// Words replaced, left out or added, over the words of the reference texts. It can exceed 1.
    pub word_error_rate: Option<f64>,
    /// Requests a second that succeeded within every limit of the SLO; null without one.
    pub goodput_per_s: Option<f64>,
    /// The mean number of requests in flight.
    pub mean_in_flight: Option<f64>,
    pub total_input_tokens: Option<u64>,
    pub total_output_tokens: Option<u64>,

    /// Send to first token chunk.
    pub ttft_ms: Option<Stat>,
    /// Send to first token chunk that is not reasoning.
    pub ttfo_ms: Option<Stat>,
    /// First to last token chunk, over the tokens streamed after the first chunk.
    pub tpot_ms: Option<Stat>,
    /// Every gap between token chunks, pooled.
    pub itl_ms: Option<Stat>,
    /// Send to last token chunk, or to the last byte of a reply that is not streamed.
    pub e2e_ms: Option<Stat>,
    /// The longest gap between token chunks of each request.
    pub longest_stall_ms: Option<Stat>,
    /// Send to the end of the first tool call, for replies in which that call is whole.
    pub tool_call_ms: Option<Stat>,
    /// Send to the first byte of speech after its header.
    pub first_audio_ms: Option<Stat>,
    /// The most by which any of a reply's audio came too late for a player that started with its first byte.
    pub underrun_ms: Option<Stat>,
    /// The sum of those two: the soonest that a player could have started, and then played without a gap.
    pub gapless_audio_ms: Option<Stat>,
    /// The length of each recording, or of each reply's speech.
    pub audio_ms: Option<Stat>,
    /// That length over the request's end-to-end time. Above 1 is faster than real time.
    pub rtfx: Option<Stat>,
    pub first_audio_from_due_ms: Option<Stat>,
    pub ttft_from_due_ms: Option<Stat>,
    pub ttfo_from_due_ms: Option<Stat>,
    pub e2e_from_due_ms: Option<Stat>,

    /// Send to first reasoning chunk.
    pub reasoning_ttft_ms: Option<Stat>,
    /// First to last reasoning chunk.
    pub reasoning_ms: Option<Stat>,
    /// First to last chunk that is not reasoning.
    pub answer_ms: Option<Stat>,
    pub reasoning_tokens_per_s: Option<Stat>,
    pub answer_tokens_per_s: Option<Stat>,
    /// Each request's output tokens over its end-to-end time.
    pub overall_tokens_per_s: Option<Stat>,

    /// Due to sent, for every request that was sent.
    pub send_lag_ms: Option<Stat>,
    /// The part of the send lag spent waiting for a `--max-in-flight` slot; null without that flag.
    pub slot_wait_ms: Option<Stat>,
    /// Set-up time, one value for each connection.
    pub connect_ms: Option<Stat>,
    /// From a successful request's first byte to its last. It is a part of TTFT.
    #[serde(default)]
    pub upload_ms: Option<Stat>,
    /// Kernel arrival to read, the largest of each request.
    pub read_lag_ms: Option<Stat>,

    pub input_tokens: Option<Stat>,
    /// Includes reasoning.
    pub output_tokens: Option<Stat>,
    pub reasoning_tokens: Option<Stat>,
    pub answer_tokens: Option<Stat>,
    pub cached_tokens: Option<Stat>,
    pub token_sources: TokenSources,
    pub prefix_hit_rate: PrefixHitRate,
    /// What the server says it took to load the model before the stage. It is in no latency.
    pub model_load_ms: Option<f64>,

    /// 95% confidence intervals, keyed like `ttft_ms.p50` or `output_tokens_per_s`. A figure that the stage
    /// has too few requests to bound is absent.
    pub intervals: BTreeMap<String, Interval>,
    /// The stage without its ramp-up and drain; null where too little is left.
    pub steady: Option<Steady>,
    /// Empty unless conversations have several turns.
    pub by_turn: Vec<TurnSummary>,
    /// Turns 1, 2, 3 to 4, 5 to 8 and so on. Empty unless a session reached its 13th turn.
    #[serde(default)]
    pub by_turn_range: Vec<TurnRangeSummary>,
    /// Empty unless the workload is a mix of classes.
    pub by_class: Vec<ClassSummary>,
    /// Empty unless the load is a schedule.
    #[serde(default)]
    pub steps: Vec<StepSummary>,
    /// Up to ten successful requests, the slowest first by the figure of `tail`.
    #[serde(default)]
    pub slowest: Vec<SlowRequest>,
    /// Null where no request succeeded.
    #[serde(default)]
    pub tail: Option<Tail>,
    pub slo: Option<SloSummary>,
    /// Only in a capacity search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialSummary>,
    pub cost: Option<Cost>,
    pub client: ClientSummary,
    /// What the server says of its own work; null where it says nothing.
    pub server: Option<ServerSummary>,
    pub warnings: Vec<Warning>,
}

impl StageSummary {
    /// Its arm, model, load and lengths.
    pub fn name(&self) -> String {
        let parts = [
            self.arm.clone().unwrap_or_default(),
            self.model.clone(),
            self.load.in_words(),
            self.load.sizes(),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }

    /// The wait before a reply starts, which is where a queue shows.
    pub fn first_wait(&self) -> Metric {
        [Metric::Ttft, Metric::FirstAudio]
            .into_iter()
            .find(|&metric| self.stat(metric).is_some())
            .unwrap_or(Metric::E2e)
    }
}

/// Ties each metric to its field, for reading and for writing.
macro_rules! fields {
    ($($metric:ident => $field:ident,)+) => {
        impl StageSummary {
            pub fn stat(&self, metric: Metric) -> Option<Stat> {
                match metric {
                    $(Metric::$metric => self.$field,)+
                }
            }

            pub fn set_stat(&mut self, metric: Metric, stat: Option<Stat>) {
                match metric {
                    $(Metric::$metric => self.$field = stat,)+
                }
            }
        }
    };
}

fields! {
    Ttft => ttft_ms,
    Ttfo => ttfo_ms,
    Tpot => tpot_ms,
    Itl => itl_ms,
    E2e => e2e_ms,
    LongestStall => longest_stall_ms,
    ToolCall => tool_call_ms,
    FirstAudio => first_audio_ms,
    Underrun => underrun_ms,
    GaplessAudio => gapless_audio_ms,
    FirstAudioFromDue => first_audio_from_due_ms,
    AudioLength => audio_ms,
    Rtfx => rtfx,
    TtftFromDue => ttft_from_due_ms,
    TtfoFromDue => ttfo_from_due_ms,
    E2eFromDue => e2e_from_due_ms,
    ReasoningTtft => reasoning_ttft_ms,
    ReasoningTime => reasoning_ms,
    AnswerTime => answer_ms,
    ReasoningRate => reasoning_tokens_per_s,
    AnswerRate => answer_tokens_per_s,
    OverallRate => overall_tokens_per_s,
    SendLag => send_lag_ms,
    SlotWait => slot_wait_ms,
    Connect => connect_ms,
    Upload => upload_ms,
    ReadLag => read_lag_ms,
    InputTokens => input_tokens,
    OutputTokens => output_tokens,
    ReasoningTokens => reasoning_tokens,
    AnswerTokens => answer_tokens,
    CachedTokens => cached_tokens,
}
