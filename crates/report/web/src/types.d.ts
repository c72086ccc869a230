// The data that `src/html/data.rs` embeds in the page.

export type Child = Node | string | false | null | undefined | (Node | string | false | null | undefined)[];

export type Span = [text: string, tone: "plain" | "strong" | "faint" | "good" | "warn" | "bad"];

export interface Row {
  cells: Span[];
  rest: Span | null;
}

export interface Table {
  columns: { group: string; title: string; numeric: boolean }[];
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
  runs: Run[];
  overview: Table;
  frontier: { speed_label: string; throughput_label: string; target: number | null } | null;
  stages: Stage[];
}

export interface Run {
  name: string;
  simulated: boolean;
  workload: string;
  started_ms: number | null;
  tags: Record<string, string>;
  verdicts: Block[];
  arms: Block[];
  diagnosis: Block[];
  warnings: Block[];
  errors: Block[];
  command: string | null;
  facts: [name: string, value: string][];
}

export interface Stage {
  run: number;
  model: string;
  label: string;
  load: string;
  curve: string;
  level: number | null;
  closed_loop: boolean;
  knee: boolean;
  best: boolean;
  frontier: [speed: number, throughput: number] | null;
  met: boolean | null;
  error: string | null;
  figures: Record<string, number>;
  steady_s: [from: number, to: number] | null;
  tiles: { label: string; value: Span; notes: string[] }[];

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
    in_flight: Values;
    errors: Values;
  };
  /** Keyed by quantity, such as `queued` or `kv_cache_use`. */
  server: Record<string, [at_s: number, value: number][]>;
  timeline: TimelineBar[];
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
