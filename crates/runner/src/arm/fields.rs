//! Finds out which optional body fields a server accepts, by leaving out those that it refuses.

use driver::Finished;
use protocol::{Field, ThinkingSwitch, min_cap_after_refusal};
use record::{ErrorKind, Failure};
use session::Payload;

use super::preflight::Preflight;

/// The first request that the server answered, and the fields that had to be left out of it.
pub(super) struct Accepted {
    pub reply: Finished,
    pub refused: Vec<Field>,
}

/// Sends `payload` until the server answers. The preflight's encoder is left with the fields that work.
pub(super) fn find_accepted_fields(
    preflight: &mut Preflight<'_>,
    payload: &Payload,
) -> Result<Accepted, Failure> {
    let cap_fields = preflight.stage.encoder.descriptor().cap_fields;
    let cap_field = preflight.stage.encoder.options.cap_field.or(cap_fields.first().copied());
    let mut other_cap_field = cap_fields.iter().copied().find(|&name| Some(name) != cap_field);
    let mut refused = Vec::new();
    loop {
        let failure = match preflight.send(payload, 0) {
            Err(failure) if is_refusal(&failure) => failure,
            other => return other.map(|reply| Accepted { reply, refused }),
        };
        if let Some(cap) =
            min_cap_after_refusal(&failure.message).filter(|&cap| cap > preflight.output_tokens)
        {
            preflight.output_tokens = cap;
            continue;
        }
        if adapt_thinking(preflight, &failure.message) {
            continue;
        }
        let (options, names) =
            (&mut preflight.stage.encoder.options, |name: &str| failure.message.contains(name));
        let named: Vec<_> = options.fields.iter().copied().filter(|field| names(field.name())).collect();
        // A refusal that lists the allowed fields, or repeats the request, also names fields that are fine. So it is
        // trusted only if it names exactly one.
        match (&named[..], other_cap_field.is_some() && cap_field.is_some_and(names)) {
            (&[field], false) => {
                options.fields.remove(&field);
                refused.push(field);
            }
            ([], true) => options.cap_field = other_cap_field.take(),
            _ => return add_fields_one_by_one(preflight, payload, other_cap_field, refused).ok_or(failure),
        }
    }
}

/// Follows a refusal of thinking on a budget: it may ask for adaptive thinking, or for a cap above the budget. Returns
/// whether anything changed.
fn adapt_thinking(preflight: &mut Preflight<'_>, message: &str) -> bool {
    let encoder = &mut preflight.stage.encoder;
    let budget = encoder.descriptor().min_thinking_budget.filter(|_| encoder.options.thinks_on_a_budget());
    let is_about_budget = ["budget", "max_tokens"].iter().any(|word| message.contains(word));
    match budget {
        Some(_) if message.contains("adaptive") => {
            encoder.options.thinking_switch = ThinkingSwitch::Adaptive { off: "disabled" }
        }
        Some(budget) if is_about_budget && preflight.output_tokens <= budget => {
            preflight.output_tokens = budget + 1
        }
        _ => return false,
    }
    true
}

/// For a refusal that names no one cause: starts from the barest request, and adds each field back.
fn add_fields_one_by_one(
    preflight: &mut Preflight<'_>,
    payload: &Payload,
    other_cap_field: Option<&'static str>,
    mut refused: Vec<Field>,
) -> Option<Accepted> {
    let wanted = std::mem::take(&mut preflight.stage.encoder.options.fields);
    let bare = if wanted.is_empty() { None } else { preflight.send(payload, 0).ok() };
    let mut reply = bare.or_else(|| {
        preflight.stage.encoder.options.cap_field = Some(other_cap_field?);
        preflight.send(payload, 0).ok()
    })?;
    for field in wanted.into_iter().rev() {
        preflight.stage.encoder.options.fields.insert(field);
        match preflight.send(payload, 0) {
            Ok(finished) => reply = finished,
            Err(_) => {
                preflight.stage.encoder.options.fields.remove(&field);
                refused.push(field);
            }
        }
    }
    Some(Accepted { reply, refused })
}

/// Whether a different request might be accepted.
pub(super) fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.kind, ErrorKind::Http(400 | 422 | 424))
        || Field::ALL.iter().any(|field| failure.message.contains(field.name()))
}
