//! Reads the keys of Tokometer's JSONL that place a turn in its session's graph.

use super::number::NumberParser;
use super::raw_row::{NamedValue, RawRow};
use crate::row::{Keep, Link, Reply};
use crate::{MAX_TOKENS, MAX_TURNS};

/// The link of the turn at `index`; `None` if it has none of the keys. A reply's text is left to the caller.
pub fn read(raw: &RawRow, index: usize) -> Result<Option<Link>, String> {
    let parser = NumberParser::DECIMAL_POINT;
    let earlier = |entry: NamedValue| match parser.count(entry, 0..=MAX_TURNS) {
        Ok(other) if (other as usize) < index => Ok(other),
        _ => Err(entry
            .expected(format!("the index of a turn before this one, which is turn {index} counted from 0"))),
    };
    let count = |word, max| raw.take_word(word).map(|entry| parser.count(entry, 0..=max)).transpose();
    let mut link = Link::in_chat(index);
    let mut is_given = raw.word("previousreply").is_some();
    if let Some(entry) = raw.entries().find(|entry| entry.name.eq_ignore_ascii_case("extends")) {
        raw.mark_used(entry);
        let starts_empty = entry.value.is_null() || parser.whole(entry, -1..=-1).is_ok();
        (link.extends, is_given) = (if starts_empty { None } else { Some(earlier(entry)?) }, true);
    }
    if let Some(entry) = raw.take_word("after") {
        let list = entry.value.as_array().map_or(std::slice::from_ref(entry.value), Vec::as_slice);
        link.after = list.iter().map(|value| earlier(entry.item(value))).collect::<Result<_, _>>()?;
        is_given = true;
    }
    // Datasets name their speakers under this key, so only a number is ours.
    if let Some(entry) = raw.word("agent").filter(|&entry| parser.whole(entry, i64::MIN..=i64::MAX).is_ok()) {
        raw.mark_used(entry);
        (link.agent, is_given) = (parser.count(entry, 0..=MAX_TURNS)?, true);
    }
    link.keep = match (count("keeptokens", u32::MAX)?, count("keepmessages", u32::MAX)?) {
        (Some(_), Some(_)) => return Err("give either keep_tokens or keep_messages".into()),
        (Some(tokens), None) => Keep::Tokens(tokens),
        (None, Some(messages)) => Keep::Messages(messages),
        (None, None) => Keep::All,
    };
    link.reply = count("previousreplytokens", MAX_TOKENS)?.map_or(Reply::NotStored, Reply::Tokens);
    let has_history = link.keep != Keep::All
        || matches!(link.reply, Reply::Tokens(_))
        || raw.word("previousreply").is_some();
    if has_history && link.extends.is_none() {
        return Err(format!("turn {index} extends no turn, so it has nothing to keep and no previous reply"));
    }
    Ok((is_given || has_history).then_some(link))
}
