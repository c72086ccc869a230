//! Finds out how many bytes of a model's speech make a second.

use protocol::{AudioFormat, asks_for_raw_audio};
use record::{ErrorKind, Failure};

use super::fields::{Accepted, is_refusal};
use super::preflight::Preflight;

/// The rate of OpenAI's `pcm`, which most servers copy.
const USUAL_SAMPLE_RATE: u32 = 24_000;

/// Asks for WAV, whose header states the format. Plain samples are asked for only if the user wants them, or if the
/// server has nothing else.
pub(super) fn find_audio_format<'a>(
    preflight: &mut Preflight<'a>,
    send: impl Fn(&mut Preflight<'a>) -> Result<Accepted, Failure>,
) -> Result<Accepted, Failure> {
    let wants_raw = asks_for_raw_audio(&mut preflight.stage.encoder.options.extra);
    let wanted = preflight.stage.encoder.options.clone();
    let first = send(preflight);
    let stated = match &first {
        _ if wanted.raw_audio.is_some() => return first,
        Ok(accepted) if wants_raw => accepted.reply.reply.audio_format,
        Err(failure) if is_refusal(failure) || failure.kind == ErrorKind::Malformed => None,
        _ => return first,
    };
    preflight.stage.encoder.options = wanted;
    preflight.stage.encoder.options.raw_audio = Some(stated.unwrap_or(AudioFormat::mono(USUAL_SAMPLE_RATE)));
    let raw = send(preflight).map_err(|failure| first.err().unwrap_or(failure))?;
    preflight.assumed_sample_rate =
        stated.or(raw.reply.reply.audio_format).is_none().then_some(USUAL_SAMPLE_RATE);
    Ok(raw)
}
