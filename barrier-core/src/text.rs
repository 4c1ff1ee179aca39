//! Other people's text in our messages: bounded, and inert in a terminal.

use std::fmt::Display;

/// A control character, or one that changes the direction of text.
pub fn acts_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of at most `limit` characters, with control and direction characters escaped.
pub fn printable(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for (count, character) in text.chars().enumerate() {
        if count >= limit {
            line.push_str("...");
            break;
        }
        if acts_on_terminal(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// The end of `text`, of at most `limit` bytes, from the start of a line if there is one.
pub fn last_lines(text: &str, limit: usize) -> &str {
    let text = text.trim();
    let tail = &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..];
    tail.split_once('\n').filter(|_| tail.len() < text.len()).map_or(tail, |(_, lines)| lines)
}

/// A value that somebody typed, for an error message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text, 100))
}

/// `a, b, c and 5 more`, naming at most `limit`.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

/// Bytes that sort `n2` before `n10`: the text's runs, with a number's length before it, and then the text itself.
pub fn natural_key(text: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 * text.len() + 16);
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([1, digits.len().min(255) as u8]);
            key.extend(digits);
        } else {
            key.push(2);
            key.extend(run);
            key.push(0);
        }
    }
    key.push(0);
    key.extend(text.as_bytes());
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_stay_text() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é", 20), "a\\u{1b}[2J\\nb\\u{202e}é");
        assert_eq!(printable("ééééé", 2), "éé...");
    }

    #[test]
    fn the_end_of_a_text_is_kept_in_whole_lines_and_characters() {
        assert_eq!(
            [99, 9, 3].map(|limit| last_lines("one\ntwo\nééé\n", limit)),
            ["one\ntwo\nééé", "ééé", "é"]
        );
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(some_of(1..=2, 3), "1, 2");
        assert_eq!(some_of(1..=9, 3), "1, 2, 3 and 6 more");
    }

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["n10", "10", "n2", "9", "n02", "m", ""];
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, ["", "9", "10", "m", "n02", "n2", "n10"]);
    }
}
