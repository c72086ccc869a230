//! Reads a line of TraceLab's traces: one step, as lengths and timed events.

use super::call::Call;
use super::values;
use crate::read::number::NumberParser;
use crate::read::raw_row::RawRow;
use crate::row::Output;

/// The step's session and its call; `None` for a step without a prompt.
pub fn read(raw: &RawRow) -> Result<Option<(u64, Call)>, String> {
    let session = raw.require("session_id")?.id();
    let (cached, new) =
        (values::tokens(raw, "prefixtokens")?, values::required_tokens(raw, "newly_append_tokens")?);
    let tokens = values::tokens(raw, "inputtokenstotal")?.unwrap_or(cached.unwrap_or(0) + new);
    // A step starts at the last input before its first output, and ends at its last output.
    let (mut start, mut end) = (None, None);
    for event in raw.take_word("timingevents").map(|events| events.items()).transpose()?.into_iter().flatten()
    {
        let event = event.object()?;
        match event.take_kind("eventtype", &["user_message", "tool_result", "reasoning", "text", "tool_call"])
        {
            _ if event.word("timestamp").is_none() => {}
            Some("user_message" | "tool_result") if end.is_none() => {
                start = start.max(Some(values::timestamp(&event)?))
            }
            Some("reasoning" | "text" | "tool_call") => {
                let time = Some(values::timestamp(&event)?);
                (start, end) = (start.or(time), end.max(time));
            }
            _ => {}
        }
    }
    let order =
        raw.take_word("roundindex").map(|entry| NumberParser::DECIMAL_POINT.whole(entry, 0..=i64::MAX));
    let call = Call {
        order: order.transpose()?,
        start,
        duration: start.map(|start| end.unwrap_or(start).max(start) - start),
        is_sequential: true,
        model: values::id(raw, "model"),
        tokens: Some(tokens),
        cached_tokens: cached,
        output: Output::Tokens(values::required_tokens(raw, "output_tokens")?.max(1)),
        ..Call::default()
    };
    Ok((tokens > 0).then_some((session, call)))
}
