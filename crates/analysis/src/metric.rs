//! The names of the measures that have a distribution.

use record::words;

words! {
    /// A measure with a distribution, spelled as its key in `summary.json`.
    Metric {
        Ttft = "ttft_ms",
        Ttfo = "ttfo_ms",
        Tpot = "tpot_ms",
        Itl = "itl_ms",
        E2e = "e2e_ms",
        LongestStall = "longest_stall_ms",
        ToolCall = "tool_call_ms",
        FirstAudio = "first_audio_ms",
        Underrun = "underrun_ms",
        GaplessAudio = "gapless_audio_ms",
        FirstAudioFromDue = "first_audio_from_due_ms",
        TtftFromDue = "ttft_from_due_ms",
        TtfoFromDue = "ttfo_from_due_ms",
        E2eFromDue = "e2e_from_due_ms",
        ReasoningTtft = "reasoning_ttft_ms",
        ReasoningTime = "reasoning_ms",
        AnswerTime = "answer_ms",
        ReasoningRate = "reasoning_tokens_per_s",
        AnswerRate = "answer_tokens_per_s",
        OverallRate = "overall_tokens_per_s",
        SendLag = "send_lag_ms",
        SlotWait = "slot_wait_ms",
        Connect = "connect_ms",
        Upload = "upload_ms",
        ReadLag = "read_lag_ms",
        InputTokens = "input_tokens",
        OutputTokens = "output_tokens",
        ReasoningTokens = "reasoning_tokens",
        AnswerTokens = "answer_tokens",
        CachedTokens = "cached_tokens",
        Rtfx = "rtfx",
        AudioLength = "audio_ms",
    }
}

impl Metric {
    /// The name shown in reports, such as `TTFT`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Ttfo => "First answer token",
            Self::Tpot => "TPOT",
            Self::Itl => "ITL",
            Self::E2e => "End to end",
            Self::LongestStall => "Longest stall",
            Self::ToolCall => "Whole tool call",
            Self::FirstAudio => "First audio",
            Self::Underrun => "Underrun",
            Self::GaplessAudio => "Gapless start",
            Self::FirstAudioFromDue => "First audio from due",
            Self::Rtfx => "RTFx",
            Self::AudioLength => "Length of the audio",
            Self::TtftFromDue => "TTFT from due",
            Self::TtfoFromDue => "First answer token from due",
            Self::E2eFromDue => "End to end from due",
            Self::ReasoningTtft => "First reasoning token",
            Self::ReasoningTime => "Reasoning time",
            Self::AnswerTime => "Answer time",
            Self::ReasoningRate => "Reasoning rate",
            Self::AnswerRate => "Answer rate",
            Self::OverallRate => "Overall rate",
            Self::SendLag => "Send lag",
            Self::SlotWait => "Wait for a slot",
            Self::Connect => "Connection set-up",
            Self::Upload => "Upload",
            Self::ReadLag => "Read lag",
            Self::InputTokens => "Input tokens",
            Self::OutputTokens => "Output tokens",
            Self::ReasoningTokens => "Reasoning tokens",
            Self::AnswerTokens => "Answer tokens",
            Self::CachedTokens => "Cached tokens",
        }
    }

    /// Whether it is a wait that the server's users feel, and so can be a target or a gate.
    pub(crate) fn is_latency(self) -> bool {
        (Self::Ttft..=Self::E2eFromDue).contains(&self)
    }

    /// Whether only replies with audio have it.
    pub fn is_of_speech(self) -> bool {
        (Self::FirstAudio..=Self::FirstAudioFromDue).contains(&self)
    }

    /// Its key without the unit of time.
    pub fn stem(self) -> &'static str {
        self.as_str().trim_end_matches("_ms")
    }

    /// The variant of this latency that starts at the due time instead of the send. Other metrics are unchanged.
    pub(crate) fn since_due(self) -> Self {
        match self {
            Self::Ttft => Self::TtftFromDue,
            Self::Ttfo => Self::TtfoFromDue,
            Self::E2e => Self::E2eFromDue,
            Self::FirstAudio => Self::FirstAudioFromDue,
            other => other,
        }
    }

    /// `ms`, `tokens/s`, `tokens` or `times`.
    pub fn unit(self) -> &'static str {
        match self.as_str() {
            key if key.ends_with("_ms") => "ms",
            key if key.ends_with("_per_s") => "tokens/s",
            "rtfx" => "times",
            _ => "tokens",
        }
    }
}
