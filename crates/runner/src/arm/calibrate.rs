//! Learns how many tokens a word is for one model, and how fast the idle server is.

use driver::Finished;
use inspect::discovery::count_tokens;
use inspect::engines::{Support, profile};
use protocol::Feature;
use record::{Engine, Nanos};
use session::Payload;
use workload::PromptSizer;

use super::preflight::Preflight;
use crate::context::RunContext;

/// The words in the first preflight prompt.
pub(super) const FIRST_PROMPT_WORDS: u32 = 16;
/// The words in the second. A longer one sizes prompts more closely, so a server that answered quickly gets one.
const SECOND_PROMPT_WORDS: (u32, u32) = (150, 800);
const QUICK_REPLY: Nanos = Nanos::from_millis(400);
/// The words in the text that a tokenize route counts.
const TOKENIZED_WORDS: u32 = 2000;

/// What the preflight requests showed of a model's tokens and speed.
#[derive(Default)]
pub(crate) struct Calibration {
    pub sizer: PromptSizer,
    /// What the chat template adds to a prompt.
    pub template_tokens: Option<u32>,
    pub takes_token_ids: bool,
    /// The time to the first token, for each word of the prompt.
    pub prefill_per_word: Nanos,
    pub decode_per_token: Nanos,
    /// The usual gap between chunks.
    pub idle_gap: Option<Nanos>,
    /// How long the second request took, if it succeeded.
    pub second_latency: Option<Nanos>,
}

/// `first` answered a prompt of [`FIRST_PROMPT_WORDS`], and `text` gives a text of any number of words.
pub(super) fn calibrate_lengths(
    run: &RunContext<'_>,
    preflight: &mut Preflight<'_>,
    engine: Engine,
    context_tokens: Option<u32>,
    first: &Finished,
    text: impl Fn(u32) -> String,
) -> Calibration {
    if preflight.stage.encoder.descriptor().unit.is_timed_by_audio() {
        return Calibration {
            sizer: run.tokenizer.sizer.clone().unwrap_or_default(),
            ..Calibration::default()
        };
    }
    let (short, long) = SECOND_PROMPT_WORDS;
    let words =
        if latency(first) < QUICK_REPLY { long } else { short }.min(context_tokens.unwrap_or(long) / 2);
    let second = preflight.send(&preflight.payload(&text(words)), 0).ok();

    let counted = [Some(first), second.as_ref()].map(|reply| reply?.reply.usage.input);
    let by_replies = PromptSizer::calibrate(&[(FIRST_PROMPT_WORDS, counted[0]), (words, counted[1])]);
    let by_route = || {
        let count =
            |words| count_tokens(run.checked.access.first(), engine, &preflight.stage.model, &text(words));
        let counts = [
            (FIRST_PROMPT_WORDS, Some(count(FIRST_PROMPT_WORDS)?)),
            (TOKENIZED_WORDS, count(TOKENIZED_WORDS)),
        ];
        Some(PromptSizer::calibrate(&counts)).filter(|sizer| sizer.tokens_per_word().is_some())
    };
    let (prefill_per_word, decode_per_token) =
        second.as_ref().map_or_else(|| speed(first, FIRST_PROMPT_WORDS), |second| speed(second, words));
    Calibration {
        template_tokens: by_replies.template_tokens(),
        sizer: run.tokenizer.sizer.clone().or_else(by_route).unwrap_or(by_replies),
        takes_token_ids: takes_token_ids(run, preflight, engine),
        prefill_per_word,
        decode_per_token,
        idle_gap: [Some(first), second.as_ref()].into_iter().flatten().filter_map(median_gap).min(),
        second_latency: second.as_ref().map(latency),
    }
}

fn takes_token_ids(run: &RunContext<'_>, preflight: &mut Preflight<'_>, engine: Engine) -> bool {
    let (api, has_ids) = (preflight.stage.encoder.api, run.checked.workload.has_ids());
    let takes_ids = preflight.stage.encoder.descriptor().has(Feature::TokenIds)
        && match profile(engine).token_id_prompts {
            Support::Unknown => has_ids && preflight.send(&Payload::TokenIds(vec![100, 101, 102]), 0).is_ok(),
            known => known == Support::Yes,
        };
    if has_ids && !takes_ids {
        run.recorder
            .note(format_args!("the {api} API of this server takes no token ids, so they are sent as text"));
    }
    takes_ids
}

fn latency(finished: &Finished) -> Nanos {
    finished.record.ended - finished.record.due
}

fn median_gap(finished: &Finished) -> Option<Nanos> {
    let mut gaps: Vec<Nanos> = finished.reply.chunks.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    gaps.sort_unstable();
    (gaps.len() >= 3).then(|| gaps[(gaps.len() - 1) / 2])
}

/// The time for each word of the prompt, and for each token of the reply.
fn speed(finished: &Finished, words: u32) -> (Nanos, Nanos) {
    let (record, chunks) = (&finished.record, &finished.reply.chunks);
    let first = chunks.first().map_or(record.ended, |chunk| chunk.at);
    let prefill = (first - record.sent.unwrap_or(first)).0 / i64::from(words.max(1));
    (Nanos(prefill), Nanos((record.ended - first).0 / (chunks.len().max(2) - 1) as i64))
}
