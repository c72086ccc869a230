// The data that `src/html/data.rs` embeds in the page.

export type Child = Node | string | false | null | undefined | (Node | string | false | null | undefined)[];

export type Span = [text: string, tone: "plain" | "strong" | "faint" | "good" | "warn" | "bad"];

export interface Row {
  cells: Span[];
  rest: Span | null;
}

export interface Column {
  group: string;
  title: string;
  numeric: boolean;
  /** The higher it is, the less the column is needed. */
  drop_order: number;
}

export interface Table {
  columns: Column[];
  rows: Row[];
}

export type Block =
  | { kind: "heading"; text: Span }
  | { kind: "text"; spans: Span[] }
  | { kind: "item"; lead: Span; text: Span; advice: Span | null }
  | ({ kind: "table" } & Table)
  | { kind: "bars"; bars: { label: Span; value: Span; share: number }[] };

export interface Report {
  title: string;
  caution: string | null;
  answer: Block[];
  target_statistic: string | null;
  runs: Run[];
  overview: Table;
  overview_legend: Block[];
  depth_table: Block[];
  frontier: { speed_label: string; throughput_label: string; target: number | null } | null;
  trends: Trend[];
  stages: Stage[];
}

export interface Trend {
  experiment: string;
  label: string;
  unit: string;
  points: [run: number, startedMs: number, value: number][];
  levels: { first: number; last: number; median: number; worse: boolean }[];
}

export interface Run {
  name: string;
  simulated: boolean;
  predicted: boolean;
  workload: string;
  started_ms: number | null;
  tags: Record<string, string>;
  verdicts: Block[];
  capacity: CapacityChart | null;
  evidence: Block[];
  arms: Block[];
  diagnosis: Block[];
  warnings: Block[];
  command: string | null;
  facts: [name: string, value: string][];
}

export interface CapacityChart {
  figure: string;
  unit: "ms" | "share";
  limit: number;
  load_unit: string;
  value: number | null;
  low: number | null;
  high: number | null;
  trials: [index: number, offered: number, figure: number | null][];
}

export interface Stage {
  run: number;
  index: number;
  model: string;
  label: string;
  load: string;
  curve: string;
  level: number | null;
  closed_loop: boolean;
  predicted: boolean;
  knee: boolean;
  best: boolean;
  frontier: [speed: number, throughput: number] | null;
  met: boolean | null;
  error: string | null;
  figures: Record<string, number>;
  steady_s: [from: number, to: number] | null;
  tiles: { label: string; value: Span; notes: string[] }[];
  failed: number;
  errors: Block[];
  depth: [line: string, tokens: number, prefill: number, decode: number | null] | null;
  steps: Block[];
  step_starts: [at_s: number, level: string][];
  slowest: Block[];
  mean_phases: [name: string, ms: number][];
  phases: Block[];
  sessions: Block[];
  cache_by_pause: [
    label: string,
    bin: { requests: number; planned: number | null; reported: number | null },
  ][];
  tables: Block[];
  detail: Detail | null;
}

export type Values = (number | null)[];

export interface Detail {
  distributions: Record<string, Distribution>;
  series: {
    step_s: number;
    at_s: number[];
    requests_per_s: Values;
    output_tokens_per_s: Values;
    ttft_p50_ms: Values;
    ttft_p99_ms: Values;
    tpot_p50_ms: Values;
    tpot_p99_ms: Values;
    send_lag_p50_ms: Values;
    in_flight: Values;
    errors: Values;
  };
  /** Keyed by quantity, such as `queued` or `kv_cache_use`. */
  server: Record<string, [at_s: number, value: number][]>;
  timeline: TimelineBar[];
  scatter: [
    index: number,
    input: number | null,
    output: number | null,
    ttft: number | null,
    e2e: number | null,
    isSlow: boolean,
  ][];
  sessions: SessionTimeline[];
}

export interface SessionTimeline {
  session: number;
  reason: string;
  outcome: "ok" | "failed" | "cancelled";
  step_count: number;
  steps: TimelineStep[];
}

/** Times are seconds from the session's first send. */
export interface TimelineStep {
  turn: number;
  agent: number;
  ready_s: number;
  due_s: number;
  sent_s: number | null;
  queue_s: number | null;
  first_s: number | null;
  last_s: number;
  outcome: string;
  on_longest_path: boolean;
  input_tokens: number | null;
  cached_tokens: number | null;
  prefilled_again_tokens: number | null;
}

export interface Distribution {
  quantiles: [percent: number, value: number][];
  edges: number[];
  counts: number[];
}

export type TimelineBar = [
  index: number,
  due: number,
  sent: number | null,
  first: number | null,
  firstAnswer: number | null,
  last: number,
  outcome: string,
];

/** What the reader has chosen to see. */
export interface View {
  /** Those that pass the filters. */
  stages: Stage[];
  chosen: Stage;
  colourOf: (stage: Stage) => string;
}

/** An entry of a legend. */
export interface Key {
  name: string;
  colour: string;
}

export type Format = (value: number) => string;

/** What the pointer is over: a title, and rows of a colour, a name and a value. */
export interface Tip {
  title: string;
  rows: [colour: string, name: string, value: string][];
}

export interface Line {
  name: string;
  colour: string;
  x: number[];
  y: Values;
  dashed?: boolean;
  filled?: boolean;
  /** It is drawn across steps that have no value. */
  spanGaps?: boolean;
}
