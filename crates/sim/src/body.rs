//! Parses a request's JSON body, and finds the model that it names.

use serde_json::Value;

use crate::Config;
use crate::api::ApiError;
use crate::request::Request;

/// A request's JSON object, and the index of the model that it names.
pub fn parse_body(request: &Request, config: &Config) -> Result<(Value, usize), ApiError> {
    let body = serde_json::from_slice(&request.body).map(Value::Object);
    let body = body.map_err(|error| ApiError::new(400, format!("the body is not a JSON object: {error}")))?;
    let unknown = || ApiError::new(404, format!("the model {} does not exist", body["model"]));
    let model = config.model_index(body["model"].as_str()).ok_or_else(unknown)?;
    Ok((body, model))
}
