//! Warnings about speech and transcription.

use super::{Evidence, Warning, WarningCode};

/// Models get far fewer words wrong than this, even in noise.
const MAX_PLAUSIBLE_WORD_ERROR_RATE: f64 = 0.5;

pub(super) fn assumed_sample_rate(evidence: &Evidence) -> Option<Warning> {
    let rate = evidence.preflight()?.assumed_sample_rate?;
    Some(Warning::new(
        WarningCode::AssumedSampleRate,
        format!(
            "The server states no format for its audio, so it is taken as 16-bit mono at {rate} Hz. At another rate, \
             the lengths, RTFx and underruns are all wrong."
        ),
        "Give the model's rate with --sample-rate.",
    ))
}

pub(super) fn wrong_transcripts(Evidence { stage, .. }: &Evidence) -> Option<Warning> {
    let rate = stage.word_error_rate.filter(|&rate| rate > MAX_PLAUSIBLE_WORD_ERROR_RATE)?;
    Some(Warning::new(
        WarningCode::WrongTranscripts,
        format!(
            "The word error rate is {:.0}%. A server that leaves out or garbles the words may be faster than one that \
             works.",
            rate * 100.0
        ),
        "Read the transcripts with --save-text. Check the language, and that the server takes recordings this long.",
    ))
}
