//! Decides whether a reply calls tools, and which.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::ToolConfig;
use crate::api::{ApiError, Calls, ModelRequest, Reply, ToolChoice, Tools};

/// Treats a request's `tool_choice` as vLLM does when it is started with the settings of `config`.
pub fn apply_choice(request: &mut ModelRequest, config: &ToolConfig) -> Result<(), ApiError> {
    match request.tools.choice {
        ToolChoice::Auto if config.refuse_auto => {
            let message =
                r#""auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set"#;
            return Err(ApiError::new(400, message));
        }
        ToolChoice::None if config.exclude_when_none => {
            request.prompt.0.drain(..request.tools.definition_tokens);
        }
        _ => {}
    }
    Ok(())
}

/// The calls of `reply`. Each needs at least one token after the reasoning.
pub fn plan_calls(tools: &Tools, reply: &Reply, config: &ToolConfig, draws: &mut ChaCha8Rng) -> Calls {
    if tools.choice == ToolChoice::None {
        return Calls::default();
    }
    // Both are always drawn, so that changing one share does not change which replies the other picks.
    let [calls, is_cut] = [config.call_share, config.cut_share].map(|share| draws.random::<f64>() < share);
    let count = if tools.parallel { config.parallel_calls } else { 1 }.min(reply.tokens_after_reasoning());
    if count == 0 || (tools.choice == ToolChoice::Auto && !calls) {
        return Calls::default();
    }
    let first = (reply.id - 1) as usize % tools.names.len();
    Calls { names: tools.names.iter().cycle().skip(first).take(count as usize).cloned().collect(), is_cut }
}
