//! The calls that change a server: emptying its prefix cache, and running its profiler.

use std::time::Duration;

use net::{HttpRequest, ServerClient};
use record::{Engine, excerpt};
use serde_json::{Value, json};

use crate::engines::{PROFILES, profile};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A profiler writes its whole trace before it answers.
const TRACE_TIMEOUT: Duration = Duration::from_secs(600);
/// An engine keeps its cache while any request runs, and a cancelled one takes a moment to end.
const RESET_ATTEMPTS: u32 = 10;
const RESET_PAUSE: Duration = Duration::from_millis(300);
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    ResetCache,
    StartProfiler,
    StopProfiler,
}

/// Refuses an engine that is not known to have such routes.
pub fn check_support(engine: Engine) -> Result<(), String> {
    profile(engine).controls.map(drop).ok_or_else(|| unsupported(engine))
}

fn unsupported(engine: Engine) -> String {
    let known = PROFILES.iter().filter(|profile| profile.controls.is_some());
    let known: Vec<_> = known.map(|profile| profile.engine.as_str()).collect();
    format!("only {} have a route for it, and this server's engine is {engine}", known.join(" and "))
}

/// Returns once the server says that it has done `action`.
pub fn perform(action: Action, server: &ServerClient, engine: Engine) -> Result<(), String> {
    let controls = profile(engine).controls.ok_or_else(|| unsupported(engine))?;
    let (control, timeout, mut attempts) = match action {
        Action::ResetCache => (&controls.reset_cache, TIMEOUT, RESET_ATTEMPTS),
        Action::StartProfiler => (&controls.start_profiler, TIMEOUT, 1),
        Action::StopProfiler => (&controls.stop_profiler, TRACE_TIMEOUT, 1),
    };
    let call =
        HttpRequest { timeout, ..HttpRequest::post(server.endpoint.root_url(control.route), &json!({})) };
    let name = format!("{}{}", server.endpoint.origin(), control.route);
    loop {
        let reply = server.send(call.clone()).map_err(|error| format!("{name}: {error}"))?;
        // vLLM refuses with status 200.
        let is_refused =
            serde_json::from_slice(&reply.body).is_ok_and(|body: Value| body["success"] == false);
        attempts -= 1;
        match (reply.status, control.needs) {
            _ if reply.is_success() && !is_refused => return Ok(()),
            (404 | 405, Some(needs)) => {
                return Err(format!("there is no {name}; start {engine} with {needs}"));
            }
            (200 | 400, _) if attempts > 0 => std::thread::sleep(RESET_PAUSE),
            (status, _) => {
                let text = excerpt(String::from_utf8_lossy(&reply.body).trim(), MAX_QUOTED_CHARS);
                let busy = if action == Action::ResetCache { "; other requests may be running" } else { "" };
                return Err(format!("{name} refused, with status {status}: {text}{busy}"));
            }
        }
    }
}
