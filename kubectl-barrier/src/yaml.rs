//! Parses one YAML document as kubectl does, within a bound on what its aliases expand to.

use std::{cell::Cell, rc::Rc};

use anyhow::anyhow;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;

const EXTRA_VALUES: usize = 250_000;
const EXTRA_BYTES: usize = 16 << 20;
/// Fields that hold text, or maps of it, in every kind.
const TEXT_FIELDS: [&str; 7] =
    ["name", "value", "key", "labels", "annotations", "nodeSelector", "matchLabels"];

/// A document may have a value, and a byte of text, for each of its own bytes. All of them share what is allowed
/// beyond that, or many small ones could take any amount of memory.
pub struct Parser {
    extra_values: usize,
    extra_bytes: usize,
    /// Of both kinds, or a long comment would pay for any number of aliases.
    values_left: usize,
}

impl Parser {
    pub fn new(max_values: usize) -> Self {
        Self { extra_values: EXTRA_VALUES, extra_bytes: EXTRA_BYTES, values_left: max_values + EXTRA_VALUES }
    }

    pub fn parse(&mut self, lines_before: usize, text: &str) -> anyhow::Result<Value> {
        let used = Rc::new(Cell::new((0, 0)));
        let parse = |strict_booleans, source: &str| {
            let used = used.clone();
            let options = self
                .options(text.len(), strict_booleans)
                .with_budget_report(move |report| used.set((report.nodes, report.total_scalar_bytes)));
            serde_saphyr::from_str_with_options::<Value>(source, options).map_err(Box::new)
        };
        // Padding gives an error its line in the file. For every document, it would take quadratic time.
        let mut value = parse(true, text)
            .or_else(|_| parse(true, &("\n".repeat(lines_before) + text)))
            .map_err(|error| explain(&error, lines_before, text))?;
        let lenient = parse(false, text).map_err(|error| explain(&error, lines_before, text))?;
        settle_booleans(&mut value, &lenient, false);
        let (values, bytes) = used.get();
        self.values_left = self.values_left.saturating_sub(values);
        self.extra_values = self.extra_values.saturating_sub(values.saturating_sub(text.len()));
        self.extra_bytes = self.extra_bytes.saturating_sub(bytes.saturating_sub(text.len()));
        Ok(value)
    }

    fn options(&self, length: usize, strict_booleans: bool) -> serde_saphyr::Options {
        let (values, bytes) = (self.values_left.min(length + self.extra_values), length + self.extra_bytes);
        // To kubectl, `0644` is octal and `no` is false.
        serde_saphyr::options! {
            strict_booleans: strict_booleans,
            legacy_octal_numbers: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: values,
                max_total_scalar_bytes: bytes,
                // A value is at most two events, and is kept once for each anchor around it.
                max_recorded_anchor_events: 4 * values,
                max_recorded_anchor_bytes: 2 * bytes,
                max_events: usize::MAX,
                max_aliases: usize::MAX,
                max_anchors: usize::MAX,
                max_merge_keys: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: usize::MAX },
        }
    }
}

fn explain(error: &serde_saphyr::Error, lines_before: usize, text: &str) -> anyhow::Error {
    let mut cause = error;
    while let serde_saphyr::Error::AliasError { error, .. } = cause {
        cause = error;
    }
    match cause {
        serde_saphyr::Error::Budget { breach, .. } if !matches!(breach, BudgetBreach::Depth { .. }) => {
            anyhow!(
                "by the document at line {}, aliases add more than {EXTRA_VALUES} values or {} MiB of text: repeat less, or pass fewer documents at a time",
                lines_before + 1,
                EXTRA_BYTES >> 20
            )
        }
        _ => anyhow!("{error}{}", likely_cause(text)),
    }
}

/// For what is pasted from a web page.
fn likely_cause(text: &str) -> &'static str {
    if text.contains('\u{a0}') {
        ": it holds no-break spaces, which YAML does not take for spaces"
    } else if text.lines().any(|line| line.starts_with("```")) {
        ": remove the lines that start with ```"
    } else {
        ""
    }
}

/// Makes `yes`, `off` and the like booleans, except where only text can stand.
fn settle_booleans(strict: &mut Value, lenient: &Value, is_text: bool) {
    match strict {
        Value::Object(fields) => {
            for (key, field) in fields {
                let holds_text = TEXT_FIELDS.contains(&key.as_str()) || (is_text && field.is_string());
                settle_booleans(field, &lenient[key], holds_text);
            }
        }
        Value::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(index, item)| settle_booleans(item, &lenient[index], item.is_string()));
        }
        Value::String(_) if !is_text && lenient.is_boolean() => *strict = lenient.clone(),
        _ => {}
    }
}
