//! What a run would send and cost, worked out without the server.

use std::fmt::Write;

use record::{Api, Load, Nanos, printable};

use super::config::FREE_ANSWER_CAP;
use super::{Config, Level};
use crate::exit::{Exit, Result};
use crate::output;

fn heading(config: &Config) -> Result<String> {
    let models = &config.flags.request.model;
    let mut text = format!("Server    {}\n", config.urls().join(", "));
    writeln!(
        text,
        "Model     {}",
        if models.is_empty() { "the server's own".into() } else { printable(&models.join(", ")) }
    )?;
    writeln!(text, "Workload  {}\n", printable(&config.workload.description()))?;
    Ok(text)
}

/// Prints what is known of a search, whose stages depend on the server. It takes at most `time`.
pub fn dry_run_of_search(config: &Config, plan: &str, time: Option<Nanos>) -> Result {
    let mut text = format!("{}Search    {plan}\n", heading(config)?);
    match config.flags.gates.token_budget {
        Some(budget) => writeln!(text, "Tokens    at most {budget}")?,
        None => writeln!(text, "Tokens    depend on the server's speed; bound them with --token-budget")?,
    }
    if let Some((price, time)) = config.prices().per_hour.zip(time) {
        writeln!(text, "Cost      at most {:.4} for the server's time", price * time.secs() / 3600.0)?;
    }
    output::result(text + "\nNothing was sent.").map(|()| Exit::Success)
}

/// Prints the plan of `levels`, which every model gets.
pub fn dry_run(config: &Config, levels: &[Level]) -> Result {
    let (models, mut text) = (&config.flags.request.model, heading(config)?);
    let (mut input, mut output, mut seconds, mut open_ended) = (0u64, 0u64, Some(0.0), false);
    let free = config.answers_freely() && config.api != Some(Api::Embeddings);
    for (place, level) in levels.iter().enumerate() {
        let totals = config.workload.totals(&config.settings_for(level));
        let closed = matches!(level.load, Load::Concurrency(_));
        let time = level
            .duration
            .filter(|_| closed || level.requests.is_none())
            .or(totals.as_ref().and_then(|totals| totals.span));
        seconds = seconds.zip(time).map(|(sum, time)| sum + time.secs());
        write!(text, "Stage {}   {}", place + 1, level.load)?;
        time.map_or(Ok(()), |time| write!(text, " for {:.0} s", time.secs().ceil()))?;
        match totals {
            Some(totals) => {
                let bound = if closed && level.duration.is_some() { "at most " } else { "" };
                let (requests, sent) = (totals.requests, totals.input_tokens);
                let cap = config.extra_cap().unwrap_or(FREE_ANSWER_CAP);
                let asked = if free { requests.saturating_mul(cap.into()) } else { totals.output_tokens };
                let asked = asked.saturating_mul(config.limits.choices.into());
                writeln!(text, ": {bound}{requests} requests, {sent} input and {asked} output tokens")?;
                (input, output) = (input.saturating_add(sent), output.saturating_add(asked));
            }
            None => {
                writeln!(text, ": as many requests as the server finishes")?;
                open_ended = true;
            }
        }
    }

    let times = models.len().max(1) as u64;
    let (input, output) = (input.saturating_mul(times), output.saturating_mul(times));
    let prices = config.prices();
    let priced = [(prices.per_million_input_tokens, input), (prices.per_million_output_tokens, output)];
    let for_tokens = priced
        .iter()
        .filter_map(|(price, tokens)| Some((*price)? * *tokens as f64 / 1e6))
        .reduce(|a, b| a + b);
    if open_ended {
        writeln!(
            text,
            "\nTokens    depend on the server's speed; bound them with --requests or --token-budget"
        )?;
    } else {
        writeln!(
            text,
            "\nTokens    {} in all: {input} input, {output} output",
            input.saturating_add(output)
        )?;
        for_tokens.map_or(Ok(()), |cost| writeln!(text, "Cost      {cost:.4} for the tokens"))?;
    }
    if let Some((price, seconds)) = prices.per_hour.zip(seconds) {
        writeln!(text, "Cost      {:.4} for the server's time", price * seconds * times as f64 / 3600.0)?;
    }
    config
        .flags
        .gates
        .token_budget
        .map_or(Ok(()), |budget| writeln!(text, "Budget    the run stops before {budget} tokens"))?;
    if free {
        text += "Replies end by themselves, so their tokens are an upper bound; --output-tokens sets them.\n";
    }
    text += "\nNothing was sent. The totals leave out the chat template, the trial requests and any warm-up.";
    output::result(text).map(|()| Exit::Success)
}
