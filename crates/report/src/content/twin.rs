//! What a fit found, and how well it predicted the loads that it had not seen.

use twin::{Errors, Known, LimitName, Prefill, Twin, Validation};

use super::run_view::SIMULATED;
use crate::document::{Block, Column, TableBuilder, Tone, section};
use crate::numbers::{count, ms, number, percent, signed_percent};

/// An error above this is pointed out.
const MAX_QUIET_ERROR: f64 = 0.15;

type Pick = fn(&Errors) -> Option<f64>;
const TTFT_P50: Pick = |errors| Some(errors.ttft_p50);
const TTFT_P90: Pick = |errors| Some(errors.ttft_p90);
const TPOT: Pick = |errors| errors.tpot_mean;
const E2E: Pick = |errors| Some(errors.e2e_mean);

pub fn fit(twin: &Twin) -> Vec<Block> {
    let mut blocks = vec![Block::heading(format!("Twin of {}", twin.model))];
    blocks.extend(twin.simulated.then(|| Block::text(Tone::Warn.of(SIMULATED))));
    blocks.push(verdict(twin));
    blocks.extend(caution(twin).filter(|_| twin.describes_server()));
    blocks.extend(section("Errors on each load, when the fit left it out", [errors(twin)]));
    blocks.extend(section("Limits", [limits(twin)]));
    blocks.extend(section("Speed", [speed(twin)]));
    blocks
}

fn verdict(twin: &Twin) -> Block {
    let medians = |errors: fn(&Validation) -> Option<&Errors>| {
        let median = |(name, pick): (&str, Pick)| {
            Some(format!("{} for {name}", percent(twin.median_error(|it| pick(errors(it)?))?)))
        };
        [("TTFT", TTFT_P50), ("TPOT", TPOT)].into_iter().filter_map(median).collect::<Vec<_>>().join(" and ")
    };
    let (own, rival) = (medians(|it| Some(&it.error)), medians(|it| it.interpolation_error.as_ref()));
    match twin.describes_server() {
        true => Block::item(
            Tone::Strong.of(format!("On loads that it had not seen, its median error is {own}.")),
            format!("That of interpolation between the loads is {rival}."),
        ),
        false => Block::item(
            Tone::Bad.of("The model does not describe this server."),
            format!(
                "On loads that it had not seen, its median error is {own}. The server may be several replicas, have other \
                 users, or share its processor with the client."
            ),
        ),
    }
}

fn caution(twin: &Twin) -> Option<Block> {
    let figures =
        [("TTFT p50", TTFT_P50), ("TTFT p90", TTFT_P90), ("TPOT", TPOT), ("the end-to-end time", E2E)];
    let large = figures.into_iter().filter_map(|(name, pick)| {
        let largest = twin.largest_error(|it| pick(&it.error)).filter(|&error| error > MAX_QUIET_ERROR)?;
        Some(format!("{} for {name}", percent(largest)))
    });
    let large = Some(large.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())?;
    Some(Block::item(
        Tone::Warn.of("But:"),
        format!("its errors reach {large}. Its predictions may be as far off."),
    ))
}

fn errors(twin: &Twin) -> Block {
    let own = |pick: Pick| {
        move |it: &Validation| {
            let error = pick(&it.error)?;
            Some(
                if error.abs() > MAX_QUIET_ERROR { Tone::Warn } else { Tone::Plain }
                    .of(signed_percent(error)),
            )
        }
    };
    let rival =
        |pick: Pick| move |it: &Validation| Some(signed_percent(pick(it.interpolation_error.as_ref()?)?));
    TableBuilder::new(&twin.validation)
        .column(Column::label("Load"), |it| Some(it.load.clone()))
        .column(Column::figure("Measured", "TTFT").drop_order(3), |it| Some(ms(it.measured.ttft_p50_ms)))
        .column(Column::figure("Measured", "TPOT").drop_order(4), |it| it.measured.tpot_mean_ms.map(ms))
        .column(Column::figure("Twin", "TTFT p50"), own(TTFT_P50))
        .column(Column::figure("Twin", "p90"), own(TTFT_P90))
        .column(Column::figure("Twin", "TPOT"), own(TPOT))
        .column(Column::figure("Twin", "e2e").drop_order(2), own(E2E))
        .column(Column::figure("Interpolation", "TTFT p50").drop_order(1), rival(TTFT_P50))
        .column(Column::figure("Interpolation", "TPOT").drop_order(1), rival(TPOT))
        .block()
}

fn limits(twin: &Twin) -> Block {
    let name = |name: &LimitName| match name {
        LimitName::Slots => "Requests at once",
        LimitName::StepTokens => "Tokens in a step",
        LimitName::KvTokens => "Tokens in the KV cache",
    };
    let known = |&name: &LimitName| match twin.limits[name].known {
        Known::Stated => "stated by the server",
        Known::Seen => "seen in the loads",
        Known::AtLeast => "or more; it was not reached",
    };
    TableBuilder::new(LimitName::ALL)
        .column(Column::label("Limit"), |it| Some(format!("{} ({it})", name(it))))
        .column(Column::figure("", "value"), |&it| Some(count(twin.limits[it].value)))
        .column(Column::label("Known"), |it| Some(known(it).to_owned()))
        .block()
}

fn speed(twin: &Twin) -> Block {
    let prefill = match twin.prefill {
        Prefill::Chunked => "Prompts share their steps with decoding",
        Prefill::First => "Prompts halt decoding",
        Prefill::Disaggregated => "Prompts do not slow decoding, as on a disaggregated server",
    };
    Block::text(format!(
        "A step takes at least {}, and prefill reaches {} tokens/s. {prefill}{}.",
        ms(twin.step.base_ms),
        number(1e3 / twin.step.token_ms),
        if twin.prefix_cache { "" } else { ", and no prefix is cached" }
    ))
}
