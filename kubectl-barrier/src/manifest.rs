//! Reads manifests as kubectl does, and writes them back.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use barrier_core::text::quoted;
use barrier_kube::api::{limit_range::LimitRange, names::PREFIX};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::yaml::Parser;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// In all files. Parsing takes time and memory by the value, far more than by the byte.
const MAX_VALUES: usize = 2_000_000;

pub struct Document {
    /// Its file and line.
    pub origin: String,
    value: Value,
    /// As read, if it was YAML. A document that nothing changed is written back to the letter.
    source: Option<(String, Value)>,
}

pub fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let (mut documents, mut parser) = (Vec::new(), Parser::new(MAX_VALUES));
    let mut values = 0;
    for path in paths {
        let file =
            if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
        let found = read(path)
            .and_then(|text| {
                values += estimate_values(&text);
                ensure!(
                    values <= MAX_VALUES,
                    "with it, the input has more than {MAX_VALUES} keys, values and lines: pass fewer documents at a time"
                );
                parse(&file, &text, &mut parser)
            })
            .with_context(|| format!("cannot read {file}"))?;
        ensure!(found.iter().any(|document| !document.value.is_null()), "{file} holds no manifest");
        documents.extend(found);
    }
    Ok(documents)
}

fn read(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB: split it", MAX_FILE_BYTES >> 20);
    // This follows a byte order mark, so the UTF-16 that PowerShell writes is read too.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text: save it as UTF-8");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// By the marks that begin or part them, so that a refusal needs no parsing.
fn estimate_values(text: &str) -> usize {
    text.bytes().filter(|byte| b"\n,:[{".contains(byte)).count() + text.matches("- ").count()
}

fn parse(file: &str, text: &str, parser: &mut Parser) -> anyhow::Result<Vec<Document>> {
    if text.trim_start().starts_with(['{', '['])
        && let Ok(values) =
            serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>()
    {
        return values.into_iter().map(|value| Document::new(file.to_owned(), value, None)).collect();
    }
    let parts = split(text).into_iter().filter(|(_, part)| !part.trim().is_empty());
    parts
        .map(|(line, part)| {
            Document::new(format!("{file}:{}", line + 1), parser.parse(line, &part)?, Some(part))
        })
        .collect()
}

/// Each document with the number of lines before it. YAML allows these markers nowhere else.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut parts = vec![(0, String::new())];
    for (number, line) in text.lines().enumerate() {
        // Files that were joined keep their byte order marks.
        let line = line.trim_start_matches('\u{feff}');
        let marker = ["---", "..."].iter().find_map(|marker| line.strip_prefix(marker));
        match (
            marker.filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t'])).map(str::trim),
            parts.last_mut(),
        ) {
            (Some(""), _) => parts.push((number + 1, String::new())),
            (Some(rest), _) => parts.push((number, format!("{rest}\n"))),
            (None, Some((start, part))) if part.is_empty() && line.starts_with("%YAML") => *start += 1,
            (None, Some((_, part))) => part.extend([line, "\n"]),
            (None, None) => {}
        }
    }
    parts
}

/// `enabled: true` and `timeout: 90` are meant as text, and are judged as that.
fn quote_our_settings(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Bool(_) | Value::Number(_) if key.starts_with(PREFIX) => {
                        *field = field.to_string().into()
                    }
                    _ => quote_our_settings(field),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(quote_our_settings),
        _ => {}
    }
}

impl Document {
    fn new(origin: String, mut value: Value, text: Option<String>) -> anyhow::Result<Self> {
        if value.is_array() {
            value = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": value});
        }
        ensure!(
            value.is_null() || value["kind"].is_string(),
            "the document at {origin} has no kind, so it is no Kubernetes manifest"
        );
        let source = text.map(|text| (text, value.clone()));
        quote_our_settings(&mut value);
        Ok(Self { origin, value, source })
    }

    /// The document itself, or the items of a List.
    pub fn objects(&mut self) -> Vec<&mut Value> {
        fn collect<'a>(value: &'a mut Value, objects: &mut Vec<&'a mut Value>) {
            if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value["items"].is_array()
            {
                value["items"].as_array_mut().into_iter().flatten().for_each(|item| collect(item, objects));
            } else {
                objects.push(value);
            }
        }
        let mut objects = Vec::new();
        collect(&mut self.value, &mut objects);
        objects
    }

    /// A changed document keeps only the comments at its top.
    pub fn to_yaml(&self) -> anyhow::Result<String> {
        let mut comments = String::new();
        if let Some((text, as_read)) = &self.source {
            if *as_read == self.value {
                return Ok(text.clone());
            }
            comments = text
                .split_inclusive('\n')
                .take_while(|line| line.starts_with('#') || line.trim().is_empty())
                .collect();
        }
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        Ok(comments + &serde_saphyr::to_string_with_options(&self.value, options)?)
    }
}

/// Also one whose kind or version is misspelt, which must not pass for another kind.
pub fn is_jobset(object: &Value) -> bool {
    object["kind"] == "JobSet"
        || object["apiVersion"].as_str().is_some_and(|version| version.starts_with("jobset.x-k8s.io/"))
}

pub fn name(object: &Value) -> String {
    quoted(
        object["metadata"]["name"]
            .as_str()
            .or(object["metadata"]["generateName"].as_str())
            .unwrap_or_default(),
    )
}

/// What the documents say of a namespace, which the webhook would read from the cluster.
#[derive(Default)]
pub struct Namespace {
    /// Its annotations are its JobSets' defaults.
    pub metadata: ObjectMeta,
    pub limit_ranges: Vec<LimitRange>,
}

/// By name. Objects that name no namespace are under `None`.
pub type Namespaces = BTreeMap<Option<String>, Namespace>;

pub fn namespaces(documents: &mut [Document]) -> Namespaces {
    let mut namespaces = Namespaces::new();
    for object in documents.iter_mut().flat_map(Document::objects) {
        if object["kind"] == "Namespace"
            && let Ok(metadata) = ObjectMeta::deserialize(&object["metadata"])
        {
            let name = metadata.name.clone();
            namespaces.entry(name).or_default().metadata = metadata;
        } else if object["kind"] == "LimitRange"
            && let Ok(range) = LimitRange::deserialize(&*object)
        {
            namespaces.entry(range.metadata.namespace.clone()).or_default().limit_ranges.push(range);
        }
    }
    namespaces
}
