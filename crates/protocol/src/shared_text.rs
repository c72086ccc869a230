//! Encodes a message without copying the runs of its text that lie in a shared block.
//!
//! The API's writer gets the message with a marker in place of each such text. The markers in what it wrote are
//! then replaced by the runs, so no API needs to know of them.

use session::{Message, Text};

use crate::prompt::{EncodedPart, inside};
use crate::rope::Rope;

/// A text with less than this in a block is cheaper to copy.
const MIN_SHARED_BYTES: usize = 1024;
/// A character that Unicode keeps for a program's own use. JSON does not escape it.
const MARKER: &str = "\u{fdd0}";

/// Adds what `write` makes of `message` to `part`.
pub(crate) fn write_message(
    write: fn(&Message, &mut EncodedPart),
    message: &Message,
    part: &mut EncodedPart,
) {
    let is_shared = |text: &Text| text.shared_bytes() >= MIN_SHARED_BYTES;
    if !message.contents().any(is_shared) {
        return write(message, part);
    }
    let (mut marked, mut texts, mut written) = (message.clone(), Vec::new(), EncodedPart::default());
    for text in marked.contents_mut().filter(|text| is_shared(text)) {
        texts.push(std::mem::replace(text, format!("{MARKER}{}{MARKER}", texts.len()).into()));
    }
    write(&marked, &mut written);
    let fields: Vec<_> = written
        .fields
        .iter()
        .map(|field| String::from_utf8_lossy(&field.json.to_vec()).into_owned())
        .collect();
    // The id of a live call comes from the server, and may hold anything.
    if fields.iter().map(|json| json.matches(MARKER).count()).sum::<usize>() != 2 * texts.len() {
        return write(message, part);
    }
    for (field, json) in written.fields.iter().zip(fields) {
        let rope = part.next_value(field.name, field.join);
        for (position, between) in json.split(MARKER).enumerate() {
            match between.parse().ok().and_then(|index: usize| texts.get(index)).filter(|_| position % 2 == 1)
            {
                Some(text) => push_text(rope, text),
                None => rope.push(between.as_bytes()),
            }
        }
    }
}

fn push_text(rope: &mut Rope, text: &Text) {
    for piece in text.pieces() {
        match piece.shared_json() {
            Some(json) => rope.push_shared(json),
            None => rope.push(inside(&serde_json::to_vec(piece.as_str()).unwrap_or_default())),
        }
    }
}
