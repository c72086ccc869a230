//! Reads OpenTelemetry's GenAI spans, in any of their envelopes. A trace is a session.

use std::collections::{BTreeMap, HashMap};

use record::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use session::{Message, Role};

use super::call::Call;
use super::values;
use crate::read::field_notices::Change;
use crate::read::fields::member;
use crate::read::limits::check_json_values;
use crate::read::messages::{MessageReader, Originals};
use crate::read::raw_row::{NamedValue, RawRow};
use crate::read::request_fields::{dialect_of_tools, without_credentials};
use crate::read::time_column::moment;
use crate::read::unit::Unit;
use crate::row::{BodyFields, CountedText, Output};

/// The keys under which an envelope holds spans, or further envelopes.
const LIST_KEYS: [&str; 5] =
    ["resourcespans", "batches", "scopespans", "instrumentationlibraryspans", "spans"];
const MODEL_OPERATIONS: [&str; 4] = ["chat", "text_completion", "generate_content", "call_llm"];
/// Spans of these operations hold the sums of the calls below them.
const AGENT_OPERATIONS: [&str; 3] = ["invoke_agent", "invoke_workflow", "execute_tool"];
/// How many ancestors of a span are followed. It also ends a circle of parents.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Span {
    id: Option<u64>,
    parent: Option<u64>,
    /// `None` unless it is a model call that can be replayed.
    call: Option<Call>,
}

/// Adds the spans in `raw`, each with its trace. `trace` is that of the envelope around it.
pub fn read(
    raw: &RawRow,
    trace: u64,
    messages: &mut MessageReader,
    spans: &mut Vec<(u64, Span)>,
) -> Result<(), String> {
    let context = raw.take_word("context").and_then(|context| context.object().ok());
    let id = |word| raw.take_word(word).or_else(|| context.as_ref()?.take_word(word)).map(NamedValue::id);
    let trace = id("traceid").unwrap_or(trace);
    if let Some(list) = LIST_KEYS.into_iter().find_map(|word| raw.take_word(word)) {
        return list.items()?.try_for_each(|item| read(&item.object()?, trace, messages, spans));
    }
    let parent = raw.take_word("parentspanid").or_else(|| raw.take_word("parentid")).or_else(|| {
        raw.take_word("parent").and_then(|parent| Some(parent.item(member(parent.value, &["spanid"])?)))
    });
    let attributes = match raw.take_word("attributes").map(|attributes| attributes.value) {
        Some(Value::Array(pairs)) => from_pairs(pairs),
        Some(Value::Object(object)) => object.clone(),
        _ => Map::new(),
    };
    let call = call(raw, &RawRow::of(&attributes), messages)?;
    spans.push((trace, Span { id: id("spanid"), parent: parent.map(NamedValue::id), call }));
    Ok(())
}

/// OTLP's list of keys and typed values, as an object.
fn from_pairs(pairs: &[Value]) -> Map<String, Value> {
    let pair = |pair: &Value| Some((pair.get("key")?.as_str()?.to_owned(), untyped(pair.get("value")?)));
    pairs.iter().filter_map(pair).collect()
}

fn untyped(typed: &Value) -> Value {
    let values =
        |word| member(typed, &[word]).map(|list| list["values"].as_array().map_or(&[][..], Vec::as_slice));
    match (values("arrayvalue"), values("kvlistvalue")) {
        (Some(items), _) => items.iter().map(untyped).collect(),
        (_, Some(pairs)) => from_pairs(pairs).into(),
        _ => typed.as_object().and_then(|object| object.values().next()).unwrap_or(typed).clone(),
    }
}

fn call(span: &RawRow, attributes: &RawRow, reader: &mut MessageReader) -> Result<Option<Call>, String> {
    let count =
        |new, old| Ok::<_, String>(values::tokens(attributes, new)?.or(values::tokens(attributes, old)?));
    let tokens = count("genaiusageinputtokens", "genaiusageprompttokens")?.filter(|&tokens| tokens > 0);
    let output = count("genaiusageoutputtokens", "genaiusagecompletiontokens")?;
    let operation = attributes.take_text("genaioperationname");
    let status = span.take_word("status").and_then(|status| member(status.value, &["code", "statuscode"]));
    let has_failed =
        status.is_some_and(|code| *code == 2 || code.to_string().to_ascii_lowercase().contains("error"));
    let time = |word: &str| {
        let entry = span.take_word(word).or_else(|| span.take_word(&format!("{word}unixnano")));
        entry.map(|entry| moment(entry, Unit::Nanos)).transpose()
    };
    let (start, end) = (time("starttime")?, time("endtime")?);
    let is_model_call = operation.map_or(tokens.is_some(), |name| MODEL_OPERATIONS.contains(&name));
    if !is_model_call || has_failed {
        if is_model_call {
            reader.field_notices.note(Change::CallsLeftOut, "a failed model span");
        } else if let Some(name) =
            operation.filter(|name| tokens.is_some() && !AGENT_OPERATIONS.contains(name))
        {
            reader.field_notices.note(Change::CallsLeftOut, &format!("a span of the operation {name}"));
        }
        return Ok(None);
    }
    // Collectors cut long attributes short, which leaves a call with only its lengths.
    let mut list = |word| {
        let entry = attributes
            .take_word(word)
            .filter(|entry| entry.value.as_str().is_none_or(|json| check_json_values(json).is_ok()))?;
        reader.open_calls.clear();
        let list = reader.read(entry, Originals::None);
        list.inspect_err(|_| reader.field_notices.note(Change::UnreadableText, entry.name))
            .ok()
            .filter(|list| !list.is_empty())
    };
    let (mut messages, answer) = (list("genaiinputmessages"), list("genaioutputmessages"));
    if let (Some(messages), Some(system)) = (&mut messages, attributes.take_word("genaisysteminstructions")) {
        let parts = system.list().map(|parts| Value::from(&*parts));
        let system = reader.read_system(system.item(parts.as_ref().unwrap_or(system.value)), Api::Chat)?;
        messages.insert(0, Message::new(Role::System, system.text));
    }
    let tools = attributes
        .take_word("genaitooldefinitions")
        .and_then(NamedValue::list)
        .filter(|tools| !tools.is_empty());
    let sampling = [("temperature", "genairequesttemperature"), ("top_p", "genairequesttopp")];
    let sampling: Map<_, _> = sampling
        .into_iter()
        .filter_map(|(name, word)| Some((name.into(), attributes.take_word(word)?.value.clone())))
        .collect();
    let cap = values::tokens(attributes, "genairequestmaxtokens")?.filter(|&cap| cap > 0);
    let call = Call {
        start,
        duration: start.zip(end).map(|(start, end)| end.max(start) - start),
        model: values::id(attributes, "genairequestmodel"),
        tokens,
        cached_tokens: values::tokens(attributes, "genaiusagecachereadinputtokens")?,
        output: match (output, answer) {
            (Some(tokens), _) => Output::Tokens(tokens.max(1)),
            (None, Some(answer)) => Output::LikeAnswer(CountedText::new(answer, None)),
            (None, None) => cap.map_or(Output::Unset, Output::Cap),
        },
        fields: Some(BodyFields {
            dialect: dialect_of_tools(tools.as_deref().unwrap_or_default()),
            json: Value::Object(sampling).to_string().into(),
            is_whole_request: true,
        }),
        tools: tools.map(|tools| without_credentials(Value::from(&*tools), "tools", reader.field_notices)),
        messages,
        ..Call::default()
    };
    reader.field_notices.note_unused(attributes);
    let is_known = call.tokens.is_some() || call.messages.is_some();
    if !is_known {
        reader.field_notices.note(Change::CallsLeftOut, "a model span with neither counts nor messages");
    }
    Ok(is_known.then_some(call))
}

/// The model calls of one trace. Each instrumented layer records a call again, so only the innermost span counts,
/// and only one of those with the same times, counts and text.
pub fn calls(spans: Vec<Span>) -> Vec<Call> {
    let parents: HashMap<u64, u64> = spans.iter().filter_map(|span| span.id.zip(span.parent)).collect();
    let ancestors =
        |span: &Span| std::iter::successors(span.parent, |id| parents.get(id).copied()).take(MAX_DEPTH);
    // For each span, the model spans below it.
    let mut below: HashMap<u64, Vec<usize>> = HashMap::new();
    for (index, span) in spans.iter().enumerate().filter(|(_, span)| span.call.is_some()) {
        ancestors(span).for_each(|id| below.entry(id).or_default().push(index));
    }
    let inner_of = |span: &Span| span.id.and_then(|id| below.get(&id));
    let (outer, inner): (Vec<_>, Vec<_>) = spans
        .iter()
        .enumerate()
        .filter(|(_, span)| span.call.is_some())
        .partition(|(_, span)| inner_of(span).is_some());
    let mut calls: BTreeMap<_, _> =
        inner.into_iter().filter_map(|(index, span)| Some((index, span.call.clone()?))).collect();
    for (_, span) in outer {
        let mut own = inner_of(span).into_iter().flatten().filter(|index| calls.contains_key(index));
        if let (Some(only), None, Some(outer)) = (own.next().copied(), own.next(), &span.call) {
            calls.get_mut(&only).into_iter().for_each(|call| take_text(call, outer));
        }
    }

    let (mut distinct, mut by_times) = (Vec::<Call>::new(), HashMap::<_, Vec<usize>>::new());
    for call in calls.into_values() {
        let output = if let Output::Tokens(tokens) = call.output { tokens } else { 0 };
        let alike = by_times
            .entry((call.start.map(|at| at.0), call.duration.map(|it| it.0), call.tokens, output))
            .or_default();
        let is_same = |&&other: &&usize| {
            let texts = call.messages.as_ref().zip(distinct[other].messages.as_ref());
            call.start.is_some() && texts.is_none_or(|(one, other)| one == other)
        };
        match alike.iter().take(MAX_DEPTH).find(is_same) {
            Some(&same) => take_text(&mut distinct[same], &call),
            None => {
                alike.push(distinct.len());
                distinct.push(call);
            }
        }
    }
    distinct
}

/// Gives `call` the request that another record of it has, if it has none itself.
fn take_text(call: &mut Call, other: &Call) {
    if call.messages.is_none() {
        (call.messages, call.tools, call.fields) =
            (other.messages.clone(), other.tools.clone(), other.fields.clone());
    }
}
