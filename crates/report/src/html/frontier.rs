//! The chart of a `versus` run: throughput against the speed that each user sees.

use analysis::StageSummary;
use serde::Serialize;

use crate::content::LabelledStage;

/// The chart's axes. Each stage carries its own point.
#[derive(Serialize)]
pub struct Frontier {
    speed_label: String,
    throughput_label: &'static str,
    /// The least speed that `--slo` allows.
    target: Option<f64>,
    #[serde(skip)]
    per_gpu: bool,
    /// The figure of that target, such as `tpot_ms.p99`.
    #[serde(skip)]
    target_figure: Option<String>,
    #[serde(skip)]
    streamed: bool,
}

impl Frontier {
    /// `None` unless the stages are those of arms.
    pub fn of(stages: &[LabelledStage]) -> Option<Self> {
        let served = || stages.iter().map(|it| it.stage).filter(|stage| stage.output_tokens_per_s.is_some());
        served().find(|stage| stage.arm.is_some())?;
        let per_gpu = served().all(|stage| stage.output_tokens_per_s_per_gpu.is_some());
        let streamed = served().all(|stage| stage.tpot_ms.is_some());
        let mut targets = served().flat_map(|stage| &stage.slo).flat_map(|slo| &slo.targets);
        let target = targets
            .find(|it| streamed && (it.figure.starts_with("tpot_ms") || it.figure.starts_with("itl_ms")));
        let source = match target {
            Some(target) => {
                format!("from {}", target.figure.replace("_ms.", " ").to_uppercase().replace(" P", " p"))
            }
            None if streamed => "from TPOT p50".into(),
            None => "over the whole wait, p50".into(),
        };
        Some(Self {
            speed_label: format!("tokens/s for each user, {source}"),
            throughput_label: if per_gpu { "Output tokens/s for each GPU" } else { "Output tokens/s" },
            target: target.map(|target| 1e3 / target.limit),
            per_gpu,
            target_figure: target.map(|target| target.figure.clone()),
            streamed,
        })
    }

    /// A stage's speed for each user, and its throughput.
    pub fn point(&self, stage: &StageSummary) -> Option<[f64; 2]> {
        let speed = match &self.target_figure {
            Some(figure) => 1e3 / stage.slo.as_ref()?.targets.iter().find(|it| it.figure == *figure)?.value?,
            None if self.streamed => 1e3 / stage.tpot_ms?.p50,
            None => stage.overall_tokens_per_s?.p50,
        };
        let throughput =
            if self.per_gpu { stage.output_tokens_per_s_per_gpu } else { stage.output_tokens_per_s }?;
        speed.is_finite().then_some([speed, throughput])
    }
}
