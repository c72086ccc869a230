//! Fitting text to the columns of a terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The longest start of `text` that fits in `columns`.
fn head(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > columns
    });
    over.map_or(text, |(end, _)| &text[..end])
}

/// `text` in at most `columns`, with an ellipsis where it was cut.
pub fn clip(text: &str, columns: usize) -> String {
    match columns {
        _ if text.width() <= columns => text.into(),
        0 => String::new(),
        _ => format!("{}…", head(text, columns - 1)),
    }
}

/// `text` in at most `columns`, cut in the middle: names of models and runs often differ only at their ends.
pub fn clip_middle(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let backwards: String = text.chars().rev().collect();
    let end: String = head(&backwards, columns / 2).chars().rev().collect();
    clip(text, columns.saturating_sub(end.width())) + &end
}

/// `words` as the start of a sentence.
pub fn capitalised(words: &str) -> String {
    let mut chars = words.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// Lines of at most `columns`, broken between words. A longer word, such as a URL, stays whole.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= columns => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_as_two_columns() {
        assert_eq!([clip("世界好", 6), clip("世界好", 5), clip("世界好", 4)], ["世界好", "世界…", "世…"]);
        assert_eq!([clip_middle("世界好世界", 7), clip_middle("llama-8b-q4", 7)], ["世界…界", "lla…-q4"]);
        assert_eq!(wrap("世界 ab cd http://long.example", 7), ["世界 ab", "cd", "http://long.example"]);
    }
}
