//! The body fields that a workload gives a request, beside its messages.

use record::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Tool definitions, sampling settings and any other fields of a request's body. Steps share one value, so that it
/// is encoded once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequestFields {
    /// The API whose names and shapes the fields have. For another API they are translated.
    pub api: Api,
    /// In their original order. They never hold the model, the messages, the system prompt, the settings for
    /// streaming or the output cap.
    #[serde(with = "as_json_text")]
    pub fields: Map<String, Value>,
    /// They are those of a logged request, so no default is added to them.
    pub is_whole_request: bool,
    /// The planned size of the tool definitions. The `input_tokens` of a chain's first step already includes it.
    pub tool_tokens: Option<u32>,
}

/// Stores the fields as a string, because a format that does not describe itself cannot read a JSON value.
mod as_json_text {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};
    use serde_json::{Map, Value};

    pub fn serialize<S: Serializer>(fields: &Map<String, Value>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(fields).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<String, Value>, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_their_order_through_a_binary_format() {
        let json = r#"{"z":[{"b":1,"a":null}],"a":0.5}"#;
        let fields = serde_json::from_str(json).unwrap();
        let fields =
            RequestFields { api: Api::Messages, fields, is_whole_request: true, tool_tokens: Some(9) };
        let back: RequestFields = postcard::from_bytes(&postcard::to_stdvec(&fields).unwrap()).unwrap();
        assert_eq!((serde_json::to_string(&back.fields).unwrap().as_str(), &back), (json, &fields));
    }
}
