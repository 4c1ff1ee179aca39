//! `-o json` and `-o yaml`, in which a command's output stays inert in a terminal and still parses to what it was.

use barrier_core::text::acts_on_terminal;
use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::Value;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, data: &Value) -> anyhow::Result<String> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(data)? + "\n",
            Self::Yaml => serde_saphyr::to_string(&Yaml(data))?,
        };
        let escape =
            |it: char| if needs_escape(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
        Ok(if text.contains(needs_escape) { text.chars().map(escape).collect() } else { text })
    }
}

fn needs_escape(character: char) -> bool {
    character != '\n' && acts_on_terminal(character)
}

/// YAML has escapes only between double quotes. Keys are names that Kubernetes has checked.
struct Yaml<'a>(&'a Value);

impl Serialize for Yaml<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(needs_escape) => {
                serde_saphyr::DoubleQuoted(text).serialize(out)
            }
            Value::Array(items) => out.collect_seq(items.iter().map(Self)),
            Value::Object(fields) => out.collect_map(fields.iter().map(|(key, value)| (key, Self(value)))),
            other => other.serialize(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_parse_back() {
        let texts = ["a\u{9b}2J", "x\u{202e}y\nz", "\u{2066}'\\", "\x1b[2J\t\r\x7f", "é\nplain\n"];
        let data = serde_json::json!({"rounds": [{"messages": texts}]});
        for format in [Format::Json, Format::Yaml] {
            let text = format.print(&data).unwrap();
            assert!(text.chars().all(|it| matches!(it, ' '..='~' | '\n' | 'é')), "{text:?}");
            assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), data);
        }
    }
}
