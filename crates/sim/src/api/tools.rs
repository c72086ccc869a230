//! Reads and checks a request's tool definitions and its `tool_choice`.

use serde_json::Value;

use super::error::ApiError;
use super::fields::{list, required, required_name};
use crate::tokens::Prompt;

/// The APIs that take tools. Each has its own shapes for definitions, calls and results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
    Ollama,
}

/// Whether the reply may or must call a tool.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    None,
    Auto,
    Required,
}

/// The calls that a request allows. The default is a request without tools.
#[derive(Default)]
pub struct Tools {
    /// The tools that the reply may call. It is empty only if `choice` is `None`.
    pub names: Vec<String>,
    pub choice: ToolChoice,
    /// The reply may hold several calls.
    pub parallel: bool,
    /// How many tokens at the start of the prompt are the definitions.
    pub definition_tokens: usize,
}

impl Tools {
    /// Reads the tools of `body`, and starts a prompt with their definitions.
    pub fn read(dialect: Dialect, body: &Value) -> Result<(Self, Prompt), ApiError> {
        let definitions = list(body, "tools")?;
        let mut names = Vec::new();
        for (index, definition) in definitions.iter().enumerate() {
            let name = callable_name(dialect, definition).map_err(|error| error.at("tools", index))?;
            names.extend(name.map(str::to_owned));
        }
        let (mut choice, forced) = read_choice(dialect, &body["tool_choice"])?;
        names.retain(|name| forced.is_none_or(|forced| name == forced));
        if names.is_empty() {
            if choice == ToolChoice::Required {
                return Err(ApiError::new(400, "`tool_choice` asks for a function that is not in `tools`"));
            }
            choice = ToolChoice::None;
        }
        let parallel = match dialect {
            Dialect::Chat | Dialect::Responses => body["parallel_tool_calls"] != false,
            Dialect::Messages => body["tool_choice"]["disable_parallel_tool_use"] != true,
            Dialect::Ollama => true,
        };
        let prompt = Prompt::definitions(definitions);
        let (parallel, definition_tokens) = (parallel && forced.is_none(), prompt.0.len());
        Ok((Self { names, choice, parallel, definition_tokens }, prompt))
    }
}

/// Checks a definition, and gives its name. Responses also has tools that are not functions, which are never called.
fn callable_name(dialect: Dialect, definition: &Value) -> Result<Option<&str>, ApiError> {
    let expected = |shape| Err(ApiError::new(400, format!("a tool of this API must be {shape}")));
    let function = match (dialect, definition["type"].as_str()) {
        (Dialect::Chat | Dialect::Ollama, Some("function")) if definition["function"].is_object() => {
            &definition["function"]
        }
        (Dialect::Chat | Dialect::Ollama, _) => return expected("{type, function: {name, parameters}}"),
        (Dialect::Responses, Some("function")) if definition["function"].is_null() => definition,
        (Dialect::Responses, None | Some("function")) => return expected("{type, name, parameters}"),
        (Dialect::Responses, Some(_)) => return Ok(None),
        (Dialect::Messages, None | Some("custom")) if definition["input_schema"].is_object() => {
            return required_name(definition, "name").map(Some);
        }
        (Dialect::Messages, None | Some("custom" | "function")) => return expected("{name, input_schema}"),
        // Anthropic's own tools, such as `bash_20250124`, have no schema.
        (Dialect::Messages, Some(_)) => return required_name(definition, "name").map(Some),
    };
    required(function, "input_schema", Value::is_null, "named `parameters` in this API")?;
    required(function, "parameters", |schema| schema.is_null() || schema.is_object(), "a JSON schema")?;
    required_name(function, "name").map(Some)
}

/// Reads `tool_choice`, with the name of the tool that it forces.
fn read_choice(dialect: Dialect, choice: &Value) -> Result<(ToolChoice, Option<&str>), ApiError> {
    // Ollama has no such field.
    if choice.is_null() || dialect == Dialect::Ollama {
        return Ok((ToolChoice::Auto, None));
    }
    let (mode, any_tool, one_tool, name) = match dialect {
        Dialect::Messages => (&choice["type"], "any", "tool", &choice["name"]),
        Dialect::Responses => (choice, "required", "function", &choice["name"]),
        Dialect::Chat | Dialect::Ollama => (choice, "required", "function", &choice["function"]["name"]),
    };
    match mode.as_str() {
        Some("none") => Ok((ToolChoice::None, None)),
        Some("auto") => Ok((ToolChoice::Auto, None)),
        Some(mode) if mode == any_tool => Ok((ToolChoice::Required, None)),
        _ if choice["type"] == one_tool && name.is_string() => Ok((ToolChoice::Required, name.as_str())),
        _ => Err(ApiError::new(400, format!("`tool_choice` cannot be {choice} in this API"))),
    }
}
