//! An agent's requests in each API that takes tools, and the calls in the replies.

use serde_json::{Value, json};

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Ollama,
}

pub const APIS: [Api; 4] = [Api::Chat, Api::Responses, Api::Messages, Api::Ollama];

#[derive(Debug, Clone)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// A string or an object, as the API has it.
    pub arguments: Value,
}

impl Call {
    /// The arguments' tokens: one for the key, and one for each word.
    pub fn tokens(&self) -> usize {
        let parsed = self.arguments.as_str().map(|text| serde_json::from_str::<Value>(text).unwrap());
        1 + parsed.as_ref().unwrap_or(&self.arguments)["input"].as_str().map_or(0, word_count)
    }
}

pub fn user(text: &str) -> Vec<Value> {
    vec![json!({"role": "user", "content": text})]
}

impl Api {
    /// Picks this API's value, in the order of `APIS`.
    pub fn pick<T>(self, values: [T; 4]) -> T {
        values.into_iter().nth(self as usize).unwrap()
    }

    pub fn path(self) -> &'static str {
        self.pick([CHAT, "/v1/responses", "/v1/messages", "/api/chat"])
    }

    pub fn tool(self, name: &str) -> Value {
        let schema = json!({"type": "object"});
        let chat = json!({"type": "function", "function": {"name": name, "parameters": schema}});
        let responses = json!({"type": "function", "name": name, "parameters": schema});
        self.pick([chat.clone(), responses, json!({"name": name, "input_schema": schema}), chat])
    }

    /// The tokens of the two definitions in `body`: a message's three, and each key and value.
    pub fn definition_tokens(self) -> u64 {
        3 + 2 * self.pick([8, 7, 5, 8])
    }

    /// A request that is not streamed, with the tools `ls` and `cat`.
    pub fn body(self, history: &[Vec<Value>], max_tokens: u32) -> Value {
        let messages = history.concat();
        let chat = json!({"messages": messages, "max_tokens": max_tokens});
        let responses = json!({"input": messages, "max_output_tokens": max_tokens});
        let ollama = json!({"messages": messages, "options": {"num_predict": max_tokens}});
        let tools = json!({"tools": [self.tool("ls"), self.tool("cat")], "stream": false});
        with(self.pick([chat.clone(), responses, chat, ollama]), tools)
    }

    /// A call whose arguments are five tokens.
    pub fn call(self, id: &str, name: &str) -> Call {
        let object = json!({"path": "a b", "n": 1});
        let text = Value::from(object.to_string());
        Call {
            id: id.into(),
            name: name.into(),
            arguments: self.pick([&text, &text, &object, &object]).clone(),
        }
    }

    /// The assistant's turn that makes `calls`.
    pub fn calling(self, calls: &[Call]) -> Vec<Value> {
        let written = calls.iter().map(|Call { id, name, arguments }| {
            self.pick([
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
                json!({"type": "tool_use", "id": id, "name": name, "input": arguments}),
                json!({"function": {"name": name, "arguments": arguments}}),
            ])
        });
        let written: Vec<_> = written.collect();
        self.pick([
            vec![json!({"role": "assistant", "content": null, "tool_calls": written})],
            written.clone(),
            vec![json!({"role": "assistant", "content": written})],
            vec![json!({"role": "assistant", "tool_calls": written})],
        ])
    }

    /// A result of two words for each of `calls`.
    pub fn results(self, calls: &[Call]) -> Vec<Value> {
        let written = calls.iter().map(|Call { id, name, .. }| {
            self.pick([
                json!({"role": "tool", "tool_call_id": id, "content": "it worked"}),
                json!({"type": "function_call_output", "call_id": id, "output": "it worked"}),
                json!({"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": "it worked"}]}),
                json!({"role": "tool", "tool_name": name, "content": "it worked"}),
            ])
        });
        let written = written.collect();
        if self == Self::Messages { vec![json!({"role": "user", "content": written})] } else { written }
    }

    /// The reply to a request that must succeed.
    pub fn send(self, sim: &Sim, body: Value) -> Value {
        let reply = sim.post(self.path(), body);
        assert_eq!(reply.status, 200, "{self:?}: {}", text(&reply));
        json_body(&reply)
    }

    pub fn stream(self, sim: &Sim, body: Value) -> Vec<Value> {
        events(&sim.post(self.path(), with(body, json!({"stream": true}))))
    }

    pub fn assert_refused(self, sim: &Sim, body: Value, cause: &str) {
        let reply = sim.post(self.path(), body);
        assert!(reply.status == 400 && text(&reply).contains(cause), "{self:?}, {cause}: {}", text(&reply));
    }

    /// The calls in a reply that was not streamed.
    pub fn calls(self, reply: &Value) -> Vec<Call> {
        let [list, id, name, arguments] = self.pick([
            ["/choices/0/message/tool_calls", "id", "/function/name", "/function/arguments"],
            ["/output", "call_id", "/name", "/arguments"],
            ["/content", "id", "/name", "/input"],
            ["/message/tool_calls", "id", "/function/name", "/function/arguments"],
        ]);
        let call = |item: &Value| {
            Some(Call {
                id: item[id].as_str()?.into(),
                name: item.pointer(name)?.as_str()?.into(),
                arguments: item.pointer(arguments)?.clone(),
            })
        };
        reply.pointer(list).and_then(Value::as_array).into_iter().flatten().filter_map(call).collect()
    }

    /// The text of a reply that was not streamed, and has no reasoning.
    pub fn answer(self, reply: &Value) -> &str {
        let pointer = self.pick([
            "/choices/0/message/content",
            "/output/0/content/0/text",
            "/content/0/text",
            "/message/content",
        ]);
        reply.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn finish_reason(self, reply: &Value) -> &str {
        let pointer = self.pick(["/choices/0/finish_reason", "/status", "/stop_reason", "/done_reason"]);
        reply.pointer(pointer).unwrap().as_str().unwrap()
    }
}
