//! What the display follows for each kind of API: one rate and two latencies.

use analysis::Metric;
use record::{Api, Exchange};

/// A name in the full view, and a shorter one for a single line.
type Names = (&'static str, &'static str);

#[derive(Debug, Clone, Copy)]
pub struct Charts {
    pub rate: Names,
    /// What one successful request adds to the rate.
    pub work: fn(&Exchange) -> f64,
    /// The wait before a reply starts.
    pub wait: (Metric, Names),
    /// How well the rest of it follows.
    pub pace: (Metric, &'static str),
}

const TEXT: Charts = Charts {
    rate: ("Output tokens/s", "tok/s"),
    work: |Exchange { request, chunks }| {
        request.output_tokens.map_or(chunks.len() as f64, |count| count.tokens.into())
    },
    wait: (Metric::Ttft, ("First token (TTFT)", "TTFT")),
    pace: (Metric::Tpot, "Per token (TPOT)"),
};
const WHOLE_REPLIES: Charts = Charts {
    rate: ("Requests/s", "req/s"),
    work: |_| 1.0,
    wait: (Metric::E2e, ("End to end", "reply in")),
    pace: (Metric::Upload, "Upload"),
};
const AUDIO: Charts = Charts {
    rate: ("Seconds of audio a second", "s of audio/s"),
    work: |exchange| exchange.request.audio_length().unwrap_or_default().secs(),
    ..WHOLE_REPLIES
};

impl Charts {
    pub fn of(api: Api) -> Self {
        match api {
            Api::Embeddings => WHOLE_REPLIES,
            Api::Rerank => Self {
                rate: ("Documents/s", "documents/s"),
                work: |exchange| exchange.request.plan.documents.unwrap_or(0).into(),
                ..WHOLE_REPLIES
            },
            Api::Transcription => AUDIO,
            Api::Speech => Self {
                wait: (Metric::FirstAudio, ("First audio", "first audio")),
                pace: (Metric::Underrun, "Underrun"),
                ..AUDIO
            },
            _ => TEXT,
        }
    }
}

impl Default for Charts {
    fn default() -> Self {
        TEXT
    }
}
