//! Moves body fields from the names and shapes of one API to those of another, and notes what is lost.
//!
//! Chat's form is the common one. Each API's descriptor has a pass to it and a pass from it. A field that a pass does
//! not take is left out.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

/// The keys of a function's definition that every API has, under chat's names.
const FUNCTION_KEYS: [&str; 4] = ["name", "description", "parameters", "strict"];

/// What became of fields that are not sent as they were given.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// The names of those that are left out.
    pub dropped: BTreeSet<String>,
    /// A sentence for each of the others.
    pub altered: BTreeSet<String>,
}

/// One pass. A path is a field's name, or `outer.inner` for a field of an object.
pub(crate) struct Translation<'a> {
    source: Map<String, Value>,
    target: Map<String, Value>,
    pub changes: &'a mut Changes,
}

impl<'a> Translation<'a> {
    pub fn run(
        pass: fn(&mut Translation<'_>),
        source: Map<String, Value>,
        changes: &'a mut Changes,
    ) -> Map<String, Value> {
        let mut translation = Self { source, target: Map::new(), changes };
        pass(&mut translation);
        let left = translation.source.into_iter().filter(|(_, value)| !value.is_null());
        translation.changes.dropped.extend(left.map(|(name, _)| name));
        translation.target
    }

    /// Removes a field from the source. A null counts as absent.
    pub fn take(&mut self, path: &str) -> Option<Value> {
        if let Some((outer, _)) = path.split_once('.')
            && self.source.get(outer).is_some_and(Value::is_object)
            && let Some(Value::Object(inner)) = self.source.shift_remove(outer)
        {
            self.source.extend(inner.into_iter().map(|(name, value)| (format!("{outer}.{name}"), value)));
        }
        self.source.shift_remove(path).filter(|value| !value.is_null())
    }

    pub fn put(&mut self, path: &str, value: Value) {
        match path.split_once('.') {
            None => drop(self.target.insert(path.into(), value)),
            Some((outer, inner)) => {
                if let Value::Object(outer) = self.target.entry(outer).or_insert_with(|| json!({})) {
                    outer.insert(inner.into(), value);
                }
            }
        }
    }

    /// Moves a field through `convert`, and leaves it out if that gives `None`.
    pub fn convert(&mut self, from: &str, to: &str, convert: impl FnOnce(Value) -> Option<Value>) {
        match self.take(from).map(convert) {
            Some(Some(value)) => self.put(to, value),
            Some(None) => self.leave_out(from),
            None => {}
        }
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        self.convert(from, to, Some);
    }

    pub fn copy(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.rename(name, name));
    }

    /// Moves every field that is left.
    pub fn copy_rest(&mut self) {
        self.target.append(&mut self.source);
    }

    pub fn leave_out(&mut self, name: impl Into<String>) {
        self.changes.dropped.insert(name.into());
    }

    /// Takes `tools`, and returns each function's definition under chat's keys. A tool may have those keys itself, or
    /// in an object that is named after its type. `schema_key` is the source's name for `parameters`.
    pub fn take_functions(&mut self, schema_key: &str) -> Vec<Map<String, Value>> {
        match self.take("tools") {
            Some(Value::Array(tools)) => {
                tools.into_iter().filter_map(|tool| self.function(tool, schema_key)).collect()
            }
            other => {
                other.into_iter().for_each(|_| self.leave_out("tools"));
                Vec::new()
            }
        }
    }

    fn function(&mut self, tool: Value, schema_key: &str) -> Option<Map<String, Value>> {
        let mut tool = if let Value::Object(tool) = tool { tool } else { Map::new() };
        let kind = tool.shift_remove("type");
        let kind = kind.as_ref().and_then(Value::as_str).unwrap_or("function");
        if let Some(Value::Object(inner)) = tool.shift_remove(kind) {
            tool.extend(inner);
        }
        // The others are run by the provider, which alone knows their definitions.
        if !matches!(kind, "function" | "custom") || !tool.get("name").is_some_and(Value::is_string) {
            self.leave_out(format!("tools of the type {kind}"));
            return None;
        }
        let mut function = Map::new();
        for (key, value) in tool.into_iter().filter(|(_, value)| !value.is_null()) {
            match if key == schema_key { "parameters" } else { &key } {
                known if FUNCTION_KEYS.contains(&known) => drop(function.insert(known.into(), value)),
                other => self.leave_out(format!("tools.{other}")),
            }
        }
        if kind == "custom" && !function.contains_key("parameters") {
            self.changes.altered.insert("custom tools are sent as functions with one string, `input`".into());
            let schema =
                json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]});
            function.insert("parameters".into(), schema);
        }
        Some(function)
    }

    /// Sets `tools` to what `write` makes of each function, unless there is none.
    pub fn put_tools(&mut self, functions: Vec<Map<String, Value>>, write: fn(Map<String, Value>) -> Value) {
        if !functions.is_empty() {
            self.put("tools", functions.into_iter().map(write).collect());
        }
    }

    /// Moves `tools` into chat's form.
    pub fn tools_as_chat(&mut self, schema_key: &str) {
        let functions = self.take_functions(schema_key);
        self.put_tools(functions, |function| json!({"type": "function", "function": function}));
    }

    /// Whether the target has definitions. Without them, servers refuse a choice among tools.
    pub fn has_tools(&self) -> bool {
        self.target.contains_key("tools")
    }
}

/// The schema of a function that takes no arguments, for an API that requires a schema.
pub(crate) fn empty_schema() -> Value {
    json!({"type": "object", "properties": {}})
}

/// Chat's `tool_choice` that forces a call of the function `name`.
pub(crate) fn named_choice(name: &Value) -> Option<Value> {
    Some(json!({"type": "function", "function": {"name": name.as_str()?}}))
}

/// Chat's `response_format` for a schema. It requires a name.
pub(crate) fn schema_format(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})
}

/// Chat's `stop`, which may be one string, as a list.
pub(crate) fn stop_list(stop: Value) -> Option<Value> {
    Some(if stop.is_string() { json!([stop]) } else { stop })
}
