//! The text of `--dry-run`.

use record::printable;
use runner::{DiskNeed, Estimate, StageEstimate, Tokens};

pub fn text(estimate: &Estimate) -> String {
    let models =
        if estimate.models.is_empty() { "the server's own".into() } else { estimate.models.join(", ") };
    let mut lines = vec![
        format!("Server    {}", estimate.urls.join(", ")),
        format!("Model     {}", printable(&models)),
        format!("Workload  {}\n", printable(&estimate.workload)),
    ];
    lines.splice(..0, estimate.arm.iter().map(|arm| format!("Arm       {}", printable(arm))));
    lines.extend(match &estimate.search {
        Some(search) => search_lines(estimate, search),
        None => stage_lines(estimate),
    });
    lines.join("\n")
}

fn search_lines(estimate: &Estimate, search: &str) -> Vec<String> {
    let tokens = match estimate.token_budget {
        Some(budget) => format!("at most {budget}"),
        None => "depend on the server's speed; bound them with --token-budget".into(),
    };
    let mut lines =
        vec![format!("Search    {search}"), format!("Tokens    {tokens}"), disk_line(estimate.disk)];
    lines.extend(estimate.time_cost.map(|cost| format!("Cost      at most {cost:.4} for the server's time")));
    lines.push("\nNothing was sent.".into());
    lines
}

fn stage_lines(estimate: &Estimate) -> Vec<String> {
    let mut lines: Vec<_> =
        (1..).zip(&estimate.stages).map(|(number, stage)| stage_line(number, stage)).collect();
    lines.push(match estimate.tokens {
        Some(Tokens { input, output }) => {
            format!("\nTokens    {} in all: {input} input, {output} output", input.saturating_add(output))
        }
        None => {
            "\nTokens    depend on the server's speed; bound them with --requests or --token-budget".into()
        }
    });
    lines.extend(estimate.token_cost.map(|cost| format!("Cost      {cost:.4} for the tokens")));
    lines.extend(estimate.time_cost.map(|cost| format!("Cost      {cost:.4} for the server's time")));
    lines.extend(
        estimate.token_budget.map(|budget| format!("Budget    the run stops before {budget} tokens")),
    );
    lines.push(disk_line(estimate.disk));
    if estimate.answers_freely {
        lines.push(
            "Replies end by themselves, so their tokens are an upper bound; --output-tokens sets them."
                .into(),
        );
    }
    lines.push(
        "\nNothing was sent. The totals leave out the chat template, the preflight requests and any warm-up."
            .into(),
    );
    lines
}

fn disk_line(need: DiskNeed) -> String {
    let size = match need {
        DiskNeed::Total { bytes } => report::bytes(bytes),
        DiskNeed::Each { request_bytes, output_token_bytes } => {
            format!("{request_bytes} bytes for each request and {output_token_bytes} for each output token")
        }
    };
    format!("Disk      up to about {size}, beside the server's metrics")
}

fn stage_line(number: u32, stage: &StageEstimate) -> String {
    let duration = stage.duration.map(|time| format!(" for {:.0} s", time.secs().ceil())).unwrap_or_default();
    let work = match stage.work {
        Some((requests, Tokens { input, output })) => {
            let bound = if stage.may_end_sooner { "at most " } else { "" };
            format!("{bound}{requests} requests, {input} input and {output} output tokens")
        }
        None => "as many requests as the server finishes".into(),
    };
    format!("Stage {number}   {}{duration}: {work}", stage.load)
}
