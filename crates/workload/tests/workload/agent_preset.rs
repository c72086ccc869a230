//! Synthetic coding agents.

use session::{Session, Step};
use tokometer_workload::{
    ContextLimits, Filler, OutputFormat, Preset, PromptForm, Spec, StageSettings, TooLong,
};

use crate::session_support::*;
use crate::support::*;

/// The preset at a fiftieth of its size, with many sub-agents.
fn small() -> Spec {
    let mut spec = Spec { prefix_tokens: vec![50], ..Preset::CodingAgent.spec() };
    (spec.input_tokens, spec.output_tokens) = (lengths("20..60"), lengths("5..15"));
    (spec.agent.tool_tokens, spec.agent.first_tokens) = (200, 200);
    (spec.agent.sub_agent_share, spec.agent.compact_at) = (0.1, Some(2000));
    spec
}

#[test]
fn the_preset_has_the_published_figures() {
    let profile = open(Preset::CodingAgent.spec()).profile(&closed_loop(20_000)).unwrap();
    assert_near(profile.output_tokens.as_ref().unwrap().p50, 220.0, 0.05);
    assert!(
        (70_000.0..120_000.0).contains(&profile.input_tokens.unwrap().p50) && profile.prefix_hit_rate > 0.96
    );

    let steps = requests(&open(Spec { turns: turns("2000"), ..small() }), closed_loop(4000));
    let follows_person = |step: &&Step| step.extends.is_some() && messages(step)[1].tool_results.is_empty();
    let main: Vec<_> = steps.iter().filter(|step| step.agent == 0 && step.extends.is_some()).collect();
    assert_near(main.iter().copied().filter(follows_person).count() as f64 / main.len() as f64, 0.11, 0.2);
    let mut tool_times: Vec<_> =
        main.iter().filter(|step| !follows_person(step)).map(|step| step.pause).collect();
    tool_times.sort();
    assert_near(tool_times[tool_times.len() / 2].ms(), 300.0, 0.25);
}

#[test]
fn an_agent_calls_tools_starts_sub_agents_and_compacts() {
    let sessions: Vec<Session> = open(small()).stream(closed_loop(600)).collect();
    let session = &sessions[0];
    let sizes: Vec<_> = prompt_tokens(session).iter().map(|tokens| tokens.len() + 200).collect();
    assert!(sizes.iter().all(|&size| size <= 2000) && sizes.iter().any(|&size| size > 1900));
    assert!(session.steps[1..].iter().any(|step| step.agent == 0 && step.extends.is_none()));
    let last_of_sub_agent = session.steps.iter().rposition(|step| step.agent == 1).unwrap();
    assert!(session.steps.iter().any(|step| step.agent == 0 && step.after.contains(&last_of_sub_agent)));
    for step in sessions.iter().flat_map(|session| session.steps.iter()) {
        let tools = step.fields.as_ref().unwrap().fields["tools"].to_string();
        if let [reply, result] = messages(step)
            && let [answer] = &result.tool_results[..]
        {
            assert!(
                answer.call_id == reply.tool_calls[0].id && tools.contains(&format!("\"{}\"", answer.name))
            );
        }
    }
    // The tools and the system prompt are all that two sessions share.
    assert_eq!(sessions[1].steps[0].shared_tokens, Some(250));
    assert_eq!(common(&prompt_tokens(session)[0], &prompt_tokens(&sessions[1])[0]), 50);
}

#[test]
fn its_text_is_lines_of_code_of_the_planned_length() {
    let session = open(Spec { filler: Some(Filler::Code), ..sized("5000", "1") })
        .stream(closed_loop(1))
        .next()
        .unwrap();
    let text = text(&session.steps[0]);
    assert_eq!(prompt_tokens(&session)[0].len(), 5000);
    assert!(text.lines().count() > 400 && text.contains(" return ") && text.matches('.').count() < 300);
}

#[test]
fn it_compacts_at_the_models_context_or_is_scaled_into_it() {
    let context = Some(ContextLimits { tokens: 1000, template_tokens: 0, prompt_tokens: None });
    let settings = StageSettings { context, ..closed_loop(300) };
    let largest = |spec: Spec| {
        let notices = open(spec.clone()).check_context(&settings).unwrap().concat();
        let sessions = open(spec).stream(settings.clone());
        (sessions.flat_map(|it| prompt_tokens(&it)).map(|tokens| tokens.len()).max().unwrap(), notices)
    };
    let (tokens, notices) = largest(small());
    assert!((650..=700).contains(&tokens) && notices.contains("compact at 900 tokens"), "{tokens} {notices}");
    let scaled = Spec { too_long: Some(TooLong::Scale), ..small() };
    let (tokens, notices) = largest(scaled.clone());
    assert!((850..=900).contains(&tokens) && notices.contains("scaled down"), "{tokens} {notices}");
    let shape = |settings| open(scaled.clone()).stream(settings).map(|it| graph(&it)).collect::<Vec<_>>();
    assert_eq!(shape(settings.clone()), shape(closed_loop(300)));
}

#[test]
fn it_is_saved_as_lengths_or_as_text_without_loss() {
    let (workload, settings) = (open(small()), closed_loop(250));
    let wanted = as_saved(&workload, settings.clone());
    let saved = |form| sessions(&file("w", written(&workload, &settings, OutputFormat::Jsonl, Some(form))));
    assert_eq!(saved(PromptForm::Lengths), wanted);
    let sent = |session: &Session| {
        (
            graph(session),
            transcripts(session),
            session.steps.iter().map(|it| it.fields.clone().unwrap().fields.clone()).collect::<Vec<_>>(),
        )
    };
    assert!(saved(PromptForm::Text).iter().map(sent).eq(wanted.iter().map(sent)));
}
