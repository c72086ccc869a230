//! Ready-made workloads for common use cases.

use record::{Nanos, words};

use crate::{AgentSpec, Answers, Filler, Lengths, Spec, Turns};

words! {
    /// A use case that `--preset` can name.
    Preset {
        Chat = "chat",
        Rag = "rag",
        Code = "code",
        Summarize = "summarize",
        Reasoning = "reasoning",
        Agent = "agent",
        CodingAgent = "coding-agent",
    }
}

impl Preset {
    /// Its lengths, prefixes, turns and pauses. A caller may replace any of them.
    pub fn spec(self) -> Spec {
        let with_lengths = |input: &str, output: &str| Spec {
            input_tokens: input.parse::<Lengths>().into_iter().collect(),
            output_tokens: output.parse::<Lengths>().into_iter().collect(),
            ..Spec::default()
        };
        let turns = |count: &str| count.parse::<Turns>().ok();
        let think_time = |low_ms, high_ms| Some((Nanos::from_millis(low_ms), Nanos::from_millis(high_ms)));
        match self {
            Self::Chat => Spec {
                prefix_tokens: vec![200],
                turns: turns("1..4"),
                think_time: think_time(1000, 5000),
                ..with_lengths("lognormal:120:150:max=1000", "lognormal:250:180:max=1000")
            },
            Self::Rag => Spec {
                prefix_tokens: vec![400],
                ..with_lengths("normal:3000:800:min=500:max=6000", "lognormal:250:120:max=1000")
            },
            Self::Code => with_lengths("lognormal:2000:1900:max=7500", "lognormal:28:50:max=500"),
            Self::Summarize => {
                with_lengths("normal:6000:1500:min=1000:max=12000", "normal:300:80:min=50:max=600")
            }
            Self::Reasoning => with_lengths("lognormal:300:200:max=2000", "lognormal:4000:3000:max=16000"),
            Self::Agent => Spec {
                prefix_tokens: vec![4000],
                prefix_groups: Some(4),
                turns: turns("4..12"),
                think_time: think_time(100, 2000),
                ..with_lengths("lognormal:600:700:max=4000", "lognormal:150:150:max=1000")
            },
            // docs/agents.md gives the published figure behind each of these.
            Self::CodingAgent => Spec {
                prefix_tokens: vec![2600],
                turns: turns("50..80"),
                think_time: think_time(10_000, 160_000),
                history: Some(Answers::Recorded),
                filler: Some(Filler::Code),
                agent: AgentSpec {
                    tool_tokens: 10_500,
                    first_tokens: 11_000,
                    tool_share: 0.89,
                    tool_time: Some(Nanos::from_millis(300)),
                    sub_agent_share: 0.005,
                    compact_at: Some(200_000),
                },
                ..with_lengths("lognormal:1400:2600:max=40000", "lognormal:450:800:max=8000")
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_presets_distributions_parse() {
        for spec in Preset::ALL.iter().map(|preset| preset.spec()) {
            assert_eq!((spec.input_tokens.len(), spec.output_tokens.len()), (1, 1));
            assert_eq!(spec.turns.is_some(), spec.think_time.is_some());
        }
    }
}
