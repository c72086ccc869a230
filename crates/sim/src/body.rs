//! Parses a request's body, and finds the model that it names.

use serde_json::Value;

use crate::Config;
use crate::api::{self, ApiError};
use crate::request::Request;

/// A request's fields, and the index of the model that it names.
pub fn parse_body(request: &Request, config: &Config) -> Result<(Value, usize), ApiError> {
    let mut body = match api::at(&request.path) {
        Some(api) => api.read_body(&request.body, &request.content_type)?,
        None => api::json_object(&request.body)?,
    };
    if let Some(deployment) = &request.deployment {
        body["model"] = deployment.as_str().into();
    }
    let unknown = || ApiError::new(404, format!("the model {} does not exist", body["model"]));
    let model = config.model_index(body["model"].as_str()).ok_or_else(unknown)?;
    Ok((body, model))
}
