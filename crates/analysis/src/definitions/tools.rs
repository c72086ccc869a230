//! Each tool's formulas, as a table.

use record::{ChunkKind, Exchange, Nanos, words};

words! {
    /// A benchmark tool whose formulas a run can be restated under.
    Tool {
        Vllm = "vllm",
        Aiperf = "aiperf",
        Guidellm = "guidellm",
        InferenceBenchmarker = "inference-benchmarker",
    }
}

/// What the formulas use of a successful request. Times are milliseconds from its send.
pub(super) struct RequestTimes {
    /// The first and the second token chunk.
    first: Option<f64>,
    second: Option<f64>,
    first_answer: Option<f64>,
    /// The last token chunk, or the end of a reply that was not streamed.
    last: f64,
    end: f64,
    tokens: Option<f64>,
    answer_tokens: Option<f64>,
}

impl RequestTimes {
    pub fn of(Exchange { request, chunks }: &Exchange, sent: Nanos) -> Self {
        let since = |at: Nanos| (at - sent).ms();
        let tokens = request.output_tokens.map(|count| count.tokens);
        let reasoning = request.reasoning_tokens.map_or(0, |count| count.tokens);
        Self {
            first: chunks.first().map(|chunk| since(chunk.at)),
            second: chunks.get(1).map(|chunk| since(chunk.at)),
            first_answer: chunks
                .iter()
                .find(|chunk| chunk.kind != ChunkKind::Reasoning)
                .map(|chunk| since(chunk.at)),
            last: since(chunks.last().map_or(request.ended, |chunk| chunk.at)),
            end: since(request.ended),
            tokens: tokens.map(f64::from),
            answer_tokens: tokens.map(|tokens| f64::from(tokens.saturating_sub(reasoning))),
        }
    }

    /// `(l − f) / (n − 1)`, for more than one token.
    fn tpot(&self) -> Option<f64> {
        Some((self.last - self.first?) / (self.tokens.filter(|&tokens| tokens > 1.0)? - 1.0))
    }

    fn answer_tpot(&self) -> Option<f64> {
        let (span, tokens) = (self.last - self.first_answer?, self.answer_tokens?);
        Some(if tokens > 1.0 { span / (tokens - 1.0) } else { 0.0 })
    }
}

pub(super) enum Formula {
    /// One value for each request.
    Each(fn(&RequestTimes) -> Option<f64>),
    /// A value and its weight.
    Weighted(fn(&RequestTimes) -> Option<(f64, f64)>),
    /// Every gap between chunks.
    Pooled,
}

/// The span that a tool divides its totals by.
#[derive(Clone, Copy)]
pub(super) enum Window {
    SendToEnd,
    SendToLastToken,
    /// From the send of the request that ends first.
    FirstFinisherToEnd,
}

/// How one tool computes its figures.
pub(super) struct Definition {
    /// The tool's own name for each measure, its formula in words, and in code.
    pub measures: &'static [(&'static str, &'static str, Formula)],
    pub window: Window,
    /// The output tokens that the tool counts for a request.
    pub tokens: fn(&RequestTimes) -> Option<f64>,
    /// Percentiles invert the weighted distribution rather than interpolate.
    pub stepwise: bool,
    /// Where our records cannot reproduce the tool.
    pub caveats: &'static [&'static str],
}

const TTFT: &str = "first token − send";
const TTFO: &str = "first answer token − send";
const TPOT: &str = "(last token − first token) / (tokens − 1)";
const GAPS: &str = "every gap between chunks";
const TO_LAST: &str = "last token − send";
const TO_END: &str = "end of the stream − send";

const VLLM: Definition = Definition {
    measures: &[
        ("ttft", TTFT, Formula::Each(|times| times.first)),
        ("tpot", TPOT, Formula::Each(RequestTimes::tpot)),
        ("itl", GAPS, Formula::Pooled),
        ("e2el", TO_LAST, Formula::Each(|times| Some(times.last))),
    ],
    window: Window::SendToEnd,
    tokens: |times| times.tokens,
    stepwise: false,
    caveats: &[
        "These are the formulas of vLLM 0.35, which does not time a chat chunk that holds only the role. Older \
         versions do, so their TTFT is lower where a server sends that chunk early.",
        "vLLM also times chunks whose text is empty, as a finish chunk's often is. Those are not recorded. Where a \
         server sends them after its tokens, vLLM's e2el and TPOT are higher, and its ITL has more gaps.",
    ],
};

const AIPERF: Definition = Definition {
    measures: &[
        ("time_to_first_token", TTFT, Formula::Each(|times| times.first)),
        (
            "time_to_second_token",
            "second chunk − first",
            Formula::Each(|times| Some(times.second? - times.first?)),
        ),
        ("time_to_first_output_token", TTFO, Formula::Each(|times| times.first_answer)),
        ("inter_token_latency", TPOT, Formula::Each(RequestTimes::tpot)),
        ("inter_chunk_latency", GAPS, Formula::Pooled),
        ("request_latency", TO_LAST, Formula::Each(|times| Some(times.last))),
    ],
    window: Window::SendToLastToken,
    tokens: |times| times.tokens,
    stepwise: false,
    caveats: &[
        "AIPerf counts tokens with its own tokenizer unless told otherwise. These are the run's counts.",
    ],
};

const GUIDELLM: Definition = Definition {
    measures: &[
        ("time_to_first_token", "first token − send, or 0", Formula::Each(|times| times.first.or(Some(0.0)))),
        (
            "time_to_first_output_token",
            "first answer token − send, or 0",
            Formula::Each(|times| times.first_answer.or(Some(0.0))),
        ),
        (
            "time_per_output_token",
            "(last token − send) / tokens, weighted by tokens",
            Formula::Weighted(|times| times.tokens.map(|tokens| (times.last / tokens, tokens))),
        ),
        (
            "inter_token_latency",
            "(last token − first token) / (tokens − 1), weighted by tokens − 1",
            Formula::Weighted(|times| Some((times.tpot()?, times.tokens? - 1.0))),
        ),
        ("request_latency", TO_END, Formula::Each(|times| Some(times.end))),
    ],
    window: Window::SendToEnd,
    tokens: |times| times.tokens,
    stepwise: true,
    caveats: &[
        "GuideLLM's rates are distributions over its own measurement window. These are their means from the \
         stage's first send to its last end, as in GuideLLM 0.8. Version 0.7 divided tokens by the shorter time \
         from the first token to the last, so its token rates are higher.",
        "GuideLLM writes request_latency in seconds. Here it is in milliseconds.",
    ],
};

const INFERENCE_BENCHMARKER: Definition = Definition {
    measures: &[
        ("time_to_first_token", TTFO, Formula::Each(|times| times.first_answer)),
        (
            "inter_token_latency",
            "(last token − first answer token) / (answer tokens − 1), or 0",
            Formula::Each(RequestTimes::answer_tpot),
        ),
        ("e2e_latency", TO_END, Formula::Each(|times| Some(times.end))),
    ],
    window: Window::FirstFinisherToEnd,
    tokens: |times| times.answer_tokens,
    stepwise: false,
    caveats: &[
        "inference-benchmarker tokenizes each chunk alone, and no text is recorded. These are the run's counts, \
         without reasoning.",
        "inference-benchmarker ends a request at its finish chunk, which is not recorded. Here it ends with its \
         last byte.",
    ],
};

impl Tool {
    pub(super) fn definition(self) -> &'static Definition {
        match self {
            Self::Vllm => &VLLM,
            Self::Aiperf => &AIPERF,
            Self::Guidellm => &GUIDELLM,
            Self::InferenceBenchmarker => &INFERENCE_BENCHMARKER,
        }
    }
}
